/* Stands in for CUDA's header of that name, and for what nvcc itself defines, so that the kernels
 * for cards other than Hopper compile for this processor. */
#ifndef TESTS_EMULATED_CUDA_H
#define TESTS_EMULATED_CUDA_H

#include "language.h"

#define __grid_constant__
#define __builtin_assume(fact)

#define __syncwarp() meet(32)
#define __shfl_xor_sync(lanes, value, mask) __shfl_xor(value, mask, 32)
#define __dp4a dot_signed_bytes

/* Each of four nibbles picks a byte. With its top bit, it picks that byte's sign instead. */
inline unsigned pick_bytes(unsigned low, unsigned high, unsigned nibbles) {
    const uint64_t bytes = (uint64_t)high << 32 | low;
    unsigned picked = 0;
    for (int i = 0; i < 4; i++, nibbles >>= 4) {
        const int8_t byte = (int8_t)(bytes >> 8 * (nibbles & 7));
        picked |= (unsigned)(uint8_t)(nibbles & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return picked;
}
#define __byte_perm(low, high, nibbles) pick_bytes(low, high, (nibbles)&0x7777)

/* A double holds the exact result, so each of these rounds once. */
inline __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
    return {(__half)((double)a.x * b.x + c.x), (__half)((double)a.y * b.y + c.y)};
}
#define __float2half2_rn(value) __floats2half2_rn(value, value)
#define __hmul2(a, b) __hfma2(a, b, __float2half2_rn(-0.0F))
#define __hsub2(a, b) __hfma2(b, __float2half2_rn(-1), a)

#include "ptx.h"

#endif
