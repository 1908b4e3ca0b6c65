/* How values lie in memory: the panels that products read, and conversions to and from f32. This
 * folder is compiled once, for the baseline processor. */
#ifndef CPU_WEIGHTS_H
#define CPU_WEIGHTS_H

/* The types, and the facts about each, are those of plugins/common/kernels/formats.h. This plugin
 * generates its kernels for blocks from that table, and has no list of its own. */
#include "plugins/common/host_dialect.h"

/* decode_values reads every type, but encode_values writes only these. */
bool can_encode(uint32_t type);

/* Convert `count` contiguous values, a whole number of blocks, without vectors. */
void decode_values(uint32_t type, const void *row, float *values, int64_t count);
void encode_values(uint32_t type, const float *values, void *row, int64_t count);

/* A panel is as many rows of a weight as a vector has lanes, interleaved every four bytes. So one
 * load takes the same columns of every row, and no sum crosses lanes. F16 is interleaved every two
 * bytes. Two panels make a strip. A packed tensor's layout number is its count of lanes.
 *
 * Blocks keep GGUF's bits. Where a block is no multiple of four bytes, what is left over is its
 * scale: an f16, or one byte of exponent. These "lone scales" move to the panel's end.
 *
 * But Q6_K's bits are regrouped, as joining each code's two parts took most of its time. Each four
 * groups have three planes of 32 bytes. A plane's bytes hold the whole codes of one group, and
 * above those, two bits of the fourth group's. */
#define STRIP_PANELS 2
#define MOST_LANES 16

/* Weights that share a scale, and activations that are rounded together. */
#define GROUP_VALUES 32

DEVICE int lone_bytes(uint32_t type) {
    return tail_bytes(type) % 4;
}

/* Where in a GGUF block its lone scale lies: first or last, as its tail does. */
DEVICE int lone_position(uint32_t type) {
    return tail_position(type) ? block_bytes(type) - lone_bytes(type) : 0;
}

/* Where the rest of it starts. */
DEVICE int words_position(uint32_t type) {
    return tail_position(type) ? 0 : lone_bytes(type);
}

/* Where a plane of Q6_K starts, in place of the low bits and the high bits of those four groups. */
DEVICE int plane_position(int first_group, int plane) {
    if (plane == 2)
        return high_position(BP_TYPE_Q6_K, first_group);
    return low_position(BP_TYPE_Q6_K, first_group + plane);
}

/* For a constant type this is a shift, where bp_block_values would be a call and a division. */
DEVICE int64_t blocks_in_row(uint32_t type, int64_t columns) {
    return has_blocks(type) ? columns / GROUP_VALUES >> log2_groups(type) : columns;
}

/* The four-byte words in a row of blocks. */
static inline int64_t panel_words(uint32_t type, int64_t columns) {
    return blocks_in_row(type, columns) * (block_bytes(type) / 4);
}

DEVICE int64_t panel_bytes(uint32_t type, int64_t columns, int64_t lanes) {
    return ROUND_UP(blocks_in_row(type, columns) * block_bytes(type), 4) * lanes;
}

/* The last strip of each matrix is filled up with zeros. */
static inline int64_t packed_matrix_bytes(const bp_tensor *weight, int64_t lanes) {
    int64_t strips = CEIL_DIV(weight->shape[2], STRIP_PANELS * lanes);
    return strips * STRIP_PANELS * panel_bytes(weight->type, weight->shape[3], lanes);
}

/* Where the matrix [a, b] of a weight starts, in either layout. */
static inline int64_t matrix_offset(const bp_tensor *weight, int64_t a, int64_t b) {
    if (weight->layout)
        return (a * weight->shape[1] + b) * packed_matrix_bytes(weight, weight->layout);
    return a * weight->stride[0] + b * weight->stride[1];
}

/* Packs the rows of a whole panel as far as vectors reach, and returns that many bytes of a row. */
typedef int64_t panel_packer(uint32_t type, int64_t columns, const char *rows, int64_t stride,
                             char *panel);

/* Packs a strip from the first of `row_count` rows, which lie as they do in `weight`. */
void pack_strip(panel_packer *pack_quickly, int64_t lanes, const bp_tensor *weight,
                const char *rows, int64_t row_count, char *strip);

/* Rebuilds the GGUF bytes of one row of a packed matrix. */
void restore_row(const bp_tensor *weight, const char *matrix, int64_t row, char *bytes);

#endif
