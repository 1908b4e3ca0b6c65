#include "choice.h"

#include <strings.h>

#include "identity.h"

/* Measured rates that differ by less than this may differ only by chance. */
#define CLEARLY_FASTER 1.1

typedef struct {
    const host_config *config;
    const device_list *devices;
    const plugin_list *plugins;
    host_device **chosen;
    uint32_t count;
    uint32_t last_preference;
} chooser;

static bool is_chosen(const host_device *device) {
    return device->report.preference || device->is_spare;
}

static bool is_usable(const host_device *device) {
    return !*device->info.unusable;
}

/* The last route so far to the same card, unless that card has one through this plugin. */
static host_device *route_to_follow(const chooser *choice, const host_device *device) {
    for (uint32_t i = 0; i < choice->count; i++) {
        host_device *last = choice->chosen[i];
        if (last->is_spare || !is_same_card(last, device))
            continue;

        while (last->next_route && !is_same_plugin(last, device))
            last = last->next_route;
        if (!is_same_plugin(last, device))
            return last;
    }
    return NULL;
}

static void choose(chooser *choice, host_device *device, bool is_named) {
    if (is_chosen(device))
        return;
    if (choice->count == MAX_DEVICES_IN_USE) {
        format_into(device->reason, sizeof device->reason, "%d devices are in use already",
                    MAX_DEVICES_IN_USE);
        return;
    }

    host_device *earlier = route_to_follow(choice, device);
    choice->chosen[choice->count++] = device;
    if (is_named || !earlier)
        device->report.preference = ++choice->last_preference;

    if (earlier) {
        earlier->next_route = device;
        device->is_spare = true;
        format_into(device->reason, sizeof device->reason,
                    "the same card as %s, and used if that route fails", earlier->name);
    } else {
        format_into(device->reason, sizeof device->reason, "%s",
                    is_named ? "listed in host.devices" : "chosen automatically");
    }
}

/* Of two measured devices. Generating is bound by memory and prompts by arithmetic, and the two
 * count alike. */
static bool is_clearly_faster(const bp_device_info *a, const bp_device_info *b) {
    double generating = (double)a->memory_rate / (double)b->memory_rate;
    double prompts = (double)a->compute_rate / (double)b->compute_rate;
    return generating * prompts > CLEARLY_FASTER * CLEARLY_FASTER;
}

/* Of two real devices. */
static bool comes_before(const host_device *first, const host_device *second) {
    const bp_device_info *a = &first->info, *b = &second->info;
    static const int places[] = {[BP_KIND_DISCRETE] = 1,
                                 [BP_KIND_ACCELERATOR] = 2,
                                 [BP_KIND_INTEGRATED] = 3,
                                 [BP_KIND_CPU] = 4};
    if (a->kind != b->kind)
        return places[a->kind] < places[b->kind];

    bool a_is_here = !*a->machine, b_is_here = !*b->machine;
    if (a_is_here != b_is_here)
        return a_is_here;

    bool a_is_direct = !*a->name, b_is_direct = !*b->name;
    if (a_is_direct != b_is_direct)
        return a_is_direct;

    if (first->report.is_measured && second->report.is_measured)
        return is_clearly_faster(a, b);

    /* Of the rates that a plugin states, arithmetic says most about its kernels. */
    return a->compute_rate > b->compute_rate;
}

/* The best real device that isn't chosen yet, among those with this id if one is given. */
static host_device *best_left(const chooser *choice, const char *id) {
    if (choice->count == MAX_DEVICES_IN_USE)
        return NULL;

    host_device *best = NULL;
    for (size_t i = 0; i < choice->devices->count; i++) {
        host_device *device = choice->devices->items[i];
        if (is_chosen(device) || device->is_outrun || !is_usable(device) || !is_real_device(device))
            continue;
        if (id && !device_has_id(device, id))
            continue;

        if (!best || comes_before(device, best))
            best = device;
    }
    return best;
}

static bp_status explain_missing(const chooser *choice, const char *name, bp_error *error) {
    size_t plugin_length = strcspn(name, ":");
    for (size_t i = 0; i < choice->plugins->count; i++) {
        const host_plugin *plugin = choice->plugins->items[i];
        if (!plugin->is_open && strlen(plugin->file.name) == plugin_length &&
            strncasecmp(plugin->file.name, name, plugin_length) == 0)
            return FAIL(error, BP_NOT_FOUND, "device '%s' isn't available: %s: %s", name,
                        plugin->file.path, plugin->file.reason.message);
    }

    char found[512] = "";
    for (size_t i = 0; i < choice->devices->count; i++) {
        size_t used = strlen(found);
        format_into(found + used, sizeof found - used, "%s%s", i ? ", " : "",
                    choice->devices->items[i]->name);
    }
    return FAIL(error, BP_NOT_FOUND,
                "there is no device '%s' (found: %s); `backplane doctor` says why", name,
                *found ? found : "none");
}

