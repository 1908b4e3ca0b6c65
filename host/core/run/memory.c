/* A session's memory: staging, the pools that plans share, and buffers for weights and state. */
#include <sys/mman.h>
#include <unistd.h>

#include "session.h"

/* Weights share buffers, because some drivers allow few allocations or round each one up. */
#define SLAB_BYTES (1 * GIB)
#define HUGE_PAGE (2 * MIB)

void unpin_staging(bp_session *session, staging *area, uint64_t devices) {
    for (uint32_t d = 0; d < session->device_count; d++)
        if (area->pinned_on & devices & BIT(d))
            DEVICE_DO(session->devices[d].shared, session->devices[d].pin->unpin, area->memory);
    area->pinned_on &= ~devices;
}

void free_staging(bp_session *session, staging *area) {
    unpin_staging(session, area, UINT64_MAX);
    free(area->memory);
    *area = (staging){0};
}

bp_status reserve_staging(bp_session *session, staging *area, uint64_t bytes, uint64_t devices,
                          bp_error *error) {
    if (bytes <= area->bytes)
        return BP_OK;
    free_staging(session, area);
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE),
             step = bytes < 8 * HUGE_PAGE ? page : HUGE_PAGE;
    area->memory = aligned_alloc(step, ROUND_UP(bytes, step));
    if (!area->memory)
        return NO_MEMORY(error);
    area->bytes = ROUND_UP(bytes, page);
    if (bytes >= HUGE_PAGE)
        (void)madvise(area->memory, area->bytes, MADV_HUGEPAGE);
    /* Pinning only makes copies faster, so a refusal is no failure. */
    for (uint32_t d = 0; d < session->device_count; d++) {
        const session_device *device = &session->devices[d];
        if (devices & BIT(d) && device->pin &&
            DEVICE_CALL(device->shared, device->pin->pin, error, area->memory, area->bytes) ==
                BP_OK)
            area->pinned_on |= BIT(d);
    }
    return BP_OK;
}

bp_status allocate_buffer(bp_session *session, uint32_t d, uint64_t bytes, bp_buffer **buffer,
                          bp_error *error) {
    session_device *device = &session->devices[d];
    uint64_t room = MIN(device_room(device->shared), account_room(device->shared));
    if (bytes > room)
        return FAIL(error, BP_OUT_OF_MEMORY, "%s has %s of its budget left, but %s is needed",
                    device->usage.device, format_size(room).text, format_size(bytes).text);
    bp_status status = DEVICE_CALL(device->shared, device->table->alloc, error, bytes, buffer);
    if (status == BP_OK)
        device_charge(device->shared, (int64_t)bytes);
    if (status == BP_OUT_OF_MEMORY) {
        session->shortage.device = d;
        session->shortage.held = device->shared->budget - device_room(device->shared);
        session->shortage.asked = bytes;
    }
    return status;
}

void free_buffer(bp_session *session, owned_buffer owned) {
    const session_device *device = &session->devices[owned.device];
    DEVICE_DO(device->shared, device->table->free, owned.buffer);
    device_charge(device->shared, -(int64_t)owned.charged);
}

static void empty_pool_slot(bp_session *session, uint32_t d, pool *shared, int slot) {
    if (shared->bytes[slot])
        free_buffer(session, (owned_buffer){d, shared->buffers[slot].buffer, shared->bytes[slot]});
    session->devices[d].usage.scratch_bytes -= shared->bytes[slot];
    shared->buffers[slot].buffer = NULL;
    shared->bytes[slot] = 0;
}

void empty_pools(bp_session *session, uint32_t device) {
    for (int kind = 0; kind < POOL_COUNT; kind++)
        for (int slot = 0; slot < BP_MAX_SCRATCH_BUFFERS; slot++)
            empty_pool_slot(session, device, &session->devices[device].pools[kind], slot);
}

