/* Looking inside a session: previews of plans, and observers of runs. Programs include
 * <backplane/backplane.h>. The rules on threads and errors are those of session.h.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_CORE_INSPECT_H
#define BACKPLANE_CORE_INSPECT_H

#include "graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What bp_session_place would do with some graphs, as it would be after bp_session_pack. A preview
 * never changes, so any thread may read it. */
typedef struct bp_preview bp_preview;

/* Makes a preview, without compiling, allocating on a device or reading a weight. You destroy it
 * before the session; the graphs may go first. It fails where planning for bp_session_place would,
 * and *preview is then null. */
BP_EXPORT bp_status bp_session_preview(bp_session *session, bp_graph *const *graphs, uint32_t count,
                                       bp_preview **preview, bp_error *error);
BP_EXPORT void bp_preview_destroy(bp_preview *preview);

/* What the next three return belongs to the preview. Each gives null past the last entry. `graph`
 * is a place in the `graphs` that were previewed. */

/* What each device would hold, in the order of bp_session_usage. */
BP_EXPORT const bp_usage *bp_preview_usage(const bp_preview *preview, uint32_t index);
/* A graph's nodes and tensors, as from bp_graph_contents. */
BP_EXPORT const bp_partition *bp_preview_graph(const bp_preview *preview, uint32_t graph);
/* How a graph would be cut, as from bp_graph_partition. */
BP_EXPORT const bp_partition_report *bp_preview_partition(const bp_preview *preview, uint32_t graph,
                                                          uint32_t index);

/* One piece of work on one of a device's queues. */
typedef struct bp_span {
    const char *device;  /* its name, as in "cuda:0" */
    const char *action;  /* "load", "stream", "compute" or "store" */
    uint32_t queue;      /* BP_QUEUE_COMPUTE or BP_QUEUE_TRANSFER */
    uint32_t first_node; /* of the partition that it serves */
    uint32_t node_count; /* likewise */
    uint32_t reserved;
    uint64_t bytes;    /* that it copies; 0 for "compute" */
    uint64_t start_ns; /* by CLOCK_MONOTONIC, as the host saw it */
    uint64_t end_ns;   /* likewise */
} bp_span;

/* What a partition read and wrote. Both arrays have an entry for each of the graph's tensors, which
 * is null or holds a base's bytes in GGUF's layout. */
typedef struct bp_partition_values {
    const bp_partition *graph;            /* the whole of it */
    const bp_partition_report *partition; /* the part that has just run */
    const void *const *before;            /* all that the partition takes from outside */
    const void *const *after;             /* its state, and the values that leave it */
} bp_partition_values;

enum { BP_OBSERVE_EACH_NODE = 1 /* cut graphs into partitions of one node */ };

/* The callbacks are optional. They are called on the thread that runs a graph, and must not run or
 * place anything. What they are given lasts only for the call. */
typedef struct bp_observer {
    uint32_t size;  /* sizeof(bp_observer) */
    uint32_t flags; /* BP_OBSERVE_* */
    /* Called for each piece of work, once all runs in flight have ended. */
    void (*span)(void *user, const bp_span *span);
    /* Called after each partition. It makes runs slow. A failure ends the run. */
    bp_status (*values)(void *user, const bp_partition_values *values, bp_error *error);
    /* Passed to both. */
    void *user;
} bp_observer;

/* Copies the observer, which replaces the last one; null stops observing. It first waits for runs
 * in flight, and takes effect even if it reports their failure. A change of flags has graphs
 * planned anew. BP_UNSUPPORTED for an unknown flag. */
BP_EXPORT bp_status bp_session_observe(bp_session *session, const bp_observer *observer,
                                       bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
