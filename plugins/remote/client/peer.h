/* Exchanges frames with one serving process, a "peer", and notices when it is gone. */
#ifndef REMOTE_PEER_H
#define REMOTE_PEER_H

#include <pthread.h>

#include "plugins/remote/protocol/channel.h"

typedef struct {
    channel *line;
    char name[32];
    wire_hello hello;
    bp_device_info *infos;

    pthread_mutex_t lock; /* guards what follows, and its devices */
    frame out, in;
    bp_device *waiting; /* the device whose ASK_WAIT has no answer yet */
    uint64_t asked_at_ns;
    bp_status end; /* why the line is dead; BP_OK while it lives */
    bp_error end_message;
    uint64_t bytes_sent, bytes_received, round_trips, bytes_recalled;
} peer;

/* A DO_GET, whose bytes come with the answer to the next ASK_WAIT. */
typedef struct {
    void *target;
    uint64_t bytes;
} uncollected_read;

/* The count of the latest event of each queue that has got so far. */
typedef struct {
    uint64_t counts[QUEUE_COUNT];
} progress;

struct bp_device {
    peer *owner;
    uint32_t index;      /* among the peer's */
    uint32_t extensions; /* HAS_ flags */

    progress issued;
    progress awaited; /* by the last ASK_WAIT */
    progress complete;
    progress succeeded;

    uncollected_read *reads;
    size_t read_count, read_capacity;
    uint64_t uncollected_bytes;

    bp_status failure; /* of queued work, until a wait reports it */
    bp_error failure_message;
};

/* Learns the peer's devices and times the line. They are named `place`/NAME, unless that is null.
 * `machine` is this one's name. Even after a failure, call part_from_peer. */
bp_status meet_peer(peer *other, channel *line, const char *place, const char *machine,
                    bp_error *error);
void part_from_peer(peer *other, const bp_services *services);

/* The rest need the peer's lock. Write a record to `out`, and then call one of the next three. If
 * memory ran out while it was written, they drop it. */

/* Keeps it to go with a later one, unless many bytes are held already. */
bp_status hold_record(peer *other, bp_error *error);
bp_status send_records(peer *other, bp_error *error);
/* Sends a question, and waits. The answer lasts until the next question. */
bp_status ask(peer *other, reader *answer, bp_error *error);

/* Kills the line if the answer was too short for what was taken from it. */
bp_status check_answer(peer *other, const reader *answer, bp_error *error);
/* Waits for all of a device's work. A failure of that work is left in the device. */
bp_status collect(bp_device *device, uint64_t timeout_ns, bp_error *error);

#endif
