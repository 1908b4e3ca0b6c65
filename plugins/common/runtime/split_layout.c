#include "split_layout.h"

#include "partition.h"
#include "plugins/common/host_dialect.h"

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

void split_rows(const bp_tensor *weight, const char *from, uint64_t rows, char *to) {
    const uint32_t type = weight->type;
    const int64_t size = block_bytes(type);
    const int64_t payload = payload_bytes(type);
    const int64_t tail = tail_bytes(type);
    const int64_t row_bytes = bp_row_bytes(type, weight->shape[3]);
    const int64_t padding = split_row_bytes(weight) - row_bytes;

    /* The target is written strictly in order, as it may be write-combined memory. */
    for (const char *row = from; row < from + rows * (uint64_t)row_bytes; row += row_bytes) {
        for (const char *part = row + payload_position(type); part < row + row_bytes; part += size)
            for (int64_t at = 0; at < payload; at += 16, to += 16)
                memcpy(to, part + at, 16);

        for (const char *part = row + tail_position(type); part < row + row_bytes; part += size)
            for (int64_t at = 0; at < tail; at++)
                *to++ = part[at];

        memset(to, 0, (size_t)padding);
        to += padding;
    }
}
