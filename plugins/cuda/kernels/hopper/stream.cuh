/* Products of one token at a time. Each warp streams its chunk of some pairs of rows through a ring
 * of its own, and keeps that chunk's activations in registers. A group takes half a multiprocessor,
 * so the next kernel's rings fill while this one runs.
 *
 * Where it also adds up a token's experts, each chunk is a whole row of another expert. */

/* An item is a pair's chunks, each as a short row in the split layout. It comes in up to four
 * pieces, the payloads and then the tails, and the first lanes fetch one each. */
struct stream_warp {
    int chunk, first_column, columns;
    float share; /* of its expert, where those are added up */
    int items, stages, stage_bytes, item_bytes;
    char *ring;
    uint64_t *barriers;
    uint row_bytes;
    int item_rows[2]; /* lane i knows the i-th item's rows, and keeps its sums */
    place piece_source;
    int piece_offset, piece_bytes;
};

DEVICE void find_pieces(context k, const stream_branch &shape, int branch, bool sums_experts,
                        stream_warp &warp) {
    const int in_row = sums_experts ? 0 : warp.chunk;
    const int payload_start = in_row * shape.chunk_payload;
    const int tails_start = in_row * shape.chunk_tails;
    const int payload = min(shape.chunk_payload, shape.row_payload - payload_start);
    const int tails = min(shape.chunk_tails, shape.row_tails - tails_start);
    warp.stage_bytes = 2 * (shape.chunk_payload + shape.chunk_tails);
    warp.item_bytes = 2 * (payload + tails);

    const bool is_second = lane_id() & 1;
    const bool is_tail = lane_id() & 2;
    const int piece_bytes = is_tail ? tails : payload;
    warp.piece_source = matrix_of(k, branch, is_second) +
                        (is_tail ? shape.row_payload + tails_start : payload_start);
    warp.piece_offset = is_second * warp.stage_bytes / 2 + is_tail * payload;
    warp.piece_bytes = lane_id() >= 4 ? 0 : piece_bytes;
}

/* The whole warp calls this, once it has done with the stage. */
DEVICE void fetch_item(const stream_warp &warp, int item, int stage) {
    const int upper = __shfl_sync(0xffffffff, warp.item_rows[0], item);
    const int lower = __shfl_sync(0xffffffff, warp.item_rows[1], item);

    if (lane_id() == 0)
        arrive_expecting(warp.barriers + stage, warp.item_bytes);
    if (warp.piece_bytes)
        start_bulk_copy(warp.ring + stage * warp.stage_bytes + warp.piece_offset,
                        warp.piece_source +
                            (uint64_t)UINT(lane_id() & 1 ? lower : upper) * warp.row_bytes,
                        warp.piece_bytes, warp.barriers + stage, true);
    __syncwarp();
}

DEVICE float trade_with_neighbour(float2 sums) {
    const bool is_odd = lane_id() & 1;
    return (is_odd ? sums.y : sums.x) + lane_xor(is_odd ? sums.x : sums.y, 1);
}

/* dot(upper, lower) gives even lanes a share of an item's first sum, and odd ones of its second.
 * Returns the sums of this lane's item. */
template <typename Dot> DEVICE float2 sum_items(const stream_warp &warp, Dot dot) {
    float2 kept = {};
    ROLLED
        for (int item = 0, stage = 0, parity = 0; item < warp.items; item++) {
            await_barrier(warp.barriers + stage, parity);
            char *upper = warp.ring + stage * warp.stage_bytes;
            float sum = dot(upper, upper + warp.stage_bytes / 2);
            __syncwarp();
            if (item + warp.stages < warp.items)
                fetch_item(warp, item + warp.stages, stage);

            UNROLLED (level, 4)
                sum += lane_xor(sum, 2 << level);
            float other = lane_xor(sum, 1);
            if (lane_id() == item)
                kept = lane_id() & 1 ? float2{other, sum} : float2{sum, other};

            if (++stage == warp.stages) {
                stage = 0;
                parity ^= 1;
            }
        }
    return kept;
}

/* Lanes past the chunk's end repeat its last unit, with a scale of zero. In a short chunk, a lane
 * takes only one of the two rows. */
