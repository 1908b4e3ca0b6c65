/* Runs a plan. A stage queues its loads, its work and its stores in order on one device, and the
 * host waits once, for the last of them. */
#include "session.h"

static bp_binding resolve(const bp_session *session, const session_device *device, location where) {
    if (where.residence)
        return session->residences[where.residence].place;
    return (bp_binding){device->pools[POOL_EXCHANGE].buffers[where.buffer].buffer, where.offset};
}

/* `last` moves on only when a call succeeds, so it always names the end of the queued work. */
static bp_status queue_moves(bp_session *session, const session_device *device, const move *moves,
                             uint32_t count, bool to_device, bp_event *last, bp_error *error) {
    for (uint32_t i = 0; i < count; i++) {
        bp_binding place = resolve(session, device, moves[i].device_side);
        bp_transfer transfer = {.size = sizeof transfer,
                                .buffer = place.buffer,
                                .offset = place.offset,
                                .bytes = moves[i].bytes};
        char *memory = session->staging.memory + moves[i].host_offset;
        bp_event done = {0};
        if (to_device)
            TRY(DEVICE_CALL(device->shared, device->table->set_tensor, error, &transfer, memory,
                            &done));
        else
            TRY(DEVICE_CALL(device->shared, device->table->get_tensor, error, &transfer, memory,
                            &done));
        *last = done.count ? done : *last;
    }
    return BP_OK;
}

static bp_status queue_stage(bp_session *session, stage *part, uint64_t *node_ns, bp_event *last,
                             bp_error *error) {
    const session_device *device = &session->devices[part->device];
    for (uint32_t i = 0; i < part->binding_count; i++)
        part->bindings[i] = resolve(session, device, part->locations[i]);
    TRY(queue_moves(session, device, part->loads, part->load_count, true, last, error));
    bp_dispatch dispatch = {.size = sizeof dispatch,
                            .binding_stride = sizeof(bp_binding),
                            .bindings = part->bindings,
                            .scratch = device->pools[POOL_SCRATCH].buffers};
    bp_event done = {0};
    if (node_ns && device->timing)
        TRY(DEVICE_CALL(device->shared, device->timing->measure, error, part->prepared, &dispatch,
                        node_ns + part->report.first_node));
    else
        TRY(DEVICE_CALL(device->shared, device->table->compute, error, part->prepared, &dispatch,
                        &done));
    *last = done.count ? done : *last;
    return queue_moves(session, device, part->stores, part->store_count, false, last, error);
}

static bp_status run_stage(bp_session *session, stage *part, uint64_t *node_ns, bp_error *error) {
    session_device *device = &session->devices[part->device];
    TRY(check_cancelled(session, error));
    bool timed_whole = node_ns && !device->timing;
    uint64_t start = timed_whole ? now_ns() : 0;
    bp_event last = {0};
    bp_error later;
    bp_status status = queue_stage(session, part, node_ns, &last, error);
    /* Wait after a failure too: the device must be idle before anything is reused or freed. */
    bp_status waited = device_wait(device->shared, last, status == BP_OK ? error : &later);
    TRY(status);
    TRY(waited);
    if (timed_whole)
        node_ns[part->report.first_node] += now_ns() - start;
    device->usage.nodes_run += part->report.node_count;
    return BP_OK;
}

static bp_status run(bp_graph *graph, uint64_t *node_ns, bp_error *error) {
    bp_session *session = graph->session;
    graph_plan *plan;
    session->results_of = NULL;
    /* Placing may free the staging memory, and copying inputs overwrites it. */
    for (size_t i = 0; i < graph->input_count; i++)
        if ((uintptr_t)graph->input_data[i] - (uintptr_t)session->staging.memory <
            session->staging.bytes)
            return FAIL(
                error, BP_INVALID,
                "an input is bound to an earlier result, which this run overwrites; copy it first");
    TRY(plan_for(graph, &plan, error));
    /* Usually there already; but a later plan that failed to grow a pool leaves it empty. */
    TRY(reserve_for_plan(session, plan, error));
    for (uint32_t i = 0; i < plan->input_count; i++) {
        const bp_tensor *input = &plan->tensors[plan->inputs[i]];
        if (!graph->input_data[input->slot])
            return FAIL(error, BP_INVALID, "input %u has no data; call bp_graph_bind first",
                        plan->inputs[i]);
        memcpy(session->staging.memory + plan->staged[plan->inputs[i]].offset,
               graph->input_data[input->slot], input->size);
    }
    for (uint32_t s = 0; s < plan->stage_count; s++)
        TRY(run_stage(session, &plan->stages[s], node_ns, error));
    session->results_of = graph;
    return BP_OK;
}

bp_status bp_graph_profile(bp_graph *graph, uint64_t *node_ns, bp_error *error) {
    ENSURE_ERROR(error);
    return spend_cancel(graph->session, run(graph, node_ns, error));
}

bp_status bp_graph_run(bp_graph *graph, bp_error *error) {
    return bp_graph_profile(graph, NULL, error);
}

const void *bp_graph_result(const bp_graph *graph, bp_value output) {
    const graph_plan *plan = graph->session->results_of == graph ? last_plan_of(graph) : NULL;
    if (!plan || output >= plan->tensor_count || plan->tensors[output].role != BP_ROLE_OUTPUT ||
        !plan->staged[output].size)
        return NULL;
    return graph->session->staging.memory + plan->staged[output].offset;
}
