/* F32, F16 and BF16 weights times f32 activations.
 *
 * A weight is packed at a moment that depends on timing, so one token must give the same bits from
 * rows as from panels. Both kernels therefore add in one order: a sum for each of LANES columns,
 * then those sums as sum_lanes adds them, and then the columns left over, one by one. */
#include "tile.h"

/* Of two columns of a panel. */
INLINE int64_t pair_bytes(uint32_t type) {
    return block_bytes(type) * VECTOR_BYTES / 2;
}

/* Column 0 or 1 of a pair in a panel. */
INLINE vfloat load_column(uint32_t type, const char *pair, int64_t column) {
    if (type == BP_TYPE_F32)
        return load(pair + column * VECTOR_BYTES);
    if (type == BP_TYPE_F16)
        return load_f16(pair + column * VECTOR_BYTES / 2);

    vuint both = load_words(pair);
    return (vfloat)(column ? both & 0xffff0000 : both << 16);
}

/* Neighbouring weights of one row. */
INLINE vfloat load_along_row(uint32_t type, const char *at) {
    if (type == BP_TYPE_F32)
        return load(at);
    if (type == BP_TYPE_F16)
        return load_f16(at);
    return load_bf16(at);
}

/* Adds the products of a row's last columns, which are fewer than a vector. */
INLINE float add_leftovers(uint32_t type, const char *row, const float *x, int64_t count,
                           float sum) {
    float weights[LANES];
    if (count > 0)
        decode_values(type, row, weights, count);

    for (int64_t i = 0; i < count; i++)
        sum += weights[i] * x[i];
    return sum;
}

/* Floats that are still rows need no interleaving: a row's sum crosses lanes only once. */
INLINE void one_token_rows(const product_tile *tile, uint32_t type) {
    const int64_t size = block_bytes(type);
    const int64_t whole = tile->columns / LANES * LANES;
    const float *x = tile->x[0];

    for (int64_t r = 0; r < LANES; r++) {
        const char *rows[STRIP_PANELS];
        vfloat sums[STRIP_PANELS];
        EACH_PANEL (p) {
            rows[p] = tile->strip + (r + p * LANES) * tile->row_stride;
            sums[p] = splat(0);
        }

        for (int64_t i = 0; i < whole; i += LANES) {
            int64_t done = (r * tile->columns + i) * size * STRIP_PANELS;
            prefetch_rows(tile, done, size * LANES * STRIP_PANELS);
            EACH_PANEL (p)
                sums[p] = fma_of(load_along_row(type, rows[p] + i * size), load(x + i), sums[p]);
        }

        EACH_PANEL (p)
            tile->y[0][r + p * LANES] = add_leftovers(type, rows[p] + whole * size, x + whole,
                                                      tile->columns - whole, sum_lanes(sums[p]));
    }
}

INLINE void one_token_panels(const product_tile *tile, uint32_t type) {
    const int64_t pair_size = pair_bytes(type);
    const int64_t panel_size = panel_bytes(type, tile->columns, LANES);
    const int64_t whole = tile->columns / LANES * LANES;
    const float *x = tile->x[0];

    vfloat sums[STRIP_PANELS][LANES];
    EACH_PANEL (p)
        UNROLLED (i, LANES)
            sums[p][i] = splat(0);

    int64_t done = 0;
    for (int64_t first = 0; first < whole; first += LANES) {
        UNROLLED (pair, LANES / 2) {
            prefetch_next(tile, done * STRIP_PANELS, pair_size * STRIP_PANELS);
            UNROLLED (column, 2) {
                int64_t i = 2 * pair + column;
                EACH_PANEL (p) {
                    vfloat weights = load_column(type, tile->strip + p * panel_size + done, column);
                    sums[p][i] = fma_of(weights, splat(x[first + i]), sums[p][i]);
                }
            }
            done += pair_size;
        }
    }

    EACH_PANEL (p) {
        const char *panel = tile->strip + p * panel_size;
        vfloat sum = sum_like_lanes(sums[p]);
        for (int64_t i = whole; i < tile->columns; i++)
            sum += load_column(type, panel + i / 2 * pair_size, i % 2) * x[i];
        store_some(tile->y[0] + p * LANES, sum, tile->rows - p * LANES);
    }
}

/* Column 0 or 1 of the pair that is `pair` pairs into each panel. */
INLINE void add_column(const product_tile *tile, int tokens, uint32_t type, int64_t panel_size,
                       const float *const x[], int64_t pair, int64_t column,
                       vfloat sums[][STRIP_PANELS]) {
    vfloat weights[STRIP_PANELS];
    EACH_PANEL (p)
        weights[p] =
            load_column(type, tile->strip + p * panel_size + pair * pair_bytes(type), column);

    EACH_TOKEN (t)
        EACH_PANEL (p)
            sums[t][p] = fma_of(weights[p], splat(x[t][2 * pair + column]), sums[t][p]);
}

INLINE void several_tokens(const product_tile *tile, int tokens, uint32_t type) {
    const int64_t pair_size = pair_bytes(type), pairs = tile->columns / 2;
    const int64_t panel_size = panel_bytes(type, tile->columns, LANES);
    const float *x[TILE_TOKENS];
    EACH_TOKEN (t)
        x[t] = tile->x[t];

    /* Two tokens need a second set of sums, to hide the latency of each multiply-add. */
    const int sets = tokens == 2 ? 2 : 1;
    vfloat sums[2][TILE_TOKENS][STRIP_PANELS];
    clear_sums(tokens, sums[0]);
    clear_sums(tokens, sums[1]);

    for (int64_t pair = 0; pair < pairs; pair++) {
        prefetch_next(tile, pair * pair_size * STRIP_PANELS, pair_size * STRIP_PANELS);
        UNROLLED (column, 2)
            add_column(tile, tokens, type, panel_size, x, pair, column, sums[column % sets]);
    }

    EACH_TOKEN (t) {
        EACH_PANEL (p) {
            const char *last_pair = tile->strip + p * panel_size + pairs * pair_size;
            if (tile->columns % 2)
                sums[0][t][p] += load_column(type, last_pair, 0) * x[t][2 * pairs];
            if (sets == 2)
                sums[0][t][p] += sums[1][t][p];
        }
    }
    store_tile(tile, tokens, sums[0]);
}

INLINE void panels_product(const product_tile *tile, int tokens, uint32_t type) {
    if (tokens == 1)
        one_token_panels(tile, type);
    else
        several_tokens(tile, tokens, type);
}

#define DEFINE_KERNEL(name)                                                                        \
    static void product_##name(const product_tile *tile) {                                         \
        if (tile->row_stride)                                                                      \
            one_token_rows(tile, BP_TYPE_##name);                                                  \
        else                                                                                       \
            WITH_CONSTANT_TOKENS(panels_product, tile, BP_TYPE_##name);                            \
    }

DEFINE_KERNEL(F32)
DEFINE_KERNEL(F16)
DEFINE_KERNEL(BF16)

weight_kernels LEVEL(for_floats)(uint32_t type) {
    switch (type) {
    case BP_TYPE_F32: return (weight_kernels){.multiply = product_F32};
    case BP_TYPE_F16: return (weight_kernels){.multiply = product_F16};
    case BP_TYPE_BF16: return (weight_kernels){.multiply = product_BF16};
    default: return (weight_kernels){0};
    }
}
