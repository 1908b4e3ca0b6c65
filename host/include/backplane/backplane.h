/* libbackplane: loads plugins, and runs tensor graphs across their devices.
 *
 * A host outlives its sessions, and a session its graphs. Threads may share a host; a session and
 * its graphs belong to one thread at a time. Every `error` may be null, and so may the argument of
 * every close or destroy function. Set `size` in the structs that you pass, and zero what you don't
 * use: a flag or a field of a later version gives BP_UNSUPPORTED. Structs that come back by pointer
 * belong to the library, and may grow at the end.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_BACKPLANE_H
#define BACKPLANE_BACKPLANE_H

#include "plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

BP_EXPORT const char *bp_version(void);
/* Lower-case names. A GGUF type that Backplane can't compute has one too. Null if unknown. */
BP_EXPORT const char *bp_type_name(uint32_t type);
BP_EXPORT const char *bp_op_name(uint32_t op);
/* 0 if there is no such op. */
BP_EXPORT uint32_t bp_op_by_name(const char *name);

/* The host: settings, plugins and devices ---------------------------------------------------- */

typedef struct bp_host bp_host;

enum {
    /* Open even if host.require or host.devices can't be met; bp_host_status then says why. */
    BP_HOST_DIAGNOSE = 1,
    /* Load each plugin in a forked child first, and leave out one that crashes or hangs there. Use
     * it only while the process has one thread. */
    BP_HOST_PROBE = 2,
    /* Ignore `isolate`, as a worker process must. */
    BP_HOST_IN_PLACE = 4
};

typedef struct bp_host_options {
    uint32_t size;
    uint32_t flags;
    /* Read instead of the system's and the user's files. The default is $BACKPLANE_CONFIG. */
    const char *config_file;
    /* "section.key=value" strings that override the files, ended by a null. */
    const char *const *settings;
    /* Called from any thread. Without it the library is silent. */
    void (*log)(void *user, uint32_t level, const char *message);
    void *user;
} bp_host_options;

/* `options` may be null. */
BP_EXPORT bp_status bp_host_open(const bp_host_options *options, bp_host **host, bp_error *error);
BP_EXPORT void bp_host_close(bp_host *host);
BP_EXPORT bp_status bp_host_status(const bp_host *host, bp_error *error);

enum { BP_FILE_LOADED = 0, BP_FILE_SKIPPED = 1, BP_FILE_FAILED = 2 };

typedef struct bp_file_report {
    const char *path;
    const char *name; /* of the plugin; empty for a settings file or a folder */
    const char *reason;
    uint32_t status;
} bp_file_report;

typedef struct bp_device_report {
    const char *name; /* as in "cuda:0" */
    const char *plugin;
    const char *reason; /* why it is or isn't used */
    const bp_device_info *info;
    uint32_t preference; /* its place among the devices in use, from 1; 0 if it isn't used */
} bp_device_report;

typedef struct bp_setting_report {
    const char *section;
    const char *key;
    const char *value;
    const char *origin; /* "default", "FILE:LINE" or "--set" */
    const char *help;
} bp_setting_report;

/* Each returns null past the last entry. Entries last as long as the host. */
BP_EXPORT const bp_file_report *bp_host_config_file(const bp_host *host, uint32_t index);
BP_EXPORT const bp_file_report *bp_host_plugin(const bp_host *host, uint32_t index);
BP_EXPORT const bp_device_report *bp_host_device(const bp_host *host, uint32_t index);
BP_EXPORT const bp_setting_report *bp_host_setting(const bp_host *host, uint32_t index);

/* Opens a device for direct calls, as conformance tests need. The caller keeps to plugin.h's
 * rules, runs no session on the device meanwhile, and ends with bp_host_release_device. Slots that
 * an older plugin lacks are null. */
BP_EXPORT bp_status bp_host_acquire_device(bp_host *host, uint32_t index, const bp_plugin **table,
                                           bp_device **device, bp_error *error);
BP_EXPORT void bp_host_release_device(bp_host *host, uint32_t index);

/* Serves this host's devices until the host that uses them closes, as an MPI rank other than 0
 * must. BP_NOT_FOUND, at once, if there is no such host. */
BP_EXPORT bp_status bp_host_serve(bp_host *host, bp_error *error);
/* For a program that serves them in some other way. */
BP_EXPORT const bp_offer *bp_host_offer(const bp_host *host);

/* Sessions: the weights, state, plans and scratch that graphs share -------------------------- */

typedef struct bp_session bp_session;
typedef struct bp_graph bp_graph;
/* A weight or state of a session, and a tensor of a graph. 0 is none. */
typedef uint32_t bp_resource;
typedef uint32_t bp_value;

