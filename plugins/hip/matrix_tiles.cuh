/* Products of many tokens, on AMD's matrix cores. Shared memory holds a step's activations and then
 * its weights, as f16: the first rows of all pairs, and then the second. A wave takes half of the
 * pairs for some of the tokens, so that a lane ends up with both sums of a pair. */

constexpr int MATRIX_PAIRS = GEMM_TILE / 2;
constexpr int WAVE_TOKENS = GEMM_TILE * 2 * WAVE_LANES / GEMM_THREADS;
/* A block is 16 tokens or pairs. */
constexpr int TOKEN_BLOCKS = WAVE_TOKENS / 16, PAIR_BLOCKS = MATRIX_PAIRS / 2 / 16;
constexpr int OWN_INPUT_QUADS = GEMM_TILE * GEMM_STEP / 8 / GEMM_THREADS;

/* For a block of pairs: by block of tokens, the sums of first rows and of second rows. */
struct pair_sums {
    sum_fragment of[TOKEN_BLOCKS][2];
};

/* The compiler must know that a wave's lanes agree on this, as matrix cores need all of them. */
DEVICE int first_wave_token() {
    return __builtin_amdgcn_readfirstlane(THREAD / WAVE_LANES / 2 * WAVE_TOKENS);
}

DEVICE int lanes_pair(int block) {
    return THREAD / WAVE_LANES % 2 * (MATRIX_PAIRS / 2) + 16 * block + THREAD % 16;
}

DEVICE uint4 *staged_token(int token) {
    return shared_memory + token * WAVE_ROW_QUADS;
}

DEVICE uint4 *staged_row(int row) {
    return staged_token(GEMM_TILE + row);
}

/* Two threads decode each row, a group each. */
DEVICE void stage_halves(uint type, const weight_group &bits) {
    uint4 *own = staged_row(THREAD / 2) + THREAD % 2 * 4;
    UNROLLED (i, 4) {
        const float4 near = group_floats(type, bits, 2 * i),
                     far = group_floats(type, bits, 2 * i + 1);
        if (type == BP_TYPE_F16)
            own[i] = bits.quads[i];
        else
            own[i] = make_uint4(pack_halves(near.x, near.y), pack_halves(near.z, near.w),
                                pack_halves(far.x, far.y), pack_halves(far.z, far.w));
    }
}

DEVICE void add_matrix_step(pair_sums (&sums)[PAIR_BLOCKS]) {
    ROLLED
        for (int quad = 0; quad < GEMM_STEP / 8; quad += 2) {
            half_fragment tokens[TOKEN_BLOCKS];
            UNROLLED (t, TOKEN_BLOCKS)
                tokens[t] =
                    load_fragment(staged_token(first_wave_token() + 16 * t + THREAD % 16) + quad);

            UNROLLED (p, PAIR_BLOCKS) {
                UNROLLED (second, 2) {
                    const half_fragment rows =
                        load_fragment(staged_row(second * MATRIX_PAIRS + lanes_pair(p)) + quad);
                    UNROLLED (t, TOKEN_BLOCKS)
                        sums[p].of[t][second] =
                            multiply_fragments(tokens[t], rows, sums[p].of[t][second]);
                }
            }
        }
}

/* Finishing is too long to repeat for each sum, and a loop can't pick among registers. So a thread
 * parks its sums in shared memory first. */
DEVICE float2 &parked_sum(int index) {
    return ((float2 *)shared_memory)[index * GEMM_THREADS + THREAD];
}

DEVICE void park_sums(const pair_sums &sums) {
    UNROLLED (t, TOKEN_BLOCKS)
        UNROLLED (i, LANE_SUMS)
            parked_sum(t * LANE_SUMS + i) = make_float2(sums.of[t][0][i], sums.of[t][1][i]);
}

DEVICE void finish_parked(context k, token_tile tile, int split, pair_place at, int pair) {
    ROLLED
        for (int i = 0; i < TOKEN_BLOCKS * LANE_SUMS; i++) {
            const int index = first_wave_token() + i / LANE_SUMS * 16 + token_of_sum(i % LANE_SUMS);
            if (index >= tile.count || pair >= BRANCH(at.branch).pairs)
                continue;

            const int token = tile_token(k, tile, index);
            const float scale = nth_float(row_scales(k, SLOT_X), token);
            const float2 sum = parked_sum(i);
            finish_share(k, split, at.branch, tile.expert, pair,
                         batch_of_one(token, make_float2(scale * sum.x, scale * sum.y)), 1);
        }
}

/* The next step is loaded while this one is summed. */
DEVICE void sum_tile(context k, uint type, token_tile tile, tile_share share, place own_row,
                     pair_sums (&sums)[PAIR_BLOCKS]) {
    /* In quads, which the cap on a tensor's values keeps within 32 bits. */
    uint sources[OWN_INPUT_QUADS];
    UNROLLED (i, OWN_INPUT_QUADS)
        sources[i] = tile_token(k, tile, (i * GEMM_THREADS + THREAD) / 8) /
                         PRODUCT.outputs_per_input * (PRODUCT.x_stride / 16) +
                     THREAD % 8;

    weight_group weights;
    uint4 coming[OWN_INPUT_QUADS];
    auto load_step = [&](int step) INLINED {
        const int at = share.first_step + min(step, share.steps - 1);
        weights = load_group(type, own_row, PRODUCT.columns, 2 * at + THREAD % 2);
        UNROLLED (i, OWN_INPUT_QUADS)
            coming[i] = load_quad(after(slot_start(k, SLOT_X), times(sources[i] + 8 * at, 16U)));
    };

    load_step(0);
    for (int step = 0; step < share.steps; step++) {
        stage_halves(type, weights);
        UNROLLED (i, OWN_INPUT_QUADS)
            staged_token((i * GEMM_THREADS + THREAD) / 8)[THREAD % 8] = coming[i];
        GROUP_BARRIER();

        load_step(step + 1);
        /* An expert's tile often leaves some waves without tokens. */
        if (first_wave_token() < tile.count)
            add_matrix_step(sums);
        GROUP_BARRIER();
    }
}

DEVICE void matrix_tiles(context k, bool is_extra) {
    const tile_share share = share_of_tile(k, GEMM_STEP);
    const token_tile tile = locate_tokens(k, share.number);
    const pair_place at = locate_tile_pairs(k, share.number, MATRIX_PAIRS);
    if (!tile.count)
        return;

    const place own_row =
        tile_row(k, tile, at, THREAD / 2 % MATRIX_PAIRS, THREAD / 2 / MATRIX_PAIRS);
    pair_sums sums[PAIR_BLOCKS] = {};
#define SUM_TILE(type)                                                                             \
    if (type != BP_TYPE_F32)                                                                       \
    sum_tile(k, type, tile, share, own_row, sums)
    FOR_TYPE_OF(is_extra, at.branch, SUM_TILE)

    UNROLLED (p, PAIR_BLOCKS) {
        park_sums(sums[p]);
        finish_parked(k, tile, share.split, at, at.pair + lanes_pair(p));
    }
}

KERNEL(matrix_tiles, GEMM_THREADS, 1) {
    matrix_tiles(k, false);
}

KERNEL(extra_matrix_tiles, GEMM_THREADS, 1) {
    matrix_tiles(k, true);
}
