#include "devices.h"

/* A driver that has crashed more often is likely to do so at the same work again. */
#define MOST_RESTARTS 2

static bp_status open_device(session_devices *devices, uint32_t d, bp_error *error) {
    session_device *device = &devices->all[d];
    host_device *shared = device->shared;
    TRY(device_acquire(shared, error));

    device->import = device_extension(shared, BP_IMPORT_EXTENSION);
    device->pin = device_extension(shared, BP_PIN_EXTENSION);
    device->cancel = device_extension(shared, BP_CANCEL_EXTENSION);
    device->timing = device_extension(shared, BP_TIMING_EXTENSION);
    device->usage.budget_bytes = MIN(shared->budget, shared->account->limit);
    devices->open |= device_bit(d);
    return BP_OK;
}

static uint32_t index_of(const session_devices *devices, const host_device *route) {
    uint32_t d = 0;
    while (devices->all[d].shared != route)
        d++;
    return d;
}

bool is_indispensable(const session_devices *devices, uint32_t device) {
    return host_needs_device(devices->host, devices->all[device].shared);
}

/* Opens the first route, from `route` on, that works. */
static bp_status open_card(session_devices *devices, const host_device *route, bp_error *error) {
    for (;; route = route->next_route) {
        uint32_t d = index_of(devices, route);
        bp_status status = open_device(devices, d, error);
        if (status == BP_OK || !route->next_route || is_indispensable(devices, d))
            return status;

        host_log(devices->host, BP_LOG_WARNING, "turning to %s, after %s", route->next_route->name,
                 error->message);
    }
}

/* A device that the user asked for must work; another may be left out. */
static bp_status open_cards(session_devices *devices, bp_error *error) {
    bool were_named = !is_choice_automatic(&devices->host->config);
    bp_status status = BP_OK;

    for (uint32_t d = 0; d < devices->count; d++) {
        const host_device *route = devices->all[d].shared;
        if (route->is_spare)
            continue;

        status = open_card(devices, route, error);
        if (status == BP_OK)
            continue;
        if (were_named || is_indispensable(devices, d))
            return status;
        host_log(devices->host, BP_LOG_WARNING, "going on without %s", error->message);
    }
    return devices->open ? BP_OK : status;
}

bp_status open_devices(session_devices *devices, bp_host *host, bp_error *error) {
    *devices = (session_devices){.host = host};
    if (!host)
        return BP_OK;

    devices->all = NEW_ARRAY(session_device, host->chosen_count);
    if (!devices->all)
        return NO_MEMORY(error);

    devices->count = host->chosen_count;
    for (uint32_t d = 0; d < devices->count; d++) {
        host_device *shared = host->chosen[d];
        devices->all[d] = (session_device){.shared = shared,
                                           .table = &shared->plugin->table,
                                           .alignment = MAX(shared->info.alignment, MIN_ALIGNMENT),
                                           .usage = {.device = shared->name}};
    }
    return open_cards(devices, error);
}

void close_device(session_devices *devices, uint32_t device) {
    bp_usage *usage = &devices->all[device].usage;
    *usage = (bp_usage){.device = usage->device, .nodes_run = usage->nodes_run};

    device_release(devices->all[device].shared);
    devices->open &= ~device_bit(device);
}

void close_devices(session_devices *devices) {
    for (uint32_t d = 0; d < devices->count; d++) {
        if (set_has(devices->open, d))
            close_device(devices, d);
    }
    free(devices->all);
}

device_set lost_devices(const session_devices *devices) {
    device_set lost = 0;
    for (uint32_t d = 0; d < devices->count; d++) {
        if (__atomic_load_n(&devices->all[d].shared->is_lost, __ATOMIC_RELAXED))
            lost |= device_bit(d);
    }
    return lost & devices->open;
}

void call_isolated_devices(const session_devices *devices) {
    for (uint32_t d = 0; d < devices->count; d++) {
        const session_device *device = &devices->all[d];
        if (!set_has(devices->open, d) || !device->shared->plugin->is_isolated)
            continue;

        bp_error ignored;
        bp_buffer *buffer = NULL;
        if (DEVICE_CALL(device->shared, device->table->alloc, &ignored, 1, &buffer) == BP_OK)
            DEVICE_DO(device->shared, device->table->free, buffer);
    }
}

static bool restart_device(session_devices *devices, uint32_t d) {
    session_device *device = &devices->all[d];
    if (!device->shared->plugin->is_isolated || device->restarts == MOST_RESTARTS)
        return false;
    device->restarts++;

    bp_error cause;
    if (open_device(devices, d, &cause) != BP_OK) {
        host_log(devices->host, BP_LOG_WARNING, "%s", cause.message);
        return false;
    }

    /* It stays lost for as long as another session holds it. */
    if (set_has(lost_devices(devices), d)) {
        close_device(devices, d);
        return false;
    }
    return true;
}

void replace_device(session_devices *devices, uint32_t device) {
    if (restart_device(devices, device))
        return;

    const host_device *next = devices->all[device].shared->next_route;
    bp_error cause;
    if (next && open_card(devices, next, &cause) != BP_OK)
        host_log(devices->host, BP_LOG_WARNING, "going on without %s", cause.message);
}

bp_status check_cancelled(const session_devices *devices, bp_error *error) {
    if (__atomic_load_n(&devices->cancelled, __ATOMIC_RELAXED))
        return FAIL(error, BP_CANCELLED, "cancelled");
    return BP_OK;
}
