/* Where each field of a block lies. One function describes a layout for both packing and unpacking,
 * so the two can't disagree. docs/weight-types.md draws them. */
#include <math.h>

#include "blocks.h"
#include "support/half.h"

/* Codes lie in runs of at least this many neighbours. */
#define RUN 16
typedef uint8_t byte_run __attribute__((vector_size(RUN), aligned(1), may_alias));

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

/* The same for RUN fields, and as many bytes. */
static inline void move_run(mover move, uint8_t *fields, int first, int count, int byte,
                            int shift) {
    byte_run *unpacked = (byte_run *)fields, *packed = (byte_run *)(move.block + byte);
    const uint8_t mask = (uint8_t)((1U << count) - 1);
    if (move.packs)
        *packed |= (*unpacked >> first & mask) << shift;
    else
        *unpacked |= (*packed >> shift & mask) << first;
}

/* The fields count from -128, and the bytes are in two's complement. */
static inline void move_signed_run(mover move, uint8_t *fields, int byte) {
    byte_run *unpacked = (byte_run *)fields, *packed = (byte_run *)(move.block + byte);
    if (move.packs)
        *packed = *unpacked ^ 0x80;
    else
        *unpacked = *packed ^ 0x80;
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
    move_run(move, codes, 0, 4, start, 0);
    move_run(move, codes + RUN, 0, 4, start, 4);
}

/* The fifth bit of 32 codes, in order. */
static void move_fifth_bits(mover move, int start) {
    for (int byte = 0; byte < 4; byte++) {
        uint8_t *codes = move.fields->codes + (size_t)8 * byte;
        if (move.packs) {
            /* The product gathers a bit of each byte in its top one. */
            uint64_t eight;
            memcpy(&eight, codes, sizeof eight);
            move.block[start + byte] = (eight >> 4 & 0x0101010101010101) * 0x0102040810204080 >> 56;
        } else {
            for (int i = 0; i < 8; i++)
                move_bits(move, &codes[i], 4, 1, start + byte, i);
        }
    }
}

/* Two bits of 256 codes, from bit `first` on. Each run of 32 bytes holds 128 codes' pairs. */
static void move_bit_pairs(mover move, int first, int start) {
    for (int i = 0; i < 256; i += RUN)
        move_run(move, &move.fields->codes[i], first, 2, start + i / 128 * 32 + i % 32,
                 i / 32 % 4 * 2);
}

