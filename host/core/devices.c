/* Names the plugins' devices, chooses among them, and shares them between sessions. */
#include <strings.h>

#include "graph.h"
#include "host.h"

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
            format_into(device->name, sizeof device->name, "%s:%u", plugin->file.name, index);
            device->report = (bp_device_report){device->name, plugin->file.name,
                                                device->reason.message, &device->info, 0};
            query_info(device);
            TRY(apply_settings(host, device, error));
        }
    }
    return BP_OK;
}

/* Hex digits with any dashes, after an optional "GPU-" as nvidia-smi prints it. */
static bool uuid_matches(const uint8_t uuid[16], const char *text) {
    char ours[33], theirs[34];
    size_t length = 0;
    for (text += strncasecmp(text, "gpu-", 4) == 0 ? 4 : 0; *text && length < 33; text++)
        if (*text != '-')
            theirs[length++] = *text;
    theirs[length] = 0;
    for (size_t i = 0; i < 16; i++)
        format_into(ours + 2 * i, 3, "%02x", uuid[i]);
    return !all_zero(uuid, 16) && strcasecmp(ours, theirs) == 0;
}

/* Tools print the domain with four or eight digits, or leave it out. */
static bool pci_matches(const char *address, const char *text) {
    return *address && strchr(text, '.') &&
           strcasecmp(address + strspn(address, "0:"), text + strspn(text, "0:")) == 0;
}

static void choose(bp_host *host, host_device *device, const char *reason) {
    if (device->report.rank)
        return;
    if (host->chosen_count == MAX_DEVICES_IN_USE) {
        bp_fail(&device->reason, BP_OK, "%d devices are in use already", MAX_DEVICES_IN_USE);
        return;
    }
    host->chosen[host->chosen_count++] = device;
    device->report.rank = host->chosen_count;
    bp_fail(&device->reason, BP_OK, "%s", reason);
}

static bool is_same_card(const host_device *a, const host_device *b) {
    const bp_device_info *first = &a->info, *second = &b->info;
    if (a->plugin == b->plugin || strcmp(first->machine, second->machine) != 0)
        return false;
    /* Drivers of one card may each make up a UUID of their own. */
    bool has_address = first->pci_address[strspn(first->pci_address, "0:.")];
    return (has_address && pci_matches(first->pci_address, second->pci_address)) ||
           (!all_zero(first->uuid, sizeof first->uuid) &&
            memcmp(first->uuid, second->uuid, sizeof first->uuid) == 0);
}

/* Several plugins may reach one card, whose memory must count only once. */
static void choose_best_route(bp_host *host, host_device *device) {
    const host_device *best = device;
    for (size_t i = 0; i < host->device_count; i++) {
        const host_device *other = host->devices[i];
        if (is_same_card(device, other) && !*other->info.unusable &&
            other->info.kind != BP_KIND_SOFTWARE && !best->report.rank &&
            (other->report.rank || other->info.compute_rate > best->info.compute_rate))
            best = other;
    }
    if (best == device)
        choose(host, device, "chosen automatically");
    else
        bp_fail(&device->reason, BP_OK, "the same card as %s, which is the better route",
                best->name);
}

static bp_status explain_missing(const bp_host *host, const char *name, bp_error *error) {
    size_t stem = strcspn(name, ":");
    for (size_t i = 0; i < host->plugin_count; i++) {
        const file_record *file = &host->plugins[i]->file;
        if (!host->plugins[i]->is_open && strlen(file->name) == stem &&
            strncasecmp(file->name, name, stem) == 0)
            return FAIL(error, BP_NOT_FOUND, "device '%s' isn't available: %s: %s", name,
                        file->path, file->reason.message);
    }
    char known[512] = "";
    for (size_t i = 0; i < host->device_count; i++)
        format_into(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                    host->devices[i]->name);
    return FAIL(error, BP_NOT_FOUND,
                "there is no device '%s' (found: %s); `backplane doctor` says why", name,
                *known ? known : "none");
}

static bp_status choose_named(bp_host *host, const char *name, bp_error *error) {
    const host_device *unusable = NULL;
    bool found = false;
    for (size_t i = 0; i < host->device_count; i++) {
        host_device *device = host->devices[i];
        bool by_id =
            uuid_matches(device->info.uuid, name) || pci_matches(device->info.pci_address, name);
        if (!by_id && strcasecmp(name, device->name) != 0 &&
            strcasecmp(name, device->report.plugin) != 0)
            continue;
        if (*device->info.unusable) {
            unusable = device;
            continue;
        }
        choose(host, device, "listed in host.devices");
        found = true;
        if (by_id)
            break;
    }
    if (!found && unusable)
        return FAIL(error, BP_NOT_FOUND, "device %s can't be used: %s", unusable->name,
                    unusable->info.unusable);
    return found ? BP_OK : explain_missing(host, name, error);
}

bp_status choose_devices(bp_host *host, bp_error *error) {
    const char *list = host_setting(host, "devices")->value;
    bool automatic = !*list || strcasecmp(list, "auto") == 0;
    for (size_t i = 0; i < host->device_count; i++) {
        host_device *device = host->devices[i];
        const char *reason = automatic
                                 ? "a software device or one of unknown kind, used only when named"
                                 : "not listed in host.devices";
        bp_fail(&device->reason, BP_OK, "%s",
                *device->info.unusable ? device->info.unusable : reason);
    }
    static const uint32_t kinds[] = {BP_KIND_DISCRETE, BP_KIND_ACCELERATOR, BP_KIND_INTEGRATED,
                                     BP_KIND_CPU};
    for (size_t k = 0; automatic && k < COUNT_OF(kinds); k++)
        for (size_t i = 0; i < host->device_count; i++)
            if (host->devices[i]->info.kind == kinds[k] && !*host->devices[i]->info.unusable)
                choose_best_route(host, host->devices[i]);
    for (char name[128]; !automatic && next_list_item(&list, ", \t", name, sizeof name);)
        TRY(choose_named(host, name, error));
    if (!host->chosen_count)
        return FAIL(error, BP_NOT_FOUND,
                    "no usable device in the plugins of '%s'; `backplane doctor` says why",
                    host_setting(host, "plugin_path")->value);
    return BP_OK;
}

bp_status device_outcome(const host_device *device, bp_status status, bp_error *error) {
    if (status == BP_OK)
        return BP_OK;
    if (!error->message[0])
        bp_fail(error, status, "its plugin failed with status %d and no message", status);
    prefix_error(error, "%s", device->name);
    return status < BP_OK || status > BP_CANCELLED || status == BP_PENDING ? BP_FAILED : status;
}

bp_status device_acquire(host_device *device, bp_error *error) {
    bp_status status = BP_OK;
    error->message[0] = 0;
    pthread_mutex_lock(&device->lock);
    if (!device->users)
        status = device->plugin->table.device_open(device->plugin->instance, device->index,
                                                   &device->handle, error);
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
    pthread_mutex_unlock(&device->lock);
}

uint64_t device_room(host_device *device) {
    pthread_mutex_lock(&device->lock);
    uint64_t room = device->budget - MIN(device->budget, device->used);
    pthread_mutex_unlock(&device->lock);
    return room;
}

bp_status device_wait(host_device *device, bp_event event, bp_error *error) {
    if (!event.count)
        return BP_OK;
    error->message[0] = 0;
    return device_outcome(
        device, device->plugin->table.event_wait(device->handle, event, BP_WAIT_FOREVER, error),
        error);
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
