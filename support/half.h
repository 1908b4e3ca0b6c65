/* Conversions between f32 and the two 16-bit formats. */
#ifndef SUPPORT_HALF_H
#define SUPPORT_HALF_H

#include <stdint.h>
#include <string.h>

#define F16_SIGN_BIT 0x8000
#define F16_SMALLEST_NORMAL_BITS 0x400
#define F16_INFINITY_BITS 0x7c00
#define F16_NAN_BITS 0x7e00

/* An f32 has 13 more bits of fraction, and its exponent's bias is 112 higher. */
#define F32_EXTRA_FRACTION_BITS 13
#define F32_EXTRA_BIAS (112U << 23)

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float f16_to_float(uint32_t half) {
    uint32_t sign = (half & F16_SIGN_BIT) << 16;
    uint32_t magnitude = half & 0x7fff;
    if (magnitude < F16_SMALLEST_NORMAL_BITS)
        return float_from_bits(sign | bits_of_float((float)magnitude * 0x1p-24F));

    /* Twice the bias takes infinities and NaNs to f32's own highest exponent. */
    uint32_t bias = magnitude >= F16_INFINITY_BITS ? 2 * F32_EXTRA_BIAS : F32_EXTRA_BIAS;
    return float_from_bits(sign | ((magnitude << F32_EXTRA_FRACTION_BITS) + bias));
}

/* Rounds to the nearest, and a tie to the even one. */
static inline uint16_t float_to_f16(float value) {
    uint32_t sign = (bits_of_float(value) >> 16) & F16_SIGN_BIT;
    uint32_t magnitude = bits_of_float(value) & 0x7fffffff;
    if (magnitude >= bits_of_float(0x1p16F)) {
        uint32_t f32_infinity = 0x7f800000;
        return (uint16_t)(sign | (magnitude > f32_infinity ? F16_NAN_BITS : F16_INFINITY_BITS));
    }

    /* For a subnormal result, adding 0.5 makes the FPU round to a multiple of 2^-24. */
    if (magnitude < bits_of_float(0x1p-14F)) {
        float rounded = float_from_bits(magnitude) + 0.5F;
        return (uint16_t)(sign | (bits_of_float(rounded) - bits_of_float(0.5F)));
    }

    uint32_t is_odd = (magnitude >> F32_EXTRA_FRACTION_BITS) & 1;
    uint32_t rounded = magnitude - F32_EXTRA_BIAS + 0xfff + is_odd;
    return (uint16_t)(sign | (rounded >> F32_EXTRA_FRACTION_BITS));
}

static inline float bf16_to_float(uint32_t half) {
    return float_from_bits(half << 16);
}

#endif
