/* Fused products work on pairs of weight rows. This finds a pair, and finishes its two results with
 * whatever follows the product: a gate, additions, RoPE, and the store. */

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

DEVICE place matrix_of(context k, int branch, bool is_second) {
    return is_second && (BRANCHES == 1 || branch == 0) ? slot_start(k, SLOT_PARTNER)
                                                       : BRANCH_SLOT(SLOT_WEIGHT, branch);
}

DEVICE extent weight_offset(context k, int branch, int expert, int pair, int second) {
    return times(max(expert, 0), BRANCH(branch).expert_bytes) +
           times(row_of_pair(k, branch, pair, second), BRANCH(branch).row_bytes);
}

DEVICE place weight_row(context k, int branch, int expert, int pair, int second) {
    return after(matrix_of(k, branch, second != 0), weight_offset(k, branch, expert, pair, second));
}

/* Of an output row: 0 for a product that isn't indexed, and -1 for an id out of range. */
DEVICE int expert_of(context k, int token) {
    if (PRODUCT.experts == 0)
        return 0;
    place ids =
        after(slot_start(k, SLOT_EXPERTS), times(token / PRODUCT.experts_used, PRODUCT.ids_stride));
    return own_row(nth_int(ids, token % PRODUCT.experts_used), PRODUCT.first_id, PRODUCT.experts);
}

#ifndef MOST_FINISHED
#define MOST_FINISHED 1
#endif

/* One pair's results for several tokens, which are finished together so that their loads overlap.
 * Entries past the batch's count repeat one of its tokens. */
STRUCT(pair_batch) {
    float2 values[MOST_FINISHED];
    int tokens[MOST_FINISHED];
};

DEVICE float2 add_rows(float2 value, place addend, int first, int second) {
    return make_float2(value.x + nth_float(addend, first), value.y + nth_float(addend, second));
}

DEVICE void store_rows(context k, int branch, int first, int second, pair_batch batch, int count) {
    place results = after(BRANCH_SLOT(SLOT_RESULT, branch), times(first, 4U));
    uint stride = BRANCH(branch).result_stride;

    if (MOST_FINISHED > 1 && BRANCH(branch).stores_pairs != 0) {
        UNROLLED (i, MOST_FINISHED)
            if (i < count)
                store_pair(
                    after(results, times(batch.tokens[i], stride)),
                    make_uint2(float_bits(batch.values[i].x), float_bits(batch.values[i].y)));
        return;
    }

    UNROLLED (i, MOST_FINISHED)
        if (i < count)
            store_float(after(results, times(batch.tokens[i], stride)), batch.values[i].x);
    if (second != first)
        UNROLLED (i, MOST_FINISHED)
            if (i < count)
                store_float(
                    after(results, times(batch.tokens[i], stride) + times(second - first, 4U)),
                    batch.values[i].y);
}

DEVICE extent offset_in_cache(context k, int branch, int row) {
    int size = BRANCH(branch).head_size;
    return times(row / size, BRANCH(branch).head_stride) + times(row % size, 2U);
}

DEVICE void store_in_cache(context k, int branch, int first, int second, pair_batch batch,
                           int count) {
    extent upper = offset_in_cache(k, branch, first);
    extent lower = offset_in_cache(k, branch, second);

    int ids[MOST_FINISHED];
    UNROLLED (i, MOST_FINISHED)
        ids[i] = own_row(nth_int(slot_start(k, SLOT_CACHE_ROWS), batch.tokens[i]), 0,
                         BRANCH(branch).cache_rows);

    UNROLLED (i, MOST_FINISHED) {
        place row =
            after(BRANCH_SLOT(SLOT_RESULT, branch), times(ids[i], BRANCH(branch).result_stride));
        if (i < count && ids[i] >= 0)
            store_half(after(row, upper), float_to_f16(batch.values[i].x));
        if (i < count && ids[i] >= 0 && second != first)
            store_half(after(row, lower), float_to_f16(batch.values[i].y));
    }
}

DEVICE void finish_pairs(context k, int branch, int expert, int pair, pair_batch batch, int count) {
    int first = row_of_pair(k, branch, pair, 0);
    int second = row_of_pair(k, branch, pair, 1);

    /* The first slice of the experts writes zeros for ids that aren't its own. */
    if (expert < 0 && PRODUCT.first_id != 0)
        return;
    if (expert < 0)
        UNROLLED (i, MOST_FINISHED)
            batch.values[i] = make_float2(0.0F, 0.0F);

    /* The usual gate apart, so that no choice stands between one token and the next. */
    if (MOST_FINISHED > 1 && PRODUCT.gate == BP_OP_SWIGLU)
        UNROLLED (i, MOST_FINISHED)
            batch.values[i].x = activate(BP_OP_SWIGLU, batch.values[i].x) * batch.values[i].y;
    else if (PRODUCT.gate != 0U)
        UNROLLED (i, MOST_FINISHED)
            batch.values[i].x = activate(PRODUCT.gate, batch.values[i].x) * batch.values[i].y;

    if (BRANCH(branch).has_addend != 0)
        UNROLLED (i, MOST_FINISHED)
            batch.values[i] = add_rows(batch.values[i],
                                       after(BRANCH_SLOT(SLOT_ADDEND, branch),
                                             times(batch.tokens[i], BRANCH(branch).addend_stride)),
                                       first, second);
    if (branch == 0 && PRODUCT.has_residual != 0)
        UNROLLED (i, MOST_FINISHED)
            batch.values[i] = add_rows(batch.values[i],
                                       after(slot_start(k, SLOT_RESIDUAL),
                                             times(batch.tokens[i], PRODUCT.residual_stride)),
                                       first, second);

    if (BRANCH(branch).turns != 0) {
        float frequency =
            rope_frequency(PRODUCT.rope, pair % PRODUCT.rope.pairs, slot_start(k, SLOT_FACTORS));
        float angles[MOST_FINISHED];
        UNROLLED (i, MOST_FINISHED)
            angles[i] = FLOAT(nth_int(slot_start(k, SLOT_POSITIONS), batch.tokens[i])) * frequency;
        UNROLLED (i, MOST_FINISHED)
            batch.values[i] = turn(PRODUCT.rope, batch.values[i], angles[i]);
    }

    if (BRANCH(branch).head_size != 0)
        store_in_cache(k, branch, first, second, batch, count);
    else
        store_rows(k, branch, first, second, batch, count);
}

DEVICE pair_batch batch_of_one(int token, float2 value) {
    pair_batch batch;
    UNROLLED (i, MOST_FINISHED) {
        batch.values[i] = value;
        batch.tokens[i] = token;
    }
    return batch;
}

DEVICE void finish_pair(context k, int branch, int expert, int token, int pair, float2 value) {
    finish_pairs(k, branch, expert, pair, batch_of_one(token, value), 1);
}