static bp_status choose_named(chooser *choice, const char *name, bp_error *error) {
    /* An id names a card, whose routes are taken best first. */
    bool is_met = false;
    for (host_device *route = best_left(choice, name); route; route = best_left(choice, name)) {
        choose(choice, route, !is_met);
        is_met = true;
    }

    const device_list *all = choice->devices;
    const host_device *unusable = NULL;
    for (size_t i = 0; i < all->count; i++) {
        host_device *device = all->items[i];
        if (!name_means(name, device, all->items, all->count))
            continue;

        if (is_usable(device)) {
            choose(choice, device, true);
            is_met = true;
        } else {
            unusable = device;
        }
    }

    if (is_met)
        return BP_OK;
    if (unusable)
        return FAIL(error, BP_NOT_FOUND, "device %s can't be used: %s", unusable->name,
                    unusable->info.unusable);
    return explain_missing(choice, name, error);
}

static bp_status choose_listed(chooser *choice, const char *names, bp_error *error) {
    char name[128];
    while (next_list_item(&names, NAME_SEPARATORS, name, sizeof name))
        TRY(choose_named(choice, name, error));
    return BP_OK;
}

static const host_device *find_measured_cpu(const device_list *devices) {
    for (size_t i = 0; i < devices->count; i++) {
        const host_device *device = devices->items[i];
        if (device->info.kind == BP_KIND_CPU && device->report.is_measured)
            return device;
    }
    return NULL;
}

static bool has_chosen_own_memory(const chooser *choice) {
    for (uint32_t i = 0; i < choice->count; i++)
        if (!choice->chosen[i]->info.memory_is_host)
            return true;
    return false;
}

static bool is_named_in_placement(const chooser *choice, const host_device *device) {
    const settings *all = &choice->config->settings;
    const device_list *devices = choice->devices;

    for (const setting *line = all->declared; line < all->declared + all->declared_count; line++) {
        if (strcmp(line->section, PLACEMENT) != 0)
            continue;

        for (size_t i = 0; i < devices->count; i++) {
            const host_device *route = devices->items[i];
            if ((route == device || is_same_card(route, device)) &&
                name_means(line->value, route, devices->items, devices->count))
                return true;
        }
    }
    return false;
}

/* A GPU in the host's memory adds no room, so only speed can earn it a place. Null if it has. */
static const char *why_cpu_is_better(const chooser *choice, const host_device *device) {
    const host_device *cpu = find_measured_cpu(choice->devices);
    const bp_device_info *info = &device->info;
    if (!cpu || !device->report.is_measured || !info->memory_is_host || info->kind == BP_KIND_CPU)
        return NULL;
    if (route_to_follow(choice, device) || is_named_in_placement(choice, device))
        return NULL;

    if (is_clearly_faster(&cpu->info, info))
        return "it is slower than the CPU, whose memory it shares";

    /* Prompts stream what a card has no room for to that card, so only generating is left. */
    bool reads_faster = (double)info->memory_rate > CLEARLY_FASTER * (double)cpu->info.memory_rate;
    if (has_chosen_own_memory(choice) && !reads_faster)
        return "the CPU does as well with what the other cards have no room for";
    return NULL;
}

static void choose_automatically(chooser *choice) {
    for (host_device *best = best_left(choice, NULL); best; best = best_left(choice, NULL)) {
        const char *why_not = why_cpu_is_better(choice, best);
        best->is_outrun = why_not != NULL;
        if (why_not)
            format_into(best->reason, sizeof best->reason, "%s", why_not);
        else
            choose(choice, best, false);
    }
}

static void explain_unused(host_device *device, bool is_automatic) {
    char *reason = device->reason;
    size_t size = sizeof device->reason;

    if (!is_usable(device))
        format_into(reason, size, "%s", device->info.unusable);
    else if (!is_real_device(device))
        format_into(reason, size, "a software device or one of unknown kind, used only when named");
    else if (is_automatic)
        format_into(reason, size, "%d devices are in use already", MAX_DEVICES_IN_USE);
    else
        format_into(reason, size, "not listed in host.devices");
}

static void forget_choice(host_device *device) {
    device->report.preference = 0;
    device->next_route = NULL;
    device->is_spare = false;
    device->is_outrun = false;
}

bool is_choice_automatic(const host_config *config) {
    const char *names = config_setting(config, "devices")->value;
    return !*names || strcasecmp(names, "auto") == 0;
}

bp_status choose_devices(const device_list *devices, const plugin_list *plugins,
                         const host_config *config, host_device *chosen[MAX_DEVICES_IN_USE],
                         uint32_t *chosen_count, bp_error *error) {
    bool is_automatic = is_choice_automatic(config);
    for (size_t i = 0; i < devices->count; i++) {
        forget_choice(devices->items[i]);
        explain_unused(devices->items[i], is_automatic);
    }

    chooser choice = {.config = config, .devices = devices, .plugins = plugins, .chosen = chosen};
    bp_status status = BP_OK;
    if (is_automatic)
        choose_automatically(&choice);
    else
        status = choose_listed(&choice, config_setting(config, "devices")->value, error);
    *chosen_count = choice.count;
    TRY(status);

    if (!choice.count)
        return FAIL(error, BP_NOT_FOUND,
                    "no usable device in the plugins of '%s'; `backplane doctor` says why",
                    config_setting(config, "plugin_path")->value);
    return BP_OK;
}
