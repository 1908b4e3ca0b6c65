/* Reads and writes values of each type in GGUF's layout. Kernels include this too, so it keeps to
 * what their languages share. Before including it, define BLOCK_FUNCTION and provide the type
 * numbers, the fixed-width integers and the conversions of support/half.h. */
#ifndef COMMON_BLOCKS_H
#define COMMON_BLOCKS_H

/* Whether a block is an f16 scale and a payload of whole words, and where in it those are. */
BLOCK_FUNCTION int has_lone_scale(uint32_t type) {
    return type == BP_TYPE_Q4_0 || type == BP_TYPE_Q8_0 || type == BP_TYPE_Q6_K;
}

BLOCK_FUNCTION int64_t words_position(uint32_t type) {
    return type == BP_TYPE_Q4_0 || type == BP_TYPE_Q8_0 ? 2 : 0;
}

BLOCK_FUNCTION int64_t scale_position(uint32_t type) {
    return type == BP_TYPE_Q6_K ? 208 : 0;
}

BLOCK_FUNCTION float half_at(const uint8_t *bytes) {
    return f16_to_float(*(const uint16_t *)bytes);
}

/* Q4_K and Q5_K keep eight 6-bit scales and minimums in 12 bytes. `which` is 0 for a scale and 1
 * for a minimum. Selects rather than branches, which some drivers can't compile. */
BLOCK_FUNCTION int six_bit_scale(const uint8_t *scales, int group, int which) {
    int first = scales[(group & 3) + 4 * which], last = scales[(group & 3) + 8];
    int late = (last >> 4 * which & 15) | (first >> 6) << 4;
    return group < 4 ? first & 63 : late;
}

BLOCK_FUNCTION float decode_k_nibble(const uint8_t *block, int i, int has_fifth_bit) {
    int group = i >> 5, lane = i & 31;
    int code = block[16 + 32 * has_fifth_bit + 32 * (group >> 1) + lane] >> 4 * (group & 1) & 15;
    code |= (block[16 + lane] >> group & has_fifth_bit) << 4;
    return half_at(block) * (float)(six_bit_scale(block + 4, group, 0) * code) -
           half_at(block + 2) * (float)six_bit_scale(block + 4, group, 1);
}

/* Value `i` of a payload, before its lone scale, which a packed layout may keep elsewhere. */
BLOCK_FUNCTION float decode_payload(uint32_t type, const uint8_t *payload, int i) {
    if (type == BP_TYPE_Q8_0)
        return (float)(int8_t)payload[i];
    if (type == BP_TYPE_Q4_0)
        return (float)((payload[i & 15] >> (i >> 2 & 4) & 15) - 8);
    int side = i >> 7, quarter = i >> 5 & 3, lane = i & 31;
    int low = payload[64 * side + 32 * (quarter & 1) + lane] >> 4 * (quarter >> 1) & 15;
    int high = payload[128 + 32 * side + lane] >> 2 * quarter & 3;
    return (float)((int8_t)payload[192 + (i >> 4)] * ((low | high << 4) - 32));
}

/* Value `i` of a contiguous row. */
BLOCK_FUNCTION float decode_value(uint32_t type, const uint8_t *row, int64_t i) {
    switch (type) {
    case BP_TYPE_F32: return ((const float *)row)[i];
    case BP_TYPE_F16: return half_at(row + 2 * i);
    case BP_TYPE_BF16: return bf16_to_float(((const uint16_t *)row)[i]);
    case BP_TYPE_I32: return (float)((const int32_t *)row)[i];
    case BP_TYPE_Q4_0:
    case BP_TYPE_Q8_0:
        row += (i >> 5) * (type == BP_TYPE_Q4_0 ? 18 : 34);
        return half_at(row) * decode_payload(type, row + 2, (int)(i & 31));
    case BP_TYPE_Q4_K: return decode_k_nibble(row + (i >> 8) * 144, (int)(i & 255), 0);
    case BP_TYPE_Q5_K: return decode_k_nibble(row + (i >> 8) * 176, (int)(i & 255), 1);
    case BP_TYPE_Q6_K:
        row += (i >> 8) * 210;
        return half_at(row + 208) * decode_payload(type, row, (int)(i & 255));
    default: return 0;
    }
}

/* Toward zero, saturating; NaN gives 0. */
BLOCK_FUNCTION int32_t float_to_i32(float value) {
    if (value >= 2147483648.0F)
        return 2147483647;
    return value > -2147483648.0F ? (int32_t)value : value < 0 ? -2147483647 - 1 : 0;
}

BLOCK_FUNCTION void encode_q8_0(const float *values, float extreme, uint8_t *block) {
    float scale = fabsf(extreme) / 127, inverse = scale > 1e-30F ? 1 / scale : 0;
    *(uint16_t *)block = float_to_f16(scale);
    for (int i = 0; i < 32; i++)
        block[2 + i] = (uint8_t)float_to_i32(roundf(values[i] * inverse));
}

BLOCK_FUNCTION void encode_q4_0(const float *values, float extreme, uint8_t *block) {
    float scale = extreme / -8, inverse = fabsf(scale) > 1e-30F ? 1 / scale : 0;
    *(uint16_t *)block = float_to_f16(scale);
    for (int i = 0; i < 16; i++) {
        int low = float_to_i32(values[i] * inverse + 8.5F),
            high = float_to_i32(values[i + 16] * inverse + 8.5F);
        block[2 + i] = (uint8_t)((low < 15 ? low : 15) | (high < 15 ? high : 15) << 4);
    }
}

/* Writes one block: 32 values for Q8_0 and Q4_0, and one for the plain types. */
BLOCK_FUNCTION void encode_block(uint32_t type, const float *values, uint8_t *block) {
    if (type == BP_TYPE_F32) {
        *(float *)block = values[0];
    } else if (type == BP_TYPE_F16) {
        *(uint16_t *)block = float_to_f16(values[0]);
    } else if (type == BP_TYPE_BF16) {
        *(uint16_t *)block = float_to_bf16(values[0]);
    } else if (type == BP_TYPE_I32) {
        *(int32_t *)block = float_to_i32(values[0]);
    } else {
        float extreme = 0;
        for (int i = 0; i < 32; i++)
            extreme = fabsf(values[i]) > fabsf(extreme) ? values[i] : extreme;
        if (type == BP_TYPE_Q8_0)
            encode_q8_0(values, extreme, block);
        else
            encode_q4_0(values, extreme, block);
    }
}

#endif
