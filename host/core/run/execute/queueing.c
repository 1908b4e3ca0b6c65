#include "queueing.h"

#include "snapshot.h"

/* The clock is read only for an observer, as a steady step can't spare the time. */
static traced_work begin_work(const stage_queues *queues, const char *action) {
    traced_work work = {.span = {.action = action}};
    if (queues->observer.span)
        work.span.start_ns = now_ns();
    return work;
}

/* Notes a call that succeeded, so that `last` always names the end of the queued work. */
static bp_status note_queued(stage_queues *queues, const stage *part, const traced_work *work,
                             bp_error *error) {
    if (work->done.count)
        queues->last[part->device][work->span.queue] = work->done;

    if (!queues->observer.span)
        return BP_OK;
    return trace_work(&queues->trace, queues->devices, part, *work, error);
}

bp_status wait_for_event(stage_queues *queues, uint32_t device, bp_event event, bp_error *error) {
    if (queues->observer.span)
        return traced_wait(&queues->trace, queues->devices, device, event, error);
    return device_wait(queues->devices->all[device].shared, event, BP_WAIT_FOREVER, error);
}

static bp_transfer transfer_for(const stage_queues *queues, const stage *part,
                                const location *where, const traced_work *work) {
    bp_binding place = binding_at(queues->store, part->device, where);
    return (bp_transfer){.size = sizeof(bp_transfer),
                         .queue = work->span.queue,
                         .after = work->after,
                         .buffer = place.buffer,
                         .offset = place.offset,
                         .bytes = work->span.bytes};
}

/* `work` has the copy's queue, size and event to wait for. */
static bp_status queue_upload(stage_queues *queues, const stage *part, const location *where,
                              const void *source, traced_work *work, bp_error *error) {
    const session_device *device = &queues->devices->all[part->device];
    bp_transfer transfer = transfer_for(queues, part, where, work);
    TRY(DEVICE_CALL(device->shared, device->table->set_tensor, error, &transfer, source,
                    &work->done));
    return note_queued(queues, part, work, error);
}

static bp_status queue_loads(stage_queues *queues, const stage *part, const char *memory,
                             bp_error *error) {
    for (uint32_t i = 0; i < part->loads.count; i++) {
        const staged_copy *load = &part->loads.copies[i];
        traced_work work = begin_work(queues, "load");
        work.span.bytes = load->bytes;
        TRY(queue_upload(queues, part, &load->device_side, memory + load->host_offset, &work,
                         error));
    }
    return BP_OK;
}

static bp_status queue_stores(stage_queues *queues, const stage *part, char *memory,
                              bp_error *error) {
    const session_device *device = &queues->devices->all[part->device];

    for (uint32_t i = 0; i < part->stores.count; i++) {
        const staged_copy *store = &part->stores.copies[i];
        traced_work work = begin_work(queues, "store");
        work.span.bytes = store->bytes;

        bp_transfer transfer = transfer_for(queues, part, &store->device_side, &work);
        TRY(DEVICE_CALL(device->shared, device->table->get_tensor, error, &transfer,
                        memory + store->host_offset, &work.done));
        TRY(note_queued(queues, part, &work, error));
    }
    return BP_OK;
}

static bp_status queue_stream(stage_queues *queues, const graph_plan *plan, const stage *part,
                              bp_error *error) {
    queues->weights_arrived = (bp_event){0};

    for (uint32_t i = 0; i < part->partition.binding_count; i++) {
        const location *where = &part->locations[i];
        if (!is_streamed(where))
            continue;

        const stored_resource *weight = &queues->store->resources[plan->tensors[where->value].slot];
        traced_work work = begin_work(queues, "stream");
        work.span.queue = BP_QUEUE_TRANSFER;
        work.span.bytes = weight->tensor.size;
        work.after = queues->slot_is_free;
        TRY(queue_upload(queues, part, where, bytes_in_host(weight), &work, error));

        if (work.done.count)
            queues->weights_arrived = work.done;
    }
    return BP_OK;
}

bp_status queue_first_stream(stage_queues *queues, const graph_plan *plan, bp_error *error) {
    queues->slot_is_free = (bp_event){0};
    if (plan->first_streamed == plan->stage_count)
        return BP_OK;
    return queue_stream(queues, plan, &plan->stages[plan->first_streamed], error);
}

