#include "facts.h"

bool is_unplaced(const plan_facts *facts, bp_resource resource) {
    if (newest_residence(facts->residences, resource))
        return false;

    for (uint32_t g = 0; g < facts->graph_count; g++) {
        const bp_graph *graph = facts->surveys[g].graph;
        if (resource < graph->resource_capacity && graph->resource_values[resource])
            return true;
    }
    return false;
}

uint64_t unplaced_bytes(const plan_facts *facts) {
    uint64_t total = 0;
    for (bp_resource resource = 1; resource < facts->resource_count; resource++) {
        if (is_unplaced(facts, resource))
            total += facts->resources[resource].tensor->size;
    }
    return total;
}
