/* The instructions behind the tiled kernels, for each generation of card. */

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

DEVICE int lane_id() {
    return THREAD % TEAM;
}

/* 16 bytes into shared memory; zeros, and no read, unless `wanted`. */
DEVICE void start_copy(void *to, const void *from, bool wanted) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(wanted ? 16 : 0));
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

/* Adds step `k` of 16 rows times the rows of a tile, whose 16-byte pieces chunk(row, i) finds. */
template <int tiles, typename Chunk>
DEVICE void multiply_by_rows(float (&sums)[tiles][4], uint4 a, int k, Chunk chunk) {
    UNROLLED (pair, tiles / 2) {
        uint4 b = load_tiles(
            chunk(16 * pair + lane_id() % 8 + lane_id() / 16 * 8, 2 * k + lane_id() / 8 % 2));
        multiply_tiles(sums[2 * pair], a, b.x, b.y);
        multiply_tiles(sums[2 * pair + 1], a, b.z, b.w);
    }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HAS_WARPGROUPS 1

/* Rows of 128 bytes with the 128-byte swizzle, in groups of eight. */
DEVICE uint64_t describe_tile(const void *tile) {
    return (uint64_t)(shared_address(tile) >> 4 & 0x3fff) | 1ULL << 16 | 64ULL << 32 | 1ULL << 62;
}

#define SUMS_1(i) "+f"(s[i][0]), "+f"(s[i][1]), "+f"(s[i][2]), "+f"(s[i][3])
#define SUMS_4(i) SUMS_1(i), SUMS_1(i + 1), SUMS_1(i + 2), SUMS_1(i + 3)
#define ALL_SUMS SUMS_4(0), SUMS_4(4), SUMS_4(8), SUMS_4(12)

/* Starts s (64 x 128) += a (64 x 64) times b (128 x 64) transposed, across four warps. */
DEVICE void start_warpgroup_product(float (&s)[16][4], const void *a, const void *b) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED (k, 4)
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
            "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,"
            "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,"
            "%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,"
            "%62,%63}, %64, %65, 1, 1, 1, 0, 0;"
            : ALL_SUMS
            : "l"(describe_tile(a) + 2 * k), "l"(describe_tile(b) + 2 * k));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int still_running> DEVICE void await_warpgroup_products(float (&s)[16][4]) {
    asm volatile("wgmma.wait_group.sync.aligned %64;" : ALL_SUMS : "n"(still_running) : "memory");
}
#endif
