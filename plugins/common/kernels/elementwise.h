/* Ops in which a thread needs no other: elementwise, rope and the state-space scan. */

DEVICE float apply(context k, float u, float v) {
    switch (NODE.op) {
    case BP_OP_ADD: return u + v;
    case BP_OP_SUB: return u - v;
    case BP_OP_MUL: return u * v;
    case BP_OP_DIV: return u / v;
    case BP_OP_SCALE: return u * NODE.first + NODE.second;
    case BP_OP_CLAMP: return u < NODE.first ? NODE.first : u > NODE.second ? NODE.second : u;
    case BP_OP_SIGMOID: return sigmoid(u);
    case BP_OP_TANH: return tanhf(u);
    case BP_OP_EXP: return expf(u);
    case BP_OP_LOG: return logf(u);
    case BP_OP_SQRT: return sqrtf(u);
    case BP_OP_SIN: return sine_cosine(u).x;
    case BP_OP_COS: return sine_cosine(u).y;
    case BP_OP_SOFTPLUS: return u > 20.0F ? u : log1pf(expf(u));
    default: return activate(NODE.op, u) * v;
    }
}

DEVICE void run_elementwise(context k) {
    wait_for_earlier_kernels();
    GRID_LOOP (i, count_rows(k, SLOT_OUT) * SIZE(SLOT_OUT, 3)) {
        row_index at = split_row(k, SLOT_OUT, i / SIZE(SLOT_OUT, 3));
        int column = i % SIZE(SLOT_OUT, 3);
        store_float(element(k, SLOT_OUT, at, column),
                    apply(k, float_at(k, 0, at, column),
                          HAS_OPERAND(1) ? float_at(k, 1, at, column) : 1.0F));
    }
}

/* Pairs past the rope's dims are copied. */
DEVICE void run_rope(context k) {
    wait_for_earlier_kernels();
    int size = SIZE(SLOT_OUT, 3), pairs = ceil_div(size, 2), turning = NODE.rope.pairs;
    GRID_LOOP (i, count_rows(k, SLOT_OUT) * pairs) {
        row_index at = split_row(k, SLOT_OUT, i / pairs);
        int pair = i % pairs;
        bool apart = pair < turning && NODE.rope.is_apart != 0;
        int first = apart ? pair : 2 * pair, second = min(first + (apart ? turning : 1), size - 1);
        float2 value = make_float2(float_at(k, 0, at, first), float_at(k, 0, at, second));
        if (pair < turning)
            value = turn(NODE.rope, value,
                         FLOAT(nth_int(slot_start(k, 1), at.b)) *
                             rope_frequency(NODE.rope, pair, slot_start(k, 2)));
        store_float(element(k, SLOT_OUT, at, first), value.x);
        if (second != first)
            store_float(element(k, SLOT_OUT, at, second), value.y);
    }
}

#define SCAN_STATES 16

/* Runs all tokens through SCAN_STATES states of a channel, and adds to the output. */
DEVICE void scan_states(context k, row_index channel, int first) {
    int s = channel.a, head = channel.b, count = SIZE(0, 3) - first;
    int group = head / (SIZE(SLOT_OUT, 2) / SIZE(4, 2));
    int slot = HAS_OPERAND(6) ? nth_int(slot_start(k, 6), s) : s;
    bool is_kept = slot >= 0 && slot < SIZE(0, 0);
    row_index state = row_of(slot, head, channel.c);
    float h[SCAN_STATES];
    UNROLLED (n, SCAN_STATES)
        h[n] = is_kept && n < count ? float_at(k, 0, state, first + n) : 0.0F;
    for (int t = 0; t < SIZE(SLOT_OUT, 1); t++) {
        place y = element(k, SLOT_OUT, row_of(s, t, head), channel.c);
        float dt = float_at(k, 2, row_of(0, s, t), head), sum = first > 0 ? load_float(y) : 0.0F;
        float x = dt * float_at(k, 1, row_of(s, t, head), channel.c);
        UNROLLED (n, SCAN_STATES) {
            if (n < count) {
                h[n] = h[n] * expf(dt * float_at(k, 3, row_of(0, 0, head), first + n)) +
                       x * float_at(k, 4, row_of(s, t, group), first + n);
                sum += h[n] * float_at(k, 5, row_of(s, t, group), first + n);
            }
        }
        store_float(y, sum);
    }
    UNROLLED (n, SCAN_STATES)
        if (is_kept && n < count)
            store_float(element(k, 0, state, first + n), h[n]);
}

DEVICE void run_ssm_scan(context k) {
    wait_for_earlier_kernels();
    int heads = SIZE(SLOT_OUT, 2), channels = SIZE(SLOT_OUT, 3);
    GRID_LOOP (i, SIZE(SLOT_OUT, 0) * heads * channels)
        for (int first = 0; first < SIZE(0, 3); first += SCAN_STATES)
            scan_states(k, row_of(i / channels / heads, i / channels % heads, i % channels), first);
}
