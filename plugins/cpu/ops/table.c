/* Finds an op's row. The plugin claims exactly the nodes that have one. */
#include "lowering.h"
#include "plugins/common/runtime/partition.h"

static const cpu_op *const tables[] = {product_ops,     attention_ops,  row_ops,
                                       ordering_ops,    rope_ops,       movement_ops,
                                       convolution_ops, recurrence_ops, image_ops};

const cpu_op *find_op(const cpu_kernels *kernels, uint32_t op) {
    if (kernels->for_elementwise_op(op))
        return &elementwise_op;

    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const cpu_op *row = tables[i]; row->op; row++)
            if (row->op == op)
                return row;
    return NULL;
}

static bool is_known_type(uint32_t type) {
    return is_implemented_type(type);
}

const char *judge_node(const void *kernels, const bp_partition *partition, const bp_node *node) {
    const cpu_op *row = find_op(kernels, node->op);
    if (!row)
        return UNKNOWN_OP;
    if (!all_types_pass(partition, node, is_known_type))
        return UNKNOWN_TYPE;
    if (row->applies && !row->applies(kernels, partition, node))
        return "this plugin has no kernel for the op with these types";
    return NULL;
}
