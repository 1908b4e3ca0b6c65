/* Gives weights and state their residences, and enters what those cost in the ledger. */
#ifndef CORE_PLAN_HOUSING_H
#define CORE_PLAN_HOUSING_H

#include "host/core/plan/facts/facts.h"
#include "ledger.h"
#include "state_groups.h"

typedef struct {
    const plan_facts *facts;
    memory_ledger *ledger;
    residence_table *table;
    device_set too_tight_to_copy; /* these use weights in place, as copies wouldn't fit */
    device_set pays_for_imports;
} housing;

/* What a node needs beside it. */
typedef struct {
    const graph_survey *survey;
    uint32_t op;
    operand_list weights;
    const state_group *groups;
    bp_resource group; /* of its state; 0 for none */
} tenants;

/* Takes `table` and `ledger` back to what the facts say, before anything new was placed. */
bp_status start_housing(housing *homes, const plan_facts *facts, const device_order *order,
                        memory_ledger *ledger, residence_table *table, bp_error *error);

/* The bytes that `house` would take on a device. */
uint64_t bytes_to_house(const housing *homes, const tenants *who, uint32_t device);
/* Adds the residences that are missing there. `declining` has the better devices that can't run
 * the node. */
bp_status house(housing *homes, const tenants *who, uint32_t device, device_set declining,
                bp_error *error);

/* The devices that hold all of the weights. */
device_set holders_of(const housing *homes, const tenants *who);
/* Whether the weights on `holder` may get host copies. That was settled when they were placed,
 * since the room that is left now depends on how many copies have been made. */
bool has_room_for_copies(const housing *homes, const tenants *who, uint32_t holder);
/* The devices that were passed over for the weights on `holder`, by declining another op. */
device_set passed_over_for(const housing *homes, const tenants *who, uint32_t holder);

#endif
