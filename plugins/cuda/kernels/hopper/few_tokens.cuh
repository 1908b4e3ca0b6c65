/* Products of a few tokens, on the tensor cores for 8-bit integers. The weights are multiplied as
 * the codes that they are, and scaled afterwards.
 *
 * Each warp keeps one chunk of the activations in registers, and the warps of a crew together have
 * a slab: all of a row, or an equal share of a long one. In each pass a crew takes a block of eight
 * pairs of rows, whose slabs the copy engine brings into a ring. Nothing is loaded through L1
 * meanwhile, since it answers in order, and would keep a warp waiting behind the weights. */

/* Shared memory has each warp's sums for two passes, the totals of all passes, the tokens' factors
 * from the norm, the barriers and the ring. */
template <int tiles> DEVICE float *pass_sums(int item, int warp) {
    return (float *)shared_memory + (2 * warp + (item & 1)) * 128 * tiles;
}

template <int tiles> DEVICE float *block_totals(context k, int block) {
    return (float *)((char *)shared_memory + k.few_tokens.totals_start) + block * 128 * tiles;
}

DEVICE uint64_t *stage_barrier(context k, int stage) {
    return (uint64_t *)((char *)shared_memory + k.few_tokens.ring_start) - 1 - stage;
}

template <int tiles> DEVICE float *norm_factors(context k) {
    return block_totals<tiles>(k, k.few_tokens.pairs / 8);
}

/* The ring ------------------------------------------------------------------------------------- */

/* What a group works on. An item is one pass over one slab. */
struct few_token_group {
    token_tile tile;
    pair_place at;
    int passes;
    int row_bytes, stages; /* of the ring, for its type */
};

DEVICE int chunk_payload_bytes(uint type) {
    return (8 >> log2_groups(type)) * payload_bytes(type);
}

DEVICE int chunk_tail_bytes(uint type) {
    return (8 >> log2_groups(type)) * tail_bytes(type);
}

/* A slab in the ring. Its tails may begin within a quad, and rows lie an odd number of quads apart,
 * so that ldmatrix meets no bank twice. */
DEVICE int few_token_row_bytes(uint type, int chunks) {
    int tail_quads = tail_bytes(type) ? (chunks * chunk_tail_bytes(type) + 29) / 16 : 0;
    return 16 * ((chunks * chunk_payload_bytes(type) / 16 + tail_quads) | 1);
}

/* A block's rows are the first of each pair, and then the second. */
DEVICE char *ring_row(context k, const few_token_group &group, int stage, int row) {
    return (char *)shared_memory + k.few_tokens.ring_start +
           (stage * 16 * k.few_tokens.crews + row) * group.row_bytes;
}

/* A lane fetches a row's payloads, and the quads that hold its tails. A warp's lanes do so in turn,
 * so several warps share the work: the last ones, as the first add up the sums. */
template <uint type>
DEVICE void fetch_rows(context k, const few_token_group &group, int slab, int pass, int stage) {
    const few_token_shape &shape = k.few_tokens;
    const int row = lane_id() * FETCHING_WARPS + (THREADS - 1 - THREAD) / TEAM;
    if (row >= 16 * shape.crews || slab >= shape.slabs)
        return;

    const int pair = (pass * shape.crews + row / 16) * 8 + row % 8;
    const place source = tile_row(k, group.tile, group.at, pair, row / 8 % 2);
    const int first = slab * shape.crew_warps, end = min(first + shape.crew_warps, shape.chunks);
    const int payloads = (end - first) * chunk_payload_bytes(type);
    const int first_tail = first * chunk_tail_bytes(type) & ~15;
    const int tails = ((end * chunk_tail_bytes(type) + 15) & ~15) - first_tail;

    char *const target = ring_row(k, group, stage, row);
    uint64_t *const barrier = stage_barrier(k, stage);
    const bool is_read_once = PRODUCT.token_tiles == 1 || PRODUCT.experts;
    arrive_expecting(barrier, payloads + tails);
    start_bulk_copy(target, source + first * chunk_payload_bytes(type), payloads, barrier,
                    is_read_once);
    if (tail_bytes(type))
        start_bulk_copy(target + shape.crew_warps * chunk_payload_bytes(type),
                        source + shape.chunks * chunk_payload_bytes(type) + first_tail, tails,
                        barrier, is_read_once);
}

/* The next item to fetch. */
struct ring_cursor {
    int slab, pass;
};

