/* Products of many tokens, on tensor cores. Weights are decoded straight into f16 tiles in shared
 * memory, while the tensor cores work on the tile before. */

constexpr int GEMM_STAGES = __CUDA_ARCH__ >= 800 ? 3 : 2;

/* A block for each token. */
KERNEL(to_halves, PLAIN_THREADS, 1, product_arguments) {
    wait_for_earlier_kernels();
    const float *x = (const float *)(a.x + blockIdx.x * a.x_stride);
    float squares = 0;
    for (int i = threadIdx.x; a.normed && i < a.columns / 4; i += PLAIN_THREADS)
        weighted_input(a, x, i, squares);
    float factor = norm_factor(a, squares);
#pragma unroll 4
    for (int i = threadIdx.x; i < a.columns / 4; i += PLAIN_THREADS) {
        float4 v = weighted_input(a, x, i, squares);
        ((uint2 *)a.halves)[(int64_t)blockIdx.x * (a.columns / 4) + i] = {
            pack_halves(v.x * factor, v.y * factor), pack_halves(v.z * factor, v.w * factor)};
    }
}

/* A row has eight chunks of 16 bytes, swizzled as wgmma expects, which also suits ldmatrix. */
DEVICE uint4 *chunk_of(uint4 *tile, int row, int chunk) {
    return tile + row * 8 + (chunk ^ (row & 7));
}

/* One thread's 32 weights of a step: loaded a step early, and then written as four chunks. */
template <uint32_t type> struct weight_group {
    unit<type> bits;
    int side;

    __device__ weight_group(const uint8_t *row, int columns, int group)
        : bits(row, columns, unit<type>::holding(group)), side(unit<type>::side_of(group)) {
    }

    __device__ uint4 chunk(int i) const {
        /* A byte under 0x64 reads as the f16 1024 + byte. */
        const __half2 offset = __float2half2_rn(1024.0F + (type == BP_TYPE_Q8_0 ? 128 : bits.zero));
        const __half2 scale = __float2half2_rn(bits.scale(side, i / 2)),
                      minimum = __float2half2_rn(-bits.minimum(side));
        uint32_t out[4];
        UNROLLED (j, 4) {
            uint32_t pair = __byte_perm(bits.codes(side, 2 * i + j / 2) ^
                                            (type == BP_TYPE_Q8_0 ? 0x80808080 : 0),
                                        0x64646464, j % 2 ? 0x4342 : 0x4140);
            __half2 value = __hfma2(__hsub2(*(__half2 *)&pair, offset), scale, minimum);
            out[j] = *(uint32_t *)&value;
        }
        return {out[0], out[1], out[2], out[3]};
    }
};

template <bool is_bf16> struct half_group {
    uint4 bits[4];

    __device__ half_group(const uint8_t *row, int, int group) {
        UNROLLED (i, 4)
            bits[i] = load_weights(row + 64 * group + 16 * i);
    }

    static __device__ uint32_t convert(uint32_t pair) {
        return is_bf16 ? pack_halves(bf16_to_float(pair), bf16_to_float(pair >> 16)) : pair;
    }
    __device__ uint4 chunk(int i) const {
        return {convert(bits[i].x), convert(bits[i].y), convert(bits[i].z), convert(bits[i].w)};
    }
};

