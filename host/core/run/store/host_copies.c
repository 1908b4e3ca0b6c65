#include "host_copies.h"

#include "allocation.h"
#include "host/core/run/devices/buffers.h"

/* Below this, a device's own staging is as good as pinning. */
#define LEAST_PINNED_BYTES (256 * KIB)

static device_set devices_to_pin_on(const tensor_store *store, const stored_resource *weight) {
    if (weight->tensor.size < LEAST_PINNED_BYTES)
        return 0;
    return pinning_devices(store->devices);
}

void want_host_copy(tensor_store *store, bp_resource matrix, uint32_t device) {
    stored_resource *weight = &store->resources[matrix];
    bool would_help = !weight->source.data || store->devices->all[device].pin;
    if (would_help && !weight->copy.is_promised && !weight->copy.held)
        weight->copy.is_wanted = true;
}

bool awaits_promise(const tensor_store *store) {
    for (size_t id = 1; id < store->resource_count; id++) {
        const host_copy *copy = &store->resources[id].copy;
        if (copy->is_wanted && !copy->is_promised)
            return true;
    }
    return false;
}

void promise_host_copies(tensor_store *store) {
    for (size_t id = 1; id < store->resource_count; id++) {
        stored_resource *weight = &store->resources[id];
        if (weight->copy.is_wanted && !weight->copy.is_promised) {
            weight->copy.is_promised = true;
            weight->copy.promised_pins = devices_to_pin_on(store, weight);
        }
    }
}

/* The copy counts against the device that the weight lives on. */
static bp_status pay_for_block(const tensor_store *store, const stored_resource *weight,
                               const residence *home, host_block *block, bp_error *error) {
    const session_device *payer = &store->devices->all[home->device];
    /* The copy will replace an import, which a budget that the user set has counted already. */
    bool is_paid_for = home->is_imported && payer->shared->budget_is_set;
    if (!is_paid_for && weight->tensor.size > room_on(payer))
        return FAIL(error, BP_OUT_OF_MEMORY, "%s has no room for a copy of %s", payer->shared->name,
                    weight->name);

    block->payer = payer->shared;
    block->charged_bytes = weight->tensor.size;
    device_charge(block->payer, (int64_t)block->charged_bytes);
    return BP_OK;
}

/* Without a `home`, a new copy is free of charge. Drop *copy even after a failure. */
static bp_status find_or_allocate(const tensor_store *store, const stored_resource *weight,
                                  const residence *home, counted_copy **copy, bp_error *error) {
    bp_host *host = store->devices->host;
    counted_copy model = {.identity = identity_of(weight)};
    do
        *copy = next_copy(host, &model.identity, *copy);
    while (*copy && !(*copy)->in_host);
    if (hold_copy(*copy))
        return BP_OK;

    model.in_host = NEW_ARRAY(host_block, 1);
    if (model.in_host)
        *copy = add_copy(host, &model);
    if (!*copy) {
        free(model.in_host);
        return NO_MEMORY(error);
    }

    if (home)
        TRY(pay_for_block(store, weight, home, model.in_host, error));
    return reserve_staging(store->devices, &model.in_host->area, weight->tensor.size, 0, error);
}

static bp_status fill_host_copy(const tensor_store *store, const stored_resource *weight,
                                counted_copy *copy, bp_error *error) {
    while (!claim_copy(copy, store)) {
        TRY(await_filler(store->devices, copy, error));
        if (is_filled(copy))
            return BP_OK;
    }

    bp_status status = read_whole_source(weight, copy->in_host->area.memory, error);
    end_claim(copy, status == BP_OK);
    return status;
}

static bp_status take_host_copy(const tensor_store *store, stored_resource *weight,
                                const residence *home, bp_error *error) {
    bp_host *host = store->devices->host;
    counted_copy *copy = NULL;

    /* A copy without memory must be gone before another session can see it. */
    host_lock_budgets(host);
    bp_status status = find_or_allocate(store, weight, home, &copy, error);
    if (status == BP_OK) {
        host_unlock_budgets(host);
        status = fill_host_copy(store, weight, copy, error);
        host_lock_budgets(host);
    }

    if (status == BP_OK) {
        weight->copy.held = copy;
        weight->copy.pinned_on = pin_copy(store->devices, copy, devices_to_pin_on(store, weight));
    } else {
        drop_copy(host, copy);
    }
    host_unlock_budgets(host);
    return status;
}

bp_status copy_vector_to_host(tensor_store *store, bp_resource vector, bp_error *error) {
    stored_resource *weight = &store->resources[vector];
    if (bytes_in_host(weight))
        return BP_OK;
    return take_host_copy(store, weight, NULL, error);
}

/* The residence that reads a weight in host memory; 0 if there is none. */
static uint32_t import_of(const residence_table *table, bp_resource id) {
    uint32_t index = newest_residence(table, id);
    while (index && !table->entries[index].is_imported)
        index = table->entries[index].older;
    return index;
}

/* So that the weight takes host memory once, and not also as a mapped file. */
static bp_status import_host_copy(tensor_store *store, stored_resource *weight, uint32_t index,
                                  bp_error *error) {
    residence moved = store->residences.entries[index];
    moved.later_packing = (bp_packing){0};

    counted_copy *fresh;
    host_lock_budgets(store->devices->host);
    bp_status status = allocate_copy(store, &moved, &fresh, error);
    if (status != BP_OK)
        drop_host_copy(store->devices, weight);
    host_unlock_budgets(store->devices->host);
    TRY(status);

    replace_import(store, index, fresh);
    page_out_source(weight);
    return BP_OK;
}

static bp_status copy_matrix_to_host(tensor_store *store, bp_resource matrix, bp_error *error) {
    stored_resource *weight = &store->resources[matrix];
    uint32_t imported = import_of(&store->residences, matrix);
    uint32_t home = imported ? imported : newest_residence(&store->residences, matrix);
    TRY(take_host_copy(store, weight, &store->residences.entries[home], error));

    /* It may have followed another session there already. */
    if (imported && store->copies[imported]->backing != weight->copy.held)
        TRY(import_host_copy(store, weight, imported, error));
    return BP_OK;
}

bp_status make_wanted_copy(tensor_store *store, bp_resource matrix, bp_error *error) {
    stored_resource *weight = &store->resources[matrix];
    bp_status status = copy_matrix_to_host(store, matrix, error);
    if (status == BP_CANCELLED)
        return status;

    /* Without its copy, a mapped weight goes on streaming as promised, only more slowly. */
    weight->copy.is_wanted = false;
    weight->copy.is_promised = bytes_in_host(weight) != NULL;
    return status;
}

/* In the order of residences, as bp_session_pack goes, so that the same copies find room however
 * far that had got. */
bp_status keep_urgent_promises(tensor_store *store, bp_error *error) {
    for (size_t i = 1; i < store->residences.count; i++) {
        bp_resource id = store->residences.entries[i].resource;
        const stored_resource *weight = &store->resources[id];
        if (!weight->copy.is_promised || bytes_in_host(weight))
            continue;

        TRY(check_cancelled(store->devices, error));
        bp_status status = make_wanted_copy(store, id, error);
        if (status != BP_OUT_OF_MEMORY)
            TRY(status);
    }
    return BP_OK;
}
