/* A node's tensors, with any strides, and the arithmetic that several kernels share. */

#define OPERAND(slot) NODE.operands[slot]
#define SIZE(slot, axis) NODE.operands[slot].shape[axis]
#define HAS_OPERAND(slot) (NODE.operands[slot].is_present != 0)

STRUCT(row_index) {
    int a, b, c;
};

DEVICE row_index row_of(int a, int b, int c) {
    row_index at;
    at.a = a;
    at.b = b;
    at.c = c;
    return at;
}

DEVICE int count_rows(context k, int slot) {
    return SIZE(slot, 0) * SIZE(slot, 1) * SIZE(slot, 2);
}

DEVICE row_index split_row(context k, int slot, int row) {
    int outer = row / SIZE(slot, 2);
    return row_of(outer / SIZE(slot, 1), outer % SIZE(slot, 1), row % SIZE(slot, 2));
}

DEVICE extent times(int count, uint bytes) {
    return EXTENT(count) * EXTENT(bytes);
}

DEVICE extent row_offset(context k, int slot, row_index at) {
    return times(at.a, OPERAND(slot).stride[0]) + times(at.b, OPERAND(slot).stride[1]) +
           times(at.c, OPERAND(slot).stride[2]);
}

DEVICE place row_start(context k, int slot, row_index at) {
    return after(slot_start(k, slot), row_offset(k, slot, at));
}

/* Of a value, or of a block. */
DEVICE place element(context k, int slot, row_index at, int column) {
    return after(row_start(k, slot, at), times(column, OPERAND(slot).stride[3]));
}

DEVICE float float_at(context k, int slot, row_index at, int column) {
    return load_float(element(k, slot, at, column));
}

DEVICE int int_at(context k, int slot, row_index at, int column) {
    return INT(load_word(element(k, slot, at, column)));
}

DEVICE float nth_float(place start, int index) {
    return load_float(after(start, times(index, 4U)));
}

DEVICE int nth_int(place start, int index) {
    return INT(load_word(after(start, times(index, 4U))));
}

DEVICE float4 decode_four(uint type, coded_four four) {
    return make_float4(decode_one(type, four, 0), decode_one(type, four, 1),
                       decode_one(type, four, 2), decode_one(type, four, 3));
}

DEVICE float4 widen_four(uint type, uint low, uint high) {
    return make_float4(widen(type, low), widen(type, low >> 16), widen(type, high),
                       widen(type, high >> 16));
}

/* Values 4 * i onward of an aligned row of floats. */
DEVICE float4 load_aligned_four(uint type, place row, int i) {
    if (type == BP_TYPE_F32)
        return quad_floats(load_quad(after(row, times(i, 16U))));
    uint2 bits = load_pair(after(row, times(i, 8U)));
    return widen_four(type, bits.x, bits.y);
}

/* The same of any contiguous row of floats, with zeros past its end. */
DEVICE float4 load_plain_four(context k, int slot, uint type, place row, int i) {
    int left = SIZE(slot, 3) - 4 * i;
    if (OPERAND(slot).is_aligned != 0 && left >= 4)
        return load_aligned_four(type, row, i);
    float4 values = zero_floats();
    ROLLED
        for (int j = min(left, 4) - 1; j >= 0; j--)
            values = make_float4(
                load_plain(type, after(row, times(4 * i + j, type == BP_TYPE_F32 ? 4U : 2U))),
                values.x, values.y, values.z);
    return values;
}

DEVICE float4 load_four(context k, int slot, uint type, place row, int i) {
    if (HAS_BLOCKS(type))
        return decode_four(
            type, load_coded(type, row, OPERAND(slot).is_split != 0, SIZE(slot, 3), 4 * i));
    return load_plain_four(k, slot, type, row, i);
}

DEVICE float value_at(context k, int slot, uint type, row_index at, int column) {
    if (!HAS_BLOCKS(type))
        return load_plain(type, element(k, slot, at, column));
    return decode_one(type,
                      load_coded(type, row_start(k, slot, at), OPERAND(slot).is_split != 0,
                                 SIZE(slot, 3), column),
                      column & 3);
}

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
    default: return x < 0.0F ? 0.0F : x;
    }
}

DEVICE float rope_frequency(rope_arguments rope, int pair, place factors) {
    float ramp = rope.ramp_width > 0.0F
                     ? fminf(fmaxf((FLOAT(pair) - rope.ramp_start) / rope.ramp_width, 0.0F), 1.0F)
                     : 1.0F;
    float frequency =
        exp2f(FLOAT(pair) * rope.log2_step) * (1.0F - ramp + ramp * rope.position_scale);
    return rope.has_factors != 0 ? frequency / nth_float(factors, pair) : frequency;
}

DEVICE float2 turn(rope_arguments rope, float2 value, float angle) {
    float2 by = rough_sine_cosine(angle);
    return make_float2(rope.magnitude * (value.x * by.y - value.y * by.x),
                       rope.magnitude * (value.x * by.x + value.y * by.y));
}
