/* All that a host was told: the program's options, and the settings of every layer. This header
 * brings in what the folder offers:
 *
 *   settings.h  declaring keys, and finding their values
 *   values.h    lists and paths
 *   files.h     folders, and the verdict on each file */
#ifndef CORE_CONFIG_H
#define CORE_CONFIG_H

#include <limits.h>

#include "files.h"
#include "settings.h"
#include "values.h"

typedef struct {
    bp_host_options options;
    settings settings;
    file_record **files; /* each settings file that was looked for */
    size_t file_count, file_capacity;
    char usual_plugin_folder[PATH_MAX]; /* the default of host.plugin_path; may be empty */
} host_config;

/* Reads every layer into a zeroed config, and declares the keys of [host]. Call config_free even if
 * it fails. */
bp_status config_load(host_config *config, const bp_host_options *options, bp_error *error);
void config_free(host_config *config);

/* A key of [host]. Valid until the next declaration. */
const setting *config_setting(const host_config *config, const char *key);

/* Logs the assignments that nobody has claimed. An override with an unknown key is an error. */
bp_status config_report_strays(const host_config *config, bp_error *error);

/* Passes a message to the program's log, if it has one. Any thread may call it. */
__attribute__((format(printf, 3, 4))) void config_log(const host_config *config, uint32_t level,
                                                      const char *format, ...);
__attribute__((format(printf, 3, 0))) void
config_log_list(const host_config *config, uint32_t level, const char *format, va_list arguments);

#endif
