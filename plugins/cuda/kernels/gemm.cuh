/* Products of many tokens, on tensor cores. Weights are decoded straight into f16 tiles in shared
 * memory, while the tensor cores work on the tile before. */

constexpr int GEMM_STAGES = __CUDA_ARCH__ >= 800 ? 3 : 2;
constexpr int PREFETCHED_STEPS = 8, LINE_BYTES = 128;

/* The cards for data centres. */
#define HAS_LARGE_SHARED_MEMORY                                                                    \
    (__CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000)

/* A row has eight chunks of 16 bytes, swizzled so that ldmatrix meets no bank twice. */
DEVICE uint4 *chunk_of(uint4 *tile, int row, int chunk) {
    return tile + row * GEMM_ROW_QUADS + (chunk ^ (row & 7));
}

/* A warp sums some blocks of 16 tokens against half of the rows, which takes fewer loads than a
 * longer shape. */
DEVICE int first_warp_token(int blocks) {
    return THREAD / TEAM / 2 * 16 * blocks;
}

DEVICE int first_warp_row() {
    return THREAD / TEAM % 2 * (GEMM_TILE / 2);
}

/* A warp's operands for 16 of a step's columns. */
template <int blocks> struct step_part { uint4 inputs[blocks], weights[4]; };

template <int blocks> DEVICE step_part<blocks> load_part(uint4 *inputs, uint4 *weights, int part) {
    step_part<blocks> loaded;
    UNROLLED (i, blocks)
        loaded.inputs[i] = load_tiles(chunk_of(
            inputs, first_warp_token(blocks) + 16 * i + lane_id() % 16, 2 * part + lane_id() / 16));
    UNROLLED (i, 4)
        loaded.weights[i] = load_tiles(
            chunk_of(weights, first_warp_row() + 16 * i + lane_id() % 8 + lane_id() / 16 * 8,
                     2 * part + lane_id() / 8 % 2));
    return loaded;
}

template <int blocks>
DEVICE void multiply_part(const step_part<blocks> &part, float (&sums)[8 * blocks][4]) {
    UNROLLED (i, 4)
        UNROLLED (block, blocks) {
            const uint4 w = part.weights[i];
            multiply_tiles(sums[8 * block + 2 * i], part.inputs[block], w.x, w.y);
            multiply_tiles(sums[8 * block + 2 * i + 1], part.inputs[block], w.z, w.w);
        }
}

