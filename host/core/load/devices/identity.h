/* Tells which devices a name means, and which devices are one card. */
#ifndef CORE_IDENTITY_H
#define CORE_IDENTITY_H

#include "device.h"

/* Whether `id` is its UUID or PCI address, as any of the usual tools prints it. */
bool device_has_id(const host_device *device, const char *id);

/* Whether a name means `device`, one of `count` devices. Its own name or id always does. The name
 * of a plugin or a rank means the real devices there, and software ones only if there are none. */
bool name_means(const char *name, const host_device *device, host_device *const *devices,
                size_t count);

/* A CPU or a card, rather than an emulation or a kind that we don't know. */
bool is_real_device(const host_device *device);

bool is_same_plugin(const host_device *a, const host_device *b);
bool is_same_machine(const host_device *a, const host_device *b);
/* Whether two plugins reach one card. */
bool is_same_card(const host_device *a, const host_device *b);

#endif
