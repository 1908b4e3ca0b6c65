/* What this folder offers: a session's devices, with their buffers (buffers.h), the host memory
 * that they copy through (staging.h), and the copies of weights that sessions share (copies.h).
 *
 * A session has an entry for each route that the host chose, in the host's order. Of the routes to
 * one card only one is open; the others wait for it to fail. */
#ifndef CORE_RUN_DEVICES_H
#define CORE_RUN_DEVICES_H

#include "host/core/load/host.h"
#include "host/core/plan/facts/device_set.h"
#include "host/core/plan/facts/pools.h"

/* An allocation that the budget allowed, but the device refused. */
typedef struct {
    uint64_t held;  /* by all sessions, at the time */
    uint64_t asked; /* 0 if there was none */
} memory_shortage;

typedef struct {
    host_device *shared; /* with the host's other sessions */
    const bp_plugin *table;
    uint64_t alignment;

    /* Null where the plugin lacks them. */
    const bp_import_extension *import;
    const bp_pin_extension *pin;
    const bp_cancel_extension *cancel;
    const bp_timing_extension *timing;

    pool_sizes pools;
    bp_binding pool_buffers[POOL_COUNT][BP_MAX_SCRATCH_BUFFERS];
    memory_shortage shortage;
    bp_usage usage;
    uint32_t restarts; /* of its worker process */
} session_device;

typedef struct {
    bp_host *host;
    session_device *all;
    uint32_t count;
    device_set open;
    uint32_t cancelled; /* atomic; nonzero asks work on these devices to stop */
} session_devices;

/* With a null host the list is empty. Closing it is safe even if this fails. */
bp_status open_devices(session_devices *devices, bp_host *host, bp_error *error);
/* The session must hold nothing on the devices that it closes. */
void close_devices(session_devices *devices);
void close_device(session_devices *devices, uint32_t device);

device_set lost_devices(const session_devices *devices);
/* A worker process takes all its devices with it, but a loss shows only in a call. This makes one.
 */
void call_isolated_devices(const session_devices *devices);
/* Whether the settings forbid going on without it. */
bool is_indispensable(const session_devices *devices, uint32_t device);
/* For a lost device that is closed. Opens it again in a new worker process, if it is isolated; or
 * else opens another route to its card, if there is one that works. */
void replace_device(session_devices *devices, uint32_t device);

bp_status check_cancelled(const session_devices *devices, bp_error *error);

#endif
