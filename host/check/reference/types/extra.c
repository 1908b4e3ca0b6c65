/* The block types that came with version 1.1 of the ABI. */
#include "types.h"

/* `count` bits of a little-endian run of bytes, from bit `first` up. */
static int field(const uint8_t *bytes, int first, int count) {
    int value = 0;
    for (int bit = 0; bit < count; bit++)
        value += bits_of(bytes[(first + bit) / 8], (first + bit) % 8, 1) << bit;
    return value;
}

/* Codebooks ---------------------------------------------------------------------------------- */

/* The level of weight `i`, whose entry has `size` weights. */
static int level_in(const codebook_line *codebook, int size, int index, int i) {
    int line_entries = 64 / size;
    return codebook[index / line_entries][index % line_entries * (size + 1) + i % size] - '0';
}

static int iq2_size(const codebook_line *codebook, int index, int i) {
    static const int sizes[] = {8, 25, 43};
    return sizes[level_in(codebook, 8, index, i)];
}

static int sign_in(const uint8_t *signs, int i) {
    return field(signs, i, 1) ? -1 : 1;
}

/* Seven of eight weights have a bit. The last sign makes the count of minuses even. */
static int sign_of_seven(int signs, int i) {
    int is_minus = i % 8 < 7 ? bits_of(signs, i % 8, 1) : __builtin_popcount((unsigned)signs) % 2;
    return is_minus ? -1 : 1;
}

static void decode_iq2_xxs(const uint8_t *block, double *values) {
    double unit = f16_at(block);
    for (int i = 0; i < 256; i++) {
        const uint8_t *group = block + 2 + i / 32 * 8;
        int entry = i % 32 / 8;
        double scale = (field(group + 4, 28, 4) + 0.5) / 4;
        values[i] = unit * scale * iq2_size(iq2_xxs_codebook, group[entry], i) *
                    sign_of_seven(field(group + 4, 7 * entry, 7), i);
    }
}

static void decode_iq2_xs(const uint8_t *block, double *values) {
    double unit = f16_at(block);
    for (int i = 0; i < 256; i++) {
        const uint8_t *entry = block + 2 + i / 8 * 2;
        double scale = (field(block + 66, i / 16 * 4, 4) + 0.5) / 4;
        values[i] = unit * scale * iq2_size(iq2_xs_codebook, field(entry, 0, 9), i) *
                    sign_of_seven(field(entry, 9, 7), i);
    }
}

static void decode_iq2_s(const uint8_t *block, double *values) {
    double unit = f16_at(block);
    for (int i = 0; i < 256; i++) {
        int index = block[2 + i / 8] + 256 * field(block + 66, i / 8 * 2, 2);
        double scale = (field(block + 74, i / 16 * 4, 4) + 0.5) / 4;
        values[i] = unit * scale * iq2_size(iq2_s_codebook, index, i) * sign_in(block + 34, i);
    }
}

static void decode_iq3_xxs(const uint8_t *block, double *values) {
    static const int sizes[] = {4, 12, 20, 28, 36, 44, 52, 62};
    double unit = f16_at(block);
    for (int i = 0; i < 256; i++) {
        const uint8_t *group = block + 66 + i / 32 * 4;
        double scale = (field(group, 28, 4) + 0.5) / 2;
        values[i] = unit * scale * sizes[level_in(iq3_xxs_codebook, 4, block[2 + i / 4], i)] *
                    sign_of_seven(field(group, i % 32 / 8 * 7, 7), i);
    }
}

static void decode_iq3_s(const uint8_t *block, double *values) {
    double unit = f16_at(block);
    for (int i = 0; i < 256; i++) {
        int index = block[2 + i / 4] + 256 * field(block + 66, i / 4, 1);
        int scale = 2 * field(block + 106, i / 32 * 4, 4) + 1;
        int size = 2 * level_in(iq3_s_codebook, 4, index, i) + 1;
        values[i] = unit * scale * size * sign_in(block + 74, i);
    }
}

static double iq1_value(int index, int leans_down, int i) {
    return level_in(iq1_s_codebook, 8, index, i) - 1 + (leans_down ? -0.125 : 0.125);
}

static void decode_iq1_s(const uint8_t *block, double *values) {
    double unit = f16_at(block);
    for (int i = 0; i < 256; i++) {
        const uint8_t *group = block + 34 + i / 32 * 2;
        int index = block[2 + i / 8] + 256 * field(group, i % 32 / 8 * 3, 3);
        values[i] = unit * (2 * field(group, 12, 3) + 1) * iq1_value(index, field(group, 15, 1), i);
    }
}

static void decode_iq1_m(const uint8_t *block, double *values) {
    const uint8_t *scales = block + 48;
    const uint8_t half[] = {(uint8_t)(field(scales, 12, 4) + 16 * field(scales, 28, 4)),
                            (uint8_t)(field(scales, 44, 4) + 16 * field(scales, 60, 4))};
    double unit = f16_at(half);

    for (int i = 0; i < 256; i++) {
        int index = block[i / 8] + 256 * field(block + 32, i / 8 * 4, 3);
        int scale = 2 * field(scales, i / 64 * 16 + i % 64 / 16 * 3, 3) + 1;
        values[i] = unit * scale * iq1_value(index, field(block + 32, i / 8 * 4 + 3, 1), i);
    }
}

/* One or two bits for each weight ------------------------------------------------------------ */

/* `count` bytes hold a digit of that many weights, then their next digits, and so on. A byte is a
 * fraction of 256, written in base 3. */
