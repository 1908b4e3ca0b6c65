/* What this folder offers: the slots of a plugin whose devices are in other processes. Queued work
 * is sent without waiting, so loading a partition's inputs, computing it and reading its results
 * take one round trip. */
#ifndef REMOTE_RELAY_H
#define REMOTE_RELAY_H

#include "peer.h"

/* Its devices are those of each peer in turn. */
struct bp_instance {
    const bp_services *services;
    peer *peers;
    uint32_t peer_count;
    void *transport; /* the plugin's own */
};

/* Every slot of a table but `open`, `close` and `extension`. */
#define RELAY_SLOTS                                                                                \
    .device_info = relay_info, .device_open = relay_open, .device_close = relay_close,             \
    .alloc = relay_alloc, .free = relay_free, .set_tensor = relay_set, .get_tensor = relay_get,    \
    .supports = relay_supports, .prepare = relay_prepare, .compute = relay_compute,                \
    .release = relay_release, .event_wait = relay_wait

/* devices.c */
bp_status relay_info(bp_instance *instance, uint32_t index, bp_device_info *info, bp_error *error);
bp_status relay_open(bp_instance *instance, uint32_t index, bp_device **result, bp_error *error);
void relay_close(bp_device *device);
bp_status relay_wait(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error);
const void *relay_extension(bp_device *device, const char *name);

/* memory.c */
bp_status relay_alloc(bp_device *device, uint64_t bytes, bp_buffer **result, bp_error *error);
void relay_free(bp_device *device, bp_buffer *buffer);
bp_status relay_set(bp_device *device, const bp_transfer *transfer, const void *source,
                    bp_event *done, bp_error *error);
bp_status relay_get(bp_device *device, const bp_transfer *transfer, void *target, bp_event *done,
                    bp_error *error);

/* plans.c */
bp_status relay_supports(bp_device *device, const bp_partition *partition, bp_verdict *verdicts,
                         uint32_t stride, bp_error *error);
void relay_choose(bp_device *device, const bp_partition *graph, bp_packing *packings);
bp_status relay_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                        bp_needs *needs, bp_plan **result, bp_error *error);
bp_status relay_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                        bp_event *done, bp_error *error);
void relay_release(bp_device *device, bp_plan *plan);

#endif
