/* Attention: a plain kernel for any shape, and a flash kernel on tensor cores for f16 caches. */

/* The row of the sequence table that holds a token; -1 if none does. */
DEVICE int sequence_of(const operand &table, int64_t token) {
    for (int s = 0; s < table.shape[2]; s++) {
        const int32_t *row = row_at<int32_t>(table, {0, 0, s});
        if (token >= row[0] && token - row[0] < row[1])
            return s;
    }
    return -1;
}

/* The positions that a token of a sequence sees: from x, and before y. */
DEVICE int2 visible_to(const node_arguments &a, const int32_t *sequence, int64_t token) {
    const bp_attention_params &params = a.params.attention;
    int64_t length = min(max(sequence[2], 0), (a.in[3].shape[3] - 3) * a.in[1].shape[2]),
            own = length - sequence[1] + token - sequence[0];
    return {params.window && own >= params.window ? (int)(own - params.window + 1) : 0,
            (int)(params.causal ? (own < 0 ? 0 : own + 1) : length)};
}

/* Null for a page that is out of range. */
DEVICE const uint8_t *cache_row(const operand &cache, const int32_t *sequence, int head,
                                int position) {
    int slot = position < cache.shape[2] ? 0 : position / cache.shape[2], page = sequence[3 + slot];
    return page >= 0 && page < cache.shape[0]
               ? row_at<uint8_t>(cache, {page, head, position - slot * cache.shape[2]})
               : nullptr;
}

DEVICE float scaled_score(const bp_attention_params &params, float dot) {
    return params.soft_cap > 0 ? params.soft_cap * tanhf(dot * params.scale / params.soft_cap)
                               : dot * params.scale;
}

/* What turns a sum of values, weighted against `largest`, into the result. */
DEVICE float final_factor(const node_arguments &a, int head, float largest, float total) {
    if (a.in[5].address)
        total += expf(((const float *)a.in[5].address)[head] - largest);
    return total == 0 ? 0 : 1 / total;
}

/* A warp for each query. It sums in the output itself, so that any head size works. */
PLAIN_KERNEL(plain_attention) {
    wait_for_earlier_kernels();
    const operand &mask = a.in[4];
    WARP_LOOP (row, rows_of(a.out)) {
        row_index at = split_row(a.out, row);
        int s = sequence_of(a.in[3], at.b), head = (int)at.c / (a.out.shape[2] / a.in[1].shape[1]),
            size = a.out.shape[3];
        const int32_t *sequence = row_at<int32_t>(a.in[3], {0, 0, max(s, 0)});
        int2 seen = s < 0 ? int2{0, 0} : visible_to(a, sequence, at.b);
        float *y = row_at(a.out, at), largest = LOWEST, total = 0;
        for (int d = lane_id(); d < size; d += WARP)
            y[d] = 0;
        for (int position = seen.x; position < seen.y; position++) {
            const uint8_t *key = cache_row(a.in[1], sequence, head, position),
                          *value = cache_row(a.in[2], sequence, head, position);
            float score =
                key ? scaled_score(a.params.attention, warp_dot(row_at(a.in[0], at), a.in[1], key))
                    : 0;
            if (mask.address && position < mask.shape[3])
                score += row_at(mask, {0, at.c, at.b})[position];
            float raised = fmaxf(largest, score), carried = expf(largest - raised),
                  weight = expf(score - raised);
            largest = raised;
            total = total * carried + weight;
            for (int d = lane_id(); d < size; d += WARP)
                y[d] = y[d] * carried + (value ? weight * value_at(a.in[2], value, d) : 0);
        }
        for (int d = lane_id(); d < size; d += WARP)
            y[d] *= final_factor(a, (int)at.c, largest, total);
    }
}

/* Rows are padded by one chunk, so that ldmatrix meets no bank twice. */
template <int size> using cache_tile = uint4[FLASH_TILE][size / 8 + 1];

