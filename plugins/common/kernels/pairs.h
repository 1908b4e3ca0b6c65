/* What the fused product kernels share: finding a pair of rows, and finishing its two results. */

#define BRANCH(index) PRODUCT.branches[BRANCHES == 1 ? 0 : (index)]
#define BRANCH_SLOT(slot, branch)                                                                  \
    slot_start(k, (slot) + (BRANCHES == 1 ? 0 : BRANCH_SLOTS * (branch)))

STRUCT(pair_place) {
    int branch, pair;
};

/* Counts through the branches, each padded to a multiple of `step` pairs. Past the last, the branch
 * is BRANCHES. */
DEVICE pair_place locate_pair(context k, int number, int step) {
    pair_place found;
    found.branch = 0;
    found.pair = number;
    UNROLLED (branch, BRANCHES) {
        int padded = (BRANCH(branch).pairs + step - 1) / step * step;
        if (found.branch == branch && found.pair >= padded) {
            found.branch++;
            found.pair -= padded;
        }
    }
    return found;
}

/* An odd last row is its own partner. */
DEVICE int row_of_pair(context k, int branch, int pair, int second) {
    if (PRODUCT.gate != 0U)
        return pair;
    if (BRANCH(branch).turns == 0 || PRODUCT.rope.is_apart == 0)
        return min(2 * pair + second, BRANCH(branch).rows - 1);
    return 2 * pair - pair % PRODUCT.rope.pairs + second * PRODUCT.rope.pairs;
}

DEVICE place weight_row(context k, int branch, int expert, int pair, int second) {
    return after(second != 0 && (BRANCHES == 1 || branch == 0) ? slot_start(k, SLOT_PARTNER)
                                                               : BRANCH_SLOT(SLOT_WEIGHT, branch),
                 times(max(expert, 0), BRANCH(branch).expert_bytes) +
                     times(row_of_pair(k, branch, pair, second), BRANCH(branch).row_bytes));
}

/* Of an output row: 0 for a product that isn't indexed, and -1 for an id out of range. */
DEVICE int expert_of(context k, int token) {
    if (PRODUCT.experts == 0)
        return 0;
    place ids =
        after(slot_start(k, SLOT_EXPERTS), times(token / PRODUCT.experts_used, PRODUCT.ids_stride));
    return own_row(nth_int(ids, token % PRODUCT.experts_used), PRODUCT.first_id, PRODUCT.experts);
}

DEVICE float2 add_rows(float2 value, place addend, int first, int second) {
    return make_float2(value.x + nth_float(addend, first), value.y + nth_float(addend, second));
}

DEVICE void store_result(context k, int branch, int token, int row, float value) {
    place results = BRANCH_SLOT(SLOT_RESULT, branch);
    int size = BRANCH(branch).head_size;
    if (size == 0) {
        store_float(after(results, times(token, BRANCH(branch).result_stride) + times(row, 4U)),
                    value);
        return;
    }
    int id = own_row(nth_int(slot_start(k, SLOT_CACHE_ROWS), token), 0, BRANCH(branch).cache_rows);
    if (id >= 0)
        store_half(after(results, times(row / size, BRANCH(branch).head_stride) +
                                      times(id, BRANCH(branch).result_stride) +
                                      times(row % size, 2U)),
                   float_to_f16(value));
}

