/* The RMS norm or the layer norm of aligned rows, plus an addend and times a factor if the launch
 * has those. A layer norm's bias is such an addend. A group takes a row at a time. */

STRUCT(four_fours) {
    float4 of[4];
};

/* This thread's fours of a stretch of a row, or `absent` if the launch has no such operand. Those
 * past the row's end repeat its last. */
DEVICE four_fours load_stretch(context k, int slot, row_index at, int first, float absent) {
    four_fours fours;
    UNROLLED (i, 4)
        fours.of[i] = make_float4(absent, absent, absent, absent);
    if (HAS_OPERAND(slot))
        UNROLLED (i, 4)
            fours.of[i] =
                load_aligned_four(BP_TYPE_F32, row_start(k, slot, at),
                                  min(first + i * THREADS + THREAD, SIZE(SLOT_OUT, 3) / 4 - 1));
    return fours;
}

DEVICE float4 centred(float4 values, float centre) {
    return make_float4(values.x - centre, values.y - centre, values.z - centre, values.w - centre);
}

/* Of the values' distances from the centre, or else of the squares of those. */
DEVICE float sum_stretch(context k, four_fours x, int first, float centre, bool squares) {
    float sum = 0.0F;
    UNROLLED (i, 4) {
        float4 v = centred(x.of[i], centre);
        float term = squares ? add_dot(0.0F, v, v) : v.x + v.y + v.z + v.w;
        sum += 4 * (first + i * THREADS + THREAD) < SIZE(SLOT_OUT, 3) ? term : 0.0F;
    }
    return sum;
}

/* The mean of the same over a row, whose first stretch is `held`. */
DEVICE float mean_of_row(context k, row_index at, four_fours held, float centre, bool squares) {
    float sum = sum_stretch(k, held, 0, centre, squares);
    for (int first = 4 * THREADS; 4 * first < SIZE(SLOT_OUT, 3); first += 4 * THREADS)
        sum += sum_stretch(k, load_stretch(k, 0, at, first, 0.0F), first, centre, squares);
    return sum_group(k, sum) / FLOAT(SIZE(SLOT_OUT, 3));
}

DEVICE float centre_of_row(context k, row_index at, four_fours held) {
#ifdef HAS_SHUFFLES
    if (NODE.op != BP_OP_LAYER_NORM)
        return 0.0F;
#endif
    /* Some compilers for CPUs go wrong on a barrier under a condition. */
    float mean = mean_of_row(k, at, held, 0.0F, false);
    return NODE.op == BP_OP_LAYER_NORM ? mean : 0.0F;
}

STRUCT(norm_stretch) {
    four_fours x, weights, addends;
};

DEVICE norm_stretch load_norm_stretch(context k, row_index at, int first) {
    norm_stretch stretch;
    stretch.x = load_stretch(k, 0, at, first, 0.0F);
    stretch.weights = load_stretch(k, 1, at, first, 1.0F);
    stretch.addends = load_stretch(k, SLOT_NORM_ADDEND, at, first, 0.0F);
    return stretch;
}

DEVICE void store_norm_stretch(context k, row_index at, int first, norm_stretch stretch,
                               float centre, float inverse, float factor) {
    UNROLLED (i, 4) {
        int four = first + i * THREADS + THREAD;
        float4 normed = multiply_floats(scale_floats(centred(stretch.x.of[i], centre), inverse),
                                        stretch.weights.of[i]);
        if (4 * four < SIZE(SLOT_OUT, 3))
            store_aligned_four(
                row_start(k, SLOT_OUT, at), four,
                scale_floats(add_scaled(stretch.addends.of[i], 1.0F, normed), factor));
    }
}

/* Most rows are one stretch, which waits in registers for the norm's factor. */
DEVICE void run_aligned_norm(context k) {
    int size = SIZE(SLOT_OUT, 3);
#ifdef HAS_EARLY_START
    if (THREAD == 0 && GROUP == 0 && HAS_OPERAND(1))
        prefetch_weights(slot_start(k, 1), 4 * size);
    if (THREAD == 0 && GROUP == 0 && NODE.op == BP_OP_LAYER_NORM && HAS_OPERAND(SLOT_NORM_ADDEND))
        prefetch_weights(slot_start(k, SLOT_NORM_ADDEND), 4 * size);
#endif
    wait_for_earlier_kernels();

    float factor = 1.0F;
    if (HAS_OPERAND(SLOT_NORM_FACTOR))
        factor = load_float(slot_start(k, SLOT_NORM_FACTOR));

    EACH_GROUP (row, count_rows(k, SLOT_OUT)) {
        row_index at = split_row(k, SLOT_OUT, row);
        norm_stretch held = load_norm_stretch(k, at, 0);
        float centre = centre_of_row(k, at, held.x);
        float inverse = 1.0F / sqrtf(mean_of_row(k, at, held.x, centre, true) + NODE.first);

        store_norm_stretch(k, at, 0, held, centre, inverse, factor);
        for (int first = 4 * THREADS; 4 * first < size; first += 4 * THREADS)
            store_norm_stretch(k, at, first, load_norm_stretch(k, at, first), centre, inverse,
                               factor);
    }
}
