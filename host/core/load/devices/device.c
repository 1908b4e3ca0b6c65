#include "device.h"

#include "host/core/graph/op_table.h"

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

/* Listing ------------------------------------------------------------------------------------ */

/* A device that a plugin relays from another host keeps the name that it is given. */
static void name_device(host_device *device) {
    if (*device->info.name)
        format_into(device->name, sizeof device->name, "%s", device->info.name);
    else
        format_into(device->name, sizeof device->name, "%s:%u", device->plugin->file.name,
                    device->index);

    format_into(device->plugin_name, sizeof device->plugin_name, "%.*s",
                (int)strcspn(device->name, ":"), device->name);
}

static bp_status check_op_names(const setting *deny_ops, bp_error *error) {
    const char *names = deny_ops->value;
    char name[64];
    while (next_list_item(&names, NAME_SEPARATORS, name, sizeof name))
        if (!bp_op_by_name(name))
            return FAIL(error, BP_INVALID, "%s: %s.deny_ops names no op '%s'; did you mean '%s'?",
                        deny_ops->report.origin, deny_ops->section, name, nearest_op_name(name));
    return BP_OK;
}

/* Plugins and settings both give 0 for no limit. */
static uint64_t tighter_limit(uint64_t a, uint64_t b) {
    return MIN(a ? a : UNLIMITED_BYTES, b ? b : UNLIMITED_BYTES);
}

static uint64_t automatic_budget(const bp_device_info *info) {
    uint64_t available = info->memory_free ? info->memory_free : info->memory_total;
    if (!available)
        return UNLIMITED_BYTES;
    if (info->memory_is_host)
        return available;

    /* Drivers take memory of their own as they go: for code, command buffers and page tables. */
    return available - MIN(available / 16, 256 * MIB);
}

static bp_status apply_settings(host_device *device, settings *all, bp_error *error) {
    char section[96], plugins_section[96];
    format_into(section, sizeof section, "device.%s", device->name);
    format_into(plugins_section, sizeof plugins_section, "device.%s", device->plugin_name);
    for (size_t i = 0; i < COUNT_OF(device_keys); i++)
        TRY(settings_declare(all, section, plugins_section, &device_keys[i], error));

    const setting *deny_ops = settings_find(all, section, "deny_ops");
    TRY(check_op_names(deny_ops, error));
    device->deny_ops = deny_ops->value;

    uint64_t max_allocation = (uint64_t)settings_find(all, section, "max_allocation")->number;
    device->max_allocation = tighter_limit(max_allocation, device->info.max_allocation);
    if (max_allocation)
        device->info.max_allocation = device->max_allocation;

    uint64_t memory = (uint64_t)settings_find(all, section, "memory")->number;
    device->budget_is_set = memory || device->info.memory_limit;
    if (device->budget_is_set)
        device->budget = tighter_limit(memory, device->info.memory_limit);
    else
        device->budget = automatic_budget(&device->info);
    return BP_OK;
}

static bp_status add_device(device_list *list, host_plugin *plugin, uint32_t index, settings *all,
                            bp_error *error) {
    if (!reserve_items(&list->items, &list->capacity, list->count + 1, sizeof(host_device *)))
        return NO_MEMORY(error);
    host_device *device = NEW_ARRAY(host_device, 1);
    if (!device)
        return NO_MEMORY(error);
    list->items[list->count++] = device;

    pthread_mutex_init(&device->lock, NULL);
    device->plugin = plugin;
    device->index = index;
    device->report = (bp_device_report){.name = device->name,
                                        .plugin = device->plugin_name,
                                        .reason = device->reason,
                                        .info = &device->info,
                                        .trial = device->trial};

    query_device(plugin, index, &device->info);
    name_device(device);
    return apply_settings(device, all, error);
}

bp_status list_devices(device_list *list, const plugin_list *plugins, settings *all,
                       bp_error *error) {
    for (size_t i = 0; i < plugins->count; i++) {
        host_plugin *plugin = plugins->items[i];
        for (uint32_t index = 0; plugin->is_open && index < plugin->device_count; index++)
            TRY(add_device(list, plugin, index, all, error));
    }
    return BP_OK;
}

void free_devices(device_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        pthread_mutex_destroy(&list->items[i]->lock);
        free(list->items[i]);
    }
    free(list->items);
}

/* Trials ------------------------------------------------------------------------------------- */

bool takes_trials(const host_device *device) {
    return *device->info.driver && !*device->info.name;
}

static bp_trial_extension trial_calls(const host_device *device) {
    const bp_plugin *table = &device->plugin->table;
    const bp_trial_extension *calls = NULL;
    if (takes_trials(device) && table->extension)
        calls = table->extension(NULL, BP_TRIAL_EXTENSION);
    return calls ? *calls : (bp_trial_extension){0};
}

bool simplify_device(host_device *device) {
    bp_trial_extension calls = trial_calls(device);
    if (!calls.simplify || !calls.simplify(device->plugin->instance, device->index))
        return false;

    /* The rest stays, since budgets have been drawn from it. */
    bp_device_info simpler;
    query_device(device->plugin, device->index, &simpler);
    if (!*simpler.unusable) {
        memcpy(device->info.description, simpler.description, sizeof simpler.description);
        device->info.memory_rate = simpler.memory_rate;
        device->info.compute_rate = simpler.compute_rate;
    }
    return true;
}

void rest_device(host_device *device) {
    bp_trial_extension calls = trial_calls(device);
    if (calls.rest)
        calls.rest(device->plugin->instance, device->index);
}

/* Calling ------------------------------------------------------------------------------------ */

bp_status device_outcome(host_device *device, bp_status status, bp_error *error) {
    if (status == BP_OK)
        return BP_OK;
    if (status == BP_DEVICE_LOST)
        __atomic_store_n(&device->is_lost, true, __ATOMIC_RELAXED);

    if (!error->message[0])
        bp_fail(error, status, "its plugin failed with status %d and no message", status);
    prefix_error(error, "%s", device->name);

    bool is_known_failure = status > BP_OK && status <= BP_CANCELLED && status != BP_PENDING;
    return is_known_failure ? status : BP_FAILED;
}

bp_status device_acquire(host_device *device, bp_error *error) {
    const host_plugin *plugin = device->plugin;
    bp_status status = BP_OK;
    error->message[0] = 0;

    pthread_mutex_lock(&device->lock);
    if (!device->users) {
        __atomic_store_n(&device->is_lost, false, __ATOMIC_RELAXED);
        status = plugin->table.device_open(plugin->instance, device->index, &device->handle, error);
    }
    if (status == BP_OK)
        device->users++;
    pthread_mutex_unlock(&device->lock);

    return device_outcome(device, status, error);
}

void device_release(host_device *device) {
    pthread_mutex_lock(&device->lock);
    if (device->users == 1)
        device->plugin->table.device_close(device->handle);
    if (device->users)
        device->users--;
    pthread_mutex_unlock(&device->lock);
}

const void *device_extension(host_device *device, const char *name) {
    const bp_plugin *table = &device->plugin->table;
    if (!table->extension)
        return NULL;

    pthread_mutex_lock(&device->lock);
    const void *extension = table->extension(device->handle, name);
    pthread_mutex_unlock(&device->lock);
    return extension;
}

bp_status device_wait(host_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    if (!event.count)
        return BP_OK;

    error->message[0] = 0;
    bp_status status = device->plugin->table.event_wait(device->handle, event, timeout_ns, error);
    if (status == BP_PENDING && timeout_ns != BP_WAIT_FOREVER)
        return BP_PENDING;
    return device_outcome(device, status, error);
}
