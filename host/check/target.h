/* The device under test, which is called straight through its plugin's table. */
#ifndef CHECK_TARGET_H
#define CHECK_TARGET_H

#include <backplane/backplane.h>

#include "support/util.h"

typedef struct {
    const bp_plugin *table;
    bp_device *handle;
    const bp_device_info *info;

    /* For the host's own opinion of what the plugin is too old for. */
    const bp_offer *offer;
    uint32_t index;

    /* Its needs may differ from a dry run's, as they do when a driver refuses a kernel and the
     * plugin takes another. That spoils no result. */
    bool may_change_needs;
} target;

/* Null if the device lacks it. */
const void *target_extension(const target *device, const char *name);

/* Each of these makes one call of the plugin, and names it in the message of a failure. */
bp_status allocate_on(const target *device, uint64_t bytes, bp_buffer **buffer, bp_error *error);
bp_status start_write(const target *device, const bp_transfer *transfer, const void *source,
                      bp_event *done, bp_error *error);
bp_status start_read(const target *device, const bp_transfer *transfer, void *result,
                     bp_event *done, bp_error *error);
bp_status wait_for(const target *device, bp_event event, bp_error *error);

/* These copy, and wait. A null source writes zeros. */
bp_status write_bytes(const target *device, bp_buffer *buffer, uint64_t offset, uint64_t bytes,
                      const void *source, bp_error *error);
bp_status read_bytes(const target *device, bp_buffer *buffer, uint64_t offset, uint64_t bytes,
                     void *result, bp_error *error);

#endif
