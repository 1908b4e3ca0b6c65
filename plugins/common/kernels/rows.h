/* Sums and norms over whole rows. */

/* What a row's values are measured from: the largest for softmax, the mean for layer_norm, and
 * otherwise 0. For sum and mean it is the result. */
DEVICE float row_centre(context k, place x) {
    uint op = NODE.op;
    bool is_softmax = op == BP_OP_SOFTMAX;
    bool is_centred = op != BP_OP_RMS_NORM && op != BP_OP_L2_NORM;

    float centre = is_softmax ? LOWEST : 0.0F;
    EACH_THREAD (i, is_centred ? SIZE(0, 3) : 0) {
        float value = nth_float(x, i);
        centre = is_softmax ? fmaxf(centre, value) : centre + value;
    }
    centre = bits_float(fold_group(k, is_softmax ? FOLD_MAX : FOLD_SUM, float_bits(centre)));

    if (is_softmax || op == BP_OP_SUM)
        return centre;
    return centre / FLOAT(SIZE(0, 3));
}

/* `total` is of softmax's exponentials, or of a norm's squares. */
DEVICE float row_divisor(context k, float total) {
    if (NODE.op == BP_OP_SOFTMAX)
        return total == 0.0F ? 1.0F : total;
    if (NODE.op == BP_OP_L2_NORM)
        return fmaxf(sqrtf(total), NODE.first);
    return sqrtf(total / FLOAT(SIZE(0, 3)) + NODE.first);
}

/* Norms, softmax, sum and mean. A group takes a row at a time. Every op passes the same barriers.
 */
DEVICE void run_row_sums(context k) {
    wait_for_earlier_kernels();
    bool is_softmax = NODE.op == BP_OP_SOFTMAX;
    bool only_sums = NODE.op == BP_OP_SUM || NODE.op == BP_OP_MEAN;

    EACH_GROUP (row, count_rows(k, SLOT_OUT)) {
        row_index at = split_row(k, SLOT_OUT, row);
        place x = row_start(k, 0, at);
        float centre = row_centre(k, x);

        float total = 0.0F;
        EACH_THREAD (i, only_sums ? 0 : SIZE(0, 3)) {
            float value = nth_float(x, i) - centre;
            total += is_softmax ? expf(value) : value * value;
        }
        float divisor = row_divisor(k, sum_group(k, total));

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
            float sums[SCAN_RUN];
            float sum = 0.0F;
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

/* Adds up the experts' results. Eight loads are under way together. */
DEVICE void run_weighted_sum(context k) {
    wait_for_earlier_kernels();
    int size = SIZE(SLOT_OUT, 3);
    int parts = SIZE(0, 2);

    GRID_LOOP (i, SIZE(SLOT_OUT, 2) * size) {
        row_index at = row_of(0, 0, i / size);
        place weights = row_start(k, 1, at);
        place x = element(k, 0, row_of(0, at.c, 0), i % size);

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
