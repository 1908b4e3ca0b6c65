/* The instructions that the kernels for every NVIDIA card need, and that CUDA C lacks. The emulated
 * card of the tests defines this guard, and brings its own. */
#ifndef CUDA_PTX_CUH
#define CUDA_PTX_CUH

DEVICE int hide_value(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

/* NVIDIA's compiler orders sums well by itself. */
DEVICE float hide_value(float value) {
    return value;
}

/* __byte_perm would first mask the nibbles. */
DEVICE uint pick_bytes(uint low, uint high, uint nibbles) {
    asm("prmt.b32 %0, %1, %2, %0;" : "+r"(nibbles) : "r"(low), "r"(high));
    return nibbles;
}

DEVICE float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

/* Four f16 values, through a product that the assembler can't leave out. */
DEVICE uint2 multiply_by_one(uint2 halves) {
    asm("mul.f16x2 %0, %0, %2; mul.f16x2 %1, %1, %2;"
        : "+r"(halves.x), "+r"(halves.y)
        : "r"(0x3c003c00));
    return halves;
}

/* A barrier for the whole group, which its warps may reach at different places in the code. */
template <int threads> DEVICE void meet_from_branches() {
    asm volatile("bar.sync 1, %0;" ::"n"(threads) : "memory");
}

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

DEVICE void prefetch_to_l2(const void *line) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

/* 16 bytes into shared memory; zeros, and no read, unless `wanted`. */
DEVICE void start_copy(void *to, const void *from, bool wanted) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(wanted ? 16 : 0)
                 : "memory");
#else
    *(uint4 *)to = wanted ? *(const uint4 *)from : uint4{};
#endif
}

/* The same for one word. */
DEVICE void start_word_copy(uint *to, const uint *from, bool wanted) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(wanted ? 4 : 0)
                 : "memory");
#else
    *to = wanted ? *from : 0;
#endif
}

DEVICE void end_copy_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

template <int still_running> DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(still_running) : "memory");
#endif
}

/* Four 8 x 8 tiles. Each lane names one row. */
template <bool transposed = false> DEVICE uint4 load_tiles(const void *row) {
    uint4 r;
    if (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                     : "r"(shared_address(row)));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                     : "r"(shared_address(row)));
    return r;
}

/* sum (16 x 8) += a (16 x 16) times b (16 x 8). A lane holds columns 2 * (lane % 4) and the next,
 * of rows lane / 4 and eight below. */
DEVICE void multiply_tiles(float (&sum)[4], uint4 a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
    UNROLLED (half, 2)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
            "{%0,%1,%2,%3};"
            : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
            : "r"(half ? a.z : a.x), "r"(half ? a.w : a.y), "r"(half ? b1 : b0));
#endif
}

#if __CUDA_ARCH__ >= 800
/* `start` + a (16 x 32) times b (32 x 8), of signed bytes. The sums lie as multiply_tiles has them.
 */
DEVICE uint4 multiply_codes(uint4 a, uint b0, uint b1, uint start) {
    uint4 sums;
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%10,%10,%10,%10};"
        : "=r"(sums.x), "=r"(sums.y), "=r"(sums.z), "=r"(sums.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1), "r"(start));
    return sums;
}

/* The same for 16 columns. */
DEVICE uint4 multiply_half_codes(uint a0, uint a1, uint b, uint start) {
    uint4 sums;
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%7,%7,%7,%7};"
        : "=r"(sums.x), "=r"(sums.y), "=r"(sums.z), "=r"(sums.w)
        : "r"(a0), "r"(a1), "r"(b), "r"(start));
    return sums;
}

/* sum += a (16 x 4) times b (4 x 8), of floats with ten bits of fraction. */
DEVICE void multiply_short_floats(float (&sum)[4], uint a0, uint a1, uint b) {
    asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(b));
}

/* sum += a (16 x 8) times b (8 x 8), of floats. The tensor cores take only the upper bits of each,
 * so what those leave over is multiplied too. */
DEVICE void multiply_float_tiles(float (&sum)[4], const float (&a)[4], float2 b) {
    auto part = [](float value, bool is_rest) {
        const uint upper = float_bits(value) & 0xffffe000U;
        return is_rest ? float_bits(value - bits_float(upper)) : upper;
    };
    UNROLLED (term, 3)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
            "{%8,%9}, {%0,%1,%2,%3};"
            : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
            : "r"(part(a[0], term == 0)), "r"(part(a[1], term == 0)), "r"(part(a[2], term == 0)),
              "r"(part(a[3], term == 0)), "r"(part(b.x, term == 1)), "r"(part(b.y, term == 1)));
}
#endif

#endif
