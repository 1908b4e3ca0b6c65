/* Converts runs of any type to and from f32, without vectors. */
#include "kernels/kernels.h"
#include "plugins/common/blocks.h"

DEVICE void decode_blocks(uint32_t type, place row, float *values, int64_t count) {
    for (int64_t first = 0; first < count;
         first += bp_block_values(type), row += block_bytes(type)) {
        for (int column = 0; column < (int)bp_block_values(type); column += 4) {
            coded_four four = load_coded(type, row, false, 0, column);
            UNROLLED (i, 4)
                values[first + column + i] = decode_one(type, four, i);
        }
    }
}

void decode_values(uint32_t type, const void *row, float *values, int64_t count) {
    /* A cache may have these two types, so they get loops of their own. */
    if (type == BP_TYPE_Q8_0)
        decode_blocks(BP_TYPE_Q8_0, row, values, count);
    else if (type == BP_TYPE_Q4_0)
        decode_blocks(BP_TYPE_Q4_0, row, values, count);
    else if (has_blocks(type))
        decode_blocks(type, row, values, count);
    for (int64_t i = 0; !has_blocks(type) && i < count; i++)
        values[i] = load_plain(type, after(row, i * block_bytes(type)));
}

void encode_values(uint32_t type, const float *values, void *row, int64_t count) {
    for (int64_t i = 0; i < count;
         i += bp_block_values(type), row = (char *)row + block_bytes(type)) {
        group_values block;
        if (has_blocks(type)) {
            memcpy(block.at, values + i, sizeof block.at);
            store_block(type, row, block);
        } else {
            store_plain(type, row, values[i]);
        }
    }
}
