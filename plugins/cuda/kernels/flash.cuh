/* Attention on tensor cores. A warp takes 16 query rows. Its registers hold 128 values of a head or
 * little more, so for a wider head several warps lie side by side, each with its own slice of the
 * keys and of the values, and add up their scores through shared memory. */

constexpr float LOG2_E = 1.44269504F;

/* What a lane knows of one of its two query rows. */
struct flash_row {
    query_row query;
    float scale;                       /* its f16_row_scale */
    float largest = LOWEST, total = 0; /* the first is in units of ln 2 */
};

/* Where a row's result goes. It waits in shared memory, as the loop over keys needs every register.
 */
struct alignas(16) row_target {
    int token, head, split, is_written;
};

/* This lane's quarter of a query's slice, as the tensor cores take it: for each 16 values, two of
 * the first eight and two of the second. */
template <int parts>
DEVICE void load_query(context k, const query_row &query, int first_column,
                       float4 (&values)[parts]) {
    const place start = row_start(k, SLOT_QUERIES, row_of(0, query.token, query.head));
    auto load_two = [&](int column) {
        const bool is_within = column < SIZE(SLOT_QUERIES, 3);
        const float2 two = ((const float2 *)start)[(is_within ? column / 2 : 0) + lane_id() % 4];
        return is_within ? two : float2{};
    };

    UNROLLED (part, parts) {
        const float2 near = load_two(first_column + 16 * part);
        const float2 far = load_two(first_column + 16 * part + 8);
        values[part] = make_float4(near.x, near.y, far.x, far.y);
    }
}

/* Returns the slice's f16_row_scale. */
template <int parts> DEVICE float round_query(float4 (&values)[parts], uint2 (&halves)[parts]) {
    const float scale = scale_query(values);
    UNROLLED (part, parts)
        halves[part] = {pack_halves(values[part].x, values[part].y),
                        pack_halves(values[part].z, values[part].w)};
    return scale;
}

/* Turns a tile's scores for one row into weights, and scales down what was summed before. */
template <int key_tiles, int value_tiles>
DEVICE void weigh_scores(context k, flash_row &row, float scale, int lower, int first,
                         float (&scores)[key_tiles][4], float (&sums)[value_tiles][4]) {
    auto score = [&](int i) -> float & { return scores[i / 2][2 * lower + i % 2]; };
    const bool is_capped = NODE.attention.soft_cap > 0;
    if (is_capped)
        UNROLLED (i, 2 * key_tiles)
            score(i) = scaled_score(k, score(i) * scale);
    const float factor = (is_capped ? 1 : NODE.attention.scale * scale) * LOG2_E;
    UNROLLED (i, 2 * key_tiles)
        score(i) *= factor;

    /* A query sees all of most tiles. */
    const position_range seen = row.query.seen;
    if (first < seen.start || seen.end - first < 8 * key_tiles)
        UNROLLED (i, 2 * key_tiles) {
            const int position = first + i / 2 * 8 + lane_id() % 4 * 2 + i % 2;
            score(i) = position >= seen.start && position < seen.end ? score(i) : -INFINITY;
        }

    float raised = row.largest;
    UNROLLED (i, 2 * key_tiles)
        raised = fmaxf(raised, score(i));
    raised = fold_lanes<1, 2>(FOLD_MAX, raised);
    const float carried = power_of_two(row.largest - raised);
    row.largest = raised;
    row.total *= carried;

    UNROLLED (i, 2 * key_tiles) {
        score(i) = power_of_two(score(i) - raised);
        row.total += score(i);
    }
    UNROLLED (i, 2 * value_tiles)
        sums[i / 2][2 * lower + i % 2] *= carried;
}

/* The weights of 16 keys, as the first operand of a product. */
template <int tiles> DEVICE uint4 pack_weights(const float (&weights)[tiles][4], int part) {
    const float *near = weights[2 * part], *far = weights[2 * part + 1];
    return {pack_halves(near[0], near[1]), pack_halves(near[2], near[3]),
            pack_halves(far[0], far[1]), pack_halves(far[2], far[3])};
}

/* Adds the products of a warp's queries with the keys that quad_at(row, i) finds. They are q8_0's
 * codes, and `scales` has a float for each block of each of those keys. */
