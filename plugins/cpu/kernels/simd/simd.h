/* Vectors for the level (the instruction set) being compiled. Arithmetic uses the compiler's vector
 * operators. Each level's header adds what they can't say:
 *
 *   LEVEL(name)     a symbol of this level's own
 *   LANES           32-bit values in a vector
 *   TILE_TOKENS     tokens whose sums for a strip of weights fit in the registers
 *   QUERY_VECTORS   vectors of queries in an attention tile; six rows of them fit in the registers
 *   LEAD_BYTES      how far a lone tile prefetches within its own strip; 0 to fetch the next strip
 *   FETCHING_TILES  the most tiles that share the prefetching of one strip
 *
 *   fma_of, max_of  of each lane
 *   sum_lanes, max_lanes, sum_int_lanes, max_int_lanes: across lanes
 *   load_f16, store_f16, low_f16 (the low half of each lane), store_bytes (the low byte of each)
 *   splat_f16       one f16 in every lane; optional
 *   look_up_bytes   each byte, from 0 to 15, picks one of the 16 bytes of four words
 *   look_up_halves  each half of a lane picks an entry of a table, whose size is a power of two
 *                   from 128 to 2048. AVX2 does without it.
 *   dot4            adds to each lane the products of its four weight bytes and four signed
 *                   activations. Signed weights count as if Q8_ZERO_POINT were added to each.
 *
 * With NARROW_SUMS, dot4 keeps the sum for unsigned weights in two halves of 16 bits, which may
 * wrap on the way. That level also has dot4_end, which turns dot4's result into 32-bit sums, and
 * dot2, which multiplies two 16-bit values in each lane.
 *
 * With FLOAT_DOTS, a product's integer sum starts from the bits of a float, to save a conversion.
 * That level has its own add_product and scale_and_add. */
#ifndef CPU_SIMD_H
#define CPU_SIMD_H

#if defined(BUILD_AVX512)
#include "avx512.h"
#elif defined(BUILD_AVX2)
#include "avx2.h"
#elif defined(BUILD_NEON)
#include "neon.h"
#else
#include "plain.h"
#endif

#if !NARROW_SUMS
#define dot4_end(is_signed, sum) (sum)
#define dot2(sum, weights, activations) (sum)
#endif

#if !FLOAT_DOTS
#define add_product(sum, a, b) fma_of(a, b, sum)
#define scale_and_add fma_of
#endif

#ifndef splat_f16
#define splat_f16(bits) low_f16((vuint)splat_int(bits))
#endif

/* Adding this leaves a small float's nearest integer in the low bits. */
#define ROUNDING_MAGIC 0x1.8p23F
#define ROUNDING_MAGIC_BITS 0x4b400000

#if LANES == 4
INLINE vuint look_up_halves(const uint16_t *table, int64_t size, vuint indices) {
    (void)size;
    vushort entries = (vushort)indices;
    UNROLLED (i, 2 * LANES)
        entries[i] = table[entries[i]];
    return (vuint)entries;
}
#endif

/* A quad is four lanes. load_quads fills a vector with 16 bytes from every `step`, and
 * transpose_quads transposes the 4 x 4 squares that the quads of four vectors make. */
#if LANES == 4
INLINE vuint load_quads(const char *from, int64_t step) {
    (void)step;
    return load_words(from);
}

INLINE void transpose_quads(const vuint in[4], vuint out[4]) {
    UNROLLED (i, 4)
        out[i] = (vuint){in[0][i], in[1][i], in[2][i], in[3][i]};
}
#else
INLINE void transpose_quads(const vuint in[4], vuint out[4]) {
    vuint low[2] = {UNPACK(lo_epi32, in[0], in[1]), UNPACK(lo_epi32, in[2], in[3])};
    vuint high[2] = {UNPACK(hi_epi32, in[0], in[1]), UNPACK(hi_epi32, in[2], in[3])};
    out[0] = UNPACK(lo_epi64, low[0], low[1]);
    out[1] = UNPACK(hi_epi64, low[0], low[1]);
    out[2] = UNPACK(lo_epi64, high[0], high[1]);
    out[3] = UNPACK(hi_epi64, high[0], high[1]);
}
#endif

/* Adds LANES vectors in the order in which sum_lanes adds the lanes of one. Overwrites them. */
INLINE vfloat sum_like_lanes(vfloat terms[LANES]) {
#if LANES == 16
    UNROLLED (i, 8)
        terms[i] += terms[i + 8];
#endif
#if LANES >= 8
    UNROLLED (i, 4)
        terms[i] += terms[i + 4];
    return (terms[0] + terms[2]) + (terms[1] + terms[3]);
#else
    return (terms[0] + terms[1]) + (terms[2] + terms[3]);
#endif
}

/* Within 2e-7. Results below 1e-37 become 0, so that no subnormal slows what follows. */
INLINE vfloat exp_of(vfloat x) {
    /* x = n ln 2 + rest. ln 2 comes in two parts, so that the first product is exact. */
    vfloat shifted = fma_of(x, splat(1.44269504F), splat(ROUNDING_MAGIC));
    vfloat n = shifted - ROUNDING_MAGIC;
    vfloat rest = fma_of(n, splat(2.12194440e-4F), fma_of(n, splat(-0.693359375F), x));

    /* Twice the Taylor series, scaled by 2^(n-1), which is finite even for n = 128. */
    static const float terms[] = {2.0F / 720, 2.0F / 120, 2.0F / 24, 2.0F / 6, 1, 2, 2};
    vfloat series = splat(terms[0]);
    UNROLLED (i, (int64_t)COUNT_OF(terms) - 1)
        series = fma_of(series, rest, splat(terms[i + 1]));
    vfloat result = series * (vfloat)(((vuint)shifted + 126) << 23);

    result = choose(x > 88.73F, splat(INFINITY), result);
    return choose(x < -85.0F, splat(0), result);
}

INLINE vfloat tanh_of(vfloat x) {
    /* Near 0 the subtraction below would cancel, so the Taylor series serves there. */
    vfloat square = x * x;
    vfloat series = fma_of(square, splat(-17.0F / 315), splat(2.0F / 15));
    series = fma_of(square, series, splat(-1.0F / 3));
    series = fma_of(square, series, splat(1));

    return choose(square < 0.04F, x * series, 1 - 2 / (exp_of(x + x) + 1));
}

#endif
