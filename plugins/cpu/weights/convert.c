/* Converts runs of any type to and from f32, through the decoders that the GPUs use too. */
#include "plugins/common/blocks.h"
#include "weights.h"

bool can_encode(uint32_t type) {
    return !has_blocks(type) || type == BP_TYPE_Q8_0 || type == BP_TYPE_Q4_0;
}

DEVICE void decode_blocks(uint32_t type, place block, float *values, int64_t count) {
    const int block_values = (int)bp_block_values(type);
    for (int64_t first = 0; first < count; first += block_values) {
        for (int column = 0; column < block_values; column += 4) {
            coded_four four = load_coded(type, block, false, 0, column);
            UNROLLED (i, 4)
                values[first + column + i] = decode_one(type, four, i);
        }
        block += block_bytes(type);
    }
}

void decode_values(uint32_t type, const void *row, float *values, int64_t count) {
    if (!has_blocks(type)) {
        for (int64_t i = 0; i < count; i++)
            values[i] = load_plain(type, after(row, i * block_bytes(type)));
        return;
    }

    /* Attention decodes a KV cache of these two types at every step, so each gets its own loop. */
    if (type == BP_TYPE_Q8_0)
        decode_blocks(BP_TYPE_Q8_0, row, values, count);
    else if (type == BP_TYPE_Q4_0)
        decode_blocks(BP_TYPE_Q4_0, row, values, count);
    else
        decode_blocks(type, row, values, count);
}

void encode_values(uint32_t type, const float *values, void *row, int64_t count) {
    char *target = row;
    for (int64_t i = 0; i < count; i += bp_block_values(type)) {
        if (has_blocks(type)) {
            group_values block;
            memcpy(block.at, values + i, sizeof block.at);
            store_block(type, target, block);
        } else {
            store_plain(type, target, values[i]);
        }
        target += block_bytes(type);
    }
}
