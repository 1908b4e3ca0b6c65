/* What the plugin's C and the kernels agree on, beyond the shared kernels' arguments. Include those
 * first. */
#ifndef CUDA_SIZES_H
#define CUDA_SIZES_H

/* Half of a wave of 64 is a team too, as nothing relies on lanes running in step. */
#define TEAM_THREADS 32
#define MOST_MATVEC_THREADS 512

#define GEMM_THREADS 256
#define GEMM_TILE 128 /* weight rows, and usually tokens */
#define GEMM_STEP 64  /* columns */
#define GEMM_ROW_QUADS (GEMM_STEP / 8)
/* NVIDIA's tiles have this many tokens, or twice or four times as many. */
#define LEAST_GEMM_TOKENS 64
#define GEMM_SIZES 3
/* On AMD's matrix cores, a staged row has a quad of padding, so that loads meet no bank twice. */
#define WAVE_ROW_QUADS (GEMM_STEP / 8 + 1)

/* The tokens of the tiles for integers. A stage has those, the weights' codes, and two floats for
 * each half of a group. */
#define INTEGER_TILE_SIZES(X) X(64) X(128)
#define INTEGER_TILE_THREADS (GEMM_THREADS + GEMM_TILE)
#define INTEGER_STAGE_QUADS(tokens) (7 * (tokens) + (5 + 2) * GEMM_TILE)

/* Flash attention's builds, the smallest first: the cache's type, the most values of a key and of a
 * value, and the groups that a processor should have registers for. */
// clang-format off
#define FLASH_BUILDS(X) \
    X(F16, 64, 64, 3) X(F16, 80, 80, 2) X(F16, 96, 96, 2) X(F16, 128, 128, 2) \
    X(F16, 256, 256, 1) X(F16, 576, 512, 1) \
    X(Q8_0, 64, 64, 3) X(Q8_0, 128, 128, 2) X(Q8_0, 256, 256, 1) X(Q8_0, 640, 512, 1)
// clang-format on
#define FLASH_WARPS_ACROSS(value_size) (((value_size) + 127) / 128)
#define FLASH_THREADS(value_size) ((value_size) > 128 ? 256 : 128)
#define FLASH_KEYS(value_size) ((value_size) > 128 ? 32 : 64)
#define FLASH_ROWS(value_size) (FLASH_THREADS(value_size) / 2 / FLASH_WARPS_ACROSS(value_size))
/* A tile of keys and one of values, the scales of q8_0 keys, where each warp's rows go, and the
 * scores that warps exchange. */
#define FLASH_QUADS(key_size, value_size)                                                          \
    (FLASH_KEYS(value_size) * (((key_size) + (value_size)) / 8 + 2) +                              \
     FLASH_KEYS(value_size) * (key_size) / 128 + FLASH_THREADS(value_size) / 2 +                   \
     ((value_size) > 128 ? 4 * FLASH_THREADS(value_size) : 0))

/* Counters at which the groups that share a result meet. */
#define MOST_MEETINGS 256

#include "hopper/shapes.h"

/* Each kernel's one parameter. */
typedef struct {
    uint64_t slots[MOST_SLOTS];
    uint32_t shared_words; /* which come before the quads */
    /* A bit for each slot that kernels may still be writing when this one starts. */
    uint32_t unsettled_slots;
    /* It lets the next kernel start before its own wait, and not after. */
    uint32_t releases_at_once, unused;
    uint64_t meetings;
    union {
        node_arguments node;
        product_arguments product;
    };
    union {
        stream_shape stream;
        few_token_shape few_tokens;
        warp_tile_shape tiles;
        query_shape queries;
    };
} launch_block;

#endif
