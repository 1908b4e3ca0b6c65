/* The inner loops. The files in this folder are compiled once for each instruction set, over the
 * vector operations of simd.h, and each build fills one table. */
#ifndef CPU_KERNELS_H
#define CPU_KERNELS_H

#include "plugins/common/host_dialect.h"

/* Products read weights as panels: as many rows as a vector has lanes, interleaved every four
 * bytes, so that one load takes the same columns of every row and no sum crosses lanes. The blocks
 * keep GGUF's bits. Where a block is no multiple of four bytes, its lone scale moves to the panel's
 * end. F16 interleaves every two bytes. Two panels make a strip. */
#define STRIP_PANELS 2
#define MOST_LANES 16
#define MOST_TILE_TOKENS 6

DEVICE int lone_bytes(uint32_t type) {
    return tail_bytes(type) % 4;
}

/* Where a block's lone scale and its words start. */
DEVICE int lone_position(uint32_t type) {
    return is_k_type(type) ? block_bytes(type) - lone_bytes(type) : 0;
}

DEVICE int words_position(uint32_t type) {
    return is_k_type(type) ? 0 : lone_bytes(type);
}

/* Words of a row of blocks. */
static inline int64_t panel_words(uint32_t type, int64_t columns) {
    return columns / bp_block_values(type) * (block_bytes(type) / 4);
}

static inline int64_t panel_bytes(uint32_t type, int64_t columns, int64_t lanes) {
    return ROUND_UP(bp_row_bytes(type, columns), 4) * lanes;
}

/* Many tokens share the work of unpacking a strip, which gives each code a byte or two, and each
 * scale a float. */
typedef struct {
    int64_t group_bytes;  /* of a strip; 0 if the type gains nothing by it */
    int64_t least_tokens; /* from which it pays */
    bool is_wide; /* codes take 16 bits, and a row's blocks are followed by its wide codes */
} unpacking;

#define WIDE_BLOCK_BYTES 64

/* 32 activations in 8 bits, with the sums that undo a weight format's offset. */
typedef struct {
    int8_t codes[32];
    float scale;
    float scaled_sum; /* scale times the sum of the codes */
    union {
        /* Minus the zero point times that sum, as dot4 keeps it; of each half, where halves have
         * their own scales. */
        int32_t bias[2];
        float scaled_halves[2]; /* for Q2_K */
    };
} activation_block;

/* What a tile asks memory for while it works: `share` out of WHOLE_SHARE of a strip's bytes, as two
 * streams. With `lead_bytes`, a whole share moves on by `jump` once it reaches `turn`. */
typedef struct {
    const char *streams[2];
    uint32_t share;
    int64_t turn, jump;
} prefetching;

#define WHOLE_SHARE 256

/* One strip times a few rows of activations. */
typedef struct {
    const char *strip;
    /* If nonzero, there is one token, and the strip is whole and still rows in GGUF's layout. */
    int64_t row_stride;
    const char *unpacked; /* null, or the same strip unpacked, for a full tile of tokens */
    prefetching ahead;
    int64_t columns;
    int rows; /* of the strip that are real */
    int tokens;
    /* An odd count above 1 is followed by a repeat of its last. */
    const void *x[MOST_TILE_TOKENS];
    float *y[MOST_TILE_TOKENS];
} product_tile;

typedef void product_kernel(const product_tile *tile);

/* The keys and values of one head of one sequence. */
typedef struct {
    const bp_tensor *tensor;
    const char *head;
} cache_side;

typedef struct {
    bp_attention_params params;
    cache_side keys, values;
    const int32_t *pages;
    int64_t length;                          /* positions that exist */
    int64_t first_position;                  /* of the first token */
    int64_t tokens, heads;                   /* the query heads that share this cache head */
    const char *queries, *mask;              /* at the first token and head; the mask may be null */
    int64_t query_stride[2], mask_stride[2]; /* token, head */
    int64_t mask_length;
    int64_t part, parts; /* which slice of each token's positions to cover */
    /* For each token and head: the weighted sum of values, then the largest score, then the sum of
     * weights. */
    float *partials;
    float *workspace;
} attention_job;

#define ATTENTION_KEYS 48
#define MOST_ATTENTION_QUERIES 64

static inline int64_t attention_workspace_floats(int64_t key_size, int64_t value_size,
                                                 int64_t heads) {
    int64_t both = ROUND_UP(key_size, MOST_LANES) + ROUND_UP(value_size, MOST_LANES);
    int64_t queries = MAX(ROUND_UP(heads, MOST_LANES), MOST_ATTENTION_QUERIES);
    return both * (ATTENTION_KEYS + queries) + queries * (ATTENTION_KEYS + 2);
}

typedef struct {
    const char *name;
    int lanes;
    int tile_tokens;
    int lead_bytes;     /* how far a lone tile prefetches within its panels; 0 for a strip ahead */
    int fetching_tiles; /* the most that share the prefetching of a strip of blocks */

    /* Block types take activation_blocks, and the others take floats. */
    product_kernel *(*product_for)(uint32_t weight_type);
    void (*quantize)(uint32_t weight_type, const float *x, int64_t count, activation_block *blocks);
    /* BF16 weights times bf16 activations, padded to an even count. Null at most levels. */
    product_kernel *product_bf16;
    /* Packs a whole panel's rows as far as vectors reach, and returns that length in bytes. */
    int64_t (*pack_panel)(uint32_t type, int64_t columns, const char *rows, int64_t stride,
                          char *panel);
    unpacking (*unpacking_for)(uint32_t type);
    void (*widen)(activation_block *blocks, int64_t count);
    void (*unpack)(uint32_t type, int64_t columns, const char *strip, char *unpacked);
    void (*attend)(const attention_job *job);

    /* Contiguous runs. */
    void (*decode)(uint32_t type, const void *row, float *values, int64_t count);
    void (*encode)(uint32_t type, const float *values, void *row, int64_t count);
    void (*elementwise)(const bp_node *node, const float *a, const float *b, float *y,
                        int64_t count);
    void (*normalize)(const bp_node *node, const float *x, const float *weight, const float *bias,
                      float *y, int64_t count);
    void (*softmax)(const float *x, float *y, int64_t count);
    void (*add_scaled)(const float *x, float factor, float *y, int64_t count);
    /* `cosines` and `signed_sines` have an entry for each of the rope's dims. */
    void (*rotate)(const bp_rope_params *rope, const float *cosines, const float *signed_sines,
                   const float *x, float *y);

    /* Bare loops for measuring limits. Each leaves a result in `sink`, so that it isn't optimised
     * away. The second returns the multiply-adds that it did. */
    void (*read_memory)(const char *memory, int64_t bytes, int32_t *sink);
    int64_t (*multiply_registers)(int64_t rounds, int32_t *sink);
} cpu_kernels;

/* In order of the `level` setting's choices. */
enum { LEVEL_AUTO, LEVEL_PLAIN, LEVEL_AVX2, LEVEL_AVX512, LEVEL_AVX512_BF16, LEVEL_NEON };
/* The best table that this processor runs, up to `cap`. In dispatch.c. */
cpu_kernels choose_kernels(int cap);

/* What the vector loops leave over, in convert.c. */
void decode_values(uint32_t type, const void *row, float *values, int64_t count);
void encode_values(uint32_t type, const float *values, void *row, int64_t count);

extern const cpu_kernels kernels_plain, kernels_avx2, kernels_avx512, kernels_neon;
product_kernel product_bf16_avx512;

#endif
