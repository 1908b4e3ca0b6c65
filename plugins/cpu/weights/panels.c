/* Moves bytes between GGUF's rows and panels, without vectors. */
#include "weights.h"

/* A grain is the one or two bytes that stay together in either layout. */
static int64_t grain_bytes(uint32_t type) {
    return bp_block_bytes(type) % 2 ? 1 : 2;
}

static void copy_grain(uint32_t type, char *to, const char *from) {
    int64_t last = grain_bytes(type) - 1;
    to[0] = from[0];
    to[last] = from[last];
}

/* Where in its panel the grain at byte `at` of a row lies. */
static int64_t panel_position(uint32_t type, int64_t columns, int64_t lanes, int64_t lane,
                              int64_t at) {
    if (type == BP_TYPE_F16)
        return at * lanes + 2 * lane;

    if (lone_bytes(type)) {
        int64_t block = at / bp_block_bytes(type);
        if (at % bp_block_bytes(type) == lone_position(type)) {
            int64_t scales = 4 * panel_words(type, columns) * lanes;
            return scales + (block * lanes + lane) * lone_bytes(type);
        }
        at -= lone_bytes(type) * block + words_position(type);
    }
    return at / 4 * 4 * lanes + 4 * lane + at % 4;
}

void pack_strip(panel_packer *pack_quickly, int64_t lanes, const bp_tensor *weight,
                const char *rows, int64_t row_count, char *strip) {
    const uint32_t type = weight->type;
    const int64_t columns = weight->shape[3], stride = weight->stride[2];
    const int64_t row_bytes = bp_row_bytes(type, columns);
    const int64_t panel_size = panel_bytes(type, columns, lanes);

    for (int64_t p = 0; p < STRIP_PANELS; p++) {
        char *panel = strip + p * panel_size;
        int64_t first = p * lanes;
        int64_t real_rows = MIN(row_count - first, lanes);

        int64_t done = 0;
        if (real_rows == lanes)
            done = pack_quickly(type, columns, rows + first * stride, stride, panel);
        if (done == row_bytes)
            continue;

        memset(panel + done * lanes, 0, (size_t)(panel_size - done * lanes));
        for (int64_t lane = 0; lane < real_rows; lane++) {
            const char *row = rows + (first + lane) * stride;
            for (int64_t at = done; at < row_bytes; at += grain_bytes(type))
                copy_grain(type, panel + panel_position(type, columns, lanes, lane, at), row + at);
        }
    }
}

void restore_row(const bp_tensor *weight, const char *matrix, int64_t row, char *bytes) {
    const uint32_t type = weight->type;
    const int64_t columns = weight->shape[3], row_bytes = bp_row_bytes(type, columns);
    const int64_t lanes = weight->layout, lane = row % lanes;
    const char *panel = matrix + row / lanes * panel_bytes(type, columns, lanes);

    for (int64_t at = 0; at < row_bytes; at += grain_bytes(type))
        copy_grain(type, bytes + at, panel + panel_position(type, columns, lanes, lane, at));
}
