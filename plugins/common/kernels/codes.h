/* What the bits of each block type mean; nothing here touches memory. Scales are decoded with
 * selects, because some drivers can't compile the branches. */

/* The CPU plugin defines these as vectors, with a row in each lane. */
#ifndef code_word
#define code_word uint
#define code_real float
#define signed_real(bits) FLOAT(INT(bits))
#define top_byte_real(bits) FLOAT(INT(bits) >> 24)
#define half_real(bits) f16_to_float(bits)
#define bits_real(bits) bits_float(bits)
#define move_bits(bits, from, to) ((bits) >> (from) << (to))
#endif

/* A block's tail and its scale quad. Whatever a type lacks is unused. */
STRUCT(block_header) {
    code_word tail[4];
    code_word scales[4];
};

DEVICE code_word pick_word(code_word a, code_word b, code_word c, code_word d, int index) {
    code_word low = (index & 1) != 0 ? b : a, high = (index & 1) != 0 ? d : c;
    return (index & 2) != 0 ? high : low;
}

/* Four of the 16 signed values that a nibble stands for. */
DEVICE uint table_word(uint type, int index) {
    uint even = (index & 2) != 0 ? 0x26190d01U : 0xbfad9881U;
    uint odd = (index & 2) != 0 ? 0x71594535U : 0xf6eaddcfU;
    if (type == BP_TYPE_MXFP4) {
        even = (index & 2) != 0 ? 0xfdfeff00U : 0x03020100U;
        odd = (index & 2) != 0 ? 0xf4f8fafcU : 0x0c080604U;
    }
    return (index & 1) != 0 ? odd : even;
}

/* Each byte's nibble becomes its value. */
DEVICE code_word look_up_codes(uint type, code_word nibbles) {
#if defined(HAS_TABLE_LOOKUP)
    return look_up_bytes(table_word(type, 0), table_word(type, 1), table_word(type, 2),
                         table_word(type, 3), nibbles);
#else
    if (type == BP_TYPE_MXFP4) {
        /* Four at a time, in half the steps. Sizes rise by 1 up to 4, by 2 up to 8, and then by 4.
         * A top bit in each byte keeps negating from borrowing. */
        uint low = nibbles & 0x07070707U, flips = 0x80808080U - (nibbles >> 3 & 0x01010101U);
        uint sizes =
            low + (low & (low >> 2 & 0x01010101U) * 3U) + ((low + 0x01010101U) >> 2 & 0x02020202U);
        return (sizes + flips) ^ flips;
    }
    uint codes = 0U;
    UNROLLED (i, 4) {
        int index = INT(nibbles >> 8 * i & 15U);
        codes |= (table_word(type, index >> 2) >> 8 * (index & 3) & 255U) << 8 * i;
    }
    return codes;
#endif
}

/* Q5_0 and Q5_1 keep a bit of each code in their tails. */
DEVICE code_word fifth_bits(uint type, block_header header, int i) {
    code_word bits = type == BP_TYPE_Q5_1 ? header.tail[1] >> 4 * i
                     : i < 4              ? header.tail[0] >> (16 + 4 * (i & 3))
                                          : header.tail[1] >> 4 * (i & 3);
    return (bits & 15U) * 0x02040810U & 0x10101010U;
}

/* Codes 4 * i onward of a group, a byte each, from the words that hold their bits. */
DEVICE code_word codes_of(uint type, block_header header, int group, int i, code_word low,
                          code_word high) {
    code_word nibbles = low >> (i & 4) & 0x0f0f0f0fU;
    switch (type) {
    case BP_TYPE_Q4_0:
    case BP_TYPE_Q4_1: return nibbles;
    case BP_TYPE_Q5_0:
    case BP_TYPE_Q5_1: return nibbles | fifth_bits(type, header, i);
    case BP_TYPE_Q2_K: return low >> 2 * (group & 3) & 0x03030303U;
    case BP_TYPE_Q3_K:
        return (low >> 2 * (group & 3) & 0x03030303U) | (move_bits(high, group, 2) & 0x04040404U);
    case BP_TYPE_Q4_K: return low >> 4 * (group & 1) & 0x0f0f0f0fU;
    case BP_TYPE_Q5_K:
        return (low >> 4 * (group & 1) & 0x0f0f0f0fU) | (move_bits(high, group, 4) & 0x10101010U);
    case BP_TYPE_Q6_K:
        return (low >> 2 * (group & 2) & 0x0f0f0f0fU) |
               (move_bits(high, 2 * (group & 3), 4) & 0x30303030U);
    case BP_TYPE_Q8_0: return low;
    default: return look_up_codes(type, nibbles);
    }
}

