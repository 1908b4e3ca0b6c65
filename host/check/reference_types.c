/* The reference's own reading and writing of each type, by arithmetic rather than by bit tricks. */
#include <math.h>

#include "reference.h"

/* A 16-bit float with `fraction` bits after the point: 10 for f16, and 7 for bf16. */
static double decode_16(const uint8_t *bytes, int fraction) {
    int bits = bytes[0] | bytes[1] << 8, top = (1 << (15 - fraction)) - 1;
    int exponent = bits >> fraction & top, mantissa = bits & ((1 << fraction) - 1);
    double size = exponent == top ? (mantissa ? NAN : INFINITY)
                                  : ldexp(mantissa + (exponent ? 1 << fraction : 0),
                                          MAX(exponent, 1) - top / 2 - fraction);
    return bits >> 15 ? -size : size;
}

static void encode_16(double value, int fraction, uint8_t *bytes) {
    int top = (1 << (15 - fraction)) - 1, infinity = top << fraction,
        bits = infinity + isnan(value);
    if (isfinite(value)) {
        int exponent = value == 0 ? 1 : MAX(ilogb(value) + top / 2, 1);
        bits = MIN((exponent - 1) * (1 << fraction) +
                       (int)rint(ldexp(fabs(value), fraction + top / 2 - exponent)),
                   infinity);
    }
    bytes[0] = (uint8_t)bits;
    bytes[1] = (uint8_t)(bits >> 8 | (signbit(value) ? 0x80 : 0));
}

static void decode_q4_or_q5_k(const uint8_t *block, bool five_bits, double *values) {
    const uint8_t *packed = block + 4, *fifth = block + 16,
                  *nibbles = block + (five_bits ? 48 : 16);
    double scale_unit = decode_16(block, 10), minimum_unit = decode_16(block + 2, 10);
    for (int group = 0; group < 8; group++) {
        int scale, minimum;
        if (group < 4) {
            scale = packed[group] % 64;
            minimum = packed[group + 4] % 64;
        } else {
            scale = packed[group + 4] % 16 + packed[group - 4] / 64 * 16;
            minimum = packed[group + 4] / 16 + packed[group] / 64 * 16;
        }
        for (int i = 0; i < 32; i++) {
            int byte = nibbles[group / 2 * 32 + i], code = group % 2 ? byte / 16 : byte % 16;
            if (five_bits && fifth[i] & 1 << group)
                code += 16;
            *values++ = scale_unit * scale * code - minimum_unit * minimum;
        }
    }
}

static void decode_q6_k(const uint8_t *block, double *values) {
    double unit = decode_16(block + 208, 10);
    for (int i = 0; i < 256; i++) {
        int low_byte = block[i / 128 * 64 + i % 64], high_byte = block[128 + i / 128 * 32 + i % 32];
        int code = (i % 128 < 64 ? low_byte % 16 : low_byte / 16) +
                   16 * (high_byte >> (i % 128 / 32 * 2) & 3);
        int scale = ((const int8_t *)block)[192 + i / 16];
        values[i] = unit * scale * (code - 32);
    }
}

static void decode_q2_k(const uint8_t *block, double *values) {
    double scale_unit = decode_16(block + 80, 10), minimum_unit = decode_16(block + 82, 10);
    for (int i = 0; i < 256; i++) {
        int code = block[16 + i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2) & 3;
        int scale = block[i / 16] % 16, minimum = block[i / 16] / 16;
        values[i] = scale_unit * scale * code - minimum_unit * minimum;
    }
}

static void decode_q3_k(const uint8_t *block, double *values) {
    const uint8_t *packed = block + 96;
    double unit = decode_16(block + 108, 10);
    for (int i = 0; i < 256; i++) {
        int part = i / 16, code = block[32 + i / 128 * 32 + i % 32] >> (i % 128 / 32 * 2) & 3;
        int scale = (part < 8 ? packed[part] % 16 : packed[part - 8] / 16) +
                    16 * (packed[8 + part % 4] >> (part / 4 * 2) & 3);
        if (!(block[i % 32] & 1 << i / 32))
            code -= 4;
        values[i] = unit * (scale - 32) * code;
    }
}

/* Of 32 values in 16 bytes. */
static int nibble(const uint8_t *bytes, int i) {
    return i < 16 ? bytes[i] % 16 : bytes[i - 16] / 16;
}

static const int nonlinear_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};

static void decode_iq4_xs(const uint8_t *block, double *values) {
    double unit = decode_16(block, 10);
    for (int i = 0; i < 256; i++) {
        int group = i / 32, lows = block[4 + group / 2];
        int scale = (group % 2 ? lows / 16 : lows % 16) +
                    16 * (block[2 + group / 4] >> (group % 4 * 2) & 3);
        values[i] = unit * (scale - 32) * nonlinear_levels[nibble(block + 8 + 16 * group, i % 32)];
    }
}

