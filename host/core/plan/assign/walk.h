/* Walks through a graph and gives each node a device. A node with matrices or state is an anchor,
 * and goes where those have room. The nodes between two anchors follow one or the other. */
#ifndef CORE_PLAN_WALK_H
#define CORE_PLAN_WALK_H

#include "housing.h"
#include "streaming.h"
#include "tiers.h"

/* What the walks through all graphs of one placement share. */
typedef struct {
    const plan_facts *facts;
    const device_order *order;
    device_set usable; /* open, and not to be avoided */
    strategy how;
    const tier_choice *tiers; /* by resource */
    state_group *groups;
    housing homes;
    stream_ring ring;
    device_set full; /* devices that have turned an anchor away */

    /* Set when a walk fails because no device took a node. If the node was tied to state that this
     * placement housed, that state may have left no room for the node's weights. */
    bool was_refused;
    bp_resource cramped_group;
} walker;

/* Fills `choices`, by node. `is_eventual` assumes host copies wherever those would fit. */
bp_status walk_graph(walker *shared, const graph_survey *survey, bool is_eventual,
                     node_choice *choices, bp_error *error);

#endif
