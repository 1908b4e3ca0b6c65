#include "store.h"

#include "host/core/run/devices/buffers.h"

bp_status open_store(tensor_store *store, session_devices *devices, bp_error *error) {
    *store = (tensor_store){.devices = devices};
    if (!RESERVE(store->resources, store->resource_capacity, 1))
        return NO_MEMORY(error);

    store->resource_count = 1;
    return init_residences(&store->residences, store->resource_count, error);
}

void close_store(tensor_store *store) {
    /* Buffers first, as some may be imports of host copies. */
    free_buffers_after(store, 0);
    for (size_t id = 1; id < store->resource_count; id++) {
        free_host_copy(store->devices, &store->resources[id]);
        free(store->resources[id].name);
    }

    free(store->buffers);
    free(store->places);
    free_residences(&store->residences);
    free(store->resources);
}

bp_status add_resource(tensor_store *store, const char *name, bp_tensor tensor, bp_source source,
                       bp_resource *id, bp_error *error) {
    if (!RESERVE(store->resources, store->resource_capacity, store->resource_count + 1))
        return NO_MEMORY(error);

    char *own_name = strdup(name);
    if (!own_name)
        return NO_MEMORY(error);

    *id = (bp_resource)store->resource_count++;
    tensor.slot = *id;
    store->resources[*id] = (stored_resource){.name = own_name, .tensor = tensor, .source = source};
    return BP_OK;
}

const stored_resource *find_resource(const tensor_store *store, bp_resource id) {
    return id && id < store->resource_count ? &store->resources[id] : NULL;
}

static void free_owned(const tensor_store *store, const owned_buffer *owned) {
    free_buffer(&store->devices->all[owned->device], owned->buffer, owned->charged_bytes);
}

void free_buffers_after(tensor_store *store, size_t kept) {
    while (store->buffer_count > kept)
        free_owned(store, &store->buffers[--store->buffer_count]);
}

void replace_import(tensor_store *store, uint32_t device, bp_buffer *import, bp_buffer *fresh,
                    uint64_t charged_bytes) {
    owned_buffer *owned = store->buffers;
    while (owned->device != device || owned->buffer != import)
        owned++;

    free_owned(store, owned);
    *owned = (owned_buffer){device, fresh, charged_bytes};
}

static void free_buffers_on(tensor_store *store, device_set left) {
    size_t kept = 0;
    for (size_t i = 0; i < store->buffer_count; i++) {
        if (set_has(left, store->buffers[i].device))
            free_owned(store, &store->buffers[i]);
        else
            store->buffers[kept++] = store->buffers[i];
    }
    store->buffer_count = kept;
}

static void drop_residences_on(tensor_store *store, device_set left) {
    residence_table *table = &store->residences;
    size_t kept = 1;

    for (size_t i = 1; i < table->count; i++) {
        stored_resource *held = &store->resources[table->entries[i].resource];
        if (set_has(left, table->entries[i].device)) {
            held->was_lost = held->tensor.role == BP_ROLE_STATE;
            continue;
        }

        table->entries[kept] = table->entries[i];
        store->places[kept++] = store->places[i];
    }

    table->count = kept;
    relink_residences(table);
}

void leave_devices(tensor_store *store, device_set left) {
    free_buffers_on(store, left);

    for (size_t id = 1; id < store->resource_count; id++) {
        host_copy *copy = &store->resources[id].copy;
        store->resources[id].was_lost = false;
        unpin_staging(store->devices, &copy->area, left);

        /* The plans that wanted copies are void. New ones will say what they want. */
        if (!copy->area.memory)
            *copy = (host_copy){0};
        copy->promised_pins &= ~left;
    }

    drop_residences_on(store, left);
}

void count_residence(const tensor_store *store, const residence *counted, bp_usage *usage) {
    uint64_t bytes = counted->packing.size;
    if (!counted->is_imported)
        bytes = ROUND_UP(bytes, store->devices->all[counted->device].alignment);

    if (store->resources[counted->resource].tensor.role == BP_ROLE_STATE)
        usage->state_bytes += bytes;
    else
        usage->weight_bytes += bytes;
}