template <int parts, int tiles, typename Quads>
DEVICE void score_coded_keys(const uint4 (&queries)[parts], Quads quad_at, const float *scales,
                             int columns, float (&scores)[tiles][4]) {
    UNROLLED (block, parts / 2) {
        /* The rest are zeros. Without a branch here, so many products start that they spill. */
        if (32 * block >= columns)
            break;

        UNROLLED (pair, tiles / 2) {
            float products[2][4] = {};
            UNROLLED (i, 2)
                multiply_by_rows(products, {queries[2 * block + i]}, 2 * block + i,
                                 [&](int row, int quad) { return quad_at(16 * pair + row, quad); });

            UNROLLED (i, 2) {
                const int tile = 2 * pair + i;
                const float2 two =
                    ((const float2 *)scales)[(block * tiles + tile) * 4 + lane_id() % 4];
                UNROLLED (j, 4)
                    scores[tile][j] += products[i][j] * (j % 2 ? two.y : two.x);
            }
        }
    }
}

/* Each slice of a query has its own scale, so that is applied before the slices are added. */
template <int tiles>
DEVICE void offer_scores(float4 *exchange, const flash_row (&rows)[2],
                         const float (&scores)[tiles][4]) {
    UNROLLED (i, tiles)
        exchange[i * THREADS + THREAD] = {
            scores[i][0] * rows[0].scale, scores[i][1] * rows[0].scale,
            scores[i][2] * rows[1].scale, scores[i][3] * rows[1].scale};
}

/* In one order, so that all of a row's warps get the same weights. */
template <int across, int tiles>
DEVICE void gather_scores(const float4 *exchange, float (&scores)[tiles][4]) {
    const int first_thread = THREAD / (across * TEAM) * (across * TEAM) + lane_id();
    UNROLLED (i, tiles) {
        float4 sum = {};
        UNROLLED (slice, across)
            sum = add_scaled(sum, 1, exchange[i * THREADS + first_thread + slice * TEAM]);
        UNROLLED (j, 4)
            scores[i][j] = pick_float(sum, j);
    }
}

/* `values` is the start of this warp's slice in a tile whose rows have `size` values. */
template <int size, int key_tiles, int value_tiles>
DEVICE void add_values(const float (&weights)[key_tiles][4], const uint4 *values,
                       float (&sums)[value_tiles][4]) {
    UNROLLED (part, key_tiles / 2) {
        const uint4 a = pack_weights(weights, part);
        const uint4 *row = values + (16 * part + lane_id() % 16) * (size / 8 + 1);
        UNROLLED (pair, value_tiles / 2) {
            const uint4 b = load_tiles<true>(row + 2 * pair + lane_id() / 16);
            multiply_tiles(sums[2 * pair], a, b.x, b.y);
            multiply_tiles(sums[2 * pair + 1], a, b.z, b.w);
        }
    }
}

template <int tiles>
DEVICE void write_row(context k, const flash_row &row, int lower, int split, int first_column,
                      float factor, const float (&sums)[tiles][4]) {
    const query_row &query = row.query;
    const float total = fold_lanes<1, 2>(FOLD_SUM, row.total);
    const float largest = row.largest / LOG2_E;
    if (!query.is_written)
        return;

    const bool is_partial = NODE.attention.splits > 1;
    if (!is_partial)
        factor *= final_factor(k, query.head, largest, total);
    float2 *y = (float2 *)(is_partial ? partial_at(k, query.token, query.head, split, 0)
                                      : row_start(k, SLOT_OUT, row_of(0, query.token, query.head)));
    if (is_partial && first_column == 0 && lane_id() % 4 == 0)
        y[SIZE(SLOT_OUT, 3) / 2] = {largest, total};

    UNROLLED (tile, tiles)
        if (first_column + 8 * tile < SIZE(SLOT_OUT, 3))
            y[first_column / 2 + 4 * tile + lane_id() % 4] = {sums[tile][2 * lower] * factor,
                                                              sums[tile][2 * lower + 1] * factor};
}

/* With few queries, a group would spend most of its time on waiting for one tile after another. */
template <uint type> DEVICE void prefetch_cache(context k, const attention_block &block) {
    const int position = block.keys.start + THREAD;
    if (block.first_row == block.end_row || position >= block.keys.end)
        return;

    const row_index at = cache_row(k, block, position);
    UNROLLED (side, 2) {
        const int bytes = FEW_QUERY_ROW_BYTES(type, SIZE(SLOT_KEYS + side, 3));
        for (int offset = 0; offset < bytes && at.a >= 0; offset += 128)
            prefetch_to_l2(row_start(k, SLOT_KEYS + side, at) + offset);
    }
}

