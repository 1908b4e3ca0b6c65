/* Reads and decodes weights for the fast products, 16 bytes at a time. */

/* The undecoded bytes of 32 weights: low bits and then high bits, or else the floats. */
STRUCT(weight_group) {
    uint4 quads[8];
    block_header header;
    int group; /* within its block */
    /* Copying padding would keep the struct out of registers. */
    int unused_0, unused_1, unused_2;
};

DEVICE weight_group load_basic_group(uint type, place row, int columns, int group) {
    weight_group bits;
    block_place block = locate_block(type, row, true, columns, group >> log2_groups(type));
    bits.unused_0 = bits.unused_1 = bits.unused_2 = 0;
    bits.group = group & ((1 << log2_groups(type)) - 1);

    UNROLLED (i, 8) {
        bits.quads[i] = make_uint4(0U, 0U, 0U, 0U);
        if (!has_blocks(type) && i < 2 * block_bytes(type))
            bits.quads[i] = load_weight_quad(
                after(row, times(group, UINT(32 * block_bytes(type))) + EXTENT(16 * i)));
        else if (has_blocks(type) && i < low_words(type) / 4)
            bits.quads[i] =
                load_weight_quad(after(block.payload, low_position(type, bits.group) + 16 * i));
        else if (has_high_words(type) && i < 4)
            bits.quads[i] = load_weight_quad(
                after(block.payload, high_position(type, bits.group) + 16 * (i - 2)));
    }

    bits.header = load_tail(type, block.tail);
    if (has_scale_quad(type)) {
        uint4 scales = load_weight_quad(after(block.payload, scale_quad_position(type)));
        bits.header.scales[0] = scales.x;
        bits.header.scales[1] = scales.y;
        bits.header.scales[2] = scales.z;
        bits.header.scales[3] = scales.w;
    }
    return bits;
}

DEVICE uint word_of(uint4 words, int i) {
    return pick_word(words.x, words.y, words.z, words.w, i);
}

DEVICE uint basic_group_codes(uint type, weight_group bits, int i) {
    return codes_of(type, bits.header, bits.group, i,
                    word_of(i >= 4 && low_words(type) == 8 ? bits.quads[1] : bits.quads[0], i),
                    word_of(i >= 4 ? bits.quads[3] : bits.quads[2], i));
}

#ifdef WITH_EXTRA_TYPES
/* Up to four code words, in the widest loads that their alignment allows. */
DEVICE uint4 load_code_words(uint type, place at) {
    if (code_words(type) >= 4)
        return load_weight_quad(at);

    uint2 words;
    if (code_words(type) == 2 && (payload_bytes(type) & 7) == 0)
        words = load_pair(at);
    else
        words = make_uint2(load_weight_word(at),
                           code_words(type) == 2 ? load_weight_word(after(at, 4)) : 0U);
    return make_uint4(words.x, words.y, 0U, 0U);
}

DEVICE weight_group load_extra_group(uint type, place row, int columns, int group) {
    weight_group bits;
    block_place block = locate_block(type, row, true, columns, group >> log2_groups(type));
    bits.unused_0 = bits.unused_1 = bits.unused_2 = 0;
    bits.group = group & ((1 << log2_groups(type)) - 1);

    UNROLLED (i, 8)
        bits.quads[i] = make_uint4(0U, 0U, 0U, 0U);
    bits.quads[0] = load_code_words(type, after(block.payload, code_position(type, bits.group, 0)));
    if (code_words(type) == 8)
        bits.quads[1] = load_weight_quad(after(block.payload, code_position(type, bits.group, 4)));

    bits.header = load_tail(type, block.tail);
    UNROLLED (side, MOST_SIDE_WORDS)
        if (side < side_words(type))
            bits.header.scales[side] =
                load_weight_word(after(block.payload, side_position(type, bits.group, side)));
    return bits;
}

DEVICE uint extra_group_codes(uint type, weight_group bits, int i) {
    int word = code_word_of(type, i);
    uint low = word_of(word >= 4 ? bits.quads[1] : bits.quads[0], word);
    return extra_codes(type, bits.header, bits.group, i, low,
                       entry_of_step(type, bits.header, bits.group, i, low));
}
#endif

/* The row is aligned, and in the split layout if its blocks have tails. */
DEVICE weight_group load_group(uint type, place row, int columns, int group) {
    return BY_TYPE_SET(load_basic_group(type, row, columns, group),
                       load_extra_group(type, row, columns, group));
}

DEVICE uint group_codes(uint type, weight_group bits, int i) {
    return BY_TYPE_SET(basic_group_codes(type, bits, i), extra_group_codes(type, bits, i));
}

DEVICE float group_scale(uint type, weight_group bits, int second) {
    return BY_TYPE_SET(
        scale_of(type, bits.header, scale_unit(type, bits.header), bits.group, second),
        extra_scale(type, bits.header, extra_unit(type, bits.header), bits.group, second));
}

DEVICE float group_minimum(uint type, weight_group bits, int second) {
    if (!has_minimum(type))
        return 0.0F;
    return BY_TYPE_SET(minimum_of(type, bits.header, bits.group, second),
                       extra_minimum(bits.header));
}

/* Weights 4 * i onward. */
DEVICE float4 group_floats(uint type, weight_group bits, int i) {
#ifndef WITHOUT_BASIC_TYPES
    if (type == BP_TYPE_F32)
        return quad_floats(bits.quads[i]);
    if (!has_blocks(type))
        return widen_four(type, word_of(bits.quads[i / 2], 2 * i),
                          word_of(bits.quads[i / 2], 2 * i + 1));
#endif

    coded_four four;
    four.codes = group_codes(type, bits, i);
    four.scale = group_scale(type, bits, i / 4);
    four.minimum = group_minimum(type, bits, i / 4);
    return decode_four(type, four);
}

/* A unit is two groups, which in the K types share all their bytes. */
DEVICE int group_of_unit(uint type, int unit, int side) {
    return type == BP_TYPE_Q6_K ? (unit >> 1) * 4 + (unit & 1) + 2 * side : 2 * unit + side;
}

/* A row with an odd number of groups ends in a unit that repeats the last. */
DEVICE weight_group second_group(uint type, weight_group first, place row, int columns, int unit) {
    if (!is_k_type(type))
        return load_group(type, row, columns, min(2 * unit + 1, (columns >> 5) - 1));
    first.group = group_of_unit(type, unit & 3, 1);
    return first;
}
