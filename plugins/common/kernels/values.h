/* Reads and writes single values of any type, wherever they lie. */

DEVICE bool is_nan(float value) {
    return (float_bits(value) & 0x7fffffffU) > 0x7f800000U;
}

DEVICE int signed_byte(uint word, int index) {
    return INT(word << (24 - 8 * index)) >> 24;
}

DEVICE float load_float(place at) {
    return bits_float(load_word(at));
}

DEVICE void store_float(place at, float value) {
    store_word(at, float_bits(value));
}

#ifndef HAS_LOOSE_LOADS
/* Up to four bytes of a block, which is aligned only as its size implies. */
DEVICE uint load_loose(uint type, place at, int bytes) {
    if ((block_bytes(type) & 3) == 0)
        return load_word(at);
    if ((block_bytes(type) & 1) == 0)
        return load_half(at) | (bytes > 2 ? load_half(after(at, 2)) << 16 : 0U);

    uint word = 0U;
    UNROLLED (i, 4)
        if (i < bytes)
            word |= load_byte(after(at, i)) << 8 * i;
    return word;
}
#endif

STRUCT(block_place) {
    place payload;
    place tail;
};

/* `columns` matters only in the split layout. */
DEVICE block_place locate_block(uint type, place row, bool is_split, int columns, int block) {
    extent start = EXTENT(block) * EXTENT(block_bytes(type));
    extent payload = start + EXTENT(payload_position(type));
    extent tail = start + EXTENT(tail_position(type));
    if (is_split) {
        extent payloads = EXTENT(split_tails_position(type, columns >> 5 >> log2_groups(type)));
        payload = EXTENT(block) * EXTENT(payload_bytes(type));
        tail = payloads + EXTENT(block) * EXTENT(tail_bytes(type));
    }

    block_place found;
    found.payload = after(row, payload);
    found.tail = after(row, tail);
    return found;
}

/* Leaves the scale quad as zeros. */
DEVICE block_header load_tail(uint type, place tail) {
    block_header header;
    UNROLLED (i, 4) {
        header.scales[i] = 0U;
        header.tail[i] = 0U;
        if (4 * i < tail_bytes(type))
            header.tail[i] = load_loose(type, after(tail, 4 * i), tail_bytes(type) - 4 * i);
    }
    return header;
}

/* Four neighbouring weights. */
STRUCT(coded_four) {
    uint codes;
    float scale;
    float minimum;
};

DEVICE float decode_one(uint type, coded_four four, int index) {
#ifdef WITH_EXTRA_TYPES
    if (has_float_codes(type))
        return four.scale * fp8_real(four.codes, index);
#endif
    return four.scale * FLOAT(signed_byte(four.codes, index) - code_zero(type)) - four.minimum;
}

/* The four that hold `column`. */
DEVICE coded_four load_basic_coded(uint type, place row, bool is_split, int columns, int column) {
    int group = column >> 5 & ((1 << log2_groups(type)) - 1);
    int i = column >> 2 & 7;
    block_place block =
        locate_block(type, row, is_split, columns, column >> 5 >> log2_groups(type));

    block_header header = load_tail(type, block.tail);
    UNROLLED (word, 4)
        if (has_scale_quad(type))
            header.scales[word] =
                load_loose(type, after(block.payload, scale_quad_position(type) + 4 * word), 4);

    int low_at = low_position(type, group) + 4 * (i & (low_words(type) - 1));
    uint low = load_loose(type, after(block.payload, low_at), 4);
    uint high = 0U;
    if (has_high_words(type))
        high = load_loose(type, after(block.payload, high_position(type, group) + 4 * i), 4);

    coded_four four;
    four.codes = codes_of(type, header, group, i, low, high);
    four.scale = scale_of(type, header, scale_unit(type, header), group, i >> 2);
    four.minimum = has_minimum(type) ? minimum_of(type, header, group, i >> 2) : 0.0F;
    return four;
}

