/* Offers the host's devices for direct calls: to whatever serves them to another process, and to
 * conformance tests. */
#ifndef CORE_OFFER_H
#define CORE_OFFER_H

#include "device.h"

/* It lasts as long as the list. */
bp_offer make_offer(device_list *devices);

/* bp_host_acquire_device and bp_host_release_device, for any list. */
bp_status lend_device(const device_list *devices, uint32_t index, const bp_plugin **table,
                      bp_device **handle, bp_error *error);
void take_back_device(const device_list *devices, uint32_t index);

#endif
