/* Sends weights from their sources to their residences, and zeroes state. */
#include "session.h"

/* Small enough to stay in the processor's cache between being read and being packed. */
#define UPLOAD_BYTES (2 * MIB)
/* From memory, large enough for a plugin to share among threads. */
#define MAPPED_UPLOAD_BYTES (8 * MIB)
#define UPLOADS_IN_FLIGHT 2

bp_status read_source(const resource *weight, void *target, bp_error *error) {
    if (!weight->source.read) {
        memcpy(target, weight->source.data, weight->tensor.size);
        return BP_OK;
    }
    bp_fail(error, BP_FAILED, "its source failed");
    return WITH_CONTEXT(
        weight->source.read(weight->source.user, 0, weight->tensor.size, target, error), error,
        "loading %s", weight->name);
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
    return done.count ? device_wait(ring->slices[slice].device, done, BP_WAIT_FOREVER, error)
                      : BP_OK;
}

static bp_status upload(uploader *ring, const residence *copy, bp_error *error) {
    const resource *what = &ring->session->resources[copy->resource];
    const session_device *device = &ring->session->devices[copy->device];
    bp_tensor packed = what->tensor;
    packed.layout = copy->packing.layout;
    packed.size = copy->packing.size;
    uint64_t total = what->tensor.size;
    uint64_t most =
        what->source.read ? ring->slice_bytes : MAX(ring->slice_bytes, MAPPED_UPLOAD_BYTES);
    uint64_t piece =
        what->tensor.role == BP_ROLE_STATE ? total : most / copy->packing.unit * copy->packing.unit;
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
                                .packed_position = packed.layout ? at : 0,
                                .flags =
                                    what->tensor.role == BP_ROLE_WEIGHT ? BP_TRANSFER_WEIGHT : 0};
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

bp_status fill_residences(bp_session *session, size_t first, size_t end, bp_error *error) {
    uploader ring = {.session = session, .slice_bytes = UPLOAD_BYTES};
    bool needs_staging = false;
    for (size_t i = first; i < end; i++) {
        ring.slice_bytes =
            MAX(ring.slice_bytes, ROUND_UP(session->residences[i].packing.unit, MIN_ALIGNMENT));
        needs_staging |= session->resources[session->residences[i].resource].source.read != NULL;
    }
    bp_status status =
        needs_staging ? reserve_staging(session, &ring.area, UPLOADS_IN_FLIGHT * ring.slice_bytes,
                                        session->active, error)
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
