/* What the files of the OpenCL plugin share. An adapter is a device of some platform, and what it
 * can do. The driver compiles each kernel from source when a plan first needs it. */
#ifndef OPENCL_OPENCL_H
#define OPENCL_OPENCL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "plugins/common/lowering/launches.h"
#include "plugins/common/runtime/staging.h"

// clang-format off
#define OPENCL_CALLS(X) \
    X(GetPlatformIDs) X(GetPlatformInfo) X(GetDeviceIDs) X(GetDeviceInfo) X(CreateContext) \
    X(ReleaseContext) X(CreateCommandQueue) X(ReleaseCommandQueue) X(CreateBuffer) \
    X(ReleaseMemObject) X(EnqueueMapBuffer) X(EnqueueUnmapMemObject) X(EnqueueWriteBuffer) \
    X(EnqueueReadBuffer) X(EnqueueFillBuffer) X(EnqueueNDRangeKernel) X(Flush) X(Finish) \
    X(WaitForEvents) X(GetEventInfo) X(GetEventProfilingInfo) X(RetainEvent) X(ReleaseEvent) \
    X(CreateProgramWithSource) X(CreateProgramWithBinary) X(BuildProgram) X(GetProgramInfo) \
    X(GetProgramBuildInfo) X(ReleaseProgram) X(CreateKernel) X(GetKernelWorkGroupInfo) \
    X(SetKernelArg) X(ReleaseKernel) X(GetExtensionFunctionAddressForPlatform)
// clang-format on

#define DECLARE_OPENCL_CALL(name) __typeof__(cl##name) *(name);
typedef cl_int subgroup_question(cl_kernel, cl_device_id, cl_uint, size_t, const void *, size_t,
                                 void *, size_t *);
typedef struct {
    OPENCL_CALLS(DECLARE_OPENCL_CALL)
    subgroup_question *GetKernelSubGroupInfo; /* null in a loader before 2.1 */
} opencl_calls;

/* What a device offers, less what the settings turn off. */
typedef struct {
    cl_platform_id platform;
    cl_device_id id;
    bool takes_extensions;

    bp_device_info info;
    char identity[512]; /* the device, its platform and its driver, for the cache */
    char variant[200];  /* compiler options for the faster kernels; empty if it has none */
    bool has_subgroups; /* of an extension */
    bool has_shuffles;  /* through those, or through NVIDIA's PTX */
    bool accelerates_dot;
    uint32_t processors, most_threads, shared_bytes, team;
} adapter;

struct bp_instance {
    opencl_calls cl;
    const bp_services *services;
    adapter *adapters;
    size_t adapter_count, adapter_capacity;
};

#define QUEUES 2
#define EVENT_RING 64

/* Event N is in slot N % EVENT_RING. If that has been reused, waiting for it only waits longer. */
typedef struct {
    cl_command_queue handle;
    cl_event events[EVENT_RING];
    uint64_t last_event;
} work_queue;

struct bp_device {
    const opencl_calls *cl;
    const bp_services *services;
    const adapter *adapter;
    cl_context context;
    gpu_backend backend;

    work_queue queues[QUEUES];
    pthread_mutex_t lock; /* for the queues' events, as event_wait may overlap other calls */
    bool lost;            /* atomic */

    staging_ring staging;
    cl_mem staging_buffer;

    uint64_t allocations;                     /* numbers the buffers */
    uint64_t compilations, argument_settings; /* for the counters extension */
};

struct bp_buffer {
    uint64_t serial;
    cl_mem handle;
};

/* `call` is the function's name without "cl", for the message. */
bp_status opencl_status(cl_int code, const char *call, bp_error *error);

/* Calls a function that returns an error code, and gives a status. */
#define CL(device, call, error, ...) opencl_status((device)->cl->call(__VA_ARGS__), #call, error)

/* adapters.c. BP_NOT_FOUND says why there is no device. */
bp_status find_adapters(bp_instance *instance, bp_error *error);
/* Fills in an adapter that has only its first three fields. */
void examine_adapter(const bp_instance *instance, adapter *card);

/* programs.c */
/* The backend's `build`. */
bp_status build_program(bp_device *device, const kernel_key *key, void **built, bp_error *error);
bp_status create_kernel(bp_device *device, cl_program program, kernel function, cl_kernel *made,
                        bp_error *error);
/* Logs the compiler's words from the last build that failed for this device, if one has. */
void report_failed_build(const bp_services *services, const adapter *card);

/* queues.c */
/* Close them even after a failure. */
bp_status open_queues(bp_device *device, bp_error *error);
void close_queues(bp_device *device);

typedef struct {
    cl_uint count;
    const cl_event *events;
} wait_list;

/* What work on a queue must wait for, to come after an event. Empty if that is of the same queue.
 */
wait_list wait_list_for(bp_device *device, uint32_t index, bp_event after);
/* Keeps the event that ends a call's work. If the call failed, waits for whatever it queued. */
bp_status queue_mark(bp_device *device, uint32_t index, bp_status status, cl_event event,
                     bp_event *done, bp_error *error);

bp_status opencl_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                            bp_event *done, bp_error *error);
bp_status opencl_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                            bp_event *done, bp_error *error);
bp_status opencl_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns,
                            bp_error *error);

/* plan.c */
bp_status opencl_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                         bp_needs *needs, bp_plan **plan, bp_error *error);
bp_status opencl_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         bp_event *done, bp_error *error);
bp_status opencl_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         uint64_t *node_ns, bp_error *error);
void opencl_release(bp_device *device, bp_plan *plan);

#endif
