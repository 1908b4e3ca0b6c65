/* Lays out scratch. Fusion changes which values exist and when, so the host's layout won't do. */
#include "lowering.h"
#include "support/layout.h"

static void find_lifetimes(const launch_list *list, layout_block *blocks) {
    for (uint32_t step = 0; step < list->count; step++) {
        for (int slot = 0; slot < MOST_SLOTS; slot++) {
            uint32_t base = list->tensors[list->launches[step].tensors[slot]].base;
            if (base && list->tensors[base].role == BP_ROLE_SCRATCH)
                layout_touch(&blocks[base], list->tensors[base].size, step);
        }
    }
}

/* The most bytes that are alive together, not counting partial sums. */
static bp_status find_peak(const lowering *work, const layout_block *blocks, uint64_t *peak) {
    const launch_list *list = work->list;
    int64_t *changes = NEW_ARRAY(int64_t, list->count + 1);
    if (!changes)
        return NO_MEMORY(work->error);

    for (size_t t = 0; t < list->tensor_count; t++) {
        if (list->tensors[t].slot == AMONG_PARTIALS)
            continue;
        changes[blocks[t].first] += (int64_t)blocks[t].size;
        changes[blocks[t].last + 1] -= (int64_t)blocks[t].size;
    }

    int64_t alive = 0;
    *peak = 0;
    for (size_t step = 0; step < list->count; step++) {
        alive += changes[step];
        *peak = MAX(*peak, (uint64_t)alive);
    }

    free(changes);
    return BP_OK;
}

/* The host reserves scratch for its largest batch, but it is smaller ones that split their work,
 * and their layouts have other gaps. So a plan with tiles asks for no less than its values' peak,
 * which only grows with the batch, and the most partial sums on top. */
static bp_status leave_room(const lowering *work, const layout_block *blocks, bp_needs *needs) {
    uint64_t wanted;
    TRY(find_peak(work, blocks, &wanted));
    wanted += work->backend->processors * MOST_PARTIAL_BYTES;

    /* The last buffer takes whatever the others don't hold. */
    uint32_t last = needs->scratch_count - 1;
    for (uint32_t i = 0; i < last; i++)
        wanted -= MIN(wanted, needs->scratch_bytes[i]);
    if (needs->max_allocation)
        wanted = MIN(wanted, needs->max_allocation);

    needs->scratch_bytes[last] = MAX(needs->scratch_bytes[last], wanted);
    return BP_OK;
}

bp_status lay_out_scratch(const lowering *work, bp_needs *needs) {
    launch_list *list = work->list;
    layout_block *blocks = NEW_ARRAY(layout_block, list->tensor_count);
    if (!blocks)
        return NO_MEMORY(work->error);

    find_lifetimes(list, blocks);
    bp_status status = layout_blocks(blocks, list->tensor_count, GPU_ALIGNMENT, needs, work->error);
    if (status == BP_OK && work->has_tiles && needs->scratch_count)
        status = leave_room(work, blocks, needs);

    for (size_t t = 0; t < list->tensor_count; t++) {
        if (blocks[t].size) {
            list->tensors[t].slot = blocks[t].buffer;
            list->tensors[t].scratch_offset = blocks[t].offset;
        }
    }
    list->scratch_count = needs->scratch_count;

    free(blocks);
    return status;
}