template <uint type, int key_size, int value_size> DEVICE void flash(context k) {
    constexpr int across = FLASH_WARPS_ACROSS(value_size), tile_keys = FLASH_KEYS(value_size);
    constexpr int key_slice = key_size / across, value_slice = value_size / across;
    auto *const keys = (tile_row_quads<key_size> *)shared_memory;
    auto *const values = (tile_row_quads<value_size> *)(keys + tile_keys);
    float *const key_scales = (float *)(values + tile_keys);
    row_target *const targets = (row_target *)(key_scales + tile_keys * key_size / 32);
    float4 *const exchange = (float4 *)(targets + FLASH_THREADS(value_size) / 2);
    tile_loader<type, key_size, tile_keys, FLASH_THREADS(value_size)> key_loader;
    tile_loader<type, value_size, tile_keys, FLASH_THREADS(value_size)> value_loader;

    wait_unless_settled(1U << SLOT_SEQUENCES);
    const attention_block block = locate_attention(k, FLASH_ROWS(value_size), tile_keys, 0);
    if (block.end_row - block.first_row <= 16)
        prefetch_cache<type>(k, block);
    wait_for_earlier_kernels();
    if (block.first_row == block.end_row)
        return;
    if (block.keys.start < block.keys.end)
        key_loader.start(k, keys, SLOT_KEYS, block, block.keys.start);

    const int warp_row = THREAD / TEAM / across * 16;
    const int slice = THREAD / TEAM % across;
    flash_row rows[2];
    uint4 queries[key_slice / 16];
    UNROLLED (lower, 2) {
        const query_row query = locate_query(k, block, warp_row + lane_id() / 4 + 8 * lower);
        rows[lower].query.seen = query.seen;
        if (lane_id() % 4 == 0)
            targets[THREAD / 4 * 2 + lower] = {query.token, query.head, block.split,
                                               query.is_written};

        uint2 halves[key_slice / 16];
        float4 unrounded[key_slice / 16];
        load_query(k, query, slice * key_slice, unrounded);
        rows[lower].scale = round_query(unrounded, halves) * key_loader.factor;
        UNROLLED (part, key_slice / 16) {
            (lower ? queries[part].y : queries[part].x) = halves[part].x;
            (lower ? queries[part].w : queries[part].z) = halves[part].y;
        }
    }

    const bool has_rows = block.first_row + warp_row < block.end_row;
    float sums[value_slice / 8][4] = {};
    for (int first = block.keys.start; first < block.keys.end; first += tile_keys) {
        float scores[tile_keys / 8][4] = {};
        __syncthreads();
        value_loader.start(k, values, SLOT_VALUES, block, first);
        key_loader.template finish<true>(keys, key_scales);
        __syncthreads();
        auto key_quad = [&](int row, int quad) { return &keys[row][slice * key_slice / 8 + quad]; };
        if (has_rows && type == BP_TYPE_Q8_0)
            score_coded_keys(queries, key_quad, key_scales + slice * key_slice / 32 * tile_keys,
                             SIZE(SLOT_KEYS, 3) - slice * key_slice, scores);
        else if (has_rows)
            UNROLLED (part, key_slice / 16)
                multiply_by_rows(scores, {queries[part]}, part, key_quad);
        if (has_rows && across > 1)
            offer_scores(exchange, rows, scores);

        value_loader.template finish<false>(values, nullptr);
        __syncthreads();
        if (block.keys.end - first > tile_keys)
            key_loader.start(k, keys, SLOT_KEYS, block, first + tile_keys);
        if (!has_rows)
            continue;

        if (across > 1)
            gather_scores<across>(exchange, scores);
        UNROLLED (lower, 2)
            weigh_scores(k, rows[lower], across > 1 ? 1 : rows[lower].scale, lower, first, scores,
                         sums);
        add_values<value_size>(scores, &values[0][slice * value_slice / 8], sums);
    }

    __syncwarp();
    UNROLLED (lower, 2) {
        const row_target target = targets[THREAD / 4 * 2 + lower];
        rows[lower].query = {target.token, target.head, target.is_written != 0};
        write_row(k, rows[lower], lower, target.split, slice * value_slice, value_loader.factor,
                  sums);
    }
}

#define FLASH_KERNEL(type, key_size, value_size, groups)                                           \
    KERNEL(flash_##type##_##key_size, FLASH_THREADS(value_size), groups) {                         \
        flash<BP_TYPE_##type, key_size, value_size>(k);                                            \
    }
FLASH_BUILDS(FLASH_KERNEL)
