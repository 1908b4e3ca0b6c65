/* What the bits of each extra type mean. As in ../codes.h, a step `i` is weights 4 * i onward of a
 * group, and `low` is the code word that serves it. */
#ifdef WITH_EXTRA_TYPES

/* The lowest four bits, one in each byte. */
DEVICE code_word spread_bits(code_word bits) {
    return (bits & 15U) * 0x00204081U & 0x01010101U;
}

/* Codebooks ---------------------------------------------------------------------------------- */

/* Which of the group's entries holds a step. */
DEVICE int entry_number(uint type, int i) {
    return is_iq3(type) ? i : i >> 1;
}

/* Indices are decoded in pairs: those of two entries whose numbers differ in this bit. */
DEVICE int pairing_bit(uint type) {
    return type == BP_TYPE_IQ2_XS ? 1 : 2;
}

/* The indices of entry `n` and of its partner, in a half of the word each. */
DEVICE code_word index_pair(uint type, block_header header, int group, int n, code_word low) {
    code_word bytes = low >> 8 * (n & 1) & 0x00ff00ffU;
    code_word tops = header.scales[1] >> 8 * (group & 3);
    if (is_iq1(type))
        tops = header.scales[0] >> 16 * (group & 1);

    switch (type) {
    case BP_TYPE_IQ2_XS: return low & 0x01ff01ffU;
    case BP_TYPE_IQ2_S:
        return bytes | (tops << (8 - 2 * (n & 1)) & 0x300U) |
               (tops << (20 - 2 * (n & 1)) & 0x3000000U);
    case BP_TYPE_IQ3_S:
        return bytes | (tops << (8 - (n & 5)) & 0x100U) | (tops << (22 - (n & 5)) & 0x1000000U);
    case BP_TYPE_IQ1_S:
        return bytes | (tops << (8 - 3 * (n & 1)) & 0x700U) |
               (tops << (18 - 3 * (n & 1)) & 0x7000000U);
    case BP_TYPE_IQ1_M:
        return bytes | (tops << (8 - 4 * (n & 1)) & 0x700U) |
               (tops << (16 - 4 * (n & 1)) & 0x7000000U);
    default: return bytes;
    }
}

/* The CPU plugin looks up both of a pair at once. */
#ifndef WITH_VECTOR_WORDS
DEVICE uint entry_of_step(uint type, block_header header, int group, int i, uint low) {
    if (!has_codebook(type))
        return 0U;

    int n = entry_number(type, i);
    uint pair = index_pair(type, header, group, n, low);
    uint index = (n & pairing_bit(type)) != 0 ? pair >> 16 : pair & 0xffffU;
    return codebook_entry(UINT(codebook_start(type)) + index);
}
#endif

/* Each byte has seven signs. This adds the eighth, which makes the count of minuses even. */
DEVICE code_word complete_signs(code_word signs) {
    code_word parity = signs ^ signs << 4;
    parity ^= parity << 2;
    parity ^= parity << 1;
    return signs | (parity & 0x80808080U);
}

/* In the lowest four bits. A set bit is a minus. */
DEVICE code_word signs_of(uint type, block_header header, int i, code_word low) {
    code_word side = header.scales[0];
    if (type == BP_TYPE_IQ2_XS)
        return complete_signs(low >> 9 & 0x007f007fU) >> (8 * (i & 2) + 4 * (i & 1));
    if (type == BP_TYPE_IQ2_S || type == BP_TYPE_IQ3_S)
        return side >> 4 * i;

    code_word sevens = (side & 0x7fU) | (side << 1 & 0x7f00U) | (side << 2 & 0x7f0000U) |
                       (side << 3 & 0x7f000000U);
    return complete_signs(sevens) >> 4 * i;
}

/* The levels of a step's weights, a byte each. */
DEVICE code_word levels_of(uint type, int i, code_word entry) {
    code_word spread = entry | entry << 12;
    return is_iq3(type) ? spread & 0x07070707U : spread >> 2 * (i & 1) & 0x03030303U;
}

/* The sizes that four levels stand for, from level 4 * `upper`. IQ2 has only three. */
DEVICE uint level_sizes(uint type, int upper) {
    if (type == BP_TYPE_IQ3_XXS)
        return upper != 0 ? 0x3e342c24U : 0x1c140c04U;
    if (type == BP_TYPE_IQ3_S)
        return upper != 0 ? 0x0f0d0b09U : 0x07050301U;
    return 0x2b2b1908U;
}