/* What a block's scales count in. */
DEVICE code_real scale_unit(uint type, block_header header) {
    if (type == BP_TYPE_MXFP4) {
        /* Half of 2^(e - 127), because the table holds twice the values. The two smallest are
         * subnormal. */
        code_word e = header.tail[0] & 255U, is_small = 0U - ((e - 2U) >> 31);
        return bits_real(((e + 1U) << 21 & is_small) | ((e - 1U) << 23 & ~is_small));
    }
    return half_real(tail_bytes(type) == 0  ? header.scales[0]
                     : type == BP_TYPE_Q3_K ? header.tail[3]
                                            : header.tail[0]);
}

/* Q4_K and Q5_K keep eight 6-bit scales, and as many minimums, in three words. */
DEVICE code_real six_bits(code_word first, code_word last, int group) {
    code_word early = first & 0x3f3f3f3fU, late = (last & 0x0f0f0f0fU) | (first >> 2 & 0x30303030U);
    /* In two steps, since neighbouring groups can share the first. */
    code_word both = ((group >> 1) < 2 ? early : late) >> 16 * (group >> 1 & 1);
    return signed_real(both >> 8 * (group & 1) & 255U);
}

/* The word of the scale quad that holds a byte for each half of this group and of its neighbour. */
DEVICE code_word scale_word(block_header header, int group) {
    return pick_word(header.scales[0], header.scales[1], header.scales[2], header.scales[3],
                     group >> 1);
}

DEVICE code_real q3_k_scale(block_header header, int index) {
    code_word lows = (index & 4) != 0 ? header.tail[1] : header.tail[0];
    code_word low = lows >> (8 * (index & 3) + 4 * (index >> 3)) & 15U;
    code_word high = header.tail[2] >> (8 * (index & 3) + 2 * (index >> 2)) & 3U;
    return signed_real((low | high << 4) - 32U);
}

/* `second` is 0 or 1, for a half of the group. */
DEVICE code_real scale_of(uint type, block_header header, code_real unit, int group, int second) {
    int shift = 16 * (group & 1) + 8 * second;
    switch (type) {
    case BP_TYPE_Q2_K: return unit * signed_real(scale_word(header, group) >> shift & 15U);
    case BP_TYPE_Q3_K: return unit * q3_k_scale(header, 2 * group + second);
    case BP_TYPE_Q4_K:
    case BP_TYPE_Q5_K: return unit * six_bits(header.scales[1], header.scales[3], group);
    case BP_TYPE_Q6_K: return unit * top_byte_real(scale_word(header, group) << (24 - shift));
    case BP_TYPE_IQ4_XS:
        return unit * signed_real(((header.tail[1] >> 4 * group & 15U) |
                                   (header.tail[0] >> (16 + 2 * group) & 3U) << 4) -
                                  32U);
    default: return unit;
    }
}

/* Only for a type that has one. */
DEVICE code_real minimum_of(uint type, block_header header, int group, int second) {
    if (type == BP_TYPE_Q2_K)
        return half_real(header.tail[0] >> 16) *
               signed_real(scale_word(header, group) >> (16 * (group & 1) + 8 * second + 4) & 15U);
    if (!is_k_type(type))
        return -half_real(header.tail[0] >> 16);
    return half_real(header.scales[0] >> 16) *
           six_bits(header.scales[2], header.scales[3] >> 4, group);
}
