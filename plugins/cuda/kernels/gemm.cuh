/* Products of many tokens, on tensor cores. Weights are decoded straight into f16 tiles in shared
 * memory, while the tensor cores work on the tile before. */

constexpr int GEMM_STAGES = __CUDA_ARCH__ >= 800 ? 3 : 2;

/* A row has eight chunks of 16 bytes, swizzled as wgmma expects, which also suits ldmatrix. */
DEVICE uint4 *chunk_of(uint4 *tile, int row, int chunk) {
    return tile + row * 8 + (chunk ^ (row & 7));
}

/* Weights 8 * i onward of a group, as f16. */
template <uint type> DEVICE uint4 decode_chunk(const weight_group &bits, int i) {
    uint out[4];
    if (!has_blocks(type)) {
        UNROLLED (j, 4) {
            uint pair = word_of(bits.quads[i], j);
            out[j] = type == BP_TYPE_F16 ? pair
                                         : pack_halves(widen(type, pair), widen(type, pair >> 16));
        }
        return {out[0], out[1], out[2], out[3]};
    }
    /* A byte under 0x64 reads as the f16 1024 + byte. */
    const __half2 offset =
        __float2half2_rn(1024.0F + (has_signed_codes(type) ? 128 : code_zero(type)));
    const __half2 scale = __float2half2_rn(group_scale(type, bits, i / 2)),
                  minimum = __float2half2_rn(-group_minimum(type, bits, i / 2));
    UNROLLED (j, 4) {
        uint codes =
            group_codes(type, bits, 2 * i + j / 2) ^ (has_signed_codes(type) ? 0x80808080 : 0);
        uint pair = __byte_perm(codes, 0x64646464, j % 2 ? 0x4342 : 0x4140);
        __half2 value = __hfma2(__hsub2(*(__half2 *)&pair, offset), scale, minimum);
        out[j] = *(uint *)&value;
    }
    return {out[0], out[1], out[2], out[3]};
}

/* Two threads decode each row, a step early. Each warp sums 16 tokens against all the tile's rows.
 */
template <uint type>
DEVICE void gemm_tile(context k, token_tile tile, place row, int row_bytes, float (&sums)[16][4]) {
    constexpr int tile_chunks = GEMM_TILE * 8;
    const int steps = PRODUCT.columns / GEMM_STEP, own_row = THREAD / 2, own_half = THREAD % 2,
              warp = THREAD / TEAM;
    /* In 16-byte chunks, which the cap on a tensor's values keeps within 32 bits. */
    uint sources[4];
    UNROLLED (i, 4)
        sources[i] = tile_token(k, tile, THREAD / 8 + 32 * i) / PRODUCT.outputs_per_input *
                         (PRODUCT.x_stride / 16) +
                     THREAD % 8;
    auto inputs = [&](int step) { return shared_memory + step % GEMM_STAGES * GEMM_STAGE_QUADS; };
    auto load_inputs = [&](int step) {
        UNROLLED (i, 4)
            if (step < steps)
                start_copy(chunk_of(inputs(step), THREAD / 8 + 32 * i, THREAD % 8),
                           (const uint4 *)slot_start(k, SLOT_X) + (sources[i] + step * 8), true);
        end_copy_group();
    };
    auto load_weights = [&](int step) {
        return load_group(type, row, PRODUCT.columns, 2 * min(step, steps - 1) + own_half);
    };
    auto store_weights = [&](const weight_group &group, int step) {
        UNROLLED (i, 4)
            *chunk_of(inputs(step) + tile_chunks, own_row, 4 * own_half + i) =
                decode_chunk<type>(group, i);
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
        uint4 *x = inputs(step), *w = x + tile_chunks;
        await_copies<GEMM_STAGES - 2>();
#ifdef HAS_WARPGROUPS
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        start_warpgroup_product(sums, x + warp / 4 * 64 * 8, w);
#else
        __syncthreads();
        UNROLLED (part, 4)
            multiply_by_rows(
                sums,
                load_tiles(chunk_of(x, 16 * warp + lane_id() % 16, 2 * part + lane_id() / 16)),
                part, [&](int r, int c) { return chunk_of(w, r, c); });
#endif
        load_inputs(step + GEMM_STAGES - 1);
        store_weights(coming, step + 1);
        coming = load_weights(step + 2);
        if (own_half == 0 && prefetched < row_bytes &&
            (int64_t)(prefetched - window) * steps < (int64_t)step * row_bytes) {
            prefetch_weights(row + prefetched, min(row_bytes - prefetched, window));
            prefetched += window;
        }
#ifdef HAS_WARPGROUPS
        await_warpgroup_products<0>(sums);
#endif
    }
}

KERNEL(matrix_tiles, GEMM_THREADS, 2) {
    constexpr int tile_pairs = GEMM_TILE / 2;
    wait_for_earlier_kernels();
    const token_tile tile = locate_tokens(k);
    const pair_place at = locate_tile_pairs(k, tile_pairs);
    if (!tile.count)
        return;
    const int pairs = BRANCH(at.branch).pairs;
    place row = tile_row(k, tile, at, THREAD / 4, THREAD / 2 % 2);
    float sums[16][4] = {};
#define GEMM_FOR(type)                                                                             \
    if (type != BP_TYPE_F32)                                                                       \
    gemm_tile<type>(k, tile, row, INT(BRANCH(at.branch).row_bytes), sums)
    FOR_TYPE(at.branch, GEMM_FOR)

    /* Through shared memory, so that a warp finishes neighbouring pairs of one token. */
    auto result_at = [&](int token, int pair) -> float2 & {
        return ((float2 *)shared_memory)[token * tile_pairs + (pair ^ token % 8 * 4)];
    };
    __syncthreads();
    UNROLLED (part, 16)
        UNROLLED (lower, 2)
            result_at(THREAD / TEAM * 16 + lane_id() / 4 + 8 * lower, 4 * part + lane_id() % 4) = {
                sums[part][2 * lower], sums[part][2 * lower + 1]};
    __syncthreads();
    const int pair = THREAD % tile_pairs;
    for (int token = THREAD / tile_pairs; token < tile.count && at.pair + pair < pairs;
         token += GEMM_THREADS / tile_pairs)
        finish_pair(k, at.branch, tile.expert, tile_token(k, tile, token), at.pair + pair,
                    result_at(token, pair));
}
