/* Runs plans. A leg queues its stages' loads, work and stores in order on one device, and the host
 * waits once, for the last of them. Weights stream on the other queue, one stage ahead. Several
 * runs may be in flight, each a leg behind the one before. */
#include "session.h"

bp_binding resolve(const bp_session *session, uint32_t device, location where) {
    if (where.residence)
        return session->residences[where.residence].place;
    return (bp_binding){session->devices[device].pools[where.pool].buffers[where.buffer].buffer,
                        where.offset};
}

static uint64_t trace_clock(const bp_session *session) {
    return session->observer.span ? now_ns() : 0;
}

/* Notes a call that succeeded, so that `last` always names the end of the queued work. */
static bp_status note_queued(bp_session *session, const stage *part, traced_work work,
                             bp_error *error) {
    if (work.done.count)
        session->devices[part->device].last[work.span.queue] = work.done;
    return session->observer.span ? trace_work(session, part, work, error) : BP_OK;
}

static bp_status queue_copy(bp_session *session, const stage *part, location where,
                            const char *action, bp_transfer transfer, const void *source,
                            void *target, bp_error *error) {
    const session_device *device = &session->devices[part->device];
    bp_binding place = resolve(session, part->device, where);
    traced_work work = {.span = {.action = action,
                                 .queue = transfer.queue,
                                 .bytes = transfer.bytes,
                                 .start_ns = trace_clock(session)},
                        .after = transfer.after};
    transfer.size = sizeof transfer;
    transfer.buffer = place.buffer;
    transfer.offset = place.offset;
    TRY(target ? DEVICE_CALL(device->shared, device->table->get_tensor, error, &transfer, target,
                             &work.done)
               : DEVICE_CALL(device->shared, device->table->set_tensor, error, &transfer, source,
                             &work.done));
    if (where.pool == POOL_RING && work.done.count)
        session->streamed = work.done;
    return note_queued(session, part, work, error);
}

static bp_status queue_moves(bp_session *session, const lane *run, const stage *part, bool loads,
                             bp_error *error) {
    const move *moves = loads ? part->loads : part->stores;
    for (uint32_t i = 0; i < (loads ? part->load_count : part->store_count); i++) {
        char *memory = run->memory.memory + moves[i].host_offset;
        TRY(queue_copy(session, part, moves[i].device_side, loads ? "load" : "store",
                       (bp_transfer){.bytes = moves[i].bytes}, memory, loads ? NULL : memory,
                       error));
    }
    return BP_OK;
}

static bp_status queue_stream(bp_session *session, const stage *part, bp_error *error) {
    session->streamed = (bp_event){0};
    for (uint32_t i = 0; i < part->binding_count; i++) {
        if (part->locations[i].pool != POOL_RING)
            continue;
        const resource *weight =
            &session->resources[session->running->tensors[part->locations[i].value].slot];
        TRY(queue_copy(session, part, part->locations[i], "stream",
                       (bp_transfer){.queue = BP_QUEUE_TRANSFER,
                                     .after = session->slot_free,
                                     .bytes = weight->tensor.size},
                       bytes_in_host(weight), NULL, error));
    }
    return BP_OK;
}

static bp_status wait_for(bp_session *session, uint32_t device, bp_event event, bp_error *error) {
    return session->observer.span
               ? traced_wait(session, device, event, error)
               : device_wait(session->devices[device].shared, event, BP_WAIT_FOREVER, error);
}

static bp_status queue_work(bp_session *session, stage *part, uint64_t *node_ns, bp_event *done,
                            bp_error *error) {
    session_device *device = &session->devices[part->device];
    for (uint32_t i = 0; i < part->binding_count; i++)
        part->bindings[i] = resolve(session, part->device, part->locations[i]);
    bp_dispatch dispatch = {.size = sizeof dispatch,
                            .binding_stride = sizeof(bp_binding),
                            .after =
                                part->report.streamed_bytes ? session->streamed : (bp_event){0},
                            .bindings = part->bindings,
                            .scratch = device->pools[POOL_SCRATCH].buffers};
    traced_work work = {
        .span = {.action = "compute", .start_ns = node_ns ? now_ns() : trace_clock(session)},
        .after = dispatch.after};
    if (node_ns && device->timing)
        TRY(DEVICE_CALL(device->shared, device->timing->measure, error, part->prepared, &dispatch,
                        node_ns + part->report.first_node));
    else
        TRY(DEVICE_CALL(device->shared, device->table->compute, error, part->prepared, &dispatch,
                        &work.done));
    *done = work.done;
    TRY(note_queued(session, part, work, error));
    device->usage.nodes_run += part->report.node_count;
    if (node_ns && !device->timing) {
        TRY(wait_for(session, part->device, work.done, error));
        node_ns[part->report.first_node] += now_ns() - work.span.start_ns;
    }
    return BP_OK;
}

