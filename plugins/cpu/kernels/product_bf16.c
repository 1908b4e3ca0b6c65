/* BF16 weights through AVX512-BF16, which takes two columns an instruction. */
#include "tile.h"

INLINE void pair_product(const product_tile *tile, int tokens, uint32_t type) {
    const int64_t panel_size = panel_bytes(type, tile->columns, LANES);
    const unaligned_word *x[TILE_TOKENS];
    vfloat sums[TILE_TOKENS][STRIP_PANELS];
    EACH_TOKEN (t)
        x[t] = tile->x[t];
    EACH_TOKEN (t)
        EACH_PANEL (p)
            sums[t][p] = splat(0);
    for (int64_t i = 0; i < CEIL_DIV(tile->columns, 2); i++) {
        vuint weights[STRIP_PANELS];
        prefetch_next(tile, i * VECTOR_BYTES * STRIP_PANELS, VECTOR_BYTES * STRIP_PANELS);
        EACH_PANEL (p)
            weights[p] = load_words(tile->strip + p * panel_size + i * VECTOR_BYTES);
        EACH_TOKEN (t)
            EACH_PANEL (p)
                sums[t][p] = _mm512_dpbf16_ps(sums[t][p], (__m512bh)weights[p],
                                              (__m512bh)splat_int(x[t][i]));
    }
    store_tile(tile, tokens, sums);
}

void product_bf16_avx512(const product_tile *tile) {
    FOR_TILE_TOKENS(pair_product, BP_TYPE_BF16)
}
