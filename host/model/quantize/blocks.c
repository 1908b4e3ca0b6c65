/* Where each field of a block lies. One description of a layout serves reading and writing. */
#include <math.h>

#include "quantize.h"
#include "support/half.h"

static const float nonlinear_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                           1,    13,   25,  38,  53,  69,  89,  113};
static const float e2m1_levels[16] = {-6,  -4,  -3, -2,   -1.5F, -1, -0.5F, -0.0F,
                                      0.F, .5F, 1,  1.5F, 2,     3,  4,     6};

/* Q8_0 could hold -128, but some readers can't negate that. */
static const block_format formats[] = {
    {BP_TYPE_Q4_0, 32, -8, 7, 1, 1, false, NULL},
    {BP_TYPE_Q4_1, 32, 0, 15, 1, 1, true, NULL},
    {BP_TYPE_Q5_0, 32, -16, 15, 1, 1, false, NULL},
    {BP_TYPE_Q5_1, 32, 0, 31, 1, 1, true, NULL},
    {BP_TYPE_Q8_0, 32, -128, 127, 1, 1, false, NULL},
    {BP_TYPE_Q2_K, 16, 0, 3, 0, 15, true, NULL},
    {BP_TYPE_Q3_K, 16, -4, 3, -32, 31, false, NULL},
    {BP_TYPE_Q4_K, 32, 0, 15, 0, 63, true, NULL},
    {BP_TYPE_Q5_K, 32, 0, 31, 0, 63, true, NULL},
    {BP_TYPE_Q6_K, 16, -32, 31, -128, 127, false, NULL},
    {BP_TYPE_IQ4_NL, 32, -127, 113, 1, 1, false, nonlinear_levels},
    {BP_TYPE_IQ4_XS, 32, -127, 113, -32, 31, false, nonlinear_levels},
    {BP_TYPE_MXFP4, 32, -6, 6, 1, 1, false, e2m1_levels},
};

const block_format *format_of(uint32_t type) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].type == type)
            return &formats[i];
    return NULL;
}

/* The side that is written starts as zeros. */
typedef struct {
    uint8_t *block;
    block_fields *fields;
    bool packs;
} mover;

/* `count` bits of a field, from bit `first` on, lie in a byte from bit `shift` on. */
static inline void move_bits(mover m, uint8_t *field, int first, int count, int byte, int shift) {
    unsigned mask = (1U << count) - 1;
    if (m.packs)
        m.block[byte] |= (uint8_t)((*field >> first & mask) << shift);
    else
        *field |= (uint8_t)((m.block[byte] >> shift & mask) << first);
}

/* In two's complement. */
static inline void move_signed(mover m, uint8_t *field, int byte) {
    if (m.packs)
        m.block[byte] = *field ^ 0x80;
    else
        *field = m.block[byte] ^ 0x80;
}

static void move_half(mover m, float *field, int byte, float sign) {
    uint16_t bits = float_to_f16(sign * *field);
    if (m.packs)
        memcpy(m.block + byte, &bits, sizeof bits);
    memcpy(&bits, m.block + byte, sizeof bits);
    *field = sign * f16_to_float(bits);
}

static void move_nibbles(mover m, uint8_t *codes, int start) {
    for (int i = 0; i < 32; i++)
        move_bits(m, &codes[i], 0, 4, start + i % 16, i / 16 * 4);
}

/* A code is a sign and a size, and the unit is a power of two. */
static void move_mxfp4(mover m) {
    uint8_t *codes = m.fields->codes;
    for (int i = 0; m.packs && i < 32; i++)
        codes[i] = codes[i] >= 7 ? MAX(codes[i] - 8, 0) : 15 - codes[i];
    move_nibbles(m, codes, 1);
    for (int i = 0; !m.packs && i < 32; i++)
        codes[i] = codes[i] < 8 ? codes[i] + 8 : 15 - codes[i];
    if (m.packs)
        m.block[0] = (uint8_t)(bits_of_float(m.fields->unit) >> 23);
    m.fields->unit = ldexpf(1, m.block[0] - 127);
}

static void move_small(mover m, const block_format *format) {
    block_fields *f = m.fields;
    int end = (int)bp_block_bytes(format->type);
    move_half(m, &f->unit, 0, 1);
    f->minimums[0] = 1;
    if (format->has_minimum)
        move_half(m, &f->minimum_unit, 2, -1);
    for (int i = 0; format->type == BP_TYPE_Q8_0 && i < 32; i++)
        move_signed(m, &f->codes[i], 2 + i);
    if (format->type != BP_TYPE_Q8_0)
        move_nibbles(m, f->codes, end - 16);
    for (int i = 0; format->highest_level - format->lowest_level == 31 && i < 32; i++)
        move_bits(m, &f->codes[i], 4, 1, end - 20 + i / 8, i % 8);
}

/* Two bits of each code, for 128 values in 32 bytes. */
static void move_crumbs(mover m, int first, int start) {
    for (int i = 0; i < 256; i++)
        move_bits(m, &m.fields->codes[i], first, 2, start + i / 128 * 32 + i % 32, i / 32 % 4 * 2);
}

