/* Rounds a product's activations to 8 bits for few_tokens.cuh. A row is cut into chunks of eight
 * groups, each laid out as the lanes that multiply it want it:
 *
 *   codes   for each two groups, a quad for each of four lanes: words i and 4 + i of both groups
 *   scales  a float for each group
 *   sums    of each group's rounded values, in the order 0, 4, 1, 5 and so on
 *
 * Each of those parts lies beside the same part of seven other rows, so that a warp's load for
 * eight tokens touches few lines.
 *
 * The norm's factor is left for the product to apply, so that no group here waits for another. For
 * that, the rows are followed by the sum of the squares of each group's stretch. */

struct coded_place {
    place start;
    int row; /* among the eight */

    __device__ place codes(int two_groups, int lane) const {
        return start + (two_groups * CODED_ROWS + row) * 64 + 16 * lane;
    }
    __device__ place scales() const {
        return start + CODED_ROWS * CODED_COLUMNS + 32 * row;
    }
    __device__ place sums() const {
        return scales() + 32 * CODED_ROWS;
    }
};

DEVICE coded_place locate_coded(context k, int slot, uint row, int chunk) {
    const int block = row / CODED_ROWS * k.few_tokens.chunks + chunk;
    return {slot_start(k, slot) + times(block, CODED_ROWS * CODED_BYTES), INT(row % CODED_ROWS)};
}

DEVICE float *coded_squares(context k, int slot, int row) {
    return (float *)locate_coded(k, slot, k.few_tokens.coded_rows, 0).start +
           row * k.few_tokens.stretches;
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

    const float scale = bits_float(spare_two_bits(scale_for(largest)));
    const uint2 codes = {round_to_codes(values[0], inverse_of_scale(scale)),
                         round_to_codes(values[1], inverse_of_scale(scale))};
    const int own_sum = dot_codes(codes.x, 0x01010101U, dot_codes(codes.y, 0x01010101U, 0));
    const float sum = fold_lanes<1, 2>(FOLD_SUM, FLOAT(own_sum));

    const coded_place target = locate_coded(k, SLOT_RESULT, row, chunk);
    if (is_within)
        store_pair(target.codes(group / 2, column) + group % 2 * 8, codes);
    if (is_within && column == 0) {
        store_float(target.scales() + 4 * group, scale);
        store_float(target.sums() + group % 4 * 8 + group / 4 * 4, scale * sum);
    }

    if (!PRODUCT.is_normed)
        return;
    const float squares =
        sum_group(k, is_within ? add_dot(add_dot(0, raw[0], raw[0]), raw[1], raw[1]) : 0);
    if (THREAD == 0)
        coded_squares(k, SLOT_RESULT, row)[stretch] = squares;
}
