/* A channel through two rings of shared memory. Each side trusts only its own copy of a frame, and
 * keeps every index in range, so that a worker that scribbles can't harm the host. */
#ifndef REMOTE_RINGS_H
#define REMOTE_RINGS_H

#include <stdatomic.h>

#include "plugins/remote/protocol/channel.h"

#define RING_BYTES MIB

/* Each field has a cache line of its own. */
typedef struct {
    _Alignas(64) atomic_uint written; /* both counts wrap around */
    _Alignas(64) atomic_uint read;
    _Alignas(64) atomic_uint writer_sleeps; /* its writer, whichever ring it waits on */
    _Alignas(64) char bytes[RING_BYTES];
} ring;

/* The host writes the first ring, and the worker the second. */
#define SHARED_BYTES (2 * sizeof(ring))

typedef struct {
    channel base;
    ring *outgoing, *incoming;
    int bell; /* a socket to wake the other side with */
} ring_channel;

/* It has no `abandon`, and owns neither the memory nor the socket. */
ring_channel make_ring_channel(ring *shared, bool is_worker, int bell, uint64_t patience_ns);

#endif
