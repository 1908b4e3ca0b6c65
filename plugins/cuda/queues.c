/* Streams, events and transfers. */
#include <sched.h>

#include "gpu.h"

bp_status driver_status(const driver_calls *driver, int code, const char *call, bp_error *error) {
    if (!code)
        return BP_OK;
    const char *text = NULL;
    driver->error_text(code, &text);
    /* A fault in a kernel, an ECC error or a vanished card spoils the context for good. */
    bool lost = code == 4 || code == 46 || code == 214 || code == 700 || code == 702 ||
                (code >= 709 && code <= 719 && code != 712 && code != 713) || code == 999;
    return FAIL(error,
                code == DRIVER_OUT_OF_MEMORY ? BP_OUT_OF_MEMORY
                : lost                       ? BP_DEVICE_LOST
                                             : BP_FAILED,
                "%s: %s (" API_NAME " error %d)", call, text ? text : "unknown error", code);
}

bp_status device_status(bp_device *device, int code, const char *call, bp_error *error) {
    bp_status status = driver_status(device->driver, code, call, error);
    if (status == BP_DEVICE_LOST)
        __atomic_store_n(&device->lost, true, __ATOMIC_RELAXED);
    return status;
}

static void *event_of(const bp_device *device, bp_event event) {
    return device->queues[event.queue].events[event.count % EVENT_RING];
}

bp_status queue_after(bp_device *device, uint32_t index, bp_event after, bp_error *error) {
    return after.count && after.queue != index
               ? DRIVER(device, stream_wait, error, device->queues[index].stream,
                        event_of(device, after), 0)
               : BP_OK;
}

bp_status queue_mark(bp_device *device, uint32_t index, bp_status status, bp_event *done,
                     bp_error *error) {
    queue *line = &device->queues[index];
    bp_event event = {.count = line->count + 1, .queue = index};
    if (status == BP_OK)
        status = DRIVER(device, record_event, error, event_of(device, event), line->stream);
    if (status != BP_OK) {
        device->driver->finish_stream(line->stream);
        return status;
    }
    line->count++;
    *done = event;
    return BP_OK;
}

static bp_status wait_for(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    if (timeout_ns == BP_WAIT_FOREVER)
        return DRIVER(device, await_event, error, event_of(device, event));
    for (uint64_t start = now_ns();; sched_yield()) {
        int code = device->driver->poll_event(event_of(device, event));
        if (code != DRIVER_NOT_READY)
            return device_status(device, code, "poll_event", error);
        if (now_ns() - start >= timeout_ns)
            return BP_PENDING;
    }
}

static bp_status wait_in_context(bp_device *device, bp_event event, uint64_t timeout_ns,
                                 bp_error *error) {
    if (__atomic_load_n(&device->lost, __ATOMIC_RELAXED))
        return FAIL(error, BP_DEVICE_LOST, "the device was lost");
    return event.count ? IN_CONTEXT(device, error, wait_for(device, event, timeout_ns, error))
                       : BP_OK;
}

bp_status gpu_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    return staged_wait(&device->staging, event, timeout_ns, error);
}

/* From or to pinned memory; with none, writes zeros. */
static bp_status queue_copy(bp_device *device, const bp_transfer *transfer, char *memory,
                            bool to_device, bp_error *error) {
    void *stream = device->queues[transfer->queue].stream;
    device_address address = transfer->buffer->address + transfer->offset;
    TRY(queue_after(device, transfer->queue, transfer->after, error));
    if (!to_device)
        return DRIVER(device, download, error, memory, address, transfer->bytes, stream);
    return memory ? DRIVER(device, upload, error, address, memory, transfer->bytes, stream)
                  : DRIVER(device, fill, error, address, 0, transfer->bytes, stream);
}

static bp_status copy_directly(bp_device *device, const bp_transfer *transfer, const void *memory,
                               bool to_device, bp_event *done, bp_error *error) {
    TRY(refuse_packed(transfer, error));
    return IN_CONTEXT(device, error,
                      queue_mark(device, transfer->queue,
                                 queue_copy(device, transfer, (char *)memory, to_device, error),
                                 done, error));
}

static bp_status copy_staged(bp_device *device, const bp_transfer *range, uint64_t offset,
                             bool to_device, bp_event *done, bp_error *error) {
    return copy_directly(device, range, device->staging.memory + offset, to_device, done, error);
}

bp_status open_staging(bp_device *device, bp_error *error) {
    device->staging =
        (staging_ring){.device = device, .copy = copy_staged, .wait = wait_in_context};
    return DRIVER(device, allocate_pinned, error, (void **)&device->staging.memory, STAGING_BYTES,
                  0);
}

static bool is_direct(const bp_device *device, const bp_transfer *transfer, const char *memory) {
    for (const pinned_range *range = device->pinned; range != device->pinned + device->pinned_count;
         range++)
        if ((uintptr_t)memory >= (uintptr_t)range->start &&
            (uintptr_t)memory + transfer->bytes <= (uintptr_t)range->end)
            return !transfer->packed;
    return !memory;
}

bp_status gpu_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                         bp_event *done, bp_error *error) {
    return is_direct(device, transfer, source)
               ? copy_directly(device, transfer, source, true, done, error)
               : staged_write(&device->staging, transfer, source, done, error);
}

bp_status gpu_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                         bp_event *done, bp_error *error) {
    return is_direct(device, transfer, target)
               ? copy_directly(device, transfer, target, false, done, error)
               : staged_read(&device->staging, transfer, target, done, error);
}

bp_status gpu_pin(bp_device *device, void *memory, uint64_t bytes, bp_error *error) {
    if (!RESERVE(device->pinned, device->pinned_capacity, device->pinned_count + 1))
        return NO_MEMORY(error);
    TRY(IN_CONTEXT(device, error, DRIVER(device, pin, error, memory, bytes, REGISTER_PORTABLE)));
    device->pinned[device->pinned_count++] = (pinned_range){memory, (char *)memory + bytes};
    return BP_OK;
}

void gpu_unpin(bp_device *device, void *memory) {
    IN_CONTEXT(device, NULL, DRIVER(device, unpin, NULL, memory));
    for (size_t i = 0; i < device->pinned_count; i++)
        if (device->pinned[i].start == memory)
            device->pinned[i] = device->pinned[--device->pinned_count];
}
