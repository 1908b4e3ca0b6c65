/* Vectors of 32-bit lanes for the level being compiled. Arithmetic uses the compiler's vector
 * operators; this file adds what they can't say. */
#ifndef CPU_SIMD_H
#define CPU_SIMD_H

#include "kernels.h"

#if defined(BUILD_AVX512)
#include <immintrin.h>
#define LEVEL(name) name##_avx512
#define LEVEL_NAME "avx512"
#define LANES 16
#define TILE_TOKENS 6
#elif defined(BUILD_AVX2)
#include <immintrin.h>
#define LEVEL(name) name##_avx2
#define LEVEL_NAME "avx2"
#define LANES 8
#define TILE_TOKENS 4
#elif defined(BUILD_NEON)
#include <arm_neon.h>
#define LEVEL(name) name##_neon
#define LEVEL_NAME "neon"
#define LANES 4
#define TILE_TOKENS 6
#else
#define BUILD_PLAIN 1
#define LEVEL(name) name##_plain
#define LEVEL_NAME "plain"
#define LANES 4
#define TILE_TOKENS 2
#endif

/* Two strips of 32 rows outgrow L1, so what is fetched a strip early would be fetched twice. */
#define LEAD_BYTES (LANES == 16 ? 4096 : 0)
/* Tiles that are much quicker than memory share the asking, to keep it busy through them all. */
#define FETCHING_TILES (LANES == 16 ? 8 : 1)

/* Vectors of queries in an attention tile: six rows of them must fit in the registers. */
#define QUERY_VECTORS (TILE_TOKENS == 6 ? 4 : 2)

#define INLINE static inline __attribute__((always_inline))
/* Offsets are worked out from the index, so it is wide here. */
#undef UNROLLED
#define UNROLLED(index, count)                                                                     \
    _Pragma("GCC unroll 17") for (int64_t index = 0; (index) < (count); (index)++)
#define ROLLED(index, count)                                                                       \
    _Pragma("GCC unroll 1") for (int64_t index = 0; (index) < (count); (index)++)

typedef float vfloat __attribute__((vector_size(LANES * 4)));
typedef int32_t vint __attribute__((vector_size(LANES * 4)));
typedef uint32_t vuint __attribute__((vector_size(LANES * 4)));
typedef uint8_t vcodes __attribute__((vector_size(LANES * 4)));
typedef int16_t vshort __attribute__((vector_size(LANES * 4)));
typedef uint16_t vushort __attribute__((vector_size(LANES * 4)));
typedef uint64_t vpairs __attribute__((vector_size(LANES * 4)));
typedef float unaligned_vfloat __attribute__((vector_size(LANES * 4), aligned(1), may_alias));
typedef uint32_t unaligned_vuint __attribute__((vector_size(LANES * 4), aligned(1), may_alias));
typedef int32_t unaligned_word __attribute__((aligned(1), may_alias));

INLINE vfloat load(const void *from) {
    return *(const unaligned_vfloat *)from;
}
INLINE vuint load_words(const void *from) {
    return *(const unaligned_vuint *)from;
}
INLINE void store(void *to, vfloat value) {
    *(unaligned_vfloat *)to = value;
}
INLINE vfloat splat(float value) {
    return value - (vfloat){0};
}
INLINE vint splat_int(int32_t value) {
    return value + (vint){0};
}
INLINE vfloat to_float(vint value) {
    return __builtin_convertvector(value, vfloat);
}
INLINE vfloat choose(vint mask, vfloat yes, vfloat no) {
    return (vfloat)((mask & (vint)yes) | (~mask & (vint)no));
}

/* The first `count` lanes, if there are fewer than a vector. The others load as `fill`. */
INLINE vfloat load_some(const float *from, int64_t count, float fill) {
    if (__builtin_expect(count >= LANES, 1))
        return load(from);
    vfloat value = splat(fill);
    memcpy(&value, from, (size_t)count * sizeof(float));
    return value;
}

INLINE void store_some(float *to, vfloat value, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        store(to, value);
    else if (count > 0)
        memcpy(to, &value, (size_t)count * sizeof(float));
}

/* Each level supplies:
 *   fma_of, max_of, sum_lanes, max_lanes, sum_int_lanes, max_int_lanes
 *   load_f16, store_f16, low_f16 (the low half of each lane), store_bytes (the low byte of each)
 *   load_quads: 16 bytes from every `step`; transpose_quads: within each 16 bytes of four vectors
 *   look_up_bytes: each byte, from 0 to 15, picks one of the 16 bytes of four words
 *   dot4: adds to each lane the products of its four weight bytes with four signed activations.
 *     Weights that are signed come out as if Q8_ZERO_POINT had been added to each. With
 *     NARROW_SUMS, the others are summed in two halves of 16 bits, which may wrap on the way.
 *   dot2: the same for two 16-bit values; only with NARROW_SUMS.
 *   dot4_end: turns dot4's accumulator into 32-bit sums. */
