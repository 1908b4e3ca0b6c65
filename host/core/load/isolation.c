/* Keeps a plugin's crashes out of this process: by running it elsewhere, or by trying it first. */
#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "host.h"
#include "support/process.h"

static bp_status start_elsewhere(bp_host *host, host_plugin *plugin, bp_error *error) {
    const bp_guest_request request = {.size = sizeof request,
                                      .path = plugin->file.path,
                                      .config_file = host->options.config_file,
                                      .settings = host->options.settings,
                                      .services = &plugin->services};
    for (size_t i = 0; i < host->plugin_count; i++) {
        const bp_isolation_extension *isolation =
            plugin_extension(host->plugins[i], BP_ISOLATION_EXTENSION);
        const bp_plugin *table;
        if (!isolation)
            continue;
        TRY(isolation->start(host->plugins[i]->instance, &request, &table, &plugin->instance,
                             &plugin->device_count, error));
        copy_table(&plugin->table, table);
        return BP_OK;
    }
    return FAIL(error, BP_FAILED,
                "%s.isolate needs the remote plugin, which isn't loaded; install it, or set that "
                "to no",
                plugin->section);
}

bp_status open_isolated(bp_host *host, host_plugin *plugin, bp_error *error) {
    bp_error cause = {"it gave no reason"};
    bp_status status = start_elsewhere(host, plugin, &cause);
    plugin->is_open = status == BP_OK;
    if (status == BP_INVALID)
        return FAIL(error, status, "%s", cause.message);
    if (plugin->is_open) {
        format_into(plugin->file.name, sizeof plugin->file.name, "%s", plugin->table.name);
        note_loaded(plugin);
    } else {
        file_verdict(&plugin->file, status == BP_NOT_FOUND ? BP_FILE_SKIPPED : BP_FILE_FAILED, "%s",
                     cause.message);
        /* Its keys are unknown here, so none can be called wrong. */
        settings_claim_section(&host->settings, plugin->section);
    }
    return declare_plugin_settings(host, plugin, error);
}

static void probe_as_child(bp_host *host, host_plugin *plugin, int report) {
    bp_error ignored;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    dup2(STDERR_FILENO, STDOUT_FILENO);
    host->options.log = NULL;
    if (load_in_place(host, plugin, &ignored) == BP_OK)
        list_devices(host, &ignored);
    _exit(write(report, "", 1) != 1);
}

bp_status probe_plugin(bp_host *host, host_plugin *plugin, bp_error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL(error, BP_FAILED, "cannot probe plugins: %s", strerror(errno));
    pid_t child = fork();
    if (child == 0)
        probe_as_child(host, plugin, ends[1]);
    bp_status status =
        child < 0 ? FAIL(error, BP_FAILED, "cannot probe plugins: %s", strerror(errno)) : BP_OK;
    close(ends[1]);
    uint64_t second = 1000000000, seconds = (uint64_t)host_setting(host, "probe_timeout")->number;
    char byte;
    bool ended = await_readable(ends[0], seconds * second),
         came_through = ended && read(ends[0], &byte, 1) == 1;
    close(ends[0]);
    TRY(status);
    bp_error how = {"it hung for longer than host.probe_timeout"};
    end_child(child, ended ? second : 0, &how);
    plugin->is_decided = !came_through;
    if (!came_through)
        file_verdict(&plugin->file, BP_FILE_FAILED,
                     "loading it ends or stops the program: %s; put `disable = %.*s` under [host], "
                     "or remove the file",
                     how.message, (int)sizeof plugin->file.name, plugin->file.name);
    return BP_OK;
}
