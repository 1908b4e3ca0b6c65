#include "host_copies.h"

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
    if (would_help && !weight->copy.is_promised && !weight->copy.area.memory)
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

static bp_status fill_host_copy(const tensor_store *store, stored_resource *weight,
                                bp_error *error) {
    TRY(reserve_staging(store->devices, &weight->copy.area, weight->tensor.size,
                        devices_to_pin_on(store, weight), error));
    return read_whole_source(weight, weight->copy.area.memory, error);
}

bp_status copy_vector_to_host(tensor_store *store, bp_resource vector, bp_error *error) {
    stored_resource *weight = &store->resources[vector];
    if (bytes_in_host(weight))
        return BP_OK;

    bp_status status = fill_host_copy(store, weight, error);
    if (status != BP_OK)
        free_host_copy(store->devices, weight);
    return status;
}

/* The residence that reads a weight where its source has it; 0 if there is none. */
static uint32_t import_of(const residence_table *table, bp_resource id) {
    uint32_t index = newest_residence(table, id);
    while (index && !table->entries[index].is_imported)
        index = table->entries[index].older;
    return index;
}

/* The copy counts against the device that the weight lives on. */
static bp_status pay_for_copy(const tensor_store *store, stored_resource *weight,
                              const residence *home, bp_error *error) {
    const session_device *payer = &store->devices->all[home->device];
    /* The copy will replace an import, which a budget that the user set has counted already. */
    bool is_paid_for = home->is_imported && payer->shared->budget_is_set;

    host_lock_budgets(store->devices->host);
    bool has_room = is_paid_for || weight->tensor.size <= room_on(payer);
    if (has_room) {
        device_charge(payer->shared, (int64_t)weight->tensor.size);
        weight->copy.payer = payer->shared;
    }
    host_unlock_budgets(store->devices->host);

    if (!has_room)
        return FAIL(error, BP_OUT_OF_MEMORY, "%s has no room for a copy of %s", payer->shared->name,
                    weight->name);
    return BP_OK;
}

/* So that the weight takes host memory once, and not also as a mapped file. */
static bp_status import_host_copy(tensor_store *store, const stored_resource *weight,
                                  uint32_t index, bp_error *error) {
    residence *home = &store->residences.entries[index];
    const session_device *device = &store->devices->all[home->device];
    bp_buffer *buffer = NULL;
    TRY(DEVICE_CALL(device->shared, device->import->import, error, weight->copy.area.memory,
                    weight->tensor.size, &buffer));

    replace_import(store, home->device, store->places[index].buffer, buffer, 0);
    store->places[index] = (bp_binding){buffer, 0};
    home->later_packing.layout = 0;
    page_out_source(weight);
    return BP_OK;
}

static bp_status copy_matrix_to_host(tensor_store *store, bp_resource matrix, bp_error *error) {
    stored_resource *weight = &store->resources[matrix];
    uint32_t imported = import_of(&store->residences, matrix);
    uint32_t newest = newest_residence(&store->residences, matrix);

    TRY(pay_for_copy(store, weight, &store->residences.entries[imported ? imported : newest],
                     error));
    TRY(fill_host_copy(store, weight, error));
    if (imported)
        TRY(import_host_copy(store, weight, imported, error));
    return BP_OK;
}

bp_status make_wanted_copy(tensor_store *store, bp_resource matrix, bp_error *error) {
    stored_resource *weight = &store->resources[matrix];
    bp_status status = copy_matrix_to_host(store, matrix, error);
    if (status != BP_OK)
        free_host_copy(store->devices, weight);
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
