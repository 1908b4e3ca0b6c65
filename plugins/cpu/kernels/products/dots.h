/* How each block type's codes go through this level's integer dot products. All of it follows from
 * the facts in plugins/common/kernels/formats.h, and folds to constants. */
#ifndef CPU_PRODUCTS_DOTS_H
#define CPU_PRODUCTS_DOTS_H

#include "tile.h"

/* A narrow sum has 16 products, and ends within 16 bits if no code is further than this from its
 * zero point. Where each half of a group has its own scale, there are 8, of twice the size. */
#define NARROW_REACH 16

INLINE int block_groups(uint32_t type) {
    return 1 << log2_groups(type);
}

/* The parts of a group that have a scale of their own. */
INLINE int group_halves(uint32_t type) {
    return scales_halves(type) ? 2 : 1;
}

/* Narrow sums are quicker, but need unsigned codes. So small signed ones are shifted up. */
INLINE bool shifts_signed_codes(uint32_t type) {
    return NARROW_SUMS && has_signed_codes(type) && largest_code(type) <= NARROW_REACH;
}

INLINE bool multiplies_signed(uint32_t type) {
    return has_signed_codes(type) && !shifts_signed_codes(type);
}

/* What a sum of products starts by taking off each code. */
INLINE int32_t zero_point(uint32_t type) {
    if (multiplies_signed(type))
        return Q8_ZERO_POINT;
    if (shifts_signed_codes(type))
        return largest_code(type);

    /* These codes start from 0. They are centred, and the minimum makes up for it. */
    if (NARROW_SUMS && has_minimum(type) && largest_code(type) > NARROW_REACH)
        return (largest_code(type) + 1) / 2;
    return code_zero(type);
}

/* A sum that starts from the bits of ROUNDING_MAGIC ends as a float, and the multiply-add that
 * scales it takes the magic off again. That saves a conversion, and is exact, as no scale has more
 * than 19 bits. A scale that is a byte of exponent could overflow, and an f32 has too many. */
INLINE bool has_float_dots(uint32_t type) {
    return FLOAT_DOTS && lone_bytes(type) != 1 && !has_f32_unit(type);
}

INLINE int32_t dot_start(uint32_t type) {
    return has_float_dots(type) ? ROUNDING_MAGIC_BITS : 0;
}

/* Where signed bytes can't be multiplied directly, two products of 16 bits take fewer steps. The
 * extra types are unpacked even for one token, which wouldn't repay widening them. */
INLINE bool unpacks_wide(uint32_t type) {
    return NARROW_SUMS && multiplies_signed(type) && !is_extra_type(type);
}

/* Bytes 0 and 2 of each word, or else 1 and 3, as 16 bits each. */
INLINE vuint widen_codes(vuint codes, int64_t odd) {
    return (vuint)((vshort)((vushort)codes << (odd ? 0 : 8)) >> 8);
}

#endif
