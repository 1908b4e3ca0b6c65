/* Lays out a plan's scratch, binds its launches, and runs them as a graph. */
#include "gpu.h"

static bool is_scratch(const bp_plan *plan, uint32_t index) {
    return index >= plan->partition.tensor_count ||
           plan->partition.tensors[index].role == BP_ROLE_SCRATCH;
}

/* Fusion changes which values exist and when, so the host's layout doesn't hold. */
static bp_status lay_out(bp_plan *plan, bp_needs *needs, bp_error *error) {
    const bp_tensor *tensors = plan->partition.tensors;
    for (uint32_t step = 0; step < plan->launch_count; step++) {
        for (uint32_t i = 0; i < plan->launches[step].patch_count; i++) {
            uint32_t index = plan->launches[step].patches[i].tensor;
            if (index >= plan->partition.tensor_count)
                plan->scratch[index].last = step;
            else if (is_scratch(plan, index))
                layout_touch(&plan->scratch[tensors[index].base], tensors[tensors[index].base].size,
                             step);
        }
    }
    TRY(layout_blocks(plan->scratch, plan->scratch_count, ALIGNMENT, needs, error));
    plan->buffer_count = needs->scratch_count;
    return BP_OK;
}

static bp_status build(bp_plan *plan, const bp_partition *partition, bp_needs *needs,
                       bp_error *error) {
    TRY(copy_partition(partition, &plan->partition, error));
    /* A node makes at most one temporary. */
    plan->scratch = NEW_ARRAY(layout_block, partition->tensor_count + partition->node_count);
    plan->scratch_count = partition->tensor_count;
    plan->bound = NEW_ARRAY(device_address, partition->binding_count + BP_MAX_SCRATCH_BUFFERS);
    if (!plan->scratch || !plan->bound || !lower_partition(plan))
        return NO_MEMORY(error);
    return lay_out(plan, needs, error);
}

bp_status gpu_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                      bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);
    plan->device = device;
    bp_status status = build(plan, partition, needs, error);
    if (status == BP_OK && !(flags & BP_PREPARE_SIZES_ONLY))
        *result = plan;
    else
        gpu_release(device, plan);
    return status;
}

void gpu_release(bp_device *device, bp_plan *plan) {
    if (plan->graph)
        IN_CONTEXT(device, NULL, DRIVER(device, destroy_replay, NULL, plan->graph));
    free_partition(&plan->partition);
    free(plan->launches);
    free(plan->scratch);
    free(plan->bound);
    free(plan);
}

static device_address address_of(const bp_plan *plan, uint32_t index) {
    const bp_tensor *tensor = index < plan->partition.tensor_count ? &plan->partition.tensors[index]
                                                                   : &(bp_tensor){.base = index};
    if (!is_scratch(plan, index))
        return plan->bound[plan->partition.tensors[tensor->base].slot] + tensor->offset;
    const layout_block *block = &plan->scratch[tensor->base];
    return plan->bound[plan->partition.binding_count + block->buffer] + block->offset +
           tensor->offset;
}

static void bind(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch) {
    uint32_t bindings = plan->partition.binding_count;
    bool changed = false;
    for (uint32_t i = 0; i < bindings + plan->buffer_count; i++) {
        const bp_binding *binding = i < bindings
                                        ? bp_binding_at(dispatch, dispatch->bindings, i)
                                        : bp_binding_at(dispatch, dispatch->scratch, i - bindings);
        changed |= plan->bound[i] != binding->buffer->address + binding->offset;
        plan->bound[i] = binding->buffer->address + binding->offset;
    }
    if (!changed)
        return;
    /* The driver keeps a graph that is still running until it ends. */
    if (plan->graph)
        device->driver->destroy_replay(plan->graph);
    plan->graph = NULL;
    plan->has_run = false;
    for (launch *call = plan->launches; call < plan->launches + plan->launch_count; call++)
        for (uint32_t i = 0; i < call->patch_count; i++)
            *(device_address *)((char *)&call->arguments + call->patches[i].position) =
                address_of(plan, call->patches[i].tensor);
}

static bp_status start_launch(bp_device *device, launch *call, bool early, void *stream,
                              bp_error *error) {
    launch_attribute attribute = {.id = LAUNCH_MAY_START_EARLY, .value.flag = 1};
    launch_config config = {{call->grid[0], call->grid[1], call->grid[2]},
                            {call->threads, 1, 1},
                            call->shared_bytes,
                            stream,
                            &attribute,
                            early && device->instance->early_start && device->architecture >= 90};
    return DRIVER(device, launch, error, &config, device->functions[call->function],
                  (void *[]){&call->arguments}, NULL);
}

static bp_status start_launches(bp_device *device, bp_plan *plan, void *stream, bp_error *error) {
    for (size_t i = 0; i < plan->launch_count; i++)
        TRY(start_launch(device, &plan->launches[i], i > 0, stream, error));
    return BP_OK;
}

static bp_status capture(bp_device *device, bp_plan *plan, bp_error *error) {
    void *recorded = NULL;
    TRY(DRIVER(device, begin_capture, error, device->capture_stream, CAPTURE_THIS_THREAD));
    bp_status status = start_launches(device, plan, device->capture_stream, error);
    bp_status ended = DRIVER(device, end_capture, status == BP_OK ? error : NULL,
                             device->capture_stream, &recorded);
    if (status == BP_OK)
        status =
            ended == BP_OK ? DRIVER(device, instantiate, error, &plan->graph, recorded, 0) : ended;
    if (recorded)
        device->driver->destroy_graph(recorded);
    device->captures++;
    return status;
}

/* Capturing costs more than launching once, and many prompts' plans never run again. */
static bp_status start_plan(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                            bp_error *error) {
    void *stream = device->queues[BP_QUEUE_COMPUTE].stream;
    bind(device, plan, dispatch);
    TRY(queue_after(device, BP_QUEUE_COMPUTE, dispatch->after, error));
    if (!plan->graph && plan->has_run && device->instance->graphs)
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
    bind(device, plan, dispatch);
    TRY(queue_after(device, BP_QUEUE_COMPUTE, dispatch->after, error));
    for (size_t i = 0; i <= plan->launch_count; i++)
        TRY(DRIVER(device, create_event, error, &marks[i], 0));
    for (size_t i = 0; i <= plan->launch_count; i++) {
        TRY(DRIVER(device, record_event, error, marks[i], stream));
        TRY(i < plan->launch_count ? start_launch(device, &plan->launches[i], false, stream, error)
                                   : DRIVER(device, finish_stream, error, stream));
    }
    for (size_t i = 0; i < plan->launch_count; i++) {
        float milliseconds = 0;
        TRY(DRIVER(device, elapsed, error, &milliseconds, marks[i], marks[i + 1]));
        node_ns[plan->launches[i].node] += (uint64_t)(milliseconds * 1e6);
    }
    return BP_OK;
}

static bp_status measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         uint64_t *node_ns, bp_error *error) {
    void **marks = NEW_ARRAY(void *, plan->launch_count + 2);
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
