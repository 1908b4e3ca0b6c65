#include "upload.h"

/* Small enough to stay in the processor's cache between being read and being packed. */
#define SLICE_BYTES (2 * MIB)
/* From memory: large enough for a plugin to share among threads. */
#define MAPPED_PIECE_BYTES (8 * MIB)
#define SLICE_COUNT 2

typedef struct {
    host_device *device;
    bp_event done; /* of the last copy from the slice */
} slice_use;

/* Slices of staging memory take turns, so that reading one piece overlaps sending the last. */
typedef struct {
    const tensor_store *store;
    staging area;
    uint64_t slice_bytes;
    slice_use uses[SLICE_COUNT];
    uint32_t pieces_sent;
} uploader;

static bp_status wait_for_slice(uploader *job, uint32_t slice, bp_error *error) {
    slice_use use = job->uses[slice];
    if (!use.done.count)
        return BP_OK;

    job->uses[slice].done.count = 0;
    return device_wait(use.device, use.done, BP_WAIT_FOREVER, error);
}

/* Sends bytes of a resource from `position` on. The transfer says how many, and where to. */
static bp_status send_piece(uploader *job, const session_device *device,
                            const stored_resource *sent, uint64_t position,
                            const bp_transfer *transfer, bp_error *error) {
    uint32_t slice = job->pieces_sent++ % SLICE_COUNT;
    TRY(check_cancelled(job->store->devices, error));
    TRY(wait_for_slice(job, slice, error));

    /* State has no source, and null stands for zeros. */
    const char *bytes = NULL;
    if (sent->source.read) {
        char *slice_memory = job->area.memory + slice * job->slice_bytes;
        TRY(read_source(sent, position, transfer->bytes, slice_memory, error));
        bytes = slice_memory;
    } else if (sent->source.data) {
        bytes = (const char *)sent->source.data + position;
    }

    bp_event done = {0};
    TRY(DEVICE_CALL(device->shared, device->table->set_tensor, error, transfer, bytes, &done));
    job->uses[slice] = (slice_use){device->shared, done};
    return BP_OK;
}

static uint64_t piece_bytes(const uploader *job, const stored_resource *sent,
                            const bp_packing *packing) {
    if (sent->tensor.role == BP_ROLE_STATE)
        return sent->tensor.size;

    uint64_t most = job->slice_bytes;
    if (!sent->source.read)
        most = MAX(most, MAPPED_PIECE_BYTES);
    return most / packing->unit * packing->unit;
}

static bp_status upload(uploader *job, size_t index, bp_error *error) {
    const tensor_store *store = job->store;
    const residence *home = &store->residences.entries[index];
    const stored_resource *sent = &store->resources[home->resource];
    uint64_t total = sent->tensor.size;
    uint64_t piece = piece_bytes(job, sent, &home->packing);

    bp_tensor packed = sent->tensor;
    packed.layout = home->packing.layout;
    packed.size = home->packing.size;

    for (uint64_t position = 0; position < total; position += piece) {
        bp_transfer transfer = {.size = sizeof transfer,
                                .queue = BP_QUEUE_TRANSFER,
                                .buffer = store->copies[index]->place.buffer,
                                .offset = store->copies[index]->place.offset,
                                .bytes = MIN(piece, total - position),
                                .flags =
                                    sent->tensor.role == BP_ROLE_WEIGHT ? BP_TRANSFER_WEIGHT : 0};
        if (packed.layout) {
            transfer.packed = &packed;
            transfer.packed_position = position;
        } else {
            transfer.offset += position;
        }
        TRY(send_piece(job, &store->devices->all[home->device], sent, position, &transfer, error));
    }
    return BP_OK;
}

/* A slice must hold a unit of any packing. Sources in memory need none. */
static bp_status reserve_slices(uploader *job, size_t first, size_t end, bp_error *error) {
    const tensor_store *store = job->store;
    bool are_needed = false;
    for (size_t i = first; i < end; i++) {
        if (!has_claim(store->copies[i], store))
            continue;

        const residence *home = &store->residences.entries[i];
        job->slice_bytes = MAX(job->slice_bytes, ROUND_UP(home->packing.unit, MIN_ALIGNMENT));
        are_needed |= store->resources[home->resource].source.read != NULL;
    }

    if (!are_needed)
        return BP_OK;
    return reserve_staging(store->devices, &job->area, SLICE_COUNT * job->slice_bytes, ALL_DEVICES,
                           error);
}

static bp_status upload_all(uploader *job, size_t first, size_t end, bp_error *error) {
    TRY(reserve_slices(job, first, end, error));

    for (size_t i = first; i < end; i++) {
        const residence *home = &job->store->residences.entries[i];
        if (!has_claim(job->store->copies[i], job->store))
            continue;

        bp_status status = upload(job, i, error);
        if (status != BP_OK) {
            prefix_error(error, "loading %s", job->store->resources[home->resource].name);
            return status;
        }
    }
    return BP_OK;
}

/* Fills the copies that no other session is at work on. */
static bp_status fill_unclaimed(const tensor_store *store, size_t first, size_t end,
                                bp_error *error) {
    for (size_t i = first; i < end; i++)
        claim_copy(store->copies[i], store);

    uploader job = {.store = store, .slice_bytes = SLICE_BYTES};
    bp_status status = upload_all(&job, first, end, error);

    /* Even after a failure, nothing may be freed while a copy is in flight. */
    for (uint32_t slice = 0; slice < SLICE_COUNT; slice++) {
        bp_error ignored;
        if (status == BP_OK)
            status = wait_for_slice(&job, slice, error);
        else
            wait_for_slice(&job, slice, &ignored);
    }

    free_staging(store->devices, &job.area);
    for (size_t i = first; i < end; i++) {
        if (has_claim(store->copies[i], store))
            end_claim(store->copies[i], status == BP_OK);
    }
    return status;
}

bp_status fill_residences(const tensor_store *store, size_t first, size_t end, bp_error *error) {
    /* What another session gives up, as when it is cancelled, falls to this one. */
    for (size_t i = first; i < end; i++) {
        while (!is_filled(store->copies[i])) {
            TRY(fill_unclaimed(store, i, end, error));
            TRY(await_filler(store->devices, store->copies[i], error));
        }
    }
    return BP_OK;
}
