/* Packs whole panels with vectors. */
#include "interleave.h"

INLINE int64_t pack_blocks(uint32_t type, int64_t columns, const char *rows, int64_t stride,
                           char *panel) {
    const int64_t block_count = blocks_in_row(type, columns);
    char *scales = panel + block_count * panel_block_bytes(type);

    for (int64_t b = 0; b < block_count; b++)
        interleave_block(type, rows + b * block_bytes(type), stride,
                         panel + b * panel_block_bytes(type), scales + b * LANES * lone_bytes(type),
                         NULL, 0);
    return block_count * block_bytes(type);
}

static int64_t pack_floats(uint32_t type, int64_t columns, const char *rows, int64_t stride,
                           char *panel) {
    const int64_t row_bytes = bp_row_bytes(type, columns);
    int64_t done = 0;
    for (; done + 16 <= row_bytes; done += 16) {
        vuint words[4];
        interleave_words(rows + done, stride, words);

        for (int i = 0; i < 4; i++) {
            if (type == BP_TYPE_F16) {
                store_halves(panel, words[i]);
                store_halves(panel + VECTOR_BYTES / 2, words[i] >> 16);
            } else {
                store(panel, (vfloat)words[i]);
            }
            panel += VECTOR_BYTES;
        }
    }
    return done;
}

int64_t LEVEL(pack_panel)(uint32_t type, int64_t columns, const char *rows, int64_t stride,
                          char *panel) {
    /* With a constant type, each body is straight-line code. */
#define PACK_CASE(unused, name, ...)                                                               \
    case BP_TYPE_##name: return pack_blocks(BP_TYPE_##name, columns, rows, stride, panel);

    switch (type) {
        BLOCK_TYPE_TABLE(PACK_CASE, 0)
    default: return pack_floats(type, columns, rows, stride, panel);
    }
}
