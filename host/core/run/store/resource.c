#include "resource.h"

weight_identity identity_of(const stored_resource *resource) {
    weight_identity identity = {.owner = resource->source.owner,
                                .key = resource->source.key,
                                .type = resource->tensor.type};
    memcpy(identity.shape, resource->tensor.shape, sizeof identity.shape);
    return identity;
}

bp_status read_source(const stored_resource *weight, uint64_t offset, uint64_t bytes, void *target,
                      bp_error *error) {
    const bp_source *source = &weight->source;
    if (!source->read) {
        memcpy(target, (const char *)source->data + offset, bytes);
        return BP_OK;
    }

    /* In case the caller's function fails without a word. */
    bp_fail(error, BP_FAILED, "its source failed");
    return source->read(source->user, offset, bytes, target, error);
}

bp_status read_whole_source(const stored_resource *weight, void *target, bp_error *error) {
    bp_status status = read_source(weight, 0, weight->tensor.size, target, error);
    if (status != BP_OK)
        prefix_error(error, "loading %s", weight->name);
    return status;
}

void page_out_source(const stored_resource *weight) {
    if (weight->source.page_out)
        weight->source.page_out(weight->source.user);
}

void drop_host_copy(const session_devices *devices, stored_resource *weight) {
    unpin_copy(devices, weight->copy.held, weight->copy.pinned_on);
    drop_copy(devices->host, weight->copy.held);

    weight->copy.held = NULL;
    weight->copy.pinned_on = 0;
}
