/* What the kernels for tensor cores share: weights as f16, and the finishing of a tile. */

/* A group's codes, a byte each, and each half's scale; or else its weights, already as f16. */
struct half_group {
    uint words[16];
    __half2 scales[2], shifts[2];
};

template <uint type> DEVICE half_group unpack_group(const weight_group &bits) {
    half_group group;
    if (!has_blocks(type)) {
        UNROLLED (i, 16) {
            const uint pair = word_of(bits.quads[i / 4], i);
            if (type == BP_TYPE_F16)
                group.words[i] = pair;
            else
                group.words[i] = pack_halves(widen(type, pair), widen(type, pair >> 16));
        }
        return group;
    }

    UNROLLED (i, 8)
        group.words[i] = group_codes(type, bits, i) ^ (has_signed_codes(type) ? 0x80808080 : 0);
    UNROLLED (second, 2) {
        group.scales[second] = __float2half2_rn(group_scale(type, bits, second));
        group.shifts[second] = __float2half2_rn(-group_minimum(type, bits, second));
    }
    return group;
}

/* Weights 4 * i onward. */
template <uint type> DEVICE uint2 four_halves(const half_group &group, int i) {
    if (!has_blocks(type)) {
        /* Times one: if loads feed wgmma directly, the assembler runs each product alone. */
        return multiply_by_one({group.words[2 * i], group.words[2 * i + 1]});
    }

    if (has_float_codes(type)) {
        auto scale = [&](uint bytes) INLINED {
            const uint pair = fp8_halves(__byte_perm(group.words[i], 0, bytes), 1);
            __half2 value = __hmul2(*(const __half2 *)&pair, group.scales[0]);
            return *(uint *)&value;
        };
        return {scale(0x1404), scale(0x3424)};
    }

    /* A byte under 0x64 reads as the f16 1024 + byte. */
    const __half2 offset =
        __float2half2_rn(1024.0F + (has_signed_codes(type) ? 128 : code_zero(type)));
    auto decode = [&](uint bytes) INLINED {
        uint pair = __byte_perm(group.words[i], 0x64646464, bytes);
        __half2 value =
            __hfma2(__hsub2(*(__half2 *)&pair, offset), group.scales[i / 4], group.shifts[i / 4]);
        return *(uint *)&value;
    };
    return {decode(0x4140), decode(0x4342)};
}

/* result_at(token, pair) has the sums. A thread keeps to one pair. `split` is a tile_share's. */
template <typename Results>
DEVICE void finish_tile(context k, token_tile tile, int split, pair_place at, int tile_pairs,
                        int threads, Results result_at) {
    const int pair = THREAD % tile_pairs;
    const int step = threads / tile_pairs;
    if (at.pair + pair >= BRANCH(at.branch).pairs)
        return;

    ROLLED
        for (int first = THREAD / tile_pairs; first < tile.count; first += MOST_FINISHED * step) {
            pair_batch batch;
            UNROLLED (i, MOST_FINISHED) {
                int token = min(first + i * step, tile.count - 1);
                batch.values[i] = result_at(token, pair);
                batch.tokens[i] = tile.first + token;
            }
            if (PRODUCT.experts)
                UNROLLED (i, MOST_FINISHED)
                    batch.tokens[i] = routed_token(k, batch.tokens[i]);
            finish_share(k, split, at.branch, tile.expert, at.pair + pair, batch,
                         ceil_div(tile.count - first, step));
        }
}
