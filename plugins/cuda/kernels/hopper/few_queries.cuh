/* Attention for up to eight query rows a group, which is bound by reading the cache. Tiles of keys
 * and of values take turns in a ring, and each tile passes through three steps:
 *
 *   scoring   a warp takes 16 keys, and a stretch of their values
 *   weighing  a warp takes a query, and carries its softmax from tile to tile
 *   summing   a warp takes all keys, and an eighth of their values
 *
 * So a warp's sums stay few, however wide the heads are. */

constexpr int PREFETCHED_ITEMS = 4, MOST_FEW_QUERY_STAGES = 6;

/* What one step hands to the next. The rows are padded against conflicts of banks. */
struct few_query_exchange {
    float scores[FEW_QUERIES][16 * FEW_QUERY_WARPS + 4];
    __half weights[FEW_QUERIES][16 * FEW_QUERY_WARPS + 8];
    float carried[FEW_QUERIES];
    uint64_t filled[MOST_FEW_QUERY_STAGES]; /* the ring's barriers */
};
static_assert(sizeof(few_query_exchange) == FEW_QUERY_EXCHANGE_BYTES, "the host knows its size");

/* With latent attention the values are the start of the keys, and only those are fetched. */
template <uint type, int key_size, int value_size> struct cache_ring {
    using tile = cache_tile<type, key_size>;
    static constexpr bool is_latent = key_size != value_size;
    static constexpr int keys = FEW_QUERY_KEYS(key_size), tile_items = is_latent ? 1 : 2;
    static constexpr uint stages = FEW_QUERY_STAGES(type, key_size);
    int first_key;
    uint fetched = 0;
    page_list pages;

    __device__ explicit cache_ring(int first)
        : first_key(first), pages{first + THREAD / TEAM * tile::piece_keys, keys} {
    }

    static __device__ few_query_exchange &exchange() {
        return *(few_query_exchange *)shared_memory;
    }

    static __device__ tile stage(uint item) {
        return {{(char *)(&exchange() + 1) + item % stages * FEW_QUERY_TILE_BYTES(type, key_size)}};
    }

    static __device__ tile await_item(uint item) {
        await_barrier(&exchange().filled[item % stages], item / stages & 1);
        return stage(item);
    }

    /* Earlier kernels may still be writing the newest rows, but L2 stays right. */
    __device__ void prefetch(context k, const attention_block &block) {
        const int item = lane_id() % PREFETCHED_ITEMS;
        const row_index at = pages.find(k, block, item / tile_items);
        const int count =
            min(tile::piece_keys, block.keys.end - pages.first - item / tile_items * keys);
        if (at.a >= 0 && lane_id() < PREFETCHED_ITEMS && count * tile::row_bytes >= 16)
            prefetch_weights(row_start(k, SLOT_KEYS + item % tile_items, at),
                             count * tile::row_bytes & ~15);
    }

    /* Into a stage that every warp has done with. */
    __device__ void fetch_next(context k, const attention_block &block) {
        const uint item = fetched++;
        const int offset = item / tile_items * keys;
        if (first_key + offset >= block.keys.end)
            return;

        const row_index at = pages.find(k, block, item / tile_items);
        const int position = pages.first + offset;
        const position_range wanted = {block.keys.start - position,
                                       at.a < 0 ? 0 : block.keys.end - position};
        stage(item).fetch(row_start(k, SLOT_KEYS + item % tile_items, at), wanted,
                          &exchange().filled[item % stages]);
    }
};

/* A warp's query, and its softmax so far. */
struct weighed_query {
    query_row query;
    float largest = LOWEST, total = 0;
};

template <int keys, typename Tile>
DEVICE void weigh_tile(context k, weighed_query &row, int first, few_query_exchange &exchange) {
    constexpr int own_keys = keys / TEAM;
    const int warp = THREAD / TEAM;
    float scores[own_keys] = {};
    UNROLLED (i, 16 * FEW_QUERY_WARPS / TEAM)
        scores[i % own_keys] += exchange.scores[warp][i * TEAM + lane_id()];

    float raised = row.largest;
    UNROLLED (i, own_keys) {
        const int position = first + Tile::key_of_row(i * TEAM + lane_id());
        const bool is_seen = position >= row.query.seen.start && position < row.query.seen.end;
        scores[i] = is_seen ? scaled_score(k, scores[i]) : -INFINITY;
        raised = fmaxf(raised, scores[i]);
    }

    raised = value_of_key(__reduce_max_sync(0xffffffff, key_of_value(raised)));
    const float carried = __expf(row.largest - raised);
    row.largest = raised;
    row.total *= carried;
    exchange.carried[warp] = carried;

    UNROLLED (i, own_keys) {
        const float weight = __expf(scores[i] - raised);
        row.total += weight;
        exchange.weights[warp][i * TEAM + lane_id()] = __float2half_rn(weight);
    }
}

template <int keys, int parts, typename Tile>
DEVICE void sum_tile(Tile tile, int first_value, const few_query_exchange &exchange,
                     float (&sums)[parts][4]) {
    UNROLLED (i, 4 * parts)
        sums[i / 4][i % 4] *= exchange.carried[lane_id() % 4 * 2 + i % 2];

    UNROLLED (step, keys / 16) {
        const uint *weights = (const uint *)&exchange.weights[lane_id() / 4][16 * step];
        UNROLLED (part, parts)
            multiply_tiles(sums[part], tile.values(16 * step, first_value + 16 * part),
                           weights[lane_id() % 4], weights[4 + lane_id() % 4]);
    }
}

