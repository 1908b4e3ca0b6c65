/* Products of many tokens without tensor cores: in f32, or on 8-bit codes. */

/* Threads stand in rows of 16, and each sums OWN_PAIRS pairs for OWN_TOKENS tokens. A step is one
 * group of columns. Shared quads hold its weights by column (first rows, then second rows), and
 * then its activations by token. */
#define OWN_PAIRS (2 * TILE_SCALE)
#define OWN_TOKENS (4 * TILE_SCALE)
#define TILE_PAIRS (16 * OWN_PAIRS)
#define TOKEN_LANES (TILE_THREADS / 16)
#define TILE_WEIGHTS(i, row) SHARED_QUAD((i)*2 * TILE_PAIRS + (row))
#define TILE_INPUTS(index) SHARED_QUAD(16 * TILE_PAIRS + (index))

#define OWN_INPUT(t, i) TILE_INPUTS(((t)*TOKEN_LANES + THREAD / 16) * 8 + (i))

/* The threads that load one token's activations, and the tokens that each of them loads. */
#define LOADING_THREADS(is_coded) ((is_coded) ? 4 : 8)
#define LOADED_TOKENS(is_coded) (OWN_TOKENS * LOADING_THREADS(is_coded) / 16)
#define LOADED_TOKEN(is_coded, i) (((i)*TILE_THREADS + THREAD) / LOADING_THREADS(is_coded))

STRUCT(tile_sums) {
    float2 of[8 * MOST_TILE_SCALE * MOST_TILE_SCALE];
};

/* Coded weights take in their zero point with their minimums. */
DEVICE void stage_weights(context k, uint type, bool is_coded, weight_group bits) {
    UNROLLED (i, is_coded ? 0 : 8)
        TILE_WEIGHTS(i, THREAD) = quad_bits(group_floats(type, bits, i));
    if (!is_coded || !has_blocks(type))
        return;

    coded_group w = decode_group(type, bits, 0);
    w.factors.z += FLOAT(code_zero(type)) * w.factors.x;
    w.factors.w += FLOAT(code_zero(type)) * w.factors.y;
    UNROLLED (second, 2)
        TILE_WEIGHTS(second, THREAD) = w.codes[second];
    TILE_WEIGHTS(2, THREAD) = quad_bits(w.factors);
}

DEVICE tile_sums add_float_step(context k, tile_sums sums) {
    ROLLED
        for (int i = 0; i < 8; i++) {
            float4 rows[2 * OWN_PAIRS];
            UNROLLED (row, 2 * OWN_PAIRS)
                rows[row] = quad_floats(TILE_WEIGHTS(i, 16 * row + THREAD % 16));

            UNROLLED (t, OWN_TOKENS) {
                float4 x = quad_floats(OWN_INPUT(t, i));
                UNROLLED (p, OWN_PAIRS)
                    sums.of[t * OWN_PAIRS + p] =
                        make_float2(add_dot(sums.of[t * OWN_PAIRS + p].x, x, rows[p]),
                                    add_dot(sums.of[t * OWN_PAIRS + p].y, x, rows[OWN_PAIRS + p]));
            }
        }
    return sums;
}

/* Sums start from the bits of 1.5 * 2^23, so that a subtraction makes them floats. Some devices
 * convert at a quarter of that rate. */
#define DOT_START 0x4b400000

DEVICE float dot_as_float(int sum) {
    return bits_float(UINT(sum)) - 12582912.0F;
}

/* `x` is as to_codes leaves it. */
DEVICE float add_coded(float sum, bool by_halves, coded_group w, coded_group x) {
    int low = dot_quads(w.codes[0], x.codes[0], DOT_START);
    float high = dot_as_float(dot_quads(w.codes[1], x.codes[1], by_halves ? DOT_START : low));
    if (!by_halves)
        return sum + w.factors.x * x.factors.x * high - w.factors.z * x.factors.w;
    return sum + (w.factors.x * dot_as_float(low) + w.factors.y * high) * x.factors.x -
           w.factors.z * x.factors.y - w.factors.w * x.factors.z;
}

