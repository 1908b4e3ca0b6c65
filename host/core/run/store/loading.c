#include "loading.h"

#include "host/core/run/devices/buffers.h"
#include "upload.h"

/* Weights share buffers, because some drivers allow few allocations or round each one up. */
#define SLAB_BYTES (1 * GIB)

/* If the device turns the memory down, the residence becomes an ordinary copy. */
static bp_status import_weight(tensor_store *store, size_t index, bp_error *error) {
    residence *home = &store->residences.entries[index];
    const session_device *device = &store->devices->all[home->device];
    const char *bytes = bytes_in_host(&store->resources[home->resource]);

    bp_buffer *buffer = NULL;
    bp_status status = DEVICE_CALL(device->shared, device->import->import, error, bytes,
                                   home->packing.size, &buffer);
    if (status == BP_UNSUPPORTED) {
        home->is_imported = false;
        return BP_OK;
    }
    TRY(status);

    uint64_t charged = device->shared->budget_is_set ? home->packing.size : 0;
    device_charge(device->shared, (int64_t)charged);
    store->buffers[store->buffer_count++] = (owned_buffer){home->device, buffer, charged};
    store->places[index].buffer = buffer;
    return BP_OK;
}

static bool needs_slab_on(const residence *home, uint32_t device) {
    return home->device == device && !home->is_imported;
}

/* Gives one buffer to the residence `first`, and to as many later ones on its device as fit. */
static bp_status allocate_slab(tensor_store *store, size_t first, bp_error *error) {
    const residence_table *table = &store->residences;
    uint32_t d = table->entries[first].device;
    session_device *device = &store->devices->all[d];
    uint64_t cap = MIN(SLAB_BYTES, device->shared->max_allocation);

    uint64_t bytes = 0;
    size_t end = first;
    for (; end < table->count; end++) {
        if (!needs_slab_on(&table->entries[end], d))
            continue;

        uint64_t offset = ROUND_UP(bytes, device->alignment);
        uint64_t size = table->entries[end].packing.size;
        if (bytes && offset + size > cap)
            break;
        store->places[end].offset = offset;
        bytes = offset + size;
    }

    bp_buffer *buffer = NULL;
    TRY(allocate_buffer(device, bytes, &buffer, error));
    store->buffers[store->buffer_count++] = (owned_buffer){d, buffer, bytes};

    for (size_t i = first; i < end; i++) {
        if (needs_slab_on(&table->entries[i], d))
            store->places[i].buffer = buffer;
    }
    return BP_OK;
}

static bp_status allocate_places(tensor_store *store, size_t first, bp_error *error) {
    size_t count = store->residences.count;
    if (!RESERVE(store->places, store->place_capacity, count) ||
        !RESERVE(store->buffers, store->buffer_capacity, store->buffer_count + count - first))
        return NO_MEMORY(error);
    memset(store->places + first, 0, (count - first) * sizeof *store->places);

    for (size_t i = first; i < count; i++) {
        if (store->residences.entries[i].is_imported)
            TRY(import_weight(store, i, error));
    }

    for (size_t i = first; i < count; i++) {
        if (!store->places[i].buffer)
            TRY(allocate_slab(store, i, error));
    }
    return BP_OK;
}

bp_status begin_load(tensor_store *store, residence_table *planned, pending_load *load,
                     bp_error *error) {
    *load = (pending_load){store->residences, store->buffer_count};
    store->residences = *planned;
    *planned = (residence_table){0};

    bp_status status = allocate_places(store, load->earlier_residences.count, error);
    if (status != BP_OK)
        undo_load(store, load);
    return status;
}

bp_status finish_load(tensor_store *store, pending_load *load, bp_error *error) {
    size_t first = load->earlier_residences.count;
    bp_status status = fill_residences(store, first, store->residences.count, error);
    if (status != BP_OK) {
        undo_load(store, load);
        return status;
    }

    for (size_t i = first; i < store->residences.count; i++) {
        const residence *home = &store->residences.entries[i];
        count_residence(store, home, &store->devices->all[home->device].usage);
    }
    free_residences(&load->earlier_residences);
    return BP_OK;
}

void undo_load(tensor_store *store, pending_load *load) {
    free_buffers_after(store, load->earlier_buffer_count);
    free_residences(&store->residences);
    store->residences = load->earlier_residences;
}
