/* FP8 weights times f32 activations. Rows are interleaved just before their use, so they give the
 * same bits as panels. */
#include "decode.h"
#include "interleave.h"

#include "plugins/common/kernels/extra_types/codes.h"

#define FP8 BP_TYPE_FP8_64
#define BLOCK_VALUES 64
/* A scale, and then the codes. */
#define BLOCK_WORDS (1 + BLOCK_VALUES / 4)

/* Adds a block of each panel. With few tokens, neighbouring columns have sums of their own, to hide
 * the latency of each multiply-add. */
INLINE void add_block(const product_tile *tile, int tokens, int sets, const char *const blocks[],
                      int64_t b, vfloat sums[][TILE_TOKENS][STRIP_PANELS]) {
    vfloat scales[STRIP_PANELS];
    EACH_PANEL (p) {
        block_header header = header_of(FP8, blocks[p]);
        scales[p] = extra_scale(FP8, header, extra_unit(FP8, header), 0, 0);
    }

    const float *x[TILE_TOKENS];
    EACH_TOKEN (t)
        x[t] = (const float *)tile->x[t] + b * BLOCK_VALUES;

    ROLLED (word, BLOCK_VALUES / 4) {
        prefetch_next(tile, (b * BLOCK_WORDS + word) * STRIP_PANELS * VECTOR_BYTES,
                      (STRIP_PANELS + 1) * VECTOR_BYTES);
        EACH_PANEL (p) {
            vuint codes = load_words(blocks[p] + (1 + word) * VECTOR_BYTES);
            UNROLLED (i, 4) {
                vfloat weights = fp8_real(codes, (int)i) * scales[p];
                EACH_TOKEN (t)
                    sums[i % sets][t][p] =
                        fma_of(weights, splat(x[t][4 * word + i]), sums[i % sets][t][p]);
            }
        }
    }
}

INLINE void fp8_product(const product_tile *tile, int tokens, uint32_t type) {
    const int sets = tokens <= 2 ? 2 : 1;
    vfloat sums[2][TILE_TOKENS][STRIP_PANELS];
    clear_sums(tokens, sums[0]);
    clear_sums(tokens, sums[1]);

    for (int64_t b = 0; b < tile->columns / BLOCK_VALUES; b++) {
        vfloat staged[STRIP_PANELS][BLOCK_WORDS];
        const char *blocks[STRIP_PANELS];
        EACH_PANEL (p) {
            if (tokens == 1 && tile->row_stride) {
                const char *rows = tile->strip + p * tile->row_stride * LANES;
                interleave_block(type, rows + b * block_bytes(type), tile->row_stride,
                                 (char *)staged[p], NULL, NULL, 0);
                blocks[p] = (const char *)staged[p];
            } else {
                blocks[p] = tile->strip + p * panel_bytes(type, tile->columns, LANES) +
                            b * panel_block_bytes(type);
            }
        }
        add_block(tile, tokens, sets, blocks, b, sums);
    }

    if (sets == 2)
        EACH_TOKEN (t)
            EACH_PANEL (p)
                sums[0][t][p] += sums[1][t][p];
    store_tile(tile, tokens, sums[0]);
}

void LEVEL(product_fp8)(const product_tile *tile) {
    WITH_CONSTANT_TOKENS(fp8_product, tile, FP8);
}
