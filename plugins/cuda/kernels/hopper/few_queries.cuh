/* Attention for up to eight query rows a group, over f16 caches. Each warp takes 16 keys at a time,
 * as the tensor cores' first operand. A lane's 16-byte loads permute the
 * dimensions, and the queries and results follow that order. The last group of a head to finish
 * joins the slices, so that no second kernel is needed. */

constexpr int PREFETCHED_ROUNDS = 2;

DEVICE uint transpose_tile(uint pair) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

/* The lower 16 lanes find a key each, and the others its values; null where there is none. */
DEVICE const uint4 *find_cache_row(context k, const attention_block &block, int first) {
    const int slot = lane_id() < 16 ? SLOT_KEYS : SLOT_VALUES;
    const row_index at = cache_row(k, block, first + lane_id() % 16);
    return at.a < 0 ? nullptr : (const uint4 *)row_start(k, slot, at);
}

/* Starts on quads first, first + step and so on of the row that lane `owner` found. They go to
 * places that only this lane reads, which stand in for registers. */
template <int count>
DEVICE void copy_cache_row(uint4 *quads, const uint4 *found, int owner, int first, int step) {
    const uint4 *row = (const uint4 *)__shfl_sync(0xffffffff, (uint64_t)found, owner);
    UNROLLED (i, count)
        start_copy(quads + i * TEAM, row + first + i * step, row != nullptr);
}

/* Four of a query's values, over slices that lie `stride` floats apart. */
template <int size>
DEVICE running_sum join_slices(const float *row, int stride, int four, int count) {
    constexpr int at_once = 8;
    running_sum sum = {{}, LOWEST, 0};
    for (int first = 0; first < count; first += at_once) {
        float4 values[at_once];
        float2 summaries[at_once];
        float raised = sum.largest;
        UNROLLED (i, at_once) {
            const float *slice = row + min(first + i, count - 1) * stride;
            values[i] = ((const float4 *)slice)[four];
            summaries[i] = *(const float2 *)(slice + size);
            raised = fmaxf(raised, summaries[i].x);
        }

        float carried = __expf(sum.largest - raised);
        sum = {scale_floats(sum.values, carried), raised, sum.total * carried};
        UNROLLED (i, at_once) {
            float weight = first + i < count ? __expf(summaries[i].x - raised) : 0;
            sum.total += weight * summaries[i].y;
            sum.values = add_scaled(sum.values, weight, values[i]);
        }
    }
    return sum;
}

/* Keeps this lane's quarter of a query as f16, and returns the query's f16_row_scale. */
template <int size> DEVICE float stage_query(const float4 *query, uint4 *quads) {
    float4 values[size / 16];
    UNROLLED (i, size / 16)
        values[i] = query[i / 2 * 8 + lane_id() % 4 * 2 + i % 2];

    const float scale = scale_query(values);
    UNROLLED (i, size / 32) {
        const float4 near = values[2 * i], far = values[2 * i + 1];
        quads[i * TEAM] = {pack_halves(near.x, near.y), pack_halves(near.z, near.w),
                           pack_halves(far.x, far.y), pack_halves(far.z, far.w)};
    }
    return scale;
}

/* Leaves the warp's slice in shared memory. A lane scores keys lane / 4 and eight on, for queries
 * 2 * (lane % 4) and the next. */
