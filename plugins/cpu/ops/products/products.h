/* matmul and matmul_indexed. One step prepares the activations, and the next deals out strips of
 * weights, so that each thread streams its own part of the matrix. */
#ifndef CPU_OPS_PRODUCTS_H
#define CPU_OPS_PRODUCTS_H

#include "plugins/cpu/ops/lowering.h"
#include "plugins/cpu/ops/operands.h"

enum { PRODUCT_X, PRODUCT_WEIGHT, PRODUCT_IDS };

/* What the kernel takes. Activations that aren't as given are prepared in the shared workspace. */
typedef enum { X_AS_GIVEN, X_BLOCKS, X_BF16 } activation_form;

/* The node's detail: how the product is computed, and how it is cut up. */
typedef struct product {
    product_kernel *kernel;
    bool expands;      /* blocks are decoded to f32 first, as the precision forbids 8 bits */
    unpacking unpacks; /* zeros unless there are enough tokens */
    const matrix_unit *matrices; /* likewise null */

    uint32_t x; /* the tensor */
    activation_form form;
    block_extras extras;
    int64_t x_row_bytes;

    /* A chunk is a group of strips of one matrix, times a block of its tokens. */
    int64_t matrix_tokens; /* for experts, on average */
    int64_t strips_per_chunk, strip_groups;
    int64_t tokens_per_chunk, token_blocks;

    int64_t unpacked_offset; /* in a thread's workspace */
    int64_t routes_offset;   /* in the shared workspace, after the activations */
} product;

static inline int64_t strip_rows(const cpu_kernels *kernels) {
    return (int64_t)STRIP_PANELS * kernels->lanes;
}

/* Rows of the output that share a matrix: `count` from `first`, or those that `list` names. */
typedef struct {
    const int64_t *list;
    int64_t first, count;
    int64_t outputs_per_input; /* if above 1, so many rows of the output read each row of x */
} token_set;

/* strips.c */
step_function prepare_activations, run_matmul;
void multiply_strips(const task *work, const char *matrix, int64_t strip_group, token_set set);
/* What multiply_strips needs of a thread's workspace, before any unpacked strip. */
int64_t staging_bytes(const cpu_kernels *kernels, const bp_tensor *weight, bool expands);

/* experts.c */
step_function route_tokens, run_indexed;
int64_t routes_bytes(int64_t experts, int64_t outputs);

#endif
