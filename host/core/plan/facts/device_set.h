/* Sets of a session's devices, with a bit for each. */
#ifndef CORE_PLAN_DEVICE_SET_H
#define CORE_PLAN_DEVICE_SET_H

#include <stdbool.h>
#include <stdint.h>

typedef uint64_t device_set;

#define ALL_DEVICES UINT64_MAX

static inline device_set device_bit(uint32_t device) {
    return (device_set)1 << device;
}

static inline bool set_has(device_set set, uint32_t device) {
    return (set & device_bit(device)) != 0;
}

#endif
