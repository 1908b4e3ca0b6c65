/* Finds plugin files, vets them, and records a verdict for each. */
#include <dlfcn.h>
#include <limits.h>
#include <strings.h>
#include <sys/stat.h>

#include "host.h"

#define ENTRY_POINT "bp_plugin_v1"

static const bp_setting isolate_key = {
    .key = "isolate",
    .type = BP_SETTING_BOOL,
    .default_value = "no",
    .help =
        "Run the plugin in a worker process, so that a crash or a hang only loses its devices."};

static void service_log(void *context, uint32_t level, const char *message) {
    const host_plugin *plugin = context;
    host_log(plugin->host, level, "%s: %s", plugin->file.name, message);
}

static const char *service_text(void *context, const char *key) {
    const host_plugin *plugin = context;
    const setting *found = settings_find(&plugin->host->settings, plugin->section, key);
    return found ? found->value : NULL;
}

static int64_t service_number(void *context, const char *key) {
    const host_plugin *plugin = context;
    const setting *found = settings_find(&plugin->host->settings, plugin->section, key);
    return found ? found->number : 0;
}

static bp_setting declared_setting(const bp_plugin *table, uint32_t index) {
    bp_setting key = {0};
    memcpy(&key, (const char *)table->settings + (size_t)index * table->setting_stride,
           MIN(sizeof key, table->setting_stride));
    return key;
}

