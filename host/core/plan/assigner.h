/* What the steps of assigning devices share. */
#ifndef CORE_ASSIGNER_H
#define CORE_ASSIGNER_H

#include "host/core/run/session.h"

/* Groups form a union-find by resource. */
typedef struct {
    bp_resource parent;
    bp_resource next; /* a ring of the group's members */
    uint64_t allowed; /* at the root: devices that take all of the group's nodes */
} state_group;

typedef struct {
    placement *work;
    bp_session *session;
    device_rates rates[MAX_DEVICES_IN_USE];
    strategy how;
    tier_choice *tiers;
    state_group *groups;
    uint64_t *banned; /* by state: devices where it left no room for the weights that it meets */
    bool start_over, was_refused;
    bool unpacked[MAX_DEVICES_IN_USE]; /* use weights in place, as copies wouldn't fit */
    uint64_t full;                     /* devices that have turned a weight away */
    uint32_t home;                     /* where the last matrix was used */
    uint32_t tiers_home;               /* the first device of its tier */
    uint64_t ring_devices;             /* the one that weights may stream to, or none */
    uint64_t largest_slot;
} assigner;

/* state_groups.c */
void group_state(assigner *state);
/* Joins the groups of a node's state, and returns their root; 0 if it has none. */
bp_resource join_state(state_group *groups, const candidate *job, uint32_t node);
uint64_t allowed_devices(const bp_session *session, const candidate *job, uint32_t node);
/* The base of a node's operand if it has this role, and is the first operand with that base. */
bp_value operand_base(const candidate *job, uint32_t node, int index, uint32_t role);

/* settle.c. `root` is of the node's state. */
/* What running a node on a device would add there. */
uint64_t bytes_to_settle(const assigner *state, const candidate *job, uint32_t node,
                         bp_resource root, uint32_t device);
bp_status settle(assigner *state, const candidate *job, uint32_t node, bp_resource root,
                 uint32_t device, bp_error *error);
/* The devices that hold all of a node's weights. */
uint64_t holders_of(const bp_session *session, const candidate *job, uint32_t node);
/* Why no device of `allowed` took a node. */
bp_status explain_refusal(assigner *state, const candidate *job, uint32_t node, uint64_t allowed,
                          bp_error *error);

/* streaming.c */
void choose_ring(assigner *state);
/* Moves a node with matrices to the ring's device, if that is faster. */
void try_streaming(assigner *state, candidate *job, uint32_t node);
/* Whether a node with only vectors can have them streamed to a device. */
bool stream_vectors(assigner *state, const candidate *job, uint32_t node, uint32_t device);

#endif
