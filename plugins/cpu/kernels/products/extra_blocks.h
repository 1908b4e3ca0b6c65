/* Finds the parts of a block of an extra type, in a panel. */
#ifndef CPU_PRODUCTS_EXTRA_BLOCKS_H
#define CPU_PRODUCTS_EXTRA_BLOCKS_H

#include "groups.h"

#include "plugins/common/kernels/extra_types/codebooks.h"

#include "plugins/common/kernels/extra_types/codes.h"

#define MOST_BLOCK_GROUPS 8

/* Memory that a block may need while it is decoded. */
typedef struct {
    vfloat interleaved[MOST_BLOCK_WORDS + 1];
    /* By group and pair of entries. Each row has two indices side by side. */
    uint16_t indices[MOST_BLOCK_GROUPS][GROUP_STEPS / 2][2 * LANES];
} block_room;

/* A block of each of a panel's rows. */
typedef struct {
    const char *words;
    block_header header;
    vfloat unit;
    block_room *room;
} panel_block;

/* What one group's codes are made from. */
typedef struct {
    int index;           /* within the block */
    block_header header; /* with the group's side words */
    vuint lows[GROUP_STEPS];
} group_words;

/* Only one token's strip may still be rows, whose blocks are then interleaved first. */
INLINE panel_block find_block(uint32_t type, const product_tile *tile, bool may_be_rows, int64_t p,
                              int64_t b, block_room *room) {
    const int64_t panel_size = panel_bytes(type, tile->columns, LANES);
    const char *panel = tile->strip + p * panel_size;
    const char *words = panel + b * panel_block_bytes(type);
    const char *scales = panel + blocks_in_row(type, tile->columns) * panel_block_bytes(type) +
                         b * LANES * lone_bytes(type);

    if (may_be_rows && tile->row_stride) {
        const char *rows = tile->strip + p * tile->row_stride * LANES + b * block_bytes(type);
        words = (const char *)room->interleaved;
        scales = words + panel_block_bytes(type);
        interleave_block(type, rows, tile->row_stride, (char *)words, (char *)scales, NULL, 0);
    } else if (lone_bytes(type)) {
        prefetch_lone_scales(tile, scales, STRIP_PANELS * panel_size);
    }

    panel_block block = {.words = words, .header = header_of(type, words), .room = room};
    block.unit = lone_bytes(type) ? load_f16(scales) : extra_unit(type, block.header);
    return block;
}

INLINE vuint payload_word(uint32_t type, const panel_block *block, int position) {
    return word_at(type, block->words, payload_position(type) + position);
}

INLINE void load_group_words(uint32_t type, const panel_block *block, int index,
                             group_words *group) {
    group->index = index;
    group->header = block->header;
    UNROLLED (word, code_words(type))
        group->lows[word] = payload_word(type, block, code_position(type, index, (int)word));
    UNROLLED (side, side_words(type))
        group->header.scales[side] =
            payload_word(type, block, side_position(type, index, (int)side));
}

INLINE vuint low_of_step(uint32_t type, const group_words *group, int64_t step) {
    return group->lows[code_word_of(type, (int)step)];
}

INLINE int group_entries(uint32_t type) {
    return entry_number(type, GROUP_STEPS - 1) + 1;
}

/* Those of entry `n` and of its partner. */
INLINE vuint indices_of(uint32_t type, const group_words *group, int64_t n) {
    const vuint low = low_of_step(type, group, n * GROUP_STEPS / group_entries(type));
    return index_pair(type, group->header, group->index, (int)n, low);
}

/* By the decoders that the GPUs share. */
INLINE vuint shared_codes(uint32_t type, const group_words *group, int64_t step, vuint entry) {
    return extra_codes(type, group->header, group->index, (int)step, low_of_step(type, group, step),
                       entry);
}

#endif
