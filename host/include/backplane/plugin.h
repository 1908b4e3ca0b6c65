/* The plugin ABI: with ops.h, all that a plugin needs. A plugin exports bp_plugin_v1 and imports
 * nothing from the host. It never aborts, exits, prints, reads the environment or installs a
 * signal handler.
 *
 * Growth: structs grow only at the end, behind `size` or a stride, and a zero field means the old
 * behaviour. Whoever owns a struct sets its size; the other side touches nothing beyond it. Write
 * zero to a `reserved` field. Ignore it when you read, as you do a flag that you don't know: a
 * later host puts only hints there.
 *
 * Threads: calls on one device come one at a time, from any thread; event_wait may overlap them.
 * Calls on different devices may overlap.
 *
 * Lifetimes: only idle objects are freed. Arguments last for the call, except the services (until
 * close) and the host memory of a transfer (until its event completes).
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_PLUGIN_H
#define BACKPLANE_PLUGIN_H

#include <stdarg.h>
#include <stdio.h>

#include "ops.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BP_EXPORT __attribute__((visibility("default")))

typedef int32_t bp_status;
enum {
    BP_OK = 0,
    BP_FAILED = 1,  /* none of the below; treat a status that you don't know as this */
    BP_INVALID = 2, /* a bad argument, setting or file */
    BP_OUT_OF_MEMORY = 3,
    BP_UNSUPPORTED = 4,
    BP_DEVICE_LOST = 5, /* from now on every wait says so, and teardown doesn't block */
    BP_PENDING = 6,     /* event_wait timed out; not a failure */
    BP_NOT_FOUND = 7,   /* no such file, device or driver */
    BP_CANCELLED = 8
};

/* Filled only on failure. It needs no allocation, so it works when memory has run out. */
typedef struct bp_error {
    char message[1024];
} bp_error;

/* For `return bp_fail(error, BP_INVALID, "...")`. `error` may be null. */
__attribute__((format(printf, 3, 4))) static inline bp_status
bp_fail(bp_error *error, bp_status status, const char *format, ...) {
    if (error) {
        va_list arguments;
        va_start(arguments, format);
        (void)vsnprintf(error->message, sizeof error->message, format, arguments);
        va_end(arguments);
    }
    return status;
}

/* Handles. Each plugin defines these structs as it likes. */
typedef struct bp_instance bp_instance; /* the plugin, from open to close */
typedef struct bp_device bp_device;     /* from device_open to device_close */
typedef struct bp_buffer bp_buffer;     /* device memory, from alloc to free */
typedef struct bp_plan bp_plan; /* a partition that is ready to run, from prepare to release */

/* Settings and services ---------------------------------------------------------------------- */

enum {
    BP_SETTING_TEXT = 0,
    BP_SETTING_BOOL = 1,    /* yes/no, true/false, on/off, 1/0 */
    BP_SETTING_INTEGER = 2, /* from `minimum` to `maximum` */
    BP_SETTING_SIZE = 3,    /* bytes, as in "1.5 GiB" */
    BP_SETTING_CHOICE = 4,  /* one of `choices`; its number is its place there, from 0 */
    BP_SETTING_PATHS = 5    /* separated by colons; the host makes each absolute */
};

/* One key of the section [plugin.NAME]. The host checks values before `open`, and takes a type that
 * it doesn't know for text. The host's own key there is `isolate`. */
typedef struct bp_setting {
    const char *key;           /* lower case */
    const char *default_value; /* as a user would write it; never null */
    const char *help;          /* a sentence for `backplane config` */
    const char *choices;       /* separated by commas */
    int64_t minimum;
    int64_t maximum; /* both zero: any */
    uint32_t type;   /* a BP_SETTING_* */
    uint32_t reserved;
} bp_setting;

enum { BP_LOG_WARNING = 1, BP_LOG_INFO = 2, BP_LOG_DEBUG = 3 };

