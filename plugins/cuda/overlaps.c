/* On Hopper and later, a kernel may start while those before it still run, and wait for them only
 * when it needs their results. This decides which kernels do, and what each may read at once. */
#include "gpu.h"

static bool launches_kernel(const launch_list *list, int function) {
    for (size_t i = 0; i < list->count; i++)
        if ((int)list->launches[i].key.function == function)
            return true;
    return false;
}

static bool is_indexed_product(const launch *call) {
    int function = (int)call->key.function;
    return (function == KERNEL_stream || function == KERNEL_matvec_codes) &&
           call->arguments.product.experts;
}

/* Whether the next kernel may start before this one has done its own waiting. An indexed product
 * may not, as it gains more from finding its ids or its activations already written. Nor may what
 * follows the first attention, so that every later one finds its blocks of queries ready. */
static bool lets_next_run_ahead(const launch_list *list, size_t index) {
    if (index && list->launches[index - 1].key.function == KERNEL_cut_queries)
        return false;
    return index + 1 < list->count && !is_indexed_product(&list->launches[index + 1]);
}

static uint32_t base_in_slot(const launch_list *list, const launch *call, int slot) {
    return list->tensors[call->tensors[slot]].base;
}

bp_status plan_overlaps(const launch_list *list, launch_overlap **overlaps, bp_error *error) {
    /* For each base tensor: how many launches must have ended for it to be fully written. */
    size_t *settled_after = NEW_ARRAY(size_t, list->tensor_count);
    *overlaps = NEW_ARRAY(launch_overlap, list->count + 1);
    if (!settled_after || !*overlaps) {
        free(settled_after);
        return NO_MEMORY(error);
    }

    /* Tiles that start early crowd onto the first processors to fall free. Hopper's tiles are too
     * large to do so, provided that the kernels between them don't run far ahead. */
    bool tiles_would_crowd =
        launches_kernel(list, KERNEL_matrix_tiles) || launches_kernel(list, KERNEL_code_tiles);
    bool has_hopper_tiles = launches_kernel(list, KERNEL_to_panels);

    size_t surely_ended = 0;
    for (size_t i = 0; i < list->count; i++) {
        const launch *call = &list->launches[i];
        launch_overlap *overlap = &(*overlaps)[i];
        overlap->starts_early = i > 0 && !tiles_would_crowd;
        overlap->releases_at_once = !has_hopper_tiles && lets_next_run_ahead(list, i);

        for (int slot = 0; slot < MOST_SLOTS; slot++)
            if (settled_after[base_in_slot(list, call, slot)] > surely_ended)
                overlap->unsettled_slots |= 1U << slot;

        for (int slot = 0; slot < MOST_SLOTS; slot++)
            if (call->written & (1U << slot))
                settled_after[base_in_slot(list, call, slot)] = i + 1;

        if (!overlap->releases_at_once)
            surely_ended = i;
    }

    free(settled_after);
    return BP_OK;
}
