/* Prepares a plan and runs its launches, as a graph where that pays. */
#include "gpu.h"

struct bp_plan {
    launch_list list;
    launch_overlap *overlaps;
    bool has_run; /* with its present bindings */
    void *graph;
};

static void *compute_stream(const bp_device *device) {
    return device->queues[BP_QUEUE_COMPUTE].stream;
}

bp_status gpu_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                      bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);

    bool will_run = !(flags & BP_PREPARE_SIZES_ONLY);
    bp_status status =
        prepare_launches(&device->backend, partition, flags, needs, &plan->list, error);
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

    if (enter_context(device, NULL) == BP_OK) {
        DRIVER(device, destroy_replay, NULL, plan->graph);
        leave_context(device->driver);
    }
    device->live_graphs--;
    plan->graph = NULL;
}

void gpu_release(bp_device *device, bp_plan *plan) {
    drop_graph(device, plan);
    free_launches(&plan->list);
    free(plan->overlaps);
    free(plan);
}

/* A graph holds addresses, so new bindings end it. */
static bp_status bind_plan(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                           bp_error *error) {
    if (update_bindings(&plan->list, dispatch)) {
        /* HIP frees a graph at once, even if it is still running. */
        if (plan->graph)
            device->driver->finish_stream(compute_stream(device));
        drop_graph(device, plan);
        plan->has_run = false;
    }
    return queue_after(device, BP_QUEUE_COMPUTE, dispatch->after, error);
}

static int find_flash_build(const gpu_backend *backend, const kernel_key *key) {
    const flash_build *build = backend->flash.builds;
    while (build->type != key->type || build->key_size != key->scale)
        build++;
    return (int)(build - backend->flash.builds);
}

/* Kernels are compiled ahead, so those that depend on their scale come as several functions. */
static void *function_for(const bp_device *device, const kernel_key *key) {
    if ((int)key->function >= KERNEL_stream)
        return device->kernels.hopper[key->function - KERNEL_stream][key->type];

    if (key->function == KERNEL_code_tiles && device->backend.integer_tiles[0].threads)
        return device->kernels.integer_tiles[is_extra_type(key->type)][key->scale];
    if (key->function == KERNEL_matrix_tiles && key->scale)
        return device->kernels.matrix_tiles[is_extra_type(key->type)][key->scale / 2];
    if (is_extra_type(key->type))
        return device->kernels.for_extra_types[key->function];

    bool is_matvec = key->function == KERNEL_matvec_codes || key->function == KERNEL_matvec_floats;
    if (is_matvec && key->scale > 1)
        return device->kernels.functions[KERNEL_matvec_passes];
    if (key->function == KERNEL_flash)
        return device->kernels.functions[KERNEL_flash + find_flash_build(&device->backend, key)];
    return device->kernels.functions[key->function];
}

/* 0 for an empty slot. */
static device_address address_of(const launch_list *list, uint32_t tensor) {
    if (!tensor)
        return 0;

    bp_binding place = locate_tensor(list, tensor);
    return place.buffer ? place.buffer->address + place.offset : 0;
}

static void fill_block(const bp_device *device, const bp_plan *plan, size_t index,
                       launch_block *block) {
    const launch *call = &plan->list.launches[index];
    *block = (launch_block){.shared_words = call->key.shared_words,
                            .unsettled_slots = plan->overlaps[index].unsettled_slots,
                            .releases_at_once = plan->overlaps[index].releases_at_once,
                            .meetings = device->meetings};

    _Static_assert(sizeof block->stream <= sizeof call->own, "the largest shape fits");
    memcpy(&block->stream, call->own, sizeof block->stream);
    memcpy(&block->node, &call->arguments, sizeof call->arguments);

    for (int slot = 0; slot < MOST_SLOTS; slot++)
        block->slots[slot] = address_of(&plan->list, call->tensors[slot]);
}

static bp_status start_launch(bp_device *device, const bp_plan *plan, size_t index,
                              bool may_start_early, void *stream, bp_error *error) {
    const launch *call = &plan->list.launches[index];
    const kernel_key *key = &call->key;
    launch_block block;
    fill_block(device, plan, index, &block);

    bool starts_early =
        may_start_early && device->instance->early_start && device->kernels.starts_early;
    launch_attribute early_start = {.id = LAUNCH_MAY_START_EARLY, .value.flag = 1};
    launch_config config = {.grid = {call->groups, 1, 1},
                            .block = {key->threads, 1, 1},
                            .shared_bytes = 4 * key->shared_words + 16 * key->shared_quads,
                            .stream = stream,
                            .attributes = &early_start,
                            .attribute_count = starts_early ? 1 : 0};

    void *parameters[] = {&block};
    return DRIVER(device, launch, error, &config, function_for(device, key), parameters, NULL);
}

