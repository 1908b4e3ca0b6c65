/* Products of one token at a time. A team takes a pair of rows, and each of its lanes a unit. The
 * norm's factor is applied to the results, so that one pass over the activations is enough. */

/* Activations in 8 bits lie in shared memory. Planes by a group's parity and half keep neighbouring
 * lanes in different banks. A half's sum is already scaled. */
#define INPUT_UNITS ((PRODUCT.columns + 63) >> 6)
#define INPUT_INDEX(group, second) ((((group)&1) * 2 + (second)) * INPUT_UNITS + ((group) >> 1))
#define INPUT_CODES(group, second) SHARED_QUAD(INPUT_INDEX(group, second))
#define INPUT_SUM(group, second) SHARED_WORD(MATVEC_THREADS + INPUT_INDEX(group, second))
#define INPUT_SCALE(group)                                                                         \
    SHARED_WORD(MATVEC_THREADS + (4 + ((group)&1)) * INPUT_UNITS + ((group) >> 1))

#ifndef HAS_DOT
DEVICE int dot_codes(uint a, uint b, int sum) {
    UNROLLED (i, 4)
        sum += signed_byte(a, i) * signed_byte(b, i);
    return sum;
}
#endif

/* As bits, so that a NaN wins and reaches the result through the scale. */
DEVICE uint largest_size(uint largest, float4 v) {
    return max(max(largest, max(float_bits(v.x) & 0x7fffffffU, float_bits(v.y) & 0x7fffffffU)),
               max(float_bits(v.z) & 0x7fffffffU, float_bits(v.w) & 0x7fffffffU));
}

/* Adding 1.5 * 2^23 leaves a small float's nearest integer in the low bits. */
DEVICE uint round_to_codes(float4 v, float inverse) {
    uint codes = 0U;
    UNROLLED (i, 4)
        codes |= (float_bits(pick_float(v, i) * inverse + 12582912.0F) & 255U) << 8 * i;
    return codes;
}

/* A thread takes half a group. Returns its share of the squares. */
DEVICE float quantize_input(context k, place x) {
    float squares = 0.0F;
    for (int start = 0; start < 4 * INPUT_UNITS; start += MATVEC_THREADS) {
        int part = start + THREAD;
        bool inside = 16 * part < PRODUCT.columns;
        float4 values[4];
        uint largest = 0U;
        UNROLLED (i, 4) {
            values[i] = inside ? load_aligned_four(BP_TYPE_F32, x, 4 * part + i) : zero_floats();
            squares = add_dot(squares, values[i], values[i]);
            values[i] = weigh_input(k, values[i], inside ? 4 * part + i : 0);
            largest = largest_size(largest, values[i]);
        }
#ifdef HAS_SHUFFLES
        largest = max(largest, lane_xor(largest, 1));
#else
        UNROLLED (i, 4)
            if (inside)
                largest = largest_size(largest, weighted_input(k, x, 4 * (part ^ 1) + i));
#endif
        float scale = bits_float(largest) * (1.0F / 127.0F);
        float inverse = scale > 1e-30F ? 1.0F / scale : 0.0F;
        uint codes[4];
        int sum = 0;
        UNROLLED (i, 4) {
            codes[i] = round_to_codes(values[i], inverse);
            sum = dot_codes(codes[i], 0x01010101U, sum);
        }
        if (part < 4 * INPUT_UNITS) {
            INPUT_CODES(part >> 1, part & 1) = make_uint4(codes[0], codes[1], codes[2], codes[3]);
            INPUT_SUM(part >> 1, part & 1) = float_bits(scale * FLOAT(sum));
            if ((part & 1) == 0)
                INPUT_SCALE(part >> 1) = float_bits(scale);
        }
    }
    GROUP_BARRIER();
    return squares;
}

STRUCT(input_group) {
    uint4 codes[2];
    float sums[2];
    float scale, unused;
};

