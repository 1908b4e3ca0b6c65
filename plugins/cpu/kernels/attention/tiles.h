/* What this folder offers: attention over one head of the KV cache, a tile of keys at a time, with
 * a running softmax. many.c has the kernel for prefill, and few.c that for generating. This header
 * is what they share: finding a tile's rows among the pages, and turning them into floats. */
#ifndef CPU_KERNELS_ATTENTION_TILES_H
#define CPU_KERNELS_ATTENTION_TILES_H

#include "plugins/cpu/kernels/level.h"

/* A finite floor for running maxima, so that subtracting one never gives NaN. */
#define LOWEST_SCORE (-3e38F)
#define CACHE_LINE 64
#define Q8_0_BYTES (2 + GROUP_VALUES)

/* Positions in the cache. */
typedef struct {
    int64_t start, end;
} span;

/* The job's workspace, carved up. Each kernel lays out queries, sums and scores as it likes. */
typedef struct {
    int64_t key_width, value_width; /* rounded up to whole vectors */
    int64_t key_pitch, value_pitch; /* from one row to the next, in the next two */
    float *keys, *values;           /* one tile of the cache */
    const char *blank;              /* a row of zeros, in any type */
    float *queries;                 /* scaled */
    float *sums;                    /* of weighted values */
    float *scores;                  /* for one tile, and then their weights */
    float *largest, *total;         /* by query: the largest score so far, and the sum of weights */
} buffers;

/* Where a tile's rows are. */
typedef struct {
    const char *keys[ATTENTION_KEYS], *values[ATTENTION_KEYS];
} tile_rows;

/* Steps through the tiles of a span. Pages lie anywhere, so the processor can't guess what will be
 * read next, and the kernels ask for the next tile while they work on one. */
typedef struct {
    int64_t first, count, end; /* positions */
    const tile_rows *rows, *next;
    tile_rows both[2];
} tile_cursor;

/* tiles.c */

/* This job's part of what a token sees. */
span LEVEL(visible_to)(const attention_job *job, int64_t token);
buffers LEVEL(start_buffers)(const attention_job *job, int64_t queries);
void LEVEL(start_tiles)(const attention_job *job, const buffers *b, span seen, tile_cursor *at);
/* False after the last. Rows past the tile's count, or in a page out of range, are blank. */
bool LEVEL(next_tile)(const attention_job *job, const buffers *b, tile_cursor *at);
/* Decodes the tile's first `count` rows into the buffers, padded with zeros to their widths. */
void LEVEL(decode_tile)(const attention_job *job, const buffers *b, const tile_cursor *at,
                        int64_t count);

/* few.c. All the job's heads of one token. */
void LEVEL(attend_token)(const attention_job *job, int64_t token);

/* Blocks of q8_0 and q4_0 start with one f16. */
INLINE vfloat scale_of_block(const char *block) {
    uint16_t bits;
    memcpy(&bits, block, sizeof bits);
    return splat_f16(bits);
}

INLINE vfloat load_q8_0_codes(const char *block, int64_t first) {
    return to_float(load_signed_bytes(block + 2 + first));
}

INLINE float mask_at(const attention_job *job, int64_t token, int64_t head, int64_t position) {
    const char *row = job->mask + token * job->mask_stride[0] + head * job->mask_stride[1];
    return position < job->mask_length ? ((const float *)row)[position] : 0;
}

INLINE const float *query_at(const attention_job *job, int64_t token, int64_t head) {
    const char *query = job->queries + token * job->query_stride[0] + head * job->query_stride[1];
    return (const float *)query;
}

/* Works on whole vectors, and so may pass `count`. */
INLINE void apply_soft_cap(const attention_job *job, float *scores, int64_t count) {
    const float cap = job->params.soft_cap;
    if (cap > 0)
        EACH_VECTOR_OF (count)
            store(scores + i, cap * tanh_of(load(scores + i) / cap));
}

/* Query `q` of the buffers becomes the job's partial result `row`. Its sums lie `step` apart. */
INLINE void write_partial(const attention_job *job, const buffers *b, int64_t row, int64_t q,
                          const float *sums, int64_t step) {
    int64_t size = job->values.tensor->shape[3];
    float *partial = job->partials + row * (size + PARTIAL_EXTRAS);
    for (int64_t d = 0; d < size; d++)
        partial[d] = sums[d * step];

    partial[size + PARTIAL_LARGEST_SCORE] = b->largest[q];
    partial[size + PARTIAL_TOTAL_WEIGHT] = b->total[q];
}

#endif
