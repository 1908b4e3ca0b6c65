/* Sessions. A session holds weights and state on a host's devices, and the plans and scratch memory
 * that its graphs share. Programs include <backplane/backplane.h>.
 *
 * Threads: a session and its graphs belong to one thread at a time, except where a function says
 * otherwise. Sessions of one host may be used on different threads at once. They share its memory
 * budgets, and take turns to plan, so that no two count on the same room. They also share the
 * weights that have an identity (see bp_source).
 *
 * Errors: any call here or in graph.h that uses a device may also give
 * - BP_CANCELLED, after bp_session_cancel;
 * - BP_DEVICE_LOST, as bp_session_lost_state explains;
 * - BP_OUT_OF_MEMORY, BP_FAILED, or whatever else a plugin or a weight's source gave.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_CORE_SESSION_H
#define BACKPLANE_CORE_SESSION_H

#include "host.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bp_session bp_session;
typedef struct bp_graph bp_graph;

/* A weight or a state of a session. They are numbered from 1 as they are added; 0 is none. */
typedef uint32_t bp_resource;
/* A tensor of a graph. 0 is none. */
typedef uint32_t bp_value;

/* A tensor's size on each axis, outermost first, so dim[3] is the length of a row. */
typedef struct bp_shape {
    int64_t dim[BP_RANK];
} bp_shape;

/* Shapes of four axes down to one. The outer axes that are left out have size 1. */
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

/* Where a weight's bytes are, in GGUF's layout. Give `data`, `read` or both. The session copies the
 * struct, but what it points to stays yours, and must stay valid and unchanged until the weight is
 * released or the session destroyed. The callbacks run on the thread that is using the session, and
 * must not call it, or another session that shares the weight. */
typedef struct bp_source {
    uint32_t size;     /* sizeof(bp_source) */
    uint32_t reserved; /* 0 */
    /* All of the bytes. A device may use them in place. */
    const void *data;
    /* Copies some of the bytes to `target`. Copies prefer this to `data`, which keeps a mapped file
     * out of resident memory. Its failure becomes that of the call in progress. */
    bp_status (*read)(void *user, uint64_t offset, uint64_t bytes, void *target, bp_error *error);
    /* Passed to both callbacks. */
    void *user;
    /* Optional: says that a device has stopped using `data`, which must still stay readable. */
    void (*page_out)(void *user);
    /* Optional, since 1.1: the weight's identity. Weights with the same owner, key, type and shape
     * must have the same bytes, and a host's sessions then hold one copy of them between them. It
     * is charged to the budget once, and freed with its last user. A later session's graphs run
     * where the copies are.
     *
     * `owner` is any address that stands for the weights' origin, such as your open model, and is
     * never read. Don't let it stand for another while a session has such a weight. Null shares
     * nothing. */
    const void *owner;
    uint64_t key; /* tells one owner's weights apart */
} bp_source;

/* Opens the host's devices for a new session, which you destroy before closing the host. With a
 * null host it has no devices: its graphs can be built and inspected, but not run.
 *
 * A device that fails to open is left out with a warning, unless host.devices, host.require or
 * host.strict demands it. After a failure *session is null. */
BP_EXPORT bp_status bp_session_create(bp_host *host, bp_session **session, bp_error *error);

/* Waits for any run in flight, and frees all that the session holds. Destroy its graphs and
 * previews first. */
BP_EXPORT void bp_session_destroy(bp_session *session);

/* Adds a weight: a tensor that graphs only read. It takes no device memory until a graph that uses
 * it is placed. The name is copied; messages and [placement] use it, and it may be null.
 * BP_INVALID for an impossible type or shape, or a source with neither `data` nor `read`. */
BP_EXPORT bp_status bp_session_add_weight(bp_session *session, const char *name, uint32_t type,
                                          bp_shape shape, const bp_source *source,
                                          bp_resource *weight, bp_error *error);

/* Likewise adds a state: a tensor that graphs may write, and that lasts from run to run, such as a
 * KV cache. It starts as zeros, and stays on the one device where it is first placed. */
BP_EXPORT bp_status bp_session_add_state(bp_session *session, const char *name, uint32_t type,
                                         bp_shape shape, bp_resource *state, bp_error *error);