/* First rows and then second rows, as all of them wouldn't fit in the registers. */
DEVICE tile_sums add_coded_step(context k, bool by_halves, tile_sums sums) {
    UNROLLED (second, 2) {
        coded_group rows[OWN_PAIRS];
        UNROLLED (p, OWN_PAIRS) {
            int row = 16 * (second * OWN_PAIRS + p) + THREAD % 16;
            rows[p].codes[0] = TILE_WEIGHTS(0, row);
            rows[p].codes[1] = TILE_WEIGHTS(1, row);
            rows[p].factors = quad_floats(TILE_WEIGHTS(2, row));
        }

        UNROLLED (t, OWN_TOKENS) {
            hold_back_loads();
            coded_group x;
            x.codes[0] = OWN_INPUT(t, 0);
            x.codes[1] = OWN_INPUT(t, 1);
            x.factors = quad_floats(OWN_INPUT(t, 2));
            UNROLLED (p, OWN_PAIRS) {
                float2 sum = sums.of[t * OWN_PAIRS + p];
                float added = afresh(add_coded(second == 0 ? sum.x : sum.y, by_halves, rows[p], x));
                sums.of[t * OWN_PAIRS + p] =
                    second == 0 ? make_float2(added, sum.y) : make_float2(sum.x, added);
            }
        }
    }
    return sums;
}

DEVICE tile_sums add_step(context k, uint type, bool is_coded, tile_sums sums) {
#ifndef ONLY_tiles
    if (is_coded && scales_halves(type))
        return add_coded_step(k, true, sums);
    if (is_coded)
        return add_coded_step(k, false, sums);
#endif
    return add_float_step(k, sums);
}

DEVICE void register_tiles(context k, bool is_coded, bool is_extra) {
    wait_for_earlier_kernels();
    tile_share share = share_of_tile(k, 32);
    token_tile tile = locate_tokens(k, share.number);
    pair_place at = locate_tile_pairs(k, share.number, TILE_PAIRS);
    int steps = tile.count > 0 ? share.steps : 0;
    int lane = THREAD % 16;

    bool decodes = THREAD < 2 * TILE_PAIRS;
    place own_row = tile_row(k, tile, at, THREAD % TILE_PAIRS, THREAD / TILE_PAIRS % 2);

    /* A thread loads one quad of each of a few tokens. */
    int input_quads = is_coded ? CODED_QUADS : 8;
    int own_quad = THREAD % LOADING_THREADS(is_coded);
    place inputs[OWN_TOKENS / 2];
    UNROLLED (i, LOADED_TOKENS(is_coded))
        inputs[i] = input_row(k, tile_token(k, tile, LOADED_TOKEN(is_coded, i)));

    tile_sums sums;
    UNROLLED (i, OWN_TOKENS * OWN_PAIRS)
        sums.of[i] = make_float2(0.0F, 0.0F);

    /* The next step is loaded while this one is summed. */
    weight_group weights;
    uint4 coming[OWN_TOKENS / 2];
    for (int step = -1; step < steps; step++) {
#define STAGE_WEIGHTS(type) stage_weights(k, type, is_coded, weights)
        if (step >= 0 && decodes) {
            FOR_TYPE_OF(is_extra, at.branch, STAGE_WEIGHTS)
        }
        UNROLLED (i, LOADED_TOKENS(is_coded))
            if (step >= 0 && own_quad < input_quads)
                TILE_INPUTS(8 * LOADED_TOKEN(is_coded, i) + own_quad) = coming[i];
        GROUP_BARRIER();

        int group = share.first_step + step + 1;
#define LOAD_WEIGHTS(type) weights = load_group(type, own_row, afresh(PRODUCT.columns), group)
        if (step + 1 < steps && decodes) {
            FOR_TYPE_OF(is_extra, at.branch, LOAD_WEIGHTS)
        }
        UNROLLED (i, LOADED_TOKENS(is_coded))
            if (step + 1 < steps && own_quad < input_quads)
                coming[i] = load_quad(after(inputs[i], times(input_quads * group + own_quad, 16U)));

        if (step >= 0)
            sums = add_step(k, TYPE_OR(BRANCH(at.branch).type), is_coded, sums);
        GROUP_BARRIER();
    }

    /* A copy, because the rolled loop below would push the sums themselves out of registers. */
    float2 results[OWN_TOKENS * OWN_PAIRS];
    UNROLLED (i, OWN_TOKENS * OWN_PAIRS)
        results[i] = sums.of[i];
    ROLLED
        for (int i = 0; i < OWN_TOKENS * OWN_PAIRS; i++) {
            int token = i / OWN_PAIRS * TOKEN_LANES + THREAD / 16;
            int pair = at.pair + i % OWN_PAIRS * 16 + lane;
            if (token < tile.count && pair < BRANCH(at.branch).pairs)
                finish_share(k, share.split, at.branch, tile.expert, pair,
                             batch_of_one(tile_token(k, tile, token), results[i]), 1);
        }
}

DEVICE void run_tiles(context k) {
    register_tiles(k, false, false);
}

DEVICE void run_code_tiles(context k) {
    register_tiles(k, true, false);
}

#ifndef TYPE
DEVICE void run_extra_tiles(context k) {
    register_tiles(k, false, true);
}

DEVICE void run_extra_code_tiles(context k) {
    register_tiles(k, true, true);
}
#endif
