/* Turns rows in GGUF's layout into panels. */
#include "tile.h"

static void pack_blocks(uint32_t type, int64_t columns, const char *rows, int64_t stride,
                        char *panel) {
    char *scales = panel + panel_words(type, columns) * VECTOR_BYTES;
    for (int64_t b = 0; b < columns / bp_block_values(type); b++) {
        const char *from = rows + b * bp_block_bytes(type);
        char *words = panel + b * (bp_block_bytes(type) / 4) * VECTOR_BYTES,
             *scale = scales + b * LANES * lone_bytes(type);
        /* With a constant type, each body is straight-line code. */
        if (type == BP_TYPE_Q4_0)
            interleave_block(BP_TYPE_Q4_0, from, stride, words, scale, NULL, 0);
        else if (type == BP_TYPE_Q8_0)
            interleave_block(BP_TYPE_Q8_0, from, stride, words, scale, NULL, 0);
        else
            interleave_block(type, from, stride, words, scale, NULL, 0);
    }
}

int64_t LEVEL(pack_panel)(uint32_t type, int64_t columns, const char *rows, int64_t stride,
                          char *panel) {
    int64_t bytes = bp_row_bytes(type, columns), at = 0;
    if (bp_block_values(type) > 1) {
        pack_blocks(type, columns, rows, stride, panel);
        return bytes;
    }
    for (; at + 16 <= bytes; at += 16) {
        vuint words[4];
        interleave_words(rows + at, stride, words);
        for (int i = 0; i < 4; i++, panel += VECTOR_BYTES) {
            if (type == BP_TYPE_F16) {
                store_halves(panel, words[i]);
                store_halves(panel + VECTOR_BYTES / 2, words[i] >> 16);
            } else {
                store(panel, (vfloat)words[i]);
            }
        }
    }
    return at;
}