static int ternary_digit(const uint8_t *bytes, int count, int i) {
    int fraction = bytes[i % count];
    for (int skipped = 0; skipped < i / count; skipped++)
        fraction = fraction * 3 % 256;
    return fraction * 3 / 256;
}

static void decode_tq1_0(const uint8_t *block, double *values) {
    double scale = f16_at(block + 52);
    for (int i = 0; i < 256; i++) {
        int code;
        if (i < 160)
            code = ternary_digit(block, 32, i);
        else if (i < 240)
            code = ternary_digit(block + 32, 16, i - 160);
        else
            code = ternary_digit(block + 48, 4, i - 240);
        values[i] = scale * (code - 1);
    }
}

static void decode_tq2_0(const uint8_t *block, double *values) {
    double scale = f16_at(block + 64);
    for (int i = 0; i < 256; i++)
        values[i] = scale * (two_bits(block, i) - 1);
}

static void decode_q1_0(const uint8_t *block, double *values) {
    double scale = f16_at(block);
    for (int i = 0; i < 128; i++)
        values[i] = field(block + 2, i, 1) ? scale : -scale;
}

static void decode_q2_0(const uint8_t *block, double *values) {
    double scale = f16_at(block);
    for (int i = 0; i < 64; i++)
        values[i] = scale * (field(block + 2, 2 * i, 2) - 1);
}

/* Small floats, and f32 scales --------------------------------------------------------------- */

static double f32_at(const uint8_t *bytes) {
    float value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

/* A sign, four bits of exponent and three of fraction. */
static double fp8_value(int code) {
    int exponent = bits_of(code, 3, 4), fraction = bits_of(code, 0, 3);
    double size = exponent ? ldexp(8 + fraction, exponent - 10) : ldexp(fraction, -9);
    return code >= 128 ? -size : size;
}

static void decode_nvfp4(const uint8_t *block, double *values) {
    for (int i = 0; i < 64; i++) {
        int run = i / 16;
        double scale = block[run] == 127 ? 0 : fp8_value(block[run] % 128);
        values[i] = scale * fp4_value(bits_of(block[4 + 8 * run + i % 8], i % 16 / 8 * 4, 4));
    }
}

static void decode_nvfp4_64(const uint8_t *block, double *values) {
    decode_nvfp4(block + 4, values);
    for (int i = 0; i < 64; i++)
        values[i] *= f32_at(block);
}

/* The zero point takes the place of the scale's lowest four bits. */
static void decode_int4(const uint8_t *block, int count, double *values) {
    int zero = block[0] % 16;
    const uint8_t scale[] = {(uint8_t)(block[0] - zero), block[1], block[2], block[3]};
    for (int i = 0; i < count; i++)
        values[i] = f32_at(scale) * (nibble(block + 4 + i / 32 * 16, i % 32) - zero);
}

static void decode_int4_32(const uint8_t *block, double *values) {
    decode_int4(block, 32, values);
}

static void decode_int4_128(const uint8_t *block, double *values) {
    decode_int4(block, 128, values);
}

static void decode_int8_64(const uint8_t *block, double *values) {
    for (int i = 0; i < 64; i++)
        values[i] = f32_at(block) * (int8_t)block[4 + i];
}

static void decode_fp8_64(const uint8_t *block, double *values) {
    for (int i = 0; i < 64; i++)
        values[i] = f32_at(block) * fp8_value(block[4 + i]);
}

/* The table ---------------------------------------------------------------------------------- */

static const reference_type extra_types[] = {
    {BP_TYPE_IQ1_S, decode_iq1_s, .scale = {.reach = 12}},
    {BP_TYPE_IQ1_M, decode_iq1_m, .scale = {.reach = 12, .position = 48, .form = SCALE_NIBBLES}},
    {BP_TYPE_IQ2_XXS, decode_iq2_xxs, .scale = {.reach = 90}},
    {BP_TYPE_IQ2_XS, decode_iq2_xs, .scale = {.reach = 90}},
    {BP_TYPE_IQ2_S, decode_iq2_s, .scale = {.reach = 90}},
    {BP_TYPE_IQ3_XXS, decode_iq3_xxs, .scale = {.reach = 260}},
    {BP_TYPE_IQ3_S, decode_iq3_s, .scale = {.reach = 260}},
    {BP_TYPE_TQ1_0, decode_tq1_0, .scale = {.reach = 1.5, .position = 52}},
    {BP_TYPE_TQ2_0, decode_tq2_0, .scale = {.reach = 2, .position = 64}},
    {BP_TYPE_Q1_0, decode_q1_0, .scale = {.reach = 1.7}},
    {BP_TYPE_Q2_0, decode_q2_0, .scale = {.reach = 2}},
    {BP_TYPE_NVFP4, decode_nvfp4, .scale = {.reach = 5, .form = SCALE_FP8S}},
    {BP_TYPE_NVFP4_64, decode_nvfp4_64, .scale = {.reach = 500, .form = SCALE_F32}},
    {BP_TYPE_INT4_32, decode_int4_32, .scale = {.reach = 12, .form = SCALE_F32}},
    {BP_TYPE_INT4_128, decode_int4_128, .scale = {.reach = 12, .form = SCALE_F32}},
    {BP_TYPE_INT8_64, decode_int8_64, .scale = {.reach = 128, .form = SCALE_F32}},
    {BP_TYPE_FP8_64, decode_fp8_64, .scale = {.reach = 200, .form = SCALE_F32}},
};

const reference_type *reference_extra_type_at(uint32_t index) {
    return index < COUNT_OF(extra_types) ? &extra_types[index] : NULL;
}
