/* States that one node touches together must live on one device, which must be able to run every
 * node that touches any of them. */
#ifndef CORE_PLAN_STATE_GROUPS_H
#define CORE_PLAN_STATE_GROUPS_H

#include "host/core/plan/facts/facts.h"

/* An array of these, by resource, is a union-find. A group is named by its root. */
typedef struct {
    bp_resource parent;
    bp_resource next;   /* in a ring of the group's members */
    device_set allowed; /* at the root: where the group may live */
} state_group;

/* Fills `groups`. `banned` has, by resource, devices that are out of the question. */
void group_state(const plan_facts *facts, const device_set *banned, state_group *groups);

/* The group of a node's state; 0 if it has none. */
bp_resource group_of_node(state_group *groups, const bp_graph *graph, uint32_t node);

/* Steps through a group, starting from its root; 0 after the last member. */
static inline bp_resource next_in_group(const state_group *groups, bp_resource root,
                                        bp_resource member) {
    return groups[member].next == root ? 0 : groups[member].next;
}

#endif
