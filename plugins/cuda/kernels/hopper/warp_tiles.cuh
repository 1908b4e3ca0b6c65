/* Products of several tokens. Weights are decoded straight into the registers that wgmma takes its
 * first operand from: a warp has eight pairs of rows, and each of a row's four lanes has one group
 * of a step. Activations come as panels. */

/* A step has two panels. They pass through a ring, which two threads keep full. */
template <int tokens> struct panel_ring {
    static constexpr uint stages = PANEL_STAGES(tokens), stage_bytes = tokens * PANEL_BYTES;
    const char *source;
    int64_t source_stride;
    uint bytes, count;

    static __device__ char *stage(uint panel) {
        return (char *)shared_memory + panel % stages * stage_bytes;
    }
    static __device__ uint64_t *filled(uint panel) {
        return (uint64_t *)((char *)shared_memory + stages * stage_bytes) + panel % stages;
    }
    static __device__ uint64_t *emptied(uint panel) {
        return filled(panel) + stages;
    }
    __device__ void fetch(uint panel) const {
        if (panel >= count)
            return;
        if (panel >= stages)
            await_barrier(emptied(panel), (panel / stages - 1) & 1);
        arrive_expecting(filled(panel), bytes);
        start_bulk_copy(stage(panel), source + panel * source_stride, bytes, filled(panel), false);
    }
};

/* Asks L2 for the payload of some steps of a row. */
DEVICE void prefetch_steps(context k, uint type, place row, int first, int end) {
    const int step_bytes = has_blocks(type) ? 4 * payload_bytes(type) >> log2_groups(type)
                                            : WARP_TILE_STEP * block_bytes(type);
    const int from = first * step_bytes & ~15;
    const int to = min(end, PRODUCT.columns / WARP_TILE_STEP) * step_bytes & ~15;
    if (to > from)
        prefetch_weights(row + from, to - from);
}

template <uint type, int tokens>
DEVICE void multiply_steps(context k, const panel_ring<tokens> &ring, const place (&rows)[2],
                           int first, int end, float (&sums)[tokens / 8][4]) {
    constexpr int stretch = 8; /* steps that are prefetched together */
    const int column = lane_id() % 4;
    const int last_group = PRODUCT.columns / 32 - 1;

    weight_group coming[2];
    auto load_step = [&](int step) {
        UNROLLED (i, 2)
            coming[i] =
                load_group(type, rows[i], PRODUCT.columns, min(4 * step + column, last_group));
    };

    load_step(first);
    ROLLED
        for (int step = first; step < end; step++) {
            const half_group weights[2] = {unpack_group<type>(coming[0]),
                                           unpack_group<type>(coming[1])};
            UNROLLED (i, 8) {
                const uint panel = 2 * (step - first) + i / 4;
                const uint2 upper = four_halves<type>(weights[0], i),
                            lower = four_halves<type>(weights[1], i);

                if (i % 4 == 0)
                    await_barrier(ring.filled(panel), panel / ring.stages & 1);
                start_panel_product(sums, {upper.x, lower.x, upper.y, lower.y}, ring.stage(panel),
                                    i % 4);
                if (i == 0)
                    load_step(step + 1);
                await_products<2>();

                if (i % 4 == 2 && lane_id() == 0 && panel > 0)
                    arrive(ring.emptied(panel - 1));
                /* One warp of each warpgroup shares this chore. */
                if (i % 4 == 3 && THREAD == i / 4 * 128 && panel >= 2)
                    ring.fetch(panel - 2 + ring.stages);
            }

            /* Larger tiles take longer over a step than memory does. */
            if (tokens <= 64 && column < 2 && (step - first) % stretch == 0)
                prefetch_steps(k, type, column ? rows[1] : rows[0], step + stretch,
                               min(step + 2 * stretch, end));
        }

    await_products<0>();
    claim_sums(sums);
}

/* False in all but the last of the groups that share a tile. That one gets their total. */
template <int tiles> DEVICE bool join_splits(context k, int count, float (&sums)[tiles][4]) {
    const int splits = k.tiles.splits;
    const int tile = GROUP / splits;
    auto partial = [&](int split, int i) {
        return (float4 *)slot_start(k, SLOT_TILE_PARTIALS) +
               ((tile * splits + split) * tiles + i) * WARP_TILE_THREADS + THREAD;
    };

    UNROLLED (i, tiles)
        if (8 * i < count)
            *partial(GROUP % splits, i) = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
    if (!arrives_last(k, tile, splits))
        return false;

    /* In one order, whichever group came last, so that results repeat. */
    UNROLLED (i, 4 * tiles)
        sums[i / 4][i % 4] = 0;
    for (int split = 0; split < splits; split++)
        UNROLLED (i, tiles) {
            float4 part = 8 * i < count ? *partial(split, i) : float4{};
            UNROLLED (j, 4)
                sums[i][j] += pick_float(part, j);
        }
    return true;
}

