/* What this folder offers: the executor, which takes a prepared plan (executable.h) and runs it.
 *
 * The stages of a leg, which all lie on one device, are queued together, and the host waits once,
 * for the last of them. Several runs of one plan may be in flight, each a leg behind the one
 * before. */
#ifndef CORE_RUN_EXECUTOR_H
#define CORE_RUN_EXECUTOR_H

#include "queueing.h"

#define MOST_LANES MOST_OVERLAPPING_LEGS

/* One run in flight. */
typedef struct {
    staging memory;
    uint32_t next_stage;
    bp_event leg_end;
} lane;

typedef struct {
    stage_queues queues;
    lane lanes[MOST_LANES]; /* a ring */
    uint32_t oldest_lane, busy_lanes;
    const executable *running; /* null when idle */
    const char *results;       /* the staging memory of the latest run */
} executor;

void init_executor(executor *runner, session_devices *devices, const tensor_store *store);
/* It must be idle for both. The first frees only staging memory, which later runs take again. */
void free_lanes(executor *runner);
void free_executor(executor *runner);

/* The executor must be idle, unless it is running the same executable. `inputs` has each input's
 * bytes, by slot. After a failure of any of these three, no device is still at work. */

/* Returns when the results are ready. With `node_ns`, it must be idle, and adds each node's time.
 */
bp_status execute_plan(executor *runner, const executable *prepared, const void *const *inputs,
                       uint64_t *node_ns, bp_error *error);
/* May return as soon as the inputs are copied. */
bp_status submit_plan(executor *runner, const executable *prepared, const void *const *inputs,
                      bp_error *error);
/* Waits for every run in flight. */
bp_status finish_runs(executor *runner, bp_error *error);

/* Whether an address is in staging memory, as results are. */
bool is_staged(const executor *runner, const void *address);

#endif