template <uint type>
DEVICE void fetch_next(context k, const few_token_group &group, ring_cursor &next, int stage) {
    if (THREAD < THREADS - FETCHING_WARPS * TEAM)
        return;

    fetch_rows<type>(k, group, next.slab, next.pass, stage);
    if (++next.pass == group.passes)
        next = {next.slab + 1, 0};
}

/* A chunk -------------------------------------------------------------------------------------- */

/* A lane's share of a chunk of eight tokens: the codes and sums of token lane / 4, and the scales
 * of the two tokens that it gets the results of. */
struct coded_chunk {
    uint4 codes[4];
    float4 scales[2][2];
    float2 sums;
};

DEVICE coded_chunk load_chunk(context k, token_tile tile, int first_token, int chunk) {
    auto chunk_of = [&](int token) {
        const int row = tile_token(k, tile, first_token + token) / PRODUCT.outputs_per_input;
        return locate_coded(k, SLOT_X, row, chunk);
    };

    coded_chunk x;
    const coded_place own = chunk_of(lane_id() / 4);
    UNROLLED (i, 4)
        x.codes[i] = load_quad(own.codes(i, lane_id() % 4));
    x.sums = *(const float2 *)(own.sums() + lane_id() % 4 * 8);

    UNROLLED (token, 2) {
        const float4 *scales = (const float4 *)chunk_of(lane_id() % 4 * 2 + token).scales();
        UNROLLED (i, 2)
            x.scales[token][i] = scales[i];
    }
    return x;
}

DEVICE block_header read_header(uint type, block_place chunk, int group) {
    block_header header =
        load_tail(type, chunk.tail + (group >> log2_groups(type)) * tail_bytes(type));
    if (has_scale_quad(type)) {
        const uint4 scales = load_quad(chunk.payload + scale_quad_position(type));
        UNROLLED (i, 4)
            header.scales[i] = word_of(scales, i);
    }
    return header;
}

/* A group of a block's 16 rows, as signed bytes in the order of multiply_codes. */
DEVICE uint4 signed_codes(uint type, const block_header *headers, int group, uint4 low,
                          uint4 high) {
    uint words[4];
    UNROLLED (i, 4) {
        const uint codes = codes_of(type, headers[i % 2], group, i / 2 * 4 + lane_id() % 4,
                                    word_of(low, i), word_of(high, i));
        words[i] = centre_codes(type, codes);
    }
    return {words[0], words[1], words[2], words[3]};
}

/* The bits of two neighbouring groups of a block. `row` is the one that this lane names. */
DEVICE void read_codes(uint type, const char *row, int first_group, uint4 (&low)[2], uint4 &high) {
    const int mask = (1 << log2_groups(type)) - 1;
    auto position = [&](int group) {
        return (group >> log2_groups(type)) * payload_bytes(type) +
               low_position(type, group & mask);
    };

    low[0] = low[1] = load_tiles(row + position(first_group));
    if (low_words(type) == 4) {
        low[1] = {low[0].z, low[0].w, low[0].z, low[0].w};
        low[0] = {low[0].x, low[0].y, low[0].x, low[0].y};
    } else if (position(first_group + 1) != position(first_group)) {
        low[1] = load_tiles(row + position(first_group + 1));
    }
    high = has_high_words(type) ? load_tiles(row + high_position(type, first_group)) : uint4{};
}

DEVICE void add_scaled_codes(float (&sums)[4], float4 shifted, const float (&weight_scales)[2],
                             const coded_chunk &x, int group) {
    UNROLLED (token, 2) {
        const float scale = pick_float(x.scales[token][group / 4], group % 4);

        /* There are no registers to keep these in from pass to pass. */
        float excess;
        asm volatile("mul.f32 %0, %1, %2;" : "=f"(excess) : "f"(scale), "f"(-WHOLE_FLOAT));
        UNROLLED (row, 2) {
            const float product = fmaf(pick_float(shifted, 2 * row + token), scale, excess);
            sums[2 * row + token] = fmaf(product, weight_scales[row], sums[2 * row + token]);
        }
    }
}

