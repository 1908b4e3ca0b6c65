/* Decodes the blocks of the extra types, a group of a panel at a time. */
#ifndef CPU_PRODUCTS_EXTRA_GROUPS_H
#define CPU_PRODUCTS_EXTRA_GROUPS_H

#include "extra_blocks.h"

#ifdef BUILD_AVX2
#include "extra_avx2.h"
#else
#define prepare_decoders()
#define prepare_block(type, block)

INLINE void decode_codes(uint32_t type, const panel_block *block, const group_words *group,
                         vuint codes[]) {
    (void)block;
    vuint entries[GROUP_STEPS] = {{0}};
    UNROLLED (n, group_entries(type)) {
        if (!has_codebook(type) || n & pairing_bit(type))
            continue;

        vuint pair = look_up_halves(codebooks + codebook_start(type), codebook_size(type),
                                    indices_of(type, group, n));
        entries[n] = pair & 0xffff;
        entries[n + pairing_bit(type)] = pair >> 16;
    }

    UNROLLED (step, GROUP_STEPS)
        codes[step] = shared_codes(type, group, step, entries[entry_number(type, (int)step)]);
}
#endif

/* Signed codes have their zero point added. */
typedef struct {
    group_words words;
    vuint codes[GROUP_STEPS];
    vfloat scales[2], offset;
} decoded_group;

/* Call prepare_block first. */
INLINE void decode_extra_group(uint32_t type, const panel_block *block, int index,
                               decoded_group *decoded) {
    group_words *group = &decoded->words;
    load_group_words(type, block, index, group);

    vuint *codes = decoded->codes;
    decode_codes(type, block, group, codes);
    if (has_signed_codes(type))
        UNROLLED (step, GROUP_STEPS)
            codes[step] = (vuint)((vcodes)codes[step] + (uint8_t)zero_point(type));

    UNROLLED (half, group_halves(type))
        decoded->scales[half] = extra_scale(type, group->header, block->unit, index, (int)half);
    if (has_minimum(type))
        decoded->offset = -extra_minimum(group->header);
}

#endif
