#include "rings.h"

#include <errno.h>
#include <sys/socket.h>

#include "support/process.h"

/* About as long as sleeping and waking would take. */
#define SPIN_NS 50000
/* A part of the ring, so that the two sides copy at once. */
#define LONGEST_COPY (RING_BYTES / 4)

typedef enum { READING, WRITING } direction;

static size_t bytes_in(const ring *which) {
    uint32_t filled = which->written - which->read;
    return MIN(filled, RING_BYTES);
}

/* How many can be read, or written, without waiting. */
static size_t bytes_ready(const ring_channel *line, direction way) {
    if (way == WRITING)
        return RING_BYTES - bytes_in(line->outgoing);
    return bytes_in(line->incoming);
}

/* False if the other side has gone. */
static bool sleep_until_rung(ring_channel *line, direction way, uint64_t timeout_ns) {
    /* It looks again after raising the flag, or it could miss a change made just before. A store
     * should do, but where qemu emulates Arm, that look can overtake one. */
    atomic_exchange(&line->outgoing->writer_sleeps, true);
    bool has_rung = !bytes_ready(line, way) && await_readable(line->bell, timeout_ns);
    line->outgoing->writer_sleeps = false;
    if (!has_rung)
        return true;

    char chimes[64];
    ssize_t count = recv(line->bell, chimes, sizeof chimes, MSG_DONTWAIT);
    return count > 0 || (count < 0 && errno != ECONNRESET);
}

static bp_status await_ring(ring_channel *line, direction way, uint64_t timeout_ns,
                            bp_error *error) {
    uint64_t start = now_ns();
    while (!bytes_ready(line, way)) {
        uint64_t waited = now_ns() - start;
        if (waited < MIN(timeout_ns, SPIN_NS))
            continue;

        /* What the other side wrote before it went still counts. */
        bool is_there = sleep_until_rung(line, way, timeout_ns - MIN(waited, timeout_ns));
        if (bytes_ready(line, way))
            break;
        if (!is_there)
            return FAIL(error, BP_DEVICE_LOST, "it hung up");
        if (waited >= timeout_ns)
            return BP_PENDING;
    }
    return BP_OK;
}

static bp_status copy_through(ring_channel *line, direction way, char *bytes, size_t count,
                              bp_error *error) {
    ring *which = way == WRITING ? line->outgoing : line->incoming;
    atomic_uint *position = way == WRITING ? &which->written : &which->read;

    while (count) {
        bp_status status = await_ring(line, way, line->base.patience_ns, error);
        if (status == BP_PENDING)
            return FAIL(error, BP_DEVICE_LOST, "it stalled for longer than the timeout");
        TRY(status);

        size_t start = *position % RING_BYTES;
        size_t ready = bytes_ready(line, way);
        size_t step = MIN(MIN(count, ready), MIN(RING_BYTES - start, LONGEST_COPY));
        if (way == WRITING)
            memcpy(which->bytes + start, bytes, step);
        else
            memcpy(bytes, which->bytes + start, step);
        *position += (uint32_t)step;
        bytes += step;
        count -= step;

        if (atomic_exchange(&line->incoming->writer_sleeps, false))
            send(line->bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    return BP_OK;
}

static bp_status send_frame(channel *self, const frame *out, bp_error *error) {
    ring_channel *line = (ring_channel *)self;
    uint64_t size = out->size;

    TRY(copy_through(line, WRITING, (char *)&size, sizeof size, error));
    return copy_through(line, WRITING, out->data, size, error);
}

static bp_status receive_frame(channel *self, frame *in, uint64_t timeout_ns, bp_error *error) {
    ring_channel *line = (ring_channel *)self;
    TRY(await_ring(line, READING, timeout_ns, error));

    uint64_t size = 0;
    TRY(copy_through(line, READING, (char *)&size, sizeof size, error));
    if (!resize_frame(in, size))
        return FAIL(error, BP_FAILED, "there is no room for its frame of %ju bytes",
                    (uintmax_t)size);
    return copy_through(line, READING, in->data, size, error);
}

ring_channel make_ring_channel(ring *shared, bool is_worker, int bell, uint64_t patience_ns) {
    return (ring_channel){
        .base = {.send = send_frame, .receive = receive_frame, .patience_ns = patience_ns},
        .outgoing = &shared[is_worker],
        .incoming = &shared[!is_worker],
        .bell = bell};
}
