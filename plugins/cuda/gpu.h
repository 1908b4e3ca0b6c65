/* The CUDA plugin's insides. `prepare` lowers a partition to a list of launches, whose addresses
 * are filled in when it is bound, and which is then captured as a graph. */
#ifndef CUDA_GPU_H
#define CUDA_GPU_H

#include "driver.h"
#include "plugins/common/partition.h"
#include "support/layout.h"

#define KERNEL_NUMBER(name) KERNEL_##name,
typedef enum { KERNELS(KERNEL_NUMBER) KERNEL_COUNT } kernel;

#define EVENT_RING 64
#define ALIGNMENT 256

typedef struct {
    int handle;
    void *context; /* retained from the first question about the card until the plugin closes */
    void *module;
} card;

struct bp_instance {
    driver_calls driver;
    bool graphs, fusion, early_start;
    uint32_t card_count;
    card cards[];
};

/* Event N is in slot N % EVENT_RING. If that has been reused, waiting for it only waits longer. */
typedef struct {
    void *stream;
    void *events[EVENT_RING];
    uint64_t count;
} queue;

struct bp_device {
    const bp_instance *instance;
    const driver_calls *driver;
    void *context;
    void *functions[KERNEL_COUNT];
    queue queues[2];
    void *capture_stream;
    int multiprocessors;
    int architecture; /* that the loaded kernels were compiled for, as in 90 */
    bool lost;
    uint64_t captures, replays;
};

struct bp_buffer {
    device_address address;
};

/* An address among a launch's arguments. Indices past the tensors are the plan's temporaries. */
typedef struct {
    uint32_t position, tensor;
} patch;

#define MOST_PATCHES 32

typedef struct {
    kernel function;
    uint32_t node; /* that its time is charged to */
    uint32_t grid[3], threads, shared_bytes;
    union {
        node_arguments node;
        rope_arguments rope;
        product_arguments product;
    } arguments;
    patch patches[MOST_PATCHES];
    uint32_t patch_count;
} launch;

struct bp_plan {
    bp_partition partition;
    const bp_device *device;
    launch *launches;
    size_t launch_count, launch_capacity;
    layout_block *scratch; /* by tensor, and then by temporary */
    uint32_t scratch_count, buffer_count;
    device_address *bound; /* the bindings and scratch buffers that the launches hold */
    bool has_run;          /* with those */
    void *graph;
};

/* Calls the driver, and gives a status. The device's context must be current. */
#define DRIVER(device, call, error, ...)                                                           \
    device_status(device, (device)->driver->call(__VA_ARGS__), #call, error)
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
bp_status queue_after(bp_device *device, uint32_t index, bp_event after, bp_error *error);
/* Marks the end of a call's work. If that or the work failed, waits for whatever was queued. */
bp_status queue_mark(bp_device *device, uint32_t index, bp_status status, bp_event *done,
                     bp_error *error);
bp_status gpu_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                         bp_event *done, bp_error *error);
bp_status gpu_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                         bp_event *done, bp_error *error);
bp_status gpu_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error);
void gpu_choose_packing(bp_device *device, const bp_partition *graph, bp_packing *packings);

/* plan.c */
bp_status gpu_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                      bp_needs *needs, bp_plan **plan, bp_error *error);
bp_status gpu_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch, bp_event *done,
                      bp_error *error);
bp_status gpu_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      uint64_t *node_ns, bp_error *error);
void gpu_release(bp_device *device, bp_plan *plan);

/* lower.c. False if memory ran out. */
bool lower_partition(bp_plan *plan);

static inline int64_t row_bytes_of(const bp_tensor *tensor) {
    return tensor->layout ? ROUND_UP(tensor->stride[2], 16) : tensor->stride[2];
}

static inline uint32_t gemm_shared_bytes(const bp_device *device) {
    return (device->architecture >= 80 ? 3 : 2) * GEMM_STAGE_BYTES;
}

#endif
