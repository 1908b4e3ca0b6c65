/* A graph as it is built, and the rules that its nodes must keep. */
#ifndef CORE_GRAPH_H
#define CORE_GRAPH_H

#include <backplane/backplane.h>

#include "support/util.h"

struct bp_graph {
    bp_session *session;
    bp_node *nodes;
    size_t node_capacity;
    bp_tensor *tensors;
    size_t tensor_capacity;
    bp_partition contents;     /* points at both arrays, and holds their counts */
    bp_value *resource_values; /* by resource: its base tensor here, or 0 */
    size_t resource_capacity;
    const void **input_data; /* by the slot of an input */
    size_t input_count, input_capacity;

    bool sealed;
    uint64_t hash;        /* of the contents, once sealed */
    uint64_t plan_serial; /* of the plan that it last used */
    bp_status status;
    bp_error error;
};

/* Fills in a contiguous tensor, or says why the type or shape is impossible. */
bp_status describe_tensor(bp_tensor *tensor, uint32_t type, bp_shape shape, bp_error *error);
/* Checks a node against its op's rules, and describes its output if it makes a new one. */
bp_status validate_node(const bp_node *node, const bp_tensor *tensors, bp_tensor *output,
                        bp_error *error);
/* Turns `view`, of which only the type is read, into part of a base of `size` bytes. It lies
 * `offset` after `start`, which is known to be sound. */
bp_status describe_view(bp_tensor *view, uint64_t size, bp_shape shape, bp_shape strides,
                        uint64_t start, uint64_t offset, bp_error *error);
bp_status validate_partition(const bp_partition *graph, bp_error *error);
const char *nearest_op_name(const char *name);

static inline bp_shape shape_of(const bp_tensor *tensor) {
    return bp_shape4(tensor->shape[0], tensor->shape[1], tensor->shape[2], tensor->shape[3]);
}

static inline bp_shape strides_of(const bp_tensor *tensor) {
    return bp_shape4(tensor->stride[0], tensor->stride[1], tensor->stride[2], tensor->stride[3]);
}

/* "[2, 3]", without leading ones. */
typedef struct {
    char text[96];
} shape_text;
shape_text format_shape(const int64_t shape[BP_RANK]);

/* Operands are the inputs and then the output. */
#define OPERAND_COUNT (BP_MAX_INPUTS + 1)
static inline uint32_t node_operand(const bp_node *node, int index) {
    return index < BP_MAX_INPUTS ? node->input[index] : node->output;
}

#endif
