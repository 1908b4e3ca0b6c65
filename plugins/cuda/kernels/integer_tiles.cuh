/* Products of many tokens on the tensor cores for 8-bit integers, which on a GeForce are four times
 * as fast as those for f16 with f32 sums. Weights are multiplied as the codes that they are, and
 * each group's sums are scaled afterwards. The tile and the warps that sum it lie as in
 * gemm.cuh. Four further warps fill one stage of shared memory while those sum the other. */

/* A step of two groups in shared memory. Rows are an odd number of quads apart, so that ldmatrix
 * meets no bank twice. */
template <int tokens> struct integer_stage {
    uint4 inputs[tokens][2 * CODED_QUADS + 1]; /* as to_codes leaves them */
    uint4 codes[GEMM_TILE][2 * 2 + 1];         /* signed */
    /* For each half of each group; see scale_place. */
    float scales[4][GEMM_TILE];
    float minimums[GEMM_TILE][4]; /* negated */
};

/* A stage has been filled, and the other has been summed. */
DEVICE void meet_at_step() {
    meet_from_branches<INTEGER_TILE_THREADS>();
}

/* A lane gets the sums of two rows in each eight, and finds those scales together. */
DEVICE int scale_place(int row) {
    return (row & 0x71) | (row >> 2 & 2) | (row & 6) << 1;
}

/* Tensor cores drop a float's low bits, so this makes that round. */
DEVICE uint round_for_tensor_cores(float value) {
    return float_bits(value) + 0x1000;
}

/* The warps that fill ----------------------------------------------------------------------- */

template <uint type, typename Stage>
DEVICE void stage_codes(Stage &stage, int row, int group, const weight_group &bits) {
    uint words[8];
    UNROLLED (i, 8)
        words[i] = centre_codes(type, group_codes(type, bits, i));

    UNROLLED (half, 2) {
        const uint *four = words + 4 * half;
        stage.codes[row][2 * group + half] = {four[0], four[1], four[2], four[3]};
        if (half == 0 || scales_halves(type))
            stage.scales[2 * group + half][scale_place(row)] = group_scale(type, bits, half);
    }
    if (has_minimum(type))
        ((uint2 *)stage.minimums[row])[group] = {
            round_for_tensor_cores(-group_minimum(type, bits, 0)),
            round_for_tensor_cores(-group_minimum(type, bits, 1))};
}

/* A thread decodes one row, and loads its weights a step early. */
template <uint type, int tokens>
DEVICE void fill_stages(context k, token_tile tile, tile_share share, pair_place at) {
    constexpr int step_quads = 2 * CODED_QUADS, passes = 2 * tokens / GEMM_TILE;
    const int own = THREAD - GEMM_THREADS;
    const place row = tile_row(k, tile, at, own / 2, own % 2);
    const uint4 *inputs[passes];
    UNROLLED (pass, passes)
        inputs[pass] =
            (const uint4 *)input_row(k, tile_token(k, tile, (pass * GEMM_TILE + own) / 2)) +
            share.first_step * step_quads + own % 2;

    weight_group coming[2];
    auto load_step = [&](int step) {
        UNROLLED (group, 2)
            coming[group] = load_group(type, row, PRODUCT.columns,
                                       2 * (share.first_step + min(step, share.steps - 1)) + group);
    };

    load_step(0);
    ROLLED
        for (int step = 0; step < share.steps; step++) {
            auto &stage = ((integer_stage<tokens> *)shared_memory)[step % 2];
            UNROLLED (pass, passes)
                UNROLLED (i, step_quads / 2)
                    start_copy(&stage.inputs[(pass * GEMM_TILE + own) / 2][2 * i + own % 2],
                               inputs[pass] + step * step_quads + 2 * i, true);
            end_copy_group();
            prefetch_later_step<type>(row, share, step);

            const weight_group now[2] = {coming[0], coming[1]};
            load_step(step + 1);
            UNROLLED (group, 2)
                stage_codes<type>(stage, own, group, now[group]);
            await_copies<0>();
            meet_at_step();
        }
}

/* The warps that sum ------------------------------------------------------------------------ */

/* The scale, or a sum, of the group that a lane's upper or lower token has. */
template <int blocks, typename Stage>
DEVICE float input_factor(const Stage &stage, int block, int lower, int group, int word) {
    const int token = first_warp_token(blocks) + 16 * block + 8 * lower + lane_id() / 4;
    return ((const float *)&stage.inputs[token][CODED_QUADS * group + 2])[word];
}

