#include "device_facts.h"

#define NODE_OVERHEAD_SECONDS 1e-6

static double stated_or(uint64_t stated, double guess) {
    return stated ? (double)stated : guess;
}

device_rates rates_of(const bp_device_info *info) {
    bool is_card = !info->memory_is_host;
    double usual_latency_ns = info->kind == BP_KIND_CPU ? 2e3 : 30e3;

    return (device_rates){.memory = stated_or(info->memory_rate, is_card ? 200e9 : 30e9),
                          .compute = stated_or(info->compute_rate, is_card ? 5e12 : 2e11),
                          .link = stated_or(info->link_rate, 10e9),
                          .latency = stated_or(info->link_latency, usual_latency_ns) * 1e-9,
                          .is_stated = info->memory_rate || info->compute_rate};
}

double work_seconds(const bp_graph *graph, uint32_t node, const device_rates *rates) {
    node_cost cost = estimate_cost(graph->tensors, &graph->nodes[node]);
    return MAX(cost.bytes / rates->memory, cost.multiply_adds / rates->compute);
}

double node_seconds(const bp_graph *graph, uint32_t node, const device_rates *rates) {
    return work_seconds(graph, node, rates) + NODE_OVERHEAD_SECONDS;
}
