/* Attention for any size and type, and what it shares with the plugins' flash kernels. A group
 * takes a block of query rows (tokens times the heads that share a cache head) of one sequence, and
 * one slice of the cache. */

#define SLOT_QUERIES 0
#define SLOT_KEYS 1
#define SLOT_VALUES 2
#define SLOT_SEQUENCES 3
#define SLOT_MASK 4
#define SLOT_SINKS 5

DEVICE place sequence_at(context k, int index) {
    return row_start(k, SLOT_SEQUENCES, row_of(0, 0, index));
}

/* How many of a sequence's queries come from this token on; 0 if it isn't one of them. */
DEVICE int queries_left(place sequence, int token) {
    int first = nth_int(sequence, 0), count = max(nth_int(sequence, 1), 0);
    uint ahead = UINT(token) - UINT(first);
    return token >= first && ahead < UINT(count) ? count - INT(ahead) : 0;
}

/* -1 if no sequence holds the token. */
DEVICE int sequence_of(context k, int token) {
    int found = -1;
    for (int s = SIZE(SLOT_SEQUENCES, 2) - 1; s >= 0; s--)
        found = queries_left(sequence_at(k, s), token) > 0 ? s : found;
    return found;
}

STRUCT(position_range) {
    int start, end;
};

/* For a token of that sequence. */
DEVICE position_range visible_to(context k, place sequence, int token) {
    int filled = min(max(nth_int(sequence, 2), 0), NODE.attention.capacity);
    int own = filled - queries_left(sequence, token), window = NODE.attention.window;
    position_range seen;
    seen.start = window != 0 && own >= window ? own - window + 1 : 0;
    seen.end = NODE.attention.is_causal != 0 ? max(own + 1, 0) : filled;
    return seen;
}

STRUCT(attention_block) {
    int sequence, cache_head, first_row, split, first_value;
    int busy_splits; /* those that have keys, and at least one */
    position_range keys;
};

DEVICE int heads_per_cache_head(context k) {
    return SIZE(SLOT_OUT, 2) / SIZE(SLOT_KEYS, 1);
}

/* A slice has whole tiles, and no fewer than `least_keys`, unless it is the last. */
DEVICE attention_block locate_attention(context k, int rows, int tile_keys, int least_keys) {
    attention_block block;
    int rest = GROUP / NODE.attention.splits, heads = heads_per_cache_head(k);
    block.split = GROUP % NODE.attention.splits;
    block.cache_head = rest % SIZE(SLOT_KEYS, 1);
    rest /= SIZE(SLOT_KEYS, 1);
    block.first_value = rest % NODE.attention.value_blocks * ATTENTION_VALUES;
    rest /= NODE.attention.value_blocks;
    /* Later tokens see more, so they start first. */
    block.first_row = (NODE.attention.row_blocks - 1 - rest % NODE.attention.row_blocks) * rows;
    block.sequence = rest / NODE.attention.row_blocks;
    block.keys.start = block.keys.end = 0;
    block.busy_splits = 1;

    place sequence = sequence_at(k, block.sequence);
    int first = max(block.first_row / heads, nth_int(sequence, 0));
    int last = min((block.first_row + rows - 1) / heads, SIZE(SLOT_OUT, 1) - 1);
    int left = queries_left(sequence, first);
    if (first <= last && left > 0) {
        int start = visible_to(k, sequence, first).start;
        int count =
            max(visible_to(k, sequence, first + min(last - first, left - 1)).end - start, 0);
        int share =
            max(ceil_div(max(count, 1), NODE.attention.splits * tile_keys) * tile_keys, least_keys);
        block.busy_splits = ceil_div(max(count, 1), share);
        block.keys.start = start + min(block.split * share, count);
        block.keys.end = start + min((block.split + 1) * share, count);
    }
    return block;
}

STRUCT(query_row) {
    int token, head;
    bool is_written; /* the first sequence also writes the zeros of tokens that have none */
    position_range seen;
};

/* Rows past the last repeat its token, and see nothing. */
DEVICE query_row locate_query(context k, attention_block block, int index) {
    int row = block.first_row + index, heads = heads_per_cache_head(k);
    query_row query;
    query.token = min(row / heads, SIZE(SLOT_OUT, 1) - 1);
    query.head = block.cache_head * heads + row % heads;
    int owner = sequence_of(k, query.token);
    query.is_written = row / heads < SIZE(SLOT_OUT, 1) && max(owner, 0) == block.sequence;
    query.seen = visible_to(k, sequence_at(k, block.sequence), query.token);
    query.seen.end = query.is_written && owner >= 0 ? min(query.seen.end, block.keys.end) : 0;
    return query;
}

/* Its `a` is -1 for a page that is out of range, or a position that isn't wanted. */
DEVICE row_index find_cache_row(context k, attention_block block, int position, bool is_wanted) {
    int rows = SIZE(SLOT_KEYS, 2), index = position < rows ? 0 : position / rows;
    int page = is_wanted ? nth_int(sequence_at(k, block.sequence), 3 + index) : -1;
    return row_of(page < SIZE(SLOT_KEYS, 0) ? max(page, -1) : -1, block.cache_head,
                  position - index * rows);
}

