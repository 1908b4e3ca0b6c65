/* Carries frames through two rings of shared memory. Each side trusts only its own copy of a frame,
 * and keeps every index in range, so that a worker that scribbles can't harm the host. */
#include <errno.h>
#include <sys/socket.h>

#include "support/process.h"
#include "worker.h"

/* About as long as sleeping and waking would take. */
#define SPIN_NS 50000

static uint32_t bytes_ready(const ring_channel *line, bool writes) {
    const ring *which = writes ? line->outgoing : line->incoming;
    uint32_t filled = which->written - which->read;
    return writes ? RING_BYTES - MIN(filled, RING_BYTES) : MIN(filled, RING_BYTES);
}

static bp_status await_ring(ring_channel *line, bool writes, uint64_t timeout_ns, bp_error *error) {
    for (uint64_t start = now_ns(); !bytes_ready(line, writes);) {
        uint64_t waited = now_ns() - start;
        if (waited < MIN(timeout_ns, SPIN_NS))
            continue;
        char rings[64];
        line->outgoing->writer_sleeps = true;
        bool rang = !bytes_ready(line, writes) &&
                    await_readable(line->bell, timeout_ns - MIN(waited, timeout_ns));
        line->outgoing->writer_sleeps = false;
        ssize_t count = rang ? recv(line->bell, rings, sizeof rings, MSG_DONTWAIT) : 1;
        if (bytes_ready(line, writes))
            break;
        if (count == 0 || (count < 0 && errno == ECONNRESET))
            return FAIL(error, BP_DEVICE_LOST, "it hung up");
        if (waited >= timeout_ns)
            return BP_PENDING;
    }
    return BP_OK;
}

static bp_status copy_through(ring_channel *line, bool writes, char *bytes, size_t count,
                              bp_error *error) {
    ring *which = writes ? line->outgoing : line->incoming;
    atomic_uint *position = writes ? &which->written : &which->read;
    while (count) {
        bp_status status = await_ring(line, writes, line->base.patience_ns, error);
        if (status == BP_PENDING)
            return FAIL(error, BP_DEVICE_LOST, "it stalled for longer than the timeout");
        TRY(status);
        /* In quarters, so that the two sides copy at once. */
        size_t start = *position % RING_BYTES, ready = bytes_ready(line, writes),
               step = MIN(MIN(count, ready), MIN(RING_BYTES - start, RING_BYTES / 4));
        memcpy(writes ? which->bytes + start : bytes, writes ? bytes : which->bytes + start, step);
        *position += (uint32_t)step;
        if (atomic_exchange(&line->incoming->writer_sleeps, false))
            send(line->bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        bytes += step;
        count -= step;
    }
    return BP_OK;
}

static bp_status send_frame(channel *self, const frame *out, bp_error *error) {
    uint64_t size = out->size;
    TRY(copy_through((ring_channel *)self, true, (char *)&size, sizeof size, error));
    return copy_through((ring_channel *)self, true, out->data, size, error);
}

static bp_status receive_frame(channel *self, frame *in, uint64_t timeout_ns, bp_error *error) {
    ring_channel *line = (ring_channel *)self;
    uint64_t size = 0;
    TRY(await_ring(line, false, timeout_ns, error));
    TRY(copy_through(line, false, (char *)&size, sizeof size, error));
    if (!resize_frame(in, size))
        return FAIL(error, BP_FAILED, "there is no room for its frame of %ju bytes",
                    (uintmax_t)size);
    return copy_through(line, false, in->data, size, error);
}

ring_channel make_ring_channel(ring *shared, bool is_worker, int bell, uint64_t patience_ns) {
    return (ring_channel){
        .base = {.send = send_frame, .receive = receive_frame, .patience_ns = patience_ns},
        .outgoing = &shared[is_worker],
        .incoming = &shared[!is_worker],
        .bell = bell};
}
