/* What the files of the CUDA plugin share. The HIP plugin is built from the same files, over
 * another table of driver calls.
 *
 * `prepare` lowers a partition to a list of kernel launches. The second time that a plan runs with
 * the same bindings, its launches are captured as a graph, which is replayed from then on. */
#ifndef CUDA_GPU_H
#define CUDA_GPU_H

#include "driver.h"
#include "plugins/common/runtime/staging.h"

typedef struct {
    int handle;
    void *context; /* retained from the first question about the card, until the host has it rest */
    void *module;  /* the loaded kernels */
    uint32_t simplicity; /* how many sets of kernels it has given up */
} card;

struct bp_instance {
    driver_calls driver;
    const bp_services *services;

    /* The settings. */
    bool graphs, fusion, early_start;
    uint32_t tile_tokens; /* 0 for auto */
    enum { INTEGERS_AUTO, INTEGERS_NO, INTEGERS_YES } integer_tiles;

    uint32_t card_count;
    card cards[];
};

#define QUEUES 2
#define EVENT_RING 64

/* Event N is in slot N % EVENT_RING. If that has been reused, waiting for it only waits longer. */
typedef struct {
    void *stream;
    void *events[EVENT_RING];
    uint64_t last_event;
} work_queue;

typedef struct {
    const char *start, *end;
} pinned_range;

struct bp_device {
    const bp_instance *instance;
    const driver_calls *driver;
    void *context;
    bool lost; /* atomic, as event_wait may overlap other calls */

    card_kernels kernels;
    gpu_backend backend;
    device_address meetings; /* see launch_block */

    work_queue queues[QUEUES];
    void *capture_stream;
    bool captures_graphs;

    staging_ring staging;
    pinned_range *pinned;
    size_t pinned_count, pinned_capacity;

    uint64_t allocations;                    /* numbers the buffers */
    uint64_t captures, replays, live_graphs; /* for the counters extension */
};

struct bp_buffer {
    uint64_t serial;
    device_address address;
};

/* queues.c: errors and contexts. */

/* Turns the driver's error code into a status, and a message that starts with `call`. */
bp_status driver_status(const driver_calls *driver, int code, const char *call, bp_error *error);
/* Also remembers if the device was lost. */
bp_status device_status(bp_device *device, int code, const char *call, bp_error *error);

/* Calls the driver, and gives a status. */
#define DRIVER(device, call, error, ...)                                                           \
    device_status(device, (device)->driver->call(__VA_ARGS__), #call, error)

/* Driver calls need the device's context to be the thread's current one. Leaving puts back that of
 * the program, which may use the driver too. */
bp_status enter_context(bp_device *device, bp_error *error);
void leave_context(const driver_calls *driver);

/* queues.c: streams, events and transfers. The first four need the context. */

/* Close them even after a failure. */
bp_status open_queues(bp_device *device, bp_error *error);
void close_queues(bp_device *device);
/* Makes a queue's next work wait for an event of the other queue. */
bp_status queue_after(bp_device *device, uint32_t index, bp_event after, bp_error *error);
/* Marks the end of a call's work. If that or the work failed, waits for whatever was queued. */
bp_status queue_mark(bp_device *device, uint32_t index, bp_status status, bp_event *done,
                     bp_error *error);

bp_status gpu_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                         bp_event *done, bp_error *error);
bp_status gpu_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                         bp_event *done, bp_error *error);
bp_status gpu_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error);
bp_status gpu_pin(bp_device *device, void *memory, uint64_t bytes, bp_error *error);
void gpu_unpin(bp_device *device, void *memory);

/* overlaps.c */

/* How a launch overlaps its neighbours, where kernels can start early. See launch_block. */
typedef struct {
    bool starts_early, releases_at_once;
    uint32_t unsettled_slots;
} launch_overlap;

/* Gives one for each launch, which the caller frees even after a failure. */
bp_status plan_overlaps(const launch_list *list, launch_overlap **overlaps, bp_error *error);

/* plan.c */

bp_status gpu_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                      bp_needs *needs, bp_plan **plan, bp_error *error);
bp_status gpu_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch, bp_event *done,
                      bp_error *error);
bp_status gpu_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      uint64_t *node_ns, bp_error *error);
void gpu_release(bp_device *device, bp_plan *plan);

#endif
