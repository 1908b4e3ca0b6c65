/* The extra types times activations in 8 bits. Their decoders are long, so each is built only once:
 * it unpacks a few groups into a stage that stays in the L1 cache, and the tokens read them from
 * there. For many tokens it unpacks the whole strip instead. All forms give the same bits. */
#include "groups.h"

#include "plugins/common/kernels/extra_types/codebooks.h"

#include "plugins/common/kernels/extra_types/codes.h"

/* As many as a block may have. */
#define STAGE_GROUPS 8
/* Codes, two scales and an offset. */
#define MOST_GROUP_ROWS (GROUP_STEPS + 3)

/* Unpacking ---------------------------------------------------------------------------------- */

INLINE vuint payload_word(uint32_t type, const char *block, int position) {
    return word_at(type, block, payload_position(type) + position);
}

/* By their numbers within the group. */
INLINE void look_up_entries(uint32_t type, block_header header, int group, const vuint lows[],
                            vuint entries[]) {
    const int count = entry_number(type, GROUP_STEPS - 1) + 1;
    UNROLLED (n, count) {
        if (n & pairing_bit(type))
            continue;

        vuint low = lows[code_word_of(type, (int)n * GROUP_STEPS / count)];
        vuint pair = look_up_halves(codebooks + codebook_start(type), codebook_size(type),
                                    index_pair(type, header, group, (int)n, low));
        entries[n] = pair & 0xffff;
        entries[n + pairing_bit(type)] = pair >> 16;
    }
}

/* `to` is where the panel's part of the unpacked group starts. */
INLINE void unpack_group(uint32_t type, const char *block, block_header header, vfloat unit,
                         int group, char *to) {
    vuint lows[GROUP_STEPS], entries[GROUP_STEPS] = {{0}};
    UNROLLED (word, code_words(type))
        lows[word] = payload_word(type, block, code_position(type, group, (int)word));
    UNROLLED (side, side_words(type))
        header.scales[side] = payload_word(type, block, side_position(type, group, (int)side));
    if (has_codebook(type))
        look_up_entries(type, header, group, lows, entries);

    UNROLLED (step, GROUP_STEPS) {
        int i = (int)step;
        vuint codes = extra_codes(type, header, group, i, lows[code_word_of(type, i)],
                                  entries[entry_number(type, i)]);
        if (has_signed_codes(type))
            codes = (vuint)((vcodes)codes + (uint8_t)zero_point(type));
        store(to + unpacked_position(step, 0), (vfloat)codes);
    }

    UNROLLED (half, group_halves(type))
        store(to + unpacked_position(first_scale_row(type) + half, 0),
              extra_scale(type, header, unit, group, (int)half));
    if (has_minimum(type))
        store(to + unpacked_position(first_offset_row(type), 0), -extra_minimum(header));
}

/* Unpacks `count` blocks of the tile's strip, from block `first`, and keeps prefetching in pace. */
INLINE void unpack_blocks(uint32_t type, const product_tile *tile, int64_t first, int64_t count,
                          char *to) {
    const int groups = block_groups(type);
    const int64_t block_count = tile->columns / bp_block_values(type);
    const int64_t share = strip_block_bytes(type) / STRIP_PANELS / groups;

    ROLLED (part, count * STRIP_PANELS) {
        const int64_t b = first + part / STRIP_PANELS, p = part % STRIP_PANELS;
        const char *panel = tile->strip + p * panel_bytes(type, tile->columns, LANES);
        const char *block = panel + b * panel_block_bytes(type);
        const char *scales =
            panel + block_count * panel_block_bytes(type) + b * LANES * lone_bytes(type);

        vfloat staged[MOST_BLOCK_WORDS + 1];
        if (tile->row_stride) {
            const char *rows = tile->strip + p * tile->row_stride * LANES + b * block_bytes(type);
            block = (const char *)staged;
            scales = block + panel_block_bytes(type);
            interleave_block(type, rows, tile->row_stride, (char *)block, (char *)scales, NULL, 0);
        } else if (lone_bytes(type)) {
            prefetch_lone_scales(tile, scales,
                                 STRIP_PANELS * panel_bytes(type, tile->columns, LANES));
        }

        const block_header header = header_of(type, block);
        const vfloat unit = lone_bytes(type) ? load_f16(scales) : extra_unit(type, header);
        char *groups_start = to + (b - first) * groups * unpacked_group_bytes(type);
        ROLLED (group, groups) {
            prefetch_next(tile, ((b * STRIP_PANELS + p) * groups + group) * share, share);
            unpack_group(type, block, header, unit, (int)group,
                         groups_start + group * unpacked_group_bytes(type) + p * VECTOR_BYTES);
        }
    }
}

typedef void block_unpacker(const product_tile *tile, int64_t first, int64_t count, char *to);

/* Products ----------------------------------------------------------------------------------- */

