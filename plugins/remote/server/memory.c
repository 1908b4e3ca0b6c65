#include "memory.h"

struct served_buffer {
    bp_buffer *buffer;
    uint64_t bytes; /* 0 if the handle is free */
};

struct served_read {
    void *data;
    uint64_t bytes;
};

/* Buffers ------------------------------------------------------------------------------------ */

static bool has_buffer(const served_device *device, uint32_t handle) {
    return handle < device->buffer_capacity && device->buffers[handle].bytes;
}

bp_status find_buffer(const served_device *device, uint32_t handle, uint64_t offset, uint64_t bytes,
                      bp_buffer **buffer, bp_error *error) {
    if (!has_buffer(device, handle))
        return FAIL(error, BP_INVALID, "there is no buffer %u", handle);
    if (!is_within(offset, bytes, device->buffers[handle].bytes))
        return FAIL(error, BP_INVALID, "%ju bytes at %ju reach outside buffer %u", (uintmax_t)bytes,
                    (uintmax_t)offset, handle);

    *buffer = device->buffers[handle].buffer;
    return BP_OK;
}

bp_status serve_alloc(request asked, bp_error *error) {
    served_device *device = asked.device;
    uint64_t bytes;
    TAKE(asked.body, bytes);
    if (!bytes)
        return FAIL(error, BP_INVALID, "a buffer can't be empty");

    uint32_t handle = 1;
    while (has_buffer(device, handle))
        handle++;
    if (!RESERVE(device->buffers, device->buffer_capacity, (size_t)handle + 1))
        return NO_MEMORY(error);

    TRY(device->table->alloc(device->handle, bytes, &device->buffers[handle].buffer, error));
    device->buffers[handle].bytes = bytes;
    PUT(asked.answer, handle);
    return BP_OK;
}

bp_status serve_free(request asked, bp_error *error) {
    served_device *device = asked.device;
    uint32_t handle;
    TAKE(asked.body, handle);
    bp_buffer *buffer;
    TRY(find_buffer(device, handle, 0, 0, &buffer, error));

    await_all_work(device);
    device->table->free(device->handle, buffer);
    device->buffers[handle] = (struct served_buffer){0};
    return BP_OK;
}

/* Transfers ---------------------------------------------------------------------------------- */

typedef struct {
    wire_transfer wire;
    bp_tensor packed; /* with TRANSFER_PACKED */
} piece;

static piece take_piece(reader *body) {
    piece taken = {0};
    TAKE(body, taken.wire);
    if (taken.wire.flags & TRANSFER_PACKED)
        TAKE(body, taken.packed);
    return taken;
}

static bp_status check_packed_piece(const served_device *device, const piece *part,
                                    bp_error *error) {
    const wire_transfer *wire = &part->wire;
    uint64_t unit = packing_unit(&device->packings, &part->packed);
    if (!unit)
        return FAIL(error, BP_INVALID, "the device didn't choose that packing");

    /* The weight is one that the device chose, so its strides are sound, and still GGUF's. */
    uint64_t whole = (uint64_t)(part->packed.shape[0] * part->packed.stride[0]);
    bool is_last = wire->packed_position + wire->bytes == whole;
    bool is_whole_units = wire->packed_position % unit == 0 && (wire->bytes % unit == 0 || is_last);
    bool is_aligned = wire->offset % MAX(device->info.alignment, 1) == 0;

    if (!is_within(wire->packed_position, wire->bytes, whole) || !is_whole_units || !is_aligned ||
        wire->flags & TRANSFER_ZEROS)
        return FAIL(error, BP_INVALID, "a piece of a packed weight is out of place");
    return BP_OK;
}

/* Counts its event, checks it, and describes it for the plugin. */
static bp_status begin_transfer(served_device *device, const piece *part, bp_transfer *transfer,
                                bp_error *error) {
    const wire_transfer *wire = &part->wire;
    *transfer = (bp_transfer){.size = sizeof *transfer,
                              .queue = wire->queue,
                              .after = wire->after,
                              .offset = wire->offset,
                              .bytes = wire->bytes};
    TRY(begin_event(device, wire->queue, &transfer->after, error));
    if (!wire->bytes)
        return FAIL(error, BP_INVALID, "a transfer can't be empty");

    /* A piece of a packed weight may land anywhere within the weight. */
    uint64_t reach = wire->bytes;
    if (wire->flags & TRANSFER_PACKED) {
        TRY(check_packed_piece(device, part, error));
        transfer->packed = &part->packed;
        transfer->packed_position = wire->packed_position;
        reach = part->packed.size;
    }
    return find_buffer(device, wire->buffer, wire->offset, reach, &transfer->buffer, error);
}

