/* Before a group of stream.cuh multiplies quantized weights, it puts a token's activations at the
 * start of its shared memory: as codes for integer weights, and as f16 for FP8. */

/* The codes lie as in rounded.h, and their scales follow. */
DEVICE uint4 *rounded_codes(context k, int group, int second) {
    return shared_memory + INPUT_INDEX(1, group, second);
}
DEVICE float *rounded_scale(context k, int group) {
    return (float *)(shared_memory + 4 * INPUT_UNITS) + group;
}

/* Each unit of 64 has its own f16_row_scale. Odd and even quads lie apart, against conflicts of
 * banks. */
DEVICE uint4 *narrowed_halves(context k, int eighth) {
    return shared_memory + eighth % 2 * 4 * INPUT_UNITS + eighth / 2;
}
DEVICE float *narrowed_scale(context k, int unit) {
    return (float *)(shared_memory + 8 * INPUT_UNITS) + unit;
}

/* These two take a lane's eight values, and the largest_size of those. The whole warp calls them.
 */
DEVICE void keep_as_codes(context k, int eighth, const float4 (&values)[2], uint largest) {
    UNROLLED (level, 2)
        largest = max(largest, lane_xor(largest, 1 << level));
    const float scale = scale_for(largest), inverse = inverse_of_scale(scale);
    if (eighth < 8 * INPUT_UNITS) {
        ((uint2 *)rounded_codes(k, eighth / 4, eighth / 2 % 2))[eighth % 2] = {
            round_to_codes(values[0], inverse), round_to_codes(values[1], inverse)};
        *rounded_scale(k, eighth / 4) = scale;
    }
}

/* In the order of fp8_halves. */
DEVICE void keep_as_halves(context k, int eighth, const float4 (&values)[2], uint largest) {
    UNROLLED (level, 3)
        largest = max(largest, lane_xor(largest, 1 << level));
    const float scale = f16_row_scale(largest);
    const float4 near = scale_floats(values[0], invert_power_of_two(scale));
    const float4 far = scale_floats(values[1], invert_power_of_two(scale));
    if (eighth < 8 * INPUT_UNITS) {
        *narrowed_halves(k, eighth) = {pack_halves(near.x, near.z), pack_halves(near.y, near.w),
                                       pack_halves(far.x, far.z), pack_halves(far.y, far.w)};
        *narrowed_scale(k, eighth / 8) = scale;
    }
}

/* The loads of several turns are under way together. Returns this thread's share of the squares. */
template <int set, int turns, bool is_weighted> DEVICE float round_input(context k, place x) {
    float squares = 0;
    for (int start = 0; start < 8 * INPUT_UNITS; start += turns * STREAM_THREADS) {
        float4 values[turns][2], weights[2];
        UNROLLED (turn, turns)
            UNROLLED (i, 2) {
                int four = 2 * (start + turn * STREAM_THREADS + THREAD) + i;
                bool inside = 4 * four < PRODUCT.columns;
                values[turn][i] = inside ? ((const float4 *)x)[four] : float4{};
                if (is_weighted)
                    weights[i] = ((const float4 *)slot_start(k, SLOT_NORM))[inside ? four : 0];
            }

        UNROLLED (turn, turns) {
            const int eighth = start + turn * STREAM_THREADS + THREAD;
            if (eighth - lane_id() >= 8 * INPUT_UNITS)
                break;
            uint largest = 0;
            UNROLLED (i, 2) {
                float4 &v = values[turn][i];
                squares = add_dot(squares, v, v);
                if (is_weighted)
                    v = multiply_floats(v, weights[i]);
                largest = largest_size(largest, v);
            }

            if (set == FP8_TYPES)
                keep_as_halves(k, eighth, values[turn], largest);
            else
                keep_as_codes(k, eighth, values[turn], largest);
        }
    }
    return squares;
}
