/* AVX-512 with VNNI. simd.h says what each name means. */
#ifndef CPU_SIMD_AVX512_H
#define CPU_SIMD_AVX512_H

#include <immintrin.h>

#define LEVEL(name) name##_avx512
#define LEVEL_NAME "avx512"
#define LANES 16
#define TILE_TOKENS 6
#define QUERY_VECTORS 4
/* Two strips of 32 rows outgrow L1, so what is fetched a strip early would be fetched twice. */
#define LEAD_BYTES 4096
/* Tiles are much quicker than memory, so several share the asking, to keep it busy. */
#define FETCHING_TILES 8
#define Q8_ZERO_POINT 128
#define NARROW_SUMS 0
#define FLOAT_DOTS 1

#include "vectors.h"

INLINE vuint look_up_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d, vuint indices) {
    __m128i table = _mm_setr_epi32((int)a, (int)b, (int)c, (int)d);
    return (vuint)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(table), (__m512i)indices);
}

/* A permutation picks among 64 entries, and each further bit of the indices between two results.
 * That is quicker than gathering. */
INLINE vuint look_up_halves(const uint16_t *table, int64_t size, vuint indices) {
    const __m512i *vectors = (const void *)table;
    __m512i found[32];
    UNROLLED (i, size / 128) {
        UNROLLED (second, 2) {
            const __m512i *pair = vectors + 4 * i + 2 * second;
            found[2 * i + second] = _mm512_permutex2var_epi16(
                _mm512_loadu_si512(pair), (__m512i)indices, _mm512_loadu_si512(pair + 1));
        }
    }

    UNROLLED (level, __builtin_ctzll((uint64_t)size / 64)) {
        __mmask32 is_set = _mm512_movepi16_mask((__m512i)(indices << (9 - level)));
        UNROLLED (i, size / 128 >> level)
            found[i] = _mm512_mask_blend_epi16(is_set, found[2 * i], found[2 * i + 1]);
    }
    return (vuint)found[0];
}

INLINE vfloat fma_of(vfloat a, vfloat b, vfloat c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vfloat max_of(vfloat a, vfloat b) {
    return _mm512_max_ps(a, b);
}

INLINE float sum_lanes(vfloat v) {
    /* Spelled out, because the order of _mm512_reduce_add_ps is the compiler's to choose. */
    __m256 eight = _mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1);
    __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    __m128 two = four + _mm_permute_ps(four, 0x4e);
    return two[0] + two[1];
}

INLINE float max_lanes(vfloat v) {
    return _mm512_reduce_max_ps(v);
}

INLINE int32_t sum_int_lanes(vint v) {
    return _mm512_reduce_add_epi32((__m512i)v);
}

INLINE int32_t max_int_lanes(vint v) {
    return _mm512_reduce_max_epi32((__m512i)v);
}

INLINE vfloat load_f16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

#define splat_f16(bits) _mm512_cvtph_ps(_mm256_set1_epi16((int16_t)(bits)))

INLINE void store_f16(void *to, vfloat v) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(v, 0));
}

INLINE vfloat low_f16(vuint v) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)v));
}

INLINE void store_bytes(void *to, vint v) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)v));
}

INLINE vuint load_quads(const char *from, int64_t step) {
    __m512i v = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)from));
    UNROLLED (i, 3) {
        __m128i quad = _mm_loadu_si128((const void *)(from + (i + 1) * step));
        v = _mm512_mask_broadcast_i32x4(v, (__mmask16)(0xf0 << 4 * i), quad);
    }
    return (vuint)v;
}

#define UNPACK(kind, a, b) ((vuint)_mm512_unpack##kind((__m512i)(a), (__m512i)(b)))

INLINE vint dot4(bool is_signed, vint sum, vuint weights, vint activations) {
    if (is_signed)
        weights ^= 0x80808080;

    /* With the intrinsic, GCC copies every accumulator before each use, and spills. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(activations));
    return sum;
}

/* The same holds for this and the next, whose first operands stay in their registers. */
INLINE vfloat add_product(vfloat sum, vfloat a, vfloat b) {
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

INLINE vfloat scale_and_add(vfloat value, vfloat scale, vfloat addend) {
    __asm__("vfmadd213ps %2, %1, %0" : "+v"(value) : "v"(scale), "v"(addend));
    return value;
}

#endif
