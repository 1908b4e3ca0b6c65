#include "offer.h"

#include "host/core/graph/validate.h"
#include "survey.h"

bp_status lend_device(const device_list *devices, uint32_t index, const bp_plugin **table,
                      bp_device **handle, bp_error *error) {
    ENSURE_ERROR(error);
    if (index >= devices->count)
        return FAIL(error, BP_INVALID, "there is no device number %u", index);

    host_device *device = devices->items[index];
    TRY(device_acquire(device, error));
    *table = &device->plugin->table;
    *handle = device->handle;
    return BP_OK;
}

void take_back_device(const device_list *devices, uint32_t index) {
    if (index < devices->count)
        device_release(devices->items[index]);
}

static host_device *device_at(void *context, uint32_t index) {
    const device_list *devices = context;
    return devices->items[index];
}

/* Takes the device's name off a message, since the other side has its own name for it. */
static bp_status without_name(bp_status status, bp_error *error) {
    if (status == BP_OK || !error)
        return status;

    const char *after_name = strstr(error->message, ": ");
    if (after_name)
        memmove(error->message, after_name + 2, strlen(after_name + 2) + 1);
    return status;
}

static void describe(void *context, uint32_t index, bp_device_info *info) {
    const host_device *device = device_at(context, index);

    bp_device_info known = device->info;
    format_into(known.name, sizeof known.name, "%s", device->name);
    known.memory_limit = device->report.memory_cap;
    known.max_allocation = device->max_allocation == UNLIMITED_BYTES ? 0 : device->max_allocation;
    give_device_info(info, known);
}

static int denies(void *context, uint32_t index, uint32_t op) {
    return device_denies(device_at(context, index), op);
}

static bp_status acquire(void *context, uint32_t index, const bp_plugin **table, bp_device **device,
                         bp_error *error) {
    return without_name(lend_device(context, index, table, device, error), error);
}

static void release(void *context, uint32_t index) {
    take_back_device(context, index);
}

static bp_status validate(void *context, const bp_partition *graph, bp_error *error) {
    (void)context;
    return validate_partition(graph, error);
}

static bp_status supports(void *context, uint32_t index, const bp_partition *graph,
                          bp_verdict *verdicts, uint32_t verdict_stride, bp_error *error) {
    ENSURE_ERROR(error);
    host_device *device = device_at(context, index);
    return without_name(device_supports(device, graph, verdicts, verdict_stride, error), error);
}

static bp_status choose_packings(void *context, uint32_t index, const bp_partition *graph,
                                 bp_packing *packings, bp_error *error) {
    return device_choose_packings(device_at(context, index), graph, packings, error);
}

bp_offer make_offer(device_list *devices) {
    return (bp_offer){.size = sizeof(bp_offer),
                      .device_count = (uint32_t)devices->count,
                      .context = devices,
                      .describe = describe,
                      .denies = denies,
                      .acquire = acquire,
                      .release = release,
                      .validate = validate,
                      .supports = supports,
                      .choose_packings = choose_packings};
}
