/* The table of weight types, and where each field of a block lies. One function describes a layout
 * for both packing and unpacking, so the two can't disagree. docs/weight-types.md draws them. */
#include "formats.h"

#include <float.h>
#include <math.h>

#include "support/half.h"

/* Moves fields into a block, or out of it. */
typedef struct {
    uint8_t *block;
    block_fields *fields;
    bool packs;
} mover;

/* `count` bits of a field, from bit `first` on, lie in a byte from bit `shift` on. */
static inline void move_bits(mover move, uint8_t *field, int first, int count, int byte,
                             int shift) {
    unsigned mask = (1U << count) - 1;
    if (move.packs)
        move.block[byte] |= (uint8_t)((*field >> first & mask) << shift);
    else
        *field |= (uint8_t)((move.block[byte] >> shift & mask) << first);
}

/* The field counts from -128, and the byte is in two's complement. */
static inline void move_signed_byte(mover move, uint8_t *field, int byte) {
    if (move.packs)
        move.block[byte] = *field ^ 0x80;
    else
        *field = move.block[byte] ^ 0x80;
}

static void move_half(mover move, float *field, int byte) {
    uint16_t bits;
    if (move.packs) {
        bits = float_to_f16(*field);
        memcpy(move.block + byte, &bits, sizeof bits);
    } else {
        memcpy(&bits, move.block + byte, sizeof bits);
        *field = f16_to_float(bits);
    }
}

/* Blocks of one part store an offset that is added, rather than a minimum that is subtracted. */
static void move_offset(mover move, int byte) {
    float offset = -move.fields->minimum_unit;
    move_half(move, &offset, byte);
    move.fields->minimum_unit = -offset;
    move.fields->minimums[0] = 1;
}

/* The low four bits of 32 codes: the first 16 in the low halves of the bytes. */
static void move_nibbles(mover move, uint8_t *codes, int start) {
    for (int i = 0; i < 32; i++)
        move_bits(move, &codes[i], 0, 4, start + i % 16, i / 16 * 4);
}

/* The fifth bit of 32 codes, in order. */
static void move_fifth_bits(mover move, int start) {
    for (int i = 0; i < 32; i++)
        move_bits(move, &move.fields->codes[i], 4, 1, start + i / 8, i % 8);
}

/* Two bits of 256 codes, from bit `first` on. Each run of 32 bytes holds 128 codes' pairs. */
static void move_bit_pairs(mover move, int first, int start) {
    for (int i = 0; i < 256; i++)
        move_bits(move, &move.fields->codes[i], first, 2, start + i / 128 * 32 + i % 32,
                  i / 32 % 4 * 2);
}

/* One bit of 256 codes, in 32 bytes. */
static void move_bit_plane(mover move, int bit, int start) {
    for (int i = 0; i < 256; i++)
        move_bits(move, &move.fields->codes[i], bit, 1, start + i % 32, i / 32);
}

/* The two units, and then eight scales and eight minimums of six bits each, in 16 bytes. */
static void move_six_bit_scales(mover move) {
    block_fields *fields = move.fields;
    move_half(move, &fields->unit, 0);
    move_half(move, &fields->minimum_unit, 2);

    /* Four of each have a byte, and the other four fill its spare bits and a nibble. */
    for (int i = 0; i < 8; i++) {
        uint8_t *field = (i < 4 ? fields->scales : fields->minimums) + i % 4;
        move_bits(move, field, 0, 6, 4 + i, 0);
        move_bits(move, field + 4, 4, 2, 4 + i, 6);
        move_bits(move, field + 4, 0, 4, 12 + i % 4, i / 4 * 4);
    }
}

/* The low four bits of 256 codes. Each `run` of bytes holds twice as many codes. */
static void move_nibble_runs(mover move, int run, int start) {
    for (int i = 0; i < 256; i++)
        move_bits(move, &move.fields->codes[i], 0, 4, start + i / (2 * run) * run + i % run,
                  i / run % 2 * 4);
}

static void move_q4_0(mover move) {
    move_half(move, &move.fields->unit, 0);
    move_nibbles(move, move.fields->codes, 2);
}

