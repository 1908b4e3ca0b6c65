#include "precedent.h"

static bool has_its_state(const plan_facts *facts, uint32_t node, uint32_t device) {
    operand_list states = operands_with_role(facts->surveys->graph, node, BP_ROLE_STATE);
    for (uint32_t i = 0; i < states.count; i++) {
        if (!residence_for(facts->surveys, facts->residences, states.bases[i], device))
            return false;
    }
    return true;
}

/* Those that aren't on the device, in a layout that it reads, must fit through the ring. */
static bool gets_its_weights(const plan_facts *facts, uint32_t node, uint32_t device) {
    const bp_graph *graph = facts->surveys->graph;
    operand_list weights = operands_with_role(graph, node, BP_ROLE_WEIGHT);
    uint64_t streamed_bytes = 0;

    for (uint32_t i = 0; i < weights.count; i++) {
        const resource_facts *weight = resource_of(facts, graph, weights.bases[i]);
        if (residence_for(facts->surveys, facts->residences, weights.bases[i], device))
            continue;
        if (!weight->can_stream || device != facts->precedent->ring_device)
            return false;

        streamed_bytes += ROUND_UP(weight->tensor->size, facts->devices[device].alignment);
    }
    return streamed_bytes <= facts->precedent->slot_bytes;
}

bool precedent_holds(const plan_facts *facts) {
    if (!facts->precedent)
        return false;

    for (uint32_t node = 0; node < facts->precedent->node_count; node++) {
        uint32_t device = facts->precedent->nodes[node].device;
        if (!verdict_of(facts->surveys, device, node)->supported ||
            !has_its_state(facts, node, device) || !gets_its_weights(facts, node, device))
            return false;
    }
    return true;
}
