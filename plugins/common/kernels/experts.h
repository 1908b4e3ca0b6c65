/* The steps before and after the products of experts. */

/* The top-k of rows with no more values than the group has threads: each counts those that come
 * before it. If slot 1 is there, it gets the softmax of the chosen values. */
DEVICE void run_short_top_k(context k) {
    int count = SIZE(0, 3), own = min(THREAD, count - 1), wanted = SIZE(SLOT_OUT, 3);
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
            UNROLLED (i, 16)
                rank += SHARED_WORD(first + i) + (first + i < own ? 1U : 0U) > key ? 1 : 0;
        bool is_chosen = THREAD < count && rank < wanted;
        GROUP_BARRIER();
        if (is_chosen) {
            SHARED_WORD(rank) = float_bits(value);
            store_word(element(k, SLOT_OUT, at, rank), UINT(own));
        }
        GROUP_BARRIER();
        if (THREAD < wanted && HAS_OPERAND(1)) {
            float best = fmaxf(bits_float(SHARED_WORD(0)), LOWEST), total = 0.0F;
            PARTLY_UNROLLED for (int i = 0; i < wanted; i++) total +=
                expf(bits_float(SHARED_WORD(i)) - best);
            store_float(element(k, 1, at, THREAD), expf(bits_float(SHARED_WORD(THREAD)) - best) /
                                                       (total == 0.0F ? 1.0F : total));
        }
    }
}

DEVICE void run_weighted_sum(context k) {
    wait_for_earlier_kernels();
    int size = SIZE(SLOT_OUT, 3), parts = SIZE(0, 2);
    GRID_LOOP (i, SIZE(SLOT_OUT, 2) * size) {
        row_index at = row_of(0, 0, i / size);
        place weights = row_start(k, 1, at), x = element(k, 0, row_of(0, at.c, 0), i % size);
        float sum = HAS_OPERAND(2) ? float_at(k, 2, at, i % size) : 0.0F;
        for (int first = 0; first < parts; first += 8)
            UNROLLED (j, 8) {
                int part = min(first + j, parts - 1);
                float term = nth_float(weights, part) *
                             load_float(after(x, times(part, OPERAND(0).stride[2])));
                sum += first + j < parts ? term : 0.0F;
            }
        store_float(element(k, SLOT_OUT, at, i % size), sum);
    }
}
