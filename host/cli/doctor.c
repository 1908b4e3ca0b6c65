/* backplane doctor */
#include "cli.h"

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
    for (uint32_t i = 0; (file = list(host, i)); i++)
        printf("%-10s %s\n%-10s %s\n", statuses[file->status], file->path, "", file->reason);
    puts(list(host, 0) ? "" : "none found\n");
}

bp_status doctor_command(cli *c) {
    TRY(parse_options(c, NULL));
    /* Plugins say more as they load, such as why a kernel didn't build. */
    c->verbose = true;
    /* A rank can join its job only once, so not in a child first. */
    TRY(open_host(c, BP_HOST_DIAGNOSE | (c->is_in_job ? 0 : BP_HOST_PROBE)));
    json_t *unserved = json_unserved_gpus(c);
    if (c->json) {
        TRY(print_json(c, json_pack("{ss so so so so}", "version", bp_version(), "config_files",
                                    json_files(c->host, bp_host_config_file), "plugins",
                                    json_files(c->host, bp_host_plugin), "devices",
                                    json_devices(c->host), "unserved_gpus", unserved)));
    } else {
        printf("Backplane %s, plugin ABI %d.%d\n\n", bp_version(), BP_ABI_MAJOR, BP_ABI_MINOR);
        print_files(c->host, "Settings files", bp_host_config_file);
        print_files(c->host, "Plugins", bp_host_plugin);
        puts(bp_host_device(c->host, 0) ? "Devices" : "Devices\nnone found");
        print_devices(c->host);
        print_unserved_gpus(unserved);
        json_decref(unserved);
    }
    return bp_host_status(c->host, c->error);
}
