#include "plugin.h"

#include "library.h"

static const bp_setting isolate_key = {
    .key = "isolate",
    .type = BP_SETTING_BOOL,
    .default_value = "no",
    .help =
        "Run the plugin in a worker process, so that a crash or a hang only loses its devices."};

/* Services ----------------------------------------------------------------------------------- */

static void service_log(void *context, uint32_t level, const char *message) {
    const host_plugin *plugin = context;
    config_log(plugin->config, level, "%s: %s", plugin->file.name, message);
}

static const char *service_text(void *context, const char *key) {
    const host_plugin *plugin = context;
    const setting *found = settings_find(&plugin->config->settings, plugin->section, key);
    return found ? found->value : NULL;
}

static int64_t service_number(void *context, const char *key) {
    const host_plugin *plugin = context;
    const setting *found = settings_find(&plugin->config->settings, plugin->section, key);
    return found ? found->number : 0;
}

/* Records ------------------------------------------------------------------------------------ */

bp_status add_plugin(plugin_list *list, host_config *config, const char *path, bp_error *error) {
    if (!reserve_items(&list->items, &list->capacity, list->count + 1, sizeof(host_plugin *)))
        return NO_MEMORY(error);
    host_plugin *plugin = NEW_ARRAY(host_plugin, 1);
    if (!plugin)
        return NO_MEMORY(error);
    list->items[list->count++] = plugin;

    plugin->config = config;
    plugin->services = (bp_services){.size = sizeof(bp_services),
                                     .context = plugin,
                                     .log = service_log,
                                     .setting_text = service_text,
                                     .setting_number = service_number};

    const char *leaf = strrchr(path, '/') + 1;
    format_into(plugin->file.name, sizeof plugin->file.name, "%.*s", (int)strcspn(leaf, "."), leaf);
    return file_record_init(&plugin->file, path, error);
}

void drop_plugins(plugin_list *list, size_t first) {
    /* An isolated plugin must close before the one that started it. */
    for (size_t i = first; i < list->count; i++) {
        const host_plugin *plugin = list->items[i];
        if (plugin->is_open && plugin->is_isolated)
            plugin->table.close(plugin->instance);
    }

    for (size_t i = first; i < list->count; i++) {
        host_plugin *plugin = list->items[i];
        if (plugin->is_open && !plugin->is_isolated)
            plugin->table.close(plugin->instance);
        free(plugin->cache_folder);
        free(plugin->file.path);
        free(plugin);
    }
    list->count = first;
}

/* Loading ------------------------------------------------------------------------------------ */

static void take_name(host_plugin *plugin) {
    format_into(plugin->section, sizeof plugin->section, "plugin.%s", plugin->file.name);
}

bp_status declare_plugin_settings(host_plugin *plugin, bp_error *error) {
    settings *all = &plugin->config->settings;

    take_name(plugin);
    TRY(settings_declare(all, plugin->section, NULL, &isolate_key, error));
    for (uint32_t i = 0; i < plugin->table.setting_count; i++) {
        bp_setting key = table_setting(&plugin->table, i);
        TRY(settings_declare(all, plugin->section, NULL, &key, error));
    }
    return BP_OK;
}

void mark_open(host_plugin *plugin) {
    const char *devices = plugin->device_count == 1 ? "device" : "devices";

    plugin->is_open = true;
    if (plugin->table.description)
        file_verdict(&plugin->file, BP_FILE_LOADED, "%u %s; %s", plugin->device_count, devices,
                     plugin->table.description);
    else
        file_verdict(&plugin->file, BP_FILE_LOADED, "%u %s", plugin->device_count, devices);
}

#define END_STRING(array) ((array)[sizeof(array) - 1] = 0)

static bp_status open_plugin(host_plugin *plugin, bp_error *error) {
    TRY(declare_plugin_settings(plugin, error));
    TRY(user_path("XDG_CACHE_HOME", ".cache", plugin->file.name, &plugin->cache_folder, error));
    plugin->services.cache_folder = plugin->cache_folder;

    bp_error cause = {"it gave no reason"};
    bp_status status =
        plugin->table.open(&plugin->services, &plugin->instance, &plugin->device_count, &cause);
    END_STRING(cause.message);

    if (status == BP_OK)
        mark_open(plugin);
    else if (status == BP_NOT_FOUND)
        file_verdict(&plugin->file, BP_FILE_SKIPPED, "no devices, because %s", cause.message);
    else
        file_verdict(&plugin->file, BP_FILE_FAILED, "it failed to start: %s", cause.message);
    return BP_OK;
}

static bool skip_if_unwanted(const plugin_list *list, host_plugin *plugin) {
    const setting *disable = config_setting(plugin->config, "disable");
    if (list_has(disable->value, plugin->file.name)) {
        file_verdict(&plugin->file, BP_FILE_SKIPPED, "disabled by host.disable (%s)",
                     disable->report.origin);
        return true;
    }

    for (size_t i = 0; i < list->count; i++) {
        const host_plugin *earlier = list->items[i];
        if (*earlier->section && strcmp(earlier->file.name, plugin->file.name) == 0) {
            file_verdict(&plugin->file, BP_FILE_SKIPPED, "%s has the same name, and came first",
                         earlier->file.path);
            return true;
        }
    }
    return false;
}

static bool put_off_if_isolated(host_plugin *plugin) {
    if (plugin->config->options.flags & BP_HOST_IN_PLACE)
        return false;

    char section[sizeof plugin->section];
    format_into(section, sizeof section, "plugin.%s", plugin->file.name);
    if (!settings_peek_bool(&plugin->config->settings, section, isolate_key.key))
        return false;

    take_name(plugin);
    plugin->table = (bp_plugin){0};
    plugin->is_isolated = true;
    plugin->stage = PLUGIN_ISOLATED;
    return true;
}

bp_status load_in_place(const plugin_list *list, host_plugin *plugin, bp_error *error) {
    file_record *file = &plugin->file;
    plugin->stage = PLUGIN_SETTLED;

    /* First by the file's name, so that settings can keep a broken one from being opened at all. */
    if (skip_if_unwanted(list, plugin) || put_off_if_isolated(plugin))
        return BP_OK;
    if (open_library(file->path, &plugin->table, &file->reason) != BP_OK)
        return BP_OK;

    format_into(file->name, sizeof file->name, "%s", plugin->table.name);
    if (skip_if_unwanted(list, plugin) || put_off_if_isolated(plugin))
        return BP_OK;
    return open_plugin(plugin, error);
}

/* Questions ---------------------------------------------------------------------------------- */

void query_device(const host_plugin *plugin, uint32_t index, bp_device_info *info) {
    bp_error cause = {"it gave no reason"};
    *info = (bp_device_info){.size = sizeof *info};
    bp_status status = plugin->table.device_info(plugin->instance, index, info, &cause);

    if (status != BP_OK) {
        *info = (bp_device_info){.size = sizeof *info};
        format_into(info->unusable, sizeof info->unusable, "cannot query it: %.200s",
                    cause.message);
    } else if (info->alignment & (info->alignment - 1)) {
        format_into(info->unusable, sizeof info->unusable,
                    "its plugin reports an alignment of %u, which is no power of two",
                    info->alignment);
    }

    END_STRING(info->description);
    END_STRING(info->machine);
    END_STRING(info->pci_address);
    END_STRING(info->unusable);
    END_STRING(info->name);
    END_STRING(info->driver);
}

const void *plugin_extension(const host_plugin *plugin, const char *name) {
    if (!plugin->is_open || plugin->device_count || plugin->is_isolated || !plugin->table.extension)
        return NULL;
    return plugin->table.extension(NULL, name);
}