/* A sign, two bits of exponent and one of fraction. */
static double decode_e2m1(int bits) {
    int exponent = bits / 2 % 4;
    double size = exponent ? ldexp(2 + bits % 2, exponent - 2) : bits % 2 * 0.5;
    return bits >= 8 ? -size : size;
}

/* The types with 32 values in a block. */
static double decode_small(uint32_t type, const uint8_t *block, double scale, int i) {
    int code = nibble(block + bp_block_bytes(type) - 16, i);
    switch (type) {
    case BP_TYPE_Q4_0: return scale * (code - 8);
    case BP_TYPE_Q4_1: return scale * code + decode_16(block + 2, 10);
    case BP_TYPE_Q5_0: return scale * (code + 16 * (block[2 + i / 8] >> i % 8 & 1) - 16);
    case BP_TYPE_Q5_1:
        return scale * (code + 16 * (block[4 + i / 8] >> i % 8 & 1)) + decode_16(block + 2, 10);
    case BP_TYPE_IQ4_NL: return scale * nonlinear_levels[code];
    case BP_TYPE_MXFP4: return ldexp(decode_e2m1(code), block[0] - 127);
    default: return scale * ((const int8_t *)block)[2 + i];
    }
}

static void decode_block(uint32_t type, const uint8_t *block, double *values) {
    float real;
    int32_t whole;
    switch (type) {
    case BP_TYPE_F32:
        memcpy(&real, block, sizeof real);
        *values = real;
        break;
    case BP_TYPE_I32:
        memcpy(&whole, block, sizeof whole);
        *values = whole;
        break;
    case BP_TYPE_F16: *values = decode_16(block, 10); break;
    case BP_TYPE_BF16: *values = decode_16(block, 7); break;
    case BP_TYPE_Q6_K: decode_q6_k(block, values); break;
    case BP_TYPE_Q4_K:
    case BP_TYPE_Q5_K: decode_q4_or_q5_k(block, type == BP_TYPE_Q5_K, values); break;
    case BP_TYPE_Q2_K: decode_q2_k(block, values); break;
    case BP_TYPE_Q3_K: decode_q3_k(block, values); break;
    case BP_TYPE_IQ4_XS: decode_iq4_xs(block, values); break;
    default: {
        double scale = decode_16(block, 10);
        for (int i = 0; i < 32; i++)
            values[i] = decode_small(type, block, scale, i);
    }
    }
}

void reference_decode(uint32_t type, const void *bytes, int64_t count, double *values) {
    for (int64_t i = 0; i < count; i += bp_block_values(type))
        decode_block(type, (const uint8_t *)bytes + bp_row_bytes(type, i), values + i);
}

/* In float, because the formats are defined by that arithmetic. */
static void encode_32_values(uint32_t type, const double *values, uint8_t *block) {
    float extreme = 0;
    for (int i = 0; i < 32; i++)
        if (fabs(values[i]) > fabsf(extreme))
            extreme = (float)values[i];
    float scale = type == BP_TYPE_Q8_0 ? fabsf(extreme) / 127 : extreme / -8,
          inverse = fabsf(scale) > 1e-30F ? 1 / scale : 0;
    memset(block, 0, bp_block_bytes(type));
    encode_16(scale, 10, block);
    for (int i = 0; i < 32; i++) {
        float scaled = isfinite(values[i]) ? (float)values[i] * inverse : 0;
        if (type == BP_TYPE_Q8_0)
            block[2 + i] = (uint8_t)lroundf(scaled);
        else
            block[2 + i % 16] += (uint8_t)(MIN((int)(scaled + 8.5F), 15) * (i < 16 ? 1 : 16));
    }
}

void reference_encode(uint32_t type, const double *values, int64_t count, void *bytes) {
    for (int64_t i = 0; i < count; i += bp_block_values(type)) {
        uint8_t *block = (uint8_t *)bytes + bp_row_bytes(type, i);
        if (type == BP_TYPE_F32)
            memcpy(block, &(float){(float)values[i]}, 4);
        else if (type == BP_TYPE_I32)
            memcpy(block,
                   &(int32_t){
                       isnan(values[i]) ? 0 : (int32_t)fmin(fmax(values[i], INT32_MIN), INT32_MAX)},
                   4);
        else if (bp_block_values(type) == 1)
            encode_16(values[i], type == BP_TYPE_F16 ? 10 : 7, block);
        else
            encode_32_values(type, values + i, block);
    }
}
