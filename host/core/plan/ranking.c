#include "ranking.h"

/* Rates are rough, so a smaller difference than this leaves the user's order alone. */
#define CLEARLY_FASTER 1.1

/* A remote device's latency is measured, and varies from one start to the next. Counting a short
 * one would let that noise decide where small graphs run, and so change their rounding. */
#define LONG_LATENCY_SECONDS 10e-3

typedef struct {
    bool is_known;
    double time; /* the product of its times for the graphs */
} speed;

static double seconds_alone(const bp_graph *graph, const device_rates *rates) {
    double seconds = rates->latency >= LONG_LATENCY_SECONDS ? rates->latency : 0;
    for (uint32_t node = 0; node < graph->contents.node_count; node++)
        seconds += work_seconds(graph, node, rates);
    return seconds;
}

static speed speed_of(const plan_facts *facts, uint32_t graph_count, const device_rates *rates) {
    speed found = {.is_known = rates->is_stated || rates->latency >= LONG_LATENCY_SECONDS,
                   .time = 1};
    for (uint32_t g = 0; found.is_known && g < graph_count; g++)
        found.time *= seconds_alone(facts->surveys[g].graph, rates);
    return found;
}

static bool is_outrun(const speed *speeds, uint32_t count, uint32_t device, device_set rivals,
                      double margin) {
    if (!speeds[device].is_known)
        return false;

    for (uint32_t d = 0; d < count; d++) {
        if (set_has(rivals, d) && speeds[d].is_known &&
            speeds[d].time * margin < speeds[device].time)
            return true;
    }
    return false;
}

device_order rank_devices(const plan_facts *facts) {
    uint32_t count = facts->device_count;
    uint32_t graph_count = MIN(facts->graph_count, MOST_JUDGED_GRAPHS);

    speed speeds[MAX_DEVICES_IN_USE] = {0};
    for (uint32_t d = 0; d < count; d++)
        speeds[d] = speed_of(facts, graph_count, &facts->devices[d].rates);

    double margin = 1;
    for (uint32_t g = 0; g < graph_count; g++)
        margin *= CLEARLY_FASTER;

    /* Each rank goes to the first device left that no other outruns. The fastest is always one. */
    device_order order = {.count = count};
    device_set left = ALL_DEVICES;
    for (uint32_t rank = 0; rank < count; rank++) {
        uint32_t d = 0;
        while (!set_has(left, d) || is_outrun(speeds, count, d, left & facts->open, margin))
            d++;

        order.devices[rank] = (uint8_t)d;
        order.ranks[d] = (uint8_t)rank;
        left &= ~device_bit(d);
    }
    return order;
}
