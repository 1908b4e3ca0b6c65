/* A session's memory: the pools and staging that plans share, and loading weights and state. */
#include <unistd.h>

#include "session.h"

/* Weights share buffers, because some drivers allow few allocations or round each one up. */
#define SLAB_BYTES (1 * GIB)
/* Small enough to stay in the processor's cache between being read and being packed. */
#define UPLOAD_BYTES (2 * MIB)
#define UPLOADS_IN_FLIGHT 2

static void free_staging(bp_session *session, staging *area) {
    for (uint32_t d = 0; d < session->device_count; d++)
        if (area->pinned_on >> d & 1)
            DEVICE_DO(session->devices[d].shared, session->devices[d].pin->unpin, area->memory);
    free(area->memory);
    *area = (staging){0};
}

static bp_status reserve_staging(bp_session *session, staging *area, uint64_t bytes,
                                 bp_error *error) {
    if (bytes <= area->bytes)
        return BP_OK;
    free_staging(session, area);
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    area->memory = aligned_alloc(page, ROUND_UP(bytes, page));
    if (!area->memory)
        return NO_MEMORY(error);
    area->bytes = ROUND_UP(bytes, page);
    /* Pinning only makes copies faster, so a refusal is no failure. */
    for (uint32_t d = 0; d < session->device_count; d++) {
        const session_device *device = &session->devices[d];
        if (device->pin && DEVICE_CALL(device->shared, device->pin->pin, error, area->memory,
                                       area->bytes) == BP_OK)
            area->pinned_on |= (uint64_t)1 << d;
    }
    return BP_OK;
}

static bp_status allocate(session_device *device, uint64_t bytes, bp_buffer **buffer,
                          bp_error *error) {
    uint64_t room = device_room(device->shared);
    if (bytes > room)
        return FAIL(error, BP_OUT_OF_MEMORY, "%s has %s of its budget left, but %s is needed",
                    device->usage.device, format_size(room).text, format_size(bytes).text);
    TRY(DEVICE_CALL(device->shared, device->table->alloc, error, bytes, buffer));
    device_charge(device->shared, (int64_t)bytes);
    return BP_OK;
}

static void deallocate(session_device *device, bp_buffer *buffer, uint64_t charged) {
    DEVICE_DO(device->shared, device->table->free, buffer);
    device_charge(device->shared, -(int64_t)charged);
}

static void empty_pool_slot(session_device *device, pool *shared, int slot) {
    if (shared->bytes[slot])
        deallocate(device, shared->buffers[slot].buffer, shared->bytes[slot]);
    device->usage.scratch_bytes -= shared->bytes[slot];
    shared->buffers[slot].buffer = NULL;
    shared->bytes[slot] = 0;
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
                empty_pool_slot(device, shared, slot);
                TRY(allocate(device, needed, &shared->buffers[slot].buffer, error));
                shared->bytes[slot] = needed;
                device->usage.scratch_bytes += needed;
            }
        }
    }
    return reserve_staging(session, &session->staging, plan->staging_bytes, error);
}

static void free_buffers(bp_session *session, size_t keep) {
    while (session->buffer_count > keep) {
        const owned_buffer *owned = &session->buffers[--session->buffer_count];
        deallocate(&session->devices[owned->device], owned->buffer, owned->charged);
    }
}

void free_session_memory(bp_session *session) {
    free_buffers(session, 0);
    free(session->buffers);
    free_staging(session, &session->staging);
    for (uint32_t d = 0; d < session->device_count; d++)
        for (int kind = 0; kind < POOL_COUNT; kind++)
            for (int slot = 0; slot < BP_MAX_SCRATCH_BUFFERS; slot++)
                empty_pool_slot(&session->devices[d], &session->devices[d].pools[kind], slot);
}

