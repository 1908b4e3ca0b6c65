/* Writes and reads frames. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "protocol.h"

#define PADDED(bytes) ROUND_UP((uint64_t)(bytes), 8)

bool resize_frame(frame *out, size_t size) {
    if (size > MOST_FRAME_BYTES || !RESERVE(out->data, out->capacity, size))
        return false;
    out->size = size;
    return true;
}

void *put(frame *out, const void *data, size_t bytes) {
    size_t start = out->size;
    out->failed |= bytes > MOST_FRAME_BYTES || !resize_frame(out, start + PADDED(bytes));
    if (out->failed)
        return NULL;
    size_t copied = data ? bytes : 0;
    if (copied)
        memcpy(out->data + start, data, copied);
    memset(out->data + start + copied, 0, out->size - start - copied);
    uint64_t body = out->size - out->record - sizeof(wire_header);
    memcpy(out->data + out->record + offsetof(wire_header, bytes), &body, sizeof body);
    return out->data + start;
}

void begin_record(frame *out, uint32_t kind, uint32_t subject) {
    out->record = out->size;
    put(out, &(wire_header){kind, subject, 0}, sizeof(wire_header));
}

static void put_array(frame *out, const void *items, size_t count, size_t stride, size_t size) {
    char *target = put(out, NULL, count * size);
    for (size_t i = 0; target && i < count; i++)
        memcpy(target + i * size, (const char *)items + i * stride, MIN(stride, size));
}

void put_partition(frame *out, const bp_partition *partition) {
    wire_partition counts = {partition->binding_count, partition->node_count,
                             partition->tensor_count, 0};
    PUT(out, counts);
    put_array(out, partition->nodes, counts.node_count, partition->node_stride, sizeof(bp_node));
    put_array(out, partition->tensors, counts.tensor_count, partition->tensor_stride,
              sizeof(bp_tensor));
}

const void *take(reader *in, uint64_t bytes) {
    in->failed |= bytes > in->left || PADDED(bytes) > in->left;
    if (in->failed || !in->at)
        return NULL;
    const char *start = in->at;
    in->at += PADDED(bytes);
    in->left -= PADDED(bytes);
    return start;
}

void take_into(reader *in, void *target, size_t bytes) {
    const void *source = take(in, bytes);
    if (source)
        memcpy(target, source, bytes);
    else
        memset(target, 0, bytes);
}

bool take_record(reader *in, wire_header *header, reader *body) {
    TAKE(in, *header);
    *body = (reader){take(in, header->bytes), header->bytes, false};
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

content_hash hash_content(const void *data, size_t bytes) {
    XXH128_hash_t hash = XXH3_128bits(data, bytes);
    return (content_hash){hash.low64, hash.high64};
}
