/* What the files of the Vulkan plugin share. An adapter is a physical device, and what it can do. A
 * device's compute and transfer queues are one VkQueue, whose progress fences mark. */
#ifndef VULKAN_VULKAN_H
#define VULKAN_VULKAN_H

#include "api.h"
#include "plugins/common/lowering/launches.h"
#include "plugins/common/runtime/staging.h"

/* Each variant of a kernel needs what those before it need. */
typedef enum { VARIANT_BASELINE, VARIANT_SUBGROUPS, VARIANT_DOT, VARIANT_MATRICES } variant;

/* How much work one command buffer may hold, so that the driver's watchdog doesn't take it for a
 * hang. It gets at least one dispatch, however large. */
typedef struct {
    uint64_t dispatches, bytes, microseconds;
} submit_budget;

typedef struct {
    uint32_t vendor; /* its PCI number */
    submit_budget budget;
    uint32_t matvec_threads, matvec_groups;
    bool has_many_registers; /* enough for 128 threads to hold a tile of cooperative matrices */
    /* A subgroup's threads share them, so the narrowest subgroups spill least. */
    bool has_few_registers;
    /* Matrices are emulated, or too small to pay, on a device that has narrower subgroups. */
    uint32_t least_matrix_subgroup;
    /* The values of a head that one subgroup has registers for in flash attention; 0 for 256. */
    uint32_t head_slice;
    /* It loads a matrix by rows one element at a time, so attention stages values by columns. */
    bool turns_values;
    const char *reason; /* for the budget */
} driver_quirks;

#define MOST_DEVICE_EXTENSIONS 8
/* How many times faster cooperative matrices are taken to multiply. */
#define MATRIX_SPEEDUP 4

/* What a launch binds. */
typedef struct {
    VkDescriptorSet set;
    VkPipeline pipeline;
    bool owns_pipeline;
} launch_state;

/* What a physical device offers, less what the settings turn off. */
typedef struct {
    VkPhysicalDevice handle;
    variant most_variant; /* that it may use */

    VkPhysicalDeviceProperties properties;
    bp_device_info info;
    const driver_quirks *quirks;

    uint32_t family; /* of the queue to use */
    uint32_t timestamp_bits, processors, most_threads, subgroup_size, narrowest_subgroup;
    bool narrows_subgroups; /* to the narrowest, from the driver's usual size */
    bool has_subgroups, has_dot, accelerates_dot, has_matrices;
    bool has_budget;    /* the driver says how much memory is free */
    uint32_t matrix[3]; /* M, N and K of its cooperative matrices */

    const char *extensions[MOST_DEVICE_EXTENSIONS]; /* to enable */
    uint32_t extension_count;
} adapter;

struct bp_instance {
    vulkan_api vk;
    const bp_services *services;
    adapter *adapters;
};

struct bp_buffer {
    uint64_t serial;
    VkBuffer handle;
    VkDeviceMemory memory;
    char *mapped;   /* if the host can reach it */
    bool is_cached; /* by the host's processor */
};

#define SUBMISSIONS 16

typedef struct {
    VkCommandBuffer commands; /* the transfers that go first */
    VkFence fence;
    uint64_t last_event; /* that the fence stands for; 0 if the slot is free */
    uint32_t waiters;    /* threads that wait for the fence, which can't be reset meanwhile */
} submission;

/* Every call gets an event. Small transfers gather in the next submission's command buffer, until
 * there is work to go with them or someone waits. */
typedef struct {
    VkQueue handle;
    VkCommandPool pool;
    pthread_mutex_t lock; /* for all of this struct */
    submission ring[SUBMISSIONS];
    uint64_t submission_count;
    uint64_t last_event, completed_event;

    bool is_recording;
    uint32_t gathered_transfers;

    bp_status failure; /* every call gives it, once there is one */
    bp_error cause;
} work_queue;

/* Kernels for the extra weight types have a product's slots, and then the codebooks. */
enum { LAYOUT_NODE, LAYOUT_PRODUCT, LAYOUT_EXTRA, LAYOUTS };

static inline uint32_t storage_buffers_of(int layout) {
    static const uint32_t counts[LAYOUTS] = {NODE_SLOTS, PRODUCT_SLOTS, PRODUCT_SLOTS + 1};
    return counts[layout];
}

struct bp_device {
    const vulkan_api *vk;
    const bp_services *services;
    const adapter *adapter;
    VkDevice handle;
    VkPhysicalDeviceMemoryProperties memory;

