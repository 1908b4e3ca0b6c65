/* A device's two command queues, and the transfers and waits that go through them. */
#include <sched.h>

#include "opencl.h"

bp_status opencl_status(cl_int code, const char *call, bp_error *error) {
    switch (code) {
    case CL_SUCCESS: return BP_OK;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_INVALID_BUFFER_SIZE:
        return FAIL(error, BP_OUT_OF_MEMORY, "cl%s: out of memory (OpenCL error %d)", call, code);
    default: return FAIL(error, BP_FAILED, "cl%s: OpenCL error %d", call, code);
    }
}

/* Events ------------------------------------------------------------------------------------- */

static cl_event *slot_of(bp_device *device, bp_event event) {
    return &device->queues[event.queue].events[event.count % EVENT_RING];
}

wait_list wait_list_for(bp_device *device, uint32_t index, bp_event after) {
    if (!after.count || after.queue == index)
        return (wait_list){0};
    return (wait_list){.count = 1, .events = slot_of(device, after)};
}

/* Makes `event` the queue's newest, and returns the one whose slot it takes, or null. */
static cl_event push_event(bp_device *device, uint32_t index, cl_event event, bp_event *done) {
    pthread_mutex_lock(&device->lock);
    *done = (bp_event){.count = ++device->queues[index].last_event, .queue = index};
    cl_event *slot = slot_of(device, *done);
    cl_event replaced = *slot;
    *slot = event;
    pthread_mutex_unlock(&device->lock);
    return replaced;
}

bp_status queue_mark(bp_device *device, uint32_t index, bp_status status, cl_event event,
                     bp_event *done, bp_error *error) {
    /* Until the queue is flushed, neither a poll nor the other queue would see the work end. */
    cl_command_queue queue = device->queues[index].handle;
    if (status == BP_OK)
        status = CL(device, Flush, error, queue);

    cl_event unneeded = event;
    if (status == BP_OK)
        unneeded = push_event(device, index, event, done);
    else
        device->cl->Finish(queue);

    if (unneeded)
        device->cl->ReleaseEvent(unneeded);
    return status;
}

/* Gives CL_COMPLETE, a positive stage of unfinished work, or a negative error. */
static cl_int watch_event(const opencl_calls *cl, cl_event event, uint64_t timeout_ns) {
    if (timeout_ns == BP_WAIT_FOREVER)
        return cl->WaitForEvents(1, &event);

    uint64_t start = now_ns();
    while (true) {
        cl_int stage;
        cl_int code =
            cl->GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof stage, &stage, NULL);
        if (code != CL_SUCCESS)
            return code;

        /* Only a wait promises that the host sees what the work wrote. */
        if (stage == CL_COMPLETE)
            return cl->WaitForEvents(1, &event);
        if (stage < 0 || now_ns() - start >= timeout_ns)
            return stage;
        sched_yield();
    }
}

static bp_status wait_for(bp_device *device, bp_event wanted, uint64_t timeout_ns,
                          bp_error *error) {
    if (__atomic_load_n(&device->lost, __ATOMIC_RELAXED))
        return FAIL(error, BP_DEVICE_LOST, "the device was lost");
    if (!wanted.count)
        return BP_OK;

    /* Another thread may reuse the slot during the wait. */
    pthread_mutex_lock(&device->lock);
    cl_event event = *slot_of(device, wanted);
    device->cl->RetainEvent(event);
    pthread_mutex_unlock(&device->lock);

    cl_int stage = watch_event(device->cl, event, timeout_ns);
    device->cl->ReleaseEvent(event);
    if (stage >= 0)
        return stage == CL_COMPLETE ? BP_OK : BP_PENDING;

    /* Once a command has failed, OpenCL promises nothing of its context. */
    __atomic_store_n(&device->lost, true, __ATOMIC_RELAXED);
    return FAIL(error, BP_DEVICE_LOST, "the device was lost (OpenCL error %d)", stage);
}

bp_status opencl_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns,
                            bp_error *error) {
    return staged_wait(&device->staging, event, timeout_ns, error);
}

/* Transfers ---------------------------------------------------------------------------------- */