static void move_q4_1(mover move) {
    move_half(move, &move.fields->unit, 0);
    move_offset(move, 2);
    move_nibbles(move, move.fields->codes, 4);
}

static void move_q5_0(mover move) {
    move_half(move, &move.fields->unit, 0);
    move_fifth_bits(move, 2);
    move_nibbles(move, move.fields->codes, 6);
}

static void move_q5_1(mover move) {
    move_half(move, &move.fields->unit, 0);
    move_offset(move, 2);
    move_fifth_bits(move, 4);
    move_nibbles(move, move.fields->codes, 8);
}

static void move_q8_0(mover move) {
    move_half(move, &move.fields->unit, 0);
    for (int i = 0; i < 32; i++)
        move_signed_byte(move, &move.fields->codes[i], 2 + i);
}

static void move_q2_k(mover move) {
    for (int part = 0; part < 16; part++) {
        move_bits(move, &move.fields->scales[part], 0, 4, part, 0);
        move_bits(move, &move.fields->minimums[part], 0, 4, part, 4);
    }
    move_bit_pairs(move, 0, 16);
    move_half(move, &move.fields->unit, 80);
    move_half(move, &move.fields->minimum_unit, 82);
}

static void move_q3_k(mover move) {
    move_bit_plane(move, 2, 0);
    move_bit_pairs(move, 0, 32);
    for (int part = 0; part < 16; part++) {
        move_bits(move, &move.fields->scales[part], 0, 4, 96 + part % 8, part / 8 * 4);
        move_bits(move, &move.fields->scales[part], 4, 2, 104 + part % 4, part / 4 * 2);
    }
    move_half(move, &move.fields->unit, 108);
}

static void move_q4_k(mover move) {
    move_six_bit_scales(move);
    move_nibble_runs(move, 32, 16);
}

static void move_q5_k(mover move) {
    move_six_bit_scales(move);
    move_bit_plane(move, 4, 16);
    move_nibble_runs(move, 32, 48);
}

static void move_q6_k(mover move) {
    move_nibble_runs(move, 64, 0);
    move_bit_pairs(move, 4, 128);
    for (int part = 0; part < 16; part++)
        move_signed_byte(move, &move.fields->scales[part], 192 + part);
    move_half(move, &move.fields->unit, 208);
}

static void move_iq4_xs(mover move) {
    move_half(move, &move.fields->unit, 0);
    for (int part = 0; part < 8; part++) {
        move_bits(move, &move.fields->scales[part], 4, 2, 2 + part / 4, part % 4 * 2);
        move_bits(move, &move.fields->scales[part], 0, 4, 4 + part / 2, part % 2 * 4);
        move_nibbles(move, move.fields->codes + (size_t)32 * part, 8 + 16 * part);
    }
}

/* The unit is the exponent of an f32, and a stored code is a sign and a magnitude. */
static void move_mxfp4(mover move) {
    /* Minus zero, at 7, is stored as plus zero. */
    static const uint8_t stored_codes[] = {15, 14, 13, 12, 11, 10, 9, 0, 0, 1, 2, 3, 4, 5, 6, 7};
    static const uint8_t rising_codes[] = {8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 4, 3, 2, 1, 0};
    uint8_t *codes = move.fields->codes;
    if (move.packs) {
        move.block[0] = (uint8_t)(bits_of_float(move.fields->unit) >> 23);
        for (int i = 0; i < 32; i++)
            codes[i] = stored_codes[codes[i]];
        move_nibbles(move, codes, 1);
    } else {
        move.fields->unit = ldexpf(1, move.block[0] - 127);
        move_nibbles(move, codes, 1);
        for (int i = 0; i < 32; i++)
            codes[i] = rising_codes[codes[i]];
    }
}

/* Makes pack_NAME and unpack_NAME of move_NAME. Flattening gives each direction its own code. */
#define BOTH_DIRECTIONS(name)                                                                      \
    __attribute__((flatten)) static void pack_##name(block_fields *fields, uint8_t *block) {       \
        move_##name((mover){block, fields, true});                                                 \
    }                                                                                              \
    __attribute__((flatten)) static void unpack_##name(const uint8_t *block,                       \
                                                       block_fields *fields) {                     \
        move_##name((mover){(uint8_t *)block, fields, false});                                     \
    }

