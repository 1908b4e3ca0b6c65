/* The host's insides: loaded plugins and their devices. */
#ifndef CORE_HOST_H
#define CORE_HOST_H

#include <pthread.h>

#include "host/core/settings/settings.h"

/* Sets of a session's devices are kept in 64 bits. */
#define MAX_DEVICES_IN_USE 64

typedef struct {
    bp_file_report report;
    char *path;
    char name[64];
    bp_error reason;
} file_record;

typedef struct {
    file_record file;
    bp_host *host;
    bp_plugin table;
    bp_services services;
    char section[80];
    char *cache_folder;
    bp_instance *instance;
    uint32_t device_count;
    bool is_open;
    bool is_isolated, is_decided; /* the latter: its verdict came before any loading */
} host_plugin;

/* Memory that several devices may draw on: a card's, or a machine's own. */
typedef struct {
    uint64_t limit;
    uint64_t used; /* atomic */
} memory_account;

typedef struct host_device host_device;
struct host_device {
    bp_device_report report;
    bp_device_info info;
    char name[80], plugin_name[80];
    bp_error reason;
    host_plugin *plugin;
    uint32_t index;
    const char *deny_ops;
    uint64_t budget;         /* bytes that all sessions together may take */
    bool budget_is_set;      /* by the user, so it binds imported memory too */
    uint64_t max_allocation; /* never 0 */
    memory_account own_account, *account;
    host_device *next_route; /* to the same card, for when this one fails */
    bool is_spare;           /* another route comes first */
    bool is_lost;            /* atomic; until it is opened anew */

    pthread_mutex_t lock; /* held over each plugin call, and guards what follows */
    bp_device *handle;
    uint32_t users;
    uint64_t used;
};

struct bp_host {
    bp_host_options options;
    settings settings;
    /* Arrays of pointers, because reports and services point into the entries. */
    file_record **config_files;
    size_t config_count, config_capacity;
    host_plugin **plugins;
    size_t plugin_count, plugin_capacity;
    host_device **devices;
    size_t device_count, device_capacity;
    host_device *chosen[MAX_DEVICES_IN_USE]; /* in order of preference */
    uint32_t chosen_count;
    bp_status status;
    bp_error problem;
    bp_offer offer;
};

__attribute__((format(printf, 3, 4))) void host_log(const bp_host *host, uint32_t level,
                                                    const char *format, ...);
const setting *host_setting(const bp_host *host, const char *key);
/* A folder under an XDG variable, or under $HOME/`fallback`; *path is null if neither is set. */
bp_status user_folder(const char *variable, const char *fallback, const char *rest, char **path,
                      bp_error *error);
bp_status file_record_init(file_record *file, const char *path, bp_error *error);
__attribute__((format(printf, 3, 4))) void file_verdict(file_record *file, uint32_t status,
                                                        const char *format, ...);

/* Calls `visit` on each entry of a folder that ends in `suffix`, in order of name. BP_NOT_FOUND if
 * the folder can't be listed. */
typedef bp_status file_visitor(bp_host *host, const char *path, bp_error *error);
bp_status visit_folder(bp_host *host, const char *folder, const char *suffix, file_visitor *visit,
                       bp_error *error);

/* loader.c. Only a bad setting or a lack of memory is a failure; a bad plugin gets a verdict. */
bp_status load_plugins(bp_host *host, bp_error *error);
bp_status check_required_plugins(const bp_host *host, bp_error *error);
/* Leaves a plugin that asks to be isolated unopened. */
bp_status load_in_place(bp_host *host, host_plugin *plugin, bp_error *error);
void copy_table(bp_plugin *ours, const bp_plugin *theirs);
bp_status declare_plugin_settings(bp_host *host, host_plugin *plugin, bp_error *error);
void note_loaded(host_plugin *plugin);
/* Of the plugin itself, or null. */
const void *plugin_extension(const host_plugin *plugin, const char *name);
/* isolation.c */
bp_status open_isolated(bp_host *host, host_plugin *plugin, bp_error *error);
bp_status probe_plugin(bp_host *host, host_plugin *plugin, bp_error *error);
/* offer.c */
bp_offer make_offer(bp_host *host);
/* library_file.c. Says why dlopen shouldn't be given this file. */
bp_status check_library_file(const char *path, bp_error *error);

/* choice.c. Also joins routes and accounts. */
bp_status choose_devices(bp_host *host, bp_error *error);
bool device_has_name(const host_device *device, const char *name);

/* pins.c: the [placement] section. */
bp_status declare_pins(bp_host *host, bp_error *error);
bp_status check_pins(const bp_host *host, bp_error *error);

/* devices.c */
bp_status list_devices(bp_host *host, bp_error *error);
bp_status device_acquire(host_device *device, bp_error *error);
void device_release(host_device *device);
const void *device_extension(host_device *device, const char *name);
/* Counts bytes against the budget, or gives them back. */
void device_charge(host_device *device, int64_t bytes);
/* Under its own budget; and in its account, which others may also take from. */
uint64_t device_room(host_device *device);
uint64_t account_room(const host_device *device);
bp_status device_wait(host_device *device, bp_event event, uint64_t timeout_ns, bp_error *error);
bp_status device_outcome(host_device *device, bp_status status, bp_error *error);

/* Calls function(handle, ..., error) under the device's lock, and names the device in a failure. */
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
