#include "plugins/common/lowering/split_layout.h"

#include "plugins/common/blocks.h"
#include "plugins/common/runtime/partition.h"

static void choose_packing(bp_device *device, const bp_partition *graph, bp_packing *packings) {
    (void)device;
    /* Without memory for this, weights stay as they are, which is only slower. */
    bool *packable = NEW_ARRAY(bool, graph->tensor_count);
    if (packable)
        find_packable_weights(graph, packable);
    for (uint32_t t = 1; packable && t < graph->tensor_count; t++) {
        const bp_tensor *weight = bp_tensor_at(graph, t);
        if (packable[t] && bp_block_values(weight->type) > 1 && tail_bytes(weight->type) &&
            (uint64_t)split_row_bytes(weight) <= MOST_SPLIT_ROW_BYTES)
            packings[t] =
                (bp_packing){.layout = LAYOUT_SPLIT,
                             .size = (uint64_t)(bp_tensor_rows(weight) * split_row_bytes(weight)),
                             .unit = (uint64_t)weight->stride[2]};
    }
    free(packable);
}

const bp_packing_extension split_packing = {choose_packing};

void split_rows(const bp_tensor *weight, const char *from, uint64_t rows, char *to) {
    const uint32_t type = weight->type;
    const int64_t blocks = weight->shape[3] / bp_block_values(type), size = block_bytes(type),
                  payload = payload_bytes(type), tail = tail_bytes(type),
                  padding = split_row_bytes(weight) - blocks * size;
    for (const char *row = from; row < from + rows * (uint64_t)(blocks * size);
         row += blocks * size) {
        /* In order, as the target may be write-combined. */
        for (const char *block = row + payload_position(type); block < row + blocks * size;
             block += size)
            for (int64_t at = 0; at < payload; at += 16, to += 16)
                memcpy(to, block + at, 16);
        for (const char *block = row + tail_position(type); block < row + blocks * size;
             block += size)
            for (int64_t at = 0; at < tail; at++)
                *to++ = block[at];
        memset(to, 0, (size_t)padding);
        to += padding;
    }
}