bp_status reserve_for_plan(bp_session *session, const graph_plan *plan, bp_error *error) {
    for (uint32_t d = 0; d < session->device_count; d++) {
        session_device *device = &session->devices[d];
        for (int kind = 0; kind < POOL_COUNT; kind++) {
            pool *shared = &device->pools[kind];
            for (int slot = 0; slot < BP_MAX_SCRATCH_BUFFERS; slot++) {
                uint64_t needed = plan->pool_bytes[d][kind][slot];
                if (needed <= shared->bytes[slot])
                    continue;
                /* Free first, or the peak would pass the plan. */
                empty_pool_slot(session, d, shared, slot);
                TRY(allocate_buffer(session, d, needed, &shared->buffers[slot].buffer, error));
                shared->bytes[slot] = needed;
                device->usage.scratch_bytes += needed;
            }
        }
    }
    return reserve_staging(session, &session->lanes[0].memory, plan->staging_bytes, session->active,
                           error);
}

static void free_buffers(bp_session *session, size_t keep) {
    while (session->buffer_count > keep)
        free_buffer(session, session->buffers[--session->buffer_count]);
}

void free_session_memory(bp_session *session) {
    free_buffers(session, 0);
    free(session->buffers);
    forget_assignments(session);
    for (size_t id = 0; id < session->resource_count; id++)
        free_host_copy(session, &session->resources[id]);
    for (int i = 0; i < MOST_LANES; i++)
        free_staging(session, &session->lanes[i].memory);
    for (uint32_t d = 0; d < session->device_count; d++)
        empty_pools(session, d);
}

static bp_status import_weight(bp_session *session, residence *copy, bp_error *error) {
    session_device *device = &session->devices[copy->device];
    bp_status status = DEVICE_CALL(device->shared, device->import->import, error,
                                   bytes_in_host(&session->resources[copy->resource]),
                                   copy->packing.size, &copy->place.buffer);
    if (status == BP_UNSUPPORTED) {
        copy->imported = false;
        copy->place.buffer = NULL;
        return BP_OK;
    }
    TRY(status);
    uint64_t charged = device->shared->budget_is_set ? copy->packing.size : 0;
    device_charge(device->shared, (int64_t)charged);
    session->buffers[session->buffer_count++] =
        (owned_buffer){copy->device, copy->place.buffer, charged};
    return BP_OK;
}

/* Gives one buffer to the residence `first` and to as many later ones on its device as fit. */
static bp_status allocate_slab(bp_session *session, size_t first, bp_error *error) {
    uint32_t d = session->residences[first].device;
    session_device *device = &session->devices[d];
    uint64_t cap = MIN(SLAB_BYTES, device->shared->max_allocation), bytes = 0;
    size_t end = first;
    for (; end < session->residence_count; end++) {
        residence *copy = &session->residences[end];
        if (copy->device != d || copy->imported)
            continue;
        copy->place.offset = ROUND_UP(bytes, device->alignment);
        if (bytes && copy->place.offset + copy->packing.size > cap)
            break;
        bytes = copy->place.offset + copy->packing.size;
    }
    bp_buffer *buffer = NULL;
    TRY(allocate_buffer(session, d, bytes, &buffer, error));
    session->buffers[session->buffer_count++] = (owned_buffer){d, buffer, bytes};
    for (size_t i = first; i < end; i++)
        if (session->residences[i].device == d && !session->residences[i].imported)
            session->residences[i].place.buffer = buffer;
    return BP_OK;
}

static bp_status place_residences(bp_session *session, size_t first, bp_error *error) {
    if (!RESERVE(session->buffers, session->buffer_capacity,
                 session->buffer_count + session->residence_count - first))
        return NO_MEMORY(error);
    for (size_t i = first; i < session->residence_count; i++)
        if (session->residences[i].imported)
            TRY(import_weight(session, &session->residences[i], error));
    for (size_t i = first; i < session->residence_count; i++)
        if (!session->residences[i].place.buffer)
            TRY(allocate_slab(session, i, error));
    return fill_residences(session, first, session->residence_count, error);
}

bp_status commit_residences(bp_session *session, size_t first, bp_error *error) {
    size_t earlier_buffers = session->buffer_count;
    bp_status status = place_residences(session, first, error);
    if (status != BP_OK) {
        free_buffers(session, earlier_buffers);
        return status;
    }
    for (size_t i = first; i < session->residence_count; i++)
        count_residence(session, &session->residences[i],
                        &session->devices[session->residences[i].device].usage);
    return BP_OK;
}
