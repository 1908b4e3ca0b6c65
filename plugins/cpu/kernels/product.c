/* A strip of weights times a few tokens, all held in registers. One body serves prompts and
 * generation, and every format: a format only says how to get a group's codes and scales. */
#include "tile.h"

#define MOST_BLOCK_WORDS 52

INLINE int code_bits(uint32_t type) {
    return type == BP_TYPE_Q8_0 ? 8 : type == BP_TYPE_Q6_K ? 6 : type == BP_TYPE_Q5_K ? 5 : 4;
}

INLINE bool has_minimum(uint32_t type) {
    return type == BP_TYPE_Q4_K || type == BP_TYPE_Q5_K;
}

INLINE int32_t zero_point(uint32_t type) {
    return (type == BP_TYPE_Q4_0) * 8 + (type == BP_TYPE_Q6_K) * 32 +
           (type == BP_TYPE_Q8_0) * Q8_ZERO_POINT;
}

/* Word `index` of each row's block. */
INLINE vuint word(const char *block, int64_t index) {
    return load_words(block + index * VECTOR_BYTES);
}

/* Four codes of each row: columns 4 * step onward, of a block's group of 32. */
INLINE vuint codes_of(uint32_t type, const char *block, int group, int step) {
    switch (type) {
    case BP_TYPE_Q4_0: return word(block, step & 3) >> (step & 4) & 0x0f0f0f0f;
    case BP_TYPE_Q4_K:
        return word(block, 4 + 8 * (group >> 1) + step) >> 4 * (group & 1) & 0x0f0f0f0f;
    case BP_TYPE_Q5_K:
        return (word(block, 12 + 8 * (group >> 1) + step) >> 4 * (group & 1) & 0x0f0f0f0f) |
               (word(block, 4 + step) >> group << 4 & 0x10101010);
    case BP_TYPE_Q6_K:
        return (word(block, 16 * (group >> 2) + 8 * (group & 1) + step) >> 2 * (group & 2) &
                0x0f0f0f0f) |
               (word(block, 32 + 8 * (group >> 2) + step) >> 2 * (group & 3) << 4 & 0x30303030);
    default: return word(block, step);
    }
}

/* Each group's scale and then each group's negated minimum; for Q6_K, the scale of each half. */
INLINE void decode_scales(uint32_t type, const char *block, const char *lone_scale,
                          vfloat factors[16]) {
    if (has_minimum(type)) {
        vfloat unit[2] = {low_f16(word(block, 0)), -low_f16(word(block, 0) >> 16)};
        UNROLLED (which, 2) {
            vuint first = word(block, 1 + which), early = first & 0x3f3f3f3f;
            vuint late =
                (word(block, 3) >> (int)(4 * which) & 0x0f0f0f0f) | (first >> 2 & 0x30303030);
            UNROLLED (group, 8)
                factors[8 * which + group] =
                    unit[which] *
                    to_float((vint)((group < 4 ? early : late) >> (int)(8 * (group & 3)) & 0xff));
        }
    } else if (type == BP_TYPE_Q6_K) {
        vfloat unit = load_f16(lone_scale);
        UNROLLED (i, 16)
            factors[i] =
                unit * to_float((vint)(word(block, 48 + i / 4) << (int)(24 - 8 * (i & 3))) >> 24);
    } else {
        factors[0] = load_f16(lone_scale);
    }
}

/* Adds one group of 32 columns. `x` is where that group lies in each token's activations. */
INLINE void add_group(uint32_t type, int tokens, const char *const blocks[STRIP_PANELS],
                      vfloat factors[][16], int group, const activation_block *const x[],
                      int64_t at, vfloat sums[][STRIP_PANELS]) {
    const int bits = code_bits(type), halves = type == BP_TYPE_Q6_K ? 2 : 1;
    UNROLLED (half, halves) {
        vint dots[TILE_TOKENS][STRIP_PANELS];
        EACH_TOKEN (t)
            EACH_PANEL (p)
                dots[t][p] = dot4_start(bits, zero_point(type) ? x[t][at].bias[half] : 0);
        UNROLLED (i, 8 / halves) {
            int step = (int)(4 * half + i);
            vuint codes[STRIP_PANELS];
            EACH_PANEL (p)
                codes[p] = codes_of(type, blocks[p], group, step);
            EACH_TOKEN (t) {
                vint activations = splat_int(((const unaligned_word *)x[t][at].codes)[step]);
                EACH_PANEL (p)
                    dots[t][p] = dot4(bits, dots[t][p], codes[p], activations);
            }
        }
        EACH_TOKEN (t)
            EACH_PANEL (p) {
                vint dot = dot4_end(bits, dots[t][p], zero_point(type) ? x[t][at].bias[half] : 0);
                sums[t][p] = fma_of(to_float(dot),
                                    factors[p][halves * group + half] * x[t][at].scale, sums[t][p]);
                if (has_minimum(type))
                    sums[t][p] =
                        fma_of(factors[p][8 + group], splat(x[t][at].scaled_sum), sums[t][p]);
            }
    }
}