/* Each warp sums 16 tokens against all the tile's rows. */
template <typename Group>
DEVICE void gemm_tile(const product_arguments &a, const uint8_t *row, int row_bytes, uint4 *stages,
                      float (&sums)[16][4]) {
    constexpr int tile_chunks = GEMM_TILE * 8;
    const int steps = a.columns / GEMM_STEP, own_row = threadIdx.x / 2, own_half = threadIdx.x % 2,
              warp = threadIdx.x / WARP;
    auto inputs = [&](int step) { return stages + step % GEMM_STAGES * 2 * tile_chunks; };
    auto load_inputs = [&](int step) {
        UNROLLED (i, 4) {
            int local = threadIdx.x / 8 + 32 * i,
                token = min((int)blockIdx.x * GEMM_TILE + local, a.tokens - 1);
            if (step < steps)
                start_copy(chunk_of(inputs(step), local, threadIdx.x % 8),
                           (const uint4 *)a.halves + (int64_t)token * (a.columns / 8) + step * 8 +
                               threadIdx.x % 8,
                           true);
        }
        end_copy_group();
    };
    auto load_group = [&](int step) {
        return Group(row, a.columns, 2 * min(step, steps - 1) + own_half);
    };
    auto store_group = [&](const Group &group, int step) {
        UNROLLED (i, 4)
            *chunk_of(inputs(step) + tile_chunks, own_row, 4 * own_half + i) = group.chunk(i);
    };

    constexpr int window = 512;
    if (own_half == 0)
        prefetch_weights(row, min(row_bytes, 2 * window));
    int prefetched = 2 * window;
    store_group(load_group(0), 0);
    Group coming = load_group(1);
    wait_for_earlier_kernels();
    UNROLLED (step, GEMM_STAGES - 1)
        load_inputs(step);
    for (int step = 0; step < steps; step++) {
        uint4 *x = inputs(step), *w = x + tile_chunks;
        await_copies<GEMM_STAGES - 2>();
#ifdef HAS_WARPGROUPS
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        start_warpgroup_product(sums, x + warp / 4 * 64 * 8, w);
#else
        __syncthreads();
        UNROLLED (k, 4)
            multiply_by_rows(
                sums, load_tiles(chunk_of(x, 16 * warp + lane_id() % 16, 2 * k + lane_id() / 16)),
                k, [&](int r, int c) { return chunk_of(w, r, c); });
#endif
        load_inputs(step + GEMM_STAGES - 1);
        store_group(coming, step + 1);
        coming = load_group(step + 2);
        if (own_half == 0 && prefetched < row_bytes &&
            (int64_t)(prefetched - window) * steps < (int64_t)step * row_bytes) {
            prefetch_weights(row + prefetched, min(row_bytes - prefetched, window));
            prefetched += window;
        }
#ifdef HAS_WARPGROUPS
        await_warpgroup_products<0>(sums);
#endif
    }
}

/* blockIdx.x counts tokens, so that the blocks that share weights run together. */
KERNEL(gemm, PLAIN_THREADS, 2, product_arguments) {
    extern __shared__ __align__(1024) uint4 stages[];
    constexpr int tile_pairs = GEMM_TILE / 2;
    int index = 0, first_pair = blockIdx.y * tile_pairs;
    for (; first_pair >= a.branches[index].pairs; index++)
        first_pair -= (a.branches[index].pairs + tile_pairs - 1) / tile_pairs * tile_pairs;
    const branch_arguments &branch = a.branches[index];
    const uint8_t *row = weight_row(
        branch, rows_of_pair(a, branch, min(first_pair + (int)threadIdx.x / 4, branch.pairs - 1)),
        threadIdx.x / 2 % 2);
    const int row_bytes = (int)branch.row_bytes[0];
    float sums[16][4] = {};
#define TILE(type) gemm_tile<weight_group<type>>(a, row, row_bytes, stages, sums)
    switch (branch.type) {
        BLOCK_TYPE_CASES(TILE);
    case BP_TYPE_F16: gemm_tile<half_group<false>>(a, row, row_bytes, stages, sums); break;
    default: gemm_tile<half_group<true>>(a, row, row_bytes, stages, sums);
    }

    /* Through shared memory, so that a warp finishes neighbouring pairs of one token, in one loop.
     */
    float2 *results = (float2 *)stages;
    auto result_at = [&](int token, int pair) -> float2 & {
        return results[token * tile_pairs + (pair ^ token % 8 * 4)];
    };
    __syncthreads();
    UNROLLED (tile, 16)
        UNROLLED (half, 2)
            result_at(threadIdx.x / WARP * 16 + lane_id() / 4 + 8 * half,
                      4 * tile + lane_id() % 4) = {sums[tile][2 * half], sums[tile][2 * half + 1]};
    __syncthreads();
    int pair = threadIdx.x % tile_pairs,
        tokens = min(a.tokens - (int)blockIdx.x * GEMM_TILE, GEMM_TILE);
    for (int token = threadIdx.x / tile_pairs; token < tokens && first_pair + pair < branch.pairs;
         token += PLAIN_THREADS / tile_pairs)
        finish_pair(a, branch, blockIdx.x * GEMM_TILE + token, first_pair + pair,
                    result_at(token, pair));
}