#if defined(BUILD_AVX512)

#define Q8_ZERO_POINT 128
#define FLOAT_DOTS true
INLINE vuint look_up_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d, vuint indices) {
    __m128i table = _mm_setr_epi32((int)a, (int)b, (int)c, (int)d);
    return (vuint)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(table), (__m512i)indices);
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
    UNROLLED (i, 3)
        v = _mm512_mask_broadcast_i32x4(v, (__mmask16)(0xf0 << 4 * i),
                                        _mm_loadu_si128((const void *)(from + (i + 1) * step)));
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

/* The same holds for these two, whose first operands stay in their registers. */
INLINE vfloat add_product(vfloat sum, vfloat a, vfloat b) {
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
INLINE vfloat scale_and_add(vfloat value, vfloat scale, vfloat addend) {
    __asm__("vfmadd213ps %2, %1, %0" : "+v"(value) : "v"(scale), "v"(addend));
    return value;
}

#elif defined(BUILD_AVX2)

#define Q8_ZERO_POINT 0
#define NARROW_SUMS true
INLINE vuint look_up_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d, vuint indices) {
    return (vuint)_mm256_shuffle_epi8((__m256i)(vuint){a, b, c, d, a, b, c, d}, (__m256i)indices);
}

INLINE vfloat fma_of(vfloat a, vfloat b, vfloat c) {
    return _mm256_fmadd_ps(a, b, c);
}
INLINE vfloat max_of(vfloat a, vfloat b) {
    return _mm256_max_ps(a, b);
}

#define FOLD_LANES(v, combine)                                                                     \
    (v) = combine(v, _mm256_permute2f128_ps(v, v, 1));                                             \
    (v) = combine(v, _mm256_permute_ps(v, 0x4e));                                                  \
    (v) = combine(v, _mm256_permute_ps(v, 0xb1))
INLINE vfloat add_as_int(vfloat a, vfloat b) {
    return (vfloat)((vint)a + (vint)b);
}
INLINE vfloat max_as_int(vfloat a, vfloat b) {
    return (vfloat)_mm256_max_epi32((__m256i)a, (__m256i)b);
}
INLINE float sum_lanes(vfloat v) {
    FOLD_LANES(v, _mm256_add_ps);
    return v[0];
}
INLINE float max_lanes(vfloat v) {
    FOLD_LANES(v, _mm256_max_ps);
    return v[0];
}
INLINE int32_t sum_int_lanes(vint v) {
    vfloat bits = (vfloat)v;
    FOLD_LANES(bits, add_as_int);
    return ((vint)bits)[0];
}
INLINE int32_t max_int_lanes(vint v) {
    vfloat bits = (vfloat)v;
    FOLD_LANES(bits, max_as_int);
    return ((vint)bits)[0];
}
INLINE vfloat load_f16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}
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

INLINE vint widen_sums(vint sums) {
    return (vint)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

INLINE vint dot4(bool is_signed, vint sum, vuint weights, vint activations) {
    __m256i w = (__m256i)weights, a = (__m256i)activations;
    __m256i pairs = is_signed ? _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(a, w))
                              : _mm256_maddubs_epi16(w, a);
    sum = is_signed ? sum + widen_sums((vint)pairs) : (vint)_mm256_add_epi16((__m256i)sum, pairs);
    /* Stops the compiler from regrouping the sums, which would keep every product alive. */
    __asm__("" : "+x"(sum));
    return sum;
}

INLINE vint dot2(vint sum, vuint weights, vint activations) {
    sum += (vint)_mm256_madd_epi16((__m256i)weights, (__m256i)activations);
    __asm__("" : "+x"(sum));
    return sum;
}

#elif defined(BUILD_NEON)

#define Q8_ZERO_POINT 0
INLINE vuint look_up_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d, vuint indices) {
    return (vuint)vqtbl1q_u8((uint8x16_t)(vuint){a, b, c, d}, (uint8x16_t)indices);
}

INLINE vfloat fma_of(vfloat a, vfloat b, vfloat c) {
    return vfmaq_f32(c, a, b);
}
INLINE vfloat max_of(vfloat a, vfloat b) {
    return vmaxq_f32(a, b);
}
INLINE float sum_lanes(vfloat v) {
    return vaddvq_f32(v);
}
INLINE float max_lanes(vfloat v) {
    return vmaxvq_f32(v);
}
INLINE int32_t sum_int_lanes(vint v) {
    return vaddvq_s32(v);
}
INLINE int32_t max_int_lanes(vint v) {
    return vmaxvq_s32(v);
}
INLINE vfloat load_f16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}
INLINE void store_f16(void *to, vfloat v) {
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(v)));
}
INLINE vfloat low_f16(vuint v) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(v)));
}

