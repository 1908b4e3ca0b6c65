#include "state_groups.h"

static bp_resource root_of(state_group *groups, bp_resource member) {
    while (groups[member].parent != member) {
        /* Skipping a generation keeps later searches short. */
        groups[member].parent = groups[groups[member].parent].parent;
        member = groups[member].parent;
    }
    return member;
}

static void join_groups(state_group *groups, bp_resource root, bp_resource other) {
    /* Swapping one link of each makes two rings into one. */
    bp_resource next = groups[root].next;
    groups[root].next = groups[other].next;
    groups[other].next = next;

    groups[other].parent = root;
    groups[root].allowed &= groups[other].allowed;
}

static void join_state_of_node(state_group *groups, const graph_survey *survey, uint32_t node) {
    const bp_graph *graph = survey->graph;
    operand_list states = operands_with_role(graph, node, BP_ROLE_STATE);
    if (!states.count)
        return;

    bp_resource root = root_of(groups, graph->tensors[states.bases[0]].slot);
    for (uint32_t i = 1; i < states.count; i++) {
        bp_resource other = root_of(groups, graph->tensors[states.bases[i]].slot);
        if (other != root)
            join_groups(groups, root, other);
    }
    groups[root].allowed &= devices_accepting(survey, node);
}

static device_set possible_homes(const plan_facts *facts, bp_resource resource, device_set banned) {
    uint32_t placed = newest_residence(facts->residences, resource);
    if (placed)
        return device_bit(facts->residences->entries[placed].device);

    device_set ruled_to = facts->resources[resource].ruled_to;
    return (ruled_to ? ruled_to : ALL_DEVICES) & ~banned;
}

void group_state(const plan_facts *facts, const device_set *banned, state_group *groups) {
    for (bp_resource id = 0; id < facts->resource_count; id++) {
        groups[id] = (state_group){
            .parent = id, .next = id, .allowed = possible_homes(facts, id, banned[id])};
    }

    for (uint32_t g = 0; g < facts->graph_count; g++) {
        const graph_survey *survey = &facts->surveys[g];
        for (uint32_t node = 0; node < survey->graph->contents.node_count; node++)
            join_state_of_node(groups, survey, node);
    }
}

bp_resource group_of_node(state_group *groups, const bp_graph *graph, uint32_t node) {
    operand_list states = operands_with_role(graph, node, BP_ROLE_STATE);
    if (!states.count)
        return 0;

    return root_of(groups, graph->tensors[states.bases[0]].slot);
}
