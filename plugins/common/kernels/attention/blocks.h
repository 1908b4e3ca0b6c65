/* What all attention kernels share. A group
 * takes a block of query rows (tokens times the heads that share a cache head) of one sequence, and
 * one slice of the cache. */

/* Dividing by a constant is far quicker. */
#define USUAL_PAGE_ROWS 64

DEVICE place sequence_at(context k, int index) {
    return row_start(k, SLOT_SEQUENCES, row_of(0, 0, index));
}

/* How many of a sequence's queries come from this token on; 0 if it isn't one of them. */
DEVICE int queries_left(place sequence, int token) {
    int first = nth_int(sequence, 0);
    int count = max(nth_int(sequence, 1), 0);
    uint ahead = UINT(token) - UINT(first);
    return token >= first && ahead < UINT(count) ? count - INT(ahead) : 0;
}

/* Where there are several sequences, their table is followed by a list of blocks; see cuts.h. */
DEVICE place block_words(context k, int slot, int index) {
    int before = SIZE(SLOT_SEQUENCES, 2) * SIZE(SLOT_SEQUENCES, 3) + index * BLOCK_WORDS;
    return after(slot_start(k, slot), times(before, 4U));
}

STRUCT(position_range) {
    int start, end;
};

/* For a token of that sequence. */
DEVICE position_range visible_to(context k, place sequence, int token) {
    int filled = min(max(nth_int(sequence, 2), 0), NODE.attention.capacity);
    int own = filled - queries_left(sequence, token);
    int window = NODE.attention.window;

    position_range seen;
    seen.start = window != 0 && own >= window ? own - window + 1 : 0;
    seen.end = NODE.attention.is_causal != 0 ? max(own + 1, 0) : filled;
    return seen;
}

STRUCT(attention_block) {
    int sequence, cache_head, first_row, end_row, split, first_value;
    int busy_splits; /* those that have keys, and at least one */
    position_range keys;
};

DEVICE int heads_per_cache_head(context k) {
    return SIZE(SLOT_OUT, 2) / SIZE(SLOT_KEYS, 1);
}

/* A slice has whole tiles, and no fewer than `least_keys`, unless it is the last. */
DEVICE attention_block locate_attention(context k, int rows, int tile_keys, int least_keys) {
    attention_block block;
    int rest = GROUP / NODE.attention.splits;
    int heads = heads_per_cache_head(k);
    block.split = GROUP % NODE.attention.splits;
    block.cache_head = rest % SIZE(SLOT_KEYS, 1);
    rest /= SIZE(SLOT_KEYS, 1);
    block.first_value = rest % NODE.attention.value_blocks * ATTENTION_VALUES;
    rest /= NODE.attention.value_blocks;

    /* Later tokens see more, so they start first. */
    int index = NODE.attention.row_blocks - 1 - rest;
    block.sequence = 0;
    block.first_row = index * rows;
    block.end_row = min(block.first_row + rows, SIZE(SLOT_OUT, 1) * heads);
    if (SIZE(SLOT_SEQUENCES, 2) > 1) {
        place words = block_words(k, SLOT_SEQUENCES, index);
        block.sequence = nth_int(words, 0);
        block.first_row = nth_int(words, 1);
        block.end_row = nth_int(words, 2);
    }
    block.keys.start = block.keys.end = 0;
    block.busy_splits = 1;

    place sequence = sequence_at(k, block.sequence);
    int first = max(block.first_row / heads, nth_int(sequence, 0));
    int last = ceil_div(block.end_row, heads) - 1;
    int left = queries_left(sequence, first);
    if (first <= last && left > 0) {
        int start = visible_to(k, sequence, first).start;
        int end = visible_to(k, sequence, first + min(last - first, left - 1)).end;
        int count = max(end - start, 0);
        int tiles = ceil_div(max(count, 1), NODE.attention.splits * tile_keys);
        int share = max(tiles * tile_keys, least_keys);

        block.busy_splits = ceil_div(max(count, 1), share);
        block.keys.start = start + min(block.split * share, count);
        block.keys.end = start + min((block.split + 1) * share, count);
    }
    return block;
}

STRUCT(query_row) {
    int token, head;
    bool is_written; /* it is one of the block's; a token of no sequence gets zeros */
    position_range seen;
};

/* Rows past the block's see nothing. */
DEVICE query_row locate_query(context k, attention_block block, int index) {
    int row = block.first_row + index;
    int heads = heads_per_cache_head(k);

    query_row query;
    query.token = min(row / heads, SIZE(SLOT_OUT, 1) - 1);
    query.head = block.cache_head * heads + row % heads;

    place sequence = sequence_at(k, block.sequence);
    query.is_written = row < block.end_row;
    query.seen = visible_to(k, sequence, query.token);
    bool sees_any = query.is_written && queries_left(sequence, query.token) > 0;
    query.seen.end = sees_any ? min(query.seen.end, block.keys.end) : 0;
    return query;
}

/* Its `a` is -1 for a page that is out of range, or a position that isn't wanted. */
DEVICE row_index find_cache_row(context k, attention_block block, int position, bool is_wanted) {
    int rows = SIZE(SLOT_KEYS, 2);
    int index =
        rows == USUAL_PAGE_ROWS ? INT(UINT(position) / UINT(USUAL_PAGE_ROWS)) : position / rows;
    int page = is_wanted ? nth_int(sequence_at(k, block.sequence), 3 + index) : -1;
    return row_of(page < SIZE(SLOT_KEYS, 0) ? max(page, -1) : -1, block.cache_head,
                  position - index * rows);
}

DEVICE row_index cache_row(context k, attention_block block, int position) {
    return find_cache_row(k, block, position, position < block.keys.end);
}

DEVICE float scaled_score(context k, float product) {
    float cap = NODE.attention.soft_cap;
    float score = product * NODE.attention.scale;
    return cap > 0.0F ? cap * tanhf(score / cap) : score;
}

/* Softmax in one pass: values summed by their weights, the largest score so far, which the weights
 * are measured against, and the sum of the weights. */
STRUCT(running_sum) {
    float4 values;
    float largest, total;
};

/* What turns a sum of values, weighted against `largest`, into the result. */
DEVICE float final_factor(context k, int head, float largest, float total) {
    if (HAS_OPERAND(SLOT_SINKS))
        total += expf(fminf(nth_float(slot_start(k, SLOT_SINKS), head) - largest, 80.0F));
    return total == 0.0F ? 0.0F : 1.0F / total;
}
