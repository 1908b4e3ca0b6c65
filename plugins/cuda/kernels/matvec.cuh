/* Products of one token (each blockIdx.y has its own). A warp takes a pair of rows at a time. The
 * norm's factor is applied to the results, so that one pass over the activations is enough. */

/* How far each row is prefetched ahead: all warps together then hold a fraction of L2. */
constexpr int PREFETCH_BYTES = 3072;

struct pair_place {
    int branch, pair;
};

DEVICE pair_place locate_pair(const product_arguments &a, int pair) {
    int branch = 0;
    for (; branch < a.branch_count && pair >= a.branches[branch].pairs; branch++)
        pair -= a.branches[branch].pairs;
    return {branch, pair};
}

DEVICE void prefetch_pair(const product_arguments &a, pair_place place, int64_t expert_offset) {
    if (place.branch == a.branch_count || lane_id() >= 2)
        return;
    const branch_arguments &branch = a.branches[place.branch];
    prefetch_weights(weight_row(branch, rows_of_pair(a, branch, place.pair), lane_id()) +
                         expert_offset,
                     min((int)branch.row_bytes[0], PREFETCH_BYTES));
}

/* In shared memory. Codes lie in four planes, by a group's parity and half, so that a warp's
 * 16-byte reads meet no bank twice. */
struct quantized_input {
    uint4 *codes;
    float4 *scales; /* the scale, and the scale times the sum of each half */
    int units;
    __device__ uint4 &half_of(int group, int half) const {
        return codes[(group % 2 * 2 + half) * units + group / 2];
    }
    __device__ float4 &scales_of(int group) const {
        return scales[group % 2 * units + group / 2];
    }
};

DEVICE float quantize_input(const product_arguments &a, const float *x, quantized_input in) {
    float squares = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i - lane_id() < a.columns / 4; i += MATVEC_THREADS) {
        bool inside = i < a.columns / 4;
        float4 v = inside ? weighted_input(a, x, i, squares) : float4{};
        /* Compared as integers, so that a NaN wins and reaches the result through the scale. */
        int largest = max(max(__float_as_int(fabsf(v.x)), __float_as_int(fabsf(v.y))),
                          max(__float_as_int(fabsf(v.z)), __float_as_int(fabsf(v.w))));
        float scale = __int_as_float(fold_lanes<8>(largest, larger_value{})) * (1.0F / 127),
              inverse = scale > 1e-30F ? __frcp_rn(scale) : 0;
        int q[4] = {__float2int_rn(v.x * inverse), __float2int_rn(v.y * inverse),
                    __float2int_rn(v.z * inverse), __float2int_rn(v.w * inverse)};
        int sum = fold_lanes<4>(q[0] + q[1] + q[2] + q[3]), other = lane_xor(sum, 4);
        if (inside)
            ((uint32_t *)&in.half_of(i >> 3, i >> 2 & 1))[i & 3] =
                (q[0] & 255) | (q[1] & 255) << 8 | (q[2] & 255) << 16 | q[3] << 24;
        if (inside && i % 8 == 0)
            in.scales_of(i >> 3) = {scale, scale * sum, scale * other, 0};
    }
    __syncthreads();
    return squares;
}

template <uint32_t type>
DEVICE float dot_group(const unit<type> &w, int side, const uint4 *x, float4 scales) {
    int dots[2] = {0, 0};
    UNROLLED (i, 8)
        dots[type == BP_TYPE_Q6_K && i >= 4] =
            __dp4a((int)w.codes(side, i), (int)word_of(x, i), dots[type == BP_TYPE_Q6_K && i >= 4]);
    if (type == BP_TYPE_Q6_K)
        return w.scale(side, 0) * (scales.x * dots[0] - w.zero * scales.y) +
               w.scale(side, 1) * (scales.x * dots[1] - w.zero * scales.z);
    if (w.has_minimum)
        return w.scale(side, 0) * (scales.x * dots[0]) - w.minimum(side) * (scales.y + scales.z);
    return w.scale(side, 0) *
           (w.zero ? scales.x * dots[0] - w.zero * (scales.y + scales.z) : scales.x * dots[0]);
}

template <uint32_t type>
DEVICE float2 dot_blocks(const uint8_t *first, const uint8_t *second, int row_bytes, int columns,
                         quantized_input in) {
    constexpr int step_bytes = type == BP_TYPE_Q8_0   ? 2176
                               : type == BP_TYPE_Q6_K ? 1680
                               : type == BP_TYPE_Q5_K ? 1408
                                                      : 1152;
    float2 sum = {0, 0};
    int ahead = PREFETCH_BYTES;
    for (int index = lane_id(); index < in.units; index += WARP, ahead += step_bytes) {
        unit<type> upper(first, columns, index), lower(second, columns, index);
        if (lane_id() < 2 && ahead < row_bytes)
            prefetch_weights((lane_id() ? second : first) + ahead,
                             min(step_bytes, row_bytes - ahead));
        UNROLLED (side, 2) {
            int group = unit<type>::group_of(index, side);
            uint4 x[2] = {in.half_of(group, 0), in.half_of(group, 1)};
            float4 scales = in.scales_of(group);
            sum.x += dot_group(upper, side, x, scales);
            sum.y += dot_group(lower, side, x, scales);
        }
    }
    return sum;
}

