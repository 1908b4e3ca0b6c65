/* A session's insides. A graph becomes a plan in three steps: tiers.c and assign.c give each node a
 * device, plan.c cuts and prepares the stages, and memory.c allocates and loads. placement.c drives
 * them, and executor.c runs the result. */
#ifndef CORE_SESSION_H
#define CORE_SESSION_H

#include "host/core/graph/graph.h"
#include "host/core/load/host.h"
#include "support/layout.h"

/* Of whatever the host lays out, unless a device asks for more. */
#define MIN_ALIGNMENT 256

#define BIT(device) ((uint64_t)1 << (device))
/* Runs of one plan that may be on their way at once. */
#define MOST_LANES 8
#define RING_SLOTS 2

/* Page-aligned host memory, pinned on the devices that can. */
typedef struct {
    char *memory;
    uint64_t bytes;
    uint64_t pinned_on; /* a bit for each device */
} staging;

typedef struct {
    char *name;
    bp_tensor tensor; /* contiguous; its slot is the resource's id */
    bp_source source;
    uint32_t last_residence; /* heads a list of its copies; 0 for none */
    uint64_t pinned_to;      /* the devices that [placement] allows; 0 for any */
    bool was_lost;
    /* A weight that streams is best read from a copy of the session's own. */
    bool wants_host_copy;
    staging host_copy;
    host_device *host_copy_payer;
} resource;

/* A copy of a resource on one device. State has exactly one. */
typedef struct {
    bp_resource resource;
    uint32_t device;
    uint32_t previous; /* the resource's next older copy */
    bool imported;
    bp_packing packing;  /* its size is set in every layout */
    bp_packing deferred; /* of an import that bp_session_pack may replace */
    bp_binding place;    /* no buffer until it is committed */
} residence;

typedef struct {
    uint32_t device;
    bp_buffer *buffer;
    uint64_t charged; /* against the device's budget */
} owned_buffer;

/* Buffers that all plans share, each as large as the neediest plan has asked. */
typedef struct {
    bp_binding buffers[BP_MAX_SCRATCH_BUFFERS];
    uint64_t bytes[BP_MAX_SCRATCH_BUFFERS];
} pool;

enum {
    POOL_SCRATCH,  /* within a stage */
    POOL_EXCHANGE, /* values that enter or leave a stage */
    POOL_RING,     /* weights on their way through */
    POOL_COUNT
};

typedef struct {
    host_device *shared;
    const bp_plugin *table;
    const bp_import_extension *import;
    const bp_pin_extension *pin;
    const bp_packing_extension *packing;
    const bp_cancel_extension *cancel;
    const bp_timing_extension *timing;
    uint64_t alignment;
    pool pools[POOL_COUNT];
    bp_event last[2]; /* by queue */
    bp_usage usage;
} session_device;

/* Where a stage's binding is: a residence, or else a place in a pool. */
typedef struct {
    bp_value value; /* in the graph */
    uint32_t residence;
    uint32_t pool, buffer;
    uint64_t offset;
} location;

/* A copy between the session's staging memory and the exchange pool. */
typedef struct {
    location device_side;
    uint64_t host_offset;
    uint64_t bytes;
} move;

/* One partition, prepared on its device. */
typedef struct {
    bp_partition_report report;
    char reason[200];
    uint32_t device;
    bp_plan *prepared;
    bool is_prepared;
    bp_needs needs;
    uint32_t binding_count, load_count, store_count;
    location *locations;
    bp_binding *bindings;
    move *loads, *stores;   /* before and after it runs */
    uint32_t next_streamed; /* the next stage whose weights stream; 0 for none */
} stage;

typedef struct {
    uint64_t serial, hash, last_used;
    bp_node *nodes; /* with `tensors`, a copy of the graph: the cache's key */
    bp_tensor *tensors;
    uint32_t node_count, tensor_count;
    stage *stages;
    uint32_t stage_count;
    layout_block *staged; /* by tensor: its place in staging memory, if it has one */
    uint64_t staging_bytes;
    bp_value *inputs; /* those that some node reads */
    uint32_t input_count;
    uint64_t (*pool_bytes)[POOL_COUNT][BP_MAX_SCRATCH_BUFFERS]; /* by device */
    uint32_t first_streamed;                                    /* stage_count for none */
    bool overlaps; /* a run may start before the last has ended */
} graph_plan;

/* One run on its way. A leg is a run of stages on one device, which are queued together. */
typedef struct {
    staging memory;
    uint32_t next_stage;
    bp_event leg_end;
} lane;

typedef struct {
    bp_span span;
    uint32_t device;
    bp_event done, after;
} traced_work;

