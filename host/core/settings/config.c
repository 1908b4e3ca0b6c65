#include "config.h"

#include <dlfcn.h>
#include <fnmatch.h>

#include "strays.h"

#define SYSTEM_FOLDER SYSCONFDIR "/backplane"

static const bp_setting host_keys[] = {
    {.key = "require", .default_value = "", .help = "Fail unless these plugins load."},
    {.key = "disable", .default_value = "", .help = "Never open these plugins."},
    {.key = "devices",
     .default_value = "auto",
     .help = "The devices to use, or auto. The fastest fills first; like ones keep this order."},
    {.key = "strict",
     .type = BP_SETTING_BOOL,
     .default_value = "no",
     .help = "Refuse to move an op to a slower device, or to go on without a device."},
    {.key = "trials",
     .type = BP_SETTING_CHOICE,
     .default_value = "auto",
     .choices = "auto, no, again",
     .help = "Measure and check each GPU: on its first use (auto), never (no), or now (again)."},
    {.key = "plan_cache",
     .type = BP_SETTING_INTEGER,
     .default_value = "64",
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

/* Only the server reads these. They are declared here so that every command can check them. */
static const bp_setting server_keys[] = {
    {.key = "host",
     .default_value = "127.0.0.1",
     .help = "The address that `backplane serve` listens on; any but loopback needs a key."},
    {.key = "port",
     .type = BP_SETTING_INTEGER,
     .default_value = "8080",
     .maximum = 65535,
     .help = "Its port; 0 picks a free one."},
    {.key = "models",
     .default_value = "",
     .help = "The models to serve, separated by commas; by default all that are downloaded."},
    {.key = "alias",
     .default_value = "",
     .help = "Other names for those models, in their order, separated by commas."},
    {.key = "lora",
     .default_value = "",
     .help = "Adapters for those models, each as PATH or NAME=PATH, separated by commas."},
    {.key = "draft",
     .default_value = "auto",
     .help = "Where guesses come from: auto, none, lookup, or a smaller model for the first."},
    {.key = "parallel",
     .type = BP_SETTING_INTEGER,
     .default_value = "0",
     .maximum = 1024,
     .help = "Replies that a model generates at once; 0 for 16."},
    {.key = "context",
     .type = BP_SETTING_INTEGER,
     .default_value = "0",
     .maximum = INT32_MAX,
     .help = "The most tokens in a prompt and its reply; 0 for the trained length, or what fits."},
    {.key = "api_key_file",
     .type = BP_SETTING_PATHS,
     .default_value = "",
     .help = "A file of keys, one a line, of which a client must give one."},
    {.key = "allow_origin",
     .default_value = "",
     .help = "Origins of web pages that may call it, separated by commas."},
    {.key = "allow_host",
     .default_value = "",
     .help = "Names by which it may be reached, separated by commas."},
    {.key = "queue",
     .type = BP_SETTING_INTEGER,
     .default_value = "256",
     .maximum = 65536,
     .help = "Requests that may wait for a model."},
    {.key = "connections",
     .type = BP_SETTING_INTEGER,
     .default_value = "1024",
     .minimum = 1,
     .maximum = 65536,
     .help = "The most connections at once."},
    {.key = "max_body_mib",
     .type = BP_SETTING_INTEGER,
     .default_value = "16",
     .minimum = 1,
     .maximum = 1024,
     .help = "The largest request, in MiB."},
    {.key = "client_timeout",
     .type = BP_SETTING_INTEGER,
     .default_value = "30",
     .minimum = 1,
     .maximum = 86400,
     .help = "Seconds that a client may stall, sending or reading."},
    {.key = "drain_timeout",
     .type = BP_SETTING_INTEGER,
     .default_value = "30",
     .maximum = 86400,
     .help = "Seconds that replies get to finish after SIGTERM."},
};

void config_log_list(const host_config *config, uint32_t level, const char *format,
                     va_list arguments) {
    if (!config->options.log)
        return;

    char message[2 * sizeof(bp_error)];
    (void)vsnprintf(message, sizeof message, format, arguments);
    config->options.log(config->options.user, level, message);
}

void config_log(const host_config *config, uint32_t level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    config_log_list(config, level, format, arguments);
    va_end(arguments);
}

const setting *config_setting(const host_config *config, const char *key) {
    return settings_find(&config->settings, "host", key);
}

static bp_status read_file(host_config *config, const char *path, bp_error *error) {
    if (!reserve_items(&config->files, &config->file_capacity, config->file_count + 1,
                       sizeof(file_record *)))
        return NO_MEMORY(error);
    file_record *file = NEW_ARRAY(file_record, 1);
    if (!file)
        return NO_MEMORY(error);
    config->files[config->file_count++] = file;
    TRY(file_record_init(file, path, error));

    bp_status status = settings_read_file(&config->settings, path, error);
    if (status == BP_OK)
        file_verdict(file, BP_FILE_LOADED, "read");
    else
        file_verdict(file, BP_FILE_SKIPPED, "not present");
    return status;
}

static bp_status allow_missing(bp_status status) {
    return status == BP_NOT_FOUND ? BP_OK : status;
}

static bp_status read_if_ini(void *config, const char *path, bp_error *error) {
    if (fnmatch("*.[iI][nN][iI]", path, 0) != 0)
        return BP_OK;
    return allow_missing(read_file(config, path, error));
}

static bp_status read_layers(host_config *config, bp_error *error) {
    const char *only_file = config->options.config_file;
    if (!only_file)
        only_file = secure_getenv("BACKPLANE_CONFIG");
    if (only_file && *only_file)
        return read_file(config, only_file, error);

    TRY(allow_missing(read_file(config, SYSTEM_FOLDER "/backplane.ini", error)));
    TRY(allow_missing(visit_folder(SYSTEM_FOLDER "/conf.d", read_if_ini, config, error)));

    char *users_file;
    TRY(user_path("XDG_CONFIG_HOME", ".config", "backplane.ini", &users_file, error));
    if (!users_file)
        return BP_OK;
    bp_status status = read_file(config, users_file, error);
    free(users_file);
    return allow_missing(status);
}

/* It lies beside this library, so that an installation still works after it is moved. */
static void find_usual_plugin_folder(char *folder, size_t size) {
    Dl_info self;
    char library[PATH_MAX];
    if (!dladdr(host_keys, &self) || !realpath(self.dli_fname, library))
        return;

    *strrchr(library, '/') = 0;
    format_into(folder, size, "%s/backplane/plugins-%d", library, BP_ABI_MAJOR);
}

static bp_status declare_host_keys(host_config *config, bp_error *error) {
    find_usual_plugin_folder(config->usual_plugin_folder, sizeof config->usual_plugin_folder);
    const bp_setting plugin_path = {
        .key = "plugin_path",
        .type = BP_SETTING_PATHS,
        .default_value = config->usual_plugin_folder,
        .help = "Folders or files to load plugins from, separated by colons; " DEFAULT_PATHS
                " is the usual folder."};
    TRY(settings_declare(&config->settings, "host", NULL, &plugin_path, error));

    for (size_t i = 0; i < COUNT_OF(host_keys); i++)
        TRY(settings_declare(&config->settings, "host", NULL, &host_keys[i], error));
    for (size_t i = 0; i < COUNT_OF(server_keys); i++)
        TRY(settings_declare(&config->settings, "server", NULL, &server_keys[i], error));
    return BP_OK;
}

bp_status config_load(host_config *config, const bp_host_options *options, bp_error *error) {
    const uint32_t known_flags = BP_HOST_DIAGNOSE | BP_HOST_PROBE | BP_HOST_IN_PLACE |
                                 BP_HOST_QUIET_VERDICTS | BP_HOST_NO_TRIALS;
    TRY(copy_sized(&config->options, sizeof config->options, options, error));
    if (config->options.flags & ~known_flags)
        return FAIL(error, BP_UNSUPPORTED, "the host options use flags of a newer Backplane");

    TRY(read_layers(config, error));
    for (const char *const *text = config->options.settings; text && *text; text++)
        TRY(settings_override(&config->settings, *text, error));

    return declare_host_keys(config, error);
}

void config_free(host_config *config) {
    for (size_t i = 0; i < config->file_count; i++) {
        free(config->files[i]->path);
        free(config->files[i]);
    }
    free(config->files);
    settings_free(&config->settings);
}

bp_status config_report_strays(const host_config *config, bp_error *error) {
    for (size_t i = 0; i < config->settings.assignment_count; i++) {
        const assignment *entry = &config->settings.assignments[i];
        if (entry->is_claimed)
            continue;

        char message[sizeof(bp_error)];
        stray_kind kind = describe_stray(&config->settings, entry, message, sizeof message);

        /* A file may have been written for a later version, but an override was typed just now. */
        if (kind == STRAY_WRONG && !entry->folder)
            return FAIL(error, BP_INVALID, "%s", message);
        config_log(config, kind == STRAY_HARMLESS ? BP_LOG_INFO : BP_LOG_WARNING, "%s", message);
    }
    return BP_OK;
}
