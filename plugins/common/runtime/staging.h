/* Carries transfers of any size through a fixed ring of memory that the device can reach. A piece
 * of the ring is reused once its event has passed. Packed weights are split on the way. */
#ifndef COMMON_STAGING_H
#define COMMON_STAGING_H

#include <pthread.h>

#include "support/util.h"

#define STAGING_BYTES (16 * MIB)
#define STAGING_PIECES 64

typedef struct {
    uint64_t offset, bytes;
    char *target; /* of a read that hasn't been delivered */
    bp_event done;
} staging_piece;

typedef struct {
    char *memory; /* STAGING_BYTES, set by the plugin before its first transfer */
    bp_device *device;
    /* Queues a copy between the ring, at `offset`, and a plain range of a buffer. */
    bp_status (*copy)(bp_device *device, const bp_transfer *range, uint64_t offset, bool to_device,
                      bp_event *done, bp_error *error);
    /* Must not call into the ring. */
    bp_status (*wait)(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error);

    pthread_mutex_t lock; /* since event_wait may overlap other calls; starts as zeros */
    staging_piece pieces[STAGING_PIECES];
    uint64_t oldest, next;
} staging_ring;

/* For set_tensor with a source, and get_tensor. */
bp_status staged_write(staging_ring *ring, const bp_transfer *transfer, const void *source,
                       bp_event *done, bp_error *error);
bp_status staged_read(staging_ring *ring, const bp_transfer *transfer, void *target, bp_event *done,
                      bp_error *error);
/* For event_wait: waits, and delivers the reads that are then complete. */
bp_status staged_wait(staging_ring *ring, bp_event event, uint64_t timeout_ns, bp_error *error);
/* BP_UNSUPPORTED for a read or a zeroing of a packed weight. */
bp_status refuse_packed(const bp_transfer *transfer, bp_error *error);

#endif
