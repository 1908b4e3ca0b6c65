/* Shows an observer when each piece of work ran, and what each partition read and wrote. */
#include <sched.h>

#include "session.h"

bp_status bp_session_observe(bp_session *session, const bp_observer *observer, bp_error *error) {
    ENSURE_ERROR(error);
    bp_observer next;
    TRY(copy_sized(&next, sizeof next, observer, error));
    if (next.flags & ~(uint32_t)BP_OBSERVE_EACH_NODE)
        return FAIL(error, BP_UNSUPPORTED, "the observer uses flags of a newer Backplane");
    bp_status status = end_call(session, finish_runs(session, error), error);
    /* Graphs are cut differently, so the pools' memory is wanted in other shares. */
    if (next.flags != session->observer.flags) {
        drop_plans(session);
        for (uint32_t d = 0; d < session->device_count; d++)
            empty_pools(session, d);
    }
    session->observer = next;
    return status;
}

/* Devices have no clocks of their own here, so work ends when the host first sees it complete. */
static bp_status note_ends(bp_session *session, bp_error *error) {
    uint64_t busy[2] = {0};
    for (size_t i = session->trace_finished; i < session->trace_count; i++) {
        traced_work *work = &session->trace[i];
        if (!work->span.end_ns && !(busy[work->span.queue] & BIT(work->device))) {
            bp_status status =
                device_wait(session->devices[work->device].shared, work->done, 0, error);
            if (status == BP_PENDING)
                busy[work->span.queue] |= BIT(work->device);
            else
                TRY(status);
            work->span.end_ns = status == BP_OK ? now_ns() : 0;
        }
        session->trace_finished += i == session->trace_finished && work->span.end_ns;
    }
    return BP_OK;
}

bp_status trace_work(bp_session *session, const stage *part, traced_work work, bp_error *error) {
    if (!RESERVE(session->trace, session->trace_capacity, session->trace_count + 1))
        return NO_MEMORY(error);
    work.device = part->device;
    work.span.device = part->report.device;
    work.span.first_node = part->report.first_node;
    work.span.node_count = part->report.node_count;
    work.span.end_ns = work.done.count ? 0 : now_ns();
    session->trace[session->trace_count++] = work;
    return note_ends(session, error);
}

bp_status traced_wait(bp_session *session, uint32_t device, bp_event event, bp_error *error) {
    for (;; sched_yield()) {
        bp_status status = device_wait(session->devices[device].shared, event, 0, error);
        if (status != BP_OK && status != BP_PENDING)
            return status;
        TRY(note_ends(session, error));
        if (status == BP_OK)
            return BP_OK;
    }
}

/* Work starts once it is queued, its queue is free, and what it waits for has ended. */
void report_trace(bp_session *session) {
    for (size_t i = 0; i < session->trace_count; i++) {
        traced_work *work = &session->trace[i];
        bool seeks_previous = true, seeks_awaited = work->after.count;
        for (size_t j = i; j-- && (seeks_previous || seeks_awaited);) {
            const traced_work *earlier = &session->trace[j];
            bool is_previous = earlier->span.queue == work->span.queue,
                 is_awaited = earlier->done.count == work->after.count &&
                              earlier->done.queue == work->after.queue;
            if (earlier->device != work->device || !(is_previous || is_awaited))
                continue;
            work->span.start_ns = MAX(work->span.start_ns, earlier->span.end_ns);
            seeks_previous &= !is_previous;
            seeks_awaited &= !is_awaited;
        }
        work->span.start_ns = MIN(work->span.start_ns, work->span.end_ns);
        if (work->span.end_ns)
            session->observer.span(session->observer.user, &work->span);
    }
    session->trace_count = session->trace_finished = 0;
}

static bp_status read_binding(bp_session *session, const stage *part, location where, void *target,
                              bp_error *error) {
    const session_device *device = &session->devices[part->device];
    bp_binding place = resolve(session, part->device, where);
    bp_transfer transfer = {.size = sizeof transfer,
                            .buffer = place.buffer,
                            .offset = place.offset,
                            .bytes = session->running->tensors[where.value].size};
    bp_event done = {0};
    TRY(DEVICE_CALL(device->shared, device->table->get_tensor, error, &transfer, target, &done));
    return device_wait(device->shared, done, BP_WAIT_FOREVER, error);
}

static bool is_made_in(const graph_plan *plan, const stage *part, bp_value value) {
    for (uint32_t n = 0; n < part->report.node_count; n++)
        if (plan->nodes[part->report.first_node + n].output == value)
            return true;
    return false;
}

static bp_status capture(bp_session *session, const stage *part, uint32_t binding, bool is_after,
                         snapshot *taken, bp_error *error) {
    const graph_plan *plan = session->running;
    location where = part->locations[binding];
    const bp_tensor *tensor = &plan->tensors[where.value];
    const resource *weight =
        tensor->role == BP_ROLE_WEIGHT ? &session->resources[tensor->slot] : NULL;
    const void **entry = &(is_after ? taken->after : taken->before)[where.value];
    if (tensor->role != BP_ROLE_STATE &&
        is_after != (!weight && is_made_in(plan, part, where.value)))
        return BP_OK;
    *entry = weight ? bytes_in_host(weight) : NULL;
    if (*entry)
        return BP_OK;
    void *bytes = taken->owned[2 * binding + is_after] = malloc(tensor->size);
    *entry = bytes;
    if (!bytes)
        return NO_MEMORY(error);
    return weight ? read_source(weight, bytes, error)
                  : read_binding(session, part, where, bytes, error);
}

bp_status take_snapshot(bp_session *session, const stage *part, snapshot *taken, bp_error *error) {
    const graph_plan *plan = session->running;
    bool is_after = taken->before != NULL;
    if (!is_after)
        *taken = (snapshot){NEW_ARRAY(const void *, plan->tensor_count),
                            NEW_ARRAY(const void *, plan->tensor_count),
                            NEW_ARRAY(void *, 2 * (size_t)part->binding_count)};
    if (!taken->before || !taken->after || !taken->owned)
        return NO_MEMORY(error);
    for (uint32_t i = 0; i < part->binding_count; i++)
        TRY(capture(session, part, i, is_after, taken, error));
    bp_partition graph = {.size = sizeof graph,
                          .node_count = plan->node_count,
                          .node_stride = sizeof(bp_node),
                          .tensor_count = plan->tensor_count,
                          .tensor_stride = sizeof(bp_tensor),
                          .nodes = plan->nodes,
                          .tensors = plan->tensors};
    bp_partition_values values = {&graph, &part->report, taken->before, taken->after};
    return is_after ? session->observer.values(session->observer.user, &values, error) : BP_OK;
}

void free_snapshot(const stage *part, snapshot *taken) {
    for (uint32_t i = 0; taken->owned && i < 2 * part->binding_count; i++)
        free(taken->owned[i]);
    free((void *)taken->before);
    free((void *)taken->after);
    free((void *)taken->owned);
}
