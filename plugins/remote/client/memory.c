/* Relays buffers and transfers. A large transfer goes in pieces, each an event of its own. */
#include "relay.h"
#include "requests.h"

#define PIECE_BYTES (4 * MIB)
/* A smaller weight is sent sooner than it is asked about. */
#define LEAST_CACHED_BYTES (4 * KIB)

bp_status relay_alloc(bp_device *device, uint64_t bytes, bp_buffer **result, bp_error *error) {
    bp_buffer *buffer = NEW_ARRAY(bp_buffer, 1);
    if (!buffer)
        return NO_MEMORY(error);

    bp_status status =
        ask_about(device, ASK_ALLOC, bytes, &buffer->handle, sizeof buffer->handle, error);
    if (status == BP_OK)
        *result = buffer;
    else
        free(buffer);
    return status;
}

void relay_free(bp_device *device, bp_buffer *buffer) {
    tell_to_drop(device, DO_FREE, buffer->handle);
    free(buffer);
}

static frame *begin_piece(bp_device *device, uint32_t kind, const wire_transfer *piece,
                          const bp_tensor *packed) {
    frame *out = begin_request(device, kind);
    PUT(out, *piece);
    if (packed)
        PUT(out, *packed);
    return out;
}

static bool is_worth_caching(const bp_device *device, const bp_transfer *transfer, uint64_t bytes) {
    bool has_flags = transfer->size > offsetof(bp_transfer, flags);
    return has_flags && transfer->flags & BP_TRANSFER_WEIGHT &&
           device->owner->hello.caches_weights && bytes >= LEAST_CACHED_BYTES;
}

static bp_status write_piece(bp_device *device, wire_transfer piece, const bp_transfer *transfer,
                             const char *source, bp_error *error) {
    if (!source)
        piece.flags |= TRANSFER_ZEROS;
    if (transfer->packed)
        piece.flags |= TRANSFER_PACKED;

    if (source && is_worth_caching(device, transfer, piece.bytes)) {
        piece.flags |= TRANSFER_KEEP;
        piece.hash = hash_content(source, piece.bytes);

        uint32_t was_cached;
        begin_piece(device, ASK_RECALL, &piece, transfer->packed);
        TRY(ask_for(device, &was_cached, sizeof was_cached, error));
        if (was_cached) {
            device->owner->bytes_recalled += piece.bytes;
            return BP_OK;
        }
    }

    frame *out = begin_piece(device, DO_SET, &piece, transfer->packed);
    if (source)
        put(out, source, piece.bytes);
    return hold_record(device->owner, error);
}

static bp_status read_piece(bp_device *device, wire_transfer piece, char *target, bp_error *error) {
    while (device->uncollected_bytes + piece.bytes > MOST_UNCOLLECTED_BYTES)
        TRY(collect(device, BP_WAIT_FOREVER, error));
    if (!RESERVE(device->reads, device->read_capacity, device->read_count + 1))
        return NO_MEMORY(error);

    begin_piece(device, DO_GET, &piece, NULL);
    TRY(hold_record(device->owner, error));

    device->reads[device->read_count++] = (uncollected_read){target, piece.bytes};
    device->uncollected_bytes += piece.bytes;
    return BP_OK;
}

/* Reads if there is a target, and otherwise writes the source, or zeros. */
static bp_status queue_pieces(bp_device *device, const bp_transfer *transfer, const char *source,
                              char *target, bp_event *done, bp_error *error) {
    /* Zeros take no room, and the host has cut a packed weight where it may be cut. */
    bool goes_whole = transfer->packed || (!source && !target);
    uint64_t step = goes_whole ? transfer->bytes : PIECE_BYTES;

    for (uint64_t at = 0; at < transfer->bytes; at += step) {
        wire_transfer piece = {.buffer = transfer->buffer->handle,
                               .queue = transfer->queue,
                               .after = transfer->after,
                               .offset = transfer->offset + at,
                               .bytes = MIN(step, transfer->bytes - at),
                               .packed_position = transfer->packed_position};
        bp_status status;
        if (target)
            status = read_piece(device, piece, target + at, error);
        else
            status = write_piece(device, piece, transfer, source ? source + at : NULL, error);

        /* A call that fails must leave nothing queued, so the earlier pieces are seen through. */
        if (status != BP_OK && at > 0)
            collect(device, BP_WAIT_FOREVER, &(bp_error){""});
        TRY(status);

        *done = next_event(device, transfer->queue);
    }
    return BP_OK;
}

bp_status relay_set(bp_device *device, const bp_transfer *transfer, const void *source,
                    bp_event *done, bp_error *error) {
    lock_peer(device);
    bp_status status = queue_pieces(device, transfer, source, NULL, done, error);
    unlock_peer(device);
    return status;
}

bp_status relay_get(bp_device *device, const bp_transfer *transfer, void *target, bp_event *done,
                    bp_error *error) {
    if (transfer->packed)
        return FAIL(error, BP_UNSUPPORTED, "a packed weight can't be read back");

    lock_peer(device);
    bp_status status = queue_pieces(device, transfer, NULL, target, done, error);
    unlock_peer(device);
    return status;
}
