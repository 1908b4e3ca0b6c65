/* Names the plugins' devices, and shares them between sessions. */
#include "host.h"
#include "host/core/graph/graph.h"

static const bp_setting device_keys[] = {
    {.key = "memory",
     .type = BP_SETTING_SIZE,
     .default_value = "auto",
     .help = "The most memory to take on this device; auto is what is free."},
    {.key = "max_allocation",
     .type = BP_SETTING_SIZE,
     .default_value = "auto",
     .help = "The largest single buffer; auto is the device's own cap."},
    {.key = "deny_ops", .default_value = "", .help = "Ops to keep off this device."},
};

#define TERMINATE(text) ((text)[sizeof(text) - 1] = 0)

static void query_info(host_device *device) {
    bp_device_info *info = &device->info;
    bp_error cause = {"it gave no reason"};
    info->size = sizeof *info;
    if (device->plugin->table.device_info(device->plugin->instance, device->index, info, &cause) !=
        BP_OK) {
        *info = (bp_device_info){.size = sizeof *info};
        format_into(info->unusable, sizeof info->unusable, "cannot query it: %.200s",
                    cause.message);
    } else if (info->alignment & (info->alignment - 1)) {
        format_into(info->unusable, sizeof info->unusable,
                    "its plugin reports an alignment of %u, which is no power of two",
                    info->alignment);
    }
    TERMINATE(info->description);
    TERMINATE(info->machine);
    TERMINATE(info->pci_address);
    TERMINATE(info->unusable);
    TERMINATE(info->name);
}

/* A relayed device's plugin is the one where it is, as in rank1/cuda. */
static void name_device(host_device *device) {
    if (*device->info.name)
        format_into(device->name, sizeof device->name, "%s", device->info.name);
    else
        format_into(device->name, sizeof device->name, "%s:%u", device->plugin->file.name,
                    device->index);
    format_into(device->plugin_name, sizeof device->plugin_name, "%.*s",
                (int)strcspn(device->name, ":"), device->name);
}

static bp_status check_op_names(const setting *deny, bp_error *error) {
    const char *list = deny->value;
    for (char name[64]; next_list_item(&list, ", \t", name, sizeof name);)
        if (!bp_op_by_name(name))
            return FAIL(error, BP_INVALID, "%s: %s.deny_ops names no op '%s'; did you mean '%s'?",
                        deny->report.origin, deny->section, name, nearest_op_name(name));
    return BP_OK;
}

static bp_status apply_settings(bp_host *host, host_device *device, bp_error *error) {
    char section[96], alias[96];
    format_into(section, sizeof section, "device.%s", device->name);
    format_into(alias, sizeof alias, "device.%s", device->report.plugin);
    for (size_t i = 0; i < COUNT_OF(device_keys); i++)
        TRY(settings_declare(&host->settings, section, alias, &device_keys[i], error));
    const setting *deny = settings_find(&host->settings, section, "deny_ops");
    TRY(check_op_names(deny, error));
    device->deny_ops = deny->value;

    const bp_device_info *info = &device->info;
    uint64_t memory = (uint64_t)settings_find(&host->settings, section, "memory")->number;
    uint64_t cap = (uint64_t)settings_find(&host->settings, section, "max_allocation")->number;
    uint64_t available = info->memory_free ? info->memory_free : info->memory_total;
    /* Drivers take memory of their own as they go: for code, command buffers and page tables. */
    uint64_t margin = info->memory_is_host ? 0 : MIN(available / 16, 256 * MIB);
    if (info->memory_limit)
        memory = memory ? MIN(memory, info->memory_limit) : info->memory_limit;
    device->budget_is_set = memory != 0;
    device->budget = memory ? memory : available ? available - margin : INT64_MAX;
    device->max_allocation =
        MIN(cap ? cap : INT64_MAX, info->max_allocation ? info->max_allocation : INT64_MAX);
    return BP_OK;
}

