/* Writes and reads frames. Neither reports a failure at once: it sets `failed`, which stays set, so
 * that a whole record needs only one check. Each item is padded to 8 bytes. */
#ifndef REMOTE_WIRE_H
#define REMOTE_WIRE_H

#include "protocol.h"

/* A frame that is being written, or has been received. Its owner frees `data`. */
typedef struct {
    char *data;
    size_t size, capacity;
    size_t record; /* where the last one starts */
    bool failed;   /* memory ran out */
} frame;

bool resize_frame(frame *out, size_t size);
void begin_record(frame *out, uint32_t kind, uint32_t subject);
/* Adds an item to the last record, and returns its place or null. With no `data` it is zeros. */
void *put(frame *out, const void *data, size_t bytes);
#define PUT(out, value) put(out, &(value), sizeof(value))
/* At this version's strides. */
void put_partition(frame *out, const bp_partition *partition);

/* What is left of a frame or a body. */
typedef struct {
    const char *at;
    size_t left;
    bool failed; /* it ran short */
} reader;

/* The bytes stay in the frame. Null if there are too few. */
const void *take(reader *in, uint64_t bytes);
/* Zeros if there are too few. */
void take_into(reader *in, void *target, size_t bytes);
#define TAKE(in, value) take_into(in, &(value), sizeof(value))
bool take_record(reader *in, wire_header *header, reader *body);
/* It points into the frame, and is not yet validated. */
bp_partition take_partition(reader *in);

content_hash hash_content(const void *data, size_t bytes);

static inline bool is_same_hash(content_hash a, content_hash b) {
    return a.low == b.low && a.high == b.high;
}

#endif
