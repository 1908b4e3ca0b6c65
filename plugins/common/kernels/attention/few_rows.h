/* Attention for a few query rows, with a cache of f16 or q8_0. Neighbouring lanes make a crew, in
 * which each has eight values of a key and of its value. A crew walks its own keys, and the crews
 * meet only once. */

#ifdef HAS_SHUFFLES

#ifdef TYPE
#define CREW_LANES (TILE_SCALE / 8)
#else
#define CREW_LANES (SIZE(SLOT_OUT, 3) >> 3)
#endif

#define KEYS_AT_ONCE (FEW_REGISTERS ? 1 : CREW_KEYS)

STRUCT(eight_floats) {
    float4 low, high;
};

/* A lane's values of a row, as halves; or as two words of codes, and then their scale. */
DEVICE uint4 load_eight(uint type, place row, int lane) {
    if (type == BP_TYPE_F16)
        return load_quad(after(row, 16 * lane));

    /* Only a split row needs its length. */
    coded_four low = load_coded(BP_TYPE_Q8_0, row, false, 0, 8 * lane);
    coded_four high = load_coded(BP_TYPE_Q8_0, row, false, 0, 8 * lane + 4);
    return make_uint4(low.codes, high.codes, float_bits(low.scale), 0U);
}

DEVICE float4 widen_codes(uint codes, uint scale) {
    coded_four four;
    four.codes = codes;
    four.scale = bits_float(scale);
    four.minimum = 0.0F;
    return decode_four(BP_TYPE_Q8_0, four);
}

DEVICE eight_floats widen_eight(uint type, uint4 bits) {
    eight_floats wide;
    if (type == BP_TYPE_F16) {
        wide.low = widen_four(BP_TYPE_F16, bits.x, bits.y);
        wide.high = widen_four(BP_TYPE_F16, bits.z, bits.w);
    } else {
        wide.low = widen_codes(bits.x, bits.z);
        wide.high = widen_codes(bits.y, bits.z);
    }
    return wide;
}

DEVICE float sum_across_crew(context k, float value) {
    UNROLLED (level, 5)
        if (1 << level < CREW_LANES)
            value += bits_float(lane_xor(float_bits(value), 1 << level));
    return value;
}

/* Shared quads hold each thread's sums, and shared words each crew's largest score and total. */
#define CREW_SUMS(row, thread, second)                                                             \
    SHARED_QUAD(((row)*ATTENTION_THREADS + (thread)) * 2 + (second))
#define CREW_WORD(row, crew, second) SHARED_WORD(((crew)*FEW_ROWS + (row)) * 2 + (second))

/* A thread takes four values of the row that it found. */
DEVICE void join_crews(context k, attention_block block, query_row query, int crews) {
    EACH_THREAD (i, query.is_written ? FEW_ROWS * 2 * CREW_LANES : 0) {
        int row = i % FEW_ROWS;
        int four = i / FEW_ROWS;
        float largest = LOWEST;
        for (int crew = 0; crew < crews; crew++)
            largest = fmaxf(largest, bits_float(CREW_WORD(row, crew, 0)));

        float total = 0.0F;
        float4 sum = zero_floats();
        for (int crew = 0; crew < crews; crew++) {
            float weight = expf(bits_float(CREW_WORD(row, crew, 0)) - largest);
            total += weight * bits_float(CREW_WORD(row, crew, 1));
            sum = add_scaled(sum, weight, quad_floats(CREW_SUMS(row, crew * CREW_LANES, four)));
        }

        store_attended_four(k, block, query, four, sum, largest, total);
    }
}

STRUCT(crew_keys) {
    uint4 keys[CREW_KEYS], values[CREW_KEYS];
};

/* Keys `first`, `first + step` and so on; those past the block's repeat its last. No load stands
 * under a condition, as each would then wait for the one before. */
DEVICE crew_keys load_crew_keys(context k, uint type, attention_block block, int first, int step) {
    crew_keys loaded;
    row_index rows[CREW_KEYS];
    int lane = THREAD % CREW_LANES;
    UNROLLED (i, KEYS_AT_ONCE)
        rows[i] = find_cache_row(k, block, min(first + i * step, block.keys.end - 1), true);

    UNROLLED (i, KEYS_AT_ONCE) {
        row_index at = row_of(max(rows[i].a, 0), rows[i].b, rows[i].c);
        loaded.keys[i] = load_eight(type, row_start(k, SLOT_KEYS, at), lane);
        loaded.values[i] = load_eight(type, row_start(k, SLOT_VALUES, at), lane);
    }

    UNROLLED (i, KEYS_AT_ONCE) {
        loaded.keys[i] = rows[i].a >= 0 ? loaded.keys[i] : make_uint4(0U, 0U, 0U, 0U);
        loaded.values[i] = rows[i].a >= 0 ? loaded.values[i] : make_uint4(0U, 0U, 0U, 0U);
    }
    return loaded;
}