/* Why a node is where it is. */
enum {
    WHY_NEIGHBOUR,
    WHY_FIRST,
    WHY_FULL,
    WHY_RARELY_READ,
    WHY_STATE,
    WHY_PINNED,
    WHY_STREAMED,
    WHY_DECLINED
};

typedef struct {
    uint8_t device;
    uint8_t wanted; /* where it would run if no device declined anything */
    uint8_t why;
    float seconds;     /* estimated, with any crossing before it */
    uint64_t crossing; /* bytes of earlier values that it or a later node reads */
} choice;

typedef struct {
    uint64_t hash, slot_bytes;
    uint32_t node_count;
    bool is_eventual;
    choice *nodes;
} known_assignment;

struct bp_session {
    bp_host *host;
    session_device *devices;
    uint32_t device_count;
    uint64_t active; /* the devices that are open */
    /* Entry 0 of these two is a placeholder. */
    resource *resources;
    size_t resource_count, resource_capacity;
    residence *residences;
    size_t residence_count, residence_capacity;
    owned_buffer *buffers;
    size_t buffer_count, buffer_capacity;
    graph_plan **plans;
    uint32_t plan_count, plan_limit;
    known_assignment *assignments;
    uint32_t assignment_count;
    uint64_t clock; /* gives plans their serials and ages */

    lane lanes[MOST_LANES];
    uint32_t oldest_lane, lanes_busy;
    graph_plan *running;          /* by the busy lanes */
    bp_event streamed, slot_free; /* the next stage's weights; the last use of the slot after */
    const bp_graph *results_of;
    const char *result_memory;

    bp_observer observer;
    traced_work *trace;
    size_t trace_count, trace_capacity;
    size_t trace_finished;  /* all before it have their end */
    bool warned_about[256]; /* by op: a fallback has been reported */
    uint32_t cancelled;
    bp_error end; /* why it can't go on; empty while it can */
    /* The last allocation that a device refused. */
    struct {
        uint32_t device;
        uint64_t held, asked;
    } shortage;
};

/* One graph on its way to being a plan. */
typedef struct {
    const bp_graph *graph;
    bool is_eventual;     /* plan as if the host copies had been made */
    bool is_needless;     /* it would come out like its eventual twin, the candidate before it */
    bp_verdict *verdicts; /* [device][node] */
    bp_packing *packings; /* [device][tensor] */
    choice *nodes;
    graph_plan *plan;
} candidate;

/* Bytes on one device. */
typedef struct {
    uint64_t room, shared_room; /* when placement began: under its budget, and in its account */
    uint64_t reserve;           /* of that, kept for scratch */
    uint64_t taken;             /* of that, given to weights and state */
} ledger;

typedef struct {
    bp_session *session;
    candidate *candidates;
    uint32_t count;
    size_t first_new_residence;
    ledger ledgers[MAX_DEVICES_IN_USE];
    uint64_t avoided; /* devices with no room even for scratch */
    bool may_stream;
    uint64_t slot_bytes; /* of the ring */
} placement;

static inline bp_verdict *verdict_of(const candidate *job, uint32_t device, uint32_t node) {
    return &job->verdicts[(size_t)device * job->graph->contents.node_count + node];
}

static inline const bp_packing *packing_of(const candidate *job, uint32_t device, bp_value base) {
    return &job->packings[(size_t)device * job->graph->contents.tensor_count + base];
}

static inline bool is_resource(const bp_tensor *tensor) {
    return tensor->role == BP_ROLE_WEIGHT || tensor->role == BP_ROLE_STATE;
}

/* A weight of one row is small enough to copy to wherever it is used. */
static inline bool is_vector(const resource *what) {
    return what->tensor.role == BP_ROLE_WEIGHT && bp_tensor_rows(&what->tensor) == 1 &&
           !what->pinned_to;
}

static inline const char *bytes_in_host(const resource *weight) {
    return weight->host_copy.memory ? weight->host_copy.memory : weight->source.data;
}

/* session.c */
bp_status check_cancelled(const bp_session *session, bp_error *error);
/* A public call that uses devices starts with the first, which waits for runs in flight, and passes
 * its outcome through the second, which spends a request to cancel and recovers from a loss. */
bp_status begin_call(bp_session *session, bp_error *error);
bp_status end_call(bp_session *session, bp_status status, bp_error *error);

/* routes.c */
bp_status open_devices(bp_session *session, bp_error *error);
void close_devices(bp_session *session);
bp_status recover(bp_session *session, bp_error *error);

/* pins.c. Sets each resource's `pinned_to`. */
bp_status apply_pins(bp_session *session, bp_error *error);

/* survey.c */
bp_status survey(bp_session *session, candidate *job, bp_error *error);
void free_candidate(bp_session *session, candidate *job);

