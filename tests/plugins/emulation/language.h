/* What CUDA and HIP both add to C++, for this processor. */
#ifndef TESTS_EMULATED_LANGUAGE_H
#define TESTS_EMULATED_LANGUAGE_H

#include <math.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "threads.h"

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)

#define __fdividef(a, b) ((float)(a) / (b))
#define __sinf sinf
#define __cosf cosf

#define threadIdx (grid_place{emulated.thread})
#define blockDim (grid_place{emulated.threads})
#define blockIdx (grid_place{emulated.group})
#define gridDim (grid_place{emulated.groups})
struct grid_place {
    unsigned x;
};

// clang-format off
struct float2 { float x, y; };
struct float4 { float x, y, z, w; };
struct uint2 { unsigned x, y; };
struct uint4 { unsigned x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

template <typename A, typename B> std::common_type_t<A, B> min(A a, B b) { return a < b ? a : b; }
template <typename A, typename B> std::common_type_t<A, B> max(A a, B b) { return a > b ? a : b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline void __syncthreads() { meet(emulated.threads); }
// clang-format on

template <typename Value> Value __shfl_xor(Value value, int mask, int width) {
    const void *const *lanes = show_to_lanes(&value, width);
    const Value theirs = *(const Value *)lanes[emulated.thread % width ^ mask];
    meet(width);
    return theirs;
}

inline int dot_signed_bytes(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}

typedef _Float16 __half;
struct __half2 {
    __half x, y;
};

#define __half2float(value) ((float)(value))
#define __float2half_rn(value) ((__half)(value))
#define __floats2half2_rn(low, high) (__half2{(__half)(low), (__half)(high)})
#define __ushort_as_half(bits) __builtin_bit_cast(__half, (uint16_t)(bits))
#define __half_as_ushort(value) __builtin_bit_cast(uint16_t, value)

#endif