/* Any thread may call these. Pass `context` back as the first argument. */
typedef struct bp_services {
    uint32_t size;
    uint32_t reserved;
    void *context;
    /* Takes a BP_LOG_* level and one line, which the host starts with the plugin's name. */
    void (*log)(void *context, uint32_t level, const char *message);
    /* The value of a declared setting; null or 0 for any other key. A text lasts until close. */
    const char *(*setting_text)(void *context, const char *key);
    int64_t (*setting_number)(void *context, const char *key);
    /* This plugin's own folder for caches, which may not exist yet; null if there is none. */
    const char *cache_folder;
} bp_services;

/* Devices ------------------------------------------------------------------------------------ */

enum {
    BP_KIND_CPU = 1,
    BP_KIND_DISCRETE = 2,
    BP_KIND_INTEGRATED = 3,
    BP_KIND_SOFTWARE = 4, /* an emulation, used only when named */
    BP_KIND_ACCELERATOR = 5
};

/* The host zeroes it and sets `size`. Zero or empty means "unknown" or "no limit". */
typedef struct bp_device_info {
    uint32_t size;
    uint32_t kind;           /* a BP_KIND_* */
    char description[128];   /* the product's name, for people */
    char machine[64];        /* empty for this one */
    char pci_address[32];    /* as in 0000:01:00.0 */
    uint8_t uuid[16];        /* with the address, it shows which devices are one card */
    uint64_t memory_total;   /* bytes */
    uint64_t memory_free;    /* bytes; the host takes no more, unless settings say so */
    uint64_t max_allocation; /* bytes in the largest buffer */
    uint32_t alignment;      /* of a binding's offset: a power of two */
    uint32_t memory_is_host; /* 1 if its memory is the host's */
    uint64_t memory_rate;    /* rough bytes a second */
    uint64_t compute_rate;   /* rough multiply-adds a second, on quantized weights */
    uint64_t link_rate;      /* rough bytes a second from the host */
    uint64_t link_latency;   /* rough nanoseconds to hand it a little work and get the result */
    char unusable[256];      /* why device_open would fail; empty if it should work */
    /* Only a plugin that relays another host's devices sets these two. */
    char name[64];         /* as in rank1/cuda:0 */
    uint64_t memory_limit; /* the budget that its settings give it there */
    /* Since 1.1. The driver's name and version. A device that gives them gets a trial on its first
     * use: the host measures its rates and checks its results, and keeps the findings until this
     * text, the description, the plugin's file or its settings change. */
    char driver[128];
} bp_device_info;

/* Events and transfers ----------------------------------------------------------------------- */

/* Each queue runs in order. They may be one queue underneath. */
enum { BP_QUEUE_COMPUTE = 0, BP_QUEUE_TRANSFER = 1 };

/* Counts rise within a queue, from 1. A count of 0 is an event that has already completed. */
typedef struct bp_event {
    uint64_t count;
    uint32_t queue;
    uint32_t reserved;
} bp_event;

#define BP_WAIT_FOREVER UINT64_MAX

enum { BP_TRANSFER_WEIGHT = 1 /* a later run is likely to send the same bytes */ };

/* A copy between host memory and a buffer. */
typedef struct bp_transfer {
    uint32_t size;
    uint32_t queue; /* a BP_QUEUE_* */
    bp_event after; /* an earlier event of this device to wait for */
    bp_buffer *buffer;
    uint64_t offset; /* any byte of the buffer */
    uint64_t bytes;  /* of host memory; never 0 */
    /* Set for a piece of a packed weight. `offset` is then where the whole weight starts, and the
     * host memory holds its GGUF bytes from `packed_position`, a multiple of the packing's unit. */
    const bp_tensor *packed;
    uint64_t packed_position;
    uint64_t flags; /* hints: any of BP_TRANSFER_* */
} bp_transfer;

/* Graphs ------------------------------------------------------------------------------------- */

/* Whether a device can run one node. */
typedef struct bp_verdict {
    uint32_t supported; /* the host zeroes it, so whatever a plugin doesn't know is declined */
    char reason[92];    /* why not; users see it */
} bp_verdict;

static inline bp_verdict *bp_verdict_at(bp_verdict *verdicts, uint32_t stride, uint32_t index) {
    void *verdict = (char *)verdicts + (size_t)index * stride;
    return (bp_verdict *)verdict;
}

enum { BP_PREPARE_SIZES_ONLY = 1 /* report the same needs, but compile and return nothing */ };