template <uint type> DEVICE float2 stream_blocks(context k, const stream_warp &warp) {
    const bool is_short = warp.columns <= CHUNK_COLUMNS / 2;
    const int wanted = lane_id() >> is_short;
    const int unit = min(wanted, (warp.columns - 1) / 64);

    input_group x[2];
    UNROLLED (side, 2) {
        int group = warp.first_column / 32 + group_of_unit(type, unit, side);
        x[side].scale = unit == wanted ? *rounded_scale(k, group) * warp.share : 0;
        UNROLLED (second, 2) {
            x[side].codes[second] = *rounded_codes(k, group, second);
            int sum = 0;
            UNROLLED (i, 4)
                sum = dot_codes(word_of(x[side].codes[second], i), 0x01010101U, sum);
            x[side].sums[second] = x[side].scale * FLOAT(sum);
        }
    }

    auto dot_row = [&](place row) INLINED {
        weight_group first = load_group(type, row, warp.columns, group_of_unit(type, unit, 0));
        weight_group second = second_group(type, first, row, warp.columns, unit);
        float sum = dot_quantized(type, decode_group(type, first, 0), 0, x[0], 0);
        return dot_quantized(type, decode_group(type, second, 1), 1, x[1], sum);
    };

    return sum_items(warp, [&](place upper, place lower) INLINED {
        if (is_short)
            return dot_row(lane_id() & 1 ? lower : upper);
        return trade_with_neighbour({dot_row(upper), dot_row(lower)});
    });
}

/* A block of FP8 is the work of four lanes, and the tensor cores add up eight blocks of both rows
 * side by side: each meets all eight blocks' activations, and only its own products are kept. */
DEVICE float2 stream_fp8(context k, const stream_warp &warp) {
    constexpr int turns = CHUNK_COLUMNS / 16 / TEAM;
    const int own = lane_id() / 4;

    /* The activations stay in shared memory, as the registers have no room for them. */
    return sum_items(warp, [&](place upper, place lower) {
        const int last = afresh(warp.columns / 16 - 1);
        float2 sums = {};
        UNROLLED (turn, turns) {
            const int quad = min(turn * TEAM + lane_id(), last);
            const uint4 first = ((const uint4 *)upper)[quad], second = ((const uint4 *)lower)[quad];
            const int in_row = warp.first_column / 16 + quad;
            const uint4 x[2] = {*narrowed_halves(k, 2 * in_row),
                                *narrowed_halves(k, 2 * in_row + 1)};
            float products[4] = {};
            UNROLLED (i, 4) {
                const uint a = word_of(first, i), b = word_of(second, i);
                multiply_tiles(
                    products,
                    {fp8_halves(a, 0), fp8_halves(b, 0), fp8_halves(a, 1), fp8_halves(b, 1)},
                    word_of(x[i / 2], 2 * i), word_of(x[i / 2], 2 * i + 1));
            }

            /* A row's scales follow its codes. */
            const int block = 4 * (last + 1) + quad / 4;
            if (quad == turn * TEAM + lane_id() && lane_id() % 4 == own / 2) {
                const float scale = *narrowed_scale(k, in_row / 4);
                sums.x +=
                    (own % 2 ? products[1] : products[0]) * scale * ((const float *)upper)[block];
                sums.y +=
                    (own % 2 ? products[3] : products[2]) * scale * ((const float *)lower)[block];
            }
        }

        /* fp8_halves gives values that are this much too small. */
        return trade_with_neighbour(sums) * 256;
    });
}

/* Neighbouring lanes take neighbouring fours. Any other order makes loading the activations, which
 * nothing overlaps, take microseconds. Lanes past the chunk's end repeat its last, times zero. */
