/* Products of many tokens: a tiled kernel in f32, and what it shares with the plugins' kernels for
 * tensor cores. */

/* An indexed product's routes are three words for each tile of tokens (its expert, and its stretch
 * of the list), and then the list of output rows, sorted by expert. */
#define ROUTE_WORDS 3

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
    int own = GROUP - 1, size = PRODUCT.tile_tokens, run = ceil_div(PRODUCT.tokens, THREADS);
    int start = min(THREAD * run, PRODUCT.tokens), end = min(start + run, PRODUCT.tokens);
    uint earlier = 0U, mine = 0U;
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

/* Makes the normed activations f16, for tensor cores. A group for each row. */
DEVICE void run_to_halves(context k) {
    wait_for_earlier_kernels();
    place x = after(slot_start(k, SLOT_X), times(GROUP, PRODUCT.x_stride));
    place halves = after(slot_start(k, SLOT_RESULT), times(GROUP, UINT(PRODUCT.columns) * 2U));
    float factor = norm_factor(k, sum_squares(k, x));
    PARTLY_UNROLLED EACH_THREAD (i, PRODUCT.columns / 4) {
        float4 v = scale_floats(weighted_input(k, x, i), factor);
        store_pair(after(halves, times(i, 8U)),
                   make_uint2(pack_halves(v.x, v.y), pack_halves(v.z, v.w)));
    }
}

/* Threads stand in rows of 16, and each sums OWN_PAIRS pairs for OWN_TOKENS tokens. A step is one
 * group of columns. Shared quads hold its weights by column (first rows, then second rows), and
 * then its activations by token. */
#define OWN_PAIRS (2 * TILE_SCALE)
#define OWN_TOKENS (4 * TILE_SCALE)
#define TILE_PAIRS (16 * OWN_PAIRS)
#define TOKEN_LANES (TILE_THREADS / 16)
#define TILE_WEIGHTS(i, row) SHARED_QUAD((i)*2 * TILE_PAIRS + (row))
#define TILE_INPUTS(index) SHARED_QUAD(16 * TILE_PAIRS + (index))

DEVICE void stage_weights(context k, uint type, weight_group bits) {
    UNROLLED (i, 8)
        TILE_WEIGHTS(i, THREAD) = quad_bits(group_floats(type, bits, i));
}

DEVICE void run_tiles(context k) {
    wait_for_earlier_kernels();
    token_tile tile = locate_tokens(k, GROUP);
    pair_place at = locate_tile_pairs(k, GROUP, TILE_PAIRS);
    int steps = tile.count > 0 ? PRODUCT.columns / 32 : 0, lane = THREAD % 16;
    bool decodes = THREAD < 2 * TILE_PAIRS;
    place own_row = tile_row(k, tile, at, THREAD % TILE_PAIRS, THREAD / TILE_PAIRS % 2);
    place inputs[OWN_TOKENS / 2];
    UNROLLED (i, OWN_TOKENS / 2)
        inputs[i] = input_row(k, tile_token(k, tile, (i * TILE_THREADS + THREAD) / 8));
    float2 sums[OWN_TOKENS * OWN_PAIRS];
    UNROLLED (i, OWN_TOKENS * OWN_PAIRS)
        sums[i] = make_float2(0.0F, 0.0F);

    /* The next step is loaded while this one is summed. */
    weight_group weights;
    uint4 coming[OWN_TOKENS / 2];
    for (int step = -1; step < steps; step++) {
#define STAGE_WEIGHTS(type) stage_weights(k, type, weights)
        if (step >= 0 && decodes) {
            FOR_TYPE(at.branch, STAGE_WEIGHTS)
        }
        UNROLLED (i, OWN_TOKENS / 2)
            if (step >= 0)
                TILE_INPUTS(i * TILE_THREADS + THREAD) = coming[i];
        GROUP_BARRIER();
#define LOAD_WEIGHTS(type) weights = load_group(type, own_row, PRODUCT.columns, step + 1)
        if (step + 1 < steps && decodes) {
            FOR_TYPE(at.branch, LOAD_WEIGHTS)
        }
        UNROLLED (i, OWN_TOKENS / 2)
            if (step + 1 < steps)
                coming[i] = load_quad(after(inputs[i], times(8 * (step + 1) + THREAD % 8, 16U)));
        ROLLED
            for (int i = step < 0 ? 8 : 0; i < 8; i++) {
                float4 rows[2 * OWN_PAIRS];
                UNROLLED (row, 2 * OWN_PAIRS)
                    rows[row] = quad_floats(TILE_WEIGHTS(i, 16 * row + lane));
                UNROLLED (t, OWN_TOKENS) {
                    float4 x = quad_floats(TILE_INPUTS((t * TOKEN_LANES + THREAD / 16) * 8 + i));
                    UNROLLED (p, OWN_PAIRS)
                        sums[t * OWN_PAIRS + p] =
                            make_float2(add_dot(sums[t * OWN_PAIRS + p].x, x, rows[p]),
                                        add_dot(sums[t * OWN_PAIRS + p].y, x, rows[OWN_PAIRS + p]));
                }
            }
        GROUP_BARRIER();
    }

    /* A copy, because the rolled loop below would push the sums themselves out of registers. */
    float2 results[OWN_TOKENS * OWN_PAIRS];
    UNROLLED (i, OWN_TOKENS * OWN_PAIRS)
        results[i] = sums[i];
    ROLLED
        for (int i = 0; i < OWN_TOKENS * OWN_PAIRS; i++) {
            int token = i / OWN_PAIRS * TOKEN_LANES + THREAD / 16,
                pair = at.pair + i % OWN_PAIRS * 16 + lane;
            if (token < tile.count && pair < BRANCH(at.branch).pairs)
                finish_pair(k, at.branch, tile.expert, tile_token(k, tile, token), pair,
                            results[i]);
        }
}