/* One bit of each code, in 32 bytes. */
static void move_plane(mover m, int bit, int start) {
    for (int i = 0; i < 256; i++)
        move_bits(m, &m.fields->codes[i], bit, 1, start + i % 32, i / 32);
}

static void move_q2_k(mover m) {
    for (int part = 0; part < 16; part++) {
        move_bits(m, &m.fields->scales[part], 0, 4, part, 0);
        move_bits(m, &m.fields->minimums[part], 0, 4, part, 4);
    }
    move_crumbs(m, 0, 16);
    move_half(m, &m.fields->unit, 80, 1);
    move_half(m, &m.fields->minimum_unit, 82, 1);
}

static void move_q3_k(mover m) {
    move_plane(m, 2, 0);
    move_crumbs(m, 0, 32);
    for (int part = 0; part < 16; part++) {
        move_bits(m, &m.fields->scales[part], 0, 4, 96 + part % 8, part / 8 * 4);
        move_bits(m, &m.fields->scales[part], 4, 2, 104 + part % 4, part / 4 * 2);
    }
    move_half(m, &m.fields->unit, 108, 1);
}

static void move_q4_or_q5_k(mover m, bool has_fifth) {
    block_fields *f = m.fields;
    move_half(m, &f->unit, 0, 1);
    move_half(m, &f->minimum_unit, 2, 1);
    for (int i = 0; i < 8; i++) {
        uint8_t *field = (i < 4 ? f->scales : f->minimums) + i % 4;
        move_bits(m, field, 0, 6, 4 + i, 0);
        move_bits(m, field + 4, 4, 2, 4 + i, 6);
        move_bits(m, field + 4, 0, 4, 12 + i % 4, i / 4 * 4);
    }
    if (has_fifth)
        move_plane(m, 4, 16);
    for (int i = 0; i < 256; i++)
        move_bits(m, &f->codes[i], 0, 4, (has_fifth ? 48 : 16) + i / 64 * 32 + i % 32,
                  i / 32 % 2 * 4);
}

static void move_q6_k(mover m) {
    for (int i = 0; i < 256; i++)
        move_bits(m, &m.fields->codes[i], 0, 4, i / 128 * 64 + i % 64, i / 64 % 2 * 4);
    move_crumbs(m, 4, 128);
    for (int part = 0; part < 16; part++)
        move_signed(m, &m.fields->scales[part], 192 + part);
    move_half(m, &m.fields->unit, 208, 1);
}

static void move_iq4_xs(mover m) {
    move_half(m, &m.fields->unit, 0, 1);
    for (int part = 0; part < 8; part++) {
        move_bits(m, &m.fields->scales[part], 4, 2, 2 + part / 4, part % 4 * 2);
        move_bits(m, &m.fields->scales[part], 0, 4, 4 + part / 2, part % 2 * 4);
        move_nibbles(m, m.fields->codes + (size_t)32 * part, 8 + 16 * part);
    }
}

/* Flattened, so that each direction gets code of its own. */
static inline void move_block(mover m, const block_format *format) {
    switch (format->type) {
    case BP_TYPE_Q2_K: move_q2_k(m); break;
    case BP_TYPE_Q3_K: move_q3_k(m); break;
    case BP_TYPE_Q4_K:
    case BP_TYPE_Q5_K: move_q4_or_q5_k(m, format->type == BP_TYPE_Q5_K); break;
    case BP_TYPE_Q6_K: move_q6_k(m); break;
    case BP_TYPE_IQ4_XS: move_iq4_xs(m); break;
    case BP_TYPE_MXFP4: move_mxfp4(m); break;
    default: move_small(m, format);
    }
}

__attribute__((flatten)) void pack_block(const block_format *format, block_fields *fields,
                                         uint8_t *block) {
    memset(block, 0, bp_block_bytes(format->type));
    move_block((mover){block, fields, true}, format);
}

__attribute__((flatten)) static void decode_block(const block_format *format, const uint8_t *block,
                                                  float *values) {
    block_fields f = {0};
    move_block((mover){(uint8_t *)block, &f, false}, format);
    for (int i = 0; i < (int)bp_block_values(format->type); i++) {
        int part = i / format->part;
        float level = format->levels ? format->levels[f.codes[i]]
                                     : (float)(f.codes[i] + format->lowest_level);
        values[i] = f.unit * (float)(f.scales[part] + format->lowest_scale) * level -
                    f.minimum_unit * (float)f.minimums[part];
    }
}

void decode_values(uint32_t type, const uint8_t *bytes, size_t count, float *values) {
    const block_format *format = format_of(type);
    if (type == BP_TYPE_F32)
        memcpy(values, bytes, count * sizeof *values);
    for (size_t i = 0; format && i < count;
         i += bp_block_values(type), bytes += bp_block_bytes(type))
        decode_block(format, bytes, values + i);
    for (size_t i = 0; !format && type != BP_TYPE_F32 && i < count; i++) {
        uint32_t bits = bytes[2 * i] | (uint32_t)bytes[2 * i + 1] << 8;
        values[i] = type == BP_TYPE_F16 ? f16_to_float(bits) : bf16_to_float(bits);
    }
}
