/* Rounds activations to 8 bits, in blocks of 32. Scales and sums stay f32, so that activations of
 * any size are safe. */
#include "dots.h"

#define BLOCK_VECTORS (GROUP_VALUES / LANES)
/* Each stage of a block waits on a sum across lanes, so several blocks take each stage together. */
#define BLOCKS_TOGETHER 8
#define REACHES_TRIED 4

/* Compared as integers, so that a NaN wins and reaches the result through the scale. */
INLINE float largest_size(const float *x) {
    vint largest = {0};
    UNROLLED (v, BLOCK_VECTORS) {
        vint size = (vint)load(x + v * LANES) & INT32_MAX;
        largest = (vint)choose(size > largest, (vfloat)size, (vfloat)largest);
    }
    return float_from_bits((uint32_t)max_int_lanes(largest));
}

/* A block's reach is the code of its largest value. Of 127 and the next few below, one happens to
 * round the other values best, which takes about a twelfth off the error. */
INLINE float best_reach(const float *x, float inverse_largest) {
    float best = 127, least_error = INFINITY;
    UNROLLED (step, REACHES_TRIED) {
        float reach = 127 - (float)step;
        vfloat squares = splat(0);
        UNROLLED (v, BLOCK_VECTORS) {
            vfloat scaled = load(x + v * LANES) * (reach * inverse_largest);
            vfloat miss = scaled - (scaled + ROUNDING_MAGIC - ROUNDING_MAGIC);
            squares = fma_of(miss, miss, squares);
        }

        float error = sum_lanes(squares) * (1 / (reach * reach));
        best = error < least_error ? reach : best;
        least_error = MIN(error, least_error);
    }
    return best;
}

/* dot4's starting value for some codes, whose sums by lane are given. */
INLINE int32_t bias_for(const block_extras *extras, vint sums) {
    int32_t zero = extras->zero_point, all = sum_int_lanes(sums);
    if (!NARROW_SUMS || !extras->is_narrow)
        return extras->dot_start - zero * all;

    /* The upper 16 bits take the last two codes of each four. */
    vint is_upper;
    UNROLLED (lane, LANES)
        is_upper[lane] = lane & 2 ? -1 : 0;
    int32_t upper = sum_int_lanes(sums & is_upper);
    return (int32_t)((uint32_t)(-zero * upper) << 16 | (uint16_t)(-zero * (all - upper)));
}

INLINE void round_block(const block_extras *extras, const float *x, float scale, float inverse,
                        activation_block *block) {
    vint half_sums[2] = {{0}};
    UNROLLED (v, BLOCK_VECTORS) {
        vfloat shifted = fma_of(load(x + v * LANES), splat(inverse), splat(ROUNDING_MAGIC));
        vint codes = (vint)((vuint)shifted << 16) >> 16;
        store_bytes(block->codes + v * LANES, codes);
        half_sums[2 * v / BLOCK_VECTORS] += codes;
    }

    vint sums = half_sums[0] + half_sums[1];
    block->scale = scale;
    block->scaled_sum = scale * (float)sum_int_lanes(sums);

    switch (extras->kind) {
    case NO_EXTRAS: break;
    case ONE_BIAS: block->bias[0] = bias_for(extras, sums); break;
    case BIAS_FOR_EACH_HALF:
        UNROLLED (half, 2)
            block->bias[half] = bias_for(extras, half_sums[half]);
        break;
    case SCALED_HALVES:
        UNROLLED (half, 2)
            block->scaled_halves[half] = scale * (float)sum_int_lanes(half_sums[half]);
        break;
    }
}

void LEVEL(round_activations)(const block_extras *extras, const float *x, int64_t count,
                              activation_block *blocks) {
    for (int64_t left = count / GROUP_VALUES; left > 0; left -= BLOCKS_TOGETHER) {
        const int64_t together = MIN(left, BLOCKS_TOGETHER);
        float largest[BLOCKS_TOGETHER], inverses[BLOCKS_TOGETHER], reaches[BLOCKS_TOGETHER];
        for (int64_t b = 0; b < together; b++) {
            largest[b] = largest_size(x + GROUP_VALUES * b);
            bool has_inverse = largest[b] > 1e-30F && largest[b] < INFINITY;
            inverses[b] = has_inverse ? 1 / largest[b] : 0;
        }

        for (int64_t b = 0; b < together; b++)
            reaches[b] = best_reach(x + GROUP_VALUES * b, inverses[b]);

        for (int64_t b = 0; b < together; b++) {
            round_block(extras, x, largest[b] / reaches[b], reaches[b] * inverses[b], blocks);
            x += GROUP_VALUES;
            blocks++;
        }
    }
}

void LEVEL(widen_activations)(activation_block *blocks, int64_t count) {
#if NARROW_SUMS
    const int64_t block_count = count / GROUP_VALUES;
    char *wide = (char *)(blocks + block_count);
    for (int64_t b = 0; b < block_count; b++) {
        UNROLLED (odd, 2) {
            vuint codes = widen_codes(load_words(blocks[b].codes), odd);
            store(wide + b * WIDE_BLOCK_BYTES + odd * VECTOR_BYTES, (vfloat)codes);
        }
    }
#else
    /* No type unpacks wide at this level. */
    (void)blocks;
    (void)count;
#endif
}
