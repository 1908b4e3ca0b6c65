#include "snapshot.h"

#include "host/core/run/devices/buffers.h"

/* A weight comes from its source, as its device may hold it packed. */
static bp_status capture(snapshot *values, const location *where, const void **entry,
                         bp_error *error) {
    const tensor_store *store = values->store;
    const bp_tensor *tensor = &values->plan->tensors[where->value];
    const stored_resource *weight = NULL;
    if (tensor->role == BP_ROLE_WEIGHT) {
        weight = &store->resources[tensor->slot];
        *entry = bytes_in_host(weight);
        if (*entry)
            return BP_OK;
    }

    void *bytes = malloc(tensor->size);
    if (!bytes)
        return NO_MEMORY(error);
    values->owned[values->owned_count++] = bytes;
    *entry = bytes;

    if (weight)
        return read_whole_source(weight, bytes, error);

    uint32_t device = values->part->device;
    return read_buffer(&store->devices->all[device], binding_at(store, device, where), tensor->size,
                       bytes, error);
}

/* Captures the stage's tensors that have one role there. */
static bp_status capture_all(snapshot *values, uint32_t role, const void **entries,
                             bp_error *error) {
    const stage *part = values->part;
    for (uint32_t t = 1; t < part->partition.tensor_count; t++) {
        const bp_tensor *local = &part->tensors[t];
        if (local->base != t || local->role != role)
            continue;

        const location *where = &part->locations[local->slot];
        TRY(capture(values, where, &entries[where->value], error));
    }
    return BP_OK;
}

bp_status begin_snapshot(snapshot *values, const tensor_store *store, const graph_plan *plan,
                         const stage *part, bp_error *error) {
    *values = (snapshot){.store = store,
                         .plan = plan,
                         .part = part,
                         .before = NEW_ARRAY(const void *, plan->graph.tensor_count),
                         .after = NEW_ARRAY(const void *, plan->graph.tensor_count),
                         .owned = NEW_ARRAY(void *, 2 * (size_t)part->partition.binding_count)};
    if (!values->before || !values->after || !values->owned)
        return NO_MEMORY(error);

    TRY(capture_all(values, BP_ROLE_INPUT, values->before, error));
    TRY(capture_all(values, BP_ROLE_WEIGHT, values->before, error));
    return capture_all(values, BP_ROLE_STATE, values->before, error);
}

bp_status show_snapshot(snapshot *values, const bp_observer *observer, bp_error *error) {
    TRY(capture_all(values, BP_ROLE_OUTPUT, values->after, error));
    TRY(capture_all(values, BP_ROLE_STATE, values->after, error));

    bp_partition_values shown = {.graph = &values->plan->graph,
                                 .partition = &values->part->report,
                                 .before = values->before,
                                 .after = values->after};
    return observer->values(observer->user, &shown, error);
}

void free_snapshot(snapshot *values) {
    for (uint32_t i = 0; i < values->owned_count; i++)
        free(values->owned[i]);

    free((void *)values->before);
    free((void *)values->after);
    free((void *)values->owned);
}
