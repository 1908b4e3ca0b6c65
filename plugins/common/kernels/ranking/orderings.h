/* argmax, top_k and argsort. Among equal values, the lower index comes first. */

/* Larger for a larger value, and 0 for NaN. */
DEVICE uint key_of_value(float value) {
    uint bits = float_bits(value);
    uint size = bits & 0x7fffffffU;
    uint key = bits > 0x80000000U ? ~bits : size | 0x80000000U;
    return size > 0x7f800000U ? 0U : key;
}

DEVICE float value_of_key(uint key) {
    return bits_float(key >= 0x80000000U ? key & 0x7fffffffU : ~key);
}

DEVICE uint order_key(place x, int i) {
    return key_of_value(nth_float(x, i));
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
    int count = SIZE(0, 3);
    int run = NODE.sorted_run;
    uint flip = NODE.is_descending != 0 ? 0U : 0xffffffffU;

    GRID_LOOP (i, count_rows(k, SLOT_OUT) * count) {
        row_index at = split_row(k, SLOT_OUT, i / count);
        place x = row_start(k, 0, at);
        int position = i % count;
        int start = position / run * run;
        int own = HAS_OPERAND(1) ? int_at(k, 1, at, position) : position;
        uint key = order_key(x, own) ^ flip;

        int rank = start;
        if (HAS_OPERAND(1)) {
            int first = (position / run ^ 1) * run;
            int low = first;
            int high = min(first + run, count);
            while (low < high) {
                int middle = low + (high - low) / 2;
                int other = int_at(k, 1, at, middle);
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

/* The top-k of rows with no more values than the group has threads: each counts those that come
 * before it. If slot 1 is there, it gets the softmax of the chosen values. */
DEVICE void run_short_top_k(context k) {
    int count = SIZE(0, 3);
    int own = min(THREAD, count - 1);
    int wanted = SIZE(SLOT_OUT, 3);
    wait_for_earlier_kernels();

    EACH_GROUP (row, count_rows(k, SLOT_OUT)) {
        row_index at = split_row(k, SLOT_OUT, row);
        place x = row_start(k, 0, at);
        uint key = order_key(x, own);
        float value = nth_float(x, own);
        GROUP_BARRIER();
        SHARED_WORD(THREAD) = THREAD < count ? key : 0U;
        GROUP_BARRIER();

        /* No key is so large that adding one to break a tie overflows. */
        int rank = 0;
        for (int first = 0; first < (THREAD < count ? count : 0); first += 16)
            UNROLLED (i, 16) {
                uint wins_ties = first + i < own ? 1U : 0U;
                rank += SHARED_WORD(first + i) + wins_ties > key ? 1 : 0;
            }

        bool is_chosen = THREAD < count && rank < wanted;
        GROUP_BARRIER();
        if (is_chosen) {
            SHARED_WORD(rank) = float_bits(value);
            store_word(element(k, SLOT_OUT, at, rank), UINT(own));
        }
        GROUP_BARRIER();

        if (THREAD < wanted && HAS_OPERAND(1)) {
            float best = fmaxf(bits_float(SHARED_WORD(0)), LOWEST);
            float total = 0.0F;
            PARTLY_UNROLLED
                for (int i = 0; i < wanted; i++)
                    total += expf(bits_float(SHARED_WORD(i)) - best);

            float share = expf(bits_float(SHARED_WORD(THREAD)) - best);
            store_float(element(k, 1, at, THREAD), share / (total == 0.0F ? 1.0F : total));
        }
    }
}
