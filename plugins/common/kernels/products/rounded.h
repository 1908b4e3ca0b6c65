/* Activations that are rounded to 8 bits, and their products with a group of weights. */

/* A pass is the tokens that share one reading of the weights. */
#define EACH_IN_PASS(index)                                                                        \
    UNROLLED (index, MOST_PASS_TOKENS)                                                             \
        if (index < tokens)

STRUCT(pass_floats) {
    float of[MOST_PASS_TOKENS];
};

/* A last pass that is short repeats its last token. Tokens that share a pass don't share inputs. */
DEVICE place input_in_pass(context k, int first_token, int index) {
    int later = index == 0 ? 0 : min(index, PRODUCT.tokens - 1 - first_token);
    return after(input_row(k, first_token), times(later, PRODUCT.x_stride));
}

/* The codes lie in shared memory, one token's groups after another's. Planes by a group's parity
 * and half keep neighbouring lanes in different banks. A half's sum is already scaled. */
#define INPUT_UNITS ((PRODUCT.columns + 63) >> 6)
#define INPUT_INDEX(tokens, group, second)                                                         \
    ((((group)&1) * 2 + (second)) * (tokens)*INPUT_UNITS + ((group) >> 1))
#define INPUT_CODES(group, second) SHARED_QUAD(INPUT_INDEX(tokens, group, second))
#define INPUT_SUM(group, second) SHARED_WORD(MATVEC_THREADS + INPUT_INDEX(tokens, group, second))
#define INPUT_SCALE(group)                                                                         \
    SHARED_WORD(MATVEC_THREADS + (4 + ((group)&1)) * tokens * INPUT_UNITS + ((group) >> 1))

#ifndef FLIPS_AS_IT_MASKS
#define FLIPS_AS_IT_MASKS false
#endif

#ifndef HAS_DOT
DEVICE int dot_codes(uint a, uint b, int sum) {
    UNROLLED (i, 4)
        sum += signed_byte(a, i) * signed_byte(b, i);
    return sum;
}
#endif

/* Adding 1.5 * 2^23 leaves a small float's nearest integer in the low bits. */
DEVICE uint round_to_codes(float4 v, float inverse) {
    uint codes = 0U;
    UNROLLED (i, 4)
        codes |= (float_bits(pick_float(v, i) * inverse + 12582912.0F) & 255U) << 8 * i;
    return codes;
}

DEVICE float scale_for(uint largest) {
    return bits_float(largest) * (1.0F / 127.0F);
}

/* Its product with 1.5 * 2^23, which sums of codes may start from, is then exact. */
DEVICE uint spare_two_bits(float scale) {
    return float_bits(scale) & ~3U;
}

DEVICE float inverse_of_scale(float scale) {
    return scale > 1e-30F ? rough_inverse(scale) : 0.0F;
}

STRUCT(rounded_half) {
    uint4 codes;
    float sum;
};

DEVICE rounded_half round_half(float4 a, float4 b, float4 c, float4 d, float inverse) {
    rounded_half part;
    part.codes = make_uint4(round_to_codes(a, inverse), round_to_codes(b, inverse),
                            round_to_codes(c, inverse), round_to_codes(d, inverse));

    int sum = 0;
    UNROLLED (i, 4)
        sum = dot_codes(word_of(part.codes, i), 0x01010101U, sum);
    part.sum = FLOAT(sum);
    return part;
}