/* What a product needs to know of a type, beyond the form of its unpacked groups. */
typedef struct {
    block_unpacker *unpack;
    int64_t block_groups, strip_block_bytes;
} staged_type;

/* `form` is any type whose groups are unpacked and multiplied as the tile's are. */
INLINE void staged_product(const product_tile *tile, int tokens, uint32_t form, staged_type facts) {
    const int64_t groups = tile->columns / GROUP_VALUES;
    const int64_t share = facts.strip_block_bytes / facts.block_groups;
    vfloat stage[STAGE_GROUPS * MOST_GROUP_ROWS * STRIP_PANELS];

    const activation_block *x[TILE_TOKENS];
    EACH_TOKEN (t)
        x[t] = tile->x[t];
    vfloat sums[TILE_TOKENS][STRIP_PANELS];
    clear_sums(tokens, sums);

    strip_group group = {.unpacked = tile->unpacked, .is_unpacked = true};
    for (int64_t first = 0, end; first < groups; first = end) {
        end = groups;
        if (!tile->unpacked) {
            end = MIN(first + STAGE_GROUPS, groups);
            facts.unpack(tile, first / facts.block_groups, (end - first) / facts.block_groups,
                         (char *)stage);
            group.unpacked = (const char *)stage;
        }

        for (int64_t at = first; at < end; at++) {
            if (tokens == TILE_TOKENS && tile->unpacked)
                prefetch_next(tile, at * share, MOST_GROUP_ROWS * VECTOR_BYTES);
            add_group(form, tokens, group, x, at, sums);
            group.unpacked += unpacked_group_bytes(form);
        }
    }
    store_tile(tile, tokens, sums);
}

/* One type of each form. Products are built only for these. */
#define FORMS(X) X(IQ1_S) X(IQ1_M) X(IQ2_XXS) X(IQ2_XS) X(NVFP4_64) X(INT4_32) X(INT8_64)

INLINE bool has_form(uint32_t type, uint32_t form) {
    /* Unpacking has added the zero point of signed codes, where the level needs one. */
    bool signs_agree = !NARROW_SUMS || multiplies_signed(type) == multiplies_signed(form);
    return signs_agree && scales_halves(type) == scales_halves(form) &&
           has_minimum(type) == has_minimum(form) && has_float_dots(type) == has_float_dots(form) &&
           (zero_point(type) != 0) == (zero_point(form) != 0);
}

#define PRODUCT_OF_FORM(tile, tokens, form) staged_product(tile, tokens, form, facts)
#define DEFINE_FORM(name)                                                                          \
    static __attribute__((noinline, unused)) void product_like_##name(const product_tile *tile,    \
                                                                      staged_type facts) {         \
        WITH_CONSTANT_TOKENS(PRODUCT_OF_FORM, tile, BP_TYPE_##name);                               \
    }
FORMS(DEFINE_FORM)

INLINE void extra_product(const product_tile *tile, uint32_t type, block_unpacker *unpack) {
    const staged_type facts = {unpack, block_groups(type), strip_block_bytes(type)};
#define TRY_FORM(name)                                                                             \
    if (has_form(type, BP_TYPE_##name)) {                                                          \
        product_like_##name(tile, facts);                                                          \
        return;                                                                                    \
    }
    FORMS(TRY_FORM)
}

/* The kernels of each type ------------------------------------------------------------------- */

#define DEFINE_KERNELS(unused, name, ...)                                                          \
    static __attribute__((noinline)) void stage_##name(const product_tile *tile, int64_t first,    \
                                                       int64_t count, char *to) {                  \
        if (has_integer_codes(BP_TYPE_##name))                                                     \
            unpack_blocks(BP_TYPE_##name, tile, first, count, to);                                 \
    }                                                                                              \
    static void product_##name(const product_tile *tile) {                                         \
        extra_product(tile, BP_TYPE_##name, stage_##name);                                         \
    }                                                                                              \
    static void unpack_##name(int64_t columns, const char *strip, char *unpacked) {                \
        product_tile tile = {.strip = strip, .columns = columns};                                  \
        stage_##name(&tile, 0, columns / bp_block_values(BP_TYPE_##name), unpacked);               \
    }

EXTRA_TYPE_TABLE(DEFINE_KERNELS, 0)

weight_kernels LEVEL(for_extra_types)(uint32_t type) {
    if (has_float_codes(type))
        return (weight_kernels){.multiply = LEVEL(product_fp8)};

    weight_kernels found = {
        .extras = extras_for(type),
        .unpacks = {.least_tokens = 2 * TILE_TOKENS, .group_bytes = unpacked_group_bytes(type)}};

#define KERNELS_CASE(unused, name, ...)                                                            \
    case BP_TYPE_##name:                                                                           \
        found.multiply = product_##name;                                                           \
        found.unpacks.unpack = unpack_##name;                                                      \
        return found;

    switch (type) {
        EXTRA_TYPE_TABLE(KERNELS_CASE, 0)
    default: return (weight_kernels){0};
    }
}