#if defined(HAS_TABLE_LOOKUP)
DEVICE code_word signed_sizes(uint type, int i, code_word entry, code_word signs) {
    uint lower = level_sizes(type, 0), upper = level_sizes(type, 1);
    return look_up_bytes(lower, upper, ~lower + 0x01010101U, ~upper + 0x01010101U,
                         levels_of(type, i, entry) | ((signs & 15U) * 0x01020408U & 0x08080808U));
}
#else
DEVICE uint sizes_of(uint type, int i, uint entry) {
#ifdef HAS_NIBBLE_PICKS
    uint nibbles = is_iq3(type) ? entry : entry >> 2 * (i & 1) & 0x3333U;
    return pick_bytes(pick_bytes(level_sizes(type, 0), level_sizes(type, 1), nibbles), 0U, 0x3120U);
#else
    /* Sizes rise evenly, except for the last. */
    uint levels = levels_of(type, i, entry);
    if (type == BP_TYPE_IQ3_XXS)
        return 8U * levels + 0x04040404U + ((levels + 0x01010101U) >> 2 & 0x02020202U);
    if (type == BP_TYPE_IQ3_S)
        return 2U * levels + 0x01010101U;
    return 17U * levels + 0x08080808U + (levels >> 1 & 0x01010101U);
#endif
}

/* No size is zero, so negating one carries nothing into the next. */
DEVICE uint signed_sizes(uint type, int i, uint entry, uint signs) {
    uint minuses = spread_bits(signs);
    return (sizes_of(type, i, entry) ^ minuses * 255U) + minuses;
}
#endif

/* Weights are -1, 0 or 1, and all of an entry's lean up or down by an eighth. Codes count eighths.
 */
DEVICE code_word iq1_codes(uint type, block_header header, int group, int i, code_word entry) {
    int bit = type == BP_TYPE_IQ1_S ? 15 : 3 + 4 * (i >> 1);
    code_word leans_down = header.scales[0] >> (16 * (group & 1) + bit) & 1U;
    return levels_of(type, i, entry) << 3 | ((leans_down - 1U) & 0x02020202U);
}

/* Types without a codebook ------------------------------------------------------------------- */

/* A byte is a fraction of 256, whose digits in base 3 are codes. This gives digit `n` of each. */
DEVICE code_word ternary_digits(code_word bytes, int n) {
    uint power = n < 4 ? 0x1b090301U >> 8 * (n & 3) & 255U : 81U;
    code_word even = (bytes & 0x00ff00ffU) * power & 0x00ff00ffU;
    code_word odd = (bytes >> 8 & 0x00ff00ffU) * power & 0x00ff00ffU;
    return (even * 3U >> 8 & 0x00030003U) | (odd * 3U & 0x03000300U);
}

/* The first 32 bytes serve five groups, the next 16 five halves, and the tail the last half. */
DEVICE code_word tq1_bytes(block_header header, int group, int i, code_word low) {
    return group == 7 && i >= 4 ? header.tail[0] : low;
}

DEVICE int tq1_digit(int group, int i) {
    int n = group < 5 ? group : 2 * (group - 5) + (i >> 2);
    return group == 7 && i >= 4 ? i - 4 : n;
}

/* The four pairs of bits of the lowest byte, one in each byte. */
DEVICE code_word spread_pairs(code_word bits) {
    code_word twice = (bits & 255U) | (bits & 255U) << 12;
    return (twice | twice << 6) & 0x03030303U;
}

/* Bytes 0 and 2, or else 1 and 3, as two f16. Those are 256 times too small, which is exact. */
DEVICE code_word fp8_halves(code_word bytes, int odd) {
    code_word raised = odd != 0 ? bytes : bytes << 8;
    return (raised & 0x80008000U) | (raised >> 1 & 0x3f803f80U);
}

DEVICE code_real fp8_real(code_word bytes, int index) {
    return half_real(fp8_halves(bytes, index & 1) >> 8 * (index & 2));
}

/* All types ---------------------------------------------------------------------------------- */