static bp_status start_launches(bp_device *device, bp_plan *plan, void *stream, bp_error *error) {
    for (size_t i = 0; i < plan->list.count; i++)
        TRY(start_launch(device, plan, i, plan->overlaps[i].starts_early, stream, error));
    return BP_OK;
}

/* The caller destroys the recording, if there is one, even after a failure. */
static bp_status record_launches(bp_device *device, bp_plan *plan, void **recording,
                                 bp_error *error) {
    void *stream = device->capture_stream;
    TRY(DRIVER(device, begin_capture, error, stream, CAPTURE_THIS_THREAD));

    bp_status status = start_launches(device, plan, stream, error);
    if (status != BP_OK) {
        DRIVER(device, end_capture, NULL, stream, recording);
        return status;
    }
    return DRIVER(device, end_capture, error, stream, recording);
}

static bp_status build_graph(bp_device *device, bp_plan *plan, bp_error *error) {
    void *recording = NULL, *graph = NULL;
    bp_status status = record_launches(device, plan, &recording, error);
    if (status == BP_OK)
        status = DRIVER(device, instantiate, error, &graph, recording, 0);
    if (recording)
        device->driver->destroy_graph(recording);
    TRY(status);

    plan->graph = graph;
    device->captures++;
    device->live_graphs++;
    return BP_OK;
}

/* Graphs only save time, and older drivers can't capture everything, so a refusal is a warning. */
static bp_status try_to_build_graph(bp_device *device, bp_plan *plan, bp_error *error) {
    bp_status status = build_graph(device, plan, error);
    if (status != BP_FAILED)
        return status;

    const bp_services *services = device->instance->services;
    prefix_error(error, "going on without graphs");
    services->log(services->context, BP_LOG_WARNING, error->message);
    device->captures_graphs = false;
    return BP_OK;
}

static bp_status start_plan(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                            bp_error *error) {
    TRY(bind_plan(device, plan, dispatch, error));

    /* Capturing costs more than launching once, and many a prompt's plan never runs again. */
    if (!plan->graph && plan->has_run && device->captures_graphs)
        TRY(try_to_build_graph(device, plan, error));
    plan->has_run = true;

    if (!plan->graph)
        return start_launches(device, plan, compute_stream(device), error);

    device->replays++;
    return DRIVER(device, replay, error, plan->graph, compute_stream(device));
}

bp_status gpu_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch, bp_event *done,
                      bp_error *error) {
    TRY(enter_context(device, error));
    bp_status status = start_plan(device, plan, dispatch, error);
    status = queue_mark(device, BP_QUEUE_COMPUTE, status, done, error);
    leave_context(device->driver);
    return status;
}

/* `marks` gets an event for the start of each launch, and one for the end of the last. */
static bp_status time_launches(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                               void **marks, uint64_t *node_ns, bp_error *error) {
    void *stream = compute_stream(device);
    size_t count = plan->list.count;
    TRY(bind_plan(device, plan, dispatch, error));
    for (size_t i = 0; i <= count; i++)
        TRY(DRIVER(device, create_event, error, &marks[i], 0));

    for (size_t i = 0; i < count; i++) {
        TRY(DRIVER(device, record_event, error, marks[i], stream));
        TRY(start_launch(device, plan, i, false, stream, error));
    }
    TRY(DRIVER(device, record_event, error, marks[count], stream));
    TRY(DRIVER(device, finish_stream, error, stream));

    for (size_t i = 0; i < count; i++) {
        float milliseconds = 0;
        TRY(DRIVER(device, elapsed, error, &milliseconds, marks[i], marks[i + 1]));
        node_ns[plan->list.launches[i].node] += (uint64_t)(milliseconds * 1e6);
    }
    return BP_OK;
}

static bp_status measure_in_context(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                                    uint64_t *node_ns, bp_error *error) {
    /* A null follows the last event that was created. */
    void **marks = NEW_ARRAY(void *, plan->list.count + 2);
    if (!marks)
        return NO_MEMORY(error);

    bp_status status = time_launches(device, plan, dispatch, marks, node_ns, error);

    device->driver->finish_stream(compute_stream(device));
    for (size_t i = 0; marks[i]; i++)
        device->driver->destroy_event(marks[i]);
    free(marks);
    return status;
}

bp_status gpu_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      uint64_t *node_ns, bp_error *error) {
    TRY(enter_context(device, error));
    bp_status status = measure_in_context(device, plan, dispatch, node_ns, error);
    leave_context(device->driver);
    return status;
}
