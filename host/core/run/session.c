/* The life of a session: opening, cancelling, observing, losing a device, and closing. */
#include "session.h"

#include "devices/buffers.h"

static bp_status open_session(bp_session *session, bp_host *host, bp_error *error) {
    init_executor(&session->runner, &session->devices, &session->store);
    TRY(open_devices(&session->devices, host, error));
    TRY(open_store(&session->store, &session->devices, error));
    return open_placer(&session->plans, &session->store, error);
}

bp_status bp_session_create(bp_host *host, bp_session **session, bp_error *error) {
    ENSURE_ERROR(error);
    *session = NULL;
    if (host)
        TRY(bp_host_status(host, error));

    bp_session *created = NEW_ARRAY(bp_session, 1);
    if (!created)
        return NO_MEMORY(error);

    bp_status status = open_session(created, host, error);
    if (status == BP_OK)
        *session = created;
    else
        bp_session_destroy(created);
    return status;
}

void bp_session_destroy(bp_session *session) {
    if (!session)
        return;

    bp_error ignored;
    finish_runs(&session->runner, &ignored);

    close_placer(&session->plans);
    free_executor(&session->runner);
    close_store(&session->store);
    empty_all_pools(&session->devices);
    close_devices(&session->devices);
    free(session);
}

/* Returns whether the settings allow going on without them. */
static bool let_devices_go(bp_session *session, device_set lost) {
    session_devices *devices = &session->devices;
    forget_placements(&session->plans);
    leave_devices(&session->store, lost);
    /* Later runs pin staging memory anew, on whichever devices are open then. */
    free_lanes(&session->runner);

    bool may_go_on = true;
    for (uint32_t d = 0; d < devices->count; d++) {
        if (!set_has(lost, d))
            continue;

        empty_pools(&devices->all[d]);
        close_device(devices, d);
        may_go_on &= !is_indispensable(devices, d);
    }

    /* Only now, as a worker may have had several of them. */
    for (uint32_t d = 0; d < devices->count && may_go_on; d++) {
        if (set_has(lost, d))
            replace_device(devices, d);
    }
    return may_go_on;
}

/* `error` says how the loss showed. */
static bp_status recover(bp_session *session, bp_error *error) {
    call_isolated_devices(&session->devices);
    device_set lost = lost_devices(&session->devices);
    bool may_go_on = let_devices_go(session, lost);
    if (may_go_on && lost && session->devices.open) {
        bool is_back = (session->devices.open & lost) == lost;
        host_log(session->devices.host, BP_LOG_WARNING, "a device was lost, so %s: %s",
                 is_back ? "it was opened again" : "its work goes to the others", error->message);
        return BP_DEVICE_LOST;
    }

    if (may_go_on)
        prefix_error(error, "a device was lost, and no other is left; try again, or name more "
                            "with --device");
    else
        prefix_error(error, "a device was lost, and host.strict or host.require forbids going on "
                            "without it");
    session->end = *error;
    return BP_FAILED;
}

bp_status begin_call(bp_session *session, bp_error *error) {
    if (!session->devices.host)
        return FAIL(error, BP_INVALID, "a session without a host can't run graphs");
    if (session->end.message[0])
        return FAIL(error, BP_FAILED, "%s", session->end.message);

    return finish_runs(&session->runner, error);
}

bp_status end_call(bp_session *session, bp_status status, bp_error *error) {
    if (status == BP_CANCELLED)
        bp_session_clear_cancel(session);
    if (status == BP_DEVICE_LOST)
        return recover(session, error);
    return status;
}

void bp_session_cancel(bp_session *session) {
    __atomic_store_n(&session->devices.cancelled, 1, __ATOMIC_RELAXED);
}

void bp_session_clear_cancel(bp_session *session) {
    __atomic_store_n(&session->devices.cancelled, 0, __ATOMIC_RELAXED);
}

const bp_usage *bp_session_usage(const bp_session *session, uint32_t index) {
    return index < session->devices.count ? &session->devices.all[index].usage : NULL;
}

bp_status bp_session_observe(bp_session *session, const bp_observer *observer, bp_error *error) {
    ENSURE_ERROR(error);
    bp_observer next;
    TRY(copy_sized(&next, sizeof next, observer, error));
    if (next.flags & ~(uint32_t)BP_OBSERVE_EACH_NODE)
        return FAIL(error, BP_UNSUPPORTED, "the observer uses flags of a newer Backplane");

    bp_status status = end_call(session, finish_runs(&session->runner, error), error);

    /* Graphs are cut differently, so the pools' memory is wanted in other shares. */
    bp_observer *current = &session->runner.queues.observer;
    if (next.flags != current->flags) {
        drop_plans(&session->plans.cache);
        empty_all_pools(&session->devices);
    }

    *current = next;
    return status;
}
