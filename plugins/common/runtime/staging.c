#include "plugins/common/runtime/staging.h"

#include "split_layout.h"
#include "support/threads.h"

/* Less than the ring, so that one piece is filled while the one before it is sent. */
#define MOST_PIECE_BYTES (STAGING_BYTES / 2)
#define PIECE_ALIGNMENT 256

/* One core fills the ring far more slowly than the link empties it, so several share a piece. */
#define MOST_FILLERS 12
#define PART_BYTES (256 * KIB)
/* The small transfers of every step must not pay for system calls. */
#define LEAST_SHARED_BYTES MIB

static staging_piece *piece_at(staging_ring *ring, uint64_t number) {
    return &ring->pieces[number % STAGING_PIECES];
}

/* Hands a finished read to its caller. */
static void deliver(staging_ring *ring, staging_piece *piece) {
    if (piece->target)
        memcpy(piece->target, ring->memory + piece->offset, piece->bytes);
    piece->target = NULL;
}

static bool has_room_at(staging_ring *ring, uint64_t offset, uint64_t bytes) {
    for (uint64_t number = ring->oldest; number < ring->next; number++) {
        const staging_piece *piece = piece_at(ring, number);
        if (piece->offset < offset + bytes && offset < piece->offset + piece->bytes)
            return false;
    }
    return ring->next - ring->oldest < STAGING_PIECES;
}

/* Finds the place for the next piece, and waits for the older pieces that are in its way. */
static bp_status make_room(staging_ring *ring, uint64_t bytes, uint64_t *offset, bp_error *error) {
    const staging_piece *newest = piece_at(ring, ring->next - 1);
    *offset = ROUND_UP(newest->offset + newest->bytes, PIECE_ALIGNMENT);
    if (*offset + bytes > STAGING_BYTES)
        *offset = 0;

    while (!has_room_at(ring, *offset, bytes)) {
        staging_piece *oldest = piece_at(ring, ring->oldest);
        TRY(ring->wait(ring->device, oldest->done, BP_WAIT_FOREVER, error));
        deliver(ring, oldest);
        ring->oldest++;
    }
    return BP_OK;
}

/* A transfer is cut between units: rows of a packed weight, and otherwise single bytes. */
typedef struct {
    const bp_tensor *weight; /* null unless it is packed */
    uint64_t host_bytes, staged_bytes;
} transfer_unit;

static transfer_unit unit_of(const bp_transfer *transfer) {
    const bp_tensor *weight = transfer->packed;
    if (!weight)
        return (transfer_unit){.host_bytes = 1, .staged_bytes = 1};

    return (transfer_unit){.weight = weight,
                           .host_bytes = (uint64_t)weight->stride[2],
                           .staged_bytes = (uint64_t)split_row_bytes(weight)};
}

typedef struct {
    transfer_unit unit;
    uint64_t unit_count;
    const char *source;
    char *staged;
    uint32_t parts;
} fill_job;

static void fill_part(void *context, uint32_t part) {
    const fill_job *job = context;
    uint64_t first = job->unit_count * part / job->parts;
    uint64_t end = job->unit_count * (part + 1) / job->parts;
    const char *from = job->source + first * job->unit.host_bytes;
    char *to = job->staged + first * job->unit.staged_bytes;

    if (job->unit.weight)
        split_rows(job->unit.weight, from, end - first, to);
    else
        memcpy(to, from, end - first);
}

static void fill_piece(staging_ring *ring, transfer_unit unit, uint64_t unit_count,
                       const char *source, char *staged) {
    fill_job job = {unit, unit_count, source, staged, .parts = 1};
    uint64_t bytes = unit_count * unit.staged_bytes;
    if (bytes < LEAST_SHARED_BYTES) {
        fill_part(&job, 0);
        return;
    }

    if (!ring->fillers) {
        uint32_t cores = usable_cores();
        ring->fillers = hire_crew(MIN(cores, MOST_FILLERS) - 1);
    }
    job.parts = (uint32_t)(bytes / PART_BYTES);
    share_parts(ring->fillers, job.parts, fill_part, &job);
}

/* A write has a `source`, and a read a `target`. */
static bp_status queue_pieces(staging_ring *ring, const bp_transfer *transfer, const char *source,
                              char *target, bp_event *done, bp_error *error) {
    transfer_unit unit = unit_of(transfer);
    uint64_t total_units = transfer->bytes / unit.host_bytes;
    bp_transfer range = {.size = sizeof range,
                         .queue = transfer->queue,
                         .after = transfer->after,
                         .buffer = transfer->buffer,
                         .offset = transfer->offset};
    if (unit.weight)
        range.offset += transfer->packed_position / unit.host_bytes * unit.staged_bytes;

    for (uint64_t first = 0; first < total_units;) {
        uint64_t units = MIN(total_units - first, MOST_PIECE_BYTES / unit.staged_bytes);
        staging_piece piece = {.bytes = units * unit.staged_bytes};
        TRY(make_room(ring, piece.bytes, &piece.offset, error));

        if (source)
            fill_piece(ring, unit, units, source + first * unit.host_bytes,
                       ring->memory + piece.offset);
        else
            piece.target = target + first;

        range.bytes = piece.bytes;
        TRY(ring->copy(ring->device, &range, piece.offset, source != NULL, done, error));
        piece.done = *done;
        *piece_at(ring, ring->next++) = piece;

        range.offset += piece.bytes;
        first += units;
    }
    return BP_OK;
}

/* A call that fails must leave nothing queued, and must not touch its caller's memory later. */
static void abandon_pieces_from(staging_ring *ring, uint64_t first) {
    bp_error ignored = {""};
    ring->wait(ring->device, piece_at(ring, ring->next - 1)->done, BP_WAIT_FOREVER, &ignored);

    for (uint64_t number = MAX(first, ring->oldest); number < ring->next; number++)
        piece_at(ring, number)->target = NULL;
}

static bp_status transfer_through(staging_ring *ring, const bp_transfer *transfer,
                                  const void *source, void *target, bp_event *done,
                                  bp_error *error) {
    pthread_mutex_lock(&ring->lock);
    uint64_t first = ring->next;
    bp_status status = queue_pieces(ring, transfer, source, target, done, error);
    if (status != BP_OK && ring->next > first)
        abandon_pieces_from(ring, first);
    pthread_mutex_unlock(&ring->lock);
    return status;
}

bp_status refuse_packed(const bp_transfer *transfer, bp_error *error) {
    if (transfer->packed)
        return FAIL(error, BP_UNSUPPORTED, "a packed weight can't be read back or zeroed");
    return BP_OK;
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

    /* After a failure the caller may free its targets, so those reads are dropped. */
    pthread_mutex_lock(&ring->lock);
    for (uint64_t number = ring->oldest; number < ring->next; number++) {
        staging_piece *piece = piece_at(ring, number);
        bool was_awaited = piece->done.queue == event.queue && piece->done.count <= event.count;
        if (status == BP_OK && was_awaited)
            deliver(ring, piece);
        else if (was_awaited || status == BP_DEVICE_LOST)
            piece->target = NULL;
    }
    pthread_mutex_unlock(&ring->lock);
    return status;
}

void end_staging(staging_ring *ring) {
    dismiss_crew(ring->fillers);
    ring->fillers = NULL;
}
