/* The ops that this plugin runs. Lowering turns each node into a step or a few. A step is a count
 * of like items, such as rows, and threads take those in chunks. */
#ifndef CPU_OPS_H
#define CPU_OPS_H

#include "plugins/cpu/kernels/kernels.h"

typedef struct step step;

/* One chunk of one step, as its function sees it. */
typedef struct {
    const step *step;
    int64_t chunk;
    const bp_node *node;
    const void *detail; /* what lowering worked out for the node; its type is the op's own */
    const cpu_kernels *kernels;
    const bp_tensor *tensors;
    char *const *data; /* by tensor; null for tensor 0 */
    char *shared;      /* workspace that passes from one step to a later one */
    char *own;         /* this thread's workspace, which keeps nothing between chunks */
} task;

typedef void step_function(const task *work);

/* What a step touches, beyond reading its node's inputs and writing its output. */
enum { READS_SHARED = 1, WRITES_SHARED = 2, WRITES_FIRST_INPUT = 4 };

struct step {
    step_function *run;
    uint32_t node;
    uint32_t access;
    int64_t items, items_per_chunk;
};

/* A lowered partition. Its results are those of running the steps in order. */
typedef struct {
    step *steps;
    size_t count, capacity;
    void **details; /* by node */
    uint32_t node_count;
    uint64_t shared_bytes, own_bytes; /* of workspace; multiples of 128 */
} step_list;

/* Why the tables have no kernel for a node, or null if they have one. The first argument is the
 * cpu_kernels. This is a node_judge. */
const char *judge_node(const void *kernels, const bp_partition *partition, const bp_node *node);

/* Fills a zeroed list. Call free_steps on it, even after a failure. */
bp_status lower_partition(const bp_partition *partition, const cpu_kernels *kernels,
                          uint32_t threads, step_list *list, bp_error *error);
void free_steps(step_list *list);

#endif