INLINE void store_bytes(void *to, vint v) {
    int16x4_t words = vmovn_s32(v);
    *(unaligned_word *)to =
        vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(words, words))), 0);
}

INLINE vint dot4(bool is_signed, vint sum, vuint weights, vint activations) {
    (void)is_signed;
    return vdotq_s32(sum, (int8x16_t)weights, (int8x16_t)activations);
}

#else

#define Q8_ZERO_POINT 0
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
    vint rest = (vint)(v & 0x7fff);
    vint normal = (rest << 13) + 0x38000000 + ((rest >= 0x7c00) & 0x38000000);
    return (vfloat)((vuint)choose(rest < 0x400, to_float(rest) * 0x1p-24F, (vfloat)normal) |
                    (v & 0x8000) << 16);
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
    vshort even =
        ((vshort)((vushort)weights << 8) >> 8) * ((vshort)((vushort)activations << 8) >> 8);
    vint pairs = (vint)(even + ((vshort)weights >> 8) * ((vshort)activations >> 8));
    return sum + (pairs >> 16) + ((vint)((vuint)pairs << 16) >> 16);
}

#endif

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

typedef uint16_t vhalves __attribute__((vector_size(LANES * 2), aligned(1), may_alias));
/* The low half of each lane. */
INLINE void store_halves(void *to, vuint v) {
    *(vhalves *)to = __builtin_convertvector(v, vhalves);
}

typedef uint8_t vbytes __attribute__((vector_size(LANES), aligned(1), may_alias));
INLINE vuint load_bytes(const void *from) {
    return __builtin_convertvector(*(const vbytes *)from, vuint);
}

INLINE vfloat load_bf16(const void *from) {
    return (vfloat)(__builtin_convertvector(*(const vhalves *)from, vuint) << 16);
}

#ifndef NARROW_SUMS
#define NARROW_SUMS false
#define widen_sums(sums) (sums)
#define dot2(sum, weights, activations) (sum)
#endif

#ifndef FLOAT_DOTS
#define FLOAT_DOTS false
#define add_product(sum, a, b) fma_of(a, b, sum)
#define scale_and_add fma_of
#endif

INLINE vint dot4_end(bool is_signed, vint sum) {
    if (is_signed)
        return sum;
    return widen_sums(sum);
}

/* Adding this leaves a small float's nearest integer in the low bits. */
#define ROUNDING_MAGIC 0x1.8p23F
#define ROUNDING_MAGIC_BITS 0x4b400000

/* Within 2e-7. Results below 1e-37 become 0, so that no subnormal slows what follows. */
INLINE vfloat exp_of(vfloat x) {
    vfloat shifted = fma_of(x, splat(1.44269504F), splat(ROUNDING_MAGIC)),
           n = shifted - ROUNDING_MAGIC;
    vfloat r = fma_of(n, splat(2.12194440e-4F), fma_of(n, splat(-0.693359375F), x));
    /* Twice the Taylor series, scaled below by 2^(n-1), which is finite even for n = 128. */
    static const float terms[] = {2.0F / 720, 2.0F / 120, 2.0F / 24, 2.0F / 6, 1, 2, 2};
    vfloat series = splat(terms[0]);
    UNROLLED (i, (int64_t)COUNT_OF(terms) - 1)
        series = fma_of(series, r, splat(terms[i + 1]));
    vfloat result = series * (vfloat)(((vuint)shifted + 126) << 23);
    return choose(x < -85.0F, splat(0), choose(x > 88.73F, splat(INFINITY), result));
}

INLINE vfloat tanh_of(vfloat x) {
    vfloat square = x * x;
    vfloat small = x * fma_of(square,
                              fma_of(square, fma_of(square, splat(-17.0F / 315), splat(2.0F / 15)),
                                     splat(-1.0F / 3)),
                              splat(1));
    return choose(square < 0.04F, small, 1 - 2 / (exp_of(x + x) + 1));
}

product_kernel *LEVEL(product_for)(uint32_t weight_type);
void LEVEL(quantize)(uint32_t weight_type, const float *x, int64_t count, activation_block *blocks);
int64_t LEVEL(pack_panel)(uint32_t type, int64_t columns, const char *rows, int64_t stride,
                          char *panel);
unpacking LEVEL(unpacking_for)(uint32_t type);
void LEVEL(widen)(activation_block *blocks, int64_t count);
void LEVEL(unpack)(uint32_t type, int64_t columns, const char *strip, char *unpacked);
void LEVEL(attend)(const attention_job *job);
void LEVEL(decode)(uint32_t type, const void *row, float *values, int64_t count);

#endif