template <uint type>
DEVICE float2 stream_floats(context k, const stream_warp &warp, place input, float &squares) {
    constexpr int fours =
        (type == BP_TYPE_F32 ? CHUNK_F32_COLUMNS : CHUNK_FLOAT_COLUMNS) / 4 / TEAM;
    float4 x[fours];
    auto own_four = [&](int i) { return min(i * TEAM + lane_id(), warp.columns / 4 - 1); };
    UNROLLED (i, fours)
        x[i] = load_aligned_four(BP_TYPE_F32, input, warp.first_column / 4 + own_four(i));
    UNROLLED (i, fours) {
        x[i] = own_four(i) == i * TEAM + lane_id() ? x[i] : float4{};
        squares = add_dot(squares, x[i], x[i]);
        x[i] = weigh_input(k, x[i], warp.first_column / 4 + own_four(i));
    }

    return sum_items(warp, [&](place upper, place lower) INLINED {
        float2 sums = {};
        UNROLLED (i, fours)
            sums = {add_dot(sums.x, x[i], load_aligned_four(type, upper, own_four(i))),
                    add_dot(sums.y, x[i], load_aligned_four(type, lower, own_four(i)))};
        return trade_with_neighbour(sums);
    });
}

template <uint type>
DEVICE float2 stream_type(context k, const stream_warp &warp, place input, float &squares) {
    if (has_float_codes(type))
        return stream_fp8(k, warp);
    if (has_blocks(type))
        return stream_blocks<type>(k, warp);
    return stream_floats<type>(k, warp, input, squares);
}

/* So that finishing the pair waits for no memory. */
DEVICE void prefetch_terms(context k, int branch, int token, int pair) {
    /* Roughly the pair's line will do, and finding that takes no division. */
    const int row = PRODUCT.gate ? pair : 2 * pair;
    if (BRANCH(branch).has_addend)
        prefetch_line(BRANCH_SLOT(SLOT_ADDEND, branch) +
                      times(token, BRANCH(branch).addend_stride) + 4 * row);
    if (BRANCH(branch).head_size)
        prefetch_line(slot_start(k, SLOT_CACHE_ROWS) + 4 * token);
    if (BRANCH(branch).turns)
        prefetch_line(slot_start(k, SLOT_POSITIONS) + 4 * token);
    if (BRANCH(branch).turns && PRODUCT.rope.has_factors)
        prefetch_line(slot_start(k, SLOT_FACTORS) +
                      4 * min((pair & 3) * 32, PRODUCT.rope.pairs - 1));
}