template <uint type, int tiles>
DEVICE void multiply_group(const block_header *headers, int group, uint4 codes,
                           const coded_chunk (&x)[tiles], float (&sums)[tiles][4]) {
    const int in_block = group & ((1 << log2_groups(type)) - 1);
    UNROLLED (half, scales_halves(type) ? 2 : 1) {
        float scales[2];
        UNROLLED (i, 2)
            scales[i] = scale_of(type, headers[i], scale_unit(type, headers[i]), in_block, half);

        UNROLLED (tile, tiles) {
            const uint near = word_of(x[tile].codes[group / 2], group % 2 * 2);
            const uint far = word_of(x[tile].codes[group / 2], group % 2 * 2 + 1);
            const uint start = float_bits(WHOLE_FLOAT);

            uint4 shifted;
            if (!scales_halves(type))
                shifted = multiply_codes(codes, near, far, start);
            else if (half == 0)
                shifted = multiply_half_codes(codes.x, codes.y, near, start);
            else
                shifted = multiply_half_codes(codes.z, codes.w, far, start);
            add_scaled_codes(sums[tile], quad_floats(shifted), scales, x[tile], group);
        }
    }
}

/* `chunk` is in the block's first row. A lane gets the sums of rows lane / 4 and eight on. */
template <uint type, int tiles>
DEVICE void multiply_chunk(block_place chunk, int row_bytes, const coded_chunk (&x)[tiles],
                           float (&sums)[tiles][4]) {
    const int mask = (1 << log2_groups(type)) - 1;
    const char *named_row = chunk.payload + lane_id() % 16 * row_bytes + lane_id() / 16 * 16;
    block_header headers[2];
    uint4 low[2], high;

    UNROLLED (group, 8) {
        if (group % 2 == 0)
            read_codes(type, named_row, group, low, high);
        UNROLLED (i, (group & mask) == 0 ? 2 : 0) {
            const int offset = (8 * i + lane_id() / 4) * row_bytes;
            headers[i] = read_header(type, {chunk.payload + offset, chunk.tail + offset}, group);
        }

        const uint4 codes = signed_codes(type, headers, group & mask, low[group % 2], high);
        multiply_group<type>(headers, group, codes, x, sums);
    }

    /* The eight groups' minimums, times the tokens' sums, are a small product of their own. */
    if (has_minimum(type)) {
        float minimums[4];
        UNROLLED (i, 4)
            minimums[i] = -minimum_of(type, headers[i % 2], i / 2 * 4 + lane_id() % 4, 0);
        UNROLLED (tile, tiles)
            multiply_float_tiles(sums[tile], minimums, x[tile].sums);
    }
}

DEVICE float coded_norm_factor(context k, int token) {
    if (!PRODUCT.is_normed)
        return 1;

    const float *squares = coded_squares(k, SLOT_X, token / PRODUCT.outputs_per_input);
    float sum = 0;
    PARTLY_UNROLLED
        for (int i = 0; i < k.few_tokens.stretches; i++)
            sum += squares[i];
    return rsqrtf(__fdividef(sum, FLOAT(PRODUCT.columns)) + PRODUCT.epsilon);
}

/* The passes ----------------------------------------------------------------------------------- */

/* Adds each crew's sums to its block's totals. Each total has the same thread in every slab. */
template <int tiles> DEVICE void add_up_pass(context k, int item, int slab, int pass) {
    const few_token_shape &shape = k.few_tokens;
    constexpr int values = 128 * tiles;
    ROLLED
        for (int i = THREAD; i < shape.crews * values; i += THREADS) {
            const float *sums =
                pass_sums<tiles>(item, UINT(i) / values * shape.crew_warps) + UINT(i) % values;
            float &total = block_totals<tiles>(k, pass * shape.crews)[i];

            float sum = slab ? total : 0;
            ROLLED
                for (int first = 0; first < shape.crew_warps; first += 8)
                    UNROLLED (warp, 8)
                        sum +=
                            first + warp < shape.crew_warps ? sums[2 * (first + warp) * values] : 0;
            total = sum;
        }
}

