/* Relays what concerns graphs. A partition is sent once, and its bindings when they change. */
#include "relay.h"
#include "requests.h"

struct bp_plan {
    uint32_t handle;
    uint32_t slot_count, binding_count; /* without and with scratch */
    wire_binding *bindings;             /* as the peer has them; zeros match no real one */
};

/* Sends the question that was just written, and spreads its `count` items of `size` out. */
static bp_status ask_for_array(bp_device *device, void *results, size_t count, size_t size,
                               size_t stride, bp_error *error) {
    reader answer;
    TRY(ask(device->owner, &answer, error));

    const char *items = take(&answer, count * size);
    for (size_t i = 0; items && i < count; i++)
        memcpy((char *)results + i * stride, items + i * size, MIN(stride, size));
    return check_answer(device->owner, &answer, error);
}

bp_status relay_supports(bp_device *device, const bp_partition *partition, bp_verdict *verdicts,
                         uint32_t stride, bp_error *error) {
    lock_peer(device);
    put_partition(begin_request(device, ASK_SUPPORTS), partition);
    bp_status status =
        ask_for_array(device, verdicts, partition->node_count, sizeof *verdicts, stride, error);
    unlock_peer(device);
    return status;
}

/* After a failure nothing is packed, which is always sound. */
void relay_choose(bp_device *device, const bp_partition *graph, bp_packing *packings) {
    bp_error ignored;

    lock_peer(device);
    put_partition(begin_request(device, ASK_CHOOSE), graph);
    ask_for_array(device, packings, graph->tensor_count, sizeof *packings, sizeof *packings,
                  &ignored);
    unlock_peer(device);
}

static bp_status ask_to_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                                bp_needs *needs, bp_plan *plan, bp_error *error) {
    /* The host's struct may be of another version. */
    bp_needs ours = {0};
    size_t common_size = MIN(needs->size, sizeof ours);
    memcpy(&ours, needs, common_size);

    frame *out = begin_request(device, ASK_PREPARE);
    PUT(out, flags);
    PUT(out, ours);
    put_partition(out, partition);
    reader answer;
    TRY(ask(device->owner, &answer, error));

    TAKE(&answer, ours);
    TAKE(&answer, plan->handle);
    if (ours.scratch_count > BP_MAX_SCRATCH_BUFFERS)
        answer.failed = true;
    TRY(check_answer(device->owner, &answer, error));

    ours.size = needs->size;
    memcpy(needs, &ours, common_size);
    plan->slot_count = partition->binding_count;
    plan->binding_count = plan->slot_count + ours.scratch_count;
    return BP_OK;
}

static void free_plan(bp_plan *plan) {
    free(plan->bindings);
    free(plan);
}

bp_status relay_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                        bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);
    plan->bindings =
        NEW_ARRAY(wire_binding, (size_t)partition->binding_count + BP_MAX_SCRATCH_BUFFERS);
    if (!plan->bindings) {
        free_plan(plan);
        return NO_MEMORY(error);
    }

    lock_peer(device);
    bp_status status = ask_to_prepare(device, partition, flags, needs, plan, error);
    unlock_peer(device);

    if (status == BP_OK && !(flags & BP_PREPARE_SIZES_ONLY))
        *result = plan;
    else
        free_plan(plan);
    return status;
}

static wire_binding binding_of(const bp_plan *plan, const bp_dispatch *dispatch, uint32_t index) {
    const bp_binding *given;
    if (index < plan->slot_count)
        given = bp_binding_at(dispatch, dispatch->bindings, index);
    else
        given = bp_binding_at(dispatch, dispatch->scratch, index - plan->slot_count);

    return (wire_binding){.buffer = given->buffer ? given->buffer->handle : 0,
                          .offset = given->offset};
}

static bp_status update_bindings(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                                 bp_error *error) {
    bool has_changed = false;
    for (uint32_t i = 0; i < plan->binding_count; i++) {
        wire_binding binding = binding_of(plan, dispatch, i);
        has_changed |= memcmp(&binding, &plan->bindings[i], sizeof binding) != 0;
        plan->bindings[i] = binding;
    }
    if (!has_changed)
        return BP_OK;

    size_t bytes = plan->binding_count * sizeof *plan->bindings;
    frame *out = begin_request(device, DO_BIND);
    PUT(out, plan->handle);
    put(out, plan->bindings, bytes);

    /* If they are dropped, the next run must send them again. */
    bp_status status = hold_record(device->owner, error);
    if (status != BP_OK)
        memset(plan->bindings, 0, bytes);
    return status;
}

static bp_status queue_run(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                           bp_event *done, bp_error *error) {
    TRY(update_bindings(device, plan, dispatch, error));

    frame *out = begin_request(device, DO_COMPUTE);
    PUT(out, plan->handle);
    PUT(out, dispatch->after);
    TRY(send_records(device->owner, error));

    *done = next_event(device, BP_QUEUE_COMPUTE);
    return BP_OK;
}

bp_status relay_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                        bp_event *done, bp_error *error) {
    lock_peer(device);
    bp_status status = queue_run(device, plan, dispatch, done, error);
    unlock_peer(device);
    return status;
}

void relay_release(bp_device *device, bp_plan *plan) {
    tell_to_drop(device, DO_RELEASE, plan->handle);
    free_plan(plan);
}
