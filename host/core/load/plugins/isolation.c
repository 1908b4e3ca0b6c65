#include "isolation.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "library.h"
#include "support/process.h"

#define SECOND_NS ((uint64_t)1000000000)

static bp_status start_elsewhere(const plugin_list *list, host_plugin *plugin, bp_error *error) {
    const bp_guest_request request = {.size = sizeof request,
                                      .path = plugin->file.path,
                                      .config_file = plugin->config->options.config_file,
                                      .settings = plugin->config->options.settings,
                                      .services = &plugin->services};

    for (size_t i = 0; i < list->count; i++) {
        const host_plugin *starter = list->items[i];
        const bp_isolation_extension *isolation = plugin_extension(starter, BP_ISOLATION_EXTENSION);
        if (!isolation)
            continue;

        const bp_plugin *table;
        TRY(isolation->start(starter->instance, &request, &table, &plugin->instance,
                             &plugin->device_count, error));
        copy_table(&plugin->table, table);
        return BP_OK;
    }

    return FAIL(error, BP_FAILED,
                "%s.isolate needs the remote plugin, which isn't loaded; install it, or set that "
                "to no",
                plugin->section);
}

bp_status open_isolated(const plugin_list *list, host_plugin *plugin, bp_error *error) {
    bp_error cause = {"it gave no reason"};
    bp_status status = start_elsewhere(list, plugin, &cause);
    if (status == BP_INVALID)
        return FAIL(error, status, "%s", cause.message);

    plugin->stage = PLUGIN_SETTLED;
    if (status == BP_OK) {
        format_into(plugin->file.name, sizeof plugin->file.name, "%s", plugin->table.name);
        mark_open(plugin);
    } else {
        file_verdict(&plugin->file, status == BP_NOT_FOUND ? BP_FILE_SKIPPED : BP_FILE_FAILED, "%s",
                     cause.message);
        /* Its keys are unknown here, so none can be called wrong. */
        settings_claim_section(&plugin->config->settings, plugin->section);
    }
    return declare_plugin_settings(plugin, error);
}

/* Writes a byte to `report` if it lives through the loading. */
static _Noreturn void probe_as_child(const plugin_list *list, host_plugin *plugin, int report) {
    /* It leaves no core file, and a driver's chatter stays out of the program's results. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    dup2(STDERR_FILENO, STDOUT_FILENO);
    plugin->config->options.log = NULL;

    bp_error ignored;
    load_in_place(list, plugin, &ignored);
    for (uint32_t i = 0; plugin->is_open && i < plugin->device_count; i++)
        query_device(plugin, i, &(bp_device_info){0});

    _exit(write(report, "", 1) != 1);
}

static void await_probe(host_plugin *plugin, pid_t child, int report) {
    uint64_t seconds = (uint64_t)config_setting(plugin->config, "probe_timeout")->number;
    bool has_ended = await_readable(report, seconds * SECOND_NS);
    char byte;
    bool has_lived = has_ended && read(report, &byte, 1) == 1;

    bp_error how = {"it hung for longer than host.probe_timeout"};
    end_child(child, has_ended ? SECOND_NS : 0, &how);
    if (has_lived)
        return;

    plugin->stage = PLUGIN_SETTLED;
    file_verdict(&plugin->file, BP_FILE_FAILED,
                 "loading it ends or stops the program: %s; put `disable = %.*s` under [host], or "
                 "remove the file",
                 how.message, (int)sizeof plugin->file.name, plugin->file.name);
}

bp_status probe_plugin(const plugin_list *list, host_plugin *plugin, bp_error *error) {
    enum { READ_END, WRITE_END };
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return FAIL(error, BP_FAILED, "cannot probe plugins: %s", strerror(errno));

    pid_t child = fork();
    if (child == 0)
        probe_as_child(list, plugin, report[WRITE_END]);
    int cause = errno;
    close(report[WRITE_END]);

    if (child > 0)
        await_probe(plugin, child, report[READ_END]);
    close(report[READ_END]);

    if (child < 0)
        return FAIL(error, BP_FAILED, "cannot probe plugins: %s", strerror(cause));
    return BP_OK;
}
