#include "housing.h"

/* A device that would be over nine tenths full has no room for packed or pinned copies. */
static device_set find_tight_devices(const plan_facts *facts, const device_order *order) {
    uint64_t left = unplaced_bytes(facts);
    device_set tight = 0;

    for (uint32_t rank = 0; rank < order->count; rank++) {
        uint32_t device = order->devices[rank];
        uint64_t room = 0;
        if (set_has(facts->open, device))
            room = whole_room(&facts->devices[device]);

        if (left > room / 10 * 9)
            tight |= device_bit(device);
        left -= MIN(left, room);
    }
    return tight;
}

/* An imported weight is usually page cache, which the system can take back, so it counts as free.
 * It counts in full under a budget that the user set, and where another machine could take the
 * rest: its memory is better than reading the disk at each step. */
static device_set find_import_payers(const plan_facts *facts, const device_order *order) {
    device_set payers = 0;
    for (uint32_t d = 0; d < facts->device_count; d++) {
        if (facts->devices[d].has_user_budget)
            payers |= device_bit(d);
        if (facts->devices[d].is_remote && set_has(facts->open, d))
            payers |= devices_before(order, d);
    }
    return payers;
}

bp_status start_housing(housing *homes, const plan_facts *facts, const device_order *order,
                        memory_ledger *ledger, residence_table *table, bp_error *error) {
    *homes = (housing){.facts = facts,
                       .ledger = ledger,
                       .table = table,
                       .too_tight_to_copy = find_tight_devices(facts, order),
                       .pays_for_imports = find_import_payers(facts, order)};

    memset(ledger->taken, 0, sizeof ledger->taken);
    return copy_residences(table, facts->residences, error);
}

static residence plain_residence(const housing *homes, bp_resource id, uint32_t device) {
    const resource_facts *resource = &homes->facts->resources[id];
    return (residence){.resource = id,
                       .device = device,
                       .is_imported =
                           resource->can_import && homes->facts->devices[device].can_import,
                       .is_cramped = set_has(homes->too_tight_to_copy, device),
                       .packing = {.size = resource->tensor->size, .unit = 1}};
}

static residence weight_residence(const housing *homes, const graph_survey *survey, bp_value base,
                                  uint32_t device) {
    residence proposed = plain_residence(homes, survey->graph->tensors[base].slot, device);
    const bp_packing *packing = packing_of(survey, device, base);

    bool must_stay_in_place = proposed.is_imported && proposed.is_cramped;
    if (!packing->layout || must_stay_in_place)
        return proposed;

    if (proposed.is_imported && (packing->flags & BP_PACKING_CAN_WAIT)) {
        proposed.later_packing = *packing;
    } else {
        proposed.packing = *packing;
        proposed.is_imported = false;
    }
    return proposed;
}

static uint64_t cost_of(const housing *homes, const residence *proposed) {
    if (proposed->is_imported && !set_has(homes->pays_for_imports, proposed->device))
        return 0;

    return ROUND_UP(proposed->packing.size, homes->facts->devices[proposed->device].alignment);
}

uint64_t bytes_to_house(const housing *homes, const tenants *who, uint32_t device) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < who->weights.count; i++) {
        bp_value base = who->weights.bases[i];
        if (!residence_for(who->survey, homes->table, base, device)) {
            residence proposed = weight_residence(homes, who->survey, base, device);
            bytes += cost_of(homes, &proposed);
        }
    }

    for (bp_resource id = who->group; id; id = next_in_group(who->groups, who->group, id)) {
        if (!newest_residence(homes->table, id)) {
            residence proposed = plain_residence(homes, id, device);
            bytes += cost_of(homes, &proposed);
        }
    }
    return bytes;
}

static bp_status accept_residence(housing *homes, residence proposed, bp_error *error) {
    homes->ledger->taken[proposed.device] += cost_of(homes, &proposed);
    return add_residence(homes->table, proposed, error);
}

static bp_status house_weight(housing *homes, const tenants *who, bp_value base, uint32_t device,
                              device_set declining, bp_error *error) {
    uint32_t existing = residence_for(who->survey, homes->table, base, device);
    if (existing) {
        /* Any device that can run this node has now had its chance, and isn't asked again. */
        residence *held = &homes->table->entries[existing];
        if (held->declined_op != who->op)
            held->passed_over &= declining;
        return BP_OK;
    }

    residence proposed = weight_residence(homes, who->survey, base, device);
    proposed.passed_over = declining;
    proposed.declined_op = who->op;
    return accept_residence(homes, proposed, error);
}

bp_status house(housing *homes, const tenants *who, uint32_t device, device_set declining,
                bp_error *error) {
    for (uint32_t i = 0; i < who->weights.count; i++)
        TRY(house_weight(homes, who, who->weights.bases[i], device, declining, error));

    for (bp_resource id = who->group; id; id = next_in_group(who->groups, who->group, id)) {
        if (!newest_residence(homes->table, id))
            TRY(accept_residence(homes, plain_residence(homes, id, device), error));
    }
    return BP_OK;
}

device_set holders_of(const housing *homes, const tenants *who) {
    device_set holders = homes->facts->open;
    for (uint32_t i = 0; i < who->weights.count; i++) {
        for (uint32_t d = 0; d < homes->facts->device_count; d++) {
            if (!residence_for(who->survey, homes->table, who->weights.bases[i], d))
                holders &= ~device_bit(d);
        }
    }
    return holders;
}

bool has_room_for_copies(const housing *homes, const tenants *who, uint32_t holder) {
    for (uint32_t i = 0; i < who->weights.count; i++) {
        uint32_t held = residence_for(who->survey, homes->table, who->weights.bases[i], holder);
        if (homes->table->entries[held].is_cramped)
            return false;
    }
    return true;
}

device_set passed_over_for(const housing *homes, const tenants *who, uint32_t holder) {
    device_set passed_over = 0;
    for (uint32_t i = 0; i < who->weights.count; i++) {
        uint32_t held = residence_for(who->survey, homes->table, who->weights.bases[i], holder);
        if (homes->table->entries[held].declined_op != who->op)
            passed_over |= homes->table->entries[held].passed_over;
    }
    return passed_over;
}
