/* Conversions from the two 16-bit formats, and to f16, which rounds to the nearest even. */
#ifndef SUPPORT_HALF_H
#define SUPPORT_HALF_H

#include <stdint.h>
#include <string.h>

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
    uint32_t sign = (half & 0x8000) << 16, rest = half & 0x7fff;
    if (rest < 0x400)
        return float_from_bits(sign | bits_of_float((float)rest * 0x1p-24F));
    return float_from_bits(sign | ((rest << 13) + (rest >= 0x7c00 ? 0x70000000 : 0x38000000)));
}

static inline uint16_t float_to_f16(float value) {
    uint32_t bits = bits_of_float(value), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
    if (rest >= 0x47800000)
        return (uint16_t)(sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (rest < 0x38800000) /* Adding 0.5 lets the FPU round to a multiple of 2^-24. */
        return (uint16_t)(sign | (bits_of_float(float_from_bits(rest) + 0.5F) - 0x3f000000));
    return (uint16_t)(sign | (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13);
}

static inline float bf16_to_float(uint32_t half) {
    return float_from_bits(half << 16);
}

#endif
