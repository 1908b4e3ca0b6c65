/* How fast a card's link to the host is. */
#ifndef COMMON_LINK_H
#define COMMON_LINK_H

#include "support/util.h"

/* Bytes a second; `usual` where the system doesn't say. */
uint64_t link_rate_of(const char *pci_address, uint64_t usual);

#endif
