/* Ops over whole rows. A group takes a row at a time. */

/* Norms, softmax, sum and mean. */
DEVICE void run_row_sums(context k) {
    wait_for_earlier_kernels();
    int count = SIZE(0, 3);
    uint op = NODE.op;
    bool is_softmax = op == BP_OP_SOFTMAX, only_sums = op == BP_OP_SUM || op == BP_OP_MEAN;
    EACH_GROUP (row, count_rows(k, SLOT_OUT)) {
        row_index at = split_row(k, SLOT_OUT, row);
        place x = row_start(k, 0, at);
        float centre = is_softmax ? LOWEST : 0.0F, total = 0.0F;
        EACH_THREAD (i, op == BP_OP_RMS_NORM || op == BP_OP_L2_NORM ? 0 : count)
            centre = is_softmax ? fmaxf(centre, nth_float(x, i)) : centre + nth_float(x, i);
        centre = bits_float(fold_group(k, is_softmax ? FOLD_MAX : FOLD_SUM, float_bits(centre)));
        if (!is_softmax && op != BP_OP_SUM)
            centre /= FLOAT(count);
        EACH_THREAD (i, only_sums ? 0 : count) {
            float value = nth_float(x, i) - centre;
            total += is_softmax ? expf(value) : value * value;
        }
        total = sum_group(k, total);
        float divisor = is_softmax            ? (total == 0.0F ? 1.0F : total)
                        : op == BP_OP_L2_NORM ? fmaxf(sqrtf(total), NODE.first)
                                              : sqrtf(total / FLOAT(count) + NODE.first);
        EACH_THREAD (i, SIZE(SLOT_OUT, 3)) {
            float value = nth_float(x, i) - centre;
            value = (is_softmax ? expf(value) : value) / divisor;
            if (HAS_OPERAND(1))
                value *= nth_float(slot_start(k, 1), i);
            if (HAS_OPERAND(2))
                value += nth_float(slot_start(k, 2), i);
            store_float(element(k, SLOT_OUT, at, i), only_sums ? centre : value);
        }
    }
}

#define SCAN_RUN 8

/* Each pass takes a run of values for each thread, and carries its total to the next. */
DEVICE void run_cumsum(context k) {
    wait_for_earlier_kernels();
    int count = SIZE(0, 3);
    EACH_GROUP (row, count_rows(k, SLOT_OUT)) {
        row_index at = split_row(k, SLOT_OUT, row);
        float carried = 0.0F;
        for (int start = 0; start < count; start += THREADS * SCAN_RUN) {
            int first = start + THREAD * SCAN_RUN;
            float sums[SCAN_RUN], sum = 0.0F;
            UNROLLED (i, SCAN_RUN) {
                sum += first + i < count ? float_at(k, 0, at, first + i) : 0.0F;
                sums[i] = sum;
            }
            scan_group(k, float_bits(sum), true);
            float before = THREAD > 0 ? bits_float(SHARED_WORD(THREAD - 1)) : 0.0F;
            UNROLLED (i, SCAN_RUN)
                if (first + i < count)
                    store_float(element(k, SLOT_OUT, at, first + i), carried + (before + sums[i]));
            carried += bits_float(SHARED_WORD(THREADS - 1));
        }
    }
}

/* Larger for a larger value, and 0 for NaN. */
DEVICE uint order_key(place x, int i) {
    uint bits = UINT(nth_int(x, i)), size = bits & 0x7fffffffU;
    return size > 0x7f800000U ? 0U : bits > 0x80000000U ? ~bits : size | 0x80000000U;
}

DEVICE bool comes_before(uint key, int index, uint other_key, int other_index) {
    return key > other_key || (key == other_key && index < other_index);
}

/* Also argmax. Each pass finds the best that is behind the last one found. */
DEVICE void run_top_k(context k) {
    wait_for_earlier_kernels();
    EACH_GROUP (row, count_rows(k, SLOT_OUT)) {
        row_index at = split_row(k, SLOT_OUT, row);
        place x = row_start(k, 0, at);
        uint last_key = 0xffffffffU;
        int last = 0;
        for (int rank = 0; rank < SIZE(SLOT_OUT, 3); rank++) {
            uint best_key = 0U;
            int best = 0x7fffffff;
            EACH_THREAD (i, SIZE(0, 3)) {
                uint key = order_key(x, i);
                if (comes_before(last_key, last, key, i) && comes_before(key, i, best_key, best)) {
                    best_key = key;
                    best = i;
                }
            }
            last_key = fold_group(k, FOLD_MAX_BITS, best_key);
            last = INT(~fold_group(k, FOLD_MAX_BITS, best_key == last_key ? ~UINT(best) : 0U));
            if (THREAD == 0)
                store_word(element(k, SLOT_OUT, at, rank), UINT(last));
        }
    }
}

/* One pass of a merge sort. In the first, each value counts those of its run that come before it.
 * Later ones take the order so far in slot 1, and search the neighbouring run. */
DEVICE void run_argsort(context k) {
    wait_for_earlier_kernels();
    int count = SIZE(0, 3), run = NODE.sorted_run;
    uint flip = NODE.is_descending != 0 ? 0U : 0xffffffffU;
    GRID_LOOP (i, count_rows(k, SLOT_OUT) * count) {
        row_index at = split_row(k, SLOT_OUT, i / count);
        place x = row_start(k, 0, at);
        int position = i % count, start = position / run * run, rank = start;
        int own = HAS_OPERAND(1) ? int_at(k, 1, at, position) : position;
        uint key = order_key(x, own) ^ flip;
        if (HAS_OPERAND(1)) {
            int first = (position / run ^ 1) * run, low = first, high = min(first + run, count);
            while (low < high) {
                int middle = low + (high - low) / 2, other = int_at(k, 1, at, middle);
                bool is_before = comes_before(order_key(x, other) ^ flip, other, key, own);
                low = is_before ? middle + 1 : low;
                high = is_before ? high : middle;
            }
            rank = min(start, first) + (position - start) + (low - first);
        } else {
            for (int other = start; other < min(start + run, count); other++)
                rank += comes_before(order_key(x, other) ^ flip, other, key, own) ? 1 : 0;
        }
        store_word(element(k, SLOT_OUT, at, rank), UINT(own));
    }
}
