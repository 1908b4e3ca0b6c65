/* Products of many tokens, on cooperative matrices. 128 or 256 threads take a tile's tokens and 64 pairs
 * of rows, 64 columns a step. Shared quads hold the step's activations and then its weights, as f16; a
 * row has a quad of padding where there is room. A subgroup sums half of the tokens. */

#define HALF_TOKENS (16 * TILE_SCALE)
#define MATRIX_PAIRS 64
#define STAGED_ROW (SHARED_QUADS / 256)
#define STAGED_WEIGHTS (128 * STAGED_ROW)
#define TOKEN_STEP (THREADS / MATRIX_PAIRS)
/* These size arrays. NVIDIA's driver crashes on a choice among specialization constants there. */
#define SUBGROUP_ROWS (256 * SUBGROUP_SIZE / THREADS)
#define OWN_GROUPS (256 / THREADS)
#define OWN_INPUTS (256 * TILE_SCALE / THREADS)

/* Weights 4 * i onward of a group. */
uvec2 four_halves(uint type, weight_group bits, int i) {
#ifndef WITHOUT_BASIC_TYPES
    if (type == BP_TYPE_F16)
        return i % 2 == 0 ? bits.quads[i / 2].xy : bits.quads[i / 2].zw;
    if (!has_blocks(type)) {
        vec4 values = group_floats(type, bits, i);
        return uvec2(packFloat2x16(f16vec2(values.xy)), packFloat2x16(f16vec2(values.zw)));
    }
#endif

#ifdef WITH_EXTRA_TYPES
    if (has_float_codes(type)) {
        uint bytes = word_of(bits.quads[i / 4], i);
        float16_t factor = float16_t(group_scale(type, bits, 0));
        f16vec2 first = unpackFloat2x16(fp8_halves(bytes, 0)) * factor;
        f16vec2 second = unpackFloat2x16(fp8_halves(bytes, 1)) * factor;
        return uvec2(packFloat2x16(f16vec2(first.x, second.x)), packFloat2x16(f16vec2(first.y, second.y)));
    }
#endif

    /* A byte under 0x64 reads as the f16 1024 + byte. */
    uint codes = group_codes(type, bits, i) ^ (has_signed_codes(type) ? 0x80808080u : 0u);
    f16vec2 offset = f16vec2(1024.0 + float(has_signed_codes(type) ? 128 : code_zero(type)));
    f16vec2 scale = f16vec2(group_scale(type, bits, i / 4));
    f16vec2 shift = f16vec2(-group_minimum(type, bits, i / 4));

    precise f16vec2 even = fma(unpackFloat2x16((codes & 0x00ff00ffu) | 0x64006400u) - offset, scale, shift);
    precise f16vec2 odd = fma(unpackFloat2x16((codes >> 8 & 0x00ff00ffu) | 0x64006400u) - offset, scale, shift);
    return uvec2(packFloat2x16(f16vec2(even.x, odd.x)), packFloat2x16(f16vec2(even.y, odd.y)));
}

void stage_halves(uint type, weight_group bits, int part) {
    UNROLLED (i, 4)
        SHARED_QUAD(STAGED_WEIGHTS + part / 2 * STAGED_ROW + part % 2 * 4 + i) =
            uvec4(four_halves(type, bits, 2 * i), four_halves(type, bits, 2 * i + 1));
}

