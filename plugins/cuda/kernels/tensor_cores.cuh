/* What the tiled kernels share, over the instructions of ptx.cuh. */

DEVICE int lane_id() {
    return THREAD % TEAM;
}

/* Over 2^levels lanes that lie `step` apart: those that hold one row of a tile, or one column. */
template <int step, int levels> DEVICE float fold_lanes(int how, float value) {
    UNROLLED (level, levels)
        value =
            bits_float(combine(how, float_bits(value), lane_xor(float_bits(value), step << level)));
    return value;
}

/* Brings a query that four neighbouring lanes hold into f16's range. Returns its f16_row_scale. */
template <int count> DEVICE float scale_query(float4 (&values)[count]) {
    uint largest = 0;
    UNROLLED (i, count)
        largest = largest_size(largest, values[i]);
    largest = float_bits(fold_lanes<1, 2>(FOLD_MAX_BITS, bits_float(largest)));

    const float scale = f16_row_scale(largest);
    UNROLLED (i, count)
        values[i] = scale_floats(values[i], invert_power_of_two(scale));
    return scale;
}

/* Adds step `k` of some blocks of 16 rows times the rows of a tile, whose 16-byte pieces
 * chunk(row, i) finds. Each block has an equal stretch of the sums. */
template <int tiles, int blocks, typename Chunk>
DEVICE void multiply_by_rows(float (&sums)[tiles][4], const uint4 (&a)[blocks], int k,
                             Chunk chunk) {
    UNROLLED (pair, tiles / blocks / 2) {
        uint4 b = load_tiles(
            chunk(16 * pair + lane_id() % 8 + lane_id() / 16 * 8, 2 * k + lane_id() / 8 % 2));
        UNROLLED (block, blocks) {
            multiply_tiles(sums[block * tiles / blocks + 2 * pair], a[block], b.x, b.y);
            multiply_tiles(sums[block * tiles / blocks + 2 * pair + 1], a[block], b.z, b.w);
        }
    }
}

#if __CUDA_ARCH__ >= 800
/* Sums of codes start as its bits, and are then floats that are this much too large. That spares
 * converting them. */
constexpr float WHOLE_FLOAT = 12582912.0F;

/* Four codes as signed bytes, with their zero taken off. */
DEVICE uint centre_codes(uint type, uint codes) {
    if (!code_zero(type))
        return codes;
    return (codes + (0x80 - code_zero(type)) * 0x01010101U) ^ 0x80808080U;
}
#endif
