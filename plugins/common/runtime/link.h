/* The speed of the PCIe link between a card and the host. */
#ifndef COMMON_LINK_H
#define COMMON_LINK_H

#include "support/util.h"

/* In bytes a second. Gives `fallback` where the kernel doesn't report the link. */
uint64_t link_rate_of(const char *pci_address, uint64_t fallback);

#endif