/* Whether any of the tile's tokens has an f16_row_scale. Few do, and then finishing loads none. */
bool has_scaled_rows(context k, token_tile tile) {
    uint differences = 0u;
    UNROLLED (i, (2 * HALF_TOKENS + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE) {
        int token = tile_token(k, tile, i * SUBGROUP_SIZE + THREAD % SUBGROUP_SIZE);
        differences |= float_bits(nth_float(row_scales(k, SLOT_X), token)) ^ float_bits(1.0);
    }

    UNROLLED (level, 7)
        if (1 << level < SUBGROUP_SIZE)
            differences |= lane_xor(differences, 1 << level);
    return differences != 0u;
}

void finish_tokens(context k, token_tile tile, bool is_scaled, int split, int first_pair, int first_token) {
    place scales = row_scales(k, SLOT_X);
    int own = THREAD % MATRIX_PAIRS;
    int count = first_pair + own < BRANCH(0).pairs ? min(tile.count - first_token, HALF_TOKENS) : 0;

    for (int first = THREAD / MATRIX_PAIRS; first < count; first += TOKEN_STEP * MOST_FINISHED) {
        pair_batch batch;
        UNROLLED (i, MOST_FINISHED) {
            int token = min(first + TOKEN_STEP * i, count - 1);
            batch.values[i] = vec2(bits_float(SHARED_QUAD(32 * token + own / 4)[own % 4]),
                                   bits_float(SHARED_QUAD(32 * token + 16 + own / 4)[own % 4]));
            batch.tokens[i] = tile_token(k, tile, first_token + token);
        }
        if (is_scaled)
            UNROLLED (i, MOST_FINISHED)
                batch.values[i] *= nth_float(scales, batch.tokens[i]);
        finish_share(k, split, 0, tile.expert, first_pair + own, batch, ceil_div(count - first, TOKEN_STEP));
    }
}

void run_matrix_tiles(context k) {
    tile_share share = share_of_tile(k, 64);
    token_tile tile = locate_tokens(k, share.number);
    pair_place at = locate_tile_pairs(k, share.number, MATRIX_PAIRS);
    if (tile.count == 0)
        return;

    int end_step = share.first_step + share.steps;
    int own_tokens = int(gl_SubgroupID) % 2 * HALF_TOKENS;
    int own_rows = int(gl_SubgroupID) / 2 * SUBGROUP_ROWS;

    uint rows_at[OWN_GROUPS], inputs[OWN_INPUTS];
    UNROLLED (i, OWN_GROUPS)
        rows_at[i] = tile_row(k, tile, at, THREAD / 2 % MATRIX_PAIRS, (i * THREADS + THREAD) / 128).offset;
    UNROLLED (i, OWN_INPUTS)
        inputs[i] = input_row(k, tile_token(k, tile, (i * THREADS + THREAD) / 8)).offset + 16 * (THREAD % 8);

    sum_matrix sums[HALF_TOKENS / M][SUBGROUP_ROWS / N];
    UNROLLED (m, HALF_TOKENS / M)
        UNROLLED (n, SUBGROUP_ROWS / N)
            sums[m][n] = sum_matrix(0.0);

    /* The next step is loaded while this one is summed, if there are registers for it. */
    weight_group weights[OWN_GROUPS];
    uvec4 coming[OWN_INPUTS];
#define LOAD_GROUP(i, slot, step) load_group(TYPE, place(slot, rows_at[i]), PRODUCT.columns, 2 * (step) + THREAD % 2)
#define LOAD_STEP(step) \
    UNROLLED (i, OWN_GROUPS) \
        if (OWN_GROUPS > 1 ? i == 0 : THREAD < 128) \
            weights[i] = LOAD_GROUP(i, SLOT_WEIGHT, step); \
        else \
            weights[i] = LOAD_GROUP(i, SLOT_PARTNER, step); \
    UNROLLED (i, OWN_INPUTS) \
        coming[i] = load_quad(place(SLOT_X, inputs[i] + 128 * (step)));

    LOAD_STEP(share.first_step)
    bool is_scaled = has_scaled_rows(k, tile);
    ROLLED for (int step = share.first_step; step < end_step; step++) {
        if (FEW_REGISTERS) {
            LOAD_STEP(step)
        }
        UNROLLED (i, OWN_GROUPS)
            stage_halves(TYPE, weights[i], i * THREADS + THREAD);
        UNROLLED (i, OWN_INPUTS)
            SHARED_QUAD((i * THREADS + THREAD) / 8 * STAGED_ROW + THREAD % 8) = coming[i];
        barrier();

        if (!FEW_REGISTERS) {
            LOAD_STEP(min(step + 1, end_step - 1))
        }

        /* Even with no token of its own: a condition around the sums costs up to a third. */
        UNROLLED (part, 64 / K) {
            right_matrix rows[SUBGROUP_ROWS / N];
            UNROLLED (n, SUBGROUP_ROWS / N)
                load_matrix(rows[n], shared_quads, STAGED_WEIGHTS + (own_rows + n * N) * STAGED_ROW + part * K / 8, STAGED_ROW, BY_COLUMNS);
            UNROLLED (m, HALF_TOKENS / M) {
                left_matrix tokens;
                load_matrix(tokens, shared_quads, (own_tokens + m * M) * STAGED_ROW + part * K / 8, STAGED_ROW, BY_ROWS);
                UNROLLED (n, SUBGROUP_ROWS / N)
                    sums[m][n] = multiply_matrices(tokens, rows[n], sums[m][n]);
            }
        }
        barrier();
    }

    /* Shared memory holds half of the results at a time. */
    for (int first = 0; first < 2 * HALF_TOKENS; first += HALF_TOKENS) {
        if (own_tokens == first)
            UNROLLED (m, HALF_TOKENS / M)
                UNROLLED (n, SUBGROUP_ROWS / N)
                    store_matrix(sums[m][n], shared_quads, m * M * 32 + (own_rows + n * N) / 4, 32, BY_ROWS);
        barrier();
        /* Saying that a split isn't negative leaves out the code for whole tiles. */
        finish_tokens(k, tile, is_scaled, IS_SPLIT ? max(share.split, 0) : -1, at.pair, first);
        barrier();
    }
}