static bp_status queue_observed_work(bp_session *session, stage *part, uint64_t *node_ns,
                                     bp_event *done, bp_error *error) {
    snapshot values = {0};
    bp_status status = take_snapshot(session, part, &values, error);
    if (status == BP_OK)
        status = queue_work(session, part, node_ns, done, error);
    if (status == BP_OK)
        status = take_snapshot(session, part, &values, error);
    free_snapshot(part, &values);
    return status;
}

static bp_status queue_stage(bp_session *session, const lane *run, stage *part, uint64_t *node_ns,
                             bp_error *error) {
    bp_event done = {0};
    TRY(check_cancelled(session, error));
    TRY(queue_moves(session, run, part, true, error));
    TRY((session->observer.values ? queue_observed_work : queue_work)(session, part, node_ns, &done,
                                                                      error));
    TRY(queue_moves(session, run, part, false, error));
    if (!part->report.streamed_bytes)
        return BP_OK;
    /* Last, since a device that stages the copy itself holds the host up meanwhile. */
    if (part->next_streamed)
        TRY(queue_stream(session, &session->running->stages[part->next_streamed], error));
    session->slot_free = done;
    return BP_OK;
}

/* Waits for a run's last leg, and queues its next, if it has one. */
static bp_status advance(bp_session *session, lane *run, uint64_t *node_ns, bool *has_ended,
                         bp_error *error) {
    const graph_plan *plan = session->running;
    if (run->next_stage)
        TRY(wait_for(session, plan->stages[run->next_stage - 1].device, run->leg_end, error));
    *has_ended = run->next_stage == plan->stage_count;
    if (*has_ended)
        return BP_OK;
    uint32_t device = plan->stages[run->next_stage].device;
    for (; run->next_stage < plan->stage_count && plan->stages[run->next_stage].device == device;
         run->next_stage++)
        TRY(queue_stage(session, run, &plan->stages[run->next_stage], node_ns, error));
    run->leg_end = session->devices[device].last[BP_QUEUE_COMPUTE];
    return BP_OK;
}

/* Moves each run on by a leg, the oldest first, so that each device gets them in order. */
static bp_status advance_all(bp_session *session, uint64_t *node_ns, bp_error *error) {
    for (uint32_t i = 0, first = session->oldest_lane, count = session->lanes_busy; i < count;
         i++) {
        bool has_ended = false;
        TRY(advance(session, &session->lanes[(first + i) % MOST_LANES], node_ns, &has_ended,
                    error));
        session->lanes_busy -= has_ended;
        session->oldest_lane = (session->oldest_lane + has_ended) % MOST_LANES;
    }
    return BP_OK;
}

/* Devices must be idle before anything is reused or freed. A loss outweighs another failure. */
static bp_status abandon_runs(bp_session *session, bp_status status, bp_error *error) {
    for (uint32_t d = 0; d < session->device_count; d++) {
        for (int queue = 0; queue < 2; queue++) {
            bp_error later;
            if (device_wait(session->devices[d].shared, session->devices[d].last[queue],
                            BP_WAIT_FOREVER, &later) == BP_DEVICE_LOST &&
                status != BP_DEVICE_LOST)
                status = FAIL(error, BP_DEVICE_LOST, "%s", later.message);
        }
    }
    return status;
}

static bp_status end_runs(bp_session *session, bp_status status, uint64_t *node_ns,
                          bp_error *error) {
    while (status == BP_OK && session->lanes_busy)
        status = advance_all(session, node_ns, error);
    if (status != BP_OK)
        status = abandon_runs(session, status, error);
    for (uint32_t d = 0; d < session->device_count; d++)
        memset(session->devices[d].last, 0, sizeof session->devices[d].last);
    report_trace(session);
    session->lanes_busy = session->oldest_lane = 0;
    session->running = NULL;
    return status;
}

