/* BF16 weights times bf16 activations through AVX512-BF16, which takes two columns an instruction.
 */
#include "plugins/cpu/kernels/products/tile.h"

INLINE void pair_product(const product_tile *tile, int tokens, uint32_t type) {
    const int64_t panel_size = panel_bytes(type, tile->columns, LANES);
    const unaligned_word *x[TILE_TOKENS];
    EACH_TOKEN (t)
        x[t] = tile->x[t];
    vfloat sums[TILE_TOKENS][STRIP_PANELS];
    clear_sums(tokens, sums);

    for (int64_t pair = 0; pair < CEIL_DIV(tile->columns, 2); pair++) {
        prefetch_next(tile, pair * VECTOR_BYTES * STRIP_PANELS, VECTOR_BYTES * STRIP_PANELS);
        vuint weights[STRIP_PANELS];
        EACH_PANEL (p)
            weights[p] = load_words(tile->strip + p * panel_size + pair * VECTOR_BYTES);

        EACH_TOKEN (t)
            EACH_PANEL (p)
                sums[t][p] = _mm512_dpbf16_ps(sums[t][p], (__m512bh)weights[p],
                                              (__m512bh)splat_int(x[t][pair]));
    }
    store_tile(tile, tokens, sums);
}

void product_bf16_avx512(const product_tile *tile) {
    WITH_CONSTANT_TOKENS(pair_product, tile, BP_TYPE_BF16);
}
