/* A device's two queues of work, and the transfers and waits that go through them. */
#include <sched.h>

#include "gpu.h"

/* A fault in a kernel, an ECC error or a vanished card spoils the context for good. */
static bool means_device_lost(int code) {
    switch (code) {
    case DRIVER_SHUT_DOWN:
    case DRIVER_DEVICE_UNAVAILABLE:
    case DRIVER_ECC_ERROR:
    case DRIVER_ILLEGAL_ADDRESS:
    case DRIVER_LAUNCH_TIMEOUT:
    case DRIVER_UNKNOWN_ERROR: return true;
    case DRIVER_ALREADY_PINNED:
    case DRIVER_NOT_PINNED: return false;
    default: return code >= DRIVER_CONTEXT_DESTROYED && code <= DRIVER_LAUNCH_FAILED;
    }
}

bp_status driver_status(const driver_calls *driver, int code, const char *call, bp_error *error) {
    if (!code)
        return BP_OK;

    bp_status status = BP_FAILED;
    if (code == DRIVER_OUT_OF_MEMORY)
        status = BP_OUT_OF_MEMORY;
    else if (means_device_lost(code))
        status = BP_DEVICE_LOST;

    const char *text = NULL;
    driver->error_text(code, &text);
    return FAIL(error, status, "%s: %s (" API_NAME " error %d)", call,
                text ? text : "unknown error", code);
}

bp_status device_status(bp_device *device, int code, const char *call, bp_error *error) {
    bp_status status = driver_status(device->driver, code, call, error);
    if (status == BP_DEVICE_LOST)
        __atomic_store_n(&device->lost, true, __ATOMIC_RELAXED);
    return status;
}

bp_status enter_context(bp_device *device, bp_error *error) {
    return DRIVER(device, push_context, error, device->context);
}

void leave_context(const driver_calls *driver) {
    void *left = NULL;
    driver->pop_context(&left);
}

/* Events ------------------------------------------------------------------------------------- */

static void *driver_event(const bp_device *device, bp_event event) {
    return device->queues[event.queue].events[event.count % EVENT_RING];
}

bp_status queue_after(bp_device *device, uint32_t index, bp_event after, bp_error *error) {
    if (!after.count || after.queue == index)
        return BP_OK;
    return DRIVER(device, stream_wait, error, device->queues[index].stream,
                  driver_event(device, after), 0);
}

bp_status queue_mark(bp_device *device, uint32_t index, bp_status status, bp_event *done,
                     bp_error *error) {
    work_queue *queue = &device->queues[index];
    bp_event event = {.count = queue->last_event + 1, .queue = index};
    if (status == BP_OK)
        status = DRIVER(device, record_event, error, driver_event(device, event), queue->stream);
    if (status != BP_OK) {
        device->driver->finish_stream(queue->stream);
        return status;
    }

    queue->last_event++;
    *done = event;
    return BP_OK;
}

/* The driver has no wait with a timeout. */
static bp_status poll_for(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    uint64_t start = now_ns();
    while (true) {
        int code = device->driver->poll_event(driver_event(device, event));
        if (code != DRIVER_NOT_READY)
            return device_status(device, code, "poll_event", error);
        if (now_ns() - start >= timeout_ns)
            return BP_PENDING;
        sched_yield();
    }
}

static bp_status wait_for(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    if (__atomic_load_n(&device->lost, __ATOMIC_RELAXED))
        return FAIL(error, BP_DEVICE_LOST, "the device was lost");
    if (!event.count)
        return BP_OK;

    TRY(enter_context(device, error));
    bp_status status;
    if (timeout_ns == BP_WAIT_FOREVER)
        status = DRIVER(device, await_event, error, driver_event(device, event));
    else
        status = poll_for(device, event, timeout_ns, error);
    leave_context(device->driver);
    return status;
}

bp_status gpu_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    return staged_wait(&device->staging, event, timeout_ns, error);
}

/* Transfers ---------------------------------------------------------------------------------- */

static bp_status queue_copy(bp_device *device, const bp_transfer *transfer, void *memory,
                            bool to_device, bp_error *error) {
    void *stream = device->queues[transfer->queue].stream;
    device_address address = transfer->buffer->address + transfer->offset;
    TRY(queue_after(device, transfer->queue, transfer->after, error));

    if (!to_device)
        return DRIVER(device, download, error, memory, address, transfer->bytes, stream);
    if (memory)
        return DRIVER(device, upload, error, address, memory, transfer->bytes, stream);
    return DRIVER(device, fill, error, address, 0, transfer->bytes, stream);
}

