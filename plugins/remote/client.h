/* The host's side: devices whose calls go to a peer. */
#ifndef REMOTE_CLIENT_H
#define REMOTE_CLIENT_H

#include <pthread.h>

#include "protocol.h"

/* A serving process. Its lock guards its devices too. */
typedef struct {
    channel *line;
    char name[32];
    wire_hello hello;
    bp_device_info *infos;
    pthread_mutex_t lock;
    frame out, in;
    bp_device *waiting; /* its ASK_WAIT has no answer yet */
    uint64_t asked_at;
    bp_status end; /* why the line is dead */
    bp_error end_message;
    uint64_t bytes_sent, bytes_received, round_trips, bytes_recalled;
} peer;

struct bp_instance {
    const bp_services *services;
    peer *peers;
    uint32_t peer_count;
    void *transport;
};

typedef struct {
    void *target;
    uint64_t bytes;
} uncollected_read;

struct bp_device {
    peer *owner;
    uint32_t index, extensions;
    uint64_t issued[2], covered[2],
        complete[2];   /* events, by queue; covered by the last ASK_WAIT */
    uint64_t sound[2]; /* events up to these didn't fail */
    uncollected_read *reads;
    size_t read_count, read_capacity;
    uint64_t uncollected_bytes;
    bp_status failure; /* of queued work, until a wait reports it */
    bp_error failure_message;
};

/* peer.c */
/* Learns the peer's devices and times the line. They are named `place`/NAME, unless that is null.
 * `machine` is this one's name. Even after a failure, call part_from_peer. */
bp_status meet_peer(peer *other, channel *line, const char *place, const char *machine,
                    bp_error *error);
void part_from_peer(peer *other, const bp_services *services);
/* The rest need the peer's lock. A record is written to `out` between begin_record and one of
 * these. If memory ran out meanwhile they drop it. */
bp_status hold_record(peer *other, bp_error *error);
bp_status send_records(peer *other, bp_error *error);
/* The answer lasts until the next question. */
bp_status ask(peer *other, reader *answer, bp_error *error);
/* Fails for good if the answer was too short. */
bp_status check_answer(peer *other, const reader *answer, bp_error *error);
/* Waits for all of a device's work. A failure of that work is left in the device. */
bp_status collect(bp_device *device, uint64_t timeout_ns, bp_error *error);

/* relay.c */
bp_status relay_info(bp_instance *instance, uint32_t index, bp_device_info *info, bp_error *error);
bp_status relay_open(bp_instance *instance, uint32_t index, bp_device **result, bp_error *error);
void relay_close(bp_device *device);
bp_status relay_alloc(bp_device *device, uint64_t bytes, bp_buffer **result, bp_error *error);
void relay_free(bp_device *device, bp_buffer *buffer);
bp_status relay_set(bp_device *device, const bp_transfer *transfer, const void *source,
                    bp_event *done, bp_error *error);
bp_status relay_get(bp_device *device, const bp_transfer *transfer, void *target, bp_event *done,
                    bp_error *error);
bp_status relay_supports(bp_device *device, const bp_partition *partition, bp_verdict *verdicts,
                         uint32_t stride, bp_error *error);
bp_status relay_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                        bp_needs *needs, bp_plan **result, bp_error *error);
bp_status relay_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                        bp_event *done, bp_error *error);
void relay_release(bp_device *device, bp_plan *plan);
bp_status relay_wait(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error);
const void *relay_extension(bp_device *device, const char *name);
/* Every slot of a table but `open`, `close` and `extension`. */
#define RELAY_SLOTS                                                                                \
    .device_info = relay_info, .device_open = relay_open, .device_close = relay_close,             \
    .alloc = relay_alloc, .free = relay_free, .set_tensor = relay_set, .get_tensor = relay_get,    \
    .supports = relay_supports, .prepare = relay_prepare, .compute = relay_compute,                \
    .release = relay_release, .event_wait = relay_wait

#endif