#define BP_MAX_SCRATCH_BUFFERS 16

/* On entry, the buffers of the host's layout (each tensor's slot and scratch_offset), which holds
 * for unfused, in-order execution. A plugin may keep them, add to them, or replace them with its
 * own. Scratch is shared between plans: it keeps nothing from one compute to the next. */
typedef struct bp_needs {
    uint32_t size;
    uint32_t scratch_count;
    uint64_t scratch_bytes[BP_MAX_SCRATCH_BUFFERS];
    uint64_t private_bytes;  /* out: device memory that the plan itself holds */
    uint64_t max_allocation; /* in: no scratch buffer may be larger */
} bp_needs;

/* Where a base tensor or a scratch buffer starts. */
typedef struct bp_binding {
    bp_buffer *buffer;
    uint64_t offset;
} bp_binding;

/* Bindings never overlap each other or scratch, and their offsets keep the device's alignment. */
typedef struct bp_dispatch {
    uint32_t size;
    uint32_t binding_stride;
    bp_event after;             /* an earlier event of this device to wait for */
    const bp_binding *bindings; /* the partition's binding_count, by slot */
    const bp_binding *scratch;  /* the needs' scratch_count */
} bp_dispatch;

/* `array` is the dispatch's `bindings` or its `scratch`. */
static inline const bp_binding *bp_binding_at(const bp_dispatch *dispatch, const bp_binding *array,
                                              uint32_t index) {
    const void *binding = (const char *)array + (size_t)index * dispatch->binding_stride;
    return (const bp_binding *)binding;
}

/* The table ---------------------------------------------------------------------------------- */

/* Every slot but `extension` is required. A call that fails has queued nothing, leaves nothing to
 * free, and says why in `error`, which is never null. BP_PLUGIN_HEADER fills the first fields. */
typedef struct bp_plugin {
    uint32_t size;
    uint16_t abi_major;
    /* The host sends no op or type that came with a later minor version. */
    uint16_t abi_minor;
    /* The host sends no node or tensor that has a nonzero byte beyond these sizes. */
    uint32_t node_size;
    uint32_t tensor_size;
    uint32_t setting_stride;
    uint32_t setting_count;
    const bp_setting *settings; /* the keys of [plugin.NAME]; may be null if there are none */
    const char *name;           /* lower-case letters, digits, '-' and '_' */
    const char *description;    /* a few words for `backplane doctor`; may be null */

    /* Opens the driver, and counts its devices. With no driver or no device, return BP_NOT_FOUND
     * and say why. */
    bp_status (*open)(const bp_services *services, bp_instance **instance, uint32_t *device_count,
                      bp_error *error);
    /* Comes after every device_close. */
    void (*close)(bp_instance *instance);
    /* Describes a device without opening it. Write no more than info->size bytes. */
    bp_status (*device_info)(bp_instance *instance, uint32_t index, bp_device_info *info,
                             bp_error *error);

    /* A host opens a device once for all its sessions, and may open it anew after closing it. */
    bp_status (*device_open)(bp_instance *instance, uint32_t index, bp_device **device,
                             bp_error *error);
    /* Comes after its buffers are freed and its plans released. */
    void (*device_close)(bp_device *device);

    /* The contents are undefined. `bytes` is never 0. BP_OUT_OF_MEMORY if there is no room. */
    bp_status (*alloc)(bp_device *device, uint64_t bytes, bp_buffer **buffer, bp_error *error);
    void (*free)(bp_device *device, bp_buffer *buffer);
    /* Queues a copy to the device, and gives its event in *done. A null source writes zeros. */
    bp_status (*set_tensor)(bp_device *device, const bp_transfer *transfer, const void *source,
                            bp_event *done, bp_error *error);
    /* Likewise from the device. May refuse a packed weight with BP_UNSUPPORTED. */
    bp_status (*get_tensor)(bp_device *device, const bp_transfer *transfer, void *target,
                            bp_event *done, bp_error *error);

    /* Fills one verdict for each node; find it with bp_verdict_at. Accept only the ops and types
     * that your own code lists. A range of numbers, or whatever ops.h knows, would claim new ones
     * as soon as the plugin is rebuilt. A node whose op is 0 stands for one that is too new. */
    bp_status (*supports)(bp_device *device, const bp_partition *partition, bp_verdict *verdicts,
                          uint32_t verdict_stride, bp_error *error);
    /* Makes a plan for nodes that `supports` accepted, and needs no buffers. BP_UNSUPPORTED, as for
     * a kernel that won't compile, sends to another device the nodes that `supports` then declines,
     * or else all of them. */
    bp_status (*prepare)(bp_device *device, const bp_partition *partition, uint32_t flags,
                         bp_needs *needs, bp_plan **plan, bp_error *error);
    /* Queues a run of the plan on the compute queue. Bindings may differ from those of the last
     * call. */
    bp_status (*compute)(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         bp_event *done, bp_error *error);
    void (*release)(bp_device *device, bp_plan *plan);

    /* BP_OK once the event and all before it on its queue are complete, BP_PENDING on a timeout
     * (0 polls), or the failure of queued work. After any status but BP_PENDING, that work no
     * longer touches host memory. */
    bp_status (*event_wait)(bp_device *device, bp_event event, uint64_t timeout_ns,
                            bp_error *error);

    /* One of the constant tables below, or null. A plugin is asked with a null device only if it
     * opens with no devices, or if a device names its `driver`. */
    const void *(*extension)(bp_device *device, const char *name);
} bp_plugin;

