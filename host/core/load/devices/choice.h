/* Chooses the devices to use, by host.devices, and links the routes to each card. */
#ifndef CORE_CHOICE_H
#define CORE_CHOICE_H

#include "device.h"

/* Sets of the devices in use are kept in 64 bits. */
#define MAX_DEVICES_IN_USE 64

/* The section whose values name the devices that tensors must be kept on. */
#define PLACEMENT "placement"

/* Fills `chosen` in order of preference, spare routes included, and gives every device its reason.
 * Fails if a name can't be met, or if there is no device to use. Each call starts afresh, and logs
 * nothing. */
bp_status choose_devices(const device_list *devices, const plugin_list *plugins,
                         const host_config *config, host_device *chosen[MAX_DEVICES_IN_USE],
                         uint32_t *chosen_count, bp_error *error);

/* Whether host.devices leaves the choice to the host. */
bool is_choice_automatic(const host_config *config);

#endif
