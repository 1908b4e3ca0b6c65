/* Offers the host's devices to whatever serves them to another process. */
#include "host.h"
#include "host/core/graph/graph.h"

static void describe(void *context, uint32_t index, bp_device_info *info) {
    const host_device *device = ((bp_host *)context)->devices[index];
    bp_device_info known = device->info;
    format_into(known.name, sizeof known.name, "%s", device->name);
    known.memory_limit = device->budget_is_set ? device->budget : 0;
    known.max_allocation = device->max_allocation < INT64_MAX ? device->max_allocation : 0;
    give_device_info(info, known);
}

static int denies(void *context, uint32_t index, uint32_t op) {
    return bp_op_name(op) &&
           list_has(((bp_host *)context)->devices[index]->deny_ops, bp_op_name(op));
}

static bp_status acquire(void *context, uint32_t index, const bp_plugin **table, bp_device **device,
                         bp_error *error) {
    ENSURE_ERROR(error);
    bp_status status = bp_host_acquire_device(context, index, table, device, error);
    /* The other side puts its own name for the device first. */
    const char *cause = status == BP_OK ? NULL : strstr(error->message, ": ");
    if (cause)
        memmove(error->message, cause + 2, strlen(cause + 2) + 1);
    return status;
}

static void release(void *context, uint32_t index) {
    bp_host_release_device(context, index);
}

static bp_status validate(void *context, const bp_partition *graph, bp_error *error) {
    (void)context;
    ENSURE_ERROR(error);
    return validate_partition(graph, error);
}

bp_offer make_offer(bp_host *host) {
    return (bp_offer){.size = sizeof(bp_offer),
                      .device_count = (uint32_t)host->device_count,
                      .context = host,
                      .describe = describe,
                      .denies = denies,
                      .acquire = acquire,
                      .release = release,
                      .validate = validate};
}

const bp_offer *bp_host_offer(const bp_host *host) {
    return &host->offer;
}

bp_status bp_host_serve(bp_host *host, bp_error *error) {
    ENSURE_ERROR(error);
    for (size_t i = 0; i < host->plugin_count; i++) {
        const bp_serving_extension *serving =
            plugin_extension(host->plugins[i], BP_SERVING_EXTENSION);
        bp_status status = serving ? serving->serve(host->plugins[i]->instance, &host->offer, error)
                                   : BP_NOT_FOUND;
        if (status != BP_NOT_FOUND)
            return status;
    }
    return FAIL(error, BP_NOT_FOUND, "no plugin has anybody to serve");
}
