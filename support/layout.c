#include "support/layout.h"

#include "support/util.h"

static int by_start(const void *left, const void *right) {
    const layout_block *a = *(layout_block *const *)left, *b = *(layout_block *const *)right;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    return a < b ? -1 : a > b;
}

/* Finds the first gap that holds `block` among `live`, which is sorted by buffer and offset.
 * Returns where the block belongs in that order. */
static size_t find_gap(layout_block *block, layout_block *const *live, size_t live_count,
                       uint64_t alignment, uint64_t cap) {
    block->buffer = 0;
    block->offset = 0;
    for (size_t at = 0;;) {
        bool neighbour = at < live_count && live[at]->buffer == block->buffer;
        uint64_t end = neighbour ? live[at]->offset : cap;
        if (block->offset <= end && block->size <= end - block->offset)
            return at;
        if (neighbour) {
            block->offset = ROUND_UP(live[at]->offset + live[at]->size, alignment);
            at++;
        } else {
            block->buffer++;
            block->offset = 0;
        }
    }
}

static bp_status sweep(layout_block **order, size_t count, layout_block **live, uint64_t alignment,
                       bp_needs *needs, bp_error *error) {
    uint64_t cap = needs->max_allocation ? needs->max_allocation : UINT64_MAX;
    size_t live_count = 0;
    for (size_t i = 0; i < count; i++) {
        layout_block *block = order[i];
        if (block->size > cap)
            return FAIL(error, BP_OUT_OF_MEMORY,
                        "a tensor of %s passes the cap of %s on one allocation",
                        format_size(block->size).text, format_size(cap).text);
        size_t kept = 0;
        for (size_t j = 0; j < live_count; j++)
            if (live[j]->last >= block->first)
                live[kept++] = live[j];
        size_t at = find_gap(block, live, kept, alignment, cap);
        if (block->buffer >= BP_MAX_SCRATCH_BUFFERS)
            return FAIL(error, BP_OUT_OF_MEMORY,
                        "scratch needs more than %d buffers of %s; raise max_allocation or use "
                        "smaller batches",
                        BP_MAX_SCRATCH_BUFFERS, format_size(cap).text);
        memmove(live + at + 1, live + at, (kept - at) * sizeof(layout_block *));
        live[at] = block;
        live_count = kept + 1;
        uint64_t *bytes = &needs->scratch_bytes[block->buffer];
        *bytes = MAX(*bytes, block->offset + block->size);
        needs->scratch_count = MAX(needs->scratch_count, block->buffer + 1);
    }
    return BP_OK;
}

bp_status layout_blocks(layout_block *blocks, size_t count, uint64_t alignment, bp_needs *needs,
                        bp_error *error) {
    needs->scratch_count = 0;
    memset(needs->scratch_bytes, 0, sizeof needs->scratch_bytes);
    layout_block **order = NEW_ARRAY(layout_block *, 2 * count);
    if (!order)
        return NO_MEMORY(error);
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if (blocks[i].size)
            order[used++] = &blocks[i];
    qsort(order, used, sizeof(layout_block *), by_start);
    bp_status status = sweep(order, used, order + count, alignment, needs, error);
    free(order);
    return status;
}

bp_status layout_partition(const bp_partition *partition, bp_tensor *tensors, uint64_t alignment,
                           bp_needs *needs, bp_error *error) {
    layout_block *blocks = NEW_ARRAY(layout_block, partition->tensor_count);
    if (!blocks)
        return NO_MEMORY(error);
    for (uint32_t n = 0; n < partition->node_count; n++) {
        const bp_node *node = bp_node_at(partition, n);
        for (int i = -1; i < BP_MAX_INPUTS; i++) {
            uint32_t base = tensors[i < 0 ? node->output : node->input[i]].base;
            if (base && tensors[base].role == BP_ROLE_SCRATCH)
                layout_touch(&blocks[base], tensors[base].size, n);
        }
    }
    bp_status status = layout_blocks(blocks, partition->tensor_count, alignment, needs, error);
    for (uint32_t t = 0; t < partition->tensor_count; t++) {
        if (blocks[t].size) {
            tensors[t].slot = blocks[t].buffer;
            tensors[t].scratch_offset = blocks[t].offset;
        }
    }
    free(blocks);
    return status;
}
