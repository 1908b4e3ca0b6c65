/* Any processor, through whatever the compiler makes of its vector operators.
 * simd.h says what each name means. */
#ifndef CPU_SIMD_PLAIN_H
#define CPU_SIMD_PLAIN_H

#define LEVEL(name) name##_plain
#define LEVEL_NAME "plain"
#define LANES 4
#define TILE_TOKENS 2
#define QUERY_VECTORS 2
#define LEAD_BYTES 0
#define FETCHING_TILES 1
#define Q8_ZERO_POINT 0
#define NARROW_SUMS 0
#define FLOAT_DOTS 0

#include "vectors.h"

INLINE vuint look_up_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d, vuint indices) {
    const uint32_t table[] = {a, b, c, d};
    uint8_t bytes[sizeof indices];
    memcpy(bytes, &indices, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = ((const uint8_t *)table)[bytes[i]];
    return load_words(bytes);
}

INLINE vfloat fma_of(vfloat a, vfloat b, vfloat c) {
    return a * b + c;
}

INLINE vfloat max_of(vfloat a, vfloat b) {
    return choose(a > b, a, b);
}

INLINE float sum_lanes(vfloat v) {
    return (v[0] + v[1]) + (v[2] + v[3]);
}

INLINE float max_lanes(vfloat v) {
    return fmaxf(fmaxf(v[0], v[1]), fmaxf(v[2], v[3]));
}

INLINE int32_t sum_int_lanes(vint v) {
    return v[0] + v[1] + v[2] + v[3];
}

INLINE int32_t max_int_lanes(vint v) {
    return MAX(MAX(v[0], v[1]), MAX(v[2], v[3]));
}

INLINE vfloat low_f16(vuint v) {
    /* The exponent's bias grows from 15 to 127, and twice as much for infinity and NaN. */
    const int32_t rebias = (127 - 15) << 23;
    vint size = (vint)(v & 0x7fff);
    vint normal = (size << 13) + rebias + ((size >= 0x7c00) & rebias);
    vfloat subnormal = to_float(size) * 0x1p-24F;

    vuint sign = (v & 0x8000) << 16;
    return (vfloat)((vuint)choose(size < 0x400, subnormal, (vfloat)normal) | sign);
}

INLINE vfloat load_f16(const void *from) {
    uint16_t halves[LANES];
    memcpy(halves, from, sizeof halves);
    return low_f16((vuint){halves[0], halves[1], halves[2], halves[3]});
}

INLINE void store_f16(void *to, vfloat v) {
    UNROLLED (lane, LANES)
        ((uint16_t *)to)[lane] = float_to_f16(v[lane]);
}

INLINE void store_bytes(void *to, vint v) {
    UNROLLED (lane, LANES)
        ((int8_t *)to)[lane] = (int8_t)v[lane];
}

/* Two products fit in 16 bits, as activations never reach -128. */
INLINE vint dot4(bool is_signed, vint sum, vuint weights, vint activations) {
    (void)is_signed;
    vshort even_weights = (vshort)((vushort)weights << 8) >> 8;
    vshort even_activations = (vshort)((vushort)activations << 8) >> 8;
    vshort odd_products = ((vshort)weights >> 8) * ((vshort)activations >> 8);

    vint pairs = (vint)(even_weights * even_activations + odd_products);
    return sum + (pairs >> 16) + ((vint)((vuint)pairs << 16) >> 16);
}

#endif
