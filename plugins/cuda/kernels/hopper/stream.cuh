/* Products of one token at a time. Each warp streams its chunk of some pairs of rows through a ring
 * of its own, and keeps that chunk's activations in registers. A group takes half a multiprocessor,
 * so the next kernel's rings fill while this one runs. */

/* An item is a pair's chunks, each as a short row in the split layout. It comes in up to four
 * pieces, the payloads and then the tails, and the first lanes fetch one each. */
struct stream_warp {
    int chunk, columns; /* which chunk, and how wide it is */
    int items, stages, stage_bytes, item_bytes;
    char *ring;
    uint64_t *barriers;
    uint row_bytes;
    int item_rows[2]; /* lane i knows the i-th item's rows, and keeps its sums */
    place piece_source;
    int piece_offset, piece_bytes;
};

DEVICE void find_pieces(context k, const stream_branch &shape, int branch, stream_warp &warp) {
    const int payload_start = warp.chunk * shape.chunk_payload;
    const int tails_start = warp.chunk * shape.chunk_tails;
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

/* Shared memory starts with the codes, as in rounded.h, and their scales. */
DEVICE uint4 *rounded_codes(context k, int group, int second) {
    return shared_memory + INPUT_INDEX(1, group, second);
}
DEVICE float *rounded_scale(context k, int group) {
    return (float *)(shared_memory + 4 * INPUT_UNITS) + group;
}

/* Four lanes round a group, and the loads of several turns are under way together. */
template <int turns, bool is_weighted> DEVICE float round_input(context k, place x) {
    float squares = 0;
    for (int start = 0; start < 8 * INPUT_UNITS; start += turns * STREAM_THREADS) {
        float4 values[turns][2], weights[2];
        UNROLLED (turn, turns)
            UNROLLED (i, 2) {
                int four = 2 * (start + turn * STREAM_THREADS + THREAD) + i;
                bool inside = 4 * four < PRODUCT.columns;
                values[turn][i] = inside ? ((const float4 *)x)[four] : float4{};
                if (is_weighted)
                    weights[i] = ((const float4 *)slot_start(k, SLOT_NORM))[inside ? four : 0];
            }

        UNROLLED (turn, turns) {
            const int eighth = start + turn * STREAM_THREADS + THREAD;
            if (eighth - lane_id() >= 8 * INPUT_UNITS)
                break;
            uint largest = 0;
            UNROLLED (i, 2) {
                float4 &v = values[turn][i];
                squares = add_dot(squares, v, v);
                if (is_weighted)
                    v = multiply_floats(v, weights[i]);
                largest = largest_size(largest, v);
            }

            UNROLLED (level, 2)
                largest = max(largest, lane_xor(largest, 1 << level));
            const float scale = scale_for(largest), inverse = inverse_of_scale(scale);
            if (eighth < 8 * INPUT_UNITS) {
                ((uint2 *)rounded_codes(k, eighth / 4, eighth / 2 % 2))[eighth % 2] = {
                    round_to_codes(values[turn][0], inverse),
                    round_to_codes(values[turn][1], inverse)};
                *rounded_scale(k, eighth / 4) = scale;
            }
        }
    }
    return squares;
}

/* Lanes past the chunk's end repeat its last unit, with a scale of zero. In a short chunk, a lane
 * takes only one of the two rows. */
template <uint type> DEVICE float2 stream_blocks(context k, const stream_warp &warp) {
    const bool is_short = warp.columns <= CHUNK_COLUMNS / 2;
    const int wanted = lane_id() >> is_short;
    const int unit = min(wanted, (warp.columns - 1) / 64);

    input_group x[2];
    UNROLLED (side, 2) {
        int group = warp.chunk * (CHUNK_COLUMNS / 32) + group_of_unit(type, unit, side);
        x[side].scale = unit == wanted ? *rounded_scale(k, group) : 0;
        UNROLLED (second, 2) {
            x[side].codes[second] = *rounded_codes(k, group, second);
            int sum = 0;
            UNROLLED (i, 4)
                sum = dot_codes(word_of(x[side].codes[second], i), 0x01010101U, sum);
            x[side].sums[second] = x[side].scale * FLOAT(sum);
        }
    }

    auto dot_row = [&](place row) {
        weight_group first = load_group(type, row, warp.columns, group_of_unit(type, unit, 0));
        weight_group second = second_group(type, first, row, warp.columns, unit);
        float sum = dot_quantized(type, decode_group(type, first, 0), 0, x[0], 0);
        return dot_quantized(type, decode_group(type, second, 1), 1, x[1], sum);
    };

    return sum_items(warp, [&](place upper, place lower) {
        if (is_short)
            return dot_row(lane_id() & 1 ? lower : upper);
        return trade_with_neighbour({dot_row(upper), dot_row(lower)});
    });
}

/* Adds the products of a row's four weights. `row` is an item's, whose scales follow its codes. */
template <uint type> DEVICE float add_four(float sum, float4 x, place row, int columns, int four) {
    if (!has_float_codes(type))
        return add_dot(sum, x, load_aligned_four(type, row, four));

    const uint codes = ((const uint *)row)[four];
    const float4 small = {fp8_real(codes, 0), fp8_real(codes, 1), fp8_real(codes, 2),
                          fp8_real(codes, 3)};
    return sum + ((const float *)(row + columns))[four / 16] * add_dot(0, x, small);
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
        x[i] = load_aligned_four(BP_TYPE_F32, input, warp.chunk * fours * TEAM + own_four(i));
    UNROLLED (i, fours) {
        x[i] = own_four(i) == i * TEAM + lane_id() ? x[i] : float4{};
        squares = add_dot(squares, x[i], x[i]);
        x[i] = weigh_input(k, x[i], warp.chunk * fours * TEAM + own_four(i));
    }

    return sum_items(warp, [&](place upper, place lower) {
        float2 sums = {};
        UNROLLED (i, fours)
            sums = {add_four<type>(sums.x, x[i], upper, warp.columns, own_four(i)),
                    add_four<type>(sums.y, x[i], lower, warp.columns, own_four(i))};

        /* fp8_real gives values that are this much too small. */
        return trade_with_neighbour(sums) * (has_float_codes(type) ? 256 : 1);
    });
}

template <uint type>
DEVICE float2 stream_type(context k, const stream_warp &warp, place input, float &squares) {
    if (has_integer_codes(type))
        return stream_blocks<type>(k, warp);
    return stream_floats<type>(k, warp, input, squares);
}

/* So that finishing the pair waits for no memory. */
DEVICE void prefetch_terms(context k, int branch, int token, int pair) {
    const int row = row_of_pair(k, branch, pair, 0);
    if (BRANCH(branch).has_addend)
        prefetch_line(BRANCH_SLOT(SLOT_ADDEND, branch) +
                      times(token, BRANCH(branch).addend_stride) + 4 * row);
    if (BRANCH(branch).head_size)
        prefetch_line(slot_start(k, SLOT_CACHE_ROWS) + 4 * token);
    if (BRANCH(branch).turns)
        prefetch_line(slot_start(k, SLOT_POSITIONS) + 4 * token);
    if (BRANCH(branch).turns && PRODUCT.rope.has_factors)
        prefetch_line(slot_start(k, SLOT_FACTORS) + 4 * (pair % PRODUCT.rope.pairs));
}

template <int set> DEVICE void stream(context k) {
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
    warp.columns = min(shape.chunk_columns, PRODUCT.columns - warp.chunk * shape.chunk_columns);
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
    find_pieces(k, shape, branch, warp);

    /* Each of the activations and the weights is taken before the wait, if it is ready by then. */
    const bool rounds = has_integer_codes(BRANCH(branch).type);
    const bool has_input = are_settled(k, 1U << SLOT_X | 1U << SLOT_NORM);
    const bool has_weights =
        are_settled(k, 1U << SLOT_PARTNER | 1U << (SLOT_WEIGHT + BRANCH_SLOTS * branch) |
                           (PRODUCT.experts ? 1U << SLOT_EXPERTS : 0));
    int expert = 0;
    float squares = 0;
    ROLLED
        for (int has_waited = 0; has_waited < 2; has_waited++) {
            if (has_waited)
                wait_for_earlier_kernels();
            if (rounds && has_input != has_waited)
                squares = PRODUCT.has_norm_weight ? round_input<1, true>(k, x)
                                                  : round_input<4, false>(k, x);

            if (has_weights == has_waited)
                continue;
            expert = expert_of(k, token);
            warp.piece_source += times(max(expert, 0), BRANCH(branch).expert_bytes);
            for (int stage = 0; stage < min(warp.stages, warp.items); stage++) {
                /* A burst would hold up the loads of the kernel that is running. */
                if (stage && !has_waited)
                    await_barrier(warp.barriers + stage - 1, 0);
                fetch_item(warp, stage, stage);
            }
        }

    if (THREAD < pairs)
        prefetch_terms(k, branch, token, first_pair + THREAD);
    __syncthreads();

    float2 sums = {};
#define STREAM_FOR(type)                                                                           \
    if (is_in_set(set, type))                                                                      \
    sums = stream_type<type>(k, warp, x, squares)
    FOR_TYPE_OF(is_extra_set(set), branch, STREAM_FOR)

    /* The ring is free now, and takes the items' sums and the warp's squares. */
    ((float2 *)warp.ring)[lane_id()] = sums;
    if (PRODUCT.is_normed)
        ((float *)warp.ring)[2 * TEAM] = sum_team(k, squares);
    const int first_warp = THREAD % shape.crews * shape.chunks;
    const int item = THREAD / shape.crews;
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
        stream<set>(k);                                                                            \
    }
EACH_TYPE_SET(STREAM_KERNEL, stream)
