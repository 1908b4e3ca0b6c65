#include "requests.h"

frame *begin_request(bp_device *device, uint32_t kind) {
    begin_record(&device->owner->out, kind, device->index);
    return &device->owner->out;
}

bp_status ask_for(bp_device *device, void *result, size_t bytes, bp_error *error) {
    reader answer;
    TRY(ask(device->owner, &answer, error));

    take_into(&answer, result, bytes);
    return check_answer(device->owner, &answer, error);
}

bp_event next_event(bp_device *device, uint32_t queue) {
    device->issued.counts[queue]++;
    return (bp_event){.count = device->issued.counts[queue], .queue = queue};
}

bp_status ask_about(bp_device *device, uint32_t kind, uint64_t number, void *result, size_t bytes,
                    bp_error *error) {
    lock_peer(device);
    PUT(begin_request(device, kind), number);
    bp_status status = ask_for(device, result, bytes, error);
    unlock_peer(device);
    return status;
}

void tell_to_drop(bp_device *device, uint32_t kind, uint32_t handle) {
    bp_error ignored;

    lock_peer(device);
    PUT(begin_request(device, kind), handle);
    send_records(device->owner, &ignored);
    unlock_peer(device);
}
