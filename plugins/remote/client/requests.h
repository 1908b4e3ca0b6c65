/* What the slots of a relayed device share. */
#ifndef REMOTE_REQUESTS_H
#define REMOTE_REQUESTS_H

#include "peer.h"

struct bp_buffer {
    uint32_t handle;
};

static inline void lock_peer(bp_device *device) {
    pthread_mutex_lock(&device->owner->lock);
}

static inline void unlock_peer(bp_device *device) {
    pthread_mutex_unlock(&device->owner->lock);
}

/* These three need the lock. */

/* Starts a record about the device, and returns the frame to put its body in. */
frame *begin_request(bp_device *device, uint32_t kind);
/* Sends the question that was just written, whose answer is one item. */
bp_status ask_for(bp_device *device, void *result, size_t bytes, bp_error *error);
/* Counts the work that was just queued. The peer counts it the same way. */
bp_event next_event(bp_device *device, uint32_t queue);

/* These two take the lock themselves. */

/* Asks a question whose body is one number. */
bp_status ask_about(bp_device *device, uint32_t kind, uint64_t number, void *result, size_t bytes,
                    bp_error *error);
/* Has the peer free or close something. If that can't be sent, it does so when the host parts. */
void tell_to_drop(bp_device *device, uint32_t kind, uint32_t handle);

#endif
