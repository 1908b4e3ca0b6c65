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

DEVICE float open_gate(context k, float gate) {
    return sigmoid(gate) * (NODE.mixer.activation == BP_OP_SILU ? gate : 1.0F);
}

/* A crew takes a row. It is a team where rows are short, and otherwise the whole group. */
DEVICE void run_gated_norm(context k) {
    int crew = NODE.mixer.crew;
    int size = SIZE(SLOT_OUT, 3);
    int rows = count_rows(k, SLOT_OUT);
    bool gates_first = HAS_OPERAND(2) && NODE.mixer.gates_first != 0;
    wait_for_earlier_kernels();

    EACH_GROUP (block, ceil_div(rows, THREADS / crew)) {
        int row = block * (THREADS / crew) + THREAD / crew;
        int first = row < rows ? THREAD % crew : size;
        row_index at = split_row(k, SLOT_OUT, min(row, rows - 1));

        float squares = 0.0F;
        PARTLY_UNROLLED
            for (int i = first; i < size; i += crew) {
                float value = float_at(k, 0, at, i);
                if (gates_first)
                    value *= open_gate(k, float_at(k, 2, at, i));
                squares += value * value;
            }
        squares = sum_team(k, squares);
        if (crew > TEAM)
            squares = sum_group(k, THREAD % TEAM == 0 ? squares : 0.0F);
        float factor = 1.0F / sqrtf(squares / FLOAT(size) + NODE.first);

        /* No store comes between the loads of a round, so they are under way together. */
        for (int start = first; start < size; start += 4 * crew) {
            float values[4];
            float gates[4];
            UNROLLED (j, 4) {
                int i = min(start + j * crew, size - 1);
                values[j] = float_at(k, 0, at, i) * float_at(k, 1, at, i);
                gates[j] = HAS_OPERAND(2) ? float_at(k, 2, at, i) : 0.0F;
            }

            UNROLLED (j, 4) {
                float gate = HAS_OPERAND(2) ? open_gate(k, gates[j]) : 1.0F;
                if (start + j * crew < size)
                    store_float(element(k, SLOT_OUT, at, start + j * crew),
                                values[j] * factor * gate);
            }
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

        for (int first = 0; first < (HAS_OPERAND(SLOT_BIAS_IDS) ? parts : 0); first += 4)
            UNROLLED (j, 4) {
                int part = min(first + j, parts - 1);
                float term = nth_float(weights, part) *
                             bias_of_row(k, SLOT_FIRST_BIASES, at.c * parts + part, i % size);
                sum += first + j < parts ? term : 0.0F;
            }
        store_float(element(k, SLOT_OUT, at, i % size), sum);
    }
}
