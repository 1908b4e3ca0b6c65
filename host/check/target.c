#include "target.h"

const void *target_extension(const target *device, const char *name) {
    if (!device->table->extension)
        return NULL;
    return device->table->extension(device->handle, name);
}

bp_status allocate_on(const target *device, uint64_t bytes, bp_buffer **buffer, bp_error *error) {
    bp_buffer *made = NULL;
    bp_status status = device->table->alloc(device->handle, bytes, &made, error);
    if (status == BP_OK)
        *buffer = made;
    else
        prefix_error(error, "alloc");
    return status;
}

bp_status start_write(const target *device, const bp_transfer *transfer, const void *source,
                      bp_event *done, bp_error *error) {
    bp_status status = device->table->set_tensor(device->handle, transfer, source, done, error);
    if (status != BP_OK)
        prefix_error(error, "set_tensor");
    return status;
}

bp_status start_read(const target *device, const bp_transfer *transfer, void *result,
                     bp_event *done, bp_error *error) {
    bp_status status = device->table->get_tensor(device->handle, transfer, result, done, error);
    if (status != BP_OK)
        prefix_error(error, "get_tensor");
    return status;
}

bp_status wait_for(const target *device, bp_event event, bp_error *error) {
    bp_status status = device->table->event_wait(device->handle, event, BP_WAIT_FOREVER, error);
    if (status != BP_OK)
        prefix_error(error, "event_wait");
    return status;
}

static bp_transfer transfer_of(bp_buffer *buffer, uint64_t offset, uint64_t bytes) {
    return (bp_transfer){
        .size = sizeof(bp_transfer), .buffer = buffer, .offset = offset, .bytes = bytes};
}

bp_status write_bytes(const target *device, bp_buffer *buffer, uint64_t offset, uint64_t bytes,
                      const void *source, bp_error *error) {
    bp_transfer transfer = transfer_of(buffer, offset, bytes);
    bp_event done = {0};
    TRY(start_write(device, &transfer, source, &done, error));
    return wait_for(device, done, error);
}

bp_status read_bytes(const target *device, bp_buffer *buffer, uint64_t offset, uint64_t bytes,
                     void *result, bp_error *error) {
    bp_transfer transfer = transfer_of(buffer, offset, bytes);
    bp_event done = {0};
    TRY(start_read(device, &transfer, result, &done, error));
    return wait_for(device, done, error);
}
