/* Times each piece of queued work for an observer. Devices have no clocks of their own here, so
 * work ends when the host first sees it complete. */
#ifndef CORE_RUN_TRACE_H
#define CORE_RUN_TRACE_H

#include "host/core/plan/stages/graph_plan.h"
#include "host/core/run/devices/devices.h"

typedef struct {
    bp_span span; /* starts when it was queued; its end is 0 until that is seen */
    uint32_t device;
    bp_event done, after;
} traced_work;

typedef struct {
    traced_work *work;
    size_t count, capacity;
    size_t first_unfinished;
} work_trace;

/* Adds work that was just queued for a stage. */
bp_status trace_work(work_trace *trace, const session_devices *devices, const stage *part,
                     traced_work work, bp_error *error);
/* Waits for an event, and meanwhile notes when any other work ends. */
bp_status traced_wait(work_trace *trace, const session_devices *devices, uint32_t device,
                      bp_event event, bp_error *error);
/* Shows the observer all that has ended, and empties the trace. */
void report_trace(work_trace *trace, const bp_observer *observer);

#endif
