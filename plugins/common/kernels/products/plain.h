/* Products of any shape and layout, and the copy that gives a weight the layout for faster ones. */

STRUCT(token_sums) {
    float of[PLAIN_PRODUCT_TOKENS];
};

/* This lane's share of a weight row times `count` tokens, from the one `at` on. */
DEVICE token_sums dot_plain_row(context k, place weights, int fours, row_index at, int count) {
    token_sums sums;
    UNROLLED (t, PLAIN_PRODUCT_TOKENS)
        sums.of[t] = 0.0F;

    /* With no choice to make between them, a step's loads are under way together. */
    bool is_whole =
        count == PLAIN_PRODUCT_TOKENS && OPERAND(0).is_aligned != 0 && SIZE(0, 3) % 4 == 0;

    for (int i = THREAD % PLAIN_PRODUCT_LANES; i < fours; i += PLAIN_PRODUCT_LANES) {
        float4 w = load_weight_four(k, 1, OPERAND(1).type, weights, i);
        if (is_whole) {
            UNROLLED (t, PLAIN_PRODUCT_TOKENS) {
                place x = row_start(k, 0, row_of(at.a, at.b, at.c + t));
                sums.of[t] = add_dot(sums.of[t], w, load_aligned_four(BP_TYPE_F32, x, i));
            }
            continue;
        }

        UNROLLED (t, PLAIN_PRODUCT_TOKENS)
            if (t < count) {
                place x = row_start(k, 0, row_of(at.a, at.b, at.c + t));
                sums.of[t] = add_dot(sums.of[t], w, load_plain_four(k, 0, BP_TYPE_F32, x, i));
            }
    }
    return sums;
}

/* Which of the weight's matrices an output row takes; -1 for an expert that isn't in this slice. */
DEVICE int matrix_for(context k, row_index at) {
    if (NODE.op == BP_OP_MATMUL_INDEXED)
        return own_row(int_at(k, 2, row_of(0, 0, at.b), at.c), NODE.first_id, SIZE(1, 1));
    return at.b / (SIZE(0, 1) / SIZE(1, 1));
}

/* In f32. A few lanes share a weight row, and sum it for several tokens. */
DEVICE void run_plain_product(context k) {
    wait_for_earlier_kernels();
    int lane = THREAD % PLAIN_PRODUCT_LANES;
    int rows = THREADS / PLAIN_PRODUCT_LANES;
    int tokens = NODE.op == BP_OP_MATMUL_INDEXED ? 1 : PLAIN_PRODUCT_TOKENS;
    int row_tiles = ceil_div(SIZE(SLOT_OUT, 3), rows);
    int token_tiles = ceil_div(SIZE(SLOT_OUT, 2), tokens);

    EACH_GROUP (tile, SIZE(SLOT_OUT, 0) * SIZE(SLOT_OUT, 1) * token_tiles * row_tiles) {
        int row = tile % row_tiles * rows + THREAD / PLAIN_PRODUCT_LANES;
        int batch = tile / row_tiles / token_tiles;
        row_index at = row_of(batch / SIZE(SLOT_OUT, 1), batch % SIZE(SLOT_OUT, 1),
                              tile / row_tiles % token_tiles * tokens);
        int count = row < SIZE(SLOT_OUT, 3) ? min(SIZE(SLOT_OUT, 2) - at.c, tokens) : 0;

        int matrix = matrix_for(k, at);
        place weights = row_start(k, 1, row_of(at.a / (SIZE(0, 0) / SIZE(1, 0)), matrix, row));
        int fours = count > 0 && matrix >= 0 ? ceil_div(SIZE(1, 3), 4) : 0;
        token_sums sums = dot_plain_row(k, weights, fours, at, count);

        /* Each lane then adds up one token's shares. */
        UNROLLED (t, PLAIN_PRODUCT_TOKENS)
            SHARED_WORD(t * THREADS + THREAD) = float_bits(sums.of[t]);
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

/* The word at `byte` of a row in the split layout, from the same row in GGUF's. */
DEVICE uint split_word(uint type, place row, int blocks, int byte) {
    int size = block_bytes(type);
    int payload = payload_bytes(type);
    int in_tails = byte - split_tails_position(type, blocks);
    if (byte < blocks * payload) {
        int source = byte / payload * size + payload_position(type) + byte % payload;
        return load_loose(type, after(row, source), 4);
    }

    if (in_tails < 0)
        return 0U;

    /* A word of tails may come from several blocks, in pieces as large as their alignment. */
    int tail = tail_bytes(type);
    int grain = (size & 3) == 0 ? 4 : 2 - (size & 1);
    uint word = 0U;
    for (int j = in_tails; j < min(in_tails + 4, blocks * tail); j += grain) {
        place source = after(row, j / tail * size + tail_position(type) + j % tail);
        uint piece = load_loose(type, source, grain) & 0xffffffffU >> (32 - 8 * grain);
        word |= piece << 8 * (j - in_tails);
    }
    return word;
}

/* Gives a weight the split layout, where it arrives in GGUF's. A thread writes one word. */
DEVICE void run_split_rows(context k) {
    wait_for_earlier_kernels();
    uint type = OPERAND(0).type;
    int blocks = SIZE(0, 3) >> (5 + log2_groups(type));
    int words = (split_tails_position(type, blocks) + blocks * tail_bytes(type) + 15) / 16 * 4;

    GRID_LOOP (i, count_rows(k, SLOT_OUT) * words) {
        row_index at = split_row(k, SLOT_OUT, i / words);
        int byte = 4 * (i % words);
        uint word = split_word(type, row_start(k, 0, at), blocks, byte);
        store_word(after(row_start(k, SLOT_OUT, at), byte), word);
    }
}
