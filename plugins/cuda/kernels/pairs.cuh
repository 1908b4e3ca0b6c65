/* What the two fused product kernels share: reading weights 16 bytes at a time, and finishing a
 * pair of outputs. */

DEVICE uint4 load_weights(const uint8_t *at) {
    return __ldg((const uint4 *)at);
}
DEVICE uint32_t word_of(const uint4 *quads, int i) {
    const uint4 &q = quads[i / 4];
    return i % 4 == 0 ? q.x : i % 4 == 1 ? q.y : i % 4 == 2 ? q.z : q.w;
}

/* Two groups of 32 weights that share their bytes. A weight is scale * (code - zero) - minimum,
 * where each half of a group may have its own scale. */
template <uint32_t type> struct unit {
    static constexpr bool has_minimum = type == BP_TYPE_Q4_K || type == BP_TYPE_Q5_K;
    static constexpr int zero = type == BP_TYPE_Q4_0 ? 8 : type == BP_TYPE_Q6_K ? 32 : 0;
    uint4 low[2], high[2], header;
    uint32_t lone;
    int index;

    static __device__ int group_of(int index, int side) {
        return type == BP_TYPE_Q6_K ? index / 2 * 4 + index % 2 + 2 * side : 2 * index + side;
    }
    static __device__ int holding(int group) {
        return type == BP_TYPE_Q6_K ? group / 4 * 2 + group % 2 : group / 2;
    }
    static __device__ int side_of(int group) {
        return type == BP_TYPE_Q6_K ? group / 2 % 2 : group % 2;
    }

    __device__ unit(const uint8_t *row, int columns, int at) : index(at) {
        const uint8_t *lows, *highs = nullptr;
        if (has_minimum) {
            const uint8_t *block = row + (at >> 2) * (type == BP_TYPE_Q4_K ? 144 : 176);
            header = load_weights(block);
            highs = block + 16;
            lows = block + (type == BP_TYPE_Q4_K ? 16 : 48) + 32 * (at & 3);
        } else if (type == BP_TYPE_Q6_K) {
            const uint8_t *block = row + (at >> 2) * 208;
            uint2 scales = __ldg((const uint2 *)(block + 192) + (at >> 1 & 1));
            header = {scales.x, scales.y};
            lone = __ldg((const uint16_t *)(row + (columns >> 8) * 208) + (at >> 2));
            lows = block + 32 * (at & 3);
            highs = block + 128 + 16 * (at & 2);
        } else {
            lows = row + at * 2 * payload_bytes(type);
            highs = lows + 32;
            lone = __ldg((const uint32_t *)(row + (columns >> 5) * payload_bytes(type)) + at);
        }
        UNROLLED (i, 2) {
            low[i] = load_weights(lows + 16 * i);
            if (type != BP_TYPE_Q4_K && type != BP_TYPE_Q4_0)
                high[i] = load_weights(highs + 16 * i);
        }
    }

    /* Codes 4 * i onward; signed only for Q8_0. */
    __device__ uint32_t codes(int side, int i) const {
        if (type == BP_TYPE_Q8_0)
            return side ? word_of(high, i) : word_of(low, i);
        if (type == BP_TYPE_Q4_0)
            return (side ? word_of(low, 4 + i % 4) : word_of(low, i % 4)) >> (i & 4) & 0x0f0f0f0f;
        uint32_t nibbles = word_of(low, i) >> 4 * side & 0x0f0f0f0f;
        if (type == BP_TYPE_Q4_K)
            return nibbles;
        int shift = type == BP_TYPE_Q5_K ? 2 * (index & 3) + side : 2 * (index & 1) + 4 * side;
        uint32_t top = __funnelshift_r(word_of(high, i), word_of(high, i), shift - 4);
        return nibbles | (top & (type == BP_TYPE_Q5_K ? 0x10101010 : 0x30303030));
    }

    __device__ float six_bits(uint32_t first, uint32_t last, int side) const {
        uint32_t four =
            index & 2 ? (last & 0x0f0f0f0f) | (first >> 2 & 0x30303030) : first & 0x3f3f3f3f;
        return (float)(four >> 16 * (index & 1) >> 8 * side & 0xff);
    }

    __device__ float scale(int side, int half) const {
        if (has_minimum)
            return f16_to_float(header.x) * six_bits(header.y, header.w, side);
        if (type == BP_TYPE_Q6_K)
            return f16_to_float(lone) *
                   (float)(int8_t)((side ? header.y : header.x) >> 16 * (index & 1) >> 8 * half);
        return f16_to_float(lone >> 16 * side);
    }

    __device__ float minimum(int side) const {
        return has_minimum ? f16_to_float(header.x >> 16) * six_bits(header.z, header.w >> 4, side)
                           : 0;
    }
};

