/* Tiles of the KV cache in shared memory, for few_queries.cuh. The copy engine brings a tile in
 * eight pieces, one for each warp: a few keys that lie together in a page. The tensor cores take it
 * as their first operand, 16 keys by 16 values at a time.
 *
 * Pieces lie an odd number of quads apart, and a tile's rows come from each in turn. So any eight
 * neighbouring rows meet no bank twice. */

/* So that no copy waits for its page to be looked up, a warp's lanes hold the pages of its next
 * pieces, which lie `step` positions apart. */
struct page_list {
    int first, step;
    int listed = -1; /* the number of the pieces that the lanes hold, over TEAM */
    row_index own;

    /* `a` is -1 for a piece that has no page, or starts past the block's slice. */
    __device__ row_index find(context k, const attention_block &block, uint piece) {
        if (INT(piece / TEAM) != listed) {
            listed = piece / TEAM;
            own = cache_row(k, block, first + (listed * TEAM + lane_id()) * step);
        }
        return row_of(__shfl_sync(0xffffffff, own.a, piece), block.cache_head,
                      __shfl_sync(0xffffffff, own.c, piece));
    }
};

template <uint type, int size> struct cache_rows {
    static constexpr int row_bytes = FEW_QUERY_ROW_BYTES(type, size);
    static constexpr int piece_keys = FEW_QUERY_KEYS(size) / FEW_QUERY_WARPS;
    static constexpr int piece_bytes = FEW_QUERY_TILE_BYTES(type, size) / FEW_QUERY_WARPS;
    char *start;

    __device__ char *row(int index) const {
        return start + index % FEW_QUERY_WARPS * piece_bytes + index / FEW_QUERY_WARPS * row_bytes;
    }

    /* Counting from the tile's first key. */
    static __device__ int key_of_row(int index) {
        return index % FEW_QUERY_WARPS * piece_keys + index / FEW_QUERY_WARPS;
    }

    /* The whole warp calls this for its piece. Keys outside `wanted` become zeros, as the cache may
     * hold anything there. `wanted` counts from the piece's first key. */
    __device__ void fetch(const char *source, position_range wanted, uint64_t *barrier) const {
        char *const target = row(THREAD / TEAM);
        const int first = min(max(wanted.start, 0), piece_keys) * row_bytes;
        const int end = max(min(wanted.end, piece_keys) * row_bytes, first);

        /* The copy engine takes only whole quads, and rows of q8_0 aren't. */
        const int copy_first = (first + 15) & ~15, copy_bytes = max((end & ~15) - copy_first, 0);
        if (end - first < piece_keys * row_bytes) {
            PARTLY_UNROLLED
                for (int at = 16 * lane_id(); at < piece_keys * row_bytes; at += 16 * TEAM)
                    if (at < copy_first || at >= copy_first + copy_bytes)
                        *(uint4 *)(target + at) = {};
            __syncwarp();

            /* The wanted words around those quads. */
            const int at =
                lane_id() < 4 ? first + 4 * lane_id() : (end & ~15) + 4 * (lane_id() - 4);
            if (row_bytes % 16 != 0 && at >= first && at < end &&
                (lane_id() >= 4 || at < copy_first))
                store_word(target + at, load_word(source + at));
            show_to_copy_engine();
            __syncwarp();
        }

        if (lane_id() == 0)
            arrive_expecting(barrier, copy_bytes);
        if (lane_id() == 0 && copy_bytes)
            start_bulk_copy(target + copy_first, source + copy_first, copy_bytes, barrier, false);
    }
};

template <uint type, int size> struct cache_tile;

template <int size> struct cache_tile<BP_TYPE_F16, size> : cache_rows<BP_TYPE_F16, size> {
    static constexpr float factor = 1; /* from the tile's values to the cache's */

    /* Adds the scores of 16 keys, for some values from `first` on. */
    template <int parts>
    __device__ void score(int key, int first, const uint2 (&query)[parts], float (&sums)[4]) const {
        const char *own = this->row(key + lane_id() % 16) + 2 * first + lane_id() / 16 * 16;
        float odd_sums[4] = {};
        UNROLLED (part, parts)
            multiply_tiles(part % 2 ? odd_sums : sums, load_tiles(own + 32 * part), query[part].x,
                           query[part].y);
        UNROLLED (i, 4)
            sums[i] += odd_sums[i];
    }

    /* 16 values of 16 keys, transposed. */
    __device__ uint4 values(int key, int first) const {
        const char *own = this->row(lane_id() % 8 + lane_id() / 16 * 8) + lane_id() / 8 % 2 * 16;
        return load_tiles<true>(own + key / 8 * this->row_bytes + 2 * first);
    }

    /* Which of those 16 a lane gets the sums of: its upper row's, or its lower one's. */
    static __device__ int own_value(int lower) {
        return lane_id() / 4 + 8 * lower;
    }
};

/* Rows lie as in the cache, so a pair of codes is aligned only to itself. */
template <int size> struct cache_tile<BP_TYPE_Q8_0, size> : cache_rows<BP_TYPE_Q8_0, size> {
    static constexpr float factor = CODE_DIVISOR;

    /* `key` is a multiple of eight, so that most of the address is a constant. */
    __device__ const char *block_of(int key, int own_key, int value) const {
        return this->row(own_key) + key / 8 * this->row_bytes +
               value / 32 * block_bytes(BP_TYPE_Q8_0);
    }

    /* Rounding the keys would show in the softmax, so their scales come after the products. */
    template <int parts>
    __device__ void score(int key, int first, const uint2 (&query)[parts], float (&sums)[4]) const {
        UNROLLED (i, parts / 2) {
            auto block = [&](int lower) {
                return block_of(key + 8 * lower, lane_id() / 4, first + 32 * i);
            };
            float products[4] = {};
            UNROLLED (half, 2) {
                auto two = [&](int lower, int far) {
                    const int offset = 2 + 16 * half + 8 * far + lane_id() % 4 * 2;
                    return shrink_codes(load_half(block(lower) + offset), 0x4140);
                };
                multiply_tiles(products, {two(0, 0), two(1, 0), two(0, 1), two(1, 1)},
                               query[2 * i + half].x, query[2 * i + half].y);
            }

            UNROLLED (j, 4)
                sums[j] += products[j] * f16_to_float(load_half(block(j / 2)));
        }
    }

    __device__ uint4 values(int key, int first) const {
        uint words[4];
        UNROLLED (far, 2) {
            const char *even = block_of(key + 8 * far, lane_id() % 4 * 2, first);
            const char *odd = block_of(key + 8 * far, lane_id() % 4 * 2 + 1, first);
            const int offset = 2 + first % 32 + own_value(0);
            const uint codes =
                __byte_perm(load_half(even + offset), load_half(odd + offset), 0x5410);
            const uint scales = __byte_perm(load_half(even), load_half(odd), 0x5410);
            words[2 * far] = multiply_halves(shrink_codes(codes, 0x4240), scales);
            words[2 * far + 1] = multiply_halves(shrink_codes(codes, 0x4341), scales);
        }
        return {words[0], words[1], words[2], words[3]};
    }

    static __device__ int own_value(int lower) {
        return lane_id() / 4 * 2 + lower;
    }
};
