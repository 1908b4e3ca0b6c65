#include "loading.h"

#include "allocation.h"
#include "upload.h"

static bool reserve_copies(tensor_store *store, size_t count) {
    return reserve_items((void *)&store->copies, &store->copy_capacity, count,
                         sizeof(counted_copy *));
}

/* Borrowing ---------------------------------------------------------------------------------- */

static bool is_held(const tensor_store *store, bp_resource id, const counted_copy *copy) {
    const residence_table *table = &store->residences;
    uint32_t index = newest_residence(table, id);
    while (index && store->copies[index] != copy)
        index = table->entries[index].older;
    return index != 0;
}

static bool can_borrow(const tensor_store *store, const graph_survey *survey, bp_value base,
                       const counted_copy *copy) {
    const stored_resource *weight = &store->resources[survey->graph->tensors[base].slot];
    if (!copy->on_device || copy->successor || is_held(store, weight->tensor.slot, copy))
        return false;

    device_set working = store->devices->open & ~lost_devices(store->devices);
    uint32_t layout = copy->terms.packing.layout;
    if (!set_has(working, copy->terms.device) ||
        (layout && layout != packing_of(survey, copy->terms.device, base)->layout))
        return false;

    /* Another source's memory may go away with its session. */
    return !copy->imported || copy->backing || copy->imported == weight->source.data;
}

static bp_status borrow_weight(tensor_store *store, const graph_survey *survey, bp_value base,
                               bp_error *error) {
    bp_resource id = survey->graph->tensors[base].slot;
    const weight_identity identity = identity_of(&store->resources[id]);

    counted_copy *copy = NULL;
    while ((copy = next_copy(store->devices->host, &identity, copy))) {
        if (!can_borrow(store, survey, base, copy))
            continue;

        residence borrowed = copy->terms;
        borrowed.resource = id;
        if (borrowed.later_packing.layout != packing_of(survey, borrowed.device, base)->layout)
            borrowed.later_packing.layout = 0;

        size_t index = store->residences.count;
        if (!reserve_copies(store, index + 1))
            return NO_MEMORY(error);
        TRY(add_residence(&store->residences, borrowed, error));
        store->copies[index] = hold_copy(copy);
    }
    return BP_OK;
}

static bp_status borrow_for_graph(tensor_store *store, const graph_survey *survey,
                                  const pending_load *load, bp_error *error) {
    const bp_graph *graph = survey->graph;
    for (bp_resource id = 1; id < graph->resource_capacity; id++) {
        bp_value base = graph->resource_values[id];
        if (base && !newest_residence(&load->earlier_residences, id))
            TRY(borrow_weight(store, survey, base, error));
    }
    return BP_OK;
}

bp_status begin_load(tensor_store *store, const plan_facts *facts, pending_load *load,
                     bp_error *error) {
    load->earlier_residences = store->residences;
    TRY(init_residences(&store->residences, store->resource_count, error));
    TRY(copy_residences(&store->residences, &load->earlier_residences, error));

    for (uint32_t g = 0; g < facts->graph_count; g++)
        TRY(borrow_for_graph(store, &facts->surveys[g], load, error));
    return BP_OK;
}

/* Accepting a placement ---------------------------------------------------------------------- */

static void mark_bound(const graph_plan *plan, bool *is_bound) {
    for (uint32_t s = 0; plan && s < plan->stage_count; s++) {
        const stage *part = &plan->stages[s];
        for (uint32_t i = 0; i < part->partition.binding_count; i++)
            is_bound[part->locations[i].residence] = true;
    }
}

/* A weight that only streams is bound nowhere, but still needs its residence. */
static bool is_passed_over(const residence_table *table, size_t index, const bool *is_bound) {
    uint32_t other = newest_residence(table, table->entries[index].resource);
    while (other && !is_bound[other])
        other = table->entries[other].older;
    return other && !is_bound[index];
}

static void return_residence(tensor_store *store, size_t index, placement *planned,
                             bool *is_bound) {
    remove_residence(store, index);
    memmove(is_bound + index, is_bound + index + 1, store->residences.count - index);

    for (uint32_t g = 0; g < planned->graph_count; g++) {
        renumber_residences(planned->graphs[g].now, (uint32_t)index);
        renumber_residences(planned->graphs[g].later, (uint32_t)index);
    }
}

bp_status accept_residences(tensor_store *store, const pending_load *load, placement *planned,
                            bp_error *error) {
    size_t borrowed_end = store->residences.count;
    size_t count = planned->residences.count;
    if (!reserve_copies(store, count))
        return NO_MEMORY(error);
    bool *is_bound = NEW_ARRAY(bool, count);
    if (!is_bound)
        return NO_MEMORY(error);

    free_residences(&store->residences);
    store->residences = planned->residences;
    planned->residences = (residence_table){0};
    for (size_t i = borrowed_end; i < count; i++)
        store->copies[i] = NULL;

    for (uint32_t g = 0; g < planned->graph_count; g++) {
        mark_bound(planned->graphs[g].now, is_bound);
        mark_bound(planned->graphs[g].later, is_bound);
    }
    for (size_t i = borrowed_end; i-- > load->earlier_residences.count;) {
        if (is_passed_over(&store->residences, i, is_bound))
            return_residence(store, i, planned, is_bound);
    }

    free(is_bound);
    return BP_OK;
}

bp_status allocate_load(tensor_store *store, const pending_load *load, bp_error *error) {
    size_t first = load->earlier_residences.count;
    while (first < store->residences.count && store->copies[first])
        first++;
    return allocate_copies(store, first, error);
}

/* Ending ------------------------------------------------------------------------------------- */

bp_status finish_load(tensor_store *store, pending_load *load, bp_error *error) {
    size_t first = load->earlier_residences.count;
    TRY(fill_residences(store, first, store->residences.count, error));

    for (size_t i = first; i < store->residences.count; i++) {
        const residence *home = &store->residences.entries[i];
        count_residence(store, home, 1, &store->devices->all[home->device].usage);
    }
    free_residences(&load->earlier_residences);
    return BP_OK;
}

void undo_load(tensor_store *store, pending_load *load) {
    for (size_t i = load->earlier_residences.count; i < store->residences.count; i++)
        drop_copy(store->devices->host, store->copies[i]);

    free_residences(&store->residences);
    store->residences = load->earlier_residences;
}
