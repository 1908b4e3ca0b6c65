#include "plugins/common/runtime/link.h"

/* What is left of PCIe's signalling rate after its packets' overhead. */
#define EFFICIENCY 0.72

/* 0 if the file is missing, or says "Unknown". */
static unsigned long read_attribute(const char *address, const char *name) {
    char path[128], text[32] = "";
    format_into(path, sizeof path, "/sys/bus/pci/devices/%s/%s", address, name);
    for (char *at = path; *at; at++)
        *at = (char)(*at >= 'A' && *at <= 'F' ? *at - 'A' + 'a' : *at);
    return read_first_line(path, text, sizeof text) ? strtoul(text, NULL, 10) : 0;
}

uint64_t link_rate_of(const char *pci_address, uint64_t usual) {
    /* An idle card lowers its link's speed, so its current one says nothing. */
    unsigned long speed = read_attribute(pci_address, "max_link_speed"),
                  lanes = read_attribute(pci_address, "current_link_width");
    return speed && lanes ? (uint64_t)((double)(speed * lanes) * 1e9 / 8 * EFFICIENCY) : usual;
}
