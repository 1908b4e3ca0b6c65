/* Products of several tokens. Weights are decoded straight into the registers that wgmma takes its
 * first operand from: a warp has eight pairs of rows, and each of a row's four lanes has one group
 * of a step. Activations come as panels, whose columns are permuted to match, and which lie in
 * memory just as wgmma wants them in shared memory. */

/* A tile starts on a multiple of eight rows, where the swizzle repeats. */
DEVICE int first_panel_row(context k, token_tile tile, int index) {
    return PRODUCT.experts ? (tile.first + 8 * index + 7) & ~7 : tile.first;
}

/* After the panels comes a float for each of their rows: its f16_row_scale. */
DEVICE float *panel_scales(context k, int slot) {
    return (float *)(slot_start(k, slot) +
                     times(2 * k.tiles.steps, k.tiles.panel_rows) * PANEL_BYTES);
}

/* Writes this thread's share of a row to each panel, and returns the largest_size of that share. */
DEVICE uint write_panel_row(context k, place x, int row, float factor) {
    uint largest = 0;
#pragma unroll 2
    EACH_THREAD (part, 8 * k.tiles.steps) {
        uint near[4], far[4];
        UNROLLED (lane, 4) {
            int four = part / 8 * 32 + 8 * lane + part % 8;
            float4 v =
                scale_floats(weighted_input(k, x, min(four, PRODUCT.columns / 4 - 1)), factor);
            largest = largest_size(largest, v);
            near[lane] = 4 * four < PRODUCT.columns ? pack_halves(v.x, v.y) : 0;
            far[lane] = 4 * four < PRODUCT.columns ? pack_halves(v.z, v.w) : 0;
        }

        uint4 *line = (uint4 *)(slot_start(k, SLOT_RESULT) +
                                (times(part / 4, k.tiles.panel_rows) + row) * PANEL_BYTES);
        line[part % 4 * 2 ^ row % 8] = {near[0], near[1], near[2], near[3]};
        line[(part % 4 * 2 + 1) ^ row % 8] = {far[0], far[1], far[2], far[3]};
    }
    return largest;
}

/* Norms the activations, and makes panels of them. Each tile has the same number of groups. */
KERNEL(to_panels, MOST_PLAIN_THREADS, 1) {
    wait_for_earlier_kernels();
    const token_tile tile = locate_tokens(k, GROUP);
    const int first_row = first_panel_row(k, tile, GROUP % PRODUCT.token_tiles);

    for (int token = GROUP / PRODUCT.token_tiles; token < tile.count;
         token += GROUPS / PRODUCT.token_tiles) {
        const place x = input_row(k, tile_token(k, tile, token));
        const float factor = norm_factor(k, sum_squares(k, x));
        const int row = first_row + token;

        /* Few rows need a scale, so it is quicker to write those twice than to read all twice. */
        const uint largest = fold_group(k, FOLD_MAX_BITS, write_panel_row(k, x, row, factor));
        const float scale = f16_row_scale(largest);
        if (scale != 1)
            write_panel_row(k, x, row, factor * invert_power_of_two(scale));
        if (THREAD == 0)
            panel_scales(k, SLOT_RESULT)[row] = scale;
    }
}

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
    const int from = first * step_bytes & ~15,
              to = min(end, PRODUCT.columns / WARP_TILE_STEP) * step_bytes & ~15;
    if (to > from)
        prefetch_weights(row + from, to - from);
}

template <uint type, int tokens>
DEVICE void multiply_steps(context k, const panel_ring<tokens> &ring, const place (&rows)[2],
                           int first, int end, float (&sums)[tokens / 8][4]) {
    constexpr int stretch = 8; /* steps that are prefetched together */
    const int column = lane_id() % 4, last_group = PRODUCT.columns / 32 - 1;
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
    const int splits = k.tiles.splits, tile = GROUP / splits;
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

template <int tokens> DEVICE void warp_tile(context k) {
    const warp_tile_shape &shape = k.tiles;
    const int number = GROUP / shape.splits, split = GROUP % shape.splits,
              first = split * shape.steps / shape.splits,
              end = (split + 1) * shape.steps / shape.splits;
    const pair_place at = locate_tile_pairs(k, number, WARP_TILE_PAIRS);
    panel_ring<tokens> ring;
    if (THREAD < ring.stages) {
        create_barrier(ring.filled(THREAD), 1);
        create_barrier(ring.emptied(THREAD), WARP_TILE_THREADS / TEAM);
    }
    show_to_copy_engine();
    __syncthreads();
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
    if (type != BP_TYPE_F32)                                                                       \
    multiply_steps<type>(k, ring, rows, first, end, sums)
    FOR_TYPE(at.branch, MULTIPLY_FOR)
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

#define WARP_TILE_KERNEL(tokens)                                                                   \
    KERNEL(warp_tiles_##tokens, WARP_TILE_THREADS, tokens <= 64 ? 2 : 1) {                         \
        warp_tile<tokens>(k);                                                                      \
    }
WARP_TILE_SIZES(WARP_TILE_KERNEL)
