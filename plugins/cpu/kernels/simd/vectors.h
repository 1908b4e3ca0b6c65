/* Vectors of LANES 32-bit values, and what the compiler's vector operators can do with them at any
 * level. Each level's header includes this once it has defined LANES. */
#ifndef CPU_SIMD_VECTORS_H
#define CPU_SIMD_VECTORS_H

#include "plugins/common/host_dialect.h"

#define VECTOR_BYTES ((int64_t)LANES * 4)

#define INLINE static inline __attribute__((always_inline))

/* Arrays stay in registers only if every loop over them is unrolled. Offsets are worked out from
 * the index, so it is wider here than in the GPUs' kernels. */
#undef UNROLLED
#define UNROLLED(index, count)                                                                     \
    _Pragma("GCC unroll 17") for (int64_t index = 0; (index) < (count); (index)++)
#define ROLLED(index, count)                                                                       \
    _Pragma("GCC unroll 1") for (int64_t index = 0; (index) < (count); (index)++)

/* The compiler moves no load, store or prefetch across this. */
#define COMPILER_BARRIER() __asm__ volatile("" ::: "memory")

typedef float vfloat __attribute__((vector_size(LANES * 4)));
typedef int32_t vint __attribute__((vector_size(LANES * 4)));
typedef uint32_t vuint __attribute__((vector_size(LANES * 4)));

/* The same bits, cut into bytes, halves of lanes, or pairs of lanes. */
typedef uint8_t vcodes __attribute__((vector_size(LANES * 4)));
typedef int16_t vshort __attribute__((vector_size(LANES * 4)));
typedef uint16_t vushort __attribute__((vector_size(LANES * 4)));
typedef uint64_t vpairs __attribute__((vector_size(LANES * 4)));

/* For reading and writing memory of any type, at any address. */
typedef float unaligned_vfloat __attribute__((vector_size(LANES * 4), aligned(1), may_alias));
typedef uint32_t unaligned_vuint __attribute__((vector_size(LANES * 4), aligned(1), may_alias));
typedef uint16_t unaligned_halves __attribute__((vector_size(LANES * 2), aligned(1), may_alias));
typedef uint8_t unaligned_bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
typedef uint16_t unaligned_half __attribute__((aligned(1), may_alias));
typedef int32_t unaligned_word __attribute__((aligned(1), may_alias));

INLINE vfloat load(const void *from) {
    return *(const unaligned_vfloat *)from;
}

INLINE vuint load_words(const void *from) {
    return *(const unaligned_vuint *)from;
}

/* A byte for each lane. GCC makes one instruction of a loop like this, but up to fifty of
 * __builtin_convertvector. */
INLINE vuint load_bytes(const void *from) {
    vuint lanes = {0};
    UNROLLED (lane, LANES)
        lanes[lane] = ((const uint8_t *)from)[lane];
    return lanes;
}

INLINE vint load_signed_bytes(const void *from) {
    vint lanes = {0};
    UNROLLED (lane, LANES)
        lanes[lane] = ((const int8_t *)from)[lane];
    return lanes;
}

INLINE vfloat load_bf16(const void *from) {
    vuint lanes = {0};
    UNROLLED (lane, LANES)
        lanes[lane] = ((const unaligned_half *)from)[lane];
    return (vfloat)(lanes << 16);
}

INLINE void store(void *to, vfloat value) {
    *(unaligned_vfloat *)to = value;
}

/* The low half of each lane. */
INLINE void store_halves(void *to, vuint value) {
    *(unaligned_halves *)to = __builtin_convertvector(value, unaligned_halves);
}

/* The same value in every lane. */
INLINE vfloat splat(float value) {
    return value - (vfloat){0};
}

INLINE vint splat_int(int32_t value) {
    return value + (vint){0};
}

INLINE vfloat to_float(vint value) {
    return __builtin_convertvector(value, vfloat);
}

/* `mask` is the result of a comparison. */
INLINE vfloat choose(vint mask, vfloat yes, vfloat no) {
    return (vfloat)((mask & (vint)yes) | (~mask & (vint)no));
}

/* Only the first `count` lanes, if that is less than a vector. The others load as `fill`. */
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

#endif
