/* Products of many tokens, on tensor cores. Weights are decoded straight into f16 tiles in shared
 * memory, while the tensor cores work on the tile before. */

constexpr int GEMM_STAGES = __CUDA_ARCH__ >= 800 ? 3 : 2;

/* A row has eight chunks of 16 bytes, swizzled so that ldmatrix meets no bank twice. */
DEVICE uint4 *chunk_of(uint4 *tile, int row, int chunk) {
    return tile + row * 8 + (chunk ^ (row & 7));
}

/* A warp sums some blocks of 16 tokens against half of the rows, which takes fewer loads than a
 * longer shape. */
DEVICE int first_warp_token(int blocks) {
    return THREAD / TEAM / 2 * 16 * blocks;
}

DEVICE int first_warp_row() {
    return THREAD / TEAM % 2 * (GEMM_TILE / 2);
}

/* Through shared memory, so that a warp finishes neighbouring pairs of one token. */
template <int tiles>
DEVICE void finish_sums(context k, token_tile tile, int split, pair_place at,
                        const float (&sums)[tiles][4]) {
    constexpr int tile_pairs = GEMM_TILE / 2, blocks = tiles / 8;
    auto result_at = [&](int token, int pair) -> float2 & {
        return ((float2 *)shared_memory)[token * tile_pairs + (pair ^ token % 8 * 4)];
    };

    __syncthreads();
    UNROLLED (part, tiles)
        UNROLLED (lower, 2) {
            const int token = first_warp_token(blocks) + part / 8 * 16 + 8 * lower + lane_id() / 4;
            result_at(token, first_warp_row() / 2 + part % 8 * 4 + lane_id() % 4) = {
                sums[part][2 * lower], sums[part][2 * lower + 1]};
        }
    __syncthreads();
    finish_tile(k, tile, split, at, tile_pairs, GEMM_THREADS, result_at);
}

/* Two threads decode each row, a step early. */
template <uint type>
DEVICE void gemm_tile(context k, token_tile tile, tile_share share, place row, int row_bytes,
                      float (&sums)[16][4]) {
    constexpr int tile_chunks = GEMM_TILE * 8;
    const int steps = share.steps;
    const int own_row = THREAD / 2;
    const int own_half = THREAD % 2;

    /* In 16-byte chunks, which the cap on a tensor's values keeps within 32 bits. */
    uint sources[4];
    UNROLLED (i, 4)
        sources[i] = tile_token(k, tile, THREAD / 8 + 32 * i) / PRODUCT.outputs_per_input *
                         (PRODUCT.x_stride / 16) +
                     8 * share.first_step + THREAD % 8;

    auto inputs = [&](int step) { return shared_memory + step % GEMM_STAGES * GEMM_STAGE_QUADS; };
    auto load_inputs = [&](int step) INLINED {
        UNROLLED (i, 4)
            if (step < steps)
                start_copy(chunk_of(inputs(step), THREAD / 8 + 32 * i, THREAD % 8),
                           (const uint4 *)slot_start(k, SLOT_X) + (sources[i] + step * 8), true);
        end_copy_group();
    };

    auto load_weights = [&](int step) INLINED {
        return load_group(type, row, PRODUCT.columns,
                          2 * (share.first_step + min(step, steps - 1)) + own_half);
    };
    auto store_weights = [&](const weight_group &group, int step) INLINED {
        const half_group weights = unpack_group<type>(group);
        UNROLLED (i, 4) {
            uint2 near = four_halves<type>(weights, 2 * i),
                  far = four_halves<type>(weights, 2 * i + 1);
            *chunk_of(inputs(step) + tile_chunks, own_row, 4 * own_half + i) = {near.x, near.y,
                                                                                far.x, far.y};
        }
    };

    constexpr int window = 512;
    if (own_half == 0 && row_bytes)
        prefetch_weights(row, min(row_bytes, 2 * window));
    int prefetched = 2 * window;

    store_weights(load_weights(0), 0);
    weight_group coming = load_weights(1);
    UNROLLED (step, GEMM_STAGES - 1)
        load_inputs(step);

    for (int step = 0; step < steps; step++) {
        uint4 *x = inputs(step);
        uint4 *w = x + tile_chunks;
        await_copies<GEMM_STAGES - 2>();
        __syncthreads();
        UNROLLED (part, 4) {
            auto tokens = [&](int first) {
                return load_tiles(chunk_of(x, first_warp_token(2) + first + lane_id() % 16,
                                           2 * part + lane_id() / 16));
            };
            multiply_by_rows(sums, {tokens(0), tokens(16)}, part,
                             [&](int r, int c) { return chunk_of(w, first_warp_row() + r, c); });
        }

        load_inputs(step + GEMM_STAGES - 1);
        store_weights(coming, step + 1);
        coming = load_weights(step + 2);
        if (own_half == 0 && prefetched < row_bytes &&
            (int64_t)(prefetched - window) * steps < (int64_t)step * row_bytes) {
            prefetch_weights(row + prefetched, min(row_bytes - prefetched, window));
            prefetched += window;
        }
    }
}

template <bool is_extra> DEVICE void matrix_tiles(context k) {
    constexpr int tile_pairs = GEMM_TILE / 2;
    wait_for_earlier_kernels();
    const tile_share share = share_of_tile(k, GEMM_STEP);
    const token_tile tile = locate_tokens(k, share.number);
    const pair_place at = locate_tile_pairs(k, share.number, tile_pairs);
    if (!tile.count)
        return;

    place row = tile_row(k, tile, at, THREAD / 4, THREAD / 2 % 2);
    /* A share of a row is too short to gain from prefetching. */
    const int prefetched_bytes = share.split < 0 ? INT(BRANCH(at.branch).row_bytes) : 0;

    float sums[16][4] = {};
#define GEMM_FOR(type)                                                                             \
    if (type != BP_TYPE_F32)                                                                       \
    gemm_tile<type>(k, tile, share, row, prefetched_bytes, sums)
    FOR_TYPE_OF(is_extra, at.branch, GEMM_FOR)

    float scales[4];
    UNROLLED (i, 4)
        scales[i] = nth_float(row_scales(k, SLOT_X),
                              tile_token(k, tile, first_warp_token(2) + lane_id() / 4 + 8 * i));
    UNROLLED (i, 64)
        sums[i / 4][i % 4] *= scales[i / 32 * 2 + i / 2 % 2];
    finish_sums(k, tile, share.split, at, sums);
}

/* Only the cards for data centres have shared memory for two groups. Elsewhere, leaving registers
 * for a second would make the first spill for nothing. */
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
#define GEMM_GROUPS 2
#else
#define GEMM_GROUPS 1
#endif

KERNEL(matrix_tiles, GEMM_THREADS, GEMM_GROUPS) {
    matrix_tiles<false>(k);
}

KERNEL(extra_matrix_tiles, GEMM_THREADS, GEMM_GROUPS) {
    matrix_tiles<true>(k);
}
