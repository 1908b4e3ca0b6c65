/* Floats, indices, and the block types that most GGUF files hold. */
#include <math.h>

#include "types.h"

/* Floats and indices ------------------------------------------------------------------------- */

/* Bits after the point. The exponent has the rest of 15. */
enum { F16_FRACTION = 10, BF16_FRACTION = 7 };

/* ldexp would take a fifth of a check's time. The exponent is within a double's normal range. */
static double power_of_two(int exponent) {
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static double read_16_bits(const uint8_t *bytes, int fraction_bits) {
    const int top = (1 << (15 - fraction_bits)) - 1, bias = top / 2;
    int bits = bytes[0] | bytes[1] << 8;
    int exponent = bits_of(bits, fraction_bits, 15 - fraction_bits);
    int fraction = bits_of(bits, 0, fraction_bits);

    double size;
    if (exponent == top)
        size = fraction ? NAN : INFINITY;
    else if (exponent == 0)
        size = fraction * power_of_two(1 - bias - fraction_bits);
    else
        size = ((1 << fraction_bits) + fraction) * power_of_two(exponent - bias - fraction_bits);
    return bits >> 15 ? -size : size;
}

/* Rounds to the nearest even. */
static void write_16_bits(double value, int fraction_bits, uint8_t *bytes) {
    const int top = (1 << (15 - fraction_bits)) - 1, bias = top / 2;
    const int infinity = top << fraction_bits;

    int bits = isnan(value) ? infinity + 1 : infinity;
    if (value == 0) {
        bits = 0;
    } else if (isfinite(value)) {
        /* The leading 1 of a normal number carries into the exponent. */
        int exponent = MAX(ilogb(value) + bias, 1);
        int digits = (int)rint(fabs(value) * power_of_two(fraction_bits + bias - exponent));
        bits = MIN((exponent - 1) * (1 << fraction_bits) + digits, infinity);
    }

    bytes[0] = (uint8_t)bits;
    bytes[1] = (uint8_t)(bits >> 8 | (signbit(value) ? 0x80 : 0));
}

double f16_at(const uint8_t *bytes) {
    return read_16_bits(bytes, F16_FRACTION);
}

static void decode_f32(const uint8_t *bytes, double *value) {
    float stored;
    memcpy(&stored, bytes, sizeof stored);
    *value = stored;
}

static void encode_f32(const double *value, uint8_t *bytes) {
    float stored = (float)*value;
    memcpy(bytes, &stored, sizeof stored);
}

static void decode_f16(const uint8_t *bytes, double *value) {
    *value = f16_at(bytes);
}

static void encode_f16(const double *value, uint8_t *bytes) {
    write_16_bits(*value, F16_FRACTION, bytes);
}

static void decode_bf16(const uint8_t *bytes, double *value) {
    *value = read_16_bits(bytes, BF16_FRACTION);
}

static void encode_bf16(const double *value, uint8_t *bytes) {
    write_16_bits(*value, BF16_FRACTION, bytes);
}

static void decode_i32(const uint8_t *bytes, double *value) {
    int32_t stored;
    memcpy(&stored, bytes, sizeof stored);
    *value = stored;
}

static void encode_i32(const double *value, uint8_t *bytes) {
    int32_t stored = 0;
    if (!isnan(*value))
        stored = (int32_t)fmin(fmax(*value, INT32_MIN), INT32_MAX);
    memcpy(bytes, &stored, sizeof stored);
}

/* Blocks of 32 ------------------------------------------------------------------------------- */

/* Four bytes hold the top bit of each code, and the nibbles follow. */
static int five_bits(const uint8_t *bytes, int i) {
    return nibble(bytes + 4, i) + 16 * bits_of(bytes[i / 8], i % 8, 1);
}

static void decode_q4_0(const uint8_t *block, double *values) {
    double scale = f16_at(block);
    for (int i = 0; i < 32; i++)
        values[i] = scale * (nibble(block + 2, i) - 8);
}

static void decode_q4_1(const uint8_t *block, double *values) {
    double scale = f16_at(block), minimum = f16_at(block + 2);
    for (int i = 0; i < 32; i++)
        values[i] = scale * nibble(block + 4, i) + minimum;
}

static void decode_q5_0(const uint8_t *block, double *values) {
    double scale = f16_at(block);
    for (int i = 0; i < 32; i++)
        values[i] = scale * (five_bits(block + 2, i) - 16);
}

static void decode_q5_1(const uint8_t *block, double *values) {
    double scale = f16_at(block), minimum = f16_at(block + 2);
    for (int i = 0; i < 32; i++)
        values[i] = scale * five_bits(block + 4, i) + minimum;
}

static void decode_q8_0(const uint8_t *block, double *values) {
    double scale = f16_at(block);
    for (int i = 0; i < 32; i++)
        values[i] = scale * (int8_t)block[2 + i];
}

static const int iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};

