/* Looking inside. Programs include <backplane/backplane.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_CORE_INSPECT_H
#define BACKPLANE_CORE_INSPECT_H

#include "graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What bp_session_place would do, found without compiling, allocating or reading a weight. It is
 * of the state after bp_session_pack. It lives no longer than its session. */
typedef struct bp_preview bp_preview;
BP_EXPORT bp_status bp_session_preview(bp_session *session, bp_graph *const *graphs, uint32_t count,
                                       bp_preview **preview, bp_error *error);
BP_EXPORT void bp_preview_destroy(bp_preview *preview);
/* Each returns null past the last entry. `graph` is a place in `graphs`. */
BP_EXPORT const bp_usage *bp_preview_usage(const bp_preview *preview, uint32_t index);
BP_EXPORT const bp_partition_report *bp_preview_partition(const bp_preview *preview, uint32_t graph,
                                                          uint32_t index);

/* Work on one of a device's queues, timed by CLOCK_MONOTONIC as the host saw it. */
typedef struct bp_span {
    const char *device;
    const char *action; /* "load", "stream", "compute" or "store" */
    uint32_t queue;
    uint32_t first_node, node_count; /* of its partition */
    uint32_t reserved;
    uint64_t bytes;
    uint64_t start_ns, end_ns;
} bp_span;

/* What a partition read and wrote. Both arrays have an entry for each of the graph's tensors, which
 * is null or holds a base's bytes in GGUF's layout: in `before` for all that the partition takes
 * from outside, and in `after` for its state and for the values that leave it. */
typedef struct bp_partition_values {
    const bp_partition *graph;
    const bp_partition_report *partition;
    const void *const *before;
    const void *const *after;
} bp_partition_values;

enum { BP_OBSERVE_EACH_NODE = 1 /* cut graphs into partitions of one node */ };

/* The callbacks are optional, and are called on the thread that runs a graph. */
typedef struct bp_observer {
    uint32_t size;
    uint32_t flags;
    void (*span)(void *user, const bp_span *span);
    /* Makes runs slow. A failure ends the run. */
    bp_status (*values)(void *user, const bp_partition_values *values, bp_error *error);
    void *user;
} bp_observer;

/* A null observer stops the last one. It takes effect even if a run in flight then fails. */
BP_EXPORT bp_status bp_session_observe(bp_session *session, const bp_observer *observer,
                                       bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
