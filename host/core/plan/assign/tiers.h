/* Devices of like speed form a tier. A strategy says which bytes get the faster tiers. Within a
 * tier, devices fill in the order of the graph. */
#ifndef CORE_PLAN_TIERS_H
#define CORE_PLAN_TIERS_H

#include "host/core/plan/facts/facts.h"
#include "ledger.h"

typedef enum {
    IN_ORDER,    /* of the graph, which crosses between devices least */
    HOT_FIRST,   /* what every run reads whole, before experts and embedding tables */
    STATE_FIRST, /* the same, with all state before any weight */
    STRATEGY_COUNT
} strategy;

typedef struct {
    uint8_t first_rank; /* of its tier */
    bool is_cold;       /* only part of it is read at each run */
} tier_choice;

/* Fills an entry of `tiers` for each resource, sharing out the room of the `usable` devices. */
bp_status choose_tiers(const plan_facts *facts, const device_order *order, device_set usable,
                       const memory_ledger *ledger, strategy how, tier_choice *tiers,
                       bp_error *error);

#endif