static bp_dispatch dispatch_for(const stage_queues *queues, const stage *part,
                                bp_binding *bindings) {
    for (uint32_t i = 0; i < part->partition.binding_count; i++)
        bindings[i] = binding_at(queues->store, part->device, &part->locations[i]);

    bp_dispatch dispatch = {.size = sizeof dispatch,
                            .binding_stride = sizeof(bp_binding),
                            .bindings = bindings,
                            .scratch =
                                queues->devices->all[part->device].pool_buffers[POOL_SCRATCH]};
    if (part->report.streamed_bytes)
        dispatch.after = queues->weights_arrived;
    return dispatch;
}

/* Where the plugin can't time each node, the stage's whole time goes to its first. */
static bp_status time_work(stage_queues *queues, const stage *part, bp_plan *handle,
                           const bp_dispatch *dispatch, uint64_t *node_ns, traced_work *work,
                           bp_error *error) {
    const session_device *device = &queues->devices->all[part->device];
    uint64_t *stage_ns = node_ns + part->report.first_node;
    if (device->timing) {
        TRY(DEVICE_CALL(device->shared, device->timing->measure, error, handle, dispatch,
                        stage_ns));
        return note_queued(queues, part, work, error);
    }

    uint64_t start_ns = now_ns();
    TRY(DEVICE_CALL(device->shared, device->table->compute, error, handle, dispatch, &work->done));
    TRY(note_queued(queues, part, work, error));
    TRY(wait_for_event(queues, part->device, work->done, error));
    *stage_ns += now_ns() - start_ns;
    return BP_OK;
}

static bp_status queue_work(stage_queues *queues, const executable *prepared, uint32_t stage_index,
                            uint64_t *node_ns, bp_event *done, bp_error *error) {
    const stage *part = &prepared->plan->stages[stage_index];
    session_device *device = &queues->devices->all[part->device];
    bp_plan *handle = prepared->stages[stage_index].handle;
    bp_dispatch dispatch = dispatch_for(queues, part, prepared->bindings);
    traced_work work = begin_work(queues, "compute");
    work.after = dispatch.after;

    if (node_ns) {
        TRY(time_work(queues, part, handle, &dispatch, node_ns, &work, error));
    } else {
        TRY(DEVICE_CALL(device->shared, device->table->compute, error, handle, &dispatch,
                        &work.done));
        TRY(note_queued(queues, part, &work, error));
    }

    device->usage.nodes_run += part->report.node_count;
    *done = work.done;
    return BP_OK;
}

static bp_status queue_observed_work(stage_queues *queues, const executable *prepared,
                                     uint32_t stage_index, uint64_t *node_ns, bp_event *done,
                                     bp_error *error) {
    const graph_plan *plan = prepared->plan;
    snapshot values;
    bp_status status =
        begin_snapshot(&values, queues->store, plan, &plan->stages[stage_index], error);

    if (status == BP_OK)
        status = queue_work(queues, prepared, stage_index, node_ns, done, error);
    if (status == BP_OK)
        status = show_snapshot(&values, &queues->observer, error);

    free_snapshot(&values);
    return status;
}

bp_status queue_stage(stage_queues *queues, const executable *prepared, uint32_t stage_index,
                      char *memory, uint64_t *node_ns, bp_error *error) {
    const graph_plan *plan = prepared->plan;
    const stage *part = &plan->stages[stage_index];
    TRY(check_cancelled(queues->devices, error));

    bp_event computed = {0};
    TRY(queue_loads(queues, part, memory, error));
    if (queues->observer.values)
        TRY(queue_observed_work(queues, prepared, stage_index, node_ns, &computed, error));
    else
        TRY(queue_work(queues, prepared, stage_index, node_ns, &computed, error));
    TRY(queue_stores(queues, part, memory, error));

    if (!part->report.streamed_bytes)
        return BP_OK;

    /* Last, since a device that stages the copy itself holds the host up meanwhile. */
    if (part->next_streamed)
        TRY(queue_stream(queues, plan, &plan->stages[part->next_streamed], error));
    queues->slot_is_free = computed;
    return BP_OK;
}

bp_status drain_queues(stage_queues *queues, bp_status failure, bp_error *error) {
    for (uint32_t d = 0; d < queues->devices->count; d++) {
        for (int queue = 0; queue < QUEUE_COUNT; queue++) {
            bp_error later;
            bp_status status = device_wait(queues->devices->all[d].shared, queues->last[d][queue],
                                           BP_WAIT_FOREVER, &later);
            if (status == BP_DEVICE_LOST && failure != BP_DEVICE_LOST)
                failure = FAIL(error, BP_DEVICE_LOST, "%s", later.message);
        }
    }
    return failure;
}

void reset_queues(stage_queues *queues) {
    memset(queues->last, 0, queues->devices->count * sizeof *queues->last);
    report_trace(&queues->trace, &queues->observer);
}
