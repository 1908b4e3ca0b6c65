/* Finds and reads values in a node's tensors, whatever their strides. */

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

DEVICE void store_aligned_four(place row, int i, float4 values) {
    place at = after(row, times(i, 16U));
    store_pair(at, make_uint2(float_bits(values.x), float_bits(values.y)));
    store_pair(after(at, 8), make_uint2(float_bits(values.z), float_bits(values.w)));
}

/* Values 4 * i onward of any contiguous row of floats, with zeros past its end. */
DEVICE float4 load_plain_four(context k, int slot, uint type, place row, int i) {
    int left = SIZE(slot, 3) - 4 * i;
    if (OPERAND(slot).is_aligned != 0 && left >= 4)
        return load_aligned_four(type, row, i);

    float4 values = zero_floats();
    ROLLED
        for (int j = min(left, 4) - 1; j >= 0; j--) {
            place at = after(row, times(4 * i + j, type == BP_TYPE_F32 ? 4U : 2U));
            values = make_float4(load_plain(type, at), values.x, values.y, values.z);
        }
    return values;
}

/* The same of a KV cache, which has one of two block types and is never split. */
DEVICE float4 load_four(context k, int slot, uint type, place row, int i) {
    if (!HAS_BLOCKS(type))
        return load_plain_four(k, slot, type, row, i);
    if (type == BP_TYPE_Q8_0)
        return decode_four(BP_TYPE_Q8_0, load_basic_coded(BP_TYPE_Q8_0, row, false, 0, 4 * i));
    return decode_four(BP_TYPE_Q4_0, load_basic_coded(BP_TYPE_Q4_0, row, false, 0, 4 * i));
}

DEVICE float4 load_weight_four(context k, int slot, uint type, place row, int i) {
    if (HAS_BLOCKS(type))
        return decode_four(
            type, load_coded(type, row, OPERAND(slot).is_split != 0, SIZE(slot, 3), 4 * i));
    return load_plain_four(k, slot, type, row, i);
}

DEVICE float value_at(context k, int slot, uint type, row_index at, int column) {
    if (!HAS_BLOCKS(type))
        return load_plain(type, element(k, slot, at, column));

    place row = row_start(k, slot, at);
    coded_four four = load_coded(type, row, OPERAND(slot).is_split != 0, SIZE(slot, 3), column);
    return decode_one(type, four, column & 3);
}
