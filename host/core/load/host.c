#include "host.h"

#include "devices/identity.h"
#include "devices/offer.h"
#include "plugins/loader.h"

const char *bp_version(void) {
    return PACKAGE_VERSION;
}

void host_log(const bp_host *host, uint32_t level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    config_log_list(&host->config, level, format, arguments);
    va_end(arguments);
}

const setting *host_setting(const bp_host *host, const char *key) {
    return config_setting(&host->config, key);
}

bool host_needs_device(const bp_host *host, const host_device *device) {
    return host_setting(host, "strict")->number ||
           list_has(host_setting(host, "require")->value, device->plugin->file.name);
}

void host_lock_budgets(bp_host *host) {
    pthread_mutex_lock(&host->budget_lock);
}

void host_unlock_budgets(bp_host *host) {
    pthread_mutex_unlock(&host->budget_lock);
}

/* [placement] -------------------------------------------------------------------------------- */

static uint64_t bit_of(const bp_host *host, const host_device *device) {
    for (uint32_t i = 0; i < host->chosen_count; i++)
        if (host->chosen[i] == device)
            return (uint64_t)1 << i;
    return 0;
}

/* A card's other routes serve as well as the one that is named. */
static uint64_t devices_named(const bp_host *host, const char *name) {
    uint64_t devices = 0;
    for (uint32_t i = 0; i < host->chosen_count; i++) {
        if (host->chosen[i]->is_spare)
            continue;

        uint64_t routes = 0;
        bool is_named = false;
        for (const host_device *route = host->chosen[i]; route; route = route->next_route) {
            routes |= bit_of(host, route);
            is_named |= name_means(name, route, host->chosen, host->chosen_count);
        }
        if (is_named)
            devices |= routes;
    }
    return devices;
}

bool next_placement_rule(const bp_host *host, size_t *cursor, placement_rule *rule) {
    const settings *all = &host->config.settings;

    while (*cursor < all->declared_count) {
        const setting *line = &all->declared[(*cursor)++];

        /* An empty value takes back what an earlier file said. */
        if (strcmp(line->section, PLACEMENT) != 0 || !*line->value)
            continue;

        *rule = (placement_rule){.pattern = line->report.key,
                                 .device_name = line->value,
                                 .origin = line->report.origin,
                                 .devices = devices_named(host, line->value)};
        return true;
    }
    return false;
}

static bp_status check_placement_rules(const bp_host *host, bp_error *error) {
    size_t cursor = 0;
    placement_rule rule;
    while (next_placement_rule(host, &cursor, &rule))
        if (!rule.devices)
            return FAIL(error, BP_NOT_FOUND,
                        "%s: [placement] puts '%s' on '%s', which isn't a device in use; "
                        "`backplane devices` lists them",
                        rule.origin, rule.pattern, rule.device_name);
    return BP_OK;
}

/* Opening and closing ------------------------------------------------------------------------ */

/* Every key has an owner by now, but for the patterns of [placement]. They are declared last, so
 * that they are never suggested for a misspelt key. */
static bp_status finish_settings(host_config *config, bp_error *error) {
    settings_claim_section(&config->settings, PLACEMENT);
    TRY(config_report_strays(config, error));

    return settings_declare_all(&config->settings, PLACEMENT,
                                "Keep the tensors whose names match on this device.", error);
}

/* Without a CPU, whatever a card declines or has no room for would fail for no clear reason. */
static void warn_if_path_lost_cpu(const bp_host *host) {
    for (size_t i = 0; i < host->devices.count; i++)
        if (host->devices.items[i]->info.kind == BP_KIND_CPU)
            return;

    const setting *path = host_setting(host, "plugin_path");
    if (path->is_assigned && is_choice_automatic(&host->config))
        host_log(host, BP_LOG_WARNING,
                 "there is no CPU device, and host.plugin_path (%s) is set; end it with "
                 ":" DEFAULT_PATHS " to load the usual plugins too",
                 path->report.origin);
}

bp_status host_choose(bp_host *host, bp_error *error) {
    return choose_devices(&host->devices, &host->plugins, &host->config, host->chosen,
                          &host->chosen_count, error);
}