/* A thread takes half a group. Returns its share of each token's squares. */
DEVICE pass_floats quantize_input(context k, int first_token, int tokens) {
    pass_floats all_squares;
    UNROLLED (t, MOST_PASS_TOKENS)
        all_squares.of[t] = 0.0F;

    for (int start = 0; start < 4 * INPUT_UNITS * tokens; start += MATVEC_THREADS) {
        int number = start + THREAD;
        int own = 0;
        EACH_IN_PASS (t)
            own += t > 0 && number >= 4 * INPUT_UNITS * t ? 1 : 0;
        int part = number - 4 * INPUT_UNITS * own;
        place x = input_in_pass(k, first_token, own);
        bool inside = 16 * part < PRODUCT.columns;

        float4 values[4];
        float squares = 0.0F;
        uint largest = 0U;
        int first_four = inside ? 4 * part : 0;
        UNROLLED (i, 4)
            values[i] = load_aligned_four(BP_TYPE_F32, x, first_four + i);

        /* Every group rounds all of the input, so each instruction here counts. */
        if (PRODUCT.is_normed != 0) {
            four_fours weights = norm_weights(k, first_four, 1, first_four + 3);
            UNROLLED (i, 4) {
                squares = add_dot(squares, values[i], values[i]);
                values[i] = multiply_floats(values[i], weights.of[i]);
            }
            EACH_IN_PASS (t)
                all_squares.of[t] += t == own && inside ? squares : 0.0F;
        }

        UNROLLED (i, 4)
            largest = largest_size(largest, values[i]);
#ifdef HAS_SHUFFLES
        largest = max(largest, lane_xor(largest, 1));
#else
        UNROLLED (i, 4)
            largest = largest_size(largest, weighted_input(k, x, (first_four ^ 4) + i));
#endif

        float scale = inside ? scale_for(largest) : 0.0F;
        rounded_half rounded =
            round_half(values[0], values[1], values[2], values[3], inverse_of_scale(scale));
        if (part < 4 * INPUT_UNITS) {
            INPUT_CODES(number >> 1, part & 1) = rounded.codes;
            INPUT_SUM(number >> 1, part & 1) = float_bits(scale * rounded.sum);
            if ((part & 1) == 0)
                INPUT_SCALE(number >> 1) = float_bits(scale);
        }
    }
    GROUP_BARRIER();
    return all_squares;
}

STRUCT(input_group) {
    uint4 codes[2];
    float sums[2];
    float scale, unused;
};

DEVICE input_group quantized_group(context k, int tokens, int token, int group) {
    input_group x;
    group += 2 * INPUT_UNITS * token;
    UNROLLED (second, 2) {
        x.codes[second] = INPUT_CODES(group, second);
        x.sums[second] = bits_float(INPUT_SUM(group, second));
    }
    x.unused = 0.0F;
    x.scale = bits_float(INPUT_SCALE(group));
    return x;
}

/* A group's codes, a byte each; and its halves' scales, and then their minimums. */
STRUCT(coded_group) {
    uint4 codes[2];
    float4 factors;
};

/* Upper nibbles needn't be shifted down: with the top bit flipped, they are 16 * (code - 8). `side`
 * is the group's within its unit. */
DEVICE bool stays_up(uint type, int side) {
    return FLIPS_AS_IT_MASKS && type == BP_TYPE_Q4_K && side != 0;
}

DEVICE coded_group decode_group(uint type, weight_group bits, int side) {
    coded_group w;
    uint codes[8];
    UNROLLED (i, 8)
        codes[i] = stays_up(type, side)
                       ? (word_of(bits.quads[i / 4], i) ^ 0x80808080U) & 0xf0f0f0f0U
                       : group_codes(type, bits, i);

    w.codes[0] = make_uint4(codes[0], codes[1], codes[2], codes[3]);
    w.codes[1] = make_uint4(codes[4], codes[5], codes[6], codes[7]);
    w.factors = make_float4(group_scale(type, bits, 0), group_scale(type, bits, 1),
                            group_minimum(type, bits, 0), group_minimum(type, bits, 1));
    return w;
}

DEVICE int dot_quads(uint4 a, uint4 b, int sum) {
    return dot_codes(a.w, b.w, dot_codes(a.z, b.z, dot_codes(a.y, b.y, dot_codes(a.x, b.x, sum))));
}

DEVICE float dot_quantized(uint type, coded_group w, int side, input_group x, float result) {
    UNROLLED (part, scales_halves(type) ? 2 : 1) {
        int products = dot_quads(w.codes[part], x.codes[part], 0);
        float sum = x.sums[part];
        if (!scales_halves(type)) {
            products = dot_quads(w.codes[1], x.codes[1], products);
            sum += x.sums[1];
        }

        float centred = stays_up(type, side) ? x.scale * 0.0625F * FLOAT(products) + 8.0F * sum
                                             : x.scale * FLOAT(products);
        if (code_zero(type) != 0)
            centred -= FLOAT(code_zero(type)) * sum;

        result += pick_float(w.factors, part) * centred;
        if (has_minimum(type))
            result -= pick_float(w.factors, 2 + part) * sum;
    }
    return result;
}
