/* A strip of weights times a few tokens, all held in registers. One body serves prompts and
 * generation, and every format: a format only says how to get a group's codes and scales. */
#include "tile.h"

#define code_word vuint
#define code_real vfloat
#define signed_real(bits) to_float((vint)(bits))
#define top_byte_real(bits) to_float((vint)(bits) >> 24)
#define half_real(bits) low_f16(bits)
#define bits_real(bits) ((vfloat)(bits))
#define HAS_TABLE_LOOKUP 1

/* One shift, where the compiler knows which way. */
INLINE vuint move_bits(vuint bits, int from, int to) {
    if (!__builtin_constant_p(from))
        return bits >> from << to;
    return from > to ? bits >> (from - to) : bits << (to - from);
}

#include "plugins/common/kernels/codes.h"

#define MOST_BLOCK_WORDS 52

/* The word at a byte position of each row's block. */
INLINE vuint word_at(uint32_t type, const char *block, int64_t position) {
    return load_words(block + ((position - words_position(type)) >> 2) * VECTOR_BYTES);
}

INLINE block_header header_of(uint32_t type, const char *block) {
    block_header header;
    UNROLLED (i, 4) {
        header.tail[i] = 4 * i + 4 <= tail_bytes(type) && !words_position(type)
                             ? word_at(type, block, tail_position(type) + 4 * i)
                             : (vuint){0};
        header.scales[i] = has_scale_quad(type)
                               ? word_at(type, block, scale_quad_position(type) + 4 * i)
                               : (vuint){0};
    }
    if (type == BP_TYPE_Q5_0) {
        header.tail[0] = load_words(block) << 16;
        header.tail[1] = load_words(block) >> 16;
    }
    return header;
}

/* Four codes of each row: columns 4 * step onward, of a block's group of 32. */
INLINE vuint step_codes(uint32_t type, const char *block, int group, int step) {
    const char *low = block + low_position(type, group) / 4 * VECTOR_BYTES,
               *high = block + high_position(type, group) / 4 * VECTOR_BYTES;
    vuint codes =
        codes_of(type, header_of(type, block), group, step,
                 word_at(type, low, payload_position(type) + 4 * (step % low_words(type))),
                 has_high_words(type) ? word_at(type, high, 4 * step) : (vuint){0});
    if (type == BP_TYPE_MXFP4 && !multiplies_signed(type))
        return (vuint)((vcodes)codes + MXFP4_REACH);
    return codes;
}

/* Of each group of a block, or of each half. */
typedef struct {
    vfloat scales[16], offsets[16];
} block_factors;

INLINE void decode_scales(uint32_t type, const char *block, const char *lone_scale,
                          block_factors *factors) {
    const int halves = scales_halves(type) ? 2 : 1;
    block_header header = header_of(type, block);
    if (lone_bytes(type) == 1)
        header.tail[0] = load_bytes(lone_scale);
    vfloat unit = lone_bytes(type) == 2 ? load_f16(lone_scale) : scale_unit(type, header);
    UNROLLED (i, halves << log2_groups(type)) {
        factors->scales[i] = scale_of(type, header, unit, (int)i / halves, (int)i % halves);
        if (has_minimum(type))
            factors->offsets[i] = -minimum_of(type, header, (int)i / halves, (int)i % halves);
        if (has_minimum(type) && zero_point(type))
            factors->offsets[i] += factors->scales[i] * (float)zero_point(type);
    }
}

/* A group of a strip: within its blocks, or else unpacked. */
typedef struct {
    const char *const *blocks;
    const block_factors *factors;
    int index;
    const char *unpacked;
    int64_t wide_offset; /* of its activations, within their rows */
    bool is_unpacked;
} strip_group;

/* Q8_0's codes are bytes already, but some levels must change them before each product. */
INLINE bool gains_from_unpacking(uint32_t type) {
    const bool changes_bytes = NARROW_SUMS || Q8_ZERO_POINT != 0;
    return type == BP_TYPE_Q8_0 ? changes_bytes : has_blocks(type);
}

INLINE int64_t unpacked_steps(uint32_t type) {
    return unpacks_wide(type) ? 16 : 8;
}

INLINE int64_t unpacked_group_bytes(uint32_t type) {
    return (unpacked_steps(type) + (scales_halves(type) ? 2 : 1) * (has_minimum(type) ? 2 : 1)) *
           VECTOR_BYTES * STRIP_PANELS;
}