DEVICE input_group quantized_group(context k, int group) {
    input_group x;
    UNROLLED (second, 2) {
        x.codes[second] = INPUT_CODES(group, second);
        x.sums[second] = bits_float(INPUT_SUM(group, second));
    }
    x.unused = 0.0F;
    x.scale = bits_float(INPUT_SCALE(group));
    return x;
}

/* `side` is the group's within its unit. */
DEVICE float dot_quantized(uint type, weight_group bits, int side, input_group x, float result) {
    /* Upper nibbles needn't be shifted down: with the top bit flipped, they are 16 * (code - 8). */
    bool stays_up = type == BP_TYPE_Q4_K && side != 0;
    int products = 0;
    UNROLLED (second, 2) {
        UNROLLED (i, 4)
            products =
                dot_codes(stays_up ? (word_of(bits.quads[second], i) ^ 0x80808080U) & 0xf0f0f0f0U
                                   : group_codes(type, bits, 4 * second + i),
                          word_of(x.codes[second], i), products);
        if (second == 0 && !scales_halves(type))
            continue;
        float sum = scales_halves(type) ? x.sums[second] : x.sums[0] + x.sums[1];
        float centred =
            stays_up ? x.scale * 0.0625F * FLOAT(products) + 8.0F * sum : x.scale * FLOAT(products);
        if (code_zero(type) != 0)
            centred -= FLOAT(code_zero(type)) * sum;
        result += group_scale(type, bits, second) * centred;
        if (has_minimum(type))
            result -= group_minimum(type, bits, second) * sum;
        products = 0;
    }
    return result;
}

#ifdef HAS_EARLY_START
/* How far each row is prefetched ahead: all teams together then hold a fraction of L2. */
#define PREFETCH_BYTES 3072

DEVICE void prefetch_pair(context k, pair_place at, int expert) {
    if (at.branch < BRANCHES && THREAD % TEAM < 2 && BRANCH(at.branch).row_bytes != 0U)
        prefetch_weights(weight_row(k, at.branch, expert, at.pair, THREAD % TEAM),
                         min(INT(BRANCH(at.branch).row_bytes), PREFETCH_BYTES));
}
#endif

DEVICE float2 dot_side(context k, uint type, weight_group upper, weight_group lower, int unit,
                       int side, float2 sum) {
    input_group x = quantized_group(k, group_of_unit(type, unit, side));
    return make_float2(dot_quantized(type, upper, side, x, sum.x),
                       dot_quantized(type, lower, side, x, sum.y));
}

/* These two give a lane's share of a pair's sums. */
DEVICE float2 dot_with_codes(context k, uint type, int branch, place upper, place lower) {
    float2 sum = make_float2(0.0F, 0.0F);
    int lane = THREAD % TEAM, columns = PRODUCT.columns;
    ROLLED
        for (int unit = lane; unit < (has_blocks(type) ? INPUT_UNITS : 0); unit += TEAM) {
            weight_group upper_0 = load_group(type, upper, columns, group_of_unit(type, unit, 0));
            weight_group lower_0 = load_group(type, lower, columns, group_of_unit(type, unit, 0));
            weight_group upper_1 = second_group(type, upper_0, upper, columns, unit);
            weight_group lower_1 = second_group(type, lower_0, lower, columns, unit);
#ifdef HAS_EARLY_START
            int step_bytes = (2 * TEAM >> log2_groups(type)) * block_bytes(type) & ~15;
            int ahead = PREFETCH_BYTES + unit / TEAM * step_bytes,
                left = INT(BRANCH(branch).row_bytes) - ahead;
            if (lane < 2 && left > 0)
                prefetch_weights(after(lane == 0 ? upper : lower, ahead), min(left, step_bytes));
#endif
            sum = dot_side(k, type, upper_0, lower_0, unit, 0, sum);
            sum = dot_side(k, type, upper_1, lower_1, unit, 1, sum);
        }
    return sum;
}

