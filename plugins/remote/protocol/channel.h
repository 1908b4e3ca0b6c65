/* A transport, which carries whole frames in order. */
#ifndef REMOTE_CHANNEL_H
#define REMOTE_CHANNEL_H

#include "wire.h"

#define SECOND_NS ((uint64_t)1000000000)

/* A transport's own struct starts with this. After any failure but BP_PENDING it is dead. */
typedef struct channel channel;
struct channel {
    bp_status (*send)(channel *self, const frame *out, bp_error *error);
    /* BP_PENDING if no frame starts in time. */
    bp_status (*receive)(channel *self, frame *in, uint64_t timeout_ns, bp_error *error);
    /* For the host: ends the other side after a failure, and adds what it knows to the message.
     * Returns the status that every later call gives. */
    bp_status (*abandon)(channel *self, bp_error *error);
    uint64_t patience_ns; /* how long the other side may stall */
};

#endif
