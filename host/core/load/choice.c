/* Chooses the devices to use, and finds those that are one card or share one memory. */
#include <strings.h>

#include "host.h"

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

static bool has_id(const host_device *device, const char *id) {
    return uuid_matches(device->info.uuid, id) || pci_matches(device->info.pci_address, id);
}

bool device_has_name(const host_device *device, const char *name) {
    size_t length = strlen(name);
    return has_id(device, name) || strcasecmp(name, device->name) == 0 ||
           strcasecmp(name, device->plugin_name) == 0 ||
           strcasecmp(name, device->plugin->file.name) == 0 ||
           (strncasecmp(name, device->name, length) == 0 && device->name[length] == '/');
}

static bool is_same_plugin(const host_device *a, const host_device *b) {
    return strcmp(a->plugin_name, b->plugin_name) == 0;
}

static bool is_same_machine(const host_device *a, const host_device *b) {
    return strcmp(a->info.machine, b->info.machine) == 0;
}

static bool is_same_card(const host_device *a, const host_device *b) {
    const bp_device_info *first = &a->info, *second = &b->info;
    if (is_same_plugin(a, b) || !is_same_machine(a, b))
        return false;
    /* Drivers of one card may each make up a UUID of their own, and twin cards may share one. */
    if (first->pci_address[strspn(first->pci_address, "0:.")] &&
        second->pci_address[strspn(second->pci_address, "0:.")])
        return pci_matches(first->pci_address, second->pci_address);
    return !all_zero(first->uuid, sizeof first->uuid) &&
           memcmp(first->uuid, second->uuid, sizeof first->uuid) == 0;
}

/* The last route so far to the same card, unless that card has one through this plugin. */
static host_device *route_to_follow(const bp_host *host, const host_device *device) {
    for (uint32_t i = 0; i < host->chosen_count; i++) {
        host_device *last = host->chosen[i];
        if (last->is_spare || !is_same_card(last, device))
            continue;
        while (last->next_route && !is_same_plugin(last, device))
            last = last->next_route;
        if (!is_same_plugin(last, device))
            return last;
    }
    return NULL;
}

static void choose(bp_host *host, host_device *device, bool is_named) {
    if (device->report.preference || device->is_spare)
        return;
    if (host->chosen_count == MAX_DEVICES_IN_USE) {
        bp_fail(&device->reason, BP_OK, "%d devices are in use already", MAX_DEVICES_IN_USE);
        return;
    }
    host_device *earlier = route_to_follow(host, device);
    uint32_t place = 1;
    for (uint32_t i = 0; i < host->chosen_count; i++)
        place += host->chosen[i]->report.preference != 0;
    host->chosen[host->chosen_count++] = device;
    device->report.preference = is_named || !earlier ? place : 0;
    device->is_spare = earlier != NULL;
    if (earlier) {
        earlier->next_route = device;
        bp_fail(&device->reason, BP_OK, "the same card as %s, and used if that route fails",
                earlier->name);
    } else {
        bp_fail(&device->reason, BP_OK,
                is_named ? "listed in host.devices" : "chosen automatically");
    }
}

/* A card's routes go by their arithmetic, which says most about a plugin's kernels. */
static bool comes_before(const host_device *a, const host_device *b) {
    static const int ranks[] = {[BP_KIND_DISCRETE] = 1,
                                [BP_KIND_ACCELERATOR] = 2,
                                [BP_KIND_INTEGRATED] = 3,
                                [BP_KIND_CPU] = 4};
    const bp_device_info *first = &a->info, *second = &b->info;
    if (first->kind != second->kind)
        return ranks[first->kind] < ranks[second->kind];
    if (!*first->machine != !*second->machine)
        return !*first->machine;
    if (!*first->name != !*second->name)
        return !*first->name;
    return first->compute_rate > second->compute_rate;
}

static bool is_automatic(const host_device *device) {
    uint32_t kind = device->info.kind;
    return !*device->info.unusable && kind >= BP_KIND_CPU && kind <= BP_KIND_ACCELERATOR &&
           kind != BP_KIND_SOFTWARE;
}

/* The best of those that have this id; with none, of all that are used without being named. */
static host_device *best_left(const bp_host *host, const char *id) {
    host_device *best = NULL;
    for (size_t i = 0; i < host->device_count; i++) {
        host_device *device = host->devices[i];
        if (!device->report.preference && !device->is_spare && is_automatic(device) &&
            (!id || has_id(device, id)) && (!best || comes_before(device, best)))
            best = device;
    }
    return host->chosen_count < MAX_DEVICES_IN_USE ? best : NULL;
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
    for (host_device *route; (route = best_left(host, name)); found = true)
        choose(host, route, !found);
    for (size_t i = 0; i < host->device_count; i++) {
        host_device *device = host->devices[i];
        if (!device_has_name(device, name))
            continue;
        if (*device->info.unusable)
            unusable = device;
        else
            choose(host, device, true);
        found |= !*device->info.unusable;
    }
    if (!found && unusable)
        return FAIL(error, BP_NOT_FOUND, "device %s can't be used: %s", unusable->name,
                    unusable->info.unusable);
    return found ? BP_OK : explain_missing(host, name, error);
}

/* The least that the user gave any route holds for the card. */
static void share_budget(const bp_host *host, host_device *device) {
    for (size_t i = 0; i < host->device_count; i++) {
        const host_device *other = host->devices[i];
        if (is_same_card(device, other) && other->budget_is_set &&
            (!device->budget_is_set || other->budget < device->budget)) {
            device->budget = other->budget;
            device->budget_is_set = true;
        }
    }
}

/* Only a CPU's plugin knows how much of the host's memory is really free. */
static void join_account(const bp_host *host, host_device *device) {
    host_device *owner = device;
    for (size_t i = host->device_count; i--;) {
        host_device *other = host->devices[i];
        bool shares = device->info.memory_is_host
                          ? other->info.memory_is_host && is_same_machine(device, other)
                          : other == device || is_same_card(device, other);
        if (shares && (owner->info.kind != BP_KIND_CPU || other->info.kind == BP_KIND_CPU))
            owner = other;
    }
    device->account = &owner->own_account;
    uint64_t limit = device->budget_is_set || (device == owner) || owner->info.kind != BP_KIND_CPU
                         ? device->budget
                         : 0;
    if (device == owner && device->info.memory_is_host)
        limit = MAX(limit, device->info.memory_free);
    device->account->limit = MAX(device->account->limit, limit);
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
        share_budget(host, device);
        join_account(host, device);
    }
    for (host_device *best; automatic && (best = best_left(host, NULL));)
        choose(host, best, false);
    for (char name[128]; !automatic && next_list_item(&list, ", \t", name, sizeof name);)
        TRY(choose_named(host, name, error));
    if (!host->chosen_count)
        return FAIL(error, BP_NOT_FOUND,
                    "no usable device in the plugins of '%s'; `backplane doctor` says why",
                    host_setting(host, "plugin_path")->value);
    return BP_OK;
}
