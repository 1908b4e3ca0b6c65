/* The launches that norm a product's activations, and round them for its tiles. */

/* After the rows of f16 comes a float for each output row: the f16_row_scale of its input. */
DEVICE place row_scales(context k, int slot) {
    int rows = PRODUCT.tokens / PRODUCT.outputs_per_input;
    return after(slot_start(k, slot), times(rows, UINT(PRODUCT.columns) * 2U));
}

/* Writes this thread's share of the group's row, and returns the largest_size of that share. */
DEVICE uint write_halves(context k, place x, float factor) {
    place halves = after(slot_start(k, SLOT_RESULT), times(GROUP, UINT(PRODUCT.columns) * 2U));
    uint largest = 0U;
    PARTLY_UNROLLED
        EACH_THREAD (i, PRODUCT.columns / 4) {
            float4 v = scale_floats(weighted_input(k, x, i), factor);
            largest = largest_size(largest, v);
            store_pair(after(halves, times(i, 8U)),
                       make_uint2(pack_halves(v.x, v.y), pack_halves(v.z, v.w)));
        }
    return largest;
}

/* Makes the normed activations f16, for tensor cores. A group for each row. */
DEVICE void run_to_halves(context k) {
    wait_for_earlier_kernels();
    place x = after(slot_start(k, SLOT_X), times(GROUP, PRODUCT.x_stride));
    float factor = norm_factor(k, sum_squares(k, x));

    /* Few rows need a scale, so it is quicker to write those twice than to read all twice. */
    uint largest = fold_group(k, FOLD_MAX_BITS, write_halves(k, x, factor));
    float scale = f16_row_scale(largest);
    if (scale != 1.0F)
        write_halves(k, x, factor * invert_power_of_two(scale));

    EACH_THREAD (i, PRODUCT.outputs_per_input) {
        int token = GROUP * PRODUCT.outputs_per_input + i;
        store_float(after(row_scales(k, SLOT_RESULT), times(token, 4U)), scale);
    }
}

#define REACHES_TRIED 4

STRUCT(group_fours) {
    float4 of[8];
};

/* The sum of the squares of what rounding with this scale would lose, in units of the scale. */
DEVICE float rounding_error(group_fours values, float inverse) {
    float squares = 0.0F;
    UNROLLED (i, 32) {
        float scaled = pick_float(values.of[i / 4], i % 4) * inverse;
        float miss = scaled - FLOAT(INT(float_bits(scaled + 12582912.0F) - 0x4b400000U));
        squares += miss * miss;
    }
    return squares;
}

/* A group's reach is the code of its largest value. Of 127 and the next few below, one happens to
 * round the other values best, which takes about a twelfth off the error. */
DEVICE float best_scale(group_fours values, uint largest) {
    float best = scale_for(largest);
    float least_error = 32.0F;
    ROLLED
        for (int step = 0; step < REACHES_TRIED; step++) {
            float unit = rough_inverse(FLOAT(127 - step));
            float scale = bits_float(largest) * unit;
            float error = rounding_error(values, inverse_of_scale(scale)) * unit * unit;
            best = error < least_error ? scale : best;
            least_error = fminf(error, least_error);
        }
    return best;
}

/* Norms the activations, and rounds them to 8 bits. A group of activations becomes CODED_QUADS: its
 * codes, and then its scale and the scaled sums of its first half, its second, and both. */
DEVICE void run_to_codes(context k) {
    wait_for_earlier_kernels();
    place x = after(slot_start(k, SLOT_X), times(GROUP, PRODUCT.x_stride));
    int groups = PRODUCT.columns / 32;
    float factor = norm_factor(k, sum_squares(k, x));

    EACH_THREAD (group, groups) {
        place coded =
            after(slot_start(k, SLOT_RESULT), times(GROUP * groups + group, 16U * CODED_QUADS));
        group_fours values;
        uint largest = 0U;
        UNROLLED (second, 2) {
            int first = 8 * group + 4 * second;
            four_fours weights = norm_weights(k, first, 1, first + 3);
            UNROLLED (i, 4) {
                values.of[4 * second + i] =
                    multiply_floats(load_aligned_four(BP_TYPE_F32, x, first + i), weights.of[i]);
                largest = largest_size(largest, values.of[4 * second + i]);
            }
        }

        float scale = best_scale(values, largest);
        float inverse = inverse_of_scale(scale);
        float sums[2];
        UNROLLED (second, 2) {
            rounded_half part =
                round_half(values.of[4 * second], values.of[4 * second + 1],
                           values.of[4 * second + 2], values.of[4 * second + 3], inverse);
            store_pair(after(coded, 16 * second), make_uint2(part.codes.x, part.codes.y));
            store_pair(after(coded, 16 * second + 8), make_uint2(part.codes.z, part.codes.w));
            sums[second] = scale * factor * part.sum;
        }

        store_pair(after(coded, 32),
                   make_uint2(spare_two_bits(scale * factor), float_bits(sums[0])));
        store_pair(after(coded, 40),
                   make_uint2(float_bits(sums[1]), float_bits(sums[0] + sums[1])));
    }
}
