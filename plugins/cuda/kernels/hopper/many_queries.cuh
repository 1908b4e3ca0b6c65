/* Flash attention on wgmma, over an f16 cache. Two warpgroups attend, while a third fills a ring
 * with tiles of keys and of values. Each of the two has 64 query rows of its own. But registers
 * hold only 256 values of a row, so with wider heads both take the same rows, and half of the
 * values.
 *
 * Queries and tiles lie in panels of 64 values, as describe_panel says. The softmax is flash.cuh's.
 */

constexpr int ATTENDING_THREADS = 2 * WARPGROUP;

template <int key_size, int value_size> struct attention_memory {
    static constexpr int rows = MANY_QUERY_ROWS(value_size), keys = MANY_QUERY_KEYS(key_size);
    static constexpr int stages = MANY_QUERY_STAGES(value_size);

    static __device__ char *queries() {
        return (char *)shared_memory;
    }
    static __device__ char *stage(uint item) {
        return queries() + 2 * key_size * (rows + item % stages * keys);
    }
    static __device__ uint64_t *filled(uint item) {
        return (uint64_t *)(queries() + 2 * key_size * (rows + stages * keys)) + item % stages;
    }
    static __device__ uint64_t *emptied(uint item) {
        return filled(item) + stages;
    }

    static __device__ void await_item(uint item) {
        await_barrier(filled(item), item / stages & 1);
        show_to_copy_engine();
    }
    static __device__ void release_item(uint item) {
        if (lane_id() == 0)
            arrive(emptied(item));
    }
};

DEVICE char *quad_in_panels(char *panels, int rows, int row, int quad) {
    return panels + (quad / 8 * rows + row) * PANEL_BYTES + (quad % 8 ^ row % 8) * 16;
}

/* The third warpgroup -------------------------------------------------------------------------- */

/* Eight threads take a row. Rows outside the slice become zeros, and so does whatever a build has
 * room for beyond a head's size. */
template <int keys, int size>
DEVICE void fetch_tile(context k, const attention_block &block, page_list &pages, int slot,
                       int first, char *tile) {
    const int own_row = THREAD % WARPGROUP / 8, own_quad = THREAD % 8;
    UNROLLED (run, keys / MANY_QUERY_RUN) {
        const int start = first + run * MANY_QUERY_RUN;
        const row_index at = pages.find(k, block, UINT(start - pages.first) / MANY_QUERY_RUN);
        place source = row_start(k, slot, row_of(at.a, at.b, at.c + own_row)) + 16 * own_quad;
        char *const target = quad_in_panels(tile, keys, run * MANY_QUERY_RUN + own_row, own_quad);

        UNROLLED (i, MANY_QUERY_RUN / 16) {
            const int position = start + 16 * i + own_row;
            const bool is_wanted =
                at.a >= 0 && position >= block.keys.start && position < block.keys.end;
            const int values_left = is_wanted ? SIZE(slot, 3) - 8 * own_quad : 0;
            UNROLLED (panel, size / 64)
                start_copy(target + (panel * keys + 16 * i) * PANEL_BYTES,
                           source + panel * PANEL_BYTES, 64 * panel < values_left);
            source += times(16, OPERAND(slot).stride[2]);
        }
    }
}

