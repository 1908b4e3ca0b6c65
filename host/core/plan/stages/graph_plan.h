/* The plan for one graph: a value that says where everything runs and lies, but holds nothing on
 * any device. It has its own copy of the graph. */
#ifndef CORE_PLAN_GRAPH_PLAN_H
#define CORE_PLAN_GRAPH_PLAN_H

#include <backplane/backplane.h>

#include "host/core/plan/facts/assignment.h"
#include "host/core/plan/facts/pools.h"
#include "support/layout.h"

/* A leg is a row of stages on one device. Runs of a plan can overlap if it has no more legs than
 * this. */
#define MOST_OVERLAPPING_LEGS 8

/* Where a stage finds a tensor: in a residence, or else in one of its device's pools. */
typedef struct {
    bp_value value; /* in the whole graph */
    uint32_t residence;
    uint32_t pool, buffer;
    uint64_t offset;
} location;

/* A copy between the host's staging memory and the exchange pool. */
typedef struct {
    location device_side;
    uint64_t host_offset;
    uint64_t bytes;
} staged_copy;

typedef struct {
    staged_copy *copies;
    uint32_t count;
} copy_list;

/* A row of nodes that one device runs as one partition. */
typedef struct {
    uint32_t device;
    bp_partition_report report;
    char reason[200];

    /* What its plugin is given: only the tensors that it touches, numbered anew. */
    bp_partition partition;
    bp_node *nodes;
    bp_tensor *tensors;
    bp_needs host_layout;   /* of its scratch, for unfused execution */
    uint64_t private_bytes; /* that the plugin would hold for it */

    location *locations;     /* by binding */
    copy_list loads, stores; /* before and after it runs */
    uint32_t next_streamed;  /* the next stage whose weights stream; 0 for none */
} stage;

typedef struct {
    bp_partition graph; /* points at the next two arrays */
    bp_node *nodes;
    bp_tensor *tensors;
    uint64_t hash;
    graph_assignment assignment;

    stage *stages;
    uint32_t stage_count;
    uint32_t first_streamed; /* stage_count if no weights stream */
    bool can_overlap;        /* a run may start before the last has ended */

    /* Inputs, outputs and values that cross between devices pass through staging memory. */
    layout_block *staged; /* by tensor; of size 0 if it never does */
    uint64_t staging_bytes;
    bp_value *inputs; /* those that some node reads */
    uint32_t input_count;

    pool_sizes *pools; /* by device */
} graph_plan;

void destroy_plan(graph_plan *plan);

/* Follows the removal of a residence that the plan doesn't use. The plan may be null. */
void renumber_residences(graph_plan *plan, uint32_t removed);

/* What a device's plugin would hold for the plan, which may be null. */
uint64_t private_bytes_on(const graph_plan *plan, uint32_t device);

/* Widens a device's scratch pool to what its plugin needs for a stage, unless it asks too much. */
bp_status add_scratch_needs(graph_plan *plan, const stage *part, const bp_needs *needs,
                            bp_error *error);

static inline bool is_streamed(const location *where) {
    return !where->residence && where->pool == POOL_RING;
}

#endif