/* A step is over sooner than memory answers, so L2 is asked for a later one of the row. */
template <uint type> DEVICE void prefetch_later_step(place row, tile_share share, int step) {
    const uint later = share.first_step + step + PREFETCHED_STEPS;
    const uint step_bytes = has_blocks(type) ? 2 * payload_bytes(type) >> log2_groups(type)
                                             : GEMM_STEP * block_bytes(type);
    const uint offset = later * step_bytes;
    if (step + PREFETCHED_STEPS < share.steps && offset % LINE_BYTES < step_bytes)
        prefetch_to_l2(row + offset);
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

/* Two threads decode each row, a step early. They do so between a step's products, whose operands
 * are loaded a part early, even across the barrier. So the tensor cores stay busy with one group.
 * In the smallest tiles, which are often half empty, a second group fills those gaps. */
template <uint type, int tiles>
DEVICE void gemm_tile(context k, token_tile tile, tile_share share, place row,
                      float (&sums)[tiles][4]) {
    constexpr int tokens = 8 * tiles, blocks = tiles / 8, copies = tokens / 32;
    const int steps = share.steps;
    const int own_row = THREAD / 2;
    const int own_half = THREAD % 2;

    /* In 16-byte chunks, which the cap on a tensor's values keeps within 32 bits. */
    uint sources[copies];
    UNROLLED (i, copies)
        sources[i] = tile_token(k, tile, THREAD / 8 + 32 * i) / PRODUCT.outputs_per_input *
                         (PRODUCT.x_stride / 16) +
                     8 * share.first_step + THREAD % 8;

    auto inputs = [&](uint step) {
        return shared_memory + step % GEMM_STAGES * GEMM_ROW_QUADS * (tokens + GEMM_TILE);
    };
    auto weights = [&](uint step) { return inputs(step) + GEMM_ROW_QUADS * tokens; };
    auto load_inputs = [&](int step, int part) INLINED {
        UNROLLED (i, copies)
            if (4 * i / copies == part && step < steps)
                start_copy(chunk_of(inputs(step), THREAD / 8 + 32 * i, THREAD % 8),
                           (const uint4 *)slot_start(k, SLOT_X) + (sources[i] + step * 8), true);
        if (part == 3)
            end_copy_group();
    };

    auto load_weights = [&](int step) INLINED {
        return load_group(type, row, PRODUCT.columns,
                          2 * (share.first_step + min(step, steps - 1)) + own_half);
    };
    auto store_weights = [&](const half_group &group, int step, int part) INLINED {
        const uint2 near = four_halves<type>(group, 2 * part);
        const uint2 far = four_halves<type>(group, 2 * part + 1);
        *chunk_of(weights(step), own_row, 4 * own_half + part) = {near.x, near.y, far.x, far.y};
    };

    UNROLLED (i, 4 * (GEMM_STAGES - 1))
        load_inputs(i / 4, i % 4);
    prefetch_later_step<type>(row, share, 4 - PREFETCHED_STEPS);
    half_group coming = unpack_group<type>(load_weights(0));
    weight_group loaded = load_weights(1);
    UNROLLED (part, 4)
        store_weights(coming, 0, part);

    step_part<blocks> operands = {};
    ROLLED
        for (int step = 0; step < steps; step++) {
            /* After the barrier, the compiler would put these loads off until they are needed. */
            coming = unpack_group<type>(loaded);
            loaded = load_weights(step + 2);
            await_copies<GEMM_STAGES - 2>();
            __syncthreads();

            UNROLLED (part, 4) {
                if (blocks > 1) {
                    const auto next = load_part<blocks>(inputs(step), weights(step), part);
                    multiply_part(operands, sums);
                    operands = next;
                } else if (first_warp_token(blocks) < tile.count) {
                    multiply_part(load_part<blocks>(inputs(step), weights(step), part), sums);
                }
                load_inputs(step + GEMM_STAGES - 1, part);
                store_weights(coming, step + 1, part);
            }
            prefetch_later_step<type>(row, share, step);
        }

    if (blocks > 1)
        multiply_part(operands, sums);
}

template <int tokens, bool is_extra> DEVICE void matrix_tiles(context k) {
    constexpr int tile_pairs = GEMM_TILE / 2, blocks = tokens / 64;
    wait_for_earlier_kernels();
    const tile_share share = share_of_tile(k, GEMM_STEP);
    const token_tile tile = locate_tokens(k, share.number);
    const pair_place at = locate_tile_pairs(k, share.number, tile_pairs);
    if (!tile.count)
        return;

    place row = tile_row(k, tile, at, THREAD / 4, THREAD / 2 % 2);
    float sums[tokens / 8][4] = {};
#define GEMM_FOR(type)                                                                             \
    if (type != BP_TYPE_F32)                                                                       \
    gemm_tile<type>(k, tile, share, row, sums)
    FOR_TYPE_OF(is_extra, at.branch, GEMM_FOR)

    float scales[2 * blocks];
    UNROLLED (i, 2 * blocks)
        scales[i] =
            nth_float(row_scales(k, SLOT_X),
                      tile_token(k, tile, first_warp_token(blocks) + lane_id() / 4 + 8 * i));
    UNROLLED (i, 32 * blocks)
        sums[i / 4][i % 4] *= scales[i / 32 * 2 + i / 2 % 2];
    finish_sums(k, tile, share.split, at, sums);
}

#define GEMM_KERNELS(tokens, groups)                                                               \
    KERNEL(matrix_tiles_##tokens, GEMM_THREADS, groups) {                                          \
        matrix_tiles<tokens, false>(k);                                                            \
    }                                                                                              \
    KERNEL(extra_matrix_tiles_##tokens, GEMM_THREADS, groups) {                                    \
        matrix_tiles<tokens, true>(k);                                                             \
    }

/* Where shared memory holds only one group, leaving registers for a second would make the first
 * spill for nothing. */
GEMM_KERNELS(64, HAS_LARGE_SHARED_MEMORY ? 2 : 1)
GEMM_KERNELS(128, 1)
#if HAS_LARGE_SHARED_MEMORY
GEMM_KERNELS(256, 1)
#endif