/* The first fields of a table, for a designated initializer. */
#define BP_PLUGIN_HEADER                                                                           \
    .size = sizeof(bp_plugin), .abi_major = BP_ABI_MAJOR, .abi_minor = BP_ABI_MINOR,               \
    .node_size = sizeof(bp_node), .tensor_size = sizeof(bp_tensor),                                \
    .setting_stride = sizeof(bp_setting)

/* The one export. It touches no driver, and returns a constant table. */
BP_EXPORT const bp_plugin *bp_plugin_v1(void);

/* Extensions. A table never changes: a later version has another name. ----------------------- */

/* Wraps host memory as a buffer, released by `free`. The memory may be read-only and aligned only
 * to its element type; never read past its end. BP_UNSUPPORTED makes the host copy instead. */
#define BP_IMPORT_EXTENSION "import-1"
typedef struct bp_import_extension {
    bp_status (*import)(bp_device *device, const void *memory, uint64_t bytes, bp_buffer **buffer,
                        bp_error *error);
} bp_import_extension;

/* Page-locks whole pages of host memory, so that transfers to and from them are direct. */
#define BP_PIN_EXTENSION "pin-1"
typedef struct bp_pin_extension {
    bp_status (*pin)(bp_device *device, void *memory, uint64_t bytes, bp_error *error);
    void (*unpin)(bp_device *device, void *memory);
} bp_pin_extension;

/* Lets a device store weights in a layout of its own. */
#define BP_PACKING_EXTENSION "packing-1"
enum { BP_PACKING_CAN_WAIT = 1 /* the host may import the weight at first, and pack it later */ };
typedef struct bp_packing {
    uint32_t layout; /* 0 keeps GGUF's */
    uint32_t flags;  /* any of BP_PACKING_* */
    uint64_t size;   /* bytes on the device */
    uint64_t unit;   /* uploads start at multiples of this many GGUF bytes */
} bp_packing;

typedef struct bp_packing_extension {
    /* `graph` holds all uses of its weights, even by nodes that the device declined. `packings`
     * is zeroed and has one entry for each tensor; fill those of the weights to pack. The answer
     * shouldn't depend on the number of tokens, or the host must keep a copy for each answer. */
    void (*choose)(bp_device *device, const bp_partition *graph, bp_packing *packings);
} bp_packing_extension;

/* While *flag (read atomically) is nonzero, a compute of this plan may stop early with
 * BP_CANCELLED, which leaves undefined whatever it would have written. */
#define BP_CANCEL_EXTENSION "cancel-1"
typedef struct bp_cancel_extension {
    void (*watch)(bp_device *device, bp_plan *plan, const uint32_t *flag);
} bp_cancel_extension;

/* Runs a plan like `compute`, waits for it, and adds the time of each node to `node_ns`. Fused
 * nodes are charged to one of them. */
