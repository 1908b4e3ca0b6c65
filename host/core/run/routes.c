/* Opens a session's devices, and goes on without one that fails: by the card's next route, if it
 * has one. A session has an entry for each chosen route, in the host's order. */
#include <strings.h>

#include "session.h"

static bp_status open_device(bp_session *session, uint32_t d, bp_error *error) {
    session_device *device = &session->devices[d];
    host_device *shared = device->shared;
    TRY(device_acquire(shared, error));
    device->import = device_extension(shared, BP_IMPORT_EXTENSION);
    device->pin = device_extension(shared, BP_PIN_EXTENSION);
    device->packing = device_extension(shared, BP_PACKING_EXTENSION);
    device->cancel = device_extension(shared, BP_CANCEL_EXTENSION);
    device->timing = device_extension(shared, BP_TIMING_EXTENSION);
    device->usage.budget_bytes = MIN(shared->budget, shared->account->limit);
    session->active |= BIT(d);
    return BP_OK;
}

static uint32_t index_of(const bp_session *session, const host_device *route) {
    uint32_t d = 0;
    while (session->devices[d].shared != route)
        d++;
    return d;
}

static bool must_work(const bp_host *host, const host_device *route) {
    return host_setting(host, "strict")->number ||
           list_has(host_setting(host, "require")->value, route->plugin->file.name);
}

/* The first from `route` on that opens. */
static bp_status open_card(bp_session *session, const host_device *route, bp_error *error) {
    for (;; route = route->next_route) {
        bp_status status = open_device(session, index_of(session, route), error);
        if (status == BP_OK || !route->next_route || must_work(session->host, route))
            return status;
        host_log(session->host, BP_LOG_WARNING, "turning to %s, after %s", route->next_route->name,
                 error->message);
    }
}

bp_status open_devices(bp_session *session, bp_error *error) {
    const bp_host *host = session->host;
    for (uint32_t d = 0; d < host->chosen_count; d++) {
        host_device *shared = host->chosen[d];
        session->devices[session->device_count++] =
            (session_device){.shared = shared,
                             .table = &shared->plugin->table,
                             .alignment = MAX(shared->info.alignment, MIN_ALIGNMENT),
                             .usage = {.device = shared->name}};
    }
    bp_status status = BP_OK;
    for (uint32_t d = 0; d < host->chosen_count; d++) {
        status = host->chosen[d]->is_spare ? status : open_card(session, host->chosen[d], error);
        if (status == BP_OK || host->chosen[d]->is_spare)
            continue;
        /* A device that the user asked for must work; another may be left out. */
        if (strcasecmp(host_setting(host, "devices")->value, "auto") != 0 ||
            must_work(host, host->chosen[d]))
            return status;
        host_log(host, BP_LOG_WARNING, "going on without %s", error->message);
    }
    return session->active ? BP_OK : status;
}

void close_devices(bp_session *session) {
    for (uint32_t d = 0; d < session->device_count; d++)
        if (session->active & BIT(d))
            device_release(session->devices[d].shared);
}

static void let_go(bp_session *session, uint32_t d) {
    session_device *device = &session->devices[d];
    size_t kept = 0;
    for (size_t i = 0; i < session->buffer_count; i++) {
        if (session->buffers[i].device == d)
            free_buffer(session, session->buffers[i]);
        else
            session->buffers[kept++] = session->buffers[i];
    }
    session->buffer_count = kept;
    forget_device(session, d);
    empty_pools(session, d);
    for (size_t id = 0; id < session->resource_count; id++)
        unpin_staging(session, &session->resources[id].host_copy, BIT(d));
    device_release(device->shared);
    session->active &= ~BIT(d);
    device->usage =
        (bp_usage){.device = device->usage.device, .nodes_run = device->usage.nodes_run};
}

bp_status recover(bp_session *session, bp_error *error) {
    const bp_host *host = session->host;
    bool may_go_on = false, is_refused = false;
    drop_plans(session);
    forget_assignments(session);
    /* These are pinned anew on whichever devices are then open. */
    for (int i = 0; i < MOST_LANES; i++)
        free_staging(session, &session->lanes[i].memory);
    for (size_t id = 0; id < session->resource_count; id++)
        session->resources[id].was_lost = false;
    for (uint32_t d = 0; d < session->device_count; d++) {
        const host_device *route = session->devices[d].shared;
        if (!(session->active & BIT(d)) || !__atomic_load_n(&route->is_lost, __ATOMIC_RELAXED))
            continue;
        let_go(session, d);
        may_go_on = true;
        is_refused |= must_work(host, route);
        bp_error cause;
        if (route->next_route && !is_refused &&
            open_card(session, route->next_route, &cause) != BP_OK)
            host_log(host, BP_LOG_WARNING, "going on without %s", cause.message);
    }
    if (may_go_on && !is_refused && session->active) {
        host_log(host, BP_LOG_WARNING, "a device was lost, so its work goes to the others: %s",
                 error->message);
        return BP_DEVICE_LOST;
    }
    prefix_error(error, "a device was lost, and %s",
                 is_refused ? "host.strict or host.require forbids going on without it"
                            : "no other is left; try again, or name more with --device");
    session->end = *error;
    return BP_FAILED;
}
