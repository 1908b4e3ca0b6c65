/* What the isolating plugin and its worker program share. */
#ifndef REMOTE_WORKER_H
#define REMOTE_WORKER_H

#include <stdatomic.h>

#include "protocol.h"

#define WORKER_PROGRAM "backplane-worker"

/* What a worker inherits: a socket that only wakes the other side, a socket for notes, and the
 * memory of both rings. Either socket also tells when the other side has gone. */
enum { BELL_DESCRIPTOR = 3, NOTES_DESCRIPTOR = 4, MEMORY_DESCRIPTOR = 5 };

enum {
    NOTE_LOG,     /* `number` is the level */
    NOTE_SETTING, /* the texts are its key, value and help */
    NOTE_STARTED  /* `number` is a status; the texts are the plugin's name, and the reason */
};

typedef struct {
    uint32_t kind;
    int32_t number;
    char texts[3][1024];
} worker_note;

#define RING_BYTES MIB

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
    int bell;
} ring_channel;

/* rings.c */
ring_channel make_ring_channel(ring *shared, bool is_worker, int bell, uint64_t patience_ns);

#endif
