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

/* Sixteen bytes, which every baseline has instructions for. */
typedef uint32_t byte_run __attribute__((vector_size(16), aligned(1), may_alias));
#define EACH(byte) ((byte)*0x01010101U)

/* One block of Q6_K in each of a panel's rows. */
static void regroup_planes(char *block, int64_t lanes) {
    for (int first = 0; first < 8; first += 4) {
        byte_run *a = (byte_run *)(block + plane_position(first, 0) * lanes);
        byte_run *b = (byte_run *)(block + plane_position(first, 1) * lanes);
        byte_run *c = (byte_run *)(block + plane_position(first, 2) * lanes);
        for (int64_t i = 0; i < GROUP_VALUES * lanes / (int64_t)sizeof *a; i++) {
            const byte_run low = a[i], next = b[i], high = c[i];
            a[i] = (low & EACH (0x0f)) | (high << 4 & EACH (0x30)) | (next << 2 & EACH (0xc0));
            b[i] = (next & EACH (0xcf)) | (high << 2 & EACH (0x30));
            c[i] = (low >> 4 & EACH (0x0f)) | (high & EACH (0xf0));
        }
    }
}

static void restore_planes(uint8_t *block) {
    for (int first = 0; first < 8; first += 4) {
        uint8_t *a = block + plane_position(first, 0), *b = block + plane_position(first, 1);
        uint8_t *c = block + plane_position(first, 2);
        for (int at = 0; at < GROUP_VALUES; at++) {
            const uint32_t x = a[at], y = b[at], z = c[at];
            a[at] = (uint8_t)((x & 0x0f) | z << 4);
            b[at] = (uint8_t)((y & 0xcf) | (x >> 2 & 0x30));
            c[at] = (uint8_t)((x >> 4 & 0x03) | (y >> 2 & 0x0c) | (z & 0xf0));
        }
    }
}

static void regroup_strip(int64_t columns, int64_t lanes, char *strip) {
    const uint32_t type = BP_TYPE_Q6_K;
    for (int64_t p = 0; p < STRIP_PANELS; p++)
        for (int64_t b = 0; b < blocks_in_row(type, columns); b++)
            regroup_planes(strip + p * panel_bytes(type, columns, lanes) +
                               b * payload_bytes(type) * lanes,
                           lanes);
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

    if (type == BP_TYPE_Q6_K)
        regroup_strip(columns, lanes, strip);
}

void restore_row(const bp_tensor *weight, const char *matrix, int64_t row, char *bytes) {
    const uint32_t type = weight->type;
    const int64_t columns = weight->shape[3], row_bytes = bp_row_bytes(type, columns);
    const int64_t lanes = weight->layout, lane = row % lanes;
    const char *panel = matrix + row / lanes * panel_bytes(type, columns, lanes);

    for (int64_t at = 0; at < row_bytes; at += grain_bytes(type))
        copy_grain(type, bytes + at, panel + panel_position(type, columns, lanes, lane, at));

    if (type == BP_TYPE_Q6_K)
        for (int64_t at = 0; at < row_bytes; at += block_bytes(type))
            restore_planes((uint8_t *)bytes + at);
}
