/* What a host and a serving process say to each other, over either transport.
 *
 * A frame holds records, each a header and a body padded to 8 bytes. Only the last record of a
 * frame may be a question, and its answer is a frame of one record. The server sends nothing
 * unasked, so neither side can block the other by writing. Numbers are little-endian. Buffers and
 * plans go by handles, which count from 1 on each device.
 *
 * This header has the records, wire.h writes and reads them, and channel.h carries them. */
#ifndef REMOTE_PROTOCOL_H
#define REMOTE_PROTOCOL_H

#include "support/util.h"

/* Rises with any change here, or to a struct of plugin.h or ops.h that travels whole. */
#define PROTOCOL_VERSION 2

#define MOST_FRAME_BYTES (256 * MIB)
/* Of reads that a WAIT hasn't collected yet. */
#define MOST_UNCOLLECTED_BYTES (64 * MIB)
#define MOST_SERVED_DEVICES 64
#define QUEUE_COUNT 2

/* The kinds of record, each with its body. After "->" comes the answer to a question. */
enum {
    ASK_HELLO = 1,    /* uint32_t version -> wire_hello, bp_device_info[] */
    ASK_ECHO = 2,     /* anything -> nothing */
    ASK_OPEN = 3,     /* -> uint32_t, a sum of HAS_ flags */
    ASK_ALLOC = 4,    /* uint64_t bytes -> uint32_t handle */
    ASK_SUPPORTS = 5, /* a partition -> bp_verdict[] */
    ASK_CHOOSE = 6,   /* a partition -> bp_packing[] */
    ASK_PREPARE = 7,  /* uint32_t flags, bp_needs, a partition -> bp_needs, uint32_t handle */
    ASK_RECALL = 8,  /* wire_transfer -> uint32_t, 1 if the cache had its bytes, and it is queued */
    ASK_WAIT = 9,    /* -> the bytes of each DO_GET since the last, or the first failure */
    ASK_LIMITS = 10, /* -> uint64_t[2] */

    DO_SET = 32,     /* wire_transfer, its bytes */
    DO_GET = 33,     /* wire_transfer */
    DO_BIND = 34,    /* uint32_t plan, wire_binding[] for its slots and then its scratch */
    DO_COMPUTE = 35, /* uint32_t plan, bp_event after */
    DO_FREE = 36,    /* uint32_t buffer */
    DO_RELEASE = 37, /* uint32_t plan */
    DO_CLOSE = 38,
    DO_PART = 39, /* the host is done with the server */

    ANSWER = 64 /* its `subject` is a status; on a failure, the body is the message */
};

static inline bool is_question(uint32_t kind) {
    return kind < DO_SET;
}

/* A device's extensions. */
enum { HAS_PACKING = 1, HAS_LIMITS = 2 };

typedef struct {
    uint32_t kind;
    uint32_t subject; /* the index of a device */
    uint64_t bytes;
} wire_header;

typedef struct {
    uint32_t device_count;
    uint32_t caches_weights;
    char machine[64];
} wire_hello;

typedef struct {
    uint64_t low, high;
} content_hash;

enum {
    TRANSFER_ZEROS = 1, /* no bytes follow */
    TRANSFER_KEEP = 2,  /* `hash` is set, for the cache */
    TRANSFER_PACKED = 4 /* a bp_tensor follows */
};

/* Each DO_SET, DO_GET, DO_COMPUTE and successful ASK_RECALL is the next event of its queue. */
typedef struct {
    uint32_t buffer, queue, flags, reserved;
    bp_event after;
    uint64_t offset, bytes, packed_position;
    content_hash hash;
} wire_transfer;

typedef struct {
    uint32_t buffer, reserved;
    uint64_t offset;
} wire_binding;

/* Its nodes and tensors follow. */
typedef struct {
    uint32_t binding_count, node_count, tensor_count, reserved;
} wire_partition;

#endif