static bp_status copy_staged(bp_device *device, const bp_transfer *range, uint64_t offset,
                             bool to_device, bp_event *done, bp_error *error) {
    cl_command_queue queue = device->queues[range->queue].handle;
    cl_mem buffer = range->buffer->handle;
    char *memory = device->staging.memory + offset;
    wait_list before = wait_list_for(device, range->queue, range->after);

    cl_event event = NULL;
    bp_status status;
    if (to_device)
        status = CL(device, EnqueueWriteBuffer, error, queue, buffer, CL_FALSE, range->offset,
                    range->bytes, memory, before.count, before.events, &event);
    else
        status = CL(device, EnqueueReadBuffer, error, queue, buffer, CL_FALSE, range->offset,
                    range->bytes, memory, before.count, before.events, &event);
    return queue_mark(device, range->queue, status, event, done, error);
}

static bp_status write_zeros(bp_device *device, const bp_transfer *transfer, bp_event *done,
                             bp_error *error) {
    TRY(refuse_packed(transfer, error));

    /* The range must be a whole number of patterns, and a longer one fills faster. */
    const uint32_t pattern = 0;
    bool is_whole_words = transfer->offset % 4 == 0 && transfer->bytes % 4 == 0;
    size_t pattern_bytes = is_whole_words ? 4 : 1;

    wait_list before = wait_list_for(device, transfer->queue, transfer->after);
    cl_event event = NULL;
    bp_status status = CL(device, EnqueueFillBuffer, error, device->queues[transfer->queue].handle,
                          transfer->buffer->handle, &pattern, pattern_bytes, transfer->offset,
                          transfer->bytes, before.count, before.events, &event);
    return queue_mark(device, transfer->queue, status, event, done, error);
}

bp_status opencl_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                            bp_event *done, bp_error *error) {
    if (!source)
        return write_zeros(device, transfer, done, error);
    return staged_write(&device->staging, transfer, source, done, error);
}

bp_status opencl_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                            bp_event *done, bp_error *error) {
    return staged_read(&device->staging, transfer, target, done, error);
}

/* Opening and closing ------------------------------------------------------------------------ */

/* Drivers pin a buffer of this kind, and copy straight from its mapping. */
static bp_status open_staging(bp_device *device, bp_error *error) {
    const opencl_calls *cl = device->cl;
    cl_int code;
    device->staging_buffer =
        cl->CreateBuffer(device->context, CL_MEM_ALLOC_HOST_PTR, STAGING_BYTES, NULL, &code);
    TRY(opencl_status(code, "CreateBuffer", error));

    device->staging = (staging_ring){.device = device, .copy = copy_staged, .wait = wait_for};
    device->staging.memory = cl->EnqueueMapBuffer(
        device->queues[BP_QUEUE_COMPUTE].handle, device->staging_buffer, CL_TRUE,
        CL_MAP_READ | CL_MAP_WRITE, 0, STAGING_BYTES, 0, NULL, NULL, &code);
    return opencl_status(code, "EnqueueMapBuffer", error);
}

static void close_staging(bp_device *device) {
    const opencl_calls *cl = device->cl;
    cl_command_queue queue = device->queues[BP_QUEUE_COMPUTE].handle;

    /* A lost device might never finish. */
    if (device->staging.memory && !device->lost) {
        cl->EnqueueUnmapMemObject(queue, device->staging_buffer, device->staging.memory, 0, NULL,
                                  NULL);
        cl->Finish(queue);
    }
    if (device->staging_buffer)
        cl->ReleaseMemObject(device->staging_buffer);
}

bp_status open_queues(bp_device *device, bp_error *error) {
    for (int index = 0; index < QUEUES; index++) {
        cl_int code;
        device->queues[index].handle =
            device->cl->CreateCommandQueue(device->context, device->adapter->id, 0, &code);
        TRY(opencl_status(code, "CreateCommandQueue", error));
    }
    return open_staging(device, error);
}

void close_queues(bp_device *device) {
    close_staging(device);

    for (int index = 0; index < QUEUES && device->queues[index].handle; index++) {
        const work_queue *queue = &device->queues[index];
        for (int i = 0; i < EVENT_RING; i++)
            if (queue->events[i])
                device->cl->ReleaseEvent(queue->events[i]);
        device->cl->ReleaseCommandQueue(queue->handle);
    }
}
