/* Finishes the heads of queries, keys and values, where the product couldn't: a norm, RoPE and the
 * write to a cache, each optional. A crew takes a head, and a thread four of its values. The slot
 * of a branch's weight holds its input, and that of its addend holds the norm's weights. */

#define HEADS(branch) PRODUCT.heads[BRANCHES == 1 ? 0 : (branch)]

/* Ones, if the branch has none. */
DEVICE float4 head_weights(context k, int branch, int four) {
    if (HEADS(branch).has_weight == 0)
        return make_float4(1.0F, 1.0F, 1.0F, 1.0F);
    return load_aligned_four(BP_TYPE_F32, BRANCH_SLOT(SLOT_ADDEND, branch), four);
}

DEVICE float sum_over_head(context k, int crew, float value) {
    SHARED_WORD(THREADS + THREAD) = float_bits(sum_team(k, value));
    GROUP_BARRIER();

    float sum = 0.0F;
    for (int thread = 0; thread < crew; thread += TEAM)
        sum += bits_float(SHARED_WORD(THREADS + THREAD / crew * crew + thread));
    return sum;
}

/* The four that holds the partners of this one's values, where pairs are apart. */
DEVICE int partner_four(context k, int four) {
    int half_fours = PRODUCT.rope.pairs / 4;
    if (PRODUCT.rope.is_apart == 0 || four >= 2 * half_fours)
        return four;
    return four < half_fours ? four + half_fours : four - half_fours;
}

/* The norm's weights and RoPE together: a result is `own` times its value, plus `other` times its
 * partner. */
STRUCT(head_factors) {
    float4 own, other;
};

/* Where pairs are neighbours, a four holds its own partners. */
DEVICE float4 partners_in(context k, float4 four) {
    return PRODUCT.rope.is_apart != 0 ? four : make_float4(four.y, four.x, four.w, four.z);
}

DEVICE head_factors turn_factors(context k, head_factors factors, int token, int four) {
    bool is_apart = PRODUCT.rope.is_apart != 0;
    float position = FLOAT(nth_int(slot_start(k, SLOT_POSITIONS), token));
    float cosines[4], sines[4];
    UNROLLED (i, 4) {
        bool is_second = is_apart ? 4 * four >= PRODUCT.rope.pairs : i % 2 == 1;
        int pair =
            is_apart ? 4 * four + i - (is_second ? PRODUCT.rope.pairs : 0) : 2 * four + i / 2;
        float frequency = rope_frequency(PRODUCT.rope, pair, slot_start(k, SLOT_FACTORS));
        float2 turned = turn(PRODUCT.rope, make_float2(1.0F, 0.0F), position * frequency);
        cosines[i] = turned.x;
        sines[i] = is_second ? turned.y : -turned.y;
    }

    factors.own =
        multiply_floats(factors.own, make_float4(cosines[0], cosines[1], cosines[2], cosines[3]));
    factors.other =
        multiply_floats(factors.other, make_float4(sines[0], sines[1], sines[2], sines[3]));
    return factors;
}

/* Of the block of 32 values that this thread's four lie in. */
DEVICE float largest_of_block(context k, float4 values) {
    SHARED_WORD(2 * THREADS + THREAD) = float_bits(
        fmaxf(fmaxf(fabsf(values.x), fabsf(values.y)), fmaxf(fabsf(values.z), fabsf(values.w))));
    GROUP_BARRIER();

    float largest = 0.0F;
    UNROLLED (i, 8)
        largest = fmaxf(largest, bits_float(SHARED_WORD(2 * THREADS + (THREAD & ~7) + i)));
    return largest;
}

DEVICE void store_coded_four(place row, int four, float4 values, float largest) {
    place block = after(row, times(four / 8, UINT(block_bytes(BP_TYPE_Q8_0))));
    float scale = largest / 127.0F;
    if (four % 8 == 0)
        store_half(block, float_to_f16(scale));

    values = scale_floats(values, inverse_of_block_scale(scale));
    store_half(after(block, 2 + four % 8 * 4), q8_0_code(values.x) | q8_0_code(values.y) << 8);
    store_half(after(block, 4 + four % 8 * 4), q8_0_code(values.z) | q8_0_code(values.w) << 8);
}

DEVICE void store_four(uint type, place row, int four, float4 values, float largest) {
    if (type == BP_TYPE_Q8_0) {
        store_coded_four(row, four, values, largest);
    } else if (type == BP_TYPE_F16) {
        store_pair(after(row, 8 * four),
                   make_uint2(float_to_f16(values.x) | float_to_f16(values.y) << 16,
                              float_to_f16(values.z) | float_to_f16(values.w) << 16));
    } else {
        store_aligned_four(row, four, values);
    }
}

DEVICE void run_finish_heads(context k) {
    int branch = 0;
    UNROLLED (i, BRANCHES - 1)
        branch += GROUP >= HEADS(i).groups_end ? 1 : 0;
    int group = GROUP - (branch > 0 ? HEADS(branch - 1).groups_end : 0);

    int crew = HEADS(branch).crew;
    int number = group * (THREADS / crew) + THREAD / crew;
    int token = min(number / HEADS(branch).count, PRODUCT.tokens - 1);
    int head = number % HEADS(branch).count;
    int four = min(THREAD % crew, HEADS(branch).size / 4 - 1);
    bool is_needed = number / HEADS(branch).count == token && four == THREAD % crew;
    bool turns = HEADS(branch).turns != 0 && 2 * four < PRODUCT.rope.pairs;
    int partner = turns ? partner_four(k, four) : four;

    /* Usually only the heads themselves come from the kernel before. */
    wait_unless_settled(1U << SLOT_POSITIONS | 1U << SLOT_FACTORS | 1U << SLOT_CACHE_ROWS |
                        1U << (SLOT_ADDEND + BRANCH_SLOTS * branch));
    head_factors factors;
    factors.own = head_weights(k, branch, four);
    factors.other = partners_in(k, head_weights(k, branch, partner));
    if (turns)
        factors = turn_factors(k, factors, token, four);
    int row = token;
    if (HEADS(branch).cache_rows != 0)
        row = own_row(nth_int(slot_start(k, SLOT_CACHE_ROWS), token), 0, HEADS(branch).cache_rows);

    wait_for_earlier_kernels();
    place x = after(BRANCH_SLOT(SLOT_WEIGHT, branch), times(token, HEADS(branch).token_stride) +
                                                          times(head, HEADS(branch).head_stride));
    float4 raw = load_aligned_four(BP_TYPE_F32, x, four);
    float4 partners = partners_in(k, load_aligned_four(BP_TYPE_F32, x, partner));
    float4 values = multiply_floats(raw, factors.own);
    if (turns)
        values = add_scaled(values, 1.0F, multiply_floats(partners, factors.other));

    /* RoPE is linear, so the norm's factor can come after it. */
    float squares = sum_over_head(k, crew, is_needed ? add_dot(0.0F, raw, raw) : 0.0F);
    if (HEADS(branch).is_normed != 0)
        values = scale_floats(
            values, 1.0F / sqrtf(squares / FLOAT(HEADS(branch).size) + HEADS(branch).epsilon));

    float largest = largest_of_block(k, values);
    extent offset =
        times(row, HEADS(branch).result_stride) + times(head, HEADS(branch).result_head_stride);
    if (is_needed && row >= 0)
        store_four(HEADS(branch).type, after(BRANCH_SLOT(SLOT_RESULT, branch), offset), four,
                   values, largest);
}
