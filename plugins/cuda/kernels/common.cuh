/* What all kernels share. */
#include <cuda_fp16.h>

#include "arguments.h"

#define DEVICE static __device__ __forceinline__
#define KERNEL(name, threads, blocks, type)                                                        \
    extern "C" __global__ void __launch_bounds__(threads, blocks)                                  \
        kernel_##name(const __grid_constant__ type a)
#define PLAIN_KERNEL(name) KERNEL(name, PLAIN_THREADS, 1, node_arguments)
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)
/* Over the threads of the grid, its warps, and the threads of a block. */
#define GRID_LOOP(index, count)                                                                    \
    for (int64_t index = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; index < (count);          \
         index += (int64_t)gridDim.x * blockDim.x)
#define WARP_LOOP(index, count)                                                                    \
    for (int64_t index = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) / WARP; index < (count); \
         index += (int64_t)gridDim.x * blockDim.x / WARP)
#define BLOCK_LOOP(index, count)                                                                   \
    for (int64_t index = threadIdx.x; index < (count); index += blockDim.x)

constexpr int WARP = 32;
/* A finite floor for running maxima, so that subtracting one never gives NaN. */
constexpr float LOWEST = -3e38F;

DEVICE float f16_to_float(uint32_t bits) {
    return __half2float(__ushort_as_half((uint16_t)bits));
}
DEVICE uint16_t float_to_f16(float value) {
    return __half_as_ushort(__float2half_rn(value));
}
DEVICE float bf16_to_float(uint32_t bits) {
    return __uint_as_float(bits << 16);
}

DEVICE uint16_t float_to_bf16(float value) {
    uint32_t bits = __float_as_uint(value);
    return (uint16_t)(value != value ? bits >> 16 | 0x40
                                     : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#define BLOCK_FUNCTION DEVICE
#include "plugins/common/blocks.h"

/* A kernel may start before the one ahead of it has ended. Until this returns it may only look at
 * weights. Every kernel calls it, which is what keeps all of them in order. */
DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE int lane_id() {
    return threadIdx.x % WARP;
}
template <typename T> DEVICE T lane_xor(T value, int mask) {
    return __shfl_xor_sync(0xffffffff, value, mask);
}

struct add_values {
    template <typename T> __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct larger_value {
    template <typename T> __device__ T operator()(T a, T b) const {
        return a > b ? a : b;
    }
};

/* Over each run of `lanes` lanes; all of them get the result. */
template <int lanes = WARP, typename T, typename Combine = add_values>
DEVICE T fold_lanes(T value, Combine combine = {}) {
#pragma unroll
    for (int mask = lanes / 2; mask; mask /= 2)
        value = combine(value, lane_xor(value, mask));
    return value;
}

template <typename T, typename Combine = add_values>
DEVICE T fold_block(T value, Combine combine = {}) {
    __shared__ T by_warp[WARP];
    value = fold_lanes(value, combine);
    __syncthreads();
    if (lane_id() == 0)
        by_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < blockDim.x / WARP; warp++)
        value = combine(value, by_warp[warp]);
    return value;
}

struct row_index {
    int64_t a, b, c;
};

DEVICE int64_t rows_of(const operand &x) {
    return (int64_t)x.shape[0] * x.shape[1] * x.shape[2];
}
DEVICE row_index split_row(const operand &x, int64_t row) {
    return {row / x.shape[2] / x.shape[1], row / x.shape[2] % x.shape[1], row % x.shape[2]};
}

template <typename T = float> DEVICE T *row_at(const operand &x, row_index at) {
    return (T *)(x.address + at.a * x.stride[0] + at.b * x.stride[1] + at.c * x.stride[2]);
}

template <typename T = float> DEVICE T &element(const operand &x, row_index at, int64_t column) {
    return *(T *)(row_at<char>(x, at) + (x.shape[3] > 1 ? column * x.stride[3] : 0));
}

DEVICE int payload_bytes(uint32_t type) {
    return type == BP_TYPE_Q6_K ? 208 : type == BP_TYPE_Q8_0 ? 32 : 16;
}

/* A value of a contiguous row of any type, in either layout. */
DEVICE float value_at(const operand &x, const uint8_t *row, int64_t i) {
    if (!x.layout)
        return decode_value(x.type, row, i);
    int shift = x.type == BP_TYPE_Q6_K ? 8 : 5;
    int64_t block = i >> shift, size = payload_bytes(x.type);
    return half_at(row + (x.shape[3] >> shift) * size + 2 * block) *
           decode_payload(x.type, row + block * size, (int)(i - (block << shift)));
}

/* The activation of an op, gated or not. */
DEVICE float activate(uint32_t op, float x) {
    switch (op) {
    case BP_OP_SWIGLU:
    case BP_OP_SILU: return x / (1 + expf(-x));
    case BP_OP_GEGLU:
    case BP_OP_GELU: return 0.5F * x * erfcf(-x * 0.70710678F);
    case BP_OP_GEGLU_TANH:
    case BP_OP_GELU_TANH: return x / (1 + expf(-x * (1.5957691216F + 0.0713548163F * x * x)));
    default: return x < 0 ? 0 : x;
    }
}

DEVICE float2 turn(float2 pair, float angle, float magnitude) {
    float sine, cosine;
    sincosf(angle, &sine, &cosine);
    return {magnitude * (pair.x * cosine - pair.y * sine),
            magnitude * (pair.x * sine + pair.y * cosine)};
}
