/* Rounds a product's activations to 8 bits for few_tokens.cuh. A row is cut into chunks of eight
 * groups, each laid out as the lanes that multiply it want it:
 *
 *   codes   for each two groups, a quad for each of four lanes: words i and 4 + i of both groups
 *   scales  a float for each group
 *   sums    of each group's rounded values, in the order 0, 4, 1, 5 and so on
 *
 * The norm's factor is left for the product to apply, so that no group here waits for another. For
 * that, the rows are followed by the sum of the squares of each group's stretch. */

constexpr int CODED_SCALES = CODED_COLUMNS, CODED_SUMS = CODED_SCALES + 32;

DEVICE place coded_row(context k, int slot, int row) {
    return slot_start(k, slot) + times(row * k.few_tokens.chunks, CODED_BYTES);
}

DEVICE float *coded_squares(context k, int slot, int row) {
    const int rows = PRODUCT.tokens / PRODUCT.outputs_per_input;
    return (float *)coded_row(k, slot, rows) + row * k.few_tokens.stretches;
}

/* Four lanes round a group, and a warp a chunk. */
KERNEL(to_coded_rows, CODED_THREADS, 1) {
    const int row = GROUP / k.few_tokens.stretches, stretch = GROUP % k.few_tokens.stretches;
    const int chunk = stretch * (CODED_THREADS / TEAM) + THREAD / TEAM;
    const int group = lane_id() / 4, column = lane_id() % 4;
    const bool is_within = chunk < k.few_tokens.chunks;
    const int four = (is_within ? chunk : 0) * (CODED_COLUMNS / 4) + 8 * group + column;
    if (PRODUCT.has_norm_weight)
        prefetch_line(slot_start(k, SLOT_NORM) + 16 * four);
    wait_for_earlier_kernels();

    const float4 *x = (const float4 *)(slot_start(k, SLOT_X) + times(row, PRODUCT.x_stride));
    const float4 raw[2] = {x[four], x[four + 4]};
    const float4 values[2] = {weigh_input(k, raw[0], four), weigh_input(k, raw[1], four + 4)};

    uint largest = largest_size(largest_size(0, values[0]), values[1]);
    largest = float_bits(fold_lanes<1, 2>(FOLD_MAX_BITS, bits_float(largest)));

    /* With two bits to spare, its product with WHOLE_FLOAT is exact. */
    const float scale = bits_float(float_bits(scale_for(largest)) & ~3U);
    const uint2 codes = {round_to_codes(values[0], inverse_of_scale(scale)),
                         round_to_codes(values[1], inverse_of_scale(scale))};
    const int own_sum = dot_codes(codes.x, 0x01010101U, dot_codes(codes.y, 0x01010101U, 0));
    const float sum = fold_lanes<1, 2>(FOLD_SUM, FLOAT(own_sum));

    const place target = coded_row(k, SLOT_RESULT, row) + chunk * CODED_BYTES;
    if (is_within)
        store_pair(target + group / 2 * 64 + 16 * column + group % 2 * 8, codes);
    if (is_within && column == 0) {
        store_float(target + CODED_SCALES + 4 * group, scale);
        store_float(target + CODED_SUMS + group % 4 * 8 + group / 4 * 4, scale * sum);
    }

    if (!PRODUCT.is_normed)
        return;
    const float squares =
        sum_group(k, is_within ? add_dot(add_dot(0, raw[0], raw[0]), raw[1], raw[1]) : 0);
    if (THREAD == 0)
        coded_squares(k, SLOT_RESULT, row)[stretch] = squares;
}
