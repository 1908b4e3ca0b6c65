/* RoPE: turns pairs of values by an angle that grows with the position. Products fuse it too. */

DEVICE float rope_frequency(rope_arguments rope, int pair, place factors) {
    /* How much of the position's scale this pair takes, as in YaRN. */
    float ramp = 1.0F;
    if (rope.ramp_width > 0.0F)
        ramp = fminf(fmaxf((FLOAT(pair) - rope.ramp_start) / rope.ramp_width, 0.0F), 1.0F);

    float frequency =
        exp2f(FLOAT(pair) * rope.log2_step) * (1.0F - ramp + ramp * rope.position_scale);
    if (rope.has_factors != 0)
        return frequency / nth_float(factors, pair);
    return frequency;
}

DEVICE float2 turn(rope_arguments rope, float2 value, float angle) {
    float2 by = rough_sine_cosine(angle);
    return make_float2(rope.magnitude * (value.x * by.y - value.y * by.x),
                       rope.magnitude * (value.x * by.x + value.y * by.y));
}

/* Pairs past the rope's dims are copied. */
DEVICE void run_rope(context k) {
    wait_for_earlier_kernels();
    int size = SIZE(SLOT_OUT, 3);
    int pairs = ceil_div(size, 2);
    int turning = NODE.rope.pairs;

    GRID_LOOP (i, count_rows(k, SLOT_OUT) * pairs) {
        row_index at = split_row(k, SLOT_OUT, i / pairs);
        int pair = i % pairs;
        bool apart = pair < turning && NODE.rope.is_apart != 0;
        int first = apart ? pair : 2 * pair;
        int second = min(first + (apart ? turning : 1), size - 1);

        float2 value = make_float2(float_at(k, 0, at, first), float_at(k, 0, at, second));
        if (pair < turning) {
            float position = FLOAT(nth_int(slot_start(k, 1), at.b));
            value = turn(NODE.rope, value,
                         position * rope_frequency(NODE.rope, pair, slot_start(k, 2)));
        }

        store_float(element(k, SLOT_OUT, at, first), value.x);
        if (second != first)
            store_float(element(k, SLOT_OUT, at, second), value.y);
    }
}
