/* What a placement has spent of each device's room so far. */
#ifndef CORE_PLAN_LEDGER_H
#define CORE_PLAN_LEDGER_H

#include "host/core/plan/facts/device_facts.h"

typedef struct {
    const device_facts *devices;
    uint32_t device_count;
    uint64_t reserve[MAX_DEVICES_IN_USE]; /* kept back for scratch */
    uint64_t taken[MAX_DEVICES_IN_USE];   /* by new weights and state */
} memory_ledger;

/* What is left for weights and state; below zero if the device is overdrawn. */
int64_t room_left(const memory_ledger *ledger, uint32_t device);

#endif
