/* Judges nodes, and prepares a partition: lowers it, orders its steps, and asks for workspace. */
#include "plan.h"

#include "plugins/common/runtime/partition.h"

bp_status cpu_supports(bp_device *device, const bp_partition *partition, bp_verdict *verdicts,
                       uint32_t verdict_stride, bp_error *error) {
    (void)error;
    judge_nodes(partition, verdicts, verdict_stride, judge_node, &device->kernels);
    return BP_OK;
}

/* The workspace is one more scratch buffer, after the host's own. */
static bp_status request_workspace(bp_plan *plan, bp_needs *needs, bp_error *error) {
    uint64_t bytes = plan->list.shared_bytes + plan->list.own_bytes * plan->device->threads;
    if (!bytes)
        return BP_OK;

    bool is_too_large = needs->max_allocation && bytes > needs->max_allocation;
    if (is_too_large || needs->scratch_count == BP_MAX_SCRATCH_BUFFERS)
        return FAIL(error, BP_UNSUPPORTED, "its workspace of %s doesn't fit under max_allocation",
                    format_size(bytes).text);

    plan->workspace_slot = needs->scratch_count++;
    needs->scratch_bytes[plan->workspace_slot] = bytes;
    return BP_OK;
}

static bp_status build_plan(bp_plan *plan, const bp_partition *partition, bp_needs *needs,
                            bp_error *error) {
    const bp_device *device = plan->device;
    TRY(copy_partition(partition, &plan->partition, error));
    TRY(lower_partition(&plan->partition, &device->kernels, device->threads, &plan->list, error));

    plan->order = NEW_ARRAY(pool_step, plan->list.count);
    plan->data = NEW_ARRAY(char *, partition->tensor_count);
    if (!plan->order || !plan->data)
        return NO_MEMORY(error);
    order_steps(&plan->partition, &plan->list, plan->order);

    return request_workspace(plan, needs, error);
}

bp_status cpu_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                      bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);
    plan->device = device;

    bp_status status = build_plan(plan, partition, needs, error);
    if (status == BP_OK && !(flags & BP_PREPARE_SIZES_ONLY))
        *result = plan;
    else
        cpu_release(device, plan);
    return status;
}

void cpu_release(bp_device *device, bp_plan *plan) {
    (void)device;
    free_steps(&plan->list);
    free_partition(&plan->partition);
    free(plan->order);
    free(plan->data);
    free(plan);
}
