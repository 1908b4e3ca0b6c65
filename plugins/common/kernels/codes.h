/* What the bits of each basic type mean; nothing here touches memory. Scales are decoded with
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

/* A block's tail and its scale quad. An extra type has one group's side words in place of the
 * second. Whatever a type lacks is unused. */
STRUCT(block_header) {
    code_word tail[4];
    code_word scales[4];
};

DEVICE code_word pick_word(code_word a, code_word b, code_word c, code_word d, int index) {
    code_word low = (index & 1) != 0 ? b : a;
    code_word high = (index & 1) != 0 ? d : c;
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

#if defined(HAS_TABLE_LOOKUP)
/* The values of a word's lower nibbles, or with a `shift` of 4, of its upper ones. */
DEVICE code_word look_up_codes(uint type, code_word word, int shift) {
    return look_up_bytes(table_word(type, 0), table_word(type, 1), table_word(type, 2),
                         table_word(type, 3), word >> shift & 0x0f0f0f0fU);
}
#elif defined(HAS_NIBBLE_PICKS)
/* Here and below, all but the last steps serve both shifts, and compilers do them once. */
DEVICE uint look_up_codes(uint type, uint word, int shift) {
    uint within = word & 0x77777777U;
    uint halves = (word >> 1 & 0x44444444U) | 0x32103210U;

    uint fours[2];
    UNROLLED (i, 2)
        fours[i] =
            pick_bytes(pick_bytes(table_word(type, 0), table_word(type, 1), within >> 16 * i),
                       pick_bytes(table_word(type, 2), table_word(type, 3), within >> 16 * i),
                       halves >> 16 * i);
    return pick_bytes(fours[0], fours[1], shift == 0 ? 0x6420U : 0x7531U);
}
#else
DEVICE uint bit_of_nibbles(uint word, int bit) {
    return word >> bit & 0x11111111U;
}

DEVICE uint select_bits(uint mask, uint if_clear, uint if_set) {
    return if_clear ^ ((if_clear ^ if_set) & mask);
}

/* Each nibble's two low bits choose among the low digits of a table word's bytes. Terms may borrow
 * from their neighbours, but the sum gives that back. */
DEVICE uint low_digits(uint table, uint word) {
    uint a = table & 15U, b = table >> 8 & 15U, c = table >> 16 & 15U, d = table >> 24 & 15U;
    uint ones = bit_of_nibbles(word, 0), twos = bit_of_nibbles(word, 1);
    return a * 0x11111111U + (b - a) * ones + (c - a) * twos + (d - c - b + a) * (ones & twos);
}

/* With no instruction for it, the values are computed, a hexadecimal digit of eight at a time. */
DEVICE uint look_up_codes(uint type, uint word, int shift) {
    if (type == BP_TYPE_MXFP4) {
        /* Sizes rise by 1 up to 4, by 2 up to 8, and then by 4. A top bit in each byte keeps
         * negating from borrowing. */
        uint low = word & 0x77777777U, flips = 0x80808080U - (word >> (shift + 3) & 0x01010101U);
        uint sizes =
            low + (low & bit_of_nibbles(word, 2) * 3U) + ((low + 0x11111111U) >> 2 & 0x22222222U);
        return ((sizes >> shift & 0x0f0f0f0fU) + flips) ^ flips;
    }

    uint fours = bit_of_nibbles(word, 2) * 15U, eights = bit_of_nibbles(word, 3);
    uint lows = select_bits(eights * 15U,
                            select_bits(fours, low_digits(table_word(type, 0), word),
                                        low_digits(table_word(type, 1), word)),
                            select_bits(fours, low_digits(table_word(type, 2), word),
                                        low_digits(table_word(type, 3), word)));

    /* The high digit is the nibble less 8, or less 9 for the nibbles from 9 to 14. */
    uint highs = (word - (((word ^ word >> 1) | (word ^ word >> 2)) & eights)) ^ 0x88888888U;
    return select_bits(0xf0f0f0f0U, lows >> shift, highs << (4 - shift));
}
#endif

/* Q5_0 and Q5_1 keep a bit of each code in their tails. */
DEVICE code_word fifth_bits(uint type, block_header header, int i) {
    /* Q5_0's follow its one f16, and so straddle two words. */
    code_word straddling =
        i < 4 ? header.tail[0] >> (16 + 4 * (i & 3)) : header.tail[1] >> 4 * (i & 3);
    code_word bits = type == BP_TYPE_Q5_1 ? header.tail[1] >> 4 * i : straddling;

    /* The product spreads four bits over four bytes. */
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
    default: return look_up_codes(type, low, i & 4);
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

    code_word in_tail = type == BP_TYPE_Q3_K ? header.tail[3] : header.tail[0];
    return half_real(tail_bytes(type) == 0 ? header.scales[0] : in_tail);
}

/* Q4_K and Q5_K keep eight 6-bit scales, and as many minimums, in three words. */
DEVICE code_real six_bits(code_word first, code_word last, int group) {
    code_word early = first & 0x3f3f3f3fU;
    code_word late = (last & 0x0f0f0f0fU) | (first >> 2 & 0x30303030U);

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