static bp_status meet_demands(bp_host *host, host_trials *trials, bp_error *error) {
    bp_error objection;
    bp_status tried = BP_OK;
    if (trials)
        tried = trials(host, &objection);
    bp_status choice = host_choose(host, error);

    /* A missing plugin explains a missing device, so its message comes first. */
    TRY(check_required_plugins(&host->plugins, &host->config, error));
    TRY(choice);
    if (tried != BP_OK)
        return FAIL(error, tried, "%s", objection.message);

    warn_if_path_lost_cpu(host);
    return check_placement_rules(host, error);
}

/* A driver's context takes hundreds of MiB of a card that other programs may want. */
static void rest_unused_devices(const device_list *devices) {
    for (size_t i = 0; i < devices->count; i++) {
        host_device *device = devices->items[i];
        if (!device->report.preference || device->is_spare)
            rest_device(device);
    }
}

static bp_status start(bp_host *host, host_trials *trials, const bp_host_options *options,
                       bp_error *error) {
    TRY(config_load(&host->config, options, error));
    TRY(load_plugins(&host->plugins, &host->config, error));
    TRY(list_devices(&host->devices, &host->plugins, &host->config.settings, error));
    TRY(finish_settings(&host->config, error));

    share_memory(&host->devices);
    host->offer = make_offer(&host->devices);
    host->status = meet_demands(host, trials, &host->problem);
    rest_unused_devices(&host->devices);

    if (host->config.options.flags & BP_HOST_DIAGNOSE)
        return BP_OK;
    return bp_host_status(host, error);
}

bp_status open_host_with(host_trials *trials, const bp_host_options *options, bp_host **host,
                         bp_error *error) {
    ENSURE_ERROR(error);
    *host = NEW_ARRAY(bp_host, 1);
    if (!*host)
        return NO_MEMORY(error);
    pthread_mutex_init(&(*host)->budget_lock, NULL);

    bp_status status = start(*host, trials, options, error);
    if (status != BP_OK) {
        bp_host_close(*host);
        *host = NULL;
    }
    return status;
}

void bp_host_close(bp_host *host) {
    if (!host)
        return;

    free_devices(&host->devices);
    unload_plugins(&host->plugins);
    config_free(&host->config);
    pthread_mutex_destroy(&host->budget_lock);
    free(host);
}

/* Reports ------------------------------------------------------------------------------------ */

bp_status bp_host_status(const bp_host *host, bp_error *error) {
    if (host->status != BP_OK)
        return FAIL(error, host->status, "%s", host->problem.message);
    return BP_OK;
}

const bp_file_report *bp_host_config_file(const bp_host *host, uint32_t index) {
    return index < host->config.file_count ? &host->config.files[index]->report : NULL;
}

const bp_file_report *bp_host_plugin(const bp_host *host, uint32_t index) {
    return index < host->plugins.count ? &host->plugins.items[index]->file.report : NULL;
}

const bp_device_report *bp_host_device(const bp_host *host, uint32_t index) {
    return index < host->devices.count ? &host->devices.items[index]->report : NULL;
}

const bp_setting_report *bp_host_setting(const bp_host *host, uint32_t index) {
    const settings *all = &host->config.settings;
    return index < all->declared_count ? &all->declared[index].report : NULL;
}

/* Direct calls ------------------------------------------------------------------------------- */

bp_status bp_host_acquire_device(bp_host *host, uint32_t index, const bp_plugin **table,
                                 bp_device **device, bp_error *error) {
    return lend_device(&host->devices, index, table, device, error);
}

void bp_host_release_device(bp_host *host, uint32_t index) {
    take_back_device(&host->devices, index);
}

const bp_offer *bp_host_offer(const bp_host *host) {
    return &host->offer;
}

bp_status bp_host_serve(bp_host *host, bp_error *error) {
    ENSURE_ERROR(error);

    for (size_t i = 0; i < host->plugins.count; i++) {
        const host_plugin *plugin = host->plugins.items[i];
        const bp_serving_extension *serving = plugin_extension(plugin, BP_SERVING_EXTENSION);
        if (!serving)
            continue;

        bp_status status = serving->serve(plugin->instance, &host->offer, error);
        if (status != BP_NOT_FOUND)
            return status;
    }
    return FAIL(error, BP_NOT_FOUND, "no plugin has anybody to serve");
}
