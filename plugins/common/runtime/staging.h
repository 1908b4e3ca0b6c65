/* A GPU copies only from and to memory that it can reach, such as pinned memory. The staging ring
 * is a fixed amount of that, through which transfers of any size pass in pieces. A piece's bytes
 * are reused once its copy has ended. Packed weights are put into the split layout on the way. */
#ifndef COMMON_STAGING_H
#define COMMON_STAGING_H

#include <pthread.h>

#include "crew.h"

#define STAGING_BYTES (16 * MIB)
#define STAGING_PIECES 64

typedef struct {
    uint64_t offset, bytes; /* within the ring */
    char *target;           /* where a read's bytes go once they arrive; otherwise null */
    bp_event done;
} staging_piece;

typedef struct {
    /* The plugin sets these four before the first transfer, and zeroes the rest. */
    char *memory; /* STAGING_BYTES long */
    bp_device *device;
    /* Queues a copy between the ring, at `offset`, and a range of a buffer that isn't packed. */
    bp_status (*copy)(bp_device *device, const bp_transfer *range, uint64_t offset, bool to_device,
                      bp_event *done, bp_error *error);
    /* Like event_wait, but it must not call into the ring. */
    bp_status (*wait)(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error);

    pthread_mutex_t lock; /* because event_wait may overlap the device's other calls */
    staging_piece pieces[STAGING_PIECES];
    uint64_t oldest, next; /* pieces are numbered in order, and those in this range are in use */
    crew *fillers;         /* hired for the first large write */
} staging_ring;

/* For set_tensor with a source. */
bp_status staged_write(staging_ring *ring, const bp_transfer *transfer, const void *source,
                       bp_event *done, bp_error *error);

/* For get_tensor. `target` is complete only after staged_wait. */
bp_status staged_read(staging_ring *ring, const bp_transfer *transfer, void *target, bp_event *done,
                      bp_error *error);

/* For event_wait: waits, and then delivers the reads that have arrived. */
bp_status staged_wait(staging_ring *ring, bp_event event, uint64_t timeout_ns, bp_error *error);

/* For device_close: ends the ring's threads. Its memory is the plugin's to free. */
void end_staging(staging_ring *ring);

/* For a read or a zeroing: BP_UNSUPPORTED if it is of a packed weight. */
bp_status refuse_packed(const bp_transfer *transfer, bp_error *error);

#endif
