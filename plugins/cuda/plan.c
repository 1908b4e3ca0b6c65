/* Runs a plan's launches, as a graph where that pays. */
#include "gpu.h"

bp_status gpu_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                      bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);
    bp_status status =
        prepare_launches(&device->backend, partition, flags, needs, &plan->list, error);
    bool will_run = !(flags & BP_PREPARE_SIZES_ONLY);
    if (status == BP_OK && will_run)
        status = plan_overlaps(&plan->list, &plan->overlaps, error);
    if (status == BP_OK && will_run)
        *result = plan;
    else
        gpu_release(device, plan);
    return status;
}

static void drop_graph(bp_device *device, bp_plan *plan) {
    if (!plan->graph)
        return;
    IN_CONTEXT(device, NULL, DRIVER(device, destroy_replay, NULL, plan->graph));
    device->live_graphs--;
    plan->graph = NULL;
}

void gpu_release(bp_device *device, bp_plan *plan) {
    drop_graph(device, plan);
    free_launches(&plan->list);
    free(plan->overlaps);
    free(plan);
}

static bp_status bind(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      bp_error *error) {
    if (update_bindings(&plan->list, dispatch)) {
        /* HIP doesn't keep a graph that is still running. */
        if (plan->graph)
            device->driver->finish_stream(device->queues[BP_QUEUE_COMPUTE].stream);
        drop_graph(device, plan);
        plan->has_run = false;
    }
    return queue_after(device, BP_QUEUE_COMPUTE, dispatch->after, error);
}

static int function_of(const kernel_key *key) {
    bool is_matvec = key->function == KERNEL_matvec_codes || key->function == KERNEL_matvec_floats;
    return is_matvec && key->scale > 1                          ? KERNEL_matvec_passes
           : key->function == KERNEL_flash && key->scale == 128 ? KERNEL_flash_128
                                                                : (int)key->function;
}

static bp_status start_launch(bp_device *device, const bp_plan *plan, size_t index, bool early,
                              void *stream, bp_error *error) {
    const launch *call = &plan->list.launches[index];
    const kernel_key *key = &call->key;
    launch_block block = {.shared_words = key->shared_words,
                          .unsettled_slots = plan->overlaps[index].unsettled_slots,
                          .releases_at_once = plan->overlaps[index].releases_at_once,
                          .meetings = device->meetings};
    _Static_assert(sizeof block.stream <= sizeof call->own, "the largest shape fits");
    memcpy(&block.stream, call->own, sizeof block.stream);
    memcpy(&block.node, &call->arguments, sizeof call->arguments);
    for (int slot = 0; slot < MOST_SLOTS; slot++) {
        bp_binding at =
            call->tensors[slot] ? locate_tensor(&plan->list, call->tensors[slot]) : (bp_binding){0};
        block.slots[slot] = at.buffer ? at.buffer->address + at.offset : 0;
    }
    launch_attribute attribute = {.id = LAUNCH_MAY_START_EARLY, .value.flag = 1};
    launch_config config = {{call->groups, 1, 1},
                            {key->threads, 1, 1},
                            4 * key->shared_words + 16 * key->shared_quads,
                            stream,
                            &attribute,
                            early && device->instance->early_start && device->kernels.starts_early};
    return DRIVER(device, launch, error, &config, device->kernels.functions[function_of(key)],
                  (void *[]){&block}, NULL);
}

static bp_status start_launches(bp_device *device, bp_plan *plan, void *stream, bp_error *error) {
    for (size_t i = 0; i < plan->list.count; i++)
        TRY(start_launch(device, plan, i, plan->overlaps[i].starts_early, stream, error));
    return BP_OK;
}

static bp_status record_graph(bp_device *device, bp_plan *plan, bp_error *error) {
    void *recorded = NULL, *graph = NULL;
    TRY(DRIVER(device, begin_capture, error, device->capture_stream, CAPTURE_THIS_THREAD));
    bp_status status = start_launches(device, plan, device->capture_stream, error);
    bp_status ended = DRIVER(device, end_capture, status == BP_OK ? error : NULL,
                             device->capture_stream, &recorded);
    if (status == BP_OK)
        status = ended == BP_OK ? DRIVER(device, instantiate, error, &graph, recorded, 0) : ended;
    if (recorded)
        device->driver->destroy_graph(recorded);
    TRY(status);
    plan->graph = graph;
    device->captures++;
    device->live_graphs++;
    return BP_OK;
}

static bp_status capture(bp_device *device, bp_plan *plan, bp_error *error) {
    bp_status status = record_graph(device, plan, error);
    if (status != BP_FAILED)
        return status;
    /* Graphs only save time, and older drivers can't capture everything. */
    prefix_error(error, "going on without graphs");
    device->instance->services->log(device->instance->services->context, BP_LOG_WARNING,
                                    error->message);
    device->captures_graphs = false;
    return BP_OK;
}

/* Capturing costs more than launching once, and many prompts' plans never run again. */
static bp_status start_plan(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                            bp_error *error) {
    void *stream = device->queues[BP_QUEUE_COMPUTE].stream;
    TRY(bind(device, plan, dispatch, error));
    if (!plan->graph && plan->has_run && device->captures_graphs)
        TRY(capture(device, plan, error));
    plan->has_run = true;
    device->replays += plan->graph != NULL;
    return plan->graph ? DRIVER(device, replay, error, plan->graph, stream)
                       : start_launches(device, plan, stream, error);
}

bp_status gpu_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch, bp_event *done,
                      bp_error *error) {
    return IN_CONTEXT(device, error,
                      queue_mark(device, BP_QUEUE_COMPUTE,
                                 start_plan(device, plan, dispatch, error), done, error));
}

/* `marks` has an event for before each launch, and one for the end. */
static bp_status time_launches(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                               void **marks, uint64_t *node_ns, bp_error *error) {
    void *stream = device->queues[BP_QUEUE_COMPUTE].stream;
    TRY(bind(device, plan, dispatch, error));
    for (size_t i = 0; i <= plan->list.count; i++)
        TRY(DRIVER(device, create_event, error, &marks[i], 0));
    for (size_t i = 0; i <= plan->list.count; i++) {
        TRY(DRIVER(device, record_event, error, marks[i], stream));
        TRY(i < plan->list.count ? start_launch(device, plan, i, false, stream, error)
                                 : DRIVER(device, finish_stream, error, stream));
    }
    for (size_t i = 0; i < plan->list.count; i++) {
        float milliseconds = 0;
        TRY(DRIVER(device, elapsed, error, &milliseconds, marks[i], marks[i + 1]));
        node_ns[plan->list.launches[i].node] += (uint64_t)(milliseconds * 1e6);
    }
    return BP_OK;
}

static bp_status measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         uint64_t *node_ns, bp_error *error) {
    void **marks = NEW_ARRAY(void *, plan->list.count + 2);
    if (!marks)
        return NO_MEMORY(error);
    bp_status status = time_launches(device, plan, dispatch, marks, node_ns, error);
    device->driver->finish_stream(device->queues[BP_QUEUE_COMPUTE].stream);
    for (size_t i = 0; marks[i]; i++)
        device->driver->destroy_event(marks[i]);
    free(marks);
    return status;
}

bp_status gpu_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      uint64_t *node_ns, bp_error *error) {
    return IN_CONTEXT(device, error, measure(device, plan, dispatch, node_ns, error));
}