    VkDescriptorSetLayout set_layouts[LAYOUTS]; /* null where the device has too few bindings */
    VkPipelineLayout pipeline_layouts[LAYOUTS];
    gpu_backend backend;

    submit_budget budget;
    work_queue queue;
    staging_ring staging;
    bp_buffer *staging_buffer; /* made when it is first needed */

    uint64_t allocations;                           /* numbers the buffers */
    uint64_t command_buffers, recordings, barriers; /* for the counters extension */
};

/* Calls a function that takes the device first, and gives a status. */
#define VK(device, call, error, ...)                                                               \
    vulkan_status((device)->vk->call((device)->handle, __VA_ARGS__), #call, error)

static inline int64_t setting_of(const bp_services *services, const char *key) {
    return services->setting_number(services->context, key);
}

/* adapters.c */
/* Fills in an adapter that has only its first two fields. */
void examine_adapter(const bp_instance *instance, adapter *card);
/* Adds the total and free memory, as they are now. */
void count_memory(const vulkan_api *vk, const adapter *card, bp_device_info *info);
bp_status create_device(const vulkan_api *vk, const adapter *card, VkDevice *handle,
                        bp_error *error);

/* quirks.c */
const driver_quirks *quirks_of(const VkPhysicalDeviceProperties *properties);

/* matrix_kernels.c */
void describe_matrix_kernels(const adapter *card, gpu_backend *backend);
/* How many subgroups share a query in flash attention. */
uint32_t count_head_slices(const adapter *card, uint32_t key_size);

/* memory.c */
bp_status vulkan_alloc(bp_device *device, uint64_t bytes, bp_buffer **buffer, bp_error *error);
void vulkan_free(bp_device *device, bp_buffer *buffer);
bp_status vulkan_set_tensor(bp_device *device, const bp_transfer *transfer, const void *source,
                            bp_event *done, bp_error *error);
bp_status vulkan_get_tensor(bp_device *device, const bp_transfer *transfer, void *target,
                            bp_event *done, bp_error *error);
bp_status vulkan_event_wait(bp_device *device, bp_event event, uint64_t timeout_ns,
                            bp_error *error);

/* queue.c */
/* Close it even after a failure. */
bp_status open_queue(bp_device *device, bp_error *error);
void close_queue(bp_device *device);
/* A copy, or with no `from` a fill of whole words with zeros. */
bp_status queue_transfer(bp_device *device, VkBuffer from, VkBuffer to, VkBufferCopy range,
                         bp_event *done, bp_error *error);
/* Submits each command buffer by itself, as a driver's watchdog times whole submissions. */
bp_status queue_commands(bp_device *device, const VkCommandBuffer *list, size_t count,
                         bp_event *done, bp_error *error);
bp_status wait_for_queue(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error);
/* Makes the `later` stages wait for all work so far in the `earlier` ones, and see what it wrote.
 */
void add_barrier(const vulkan_api *vk, VkCommandBuffer commands, VkPipelineStageFlags earlier,
                 VkPipelineStageFlags later);

/* pipelines.c */
bp_status open_pipelines(bp_device *device, bp_error *error);
void close_pipelines(bp_device *device);
int layout_of(const kernel_key *key);
VkPipeline pipeline_of(const launch *call);
/* The launch's kernel again, for just the arguments in its uniform block. The caller destroys it.
 */
bp_status specialize_pipeline(bp_device *device, const launch *call, const void *block,
                              VkPipeline *pipeline, bp_error *error);

/* plan.c */
bp_status vulkan_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                         bp_needs *needs, bp_plan **plan, bp_error *error);
bp_status vulkan_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         bp_event *done, bp_error *error);
bp_status vulkan_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         uint64_t *node_ns, bp_error *error);
void vulkan_release(bp_device *device, bp_plan *plan);

/* recording.c */
typedef struct {
    VkCommandPool pool;
    VkCommandBuffer *buffers;
    size_t count;     /* that are recorded */
    size_t allocated; /* from the pool, and kept for the next recording */
    size_t capacity;
} command_list;

/* Replaces what `commands` held. With `timestamps`, writes one at the start, and one after each
 * launch. */
bp_status record_launches(bp_device *device, const launch_list *list, const launch_state *states,
                          VkQueryPool timestamps, command_list *commands, bp_error *error);
void free_commands(bp_device *device, command_list *commands);

#endif
