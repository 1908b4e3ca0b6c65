#include "packing.h"

#include "allocation.h"
#include "upload.h"

/* The uploader works from the store, so the packed copy stands in for the import meanwhile. */
static bp_status fill_packed_copy(tensor_store *store, size_t index, const residence *packed,
                                  counted_copy *fresh, bp_error *error) {
    const residence imported = store->residences.entries[index];
    counted_copy *import = store->copies[index];

    store->residences.entries[index] = *packed;
    store->copies[index] = fresh;
    bp_status status = fill_residences(store, index, index + 1, error);

    store->residences.entries[index] = imported;
    store->copies[index] = import;
    return status;
}

static bp_status make_packed_copy(tensor_store *store, size_t index, bp_error *error) {
    bp_host *host = store->devices->host;
    residence packed = store->residences.entries[index];
    packed.is_imported = false;
    packed.packing = packed.later_packing;
    packed.later_packing = (bp_packing){0};

    /* Other sessions plan meanwhile, and mustn't find the weight counted twice. */
    counted_copy *fresh;
    host_lock_budgets(host);
    bp_status status = allocate_copy(store, &packed, &fresh, error);
    uint64_t waived_bytes = status == BP_OK ? waive_charge(store->copies[index]) : 0;
    host_unlock_budgets(host);
    TRY(status);

    /* First, so that the two copies are never resident together. */
    page_out_source(&store->resources[packed.resource]);
    status = fill_packed_copy(store, index, &packed, fresh, error);
    if (status == BP_OK) {
        replace_import(store, index, fresh);
        return BP_OK;
    }

    host_lock_budgets(host);
    drop_copy(host, fresh);
    restore_charge(store->copies[index], waived_bytes);
    host_unlock_budgets(host);
    return status;
}

bp_status pack_residence(tensor_store *store, size_t index, bp_error *error) {
    bp_status status = make_packed_copy(store, index, error);
    if (status != BP_CANCELLED)
        store->residences.entries[index].later_packing.layout = 0;
    return status;
}

/* Null unless the residence has a successor that its graphs can read. The caller becomes a user. */
static counted_copy *take_successor(const tensor_store *store, size_t index) {
    const residence *home = &store->residences.entries[index];
    if (!home->is_imported)
        return NULL;

    host_lock_budgets(store->devices->host);
    counted_copy *fresh = store->copies[index]->successor;
    uint32_t layout = fresh ? fresh->terms.packing.layout : 0;
    if (layout && layout != home->later_packing.layout)
        fresh = NULL;
    hold_copy(fresh);
    host_unlock_budgets(store->devices->host);
    return fresh;
}

bool follow_successors(tensor_store *store) {
    store->superseded_count =
        __atomic_load_n(&store->devices->host->superseded_count, __ATOMIC_RELAXED);

    bool has_new_layout = false;
    for (size_t i = 1; i < store->residences.count; i++) {
        counted_copy *fresh = take_successor(store, i);
        if (!fresh)
            continue;

        /* This session's runs may have brought the mapped pages back in. */
        page_out_source(&store->resources[store->residences.entries[i].resource]);
        has_new_layout |= fresh->terms.packing.layout != 0;
        replace_import(store, i, fresh);
    }
    return has_new_layout;
}
