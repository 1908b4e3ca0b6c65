/* Each kernel takes one of these structs. The plugin's C and the kernels both include this. */
#ifndef CUDA_ARGUMENTS_H
#define CUDA_ARGUMENTS_H

#include <backplane/ops.h>

/* Each row keeps its blocks' payloads first, and then their lone scales, padded to 16 bytes. That
 * lets every load be 16 bytes wide. */
#define LAYOUT_SPLIT 1

/* Threads in a block. */
#define PLAIN_THREADS 256
#define MATVEC_THREADS 512
#define FLASH_THREADS 128

#define ROPE_PAIRS 128
#define GEMM_TILE 128 /* tokens, and weight rows */
#define GEMM_STEP 64  /* columns */
#define GEMM_STAGE_BYTES (2 * GEMM_TILE * GEMM_STEP * 2)
#define FLASH_TILE 64 /* queries, and keys */
/* Shared memory that holds 32 activations in the matrix-vector kernel. */
#define MATVEC_GROUP_BYTES 48

typedef uint64_t device_address; /* 0 for an absent tensor */

/* An outer axis of size 1 has a stride of 0, so it broadcasts. */
typedef struct {
    device_address address;
    int64_t stride[BP_RANK];
    int32_t shape[BP_RANK];
    uint32_t type, layout;
} operand;

typedef struct {
    operand in[BP_MAX_INPUTS], out;
    bp_params params;
    uint32_t op;
    int32_t splits;          /* attention: slices of the cache */
    device_address partials; /* their results: values, the largest score, and the sum of weights */
} node_arguments;

typedef struct {
    node_arguments node;
    int32_t first_pair;
    float frequencies[ROPE_PAIRS];
} rope_arguments;

/* Products work on pairs of weight rows: neighbours, a rope's partners, or a gate and its up. */
typedef struct {
    device_address weight[2]; /* of each pair's first and second row */
    int64_t row_bytes[2];
    device_address addends[2];
    int64_t addend_stride[2];
    device_address out; /* f32 rows, or with `rows_at` an f16 cache */
    device_address rows_at;
    int64_t head_stride, row_stride;
    int32_t head_size, cache_rows;
    int32_t rows, pairs;
    uint32_t type, turns;
} branch_arguments;

typedef struct {
    device_address x, norm_weight;
    int64_t x_stride;
    int32_t columns, tokens;
    uint32_t normed;
    float epsilon;
    device_address halves; /* x, normed and as f16, for the tensor cores */
    branch_arguments branches[3];
    int32_t branch_count;
    uint32_t gate; /* an op, or 0 */
    /* For an indexed product, each "token" is one output row. */
    device_address experts;
    int64_t expert_bytes, expert_ids_stride;
    int32_t expert_count, experts_used, outputs_per_input;
    bp_rope_params rope;
    device_address positions, factors;
    float frequencies[ROPE_PAIRS];
} product_arguments;

// clang-format off
#define KERNELS(X) \
    X(elementwise) X(row_sums) X(cumsum) X(top_k) X(argsort) X(rope) X(copy) X(set_rows) \
    X(gather) X(ssm_scan) X(plain_product) X(plain_attention) X(matvec_blocks) \
    X(matvec_floats) X(to_halves) X(gemm) X(flash_64) X(flash_128) X(merge_splits)
// clang-format on

#endif
