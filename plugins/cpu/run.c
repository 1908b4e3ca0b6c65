/* Runs a plan's steps on the pool. */
#include "plan.h"

static char *address_of(const bp_dispatch *dispatch, const bp_binding *array, uint32_t slot) {
    const bp_binding *binding = bp_binding_at(dispatch, array, slot);
    return binding->buffer->memory + binding->offset;
}

static void find_addresses(bp_plan *plan, const bp_dispatch *dispatch) {
    for (uint32_t t = 1; t < plan->partition.tensor_count; t++) {
        const bp_tensor *tensor = &plan->partition.tensors[t];
        if (tensor->base != t)
            plan->data[t] = plan->data[tensor->base] + tensor->offset;
        else if (tensor->role == BP_ROLE_SCRATCH)
            plan->data[t] =
                address_of(dispatch, dispatch->scratch, tensor->slot) + tensor->scratch_offset;
        else
            plan->data[t] = address_of(dispatch, dispatch->bindings, tensor->slot);
    }

    if (plan->list.shared_bytes || plan->list.own_bytes)
        plan->workspace = address_of(dispatch, dispatch->scratch, plan->workspace_slot);
}

/* The steps of one job of the pool. */
typedef struct {
    const bp_plan *plan;
    const step *steps;
} step_range;

static void run_chunk(const void *context, size_t index, int64_t chunk, uint32_t thread) {
    const step_range *range = context;
    const bp_plan *plan = range->plan;
    const step *current = &range->steps[index];

    task work = {.step = current,
                 .chunk = chunk,
                 .node = &plan->partition.nodes[current->node],
                 .detail = plan->list.details[current->node],
                 .kernels = &plan->device->kernels,
                 .tensors = plan->partition.tensors,
                 .data = plan->data,
                 .shared = plan->workspace};
    if (plan->workspace)
        work.own = plan->workspace + plan->list.shared_bytes + thread * plan->list.own_bytes;
    current->run(&work);
}

static bp_status run_steps(const bp_plan *plan, size_t first, size_t count, bp_error *error) {
    if (!count)
        return BP_OK;

    step_range range = {plan, plan->list.steps + first};
    pool_job job = {.steps = plan->order + first,
                    .step_count = count,
                    .run = run_chunk,
                    .context = &range,
                    .cancel = plan->cancel};
    if (!pool_run(plan->device->pool, &job))
        return FAIL(error, BP_CANCELLED, "cancelled");
    return BP_OK;
}

bp_status cpu_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch, bp_event *done,
                      bp_error *error) {
    (void)device;
    *done = (bp_event){0};
    find_addresses(plan, dispatch);
    return run_steps(plan, 0, plan->list.count, error);
}

bp_status cpu_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      uint64_t *node_ns, bp_error *error) {
    (void)device;
    find_addresses(plan, dispatch);

    for (size_t s = 0; s < plan->list.count; s++) {
        uint64_t start = now_ns();
        TRY(run_steps(plan, s, 1, error));
        node_ns[plan->list.steps[s].node] += now_ns() - start;
    }
    return BP_OK;
}

void cpu_watch(bp_device *device, bp_plan *plan, const uint32_t *flag) {
    (void)device;
    plan->cancel = flag;
}