template <int size>
DEVICE void attend_in_warp(context k, const attention_block &block, const query_row &own_query,
                           const uint4 *found, bool has_waited) {
    const int row = lane_id() / 4;
    const int column = lane_id() % 4;
    position_range seen[2];
    UNROLLED (i, 2)
        seen[i] = {__shfl_sync(0xffffffff, own_query.seen.start, 4 * (2 * column + i)),
                   __shfl_sync(0xffffffff, own_query.seen.end, 4 * (2 * column + i))};

    const float4 *q =
        (const float4 *)row_start(k, SLOT_QUERIES, row_of(0, own_query.token, own_query.head));
    if (!has_waited)
        wait_for_earlier_kernels();

    constexpr int key_quads = size / 32, value_quads = size / 64;
    uint4 *const own_memory = shared_memory + THREAD / TEAM * FEW_QUERY_WARP_QUADS(size);
    uint4 *const queries = own_memory + lane_id();
    uint4 *const keys = queries + key_quads * TEAM;
    uint4 *const values = keys + 2 * key_quads * TEAM;

    auto load_keys = [&] {
        UNROLLED (i, 2)
            copy_cache_row<key_quads>(keys + i * key_quads * TEAM, found, row + 8 * i, column, 4);
        end_copy_group();
    };
    auto load_values = [&] {
        UNROLLED (i, 4)
            copy_cache_row<value_quads>(values + i * value_quads * TEAM, found,
                                        16 + 2 * column + i % 2 + i / 2 * 8, row, 8);
        end_copy_group();
    };

    load_keys();
    load_values();
    const float own_scale = stage_query<size>(q, queries);
    float scales[2];
    UNROLLED (i, 2)
        scales[i] = __shfl_sync(0xffffffff, own_scale, 4 * (2 * column + i));

    float sums[size / 16][4] = {};
    float largest[2] = {LOWEST, LOWEST};
    float totals[2] = {};
    ROLLED
        for (int first = block.keys.start + THREAD / TEAM * 16; first < block.keys.end;
             first += FEW_QUERY_KEYS) {
            /* Past the end it finds nothing, and nothing is read. */
            found = find_cache_row(k, block, first + FEW_QUERY_KEYS);

            float scores[4] = {};
            await_copies<1>();
            UNROLLED (i, size / 32) {
                const uint4 near = keys[i * TEAM], far = keys[(key_quads + i) * TEAM],
                            query = queries[i * TEAM];
                multiply_tiles(scores, {near.x, far.x, near.y, far.y}, query.x, query.y);
                multiply_tiles(scores, {near.z, far.z, near.w, far.w}, query.z, query.w);
            }
            load_keys();

            UNROLLED (i, 4) {
                int position = first + row + i / 2 * 8;
                scores[i] = position >= seen[i % 2].start && position < seen[i % 2].end
                                ? scaled_score(k, scores[i] * scales[i % 2])
                                : -INFINITY;
            }

            UNROLLED (i, 2) {
                float raised =
                    fold_lanes<4, 3>(FOLD_MAX, fmaxf(largest[i], fmaxf(scores[i], scores[i + 2])));
                float carried = __expf(largest[i] - raised);
                largest[i] = raised;
                scores[i] = __expf(scores[i] - raised);
                scores[i + 2] = __expf(scores[i + 2] - raised);
                totals[i] = totals[i] * carried + scores[i] + scores[i + 2];
                UNROLLED (j, size / 8)
                    sums[j / 2][i + j % 2 * 2] *= carried;
            }

            const uint near = transpose_tile(pack_halves(scores[0], scores[1]));
            const uint far = transpose_tile(pack_halves(scores[2], scores[3]));
            await_copies<1>();
            UNROLLED (j, size / 16) {
                auto pair = [&](int key, uint halves) {
                    const uint4 *quad = values + (key * value_quads + j / 4) * TEAM;
                    return __byte_perm(word_of(quad[0], j), word_of(quad[value_quads * TEAM], j),
                                       halves);
                };
                multiply_tiles(sums[j],
                               {pair(0, 0x5410), pair(0, 0x7632), pair(2, 0x5410), pair(2, 0x7632)},
                               near, far);
            }
            load_values();
        }

    await_copies<0>();
    __syncwarp();
    UNROLLED (i, 2) {
        float *slice = (float *)own_memory + (2 * column + i) * SLICE_FLOATS(size);
        UNROLLED (j, size / 32)
            ((float4 *)slice)[j / 2 * 16 + 2 * row + j % 2] = {
                sums[2 * j][i], sums[2 * j][i + 2], sums[2 * j + 1][i], sums[2 * j + 1][i + 2]};
        *(float2 *)(slice + size) = {largest[i], fold_lanes<4, 3>(FOLD_SUM, totals[i])};
    }
}

template <int size> DEVICE void attend_few(context k) {
    const bool waits_first = !are_settled(k, 1U << SLOT_SEQUENCES);
    if (waits_first)
        wait_for_earlier_kernels();
    const attention_block block = locate_attention(k, FEW_QUERIES, 16, LEAST_SLICE_KEYS);
    if (block.split >= block.busy_splits || block.first_row == block.end_row)
        return;

    const int first = block.keys.start + THREAD / TEAM * 16;
    const uint4 *found = find_cache_row(k, block, first);
    for (int round = 0; round < PREFETCHED_ROUNDS; round++)
        if (const uint4 *row = find_cache_row(k, block, first + round * FEW_QUERY_KEYS))
            prefetch_weights((const char *)row, 2 * size);

    __shared__ query_row queries[FEW_QUERIES];
    const query_row own_query = locate_query(k, block, lane_id() / 4);
    if (THREAD < TEAM && THREAD % 4 == 0)
        queries[THREAD / 4] = own_query;
    attend_in_warp<size>(k, block, own_query, found, waits_first);
    __syncthreads();

    /* A warp joins one query's slices. */
    const query_row query = queries[THREAD / TEAM];
    constexpr int fours = (size / 4 + TEAM - 1) / TEAM, slice = FEW_QUERIES * SLICE_FLOATS(size);
    const int own_row = THREAD / TEAM * SLICE_FLOATS(size);
    auto own_four = [&](int i) { return (i * TEAM + lane_id()) % (size / 4); };

    running_sum sums[fours];
    UNROLLED (i, fours)
        sums[i] = join_slices<size>((float *)shared_memory + own_row,
                                    4 * FEW_QUERY_WARP_QUADS(size), own_four(i), FEW_QUERY_WARPS);

    if (block.busy_splits > 1) {
        float *partials = (float *)slot_start(k, SLOT_PARTIALS) + GROUP * slice + own_row;
        UNROLLED (i, fours)
            ((float4 *)partials)[own_four(i)] = sums[i].values;
        *(float2 *)(partials + size) = {sums[0].largest, sums[0].total};

        if (!arrives_last(k, GROUP / NODE.attention.splits, block.busy_splits))
            return;
        UNROLLED (i, fours)
            if (query.is_written)
                sums[i] = join_slices<size>(partials - block.split * slice, slice, own_four(i),
                                            block.busy_splits);
    }

    UNROLLED (i, fours)
        if (query.is_written)
            ((float4 *)row_start(k, SLOT_OUT, row_of(0, query.token, query.head)))[own_four(i)] =
                scale_floats(sums[i].values,
                             final_factor(k, query.head, sums[i].largest, sums[i].total));
}

KERNEL(few_queries_64, 32 * FEW_QUERY_WARPS, 2) {
    attend_few<64>(k);
}
KERNEL(few_queries_128, 32 * FEW_QUERY_WARPS, 2) {
    attend_few<128>(k);
}
KERNEL(few_queries_256, 32 * FEW_QUERY_WARPS, 1) {
    attend_few<256>(k);
}