/* With `in_rows`, each block is interleaved just before its use. That costs less than memory takes
 * to deliver it, so generation can run from a mapped file with no packed copy. */
INLINE void block_product(const product_tile *tile, int tokens, uint32_t type, bool in_rows) {
    const int groups = (int)bp_block_values(type) / 32;
    const int64_t block_size = bp_block_bytes(type) / 4 * VECTOR_BYTES,
                  block_count = tile->columns / bp_block_values(type);
    const int64_t panel_size = panel_bytes(type, tile->columns, LANES);
    /* A block's bytes of prefetching are shared out between interleaving and the groups. */
    const int64_t strip_block = (int64_t)bp_block_bytes(type) * STRIP_PANELS * LANES;
    const int64_t early = in_rows ? block_size : 0, share = (strip_block - early) / groups;
    const activation_block *x[TILE_TOKENS];
    vfloat sums[TILE_TOKENS][STRIP_PANELS];
    EACH_TOKEN (t)
        x[t] = tile->x[t];
    EACH_TOKEN (t)
        EACH_PANEL (p)
            sums[t][p] = splat(0);
    for (int64_t b = 0; b < block_count; b++) {
        const char *blocks[STRIP_PANELS];
        vfloat factors[STRIP_PANELS][16], staged[STRIP_PANELS][MOST_BLOCK_WORDS + 1];
        int64_t scale_at = block_count * block_size + b * (VECTOR_BYTES / 2);
        EACH_PANEL (p) {
            const char *panel = tile->strip + p * panel_size;
            char *staged_scale = (char *)&staged[p][MOST_BLOCK_WORDS];
            if (in_rows)
                interleave_block(
                    type, tile->strip + p * tile->row_stride * LANES + b * bp_block_bytes(type),
                    tile->row_stride, (char *)staged[p], staged_scale, tile,
                    b * strip_block + p * early / 2);
            blocks[p] = in_rows ? (const char *)staged[p] : panel + b * block_size;
            decode_scales(type, blocks[p], in_rows ? staged_scale : panel + scale_at, factors[p]);
        }
        /* One token is bound by decoding, which constant shifts make cheaper. More tokens would
         * outgrow the instruction cache. */
        if (tokens == 1) {
            UNROLLED (group, groups) {
                prefetch_next(tile, b * strip_block + early + group * share, share);
                add_group(type, tokens, blocks, factors, (int)group, x, b * groups + group, sums);
            }
            continue;
        }
        ROLLED (group, groups) {
            prefetch_next(tile, b * strip_block + early + group * share, share);
            add_group(type, tokens, blocks, factors, (int)group, x, b * groups + group, sums);
        }
    }
    store_tile(tile, tokens, sums);
}

/* Floats that are still rows need no interleaving: a row's sum crosses lanes only once. */
INLINE void float_rows_product(const product_tile *tile, int tokens, uint32_t type) {
    const int64_t size = bp_block_bytes(type), whole = tile->columns / LANES * LANES;
    for (int64_t r = 0; r < LANES; r++) {
        const char *rows[STRIP_PANELS];
        vfloat sums[TILE_TOKENS][STRIP_PANELS];
        EACH_PANEL (p)
            rows[p] = tile->strip + (r + p * LANES) * tile->row_stride;
        EACH_TOKEN (t)
            EACH_PANEL (p)
                sums[t][p] = splat(0);
        for (int64_t i = 0; i < whole; i += LANES) {
            prefetch_next(tile, (r * tile->columns + i) * size * STRIP_PANELS,
                          size * LANES * STRIP_PANELS);
            EACH_PANEL (p) {
                const char *at = rows[p] + i * size;
                vfloat weights = type == BP_TYPE_F32   ? load(at)
                                 : type == BP_TYPE_F16 ? load_f16(at)
                                                       : load_bf16(at);
                EACH_TOKEN (t)
                    sums[t][p] = fma_of(weights, load((const float *)tile->x[t] + i), sums[t][p]);
            }
        }
        EACH_TOKEN (t)
            EACH_PANEL (p)
                tile->y[t][r + p * LANES] = sum_lanes(sums[t][p]);
        for (int64_t i = whole; i < tile->columns; i++)
            for (int64_t p = 0; p < STRIP_PANELS; p++)
                for (int t = 0; t < tokens; t++)
                    tile->y[t][r + p * LANES] += decode_value(type, (const uint8_t *)rows[p], i) *
                                                 ((const float *)tile->x[t])[i];
    }
}

/* Column `column` (0 or 1) of a pair of them. */
INLINE vfloat float_weights(uint32_t type, const char *pair, int64_t column) {
    if (type == BP_TYPE_F32)
        return load(pair + column * VECTOR_BYTES);
    if (type == BP_TYPE_F16)
        return load_f16(pair + column * VECTOR_BYTES / 2);
    return (vfloat)(column ? load_words(pair) & 0xffff0000 : load_words(pair) << 16);
}

