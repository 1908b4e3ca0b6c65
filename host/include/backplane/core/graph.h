/* Graphs. Programs include <backplane/backplane.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_CORE_GRAPH_H
#define BACKPLANE_CORE_GRAPH_H

#include "session.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Building needs no checks along the way: a call that fails returns 0, as do all later ones, and
 * bp_graph_status, bp_session_place and bp_graph_run report the first failure. A graph can't be
 * added to once it has been placed or run. */
BP_EXPORT bp_status bp_graph_create(bp_session *session, bp_graph **graph, bp_error *error);
BP_EXPORT void bp_graph_destroy(bp_graph *graph);
BP_EXPORT bp_status bp_graph_status(const bp_graph *graph, bp_error *error);

BP_EXPORT bp_value bp_graph_input(bp_graph *graph, uint32_t type, bp_shape shape);
BP_EXPORT bp_value bp_graph_use(bp_graph *graph, bp_resource resource);
/* Keeps a value for bp_graph_result. Pass on the value that this returns, which is a contiguous
 * copy if `value` wasn't the direct result of an op. */
BP_EXPORT bp_value bp_graph_output(bp_graph *graph, bp_value value);
/* All zeros for a value that doesn't exist. */
BP_EXPORT bp_shape bp_graph_shape(const bp_graph *graph, bp_value value);
/* The whole graph, until it next changes. A value is an index into its tensors. The slot of a
 * weight or state is its bp_resource, and scratch isn't laid out. */
BP_EXPORT const bp_partition *bp_graph_contents(const bp_graph *graph);

/* Every run reads the input from `data`, which must hold exactly its bytes and stay valid. */
BP_EXPORT bp_status bp_graph_bind(bp_graph *graph, bp_value input, const void *data, uint64_t bytes,
                                  bp_error *error);
/* Returns when the results are ready. Graphs that are alike share one cached plan, and a run from
 * the cache allocates nothing. After a failure, what the graph writes to state is undefined. */
BP_EXPORT bp_status bp_graph_run(bp_graph *graph, bp_error *error);
/* The same for a run whose results aren't wanted. It returns once the inputs may change, so that
 * runs of one graph can be on different devices at once. The next call that uses a device waits for
 * it, and may report its failure. */
BP_EXPORT bp_status bp_graph_submit(bp_graph *graph, bp_error *error);
/* Runs more slowly, and adds each node's time to `node_ns`, which has an entry for each node. */
BP_EXPORT bp_status bp_graph_profile(bp_graph *graph, uint64_t *node_ns, bp_error *error);
/* Valid until the session next places or runs a graph. Null unless this graph ran last, and well.
 */
BP_EXPORT const void *bp_graph_result(const bp_graph *graph, bp_value output);

typedef struct bp_partition_report {
    const char *device;
    const char *reason;
    uint32_t first_node;
    uint32_t node_count;
    uint64_t bytes_in, bytes_out; /* of values, from and to the host, at each run */
    uint64_t streamed_bytes;      /* of weights, likewise */
    uint64_t estimated_ns;        /* from the devices' rough rates, with caches half full */
} bp_partition_report;

/* How a placed graph was cut. Null past the last; valid as long as a result is. */
BP_EXPORT const bp_partition_report *bp_graph_partition(const bp_graph *graph, uint32_t index);

#ifdef __cplusplus
}
#endif
#endif
