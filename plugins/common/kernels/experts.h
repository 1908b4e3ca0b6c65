/* The steps before and after the products of experts. */

/* The top-k of rows with no more values than the group has threads: each counts those that come
 * before it. If slot 1 is there, it gets the softmax of the chosen values. */
DEVICE void run_short_top_k(context k) {
    wait_for_earlier_kernels();
    int count = SIZE(0, 3), own = min(THREAD, count - 1);
    EACH_GROUP (row, count_rows(k, SLOT_OUT)) {
        row_index at = split_row(k, SLOT_OUT, row);
        place x = row_start(k, 0, at);
        uint key = order_key(x, own);
        float value = nth_float(x, own);
        GROUP_BARRIER();
        SHARED_WORD(THREAD) = key;
        GROUP_BARRIER();
        int rank = 0;
        PARTLY_UNROLLED for (int other = 0; other < count; other++) rank +=
            comes_before(SHARED_WORD(other), other, key, own) ? 1 : 0;
        bool is_chosen = THREAD < count && rank < SIZE(SLOT_OUT, 3);
        float best = bits_float(fold_group(k, FOLD_MAX, float_bits(fmaxf(value, LOWEST))));
        float share = is_chosen ? expf(value - best) : 0.0F, total = sum_group(k, share);
        if (is_chosen)
            store_word(element(k, SLOT_OUT, at, rank), UINT(own));
        if (is_chosen && HAS_OPERAND(1))
            store_float(element(k, 1, at, rank), share / (total == 0.0F ? 1.0F : total));
    }
}

DEVICE void run_weighted_sum(context k) {
    wait_for_earlier_kernels();
    int size = SIZE(SLOT_OUT, 3);
    GRID_LOOP (i, SIZE(SLOT_OUT, 2) * size) {
        row_index at = row_of(0, 0, i / size);
        place weights = row_start(k, 1, at), x = element(k, 0, row_of(0, at.c, 0), i % size);
        float sum = HAS_OPERAND(2) ? float_at(k, 2, at, i % size) : 0.0F;
        PARTLY_UNROLLED for (int part = 0; part < SIZE(0, 2); part++) sum +=
            nth_float(weights, part) * load_float(after(x, times(part, OPERAND(0).stride[2])));
        store_float(element(k, SLOT_OUT, at, i % size), sum);
    }
}
