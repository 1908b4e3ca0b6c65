/* The basic types times activations in 8 bits. The strip may be in any of three forms, and all
 * give the same bits: rows as they are in the file, panels, or unpacked for many tokens. */
#include "groups.h"

/* Unpacked strips ---------------------------------------------------------------------------- */

INLINE void unpack_codes(uint32_t type, const char *block, int group, int64_t panel, char *to) {
    UNROLLED (step, GROUP_STEPS) {
        vuint codes = step_codes(type, block, true, group, (int)step);
        if (multiplies_signed(type) && Q8_ZERO_POINT)
            codes ^= 0x80808080;

        if (unpacks_wide(type)) {
            store(to + unpacked_position(step, panel), (vfloat)widen_codes(codes, 0));
            store(to + unpacked_position(GROUP_STEPS + step, panel), (vfloat)widen_codes(codes, 1));
        } else {
            store(to + unpacked_position(step, panel), (vfloat)codes);
        }
    }
}

INLINE void unpack_factors(uint32_t type, const block_factors *factors, int64_t group,
                           int64_t panel, char *to) {
    UNROLLED (half, group_halves(type)) {
        int64_t index = group_halves(type) * group + half;
        store(to + unpacked_position(first_scale_row(type) + half, panel), factors->scales[index]);
        if (has_minimum(type))
            store(to + unpacked_position(first_offset_row(type) + half, panel),
                  factors->offsets[index]);
    }
}

INLINE void unpack_strip(uint32_t type, int64_t columns, const char *strip, char *unpacked) {
    const int groups = block_groups(type);
    const int64_t block_count = blocks_in_row(type, columns);
    const int64_t block_size = panel_block_bytes(type);

    for (int64_t b = 0; b < block_count; b++) {
        ROLLED (p, STRIP_PANELS) {
            const char *panel = strip + p * panel_bytes(type, columns, LANES);
            const char *block = panel + b * block_size;
            const char *scales = panel + block_count * block_size + b * LANES * lone_bytes(type);
            block_factors factors;
            decode_factors(type, block, scales, &factors);

            UNROLLED (group, groups) {
                char *to = unpacked + (b * groups + group) * unpacked_group_bytes(type);
                unpack_codes(type, block, (int)group, p, to);
                unpack_factors(type, &factors, group, p, to);
            }
        }
    }
}

/* Whole tiles -------------------------------------------------------------------------------- */

/* Adds the groups of block `b`. Interleaving rows has done part of the block's prefetching. */
INLINE void add_block(const product_tile *tile, int tokens, uint32_t type, bool in_rows,
                      const char *const blocks[], const block_factors factors[],
                      const activation_block *const x[], int64_t b, vfloat sums[][STRIP_PANELS]) {
    const int groups = block_groups(type);
    const int64_t fetched = in_rows ? panel_block_bytes(type) : 0;
    const int64_t share = (strip_block_bytes(type) - fetched) / groups;

    /* Few tokens are bound by decoding, which constant shifts make cheaper. Unrolling for more
     * would outgrow the instruction cache. */
    const int together = MIN(8 / tokens, groups);
    ROLLED (run, groups / together) {
        UNROLLED (i, together) {
            int64_t index = run * together + i;

            /* Words that groups share are cheaper to load again than to spill. */
            COMPILER_BARRIER();
            if (in_rows)
                prefetch_rows(tile, b * strip_block_bytes(type) + fetched + index * share, share);
            else
                prefetch_next(tile, b * strip_block_bytes(type) + index * share, share);

            strip_group group = {
                .blocks = blocks, .factors = factors, .index = (int)index, .is_packed = !in_rows};
            add_group(type, tokens, group, x, b * groups + index, sums);
        }
    }
}

/* Each block is interleaved just before its use. That costs less than memory takes to deliver it,
 * so generation can run from a mapped file with no packed copy. */
INLINE void rows_product(const product_tile *tile, uint32_t type) {
    const int64_t block_count = blocks_in_row(type, tile->columns);
    const activation_block *x[1] = {tile->x[0]};
    vfloat sums[1][STRIP_PANELS];
    clear_sums(1, sums);

    for (int64_t b = 0; b < block_count; b++) {
        vfloat staged[STRIP_PANELS][MOST_BLOCK_WORDS + 1];
        const char *blocks[STRIP_PANELS];
        block_factors factors[STRIP_PANELS];
        EACH_PANEL (p) {
            const char *rows = tile->strip + p * tile->row_stride * LANES + b * block_bytes(type);
            char *scales = (char *)&staged[p][block_bytes(type) / 4];
            int64_t fetched = b * strip_block_bytes(type) + p * panel_block_bytes(type) / 2;
            interleave_block(type, rows, tile->row_stride, (char *)staged[p], scales, tile,
                             fetched);

            blocks[p] = (const char *)staged[p];
            decode_factors(type, blocks[p], scales, &factors[p]);
        }
        add_block(tile, 1, type, true, blocks, factors, x, b, sums);
    }
    store_tile(tile, 1, sums);
}

