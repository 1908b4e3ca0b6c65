/* The insides of the CUDA and HIP plugins. `prepare` lowers a partition to a list of launches,
 * which is captured as a graph once it has run with the same bindings before. */
#ifndef CUDA_GPU_H
#define CUDA_GPU_H

#include "driver.h"
#include "plugins/common/runtime/staging.h"

#define EVENT_RING 64

typedef struct {
    int handle;
    void *context; /* retained from the first question about the card until the plugin closes */
    void *module;
} card;

struct bp_instance {
    driver_calls driver;
    const bp_services *services;
    bool graphs, fusion, early_start;
    size_t tile_choice; /* among the setting's choices */
    uint32_t card_count;
    card cards[];
};

/* Event N is in slot N % EVENT_RING. If that has been reused, waiting for it only waits longer. */
typedef struct {
    void *stream;
    void *events[EVENT_RING];
    uint64_t count;
} queue;

typedef struct {
    const char *start, *end;
} pinned_range;

struct bp_device {
    const bp_instance *instance;
    const driver_calls *driver;
    void *context;
    card_kernels kernels;
    gpu_backend backend;
    queue queues[2];
    void *capture_stream;
    device_address meetings; /* see launch_block */
    staging_ring staging;
    pinned_range *pinned;
    size_t pinned_count, pinned_capacity;
    bool captures_graphs, lost;
    uint64_t allocations, captures, replays, live_graphs;
};

struct bp_buffer {
    uint64_t serial;
    device_address address;
};

/* How a launch overlaps those before it, where kernels can start early. See launch_block. */
typedef struct {
    bool starts_early, releases_at_once;
    uint32_t unsettled_slots;
} launch_overlap;

struct bp_plan {
    launch_list list;
    launch_overlap *overlaps;
    bool has_run; /* with its present bindings */
    void *graph;
};

/* Calls the driver, and gives a status. The device's context must be current. */
#define DRIVER(device, call, error, ...)                                                           \
    device_status(device, (device)->driver->call(__VA_ARGS__), #call, error)
bp_status driver_status(const driver_calls *driver, int code, const char *call, bp_error *error);
bp_status device_status(bp_device *device, int code, const char *call, bp_error *error);

/* Runs an expression with the device's context current, and leaves the caller's as it was. */
#define IN_CONTEXT(device, error, expression)                                                      \
    __extension__({                                                                                \
        bp_status context_result = DRIVER(device, push_context, error, (device)->context);         \
        if (context_result == BP_OK) {                                                             \
            context_result = (expression);                                                         \
            (device)->driver->pop_context(&(void *){NULL});                                        \
        }                                                                                          \
        context_result;                                                                            \
    })

/* queues.c */
bp_status open_staging(bp_device *device, bp_error *error);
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

/* overlaps.c. One for each launch; the caller frees them. */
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
