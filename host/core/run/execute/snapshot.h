/* Copies what a stage reads and writes to the host, for an observer. */
#ifndef CORE_RUN_SNAPSHOT_H
#define CORE_RUN_SNAPSHOT_H

#include "host/core/run/store/store.h"

typedef struct {
    const tensor_store *store;
    const graph_plan *plan;
    const stage *part;
    const void **before, **after; /* by the graph's tensor */
    void **owned;                 /* those of their entries that were allocated */
    uint32_t owned_count;
} snapshot;

/* Call it after the stage's loads are queued. Freeing the snapshot is safe even if this fails. */
bp_status begin_snapshot(snapshot *values, const tensor_store *store, const graph_plan *plan,
                         const stage *part, bp_error *error);
/* Call it after the stage's work is queued. It shows the observer both halves. */
bp_status show_snapshot(snapshot *values, const bp_observer *observer, bp_error *error);
void free_snapshot(snapshot *values);

#endif