static bp_status import_weight(bp_session *session, residence *copy, bp_error *error) {
    session_device *device = &session->devices[copy->device];
    bp_status status = DEVICE_CALL(device->shared, device->import->import, error,
                                   session->resources[copy->resource].source.data,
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
    TRY(allocate(device, bytes, &buffer, error));
    session->buffers[session->buffer_count++] = (owned_buffer){d, buffer, bytes};
    for (size_t i = first; i < end; i++)
        if (session->residences[i].device == d && !session->residences[i].imported)
            session->residences[i].place.buffer = buffer;
    return BP_OK;
}

/* A ring of staging slices, so that reading one piece overlaps sending the last. */
typedef struct {
    bp_session *session;
    staging area;
    uint64_t slice_bytes;
    struct {
        host_device *device;
        bp_event done;
    } slices[UPLOADS_IN_FLIGHT];
    uint32_t next;
} uploader;

static bp_status finish_slice(uploader *ring, uint32_t slice, bp_error *error) {
    bp_event done = ring->slices[slice].done;
    ring->slices[slice].done.count = 0;
    return done.count ? device_wait(ring->slices[slice].device, done, error) : BP_OK;
}

static bp_status upload(uploader *ring, const residence *copy, bp_error *error) {
    const resource *what = &ring->session->resources[copy->resource];
    const session_device *device = &ring->session->devices[copy->device];
    bp_tensor packed = what->tensor;
    packed.layout = copy->packing.layout;
    packed.size = copy->packing.size;
    uint64_t total = what->tensor.size;
    uint64_t piece = what->tensor.role == BP_ROLE_STATE
                         ? total
                         : ring->slice_bytes / copy->packing.unit * copy->packing.unit;
    for (uint64_t at = 0; at < total; at += piece) {
        uint32_t slice = ring->next++ % UPLOADS_IN_FLIGHT;
        TRY(check_cancelled(ring->session, error));
        TRY(finish_slice(ring, slice, error));
        bp_transfer transfer = {.size = sizeof transfer,
                                .queue = BP_QUEUE_TRANSFER,
                                .buffer = copy->place.buffer,
                                .offset = copy->place.offset + (packed.layout ? 0 : at),
                                .bytes = MIN(piece, total - at),
                                .packed = packed.layout ? &packed : NULL,
                                .packed_position = packed.layout ? at : 0};
        const char *bytes = what->source.data ? (const char *)what->source.data + at : NULL;
        if (what->source.read) {
            char *target = ring->area.memory + slice * ring->slice_bytes;
            bp_fail(error, BP_FAILED, "its source failed");
            TRY(what->source.read(what->source.user, at, transfer.bytes, target, error));
            bytes = target;
        }
        bp_event done = {0};
        TRY(DEVICE_CALL(device->shared, device->table->set_tensor, error, &transfer, bytes, &done));
        ring->slices[slice].device = device->shared;
        ring->slices[slice].done = done;
    }
    return BP_OK;
}

static bp_status fill_residences(bp_session *session, size_t first, size_t end, bp_error *error) {
    uploader ring = {.session = session, .slice_bytes = UPLOAD_BYTES};
    bool needs_staging = false;
    for (size_t i = first; i < end; i++) {
        ring.slice_bytes =
            MAX(ring.slice_bytes, ROUND_UP(session->residences[i].packing.unit, MIN_ALIGNMENT));
        needs_staging |= session->resources[session->residences[i].resource].source.read != NULL;
    }
    bp_status status = needs_staging ? reserve_staging(session, &ring.area,
                                                       UPLOADS_IN_FLIGHT * ring.slice_bytes, error)
                                     : BP_OK;
    for (size_t i = first; status == BP_OK && i < end; i++) {
        const residence *copy = &session->residences[i];
        if (!copy->imported)
            status = WITH_CONTEXT(upload(&ring, copy, error), error, "loading %s",
                                  session->resources[copy->resource].name);
    }
    /* Even after a failure, nothing may be freed while a copy is in flight. */
    for (uint32_t slice = 0; slice < UPLOADS_IN_FLIGHT; slice++) {
        bp_error later;
        bp_status finished = finish_slice(&ring, slice, status == BP_OK ? error : &later);
        status = status == BP_OK ? finished : status;
    }
    free_staging(session, &ring.area);
    return status;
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
    for (size_t i = first; i < session->residence_count; i++) {
        const residence *copy = &session->residences[i];
        bp_usage *usage = &session->devices[copy->device].usage;
        bool is_state = session->resources[copy->resource].tensor.role == BP_ROLE_STATE;
        *(is_state ? &usage->state_bytes : &usage->weight_bytes) += copy->packing.size;
    }
    return BP_OK;
}

static bp_status pack_residence(bp_session *session, size_t index, bp_error *error) {
    residence *copy = &session->residences[index], imported = *copy;
    session_device *device = &session->devices[copy->device];
    const bp_source *source = &session->resources[copy->resource].source;
    bp_buffer *buffer = NULL;
    TRY(allocate(device, copy->deferred.size, &buffer, error));
    /* First, so that the two copies are never resident together. */
    if (source->page_out)
        source->page_out(source->user);
    copy->imported = false;
    copy->packing = copy->deferred;
    copy->place = (bp_binding){buffer, 0};
    bp_status status = fill_residences(session, index, index + 1, error);
    if (status != BP_OK) {
        deallocate(device, buffer, copy->packing.size);
        *copy = imported;
        return status;
    }
    /* Plans name the old layout. */
    while (session->plan_count)
        destroy_plan(session, session->plans[--session->plan_count]);
    owned_buffer *owned = session->buffers;
    while (owned->device != copy->device || owned->buffer != imported.place.buffer)
        owned++;
    deallocate(device, owned->buffer, owned->charged);
    *owned = (owned_buffer){copy->device, buffer, copy->packing.size};
    device->usage.weight_bytes += copy->packing.size - imported.packing.size;
    return BP_OK;
}

bp_status bp_session_pack(bp_session *session, uint64_t budget_ns, uint32_t *remaining,
                          bp_error *error) {
    ENSURE_ERROR(error);
    bp_status status = BP_OK;
    uint64_t start = now_ns();
    *remaining = 0;
    for (size_t i = 1; i < session->residence_count; i++) {
        residence *copy = &session->residences[i];
        if (copy->imported && copy->deferred.layout && status == BP_OK &&
            now_ns() - start < budget_ns) {
            session->results_of = NULL;
            status = pack_residence(session, i, error);
            if (status != BP_CANCELLED)
                copy->deferred.layout = 0;
        }
        *remaining += copy->imported && copy->deferred.layout;
    }
    return spend_cancel(session, status);
}
