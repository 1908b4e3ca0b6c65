#include "buffers.h"

uint64_t room_on(const session_device *device) {
    uint64_t own = device_room(device->shared);
    uint64_t shared = account_room(device->shared);
    return MIN(own, shared);
}

bp_status allocate_buffer(session_device *device, uint64_t bytes, bp_buffer **buffer,
                          bp_error *error) {
    host_device *shared = device->shared;
    uint64_t room = room_on(device);
    if (bytes > room)
        return FAIL(error, BP_OUT_OF_MEMORY, "%s has %s of its budget left, but %s is needed",
                    shared->name, format_size(room).text, format_size(bytes).text);

    bp_status status = DEVICE_CALL(shared, device->table->alloc, error, bytes, buffer);
    if (status == BP_OUT_OF_MEMORY)
        device->shortage =
            (memory_shortage){.held = shared->budget - device_room(shared), .asked = bytes};
    TRY(status);

    device_charge(shared, (int64_t)bytes);
    return BP_OK;
}

static void free_buffer(const session_device *device, bp_buffer *buffer, uint64_t charged_bytes) {
    DEVICE_DO(device->shared, device->table->free, buffer);
    device_charge(device->shared, -(int64_t)charged_bytes);
}

static bp_transfer transfer_at(bp_binding place, uint64_t bytes) {
    return (bp_transfer){.size = sizeof(bp_transfer),
                         .buffer = place.buffer,
                         .offset = place.offset,
                         .bytes = bytes};
}

bp_status read_buffer(const session_device *device, bp_binding place, uint64_t bytes, void *target,
                      bp_error *error) {
    bp_transfer transfer = transfer_at(place, bytes);
    bp_event done = {0};
    TRY(DEVICE_CALL(device->shared, device->table->get_tensor, error, &transfer, target, &done));
    return device_wait(device->shared, done, BP_WAIT_FOREVER, error);
}

bp_status write_buffer(const session_device *device, bp_binding place, uint64_t bytes,
                       const void *source, bp_error *error) {
    bp_transfer transfer = transfer_at(place, bytes);
    bp_event done = {0};
    TRY(DEVICE_CALL(device->shared, device->table->set_tensor, error, &transfer, source, &done));
    return device_wait(device->shared, done, BP_WAIT_FOREVER, error);
}

static void empty_pool_buffer(session_device *device, int pool, int index) {
    uint64_t bytes = device->pools.bytes[pool][index];
    if (bytes)
        free_buffer(device, device->pool_buffers[pool][index].buffer, bytes);

    device->usage.scratch_bytes -= bytes;
    device->pool_buffers[pool][index].buffer = NULL;
    device->pools.bytes[pool][index] = 0;
}

static bp_status grow_pool_buffer(session_device *device, int pool, int index, uint64_t bytes,
                                  bp_error *error) {
    /* Free first, or the peak would pass the plan. */
    empty_pool_buffer(device, pool, index);
    TRY(allocate_buffer(device, bytes, &device->pool_buffers[pool][index].buffer, error));

    device->pools.bytes[pool][index] = bytes;
    device->usage.scratch_bytes += bytes;
    return BP_OK;
}

bp_status grow_pools(session_device *device, const pool_sizes *needed, bp_error *error) {
    for (int pool = 0; pool < POOL_COUNT; pool++) {
        for (int index = 0; index < BP_MAX_SCRATCH_BUFFERS; index++) {
            if (needed->bytes[pool][index] > device->pools.bytes[pool][index])
                TRY(grow_pool_buffer(device, pool, index, needed->bytes[pool][index], error));
        }
    }
    return BP_OK;
}

static bool pools_suffice(const session_device *device, const pool_sizes *needed) {
    for (int pool = 0; pool < POOL_COUNT; pool++) {
        for (int index = 0; index < BP_MAX_SCRATCH_BUFFERS; index++) {
            if (needed->bytes[pool][index] > device->pools.bytes[pool][index])
                return false;
        }
    }
    return true;
}

bp_status ensure_pools(session_devices *devices, const pool_sizes *needed, bp_error *error) {
    for (uint32_t d = 0; d < devices->count; d++) {
        if (pools_suffice(&devices->all[d], &needed[d]))
            continue;

        host_lock_budgets(devices->host);
        bp_status status = grow_pools(&devices->all[d], &needed[d], error);
        host_unlock_budgets(devices->host);
        TRY(status);
    }
    return BP_OK;
}

void empty_pools(session_device *device) {
    for (int pool = 0; pool < POOL_COUNT; pool++) {
        for (int index = 0; index < BP_MAX_SCRATCH_BUFFERS; index++)
            empty_pool_buffer(device, pool, index);
    }
}

void empty_all_pools(session_devices *devices) {
    for (uint32_t d = 0; d < devices->count; d++)
        empty_pools(&devices->all[d]);
}