DEVICE row_index cache_row(context k, attention_block block, int position) {
    return find_cache_row(k, block, position, position < block.keys.end);
}

DEVICE float scaled_score(context k, float product) {
    float cap = NODE.attention.soft_cap, score = product * NODE.attention.scale;
    return cap > 0.0F ? cap * tanhf(score / cap) : score;
}

/* What turns a sum of values, weighted against `largest`, into the result. */
DEVICE float final_factor(context k, int head, float largest, float total) {
    if (HAS_OPERAND(SLOT_SINKS))
        total += expf(fminf(nth_float(slot_start(k, SLOT_SINKS), head) - largest, 80.0F));
    return total == 0.0F ? 0.0F : 1.0F / total;
}

/* A slice's result for a query: its values, its largest score, and its sum of weights. */
DEVICE place partial_at(context k, int token, int head, int split, int index) {
    int part = (token * SIZE(SLOT_OUT, 2) + head) * NODE.attention.splits + split;
    return after(slot_start(k, SLOT_PARTIALS),
                 times(part, UINT(SIZE(SLOT_OUT, 3) + 2) * 4U) + times(index, 4U));
}

DEVICE void store_attended(context k, attention_block block, query_row query, int index, float sum,
                           float largest, float total) {
    if (NODE.attention.splits == 1) {
        store_float(element(k, SLOT_OUT, row_of(0, query.token, query.head), index),
                    sum * final_factor(k, query.head, largest, total));
        return;
    }
    store_float(partial_at(k, query.token, query.head, block.split, index), sum);
    if (index == 0) {
        place summary = partial_at(k, query.token, query.head, block.split, SIZE(SLOT_OUT, 3));
        store_float(summary, largest);
        store_float(after(summary, 4), total);
    }
}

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
    int key = THREAD / KEY_PARTS, part = THREAD % KEY_PARTS;
    row_index at = cache_row(k, block, first + key);
    float products[ATTENTION_ROWS];
    UNROLLED (row, ATTENTION_ROWS)
        products[row] = 0.0F;
    PARTLY_UNROLLED for (int lane = part; lane < VALUE_LANES; lane += KEY_PARTS) {
        int i = block.first_value / 4 + lane;
        SHARED_QUAD(key * VALUE_LANES + lane) =
            quad_bits(at.a >= 0 && 4 * i < SIZE(SLOT_VALUES, 3)
                          ? load_four(k, SLOT_VALUES, TYPE_OR(OPERAND(SLOT_VALUES).type),
                                      row_start(k, SLOT_VALUES, at), i)
                          : zero_floats());
    }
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
    return scaled_score(k, product) +
           (position < SIZE(SLOT_MASK, 3)
                ? float_at(k, SLOT_MASK, row_of(0, query.head, query.token), position)
                : 0.0F);
}

STRUCT(running_sum) {
    float4 values;
    float largest, total;
};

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
    int heads = heads_per_cache_head(k), lane = THREAD % VALUE_LANES;
    int rows = min(SIZE(SLOT_OUT, 1) * heads - block.first_row, ATTENTION_ROWS);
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

/* Joins the slices. A group takes THREADS values of a query, and has a thread for each slice. */
DEVICE void run_merge_splits(context k) {
    wait_for_earlier_kernels();
    int size = SIZE(SLOT_OUT, 3), blocks = ceil_div(size, THREADS), splits = NODE.attention.splits;
    int index = GROUP % blocks * THREADS + THREAD;
    row_index at = split_row(k, SLOT_OUT, GROUP / blocks);
    float values[MOST_SPLITS], largest = LOWEST, sum = 0.0F, total = 0.0F;
    place partials = partial_at(k, at.b, at.c, 0, min(index, size - 1));
    UNROLLED (split, MOST_SPLITS)
        values[split] = nth_float(partials, min(split, splits - 1) * (size + 2));
    EACH_THREAD (i, 2 * MOST_SPLITS)
        SHARED_WORD(i) = i / 2 < splits ? load_word(partial_at(k, at.b, at.c, i / 2, size + i % 2))
                                        : float_bits(i % 2 == 0 ? LOWEST : 0.0F);
    GROUP_BARRIER();
    UNROLLED (split, MOST_SPLITS)
        largest = fmaxf(largest, bits_float(SHARED_WORD(2 * split)));
    UNROLLED (split, MOST_SPLITS) {
        float weight = expf(bits_float(SHARED_WORD(2 * split)) - largest);
        sum += split < splits ? weight * values[split] : 0.0F;
        total += weight * bits_float(SHARED_WORD(2 * split + 1));
    }
    if (index < size)
        store_float(element(k, SLOT_OUT, at, index), sum * final_factor(k, at.c, largest, total));
}
