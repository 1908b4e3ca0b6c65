/* A plan has a kernel object for each launch, so arguments are set only when its bindings change.
 */
#include "opencl.h"

/* As in dialect.cl. */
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

static bp_status build(bp_device *device, bp_plan *plan, const bp_partition *partition,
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
    bp_status status = build(device, plan, partition, flags, needs, error);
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
    launch_block block = {.arguments = call->arguments};
    for (cl_uint slot = 0; slot < PRODUCT_SLOTS; slot++) {
        /* An empty slot gets the result's buffer, as drivers differ over a null one. */
        bp_binding at = locate_tensor(
            &plan->list,
            call->tensors[call->tensors[slot] ? slot : (cl_uint)__builtin_ctz(call->written)]);
        block.offsets[slot] = at.offset;
        TRY(CL(device, SetKernelArg, error, plan->kernels[index], slot, sizeof(cl_mem),
               &at.buffer->handle));
    }
    device->argument_settings++;
    return CL(device, SetKernelArg, error, plan->kernels[index], PRODUCT_SLOTS, sizeof block,
              &block);
}

static bp_status bind(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      bp_error *error) {
    bp_status status = BP_OK;
    bool changed = update_bindings(&plan->list, dispatch);
    for (size_t i = 0; changed && status == BP_OK && i < plan->list.count; i++)
        status = set_arguments(device, plan, i, error);
    if (status != BP_OK)
        forget_bindings(&plan->list);
    return status;
}

/* Gives the last launch's event, or with `for_each` those of all. */
static bp_status enqueue(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         cl_command_queue line, cl_event *events, bool for_each, bp_error *error) {
    TRY(bind(device, plan, dispatch, error));
    const cl_event *before;
    cl_uint count = events_before(device, BP_QUEUE_COMPUTE, dispatch->after, &before);
    for (size_t i = 0; i < plan->list.count; i++, count = 0, before = NULL) {
        size_t threads = plan->list.launches[i].key.threads,
               total = threads * plan->list.launches[i].groups;
        TRY(CL(device, EnqueueNDRangeKernel, error, line, plan->kernels[i], 1, NULL, &total,
               &threads, count, before,
               for_each                    ? &events[i]
               : i + 1 == plan->list.count ? events
                                           : NULL));
    }
    return BP_OK;
}

bp_status opencl_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         bp_event *done, bp_error *error) {
    cl_event event = NULL;
    bp_status status = enqueue(device, plan, dispatch, device->queues[BP_QUEUE_COMPUTE].handle,
                               &event, false, error);
    return queue_mark(device, BP_QUEUE_COMPUTE, status, event, done, error);
}

/* Only a queue made for it gives times. */
bp_status opencl_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         uint64_t *node_ns, bp_error *error) {
    const opencl_calls *cl = device->cl;
    cl_int code;
    TRY(CL(device, Finish, error, device->queues[BP_QUEUE_COMPUTE].handle));
    cl_command_queue line = cl->CreateCommandQueue(device->context, device->adapter->id,
                                                   CL_QUEUE_PROFILING_ENABLE, &code);
    TRY(opencl_status(code, "CreateCommandQueue", error));
    cl_event *events = NEW_ARRAY(cl_event, plan->list.count + 1);
    bp_status status =
        events ? enqueue(device, plan, dispatch, line, events, true, error) : NO_MEMORY(error);
    code = cl->Finish(line);
    for (size_t i = 0; events && events[i]; i++) {
        cl_ulong start = 0, end = 0;
        cl->GetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_START, sizeof start, &start,
                                  NULL);
        cl->GetEventProfilingInfo(events[i], CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
        node_ns[plan->list.launches[i].node] += end - start;
        cl->ReleaseEvent(events[i]);
    }
    free(events);
    cl->ReleaseCommandQueue(line);
    return status == BP_OK ? opencl_status(code, "Finish", error) : status;
}
