/* The CPU plugin's insides. `prepare` lowers each node to steps that the pool runs in chunks. */
#ifndef CPU_CPU_H
#define CPU_CPU_H

#include "kernels/kernels.h"
#include "plugins/common/runtime/partition.h"
#include "pool.h"

struct bp_device {
    cpu_kernels kernels;
    cpu_pool *pool;
    uint32_t threads;
    enum { PACK_AUTO, PACK_YES, PACK_NO } pack;
};

struct bp_buffer {
    char *memory;
    void *mapping; /* what to unmap, if it came from mmap */
    size_t mapping_bytes;
    bool imported;
};

typedef struct step step;

/* One chunk of one step, as its function sees it. */
typedef struct {
    const step *step;
    const bp_node *node;
    const cpu_kernels *kernels;
    const bp_tensor *tensors;
    char *const *data; /* by tensor; null for tensor 0 */
    char *shared;      /* workspace that passes from a node's step to its next */
    char *own;         /* this thread's workspace */
    int64_t chunk;
} task;

/* How a product is cut up, and where its prepared activations are. */
typedef struct {
    product_kernel *kernel;
    enum { X_AS_GIVEN, X_BLOCKS, X_BF16 } form;
    bool expand;             /* weights go through f32, as the precision forbids 8 bits */
    unpacking unpacks;       /* strips that enough tokens read */
    int64_t unpacked_offset; /* in a thread's workspace */
    int64_t x_row_bytes;
    int64_t strips_per_chunk, tokens_per_chunk;
    int64_t routes_offset; /* indexed products: of the routing in the shared workspace */
} product_shape;

enum { READS_SHARED = 1, WRITES_SHARED = 2 };

struct step {
    void (*run)(const task *work);
    uint32_t node;
    uint32_t access;
    int64_t items, items_per_chunk;
    product_shape product;
    int64_t parts;      /* attention */
    float *frequencies; /* rope; the step owns it */
};

struct bp_plan {
    bp_partition partition;
    const bp_device *device;
    step *steps;
    pool_step *order;
    size_t step_count, step_capacity;
    uint64_t shared_bytes, own_bytes;
    uint32_t workspace_slot;
    const uint32_t *cancel;
    /* Which activations the shared workspace holds, while lowering. */
    uint32_t prepared_tensor, prepared_type;
    int64_t prepared_row_bytes;
    /* Set for each run. */
    char **data;
    char *workspace;
};

/* plugin.c */
bp_status cpu_alloc(bp_device *device, uint64_t bytes, bp_buffer **buffer, bp_error *error);
void cpu_free(bp_device *device, bp_buffer *buffer);
/* limits.c */
bp_status cpu_measure_limits(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                             bp_error *error);

/* plan.c */
bp_status cpu_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                      bp_needs *needs, bp_plan **plan, bp_error *error);
bp_status cpu_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch, bp_event *done,
                      bp_error *error);
bp_status cpu_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      uint64_t *node_ns, bp_error *error);
void cpu_release(bp_device *device, bp_plan *plan);
/* Appends a step. `cost` is an item's rough work, in values touched; it sets the chunk size unless
 * items_per_chunk is given. False if memory ran out. */
bool add_step(bp_plan *plan, step added, int64_t cost);
void need_workspace(bp_plan *plan, int64_t shared_bytes, int64_t own_bytes);

/* Each lowers the ops of its file. False if memory ran out. */
bool lower_product(bp_plan *plan, uint32_t node);
bool lower_attention(bp_plan *plan, uint32_t node);
bool lower_elementwise(bp_plan *plan, uint32_t node);
bool lower_rows(bp_plan *plan, uint32_t node);
bool lower_rope(bp_plan *plan, uint32_t node);
bool lower_movement(bp_plan *plan, uint32_t node);
bool lower_state_space(bp_plan *plan, uint32_t node);
bool lower_image(bp_plan *plan, uint32_t node);

/* panels.c. A packed weight's layout number is its panels' lane count. */
void pack_strip(const cpu_kernels *kernels, const bp_tensor *weight, const char *rows,
                int64_t row_count, char *strip);
/* Rebuilds the GGUF bytes of one row of a packed matrix. */
void unpack_row(uint32_t type, int64_t columns, int64_t lanes, const char *matrix, int64_t row,
                char *bytes);
void cpu_choose_packing(bp_device *device, const bp_partition *graph, bp_packing *packings);
void pack_piece(bp_device *device, const bp_transfer *transfer, const char *source);

static inline int64_t packed_matrix_bytes(const bp_tensor *weight, int64_t lanes) {
    return CEIL_DIV(weight->shape[2], STRIP_PANELS * lanes) * STRIP_PANELS *
           panel_bytes(weight->type, weight->shape[3], lanes);
}

/* Where the matrix [a, b] of a weight starts, in either layout. */
static inline int64_t matrix_offset(const bp_tensor *weight, int64_t a, int64_t b) {
    return weight->layout ? (a * weight->shape[1] + b) * packed_matrix_bytes(weight, weight->layout)
                          : a * weight->stride[0] + b * weight->stride[1];
}

static inline const bp_tensor *node_input(const bp_plan *plan, uint32_t node, int index) {
    return &plan->partition.tensors[plan->partition.nodes[node].input[index]];
}

static inline const bp_tensor *node_output(const bp_plan *plan, uint32_t node) {
    return &plan->partition.tensors[plan->partition.nodes[node].output];
}

/* A tensor with its address. */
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

/* A row, by its three outer indices. */
typedef struct {
    int64_t a, b, c;
} row_index;

static inline row_index split_row(const int64_t *shape, int64_t row) {
    return (row_index){row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]};
}

/* An axis of size 1 broadcasts. */
static inline void *row_at(operand x, row_index at) {
    return x.data + (x.shape[0] > 1 ? at.a * x.stride[0] : 0) +
           (x.shape[1] > 1 ? at.b * x.stride[1] : 0) + (x.shape[2] > 1 ? at.c * x.stride[2] : 0);
}

static inline void *nth_row(operand x, int64_t row) {
    return row_at(x, split_row(x.shape, row));
}

static inline float strided_value(operand x, const void *row, int64_t column) {
    return *(const float *)((const char *)row + column * x.stride[3]);
}

static inline int64_t first_item(const task *work) {
    return work->chunk * work->step->items_per_chunk;
}
static inline int64_t end_item(const task *work) {
    return MIN(first_item(work) + work->step->items_per_chunk, work->step->items);
}

#define FOR_ITEMS(item, work)                                                                      \
    for (int64_t item = first_item(work), items_end = end_item(work); (item) < items_end; (item)++)

#endif