typedef struct bp_shape {
    int64_t dim[BP_RANK];
} bp_shape;

static inline bp_shape bp_shape4(int64_t a, int64_t b, int64_t c, int64_t d) {
    bp_shape shape = {{a, b, c, d}};
    return shape;
}
static inline bp_shape bp_shape3(int64_t b, int64_t c, int64_t d) {
    return bp_shape4(1, b, c, d);
}
static inline bp_shape bp_shape2(int64_t c, int64_t d) {
    return bp_shape4(1, 1, c, d);
}
static inline bp_shape bp_shape1(int64_t d) {
    return bp_shape4(1, 1, 1, d);
}

/* Where a weight's bytes are, for as long as the session lives. Give either or both: a device may
 * use `data` in place, and copies prefer `read`, which keeps a mapped file out of resident memory.
 */
typedef struct bp_source {
    uint32_t size;
    uint32_t reserved;
    const void *data;
    bp_status (*read)(void *user, uint64_t offset, uint64_t bytes, void *target, bp_error *error);
    void *user;
    /* Optional: says that a device has stopped using `data`, which must still stay readable. */
    void (*page_out)(void *user);
} bp_source;

/* With a null host it has no devices: its graphs can be built and inspected, but not run. */
BP_EXPORT bp_status bp_session_create(bp_host *host, bp_session **session, bp_error *error);
BP_EXPORT void bp_session_destroy(bp_session *session);

/* Neither takes device memory until a graph that uses it is placed. State starts as zeros. */
BP_EXPORT bp_status bp_session_add_weight(bp_session *session, const char *name, uint32_t type,
                                          bp_shape shape, const bp_source *source,
                                          bp_resource *weight, bp_error *error);
BP_EXPORT bp_status bp_session_add_state(bp_session *session, const char *name, uint32_t type,
                                         bp_shape shape, bp_resource *state, bp_error *error);

/* Copies bytes of placed state. A null source writes zeros. */
BP_EXPORT bp_status bp_session_write_state(bp_session *session, bp_resource state, uint64_t offset,
                                           uint64_t bytes, const void *source, bp_error *error);
BP_EXPORT bp_status bp_session_read_state(bp_session *session, bp_resource state, uint64_t offset,
                                          uint64_t bytes, void *target, bp_error *error);

/* Makes all of it zeros again. */
BP_EXPORT bp_status bp_session_clear_state(bp_session *session, bp_resource state, bp_error *error);

/* Chooses devices that suit all of these graphs, loads their weights and sets their scratch aside.
 * Pass the largest graph of each kind that you will run. Without this call, each graph is placed
 * when it first runs. A failure leaves the session as it was. */
BP_EXPORT bp_status bp_session_place(bp_session *session, bp_graph *const *graphs, uint32_t count,
                                     bp_error *error);

/* A session may start on weights where they are mapped, though a copy would be faster: one that is
 * packed, or pinned for streaming. This makes such copies until `budget_ns` has passed, and counts
 * those still to make. A weight that fails stays as it was, and isn't tried again. Graphs are then
 * planned anew when they next run. */
BP_EXPORT bp_status bp_session_pack(bp_session *session, uint64_t budget_ns, uint32_t *remaining,
                                    bp_error *error);

/* When a call returns BP_DEVICE_LOST, the session has let that device go, and has turned to the
 * card's next route if there is one. Repeat the call, or first place your graphs again: weights are
 * read anew, and state that was on the device starts as zeros. With no device left, or under
 * host.strict, calls fail with BP_FAILED instead.
 *
 * Whether the latest loss took this state. */
BP_EXPORT int bp_session_lost_state(const bp_session *session, bp_resource state);

/* Makes the load or run in progress, or else the next one, return BP_CANCELLED. Any thread or
 * signal handler may call it. */
BP_EXPORT void bp_session_cancel(bp_session *session);
/* Takes back a request that no call has yet acted on. */
BP_EXPORT void bp_session_clear_cancel(bp_session *session);

typedef struct bp_usage {
    const char *device;
    uint64_t weight_bytes;
    uint64_t state_bytes;
    uint64_t scratch_bytes; /* with what crosses between devices, and the ring for streaming */
    uint64_t nodes_run;
    uint64_t budget_bytes;
} bp_usage;

/* One entry for each of the session's devices, in order of preference; null past the last. A route
 * that is kept in reserve, or was lost, has a budget of 0. */
BP_EXPORT const bp_usage *bp_session_usage(const bp_session *session, uint32_t index);

