/* Copies of weights that only make things faster, and so are made bit by bit: packed ones, and
 * pinned ones to stream from. */
#include "session.h"

/* Below this, a device's own staging is as good as pinning. */
#define LEAST_PINNED_BYTES (256 * KIB)

/* The residence that reads a weight where its source has it; 0 if there is none. */
static uint32_t import_of(const bp_session *session, const resource *weight) {
    uint32_t index = weight->last_residence;
    while (index && !session->residences[index].imported)
        index = session->residences[index].previous;
    return index;
}

static void replace_buffer(bp_session *session, const residence *old, owned_buffer fresh) {
    owned_buffer *owned = session->buffers;
    while (owned->device != old->device || owned->buffer != old->place.buffer)
        owned++;
    free_buffer(session, *owned);
    *owned = fresh;
}

/* So that the weight takes host memory once, and not also as a mapped file. */
static bp_status import_host_copy(bp_session *session, const resource *weight, residence *copy,
                                  bp_error *error) {
    const session_device *device = &session->devices[copy->device];
    bp_buffer *buffer = NULL;
    TRY(DEVICE_CALL(device->shared, device->import->import, error, weight->host_copy.memory,
                    weight->tensor.size, &buffer));
    replace_buffer(session, copy, (owned_buffer){copy->device, buffer, 0});
    copy->place = (bp_binding){buffer, 0};
    copy->deferred.layout = 0;
    if (weight->source.page_out)
        weight->source.page_out(weight->source.user);
    return BP_OK;
}

void free_host_copy(bp_session *session, resource *weight) {
    if (weight->host_copy_payer)
        device_charge(weight->host_copy_payer, -(int64_t)weight->tensor.size);
    weight->host_copy_payer = NULL;
    free_staging(session, &weight->host_copy);
}

bp_status make_host_copy(bp_session *session, bp_resource id, bp_error *error) {
    resource *weight = &session->resources[id];
    uint64_t size = weight->tensor.size;
    uint32_t imported = import_of(session, weight),
             home = imported ? imported : weight->last_residence;
    host_device *payer =
        is_vector(weight) ? NULL : session->devices[session->residences[home].device].shared;
    /* An import under a budget that the user set has been paid for already. */
    if (payer && !(imported && payer->budget_is_set) &&
        size > MIN(device_room(payer), account_room(payer)))
        return FAIL(error, BP_OUT_OF_MEMORY, "%s has no room for a copy of %s", payer->name,
                    weight->name);
    TRY(reserve_staging(session, &weight->host_copy, size,
                        size < LEAST_PINNED_BYTES ? 0 : session->active, error));
    bp_status status = read_source(weight, weight->host_copy.memory, error);
    if (status == BP_OK && imported)
        status = import_host_copy(session, weight, &session->residences[imported], error);
    if (status != BP_OK) {
        free_host_copy(session, weight);
        return status;
    }
    weight->host_copy_payer = payer;
    if (payer)
        device_charge(payer, (int64_t)size);
    return BP_OK;
}

static bp_status pack_residence(bp_session *session, size_t index, bp_error *error) {
    residence *copy = &session->residences[index], imported = *copy;
    const bp_source *source = &session->resources[copy->resource].source;
    owned_buffer packed = {copy->device, NULL, copy->deferred.size};
    TRY(allocate_buffer(session, copy->device, packed.charged, &packed.buffer, error));
    /* First, so that the two copies are never resident together. */
    if (source->page_out)
        source->page_out(source->user);
    copy->imported = false;
    copy->packing = copy->deferred;
    copy->place = (bp_binding){packed.buffer, 0};
    bp_status status = fill_residences(session, index, index + 1, error);
    if (status != BP_OK) {
        free_buffer(session, packed);
        *copy = imported;
        return status;
    }
    replace_buffer(session, &imported, packed);
    bp_usage *usage = &session->devices[copy->device].usage;
    usage->weight_bytes -= imported.packing.size;
    count_residence(session, copy, usage);
    return BP_OK;
}

static bp_status make_copies(bp_session *session, uint64_t budget_ns, uint32_t *remaining,
                             bp_error *error) {
    bp_status status = begin_call(session, error);
    uint64_t start = now_ns();
    for (size_t i = 1; i < session->residence_count; i++) {
        residence *copy = &session->residences[i];
        resource *weight = &session->resources[copy->resource];
        bool is_due = weight->wants_host_copy || (copy->imported && copy->deferred.layout);
        if (is_due && status == BP_OK && now_ns() - start < budget_ns) {
            bool pins = weight->wants_host_copy;
            status = pins ? make_host_copy(session, copy->resource, error)
                          : pack_residence(session, i, error);
            if (status == BP_OK)
                drop_plans(session);
            else if (pins)
                forget_assignments(session);
            if (status != BP_CANCELLED && pins)
                weight->wants_host_copy = false;
            else if (status != BP_CANCELLED)
                copy->deferred.layout = 0;
        }
        *remaining += weight->wants_host_copy || (copy->imported && copy->deferred.layout);
    }
    return status;
}

bp_status bp_session_pack(bp_session *session, uint64_t budget_ns, uint32_t *remaining,
                          bp_error *error) {
    ENSURE_ERROR(error);
    *remaining = 0;
    return end_call(session, make_copies(session, budget_ns, remaining, error), error);
}
