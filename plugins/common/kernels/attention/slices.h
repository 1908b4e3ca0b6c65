/* Where several groups share the cache, each leaves its slice's result for a query: the values, the
 * largest score and the sum of weights. This stores those, and joins them. */

/* Whole quads, so that every slice starts on one. */
DEVICE uint slice_bytes(context k) {
    return UINT((SIZE(SLOT_OUT, 3) + 5) & ~3) * 4U;
}

DEVICE place partial_at(context k, int token, int head, int split, int index) {
    int part = (token * SIZE(SLOT_OUT, 2) + head) * NODE.attention.splits + split;
    return after(slot_start(k, SLOT_PARTIALS), times(part, slice_bytes(k)) + times(index, 4U));
}

DEVICE void store_attended(context k, attention_block block, query_row query, int index, float sum,
                           float largest, float total) {
    if (NODE.attention.splits == 1) {
        store_float(element(k, SLOT_OUT, row_of(0, query.token, query.head), index),
                    sum * final_factor(k, query.head, largest, total));
        return;
    }

    store_float(partial_at(k, query.token, query.head, block.split, index), sum);
    if (index == 0) {
        place summary = partial_at(k, query.token, query.head, block.split, SIZE(SLOT_OUT, 3));
        store_float(summary, largest);
        store_float(after(summary, 4), total);
    }
}

/* The same for four values, where the result's rows are aligned. */
DEVICE void store_attended_four(context k, attention_block block, query_row query, int four,
                                float4 sums, float largest, float total) {
    if (NODE.attention.splits == 1) {
        store_aligned_four(row_start(k, SLOT_OUT, row_of(0, query.token, query.head)), four,
                           scale_floats(sums, final_factor(k, query.head, largest, total)));
        return;
    }

    place slice = partial_at(k, query.token, query.head, block.split, 0);
    store_aligned_four(slice, four, sums);
    if (four == 0)
        store_pair(after(slice, times(SIZE(SLOT_OUT, 3), 4U)),
                   make_uint2(float_bits(largest), float_bits(total)));
}

DEVICE running_sum empty_sum() {
    running_sum sum;
    sum.values = zero_floats();
    sum.largest = LOWEST;
    sum.total = 0.0F;
    return sum;
}

DEVICE running_sum join_running_sums(running_sum sum, running_sum other) {
    float raised = fmaxf(sum.largest, other.largest);
    float carried = expf(sum.largest - raised), weight = expf(other.largest - raised);

    sum.values = add_scaled(scale_floats(sum.values, carried), weight, other.values);
    sum.largest = raised;
    sum.total = sum.total * carried + weight * other.total;
    return sum;
}

/* Four of a query's values, over the slices from `first` to before `end`. `slices` is the query's
 * slice 0. */
DEVICE running_sum join_slices(context k, place slices, int four, int first, int end) {
    running_sum sum = empty_sum();
    ROLLED
        for (int start = first; start < end; start += JOINED_SLICES) {
            running_sum parts[JOINED_SLICES];
            UNROLLED (i, JOINED_SLICES) {
                place slice = after(slices, times(min(start + i, end - 1), slice_bytes(k)));
                parts[i].values = load_aligned_four(BP_TYPE_F32, slice, four);
                parts[i].largest = nth_float(slice, SIZE(SLOT_OUT, 3));
                parts[i].total = nth_float(slice, SIZE(SLOT_OUT, 3) + 1);
            }

            UNROLLED (i, JOINED_SLICES)
                if (start + i < end)
                    sum = join_running_sums(sum, parts[i]);
        }
    return sum;
}

/* A crew takes four values of a query, and each of its threads some of the slices. The threads of
 * a crew lie far apart, so that neighbours load neighbouring fours. */
DEVICE void run_merge_splits(context k) {
    int size = SIZE(SLOT_OUT, 3), fours = ceil_div(size, 4);
    int crews = THREADS / NODE.mixer.crew;
    int number = GROUP * crews + THREAD % crews;
    int row = min(number / fours, count_rows(k, SLOT_OUT) - 1);
    row_index at = split_row(k, SLOT_OUT, row);

    int share = ceil_div(NODE.attention.splits, NODE.mixer.crew);
    int first = THREAD / crews * share;
    wait_for_earlier_kernels();
    running_sum sum = join_slices(k, partial_at(k, at.b, at.c, 0, 0), number % fours, first,
                                  min(first + share, NODE.attention.splits));

    SHARED_QUAD(THREAD) = quad_bits(sum.values);
    SHARED_WORD(THREAD) = float_bits(sum.largest);
    SHARED_WORD(THREADS + THREAD) = float_bits(sum.total);
    GROUP_BARRIER();

    bool finishes = THREAD < crews && number / fours == row;
    PARTLY_UNROLLED
        for (int thread = THREAD + crews; thread < (finishes ? THREADS : 0); thread += crews) {
            running_sum other;
            other.values = quad_floats(SHARED_QUAD(thread));
            other.largest = bits_float(SHARED_WORD(thread));
            other.total = bits_float(SHARED_WORD(THREADS + thread));
            sum = join_running_sums(sum, other);
        }

    float factor = final_factor(k, at.c, sum.largest, sum.total);
    UNROLLED (i, 4) {
        int index = number % fours * 4 + i;
        if (finishes && index < size)
            store_float(element(k, SLOT_OUT, at, index), pick_float(sum.values, i) * factor);
    }
}
