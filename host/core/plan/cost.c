/* Estimates time from sizes and from the devices' rough rates. */
#include "host/core/run/session.h"

static double given_or(uint64_t given, double usual) {
    return given ? (double)given : usual;
}

/* What a plugin doesn't say is that of a modest device of its kind. */
device_rates rates_of(const session_device *device) {
    const bp_device_info *info = &device->shared->info;
    bool is_card = !info->memory_is_host, is_cpu = info->kind == BP_KIND_CPU;
    return (device_rates){.memory = given_or(info->memory_rate, is_card ? 200e9 : 30e9),
                          .compute = given_or(info->compute_rate, is_card ? 5e12 : 2e11),
                          .link = given_or(info->link_rate, 10e9),
                          .latency = given_or(info->link_latency, is_cpu ? 2e3 : 30e3) * 1e-9,
                          .overhead = 1e-6};
}

double share_touched(const bp_graph *graph, const bp_node *node, int operand) {
    const bp_tensor *whole = &graph->tensors[node_operand(node, operand)];
    double outputs = (double)bp_tensor_rows(&graph->tensors[node->output]), share = 1;
    if (node->op == BP_OP_MATMUL_INDEXED && operand == 1)
        share = outputs / (double)whole->shape[1];
    else if (node->op == BP_OP_GET_ROWS && operand == 0)
        share = outputs / (double)bp_tensor_rows(whole);
    else if (node->op == BP_OP_SET_ROWS && operand == BP_MAX_INPUTS)
        share = (double)bp_tensor_rows(&graph->tensors[node->input[0]]) / outputs;
    return MIN(share, 1);
}

double node_seconds(const bp_graph *graph, uint32_t index, const device_rates *rates) {
    const bp_node *node = &graph->nodes[index];
    const bp_tensor *second = &graph->tensors[node->input[1]];
    double bytes = 0, multiply_adds = (double)bp_tensor_values(&graph->tensors[node->output]);
    for (int i = 0; i < OPERAND_COUNT; i++) {
        const bp_tensor *tensor = &graph->tensors[node_operand(node, i)];
        bool is_cache = node->op == BP_OP_ATTENTION && (i == 1 || i == 2);
        if (node_operand(node, i))
            bytes += (double)bp_row_bytes(tensor->type, bp_tensor_values(tensor)) *
                     (is_cache ? 0.5 : share_touched(graph, node, i));
    }
    if (node->op == BP_OP_MATMUL || node->op == BP_OP_MATMUL_INDEXED)
        multiply_adds *= (double)second->shape[3];
    /* Two products over half the cache, at about a quarter of the rate for 8 bits. */
    else if (node->op == BP_OP_ATTENTION)
        multiply_adds *= 4.0 * (double)(second->shape[0] * second->shape[2]);
    return MAX(bytes / rates->memory, multiply_adds / rates->compute) + rates->overhead;
}

bool count_crossings(candidate *job) {
    const bp_graph *graph = job->graph;
    uint32_t count = graph->contents.node_count;
    bool *is_read_later = NEW_ARRAY(bool, graph->contents.tensor_count);
    if (!is_read_later)
        return false;
    uint64_t live = 0;
    for (uint32_t n = count; n--;) {
        const bp_node *node = &graph->nodes[n];
        live -= is_read_later[node->output] ? graph->tensors[node->output].size : 0;
        for (int i = 0; i < BP_MAX_INPUTS; i++) {
            bp_value base = graph->tensors[node->input[i]].base;
            const bp_tensor *tensor = &graph->tensors[base];
            if (base && !is_read_later[base] && !is_resource(tensor) &&
                tensor->role != BP_ROLE_INPUT) {
                is_read_later[base] = true;
                live += tensor->size;
            }
        }
        job->nodes[n].crossing = live;
    }
    free(is_read_later);
    return true;
}