#ifdef WITH_EXTRA_TYPES
DEVICE coded_four load_extra_coded(uint type, place row, bool is_split, int columns, int column) {
    int group = column >> 5 & ((1 << log2_groups(type)) - 1);
    int i = column >> 2 & 7;
    block_place block =
        locate_block(type, row, is_split, columns, column >> 5 >> log2_groups(type));

    block_header header = load_tail(type, block.tail);
    UNROLLED (side, MOST_SIDE_WORDS)
        if (side < side_words(type))
            header.scales[side] =
                load_loose(type, after(block.payload, side_position(type, group, side)), 4);

    int low_at = code_position(type, group, code_word_of(type, i));
    uint low = load_loose(type, after(block.payload, low_at), 4);

    coded_four four;
    four.codes =
        extra_codes(type, header, group, i, low, entry_of_step(type, header, group, i, low));
    four.scale = extra_scale(type, header, extra_unit(type, header), group, i >> 2);
    four.minimum = has_minimum(type) ? extra_minimum(header) : 0.0F;
    return four;
}
#endif

DEVICE coded_four load_coded(uint type, place row, bool is_split, int columns, int column) {
    return BY_TYPE_SET(load_basic_coded(type, row, is_split, columns, column),
                       load_extra_coded(type, row, is_split, columns, column));
}

/* The low 16 bits, as f16 or bf16. */
DEVICE float widen(uint type, uint bits) {
    return type == BP_TYPE_F16 ? f16_to_float(bits) : bits_float(bits << 16);
}

/* A value of a type without blocks. */
DEVICE float load_plain(uint type, place at) {
    if (type == BP_TYPE_F32)
        return load_float(at);
    if (type == BP_TYPE_I32)
        return FLOAT(INT(load_word(at)));
    return widen(type, load_half(at));
}

/* Toward zero, saturating; NaN gives 0. */
DEVICE int float_to_i32(float value) {
    if (is_nan(value))
        return 0;
    if (value >= 2147483648.0F)
        return 2147483647;
    return value > -2147483648.0F ? INT(value) : -2147483647 - 1;
}

DEVICE uint round_to_bf16(float value) {
    uint bits = float_bits(value);
    return is_nan(value) ? bits >> 16 | 0x40U : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

DEVICE void store_plain(uint type, place at, float value) {
    if (type == BP_TYPE_F32)
        store_float(at, value);
    else if (type == BP_TYPE_I32)
        store_word(at, UINT(float_to_i32(value)));
    else
        store_half(at, type == BP_TYPE_F16 ? float_to_f16(value) : round_to_bf16(value));
}

STRUCT(group_values) {
    float at[32];
};

/* Halves go away from zero. */
DEVICE uint q8_0_code(float scaled) {
    return UINT(float_to_i32(scaled + (scaled < 0.0F ? -0.49999997F : 0.49999997F))) & 255U;
}

DEVICE uint q4_0_code(float scaled) {
    int code = float_to_i32(scaled + 8.5F);
    return UINT(code < 15 ? code : 15) & 15U;
}

/* A byte of Q4_0 also holds the value 16 places on. */
DEVICE uint encode_byte(uint type, float scaled, float partner) {
    if (type == BP_TYPE_Q8_0)
        return q8_0_code(scaled);
    return q4_0_code(scaled) | q4_0_code(partner) << 4;
}

DEVICE float inverse_of_block_scale(float scale) {
    return fabsf(scale) > 1e-30F ? 1.0F / scale : 0.0F;
}

/* One block of Q8_0 or Q4_0. */
DEVICE void store_block(uint type, place block, group_values values) {
    float extreme = 0.0F;
    ROLLED
        for (int i = 0; i < 32; i++)
            extreme = fabsf(values.at[i]) > fabsf(extreme) ? values.at[i] : extreme;

    float scale = type == BP_TYPE_Q8_0 ? fabsf(extreme) / 127.0F : extreme / -8.0F;
    float inverse = inverse_of_block_scale(scale);
    store_half(block, float_to_f16(scale));

    ROLLED
        for (int i = 0; 2 * i < payload_bytes(type); i++) {
            uint codes = 0U;
            UNROLLED (j, 2)
                codes |= encode_byte(type, values.at[2 * i + j] * inverse,
                                     values.at[(2 * i + j + 16) & 31] * inverse)
                         << 8 * j;
            store_half(after(block, 2 + 2 * i), codes);
        }
}
