/* The order in which devices are preferred. A device's rank is its place in it, from 0. */
#ifndef CORE_PLAN_ORDER_H
#define CORE_PLAN_ORDER_H

#include "device_set.h"
#include "host/core/load/host.h"

typedef struct {
    uint32_t count;
    uint8_t devices[MAX_DEVICES_IN_USE]; /* by rank */
    uint8_t ranks[MAX_DEVICES_IN_USE];   /* by device */
} device_order;

/* The most preferred of a set; for an empty set, the most preferred of all. */
static inline uint32_t best_device(const device_order *order, device_set set) {
    for (uint32_t rank = 0; rank < order->count; rank++) {
        if (set_has(set, order->devices[rank]))
            return order->devices[rank];
    }
    return order->devices[0];
}

static inline device_set devices_before_rank(const device_order *order, uint32_t rank) {
    device_set set = 0;
    for (uint32_t earlier = 0; earlier < rank; earlier++)
        set |= device_bit(order->devices[earlier]);
    return set;
}

static inline device_set devices_before(const device_order *order, uint32_t device) {
    return devices_before_rank(order, order->ranks[device]);
}

#endif
