/* backplane devices */
#include "cli.h"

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
        printf("%-10s %-10s %9s  %s\n", device->name, kind_name(device->info->kind),
               format_size(device->info->memory_total).text, device->info->description);
        printf("%-10s %s: %s\n", "", device->preference ? "used" : "not used", device->reason);
    }
}

bp_status devices_command(cli *c) {
    TRY(parse_options(c, NULL));
    TRY(open_host(c, BP_HOST_DIAGNOSE));
    if (c->json)
        TRY(print_json(c, json_pack("{so}", "devices", json_devices(c->host))));
    else
        print_devices(c->host);
    return bp_host_status(c->host, c->error);
}