DEVICE float4 four_floats(uint32_t type, const uint8_t *row, int i) {
    if (type == BP_TYPE_F32)
        return __ldg((const float4 *)row + i);
    uint2 bits = __ldg((const uint2 *)row + i);
    if (type == BP_TYPE_F16)
        return {f16_to_float(bits.x), f16_to_float(bits.x >> 16), f16_to_float(bits.y),
                f16_to_float(bits.y >> 16)};
    return {bf16_to_float(bits.x), bf16_to_float(bits.x >> 16), bf16_to_float(bits.y),
            bf16_to_float(bits.y >> 16)};
}

DEVICE float2 dot_floats(const product_arguments &a, uint32_t type, const uint8_t *first,
                         const uint8_t *second, const float *x) {
    float2 sum = {0, 0};
    float unused = 0;
#pragma unroll 4
    for (int i = lane_id(); i < a.columns / 4; i += WARP) {
        float4 v = weighted_input(a, x, i, unused), u = four_floats(type, first, i),
               l = four_floats(type, second, i);
        sum.x += v.x * u.x + v.y * u.y + v.z * u.z + v.w * u.w;
        sum.y += v.x * l.x + v.y * l.y + v.z * l.z + v.w * l.w;
    }
    return sum;
}

template <bool blocks> DEVICE void matvec(const product_arguments &a) {
    extern __shared__ uint4 shared[];
    const int token = blockIdx.y, warps = gridDim.x * (MATVEC_THREADS / WARP);
    /* Neighbouring pairs go to different multiprocessors, so that a short round is spread evenly.
     */
    int number = threadIdx.x / WARP * gridDim.x + blockIdx.x;
    pair_place place = locate_pair(a, number);
    if (!a.experts)
        prefetch_pair(a, place, 0);
    wait_for_earlier_kernels();

    int expert =
        a.experts ? ((const int32_t *)(a.experts + token / a.experts_used *
                                                       a.expert_ids_stride))[token % a.experts_used]
                  : 0;
    bool present = expert >= 0 && expert < a.expert_count;
    int64_t expert_offset = present ? expert * a.expert_bytes : 0;
    const float *x = (const float *)(a.x + token / a.outputs_per_input * a.x_stride);
    quantized_input in = {shared, (float4 *)shared + a.columns / 16, a.columns / 64};
    float squares = blocks ? quantize_input(a, x, in) : 0;
    for (int i = threadIdx.x; !blocks && a.normed && i < a.columns / 4; i += MATVEC_THREADS)
        weighted_input(a, x, i, squares);
    float factor = norm_factor(a, squares);

    /* Each lane keeps one pair's result, so that they can all be finished at once. */
    pair_place kept = {a.branch_count, 0};
    float2 result = {0, 0};
    for (int round = 0; place.branch < a.branch_count; round++) {
        const branch_arguments &branch = a.branches[place.branch];
        pair_place next = locate_pair(a, number += warps);
        prefetch_pair(a, next, expert_offset);
        int2 rows = rows_of_pair(a, branch, place.pair);
        const uint8_t *first = weight_row(branch, rows, 0) + expert_offset,
                      *second = weight_row(branch, rows, 1) + expert_offset;
        float2 sum = {0, 0};
#define DOT(type) sum = dot_blocks<type>(first, second, (int)branch.row_bytes[0], a.columns, in)
        if (blocks)
            switch (branch.type) { BLOCK_TYPE_CASES(DOT); }
        else
            sum = dot_floats(a, branch.type, first, second, x);
        sum = {fold_lanes(sum.x) * factor, fold_lanes(sum.y) * factor};
        if (round % WARP == lane_id()) {
            kept = place;
            result = present ? sum : float2{};
        }
        place = next;
        if ((round % WARP == WARP - 1 || place.branch == a.branch_count) &&
            lane_id() <= round % WARP)
            finish_pair(a, a.branches[kept.branch], token, kept.pair, result);
    }
}

/* One block a multiprocessor. With registers for two, a kernel that starts early puts both of its
 * blocks on whichever is free first, and leaves others idle. */
KERNEL(matvec_blocks, MATVEC_THREADS, 1, product_arguments) {
    matvec<true>(a);
}
KERNEL(matvec_floats, MATVEC_THREADS, 1, product_arguments) {
    matvec<false>(a);
}