/* Ends a weight or state, after any run in flight, and drops the plans that use it. Graphs that use
 * it then fail with BP_INVALID, and its number isn't given out again. Resources that were placed
 * together share buffers of up to 1 GiB, weights apart from state, and a buffer's memory comes back
 * with the last resource in it.
 *
 * BP_INVALID if there is no such resource. Otherwise it takes effect, even if it reports the
 * failure of a run in flight. */
BP_EXPORT bp_status bp_session_release(bp_session *session, bp_resource id, bp_error *error);

/* The name of a weight or state, which lasts as long as the session. Null if there is no such
 * resource. */
BP_EXPORT const char *bp_session_resource_name(const bp_session *session, bp_resource id);

/* These copy bytes to and from a state, after any run in flight, and return when that is done. A
 * null source writes zeros. BP_INVALID if the resource isn't a state, hasn't been placed yet, or
 * doesn't hold the range. */
BP_EXPORT bp_status bp_session_write_state(bp_session *session, bp_resource state, uint64_t offset,
                                           uint64_t bytes, const void *source, bp_error *error);
BP_EXPORT bp_status bp_session_read_state(bp_session *session, bp_resource state, uint64_t offset,
                                          uint64_t bytes, void *target, bp_error *error);

/* Makes a whole state zeros again, whether or not it has been placed. BP_INVALID if the resource
 * isn't a state. */
BP_EXPORT bp_status bp_session_clear_state(bp_session *session, bp_resource state, bp_error *error);

/* Chooses devices that suit all of these graphs, loads their weights and sets their scratch aside.
 * Pass the largest graph of each kind that you will run. Without this call, each graph is placed
 * when it first runs. The graphs stay yours.
 *
 * BP_OUT_OF_MEMORY if they don't fit; BP_UNSUPPORTED if no device can run a node, or host.strict
 * forbids moving one; BP_INVALID for an empty graph, another session's, or a pattern of [placement]
 * that matches nothing. A failure leaves the weights and state as they were. */
BP_EXPORT bp_status bp_session_place(bp_session *session, bp_graph *const *graphs, uint32_t count,
                                     bp_error *error);

/* A session may start on weights where they are mapped, though a copy would be faster: one that is
 * packed, or pinned for streaming. This makes such copies until `budget_ns` has passed, and sets
 * *remaining to the number still to make, even after a failure. A budget of 0 only counts. A weight
 * that fails stays as it was, and isn't tried again. A copy of a shared weight is made once, by the
 * first session to reach it, and the others take it up when they next run.
 *
 * The first call with a budget may move nodes to the device that their weights will stream to, and
 * so change their rounding. How many copies have been made never does. */
BP_EXPORT bp_status bp_session_pack(bp_session *session, uint64_t budget_ns, uint32_t *remaining,
                                    bp_error *error);

/* Nonzero if the latest loss of a device took this state with it.
 *
 * When a call returns BP_DEVICE_LOST, the session has let that device go, and has turned to the
 * card's next route if there is one. Repeat the call, or first place your graphs again: weights are
 * read anew, and state that was on the device starts as zeros. With no device left, or under
 * host.strict, calls fail with BP_FAILED instead. */
BP_EXPORT int bp_session_lost_state(const bp_session *session, bp_resource state);

/* Makes the load or run in progress, or else the next one, return BP_CANCELLED. Any thread or
 * signal handler may call it. */
BP_EXPORT void bp_session_cancel(bp_session *session);

/* Takes back a request to cancel that no call has yet acted on. Any thread may call it. */
BP_EXPORT void bp_session_clear_cancel(bp_session *session);

/* What a session holds on one device. */
typedef struct bp_usage {
    const char *device;     /* its name, as in "cuda:0" */
    uint64_t weight_bytes;  /* with those that it reads in place, or shares with other sessions */
    uint64_t state_bytes;   /* such as the KV cache */
    uint64_t scratch_bytes; /* with what crosses between devices, and the ring for streaming */
    uint64_t nodes_run;     /* since the session began */
    /* What all of the host's sessions together may take there. It is 0 for a route that is kept in
     * reserve, or was lost. */
    uint64_t budget_bytes;
} bp_usage;

/* One entry for each of the session's devices, in the host's order; null past the last. An entry
 * lasts as long as the session, which keeps it up to date. */
BP_EXPORT const bp_usage *bp_session_usage(const bp_session *session, uint32_t index);

#ifdef __cplusplus
}
#endif
#endif
