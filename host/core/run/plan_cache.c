/* Keeps a bounded number of plans, by the contents of their graphs. */
#include "session.h"

static void charge_stages(bp_session *session, const graph_plan *plan, int64_t sign) {
    for (uint32_t s = 0; s < plan->stage_count; s++) {
        session_device *device = &session->devices[plan->stages[s].device];
        int64_t bytes = sign * (int64_t)plan->stages[s].needs.private_bytes;
        device_charge(device->shared, bytes);
        device->usage.scratch_bytes += (uint64_t)bytes;
    }
}

static void evict(bp_session *session, graph_plan *plan) {
    charge_stages(session, plan, -1);
    destroy_plan(session, plan);
}

void drop_plans(bp_session *session) {
    session->results_of = NULL;
    while (session->plan_count)
        evict(session, session->plans[--session->plan_count]);
}

void cache_plan(bp_session *session, graph_plan *added) {
    uint32_t slot = 0;
    if (session->plan_count < session->plan_limit) {
        slot = session->plan_count++;
    } else {
        for (uint32_t i = 1; i < session->plan_count; i++)
            if (session->plans[i]->last_used < session->plans[slot]->last_used)
                slot = i;
        evict(session, session->plans[slot]);
    }
    added->serial = added->last_used = ++session->clock;
    charge_stages(session, added, 1);
    session->plans[slot] = added;
}

bp_status seal(bp_graph *graph, bp_error *error) {
    TRY(bp_graph_status(graph, error));
    if (!graph->contents.node_count)
        return FAIL(error, BP_INVALID, "the graph has no nodes");
    if (!graph->sealed)
        graph->hash =
            hash_bytes(hash_bytes(0, graph->nodes, graph->contents.node_count * sizeof(bp_node)),
                       graph->tensors, graph->contents.tensor_count * sizeof(bp_tensor));
    graph->sealed = true;
    return BP_OK;
}

graph_plan *last_plan_of(const bp_graph *graph) {
    for (uint32_t i = 0; i < graph->session->plan_count; i++)
        if (graph->session->plans[i]->serial == graph->plan_serial)
            return graph->session->plans[i];
    return NULL;
}

graph_plan *cached_plan(bp_graph *graph) {
    bp_session *session = graph->session;
    graph_plan *found = last_plan_of(graph);
    for (uint32_t i = 0; !found && i < session->plan_count; i++) {
        graph_plan *plan = session->plans[i];
        if (plan->hash == graph->hash && plan->node_count == graph->contents.node_count &&
            plan->tensor_count == graph->contents.tensor_count &&
            memcmp((const void *)plan->nodes, (const void *)graph->nodes,
                   plan->node_count * sizeof(bp_node)) == 0 &&
            memcmp(plan->tensors, graph->tensors, plan->tensor_count * sizeof(bp_tensor)) == 0)
            found = plan;
    }
    if (found) {
        graph->plan_serial = found->serial;
        found->last_used = ++session->clock;
    }
    return found;
}

const bp_partition_report *bp_graph_partition(const bp_graph *graph, uint32_t index) {
    const graph_plan *plan = last_plan_of(graph);
    return plan && index < plan->stage_count ? &plan->stages[index].report : NULL;
}
