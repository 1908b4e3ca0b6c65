/* backplane doctor */
#include <sys/utsname.h>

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

/* Empty if the system doesn't say. */
static json_t *json_distribution(void) {
    static const char key[] = "PRETTY_NAME=";
    FILE *file = fopen("/etc/os-release", "re");
    if (!file)
        return json_string("");

    char line[256];
    bool is_found = false;
    while (!is_found && fgets(line, sizeof line, file))
        is_found = starts_with(line, key);
    (void)fclose(file);
    if (!is_found)
        return json_string("");

    const char *name = line + strlen(key);
    name += strspn(name, "\"'");
    return json_bytes(name, strcspn(name, "\"'\n"));
}

/* It leaves out the machine's name, as a report is made to be published. */
static json_t *json_system(void) {
    struct utsname system = {0};
    (void)uname(&system);

    // clang-format off
    return json_pack("{so so so ss}",
                     "distribution", json_distribution(),
                     "kernel", json_text(system.release),
                     "architecture", json_text(system.machine),
                     "compiler", __VERSION__);
    // clang-format on
}

static bp_status print_as_json(const bp_host *host, bool is_report, bp_error *error) {
    // clang-format off
    json_t *root = json_pack("{ss so so so so}",
                             "version", bp_version(),
                             "config_files", json_files(host, bp_host_config_file),
                             "plugins", json_files(host, bp_host_plugin),
                             "devices", json_devices(host),
                             "unserved_gpus", json_unserved_gpus(host));
    // clang-format on

    if (is_report) {
        json_object_set_new(root, "system", json_system());
        json_object_set_new(root, "settings", json_settings(host, false));
    }
    return print_json(root, error);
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

static void print_system(void) {
    print_heading("System", false);

    json_t *system = json_system();
    for (void *at = json_object_iter(system); at; at = json_object_iter_next(system, at))
        print_line("%-12s %s", json_object_iter_key(at),
                   json_string_value(json_object_iter_value(at)));
    json_decref(system);
}

static void print_drivers(const bp_host *host) {
    print_heading("Drivers", !bp_host_device(host, 0));

    for (uint32_t i = 0; bp_host_device(host, i); i++) {
        const bp_device_report *device = bp_host_device(host, i);
        const bp_device_info *info = device->info;
        print_line("%-10s %s", device->name, *info->driver ? info->driver : "not named");

        print_part("%-10s %s free", "", format_size(info->memory_free).text);
        if (info->max_allocation)
            print_part(", %s in one allocation", format_size(info->max_allocation).text);
        if (*info->pci_address)
            print_part(", at %s", info->pci_address);
        putchar('\n');
    }
}

static void print_changed_settings(const bp_host *host) {
    json_t *list = json_settings(host, false);
    print_heading("Settings that were changed", !json_array_size(list));

    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        print_line("%s.%s = %s (%s)", text_of(entry, "section"), text_of(entry, "key"),
                   text_of(entry, "value"), text_of(entry, "origin"));
    }
    json_decref(list);
}

static bp_status explain_host(const command_line *line, const bp_host *host, bool is_report,
                              bp_error *error) {
    if (line->json) {
        TRY(print_as_json(host, is_report, error));
        return bp_host_status(host, error);
    }

    print_as_text(host);
    if (is_report) {
        print_drivers(host);
        print_system();
        print_changed_settings(host);
    }
    return bp_host_status(host, error);
}

static bp_status doctor(command_line *line, bp_error *error) {
    bool is_report = false;
    const option options[] = {{0, "report", NULL, OPTION_FLAG, &is_report,
                               "add what a bug report needs: drivers, system and settings"},
                              {0}};
    TRY(parse_options(line, options, error));

    /* Plugins say more as they load, such as why a kernel didn't build. */
    set_verbosity(line->quiet, true);

    /* A rank can join its job only once, so it can't try that in a child first. */
    uint32_t flags = BP_HOST_DIAGNOSE | BP_HOST_QUIET_VERDICTS;
    if (!line->is_in_job)
        flags |= BP_HOST_PROBE;

    bp_host *host;
    bp_status status = open_host(line, flags, &host, error);
    if (status == BP_OK)
        status = explain_host(line, host, is_report, error);
    bp_host_close(host);
    return status;
}

const command doctor_command = {
    .name = "doctor",
    .summary = "explain why each plugin and device is or isn't in use",
    .run = doctor,
    .uses_devices = true,
};