template <int tokens, int set> DEVICE void warp_tile(context k) {
    const warp_tile_shape &shape = k.tiles;
    const int number = GROUP / shape.splits;
    const int split = GROUP % shape.splits;
    const int first = split * shape.steps / shape.splits;
    const int end = (split + 1) * shape.steps / shape.splits;
    const pair_place at = locate_tile_pairs(k, number, WARP_TILE_PAIRS);

    panel_ring<tokens> ring;
    if (THREAD < ring.stages) {
        create_barrier(ring.filled(THREAD), 1);
        create_barrier(ring.emptied(THREAD), WARP_TILE_THREADS / TEAM);
    }
    show_to_copy_engine();
    __syncthreads();

    /* Weights are prefetched while earlier kernels run, unless those still choose the experts. */
    const bool waits_first = PRODUCT.experts && !are_settled(k, 1U << SLOT_EXPERTS);
    if (waits_first)
        wait_for_earlier_kernels();
    const token_tile tile = locate_tokens(k, number);
    if (!tile.count) {
        wait_for_earlier_kernels();
        return;
    }

    const place rows[2] = {tile_row(k, tile, at, THREAD / 4, 0),
                           tile_row(k, tile, at, THREAD / 4, 1)};
    if (THREAD % 4 < 2)
        prefetch_steps(k, BRANCH(at.branch).type, THREAD % 4 ? rows[1] : rows[0], first,
                       min(first + 8, end));
    wait_for_earlier_kernels();

    ring.source_stride = times(shape.panel_rows, PANEL_BYTES);
    const int first_row = first_panel_row(k, tile, number % PRODUCT.token_tiles);
    ring.source =
        slot_start(k, SLOT_X) + 2 * first * ring.source_stride + times(first_row, PANEL_BYTES);
    ring.bytes = tile.count * PANEL_BYTES;
    ring.count = 2 * (end - first);
    if (THREAD < ring.stages)
        ring.fetch(THREAD);

    /* The rows' scales arrive meanwhile, and take no registers. */
    __shared__ __align__(16) float scales[tokens];
    if (4 * THREAD < tile.count)
        start_copy(scales + 4 * THREAD, panel_scales(k, SLOT_X) + first_row + 4 * THREAD, true);
    end_copy_group();
    __syncwarp();

    float sums[tokens / 8][4] = {};
#define MULTIPLY_FOR(type)                                                                         \
    if (type != BP_TYPE_F32 && is_in_set(set, type))                                               \
    multiply_steps<type>(k, ring, rows, first, end, sums)
    FOR_TYPE_OF(is_extra_set(set), at.branch, MULTIPLY_FOR)
    await_copies<0>();
    if (shape.splits > 1 && !join_splits(k, tile.count, sums))
        return;

    /* Through shared memory, so that a warp finishes neighbouring pairs of one token. */
    auto result_at = [&](int token, int pair) -> float2 & {
        return ((float2 *)shared_memory)[token * WARP_TILE_PAIRS + (pair ^ (token & 6) * 2)];
    };
    __syncthreads();
    UNROLLED (i, tokens / 8) {
        const int token = 8 * i + THREAD % 4 * 2;
        const float2 scale = *(const float2 *)(scales + token);
        result_at(token, THREAD / 4) = {sums[i][0] * scale.x, sums[i][2] * scale.x};
        result_at(token + 1, THREAD / 4) = {sums[i][1] * scale.y, sums[i][3] * scale.y};
    }
    __syncthreads();
    finish_tile(k, tile, -1, at, WARP_TILE_PAIRS, WARP_TILE_THREADS, result_at);
}

#define WARP_TILE_KERNEL(tokens, set)                                                              \
    KERNEL(warp_tiles_##tokens##_##set, WARP_TILE_THREADS, tokens <= 64 ? 2 : 1) {                 \
        warp_tile<tokens, set>(k);                                                                 \
    }
#define WARP_TILE_KERNELS(tokens) EACH_TYPE_SET(WARP_TILE_KERNEL, tokens)
WARP_TILE_SIZES(WARP_TILE_KERNELS)
