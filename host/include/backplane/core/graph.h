/* Graphs. A graph lists nodes over inputs, weights and state; nodes.h adds the nodes. Programs
 * include <backplane/backplane.h>.
 *
 * Building needs no checks along the way. A call that fails returns the value 0, as do all later
 * ones, and bp_graph_status, bp_session_place and bp_graph_run report the first failure. A graph
 * can't be added to once it has been placed or run.
 *
 * Threads: a graph belongs to the thread that is using its session.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_CORE_GRAPH_H
#define BACKPLANE_CORE_GRAPH_H

#include "session.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Makes an empty graph, which you destroy before its session. It fails only for lack of memory, and
 * *graph is then null. */
BP_EXPORT bp_status bp_graph_create(bp_session *session, bp_graph **graph, bp_error *error);

/* Frees a graph, and ends its results. Its plan stays in the session's cache, for any like graph.
 */
BP_EXPORT void bp_graph_destroy(bp_graph *graph);

/* The first failure in building the graph, or BP_OK. */
BP_EXPORT bp_status bp_graph_status(const bp_graph *graph, bp_error *error);

/* Adds a contiguous tensor whose bytes you give at each run, through bp_graph_bind. */
BP_EXPORT bp_value bp_graph_input(bp_graph *graph, uint32_t type, bp_shape shape);

/* The value for one of the session's weights or states. Asking twice gives the same value. */
BP_EXPORT bp_value bp_graph_use(bp_graph *graph, bp_resource id);

/* Keeps a value for bp_graph_result. Pass on the value that this returns, which is a contiguous
 * copy if `value` wasn't the direct result of an op. */
BP_EXPORT bp_value bp_graph_output(bp_graph *graph, bp_value value);

/* A value's shape; all zeros for a value that doesn't exist. */
BP_EXPORT bp_shape bp_graph_shape(const bp_graph *graph, bp_value value);

/* The whole graph, valid until it next changes. A value is an index into its tensors. The slot of a
 * weight or state is its bp_resource, and scratch isn't laid out. */
BP_EXPORT const bp_partition *bp_graph_contents(const bp_graph *graph);

/* Has every run read an input from `data`, which stays yours, and must stay valid until you bind
 * other memory. BP_INVALID unless `input` is an input of exactly `bytes`. */
BP_EXPORT bp_status bp_graph_bind(bp_graph *graph, bp_value input, const void *data, uint64_t bytes,
                                  bp_error *error);

/* Runs a graph, and returns when its results are ready. A graph with no plan is placed first, and
 * may fail as bp_session_place does. Graphs that are alike share one cached plan, and a run from
 * the cache allocates nothing.
 *
 * BP_INVALID if an input isn't bound, or is bound to an earlier result. After a failure, what the
 * graph writes to state is undefined. */
BP_EXPORT bp_status bp_graph_run(bp_graph *graph, bp_error *error);

/* The same for a run whose results aren't wanted. It returns once the inputs may change, so that
 * runs of one graph can be on different devices at once. The next call that uses a device waits for
 * it, and may report its failure. */
BP_EXPORT bp_status bp_graph_submit(bp_graph *graph, bp_error *error);

/* Runs like bp_graph_run, but more slowly, and adds each node's time to `node_ns`, which has an
 * entry for each node. Nodes that a plugin fuses, or can't time apart, are charged to one of them.
 */
BP_EXPORT bp_status bp_graph_profile(bp_graph *graph, uint64_t *node_ns, bp_error *error);

/* The bytes of an output. They belong to the session, and are valid until it next places, packs or
 * runs anything. Null unless `output` is an output, and this graph ran last and without failing. */
BP_EXPORT const void *bp_graph_result(const bp_graph *graph, bp_value output);

/* A partition is a row of a graph's nodes that one device runs together. */
typedef struct bp_partition_report {
    const char *device;      /* its name, as in "cuda:0" */
    const char *reason;      /* why the nodes are there, in words */
    uint32_t first_node;     /* its index in the graph */
    uint32_t node_count;     /* at least 1 */
    uint64_t bytes_in;       /* of values, from the host, at each run */
    uint64_t bytes_out;      /* likewise to the host */
    uint64_t streamed_bytes; /* of weights, from the host, at each run */
    uint64_t estimated_ns;   /* from the devices' rough rates, with caches half full */
} bp_partition_report;

/* How a placed graph was cut, in order. Null past the last, or if the graph has no plan now. A
 * report belongs to the session, and is valid as long as a result would be. */
BP_EXPORT const bp_partition_report *bp_graph_partition(const bp_graph *graph, uint32_t index);

#ifdef __cplusplus
}
#endif
#endif
