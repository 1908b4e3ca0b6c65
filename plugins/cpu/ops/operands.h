/* What the files of ops share while a step runs: finding a chunk's items, and their rows. */
#ifndef CPU_OPS_OPERANDS_H
#define CPU_OPS_OPERANDS_H

#include "ops.h"

/* A tensor with its address, which is null for an absent input. */
typedef struct {
    const int64_t *shape, *stride;
    const bp_tensor *tensor;
    char *data;
} operand;

static inline operand operand_at(const task *work, uint32_t index) {
    const bp_tensor *tensor = &work->tensors[index];
    return (operand){tensor->shape, tensor->stride, tensor, work->data[index]};
}

static inline operand input_of(const task *work, int index) {
    return operand_at(work, work->node->input[index]);
}

static inline operand output_of(const task *work) {
    return operand_at(work, work->node->output);
}

/* An input that is one contiguous row, or null if it is absent. */
static inline const void *vector_input(const task *work, int index) {
    return work->data[work->node->input[index]];
}

/* A row, by its three outer indices. */
typedef struct {
    int64_t a, b, c;
} row_index;

static inline row_index split_row(const int64_t *shape, int64_t row) {
    return (row_index){row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]};
}

/* An axis of size 1 broadcasts. */
static inline int64_t offset_along(operand x, int axis, int64_t index) {
    return x.shape[axis] > 1 ? index * x.stride[axis] : 0;
}

static inline void *row_at(operand x, row_index at) {
    return x.data + offset_along(x, 0, at.a) + offset_along(x, 1, at.b) + offset_along(x, 2, at.c);
}

static inline void *nth_row(operand x, int64_t row) {
    return row_at(x, split_row(x.shape, row));
}

static inline float strided_value(operand x, const void *row, int64_t column) {
    return *(const float *)((const char *)row + column * x.stride[3]);
}

/* The tokens that one sequence has in a batch. A slot is -1 if there is none. */
typedef struct {
    int64_t first, tokens, start_slot, end_slot;
} sequence_run;

static inline int64_t slot_or_none(int64_t slot, int64_t slots) {
    return slot >= 0 && slot < slots ? slot : -1;
}

/* A run that doesn't lie within the batch has no tokens. */
static inline sequence_run run_at(operand runs, int64_t index, int64_t batch, int64_t slots) {
    const int32_t *fields = row_at(runs, (row_index){0, 0, index});
    int64_t first = fields[BP_RUN_FIRST], tokens = fields[BP_RUN_TOKENS];
    if (first < 0 || tokens < 0 || first + tokens > batch)
        tokens = 0;
    return (sequence_run){first, tokens, slot_or_none(fields[BP_RUN_START_SLOT], slots),
                          slot_or_none(fields[BP_RUN_END_SLOT], slots)};
}

static inline int64_t first_item(const task *work) {
    return work->chunk * work->step->items_per_chunk;
}

static inline int64_t end_item(const task *work) {
    return MIN(first_item(work) + work->step->items_per_chunk, work->step->items);
}

/* Loops over the items of a task's chunk. */
#define FOR_ITEMS(item, work)                                                                      \
    for (int64_t item = first_item(work), items_end = end_item(work); (item) < items_end; (item)++)

#endif
