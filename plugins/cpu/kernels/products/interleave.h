/* Turns rows in GGUF's layout into the words of a panel, in registers. */
#ifndef CPU_PRODUCTS_INTERLEAVE_H
#define CPU_PRODUCTS_INTERLEAVE_H

#include "tile.h"

/* Of one block of each of a panel's rows, without their lone scales. */
INLINE int64_t panel_block_bytes(uint32_t type) {
    return block_bytes(type) / 4 * VECTOR_BYTES;
}

/* Four words of each of a panel's rows. */
INLINE void interleave_words(const char *rows, int64_t stride, vuint words[4]) {
    vuint quads[4];
    UNROLLED (i, 4)
        quads[i] = load_quads(rows + i * stride, 4 * stride);
    transpose_quads(quads, words);
}

INLINE void interleave_lone_scales(uint32_t type, const char *rows, int64_t stride, char *scales) {
    /* Loads the 16 bytes that start or end with the scale, so as to stay within the block. */
    vuint words[4];
    interleave_words(rows + MAX(lone_position(type) - 14, 0), stride, words);

    if (lone_bytes(type) == 1)
        *(unaligned_bytes *)scales = __builtin_convertvector(words[0], unaligned_bytes);
    else
        store_halves(scales, lone_position(type) ? words[3] >> 16 : words[0]);
}

/* One block of each of a panel's rows. Given a tile, it also prefetches half as many bytes as it
 * interleaves, after the `prefetched` that have been asked for. */
INLINE void interleave_block(uint32_t type, const char *rows, int64_t stride, char *block,
                             char *lone_scales, const product_tile *tile, int64_t prefetched) {
    const int word_count = block_bytes(type) / 4;
    UNROLLED (quad, CEIL_DIV(word_count, 4)) {
        /* The last four may overlap those before, so as to stay within the block. */
        int64_t first = MIN(4 * quad, word_count - 4);
        vuint words[4];
        interleave_words(rows + words_position(type) + 4 * first, stride, words);
        UNROLLED (i, 4)
            store(block + (first + i) * VECTOR_BYTES, (vfloat)words[i]);
        prefetch_rows(tile, prefetched + first * VECTOR_BYTES / 2, 2 * VECTOR_BYTES);
    }

    if (lone_bytes(type))
        interleave_lone_scales(type, rows, stride, lone_scales);
}

#endif