static bp_status vet_table(const bp_plugin *table, bp_error *error) {
#define SLOT(name)                                                                                 \
    { #name, table->name != NULL }
    const struct {
        const char *name;
        bool filled;
    } slots[] = {SLOT(name),        SLOT(open),         SLOT(close),     SLOT(device_info),
                 SLOT(device_open), SLOT(device_close), SLOT(alloc),     SLOT(free),
                 SLOT(set_tensor),  SLOT(get_tensor),   SLOT(supports),  SLOT(prepare),
                 SLOT(compute),     SLOT(release),      SLOT(event_wait)};
#undef SLOT
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        if (!slots[i].filled)
            return FAIL(error, BP_INVALID,
                        "the required slot '%s' of its table is null; tell its author",
                        slots[i].name);
    size_t length = strlen(table->name);
    if (length == 0 || length > 32 ||
        strspn(table->name, "abcdefghijklmnopqrstuvwxyz0123456789-_") != length)
        return FAIL(error, BP_INVALID,
                    "its name must be 1 to 32 lower-case letters, digits, '-' or '_'");
    if (table->node_size < offsetof(bp_node, params) ||
        table->tensor_size < offsetof(bp_tensor, reserved))
        return FAIL(error, BP_INVALID,
                    "its table doesn't state the sizes of nodes and tensors; start it with "
                    "BP_PLUGIN_HEADER");
    if (table->setting_count && !table->settings)
        return FAIL(error, BP_INVALID, "its table counts settings but lists none");
    for (uint32_t i = 0; i < table->setting_count; i++) {
        bp_setting key = declared_setting(table, i);
        TRY(setting_check_declaration(&key, error));
    }
    return BP_OK;
}

static bp_status explain_dlopen(const char *message, bp_error *error) {
    const char *missing = strstr(message, ": cannot open shared object file");
    if (missing)
        return FAIL(error, BP_INVALID, "it needs the library %.*s, which is missing; install that",
                    (int)(missing - message), message);
    return FAIL(error, BP_INVALID, "the dynamic linker refused it: %s", message);
}

void copy_table(bp_plugin *ours, const bp_plugin *theirs) {
    *ours = (bp_plugin){0};
    memcpy(ours, theirs, MIN(theirs->size / sizeof(void *) * sizeof(void *), sizeof *ours));
}

static bp_status read_table(const char *path, bp_plugin *table, bp_error *error) {
    TRY(check_library_file(path, error));
    /* Never closed: drivers leave threads and exit handlers behind. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return explain_dlopen(dlerror(), error);
    const bp_plugin *(*entry)(void);
    void *symbol = dlsym(library, ENTRY_POINT);
    if (!symbol)
        return FAIL(error, BP_INVALID, "not a Backplane plugin: it doesn't export " ENTRY_POINT);
    memcpy(&entry, &symbol, sizeof entry);
    const bp_plugin *theirs = entry();
    if (!theirs)
        return FAIL(error, BP_INVALID, ENTRY_POINT " returned no table");
    if (theirs->size >= offsetof(bp_plugin, node_size) && theirs->abi_major != BP_ABI_MAJOR)
        return FAIL(error, BP_INVALID,
                    "built for plugin ABI version %u.%u, but this host speaks %d.x; install a "
                    "matching build",
                    theirs->abi_major, theirs->abi_minor, BP_ABI_MAJOR);
    if (theirs->size < offsetof(bp_plugin, extension))
        return FAIL(error, BP_INVALID, "its table has %u bytes, too few for the required slots",
                    theirs->size);
    copy_table(table, theirs);
    return vet_table(table, error);
}

static bool skip_if_unwanted(const bp_host *host, host_plugin *plugin) {
    const setting *disable = host_setting(host, "disable");
    if (list_has(disable->value, plugin->file.name)) {
        file_verdict(&plugin->file, BP_FILE_SKIPPED, "disabled by host.disable (%s)",
                     disable->report.origin);
        return true;
    }
    for (size_t i = 0; i < host->plugin_count; i++) {
        const host_plugin *earlier = host->plugins[i];
        if (*earlier->section && strcmp(earlier->file.name, plugin->file.name) == 0) {
            file_verdict(&plugin->file, BP_FILE_SKIPPED, "%s has the same name, and came first",
                         earlier->file.path);
            return true;
        }
    }
    return false;
}

static void name_section(host_plugin *plugin) {
    format_into(plugin->section, sizeof plugin->section, "plugin.%s", plugin->file.name);
}

bp_status declare_plugin_settings(bp_host *host, host_plugin *plugin, bp_error *error) {
    name_section(plugin);
    TRY(settings_declare(&host->settings, plugin->section, NULL, &isolate_key, error));
    for (uint32_t i = 0; i < plugin->table.setting_count; i++) {
        bp_setting key = declared_setting(&plugin->table, i);
        TRY(settings_declare(&host->settings, plugin->section, NULL, &key, error));
    }
    return BP_OK;
}

void note_loaded(host_plugin *plugin) {
    const char *description = plugin->table.description;
    file_verdict(&plugin->file, BP_FILE_LOADED, "%u device%s%s%s", plugin->device_count,
                 plugin->device_count == 1 ? "" : "s", description ? "; " : "",
                 description ? description : "");
}

static bp_status open_plugin(bp_host *host, host_plugin *plugin, bp_error *error) {
    TRY(declare_plugin_settings(host, plugin, error));
    TRY(user_folder("XDG_CACHE_HOME", ".cache", plugin->file.name, &plugin->cache_folder, error));
    plugin->services.cache_folder = plugin->cache_folder;
    bp_error cause = {"it gave no reason"};
    bp_status status =
        plugin->table.open(&plugin->services, &plugin->instance, &plugin->device_count, &cause);
    cause.message[sizeof cause.message - 1] = 0;
    plugin->is_open = status == BP_OK;
    if (plugin->is_open)
        note_loaded(plugin);
    else if (status == BP_NOT_FOUND)
        file_verdict(&plugin->file, BP_FILE_SKIPPED, "no devices, because %s", cause.message);
    else
        file_verdict(&plugin->file, BP_FILE_FAILED, "it failed to start: %s", cause.message);
    return BP_OK;
}

/* Under the name that it has so far. */
static bool stays_out(bp_host *host, host_plugin *plugin) {
    if (skip_if_unwanted(host, plugin))
        return true;
    name_section(plugin);
    plugin->is_isolated = !(host->options.flags & BP_HOST_IN_PLACE) &&
                          settings_peek_bool(&host->settings, plugin->section, isolate_key.key);
    if (!plugin->is_isolated)
        *plugin->section = 0;
    else
        plugin->table = (bp_plugin){0};
    return plugin->is_isolated;
}

bp_status load_in_place(bp_host *host, host_plugin *plugin, bp_error *error) {
    file_record *file = &plugin->file;
    if (stays_out(host, plugin))
        return BP_OK;
    if (read_table(file->path, &plugin->table, &file->reason) != BP_OK)
        return BP_OK;
    format_into(file->name, sizeof file->name, "%s", plugin->table.name);
    return stays_out(host, plugin) ? BP_OK : open_plugin(host, plugin, error);
}

static bp_status add_record(bp_host *host, const char *path, bp_error *error) {
    if (!reserve_items(&host->plugins, &host->plugin_capacity, host->plugin_count + 1,
                       sizeof(host_plugin *)))
        return NO_MEMORY(error);
    host_plugin *plugin = NEW_ARRAY(host_plugin, 1);
    if (!plugin)
        return NO_MEMORY(error);
    host->plugins[host->plugin_count++] = plugin;
    plugin->host = host;
    plugin->services = (bp_services){.size = sizeof(bp_services),
                                     .context = plugin,
                                     .log = service_log,
                                     .setting_text = service_text,
                                     .setting_number = service_number};
    /* Until its table is read, a plugin goes by its file's name, so that `disable` and `isolate`
     * keep a broken one from being opened here at all. */
    const char *leaf = strrchr(path, '/') + 1;
    format_into(plugin->file.name, sizeof plugin->file.name, "%.*s", (int)strcspn(leaf, "."), leaf);
    return file_record_init(&plugin->file, path, error);
}

static bp_status list_files(bp_host *host, bp_error *error) {
    const char *list = host_setting(host, "plugin_path")->value;
    for (char entry[PATH_MAX]; next_list_item(&list, ":", entry, sizeof entry);) {
        struct stat about;
        if (entry[0] != '/')
            continue;
        if (stat(entry, &about) == 0 ? !S_ISDIR(about.st_mode) : ends_with(entry, ".so")) {
            TRY(add_record(host, entry, error));
            continue;
        }
        bp_status status = visit_folder(host, entry, ".so", add_record, error);
        if (status != BP_NOT_FOUND) {
            TRY(status);
            continue;
        }
        TRY(add_record(host, entry, error));
        host_plugin *folder = host->plugins[host->plugin_count - 1];
        *folder->file.name = 0;
        folder->is_decided = true;
        file_verdict(&folder->file, BP_FILE_SKIPPED,
                     "cannot list this folder of host.plugin_path: %s", error->message);
    }
    return BP_OK;
}

bp_status load_plugins(bp_host *host, bp_error *error) {
    TRY(list_files(host, error));
    host_plugin **plugins = host->plugins;
    /* All before any is loaded, since a driver's threads don't survive a fork. */
    for (size_t i = 0; host->options.flags & BP_HOST_PROBE && i < host->plugin_count; i++)
        TRY(plugins[i]->is_decided ? BP_OK : probe_plugin(host, plugins[i], error));
    for (size_t i = 0; i < host->plugin_count; i++)
        TRY(plugins[i]->is_decided ? BP_OK : load_in_place(host, plugins[i], error));
    for (size_t i = 0; i < host->plugin_count; i++) {
        const file_record *file = &plugins[i]->file;
        TRY(plugins[i]->is_isolated ? open_isolated(host, plugins[i], error) : BP_OK);
        if (*file->name)
            host_log(host, file->report.status == BP_FILE_FAILED ? BP_LOG_WARNING : BP_LOG_INFO,
                     "plugin %s: %s", file->path, file->reason.message);
    }
    return BP_OK;
}

const void *plugin_extension(const host_plugin *plugin, const char *name) {
    return plugin->is_open && !plugin->device_count && !plugin->is_isolated &&
                   plugin->table.extension
               ? plugin->table.extension(NULL, name)
               : NULL;
}

bp_status check_required_plugins(const bp_host *host, bp_error *error) {
    const setting *require = host_setting(host, "require");
    const char *list = require->value;
    for (char name[128]; next_list_item(&list, ", \t", name, sizeof name);) {
        const file_record *best = NULL;
        for (size_t i = 0; i < host->plugin_count; i++) {
            const file_record *file = &host->plugins[i]->file;
            if (strcasecmp(file->name, name) == 0 &&
                (!best || file->report.status == BP_FILE_LOADED))
                best = file;
        }
        if (!best)
            return FAIL(error, BP_NOT_FOUND,
                        "host.require (%s) names the plugin '%s', but %s has none; install it",
                        require->report.origin, name, host_setting(host, "plugin_path")->value);
        if (best->report.status != BP_FILE_LOADED)
            return FAIL(error, BP_NOT_FOUND,
                        "host.require (%s) names the plugin '%s', which didn't load: %s",
                        require->report.origin, name, best->reason.message);
    }
    return BP_OK;
}
