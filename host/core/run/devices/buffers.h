/* Device memory, counted against the budgets that all of a host's sessions share. Whoever takes
 * memory holds the host's lock on budgets, from seeing that there is room until it is charged. */
#ifndef CORE_RUN_BUFFERS_H
#define CORE_RUN_BUFFERS_H

#include "devices.h"

/* What is left under the device's own budget and in the memory that it shares with others. */
uint64_t room_on(const session_device *device);

/* The caller holds the lock. If the device refuses, its `shortage` says so. */
bp_status allocate_buffer(session_device *device, uint64_t bytes, bp_buffer **buffer,
                          bp_error *error);

/* Both return when the copy is done. A null source writes zeros. */
bp_status read_buffer(const session_device *device, bp_binding place, uint64_t bytes, void *target,
                      bp_error *error);
bp_status write_buffer(const session_device *device, bp_binding place, uint64_t bytes,
                       const void *source, bp_error *error);

/* The caller holds the lock. A buffer that fails to grow is left empty. */
bp_status grow_pools(session_device *device, const pool_sizes *needed, bp_error *error);
/* The same for all devices, with an entry of `needed` for each. It takes the lock if it must. */
bp_status ensure_pools(session_devices *devices, const pool_sizes *needed, bp_error *error);
void empty_pools(session_device *device);
void empty_all_pools(session_devices *devices);

#endif
