/* Streams, events, transfers and the packed layout. */
#include <math.h>
#include <sched.h>

#include "gpu.h"
#include "support/half.h"

#define BLOCK_FUNCTION static inline
#include "plugins/common/blocks.h"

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

bp_status gpu_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    if (__atomic_load_n(&device->lost, __ATOMIC_RELAXED))
        return FAIL(error, BP_DEVICE_LOST, "the device was lost");
    return event.count ? IN_CONTEXT(device, error, wait_for(device, event, timeout_ns, error))
                       : BP_OK;
}

void gpu_choose_packing(bp_device *device, const bp_partition *graph, bp_packing *packings) {
    (void)device;
    /* Without memory for this, weights stay as they are, which is only slower. */
    bool *packable = NEW_ARRAY(bool, graph->tensor_count);
    if (packable)
        find_packable_weights(graph, packable);
    for (uint32_t t = 1; packable && t < graph->tensor_count; t++) {
        const bp_tensor *weight = bp_tensor_at(graph, t);
        if (packable[t] && has_lone_scale(weight->type))
            packings[t] = (bp_packing){
                .layout = LAYOUT_SPLIT,
                .size = (uint64_t)(bp_tensor_rows(weight) * ROUND_UP(weight->stride[2], 16)),
                .unit = (uint64_t)weight->stride[2]};
    }
    free(packable);
}

static void split_row(const bp_tensor *weight, const char *from, char *to) {
    int64_t size = bp_block_bytes(weight->type), blocks = weight->stride[2] / size;
    char *scales = to + blocks * (size - 2);
    for (int64_t b = 0; b < blocks; b++, from += size, to += size - 2) {
        for (int64_t at = 0; at < size - 2; at += 16)
            memcpy(to + at, from + words_position(weight->type) + at, 16);
        memcpy(scales + 2 * b, from + scale_position(weight->type), 2);
    }
    memset(scales + 2 * blocks, 0, (size_t)(row_bytes_of(weight) - weight->stride[2]));
}

static bp_status upload_packed(bp_device *device, const bp_transfer *transfer, const char *source,
                               bp_error *error) {
    const bp_tensor *weight = transfer->packed;
    uint64_t plain = (uint64_t)weight->stride[2], packed = (uint64_t)row_bytes_of(weight),
             rows = transfer->bytes / plain;
    char *copy = malloc(rows * packed);
    if (!copy)
        return NO_MEMORY(error);
    for (uint64_t row = 0; row < rows; row++)
        split_row(weight, source + row * plain, copy + row * packed);
    /* From pageable memory, the driver returns once it has taken the bytes. */
    bp_status status = DRIVER(device, upload, error,
                              transfer->buffer->address + transfer->offset +
                                  transfer->packed_position / plain * packed,
                              copy, rows * packed, device->queues[transfer->queue].stream);
    free(copy);
    return status;
}

static bp_status queue_copy(bp_device *device, const bp_transfer *transfer, const void *source,
                            void *target, bp_error *error) {
    void *stream = device->queues[transfer->queue].stream;
    device_address address = transfer->buffer->address + transfer->offset;
    if (transfer->packed && !source)
        return FAIL(error, BP_UNSUPPORTED, "a packed weight can't be read back or zeroed");
    TRY(queue_after(device, transfer->queue, transfer->after, error));
    if (transfer->packed)
        return upload_packed(device, transfer, source, error);
    if (target)
        return DRIVER(device, download, error, target, address, transfer->bytes, stream);
    return source ? DRIVER(device, upload, error, address, source, transfer->bytes, stream)
                  : DRIVER(device, fill, error, address, 0, transfer->bytes, stream);
}

bp_status gpu_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                         bp_event *done, bp_error *error) {
    return IN_CONTEXT(device, error,
                      queue_mark(device, transfer->queue,
                                 queue_copy(device, transfer, source, NULL, error), done, error));
}

bp_status gpu_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                         bp_event *done, bp_error *error) {
    return IN_CONTEXT(device, error,
                      queue_mark(device, transfer->queue,
                                 queue_copy(device, transfer, NULL, target, error), done, error));
}
