/* Serves buffers, transfers and events. */
#include "server.h"

void note_failure(served_device *device, bp_status status, const bp_error *error) {
    if (status == BP_OK || (device->failure != BP_OK && status != BP_DEVICE_LOST) ||
        device->failure == BP_DEVICE_LOST)
        return;
    device->failure = status;
    device->failure_message = *error;
}

static bp_event *event_slot(served_device *device, uint32_t queue, uint64_t count) {
    return &device->events[queue][count % KEPT_EVENTS];
}

static void await_queue(served_device *device, uint32_t queue) {
    bp_error error = {"its plugin gave no reason"};
    bp_event last = *event_slot(device, queue, device->issued[queue]);
    if (last.count)
        note_failure(device,
                     device->table->event_wait(device->handle, last, BP_WAIT_FOREVER, &error),
                     &error);
    memset(device->events[queue], 0, sizeof device->events[queue]);
}

void drain(served_device *device) {
    await_queue(device, BP_QUEUE_COMPUTE);
    await_queue(device, BP_QUEUE_TRANSFER);
}

bp_status begin_event(served_device *device, uint32_t queue, bp_event *after, bp_error *error) {
    REFUSE_UNLESS(queue <= BP_QUEUE_TRANSFER && after->queue <= BP_QUEUE_TRANSFER &&
                      after->count <= device->issued[after->queue],
                  "there is no such queue or event");
    /* An event that is no longer kept comes before the oldest that is. */
    uint64_t latest = device->issued[after->queue], oldest = latest - MIN(latest, KEPT_EVENTS - 1);
    *after =
        after->count ? *event_slot(device, after->queue, MAX(after->count, oldest)) : (bp_event){0};
    bp_event before = *event_slot(device, queue, device->issued[queue]++);
    *event_slot(device, queue, device->issued[queue]) = before;
    return device->failure ? FAIL(error, device->failure, "earlier work failed") : BP_OK;
}

void end_event(served_device *device, uint32_t queue, bp_event done) {
    if (done.count)
        *event_slot(device, queue, device->issued[queue]) = done;
}

bp_status find_buffer(const served_device *device, uint32_t handle, uint64_t offset, uint64_t bytes,
                      bp_buffer **buffer, bp_error *error) {
    REFUSE_UNLESS(handle < device->buffer_capacity && device->buffers[handle].bytes,
                  "there is no buffer %u", handle);
    REFUSE_UNLESS(is_within(offset, bytes, device->buffers[handle].bytes),
                  "%ju bytes at %ju reach outside buffer %u", (uintmax_t)bytes, (uintmax_t)offset,
                  handle);
    *buffer = device->buffers[handle].buffer;
    return BP_OK;
}

bp_status serve_alloc(served_device *device, reader *body, frame *answer, bp_error *error) {
    uint64_t bytes;
    uint32_t handle = 1;
    TAKE(body, bytes);
    REFUSE_UNLESS(bytes, "a buffer can't be empty");
    while (handle < device->buffer_capacity && device->buffers[handle].bytes)
        handle++;
    if (!RESERVE(device->buffers, device->buffer_capacity, (size_t)handle + 1))
        return NO_MEMORY(error);
    TRY(device->table->alloc(device->handle, bytes, &device->buffers[handle].buffer, error));
    device->buffers[handle].bytes = bytes;
    PUT(answer, handle);
    return BP_OK;
}

bp_status serve_free(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)answer;
    uint32_t handle;
    bp_buffer *buffer;
    TAKE(body, handle);
    TRY(find_buffer(device, handle, 0, 0, &buffer, error));
    drain(device);
    device->table->free(device->handle, buffer);
    device->buffers[handle] = (served_buffer){0};
    return BP_OK;
}

typedef struct {
    wire_transfer wire;
    bp_tensor packed;
} request;

static request take_request(reader *body) {
    request asked = {0};
    TAKE(body, asked.wire);
    if (asked.wire.flags & TRANSFER_PACKED)
        TAKE(body, asked.packed);
    return asked;
}

static bp_status check_packed_piece(const served_device *device, const request *asked,
                                    bp_error *error) {
    const wire_transfer *wire = &asked->wire;
    uint64_t unit = packing_unit(device, &asked->packed);
    REFUSE_UNLESS(unit, "the device didn't choose that packing");
    uint64_t whole = (uint64_t)bp_row_bytes(asked->packed.type, bp_tensor_values(&asked->packed));
    REFUSE_UNLESS(
        is_within(wire->packed_position, wire->bytes, whole) && wire->packed_position % unit == 0 &&
            (wire->bytes % unit == 0 || wire->packed_position + wire->bytes == whole) &&
            wire->offset % MAX(device->info.alignment, 1) == 0 && !(wire->flags & TRANSFER_ZEROS),
        "a piece of a packed weight is out of place");
    return BP_OK;
}

