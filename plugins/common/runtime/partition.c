#include "plugins/common/runtime/partition.h"

static bool is_known_op(uint32_t op) {
    static const uint32_t families[][2] = {
        {BP_OP_MATMUL, BP_OP_ATTENTION},  {BP_OP_ADD, BP_OP_REGLU},
        {BP_OP_SCALE, BP_OP_SOFTPLUS},    {BP_OP_RMS_NORM, BP_OP_WEIGHTED_SUM},
        {BP_OP_ROPE, BP_OP_ROPE},         {BP_OP_COPY, BP_OP_PAD},
        {BP_OP_SSM_CONV, BP_OP_SSM_SCAN}, {BP_OP_IM2COL, BP_OP_AVG_POOL}};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (op >= families[i][0] && op <= families[i][1])
            return true;
    return false;
}

void judge_known_nodes(const bp_partition *partition, bp_verdict *verdicts,
                       uint32_t verdict_stride) {
    for (uint32_t n = 0; n < partition->node_count; n++) {
        const bp_node *node = bp_node_at(partition, n);
        bp_verdict *verdict = bp_verdict_at(verdicts, verdict_stride, n);
        const char *unknown = !is_known_op(node->op)              ? "op"
                              : node->precision > BP_PRECISION_Q8 ? "precision"
                                                                  : NULL;
        for (int i = -1; i < BP_MAX_INPUTS; i++)
            if (!bp_block_values(
                    bp_tensor_at(partition, i < 0 ? node->output : node->input[i])->type))
                unknown = "type";
        verdict->supported = !unknown;
        if (unknown)
            format_into(verdict->reason, sizeof verdict->reason, "this plugin doesn't know the %s",
                        unknown);
    }
}

bp_status copy_partition(const bp_partition *from, bp_partition *copy, bp_error *error) {
    bp_node *nodes = NEW_ARRAY(bp_node, from->node_count);
    bp_tensor *tensors = NEW_ARRAY(bp_tensor, from->tensor_count);
    *copy = (bp_partition){sizeof *copy,
                           from->binding_count,
                           from->node_count,
                           sizeof *nodes,
                           from->tensor_count,
                           sizeof *tensors,
                           nodes,
                           tensors};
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

static bool is_product_weight(const bp_node *node, int input) {
    return (node->op == BP_OP_MATMUL || node->op == BP_OP_MATMUL_INDEXED) && input == 1;
}

void find_packable_weights(const bp_partition *graph, bool *packable) {
    for (uint32_t n = 0; n < graph->node_count; n++) {
        const bp_node *node = bp_node_at(graph, n);
        if (is_product_weight(node, 1) &&
            bp_tensor_at(graph, node->input[1])->role == BP_ROLE_WEIGHT)
            packable[node->input[1]] = bp_tensor_at(graph, node->input[1])->base == node->input[1];
    }
    for (uint32_t n = 0; n < graph->node_count; n++) {
        const bp_node *node = bp_node_at(graph, n);
        for (int i = 0; i < BP_MAX_INPUTS; i++) {
            uint32_t base = bp_tensor_at(graph, node->input[i])->base;
            if (base != node->input[i] ||
                !(is_product_weight(node, i) || (node->op == BP_OP_GET_ROWS && i == 0)))
                packable[base] = false;
        }
    }
}
