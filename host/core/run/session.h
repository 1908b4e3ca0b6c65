/* What this folder offers: the public calls on sessions and graphs. Its own files only check
 * arguments and join four parts, none of which knows of a session:
 *
 *   devices/   the devices that are open, and memory on them
 *   store/     weights and state
 *   execute/   the executor, which runs a plan
 *   place/     asks the planner for plans, carries them out, and caches them */
#ifndef CORE_RUN_SESSION_H
#define CORE_RUN_SESSION_H

#include "devices/devices.h"
#include "execute/executor.h"
#include "place/placer.h"
#include "store/store.h"

struct bp_session {
    session_devices devices;
    tensor_store store;
    executor runner;
    placer plans;

    const bp_graph *results_of; /* the graph that ran last, if it ran well */
    bp_error end;               /* why the session can't go on; empty while it can */
};

/* A public call that uses devices starts with this, which waits for runs in flight. */
bp_status begin_call(bp_session *session, bp_error *error);
/* It passes its outcome through this, which uses up a request to cancel, and recovers from the loss
 * of a device. */
bp_status end_call(bp_session *session, bp_status status, bp_error *error);

/* Moves on to the faster copies that the host's other sessions have made of shared weights. No run
 * may be in flight. */
void catch_up_on_copies(bp_session *session);

#endif