static bp_status begin_transfer(served_device *device, const request *asked, bp_transfer *transfer,
                                bp_error *error) {
    const wire_transfer *wire = &asked->wire;
    bool is_packed = wire->flags & TRANSFER_PACKED;
    *transfer = (bp_transfer){.size = sizeof *transfer,
                              .queue = wire->queue,
                              .after = wire->after,
                              .offset = wire->offset,
                              .bytes = wire->bytes,
                              .packed = is_packed ? &asked->packed : NULL,
                              .packed_position = is_packed ? wire->packed_position : 0};
    TRY(begin_event(device, wire->queue, &transfer->after, error));
    REFUSE_UNLESS(wire->bytes, "a transfer can't be empty");
    TRY(is_packed ? check_packed_piece(device, asked, error) : BP_OK);
    return find_buffer(device, wire->buffer, wire->offset,
                       is_packed ? asked->packed.size : wire->bytes, &transfer->buffer, error);
}

static bp_status write_bytes(served_device *device, const request *asked, const void *source,
                             bp_error *error) {
    bp_transfer transfer;
    bp_event done = {0};
    TRY(begin_transfer(device, asked, &transfer, error));
    TRY(device->table->set_tensor(device->handle, &transfer, source, &done, error));
    end_event(device, transfer.queue, done);
    /* The bytes are in the frame, which the next one replaces. */
    if (done.count && source)
        await_queue(device, transfer.queue);
    return BP_OK;
}

bp_status serve_set(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)answer;
    request asked = take_request(body);
    const void *source = asked.wire.flags & TRANSFER_ZEROS ? NULL : take(body, asked.wire.bytes);
    REFUSE_UNLESS(!body->failed, "its bytes are missing");
    TRY(write_bytes(device, &asked, source, error));
    if (source && asked.wire.flags & TRANSFER_KEEP)
        keep_weight(device->cache, asked.wire.hash, source, asked.wire.bytes);
    return BP_OK;
}

bp_status serve_recall(served_device *device, reader *body, frame *answer, bp_error *error) {
    request asked = take_request(body);
    REFUSE_UNLESS(asked.wire.bytes && asked.wire.bytes <= MOST_FRAME_BYTES,
                  "a piece is empty or too large");
    void *bytes = malloc(asked.wire.bytes);
    uint32_t was_cached =
        bytes && recall_weight(device->cache, asked.wire.hash, bytes, asked.wire.bytes);
    if (was_cached)
        note_failure(device, write_bytes(device, &asked, bytes, error), error);
    free(bytes);
    PUT(answer, was_cached);
    return BP_OK;
}

bp_status serve_get(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)answer;
    request asked = take_request(body);
    bp_transfer transfer;
    bp_event done = {0};
    TRY(begin_transfer(device, &asked, &transfer, error));
    REFUSE_UNLESS(!transfer.packed &&
                      is_within(device->uncollected_bytes, transfer.bytes, MOST_UNCOLLECTED_BYTES),
                  "a read is packed, or too much is left uncollected");
    void *target = RESERVE(device->reads, device->read_capacity, device->read_count + 1)
                       ? malloc(transfer.bytes)
                       : NULL;
    if (!target)
        return NO_MEMORY(error);
    device->reads[device->read_count++] = (served_read){target, transfer.bytes};
    device->uncollected_bytes += transfer.bytes;
    TRY(device->table->get_tensor(device->handle, &transfer, target, &done, error));
    end_event(device, transfer.queue, done);
    return BP_OK;
}

static void drop_reads(served_device *device) {
    while (device->read_count)
        free(device->reads[--device->read_count].data);
    device->uncollected_bytes = 0;
}

bp_status serve_wait(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)body;
    drain(device);
    bp_status failure = device->failure;
    for (size_t i = 0; failure == BP_OK && i < device->read_count; i++)
        put(answer, device->reads[i].data, device->reads[i].bytes);
    drop_reads(device);
    if (failure != BP_OK)
        *error = device->failure_message;
    device->failure = failure == BP_DEVICE_LOST ? failure : BP_OK;
    return failure;
}

void free_served_memory(served_device *device) {
    drop_reads(device);
    for (size_t i = 0; i < device->buffer_capacity; i++)
        if (device->buffers[i].bytes)
            device->table->free(device->handle, device->buffers[i].buffer);
    free(device->reads);
    free(device->buffers);
}