/* A step's codes, a byte each. `entry` is its entry of the codebook, if the type has one. */
DEVICE code_word extra_codes(uint type, block_header header, int group, int i, code_word low,
                             code_word entry) {
    switch (type) {
    case BP_TYPE_IQ1_S:
    case BP_TYPE_IQ1_M: return iq1_codes(type, header, group, i, entry);
    case BP_TYPE_TQ1_0:
        return ternary_digits(tq1_bytes(header, group, i, low), tq1_digit(group, i));
    case BP_TYPE_TQ2_0: return low >> 2 * (group & 3) & 0x03030303U;
    case BP_TYPE_Q1_0: return spread_bits(low >> 4 * i) << 1;
    case BP_TYPE_Q2_0: return spread_pairs(low >> 8 * (i & 3));
    case BP_TYPE_NVFP4:
    case BP_TYPE_NVFP4_64: return look_up_codes(BP_TYPE_MXFP4, low, 2 * (i & 2));
    case BP_TYPE_INT4_32:
    case BP_TYPE_INT4_128: return low >> (i & 4) & 0x0f0f0f0fU;
    case BP_TYPE_INT8_64:
    case BP_TYPE_FP8_64: return low;
    default: return signed_sizes(type, i, entry, signs_of(type, header, i, low));
    }
}

/* What a block's scales count in. */
DEVICE code_real extra_unit(uint type, block_header header) {
    code_word first = header.tail[0], second = header.tail[1];
    if (has_f32_unit(type))
        return bits_real(first & (is_int4(type) ? ~15U : ~0U));

    switch (type) {
    case BP_TYPE_NVFP4: return bits_real((first & 0U) | 0x3f800000U);
    case BP_TYPE_TQ1_0: return half_real(second);
    case BP_TYPE_IQ1_M:
        return half_real((first >> 12 & 15U) | (first >> 24 & 0xf0U) | (second >> 4 & 0xf00U) |
                         (second >> 16 & 0xf000U));
    default: return half_real(first);
    }
}

/* Twice a small scale, plus one. */
DEVICE code_real odd_scale(code_word bits, uint mask) {
    return signed_real((bits & mask) << 1 | 1U);
}

/* An FP8 without a sign, whose NaN counts as 0. Halved, as the codes are twice their values. */
DEVICE code_real nvfp4_scale(code_word bits) {
    code_word is_number = 0U - ((((bits & 255U) ^ 127U) + 255U) >> 8);
    return half_real(bits << 7 & 0x3f80U & is_number) * 128.0F;
}

/* `second` is 0 or 1, for a half of the group. */
DEVICE code_real extra_scale(uint type, block_header header, code_real unit, int group,
                             int second) {
    code_word side = header.scales[0];
    code_word in_tail = (group & 4) != 0 ? header.tail[1] : header.tail[0];
    int nibble = 8 * (group & 3) + 4 * second;

    switch (type) {
    case BP_TYPE_IQ1_S: return unit * 0.125F * odd_scale(side >> (16 * (group & 1) + 12), 7U);
    case BP_TYPE_IQ1_M:
        return unit * 0.125F *
               odd_scale(in_tail >> (8 * (group & 2) + 6 * (group & 1) + 3 * second), 7U);
    case BP_TYPE_IQ2_XXS: return unit * 0.125F * odd_scale(side >> 28, 15U);
    case BP_TYPE_IQ2_XS: return unit * 0.125F * odd_scale(side >> nibble, 15U);
    case BP_TYPE_IQ2_S: return unit * 0.125F * odd_scale(header.scales[2] >> nibble, 15U);
    case BP_TYPE_IQ3_XXS: return unit * 0.25F * odd_scale(side >> 28, 15U);
    case BP_TYPE_IQ3_S: return unit * odd_scale(header.scales[2] >> 4 * group, 15U);
    case BP_TYPE_NVFP4: return unit * nvfp4_scale(header.tail[0] >> 2 * nibble);
    case BP_TYPE_NVFP4_64: return unit * nvfp4_scale(header.tail[1] >> 2 * nibble);
    case BP_TYPE_FP8_64: return unit * 256.0F;
    default: return unit;
    }
}

/* Only the INT4 types have one: their scale times their zero point. */
DEVICE code_real extra_minimum(block_header header) {
    return bits_real(header.tail[0] & ~15U) * signed_real(header.tail[0] & 15U);
}

#endif
