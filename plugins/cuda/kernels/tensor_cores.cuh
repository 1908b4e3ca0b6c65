/* The instructions behind the tiled kernels, for each generation of card. */

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

DEVICE int lane_id() {
    return THREAD % TEAM;
}

/* Gives the value, but keeps work on it from moving out of a loop, where the results would spill.
 */
DEVICE int anew(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

/* Over 2^levels lanes that lie `step` apart: those that hold one row of a tile, or one column. */
template <int step, int levels> DEVICE float fold_lanes(int how, float value) {
    UNROLLED (level, levels)
        value =
            bits_float(combine(how, float_bits(value), lane_xor(float_bits(value), step << level)));
    return value;
}

/* Brings a query that four neighbouring lanes hold into f16's range. Returns its f16_row_scale. */
template <int count> DEVICE float scale_query(float4 (&values)[count]) {
    uint largest = 0;
    UNROLLED (i, count)
        largest = largest_size(largest, values[i]);
    largest = float_bits(fold_lanes<1, 2>(FOLD_MAX_BITS, bits_float(largest)));

    const float scale = f16_row_scale(largest);
    UNROLLED (i, count)
        values[i] = scale_floats(values[i], invert_power_of_two(scale));
    return scale;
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

/* Adds step `k` of some blocks of 16 rows times the rows of a tile, whose 16-byte pieces
 * chunk(row, i) finds. Each block has an equal stretch of the sums. */
template <int tiles, int blocks, typename Chunk>
DEVICE void multiply_by_rows(float (&sums)[tiles][4], const uint4 (&a)[blocks], int k,
                             Chunk chunk) {
    UNROLLED (pair, tiles / blocks / 2) {
        uint4 b = load_tiles(
            chunk(16 * pair + lane_id() % 8 + lane_id() / 16 * 8, 2 * k + lane_id() / 8 % 2));
        UNROLLED (block, blocks) {
            multiply_tiles(sums[block * tiles / blocks + 2 * pair], a[block], b.x, b.y);
            multiply_tiles(sums[block * tiles / blocks + 2 * pair + 1], a[block], b.z, b.w);
        }
    }
}

#if __CUDA_ARCH__ >= 800
/* Sums of codes start as its bits, and are then floats that are this much too large. That spares
 * converting them. */
constexpr float WHOLE_FLOAT = 12582912.0F;

/* Four codes as signed bytes, with their zero taken off. */
DEVICE uint centre_codes(uint type, uint codes) {
    if (!code_zero(type))
        return codes;
    return (codes + (0x80 - code_zero(type)) * 0x01010101U) ^ 0x80808080U;
}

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