BOTH_DIRECTIONS(q4_0)
BOTH_DIRECTIONS(q4_1)
BOTH_DIRECTIONS(q5_0)
BOTH_DIRECTIONS(q5_1)
BOTH_DIRECTIONS(q8_0)
BOTH_DIRECTIONS(q2_k)
BOTH_DIRECTIONS(q3_k)
BOTH_DIRECTIONS(q4_k)
BOTH_DIRECTIONS(q5_k)
BOTH_DIRECTIONS(q6_k)
BOTH_DIRECTIONS(iq4_xs)
BOTH_DIRECTIONS(mxfp4)

static void decode_part(const block_grid *grid, const block_fields *fields, int part,
                        float *values) {
    float scale = fields->unit * (float)(fields->scales[part] + grid->lowest_scale);
    float minimum = fields->minimum_unit * (float)fields->minimums[part];
    const uint8_t *codes = fields->codes + (size_t)part * grid->part_values;

    for (int i = 0; i < grid->part_values; i++) {
        float level =
            grid->levels ? grid->levels[codes[i]] : (float)(codes[i] + grid->lowest_level);
        values[i] = scale * level - minimum;
    }
}

static void decode_blocks(const weight_format *format, const uint8_t *bytes, size_t count,
                          float *values) {
    const block_grid *grid = &format->grid;
    size_t block_values = bp_block_values(format->type), block_bytes = bp_block_bytes(format->type);
    int parts = (int)block_values / grid->part_values;

    for (size_t block = 0; block < count / block_values; block++) {
        block_fields fields = {0};
        format->unpack(bytes + block * block_bytes, &fields);
        for (int part = 0; part < parts; part++) {
            decode_part(grid, &fields, part, values);
            values += grid->part_values;
        }
    }
}

static bool encode_blocks(const weight_format *format, const float *values, size_t count,
                          uint8_t *bytes) {
    size_t block_values = bp_block_values(format->type), block_bytes = bp_block_bytes(format->type);
    memset(bytes, 0, count / block_values * block_bytes);

    for (size_t block = 0; block < count / block_values; block++) {
        block_fields fields = {0};
        if (!fit_block(&format->grid, values + block * block_values, (int)block_values, &fields))
            return false;
        format->pack(&fields, bytes + block * block_bytes);
    }
    return true;
}

static void decode_f32(const weight_format *format, const uint8_t *bytes, size_t count,
                       float *values) {
    (void)format;
    memcpy(values, bytes, count * sizeof *values);
}

static bool encode_f32(const weight_format *format, const float *values, size_t count,
                       uint8_t *bytes) {
    (void)format;
    memcpy(bytes, values, count * sizeof *values);
    return true;
}

static void decode_halves(const weight_format *format, const uint8_t *bytes, size_t count,
                          float *values) {
    for (size_t i = 0; i < count; i++) {
        uint16_t bits;
        memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
        if (format->type == BP_TYPE_F16)
            values[i] = f16_to_float(bits);
        else
            values[i] = bf16_to_float(bits);
    }
}