INLINE void panels_product(const product_tile *tile, int tokens, uint32_t type) {
    const int64_t block_count = blocks_in_row(type, tile->columns);
    const int64_t block_size = panel_block_bytes(type);
    const int64_t panel_size = panel_bytes(type, tile->columns, LANES);

    const activation_block *x[TILE_TOKENS];
    EACH_TOKEN (t)
        x[t] = tile->x[t];
    vfloat sums[TILE_TOKENS][STRIP_PANELS];
    clear_sums(tokens, sums);

    for (int64_t b = 0; b < block_count; b++) {
        const char *blocks[STRIP_PANELS];
        block_factors factors[STRIP_PANELS];
        int64_t scales_at = block_count * block_size + b * LANES * lone_bytes(type);
        EACH_PANEL (p) {
            const char *panel = tile->strip + p * panel_size;
            if (lone_bytes(type))
                prefetch_lone_scales(tile, panel + scales_at, STRIP_PANELS * panel_size);

            blocks[p] = panel + b * block_size;
            decode_factors(type, blocks[p], panel + scales_at, &factors[p]);
        }
        add_block(tile, tokens, type, false, blocks, factors, x, b, sums);
    }
    store_tile(tile, tokens, sums);
}

INLINE void unpacked_product(const product_tile *tile, uint32_t type) {
    const int tokens = TILE_TOKENS;
    const int64_t groups = tile->columns / GROUP_VALUES;
    const int64_t share = strip_block_bytes(type) / block_groups(type);

    const activation_block *x[TILE_TOKENS];
    EACH_TOKEN (t)
        x[t] = tile->x[t];
    vfloat sums[TILE_TOKENS][STRIP_PANELS];
    clear_sums(tokens, sums);

    strip_group group = {.unpacked = tile->unpacked,
                         .wide_offset = groups * (int64_t)sizeof(activation_block),
                         .is_unpacked = true};
    for (int64_t at = 0; at < groups; at++) {
        prefetch_next(tile, at * share, share);
        add_group(type, tokens, group, x, at, sums);
        group.unpacked += unpacked_group_bytes(type);
        group.wide_offset += WIDE_BLOCK_BYTES;
    }
    store_tile(tile, tokens, sums);
}

/* The kernels of each type ------------------------------------------------------------------- */

INLINE bool codes_are_bytes(uint32_t type) {
    return has_signed_codes(type) && !has_table(type);
}

/* Bytes need no decoding, but some levels must change them before each product. */
INLINE bool gains_from_unpacking(uint32_t type) {
    const bool changes_bytes = NARROW_SUMS || Q8_ZERO_POINT != 0;
    return !codes_are_bytes(type) || changes_bytes;
}

INLINE void block_product(const product_tile *tile, uint32_t type) {
    if (tile->row_stride)
        rows_product(tile, type);
    else if (gains_from_unpacking(type) && tile->unpacked)
        unpacked_product(tile, type);
    else
        WITH_CONSTANT_TOKENS(panels_product, tile, type);
}

#define DEFINE_KERNELS(unused, name, ...)                                                          \
    static void product_##name(const product_tile *tile) {                                         \
        block_product(tile, BP_TYPE_##name);                                                       \
    }                                                                                              \
    static void unpack_##name(int64_t columns, const char *strip, char *unpacked) {                \
        unpack_strip(BP_TYPE_##name, columns, strip, unpacked);                                    \
    }

BASIC_TYPE_TABLE(DEFINE_KERNELS, 0)

/* From how many tiles of tokens unpacking pays. */
static int64_t least_tiles_to_unpack(uint32_t type) {
    if (codes_are_bytes(type))
        return 24;
    if (!NARROW_SUMS)
        return 4;

    /* The K types need most decoding, which this level's small tiles share least. */
    return is_k_type(type) ? 2 : 3;
}

weight_kernels LEVEL(for_blocks)(uint32_t type) {
#define LIST_KERNELS(unused, name, ...)                                                            \
    [BP_TYPE_##name] = {product_##name, .unpacks.unpack = unpack_##name},
    static const weight_kernels by_type[] = {BASIC_TYPE_TABLE(LIST_KERNELS, 0)};
    if (type >= COUNT_OF(by_type) || !by_type[type].multiply)
        return (weight_kernels){0};

    weight_kernels found = {by_type[type].multiply, extras_for(type), unpacking_for(type)};
    found.unpacks.unpack = by_type[type].unpacks.unpack;
    found.unpacks.least_tokens = INT64_MAX;
    if (gains_from_unpacking(type))
        found.unpacks.least_tokens = least_tiles_to_unpack(type) * TILE_TOKENS;
    return found;
}