static bp_status write_piece(served_device *device, const piece *part, const void *source,
                             bp_error *error) {
    bp_transfer transfer;
    TRY(begin_transfer(device, part, &transfer, error));

    bp_event done = {0};
    TRY(device->table->set_tensor(device->handle, &transfer, source, &done, error));
    end_event(device, transfer.queue, done);

    /* The bytes are in the frame, which the next one replaces. */
    if (done.count && source)
        await_queue(device, transfer.queue);
    return BP_OK;
}

bp_status serve_set(request asked, bp_error *error) {
    piece part = take_piece(asked.body);
    const void *source = NULL;
    if (!(part.wire.flags & TRANSFER_ZEROS))
        source = take(asked.body, part.wire.bytes);
    if (asked.body->failed)
        return FAIL(error, BP_INVALID, "its bytes are missing");

    TRY(write_piece(asked.device, &part, source, error));
    if (source && part.wire.flags & TRANSFER_KEEP)
        keep_weight(asked.device->cache, part.wire.hash, source, part.wire.bytes);
    return BP_OK;
}

bp_status serve_recall(request asked, bp_error *error) {
    served_device *device = asked.device;
    piece part = take_piece(asked.body);
    if (!part.wire.bytes || part.wire.bytes > MOST_FRAME_BYTES)
        return FAIL(error, BP_INVALID, "a piece is empty or too large");

    void *data = malloc(part.wire.bytes);
    uint32_t was_cached =
        data && recall_weight(device->cache, part.wire.hash, data, part.wire.bytes);

    /* A hit is queued work, so a failure is for the next wait, not for this answer. */
    if (was_cached)
        note_failure(device, write_piece(device, &part, data, error), error);
    free(data);

    PUT(asked.answer, was_cached);
    return BP_OK;
}

bp_status serve_get(request asked, bp_error *error) {
    served_device *device = asked.device;
    piece part = take_piece(asked.body);
    bp_transfer transfer;
    TRY(begin_transfer(device, &part, &transfer, error));
    if (transfer.packed ||
        !is_within(device->uncollected_bytes, transfer.bytes, MOST_UNCOLLECTED_BYTES))
        return FAIL(error, BP_INVALID, "a read is packed, or too much is left uncollected");

    if (!RESERVE(device->reads, device->read_capacity, device->read_count + 1))
        return NO_MEMORY(error);
    void *target = malloc(transfer.bytes);
    if (!target)
        return NO_MEMORY(error);
    device->reads[device->read_count++] = (struct served_read){target, transfer.bytes};
    device->uncollected_bytes += transfer.bytes;

    bp_event done = {0};
    TRY(device->table->get_tensor(device->handle, &transfer, target, &done, error));
    end_event(device, transfer.queue, done);
    return BP_OK;
}

static void drop_reads(served_device *device) {
    for (size_t i = 0; i < device->read_count; i++)
        free(device->reads[i].data);
    device->read_count = 0;
    device->uncollected_bytes = 0;
}

bp_status serve_wait(request asked, bp_error *error) {
    served_device *device = asked.device;
    await_all_work(device);

    bp_status failure = device->failure;
    for (size_t i = 0; failure == BP_OK && i < device->read_count; i++)
        put(asked.answer, device->reads[i].data, device->reads[i].bytes);
    drop_reads(device);

    /* A loss is reported for ever, and any other failure once. */
    if (failure != BP_OK)
        *error = device->failure_message;
    if (failure != BP_DEVICE_LOST)
        device->failure = BP_OK;
    return failure;
}

void free_served_memory(served_device *device) {
    drop_reads(device);
    free(device->reads);

    for (size_t i = 0; i < device->buffer_capacity; i++)
        if (device->buffers[i].bytes)
            device->table->free(device->handle, device->buffers[i].buffer);
    free(device->buffers);
}
