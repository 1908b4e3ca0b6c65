/* What the files of ops share while a plan is prepared: the rows of their tables, and the means to
 * add steps. */
#ifndef CPU_OPS_LOWERING_H
#define CPU_OPS_LOWERING_H

#include "ops.h"

typedef struct lowering lowering;

/* One row of the plugin's table. */
typedef struct {
    uint32_t op;
    /* Adds the node's steps. Ops that are cut up alike share one, which then uses `run`. */
    bp_status (*lower)(lowering *state, bp_error *error);
    step_function *run;
    /* Null if the kernel takes every valid node whose types the plugin knows. */
    bool (*applies)(const cpu_kernels *kernels, const bp_partition *partition, const bp_node *node);
} cpu_op;

/* Each file's rows end with one of zeros. */
extern const cpu_op product_ops[], attention_ops[], row_ops[], ordering_ops[], rope_ops[],
    movement_ops[], convolution_ops[], recurrence_ops[], image_ops[];
/* Stands for each op that kernels/elementwise.c lists. */
extern const cpu_op elementwise_op;

/* Null if no table lists it. */
const cpu_op *find_op(const cpu_kernels *kernels, uint32_t op);

struct lowering {
    const bp_partition *partition;
    const cpu_kernels *kernels;
    uint32_t threads;
    step_list *list;

    /* The node being lowered. */
    uint32_t index;
    const bp_node *node;
    const cpu_op *op;

    /* The product whose prepared activations the shared workspace holds at this point, or null. */
    const struct product *prepared;
};

/* The node's detail, zeroed. The list owns it. Null if memory ran out. */
void *new_detail(lowering *state, size_t bytes);

void need_workspace(lowering *state, int64_t shared_bytes, int64_t own_bytes);

/* Appends a step of the node. `item_cost` is an item's rough work, in values touched. It sets the
 * size of a chunk, unless the step gives items_per_chunk. */
bp_status add_step(lowering *state, step added, int64_t item_cost, bp_error *error);

/* Appends the op's `run` as the node's only step. */
bp_status add_only_step(lowering *state, int64_t items, int64_t item_cost, bp_error *error);

static inline const bp_tensor *input_tensor(const lowering *state, int index) {
    return bp_tensor_at(state->partition, state->node->input[index]);
}

static inline const bp_tensor *output_tensor(const lowering *state) {
    return bp_tensor_at(state->partition, state->node->output);
}

#endif