STRUCT(crew_row) {
    eight_floats query, sums;
    position_range seen;
    float largest, total;
};

DEVICE crew_row add_crew_keys(context k, uint type, crew_row row, crew_keys loaded, int first,
                              int step) {
    float scores[CREW_KEYS];
    float raised = row.largest;
    UNROLLED (i, KEYS_AT_ONCE) {
        eight_floats key = widen_eight(type, loaded.keys[i]);
        float product = sum_across_crew(
            k, add_dot(add_dot(0.0F, key.low, row.query.low), key.high, row.query.high));
        int position = first + i * step;
        scores[i] = position >= row.seen.start && position < row.seen.end
                        ? product * NODE.attention.scale
                        : MINUS_INFINITY;
        raised = fmaxf(raised, scores[i]);
    }

    float carried = expf(row.largest - raised);
    row.largest = raised;
    row.total *= carried;
    row.sums.low = scale_floats(row.sums.low, carried);
    row.sums.high = scale_floats(row.sums.high, carried);

    UNROLLED (i, KEYS_AT_ONCE) {
        eight_floats value = widen_eight(type, loaded.values[i]);
        float weight = expf(scores[i] - raised);
        row.total += weight;
        row.sums.low = add_scaled(row.sums.low, weight, value.low);
        row.sums.high = add_scaled(row.sums.high, weight, value.high);
    }
    return row;
}

DEVICE void few_rows(context k, uint type) {
    wait_for_earlier_kernels();
    int crews = ATTENTION_THREADS / CREW_LANES;
    int crew = THREAD / CREW_LANES;
    int lane = THREAD % CREW_LANES;
    attention_block block = locate_attention(k, FEW_ROWS, crews, 0);

    /* One thread finds each row, so that the code for it stands once. */
    query_row own = locate_query(k, block, THREAD % FEW_ROWS);
    if (THREAD < FEW_ROWS)
        SHARED_QUAD(THREAD) =
            make_uint4(UINT(own.token), UINT(own.head), UINT(own.seen.start), UINT(own.seen.end));
    GROUP_BARRIER();

    crew_row rows[FEW_ROWS];
    UNROLLED (i, FEW_ROWS) {
        uint4 found = SHARED_QUAD(i);
        place query = row_start(k, SLOT_QUERIES, row_of(0, INT(found.x), INT(found.y)));
        rows[i].query.low = load_aligned_four(BP_TYPE_F32, query, 2 * lane);
        rows[i].query.high = load_aligned_four(BP_TYPE_F32, query, 2 * lane + 1);
        rows[i].seen.start = INT(found.z);
        rows[i].seen.end = INT(found.w);
        rows[i].sums.low = rows[i].sums.high = zero_floats();
        rows[i].largest = LOWEST;
        rows[i].total = 0.0F;
    }

    ROLLED
        for (int first = block.keys.start; first < block.keys.end; first += KEYS_AT_ONCE * crews) {
            crew_keys loaded = load_crew_keys(k, type, block, first + crew, crews);
            UNROLLED (i, FEW_ROWS)
                rows[i] = add_crew_keys(k, type, rows[i], loaded, first + crew, crews);
        }

    GROUP_BARRIER();
    UNROLLED (i, FEW_ROWS) {
        CREW_SUMS(i, THREAD, 0) = quad_bits(rows[i].sums.low);
        CREW_SUMS(i, THREAD, 1) = quad_bits(rows[i].sums.high);
        if (lane == 0) {
            CREW_WORD(i, crew, 0) = float_bits(rows[i].largest);
            CREW_WORD(i, crew, 1) = float_bits(rows[i].total);
        }
    }
    GROUP_BARRIER();

    join_crews(k, block, own, crews);
}

DEVICE void run_few_rows(context k) {
    if (TYPE_OR(OPERAND(SLOT_KEYS).type) == BP_TYPE_F16)
        few_rows(k, BP_TYPE_F16);
    else
        few_rows(k, BP_TYPE_Q8_0);
}

#endif
