#include "allocation.h"

#include "host/core/run/devices/buffers.h"

/* Copies share buffers, because some drivers allow few allocations or round each one up. */
#define SLAB_BYTES (1 * GIB)

static const stored_resource *resource_at(const tensor_store *store, const residence *home) {
    return &store->resources[home->resource];
}

/* An import is of no use to a session whose own bytes lie elsewhere: they may go away first. */
static counted_copy *find_like_copy(const tensor_store *store, const residence *home) {
    const stored_resource *weight = resource_at(store, home);
    const weight_identity identity = identity_of(weight);
    const char *imported = home->is_imported ? bytes_in_host(weight) : NULL;

    counted_copy *copy = NULL;
    while ((copy = next_copy(store->devices->host, &identity, copy))) {
        if (copy->on_device && copy->terms.device == home->device &&
            copy->terms.packing.layout == home->packing.layout && copy->imported == imported)
            break;
    }
    return copy;
}

static bp_status add_tenant(const tensor_store *store, const residence *home, slab *memory,
                            uint64_t offset, counted_copy **copy, bp_error *error) {
    const stored_resource *held = resource_at(store, home);
    counted_copy model = {.identity = identity_of(held),
                          .on_device = memory,
                          .place = {memory->buffer, offset},
                          .terms = *home};
    if (home->is_imported) {
        model.imported = bytes_in_host(held);
        model.backing = held->copy.held;
        model.is_filled = true;
    }

    *copy = add_copy(store->devices->host, &model);
    if (!*copy)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status import_into(const tensor_store *store, const residence *home, slab *memory,
                             bp_error *error) {
    const session_device *device = &store->devices->all[home->device];
    const stored_resource *weight = resource_at(store, home);
    bp_buffer *buffer = NULL;
    TRY(DEVICE_CALL(device->shared, device->import->import, error, bytes_in_host(weight),
                    home->packing.size, &buffer));
    memory->buffer = buffer;

    /* A host copy has been paid for as such. */
    if (device->shared->budget_is_set && !weight->copy.held)
        memory->charged_bytes = home->packing.size;
    device_charge(device->shared, (int64_t)memory->charged_bytes);
    return BP_OK;
}

static bp_status allocate_into(session_device *device, uint64_t bytes, slab *memory,
                               bp_error *error) {
    bp_buffer *buffer = NULL;
    TRY(allocate_buffer(device, bytes, &buffer, error));

    memory->buffer = buffer;
    memory->charged_bytes = bytes;
    return BP_OK;
}

/* It has no buffer yet. Null if memory ran out. */
static slab *new_slab(const session_device *device) {
    slab *memory = NEW_ARRAY(slab, 1);
    if (memory)
        memory->device = device->shared;
    return memory;
}

bp_status allocate_copy(const tensor_store *store, const residence *home, counted_copy **copy,
                        bp_error *error) {
    *copy = hold_copy(find_like_copy(store, home));
    if (*copy)
        return BP_OK;

    session_device *device = &store->devices->all[home->device];
    slab *memory = new_slab(device);
    if (!memory)
        return NO_MEMORY(error);

    bp_status status;
    if (home->is_imported)
        status = import_into(store, home, memory, error);
    else
        status = allocate_into(device, home->packing.size, memory, error);
    if (status == BP_OK)
        status = add_tenant(store, home, memory, 0, copy, error);

    free_if_vacant(memory);
    return status;
}

/* A slab lasts as long as any of its copies, so those must be likely to end together. */
static bool can_share_slab(const tensor_store *store, size_t first, size_t other) {
    const residence *entries = store->residences.entries;
    const stored_resource *one = resource_at(store, &entries[first]);
    const stored_resource *two = resource_at(store, &entries[other]);

    return !store->copies[other] && entries[other].device == entries[first].device &&
           one->tensor.role == two->tensor.role && one->source.owner == two->source.owner;
}

/* The bytes of a slab for the residence `first` and as many later ones as fit, up to `end`. */
static uint64_t measure_slab(const tensor_store *store, size_t first, size_t *end) {
    const residence_table *table = &store->residences;
    const session_device *device = &store->devices->all[table->entries[first].device];
    uint64_t cap = MIN(SLAB_BYTES, device->shared->max_allocation);

    uint64_t bytes = 0;
    for (*end = first; *end < table->count; ++*end) {
        if (!can_share_slab(store, first, *end))
            continue;

        uint64_t widened = ROUND_UP(bytes, device->alignment) + table->entries[*end].packing.size;
        if (bytes && widened > cap)
            break;
        bytes = widened;
    }
    return bytes;
}

static bp_status allocate_slab(tensor_store *store, size_t first, bp_error *error) {
    const residence *entries = store->residences.entries;
    session_device *device = &store->devices->all[entries[first].device];
    slab *memory = new_slab(device);
    if (!memory)
        return NO_MEMORY(error);

    size_t end;
    bp_status status = allocate_into(device, measure_slab(store, first, &end), memory, error);

    uint64_t offset = 0;
    for (size_t i = first; status == BP_OK && i < end; i++) {
        if (!can_share_slab(store, first, i))
            continue;

        status = add_tenant(store, &entries[i], memory, offset, &store->copies[i], error);
        offset = ROUND_UP(offset + entries[i].packing.size, device->alignment);
    }

    free_if_vacant(memory);
    return status;
}

/* If the device turns the memory down, the residence becomes an ordinary copy. */
static bp_status import_or_find(tensor_store *store, size_t index, bp_error *error) {
    residence *home = &store->residences.entries[index];
    if (home->is_imported) {
        bp_status status = allocate_copy(store, home, &store->copies[index], error);
        if (status != BP_UNSUPPORTED)
            return status;
        home->is_imported = false;
    }

    store->copies[index] = hold_copy(find_like_copy(store, home));
    return BP_OK;
}

bp_status allocate_copies(tensor_store *store, size_t first, bp_error *error) {
    for (size_t i = first; i < store->residences.count; i++)
        TRY(import_or_find(store, i, error));

    for (size_t i = first; i < store->residences.count; i++) {
        if (!store->copies[i])
            TRY(allocate_slab(store, i, error));
    }
    return BP_OK;
}
