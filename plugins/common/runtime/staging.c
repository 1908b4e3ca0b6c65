#include "plugins/common/runtime/staging.h"

#include "plugins/common/lowering/split_layout.h"
#include "support/threads.h"

/* Small enough that filling one piece overlaps sending those before it. */
#define PIECE_BYTES (STAGING_BYTES / 2)
/* One core fills the ring far more slowly than the link empties it. */
#define MOST_FILLERS 8
#define LEAST_FILLER_BYTES MIB
#define PIECE_ALIGNMENT 256

static staging_piece *piece_at(staging_ring *ring, uint64_t number) {
    return &ring->pieces[number % STAGING_PIECES];
}

static void deliver(staging_ring *ring, staging_piece *piece) {
    if (piece->target)
        memcpy(piece->target, ring->memory + piece->offset, piece->bytes);
    piece->target = NULL;
}

static void abandon_reads(staging_ring *ring, uint64_t first) {
    for (uint64_t i = MAX(first, ring->oldest); i < ring->next; i++)
        piece_at(ring, i)->target = NULL;
}

static bool is_taken(staging_ring *ring, uint64_t offset, uint64_t bytes) {
    for (uint64_t i = ring->oldest; i < ring->next; i++)
        if (piece_at(ring, i)->offset < offset + bytes &&
            offset < piece_at(ring, i)->offset + piece_at(ring, i)->bytes)
            return true;
    return ring->next - ring->oldest == STAGING_PIECES;
}

static bp_status make_room(staging_ring *ring, uint64_t bytes, uint64_t *offset, bp_error *error) {
    const staging_piece *last = piece_at(ring, ring->next - 1);
    *offset = ROUND_UP(last->offset + last->bytes, PIECE_ALIGNMENT);
    if (*offset + bytes > STAGING_BYTES)
        *offset = 0;
    for (; is_taken(ring, *offset, bytes); ring->oldest++) {
        staging_piece *piece = piece_at(ring, ring->oldest);
        TRY(ring->wait(ring->device, piece->done, BP_WAIT_FOREVER, error));
        deliver(ring, piece);
    }
    return BP_OK;
}

/* A unit is a row of a packed weight, and otherwise a byte. */
typedef struct {
    const bp_tensor *weight;
    const char *source;
    char *target;
    uint64_t units, source_unit, staged_unit;
    uint32_t parts;
} filling;

static void fill_part(void *context, uint32_t part) {
    const filling *job = context;
    uint64_t first = job->units * part / job->parts,
             count = job->units * (part + 1) / job->parts - first;
    const char *from = job->source + first * job->source_unit;
    char *to = job->target + first * job->staged_unit;
    if (job->weight)
        split_rows(job->weight, from, count, to);
    else
        memcpy(to, from, count);
}

static void fill(filling job) {
    job.parts = (uint32_t)MIN(job.units * job.staged_unit / LEAST_FILLER_BYTES, MOST_FILLERS);
    if (job.parts > 1) {
        uint32_t cores = usable_cores();
        job.parts = MIN(job.parts, cores);
        run_parts(job.parts, fill_part, &job);
    } else {
        job.parts = 1;
        fill_part(&job, 0);
    }
}

static bp_status queue_pieces(staging_ring *ring, const bp_transfer *transfer, const char *source,
                              char *target, bp_event *done, bp_error *error) {
    const bp_tensor *weight = transfer->packed;
    uint64_t unit = weight ? (uint64_t)weight->stride[2] : 1,
             staged_unit = weight ? (uint64_t)split_row_bytes(weight) : 1;
    bp_transfer range = {.size = sizeof range,
                         .queue = transfer->queue,
                         .after = transfer->after,
                         .buffer = transfer->buffer,
                         .offset = transfer->offset +
                                   (weight ? transfer->packed_position / unit * staged_unit : 0)};
    for (uint64_t at = 0, total = transfer->bytes / unit; at < total;) {
        uint64_t units = MIN(total - at, PIECE_BYTES / staged_unit), offset;
        range.bytes = units * staged_unit;
        TRY(make_room(ring, range.bytes, &offset, error));
        if (source)
            fill((filling){weight, source + at * unit, ring->memory + offset, units, unit,
                           staged_unit, 0});
        TRY(ring->copy(ring->device, &range, offset, source != NULL, done, error));
        *piece_at(ring, ring->next++) =
            (staging_piece){offset, range.bytes, source ? NULL : target + at, *done};
        range.offset += range.bytes;
        at += units;
    }
    return BP_OK;
}

static bp_status transfer_through(staging_ring *ring, const bp_transfer *transfer,
                                  const void *source, void *target, bp_event *done,
                                  bp_error *error) {
    pthread_mutex_lock(&ring->lock);
    uint64_t first = ring->next;
    bp_status status = queue_pieces(ring, transfer, source, target, done, error);
    /* A call that fails must leave nothing queued. */
    if (status != BP_OK && ring->next > first) {
        ring->wait(ring->device, piece_at(ring, ring->next - 1)->done, BP_WAIT_FOREVER,
                   &(bp_error){""});
        abandon_reads(ring, first);
    }
    pthread_mutex_unlock(&ring->lock);
    return status;
}

bp_status refuse_packed(const bp_transfer *transfer, bp_error *error) {
    return transfer->packed
               ? FAIL(error, BP_UNSUPPORTED, "a packed weight can't be read back or zeroed")
               : BP_OK;
}

bp_status staged_write(staging_ring *ring, const bp_transfer *transfer, const void *source,
                       bp_event *done, bp_error *error) {
    return transfer_through(ring, transfer, source, NULL, done, error);
}

bp_status staged_read(staging_ring *ring, const bp_transfer *transfer, void *target, bp_event *done,
                      bp_error *error) {
    TRY(refuse_packed(transfer, error));
    return transfer_through(ring, transfer, NULL, target, done, error);
}

bp_status staged_wait(staging_ring *ring, bp_event event, uint64_t timeout_ns, bp_error *error) {
    bp_status status = ring->wait(ring->device, event, timeout_ns, error);
    if (status == BP_PENDING)
        return status;
    pthread_mutex_lock(&ring->lock);
    for (uint64_t i = ring->oldest; i < ring->next; i++) {
        staging_piece *piece = piece_at(ring, i);
        bool is_covered = piece->done.queue == event.queue && piece->done.count <= event.count;
        if (status == BP_OK && is_covered)
            deliver(ring, piece);
        else if (is_covered || status == BP_DEVICE_LOST)
            piece->target = NULL;
    }
    pthread_mutex_unlock(&ring->lock);
    return status;
}
