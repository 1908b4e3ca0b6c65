/* Sessions: the weights, state, plans and scratch that graphs share. Programs include
 * <backplane/backplane.h>. SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_CORE_SESSION_H
#define BACKPLANE_CORE_SESSION_H

#include "host.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#ifdef __cplusplus
}
#endif
#endif