#define BLOCK_TYPE_CASES(action)                                                                   \
    case BP_TYPE_Q4_0: action(BP_TYPE_Q4_0); break;                                                \
    case BP_TYPE_Q8_0: action(BP_TYPE_Q8_0); break;                                                \
    case BP_TYPE_Q4_K: action(BP_TYPE_Q4_K); break;                                                \
    case BP_TYPE_Q5_K: action(BP_TYPE_Q5_K); break;                                                \
    case BP_TYPE_Q6_K: action(BP_TYPE_Q6_K); break

/* Asks L2 for whole 16-byte pieces. One thread asks for them all. */
DEVICE void prefetch_weights(const uint8_t *at, int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(bytes));
#endif
}

/* An odd last row is its own partner. */
DEVICE int2 rows_of_pair(const product_arguments &a, const branch_arguments &branch, int pair) {
    if (a.gate)
        return {pair, pair};
    if (!branch.turns || a.rope.pairing == BP_ROPE_ADJACENT)
        return {2 * pair, min(2 * pair + 1, branch.rows - 1)};
    int half = a.rope.dims / 2, first = 2 * pair - pair % half;
    return {first, first + half};
}

DEVICE const uint8_t *weight_row(const branch_arguments &branch, int2 rows, int second) {
    return (const uint8_t *)branch.weight[second] +
           (second ? rows.y : rows.x) * branch.row_bytes[second];
}

DEVICE void finish_pair(const product_arguments &a, const branch_arguments &branch, int token,
                        int pair, float2 value) {
    int2 rows = rows_of_pair(a, branch, pair);
    float *out = (float *)branch.out + (int64_t)token * branch.rows;
    if (a.gate) {
        out[pair] = activate(a.gate, value.x) * value.y;
        return;
    }
    UNROLLED (i, 2) {
        const float *addend = (const float *)(branch.addends[i] + token * branch.addend_stride[i]);
        if (addend)
            value = {value.x + addend[rows.x], value.y + addend[rows.y]};
    }
    if (branch.turns) {
        int within = pair % (int)(a.rope.dims / 2);
        float frequency =
            a.frequencies[within] / (a.factors ? ((const float *)a.factors)[within] : 1);
        value = turn(value, ((const int32_t *)a.positions)[token] * frequency, a.rope.magnitude);
    }
    if (!branch.rows_at) {
        out[rows.x] = value.x;
        out[rows.y] = value.y;
        return;
    }
    int32_t id = ((const int32_t *)branch.rows_at)[token];
    UNROLLED (i, 2) {
        int row = i ? rows.y : rows.x;
        if (id >= 0 && id < branch.cache_rows)
            ((uint16_t *)(branch.out + row / branch.head_size * branch.head_stride +
                          id * branch.row_stride))[row % branch.head_size] =
                float_to_f16(i ? value.y : value.x);
    }
}

/* Four activations, times the norm's weight. Adds their squares, from before that, to `squares`. */
DEVICE float4 weighted_input(const product_arguments &a, const float *x, int i, float &squares) {
    float4 v = ((const float4 *)x)[i],
           w = a.norm_weight ? ((const float4 *)a.norm_weight)[i] : float4{1, 1, 1, 1};
    squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    return {v.x * w.x, v.y * w.y, v.z * w.z, v.w * w.w};
}

DEVICE float norm_factor(const product_arguments &a, float squares) {
    return a.normed ? 1 / sqrtf(fold_block(squares) / a.columns + a.epsilon) : 1;
}
