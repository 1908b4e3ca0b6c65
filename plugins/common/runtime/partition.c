#include "plugins/common/runtime/partition.h"

bool all_types_pass(const bp_partition *partition, const bp_node *node, bool (*test)(uint32_t)) {
    for (int i = 0; i < BP_MAX_INPUTS; i++)
        if (node->input[i] && !test(bp_tensor_at(partition, node->input[i])->type))
            return false;

    return test(bp_tensor_at(partition, node->output)->type);
}

static bool is_defined_type(uint32_t type) {
    return bp_block_values(type) != 0;
}

void judge_nodes(const bp_partition *partition, bp_verdict *verdicts, uint32_t verdict_stride,
                 node_judge *judge, const void *context) {
    for (uint32_t n = 0; n < partition->node_count; n++) {
        const bp_node *node = bp_node_at(partition, n);
        const char *objection;
        if (!all_types_pass(partition, node, is_defined_type))
            objection = UNKNOWN_TYPE;
        else if (node->precision > BP_PRECISION_Q8)
            objection = "this plugin doesn't know the precision";
        else
            objection = judge(context, partition, node);

        bp_verdict *verdict = bp_verdict_at(verdicts, verdict_stride, n);
        verdict->supported = !objection;
        if (objection)
            format_into(verdict->reason, sizeof verdict->reason, "%s", objection);
    }
}

bp_status copy_partition(const bp_partition *from, bp_partition *copy, bp_error *error) {
    bp_node *nodes = NEW_ARRAY(bp_node, from->node_count);
    bp_tensor *tensors = NEW_ARRAY(bp_tensor, from->tensor_count);
    *copy = (bp_partition){.size = sizeof *copy,
                           .binding_count = from->binding_count,
                           .node_count = from->node_count,
                           .node_stride = sizeof *nodes,
                           .tensor_count = from->tensor_count,
                           .tensor_stride = sizeof *tensors,
                           .nodes = nodes,
                           .tensors = tensors};
    if (!nodes || !tensors)
        return NO_MEMORY(error);

    for (uint32_t n = 0; n < from->node_count; n++)
        memcpy(&nodes[n], bp_node_at(from, n), MIN(sizeof *nodes, from->node_stride));
    for (uint32_t t = 0; t < from->tensor_count; t++)
        memcpy(&tensors[t], bp_tensor_at(from, t), MIN(sizeof *tensors, from->tensor_stride));
    return BP_OK;
}

void free_partition(bp_partition *copy) {
    free((void *)copy->nodes);
    free((void *)copy->tensors);
}

static bool is_product(const bp_node *node) {
    return node->op == BP_OP_MATMUL || node->op == BP_OP_MATMUL_INDEXED;
}

static bool reads_any_layout(const bp_node *node, int input) {
    return (is_product(node) && input == 1) || (node->op == BP_OP_GET_ROWS && input == 0);
}

void find_packable_weights(const bp_partition *graph, bool *packable) {
    for (uint32_t n = 0; n < graph->node_count; n++) {
        const bp_node *node = bp_node_at(graph, n);
        if (!is_product(node))
            continue;

        const bp_tensor *weight = bp_tensor_at(graph, node->input[1]);
        if (weight->role == BP_ROLE_WEIGHT && weight->base == node->input[1])
            packable[weight->base] = true;
    }

    for (uint32_t n = 0; n < graph->node_count; n++) {
        const bp_node *node = bp_node_at(graph, n);
        for (int i = 0; i < BP_MAX_INPUTS; i++) {
            uint32_t base = bp_tensor_at(graph, node->input[i])->base;
            bool is_view = base != node->input[i];
            if (is_view || !reads_any_layout(node, i))
                packable[base] = false;
        }
    }
}
