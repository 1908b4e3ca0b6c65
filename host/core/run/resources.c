/* The public calls on a session's weights and state. */
#include "devices/buffers.h"
#include "session.h"

/* Describes a resource's tensor, or says why it can't exist. */
static bp_status describe_resource(const char *name, uint32_t type, bp_shape shape, uint32_t role,
                                   bp_tensor *tensor, bp_error *error) {
    bp_status status = describe_tensor(tensor, type, shape, error);
    if (status != BP_OK) {
        prefix_error(error, "tensor %s", name);
        return status;
    }

    tensor->role = role;
    return BP_OK;
}

static const char *name_or_default(const char *name) {
    return name ? name : "unnamed";
}

bp_status bp_session_add_weight(bp_session *session, const char *name, uint32_t type,
                                bp_shape shape, const bp_source *source, bp_resource *weight,
                                bp_error *error) {
    *weight = 0;
    name = name_or_default(name);
    bp_tensor tensor;
    TRY(describe_resource(name, type, shape, BP_ROLE_WEIGHT, &tensor, error));

    bp_source own;
    TRY(copy_sized(&own, sizeof own, source, error));
    if (own.reserved)
        return FAIL(error, BP_UNSUPPORTED, "weight %s uses fields of a newer Backplane", name);
    if (!own.data && !own.read)
        return FAIL(error, BP_INVALID, "weight %s has neither data nor a read function", name);

    return add_resource(&session->store, name, tensor, own, weight, error);
}

bp_status bp_session_add_state(bp_session *session, const char *name, uint32_t type, bp_shape shape,
                               bp_resource *state, bp_error *error) {
    *state = 0;
    name = name_or_default(name);
    bp_tensor tensor;
    TRY(describe_resource(name, type, shape, BP_ROLE_STATE, &tensor, error));

    return add_resource(&session->store, name, tensor, (bp_source){0}, state, error);
}

bp_status bp_session_release(bp_session *session, bp_resource id, bp_error *error) {
    ENSURE_ERROR(error);
    if (!find_resource(&session->store, id))
        return FAIL(error, BP_INVALID, "weight or state %u isn't in this session", id);

    bp_status status = end_call(session, finish_runs(&session->runner, error), error);
    evict_resource(&session->plans, id);
    retire_resource(&session->store, id);
    return status;
}

const char *bp_session_resource_name(const bp_session *session, bp_resource id) {
    const stored_resource *found = find_resource(&session->store, id);
    return found ? found->name : NULL;
}

/* Null unless the id is that of state. */
static const stored_resource *find_state(const bp_session *session, bp_resource id) {
    const stored_resource *found = find_resource(&session->store, id);
    return found && found->tensor.role == BP_ROLE_STATE ? found : NULL;
}

/* Where some bytes of state are. */
typedef struct {
    const session_device *device;
    bp_binding place;
} state_range;

static bp_status locate_state(const bp_session *session, bp_resource id, uint64_t offset,
                              uint64_t bytes, state_range *range, bp_error *error) {
    const stored_resource *state = find_state(session, id);
    if (!state)
        return FAIL(error, BP_INVALID, "resource %u isn't state of this session", id);
    if (offset > state->tensor.size || bytes > state->tensor.size - offset)
        return FAIL(error, BP_INVALID, "%ju bytes at %ju reach outside state %s", (uintmax_t)bytes,
                    (uintmax_t)offset, state->name);

    const tensor_store *store = &session->store;
    uint32_t home = newest_residence(&store->residences, id);
    if (!home)
        return FAIL(error, BP_INVALID,
                    "state %s is on no device yet; place a graph that uses it first", state->name);

    range->device = &session->devices.all[store->residences.entries[home].device];
    range->place = store->copies[home]->place;
    range->place.offset += offset;
    return BP_OK;
}

/* Reads into `target` if it is given, and otherwise writes from `source`. */
static bp_status copy_state(bp_session *session, bp_resource id, uint64_t offset, uint64_t bytes,
                            const void *source, void *target, bp_error *error) {
    state_range range;
    TRY(begin_call(session, error));
    TRY(locate_state(session, id, offset, bytes, &range, error));

    if (!bytes)
        return BP_OK;
    if (target)
        return read_buffer(range.device, range.place, bytes, target, error);
    return write_buffer(range.device, range.place, bytes, source, error);
}

bp_status bp_session_write_state(bp_session *session, bp_resource state, uint64_t offset,
                                 uint64_t bytes, const void *source, bp_error *error) {
    ENSURE_ERROR(error);
    return end_call(session, copy_state(session, state, offset, bytes, source, NULL, error), error);
}

bp_status bp_session_read_state(bp_session *session, bp_resource state, uint64_t offset,
                                uint64_t bytes, void *target, bp_error *error) {
    ENSURE_ERROR(error);
    if (!target)
        return FAIL(error, BP_INVALID, "there is nowhere to read the state into");

    return end_call(session, copy_state(session, state, offset, bytes, NULL, target, error), error);
}

bp_status bp_session_clear_state(bp_session *session, bp_resource state, bp_error *error) {
    /* State that is on no device yet will start as zeros. */
    const stored_resource *found = find_state(session, state);
    if (found && !newest_residence(&session->store.residences, state))
        return BP_OK;

    return bp_session_write_state(session, state, 0, found ? found->tensor.size : 0, NULL, error);
}

int bp_session_lost_state(const bp_session *session, bp_resource state) {
    const stored_resource *found = find_state(session, state);
    return found && found->was_lost;
}
