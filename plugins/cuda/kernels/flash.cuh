/* Attention on tensor cores, for f16 caches. */

/* Rows are padded by one chunk, so that ldmatrix meets no bank twice. */
template <int size> using cache_tile = uint4[FLASH_TILE][size / 8 + 1];

template <int size>
DEVICE void load_cache_tile(context k, cache_tile<size> &tile, int slot, attention_block block,
                            int first) {
    /* A row has a thread for each chunk of 16 bytes, and idle ones up to a power of two. */
    constexpr int chunks = size / 8;
    constexpr int row_threads = chunks <= 8 ? 8 : 16;
    constexpr int rows_at_once = FLASH_THREADS / row_threads;
    const int chunk = THREAD % row_threads;

    /* Usually the tile lies in one page, which then needs looking up only once. */
    const row_index start = cache_row(k, block, first);
    const int count = min(block.keys.end - first, FLASH_TILE);
    const bool is_in_one_page = start.c + count <= SIZE(slot, 2);

    UNROLLED (i, FLASH_TILE / rows_at_once) {
        const int row = i * rows_at_once + THREAD / row_threads;
        row_index at = row_of(row < count ? start.a : -1, start.b, start.c + row);
        if (!is_in_one_page)
            at = cache_row(k, block, first + row);

        const place source = at.a >= 0 ? row_start(k, slot, at) : slot_start(k, slot);
        if (chunk < chunks)
            start_copy(&tile[row][chunk], (const uint4 *)source + chunk, at.a >= 0);
    }
    end_copy_group();
}

/* What a lane knows of one of its two query rows. */
struct flash_row {
    query_row query;
    float scale; /* its f16_row_scale */
    float largest = LOWEST, total = 0;
};

/* Puts this lane's quarter of a query into the upper or the lower rows of each tile. */
template <int size>
DEVICE void load_query(context k, flash_row &row, int lower, uint4 (&tiles)[size / 16]) {
    const place start = row_start(k, SLOT_QUERIES, row_of(0, row.query.token, row.query.head));
    const float2 *q = (const float2 *)start + lane_id() % 4;
    float4 values[size / 16];
    UNROLLED (part, size / 16) {
        const float2 near = q[8 * part], far = q[8 * part + 4];
        values[part] = make_float4(near.x, near.y, far.x, far.y);
    }

    row.scale = scale_query(values);
    UNROLLED (part, size / 16) {
        (lower ? tiles[part].y : tiles[part].x) = pack_halves(values[part].x, values[part].y);
        (lower ? tiles[part].w : tiles[part].z) = pack_halves(values[part].z, values[part].w);
    }
}

/* Turns a tile's scores for one row into weights, and scales down what was summed before. */
template <int size>
DEVICE void weigh_scores(context k, flash_row &row, int lower, int first,
                         float (&scores)[FLASH_TILE / 8][4], float (&sums)[size / 8][4]) {
    const bool is_capped = NODE.attention.soft_cap > 0;
    if (is_capped)
        UNROLLED (i, FLASH_TILE / 4)
            scores[i / 2][2 * lower + i % 2] =
                scaled_score(k, scores[i / 2][2 * lower + i % 2] * row.scale);
    const float factor = is_capped ? 1 : NODE.attention.scale * row.scale;

    float raised = row.largest;
    UNROLLED (i, FLASH_TILE / 4) {
        int position = first + i / 2 * 8 + lane_id() % 4 * 2 + i % 2;
        float &score = scores[i / 2][2 * lower + i % 2];
        score = position >= row.query.seen.start && position < row.query.seen.end ? score * factor
                                                                                  : -INFINITY;
        raised = fmaxf(raised, score);
    }

    raised = fold_lanes<1, 2>(FOLD_MAX, raised);
    float carried = __expf(row.largest - raised);
    row.largest = raised;
    row.total *= carried;

    UNROLLED (i, FLASH_TILE / 4) {
        float &score = scores[i / 2][2 * lower + i % 2];
        score = __expf(score - raised);
        row.total += score;
    }
    UNROLLED (i, size / 4)
        sums[i / 2][2 * lower + i % 2] *= carried;
}