/* Vector `row` of a panel's unpacked group: its codes, then its scales, then its offsets. */
INLINE int64_t unpacked_position(int64_t row, int64_t panel) {
    return (row * STRIP_PANELS + panel) * VECTOR_BYTES;
}

INLINE vuint codes_in(uint32_t type, strip_group group, int64_t panel, int step) {
    return group.is_unpacked ? load_words(group.unpacked + unpacked_position(step, panel))
                             : step_codes(type, group.blocks[panel], group.index, step);
}

/* A half's scale, or its offset. */
INLINE vfloat factor_in(uint32_t type, strip_group group, int64_t panel, int64_t half,
                        bool is_offset) {
    const int64_t halves = scales_halves(type) ? 2 : 1;
    if (group.is_unpacked)
        return load(group.unpacked +
                    unpacked_position(unpacked_steps(type) + is_offset * halves + half, panel));
    const block_factors *factors = &group.factors[panel];
    return (is_offset ? factors->offsets : factors->scales)[halves * group.index + half];
}

/* Adds one group of 32 columns. `at` is where that group lies in each token's activations. */
INLINE void add_group(uint32_t type, int tokens, strip_group group,
                      const activation_block *const x[], int64_t at, vfloat sums[][STRIP_PANELS]) {
    const bool is_wide = group.is_unpacked && unpacks_wide(type);
    /* Unpacking has added the zero point. */
    const bool is_signed = multiplies_signed(type) && !(group.is_unpacked && Q8_ZERO_POINT);
    const int halves = scales_halves(type) ? 2 : 1;
    UNROLLED (half, halves) {
        vint dots[TILE_TOKENS][STRIP_PANELS];
        EACH_TOKEN (t)
            EACH_PANEL (p)
                dots[t][p] = splat_int(zero_point(type) ? x[t][at].bias[half] : dot_start(type));
        UNROLLED (i, (8 << is_wide) / halves) {
            int step = (int)(4 * half + i);
            vuint codes[STRIP_PANELS];
            EACH_PANEL (p)
                codes[p] = codes_in(type, group, p, step);
            EACH_TOKEN (t) {
                const char *words =
                    is_wide ? (const char *)x[t] + group.wide_offset : (const char *)x[t][at].codes;
                vint activations = splat_int(((const unaligned_word *)words)[step]);
                EACH_PANEL (p)
                    dots[t][p] = is_wide ? dot2(dots[t][p], codes[p], activations)
                                         : dot4(is_signed, dots[t][p], codes[p], activations);
            }
        }
        EACH_TOKEN (t)
            EACH_PANEL (p) {
                const activation_block *input = &x[t][at];
                vint dot = dot4_end(is_signed, dots[t][p]);
                vfloat scale = factor_in(type, group, p, half, false);
                if (has_float_dots(type))
                    sums[t][p] = add_product(
                        sums[t][p], scale_and_add((vfloat)dot, scale, scale * -ROUNDING_MAGIC),
                        splat(input->scale));
                else
                    sums[t][p] = add_product(sums[t][p], to_float(dot), scale * input->scale);
                if (has_minimum(type))
                    sums[t][p] = add_product(
                        sums[t][p], factor_in(type, group, p, half, true),
                        splat(halves == 2 ? input->scaled_halves[half] : input->scaled_sum));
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
        block_factors factors[STRIP_PANELS];
        vfloat staged[STRIP_PANELS][MOST_BLOCK_WORDS + 1];
        int64_t scale_at = block_count * block_size + b * LANES * lone_bytes(type);
        EACH_PANEL (p) {
            const char *panel = tile->strip + p * panel_size;
            char *staged_scale = (char *)&staged[p][MOST_BLOCK_WORDS];
            if (in_rows)
                interleave_block(
                    type, tile->strip + p * tile->row_stride * LANES + b * bp_block_bytes(type),
                    tile->row_stride, (char *)staged[p], staged_scale, tile,
                    b * strip_block + p * early / 2);
            else if (lone_bytes(type))
                prefetch_lone_scales(tile, panel + scale_at, STRIP_PANELS * panel_size);
            blocks[p] = in_rows ? (const char *)staged[p] : panel + b * block_size;
            decode_scales(type, blocks[p], in_rows ? staged_scale : panel + scale_at, &factors[p]);
        }
        /* Few tokens are bound by decoding, which constant shifts make cheaper. More would outgrow
         * the instruction cache. */
        const int together = MIN(8 / tokens, groups);
        ROLLED (run, groups / together)
            UNROLLED (i, together) {
                int64_t group = run * together + i;
                /* Words that groups share are cheaper to load again than to spill. */
                __asm__ volatile("" ::: "memory");
                if (in_rows)
                    prefetch_rows(tile, b * strip_block + early + group * share, share);
                else
                    prefetch_next(tile, b * strip_block + group * share, share);
                add_group(type, tokens,
                          (strip_group){.blocks = blocks, .factors = factors, .index = (int)group},
                          x, b * groups + group, sums);
            }
    }
    store_tile(tile, tokens, sums);
}

INLINE void unpack_strip(uint32_t type, int64_t columns, const char *strip, char *unpacked) {
    const int groups = (int)bp_block_values(type) / 32, halves = scales_halves(type) ? 2 : 1;
    const int64_t block_size = bp_block_bytes(type) / 4 * VECTOR_BYTES,
                  block_count = columns / bp_block_values(type);
    for (int64_t b = 0; b < block_count; b++)
        ROLLED (p, STRIP_PANELS) {
            const char *panel = strip + p * panel_bytes(type, columns, LANES),
                       *block = panel + b * block_size;
            block_factors factors;
            decode_scales(type, block,
                          panel + block_count * block_size + b * LANES * lone_bytes(type),
                          &factors);
            UNROLLED (group, groups) {
                char *to = unpacked + (b * groups + group) * unpacked_group_bytes(type);
                UNROLLED (step, 8) {
                    vuint codes = step_codes(type, block, (int)group, (int)step);
                    if (multiplies_signed(type) && Q8_ZERO_POINT)
                        codes ^= 0x80808080;
                    UNROLLED (odd, 1 + unpacks_wide(type))
                        store(to + unpacked_position(8 * odd + step, p),
                              (vfloat)(unpacks_wide(type) ? widen_codes(codes, odd) : codes));
                }
                UNROLLED (half, halves) {
                    store(to + unpacked_position(unpacked_steps(type) + half, p),
                          factors.scales[halves * group + half]);
                    if (has_minimum(type))
                        store(to + unpacked_position(unpacked_steps(type) + halves + half, p),
                              factors.offsets[halves * group + half]);
                }
            }
        }
}

INLINE void unpacked_product(const product_tile *tile, uint32_t type) {
    const int tokens = TILE_TOKENS;
    const int64_t share = (int64_t)bp_block_bytes(type) * STRIP_PANELS * LANES >> log2_groups(type);
    const activation_block *x[TILE_TOKENS];
    vfloat sums[TILE_TOKENS][STRIP_PANELS];
    EACH_TOKEN (t) {
        x[t] = tile->x[t];
        EACH_PANEL (p)
            sums[t][p] = splat(0);
    }
    strip_group group = {.unpacked = tile->unpacked,
                         .wide_offset = tile->columns / 32 * (int64_t)sizeof(activation_block),
                         .is_unpacked = true};
    for (int64_t at = 0, groups = tile->columns / 32; at < groups; at++) {
        prefetch_next(tile, at * share, share);
        add_group(type, tokens, group, x, at, sums);
        group.unpacked += unpacked_group_bytes(type);
        group.wide_offset += WIDE_BLOCK_BYTES;
    }
    store_tile(tile, tokens, sums);
}

/* Floats that are still rows need no interleaving: a row's sum crosses lanes only once. */
INLINE void float_rows_product(const product_tile *tile, uint32_t type) {
    const int64_t size = bp_block_bytes(type), whole = tile->columns / LANES * LANES;
    const float *x = tile->x[0];
    for (int64_t r = 0; r < LANES; r++) {
        const char *rows[STRIP_PANELS];
        vfloat sums[STRIP_PANELS];
        EACH_PANEL (p) {
            rows[p] = tile->strip + (r + p * LANES) * tile->row_stride;
            sums[p] = splat(0);
        }
        for (int64_t i = 0; i < whole; i += LANES) {
            prefetch_rows(tile, (r * tile->columns + i) * size * STRIP_PANELS,
                          size * LANES * STRIP_PANELS);
            EACH_PANEL (p) {
                const char *at = rows[p] + i * size;
                vfloat weights = type == BP_TYPE_F32   ? load(at)
                                 : type == BP_TYPE_F16 ? load_f16(at)
                                                       : load_bf16(at);
                sums[p] = fma_of(weights, load(x + i), sums[p]);
            }
        }
        EACH_PANEL (p) {
            float rest[LANES], sum = sum_lanes(sums[p]);
            if (whole < tile->columns)
                decode_values(type, rows[p] + whole * size, rest, tile->columns - whole);
            for (int64_t i = whole; i < tile->columns; i++)
                sum += rest[i - whole] * x[i];
            tile->y[0][r + p * LANES] = sum;
        }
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

/* One token times panels. A weight is packed at a moment that depends on timing, so this adds in
 * exactly the order of float_rows_product: a sum for each of LANES columns, then those together,
 * then the columns left over. */
INLINE void float_panels_product(const product_tile *tile, uint32_t type) {
    const int64_t pair_size = bp_block_bytes(type) * VECTOR_BYTES / 2;
    const int64_t panel_size = panel_bytes(type, tile->columns, LANES);
    const int64_t whole = tile->columns / LANES * LANES;
    const float *x = tile->x[0];

    vfloat sums[STRIP_PANELS][LANES];
    EACH_PANEL (p)
        UNROLLED (i, LANES)
            sums[p][i] = splat(0);

    for (int64_t first = 0, done = 0; first < whole; first += LANES) {
        UNROLLED (pair, LANES / 2) {
            prefetch_next(tile, done * STRIP_PANELS, pair_size * STRIP_PANELS);
            UNROLLED (column, 2) {
                int64_t i = 2 * pair + column;
                EACH_PANEL (p) {
                    const char *at = tile->strip + p * panel_size + done;
                    sums[p][i] =
                        fma_of(float_weights(type, at, column), splat(x[first + i]), sums[p][i]);
                }
            }
            done += pair_size;
        }
    }

    EACH_PANEL (p) {
        const char *panel = tile->strip + p * panel_size;
        vfloat sum = sum_like_lanes(sums[p]);
        for (int64_t i = whole; i < tile->columns; i++)
            sum += float_weights(type, panel + i / 2 * pair_size, i % 2) * x[i];
        store_some(tile->y[0] + p * LANES, sum, tile->rows - p * LANES);
    }
}

INLINE void float_product(const product_tile *tile, int tokens, uint32_t type, bool in_rows) {
    if (in_rows) {
        float_rows_product(tile, type);
        return;
    }
    if (tokens == 1) {
        float_panels_product(tile, type);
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

// clang-format off
#define WEIGHT_TYPES(X) \
    X(F32, float) X(F16, float) X(BF16, float) X(Q4_0, block) X(Q4_1, block) X(Q5_0, block) \
    X(Q5_1, block) X(Q8_0, block) X(Q2_K, block) X(Q3_K, block) X(Q4_K, block) X(Q5_K, block) \
    X(Q6_K, block) X(IQ4_NL, block) X(IQ4_XS, block) X(MXFP4, block)
// clang-format on

#define DEFINE_PRODUCT(name, kind)                                                                 \
    static void product_##name(const product_tile *tile) {                                         \
        if (tile->row_stride)                                                                      \
            kind##_product(tile, 1, BP_TYPE_##name, true);                                         \
        else if (gains_from_unpacking(BP_TYPE_##name) && tile->unpacked)                           \
            unpacked_product(tile, BP_TYPE_##name);                                                \
        else                                                                                       \
            FOR_TILE_TOKENS(kind##_product, BP_TYPE_##name, false)                                 \
    }
WEIGHT_TYPES(DEFINE_PRODUCT)

product_kernel *LEVEL(product_for)(uint32_t weight_type) {
#define LIST_PRODUCT(name, kind) [BP_TYPE_##name] = product_##name,
    static product_kernel *const products[] = { WEIGHT_TYPES(LIST_PRODUCT) };
    return weight_type < COUNT_OF(products) ? products[weight_type] : NULL;
}

unpacking LEVEL(unpacking_for)(uint32_t type) {
    /* Q8_0 needs no decoding at all. The K types need most, which AVX2's small tiles share least.
     */
    int64_t least_tiles = type == BP_TYPE_Q8_0 ? 24 : !NARROW_SUMS ? 4 : is_k_type(type) ? 2 : 3;
    return gains_from_unpacking(type) ? (unpacking){unpacked_group_bytes(type),
                                                    least_tiles * TILE_TOKENS, unpacks_wide(type)}
                                      : (unpacking){0};
}

void LEVEL(unpack)(uint32_t type, int64_t columns, const char *strip, char *unpacked) {
#define UNPACK_TYPE(name, kind)                                                                    \
    if (gains_from_unpacking(BP_TYPE_##name) && type == BP_TYPE_##name)                            \
        unpack_strip(BP_TYPE_##name, columns, strip, unpacked);
    WEIGHT_TYPES(UNPACK_TYPE)
}