template <int size>
DEVICE void load_cache_tile(cache_tile<size> &tile, const operand &cache, const int32_t *sequence,
                            int head, int first, int end) {
    constexpr int chunks = size / 8, rows_at_once = FLASH_THREADS / chunks;
    /* Usually the tile lies in one page, which then needs looking up only once. */
    bool one_page = first % cache.shape[2] + min(end - first, FLASH_TILE) <= cache.shape[2];
    const uint8_t *start = cache_row(cache, sequence, head, first);
    UNROLLED (i, FLASH_TILE / rows_at_once) {
        int row = i * rows_at_once + threadIdx.x / chunks;
        const uint8_t *from = first + row >= end ? nullptr
                              : !one_page        ? cache_row(cache, sequence, head, first + row)
                              : start            ? start + row * cache.stride[2]
                                                 : nullptr;
        start_copy(&tile[row][threadIdx.x % chunks],
                   (const uint4 *)(from ? from : (const uint8_t *)cache.address) +
                       threadIdx.x % chunks,
                   from);
    }
    end_copy_group();
}

/* What a lane knows of one of its two query rows. */
struct flash_row {
    int token, head;
    bool writes;
    int2 seen;
    float largest = LOWEST, total = 0;
};

/* Turns a tile's scores for one row into weights, and scales down what was summed before. */
template <int size>
DEVICE void weigh_scores(const node_arguments &a, flash_row &row, int half, int first,
                         float (&scores)[FLASH_TILE / 8][4], float (&sums)[size / 8][4]) {
    float raised = row.largest;
    UNROLLED (tile, FLASH_TILE / 8)
        UNROLLED (i, 2) {
            int position = first + 8 * tile + lane_id() % 4 * 2 + i;
            float &score = scores[tile][2 * half + i];
            score = position >= row.seen.x && position < row.seen.y
                        ? score * a.params.attention.scale
                        : -INFINITY;
            raised = fmaxf(raised, score);
        }
    raised = fold_lanes<4>(raised, larger_value{});
    float carried = __expf(row.largest - raised);
    row.largest = raised;
    row.total *= carried;
    UNROLLED (tile, FLASH_TILE / 8)
        UNROLLED (i, 2)
            row.total += scores[tile][2 * half + i] = __expf(scores[tile][2 * half + i] - raised);
    UNROLLED (tile, size / 8)
        UNROLLED (i, 2)
            sums[tile][2 * half + i] *= carried;
}

template <int size>
DEVICE void write_row(const node_arguments &a, const flash_row &row, int half, int split,
                      const float (&sums)[size / 8][4]) {
    float total = fold_lanes<4>(row.total);
    if (!row.writes)
        return;
    int64_t index = (int64_t)row.token * a.out.shape[2] + row.head;
    float factor = a.splits > 1 ? 1 : final_factor(a, row.head, row.largest, total);
    float2 *y = a.splits > 1 ? (float2 *)a.partials + (index * a.splits + split) * (size / 2 + 1)
                             : (float2 *)a.out.address + index * (size / 2);
    if (a.splits > 1 && lane_id() % 4 == 0)
        y[size / 2] = {row.largest, total};
    UNROLLED (tile, size / 8)
        y[4 * tile + lane_id() % 4] = {sums[tile][2 * half] * factor,
                                       sums[tile][2 * half + 1] * factor};
}

/* A block takes 64 query rows (tokens times the heads that share a cache head) of one sequence,
 * and one slice of the cache. The grid is slices and cache heads, then rows, then sequences. */
