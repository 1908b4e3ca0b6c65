/* The dialect of plugins/common/kernels for CUDA and HIP, and those kernels' entry points. */
#ifdef __HIP__
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#define GRID_CONSTANT
#else
#include <cuda_fp16.h>
#define GRID_CONSTANT __grid_constant__
#endif

#include <backplane/ops.h>

typedef unsigned int uint;
typedef char *place;
typedef int64_t extent;

#define DEVICE static __device__ __forceinline__
/* For lambdas that decode. In a kernel of many types nvcc otherwise stops inlining, even
 * intrinsics, and the last types run at less than half their speed. */
#define INLINED __attribute__((always_inline))
#define WITH_EXTRA_TYPES 1
#define CONSTANT_HALVES static __device__ const uint16_t
#define STRUCT(name) struct name
#define INT4(field) int field[4]
#define UINT4(field) uint field[4]
#define INT(x) ((int)(x))
#define UINT(x) ((uint)(x))
#define FLOAT(x) ((float)(x))
#define EXTENT(x) ((extent)(x))
#define float_bits __float_as_uint
#define bits_float __uint_as_float
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)
#define ROLLED _Pragma("unroll 1")
#define PARTLY_UNROLLED _Pragma("unroll 4")

#include "plugins/common/kernels/arguments.h"
#include "plugins/common/kernels/formats.h"
#include "plugins/common/kernels/list.h"

#include "plugins/common/kernels/extra_types/layouts.h"

#include "sizes.h"

typedef const launch_block &context;
#define NODE k.node
#define PRODUCT k.product
#define THREAD INT(threadIdx.x)
#define THREADS INT(blockDim.x)
#define GROUP INT(blockIdx.x)
#define GROUPS INT(gridDim.x)
#define GROUP_BARRIER() __syncthreads()
#define TEAM TEAM_THREADS
#define TILE_SCALE MOST_TILE_SCALE
#define TILE_THREADS MOST_TILE_THREADS
#define MATVEC_THREADS MOST_MATVEC_THREADS
#define ATTENTION_THREADS MOST_ATTENTION_THREADS

extern __shared__ __attribute__((aligned(1024))) uint4 shared_memory[];
#define SHARED_WORD(i) ((uint *)shared_memory)[i]
#define SHARED_QUAD(i) shared_memory[k.shared_words / 4 + (i)]

DEVICE place slot_start(context k, int slot) {
#ifdef __HIP__
    /* Otherwise a load might be of shared memory, and every wait for that would wait for it too. */
    return (place)(__attribute__((address_space(1))) char *)k.slots[slot];
#else
    /* Saying which memory it is spares the hardware from working that out. Converting the address
     * instead hangs nvcc 13.0. */
    place start = (place)k.slots[slot];
    __builtin_assume(__isGlobal(start));
    return start;
#endif
}
DEVICE place after(place at, extent bytes) {
    return at + bytes;
}

#define VALUE_AT(type, at) (*(type *)(at))
#define load_weight_quad load_quad
#define load_weight_word load_word
#define load_byte(at) UINT(VALUE_AT(uint8_t, at))
#define load_half(at) UINT(VALUE_AT(uint16_t, at))
#define load_word(at) VALUE_AT(uint, at)
#define load_pair(at) VALUE_AT(uint2, at)
#define load_quad(at) VALUE_AT(uint4, at)
#define store_half(at, bits) (VALUE_AT(uint16_t, at) = (uint16_t)(bits))
#define store_word(at, bits) (VALUE_AT(uint, at) = (bits))
#define store_pair(at, bits) (VALUE_AT(uint2, at) = (bits))

DEVICE float f16_to_float(uint bits) {
    return __half2float(__ushort_as_half((uint16_t)bits));
}
DEVICE uint float_to_f16(float value) {
    return __half_as_ushort(__float2half_rn(value));
}
DEVICE uint pack_halves(float low, float high) {
    __half2 pair = __floats2half2_rn(low, high);
    return *(uint *)&pair;
}
DEVICE float2 sine_cosine(float angle) {
    float sine, cosine;
    sincosf(angle, &sine, &cosine);
    return make_float2(sine, cosine);
}
#define rough_inverse(x) __fdividef(1, x)
/* NVIDIA's own are good to 5e-7 within one turn. The two constants add up to 2 pi. */
DEVICE float2 rough_sine_cosine(float angle) {
    float turns = rintf(angle * 0.15915494F);
    angle = fmaf(turns, 1.7484555e-7F, fmaf(turns, -6.2831855F, angle));
    return make_float2(__sinf(angle), __cosf(angle));
}

#define HAS_SHUFFLES 1
#define afresh hide_value
#ifdef __HIP__
#define lane_xor(value, mask) __shfl_xor(value, mask, TEAM)
template <typename number> DEVICE number hide_value(number value) {
    asm volatile("" : "+v"(value));
    return value;
}
#define HAS_TABLE_LOOKUP 1
DEVICE uint look_up_bytes(uint a, uint b, uint c, uint d, uint indices) {
    uint upper = (indices >> 3 & 0x01010101U) * 255U, within = indices & 0x07070707U;
    return (__builtin_amdgcn_perm(b, a, within) & ~upper) |
           (__builtin_amdgcn_perm(d, c, within) & upper);
}
#if defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) ||    \
    defined(__gfx950__) || defined(__gfx1030__) || defined(__gfx1031__) || defined(__gfx1032__)
#define HAS_DOT 1
#define dot_codes(a, b, sum) __builtin_amdgcn_sdot4(INT(a), INT(b), sum, false)
#elif defined(__GFX11__) || defined(__GFX12__)
#define HAS_DOT 1
#define dot_codes(a, b, sum) __builtin_amdgcn_sudot4(true, INT(a), true, INT(b), sum, false)
#endif
#else
#define MOST_FINISHED 8
#define FLIPS_AS_IT_MASKS true
#define lane_xor(value, mask) __shfl_xor_sync(0xffffffff, value, mask)
#define HAS_DOT 1
#define dot_codes(a, b, sum) __dp4a(INT(a), INT(b), sum)
#define HAS_NIBBLE_PICKS 1
#include "ptx.cuh"
#endif

#include "plugins/common/kernels/all.h"

#define KERNEL(name, threads, blocks)                                                              \
    extern "C" __global__ void __launch_bounds__(threads, blocks)                                  \
        kernel_##name(const GRID_CONSTANT launch_block k)
#define SHARED_KERNEL(name, threads)                                                               \
    KERNEL(name, threads, 1) {                                                                     \
        run_##name(k);                                                                             \
    }
#define PLAIN_KERNEL(name) SHARED_KERNEL(name, MOST_PLAIN_THREADS)

// clang-format off
PLAIN_KERNELS(PLAIN_KERNEL)
SHARED_KERNEL(attention, ATTENTION_THREADS)
SHARED_KERNEL(few_rows, ATTENTION_THREADS)
SHARED_KERNEL(tiles, TILE_THREADS)
/* One block a multiprocessor. With registers for two, a kernel that starts early puts both of its
 * blocks on whichever is free first, and leaves others idle. */
SHARED_KERNEL(matvec_codes, MATVEC_THREADS)
SHARED_KERNEL(matvec_floats, MATVEC_THREADS)
SHARED_KERNEL(matvec_passes, MATVEC_THREADS)
SHARED_KERNEL(extra_matvec_codes, MATVEC_THREADS)
SHARED_KERNEL(extra_matvec_floats, MATVEC_THREADS)
SHARED_KERNEL(extra_tiles, TILE_THREADS)
// clang-format on
