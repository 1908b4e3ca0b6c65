/* State that one node touches together must live together. */
#include "assigner.h"

static bp_resource group_root(state_group *groups, bp_resource id) {
    while (groups[id].parent != id)
        id = groups[id].parent = groups[groups[id].parent].parent;
    return id;
}

uint64_t allowed_devices(const bp_session *session, const candidate *job, uint32_t node) {
    uint64_t allowed = 0;
    for (uint32_t d = 0; d < session->device_count; d++)
        allowed |= verdict_of(job, d, node)->supported ? BIT(d) : 0;
    return allowed;
}

bp_value operand_base(const candidate *job, uint32_t node, int index, uint32_t role) {
    const bp_tensor *tensors = job->graph->tensors;
    bp_value base = tensors[node_operand(&job->graph->nodes[node], index)].base;
    if (tensors[base].role != role)
        return 0;
    for (int earlier = 0; earlier < index; earlier++)
        if (tensors[node_operand(&job->graph->nodes[node], earlier)].base == base)
            return 0;
    return base;
}

bp_resource join_state(state_group *groups, const candidate *job, uint32_t node) {
    bp_resource root = 0;
    for (int i = 0; i < OPERAND_COUNT; i++) {
        bp_value base = operand_base(job, node, i, BP_ROLE_STATE);
        bp_resource other = base ? group_root(groups, job->graph->tensors[base].slot) : 0;
        if (other && root && other != root) {
            bp_resource next = groups[root].next;
            groups[root].next = groups[other].next;
            groups[other].next = next;
            groups[other].parent = root;
            groups[root].allowed &= groups[other].allowed;
        } else if (other) {
            root = other;
        }
    }
    return root;
}

void group_state(assigner *state) {
    const bp_session *session = state->session;
    for (bp_resource id = 0; id < session->resource_count; id++) {
        uint32_t placed = session->resources[id].last_residence;
        uint64_t pinned = session->resources[id].pinned_to;
        state->groups[id] =
            (state_group){id, id,
                          placed ? BIT(session->residences[placed].device)
                                 : ~state->banned[id] & (pinned ? pinned : UINT64_MAX)};
    }
    for (uint32_t g = 0; g < state->work->count; g++) {
        const candidate *job = &state->work->candidates[g];
        for (uint32_t n = 0; n < job->graph->contents.node_count; n++) {
            bp_resource root = join_state(state->groups, job, n);
            if (root)
                state->groups[root].allowed &= allowed_devices(session, job, n);
        }
    }
}
