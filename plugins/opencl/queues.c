/* Two command queues, their events, and transfers. */
#include <sched.h>

#include "opencl.h"

bp_status opencl_status(cl_int code, const char *call, bp_error *error) {
    if (code == CL_SUCCESS)
        return BP_OK;
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
        code == CL_INVALID_BUFFER_SIZE)
        return FAIL(error, BP_OUT_OF_MEMORY, "cl%s: out of memory (OpenCL error %d)", call, code);
    return FAIL(error, BP_FAILED, "cl%s: OpenCL error %d", call, code);
}

cl_uint events_before(bp_device *device, uint32_t index, bp_event after, const cl_event **event) {
    bool crosses = after.count && after.queue != index;
    *event = crosses ? &device->queues[after.queue].events[after.count % EVENT_RING] : NULL;
    return crosses;
}

bp_status queue_mark(bp_device *device, uint32_t index, bp_status status, cl_event event,
                     bp_event *done, bp_error *error) {
    queue *line = &device->queues[index];
    /* Until it is flushed, neither a poll nor the other queue would see the work end. */
    if (status == BP_OK)
        status = CL(device, Flush, error, line->handle);
    if (status == BP_OK) {
        pthread_mutex_lock(&device->lock);
        cl_event *slot = &line->events[++line->count % EVENT_RING], older = *slot;
        *slot = event;
        event = older;
        pthread_mutex_unlock(&device->lock);
        *done = (bp_event){.count = line->count, .queue = index};
    } else {
        device->cl->Finish(line->handle);
    }
    if (event)
        device->cl->ReleaseEvent(event);
    return status;
}

/* CL_COMPLETE, a later stage of the work, or an error. */
static cl_int watch(const opencl_calls *cl, cl_event event, uint64_t timeout_ns) {
    if (timeout_ns == BP_WAIT_FOREVER)
        return cl->WaitForEvents(1, &event);
    for (uint64_t start = now_ns();; sched_yield()) {
        cl_int stage, code = cl->GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS,
                                              sizeof stage, &stage, NULL);
        if (code != CL_SUCCESS)
            return code;
        /* Only a wait promises that the host sees what the work wrote. */
        if (stage == CL_COMPLETE)
            return cl->WaitForEvents(1, &event);
        if (stage < 0 || now_ns() - start >= timeout_ns)
            return stage;
    }
}

/* After a command has failed, OpenCL promises nothing of its context. */
static bp_status wait_for(bp_device *device, bp_event wanted, uint64_t timeout_ns,
                          bp_error *error) {
    if (__atomic_load_n(&device->lost, __ATOMIC_RELAXED))
        return FAIL(error, BP_DEVICE_LOST, "the device was lost");
    if (!wanted.count)
        return BP_OK;
    pthread_mutex_lock(&device->lock);
    cl_event event = device->queues[wanted.queue].events[wanted.count % EVENT_RING];
    device->cl->RetainEvent(event);
    pthread_mutex_unlock(&device->lock);
    cl_int stage = watch(device->cl, event, timeout_ns);
    device->cl->ReleaseEvent(event);
    if (stage >= 0)
        return stage == CL_COMPLETE ? BP_OK : BP_PENDING;
    __atomic_store_n(&device->lost, true, __ATOMIC_RELAXED);
    return FAIL(error, BP_DEVICE_LOST, "the device was lost (OpenCL error %d)", stage);
}

bp_status opencl_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns,
                            bp_error *error) {
    return staged_wait(&device->staging, event, timeout_ns, error);
}

static bp_status copy_staged(bp_device *device, const bp_transfer *range, uint64_t offset,
                             bool to_device, bp_event *done, bp_error *error) {
    cl_command_queue line = device->queues[range->queue].handle;
    cl_mem buffer = range->buffer->handle;
    char *memory = device->staging.memory + offset;
    const cl_event *before;
    cl_uint count = events_before(device, range->queue, range->after, &before);
    cl_event event = NULL;
    bp_status status = to_device ? CL(device, EnqueueWriteBuffer, error, line, buffer, CL_FALSE,
                                      range->offset, range->bytes, memory, count, before, &event)
                                 : CL(device, EnqueueReadBuffer, error, line, buffer, CL_FALSE,
                                      range->offset, range->bytes, memory, count, before, &event);
    return queue_mark(device, range->queue, status, event, done, error);
}

bp_status opencl_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                            bp_event *done, bp_error *error) {
    if (source)
        return staged_write(&device->staging, transfer, source, done, error);
    TRY(refuse_packed(transfer, error));
    const cl_event *before;
    cl_uint count = events_before(device, transfer->queue, transfer->after, &before);
    cl_event event = NULL;
    bp_status status = CL(device, EnqueueFillBuffer, error, device->queues[transfer->queue].handle,
                          transfer->buffer->handle, &(uint32_t){0},
                          (transfer->offset | transfer->bytes) % 4 ? 1 : 4, transfer->offset,
                          transfer->bytes, count, before, &event);
    return queue_mark(device, transfer->queue, status, event, done, error);
}

bp_status opencl_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                            bp_event *done, bp_error *error) {
    return staged_read(&device->staging, transfer, target, done, error);
}

bp_status open_queues(bp_device *device, bp_error *error) {
    const opencl_calls *cl = device->cl;
    cl_int code;
    for (int i = 0; i < 2; i++) {
        device->queues[i].handle =
            cl->CreateCommandQueue(device->context, device->adapter->id, 0, &code);
        TRY(opencl_status(code, "CreateCommandQueue", error));
    }
    /* Drivers pin such a buffer, and copy straight from its mapping. */
    device->staging_buffer =
        cl->CreateBuffer(device->context, CL_MEM_ALLOC_HOST_PTR, STAGING_BYTES, NULL, &code);
    TRY(opencl_status(code, "CreateBuffer", error));
    device->staging = (staging_ring){.device = device, .copy = copy_staged, .wait = wait_for};
    device->staging.memory =
        cl->EnqueueMapBuffer(device->queues[0].handle, device->staging_buffer, CL_TRUE,
                             CL_MAP_READ | CL_MAP_WRITE, 0, STAGING_BYTES, 0, NULL, NULL, &code);
    return opencl_status(code, "EnqueueMapBuffer", error);
}

void close_queues(bp_device *device) {
    const opencl_calls *cl = device->cl;
    if (device->staging.memory && !device->lost) {
        cl->EnqueueUnmapMemObject(device->queues[0].handle, device->staging_buffer,
                                  device->staging.memory, 0, NULL, NULL);
        cl->Finish(device->queues[0].handle);
    }
    if (device->staging_buffer)
        cl->ReleaseMemObject(device->staging_buffer);
    for (const queue *line = device->queues; line < device->queues + 2 && line->handle; line++) {
        for (int i = 0; i < EVENT_RING; i++)
            if (line->events[i])
                cl->ReleaseEvent(line->events[i]);
        cl->ReleaseCommandQueue(line->handle);
    }
}
