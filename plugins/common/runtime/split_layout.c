#include "split_layout.h"

#include "partition.h"
#include "plugins/common/host_dialect.h"

int64_t split_row_bytes(const bp_tensor *weight) {
    const uint32_t type = weight->type;
    const int64_t blocks = weight->shape[3] / bp_block_values(type);
    return ROUND_UP(blocks * payload_bytes(type), 16) + ROUND_UP(blocks * tail_bytes(type), 16);
}

static bool gains_from_splitting(const bp_tensor *weight) {
    return is_implemented_type(weight->type) && tail_bytes(weight->type) &&
           (uint64_t)split_row_bytes(weight) <= MOST_SPLIT_ROW_BYTES;
}

static void choose_packing(bp_device *device, const bp_partition *graph, bp_packing *packings) {
    (void)device;

    /* Without memory for this, weights stay as they are, which is only slower. */
    bool *packable = NEW_ARRAY(bool, graph->tensor_count);
    if (!packable)
        return;
    find_packable_weights(graph, packable);

    for (uint32_t t = 1; t < graph->tensor_count; t++) {
        const bp_tensor *weight = bp_tensor_at(graph, t);
        if (!packable[t] || !gains_from_splitting(weight))
            continue;
        packings[t] =
            (bp_packing){.layout = LAYOUT_SPLIT,
                         .size = (uint64_t)(bp_tensor_rows(weight) * split_row_bytes(weight)),
                         .unit = (uint64_t)weight->stride[2]};
    }
    free(packable);
}

const bp_packing_extension split_packing = {choose_packing};

/* Copies one part of each block, and pads them. Returns their end. */
static char *gather_parts(const char *first, int64_t blocks, int64_t step, int64_t bytes,
                          char *to) {
    for (const char *part = first; part < first + blocks * step; part += step) {
        int64_t at = 0;
        for (; at + 16 <= bytes; at += 16, to += 16)
            memcpy(to, part + at, 16);
        for (; at < bytes; at++)
            *to++ = part[at];
    }

    const int64_t padding = ROUND_UP(blocks * bytes, 16) - blocks * bytes;
    memset(to, 0, (size_t)padding);
    return to + padding;
}

void split_rows(const bp_tensor *weight, const char *from, uint64_t rows, char *to) {
    const uint32_t type = weight->type;
    const int64_t size = block_bytes(type), blocks = weight->shape[3] / bp_block_values(type);

    /* The target is written strictly in order, as it may be write-combined memory. */
    for (uint64_t row = 0; row < rows; row++, from += blocks * size) {
        to = gather_parts(from + payload_position(type), blocks, size, payload_bytes(type), to);
        to = gather_parts(from + tail_position(type), blocks, size, tail_bytes(type), to);
    }
}