template <typename Memory, int key_size, int value_size>
DEVICE void fill_ring(context k, const attention_block &block, int first_key) {
    page_list pages = {first_key, MANY_QUERY_RUN};
    uint item = 0;
    auto fetch = [&](auto fetch_into) {
        if (item >= Memory::stages)
            await_barrier(Memory::emptied(item), (item / Memory::stages - 1) & 1);
        fetch_into(Memory::stage(item));
        arrive_after_copies(Memory::filled(item++));
    };

    ROLLED
        for (int first = first_key; first < block.keys.end; first += Memory::keys) {
            fetch([&](char *tile) {
                fetch_tile<Memory::keys, key_size>(k, block, pages, SLOT_KEYS, first, tile);
            });
            if (!k.queries.values_are_keys)
                fetch([&](char *tile) {
                    fetch_tile<Memory::keys, value_size>(k, block, pages, SLOT_VALUES, first, tile);
                });
        }
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* The two that attend -------------------------------------------------------------------------- */

/* Four lanes put a query into its panels, as f16. Returns its f16_row_scale. */
template <int size>
DEVICE float stage_query(context k, const query_row &query, char *panels, int rows, int row) {
    const float4 *start =
        (const float4 *)row_start(k, SLOT_QUERIES, row_of(0, query.token, query.head));
    float4 values[size / 16];
    UNROLLED (i, size / 16) {
        const int four = i / 2 * 8 + lane_id() % 4 * 2 + i % 2;
        values[i] = 4 * four < SIZE(SLOT_QUERIES, 3) ? start[four] : float4{};
    }

    const float scale = scale_query(values);
    UNROLLED (i, size / 32) {
        const float4 near = values[2 * i], far = values[2 * i + 1];
        *(uint4 *)quad_in_panels(panels, rows, row, 4 * i + lane_id() % 4) = {
            pack_halves(near.x, near.y), pack_halves(near.z, near.w), pack_halves(far.x, far.y),
            pack_halves(far.z, far.w)};
    }
    return scale;
}

template <int size, int rows, int tiles>
DEVICE void score_tile(const char *queries, const char *keys, float (&scores)[tiles][4]) {
    const uint64_t a = describe_panel(queries), b = describe_panel(keys);
    open_products();
    UNROLLED (step, size / 16) {
        /* Descriptors count in quads. */
        const int panel = step / 4 * PANEL_BYTES / 16, within = step % 4 * 2;
        start_shared_product(scores, a + panel * rows + within, b + panel * 8 * tiles + within,
                             step > 0);
    }
    close_products();
    await_products<0>();
    claim_sums(scores);
}

template <int key_tiles, int value_tiles>
DEVICE void add_tile_values(const float (&weights)[key_tiles][4], const char *values,
                            float (&sums)[value_tiles][4]) {
    uint4 packed[key_tiles / 2];
    UNROLLED (step, key_tiles / 2) {
        packed[step] = pack_weights(weights, step);
        claim_operand(packed[step]);
    }
    claim_sums(sums);

    const uint64_t b = describe_panel(values, 8 * key_tiles * PANEL_BYTES);
    open_products();
    UNROLLED (step, key_tiles / 2)
        start_product<true>(sums, packed[step], b + 16 * step * (PANEL_BYTES / 16));
    close_products();
    await_products<0>();
    claim_sums(sums);
}

template <typename Memory, int key_size, int value_size>
DEVICE void attend_in_warpgroup(context k, const attention_block &block, int first_key) {
    constexpr bool shares_rows = Memory::rows == 64;
    constexpr int own_values = shares_rows ? value_size / 2 : value_size;
    const int warpgroup = __shfl_sync(0xffffffff, THREAD / WARPGROUP, 0);
    const int first_row = shares_rows ? 0 : 64 * warpgroup;
    const int first_value = shares_rows ? warpgroup * own_values : 0;

    flash_row rows[2];
    UNROLLED (lower, 2) {
        const int row = first_row + THREAD % WARPGROUP / TEAM * 16 + lane_id() / 4 + 8 * lower;
        query_row &query = rows[lower].query;
        query = locate_query(k, block, row);
        query.seen.start = max(query.seen.start, block.keys.start);
        rows[lower].scale = stage_query<key_size>(k, query, Memory::queries(), Memory::rows, row);
    }
    show_to_copy_engine();
    asm volatile("bar.sync 1, %0;" ::"n"(ATTENDING_THREADS) : "memory");

    float sums[own_values / 8][4] = {};
    uint item = 0;
    ROLLED
        for (int first = first_key; first < block.keys.end; first += Memory::keys) {
            float scores[Memory::keys / 8][4];
            Memory::await_item(item);
            score_tile<key_size, Memory::rows>(Memory::queries() + first_row * PANEL_BYTES,
                                               Memory::stage(item), scores);
            if (!k.queries.values_are_keys)
                Memory::release_item(item++);

            UNROLLED (lower, 2)
                weigh_scores(k, rows[lower], rows[lower].scale, lower, first, scores, sums);

            Memory::await_item(item);
            add_tile_values(scores, Memory::stage(item) + 2 * first_value * Memory::keys, sums);
            Memory::release_item(item++);
        }

    UNROLLED (lower, 2)
        write_row(k, rows[lower], lower, block.split, first_value, 1, sums);
}

template <int key_size, int value_size> DEVICE void attend_many(context k) {
    using memory = attention_memory<key_size, value_size>;
    if (THREAD < memory::stages) {
        create_barrier(memory::filled(THREAD), WARPGROUP);
        create_barrier(memory::emptied(THREAD), ATTENDING_THREADS / TEAM);
    }
    __syncthreads();

    wait_for_earlier_kernels();
    const attention_block block = locate_attention(k, memory::rows, memory::keys, 0);
    if (block.first_row == block.end_row)
        return;

    /* So that no run of keys lies in two pages. */
    const int first_key = block.keys.start & -MANY_QUERY_RUN;
    if (THREAD >= ATTENDING_THREADS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
        fill_ring<memory, key_size, value_size>(k, block, first_key);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
        attend_in_warpgroup<memory, key_size, value_size>(k, block, first_key);
    }
}

#define MANY_QUERY_KERNEL(type, key_size, value_size)                                              \
    KERNEL(many_queries_##type##_##key_size, MANY_QUERY_THREADS, 1) {                              \
        attend_many<key_size, value_size>(k);                                                      \
    }
MANY_QUERY_BUILDS(MANY_QUERY_KERNEL)
