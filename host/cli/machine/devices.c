/* backplane devices */
#include "machine.h"

static const char *kind_name(uint32_t kind) {
    static const char *const kinds[] = {"unknown",    "cpu",      "discrete",
                                        "integrated", "software", "accelerator"};
    return kinds[kind < COUNT_OF(kinds) ? kind : 0];
}

json_t *json_devices(const bp_host *host) {
    json_t *list = json_array();
    const bp_device_report *device;
    for (uint32_t i = 0; (device = bp_host_device(host, i)); i++) {
        const bp_device_info *info = device->info;
        char uuid[33] = "";
        for (size_t byte = 0; byte < sizeof info->uuid && !all_zero(info->uuid, sizeof info->uuid);
             byte++)
            format_into(uuid + 2 * byte, 3, "%02x", info->uuid[byte]);
        json_array_append_new(
            list,
            json_pack("{ss ss ss so sI sI sb so ss so}", "name", device->name, "plugin",
                      device->plugin, "kind", kind_name(info->kind), "description",
                      json_text(info->description), "memory_bytes", (json_int_t)info->memory_total,
                      "free_bytes", (json_int_t)info->memory_free, "used_by_default",
                      device->preference != 0, "reason", json_text(device->reason), "uuid", uuid,
                      "pci_address", json_text(info->pci_address)));
    }
    return list;
}

void print_devices(const bp_host *host) {
    const bp_device_report *device;
    for (uint32_t i = 0; (device = bp_host_device(host, i)); i++) {
        print_line("%-10s %-10s %9s  %s", device->name, kind_name(device->info->kind),
                   format_size(device->info->memory_total).text, device->info->description);
        print_line("%-10s %s: %s", "", device->preference ? "used" : "not used", device->reason);
    }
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
