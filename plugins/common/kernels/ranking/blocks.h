/* select_blocks, in two launches. score_blocks leaves a key for each token and block, and then a
 * group for each token finds the worst block that is chosen, and writes the mask. */

#define SLOT_BLOCK_TABLE 2
#define SLOT_BLOCK_KEYS 3
#define FIELDS_BEFORE_BLOCK_PAGES 3

STRUCT(selecting_query) {
    int sequence;
    int visible; /* positions, up to its own; 0 if it has no sequence */
};

DEVICE int selection_capacity(context k) {
    return (SIZE(SLOT_BLOCK_TABLE, 3) - FIELDS_BEFORE_BLOCK_PAGES) * SIZE(1, 2);
}

/* Going backward, so that the first sequence to claim the token has it. */
DEVICE selecting_query find_selecting_query(context k, int token) {
    selecting_query found;
    found.sequence = 0;
    found.visible = 0;
    for (int index = SIZE(SLOT_BLOCK_TABLE, 2) - 1; index >= 0; index--) {
        place fields = row_start(k, SLOT_BLOCK_TABLE, row_of(0, 0, index));
        int first = nth_int(fields, 0);
        int count = nth_int(fields, 1);
        int length = max(min(nth_int(fields, 2), selection_capacity(k)), 0);

        uint query = UINT(token) - UINT(first);
        if (first <= token && count > 0 && query < UINT(count)) {
            found.sequence = index;
            found.visible = max(length - (count - 1 - INT(query)), 0);
        }
    }
    return found;
}

DEVICE place keys_of_blocks(context k, int slot, int token) {
    return after(slot_start(k, slot),
                 times(token, 4U * UINT(selection_capacity(k) / NODE.ranking.block)));
}

/* Four heads at a time share the loads of the key. */
DEVICE float score_block(context k, int token, place key) {
    int heads = SIZE(0, 2);
    float score = 0.0F;
    for (int first = 0; first < heads; first += 4) {
        float products[4];
        UNROLLED (j, 4)
            products[j] = 0.0F;

        for (int i = 0; i < ceil_div(SIZE(0, 3), 4); i++) {
            float4 four = load_plain_four(k, 1, OPERAND(1).type, key, i);
            UNROLLED (j, 4) {
                place query = row_start(k, 0, row_of(0, token, min(first + j, heads - 1)));
                products[j] =
                    add_dot(products[j], four, load_plain_four(k, 0, BP_TYPE_F32, query, i));
            }
        }

        UNROLLED (j, 4)
            score += first + j >= heads || products[j] < 0.0F ? 0.0F : products[j];
    }
    return score;
}

/* A token has NODE.ranking.parts groups. A query that may see all of its blocks needs no scores. */
DEVICE void run_score_blocks(context k) {
    int token = GROUP / NODE.ranking.parts;
    int first = GROUP % NODE.ranking.parts * THREADS + THREAD;
    wait_for_earlier_kernels();
    selecting_query query = find_selecting_query(k, token);
    int blocks = query.visible / NODE.ranking.block;

    for (int block = first; block < (blocks > NODE.ranking.count ? blocks : 0);
         block += NODE.ranking.parts * THREADS) {
        int position = (block + 1) * NODE.ranking.block - 1;
        int page = int_at(k, SLOT_BLOCK_TABLE, row_of(0, 0, query.sequence),
                          FIELDS_BEFORE_BLOCK_PAGES + position / SIZE(1, 2));

        float score = 0.0F;
        if (page >= 0 && page < SIZE(1, 0))
            score = score_block(k, token, row_start(k, 1, row_of(page, 0, position % SIZE(1, 2))));
        store_word(after(keys_of_blocks(k, SLOT_OUT, token), times(block, 4U)),
                   key_of_value(score));
    }
}

DEVICE uint2 entry_of_block(place keys, int block) {
    return make_uint2(UINT(nth_int(keys, block)), ~UINT(block));
}

/* The largest entry that NODE.ranking.count blocks reach, found a bit at a time: first its key, and
 * then the bits of its index that can differ. It means nothing if every block is chosen. */
DEVICE uint2 find_worst_chosen(context k, place keys, int blocks) {
    int index_bits = 0;
    while ((blocks - 1) >> index_bits > 0)
        index_bits++;
    int bits = blocks > NODE.ranking.count ? 32 + index_bits : 0;

    uint2 bar = make_uint2(0U, 0xffffffffU << index_bits);
    for (int bit = bits - 1; bit >= 0; bit--) {
        uint2 tried = bar;
        if (bit >= index_bits)
            tried.x |= 1U << (bit - index_bits);
        else
            tried.y |= 1U << bit;

        float reaching = 0.0F;
        EACH_THREAD (block, blocks)
            reaching += beats(tried, entry_of_block(keys, block)) ? 0.0F : 1.0F;
        bar = sum_group(k, reaching) >= FLOAT(NODE.ranking.count) ? tried : bar;
    }
    return bar;
}

DEVICE void run_select_blocks(context k) {
    wait_for_earlier_kernels();
    place keys = keys_of_blocks(k, SLOT_BLOCK_KEYS, GROUP);
    int visible = find_selecting_query(k, GROUP).visible;
    int blocks = visible / NODE.ranking.block;
    uint2 bar = find_worst_chosen(k, keys, blocks);

    EACH_THREAD (position, SIZE(SLOT_OUT, 3)) {
        int block = position / NODE.ranking.block;
        bool is_seen = position < visible;
        if (block < blocks && blocks > NODE.ranking.count)
            is_seen = !beats(bar, entry_of_block(keys, block));
        store_float(element(k, SLOT_OUT, row_of(0, 0, GROUP), position),
                    is_seen ? 0.0F : MINUS_INFINITY);
    }
}
