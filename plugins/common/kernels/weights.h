/* Reads weights for products: 16 bytes at a time where rows allow it, and otherwise four values. */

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

/* Products of any shape, in f32. A few lanes share a weight row, and sum it for several tokens. */
DEVICE void run_plain_product(context k) {
    wait_for_earlier_kernels();
    bool is_indexed = NODE.op == BP_OP_MATMUL_INDEXED;
    int lane = THREAD % PLAIN_PRODUCT_LANES, rows = THREADS / PLAIN_PRODUCT_LANES;
    int tokens = is_indexed ? 1 : PLAIN_PRODUCT_TOKENS;
    int row_tiles = ceil_div(SIZE(SLOT_OUT, 3), rows),
        token_tiles = ceil_div(SIZE(SLOT_OUT, 2), tokens);
    EACH_GROUP (tile, SIZE(SLOT_OUT, 0) * SIZE(SLOT_OUT, 1) * token_tiles * row_tiles) {
        int row = tile % row_tiles * rows + THREAD / PLAIN_PRODUCT_LANES;
        int batch = tile / row_tiles / token_tiles;
        row_index at = row_of(batch / SIZE(SLOT_OUT, 1), batch % SIZE(SLOT_OUT, 1),
                              tile / row_tiles % token_tiles * tokens);
        int count = row < SIZE(SLOT_OUT, 3) ? min(SIZE(SLOT_OUT, 2) - at.c, tokens) : 0;
        int matrix =
            is_indexed ? own_row(int_at(k, 2, row_of(0, 0, at.b), at.c), NODE.first_id, SIZE(1, 1))
                       : at.b / (SIZE(0, 1) / SIZE(1, 1));
        place weights = row_start(k, 1, row_of(at.a / (SIZE(0, 0) / SIZE(1, 0)), matrix, row));
        float sums[PLAIN_PRODUCT_TOKENS];
        UNROLLED (t, PLAIN_PRODUCT_TOKENS)
            sums[t] = 0.0F;
        int fours = count > 0 && matrix >= 0 ? ceil_div(SIZE(1, 3), 4) : 0;
        /* With no choice to make between them, a step's loads are under way together. */
        bool is_whole =
            count == PLAIN_PRODUCT_TOKENS && OPERAND(0).is_aligned != 0 && SIZE(0, 3) % 4 == 0;
        for (int i = lane; i < fours; i += PLAIN_PRODUCT_LANES) {
            float4 w = load_four(k, 1, OPERAND(1).type, weights, i);
            if (is_whole) {
                UNROLLED (t, PLAIN_PRODUCT_TOKENS)
                    sums[t] =
                        add_dot(sums[t], w,
                                load_aligned_four(
                                    BP_TYPE_F32, row_start(k, 0, row_of(at.a, at.b, at.c + t)), i));
                continue;
            }
            UNROLLED (t, PLAIN_PRODUCT_TOKENS)
                if (t < count)
                    sums[t] =
                        add_dot(sums[t], w,
                                load_plain_four(k, 0, BP_TYPE_F32,
                                                row_start(k, 0, row_of(at.a, at.b, at.c + t)), i));
        }
        UNROLLED (t, PLAIN_PRODUCT_TOKENS)
            SHARED_WORD(t * THREADS + THREAD) = float_bits(sums[t]);
        GROUP_BARRIER();
        if (lane < count && (matrix >= 0 || NODE.first_id == 0)) {
            float sum = 0.0F;
            UNROLLED (part, PLAIN_PRODUCT_LANES)
                sum += bits_float(SHARED_WORD(lane * THREADS + THREAD - lane + part));
            store_float(element(k, SLOT_OUT, row_of(at.a, at.b, at.c + lane), row), sum);
        }
        GROUP_BARRIER();
    }
}

/* Gives a weight the split layout, where it arrives in GGUF's. A thread writes one word. */
DEVICE void run_split_rows(context k) {
    wait_for_earlier_kernels();
    uint type = OPERAND(0).type;
    int size = block_bytes(type), payload = payload_bytes(type), tail = tail_bytes(type);
    int blocks = SIZE(0, 3) >> (5 + log2_groups(type)), words = (blocks * size + 15) / 16 * 4;
    int grain = (size & 3) == 0 ? 4 : 2 - (size & 1);
    GRID_LOOP (i, count_rows(k, SLOT_OUT) * words) {
        row_index at = split_row(k, SLOT_OUT, i / words);
        place row = row_start(k, 0, at);
        int byte = 4 * (i % words), in_tails = byte - blocks * payload;
        uint word = 0U;
        if (in_tails < 0)
            word = load_loose(
                type, after(row, byte / payload * size + payload_position(type) + byte % payload),
                4);
        for (int j = in_tails; in_tails >= 0 && j < min(in_tails + 4, blocks * tail); j += grain)
            word |= (load_loose(type, after(row, j / tail * size + tail_position(type) + j % tail),
                                grain) &
                     0xffffffffU >> (32 - 8 * grain))
                    << 8 * (j - in_tails);
        store_word(after(row_start(k, SLOT_OUT, at), byte), word);
    }
}
