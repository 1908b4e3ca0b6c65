/* Decides how soon each kernel may start, and works out what it may read before it has waited. */
#include "gpu.h"

static bool is_indexed(const launch *call) {
    return call->key.function == KERNEL_stream && call->arguments.product.experts;
}

bp_status plan_overlaps(const launch_list *list, launch_overlap **overlaps, bp_error *error) {
    /* By base tensor: how many launches there are up to its last writer. */
    size_t *written_by = NEW_ARRAY(size_t, list->tensor_count), ended = 0;
    *overlaps = NEW_ARRAY(launch_overlap, list->count + 1);
    if (!written_by || !*overlaps) {
        free(written_by);
        return NO_MEMORY(error);
    }
    /* Tiles that start early crowd onto the first free multiprocessors. Hopper's are too large to,
     * if the kernels between them don't run far ahead. */
    bool may_crowd = false, has_tiles = false;
    for (const launch *call = list->launches; call < list->launches + list->count; call++) {
        may_crowd |= call->key.function == KERNEL_matrix_tiles;
        has_tiles |= call->key.function == KERNEL_to_panels;
    }
    for (size_t i = 0; i < list->count; i++) {
        const launch *call = &list->launches[i];
        launch_overlap *overlap = &(*overlaps)[i];
        overlap->starts_early = i > 0 && !may_crowd;
        /* An indexed product gains most from finding its ids or its activations settled. */
        overlap->releases_at_once = !has_tiles && i + 1 < list->count && !is_indexed(call + 1);
        for (int slot = 0; slot < MOST_SLOTS; slot++)
            if (written_by[list->tensors[call->tensors[slot]].base] > ended)
                overlap->unsettled_slots |= 1U << slot;
        for (int slot = 0; slot < MOST_SLOTS; slot++)
            if (call->written >> slot & 1)
                written_by[list->tensors[call->tensors[slot]].base] = i + 1;
        ended = overlap->releases_at_once ? ended : i;
    }
    free(written_by);
    return BP_OK;
}
