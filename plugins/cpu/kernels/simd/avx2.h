/* AVX2 with FMA and F16C, and with BUILD_VNNI also AVX-VNNI. simd.h says what each name means. */
#ifndef CPU_SIMD_AVX2_H
#define CPU_SIMD_AVX2_H

#include <immintrin.h>

#define LANES 8
#define TILE_TOKENS 4
#define QUERY_VECTORS 2
#define LEAD_BYTES 0
#define FETCHING_TILES 1
#define FLOAT_DOTS 0

#ifdef BUILD_VNNI
#define LEVEL(name) name##_avx2_vnni
#define LEVEL_NAME "avx2-vnni"
#define Q8_ZERO_POINT 128
#define NARROW_SUMS 0
#else
#define LEVEL(name) name##_avx2
#define LEVEL_NAME "avx2"
#define Q8_ZERO_POINT 0
#define NARROW_SUMS 1
#endif

#include "vectors.h"

INLINE vuint look_up_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d, vuint indices) {
    return (vuint)_mm256_shuffle_epi8((__m256i)(vuint){a, b, c, d, a, b, c, d}, (__m256i)indices);
}

INLINE vfloat fma_of(vfloat a, vfloat b, vfloat c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vfloat max_of(vfloat a, vfloat b) {
    return _mm256_max_ps(a, b);
}

/* Every lane of the result combines all the lanes of `v`. */
INLINE vfloat fold_lanes(vfloat v, vfloat (*combine)(vfloat, vfloat)) {
    v = combine(v, _mm256_permute2f128_ps(v, v, 1));
    v = combine(v, _mm256_permute_ps(v, 0x4e));
    return combine(v, _mm256_permute_ps(v, 0xb1));
}

static inline vfloat add_floats(vfloat a, vfloat b) {
    return a + b;
}

static inline vfloat max_floats(vfloat a, vfloat b) {
    return max_of(a, b);
}

static inline vfloat add_as_int(vfloat a, vfloat b) {
    return (vfloat)((vint)a + (vint)b);
}

static inline vfloat max_as_int(vfloat a, vfloat b) {
    return (vfloat)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE float sum_lanes(vfloat v) {
    return fold_lanes(v, add_floats)[0];
}

INLINE float max_lanes(vfloat v) {
    return fold_lanes(v, max_floats)[0];
}

INLINE int32_t sum_int_lanes(vint v) {
    return ((vint)fold_lanes((vfloat)v, add_as_int))[0];
}

INLINE int32_t max_int_lanes(vint v) {
    return ((vint)fold_lanes((vfloat)v, max_as_int))[0];
}

INLINE vfloat load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

#define splat_f16(bits) _mm256_cvtph_ps(_mm_set1_epi16((int16_t)(bits)))

INLINE void store_f16(void *to, vfloat v) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(v, 0));
}

INLINE vfloat low_f16(vuint v) {
    __m256i low = (__m256i)(v & 0xffff);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

INLINE void store_bytes(void *to, vint v) {
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v),
                                    _mm256_extracti128_si256((__m256i)v, 1));
    _mm_storel_epi64(to, _mm_packs_epi16(words, words));
}

INLINE vuint load_quads(const char *from, int64_t step) {
    return (vuint)_mm256_loadu2_m128i((const void *)(from + step), (const void *)from);
}

#define UNPACK(kind, a, b) ((vuint)_mm256_unpack##kind((__m256i)(a), (__m256i)(b)))

#ifdef BUILD_VNNI
INLINE vint dot4(bool is_signed, vint sum, vuint weights, vint activations) {
    if (is_signed)
        weights ^= 0x80808080;

    /* The prefix keeps the assembler from choosing AVX-512's instruction of the same name. */
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(activations));
    return sum;
}
#else
/* Adds the two halves of each lane. */
INLINE vint widen_sums(vint sums) {
    return (vint)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

INLINE vint dot4(bool is_signed, vint sum, vuint weights, vint activations) {
    __m256i w = (__m256i)weights, a = (__m256i)activations;
    if (is_signed) {
        /* The instruction's first operand is unsigned, so the activations take the signs. */
        sum += widen_sums((vint)_mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(a, w)));
    } else {
        sum = (vint)_mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16(w, a));
    }

    /* Stops the compiler from regrouping the sums, which would keep every product alive. */
    __asm__("" : "+x"(sum));
    return sum;
}

INLINE vint dot4_end(bool is_signed, vint sum) {
    if (is_signed)
        return sum;
    return widen_sums(sum);
}

INLINE vint dot2(vint sum, vuint weights, vint activations) {
    sum += (vint)_mm256_madd_epi16((__m256i)weights, (__m256i)activations);
    __asm__("" : "+x"(sum));
    return sum;
}
#endif

#endif
