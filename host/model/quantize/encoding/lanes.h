/* Vectors as wide as this build's instruction set has. A lane's result never depends on how many
 * there are, and no product is fused with a sum, so every machine writes the same file. */
#ifndef MODEL_QUANTIZE_LANES_H
#define MODEL_QUANTIZE_LANES_H

#include "blocks.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

/* ZIP gives the lanes of two vectors in turn, from lane `i` on. */
#define ZIP_2(a, b, i) (a)[i], (b)[i], (a)[(i) + 1], (b)[(i) + 1]
#define ZIP_4(a, b, i) ZIP_2(a, b, i), ZIP_2(a, b, (i) + 2)

#if defined(BUILD_AVX512)
#define LANES 16
#define IN_THIS_BUILD(name) name##_avx512
#define INTRINSIC(name) _mm512_##name
#define ZIP(a, b, i) ZIP_4(a, b, i), ZIP_4(a, b, (i) + 4)
#elif defined(BUILD_AVX2)
#define LANES 8
#define IN_THIS_BUILD(name) name##_avx2
#define INTRINSIC(name) _mm256_##name
#define ZIP ZIP_4
#else
#define LANES 4
#define IN_THIS_BUILD(name) name##_plain
#define INTRINSIC(name) _mm_##name
#define ZIP ZIP_2
#endif

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t ints __attribute__((vector_size(LANES * sizeof(int32_t))));

/* How much more an error counts in a value of average size than in a zero. Models lean on their
 * largest weights, but importance is a better guide. */
static inline float emphasis_of_size(bool has_importance) {
    return has_importance ? 0.07F : 0.25F;
}

static inline floats load_floats(const float *values) {
    floats loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

static inline floats splat(float value) {
    return value - (floats){0};
}

/* `condition` is the result of a comparison. */
static inline floats pick(ints condition, floats if_true, floats if_false) {
    return (floats)((condition & (ints)if_true) | (~condition & (ints)if_false));
}

static inline floats lesser(floats a, floats b) {
#ifdef __SSE2__
    return INTRINSIC(min_ps)(a, b);
#else
    return pick(a < b, a, b);
#endif
}

static inline floats greater(floats a, floats b) {
#ifdef __SSE2__
    return INTRINSIC(max_ps)(a, b);
#else
    return pick(a > b, a, b);
#endif
}

/* The table has LISTED_LEVELS items. */
static inline floats look_up(const float *table, ints indices) {
#if defined(BUILD_AVX512)
    return _mm512_permutexvar_ps((__m512i)indices, load_floats(table));
#elif defined(BUILD_AVX2)
    const floats low = _mm256_permutevar8x32_ps(load_floats(table), (__m256i)indices);
    const floats high = _mm256_permutevar8x32_ps(load_floats(table + LANES), (__m256i)indices);
    return _mm256_blendv_ps(low, high, (floats)(indices > LANES - 1));
#else
    return (floats){table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
#endif
}

static inline floats magnitude(floats x) {
    return (floats)((ints)x & INT32_MAX);
}

static inline floats inverse_or_zero(floats x) {
    ints is_large = magnitude(x) > 1e-30F;
    return pick(is_large, 1 / pick(is_large, x, splat(1)), splat(0));
}

/* fit.c and fit_entries.c. See vector_code. */
bool IN_THIS_BUILD(encode_levels)(const weight_format *format, const float *values,
                                  const float *importance, size_t count, uint8_t *bytes);
bool IN_THIS_BUILD(encode_entries)(const weight_format *format, const float *values,
                                   const float *importance, size_t count, uint8_t *bytes);

#endif
