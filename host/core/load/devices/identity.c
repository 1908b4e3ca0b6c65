#include "identity.h"

#include <strings.h>

#define UUID_BYTES sizeof(((bp_device_info *)0)->uuid)
#define UUID_DIGITS (2 * UUID_BYTES)

/* Hex digits with any dashes, after an optional "GPU-" as nvidia-smi prints it. */
static bool uuid_matches(const uint8_t *uuid, const char *text) {
    if (all_zero(uuid, UUID_BYTES))
        return false;
    if (strncasecmp(text, "gpu-", strlen("gpu-")) == 0)
        text += strlen("gpu-");

    /* Room for one digit too many, so that a longer text doesn't match. */
    char typed[UUID_DIGITS + 2] = "";
    for (size_t length = 0; *text && length <= UUID_DIGITS; text++)
        if (*text != '-')
            typed[length++] = *text;

    char real[UUID_DIGITS + 1];
    for (size_t i = 0; i < UUID_BYTES; i++)
        format_into(real + 2 * i, 3, "%02x", uuid[i]);
    return strcasecmp(real, typed) == 0;
}

/* Tools print the domain with four or eight digits, or leave it out. */
static bool pci_matches(const char *address, const char *text) {
    return *address && strchr(text, '.') &&
           strcasecmp(address + strspn(address, "0:"), text + strspn(text, "0:")) == 0;
}

bool device_has_id(const host_device *device, const char *id) {
    return uuid_matches(device->info.uuid, id) || pci_matches(device->info.pci_address, id);
}

bool is_real_device(const host_device *device) {
    switch (device->info.kind) {
    case BP_KIND_CPU:
    case BP_KIND_DISCRETE:
    case BP_KIND_INTEGRATED:
    case BP_KIND_ACCELERATOR: return true;
    default: return false;
    }
}

/* rank1/cuda:0 is in the groups rank1/cuda and rank1, and in that of the plugin that relays it. */
static bool is_in_group(const host_device *device, const char *group) {
    size_t length = strlen(group);
    bool is_its_rank = strncasecmp(group, device->name, length) == 0 && device->name[length] == '/';

    return is_its_rank || strcasecmp(group, device->plugin_name) == 0 ||
           strcasecmp(group, device->plugin->file.name) == 0;
}

bool name_means(const char *name, const host_device *device, host_device *const *devices,
                size_t count) {
    if (strcasecmp(name, device->name) == 0 || device_has_id(device, name))
        return true;
    if (!is_in_group(device, name))
        return false;
    if (is_real_device(device))
        return true;

    for (size_t i = 0; i < count; i++)
        if (is_in_group(devices[i], name) && is_real_device(devices[i]))
            return false;
    return true;
}

bool is_same_plugin(const host_device *a, const host_device *b) {
    return strcmp(a->plugin_name, b->plugin_name) == 0;
}

bool is_same_machine(const host_device *a, const host_device *b) {
    return strcmp(a->info.machine, b->info.machine) == 0;
}

/* Some drivers report all zeros rather than nothing. */
static bool has_pci_address(const bp_device_info *info) {
    return info->pci_address[strspn(info->pci_address, "0:.")] != 0;
}

bool is_same_card(const host_device *a, const host_device *b) {
    if (is_same_plugin(a, b) || !is_same_machine(a, b))
        return false;

    /* Drivers of one card may each make up a UUID of their own, and twin cards may share one. */
    if (has_pci_address(&a->info) && has_pci_address(&b->info))
        return pci_matches(a->info.pci_address, b->info.pci_address);
    return !all_zero(a->info.uuid, UUID_BYTES) &&
           memcmp(a->info.uuid, b->info.uuid, UUID_BYTES) == 0;
}