template <int size> DEVICE void flash(const node_arguments &a) {
    __shared__ cache_tile<size> keys, values;
    wait_for_earlier_kernels();
    const int split = blockIdx.x % a.splits, cache_head = blockIdx.x / a.splits,
              group = a.out.shape[2] / a.in[1].shape[1], tokens = a.out.shape[1];
    /* Later tokens see more, so they start first. */
    const int block_row = (gridDim.y - 1 - blockIdx.y) * FLASH_TILE,
              warp_row = block_row + threadIdx.x / WARP * 16;
    const int32_t *sequence = row_at<int32_t>(a.in[3], {0, 0, blockIdx.z});
    int64_t first_token = max(block_row / group, sequence[0]),
            last_token = min((int64_t)min((block_row + FLASH_TILE - 1) / group, tokens - 1),
                             (int64_t)sequence[0] + sequence[1] - 1);
    int start = 0, end = 0;
    if (first_token <= last_token) {
        start = visible_to(a, sequence, first_token).x;
        end = max(visible_to(a, sequence, last_token).y, start);
        int64_t share = ((int64_t)(end - start) + a.splits * FLASH_TILE - 1) /
                        (a.splits * FLASH_TILE) * FLASH_TILE;
        start = (int)min(start + split * share, (int64_t)end);
        end = (int)min(start + share, (int64_t)end);
    }
    if (start < end)
        load_cache_tile<size>(keys, a.in[1], sequence, cache_head, start, end);

    flash_row rows[2];
    uint4 queries[size / 16];
    UNROLLED (half, 2) {
        flash_row &row = rows[half];
        int index = warp_row + lane_id() / 4 + 8 * half;
        row.token = min(index / group, tokens - 1);
        row.head = cache_head * group + index % group;
        int owner = sequence_of(a.in[3], row.token);
        row.writes = index / group < tokens && max(owner, 0) == blockIdx.z;
        row.seen = row.writes && owner >= 0 ? visible_to(a, sequence, row.token) : int2{0, 0};
        row.seen.y = min(row.seen.y, end);
        const float2 *q = row_at<float2>(a.in[0], {0, row.token, row.head}) + lane_id() % 4;
        UNROLLED (k, size / 16) {
            float2 near = q[8 * k], far = q[8 * k + 4];
            (half ? queries[k].y : queries[k].x) = pack_halves(near.x, near.y);
            (half ? queries[k].w : queries[k].z) = pack_halves(far.x, far.y);
        }
    }

    const bool has_rows = warp_row < tokens * group;
    float sums[size / 8][4] = {};
    for (int first = start; first < end; first += FLASH_TILE) {
        float scores[FLASH_TILE / 8][4] = {};
        __syncthreads();
        load_cache_tile<size>(values, a.in[2], sequence, cache_head, first, end);
        await_copies<1>();
        __syncthreads();
        if (has_rows)
            UNROLLED (k, size / 16)
                multiply_by_rows(scores, queries[k], k, [&](int r, int c) { return &keys[r][c]; });
        await_copies<0>();
        __syncthreads();
        if (end - first > FLASH_TILE)
            load_cache_tile<size>(keys, a.in[1], sequence, cache_head, first + FLASH_TILE, end);
        if (!has_rows)
            continue;
        UNROLLED (half, 2)
            weigh_scores<size>(a, rows[half], half, first, scores, sums);
        UNROLLED (k, FLASH_TILE / 16) {
            const float *near = scores[2 * k], *far = scores[2 * k + 1];
            uint4 weights = {pack_halves(near[0], near[1]), pack_halves(near[2], near[3]),
                             pack_halves(far[0], far[1]), pack_halves(far[2], far[3])};
            UNROLLED (pair, size / 16) {
                uint4 b =
                    load_tiles<true>(&values[16 * k + lane_id() % 16][2 * pair + lane_id() / 16]);
                multiply_tiles(sums[2 * pair], weights, b.x, b.y);
                multiply_tiles(sums[2 * pair + 1], weights, b.z, b.w);
            }
        }
    }
    UNROLLED (half, 2)
        write_row<size>(a, rows[half], half, split, sums);
}

KERNEL(flash_64, FLASH_THREADS, 3, node_arguments) {
    flash<64>(a);
}
KERNEL(flash_128, FLASH_THREADS, 2, node_arguments) {
    flash<128>(a);
}

/* A block for each query, with a thread for each of its values. There are at most 32 slices. */
KERNEL(merge_splits, FLASH_THREADS, 1, node_arguments) {
    wait_for_earlier_kernels();
    int size = a.out.shape[3];
    const float *partials = (const float *)a.partials + (int64_t)blockIdx.x * a.splits * (size + 2);
    float2 own = lane_id() < a.splits ? *(const float2 *)(partials + lane_id() * (size + 2) + size)
                                      : float2{LOWEST, 0};
    float values[WARP], sum = 0;
    UNROLLED (split, WARP)
        values[split] = split < a.splits ? partials[split * (size + 2) + threadIdx.x] : 0;
    float largest = fold_lanes(own.x, larger_value{}), weight = expf(own.x - largest),
          total = fold_lanes(weight * own.y);
    UNROLLED (split, WARP)
        sum += values[split] * __shfl_sync(0xffffffff, weight, split);
    ((float *)a.out.address)[(int64_t)blockIdx.x * size + threadIdx.x] =
        sum * final_factor(a, blockIdx.x % a.out.shape[2], largest, total);
}
