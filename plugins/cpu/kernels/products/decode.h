/* Decodes the blocks of a panel, a row in each lane, by compiling the shared decoders for vectors.
 */
#ifndef CPU_PRODUCTS_DECODE_H
#define CPU_PRODUCTS_DECODE_H

#include "dots.h"

#define code_word vuint
#define code_real vfloat
#define signed_real(bits) to_float((vint)(bits))
#define top_byte_real(bits) to_float((vint)(bits) >> 24)
#define half_real(bits) low_f16(bits)
#define bits_real(bits) ((vfloat)(bits))
#define HAS_TABLE_LOOKUP 1
#define WITH_VECTOR_WORDS 1

/* One shift, where the compiler knows which way. */
INLINE vuint move_bits(vuint bits, int from, int to) {
    if (!__builtin_constant_p(from))
        return bits >> from << to;
    return from > to ? bits >> (from - to) : bits << (to - from);
}

#include "plugins/common/kernels/codes.h"

/* The word at a byte position of each row's block, as GGUF counts positions. */
INLINE vuint word_at(uint32_t type, const char *block, int64_t position) {
    return load_words(block + ((position - words_position(type)) >> 2) * VECTOR_BYTES);
}

/* Word `index` of a block's tail, with zeros in place of the lone scale. */
INLINE vuint tail_word(uint32_t type, const char *block, int64_t index) {
    const int64_t word_count = tail_bytes(type) / 4;
    vuint word = {0};
    if (!words_position(type)) {
        if (index < word_count)
            word = word_at(type, block, tail_position(type) + 4 * index);
        return word;
    }

    /* The lone scale came first, so the panel's words straddle the tail's. */
    const int lone_bits = 8 * lone_bytes(type);
    if (index < word_count)
        word = load_words(block + index * VECTOR_BYTES) << lone_bits;
    if (index > 0 && index <= word_count)
        word |= load_words(block + (index - 1) * VECTOR_BYTES) >> (32 - lone_bits);
    return word;
}

INLINE block_header header_of(uint32_t type, const char *block) {
    block_header header;
    UNROLLED (i, 4) {
        header.tail[i] = tail_word(type, block, i);
        header.scales[i] = (vuint){0};
        if (!is_extra_type(type) && has_scale_quad(type))
            header.scales[i] = word_at(type, block, scale_quad_position(type) + 4 * i);
    }
    return header;
}

/* Of Q6_K as it is packed; see weights.h. */
INLINE vuint regrouped_codes(const char *block, int group, int step) {
    const int first = group & ~3;
#define PLANE(plane) word_at(BP_TYPE_Q6_K, block, plane_position(first, plane) + 4 * step)
    if (group - first < 3)
        return PLANE(group - first) & 0x3f3f3f3fU;
    return (PLANE(0) >> 6 & 0x03030303U) | (PLANE(1) >> 4 & 0x0c0c0c0cU) |
           (PLANE(2) >> 2 & 0x30303030U);
}

/* Four codes of each row, a byte each: those from column 4 * step of one group of a block. */
INLINE vuint step_codes(uint32_t type, const char *block, bool is_packed, int group, int step) {
    if (type == BP_TYPE_Q6_K && is_packed)
        return regrouped_codes(block, group, step);

    const char *lows = block + low_position(type, group) / 4 * VECTOR_BYTES;
    const char *highs = block + high_position(type, group) / 4 * VECTOR_BYTES;
    vuint high = {0};
    if (has_high_words(type))
        high = word_at(type, highs, payload_position(type) + 4 * step);
    vuint low = word_at(type, lows, payload_position(type) + 4 * (step % low_words(type)));

    vuint codes = codes_of(type, header_of(type, block), group, step, low, high);
    if (shifts_signed_codes(type))
        return (vuint)((vcodes)codes + (uint8_t)zero_point(type));
    return codes;
}

/* A weight is scale * (code - zero point) + offset. There is one of each for every group of a
 * block, or for every half of one. */
typedef struct {
    vfloat scales[16], offsets[16];
} block_factors;

INLINE void decode_factors(uint32_t type, const char *block, const char *lone_scales,
                           block_factors *factors) {
    block_header header = header_of(type, block);
    if (lone_bytes(type) == 1)
        header.tail[0] |= load_bytes(lone_scales);

    vfloat unit;
    if (lone_bytes(type) == 2)
        unit = load_f16(lone_scales);
    else
        unit = scale_unit(type, header);

    const int halves = group_halves(type);
    UNROLLED (i, halves * block_groups(type)) {
        int group = (int)i / halves, half = (int)i % halves;
        factors->scales[i] = scale_of(type, header, unit, group, half);
        if (!has_minimum(type))
            continue;

        factors->offsets[i] = -minimum_of(type, header, group, half);
        if (zero_point(type))
            factors->offsets[i] += factors->scales[i] * (float)zero_point(type);
    }
}

#endif
