/* Opens and closes the host, and answers questions about what it found. */
#include "host.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <unistd.h>

static const bp_setting host_keys[] = {
    {.key = "require", .default_value = "", .help = "Fail unless these plugins load."},
    {.key = "disable", .default_value = "", .help = "Never open these plugins."},
    {.key = "devices",
     .default_value = "auto",
     .help = "The devices to use, in order of preference, or auto."},
    {.key = "strict",
     .type = BP_SETTING_BOOL,
     .default_value = "no",
     .help = "Refuse to move an op to a slower device, or to go on without a device."},
    {.key = "plan_cache",
     .type = BP_SETTING_INTEGER,
     .default_value = "8",
     .minimum = 1,
     .maximum = 1024,
     .help = "How many prepared graphs a session keeps."},
    {.key = "probe_timeout",
     .type = BP_SETTING_INTEGER,
     .default_value = "30",
     .minimum = 1,
     .maximum = 1000000,
     .help = "Seconds that doctor gives a plugin to load."},
};

const char *bp_version(void) {
    return PACKAGE_VERSION;
}

void host_log(const bp_host *host, uint32_t level, const char *format, ...) {
    if (!host->options.log)
        return;
    char message[2 * sizeof(bp_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    host->options.log(host->options.user, level, message);
}

const setting *host_setting(const bp_host *host, const char *key) {
    return settings_find(&host->settings, "host", key);
}

bp_status user_folder(const char *variable, const char *fallback, const char *rest, char **path,
                      bp_error *error) {
    const char *base = secure_getenv(variable), *home = secure_getenv("HOME");
    *path = NULL;
    if (base && base[0] == '/')
        *path = format_string("%s/backplane/%s", base, rest);
    else if (home && home[0] == '/')
        *path = format_string("%s/%s/backplane/%s", home, fallback, rest);
    else
        return BP_OK;
    return *path ? BP_OK : NO_MEMORY(error);
}

bp_status file_record_init(file_record *file, const char *path, bp_error *error) {
    file->path = strdup(path);
    file->report = (bp_file_report){file->path, file->name, file->reason.message, BP_FILE_FAILED};
    return file->path ? BP_OK : NO_MEMORY(error);
}

void file_verdict(file_record *file, uint32_t status, const char *format, ...) {
    file->report.status = status;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(file->reason.message, sizeof file->reason.message, format, arguments);
    va_end(arguments);
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bp_status visit_folder(bp_host *host, const char *folder, const char *suffix, file_visitor *visit,
                       bp_error *error) {
    DIR *listing = opendir(folder);
    if (!listing)
        return FAIL(error, BP_NOT_FOUND, "%s", strerror(errno));
    char **paths = NULL;
    size_t count = 0, capacity = 0;
    bp_status status = BP_OK;
    for (const struct dirent *entry; status == BP_OK && (entry = readdir(listing));) {
        if (entry->d_name[0] == '.' || !ends_with(entry->d_name, suffix))
            continue;
        if (RESERVE(paths, capacity, count + 1))
            paths[count] = format_string("%s/%s", folder, entry->d_name);
        if (count < capacity && paths[count])
            count++;
        else
            status = NO_MEMORY(error);
    }
    closedir(listing);
    if (count)
        qsort(paths, count, sizeof *paths, by_text);
    for (size_t i = 0; i < count; i++) {
        if (status == BP_OK)
            status = visit(host, paths[i], error);
        free(paths[i]);
    }
    free(paths);
    return status;
}

static bp_status read_config(bp_host *host, const char *path, bp_error *error) {
    if (!reserve_items(&host->config_files, &host->config_capacity, host->config_count + 1,
                       sizeof(file_record *)))
        return NO_MEMORY(error);
    file_record *file = NEW_ARRAY(file_record, 1);
    if (!file)
        return NO_MEMORY(error);
    host->config_files[host->config_count++] = file;
    TRY(file_record_init(file, path, error));
    bp_status status = settings_read_file(&host->settings, path, error);
    if (status == BP_OK)
        file_verdict(file, BP_FILE_LOADED, "read");
    else
        file_verdict(file, BP_FILE_SKIPPED, "not present");
    return status;
}

static bp_status read_optional_config(bp_host *host, const char *path, bp_error *error) {
    bp_status status = read_config(host, path, error);
    return status == BP_NOT_FOUND ? BP_OK : status;
}

static bp_status read_layers(bp_host *host, bp_error *error) {
    const char *chosen = host->options.config_file;
    if (!chosen)
        chosen = secure_getenv("BACKPLANE_CONFIG");
    if (chosen && *chosen)
        return read_config(host, chosen, error);
    TRY(read_optional_config(host, SYSCONFDIR "/backplane/backplane.ini", error));
    bp_status status =
        visit_folder(host, SYSCONFDIR "/backplane/conf.d", ".ini", read_optional_config, error);
    if (status != BP_NOT_FOUND)
        TRY(status);
    char *path;
    TRY(user_folder("XDG_CONFIG_HOME", ".config", "backplane.ini", &path, error));
    status = path ? read_optional_config(host, path, error) : BP_OK;
    free(path);
    return status;
}

/* The default is beside this library, so that a moved prefix works. */
static bp_status declare_plugin_path(bp_host *host, bp_error *error) {
    char library[PATH_MAX], folder[PATH_MAX + 32] = "";
    Dl_info self;
    if (dladdr(host_keys, &self) && realpath(self.dli_fname, library)) {
        *strrchr(library, '/') = 0;
        format_into(folder, sizeof folder, "%s/backplane/plugins-%d", library, BP_ABI_MAJOR);
    }
    bp_setting key = {.key = "plugin_path",
                      .type = BP_SETTING_PATHS,
                      .default_value = folder,
                      .help =
                          "Folders (or single files) to load plugins from, separated by colons."};
    return settings_declare(&host->settings, "host", NULL, &key, error);
}

static bp_status report_strays(const bp_host *host, bp_error *error) {
    for (size_t i = 0; i < host->settings.assignment_count; i++) {
        const assignment *entry = &host->settings.assignments[i];
        if (entry->claimed)
            continue;
        bp_error text = {""};
        stray_kind kind = settings_describe_stray(&host->settings, entry, &text);
        /* A file may have been written for a later version; an override was typed just now. */
        if (kind == STRAY_WRONG && !entry->folder)
            return FAIL(error, BP_INVALID, "%s", text.message);
        host_log(host, kind == STRAY_HARMLESS ? BP_LOG_INFO : BP_LOG_WARNING, "%s", text.message);
    }
    return BP_OK;
}

static bp_status start(bp_host *host, const bp_host_options *options, bp_error *error) {
    TRY(copy_sized(&host->options, sizeof host->options, options, error));
    if (host->options.flags & ~(uint32_t)(BP_HOST_DIAGNOSE | BP_HOST_PROBE | BP_HOST_IN_PLACE))
        return FAIL(error, BP_UNSUPPORTED, "the host options use flags of a newer Backplane");
    TRY(read_layers(host, error));
    for (const char *const *text = host->options.settings; text && *text; text++)
        TRY(settings_override(&host->settings, *text, error));
    TRY(declare_plugin_path(host, error));
    for (size_t i = 0; i < COUNT_OF(host_keys); i++)
        TRY(settings_declare(&host->settings, "host", NULL, &host_keys[i], error));
    TRY(load_plugins(host, error));
    TRY(list_devices(host, error));
    host->offer = make_offer(host);
    TRY(declare_pins(host, error));
    TRY(report_strays(host, error));

    host->status = choose_devices(host, &host->problem);
    if (host->status == BP_OK)
        host->status = check_pins(host, &host->problem);
    bp_status required = check_required_plugins(host, &host->problem);
    if (required != BP_OK)
        host->status = required;
    return host->options.flags & BP_HOST_DIAGNOSE ? BP_OK : bp_host_status(host, error);
}

bp_status bp_host_open(const bp_host_options *options, bp_host **host, bp_error *error) {
    ENSURE_ERROR(error);
    *host = NEW_ARRAY(bp_host, 1);
    if (!*host)
        return NO_MEMORY(error);
    bp_status status = start(*host, options, error);
    if (status != BP_OK) {
        bp_host_close(*host);
        *host = NULL;
    }
    return status;
}

void bp_host_close(bp_host *host) {
    if (!host)
        return;
    for (size_t i = 0; i < host->device_count; i++) {
        pthread_mutex_destroy(&host->devices[i]->lock);
        free(host->devices[i]);
    }
    for (size_t i = 0; i < host->plugin_count; i++)
        if (host->plugins[i]->is_open && host->plugins[i]->is_isolated)
            host->plugins[i]->table.close(host->plugins[i]->instance);
    for (size_t i = 0; i < host->plugin_count; i++) {
        host_plugin *plugin = host->plugins[i];
        if (plugin->is_open && !plugin->is_isolated)
            plugin->table.close(plugin->instance);
        free(plugin->cache_folder);
        free(plugin->file.path);
        free(plugin);
    }
    for (size_t i = 0; i < host->config_count; i++) {
        free(host->config_files[i]->path);
        free(host->config_files[i]);
    }
    free(host->devices);
    free(host->plugins);
    free(host->config_files);
    settings_free(&host->settings);
    free(host);
}

bp_status bp_host_status(const bp_host *host, bp_error *error) {
    return host->status == BP_OK ? BP_OK : FAIL(error, host->status, "%s", host->problem.message);
}

const bp_file_report *bp_host_config_file(const bp_host *host, uint32_t index) {
    return index < host->config_count ? &host->config_files[index]->report : NULL;
}

const bp_file_report *bp_host_plugin(const bp_host *host, uint32_t index) {
    return index < host->plugin_count ? &host->plugins[index]->file.report : NULL;
}

const bp_device_report *bp_host_device(const bp_host *host, uint32_t index) {
    return index < host->device_count ? &host->devices[index]->report : NULL;
}

const bp_setting_report *bp_host_setting(const bp_host *host, uint32_t index) {
    return index < host->settings.declared_count ? &host->settings.declared[index].report : NULL;
}
