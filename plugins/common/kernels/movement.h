/* Ops that move values, or look up a few for each output. */

/* The row that an id names in this slice of a table; -1 if it is elsewhere. */
DEVICE int own_row(int id, int first_id, int rows) {
    return id >= first_id && id - first_id < rows ? id - first_id : -1;
}

/* Writes one value, four, or one block. A source row of -1 gives zeros. */
DEVICE void copy_unit(context k, row_index source, int column, place result) {
    uint from = OPERAND(0).type;
    uint to = OPERAND(SLOT_OUT).type;

    if (NODE.copies_fours != 0) {
        float4 values = zero_floats();
        if (source.c >= 0)
            values = load_weight_four(k, 0, from, row_start(k, 0, source), column);
        store_aligned_four(result, 0, values);
    } else if (from == BP_TYPE_I32 && to == BP_TYPE_I32) {
        store_word(result, load_word(element(k, 0, source, column)));
    } else if (!has_blocks(to)) {
        store_plain(to, result, source.c < 0 ? 0.0F : value_at(k, 0, from, source, column));
    } else if (!HAS_BLOCKS(from)) {
        group_values values;
        ROLLED
            for (int j = 0; j < 32; j++)
                values.at[j] = load_plain(from, element(k, 0, source, 32 * column + j));
        store_block(to, result, values);
    }
}

/* copy, get_rows and set_rows. */
DEVICE void run_copy(context k) {
    wait_for_earlier_kernels();
    bool gets = NODE.op == BP_OP_GET_ROWS;
    bool sets = NODE.op == BP_OP_SET_ROWS;
    int rows = sets ? count_rows(k, 0) : count_rows(k, SLOT_OUT);
    int step = NODE.copies_fours != 0 ? 4 : 1;
    int units = SIZE(SLOT_OUT, 3) / (has_blocks(OPERAND(SLOT_OUT).type) ? 32 : step);

    GRID_LOOP (i, rows * units) {
        row_index source = sets ? split_row(k, 0, i / units) : split_row(k, SLOT_OUT, i / units);
        row_index target = source;
        int id = gets || sets ? int_at(k, 1, row_of(0, source.a, source.b), source.c) : 0;
        if (gets)
            source.c = own_row(id, NODE.first_id, SIZE(0, 2));
        if (sets)
            target.c = own_row(id, NODE.first_id, SIZE(SLOT_OUT, 2));

        /* Only a table's first slice writes the zeros for ids that aren't its own. */
        if (target.c < 0 || (source.c < 0 && NODE.first_id != 0))
            continue;
        copy_unit(k, source, i % units, element(k, SLOT_OUT, target, i % units * step));
    }
}

DEVICE bool lies_within(context k, int slot, row_index at, int column) {
    return min(min(at.a, at.b), min(at.c, column)) >= 0 && at.a < SIZE(slot, 0) &&
           at.b < SIZE(slot, 1) && at.c < SIZE(slot, 2) && column < SIZE(slot, 3);
}

/* Zero outside the input. */
DEVICE float shifted_value(context k, int slot, row_index at, int column) {
    row_index from = row_of(at.a - NODE.shift[0], at.b - NODE.shift[1], at.c - NODE.shift[2]);
    if (!lies_within(k, slot, from, column - NODE.shift[3]))
        return 0.0F;
    return float_at(k, slot, from, column - NODE.shift[3]);
}

/* One tap of the window whose output is at row `at.c` and `column`. */
DEVICE float window_value(context k, row_index at, int column, int tap, float outside) {
    at.c = at.c * NODE.window[2] + tap / NODE.window[1] * NODE.reach[2] - NODE.reach[0];
    column = column * NODE.window[3] + tap % NODE.window[1] * NODE.reach[3] - NODE.reach[1];
    return lies_within(k, 0, at, column) ? float_at(k, 0, at, column) : outside;
}

DEVICE float convolved(context k, row_index at, int column) {
    float sum = 0.0F;
    for (int tap = 0; tap < SIZE(1, 3); tap++)
        sum += float_at(k, 1, row_of(0, 0, column), tap) *
               float_at(k, 0, row_of(0, at.b, at.c + tap), column);

    float bias = HAS_OPERAND(2) ? nth_float(slot_start(k, 2), column) : 0.0F;
    return sum + bias;
}

