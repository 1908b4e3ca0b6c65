/* A session's insides. A graph becomes a plan in three steps: assign.c gives each node a device,
 * plan.c cuts and prepares the stages, and memory.c allocates and loads. placement.c drives them,
 * and executor.c runs the result. */
#ifndef CORE_SESSION_H
#define CORE_SESSION_H

#include "graph.h"
#include "host.h"
#include "support/layout.h"

/* Of whatever the host lays out, unless a device asks for more. */
#define MIN_ALIGNMENT 256

typedef struct {
    char *name;
    bp_tensor tensor; /* contiguous; its slot is the resource's id */
    bp_source source;
    uint32_t last_residence; /* heads a list of its copies; 0 for none */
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
    bp_usage usage;
} session_device;

/* Page-aligned host memory, pinned on the devices that can. */
typedef struct {
    char *memory;
    uint64_t bytes;
    uint64_t pinned_on; /* a bit for each device */
} staging;

/* Where a stage's binding is: a residence, or else a place in the exchange pool. */
typedef struct {
    uint32_t residence;
    uint32_t buffer;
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
    move *loads, *stores; /* before and after it runs */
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
    bool charged; /* its stages' private memory counts against the budgets */
} graph_plan;

struct bp_session {
    bp_host *host;
    session_device *devices;
    uint32_t device_count;
    /* Entry 0 of these two is a placeholder. */
    resource *resources;
    size_t resource_count, resource_capacity;
    residence *residences;
    size_t residence_count, residence_capacity;
    owned_buffer *buffers;
    size_t buffer_count, buffer_capacity;
    staging staging;
    graph_plan **plans;
    uint32_t plan_count, plan_limit;
    uint64_t clock; /* gives plans their serials and ages */
    const bp_graph *results_of;
    bool warned_about[256]; /* by op: a fallback has been reported */
    uint32_t cancelled;
};

/* One graph on its way to being a plan. */
typedef struct {
    const bp_graph *graph;
    bp_verdict *verdicts; /* [device][node] */
    bp_packing *packings; /* [device][tensor] */
    uint8_t *device;      /* by node: where it runs */
    uint8_t *wanted;      /* by node: where it would run if no device declined anything */
    graph_plan *plan;
} candidate;

typedef struct {
    bp_session *session;
    candidate *candidates;
    uint32_t count;
    size_t first_new_residence;
    uint64_t room[MAX_DEVICES_IN_USE];    /* when placement began */
    uint64_t reserve[MAX_DEVICES_IN_USE]; /* of that, kept for scratch */
    uint64_t taken[MAX_DEVICES_IN_USE];   /* of that, given to weights and state */
    uint64_t avoided;                     /* devices with no room even for scratch */
} placement;

static inline bp_verdict *verdict_of(const candidate *job, uint32_t device, uint32_t node) {
    return &job->verdicts[(size_t)device * job->graph->contents.node_count + node];
}

static inline bool is_resource(const bp_tensor *tensor) {
    return tensor->role == BP_ROLE_WEIGHT || tensor->role == BP_ROLE_STATE;
}

/* BP_CANCELLED if that was asked for. The request is spent when the public call returns. */
bp_status check_cancelled(const bp_session *session, bp_error *error);
bp_status spend_cancel(bp_session *session, bp_status status);

/* assign.c. Adds residences, without buffers, for whatever it places. */
bp_status assign_devices(placement *work, bp_error *error);
/* The copy of a graph's weight or state that a device would use; 0 if it has none. */
uint32_t find_residence(const bp_session *session, const candidate *job, bp_value base,
                        uint32_t device);
void drop_residences(bp_session *session, size_t keep);

/* plan.c. Leaves the plan in the candidate, even on a failure. BP_UNSUPPORTED means that a device
 * refused a stage, whose verdicts now say so. */
bp_status build_plan(bp_session *session, candidate *job, bp_error *error);
void charge_plan(bp_session *session, graph_plan *plan);
void destroy_plan(bp_session *session, graph_plan *plan);

/* memory.c */
bp_status commit_residences(bp_session *session, size_t first, bp_error *error);
bp_status reserve_for_plan(bp_session *session, const graph_plan *plan, bp_error *error);
void free_session_memory(bp_session *session);

/* placement.c. The graph's plan, from the cache or else newly placed. */
bp_status plan_for(bp_graph *graph, graph_plan **result, bp_error *error);
graph_plan *last_plan_of(const bp_graph *graph);

#endif
