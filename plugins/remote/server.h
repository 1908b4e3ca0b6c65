/* The serving side. It trusts nothing that arrives: every handle, range and graph is checked before
 * a plugin sees it. */
#ifndef REMOTE_SERVER_H
#define REMOTE_SERVER_H

#include "protocol.h"

/* weight_cache.c: pieces of weights on disk, by their content. Nothing in it can fail. */
typedef struct {
    char *folder; /* null for no cache */
    uint64_t limit, used;
    struct cached_file *old; /* what was there at first, the least recently used last */
    size_t old_count, old_capacity;
} weight_cache;
void open_weight_cache(weight_cache *cache, const char *folder, uint64_t limit);
void close_weight_cache(weight_cache *cache);
bool recall_weight(const weight_cache *cache, content_hash hash, void *target, uint64_t bytes);
void keep_weight(weight_cache *cache, content_hash hash, const void *data, uint64_t bytes);

/* Answers until the peer parts or the line fails, and then frees all that the peer had. */
bp_status serve_peer(channel *line, const bp_offer *offer, const char *machine, weight_cache *cache,
                     bp_error *error);

/* The rest is shared by server*.c. */
#define KEPT_EVENTS 16

typedef struct {
    bp_buffer *buffer; /* null if the handle is free */
    uint64_t bytes;
} served_buffer;

typedef struct {
    bp_plan *plan;
    uint32_t slot_count, count; /* without and with scratch */
    uint64_t *sizes;            /* null if the handle is free */
    wire_binding *handles;
    bp_binding *bindings;
} served_plan;

typedef struct {
    void *data;
    uint64_t bytes;
} served_read;

/* A packed weight, or one use of it, as the device chose. */
typedef struct {
    content_hash key;
    uint64_t unit;
} known_packing;

typedef struct {
    const bp_offer *offer;
    uint32_t index;
    bp_device_info info;
    const bp_plugin *table; /* null while it is closed */
    bp_device *handle;
    served_buffer *buffers;
    served_plan *plans;
    served_read *reads;
    known_packing *packings;
    size_t buffer_capacity, plan_capacity, read_count, read_capacity, packing_count,
        packing_capacity;
    uint64_t uncollected_bytes;
    uint64_t issued[2];
    bp_event events[2][KEPT_EVENTS]; /* the plugin's own, for the peer's latest */
    bp_status failure;               /* of queued work; more is skipped until a wait reports it */
    bp_error failure_message;
    weight_cache *cache;
} served_device;

/* Each takes one record's body, and adds to the answer if the record is a question. */
typedef bp_status record_handler(served_device *device, reader *body, frame *answer,
                                 bp_error *error);

static inline bool is_within(uint64_t offset, uint64_t bytes, uint64_t size) {
    return offset <= size && bytes <= size - offset;
}

static inline const void *extension_of(const served_device *device, const char *name) {
    return device->table->extension ? device->table->extension(device->handle, name) : NULL;
}

/* server_memory.c */
record_handler serve_alloc, serve_free, serve_set, serve_recall, serve_get, serve_wait;
void free_served_memory(served_device *device);
void note_failure(served_device *device, bp_status status, const bp_error *error);
/* Waits for all queued work. */
void drain(served_device *device);
bp_status find_buffer(const served_device *device, uint32_t handle, uint64_t offset, uint64_t bytes,
                      bp_buffer **buffer, bp_error *error);
/* Starts the peer's next event on a queue, and turns `after` into the plugin's. */
bp_status begin_event(served_device *device, uint32_t queue, bp_event *after, bp_error *error);
void end_event(served_device *device, uint32_t queue, bp_event done);

/* server_plans.c */
record_handler serve_supports, serve_choose, serve_prepare, serve_bind, serve_compute,
    serve_release;
void free_served_plans(served_device *device);
/* 0 if the device never chose to pack such a weight so. */
uint64_t packing_unit(const served_device *device, const bp_tensor *weight);

#endif
