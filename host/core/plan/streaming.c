/* Decides which weights in host memory go to a faster device at each run, through a ring there. */
#include "assigner.h"

/* Bytes a second that one thread copies into a device's own staging memory. */
#define UNPINNED_RATE 6e9
/* Estimates are rough, so streaming must win clearly if it takes more memory. */
#define MARGIN 1.2
/* A slot takes at most this part of the device's room. */
#define SLOT_SHARE 8

void choose_ring(assigner *state) {
    placement *work = state->work;
    uint64_t usable = state->session->active & ~work->avoided;
    state->ring_devices = work->slot_bytes = 0;
    if (!usable || !work->may_stream)
        return;
    uint32_t d = (uint32_t)__builtin_ctzll(usable);
    const session_device *device = &state->session->devices[d];
    if (device->shared->info.memory_is_host)
        return;
    state->ring_devices = BIT(d);
    work->slot_bytes = device->pools[POOL_RING].bytes[0];
    state->largest_slot = MIN(MAX(work->slot_bytes, work->ledgers[d].room / SLOT_SHARE),
                              device->shared->max_allocation);
}

/* The room in a slot that a node's weights take; 0 if it can't stream. */
static uint64_t slot_bytes(const assigner *state, const candidate *job, uint32_t node,
                           uint32_t device) {
    uint64_t bytes = 0;
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        bp_value base = operand_base(job, node, i, BP_ROLE_WEIGHT);
        bytes +=
            ROUND_UP(job->graph->tensors[base].size, state->session->devices[device].alignment);
    }
    return state->ring_devices & BIT(device) && verdict_of(job, device, node)->supported &&
                   bytes <= state->largest_slot
               ? bytes
               : 0;
}

/* A little to spare lets the vectors around a matrix share its slot. */
static void widen_slots(assigner *state, uint64_t bytes) {
    if (bytes > state->work->slot_bytes)
        state->work->slot_bytes = MIN(bytes + bytes / 64, state->largest_slot);
}

/* Far too long if some matrix has no bytes in host memory. */
static double streaming_seconds(const assigner *state, const candidate *job, uint32_t node,
                                uint32_t target) {
    bool gets_copies = job->is_eventual && !state->unpacked[job->nodes[node].device];
    double seconds = 0, link = state->rates[target].link;
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        bp_value base = operand_base(job, node, i, BP_ROLE_WEIGHT);
        const resource *weight = &state->session->resources[job->graph->tensors[base].slot];
        if (!base || is_vector(weight))
            continue;
        bool is_pinned = weight->host_copy.memory
                             ? weight->host_copy.pinned_on & BIT(target)
                             : gets_copies && state->session->devices[target].pin;
        seconds +=
            !bytes_in_host(weight) && !gets_copies
                ? 1e9
                : (double)weight->tensor.size / (is_pinned ? link : MIN(link, UNPINNED_RATE));
    }
    return seconds;
}

void try_streaming(assigner *state, candidate *job, uint32_t node) {
    choice *chosen = &job->nodes[node];
    const bp_device_info *holder = &state->session->devices[chosen->device].shared->info;
    if (!state->ring_devices || !holder->memory_is_host || *holder->machine)
        return;
    uint32_t target = (uint32_t)__builtin_ctzll(state->ring_devices);
    uint64_t bytes = slot_bytes(state, job, node, target);
    const device_rates *rates = &state->rates[target];
    /* The copy overlaps the work before it. */
    double seconds =
        MAX(streaming_seconds(state, job, node, target), node_seconds(job->graph, node, rates));
    /* Left where it is, it would have the card's values come to it and go back. */
    uint64_t crossing = chosen->crossing + job->graph->tensors[job->graph->nodes[node].output].size;
    double margin = bytes <= state->work->slot_bytes ? 1 : MARGIN;
    if (!bytes ||
        seconds * margin + rates->latency >= chosen->seconds + (double)crossing / rates->link)
        return;
    widen_slots(state, bytes);
    *chosen =
        (choice){(uint8_t)target, (uint8_t)target, WHY_STREAMED, (float)seconds, chosen->crossing};
}

bool stream_vectors(assigner *state, const candidate *job, uint32_t node, uint32_t device) {
    uint64_t bytes = slot_bytes(state, job, node, device);
    if (bytes)
        widen_slots(state, bytes);
    return bytes;
}
