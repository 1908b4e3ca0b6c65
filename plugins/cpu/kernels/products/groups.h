/* One group of a strip's columns times activations in 8 bits: what blocks.c and staged.c share. */
#ifndef CPU_PRODUCTS_GROUPS_H
#define CPU_PRODUCTS_GROUPS_H

#include "decode.h"
#include "interleave.h"

/* Enough for 256 codes of a byte each, and their scales. */
#define MOST_BLOCK_WORDS 76

/* Unpacked strips ---------------------------------------------------------------------------- */

INLINE int64_t first_scale_row(uint32_t type) {
    return unpacks_wide(type) ? 2 * GROUP_STEPS : GROUP_STEPS;
}

INLINE int64_t first_offset_row(uint32_t type) {
    return first_scale_row(type) + group_halves(type);
}

INLINE int64_t unpacked_group_bytes(uint32_t type) {
    int64_t offset_rows = has_minimum(type) ? group_halves(type) : 0;
    return unpacked_position(first_offset_row(type) + offset_rows, 0);
}

/* One group of columns ----------------------------------------------------------------------- */

/* One group of a strip: within its blocks, or else unpacked. */
typedef struct {
    const char *const *blocks;    /* by panel */
    const block_factors *factors; /* by panel */
    int index;                    /* within those blocks */
    bool is_packed;               /* rather than just interleaved from rows */

    const char *unpacked;
    int64_t wide_offset; /* of its 16-bit activations, within their rows */
    bool is_unpacked;
} strip_group;

INLINE vuint codes_in(uint32_t type, strip_group group, int64_t panel, int step) {
    if (group.is_unpacked)
        return load_words(group.unpacked + unpacked_position(step, panel));
    return step_codes(type, group.blocks[panel], group.is_packed, group.index, step);
}

INLINE vfloat scale_in(uint32_t type, strip_group group, int64_t panel, int64_t half) {
    if (group.is_unpacked)
        return load(group.unpacked + unpacked_position(first_scale_row(type) + half, panel));
    return group.factors[panel].scales[(int64_t)group_halves(type) * group.index + half];
}

INLINE vfloat offset_in(uint32_t type, strip_group group, int64_t panel, int64_t half) {
    if (group.is_unpacked)
        return load(group.unpacked + unpacked_position(first_offset_row(type) + half, panel));
    return group.factors[panel].offsets[(int64_t)group_halves(type) * group.index + half];
}

/* The integer dot products of one half of a group, or of the whole where it has one scale. `at` is
 * which of each token's blocks goes with the group. */
INLINE void take_dots(uint32_t type, int tokens, strip_group group, int64_t half,
                      const activation_block *const x[], int64_t at, vint dots[][STRIP_PANELS]) {
    const bool is_wide = group.is_unpacked && unpacks_wide(type);
    /* Unpacking has added the zero point already. */
    const bool is_signed = multiplies_signed(type) && !(group.is_unpacked && Q8_ZERO_POINT);
    const int steps = (is_wide ? 2 * GROUP_STEPS : GROUP_STEPS) / group_halves(type);

    EACH_TOKEN (t)
        EACH_PANEL (p)
            dots[t][p] = splat_int(zero_point(type) ? x[t][at].bias[half] : dot_start(type));

    UNROLLED (i, steps) {
        int step = (int)(GROUP_STEPS / 2 * half + i);
        vuint codes[STRIP_PANELS];
        EACH_PANEL (p)
            codes[p] = codes_in(type, group, p, step);

        EACH_TOKEN (t) {
            const char *words = (const char *)x[t][at].codes;
            if (is_wide)
                words = (const char *)x[t] + group.wide_offset;
            vint activations = splat_int(((const unaligned_word *)words)[step]);

            EACH_PANEL (p) {
                if (is_wide)
                    dots[t][p] = dot2(dots[t][p], codes[p], activations);
                else
                    dots[t][p] = dot4(is_signed, dots[t][p], codes[p], activations);
            }
        }
    }
}

INLINE vfloat add_scaled_dot(uint32_t type, vfloat scale, const activation_block *input,
                             vint raw_dot, vfloat sum) {
    vint dot = dot4_end(multiplies_signed(type), raw_dot);
    if (!has_float_dots(type))
        return add_product(sum, to_float(dot), scale * input->scale);

    vfloat scaled = scale_and_add((vfloat)dot, scale, scale * -ROUNDING_MAGIC);
    return add_product(sum, scaled, splat(input->scale));
}

INLINE vfloat add_offset(uint32_t type, vfloat offset, const activation_block *input, int64_t half,
                         vfloat sum) {
    float input_sum = scales_halves(type) ? input->scaled_halves[half] : input->scaled_sum;
    return add_product(sum, offset, splat(input_sum));
}

/* Scales one dot product, and adds it and its offset to `sum`. */
INLINE vfloat add_dot(uint32_t type, strip_group group, int64_t panel, int64_t half,
                      const activation_block *input, vint raw_dot, vfloat sum) {
    sum = add_scaled_dot(type, scale_in(type, group, panel, half), input, raw_dot, sum);
    if (has_minimum(type))
        sum = add_offset(type, offset_in(type, group, panel, half), input, half, sum);
    return sum;
}

INLINE void add_group(uint32_t type, int tokens, strip_group group,
                      const activation_block *const x[], int64_t at, vfloat sums[][STRIP_PANELS]) {
    UNROLLED (half, group_halves(type)) {
        vint dots[TILE_TOKENS][STRIP_PANELS];
        take_dots(type, tokens, group, half, x, at, dots);

        EACH_TOKEN (t)
            EACH_PANEL (p)
                sums[t][p] = add_dot(type, group, p, half, &x[t][at], dots[t][p], sums[t][p]);
    }
}

/* Of one block of each of a strip's rows. Prefetching keeps pace with these. */
INLINE int64_t strip_block_bytes(uint32_t type) {
    return (int64_t)block_bytes(type) * STRIP_PANELS * LANES;
}

/* All but the function, and when it pays. */
INLINE unpacking unpacking_for(uint32_t type) {
    return (unpacking){.group_bytes = unpacked_group_bytes(type),
                       .is_wide = unpacks_wide(type),
                       .packed_bytes = strip_block_bytes(type) / block_groups(type),
                       .halves = group_halves(type),
                       .has_offsets = has_minimum(type),
                       .has_biases = zero_point(type) != 0,
                       .has_float_dots = has_float_dots(type)};
}

INLINE block_extras extras_for(uint32_t type) {
    if (scales_halves(type) && has_minimum(type))
        return (block_extras){.kind = SCALED_HALVES};
    if (!zero_point(type))
        return (block_extras){.kind = NO_EXTRAS};

    return (block_extras){.kind = scales_halves(type) ? BIAS_FOR_EACH_HALF : ONE_BIAS,
                          .zero_point = zero_point(type),
                          .dot_start = dot_start(type),
                          .is_narrow = NARROW_SUMS && !multiplies_signed(type)};
}

#endif
