/* Sessions and their weights and state. */
#include "session.h"

bp_status bp_session_create(bp_host *host, bp_session **result, bp_error *error) {
    ENSURE_ERROR(error);
    *result = NULL;
    if (host)
        TRY(bp_host_status(host, error));
    bp_session *session = NEW_ARRAY(bp_session, 1);
    if (!session)
        return NO_MEMORY(error);
    session->host = host;
    session->plan_limit = host ? (uint32_t)host_setting(host, "plan_cache")->number : 0;
    session->plans = NEW_ARRAY(graph_plan *, session->plan_limit);
    session->devices = NEW_ARRAY(session_device, host ? host->chosen_count : 0);
    bp_status status;
    if (session->plans && session->devices &&
        RESERVE(session->resources, session->resource_capacity, 1) &&
        RESERVE(session->residences, session->residence_capacity, 1)) {
        session->resource_count = session->residence_count = 1;
        status = host ? open_devices(session, error) : BP_OK;
    } else {
        status = NO_MEMORY(error);
    }
    if (status == BP_OK)
        *result = session;
    else
        bp_session_destroy(session);
    return status;
}

void bp_session_destroy(bp_session *session) {
    if (!session)
        return;
    finish_runs(session, &(bp_error){""});
    drop_plans(session);
    free_session_memory(session);
    close_devices(session);
    free(session->trace);
    for (size_t i = 0; i < session->resource_count; i++)
        free(session->resources[i].name);
    free(session->resources);
    free(session->residences);
    free(session->devices);
    free(session->plans);
    free(session);
}

static bp_status add_resource(bp_session *session, const char *name, uint32_t type, bp_shape shape,
                              uint32_t role, const bp_source *source, bp_resource *id,
                              bp_error *error) {
    resource added = {0};
    *id = 0;
    name = name ? name : "unnamed";
    TRY(WITH_CONTEXT(describe_tensor(&added.tensor, type, shape, error), error, "tensor %s", name));
    TRY(copy_sized(&added.source, sizeof added.source, source, error));
    if (added.source.reserved)
        return FAIL(error, BP_UNSUPPORTED, "weight %s uses fields of a newer Backplane", name);
    if (role == BP_ROLE_WEIGHT && !added.source.data && !added.source.read)
        return FAIL(error, BP_INVALID, "weight %s has neither data nor a read function", name);
    added.tensor.role = role;
    added.tensor.slot = (uint32_t)session->resource_count;
    if (!RESERVE(session->resources, session->resource_capacity, session->resource_count + 1))
        return NO_MEMORY(error);
    added.name = strdup(name);
    if (!added.name)
        return NO_MEMORY(error);
    session->resources[session->resource_count++] = added;
    *id = added.tensor.slot;
    return BP_OK;
}

bp_status bp_session_add_weight(bp_session *session, const char *name, uint32_t type,
                                bp_shape shape, const bp_source *source, bp_resource *weight,
                                bp_error *error) {
    return add_resource(session, name, type, shape, BP_ROLE_WEIGHT, source, weight, error);
}

bp_status bp_session_add_state(bp_session *session, const char *name, uint32_t type, bp_shape shape,
                               bp_resource *state, bp_error *error) {
    return add_resource(session, name, type, shape, BP_ROLE_STATE, NULL, state, error);
}

/* Reads into `target` if it is given, and otherwise writes from `source`. */
static bp_status copy_state(bp_session *session, bp_resource id, uint64_t offset, uint64_t bytes,
                            const void *source, void *target, bp_error *error) {
    TRY(begin_call(session, error));
    if (id >= session->resource_count || session->resources[id].tensor.role != BP_ROLE_STATE)
        return FAIL(error, BP_INVALID, "resource %u isn't state of this session", id);
    const resource *state = &session->resources[id];
    if (offset > state->tensor.size || bytes > state->tensor.size - offset)
        return FAIL(error, BP_INVALID, "%ju bytes at %ju reach outside state %s", (uintmax_t)bytes,
                    (uintmax_t)offset, state->name);
    if (!state->last_residence)
        return FAIL(error, BP_INVALID,
                    "state %s is on no device yet; place a graph that uses it first", state->name);
    if (!bytes)
        return BP_OK;
    const residence *home = &session->residences[state->last_residence];
    const session_device *device = &session->devices[home->device];
    bp_transfer transfer = {.size = sizeof transfer,
                            .buffer = home->place.buffer,
                            .offset = home->place.offset + offset,
                            .bytes = bytes};
    bp_event done = {0};
    if (target)
        TRY(DEVICE_CALL(device->shared, device->table->get_tensor, error, &transfer, target,
                        &done));
    else
        TRY(DEVICE_CALL(device->shared, device->table->set_tensor, error, &transfer, source,
                        &done));
    return device_wait(device->shared, done, BP_WAIT_FOREVER, error);
}

bp_status bp_session_write_state(bp_session *session, bp_resource state, uint64_t offset,
                                 uint64_t bytes, const void *source, bp_error *error) {
    ENSURE_ERROR(error);
    return end_call(session, copy_state(session, state, offset, bytes, source, NULL, error), error);
}

bp_status bp_session_read_state(bp_session *session, bp_resource state, uint64_t offset,
                                uint64_t bytes, void *target, bp_error *error) {
    if (!target)
        return FAIL(error, BP_INVALID, "there is nowhere to read the state into");
    ENSURE_ERROR(error);
    return end_call(session, copy_state(session, state, offset, bytes, NULL, target, error), error);
}

bp_status bp_session_clear_state(bp_session *session, bp_resource state, bp_error *error) {
    const resource *known = state < session->resource_count ? &session->resources[state] : NULL;
    if (known && known->tensor.role == BP_ROLE_STATE && !known->last_residence)
        return BP_OK;
    return bp_session_write_state(session, state, 0, known ? known->tensor.size : 0, NULL, error);
}

int bp_session_lost_state(const bp_session *session, bp_resource state) {
    return state < session->resource_count && session->resources[state].was_lost;
}

void bp_session_cancel(bp_session *session) {
    __atomic_store_n(&session->cancelled, 1, __ATOMIC_RELAXED);
}

void bp_session_clear_cancel(bp_session *session) {
    __atomic_store_n(&session->cancelled, 0, __ATOMIC_RELAXED);
}

bp_status check_cancelled(const bp_session *session, bp_error *error) {
    return __atomic_load_n(&session->cancelled, __ATOMIC_RELAXED)
               ? FAIL(error, BP_CANCELLED, "cancelled")
               : BP_OK;
}

bp_status begin_call(bp_session *session, bp_error *error) {
    if (!session->host)
        return FAIL(error, BP_INVALID, "a session without a host can't run graphs");
    return *session->end.message ? FAIL(error, BP_FAILED, "%s", session->end.message)
                                 : finish_runs(session, error);
}

bp_status end_call(bp_session *session, bp_status status, bp_error *error) {
    if (status == BP_CANCELLED)
        bp_session_clear_cancel(session);
    return status == BP_DEVICE_LOST ? recover(session, error) : status;
}

const bp_usage *bp_session_usage(const bp_session *session, uint32_t index) {
    return index < session->device_count ? &session->devices[index].usage : NULL;
}
