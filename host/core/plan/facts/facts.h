/* All that the planner is told. The other headers of this folder describe the parts. */
#ifndef CORE_PLAN_FACTS_H
#define CORE_PLAN_FACTS_H

#include "assignment.h"
#include "device_facts.h"
#include "order.h"
#include "residences.h"
#include "survey.h"

/* A weight or a state. */
typedef struct {
    const bp_tensor *tensor;
    device_set ruled_to; /* where a rule of [placement] keeps it; 0 if none does */
    bool can_import;     /* its bytes are in host memory now, and aligned to its elements */
    bool can_stream;     /* its bytes are in host memory, or will be by the time that they stream */
    /* A host copy has been promised: one that the session makes to stream from. Whether it has been
     * made yet is left out, as that depends on the clock, and results must not. */
    bool has_host_copy;
    device_set pinned_on; /* of that copy */
} resource_facts;

typedef struct {
    const device_facts *devices; /* as the user listed them */
    uint32_t device_count;
    device_set open;

    const resource_facts *resources; /* entry 0 is a placeholder */
    size_t resource_count;
    const residence_table *residences; /* where those live already */

    /* The planner changes nothing but these verdicts, when a device refuses a dry run. */
    graph_survey *surveys;
    uint32_t graph_count;

    /* Also plan for later, when host copies have been promised for the weights that stream. */
    bool looks_ahead;
    bool isolates_nodes;  /* make a stage of each node */
    uint32_t later_plans; /* how many more the devices should have room for */

    /* Earlier decisions, to be kept where they still serve. Either may be null. */
    const device_order *earlier_order;
    const graph_assignment *precedent; /* for a lone graph, when not looking ahead */
} plan_facts;

/* A weight of one row is small enough to copy to wherever it is used. Others are matrices. */
static inline bool is_vector(const resource_facts *resource) {
    return resource->tensor->role == BP_ROLE_WEIGHT && bp_tensor_rows(resource->tensor) == 1 &&
           !resource->ruled_to;
}

/* The weight or state behind one of a graph's base tensors. */
static inline const resource_facts *resource_of(const plan_facts *facts, const bp_graph *graph,
                                                bp_value base) {
    return &facts->resources[graph->tensors[base].slot];
}

/* Whether one of the graphs uses it, and no device holds it yet. */
bool is_unplaced(const plan_facts *facts, bp_resource resource);
uint64_t unplaced_bytes(const plan_facts *facts);

/* Graphs are judged together by the product of their times, so that a short one counts as much as
 * a long one. Only the first few take part, or the product would vanish. */
#define MOST_JUDGED_GRAPHS 16

#endif
