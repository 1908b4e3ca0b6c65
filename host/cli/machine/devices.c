/* backplane devices */
#include "machine.h"

static const char *kind_name(uint32_t kind) {
    switch (kind) {
    case BP_KIND_CPU: return "cpu";
    case BP_KIND_DISCRETE: return "discrete";
    case BP_KIND_INTEGRATED: return "integrated";
    case BP_KIND_SOFTWARE: return "software";
    case BP_KIND_ACCELERATOR: return "accelerator";
    default: return "unknown";
    }
}

/* Empty if the device has none. */
static json_t *json_uuid(const bp_device_info *info) {
    char digits[2 * sizeof info->uuid + 1] = "";
    if (!all_zero(info->uuid, sizeof info->uuid))
        for (size_t i = 0; i < sizeof info->uuid; i++)
            format_into(digits + 2 * i, 3, "%02x", info->uuid[i]);
    return json_string(digits);
}

static json_t *json_device(const bp_device_report *device) {
    const bp_device_info *info = device->info;

    // clang-format off
    return json_pack("{so so ss so sI sI sI sb so so so so so sb sI sI}",
                     "name", json_text(device->name),
                     "plugin", json_text(device->plugin),
                     "kind", kind_name(info->kind),
                     "description", json_text(info->description),
                     "memory_bytes", (json_int_t)info->memory_total,
                     "free_bytes", (json_int_t)info->memory_free,
                     "memory_cap_bytes", (json_int_t)device->memory_cap,
                     "used_by_default", device->preference != 0,
                     "reason", json_text(device->reason),
                     "uuid", json_uuid(info),
                     "pci_address", json_text(info->pci_address),
                     "driver", json_text(info->driver),
                     "trial", json_text(device->trial),
                     "measured", device->is_measured != 0,
                     "bytes_per_second", (json_int_t)info->memory_rate,
                     "multiply_adds_per_second", (json_int_t)info->compute_rate);
    // clang-format on
}

json_t *json_devices(const bp_host *host) {
    json_t *list = json_array();
    for (uint32_t i = 0; bp_host_device(host, i); i++)
        json_array_append_new(list, json_device(bp_host_device(host, i)));
    return list;
}

static void print_device(const bp_device_report *device) {
    const bp_device_info *info = device->info;

    print_line("%-10s %-10s %9s  %s", device->name, kind_name(info->kind),
               format_size(info->memory_total).text, info->description);
    print_line("%-10s %s: %s", "", device->preference ? "used" : "not used", device->reason);
    if (*device->trial)
        print_line("%-10s trial: %s", "", device->trial);
    if (device->memory_cap)
        print_line("%-10s memory capped at %s", "", format_size(device->memory_cap).text);
}

void print_devices(const bp_host *host) {
    for (uint32_t i = 0; bp_host_device(host, i); i++)
        print_device(bp_host_device(host, i));
}

static bp_status list_devices(const command_line *line, const bp_host *host, bp_error *error) {
    if (line->json)
        TRY(print_json(json_pack("{so}", "devices", json_devices(host)), error));
    else
        print_devices(host);
    return bp_host_status(host, error);
}

static bp_status devices(command_line *line, bp_error *error) {
    TRY(parse_options(line, NULL, error));

    bp_host *host;
    bp_status status = open_host(line, BP_HOST_DIAGNOSE, &host, error);
    if (status == BP_OK)
        status = list_devices(line, host, error);
    bp_host_close(host);
    return status;
}

const command devices_command = {
    .name = "devices",
    .summary = "list the devices",
    .run = devices,
    .uses_devices = true,
};