template <int size>
DEVICE void write_row(context k, const flash_row &row, int lower, int split,
                      const float (&sums)[size / 8][4]) {
    const query_row &query = row.query;
    float total = fold_lanes<1, 2>(FOLD_SUM, row.total);
    if (!query.is_written)
        return;

    bool is_partial = NODE.attention.splits > 1;
    float factor = is_partial ? 1 : final_factor(k, query.head, row.largest, total);
    float2 *y = (float2 *)(is_partial ? partial_at(k, query.token, query.head, split, 0)
                                      : row_start(k, SLOT_OUT, row_of(0, query.token, query.head)));
    if (is_partial && lane_id() % 4 == 0)
        y[size / 2] = {row.largest, total};
    UNROLLED (tile, size / 8)
        y[4 * tile + lane_id() % 4] = {sums[tile][2 * lower] * factor,
                                       sums[tile][2 * lower + 1] * factor};
}

/* Each warp takes 16 of the block's query rows. */
template <int size> DEVICE void flash(context k) {
    __shared__ cache_tile<size> keys, values;
    wait_for_earlier_kernels();
    const attention_block block = locate_attention(k, FLASH_TILE, FLASH_TILE, 0);
    if (block.first_row == block.end_row)
        return;

    const int start = block.keys.start;
    const int end = block.keys.end;
    const int warp_row = THREAD / TEAM * 16;
    if (start < end)
        load_cache_tile<size>(k, keys, SLOT_KEYS, block, start);

    flash_row rows[2];
    uint4 queries[size / 16];
    UNROLLED (lower, 2) {
        rows[lower].query = locate_query(k, block, warp_row + lane_id() / 4 + 8 * lower);
        load_query<size>(k, rows[lower], lower, queries);
    }

    const bool has_rows = block.first_row + warp_row < block.end_row;
    float sums[size / 8][4] = {};
    for (int first = start; first < end; first += FLASH_TILE) {
        float scores[FLASH_TILE / 8][4] = {};
        __syncthreads();
        load_cache_tile<size>(k, values, SLOT_VALUES, block, first);
        await_copies<1>();
        __syncthreads();
        if (has_rows)
            UNROLLED (part, size / 16)
                multiply_by_rows(scores, {queries[part]}, part,
                                 [&](int r, int c) { return &keys[r][c]; });

        await_copies<0>();
        __syncthreads();
        if (end - first > FLASH_TILE)
            load_cache_tile<size>(k, keys, SLOT_KEYS, block, first + FLASH_TILE);
        if (!has_rows)
            continue;

        UNROLLED (lower, 2)
            weigh_scores<size>(k, rows[lower], lower, first, scores, sums);
        UNROLLED (part, FLASH_TILE / 16) {
            const float *near = scores[2 * part], *far = scores[2 * part + 1];
            uint4 weights = {pack_halves(near[0], near[1]), pack_halves(near[2], near[3]),
                             pack_halves(far[0], far[1]), pack_halves(far[2], far[3])};
            UNROLLED (pair, size / 16) {
                uint4 b = load_tiles<true>(
                    &values[16 * part + lane_id() % 16][2 * pair + lane_id() / 16]);
                multiply_tiles(sums[2 * pair], weights, b.x, b.y);
                multiply_tiles(sums[2 * pair + 1], weights, b.z, b.w);
            }
        }
    }

    UNROLLED (lower, 2)
        write_row<size>(k, rows[lower], lower, block.split, sums);
}

#define FLASH_KERNEL(size)                                                                         \
    KERNEL(flash_##size, FLASH_THREADS, size == 64 ? 3 : 2) {                                      \
        flash<size>(k);                                                                            \
    }
FLASH_HEAD_SIZES(FLASH_KERNEL)
