#include "store.h"

bp_status open_store(tensor_store *store, session_devices *devices, bp_error *error) {
    *store = (tensor_store){.devices = devices};
    if (!RESERVE(store->resources, store->resource_capacity, 1))
        return NO_MEMORY(error);

    store->resource_count = 1;
    return init_residences(&store->residences, store->resource_count, error);
}

static void drop_all_copies(tensor_store *store) {
    bp_host *host = store->devices->host;
    host_lock_budgets(host);
    for (size_t i = 1; i < store->residences.count; i++)
        drop_copy(host, store->copies[i]);
    for (size_t id = 1; id < store->resource_count; id++)
        drop_host_copy(store->devices, &store->resources[id]);
    host_unlock_budgets(host);
}

void close_store(tensor_store *store) {
    if (store->devices && store->devices->host)
        drop_all_copies(store);
    for (size_t id = 1; id < store->resource_count; id++)
        free(store->resources[id].name);

    free((void *)store->copies);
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
    if (!id || id >= store->resource_count || store->resources[id].is_released)
        return NULL;
    return &store->resources[id];
}

void retire_resource(tensor_store *store, bp_resource id) {
    stored_resource *ended = &store->resources[id];
    if (ended->copy.held) {
        host_lock_budgets(store->devices->host);
        drop_host_copy(store->devices, ended);
        host_unlock_budgets(store->devices->host);
    }
    *ended = (stored_resource){.name = ended->name, .tensor = ended->tensor, .is_released = true};
}

void remove_residence(tensor_store *store, size_t index) {
    residence_table *table = &store->residences;
    drop_copy(store->devices->host, store->copies[index]);

    table->count--;
    for (size_t i = index; i < table->count; i++) {
        table->entries[i] = table->entries[i + 1];
        store->copies[i] = store->copies[i + 1];
    }
    relink_residences(table);
}

void replace_import(tensor_store *store, size_t index, counted_copy *fresh) {
    residence *home = &store->residences.entries[index];
    bp_usage *usage = &store->devices->all[home->device].usage;

    count_residence(store, home, -1, usage);
    home->is_imported = fresh->terms.is_imported;
    home->packing = fresh->terms.packing;
    home->later_packing.layout = 0;
    count_residence(store, home, 1, usage);

    host_lock_budgets(store->devices->host);
    supersede_copy(store->devices->host, store->copies[index], fresh);
    host_unlock_budgets(store->devices->host);
    store->copies[index] = fresh;
}

static void drop_residences_on(tensor_store *store, device_set left) {
    residence_table *table = &store->residences;
    size_t kept = 1;

    for (size_t i = 1; i < table->count; i++) {
        stored_resource *held = &store->resources[table->entries[i].resource];
        if (set_has(left, table->entries[i].device)) {
            held->was_lost = held->tensor.role == BP_ROLE_STATE;
            drop_copy(store->devices->host, store->copies[i]);
            continue;
        }

        table->entries[kept] = table->entries[i];
        store->copies[kept++] = store->copies[i];
    }

    table->count = kept;
    relink_residences(table);
}

void leave_devices(tensor_store *store, device_set left) {
    host_lock_budgets(store->devices->host);

    for (size_t id = 1; id < store->resource_count; id++) {
        host_copy *copy = &store->resources[id].copy;
        store->resources[id].was_lost = false;
        unpin_copy(store->devices, copy->held, copy->pinned_on & left);
        copy->pinned_on &= ~left;

        /* The plans that wanted copies are void. New ones will say what they want. */
        if (!copy->held)
            *copy = (host_copy){0};
        copy->promised_pins &= ~left;
    }

    drop_residences_on(store, left);
    host_unlock_budgets(store->devices->host);
}

void count_residence(const tensor_store *store, const residence *counted, int sign,
                     bp_usage *usage) {
    uint64_t bytes = counted->packing.size;
    if (!counted->is_imported)
        bytes = ROUND_UP(bytes, store->devices->all[counted->device].alignment);

    uint64_t change = (uint64_t)(sign * (int64_t)bytes);
    if (store->resources[counted->resource].tensor.role == BP_ROLE_STATE)
        usage->state_bytes += change;
    else
        usage->weight_bytes += change;
}
