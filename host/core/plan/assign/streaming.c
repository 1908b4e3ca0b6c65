#include "streaming.h"

/* Bytes a second that one thread copies from ordinary memory into a device's staging memory. */
#define UNPINNED_RATE 6e9
/* Estimates are rough, so streaming must win clearly if it takes more memory. */
#define MARGIN 1.2
/* A slot takes at most this part of the device's room. */
#define SLOT_SHARE 8
#define IMPOSSIBLE_SECONDS 1e9

stream_ring choose_ring(const plan_facts *facts, const device_order *order, device_set usable) {
    stream_ring ring = {.facts = facts, .device = best_device(order, usable)};
    const device_facts *device = &facts->devices[ring.device];
    if (!usable || device->has_host_memory)
        return ring;

    ring.exists = true;
    ring.slot_bytes = device->pools.bytes[POOL_RING][0];
    uint64_t affordable = MAX(ring.slot_bytes, device->room / SLOT_SHARE);
    ring.largest_slot = MIN(affordable, device->max_allocation);
    return ring;
}

/* The room in a slot that a node's weights take; 0 if the node can't stream. */
static uint64_t bytes_in_slot(const stream_ring *ring, const graph_survey *survey, uint32_t node) {
    if (!ring->exists || !verdict_of(survey, ring->device, node)->supported)
        return 0;

    uint64_t alignment = ring->facts->devices[ring->device].alignment;
    operand_list weights = operands_with_role(survey->graph, node, BP_ROLE_WEIGHT);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < weights.count; i++)
        bytes += ROUND_UP(survey->graph->tensors[weights.bases[i]].size, alignment);

    return bytes <= ring->largest_slot ? bytes : 0;
}

/* A little to spare lets the vectors around a matrix share its slot. */
static void widen_slots(stream_ring *ring, uint64_t bytes) {
    if (bytes > ring->slot_bytes)
        ring->slot_bytes = MIN(bytes + bytes / 64, ring->largest_slot);
}

static double seconds_to_send(const stream_ring *ring, const resource_facts *matrix,
                              bool expects_host_copy) {
    if (!matrix->can_stream && !expects_host_copy)
        return IMPOSSIBLE_SECONDS;

    const device_facts *target = &ring->facts->devices[ring->device];
    bool is_pinned = expects_host_copy && target->can_pin;
    if (matrix->has_host_copy)
        is_pinned = set_has(matrix->pinned_on, ring->device);

    double rate = target->rates.link;
    if (!is_pinned)
        rate = MIN(rate, UNPINNED_RATE);
    return (double)matrix->tensor->size / rate;
}

/* Sending overlaps the work before it, so a node takes the longer of the two. */
static double seconds_if_streamed(const stream_ring *ring, const bp_graph *graph, uint32_t node,
                                  bool expects_host_copies) {
    operand_list weights = operands_with_role(graph, node, BP_ROLE_WEIGHT);
    double sending = 0;
    for (uint32_t i = 0; i < weights.count; i++) {
        const resource_facts *weight = resource_of(ring->facts, graph, weights.bases[i]);
        if (!is_vector(weight))
            sending += seconds_to_send(ring, weight, expects_host_copies);
    }

    double computing = node_seconds(graph, node, &ring->facts->devices[ring->device].rates);
    return MAX(sending, computing);
}

void try_streaming(stream_ring *ring, const graph_survey *survey, uint32_t node,
                   bool expects_host_copies, node_choice *choice) {
    const device_facts *holder = &ring->facts->devices[choice->device];
    if (!holder->has_host_memory || holder->is_remote)
        return;

    uint64_t bytes = bytes_in_slot(ring, survey, node);
    if (!bytes)
        return;

    /* Left where it is, the node would have the card's values come to it and go back. */
    const bp_graph *graph = survey->graph;
    const device_rates *rates = &ring->facts->devices[ring->device].rates;
    uint64_t crossing = survey->crossings[node] + graph->tensors[graph->nodes[node].output].size;
    double staying = choice->seconds + (double)crossing / rates->link;

    double streaming = seconds_if_streamed(ring, graph, node, expects_host_copies);
    double margin = bytes <= ring->slot_bytes ? 1 : MARGIN;
    if (streaming * margin + rates->latency >= staying)
        return;

    widen_slots(ring, bytes);
    *choice = (node_choice){.device = (uint8_t)ring->device,
                            .wanted = (uint8_t)ring->device,
                            .why = WHY_STREAMED,
                            .seconds = (float)streaming};
}

bool stream_vectors(stream_ring *ring, const graph_survey *survey, uint32_t node, uint32_t device) {
    if (device != ring->device)
        return false;

    uint64_t bytes = bytes_in_slot(ring, survey, node);
    widen_slots(ring, bytes);
    return bytes != 0;
}
