#include "executor.h"

#include "host/core/run/devices/buffers.h"

void init_executor(executor *runner, session_devices *devices, const tensor_store *store) {
    *runner = (executor){.queues = {.devices = devices, .store = store}};
}

void free_lanes(executor *runner) {
    for (int i = 0; i < MOST_LANES; i++)
        free_staging(runner->queues.devices, &runner->lanes[i].memory);
}

void free_executor(executor *runner) {
    free_lanes(runner);
    free(runner->queues.trace.work);
}

bool is_staged(const executor *runner, const void *address) {
    for (int i = 0; i < MOST_LANES; i++) {
        const staging *area = &runner->lanes[i].memory;
        if ((uintptr_t)address - (uintptr_t)area->memory < area->bytes)
            return true;
    }
    return false;
}

static bp_status queue_next_leg(executor *runner, lane *run, uint64_t *node_ns, bp_error *error) {
    const graph_plan *plan = runner->running->plan;
    uint32_t device = plan->stages[run->next_stage].device;

    while (run->next_stage < plan->stage_count && plan->stages[run->next_stage].device == device) {
        TRY(queue_stage(&runner->queues, runner->running, run->next_stage, run->memory.memory,
                        node_ns, error));
        run->next_stage++;
    }

    run->leg_end = runner->queues.last[device][BP_QUEUE_COMPUTE];
    return BP_OK;
}

/* Waits for a run's last leg, and then queues its next, or frees its lane. Only the oldest run can
 * be at its end. */
static bp_status advance(executor *runner, lane *run, uint64_t *node_ns, bp_error *error) {
    const graph_plan *plan = runner->running->plan;
    if (run->next_stage)
        TRY(wait_for_event(&runner->queues, plan->stages[run->next_stage - 1].device, run->leg_end,
                           error));

    if (run->next_stage < plan->stage_count)
        return queue_next_leg(runner, run, node_ns, error);

    runner->busy_lanes--;
    runner->oldest_lane = (runner->oldest_lane + 1) % MOST_LANES;
    return BP_OK;
}

/* The oldest first, so that each device gets the runs in order. */
static bp_status advance_all(executor *runner, uint64_t *node_ns, bp_error *error) {
    uint32_t oldest = runner->oldest_lane;
    uint32_t count = runner->busy_lanes;

    for (uint32_t i = 0; i < count; i++)
        TRY(advance(runner, &runner->lanes[(oldest + i) % MOST_LANES], node_ns, error));
    return BP_OK;
}

/* Takes the runs to their ends; or, if `status` is a failure, gives them up. */
static bp_status end_runs(executor *runner, bp_status status, uint64_t *node_ns, bp_error *error) {
    while (status == BP_OK && runner->busy_lanes)
        status = advance_all(runner, node_ns, error);

    /* Devices must be idle before anything is reused or freed. */
    if (status != BP_OK)
        status = drain_queues(&runner->queues, status, error);

    reset_queues(&runner->queues);
    runner->busy_lanes = 0;
    runner->oldest_lane = 0;
    runner->running = NULL;
    return status;
}

static bp_status stage_inputs(const graph_plan *plan, const void *const *inputs, char *memory,
                              bp_error *error) {
    for (uint32_t i = 0; i < plan->input_count; i++) {
        bp_value value = plan->inputs[i];
        const bp_tensor *input = &plan->tensors[value];
        if (!inputs[input->slot])
            return FAIL(error, BP_INVALID, "input %u has no data; call bp_graph_bind first", value);

        memcpy(memory + plan->staged[value].offset, inputs[input->slot], input->size);
    }
    return BP_OK;
}

static bp_status start_run(executor *runner, const executable *prepared, const void *const *inputs,
                           bp_error *error) {
    session_devices *devices = runner->queues.devices;
    const graph_plan *plan = prepared->plan;

    /* Placing allocates the pools, but a later plan that failed to grow one leaves it empty. */
    if (!runner->running)
        TRY(ensure_pools(devices, plan->pools, error));
    runner->running = prepared;

    while (runner->busy_lanes == MOST_LANES)
        TRY(advance_all(runner, NULL, error));

    lane *run = &runner->lanes[(runner->oldest_lane + runner->busy_lanes) % MOST_LANES];
    TRY(reserve_staging(devices, &run->memory, plan->staging_bytes, ALL_DEVICES, error));
    TRY(stage_inputs(plan, inputs, run->memory.memory, error));

    run->next_stage = 0;
    runner->busy_lanes++;
    runner->results = run->memory.memory;
    return queue_first_stream(&runner->queues, plan, error);
}

bp_status execute_plan(executor *runner, const executable *prepared, const void *const *inputs,
                       uint64_t *node_ns, bp_error *error) {
    bp_status status = start_run(runner, prepared, inputs, error);
    return end_runs(runner, status, node_ns, error);
}

bp_status submit_plan(executor *runner, const executable *prepared, const void *const *inputs,
                      bp_error *error) {
    if (!prepared->plan->can_overlap)
        return execute_plan(runner, prepared, inputs, NULL, error);

    bp_status status = start_run(runner, prepared, inputs, error);
    if (status == BP_OK)
        status = advance_all(runner, NULL, error);
    if (status != BP_OK)
        return end_runs(runner, status, NULL, error);
    return BP_OK;
}

bp_status finish_runs(executor *runner, bp_error *error) {
    if (!runner->running)
        return BP_OK;
    return end_runs(runner, BP_OK, NULL, error);
}
