/* Reads and decodes weights for the fast products, 16 bytes at a time. */

/* The undecoded bytes of 32 weights: low bits and then high bits, or else the floats. */
STRUCT(weight_group) {
    uint4 quads[8];
    block_header header;
    int group; /* within its block */
    /* Copying padding would keep the struct out of registers. */
    int unused_0, unused_1, unused_2;
};

/* The row is aligned, and in the split layout if its blocks have tails. */
DEVICE weight_group load_group(uint type, place row, int columns, int group) {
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

DEVICE uint group_codes(uint type, weight_group bits, int i) {
    return codes_of(type, bits.header, bits.group, i,
                    word_of(i >= 4 && low_words(type) == 8 ? bits.quads[1] : bits.quads[0], i),
                    word_of(i >= 4 ? bits.quads[3] : bits.quads[2], i));
}

DEVICE float group_scale(uint type, weight_group bits, int second) {
    return scale_of(type, bits.header, scale_unit(type, bits.header), bits.group, second);
}

DEVICE float group_minimum(uint type, weight_group bits, int second) {
    return has_minimum(type) ? minimum_of(type, bits.header, bits.group, second) : 0.0F;
}

/* Weights 4 * i onward. */
DEVICE float4 group_floats(uint type, weight_group bits, int i) {
    if (type == BP_TYPE_F32)
        return quad_floats(bits.quads[i]);
    if (!has_blocks(type))
        return widen_four(type, word_of(bits.quads[i / 2], 2 * i),
                          word_of(bits.quads[i / 2], 2 * i + 1));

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
