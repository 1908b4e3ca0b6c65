/* What the plugin's C and the kernels agree on, beyond the shared kernels' arguments. Include those
 * first. */
#ifndef CUDA_SIZES_H
#define CUDA_SIZES_H

/* Half of a wave of 64 is a team too, as nothing relies on lanes running in step. */
#define TEAM_THREADS 32
#define MOST_MATVEC_THREADS 512

#define GEMM_THREADS 256
#define GEMM_TILE 128 /* tokens, and weight rows */
#define GEMM_STEP 64  /* columns */
#define GEMM_STAGE_QUADS (2 * GEMM_TILE * GEMM_STEP / 8)
#define FLASH_THREADS 128
#define FLASH_TILE 64 /* queries, and keys */
#define FLASH_HEAD_SIZES(X) X(64) X(80) X(96) X(128)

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
        warp_tile_shape tiles;
    };
} launch_block;

#endif
