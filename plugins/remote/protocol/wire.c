#include "wire.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t padded(uint64_t bytes) {
    return ROUND_UP(bytes, 8);
}

content_hash hash_content(const void *data, size_t bytes) {
    XXH128_hash_t hash = XXH3_128bits(data, bytes);
    return (content_hash){hash.low64, hash.high64};
}

/* Writing ------------------------------------------------------------------------------------ */

bool resize_frame(frame *out, size_t size) {
    if (size > MOST_FRAME_BYTES || !RESERVE(out->data, out->capacity, size))
        return false;

    out->size = size;
    return true;
}

void *put(frame *out, const void *data, size_t bytes) {
    size_t start = out->size;
    if (bytes > MOST_FRAME_BYTES || !resize_frame(out, start + padded(bytes)))
        out->failed = true;
    if (out->failed)
        return NULL;

    char *item = out->data + start;
    size_t copied = data ? bytes : 0;
    if (copied)
        memcpy(item, data, copied);
    memset(item + copied, 0, padded(bytes) - copied);

    /* The header always has the size so far, so a record needs no closing. */
    uint64_t body_bytes = out->size - out->record - sizeof(wire_header);
    memcpy(out->data + out->record + offsetof(wire_header, bytes), &body_bytes, sizeof body_bytes);
    return item;
}

void begin_record(frame *out, uint32_t kind, uint32_t subject) {
    wire_header header = {.kind = kind, .subject = subject};

    out->record = out->size;
    PUT(out, header);
}

static void put_array(frame *out, const void *items, size_t count, size_t stride, size_t size) {
    char *target = put(out, NULL, count * size);
    for (size_t i = 0; target && i < count; i++)
        memcpy(target + i * size, (const char *)items + i * stride, MIN(stride, size));
}

void put_partition(frame *out, const bp_partition *partition) {
    wire_partition counts = {.binding_count = partition->binding_count,
                             .node_count = partition->node_count,
                             .tensor_count = partition->tensor_count};

    PUT(out, counts);
    put_array(out, partition->nodes, counts.node_count, partition->node_stride, sizeof(bp_node));
    put_array(out, partition->tensors, counts.tensor_count, partition->tensor_stride,
              sizeof(bp_tensor));
}

/* Reading ------------------------------------------------------------------------------------ */

const void *take(reader *in, uint64_t bytes) {
    /* The first test catches a size so large that padding it overflows. */
    if (bytes > in->left || padded(bytes) > in->left)
        in->failed = true;
    if (in->failed || !in->at)
        return NULL;

    const char *item = in->at;
    in->at += padded(bytes);
    in->left -= padded(bytes);
    return item;
}

void take_into(reader *in, void *target, size_t bytes) {
    const void *item = take(in, bytes);
    if (item)
        memcpy(target, item, bytes);
    else
        memset(target, 0, bytes);
}

bool take_record(reader *in, wire_header *header, reader *body) {
    TAKE(in, *header);
    *body = (reader){.at = take(in, header->bytes), .left = header->bytes};
    return !in->failed;
}

bp_partition take_partition(reader *in) {
    wire_partition counts;
    TAKE(in, counts);

    bp_partition partition = {.size = sizeof partition,
                              .binding_count = counts.binding_count,
                              .node_count = counts.node_count,
                              .node_stride = sizeof(bp_node),
                              .tensor_count = counts.tensor_count,
                              .tensor_stride = sizeof(bp_tensor)};
    partition.nodes = take(in, (uint64_t)counts.node_count * sizeof(bp_node));
    partition.tensors = take(in, (uint64_t)counts.tensor_count * sizeof(bp_tensor));
    return partition;
}
