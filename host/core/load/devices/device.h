/* The plugins' devices, which a host's sessions share. Any thread may call these functions, except
 * the two that make and free the list. */
#ifndef CORE_DEVICE_H
#define CORE_DEVICE_H

#include <pthread.h>

#include "host/core/load/plugins/plugin.h"

/* Memory that several devices may draw on: a card's, or a machine's own. */
typedef struct {
    uint64_t limit;
    uint64_t used; /* atomic */
} memory_account;

/* A card that several plugins reach has one of these, a "route", for each plugin. */
typedef struct host_device host_device;
struct host_device {
    bp_device_report report;
    bp_device_info info;
    char name[80];        /* as in cuda:0 or rank1/cuda:0 */
    char plugin_name[80]; /* as in cuda or rank1/cuda */
    char reason[320];     /* why it is or isn't used */
    char trial[512];      /* what its trial found */
    host_plugin *plugin;
    uint32_t index; /* among its plugin's */

    const char *deny_ops;
    uint64_t max_allocation; /* never 0 */
    uint64_t budget;         /* bytes that all sessions together may take */
    bool budget_is_set;      /* by the user, so it binds imported memory too */
    memory_account own_account, *account;

    host_device *next_route; /* to the same card, for when this one fails */
    bool is_spare;           /* another route comes first */
    bool is_outrun;          /* left out, as the CPU serves better */
    bool is_lost;            /* atomic; until it is opened anew */

    pthread_mutex_t lock; /* held over each plugin call, and guards what follows */
    bp_device *handle;
    uint32_t users;
    uint64_t used; /* of the budget */
};

/* An array of pointers, because reports point into the devices. */
typedef struct {
    host_device **items;
    size_t count, capacity;
} device_list;

/* The budget or the largest allocation of a device that has no limit. */
#define UNLIMITED_BYTES ((uint64_t)INT64_MAX)

/* Fills a zeroed list, and declares each device's settings. Call free_devices even if it fails. */
bp_status list_devices(device_list *list, const plugin_list *plugins, settings *all,
                       bp_error *error);
void free_devices(device_list *list);

/* Whether its plugin asks for trials of it. One that is relayed has them where it is. */
bool takes_trials(const host_device *device);
/* The calls of its plugin's trial extension, for a closed device. The first renews its description
 * and rates, or gives false if it has no simpler kernels. */
bool simplify_device(host_device *device);
void rest_device(host_device *device);

/* The first user opens the device, and the last closes it. */
bp_status device_acquire(host_device *device, bp_error *error);
void device_release(host_device *device);

/* The rest need an acquired device, and an `error` that isn't null. */

const void *device_extension(host_device *device, const char *name);
/* BP_PENDING on a timeout. It takes no lock, so other calls may overlap it. */
bp_status device_wait(host_device *device, bp_event event, uint64_t timeout_ns, bp_error *error);
/* Takes what a plugin returned: notes a loss, names the device, and gives a status that we know. */
bp_status device_outcome(host_device *device, bp_status status, bp_error *error);

/* Calls function(handle, ..., error) under the device's lock, and gives its outcome. */
#define DEVICE_CALL(device, function, error, ...)                                                  \
    __extension__({                                                                                \
        (error)->message[0] = 0;                                                                   \
        pthread_mutex_lock(&(device)->lock);                                                       \
        bp_status call_status = (function)((device)->handle, __VA_ARGS__, error);                  \
        pthread_mutex_unlock(&(device)->lock);                                                     \
        device_outcome(device, call_status, error);                                                \
    })

/* The same for a function that can't fail. */
#define DEVICE_DO(device, function, ...)                                                           \
    do {                                                                                           \
        pthread_mutex_lock(&(device)->lock);                                                       \
        (function)((device)->handle, __VA_ARGS__);                                                 \
        pthread_mutex_unlock(&(device)->lock);                                                     \
    } while (0)

/* Plugins are always given somewhere to write. Public functions that reach one start with this. */
#define ENSURE_ERROR(error)                                                                        \
    bp_error spare_error;                                                                          \
    if (!(error))                                                                                  \
    (error) = &spare_error

#endif