bp_status finish_runs(bp_session *session, bp_error *error) {
    return session->running ? end_runs(session, BP_OK, NULL, error) : BP_OK;
}

static bp_status check_inputs(const bp_graph *graph, bp_error *error) {
    const lane *lanes = graph->session->lanes;
    /* Placing may free the staging memory, and copying inputs overwrites it. */
    for (size_t i = 0; i < graph->input_count * MOST_LANES; i++)
        if ((uintptr_t)graph->input_data[i / MOST_LANES] -
                (uintptr_t)lanes[i % MOST_LANES].memory.memory <
            lanes[i % MOST_LANES].memory.bytes)
            return FAIL(
                error, BP_INVALID,
                "an input is bound to an earlier result, which this run overwrites; copy it first");
    return BP_OK;
}

static bp_status start_run(bp_session *session, const bp_graph *graph, bp_error *error) {
    graph_plan *plan = session->running;
    while (session->lanes_busy == MOST_LANES)
        TRY(advance_all(session, NULL, error));
    lane *run = &session->lanes[(session->oldest_lane + session->lanes_busy) % MOST_LANES];
    TRY(reserve_staging(session, &run->memory, plan->staging_bytes, session->active, error));
    for (uint32_t i = 0; i < plan->input_count; i++) {
        const bp_tensor *input = &plan->tensors[plan->inputs[i]];
        if (!graph->input_data[input->slot])
            return FAIL(error, BP_INVALID, "input %u has no data; call bp_graph_bind first",
                        plan->inputs[i]);
        memcpy(run->memory.memory + plan->staged[plan->inputs[i]].offset,
               graph->input_data[input->slot], input->size);
    }
    run->next_stage = 0;
    session->lanes_busy++;
    session->slot_free = (bp_event){0};
    session->result_memory = run->memory.memory;
    return plan->first_streamed < plan->stage_count
               ? queue_stream(session, &plan->stages[plan->first_streamed], error)
               : BP_OK;
}

static bp_status run(bp_graph *graph, uint64_t *node_ns, bool waits, bp_error *error) {
    bp_session *session = graph->session;
    session->results_of = NULL;
    TRY(check_inputs(graph, error));
    TRY(seal(graph, error));
    graph_plan *plan = cached_plan(graph);
    if (!plan || plan != session->running || node_ns) {
        TRY(begin_call(session, error));
        if (!plan)
            TRY(place_graphs(session, &graph, 1, false, error));
        plan = last_plan_of(graph);
        /* Usually there already; but a later plan that failed to grow a pool leaves it empty. */
        TRY(reserve_for_plan(session, plan, error));
    }
    session->running = plan;
    bp_status status = start_run(session, graph, error);
    if (status == BP_OK && !waits && plan->overlaps)
        status = advance_all(session, NULL, error);
    if (status != BP_OK || waits || !plan->overlaps)
        TRY(end_runs(session, status, node_ns, error));
    session->results_of = waits ? graph : NULL;
    return BP_OK;
}

bp_status bp_graph_profile(bp_graph *graph, uint64_t *node_ns, bp_error *error) {
    ENSURE_ERROR(error);
    return end_call(graph->session, run(graph, node_ns, true, error), error);
}

bp_status bp_graph_run(bp_graph *graph, bp_error *error) {
    return bp_graph_profile(graph, NULL, error);
}

bp_status bp_graph_submit(bp_graph *graph, bp_error *error) {
    ENSURE_ERROR(error);
    return end_call(graph->session, run(graph, NULL, false, error), error);
}

const void *bp_graph_result(const bp_graph *graph, bp_value output) {
    const graph_plan *plan = graph->session->results_of == graph ? last_plan_of(graph) : NULL;
    if (!plan || output >= plan->tensor_count || plan->tensors[output].role != BP_ROLE_OUTPUT ||
        !plan->staged[output].size)
        return NULL;
    return graph->session->result_memory + plan->staged[output].offset;
}
