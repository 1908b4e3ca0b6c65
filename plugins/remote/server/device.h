/* A device that is being served, and its events. The peer never waits to learn an event: both sides
 * count the work on each queue, and this side maps those counts to the plugin's own events. */
#ifndef REMOTE_SERVED_DEVICE_H
#define REMOTE_SERVED_DEVICE_H

#include "packings.h"
#include "weight_cache.h"

#define KEPT_EVENTS 16

typedef struct {
    const bp_offer *offer;
    uint32_t index;
    bp_device_info info;
    weight_cache *cache;

    /* The rest is zeros while the device is closed. */
    const bp_plugin *table;
    bp_device *handle;

    uint64_t issued[QUEUE_COUNT];              /* the peer's latest counts */
    bp_event events[QUEUE_COUNT][KEPT_EVENTS]; /* the plugin's own, for the last few of those */
    bp_status failure; /* of queued work; more is skipped until a wait reports it */
    bp_error failure_message;

    /* memory.c's */
    struct served_buffer *buffers; /* by handle */
    struct served_read *reads;
    size_t buffer_capacity, read_count, read_capacity;
    uint64_t uncollected_bytes;

    /* plans.c's */
    struct served_plan *plans; /* by handle */
    size_t plan_capacity;
    packing_list packings;
} served_device;

/* One record for a device. If it is a question, its handler adds to the answer. */
typedef struct {
    served_device *device;
    reader *body;
    frame *answer;
} request;
typedef bp_status request_handler(request asked, bp_error *error);

const void *extension_of(const served_device *device, const char *name);

/* Counts the peer's next event on a queue, and turns *after into the plugin's own. It is counted
 * even if the work then fails, as the peer has counted it too. */
bp_status begin_event(served_device *device, uint32_t queue, bp_event *after, bp_error *error);
/* Takes the plugin's event for that work. */
void end_event(served_device *device, uint32_t queue, bp_event done);

/* Keeps a failure of queued work for the peer's next wait. It ignores BP_OK. */
void note_failure(served_device *device, bp_status status, const bp_error *error);
/* These wait for queued work, and note any failure. */
void await_queue(served_device *device, uint32_t queue);
void await_all_work(served_device *device);

static inline bool is_within(uint64_t offset, uint64_t bytes, uint64_t size) {
    return offset <= size && bytes <= size - offset;
}

#endif
