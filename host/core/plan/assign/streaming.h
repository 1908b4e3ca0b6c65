/* Decides which weights in host memory are sent to a faster device at each run. They pass through a
 * ring of slots there, and so need no room of their own. */
#ifndef CORE_PLAN_STREAMING_H
#define CORE_PLAN_STREAMING_H

#include "host/core/plan/facts/facts.h"

typedef struct {
    const plan_facts *facts;
    bool exists;
    uint32_t device;
    uint64_t slot_bytes; /* grows as nodes are admitted */
    uint64_t largest_slot;
} stream_ring;

/* Only the best of the `usable` devices gets a ring, and only if it has memory of its own. */
stream_ring choose_ring(const plan_facts *facts, const device_order *order, device_set usable);

/* Moves a node with matrices to the ring's device, if that is faster than `choice`. With
 * `expects_host_copies`, each matrix is taken to have a host copy, even if none is promised yet. */
void try_streaming(stream_ring *ring, const graph_survey *survey, uint32_t node,
                   bool expects_host_copies, node_choice *choice);

/* Makes room for a node's vectors to stream to `device`, if they can. */
bool stream_vectors(stream_ring *ring, const graph_survey *survey, uint32_t node, uint32_t device);

#endif
