/* backplane doctor */
#include "machine.h"

typedef const bp_file_report *file_lister(const bp_host *host, uint32_t index);

static const char *const status_names[] = {
    [BP_FILE_LOADED] = "loaded", [BP_FILE_SKIPPED] = "skipped", [BP_FILE_FAILED] = "failed"};

static json_t *json_files(const bp_host *host, file_lister *file_at) {
    json_t *files = json_array();
    for (uint32_t i = 0; file_at(host, i); i++) {
        const bp_file_report *file = file_at(host, i);
        json_array_append_new(files,
                              json_pack("{so so ss so}", "path", json_text(file->path), "name",
                                        json_text(file->name), "status", status_names[file->status],
                                        "reason", json_text(file->reason)));
    }
    return files;
}

static bp_status print_as_json(const bp_host *host, bp_error *error) {
    // clang-format off
    return print_json(json_pack("{ss so so so so}",
                                "version", bp_version(),
                                "config_files", json_files(host, bp_host_config_file),
                                "plugins", json_files(host, bp_host_plugin),
                                "devices", json_devices(host),
                                "unserved_gpus", json_unserved_gpus(host)),
                      error);
    // clang-format on
}

static void print_heading(const char *title, bool is_empty) {
    printf("\n%s\n", title);
    if (is_empty)
        puts("none found");
}

static void print_files(const bp_host *host, const char *title, file_lister *file_at) {
    print_heading(title, !file_at(host, 0));
    for (uint32_t i = 0; file_at(host, i); i++) {
        const bp_file_report *file = file_at(host, i);
        print_line("%-10s %s", status_names[file->status], file->path);
        print_line("%-10s %s", "", file->reason);
    }
}

static void print_as_text(const bp_host *host) {
    printf("Backplane %s, plugin ABI %d.%d\n", bp_version(), BP_ABI_MAJOR, BP_ABI_MINOR);
    print_files(host, "Settings files", bp_host_config_file);
    print_files(host, "Plugins", bp_host_plugin);

    print_heading("Devices", !bp_host_device(host, 0));
    print_devices(host);

    json_t *unserved = json_unserved_gpus(host);
    print_unserved_gpus(unserved);
    json_decref(unserved);
}

static bp_status explain_host(const command_line *line, const bp_host *host, bp_error *error) {
    if (line->json)
        TRY(print_as_json(host, error));
    else
        print_as_text(host);
    return bp_host_status(host, error);
}

static bp_status doctor(command_line *line, bp_error *error) {
    TRY(parse_options(line, NULL, error));

    /* Plugins say more as they load, such as why a kernel didn't build. */
    set_verbosity(line->quiet, true);

    /* A rank can join its job only once, so it can't try that in a child first. */
    uint32_t flags = BP_HOST_DIAGNOSE | BP_HOST_QUIET_VERDICTS;
    if (!line->is_in_job)
        flags |= BP_HOST_PROBE;

    bp_host *host;
    bp_status status = open_host(line, flags, &host, error);
    if (status == BP_OK)
        status = explain_host(line, host, error);
    bp_host_close(host);
    return status;
}

const command doctor_command = {
    .name = "doctor",
    .summary = "explain why each plugin and device is or isn't in use",
    .run = doctor,
    .uses_devices = true,
};
