#include "executable.h"

static void charge_private_bytes(session_device *device, int64_t bytes) {
    device_charge(device->shared, bytes);
    device->usage.scratch_bytes += (uint64_t)bytes;
}

static bp_status prepare_next_stage(session_devices *devices, graph_plan *plan,
                                    executable *prepared, bp_error *error) {
    const stage *part = &plan->stages[prepared->prepared_count];
    session_device *device = &devices->all[part->device];
    bp_needs needs = part->host_layout;
    bp_plan *handle = NULL;
    TRY(DEVICE_CALL(device->shared, device->table->prepare, error, &part->partition, 0, &needs,
                    &handle));

    prepared->stages[prepared->prepared_count++] = (prepared_stage){handle, needs.private_bytes};
    charge_private_bytes(device, (int64_t)needs.private_bytes);
    if (device->cancel)
        DEVICE_DO(device->shared, device->cancel->watch, handle, &devices->cancelled);

    return add_scratch_needs(plan, part, &needs, error);
}

bp_status prepare_executable(session_devices *devices, graph_plan *plan, executable *prepared,
                             bp_error *error) {
    uint32_t most_bindings = 0;
    for (uint32_t s = 0; s < plan->stage_count; s++)
        most_bindings = MAX(most_bindings, plan->stages[s].partition.binding_count);

    *prepared = (executable){.plan = plan,
                             .stages = NEW_ARRAY(prepared_stage, plan->stage_count),
                             .bindings = NEW_ARRAY(bp_binding, most_bindings)};
    if (!prepared->stages || !prepared->bindings)
        return NO_MEMORY(error);

    while (prepared->prepared_count < plan->stage_count)
        TRY(prepare_next_stage(devices, plan, prepared, error));
    return BP_OK;
}

void release_executable(session_devices *devices, executable *prepared) {
    for (uint32_t s = 0; s < prepared->prepared_count; s++) {
        session_device *device = &devices->all[prepared->plan->stages[s].device];
        DEVICE_DO(device->shared, device->table->release, prepared->stages[s].handle);
        charge_private_bytes(device, -(int64_t)prepared->stages[s].private_bytes);
    }

    free(prepared->stages);
    free(prepared->bindings);
    *prepared = (executable){0};
}
