/* Relays the calls on a device itself, and waits. */
#include "relay.h"
#include "requests.h"

/* Turns *index into one among that peer's devices. */
static peer *find_peer(bp_instance *instance, uint32_t *index) {
    peer *other = instance->peers;
    while (*index >= other->hello.device_count) {
        *index -= other->hello.device_count;
        other++;
    }
    return other;
}

bp_status relay_info(bp_instance *instance, uint32_t index, bp_device_info *info, bp_error *error) {
    (void)error;
    const peer *other = find_peer(instance, &index);
    give_device_info(info, other->infos[index]);
    return BP_OK;
}

bp_status relay_open(bp_instance *instance, uint32_t index, bp_device **result, bp_error *error) {
    bp_device *device = NEW_ARRAY(bp_device, 1);
    if (!device)
        return NO_MEMORY(error);
    device->owner = find_peer(instance, &index);
    device->index = index;

    bp_status status =
        ask_about(device, ASK_OPEN, 0, &device->extensions, sizeof device->extensions, error);
    if (status == BP_OK)
        *result = device;
    else
        free(device);
    return status;
}

void relay_close(bp_device *device) {
    tell_to_drop(device, DO_CLOSE, 0);
    free(device->reads);
    free(device);
}

static bp_status await_event(bp_device *device, bp_event event, uint64_t timeout_ns,
                             bp_error *error) {
    /* On a dead line, collect says why it died. */
    while (device->owner->end != BP_OK || event.count > device->complete.counts[event.queue])
        TRY(collect(device, timeout_ns, error));

    bp_status failure = device->failure;
    bool came_before_failure = event.count <= device->succeeded.counts[event.queue];
    if (failure == BP_OK || (came_before_failure && failure != BP_DEVICE_LOST))
        return BP_OK;

    /* A loss is reported for ever, and any other failure once. */
    *error = device->failure_message;
    if (failure != BP_DEVICE_LOST)
        device->failure = BP_OK;
    return failure;
}

bp_status relay_wait(bp_device *device, bp_event event, uint64_t timeout_ns, bp_error *error) {
    if (!event.count)
        return BP_OK;

    lock_peer(device);
    bp_status status = await_event(device, event, timeout_ns, error);
    unlock_peer(device);
    return status;
}

static bp_status relay_limits(bp_device *device, uint64_t *memory_rate, uint64_t *compute_rate,
                              bp_error *error) {
    uint64_t rates[2];
    TRY(ask_about(device, ASK_LIMITS, 0, rates, sizeof rates, error));

    *memory_rate = rates[0];
    *compute_rate = rates[1];
    return BP_OK;
}

const void *relay_extension(bp_device *device, const char *name) {
    static const bp_packing_extension packing = {relay_choose};
    static const bp_limits_extension limits = {relay_limits};

    if (strcmp(name, BP_PACKING_EXTENSION) == 0 && device->extensions & HAS_PACKING)
        return &packing;
    if (strcmp(name, BP_LIMITS_EXTENSION) == 0 && device->extensions & HAS_LIMITS)
        return &limits;
    return NULL;
}