DEVICE void finish_pair(context k, int branch, int expert, int token, int pair, float2 value) {
    int first = row_of_pair(k, branch, pair, 0), second = row_of_pair(k, branch, pair, 1);
    if (expert < 0 && PRODUCT.first_id != 0)
        return;
    if (expert < 0)
        value = make_float2(0.0F, 0.0F);
    if (PRODUCT.gate != 0U)
        value.x = activate(PRODUCT.gate, value.x) * value.y;
    if (BRANCH(branch).has_addend != 0)
        value = add_rows(
            value,
            after(BRANCH_SLOT(SLOT_ADDEND, branch), times(token, BRANCH(branch).addend_stride)),
            first, second);
    if (branch == 0 && PRODUCT.has_residual != 0)
        value = add_rows(value,
                         after(slot_start(k, SLOT_RESIDUAL), times(token, PRODUCT.residual_stride)),
                         first, second);
    if (BRANCH(branch).turns != 0)
        value = turn(PRODUCT.rope, value, pair % PRODUCT.rope.pairs,
                     nth_int(slot_start(k, SLOT_POSITIONS), token), slot_start(k, SLOT_FACTORS));
    store_result(k, branch, token, first, value.x);
    if (second != first)
        store_result(k, branch, token, second, value.y);
}

/* Of an output row. */
DEVICE place input_row(context k, int token) {
    return after(slot_start(k, SLOT_X), times(token / PRODUCT.outputs_per_input, PRODUCT.x_stride));
}

/* Activations 4 * i onward, times the norm's weight. */
DEVICE float4 weigh_input(context k, float4 x, int i) {
    if (PRODUCT.has_norm_weight == 0)
        return x;
    float4 w = load_aligned_four(BP_TYPE_F32, slot_start(k, SLOT_NORM), i);
    return make_float4(x.x * w.x, x.y * w.y, x.z * w.z, x.w * w.w);
}

DEVICE float4 weighted_input(context k, place x, int i) {
    return weigh_input(k, load_aligned_four(BP_TYPE_F32, x, i), i);
}

/* This thread's share, if there is a norm. */
DEVICE float sum_squares(context k, place x) {
    float squares = 0.0F;
    EACH_THREAD (i, PRODUCT.is_normed != 0 ? PRODUCT.columns / 4 : 0) {
        float4 v = load_aligned_four(BP_TYPE_F32, x, i);
        squares = add_dot(squares, v, v);
    }
    return squares;
}

DEVICE float norm_factor(context k, float squares) {
#ifdef HAS_SHUFFLES
    if (PRODUCT.is_normed == 0)
        return 1.0F;
#endif
    /* Some compilers for CPUs go wrong on a barrier under a condition. */
    squares = sum_group(k, squares);
    return PRODUCT.is_normed != 0 ? 1.0F / sqrtf(squares / FLOAT(PRODUCT.columns) + PRODUCT.epsilon)
                                  : 1.0F;
}

/* Norms each head of a product's results, and then finishes its pairs as the product would have. A
 * team takes a head of `columns` values. The weight's slot holds the results, a row for each token,
 * and the addend's holds the norm's weights. */
DEVICE void run_norm_heads(context k) {
    wait_for_earlier_kernels();
    int size = PRODUCT.columns, heads = 2 * PRODUCT.pairs / size;
    int number = GROUP * (THREADS / TEAM) + THREAD / TEAM;
    int token = min(number / heads, PRODUCT.tokens - 1);
    pair_place at = locate_pair(k, number % heads * (size / 2), 1);
    place x = after(BRANCH_SLOT(SLOT_WEIGHT, at.branch), times(token, BRANCH(at.branch).row_bytes));
    place weights = BRANCH_SLOT(SLOT_ADDEND, at.branch);
    float squares = 0.0F;
    for (int i = THREAD % TEAM; i < size; i += TEAM)
        squares += nth_float(x, 2 * at.pair + i) * nth_float(x, 2 * at.pair + i);
    float factor = 1.0F / sqrtf(sum_team(k, squares) / FLOAT(size) + PRODUCT.epsilon);
    for (int i = THREAD % TEAM; i < (number / heads == token ? size / 2 : 0); i += TEAM) {
        int first = row_of_pair(k, at.branch, at.pair + i, 0),
            second = row_of_pair(k, at.branch, at.pair + i, 1);
        finish_pair(k, at.branch, 0, token, at.pair + i,
                    make_float2(nth_float(x, first) * factor * nth_float(weights, first % size),
                                nth_float(x, second) * factor * nth_float(weights, second % size)));
    }
}
