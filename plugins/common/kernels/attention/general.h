/* Attention for any head size, cache type and mask, in f32. */

/* Threads that share a key; and the query rows that each thread sums four values of. */
#define KEY_PARTS (ATTENTION_THREADS / ATTENTION_KEYS)
#define VALUE_LANES (ATTENTION_VALUES / 4)
#define ROW_TURNS (ATTENTION_ROWS * VALUE_LANES / ATTENTION_THREADS)
/* Shared words hold each thread's share of each row's product, and then the scores. */
#define SCORE_WORD(row, key)                                                                       \
    SHARED_WORD(ATTENTION_ROWS *ATTENTION_THREADS + (row)*ATTENTION_KEYS + (key))

STRUCT(query_offsets) {
    extent at[ATTENTION_ROWS];
};

/* Multiplies a tile's keys by the queries, and stages its values. */
DEVICE void read_cache_tile(context k, attention_block block, query_offsets queries, int rows,
                            int first) {
    int key = THREAD / KEY_PARTS;
    int part = afresh(THREAD % KEY_PARTS);
    row_index at = cache_row(k, block, first + key);

    PARTLY_UNROLLED
        for (int lane = part; lane < VALUE_LANES; lane += KEY_PARTS) {
            int i = block.first_value / 4 + lane;
            float4 values = zero_floats();
            if (at.a >= 0 && 4 * i < SIZE(SLOT_VALUES, 3))
                values = load_four(k, SLOT_VALUES, TYPE_OR(OPERAND(SLOT_VALUES).type),
                                   row_start(k, SLOT_VALUES, at), i);
            SHARED_QUAD(key * VALUE_LANES + lane) = quad_bits(values);
        }

    float products[ATTENTION_ROWS];
    UNROLLED (row, ATTENTION_ROWS)
        products[row] = 0.0F;

    int fours = at.a >= 0 ? ceil_div(SIZE(SLOT_KEYS, 3), 4) : 0;
    for (int i = part; i < fours; i += KEY_PARTS) {
        float4 keys = load_four(k, SLOT_KEYS, TYPE_OR(OPERAND(SLOT_KEYS).type),
                                row_start(k, SLOT_KEYS, at), i);
        UNROLLED (row, ATTENTION_ROWS)
            if (row < rows)
                products[row] = add_dot(
                    products[row], keys,
                    load_plain_four(k, SLOT_QUERIES, BP_TYPE_F32,
                                    after(slot_start(k, SLOT_QUERIES), queries.at[row]), i));
    }
    UNROLLED (row, ATTENTION_ROWS)
        SHARED_WORD(row * ATTENTION_THREADS + THREAD) = float_bits(products[row]);
}

DEVICE float score_of(context k, query_row query, int row, int key, int position) {
    float product = 0.0F;
    UNROLLED (part, KEY_PARTS)
        product += bits_float(SHARED_WORD(row * ATTENTION_THREADS + key * KEY_PARTS + part));
    if (position < query.seen.start || position >= query.seen.end)
        return MINUS_INFINITY;

    float mask = 0.0F;
    if (position < SIZE(SLOT_MASK, 3))
        mask = float_at(k, SLOT_MASK, row_of(0, query.head, query.token), position);
    return scaled_score(k, product) + mask;
}

/* Adds a tile's values to a row's sum, by their scores. */
DEVICE running_sum add_tile(context k, running_sum sum, int row) {
    float raised = sum.largest;
    UNROLLED (key, ATTENTION_KEYS)
        raised = fmaxf(raised, bits_float(SCORE_WORD(row, key)));

    float carried = expf(sum.largest - raised);
    sum.values = scale_floats(sum.values, carried);
    sum.total *= carried;
    sum.largest = raised;

    UNROLLED (key, ATTENTION_KEYS) {
        float weight = expf(bits_float(SCORE_WORD(row, key)) - raised);
        float4 v = quad_floats(SHARED_QUAD(key * VALUE_LANES + THREAD % VALUE_LANES));
        sum.total += weight;
        sum.values = add_scaled(sum.values, weight, v);
    }
    return sum;
}

#define OWN_ROW(pass) ((pass) * (ATTENTION_THREADS / VALUE_LANES) + THREAD / VALUE_LANES)

DEVICE void run_attention(context k) {
    wait_for_earlier_kernels();
    attention_block block = locate_attention(k, ATTENTION_ROWS, ATTENTION_KEYS, 0);
    int heads = heads_per_cache_head(k);
    int lane = THREAD % VALUE_LANES;
    int rows = block.end_row - block.first_row;

    query_offsets offsets;
    UNROLLED (row, ATTENTION_ROWS)
        offsets.at[row] =
            row_offset(k, SLOT_QUERIES,
                       row_of(0, (block.first_row + row) / heads,
                              block.cache_head * heads + (block.first_row + row) % heads));

    query_row queries[ROW_TURNS];
    running_sum sums[ROW_TURNS];
    UNROLLED (pass, ROW_TURNS) {
        queries[pass] = locate_query(k, block, OWN_ROW(pass));
        sums[pass].values = zero_floats();
        sums[pass].largest = LOWEST;
        sums[pass].total = 0.0F;
    }

    for (int first = block.keys.start; first < block.keys.end; first += ATTENTION_KEYS) {
        read_cache_tile(k, block, offsets, rows, first);
        GROUP_BARRIER();

        UNROLLED (pass, ROW_TURNS)
            if (lane < ATTENTION_KEYS)
                SCORE_WORD(OWN_ROW(pass), lane) =
                    float_bits(score_of(k, queries[pass], OWN_ROW(pass), lane, first + lane));
        GROUP_BARRIER();

        UNROLLED (pass, ROW_TURNS)
            if (OWN_ROW(pass) < rows)
                sums[pass] = add_tile(k, sums[pass], OWN_ROW(pass));
        GROUP_BARRIER();
    }

    UNROLLED (pass, ROW_TURNS)
        for (int j = 0; j < 4; j++)
            if (queries[pass].is_written && block.first_value + 4 * lane + j < SIZE(SLOT_OUT, 3))
                store_attended(k, block, queries[pass], block.first_value + 4 * lane + j,
                               pick_float(sums[pass].values, j), sums[pass].largest,
                               sums[pass].total);
}