template <uint type, int tiles>
DEVICE void run_passes(context k, few_token_group group, bool has_waited) {
    const few_token_shape &shape = k.few_tokens;
    group.row_bytes = few_token_row_bytes(type, shape.crew_warps);
    group.stages = min(shape.ring_bytes / (16 * shape.crews * group.row_bytes), FEW_TOKEN_STAGES);

    ring_cursor next = {};
    ROLLED
        for (int stage = 0; stage < group.stages; stage++)
            fetch_next<type>(k, group, next, stage);
    if (!has_waited)
        wait_for_earlier_kernels();
    if (THREAD < 8 * tiles)
        norm_factors<tiles>(k)[THREAD] = coded_norm_factor(k, tile_token(k, group.tile, THREAD));

    const int warp = __shfl_sync(0xffffffff, THREAD / TEAM, 0);
    const int crew = warp / shape.crew_warps, in_crew = warp % shape.crew_warps;
    int item = 0, stage = 0, parity = 0;
    ROLLED
        for (int slab = 0; slab < shape.slabs; slab++) {
            const int chunk = slab * shape.crew_warps + in_crew;
            const int tail_start = shape.crew_warps * chunk_payload_bytes(type) +
                                   (slab * shape.crew_warps * chunk_tail_bytes(type) & 15) +
                                   in_crew * chunk_tail_bytes(type);
            coded_chunk x[tiles];
            UNROLLED (tile, tiles)
                x[tile] = load_chunk(k, group.tile, 8 * tile, min(chunk, shape.chunks - 1));

            ROLLED
                for (int pass = 0; pass < group.passes; pass++, item++) {
                    float sums[tiles][4] = {};
                    char *const block = ring_row(k, group, stage, 16 * crew);
                    await_barrier(stage_barrier(k, stage), parity);
                    if (chunk < shape.chunks)
                        multiply_chunk<type>(
                            {block + in_crew * chunk_payload_bytes(type), block + tail_start},
                            group.row_bytes, x, sums);

                    UNROLLED (tile, tiles)
                        ((float4 *)pass_sums<tiles>(item, warp))[tile * TEAM + lane_id()] = {
                            sums[tile][0], sums[tile][2], sums[tile][1], sums[tile][3]};
                    __syncthreads();
                    fetch_next<type>(k, group, next, stage);
                    add_up_pass<tiles>(k, item, slab, pass);

                    if (++stage == group.stages) {
                        stage = 0;
                        parity ^= 1;
                    }
                }
        }
}

/* Finishing ------------------------------------------------------------------------------------ */

/* The totals lie as the lanes held them: by eight tokens, then by pair, then by token. */
template <int tiles>
DEVICE void finish_few_tokens(context k, token_tile tile, pair_place at, int pairs) {
    ROLLED
        for (int first = 0; first < pairs; first += FEW_TOKEN_PAIRS) {
            auto result_at = [&](int token, int pair) {
                const float2 *totals = (const float2 *)block_totals<tiles>(k, (first + pair) / 8);
                const float2 total = totals[token / 8 * 64 + pair % 8 * 8 + token % 8];
                const float factor = norm_factors<tiles>(k)[token];
                return float2{total.x * factor, total.y * factor};
            };

            /* A thread keeps to one pair, and finishes its tokens together. */
            const int count = min(pairs - first, FEW_TOKEN_PAIRS);
            const int threads = THREADS / count * count;
            if (THREAD < threads)
                finish_tile(k, tile, -1, {at.branch, at.pair + first}, count, threads, result_at);
        }
}

template <int tiles, int set> DEVICE void few_tokens(context k) {
    const few_token_shape &shape = k.few_tokens;
    few_token_group group = {.at = locate_tile_pairs(k, GROUP, shape.pairs)};
    const int branch = group.at.branch;
    const int pairs = min(shape.pairs, BRANCH(branch).pairs - group.at.pair);
    group.passes = ceil_div(pairs, 8 * shape.crews);

    /* The ring fills while earlier kernels run, unless those still choose the experts. */
    const bool waits_first =
        !are_settled(k, 1U << SLOT_PARTNER | 1U << (SLOT_WEIGHT + BRANCH_SLOTS * branch) |
                            (PRODUCT.experts ? 1U << SLOT_EXPERTS : 0));
    if (waits_first)
        wait_for_earlier_kernels();
    group.tile = locate_tokens(k, GROUP);
    if (!group.tile.count) {
        wait_for_earlier_kernels();
        return;
    }

    if (THREAD < FEW_TOKEN_STAGES)
        create_barrier(stage_barrier(k, THREAD), 16 * shape.crews);
    show_to_copy_engine();
    __syncthreads();

#define RUN_PASSES(type)                                                                           \
    if (is_in_set(set, type) && suits_few_tokens(type))                                            \
    run_passes<type, tiles>(k, group, waits_first)
    FOR_TYPE(branch, RUN_PASSES)

    prefetch_terms(k, branch, tile_token(k, group.tile, THREAD / pairs),
                   group.at.pair + THREAD % pairs);
    __syncthreads();
    finish_few_tokens<tiles>(k, group.tile, group.at, pairs);
}

#define FEW_TOKENS_KERNEL(tokens, set)                                                             \
    KERNEL(few_tokens_##tokens##_##set, FEW_TOKEN_WARPS *TEAM, 1) {                                \
        few_tokens<tokens / 8, set>(k);                                                            \
    }
EACH_BASIC_SET(FEW_TOKENS_KERNEL, 8)
EACH_BASIC_SET(FEW_TOKENS_KERNEL, 16)
