/* Ops in which each output depends on one value of each input. */

#ifndef HAS_ACCURATE_EXP
#define accurate_exp expf
#endif

/* Capping the exponent keeps the divisor where every device divides accurately. */
DEVICE float sigmoid(float x) {
    float share = rough_inverse(1.0F + expf(-x));
    return x < -80.0F ? 0.0F : share;
}

/* The activation of an op, gated or not. */
DEVICE float activate(uint op, float x) {
    switch (op) {
    case BP_OP_SWIGLU:
    case BP_OP_SILU: return x * sigmoid(x);
    case BP_OP_GEGLU:
    case BP_OP_GELU: return 0.5F * x * erfcf(-x * 0.70710678F);
    case BP_OP_GEGLU_TANH:
    case BP_OP_GELU_TANH: return x * sigmoid(x * (1.5957691216F + 0.0713548163F * x * x));
    case BP_OP_GLU:
    case BP_OP_SIGMOID: return sigmoid(x);
    default: return x < 0.0F ? 0.0F : x;
    }
}

DEVICE float clamp_keeping_nan(float x, float low, float high) {
    float capped = x > high ? high : x;
    return x < low ? low : capped;
}

DEVICE float softplus(float x) {
    return x > 20.0F ? x : log1pf(expf(x));
}

DEVICE float clamped_swiglu(float gate, float up, float alpha, float limit) {
    float capped = gate > limit ? limit : gate;
    return capped * sigmoid(capped * alpha) * (clamp_keeping_nan(up, -limit, limit) + 1.0F);
}

/* The node's op. `v` is 1 where it has only one input. */
DEVICE float apply(context k, float u, float v) {
    switch (NODE.op) {
    case BP_OP_ADD: return u + v;
    case BP_OP_SUB: return u - v;
    case BP_OP_MUL: return u * v;
    case BP_OP_DIV: return u / v;
    case BP_OP_SCALE: return u * NODE.first + NODE.second;
    case BP_OP_CLAMP: return clamp_keeping_nan(u, NODE.first, NODE.second);
    case BP_OP_TANH: return tanhf(u);
    case BP_OP_EXP: return accurate_exp(u);
    case BP_OP_LOG: return logf(u);
    case BP_OP_SQRT: return sqrtf(u);
    case BP_OP_SIN: return sine_cosine(u).x;
    case BP_OP_COS: return sine_cosine(u).y;
    case BP_OP_SOFTPLUS: return softplus(u);
    case BP_OP_RELU2: return u < 0.0F ? 0.0F : u * u;
    case BP_OP_SOFT_CAP: return NODE.first * tanhf(u / NODE.first);
    case BP_OP_CLAMPED_SWIGLU: return clamped_swiglu(u, v, NODE.first, NODE.second);
    default: return activate(NODE.op, u) * v;
    }
}

/* What an input's row gets from a table of biases. 0 if its id is out of range. */
DEVICE float bias_of_row(context k, int slot, int row, int column) {
    int id = nth_int(slot_start(k, SLOT_BIAS_IDS), row);
    bool is_in_range = id >= 0 && id < SIZE(slot, 2);
    float bias = float_at(k, slot, row_of(0, 0, is_in_range ? id : 0), column);
    return is_in_range ? bias : 0.0F;
}

DEVICE void run_elementwise(context k) {
    wait_for_earlier_kernels();
    GRID_LOOP (i, count_rows(k, SLOT_OUT) * SIZE(SLOT_OUT, 3)) {
        int row = i / SIZE(SLOT_OUT, 3);
        row_index at = split_row(k, SLOT_OUT, row);
        int column = i % SIZE(SLOT_OUT, 3);

        float u = float_at(k, 0, at, column);
        float v = 1.0F;
        if (HAS_OPERAND(1))
            v = float_at(k, 1, at, column);
        if (HAS_OPERAND(SLOT_BIAS_IDS)) {
            u += bias_of_row(k, SLOT_FIRST_BIASES, row, column);
            v += bias_of_row(k, SLOT_SECOND_BIASES, row, column);
        }
        store_float(element(k, SLOT_OUT, at, column), apply(k, u, v));
    }
}
