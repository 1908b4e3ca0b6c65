#include "plugins/common/runtime/link.h"

#include <ctype.h>

/* The share of PCIe's signalling rate that is left after the packets' overhead. */
#define EFFICIENCY 0.72

/* 0 if the file is missing, or says "Unknown". */
static unsigned long read_attribute(const char *pci_address, const char *name) {
    char path[128];
    format_into(path, sizeof path, "/sys/bus/pci/devices/%s/%s", pci_address, name);

    /* NVIDIA's driver spells an address in upper case, and sysfs in lower. */
    for (char *letter = path; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);

    char line[32];
    if (!read_first_line(path, line, sizeof line))
        return 0;
    return strtoul(line, NULL, 10);
}

uint64_t link_rate_of(const char *pci_address, uint64_t fallback) {
    /* An idle card slows its link down, so the current speed would mislead. */
    unsigned long gigabits_per_lane = read_attribute(pci_address, "max_link_speed");
    unsigned long lanes = read_attribute(pci_address, "current_link_width");
    if (!gigabits_per_lane || !lanes)
        return fallback;

    return (uint64_t)((double)(gigabits_per_lane * lanes) * 1e9 / 8 * EFFICIENCY);
}
