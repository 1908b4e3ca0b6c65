/* What this folder offers: a planner that takes facts and returns plans. It asks devices questions,
 * but allocates, compiles and copies nothing on them, and it knows no session.
 *
 *   facts/    what it is told: graphs, weights and state, where those live, and the devices
 *   assign/   gives each node a device, and each weight and state a residence
 *   stages/   turns an assignment into a graph's plan */
#ifndef CORE_PLAN_PLANNER_H
#define CORE_PLAN_PLANNER_H

#include "facts/facts.h"
#include "stages/graph_plan.h"

typedef struct {
    graph_plan *now;
    /* For when host copies have been promised. Null unless the planner looked ahead, and some node
     * would then move. */
    graph_plan *later;
} planned_graph;

/* Plans that fit on the devices together. */
typedef struct {
    planned_graph *graphs; /* as in the facts */
    uint32_t graph_count;
    residence_table residences; /* those of the facts, followed by the new */
    device_order order;
} placement;

/* Freeing the placement is safe even if this fails. */
bp_status plan_graphs(const plan_facts *facts, placement *planned, bp_error *error);
void free_placement(placement *planned);

static inline const graph_plan *eventual_plan(const planned_graph *graph) {
    return graph->later ? graph->later : graph->now;
}

/* Widens a device's pools to suit every plan. Returns the bytes added. */
uint64_t widen_for_placement(pool_sizes *pools, const placement *planned, uint32_t device);
/* What the plans would add on a device besides residences: wider pools, and the plugin's own. */
uint64_t working_bytes(const plan_facts *facts, const placement *planned, uint32_t device);

#endif