INLINE void float_product(const product_tile *tile, int tokens, uint32_t type, bool in_rows) {
    if (in_rows) {
        float_rows_product(tile, tokens, type);
        return;
    }
    const int64_t pair_size = bp_block_bytes(type) * VECTOR_BYTES / 2,
                  panel_size = panel_bytes(type, tile->columns, LANES);
    /* Few tokens need a second set of sums to hide the latency of each multiply-add. */
    const int sets = tokens <= 2 ? 2 : 1;
    const float *x[TILE_TOKENS];
    vfloat sums[2][TILE_TOKENS][STRIP_PANELS];
    EACH_TOKEN (t)
        x[t] = tile->x[t];
    EACH_TOKEN (t)
        EACH_PANEL (p)
            sums[0][t][p] = sums[1][t][p] = splat(0);
    int64_t pairs = tile->columns / 2;
    for (int64_t i = 0; i < pairs; i++) {
        prefetch_next(tile, i * pair_size * STRIP_PANELS, pair_size * STRIP_PANELS);
        UNROLLED (column, 2) {
            vfloat weights[STRIP_PANELS];
            EACH_PANEL (p)
                weights[p] =
                    float_weights(type, tile->strip + p * panel_size + i * pair_size, column);
            EACH_TOKEN (t)
                EACH_PANEL (p)
                    sums[column % sets][t][p] =
                        fma_of(weights[p], splat(x[t][2 * i + column]), sums[column % sets][t][p]);
        }
    }
    if (tile->columns % 2)
        EACH_TOKEN (t)
            EACH_PANEL (p)
                sums[0][t][p] +=
                    float_weights(type, tile->strip + p * panel_size + pairs * pair_size, 0) *
                    x[t][2 * pairs];
    if (sets == 2)
        EACH_TOKEN (t)
            EACH_PANEL (p)
                sums[0][t][p] += sums[1][t][p];
    store_tile(tile, tokens, sums[0]);
}

#define PRODUCT(name, body, type)                                                                  \
    static void name(const product_tile *tile) {                                                   \
        if (tile->row_stride) {                                                                    \
            FOR_TILE_TOKENS(body, type, true)                                                      \
        } else {                                                                                   \
            FOR_TILE_TOKENS(body, type, false)                                                     \
        }                                                                                          \
    }
PRODUCT(product_f32, float_product, BP_TYPE_F32)
PRODUCT(product_f16, float_product, BP_TYPE_F16)
PRODUCT(product_bf16, float_product, BP_TYPE_BF16)
PRODUCT(product_q4_0, block_product, BP_TYPE_Q4_0)
PRODUCT(product_q8_0, block_product, BP_TYPE_Q8_0)
PRODUCT(product_q4_k, block_product, BP_TYPE_Q4_K)
PRODUCT(product_q5_k, block_product, BP_TYPE_Q5_K)
PRODUCT(product_q6_k, block_product, BP_TYPE_Q6_K)

product_kernel *LEVEL(product_for)(uint32_t weight_type) {
    switch (weight_type) {
    case BP_TYPE_F32: return product_f32;
    case BP_TYPE_F16: return product_f16;
    case BP_TYPE_BF16: return product_bf16;
    case BP_TYPE_Q4_0: return product_q4_0;
    case BP_TYPE_Q8_0: return product_q8_0;
    case BP_TYPE_Q4_K: return product_q4_k;
    case BP_TYPE_Q5_K: return product_q5_k;
    case BP_TYPE_Q6_K: return product_q6_k;
    default: return NULL;
    }
}

void LEVEL(quantize)(uint32_t weight_type, const float *x, int64_t count,
                     activation_block *blocks) {
    enum { VECTORS = 32 / LANES };
    for (activation_block *block = blocks; block < blocks + count / 32; block++, x += 32) {
        /* Compared as integers, so that a NaN wins and reaches the result through the scale. */
        vint largest = {0}, halves[2] = {{0}};
        UNROLLED (v, VECTORS) {
            vint size = (vint)load(x + v * LANES) & INT32_MAX;
            largest = (vint)choose(size > largest, (vfloat)size, (vfloat)largest);
        }
        float extreme = float_from_bits((uint32_t)max_int_lanes(largest));
        bool usable = extreme > 1e-30F && extreme < INFINITY;
        vfloat inverse = splat(usable ? 127 / extreme : 0);
        UNROLLED (v, VECTORS) {
            vint codes =
                (vint)((vuint)fma_of(load(x + v * LANES), inverse, splat(ROUNDING_MAGIC)) << 16) >>
                16;
            store_bytes(block->codes + v * LANES, codes);
            halves[2 * v / VECTORS] += codes;
        }
        int32_t sum = sum_int_lanes(halves[0] + halves[1]);
        int32_t second = weight_type == BP_TYPE_Q6_K ? sum_int_lanes(halves[1]) : 0;
        block->scale = extreme * (1.0F / 127);
        block->scaled_sum = block->scale * (float)sum;
        block->bias[0] = -zero_point(weight_type) * (sum - second);
        block->bias[1] = -zero_point(weight_type) * second;
    }
}