static void decode_iq4_nl(const uint8_t *block, double *values) {
    double scale = f16_at(block);
    for (int i = 0; i < 32; i++)
        values[i] = scale * iq4_levels[nibble(block + 2, i)];
}

static void decode_mxfp4(const uint8_t *block, double *values) {
    for (int i = 0; i < 32; i++)
        values[i] = ldexp(fp4_value(nibble(block + 1, i)), block[0] - 127);
}

/* The encoders work in float, because the formats are defined by that arithmetic. */

/* The value that is furthest from zero. */
static float extreme_of(const double *values) {
    float extreme = 0;
    for (int i = 0; i < 32; i++)
        if (fabs(values[i]) > fabsf(extreme))
            extreme = (float)values[i];
    return extreme;
}

static float in_units_of(double value, float scale) {
    if (!isfinite(value) || fabsf(scale) <= 1e-30F)
        return 0;
    return (float)value * (1 / scale);
}

static void encode_q8_0(const double *values, uint8_t *block) {
    float scale = fabsf(extreme_of(values)) / 127;
    write_16_bits(scale, F16_FRACTION, block);

    for (int i = 0; i < 32; i++)
        block[2 + i] = (uint8_t)lroundf(in_units_of(values[i], scale));
}

static int q4_0_code(double value, float scale) {
    int code = (int)(in_units_of(value, scale) + 8.5F);
    return MIN(code, 15);
}

static void encode_q4_0(const double *values, uint8_t *block) {
    float scale = extreme_of(values) / -8;
    write_16_bits(scale, F16_FRACTION, block);

    for (int i = 0; i < 16; i++)
        block[2 + i] =
            (uint8_t)(q4_0_code(values[i], scale) + 16 * q4_0_code(values[i + 16], scale));
}

/* Blocks of 256 ------------------------------------------------------------------------------ */

/* Of 256 in 32 bytes. */
static int one_bit(const uint8_t *bytes, int i) {
    return bits_of(bytes[i % 32], i / 32, 1);
}

static void decode_q2_k(const uint8_t *block, double *values) {
    double scale_unit = f16_at(block + 80), minimum_unit = f16_at(block + 82);
    for (int i = 0; i < 256; i++) {
        int scale = bits_of(block[i / 16], 0, 4), minimum = bits_of(block[i / 16], 4, 4);
        values[i] = scale_unit * scale * two_bits(block + 16, i) - minimum_unit * minimum;
    }
}

static void decode_q3_k(const uint8_t *block, double *values) {
    const uint8_t *scales = block + 96;
    double unit = f16_at(block + 108);
    for (int i = 0; i < 256; i++) {
        int part = i / 16;
        int scale = bits_of(scales[part % 8], part / 8 * 4, 4) +
                    16 * bits_of(scales[8 + part % 4], part / 4 * 2, 2);
        int code = two_bits(block + 32, i) + 4 * one_bit(block, i);
        values[i] = unit * (scale - 32) * (code - 4);
    }
}

/* Q4_K and Q5_K start alike. Only Q5_K has `top_bits`. */
static void decode_with_six_bit_scales(const uint8_t *block, const uint8_t *top_bits,
                                       const uint8_t *nibbles, double *values) {
    const uint8_t *packed = block + 4;
    double scale_unit = f16_at(block), minimum_unit = f16_at(block + 2);

    for (int i = 0; i < 256; i++) {
        int group = i / 32, scale, minimum;
        if (group < 4) {
            scale = bits_of(packed[group], 0, 6);
            minimum = bits_of(packed[group + 4], 0, 6);
        } else {
            scale = bits_of(packed[group + 4], 0, 4) + 16 * bits_of(packed[group - 4], 6, 2);
            minimum = bits_of(packed[group + 4], 4, 4) + 16 * bits_of(packed[group], 6, 2);
        }

        int code = bits_of(nibbles[group / 2 * 32 + i % 32], group % 2 * 4, 4);
        if (top_bits)
            code += 16 * one_bit(top_bits, i);
        values[i] = scale_unit * scale * code - minimum_unit * minimum;
    }
}

