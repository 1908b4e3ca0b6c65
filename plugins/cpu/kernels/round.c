/* Rounds activations to 8 bits, in blocks of 32. */
#include "tile.h"

#define BLOCK_VECTORS (32 / LANES)
/* Each stage of a block waits on a sum across lanes, so several blocks take each stage together. */
#define BLOCKS_TOGETHER 8

/* Compared as integers, so that a NaN wins and reaches the result through the scale. */
INLINE float largest_size(const float *x) {
    vint largest = {0};
    UNROLLED (v, BLOCK_VECTORS) {
        vint size = (vint)load(x + v * LANES) & INT32_MAX;
        largest = (vint)choose(size > largest, (vfloat)size, (vfloat)largest);
    }
    return float_from_bits((uint32_t)max_int_lanes(largest));
}

/* The code for a block's largest value. Of a few, one happens to round the rest best, which takes
 * about a twelfth off the error. */
INLINE float best_reach(const float *x, float inverse_extreme) {
    float best = 127, least = INFINITY;
    UNROLLED (step, 4) {
        float reach = 127 - (float)step;
        vfloat squares = splat(0);
        UNROLLED (v, BLOCK_VECTORS) {
            vfloat scaled = load(x + v * LANES) * (reach * inverse_extreme);
            vfloat miss = scaled - (scaled + ROUNDING_MAGIC - ROUNDING_MAGIC);
            squares = fma_of(miss, miss, squares);
        }
        float error = sum_lanes(squares) * (1 / (reach * reach));
        best = error < least ? reach : best;
        least = MIN(error, least);
    }
    return best;
}

/* dot4's accumulator for minus `zero` times some codes, whose sums by lane are given. */
INLINE int32_t bias_for(uint32_t type, vint sums) {
    int32_t zero = zero_point(type), all = sum_int_lanes(sums);
    if (!NARROW_SUMS || multiplies_signed(type))
        return dot_start(type) - zero * all;
    /* The upper 16 bits take the last two codes of each four. */
    vint is_upper;
    UNROLLED (lane, LANES)
        is_upper[lane] = lane & 2 ? -1 : 0;
    int32_t upper = sum_int_lanes(sums & is_upper);
    return (int32_t)((uint32_t)(-zero * upper) << 16 | (uint16_t)(-zero * (all - upper)));
}

INLINE void round_block(uint32_t type, const float *x, float scale, float inverse,
                        activation_block *block) {
    vint halves[2] = {{0}};
    UNROLLED (v, BLOCK_VECTORS) {
        vfloat shifted = fma_of(load(x + v * LANES), splat(inverse), splat(ROUNDING_MAGIC));
        vint codes = (vint)((vuint)shifted << 16) >> 16;
        store_bytes(block->codes + v * LANES, codes);
        halves[2 * v / BLOCK_VECTORS] += codes;
    }
    block->scale = scale;
    block->scaled_sum = scale * (float)sum_int_lanes(halves[0] + halves[1]);
    if (type == BP_TYPE_Q2_K) {
        UNROLLED (half, 2)
            block->scaled_halves[half] = scale * (float)sum_int_lanes(halves[half]);
    } else if (scales_halves(type)) {
        UNROLLED (half, 2)
            block->bias[half] = bias_for(type, halves[half]);
    } else if (zero_point(type)) {
        block->bias[0] = bias_for(type, halves[0] + halves[1]);
    }
}

void LEVEL(quantize)(uint32_t weight_type, const float *x, int64_t count,
                     activation_block *blocks) {
    for (int64_t left = count / 32; left > 0; left -= BLOCKS_TOGETHER) {
        const int64_t together = MIN(left, BLOCKS_TOGETHER);
        float extremes[BLOCKS_TOGETHER], inverses[BLOCKS_TOGETHER], reaches[BLOCKS_TOGETHER];
        for (int64_t b = 0; b < together; b++) {
            extremes[b] = largest_size(x + 32 * b);
            inverses[b] = extremes[b] > 1e-30F && extremes[b] < INFINITY ? 1 / extremes[b] : 0;
        }
        for (int64_t b = 0; b < together; b++)
            reaches[b] = best_reach(x + 32 * b, inverses[b]);
        for (int64_t b = 0; b < together; b++, x += 32)
            round_block(weight_type, x, extremes[b] / reaches[b], reaches[b] * inverses[b],
                        blocks++);
    }
}

void LEVEL(widen)(activation_block *blocks, int64_t count) {
#if NARROW_SUMS
    char *wide = (char *)(blocks + count / 32);
    for (int64_t b = 0; b < count / 32; b++)
        UNROLLED (odd, 2)
            store(wide + b * WIDE_BLOCK_BYTES + odd * VECTOR_BYTES,
                  (vfloat)widen_codes(load_words(blocks[b].codes), odd));
#else
    (void)blocks;
    (void)count;
#endif
}