/* One bit of 256 codes, in 32 bytes. */
static void move_bit_plane(mover move, int bit, int start) {
    for (int i = 0; i < 256; i += RUN)
        move_run(move, &move.fields->codes[i], bit, 1, start + i % 32, i / 32);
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
    for (int i = 0; i < 256; i += RUN)
        move_run(move, &move.fields->codes[i], 0, 4, start + i / (2 * run) * run + i % run,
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
    for (int i = 0; i < 32; i += RUN)
        move_signed_run(move, &move.fields->codes[i], 2 + i);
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
    move_signed_run(move, move.fields->scales, 192);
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

/* `count` bits of a number, from bit `first` on, lie in the block from bit `start` on. Gives the
 * number, which only unpacking changes. They never reach into a third byte. */
static inline unsigned move_number(mover move, unsigned number, int first, int count, int start) {
    uint8_t *bytes = move.block + start / 8;
    const bool has_second_byte = start % 8 + count > 8;
    const unsigned mask = (1U << count) - 1;
    if (!move.packs) {
        const unsigned stored = bytes[0] | (has_second_byte ? bytes[1] << 8 : 0);
        return number | (stored >> start % 8 & mask) << first;
    }

    const unsigned bits = (number >> first & mask) << start % 8;
    bytes[0] |= (uint8_t)bits;
    if (has_second_byte)
        bytes[1] |= (uint8_t)(bits >> 8);
    return number;
}

static void move_entry(mover move, int index, int first, int count, int start) {
    uint16_t *entry = &move.fields->entries[index];
    *entry = (uint16_t)move_number(move, *entry, first, count, start);
}

/* The eighth sign makes the count of minuses even. */
static void move_seven_signs(mover move, int group, int start) {
    const unsigned seven = move_number(move, move.fields->signs[group], 0, 7, start) & 0x7f;
    move.fields->signs[group] = (uint8_t)(seven | (unsigned)__builtin_parity(seven) << 7);
}

static void move_all_signs(mover move, int start) {
    move_run(move, move.fields->signs, 0, 8, start, 0);
    move_run(move, move.fields->signs + RUN, 0, 8, start + RUN, 0);
}

static void move_scale_nibbles(mover move, int count, int start) {
    for (int part = 0; part < count; part++)
        move_bits(move, &move.fields->scales[part], 0, 4, start + part / 2, part % 2 * 4);
}

/* A word with four times seven signs, and then the part's scale. */
static void move_signs_and_scale(mover move, int part, int start) {
    for (int i = 0; i < 4; i++)
        move_seven_signs(move, 4 * part + i, 8 * start + 7 * i);
    move_bits(move, &move.fields->scales[part], 0, 4, start + 3, 4);
}

static void move_iq2_xxs(mover move) {
    move_half(move, &move.fields->unit, 0);
    for (int i = 0; i < 32; i++)
        move_entry(move, i, 0, 8, 8 * (2 + i / 4 * 8 + i % 4));
    for (int part = 0; part < 8; part++)
        move_signs_and_scale(move, part, 6 + 8 * part);
}

static void move_iq2_xs(mover move) {
    move_half(move, &move.fields->unit, 0);
    for (int i = 0; i < 32; i++) {
        move_entry(move, i, 0, 9, 16 + 16 * i);
        move_seven_signs(move, i, 16 + 16 * i + 9);
    }
    move_scale_nibbles(move, 16, 66);
}

static void move_iq2_s(mover move) {
    move_half(move, &move.fields->unit, 0);
    for (int i = 0; i < 32; i++) {
        move_entry(move, i, 0, 8, 8 * (2 + i));
        move_entry(move, i, 8, 2, 8 * 66 + 2 * i);
    }
    move_all_signs(move, 34);
    move_scale_nibbles(move, 16, 74);
}

static void move_iq3_xxs(mover move) {
    move_half(move, &move.fields->unit, 0);
    for (int i = 0; i < 64; i++)
        move_entry(move, i, 0, 8, 8 * (2 + i));
    for (int part = 0; part < 8; part++)
        move_signs_and_scale(move, part, 66 + 4 * part);
}

static void move_iq3_s(mover move) {
    move_half(move, &move.fields->unit, 0);
    for (int i = 0; i < 64; i++) {
        move_entry(move, i, 0, 8, 8 * (2 + i));
        move_entry(move, i, 8, 1, 8 * 66 + i);
    }
    move_all_signs(move, 74);
    move_scale_nibbles(move, 8, 106);
}

/* Makes NAME_layout of move_NAME. Flattening gives each direction its own code. */
#define BOTH_DIRECTIONS(name)                                                                      \
    __attribute__((flatten)) static void pack_##name(block_fields *fields, uint8_t *block) {       \
        move_##name((mover){block, fields, true});                                                 \
    }                                                                                              \
    __attribute__((flatten)) static void unpack_##name(const uint8_t *block,                       \
                                                       block_fields *fields) {                     \
        move_##name((mover){(uint8_t *)block, fields, false});                                     \
    }                                                                                              \
    const block_layout name##_layout = {unpack_##name, pack_##name};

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
BOTH_DIRECTIONS(iq2_xxs)
BOTH_DIRECTIONS(iq2_xs)
BOTH_DIRECTIONS(iq2_s)
BOTH_DIRECTIONS(iq3_xxs)
BOTH_DIRECTIONS(iq3_s)
