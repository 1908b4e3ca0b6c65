#include "packing.h"

#include "host/core/run/devices/buffers.h"
#include "upload.h"

/* Moves an imported residence into `buffer`, or leaves it as it was. */
static bp_status move_into(tensor_store *store, size_t index, bp_buffer *buffer, bp_error *error) {
    residence *home = &store->residences.entries[index];
    const residence imported = *home;
    const bp_binding import = store->places[index];

    /* First, so that the two copies are never resident together. */
    page_out_source(&store->resources[home->resource]);
    home->is_imported = false;
    home->packing = home->later_packing;
    store->places[index] = (bp_binding){buffer, 0};

    bp_status status = fill_residences(store, index, index + 1, error);
    if (status != BP_OK) {
        *home = imported;
        store->places[index] = import;
        return status;
    }

    replace_import(store, home->device, import.buffer, buffer, home->packing.size);
    bp_usage *usage = &store->devices->all[home->device].usage;
    usage->weight_bytes -= imported.packing.size;
    count_residence(store, home, usage);
    return BP_OK;
}

static bp_status make_packed_copy(tensor_store *store, size_t index, bp_error *error) {
    const residence *home = &store->residences.entries[index];
    session_device *device = &store->devices->all[home->device];
    uint64_t bytes = home->later_packing.size;

    bp_buffer *buffer = NULL;
    host_lock_budgets(store->devices->host);
    bp_status status = allocate_buffer(device, bytes, &buffer, error);
    host_unlock_budgets(store->devices->host);
    TRY(status);

    status = move_into(store, index, buffer, error);
    if (status != BP_OK)
        free_buffer(device, buffer, bytes);
    return status;
}

bp_status pack_residence(tensor_store *store, size_t index, bp_error *error) {
    bp_status status = make_packed_copy(store, index, error);
    if (status != BP_CANCELLED)
        store->residences.entries[index].later_packing.layout = 0;
    return status;
}