/* `memory` is pinned, or null for writing zeros. */
static bp_status copy_directly(bp_device *device, const bp_transfer *transfer, const void *memory,
                               bool to_device, bp_event *done, bp_error *error) {
    TRY(refuse_packed(transfer, error));

    TRY(enter_context(device, error));
    bp_status status = queue_copy(device, transfer, (void *)memory, to_device, error);
    status = queue_mark(device, transfer->queue, status, done, error);
    leave_context(device->driver);
    return status;
}

static bp_status copy_staged(bp_device *device, const bp_transfer *range, uint64_t offset,
                             bool to_device, bp_event *done, bp_error *error) {
    return copy_directly(device, range, device->staging.memory + offset, to_device, done, error);
}

static bool is_pinned(const bp_device *device, const void *memory, uint64_t bytes) {
    uintptr_t start = (uintptr_t)memory;
    for (size_t i = 0; i < device->pinned_count; i++) {
        const pinned_range *range = &device->pinned[i];
        if (start >= (uintptr_t)range->start && start + bytes <= (uintptr_t)range->end)
            return true;
    }
    return false;
}

/* A packed weight is rearranged on the way, so it is staged even if it is pinned. */
static bool needs_staging(const bp_device *device, const bp_transfer *transfer,
                          const void *memory) {
    if (!memory)
        return false;
    return transfer->packed || !is_pinned(device, memory, transfer->bytes);
}

bp_status gpu_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                         bp_event *done, bp_error *error) {
    if (needs_staging(device, transfer, source))
        return staged_write(&device->staging, transfer, source, done, error);
    return copy_directly(device, transfer, source, true, done, error);
}

bp_status gpu_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                         bp_event *done, bp_error *error) {
    if (needs_staging(device, transfer, target))
        return staged_read(&device->staging, transfer, target, done, error);
    return copy_directly(device, transfer, target, false, done, error);
}

bp_status gpu_pin(bp_device *device, void *memory, uint64_t bytes, bp_error *error) {
    if (!RESERVE(device->pinned, device->pinned_capacity, device->pinned_count + 1))
        return NO_MEMORY(error);

    TRY(enter_context(device, error));
    bp_status status = DRIVER(device, pin, error, memory, bytes, REGISTER_PORTABLE);
    leave_context(device->driver);
    TRY(status);

    device->pinned[device->pinned_count++] = (pinned_range){memory, (char *)memory + bytes};
    return BP_OK;
}

void gpu_unpin(bp_device *device, void *memory) {
    if (enter_context(device, NULL) == BP_OK) {
        DRIVER(device, unpin, NULL, memory);
        leave_context(device->driver);
    }

    for (size_t i = 0; i < device->pinned_count; i++)
        if (device->pinned[i].start == memory)
            device->pinned[i] = device->pinned[--device->pinned_count];
}

/* Opening and closing ------------------------------------------------------------------------ */

bp_status open_queues(bp_device *device, bp_error *error) {
    device->staging = (staging_ring){.device = device, .copy = copy_staged, .wait = wait_for};
    TRY(DRIVER(device, allocate_pinned, error, (void **)&device->staging.memory, STAGING_BYTES, 0));

    for (int index = 0; index < QUEUES; index++) {
        work_queue *queue = &device->queues[index];
        TRY(DRIVER(device, create_stream, error, &queue->stream, STREAM_NON_BLOCKING));
        for (int i = 0; i < EVENT_RING; i++)
            TRY(DRIVER(device, create_event, error, &queue->events[i], EVENT_NO_TIMING));
    }
    return BP_OK;
}

void close_queues(bp_device *device) {
    if (device->staging.memory)
        device->driver->free_pinned(device->staging.memory);

    for (int index = 0; index < QUEUES && device->queues[index].stream; index++) {
        const work_queue *queue = &device->queues[index];
        for (int i = 0; i < EVENT_RING && queue->events[i]; i++)
            device->driver->destroy_event(queue->events[i]);
        device->driver->destroy_stream(queue->stream);
    }
}
