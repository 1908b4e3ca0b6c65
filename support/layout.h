/* Packs blocks with known lifetimes into a few buffers, so that those never alive together share
 * bytes. */
#ifndef SUPPORT_LAYOUT_H
#define SUPPORT_LAYOUT_H

#include <backplane/plugin.h>

typedef struct {
    uint64_t size;        /* 0 leaves the block out */
    uint32_t first, last; /* the steps in which it is alive, inclusive */
    uint32_t buffer;      /* out */
    uint64_t offset;      /* out */
} layout_block;

/* Fills the scratch buffers of `needs`, none larger than its max_allocation. */
bp_status layout_blocks(layout_block *blocks, size_t count, uint64_t alignment, bp_needs *needs,
                        bp_error *error);

/* Widens a block's lifetime to take in `step`; steps must come in order. */
static inline void layout_touch(layout_block *block, uint64_t size, uint32_t step) {
    if (!block->size)
        *block = (layout_block){.size = size, .first = step};
    block->last = step;
}

/* Gives the scratch tensors of a partition the layout for unfused, in-order execution.
 * `tensors` is the partition's own array, writable. */
bp_status layout_partition(const bp_partition *partition, bp_tensor *tensors, uint64_t alignment,
                           bp_needs *needs, bp_error *error);

#endif