DEVICE float2 dot_with_floats(context k, uint type, place upper, place lower, place x) {
    float2 sum = make_float2(0.0F, 0.0F);
    PARTLY_UNROLLED for (int i = THREAD % TEAM; i < (has_blocks(type) ? 0 : PRODUCT.columns / 4);
                         i += TEAM) {
        float4 v = weighted_input(k, x, i);
        sum.x = add_dot(sum.x, v, load_aligned_four(type, upper, i));
        sum.y = add_dot(sum.y, v, load_aligned_four(type, lower, i));
    }
    ROLLED
        for (int group = THREAD % TEAM; group < (has_blocks(type) ? PRODUCT.columns / 32 : 0);
             group += TEAM) {
            weight_group first = load_group(type, upper, PRODUCT.columns, group);
            weight_group second = load_group(type, lower, PRODUCT.columns, group);
            UNROLLED (i, 8) {
                float4 v = weighted_input(k, x, 8 * group + i);
                sum.x = add_dot(sum.x, v, group_floats(type, first, i));
                sum.y = add_dot(sum.y, v, group_floats(type, second, i));
            }
        }
    return sum;
}

/* A build for one of the two kernels leaves the other's code out, which spares drivers' compilers.
 */
#if defined(ONLY_matvec_codes)
#define DOT_PAIR(type) sum = dot_with_codes(k, type, at.branch, upper, lower)
#elif defined(ONLY_matvec_floats)
#define DOT_PAIR(type) sum = dot_with_floats(k, type, upper, lower, x)
#else
#define DOT_PAIR(type)                                                                             \
    sum = is_quantized ? dot_with_codes(k, type, at.branch, upper, lower)                          \
                       : dot_with_floats(k, type, upper, lower, x)
#endif

DEVICE void matvec(context k, bool is_quantized) {
    int groups = PRODUCT.groups_per_token, token = GROUP / groups, lane = THREAD % TEAM;
    int teams = groups * (MATVEC_THREADS / TEAM), rounds = ceil_div(PRODUCT.pairs, teams);
    /* Neighbouring pairs go to different groups, so that a short round is spread evenly. */
    int first = THREAD / TEAM * groups + GROUP % groups;
    pair_place at = locate_pair(k, first, 1);
#ifdef HAS_EARLY_START
    if (PRODUCT.experts == 0)
        prefetch_pair(k, at, 0);
#endif
    wait_for_earlier_kernels();
    int expert = expert_of(k, token);
    place x = input_row(k, token);
    float factor = norm_factor(k, is_quantized ? quantize_input(k, x) : sum_squares(k, x));

    /* Each lane keeps one round's result, so that a team finishes many at once. */
    for (int start = 0; start < rounds; start += TEAM) {
        pair_place kept = at;
        float2 result = make_float2(0.0F, 0.0F);
        int count = min(rounds - start, TEAM);
        for (int index = 0; index < count; index++) {
            pair_place next = locate_pair(k, first + (start + index + 1) * teams, 1);
#ifdef HAS_EARLY_START
            prefetch_pair(k, next, expert);
#endif
            float2 sum = make_float2(0.0F, 0.0F);
            if (at.branch < BRANCHES) {
                place upper = weight_row(k, at.branch, expert, at.pair, 0);
                place lower = weight_row(k, at.branch, expert, at.pair, 1);
                FOR_TYPE(at.branch, DOT_PAIR)
            }
            sum.x = sum_team(k, sum.x) * factor;
            sum.y = sum_team(k, sum.y) * factor;
            if (index == lane) {
                kept = at;
                result = sum;
            }
            at = next;
        }
        if (lane < count && kept.branch < BRANCHES)
            finish_pair(k, kept.branch, expert, token, kept.pair, result);
    }
}

DEVICE void run_matvec_codes(context k) {
    matvec(k, true);
}

DEVICE void run_matvec_floats(context k) {
    matvec(k, false);
}
