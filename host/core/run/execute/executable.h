/* An executable is a plan whose stages their plugins have prepared. */
#ifndef CORE_RUN_EXECUTABLE_H
#define CORE_RUN_EXECUTABLE_H

#include "host/core/plan/stages/graph_plan.h"
#include "host/core/run/devices/devices.h"

typedef struct {
    bp_plan *handle;
    uint64_t private_bytes; /* charged to its device */
} prepared_stage;

typedef struct {
    const graph_plan *plan; /* must outlive this */
    prepared_stage *stages;
    uint32_t prepared_count; /* after a failure, the index of the stage that failed */
    bp_binding *bindings;    /* room for those of any one stage */
} executable;

/* The caller holds the host's lock on budgets. BP_UNSUPPORTED means that a device refused a stage.
 * If a plugin asks for more scratch than in its dry run, the plan's pools are widened. Releasing
 * the executable is safe even if this fails. */
bp_status prepare_executable(session_devices *devices, graph_plan *plan, executable *prepared,
                             bp_error *error);
/* Leaves it zeroed. */
void release_executable(session_devices *devices, executable *prepared);

#endif