#define BP_TIMING_EXTENSION "timing-1"
typedef struct bp_timing_extension {
    bp_status (*measure)(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                         uint64_t *node_ns, bp_error *error);
} bp_timing_extension;

/* Times bare loops for a second or so, to find what no graph can beat: bytes read a second, and
 * multiply-adds a second in the device's fastest arithmetic for quantized weights. */
#define BP_LIMITS_EXTENSION "limits-1"
typedef struct bp_limits_extension {
    bp_status (*measure)(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                         bp_error *error);
} bp_limits_extension;

/* Named figures for diagnostics and tests. Returns null past the last. */
#define BP_COUNTERS_EXTENSION "counters-1"
typedef struct bp_counters_extension {
    const char *(*read)(bp_device *device, uint32_t index, uint64_t *value);
} bp_counters_extension;

/* Since 1.1. Of a plugin whose devices name their `driver`; it is asked for with a null device.
 * Either call may be null, and comes only while the device is closed. */
#define BP_TRIAL_EXTENSION "trial-1"
typedef struct bp_trial_extension {
    /* The device failed its trial. Gives up its most advanced kernels until `close`, and says so in
     * its description. Returns 0 if it has only its plainest left. */
    int (*simplify)(bp_instance *instance, uint32_t index);
    /* The host doesn't expect to open the device. Frees what device_info or an earlier device_open
     * left on it, such as a driver's context. device_open may still follow. */
    void (*rest)(bp_instance *instance, uint32_t index);
} bp_trial_extension;

/* Of a plugin with no devices: runs another plugin where its crashes do no harm. */
#define BP_ISOLATION_EXTENSION "isolation-1"
typedef struct bp_guest_request {
    uint32_t size;
    uint32_t reserved;
    const char *path;            /* of the guest's file */
    const char *config_file;     /* these two are the host's own options */
    const char *const *settings; /* ended by a null */
    const bp_services *services; /* for the guest's log */
} bp_guest_request;

typedef struct bp_isolation_extension {
    /* Stands for the guest's `open`. The table lasts until its `close`, which comes before that of
     * the plugin that started it. BP_INVALID is for a bad setting. */
    bp_status (*start)(bp_instance *instance, const bp_guest_request *request,
                       const bp_plugin **table, bp_instance **guest, uint32_t *device_count,
                       bp_error *error);
} bp_isolation_extension;

/* Of a plugin with no devices: serves this host's devices to another. */
#define BP_SERVING_EXTENSION "serving-1"
/* A host's devices, numbered from 0. It lasts as long as that host. */
typedef struct bp_offer {
    uint32_t size;
    uint32_t device_count;
    void *context; /* pass it back as the first argument */
    /* Set the size of `info`. Its name, limit and cap are those of the host's settings. */
    void (*describe)(void *context, uint32_t index, bp_device_info *info);
    /* Whether those settings keep this op off the device. */
    int (*denies)(void *context, uint32_t index, uint32_t op);
    /* Opens a device for direct calls, until it is released. */
    bp_status (*acquire)(void *context, uint32_t index, const bp_plugin **table, bp_device **device,
                         bp_error *error);
    void (*release)(void *context, uint32_t index);
    /* Checks the nodes and views of a graph that came from outside, but not slots, scratch offsets
     * or what a layout means. BP_UNSUPPORTED if its strides are those of a later version. */
    bp_status (*validate)(void *context, const bp_partition *graph, bp_error *error);

    /* Since 1.1. The plugin's `supports` and its packing extension's `choose`, for an acquired
     * device and a valid graph. Use these rather than the plugin's own: they keep from an older
     * plugin what it is too old for. */
    bp_status (*supports)(void *context, uint32_t index, const bp_partition *graph,
                          bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error);
    bp_status (*choose_packings)(void *context, uint32_t index, const bp_partition *graph,
                                 bp_packing *packings, bp_error *error);
} bp_offer;

typedef struct bp_serving_extension {
    /* Returns once the other host has closed; or at once, with BP_NOT_FOUND, if there is none. */
    bp_status (*serve)(bp_instance *instance, const bp_offer *offer, bp_error *error);
} bp_serving_extension;

#ifdef __cplusplus
}
#endif
#endif
