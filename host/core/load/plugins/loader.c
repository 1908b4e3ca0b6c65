#include "loader.h"

#include <strings.h>

#include "isolation.h"
#include "library.h"
#include "search.h"

/* The one that loaded, if several files have this name. Null if none has. */
static const file_record *find_file(const plugin_list *list, const char *name) {
    const file_record *found = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const file_record *file = &list->items[i]->file;
        if (strcasecmp(file->name, name) == 0 && (!found || file->report.status == BP_FILE_LOADED))
            found = file;
    }
    return found;
}

static bool has_cpu_device(const plugin_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        const host_plugin *plugin = list->items[i];
        for (uint32_t index = 0; plugin->is_open && index < plugin->device_count; index++) {
            bp_device_info info;
            query_device(plugin, index, &info);
            if (info.kind == BP_KIND_CPU)
                return true;
        }
    }
    return false;
}

static bp_status probe_all(const plugin_list *list, bp_error *error) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]->stage != PLUGIN_SETTLED)
            TRY(probe_plugin(list, list->items[i], error));
    return BP_OK;
}

static bp_status load_each(const plugin_list *list, plugin_stage stage, bp_error *error) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]->stage == stage)
            TRY(load_in_place(list, list->items[i], error));
    return BP_OK;
}

static void log_verdicts(const plugin_list *list, const host_config *config) {
    bool is_path_given = config_setting(config, "plugin_path")->is_assigned;

    for (size_t i = 0; i < list->count; i++) {
        const file_record *file = &list->items[i]->file;
        uint32_t level = file->report.status == BP_FILE_FAILED ? BP_LOG_WARNING : BP_LOG_INFO;
        if (*file->name)
            config_log(config, level, "plugin %s: %s", file->path, file->reason.message);
        else if (is_path_given)
            config_log(config, BP_LOG_WARNING, "%s: %s", file->path, file->reason.message);
    }
}

/* One file may serve many machines, so it is normal to disable a plugin that isn't here. But a name
 * that no plugin can have, or that is one letter off, would leave a plugin on in silence. */
static bool is_mistyped(const plugin_list *list, const char *name) {
    if (find_file(list, name))
        return false;

    for (size_t i = 0; i < list->count; i++)
        if (edit_distance(name, list->items[i]->file.name) == 1)
            return true;
    return !is_plugin_name(name);
}

static void check_disabled_names(const plugin_list *list, const host_config *config) {
    const setting *disable = config_setting(config, "disable");

    const char *names = disable->value;
    char name[128];
    while (next_list_item(&names, NAME_SEPARATORS, name, sizeof name)) {
        make_lower_case(name);
        if (is_mistyped(list, name))
            config_log(config, BP_LOG_WARNING,
                       "%s: host.disable names '%s', which is no plugin's name; `backplane doctor` "
                       "lists them",
                       disable->report.origin, name);
    }
}

bp_status load_plugins(plugin_list *list, host_config *config, bp_error *error) {
    size_t named_count;
    TRY(find_plugins(list, config, &named_count, error));

    /* All before any is loaded, since a driver's threads don't survive a fork. */
    if (config->options.flags & BP_HOST_PROBE)
        TRY(probe_all(list, error));
    TRY(load_each(list, PLUGIN_WAITING, error));

    /* Folders that serve the CPU are a whole set of plugins. Any others add to the usual set. */
    if (list->count > named_count && has_cpu_device(list))
        drop_plugins(list, named_count);
    TRY(load_each(list, PLUGIN_STANDBY, error));

    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]->stage == PLUGIN_ISOLATED)
            TRY(open_isolated(list, list->items[i], error));

    if (!(config->options.flags & BP_HOST_QUIET_VERDICTS))
        log_verdicts(list, config);
    check_disabled_names(list, config);
    return BP_OK;
}

void unload_plugins(plugin_list *list) {
    drop_plugins(list, 0);
    free(list->items);
}

bp_status check_required_plugins(const plugin_list *list, const host_config *config,
                                 bp_error *error) {
    const setting *require = config_setting(config, "require");

    const char *names = require->value;
    char name[128];
    while (next_list_item(&names, NAME_SEPARATORS, name, sizeof name)) {
        const file_record *file = find_file(list, name);
        if (!file)
            return FAIL(error, BP_NOT_FOUND,
                        "host.require (%s) names the plugin '%s', but %s has none; install it",
                        require->report.origin, name, config_setting(config, "plugin_path")->value);
        if (file->report.status != BP_FILE_LOADED)
            return FAIL(error, BP_NOT_FOUND,
                        "host.require (%s) names the plugin '%s', which didn't load: %s",
                        require->report.origin, name, file->reason.message);
    }
    return BP_OK;
}