/* Stores a warp's query: as a result, or as a slice. If no other kernel is to join the slices, the
 * last group of a head to finish does. */
template <int size>
DEVICE void finish_query(context k, const attention_block &block, const weighed_query &row,
                         const float4 *values) {
    constexpr int fours = (size / 4 + TEAM - 1) / TEAM;
    auto own_four = [&](int i) { return (i * TEAM + lane_id()) % (size / 4); };
    const query_row &query = row.query;
    const float total = fold_lanes<1, 5>(FOLD_SUM, row.total);
    running_sum sums[fours];
    UNROLLED (i, fours)
        sums[i] = {values[own_four(i)], row.largest, total};

    if (k.queries.is_merged_later || block.busy_splits > 1) {
        float *slice = (float *)partial_at(k, query.token, query.head, block.split, 0);
        if (query.is_written) {
            UNROLLED (i, fours)
                ((float4 *)slice)[own_four(i)] = sums[i].values;
            *(float2 *)(slice + size) = {row.largest, total};
        }

        if (k.queries.is_merged_later ||
            !arrives_last(k, GROUP / NODE.attention.splits, block.busy_splits))
            return;
        UNROLLED (i, fours)
            if (query.is_written)
                sums[i] = join_slices(k, partial_at(k, query.token, query.head, 0, 0), own_four(i),
                                      0, block.busy_splits);
    }

    UNROLLED (i, fours)
        if (query.is_written)
            ((float4 *)row_start(k, SLOT_OUT, row_of(0, query.token, query.head)))[own_four(i)] =
                scale_floats(sums[i].values,
                             final_factor(k, query.head, sums[i].largest, sums[i].total));
}

template <uint type, int key_size, int value_size> DEVICE void attend_few(context k) {
    using ring_type = cache_ring<type, key_size, value_size>;
    constexpr int keys = ring_type::keys, stages = ring_type::stages;
    constexpr float factor = ring_type::tile::factor;
    const int warp = THREAD / TEAM;
    few_query_exchange &exchange = ring_type::exchange();
    if (THREAD < stages)
        create_barrier(&exchange.filled[THREAD], FEW_QUERY_WARPS);
    show_to_copy_engine();
    __syncthreads();

    const bool waits_first = !are_settled(k, 1U << SLOT_SEQUENCES);
    if (waits_first)
        wait_for_earlier_kernels();
    const attention_block block = locate_attention(k, FEW_QUERIES, keys, 0);
    const bool is_idle = block.split >= block.busy_splits && !k.queries.is_merged_later;
    if (is_idle || block.first_row == block.end_row)
        return;

    /* So that no piece lies in two pages. */
    ring_type ring(block.keys.start & ~15);
    ring.prefetch(k, block);
    weighed_query row = {locate_query(k, block, warp)};
    row.query.seen.start = max(row.query.seen.start, block.keys.start);
    const query_row scored = locate_query(k, block, lane_id() / 4);
    if (!waits_first)
        wait_for_earlier_kernels();

    constexpr int stretch = key_size * keys / (16 * FEW_QUERY_WARPS);
    const int own_key = warp % (keys / 16) * 16, first_scored = warp / (keys / 16) * stretch;
    float4 unrounded[stretch / 16];
    load_query(k, scored, first_scored, unrounded);
    ROLLED
        for (int i = 0; i < stages; i++)
            ring.fetch_next(k, block);

    uint2 query[stretch / 16];
    const float own_scale = round_query(unrounded, query) * factor;
    float scales[2];
    UNROLLED (i, 2)
        scales[i] = __shfl_sync(0xffffffff, own_scale, 4 * (lane_id() % 4 * 2 + i));

    /* Of the narrowest heads, two warps sum the same values. */
    constexpr int parts = (value_size + 127) / 128;
    const int first_value = warp * 16 * parts % value_size;
    float sums[parts][4] = {};
    ROLLED
        for (int first = ring.first_key, item = 0; first < block.keys.end; first += keys) {
            float scores[4] = {};
            ring.await_item(item).score(own_key, first_scored, query, scores);
            UNROLLED (i, 4)
                exchange.scores[lane_id() % 4 * 2 + i % 2][16 * warp + lane_id() / 4 + i / 2 * 8] =
                    scores[i] * scales[i % 2];
            __syncthreads();

            /* Every warp has now done with the tile before, too. */
            if (item > 0)
                ring.fetch_next(k, block);
            if (!ring.is_latent) {
                ring.fetch_next(k, block);
                item++;
            }
            weigh_tile<keys, typename ring_type::tile>(k, row, first, exchange);
            __syncthreads();

            sum_tile<keys>(ring.await_item(item++), first_value, exchange, sums);
        }

    /* Through the ring, so that each warp gets its own query's values. */
    auto *const results = (float(*)[value_size + 4])(&exchange + 1);
    __syncthreads();
    UNROLLED (i, 4 * parts)
        results[lane_id() % 4 * 2 + i % 2]
               [first_value + i / 4 * 16 + ring_type::tile::own_value(i / 2 % 2)] =
                   sums[i / 4][i % 4] * factor;
    __syncthreads();
    finish_query<value_size>(k, block, row, (const float4 *)results[warp]);
}

#define FEW_QUERY_KERNEL(type, key_size, value_size)                                               \
    KERNEL(few_queries_##type##_##key_size, TEAM *FEW_QUERY_WARPS, 2) {                            \
        attend_few<BP_TYPE_##type, key_size, value_size>(k);                                       \
    }
FEW_QUERY_BUILDS(FEW_QUERY_KERNEL)
