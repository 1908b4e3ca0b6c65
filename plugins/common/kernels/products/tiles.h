/* What all kernels for products of many tokens share: which tokens, rows and columns a tile has. */

STRUCT(token_tile) {
    int expert, first, count;
};

DEVICE place route_word(context k, int slot, int index) {
    return after(slot_start(k, slot), times(index, 4U));
}

/* A group for each expert, and one for the ids that are out of range. Expert e's tiles start at
 * (rows of earlier experts) / tile_tokens + e, which it can work out by itself. */
DEVICE void run_route(context k) {
    wait_for_earlier_kernels();
    int own = GROUP - 1;
    int size = PRODUCT.tile_tokens;
    int run = ceil_div(PRODUCT.tokens, THREADS);
    int start = min(THREAD * run, PRODUCT.tokens);
    int end = min(start + run, PRODUCT.tokens);

    uint earlier = 0U;
    uint mine = 0U;
    for (int token = start; token < end; token++) {
        int expert = expert_of(k, token);
        earlier += expert < own ? 1U : 0U;
        mine += expert == own ? 1U : 0U;
    }

    scan_group(k, earlier, false);
    int first = INT(SHARED_WORD(THREADS - 1));
    scan_group(k, mine, false);
    int count = INT(SHARED_WORD(THREADS - 1));

    int next = ROUTE_WORDS * PRODUCT.token_tiles + first + INT(SHARED_WORD(THREAD) - mine);
    for (int token = start; token < end; token++)
        if (expert_of(k, token) == own)
            store_word(route_word(k, SLOT_RESULT, next++), UINT(token));

    EACH_THREAD (i, (first + count) / size - first / size + 1) {
        place tile = route_word(k, SLOT_RESULT, ROUTE_WORDS * (first / size + GROUP + i));
        store_word(tile, UINT(own));
        store_word(after(tile, 4), UINT(first + i * size));
        store_word(after(tile, 8), UINT(max(min(count - i * size, size), 0)));
    }
}

/* Tokens vary fastest among tiles, so that those that share weights run together. */
DEVICE token_tile locate_tokens(context k, int number) {
    token_tile tile;
    int index = number % PRODUCT.token_tiles;
    place route = route_word(k, SLOT_EXPERTS, ROUTE_WORDS * index);
    bool is_routed = PRODUCT.experts != 0;

    tile.expert = is_routed ? nth_int(route, 0) : 0;
    tile.first = is_routed ? nth_int(route, 1) : index * PRODUCT.tile_tokens;
    tile.count =
        is_routed ? nth_int(route, 2) : min(PRODUCT.tokens - tile.first, PRODUCT.tile_tokens);
    return tile;
}

DEVICE pair_place locate_tile_pairs(context k, int number, int tile_pairs) {
    return locate_pair(k, number / PRODUCT.token_tiles * tile_pairs, tile_pairs);
}

DEVICE int routed_token(context k, int place_in_list) {
    return nth_int(slot_start(k, SLOT_EXPERTS), ROUTE_WORDS * PRODUCT.token_tiles + place_in_list);
}

/* The output row of a tile's token. Those past its count repeat the last. */
DEVICE int tile_token(context k, token_tile tile, int index) {
    int at = tile.first + min(index, tile.count - 1);
    if (PRODUCT.experts == 0 || tile.count == 0)
        return tile.count == 0 ? 0 : at;
    return routed_token(k, at);
}

/* Pairs past the last repeat it. */
DEVICE place tile_row(context k, token_tile tile, pair_place at, int pair, int second) {
    return weight_row(k, at.branch, tile.expert, min(at.pair + pair, BRANCH(at.branch).pairs - 1),
                      second);
}

/* Where tiles are too few to fill the device, several groups share each one's columns. They leave
 * their sums in a temporary, and join_tiles finishes those. */
STRUCT(tile_share) {
    int number;
    int split; /* -1 if the group has all of the columns */
    int first_step, steps;
};

#ifndef MAY_BE_SPLIT
#define MAY_BE_SPLIT true
#endif

DEVICE tile_share share_of_tile(context k, int step_columns) {
    int splits = MAY_BE_SPLIT ? PRODUCT.column_splits : 1;
    int split = GROUP % splits;
    int steps = PRODUCT.columns / step_columns;

    tile_share share;
    share.number = GROUP / splits;
    share.split = splits > 1 ? split : -1;
    share.first_step = steps * split / splits;
    share.steps = steps * (split + 1) / splits - share.first_step;
    return share;
}

/* `number` counts the pairs of all branches. */
DEVICE place split_sums(context k, int slot, int split, int token, int number) {
    return after(slot_start(k, slot),
                 times((split * PRODUCT.tokens + token) * PRODUCT.pairs + number, 8U));
}

DEVICE void finish_share(context k, int split, int branch, int expert, int pair, pair_batch batch,
                         int count) {
    if (split < 0) {
        finish_pairs(k, branch, expert, pair, batch, count);
        return;
    }

    UNROLLED (earlier, BRANCHES - 1)
        pair += earlier < branch ? BRANCH(earlier).pairs : 0;
    UNROLLED (i, MOST_FINISHED)
        if (i < count)
            store_pair(split_sums(k, SLOT_RESULT, split, batch.tokens[i], pair),
                       make_uint2(float_bits(batch.values[i].x), float_bits(batch.values[i].y)));
}

/* The weight's slot holds the sums. A thread takes one pair of one token. */
DEVICE void run_join_tiles(context k) {
    wait_for_earlier_kernels();
    int index = GROUP * THREADS + THREAD;
    int token = index / PRODUCT.pairs;
    if (token >= PRODUCT.tokens)
        return;

    int splits = PRODUCT.column_splits;
    float2 sum = make_float2(0.0F, 0.0F);
    for (int first = 0; first < splits; first += JOINED_SPLITS) {
        uint2 parts[JOINED_SPLITS];
        UNROLLED (i, JOINED_SPLITS)
            parts[i] = load_pair(split_sums(k, SLOT_WEIGHT, min(first + i, splits - 1), token,
                                            index % PRODUCT.pairs));
        UNROLLED (i, JOINED_SPLITS)
            if (first + i < splits)
                sum = make_float2(sum.x + bits_float(parts[i].x), sum.y + bits_float(parts[i].y));
    }

    pair_place at = locate_pair(k, index % PRODUCT.pairs, 1);
    finish_pair(k, at.branch, 0, token, at.pair, sum);
}