static void decode_q4_k(const uint8_t *block, double *values) {
    decode_with_six_bit_scales(block, NULL, block + 16, values);
}

static void decode_q5_k(const uint8_t *block, double *values) {
    decode_with_six_bit_scales(block, block + 16, block + 48, values);
}

static void decode_q6_k(const uint8_t *block, double *values) {
    double unit = f16_at(block + 208);
    for (int i = 0; i < 256; i++) {
        int low = bits_of(block[i / 128 * 64 + i % 64], i % 128 / 64 * 4, 4);
        int code = low + 16 * two_bits(block + 128, i);
        values[i] = unit * (int8_t)block[192 + i / 16] * (code - 32);
    }
}

static void decode_iq4_xs(const uint8_t *block, double *values) {
    double unit = f16_at(block);
    for (int i = 0; i < 256; i++) {
        int group = i / 32;
        int scale = bits_of(block[4 + group / 2], group % 2 * 4, 4) +
                    16 * bits_of(block[2 + group / 4], group % 4 * 2, 2);
        values[i] = unit * (scale - 32) * iq4_levels[nibble(block + 8 + 16 * group, i % 32)];
    }
}

/* The table ---------------------------------------------------------------------------------- */

static const reference_type weight_types[] = {
    {BP_TYPE_F32, decode_f32, .encode = encode_f32},
    {BP_TYPE_F16, decode_f16, .encode = encode_f16},
    {BP_TYPE_BF16, decode_bf16, .encode = encode_bf16},
    {BP_TYPE_Q4_0, decode_q4_0, .encode = encode_q4_0, .scale = {.reach = 8}},
    {BP_TYPE_Q8_0, decode_q8_0, .encode = encode_q8_0, .scale = {.reach = 128}},
    {BP_TYPE_Q4_K, decode_q4_k, .scale = {.reach = 450, .centring = 7.5}},
    {BP_TYPE_Q5_K, decode_q5_k, .scale = {.reach = 900, .centring = 15}},
    {BP_TYPE_Q6_K, decode_q6_k, .scale = {.reach = 2400, .position = 208}},
    {BP_TYPE_Q4_1, decode_q4_1, .scale = {.reach = 8, .centring = -7.5}},
    {BP_TYPE_Q5_0, decode_q5_0, .scale = {.reach = 16}},
    {BP_TYPE_Q5_1, decode_q5_1, .scale = {.reach = 16, .centring = -15.5}},
    {BP_TYPE_Q2_K, decode_q2_k, .scale = {.reach = 24, .position = 80, .centring = 1.5}},
    {BP_TYPE_Q3_K, decode_q3_k, .scale = {.reach = 76, .position = 108}},
    {BP_TYPE_IQ4_NL, decode_iq4_nl, .scale = {.reach = 120}},
    {BP_TYPE_IQ4_XS, decode_iq4_xs, .scale = {.reach = 2200}},
    {BP_TYPE_MXFP4, decode_mxfp4, .scale = {.reach = 5, .form = SCALE_EXPONENT}},
};

static const reference_type index_type = {BP_TYPE_I32, decode_i32, .encode = encode_i32};

const reference_type *reference_weight_type_at(uint32_t index) {
    return index < COUNT_OF(weight_types) ? &weight_types[index] : NULL;
}

const reference_type *reference_find_type(uint32_t type) {
    for (size_t i = 0; i < COUNT_OF(weight_types); i++)
        if (weight_types[i].type == type)
            return &weight_types[i];

    for (uint32_t i = 0; reference_extra_type_at(i); i++)
        if (reference_extra_type_at(i)->type == type)
            return reference_extra_type_at(i);

    return type == index_type.type ? &index_type : NULL;
}

void reference_decode(uint32_t type, const void *bytes, int64_t count, double *values) {
    const reference_type *known = reference_find_type(type);
    const int64_t block_values = bp_block_values(type), block_bytes = bp_block_bytes(type);
    for (int64_t b = 0; b * block_values < count; b++)
        known->decode((const uint8_t *)bytes + b * block_bytes, values + b * block_values);
}

void reference_encode(uint32_t type, const double *values, int64_t count, void *bytes) {
    const reference_type *known = reference_find_type(type);
    const int64_t block_values = bp_block_values(type), block_bytes = bp_block_bytes(type);
    for (int64_t b = 0; b * block_values < count; b++)
        known->encode(values + b * block_values, (uint8_t *)bytes + b * block_bytes);
}