template <int set, bool is_dense> DEVICE void stream(context k) {
    const bool has_experts = !is_dense && PRODUCT.experts;
    const bool sums_experts = !is_dense && PRODUCT.sums_experts;
    const stream_branch *const shapes = k.stream.branches;
    const int token = GROUP / PRODUCT.groups_per_pass;
    const int group = GROUP % PRODUCT.groups_per_pass;
    const int branch = (group >= shapes[0].groups_end) + (group >= shapes[1].groups_end);
    if (token >= PRODUCT.tokens) {
        /* A spare group holds its place until the next kernel's have found theirs. */
        wait_for_earlier_kernels();
        __nanosleep(1500);
        return;
    }

    const stream_branch &shape = shapes[branch];
    const int first_group = branch ? shapes[branch - 1].groups_end : 0;
    const int first_pair = (group - first_group) * shape.group_pairs;
    const int pairs = min(shape.group_pairs, BRANCH(branch).pairs - first_pair);
    const int own_warp = __shfl_sync(0xffffffff, THREAD / TEAM, 0);
    const int crew = own_warp / shape.chunks;
    auto ring_of = [&](int warp) {
        const int busy = min(warp, shape.chunks * shape.crews);
        return (char *)shared_memory + shape.rings_start + busy * shape.ring_bytes +
               (warp - busy) * LEAST_RING_BYTES;
    };

    stream_warp warp = {own_warp % shape.chunks};
    warp.stages = shape.stages;
    warp.row_bytes = BRANCH(branch).row_bytes;
    warp.first_column = warp.chunk * shape.chunk_columns;
    warp.columns = min(shape.chunk_columns, PRODUCT.columns - warp.first_column);
    warp.items = crew < shape.crews ? (pairs - crew + shape.crews - 1) / shape.crews : 0;
    warp.ring = ring_of(own_warp);
    warp.barriers =
        (uint64_t *)((char *)shared_memory + k.stream.barriers_start) + own_warp * shape.stages;
    if (lane_id() < shape.stages)
        create_barrier(warp.barriers + lane_id(), 1);
    show_to_copy_engine();

    const place x = input_row(k, token);
    if (PRODUCT.has_norm_weight && 32 * THREAD < PRODUCT.columns)
        prefetch_line(slot_start(k, SLOT_NORM) + 128 * THREAD);

    UNROLLED (second, 2)
        warp.item_rows[second] =
            row_of_pair(k, branch, first_pair + crew + lane_id() * shape.crews, second);
    find_pieces(k, shape, branch, sums_experts, warp);

    /* Each of the activations and the weights is taken before the wait, if it is ready by then. */
    const bool rounds = is_dense || has_blocks(BRANCH(branch).type);
    const bool has_input = are_settled(k, 1U << SLOT_X | 1U << SLOT_NORM);
    const bool has_weights =
        are_settled(k, 1U << SLOT_PARTNER | 1U << (SLOT_WEIGHT + BRANCH_SLOTS * branch) |
                           (has_experts ? 1U << SLOT_EXPERTS : 0));
    const int pick = sums_experts ? token * shape.chunks + warp.chunk : token;
    int expert = 0;
    float squares = 0;
    ROLLED
        for (int has_waited = 0; has_waited < 2; has_waited++) {
            if (has_waited)
                wait_for_earlier_kernels();
            if (rounds && has_input != has_waited)
                squares = PRODUCT.has_norm_weight ? round_input<set, 1, true>(k, x)
                                                  : round_input<set, 4, false>(k, x);

            if (has_weights == has_waited)
                continue;
            expert = is_dense ? 0 : find_expert(k, pick);
            warp.piece_source += times(max(expert, 0), BRANCH(branch).expert_bytes);
            for (int stage = 0; stage < min(warp.stages, warp.items); stage++) {
                /* A burst of long rows would hold up the loads of the kernel that is running. */
                if (stage && !has_waited && !sums_experts)
                    await_barrier(warp.barriers + stage - 1, 0);
                fetch_item(warp, stage, stage);
            }
        }

    warp.share = 1;
    if (sums_experts) {
        warp.share = expert < 0 ? 0 : find_share(k, pick, warp.chunk);
        expert = 0;
    }
    __syncthreads();
    if (THREAD < pairs)
        prefetch_terms(k, afresh(branch), token, first_pair + THREAD);

    float2 sums = {};
#define STREAM_FOR(type)                                                                           \
    if (is_in_set(set, type) && (has_blocks(type) || !is_dense))                                   \
    sums = stream_type<type>(k, warp, x, squares)
    FOR_TYPE_OF(is_extra_set(set), branch, STREAM_FOR)

    /* The ring is free now, and takes the items' sums and the warp's squares. */
    ((float2 *)warp.ring)[lane_id()] = sums;
    if (PRODUCT.is_normed)
        ((float *)warp.ring)[2 * TEAM] = sum_team(k, squares);
    const int item = THREAD * shape.crew_inverse >> CREW_INVERSE_BITS;
    const int first_warp = (THREAD - item * shape.crews) * shape.chunks;
    __syncthreads();

    if (THREAD - lane_id() >= pairs)
        return;

    float factor = 1;
    if (PRODUCT.is_normed) {
        /* With floats, each crew has seen all the activations. */
        const bool counts = lane_id() < (rounds ? STREAM_WARPS : shape.chunks);
        squares = sum_team(k, counts ? ((float *)ring_of(lane_id()))[2 * TEAM] : 0);
        factor = rsqrtf(__fdividef(squares, FLOAT(PRODUCT.columns)) + PRODUCT.epsilon);
    }

    if (THREAD >= pairs)
        return;
    float2 total = {};
    const char *parts = ring_of(first_warp) + item * sizeof total;
    ROLLED
        for (int chunk = 0; chunk < shape.chunks; chunk++, parts += shape.ring_bytes)
            total = {total.x + ((const float2 *)parts)->x, total.y + ((const float2 *)parts)->y};
    finish_pair(k, branch, expert, token, first_pair + THREAD,
                {total.x * factor, total.y * factor});
}

#define STREAM_KERNEL(name, set)                                                                   \
    KERNEL(name##_##set, STREAM_THREADS, 2) {                                                      \
        stream<set, false>(k);                                                                     \
    }
EACH_TYPE_SET(STREAM_KERNEL, stream)

KERNEL(stream_DENSE_K_TYPES, STREAM_THREADS, 2) {
    stream<K_TYPES, true>(k);
}
