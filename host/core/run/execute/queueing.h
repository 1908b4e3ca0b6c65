/* Puts stages on their devices' queues: loads, work and stores in order on the compute queue, and
 * streamed weights on the transfer queue, one stage ahead. */
#ifndef CORE_RUN_QUEUEING_H
#define CORE_RUN_QUEUEING_H

#include "executable.h"
#include "host/core/run/store/store.h"
#include "trace.h"

#define QUEUE_COUNT 2

typedef struct {
    session_devices *devices;
    const tensor_store *store;
    bp_observer observer;
    work_trace trace;

    bp_event last[MAX_DEVICES_IN_USE][QUEUE_COUNT]; /* the end of all that is queued */
    bp_event weights_arrived;                       /* for the next stage that streams */
    bp_event slot_is_free;                          /* for the one after that */
} stage_queues;

/* Starts sending the weights of the plan's first streaming stage, if it has one. */
bp_status queue_first_stream(stage_queues *queues, const graph_plan *plan, bp_error *error);
/* `memory` is the run's staging memory. With `node_ns`, this waits, and adds each node's time. */
bp_status queue_stage(stage_queues *queues, const executable *prepared, uint32_t stage_index,
                      char *memory, uint64_t *node_ns, bp_error *error);
bp_status wait_for_event(stage_queues *queues, uint32_t device, bp_event event, bp_error *error);

/* Waits, after a failure, until every device is idle. A loss meanwhile outweighs `failure`. */
bp_status drain_queues(stage_queues *queues, bp_status failure, bp_error *error);
/* Call it when all queued work has ended. It reports the trace. */
void reset_queues(stage_queues *queues);

#endif