template <bool by_halves, int tiles, typename Stage>
DEVICE void add_group(const Stage &stage, int group, float (&sums)[tiles][4]) {
    constexpr int blocks = tiles / 8;
    uint4 x[blocks];
    float scales[blocks][2];
    UNROLLED (block, blocks) {
        const int token = first_warp_token(blocks) + 16 * block + lane_id() % 16;
        x[block] = load_tiles(&stage.inputs[token][CODED_QUADS * group + lane_id() / 16]);
        UNROLLED (lower, 2)
            scales[block][lower] = input_factor<blocks>(stage, block, lower, group, 0);
    }

    UNROLLED (pair, 4) {
        /* Or the compiler starts so many products that their results spill. */
        if (pair > 0)
            __syncwarp();
        const int first_row = first_warp_row() + 16 * pair;
        const uint4 w = load_tiles(&stage.codes[first_row + lane_id() % 8 + lane_id() / 16 * 8]
                                               [2 * group + lane_id() / 8 % 2]);

        UNROLLED (half, by_halves ? 2 : 1) {
            const float4 row_scales =
                ((const float4 *)&stage.scales[2 * group + half][first_row])[lane_id() % 4];
            UNROLLED (i, 2 * blocks) {
                const int block = i / 2, far = i % 2;
                const uint4 a = x[block];
                const uint start = float_bits(WHOLE_FLOAT);
                const uint4 shifted =
                    by_halves
                        ? multiply_half_codes(word_of(a, 2 * half), word_of(a, 2 * half + 1),
                                              word_of(w, 2 * far + half), start)
                        : multiply_codes(a, word_of(w, 2 * far), word_of(w, 2 * far + 1), start);

                UNROLLED (j, 4) {
                    const float scale = scales[block][j / 2];
                    const float product =
                        fmaf(bits_float(word_of(shifted, j)), scale, scale * -WHOLE_FLOAT);
                    float &sum = sums[8 * block + 2 * pair + far][j];
                    sum = fmaf(product, pick_float(row_scales, 2 * far + j % 2), sum);
                }
            }
        }
    }
}

/* The minimums of a step's four halves, times the tokens' sums, are a small product of their own.
 */
template <int tiles, typename Stage>
DEVICE void add_minimums(const Stage &stage, float (&sums)[tiles][4]) {
    constexpr int blocks = tiles / 8;
    uint x[blocks][2];
    UNROLLED (i, 2 * blocks)
        x[i / 2][i % 2] = round_for_tensor_cores(
            input_factor<blocks>(stage, i / 2, i % 2, lane_id() / 2 % 2, 1 + lane_id() % 2));

    UNROLLED (part, 8) {
        const uint w =
            float_bits(stage.minimums[first_warp_row() + 8 * part + lane_id() / 4][lane_id() % 4]);
        UNROLLED (block, blocks)
            multiply_short_floats(sums[8 * block + part], x[block][0], x[block][1], w);
    }
}

template <bool by_halves, int tiles>
DEVICE void sum_stages(int steps, bool has_minimums, float (&sums)[tiles][4]) {
    ROLLED
        for (int step = 0; step < steps; step++) {
            const auto &stage = ((integer_stage<8 * tiles> *)shared_memory)[step % 2];
            meet_at_step();
            ROLLED
                for (int group = 0; group < 2; group++)
                    add_group<by_halves>(stage, group, sums);
            if (has_minimums)
                add_minimums(stage, sums);
        }
}

template <int tokens, bool is_extra> DEVICE void integer_tiles(context k) {
    static_assert(sizeof(integer_stage<tokens>) == 16 * INTEGER_STAGE_QUADS(tokens),
                  "the host knows its size");
    wait_for_earlier_kernels();
    const tile_share share = share_of_tile(k, GEMM_STEP);
    const token_tile tile = locate_tokens(k, share.number);
    const pair_place at = locate_tile_pairs(k, share.number, GEMM_TILE / 2);
    if (!tile.count)
        return;

    if (THREAD >= GEMM_THREADS) {
#define FILL_FOR(type)                                                                             \
    if (has_integer_codes(type))                                                                   \
    fill_stages<type, tokens>(k, tile, share, at)
        FOR_TYPE_OF(is_extra, at.branch, FILL_FOR)
        return;
    }

    const uint type = BRANCH(at.branch).type;
    float sums[tokens / 8][4] = {};
    if (scales_halves(type))
        sum_stages<true>(share.steps, has_minimum(type), sums);
    else
        sum_stages<false>(share.steps, has_minimum(type), sums);

    /* The sums leave no registers to keep the tile's place in. The number is never the larger, but
     * the assembler doesn't know that, and so works the rest out again. */
    const int number = min(share.number, GROUP);
    const int split = PRODUCT.column_splits > 1 ? GROUP - number * PRODUCT.column_splits : -1;
    finish_sums(k, locate_tokens(k, number), split, locate_tile_pairs(k, number, GEMM_TILE / 2),
                sums);
}

#define INTEGER_TILE_KERNELS(tokens)                                                               \
    KERNEL(integer_tiles_##tokens, INTEGER_TILE_THREADS, 1) {                                      \
        integer_tiles<tokens, false>(k);                                                           \
    }                                                                                              \
    KERNEL(extra_integer_tiles_##tokens, INTEGER_TILE_THREADS, 1) {                                \
        integer_tiles<tokens, true>(k);                                                            \
    }
INTEGER_TILE_SIZES(INTEGER_TILE_KERNELS)
