#include "support/layout.h"

#include "support/util.h"

/* The blocks that are alive in one step, sorted by buffer and then by offset. */
typedef struct {
    layout_block **blocks;
    size_t count;
} live_set;

/* Ties keep the order of the array, so that every qsort gives the same layout. */
static int by_first_step(const void *left, const void *right) {
    const layout_block *a = *(layout_block *const *)left;
    const layout_block *b = *(layout_block *const *)right;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    return (a > b) - (a < b);
}

static void drop_dead_blocks(live_set *live, uint32_t step) {
    size_t kept = 0;
    for (size_t i = 0; i < live->count; i++)
        if (live->blocks[i]->last >= step)
            live->blocks[kept++] = live->blocks[i];
    live->count = kept;
}

/* Gives `block` the first gap that holds it, and adds it to the set. */
static void place_block(layout_block *block, live_set *live, uint64_t alignment, uint64_t cap) {
    block->buffer = 0;
    block->offset = 0;

    /* A gap ends at the next live block, or else at the end of the buffer. */
    size_t next = 0;
    while (true) {
        bool has_neighbour = next < live->count && live->blocks[next]->buffer == block->buffer;
        uint64_t gap_end = has_neighbour ? live->blocks[next]->offset : cap;
        if (block->offset <= gap_end && block->size <= gap_end - block->offset)
            break;

        if (has_neighbour) {
            const layout_block *neighbour = live->blocks[next++];
            block->offset = ROUND_UP(neighbour->offset + neighbour->size, alignment);
        } else {
            block->buffer++;
            block->offset = 0;
        }
    }

    memmove(live->blocks + next + 1, live->blocks + next,
            (live->count - next) * sizeof(layout_block *));
    live->blocks[next] = block;
    live->count++;
}

static bp_status place_in_order(layout_block **order, size_t count, live_set *live,
                                uint64_t alignment, bp_needs *needs, bp_error *error) {
    uint64_t cap = needs->max_allocation ? needs->max_allocation : UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        layout_block *block = order[i];
        if (block->size > cap)
            return FAIL(error, BP_OUT_OF_MEMORY,
                        "a tensor of %s passes the cap of %s on one allocation",
                        format_size(block->size).text, format_size(cap).text);

        drop_dead_blocks(live, block->first);
        place_block(block, live, alignment, cap);
        if (block->buffer >= BP_MAX_SCRATCH_BUFFERS)
            return FAIL(error, BP_OUT_OF_MEMORY,
                        "scratch needs more than %d buffers of %s; raise max_allocation or use "
                        "smaller batches",
                        BP_MAX_SCRATCH_BUFFERS, format_size(cap).text);

        uint64_t *buffer_bytes = &needs->scratch_bytes[block->buffer];
        *buffer_bytes = MAX(*buffer_bytes, block->offset + block->size);
        needs->scratch_count = MAX(needs->scratch_count, block->buffer + 1);
    }
    return BP_OK;
}

bp_status layout_blocks(layout_block *blocks, size_t count, uint64_t alignment, bp_needs *needs,
                        bp_error *error) {
    needs->scratch_count = 0;
    memset(needs->scratch_bytes, 0, sizeof needs->scratch_bytes);

    /* The second half is room for the live set. */
    layout_block **order = NEW_ARRAY(layout_block *, 2 * count);
    if (!order)
        return NO_MEMORY(error);
    live_set live = {.blocks = order + count};

    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if (blocks[i].size)
            order[used++] = &blocks[i];
    qsort(order, used, sizeof(layout_block *), by_first_step);

    bp_status status = place_in_order(order, used, &live, alignment, needs, error);
    free(order);
    return status;
}

/* A view keeps the tensor that it is a view of alive. */
static void note_use(const bp_tensor *tensors, uint32_t tensor, uint32_t step,
                     layout_block *blocks) {
    uint32_t base = tensors[tensor].base;
    if (base && tensors[base].role == BP_ROLE_SCRATCH)
        layout_touch(&blocks[base], tensors[base].size, step);
}

bp_status layout_partition(const bp_partition *partition, bp_tensor *tensors, uint64_t alignment,
                           bp_needs *needs, bp_error *error) {
    layout_block *blocks = NEW_ARRAY(layout_block, partition->tensor_count);
    if (!blocks)
        return NO_MEMORY(error);

    for (uint32_t step = 0; step < partition->node_count; step++) {
        const bp_node *node = bp_node_at(partition, step);
        note_use(tensors, node->output, step, blocks);
        for (int i = 0; i < BP_MAX_INPUTS; i++)
            note_use(tensors, node->input[i], step, blocks);
    }

    bp_status status = layout_blocks(blocks, partition->tensor_count, alignment, needs, error);
    for (uint32_t tensor = 0; tensor < partition->tensor_count; tensor++) {
        if (blocks[tensor].size) {
            tensors[tensor].slot = blocks[tensor].buffer;
            tensors[tensor].scratch_offset = blocks[tensor].offset;
        }
    }

    free(blocks);
    return status;
}
