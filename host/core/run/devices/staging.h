/* Page-aligned host memory that devices copy to and from, pinned on those that can pin. */
#ifndef CORE_RUN_STAGING_H
#define CORE_RUN_STAGING_H

#include "devices.h"

typedef struct {
    char *memory;
    uint64_t bytes;
    device_set pinned_on;
} staging;

/* Does nothing if the area is large enough; otherwise its contents are lost. */
bp_status reserve_staging(const session_devices *devices, staging *area, uint64_t bytes,
                          device_set pin_on, bp_error *error);
/* Pinning only makes copies faster, so a refusal is no failure. */
void pin_staging(const session_devices *devices, staging *area, device_set pin_on);
void unpin_staging(const session_devices *devices, staging *area, device_set unpin_on);
void free_staging(const session_devices *devices, staging *area);

/* The open devices that can pin. */
device_set pinning_devices(const session_devices *devices);

#endif