/* cost.c */
typedef struct {
    double memory, compute, link; /* a second */
    double latency, overhead;     /* seconds for each visit, and for each node */
} device_rates;
device_rates rates_of(const session_device *device);
/* The share of an operand that a node touches. */
double share_touched(const bp_graph *graph, const bp_node *node, int operand);
double node_seconds(const bp_graph *graph, uint32_t node, const device_rates *rates);
bool count_crossings(candidate *job);

/* tiers.c. Devices of like speed form a tier. A strategy says which bytes get the faster ones. */
typedef enum { IN_ORDER, HOT_FIRST, STATE_FIRST, STRATEGY_COUNT } strategy;
typedef struct {
    uint8_t first_device;
    bool is_cold; /* only part of it is read at each run */
} tier_choice;
/* Fills an entry for each resource. */
bp_status choose_tiers(const placement *work, strategy how, tier_choice *tiers, bp_error *error);
/* What is left for weights and state; below zero if it is overdrawn. */
int64_t room_left(const placement *work, uint32_t device);
/* Of what the graphs use, and no device held before. */
bool is_unplaced(const placement *work, bp_resource id);
uint64_t unplaced_bytes(const placement *work);

/* assign.c. Adds residences, without buffers, for whatever it places. */
bp_status assign_devices(placement *work, bp_error *error);

/* remembered.c */
bp_status remember_assignments(const placement *work, bp_error *error);
/* Gives a lone graph the devices that it had, if they still serve. */
bool recall_assignment(placement *work);
void forget_assignments(bp_session *session);

/* residences.c */
/* The copy of a graph's weight or state that a device would use; 0 if it has none. */
uint32_t find_residence(const bp_session *session, const candidate *job, bp_value base,
                        uint32_t device);
void drop_residences(bp_session *session, size_t keep);
void count_residence(const bp_session *session, const residence *copy, bp_usage *usage);
/* Drops every residence on a device, and marks the state among them as lost. */
void forget_device(bp_session *session, uint32_t device);

/* plan.c. Leaves the plan in the candidate, even on a failure. BP_UNSUPPORTED means that a device
 * refused a stage, whose verdicts now say so. */
bp_status build_plan(const placement *work, candidate *job, uint32_t prepare_flags,
                     bp_error *error);
void destroy_plan(bp_session *session, graph_plan *plan);

/* plan_cache.c */
bp_status seal(bp_graph *graph, bp_error *error);
/* Null if there is none. */
graph_plan *cached_plan(bp_graph *graph);
graph_plan *last_plan_of(const bp_graph *graph);
void cache_plan(bp_session *session, graph_plan *added);
void drop_plans(bp_session *session);

/* placement.c */
bp_status place_graphs(bp_session *session, bp_graph *const *graphs, uint32_t count,
                       bool looks_ahead, bp_error *error);

/* memory.c */
bp_status reserve_staging(bp_session *session, staging *area, uint64_t bytes, uint64_t devices,
                          bp_error *error);
void unpin_staging(bp_session *session, staging *area, uint64_t devices);
void free_staging(bp_session *session, staging *area);
bp_status allocate_buffer(bp_session *session, uint32_t device, uint64_t bytes, bp_buffer **buffer,
                          bp_error *error);
void free_buffer(bp_session *session, owned_buffer owned);
bp_status reserve_for_plan(bp_session *session, const graph_plan *plan, bp_error *error);
void empty_pools(bp_session *session, uint32_t device);
bp_status commit_residences(bp_session *session, size_t first, bp_error *error);
void free_session_memory(bp_session *session);

/* upload.c */
bp_status fill_residences(bp_session *session, size_t first, size_t end, bp_error *error);
/* All of a weight's bytes. */
bp_status read_source(const resource *weight, void *target, bp_error *error);

/* later_copies.c */
bp_status make_host_copy(bp_session *session, bp_resource id, bp_error *error);
void free_host_copy(bp_session *session, resource *weight);

/* executor.c */
bp_binding resolve(const bp_session *session, uint32_t device, location where);
/* Waits for every run in flight. After a failure, no device is still at work. */
bp_status finish_runs(bp_session *session, bp_error *error);

/* observe.c */
bp_status trace_work(bp_session *session, const stage *part, traced_work work, bp_error *error);
/* Like device_wait, but notes when all other work ends meanwhile. */
bp_status traced_wait(bp_session *session, uint32_t device, bp_event event, bp_error *error);
void report_trace(bp_session *session);
typedef struct {
    const void **before, **after;
    void **owned;
} snapshot;
/* Call it before the stage computes, and again after; the second call shows the observer. */
bp_status take_snapshot(bp_session *session, const stage *part, snapshot *taken, bp_error *error);
void free_snapshot(const stage *part, snapshot *taken);

#endif