/* Graphs ------------------------------------------------------------------------------------- */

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

/* Looking inside ------------------------------------------------------------------------------ */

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

/* Views and ops ------------------------------------------------------------------------------ */

/* Views cost nothing. Axes count from 0 (outermost) to 3. */

/* Strides and offset are in bytes; the view must stay within the tensor that owns the bytes. */
BP_EXPORT bp_value bp_view(bp_graph *graph, bp_value x, bp_shape shape, bp_shape strides,
                           uint64_t offset);
/* Fails if `x`'s strides can't express the new shape; bp_copy first. */
BP_EXPORT bp_value bp_reshape(bp_graph *graph, bp_value x, bp_shape shape);
BP_EXPORT bp_value bp_transpose(bp_graph *graph, bp_value x, uint32_t axis, uint32_t other_axis);
BP_EXPORT bp_value bp_slice(bp_graph *graph, bp_value x, uint32_t axis, int64_t start,
                            int64_t count);

/* Ops; see docs/ops.md. Pass 0 for an optional input that is absent. */

/* Adds any op. `node->output` is 0, or the view of state that the op writes. */
BP_EXPORT bp_value bp_graph_add(bp_graph *graph, const bp_node *node, size_t node_size);

BP_EXPORT bp_value bp_matmul(bp_graph *graph, bp_value x, bp_value weight, uint32_t precision);
BP_EXPORT bp_value bp_matmul_indexed(bp_graph *graph, bp_value x, bp_value experts, bp_value ids,
                                     uint32_t precision);
BP_EXPORT bp_value bp_attention(bp_graph *graph, bp_value q, bp_value k, bp_value v,
                                bp_value sequences, bp_value mask, bp_value sinks,
                                bp_attention_params params, uint32_t precision);
/* Any op of one input and no parameters: activations, softmax, sum, mean, cumsum, argmax. */
BP_EXPORT bp_value bp_unary(bp_graph *graph, uint32_t op, bp_value x);
/* add, sub, mul, div and the gated activations. */
BP_EXPORT bp_value bp_binary(bp_graph *graph, uint32_t op, bp_value a, bp_value b);
BP_EXPORT bp_value bp_scale(bp_graph *graph, bp_value x, float factor, float bias);
BP_EXPORT bp_value bp_clamp(bp_graph *graph, bp_value x, float low, float high);
BP_EXPORT bp_value bp_rms_norm(bp_graph *graph, bp_value x, bp_value weight, float epsilon);
BP_EXPORT bp_value bp_l2_norm(bp_graph *graph, bp_value x, float epsilon);
BP_EXPORT bp_value bp_layer_norm(bp_graph *graph, bp_value x, bp_value weight, bp_value bias,
                                 float epsilon);
BP_EXPORT bp_value bp_top_k(bp_graph *graph, bp_value x, uint32_t count);
BP_EXPORT bp_value bp_argsort(bp_graph *graph, bp_value x, uint32_t descending);
BP_EXPORT bp_value bp_weighted_sum(bp_graph *graph, bp_value x, bp_value weights, bp_value addend);
/* A position_scale or magnitude of 0 means 1. */
BP_EXPORT bp_value bp_rope(bp_graph *graph, bp_value x, bp_value positions, bp_value factors,
                           bp_rope_params params);
BP_EXPORT bp_value bp_copy(bp_graph *graph, bp_value x, uint32_t type);
/* These two write a view of state, and return it. */
BP_EXPORT bp_value bp_copy_to(bp_graph *graph, bp_value state, bp_value x);
BP_EXPORT bp_value bp_set_rows(bp_graph *graph, bp_value state, bp_value rows, bp_value ids);
BP_EXPORT bp_value bp_get_rows(bp_graph *graph, bp_value table, bp_value ids);
BP_EXPORT bp_value bp_concat(bp_graph *graph, bp_value a, bp_value b, uint32_t axis);
BP_EXPORT bp_value bp_pad(bp_graph *graph, bp_value x, bp_pad_params params);
BP_EXPORT bp_value bp_ssm_conv(bp_graph *graph, bp_value x, bp_value weight, bp_value bias);
BP_EXPORT bp_value bp_ssm_scan(bp_graph *graph, bp_value state, bp_value x, bp_value dt, bp_value a,
                               bp_value b, bp_value c, bp_value slots);
/* im2col, max pool or average pool. A stride or dilation of 0 means 1. */
BP_EXPORT bp_value bp_window(bp_graph *graph, uint32_t op, bp_value x, bp_window_params params);

#ifdef __cplusplus
}
#endif
#endif
