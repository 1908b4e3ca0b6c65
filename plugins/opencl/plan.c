/* Prepares and runs plans. A plan has a kernel object of its own for each launch, so that arguments
 * need setting only when its bindings change. */
#include "opencl.h"

/* A kernel's last parameter, as in dialect.cl. A buffer for each slot comes before it. */
typedef struct {
    uint64_t offsets[PRODUCT_SLOTS];
    kernel_arguments arguments;
} launch_block;

_Static_assert(sizeof(launch_block) + 8 * PRODUCT_SLOTS <= 1024,
               "OpenCL promises 1 KiB of parameters");

struct bp_plan {
    launch_list list;
    cl_kernel *kernels;
};

static bp_status build_plan(bp_device *device, bp_plan *plan, const bp_partition *partition,
                            uint32_t flags, bp_needs *needs, bp_error *error) {
    TRY(prepare_launches(&device->backend, partition, flags, needs, &plan->list, error));
    if (flags & BP_PREPARE_SIZES_ONLY)
        return BP_OK;

    plan->kernels = NEW_ARRAY(cl_kernel, plan->list.count);
    if (!plan->kernels)
        return NO_MEMORY(error);
    for (size_t i = 0; i < plan->list.count; i++) {
        const launch *call = &plan->list.launches[i];
        TRY(create_kernel(device, call->built, call->key.function, &plan->kernels[i], error));
    }
    return BP_OK;
}

bp_status opencl_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                         bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);

    bp_status status = build_plan(device, plan, partition, flags, needs, error);
    if (status == BP_OK && !(flags & BP_PREPARE_SIZES_ONLY))
        *result = plan;
    else
        opencl_release(device, plan);
    return status;
}

void opencl_release(bp_device *device, bp_plan *plan) {
    for (size_t i = 0; plan->kernels && i < plan->list.count && plan->kernels[i]; i++)
        device->cl->ReleaseKernel(plan->kernels[i]);

    free_launches(&plan->list);
    free(plan->kernels);
    free(plan);
}

static bp_status set_arguments(bp_device *device, const bp_plan *plan, size_t index,
                               bp_error *error) {
    const launch *call = &plan->list.launches[index];
    cl_kernel object = plan->kernels[index];
    launch_block block = {.arguments = call->arguments};

    for (cl_uint slot = 0; slot < PRODUCT_SLOTS; slot++) {
        /* An empty slot gets the result's buffer, as drivers differ over a null one. */
        uint32_t tensor = call->tensors[slot];
        if (!tensor)
            tensor = call->tensors[__builtin_ctz(call->written)];

        bp_binding place = locate_tensor(&plan->list, tensor);
        block.offsets[slot] = place.offset;
        TRY(CL(device, SetKernelArg, error, object, slot, sizeof(cl_mem), &place.buffer->handle));
    }

    device->argument_settings++;
    return CL(device, SetKernelArg, error, object, PRODUCT_SLOTS, sizeof block, &block);
}

static bp_status bind_plan(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                           bp_error *error) {
    if (!update_bindings(&plan->list, dispatch))
        return BP_OK;

    bp_status status = BP_OK;
    for (size_t i = 0; i < plan->list.count && status == BP_OK; i++)
        status = set_arguments(device, plan, i, error);
    if (status != BP_OK)
        forget_bindings(&plan->list);
    return status;
}

/* `events` gets one for each launch from `first_with_event` on. */
static bp_status enqueue_launches(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                                  cl_command_queue queue, size_t first_with_event, cl_event *events,
                                  bp_error *error) {
    TRY(bind_plan(device, plan, dispatch, error));

    wait_list before = wait_list_for(device, BP_QUEUE_COMPUTE, dispatch->after);
    for (size_t i = 0; i < plan->list.count; i++) {
        const launch *call = &plan->list.launches[i];
        size_t group_threads = call->key.threads;
        size_t all_threads = group_threads * call->groups;
        cl_event *event = i >= first_with_event ? &events[i - first_with_event] : NULL;
        TRY(CL(device, EnqueueNDRangeKernel, error, queue, plan->kernels[i], 1, NULL, &all_threads,
               &group_threads, before.count, before.events, event));

        /* The queue runs in order, so only the first launch has to wait. */
        before = (wait_list){0};
    }
    return BP_OK;
}

bp_status opencl_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         bp_event *done, bp_error *error) {
    cl_command_queue queue = device->queues[BP_QUEUE_COMPUTE].handle;
    cl_event last = NULL;
    bp_status status =
        enqueue_launches(device, plan, dispatch, queue, plan->list.count - 1, &last, error);
    return queue_mark(device, BP_QUEUE_COMPUTE, status, last, done, error);
}

static uint64_t duration_of(const opencl_calls *cl, cl_event event) {
    cl_ulong start = 0, end = 0;
    cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    return end - start;
}

static bp_status time_launches(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                               cl_command_queue queue, uint64_t *node_ns, bp_error *error) {
    /* A null follows the last event that was made. */
    cl_event *events = NEW_ARRAY(cl_event, plan->list.count + 1);
    if (!events)
        return NO_MEMORY(error);

    bp_status status = enqueue_launches(device, plan, dispatch, queue, 0, events, error);
    cl_int finished = device->cl->Finish(queue);

    for (size_t i = 0; events[i]; i++) {
        node_ns[plan->list.launches[i].node] += duration_of(device->cl, events[i]);
        device->cl->ReleaseEvent(events[i]);
    }
    free(events);

    TRY(status);
    return opencl_status(finished, "Finish", error);
}

bp_status opencl_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         uint64_t *node_ns, bp_error *error) {
    TRY(CL(device, Finish, error, device->queues[BP_QUEUE_COMPUTE].handle));

    /* Only a queue that was made for profiling gives times. */
    cl_int code;
    cl_command_queue queue = device->cl->CreateCommandQueue(device->context, device->adapter->id,
                                                            CL_QUEUE_PROFILING_ENABLE, &code);
    TRY(opencl_status(code, "CreateCommandQueue", error));

    bp_status status = time_launches(device, plan, dispatch, queue, node_ns, error);
    device->cl->ReleaseCommandQueue(queue);
    return status;
}
