#include "device.h"

const void *extension_of(const served_device *device, const char *name) {
    if (!device->table->extension)
        return NULL;
    return device->table->extension(device->handle, name);
}

void note_failure(served_device *device, bp_status status, const bp_error *error) {
    /* The first failure is the one to report, unless a loss follows it. */
    bool is_first = status != BP_OK && device->failure == BP_OK;
    bool is_first_loss = status == BP_DEVICE_LOST && device->failure != BP_DEVICE_LOST;
    if (!is_first && !is_first_loss)
        return;

    device->failure = status;
    device->failure_message = *error;
}

static bp_event *latest_event(served_device *device, uint32_t queue) {
    return &device->events[queue][device->issued[queue] % KEPT_EVENTS];
}

void await_queue(served_device *device, uint32_t queue) {
    bp_event latest = *latest_event(device, queue);
    if (latest.count) {
        bp_error error = {"its plugin gave no reason"};
        bp_status status =
            device->table->event_wait(device->handle, latest, BP_WAIT_FOREVER, &error);
        note_failure(device, status, &error);
    }

    memset(device->events[queue], 0, sizeof device->events[queue]);
}

void await_all_work(served_device *device) {
    await_queue(device, BP_QUEUE_COMPUTE);
    await_queue(device, BP_QUEUE_TRANSFER);
}

static bp_event plugins_event(const served_device *device, bp_event peers) {
    if (!peers.count)
        return (bp_event){0};

    /* An event that is no longer kept comes before the oldest that is, so that one will do. */
    uint64_t latest = device->issued[peers.queue];
    uint64_t oldest = latest - MIN(latest, KEPT_EVENTS - 1);
    return device->events[peers.queue][MAX(peers.count, oldest) % KEPT_EVENTS];
}

bp_status begin_event(served_device *device, uint32_t queue, bp_event *after, bp_error *error) {
    if (queue >= QUEUE_COUNT || after->queue >= QUEUE_COUNT ||
        after->count > device->issued[after->queue])
        return FAIL(error, BP_INVALID, "there is no such queue or event");
    *after = plugins_event(device, *after);

    /* Until end_event says otherwise, it is complete when the one before it is. */
    bp_event previous = *latest_event(device, queue);
    device->issued[queue]++;
    *latest_event(device, queue) = previous;

    if (device->failure != BP_OK)
        return FAIL(error, device->failure, "earlier work failed");
    return BP_OK;
}

void end_event(served_device *device, uint32_t queue, bp_event done) {
    if (done.count)
        *latest_event(device, queue) = done;
}