/* Rounds to the nearest, and from half way to the even one. */
static uint16_t round_to_bf16(float value) {
    uint32_t bits = bits_of_float(value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static bool encode_halves(const weight_format *format, const float *values, size_t count,
                          uint8_t *bytes) {
    for (size_t i = 0; i < count; i++) {
        uint16_t bits;
        if (format->type == BP_TYPE_F16)
            bits = float_to_f16(values[i]);
        else
            bits = round_to_bf16(values[i]);
        memcpy(bytes + i * sizeof bits, &bits, sizeof bits);
    }
    return true;
}

/* The largest floats that don't round to infinity. */
#define MOST_FOR_F16 0x1.ffdffep15F
#define MOST_FOR_BF16 0x1.fefffep127F
/* Fitting squares the values, and sums the squares. */
#define MOST_FOR_BLOCKS 1e15F

#define BLOCKS(layout) MOST_FOR_BLOCKS, decode_blocks, encode_blocks, unpack_##layout, pack_##layout

// clang-format off
static const float iq4_levels[LISTED_LEVELS] = {
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const float mxfp4_levels[LISTED_LEVELS] = {
    -6, -4, -3, -2, -1.5F, -1, -0.5F, -0.0F, 0, 0.5F, 1, 1.5F, 2, 3, 4, 6};

static const weight_format formats[] = {
    {BP_TYPE_F32,  BP_TYPE_F32,  FLT_MAX,       decode_f32,    encode_f32,    NULL, NULL, {0}},
    {BP_TYPE_F16,  BP_TYPE_F16,  MOST_FOR_F16,  decode_halves, encode_halves, NULL, NULL, {0}},
    {BP_TYPE_BF16, BP_TYPE_BF16, MOST_FOR_BF16, decode_halves, encode_halves, NULL, NULL, {0}},

    /* type          substitute      layout          part  levels     scales */
    {BP_TYPE_Q4_0,   BP_TYPE_F16,    BLOCKS(q4_0),   {32, -8, 7,     1, 1,      FIT_STRETCHED, NULL}},
    {BP_TYPE_Q4_1,   BP_TYPE_F16,    BLOCKS(q4_1),   {32, 0, 15,     1, 1,      FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q5_0,   BP_TYPE_F16,    BLOCKS(q5_0),   {32, -16, 15,   1, 1,      FIT_STRETCHED, NULL}},
    {BP_TYPE_Q5_1,   BP_TYPE_F16,    BLOCKS(q5_1),   {32, 0, 31,     1, 1,      FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q8_0,   BP_TYPE_F16,    BLOCKS(q8_0),   {32, -128, 127, 1, 1,      FIT_ONCE, NULL}},
    {BP_TYPE_Q2_K,   BP_TYPE_Q4_0,   BLOCKS(q2_k),   {16, 0, 3,      0, 15,     FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q3_K,   BP_TYPE_Q4_0,   BLOCKS(q3_k),   {16, -4, 3,     -32, 31,   FIT_STRETCHED, NULL}},
    {BP_TYPE_Q4_K,   BP_TYPE_Q5_0,   BLOCKS(q4_k),   {32, 0, 15,     0, 63,     FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q5_K,   BP_TYPE_Q5_1,   BLOCKS(q5_k),   {32, 0, 31,     0, 63,     FIT_WITH_MINIMUM, NULL}},
    {BP_TYPE_Q6_K,   BP_TYPE_Q8_0,   BLOCKS(q6_k),   {16, -32, 31,   -128, 127, FIT_STRETCHED, NULL}},
    {BP_TYPE_IQ4_NL, BP_TYPE_F16,    BLOCKS(q4_0),   {32, -127, 113, 1, 1,      FIT_STRETCHED, iq4_levels}},
    {BP_TYPE_IQ4_XS, BP_TYPE_IQ4_NL, BLOCKS(iq4_xs), {32, -127, 113, -32, 31,   FIT_STRETCHED, iq4_levels}},
    {BP_TYPE_MXFP4,  BP_TYPE_F16,    BLOCKS(mxfp4),  {32, -6, 6,     1, 1,      FIT_POWER_OF_TWO, mxfp4_levels}},
};
// clang-format on

const weight_format *weight_format_at(size_t index) {
    return index < COUNT_OF(formats) ? &formats[index] : NULL;
}

const weight_format *find_weight_format(uint32_t type) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].type == type)
            return &formats[i];
    return NULL;
}

float largest_magnitude(const float *values, size_t count) {
    /* Without their signs, floats are in the order of their bits, with NaN on top. */
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t magnitude = bits_of_float(values[i]) & INT32_MAX;
        largest = MAX(largest, magnitude);
    }
    return float_from_bits(largest);
}

float least_value(const weight_format *format) {
    const float f16_step = 0x1p-24F;
    if (format->type == BP_TYPE_F16)
        return 8 * f16_step;

    const block_grid *grid = &format->grid;
    if (grid->method == FIT_POWER_OF_TWO)
        return 0;
    return f16_step * (float)(grid->highest_level * grid->highest_scale);
}
