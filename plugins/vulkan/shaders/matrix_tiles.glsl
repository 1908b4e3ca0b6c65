/* Products of many tokens, on cooperative matrices. 256 threads take 128 tokens and 64 pairs of rows,
 * 64 columns a step. Shared quads hold the step's activations and then its weights, as f16; a row
 * has a quad of padding where there is room. A subgroup sums 64 tokens against as many rows as it has
 * threads. */

#define MATRIX_TOKENS 128
#define MATRIX_PAIRS 64
#define STAGED_ROW (SHARED_QUADS / 256)
#define STAGED_WEIGHTS (MATRIX_TOKENS * STAGED_ROW)

/* Weights 4 * i onward of a group. */
uvec2 four_halves(uint type, weight_group bits, int i) {
    if (type == BP_TYPE_F16)
        return i % 2 == 0 ? bits.quads[i / 2].xy : bits.quads[i / 2].zw;
    if (!has_blocks(type)) {
        vec4 values = group_floats(type, bits, i);
        return uvec2(packFloat2x16(f16vec2(values.xy)), packFloat2x16(f16vec2(values.zw)));
    }
    /* A byte under 0x64 reads as the f16 1024 + byte. */
    uint codes = group_codes(type, bits, i) ^ (has_signed_codes(type) ? 0x80808080u : 0u);
    f16vec2 offset = f16vec2(1024.0 + float(has_signed_codes(type) ? 128 : code_zero(type)));
    f16vec2 scale = f16vec2(group_scale(type, bits, i / 4)), shift = f16vec2(-group_minimum(type, bits, i / 4));
    precise f16vec2 even = fma(unpackFloat2x16((codes & 0x00ff00ffu) | 0x64006400u) - offset, scale, shift);
    precise f16vec2 odd = fma(unpackFloat2x16((codes >> 8 & 0x00ff00ffu) | 0x64006400u) - offset, scale, shift);
    return uvec2(packFloat2x16(f16vec2(even.x, odd.x)), packFloat2x16(f16vec2(even.y, odd.y)));
}

void stage_halves(uint type, weight_group bits) {
    UNROLLED (i, 4)
        SHARED_QUAD(STAGED_WEIGHTS + THREAD / 2 * STAGED_ROW + THREAD % 2 * 4 + i) =
            uvec4(four_halves(type, bits, 2 * i), four_halves(type, bits, 2 * i + 1));
}

void finish_tokens(context k, token_tile tile, int first_pair, int first_token) {
    int own = THREAD % MATRIX_PAIRS;
    for (int token = THREAD / MATRIX_PAIRS; token < min(tile.count - first_token, 64); token += 4) {
        vec2 value = vec2(bits_float(word_of(SHARED_QUAD(32 * token + own / 4), own)),
                          bits_float(word_of(SHARED_QUAD(32 * token + 16 + own / 4), own)));
        if (first_pair + own < BRANCH(0).pairs)
            finish_pair(k, 0, tile.expert, tile_token(k, tile, first_token + token), first_pair + own, value);
    }
}

void run_matrix_tiles(context k) {
    token_tile tile = locate_tokens(k);
    pair_place at = locate_tile_pairs(k, MATRIX_PAIRS);
    int steps = tile.count > 0 ? PRODUCT.columns / 64 : 0;
    int own_tokens = int(gl_SubgroupID) % 2 * 64, own_rows = int(gl_SubgroupID) / 2 * SUBGROUP_SIZE;
    place own_row = tile_row(k, tile, at, THREAD / 2 % MATRIX_PAIRS, THREAD / 128);
    uint inputs[4];
    UNROLLED (i, 4)
        inputs[i] = input_row(k, tile_token(k, tile, THREAD / 8 + 32 * i)).offset + 16 * (THREAD % 8);
    sum_matrix sums[64 / M][SUBGROUP_SIZE / N];
    UNROLLED (m, 64 / M)
        UNROLLED (n, SUBGROUP_SIZE / N)
            sums[m][n] = sum_matrix(0.0);

    /* The next step is loaded while this one is summed. */
    weight_group weights;
    uvec4 coming[4];
    for (int step = -1; step < steps; step++) {
        if (step >= 0) {
            stage_halves(TYPE, weights);
            UNROLLED (i, 4)
                SHARED_QUAD((THREAD / 8 + 32 * i) * STAGED_ROW + THREAD % 8) = coming[i];
        }
        barrier();
        if (step + 1 < steps) {
            weights = load_group(TYPE, own_row, PRODUCT.columns, 2 * step + 2 + THREAD % 2);
            UNROLLED (i, 4)
                coming[i] = load_quad(place(SLOT_X, inputs[i] + 128 * (step + 1)));
        }
        if (step >= 0 && own_tokens < tile.count) {
            UNROLLED (part, 64 / K) {
                right_matrix rows[SUBGROUP_SIZE / N];
                UNROLLED (n, SUBGROUP_SIZE / N)
                    coopMatLoad(rows[n], shared_quads, STAGED_WEIGHTS + (own_rows + n * N) * STAGED_ROW + part * K / 8, STAGED_ROW, BY_COLUMNS);
                UNROLLED (m, 64 / M) {
                    left_matrix tokens;
                    coopMatLoad(tokens, shared_quads, (own_tokens + m * M) * STAGED_ROW + part * K / 8, STAGED_ROW, BY_ROWS);
                    UNROLLED (n, SUBGROUP_SIZE / N)
                        sums[m][n] = coopMatMulAdd(tokens, rows[n], sums[m][n]);
                }
            }
        }
        barrier();
    }

    /* Shared memory holds half of the results at a time. */
    for (int first = 0; first < MATRIX_TOKENS; first += 64) {
        if (own_tokens == first)
            UNROLLED (m, 64 / M)
                UNROLLED (n, SUBGROUP_SIZE / N)
                    coopMatStore(sums[m][n], shared_quads, m * M * 32 + (own_rows + n * N) / 4, 32, BY_ROWS);
        barrier();
        finish_tokens(k, tile, at.pair, first);
        barrier();
    }
}
