/* Reads a fused product's activations, and applies the norm that comes before it. */

/* Of an output row. */
DEVICE place input_row(context k, int token) {
    return after(slot_start(k, SLOT_X), times(token / PRODUCT.outputs_per_input, PRODUCT.x_stride));
}

/* Activations 4 * i onward, times the norm's weight. */
DEVICE float4 weigh_input(context k, float4 x, int i) {
    if (PRODUCT.has_norm_weight == 0)
        return x;
    return multiply_floats(x, load_aligned_four(BP_TYPE_F32, slot_start(k, SLOT_NORM), i));
}

DEVICE float4 weighted_input(context k, place x, int i) {
    return weigh_input(k, load_aligned_four(BP_TYPE_F32, x, i), i);
}

/* The norm's weights, or ones: fours `first`, `first + step` and so on, but none past `last`. With
 * a condition for each, a load would wait for the one before. */
DEVICE four_fours norm_weights(context k, int first, int step, int last) {
    four_fours weights;
    UNROLLED (i, 4)
        weights.of[i] = make_float4(1.0F, 1.0F, 1.0F, 1.0F);
    if (PRODUCT.has_norm_weight != 0)
        UNROLLED (i, 4)
            weights.of[i] = load_aligned_four(BP_TYPE_F32, slot_start(k, SLOT_NORM),
                                              min(first + i * step, last));
    return weights;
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
    if (PRODUCT.is_normed == 0)
        return 1.0F;
    return 1.0F / sqrtf(squares / FLOAT(PRODUCT.columns) + PRODUCT.epsilon);
}
