/* backplane doctor */
#include "machine.h"

typedef const bp_file_report *file_lister(const bp_host *host, uint32_t index);

static const char *const statuses[] = {"loaded", "skipped", "failed"};

static json_t *json_files(const bp_host *host, file_lister *list) {
    json_t *files = json_array();
    const bp_file_report *file;
    for (uint32_t i = 0; (file = list(host, i)); i++)
        json_array_append_new(files,
                              json_pack("{so so ss so}", "path", json_text(file->path), "name",
                                        json_text(file->name), "status", statuses[file->status],
                                        "reason", json_text(file->reason)));
    return files;
}

static void print_files(const bp_host *host, const char *title, file_lister *list) {
    const bp_file_report *file;
    puts(title);
    for (uint32_t i = 0; (file = list(host, i)); i++) {
        print_line("%-10s %s", statuses[file->status], file->path);
        print_line("%-10s %s", "", file->reason);
    }
    puts(list(host, 0) ? "" : "none found\n");
}

static bp_status explain_host(const command_line *line, const bp_host *host, bp_error *error) {
    json_t *unserved = json_unserved_gpus(host);
    if (line->json) {
        TRY(print_json(json_pack("{ss so so so so}", "version", bp_version(), "config_files",
                                 json_files(host, bp_host_config_file), "plugins",
                                 json_files(host, bp_host_plugin), "devices", json_devices(host),
                                 "unserved_gpus", unserved),
                       error));
    } else {
        printf("Backplane %s, plugin ABI %d.%d\n\n", bp_version(), BP_ABI_MAJOR, BP_ABI_MINOR);
        print_files(host, "Settings files", bp_host_config_file);
        print_files(host, "Plugins", bp_host_plugin);
        puts(bp_host_device(host, 0) ? "Devices" : "Devices\nnone found");
        print_devices(host);
        print_unserved_gpus(unserved);
        json_decref(unserved);
    }
    return bp_host_status(host, error);
}

static bp_status doctor(command_line *line, bp_error *error) {
    TRY(parse_options(line, NULL, error));
    /* Plugins say more as they load, such as why a kernel didn't build. */
    set_verbosity(line->quiet, true);
    /* A rank can join its job only once, so not in a child first. */
    uint32_t flags = BP_HOST_DIAGNOSE | (line->is_in_job ? 0 : BP_HOST_PROBE);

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