bp_status list_devices(bp_host *host, bp_error *error) {
    for (size_t p = 0; p < host->plugin_count; p++) {
        host_plugin *plugin = host->plugins[p];
        for (uint32_t index = 0; plugin->is_open && index < plugin->device_count; index++) {
            if (!reserve_items(&host->devices, &host->device_capacity, host->device_count + 1,
                               sizeof(host_device *)))
                return NO_MEMORY(error);
            host_device *device = NEW_ARRAY(host_device, 1);
            if (!device)
                return NO_MEMORY(error);
            host->devices[host->device_count++] = device;
            pthread_mutex_init(&device->lock, NULL);
            device->plugin = plugin;
            device->index = index;
            device->report = (bp_device_report){device->name, device->plugin_name,
                                                device->reason.message, &device->info, 0};
            query_info(device);
            name_device(device);
            TRY(apply_settings(host, device, error));
        }
    }
    return BP_OK;
}

bp_status device_outcome(host_device *device, bp_status status, bp_error *error) {
    if (status == BP_OK)
        return BP_OK;
    if (status == BP_DEVICE_LOST)
        __atomic_store_n(&device->is_lost, true, __ATOMIC_RELAXED);
    if (!error->message[0])
        bp_fail(error, status, "its plugin failed with status %d and no message", status);
    prefix_error(error, "%s", device->name);
    return status < BP_OK || status > BP_CANCELLED || status == BP_PENDING ? BP_FAILED : status;
}

bp_status device_acquire(host_device *device, bp_error *error) {
    bp_status status = BP_OK;
    error->message[0] = 0;
    pthread_mutex_lock(&device->lock);
    if (!device->users) {
        __atomic_store_n(&device->is_lost, false, __ATOMIC_RELAXED);
        status = device->plugin->table.device_open(device->plugin->instance, device->index,
                                                   &device->handle, error);
    }
    device->users += status == BP_OK;
    pthread_mutex_unlock(&device->lock);
    return device_outcome(device, status, error);
}

void device_release(host_device *device) {
    pthread_mutex_lock(&device->lock);
    if (device->users && --device->users == 0)
        device->plugin->table.device_close(device->handle);
    pthread_mutex_unlock(&device->lock);
}

const void *device_extension(host_device *device, const char *name) {
    const bp_plugin *table = &device->plugin->table;
    pthread_mutex_lock(&device->lock);
    const void *extension = table->extension ? table->extension(device->handle, name) : NULL;
    pthread_mutex_unlock(&device->lock);
    return extension;
}

void device_charge(host_device *device, int64_t bytes) {
    pthread_mutex_lock(&device->lock);
    device->used += (uint64_t)bytes;
    __atomic_add_fetch(&device->account->used, (uint64_t)bytes, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&device->lock);
}

uint64_t device_room(host_device *device) {
    pthread_mutex_lock(&device->lock);
    uint64_t room = device->budget - MIN(device->budget, device->used);
    pthread_mutex_unlock(&device->lock);
    return room;
}

uint64_t account_room(const host_device *device) {
    uint64_t used = __atomic_load_n(&device->account->used, __ATOMIC_RELAXED);
    return device->account->limit - MIN(device->account->limit, used);
}

bp_status device_wait(host_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    if (!event.count)
        return BP_OK;
    error->message[0] = 0;
    bp_status status = device->plugin->table.event_wait(device->handle, event, timeout_ns, error);
    return status == BP_PENDING && timeout_ns != BP_WAIT_FOREVER
               ? status
               : device_outcome(device, status, error);
}

bp_status bp_host_acquire_device(bp_host *host, uint32_t index, const bp_plugin **table,
                                 bp_device **device, bp_error *error) {
    ENSURE_ERROR(error);
    if (index >= host->device_count)
        return FAIL(error, BP_INVALID, "there is no device number %u", index);
    TRY(device_acquire(host->devices[index], error));
    *table = &host->devices[index]->plugin->table;
    *device = host->devices[index]->handle;
    return BP_OK;
}

void bp_host_release_device(bp_host *host, uint32_t index) {
    if (index < host->device_count)
        device_release(host->devices[index]);
}
