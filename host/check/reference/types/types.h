/* The reference's own reading and writing of each type, by arithmetic rather than by bit tricks.
 * A row of the table in basic.c or extra.c gives a type its reference, and its cases in `check`.
 * docs/weight-types.md has the layouts. */
#ifndef CHECK_REFERENCE_TYPES_H
#define CHECK_REFERENCE_TYPES_H

#include <math.h>

#include "../reference.h"

/* `count` bits of a byte, from bit `first` up. */
static inline int bits_of(int byte, int first, int count) {
    return byte >> first & ((1 << count) - 1);
}

/* Of 32 in 16 bytes: the low nibbles come first, and then the high ones. */
static inline int nibble(const uint8_t *bytes, int i) {
    return bits_of(bytes[i % 16], i / 16 * 4, 4);
}

/* Of 256 in 64 bytes: each 32 bytes hold 128, from their lowest pair of bits up. */
static inline int two_bits(const uint8_t *bytes, int i) {
    return bits_of(bytes[i / 128 * 32 + i % 32], i % 128 / 32 * 2, 2);
}

/* A float of a sign, two bits of exponent and one of fraction. */
static inline double fp4_value(int code) {
    int exponent = bits_of(code, 1, 2);
    double size = bits_of(code, 0, 1) * 0.5;
    if (exponent)
        size = ldexp(1 + size, exponent - 1);
    return code >= 8 ? -size : size;
}

double f16_at(const uint8_t *bytes);

/* A line has the levels of 64 weights, with a space after each entry. */
typedef char codebook_line[80];
extern const codebook_line iq1_s_codebook[], iq2_xxs_codebook[], iq2_xs_codebook[],
    iq2_s_codebook[], iq3_xxs_codebook[], iq3_s_codebook[];

#endif