DEVICE float window_maximum(context k, row_index at, int column, int taps) {
    float largest = MINUS_INFINITY;
    for (int tap = 0; tap < taps; tap++) {
        float value = window_value(k, at, column, tap, largest);
        largest = !is_nan(value) && value > largest ? value : largest;
    }
    return largest;
}

DEVICE float window_mean(context k, row_index at, int column, int taps) {
    float sum = 0.0F;
    for (int tap = 0; tap < taps; tap++)
        sum += window_value(k, at, column, tap, 0.0F);
    return sum / FLOAT(taps);
}

DEVICE float gathered(context k, row_index at, int column) {
    int taps = NODE.window[0] * NODE.window[1];
    switch (NODE.op) {
    case BP_OP_CONCAT:
        if (lies_within(k, 0, at, column))
            return float_at(k, 0, at, column);
        return shifted_value(k, 1, at, column);
    case BP_OP_PAD: return shifted_value(k, 0, at, column);
    case BP_OP_SSM_CONV: return convolved(k, at, column);
    case BP_OP_IM2COL:
        return window_value(k, row_of(at.a, column / taps, at.b), at.c, column % taps, 0.0F);
    case BP_OP_MAX_POOL: return window_maximum(k, at, column, taps);
    default: return window_mean(k, at, column, taps);
    }
}

DEVICE void run_gather(context k) {
    wait_for_earlier_kernels();
    GRID_LOOP (i, count_rows(k, SLOT_OUT) * SIZE(SLOT_OUT, 3)) {
        row_index at = split_row(k, SLOT_OUT, i / SIZE(SLOT_OUT, 3));
        int column = i % SIZE(SLOT_OUT, 3);
        store_float(element(k, SLOT_OUT, at, column), gathered(k, at, column));
    }
}

/* The low 64 bits of a product, as two words. */
DEVICE uint2 multiply_wide(uint a, uint low, uint high) {
    uint lowest = (a & 0xffffU) * (low & 0xffffU);
    uint middle = (a >> 16) * (low & 0xffffU) + (lowest >> 16);
    uint other_middle = (a & 0xffffU) * (low >> 16) + (middle & 0xffffU);
    uint carried = (a >> 16) * (low >> 16) + (middle >> 16) + (other_middle >> 16);
    return make_uint2(a * low, carried + a * high);
}

/* By long division. The divisor is below 2^31, so doubling a remainder can't overflow. */
DEVICE uint wide_remainder(uint2 wide, uint divisor) {
    uint rest = wide.y % divisor;
    for (int bit = 31; bit >= 0; bit--) {
        rest = rest << 1 | (wide.x >> bit & 1U);
        rest -= rest >= divisor ? divisor : 0U;
    }
    return rest;
}

DEVICE uint2 hash_tokens(context k, place tokens, place multipliers, int count) {
    uint2 hash = make_uint2(0U, 0U);
    bool has_ended = false;
    for (int back = 0; back < count; back++) {
        int token = nth_int(tokens, back);
        token = has_ended || token < 0 ? NODE.end_token : token;
        has_ended = back > 0 && token == NODE.end_token;

        uint2 term = multiply_wide(UINT(token), UINT(nth_int(multipliers, 2 * back)),
                                   UINT(nth_int(multipliers, 2 * back + 1)));
        hash = make_uint2(hash.x ^ term.x, hash.y ^ term.y);
    }
    return hash;
}

DEVICE void run_hash_ngrams(context k) {
    wait_for_earlier_kernels();
    int longest = SIZE(0, 3);
    int heads = SIZE(SLOT_OUT, 3);
    place constants = slot_start(k, 1);

    GRID_LOOP (i, SIZE(SLOT_OUT, 2) * heads) {
        row_index at = row_of(0, 0, i / heads);
        int head = i % heads;
        uint2 hash =
            hash_tokens(k, row_start(k, 0, at), constants, 2 + head / (heads / (longest - 1)));

        int size = nth_int(constants, 2 * longest + head);
        uint id = wide_remainder(hash, UINT(max(size, 1))) +
                  UINT(nth_int(constants, 2 * longest + heads + head));
        store_word(element(k, SLOT_OUT, at, head), size > 0 ? id : 0xffffffffU);
    }
}
