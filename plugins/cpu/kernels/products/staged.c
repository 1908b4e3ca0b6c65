/* The extra types times activations in 8 bits. Their decoders are long, so each is built only
 * twice. One token takes the codes straight from registers. For more, a few groups are unpacked
 * into a stage that stays in the L1 cache, or for many the whole strip. All give the same bits. */
#include "extra_groups.h"

#define STAGE_GROUPS MOST_BLOCK_GROUPS
/* Codes, two scales and an offset. */
#define MOST_GROUP_ROWS (GROUP_STEPS + 3)

/* Unpacking ---------------------------------------------------------------------------------- */

/* `to` is where the panel's part of the unpacked group starts. */
INLINE void unpack_group(uint32_t type, const panel_block *block, int group, char *to) {
    decoded_group decoded;
    decode_extra_group(type, block, group, &decoded);

    UNROLLED (step, GROUP_STEPS)
        store(to + unpacked_position(step, 0), (vfloat)decoded.codes[step]);
    UNROLLED (half, group_halves(type))
        store(to + unpacked_position(first_scale_row(type) + half, 0), decoded.scales[half]);
    if (has_minimum(type))
        store(to + unpacked_position(first_offset_row(type), 0), decoded.offset);
}

/* Unpacks `count` blocks of the tile's strip, from block `first`, and keeps prefetching in pace. */
INLINE void unpack_blocks(uint32_t type, const product_tile *tile, int64_t first, int64_t count,
                          char *to) {
    const int groups = block_groups(type);
    const int64_t share = strip_block_bytes(type) / STRIP_PANELS / groups;

    ROLLED (part, count * STRIP_PANELS) {
        const int64_t b = first + part / STRIP_PANELS, p = part % STRIP_PANELS;
        block_room room;
        const panel_block block = find_block(type, tile, false, p, b, &room);
        prepare_block(type, &block);

        char *groups_start = to + (b - first) * groups * unpacked_group_bytes(type);
        ROLLED (group, groups) {
            prefetch_next(tile, ((b * STRIP_PANELS + p) * groups + group) * share, share);
            unpack_group(type, &block, (int)group,
                         groups_start + group * unpacked_group_bytes(type) + p * VECTOR_BYTES);
        }
    }
}

typedef void block_unpacker(const product_tile *tile, int64_t first, int64_t count, char *to);

/* One token ---------------------------------------------------------------------------------- */

INLINE vint lone_dots(uint32_t type, const panel_block *block, const decoded_group *decoded,
                      const activation_block *x, int half) {
    const int steps = GROUP_STEPS / group_halves(type);
#ifdef HAS_SIGNED_ENTRY_DOTS
    if (has_codebook(type) && has_signed_codes(type))
        return signed_entry_dots(type, block, &decoded->words, x, half * steps, steps);
#endif
    (void)block;

    const bool is_signed = multiplies_signed(type) && !Q8_ZERO_POINT;
    vint dot = splat_int(zero_point(type) ? x->bias[half] : dot_start(type));
    UNROLLED (i, steps) {
        const int64_t step = half * steps + i;
        vint activations = splat_int(((const unaligned_word *)x->codes)[step]);
        dot = dot4(is_signed, dot, decoded->codes[step], activations);
    }
    return dot;
}

INLINE vfloat add_lone_group(uint32_t type, const panel_block *block, int group,
                             const activation_block *x, vfloat sum) {
    decoded_group decoded;
    decode_extra_group(type, block, group, &decoded);

    UNROLLED (half, group_halves(type)) {
        const vint dot = lone_dots(type, block, &decoded, x, (int)half);
        sum = add_scaled_dot(type, decoded.scales[half], x, dot, sum);
        if (has_minimum(type))
            sum = add_offset(type, decoded.offset, x, half, sum);
    }
    return sum;
}

/* Adds block `b` of one panel. */
INLINE vfloat add_lone_block(uint32_t type, const product_tile *tile, int64_t p, int64_t b,
                             vfloat sum) {
    const int groups = block_groups(type);
    const activation_block *x = (const activation_block *)tile->x[0] + b * groups;
    block_room room;
    const panel_block block = find_block(type, tile, true, p, b, &room);
    prepare_block(type, &block);

    /* Constant shifts make decoding cheaper, but a codebook's decoder is too long to repeat. */
    const int together = has_codebook(type) ? 1 : groups;
    ROLLED (run, groups / together) {
        UNROLLED (i, together) {
            const int64_t group = run * together + i;
            COMPILER_BARRIER();
            sum = add_lone_group(type, &block, (int)group, x + group, sum);
        }
    }
    return sum;
}

INLINE void lone_product(const product_tile *given, uint32_t type) {
    /* A copy, whose fields stay in registers across the barriers. */
    const product_tile tile = *given;
    const int64_t share = strip_block_bytes(type);
    const int together = block_groups(type) <= 2 ? STRIP_PANELS : 1;

    vfloat sums[1][STRIP_PANELS];
    clear_sums(1, sums);
    ROLLED (b, blocks_in_row(type, tile.columns)) {
        prefetch_next(&tile, b * share, share);
        ROLLED (run, STRIP_PANELS / together) {
            UNROLLED (i, together) {
                const int64_t p = run * together + i;
                sums[0][p] = add_lone_block(type, &tile, p, b, sums[0][p]);
            }
        }
    }
    store_tile(&tile, 1, sums);
}

/* More tokens -------------------------------------------------------------------------------- */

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
        if (has_integer_codes(BP_TYPE_##name) && tile->tokens == 1 && !tile->unpacked)             \
            lone_product(tile, BP_TYPE_##name);                                                    \
        else                                                                                       \
            extra_product(tile, BP_TYPE_##name, stage_##name);                                     \
    }                                                                                              \
    static void unpack_##name(int64_t columns, const char *strip, char *unpacked) {                \
        product_tile tile = {.strip = strip, .columns = columns};                                  \
        stage_##name(&tile, 0, blocks_in_row(BP_TYPE_##name, columns), unpacked);                  \
    }

EXTRA_TYPE_TABLE(DEFINE_KERNELS, 0)

weight_kernels LEVEL(for_extra_types)(uint32_t type) {
    if (has_float_codes(type))
        return (weight_kernels){.multiply = LEVEL(product_fp8)};

    prepare_decoders();
    weight_kernels found = {.extras = extras_for(type), .unpacks = unpacking_for(type)};
    found.unpacks.least_tokens = 2 * TILE_TOKENS;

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
