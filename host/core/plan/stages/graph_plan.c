#include "graph_plan.h"

static void free_stage(stage *part) {
    free(part->nodes);
    free(part->tensors);
    free(part->locations);
    free(part->loads.copies);
    free(part->stores.copies);
}

void destroy_plan(graph_plan *plan) {
    if (!plan)
        return;

    for (uint32_t s = 0; s < plan->stage_count; s++)
        free_stage(&plan->stages[s]);
    free(plan->stages);

    free(plan->nodes);
    free(plan->tensors);
    free(plan->assignment.nodes);
    free(plan->staged);
    free(plan->inputs);
    free(plan->pools);
    free(plan);
}

void renumber_residences(graph_plan *plan, uint32_t removed) {
    for (uint32_t s = 0; plan && s < plan->stage_count; s++) {
        const stage *part = &plan->stages[s];
        for (uint32_t i = 0; i < part->partition.binding_count; i++) {
            if (part->locations[i].residence > removed)
                part->locations[i].residence--;
        }
    }
}

uint64_t private_bytes_on(const graph_plan *plan, uint32_t device) {
    uint64_t bytes = 0;
    for (uint32_t s = 0; plan && s < plan->stage_count; s++) {
        if (plan->stages[s].device == device)
            bytes += plan->stages[s].private_bytes;
    }
    return bytes;
}

bp_status add_scratch_needs(graph_plan *plan, const stage *part, const bp_needs *needs,
                            bp_error *error) {
    uint64_t *scratch = plan->pools[part->device].bytes[POOL_SCRATCH];

    for (uint32_t i = 0; i < needs->scratch_count; i++) {
        if (i >= BP_MAX_SCRATCH_BUFFERS ||
            needs->scratch_bytes[i] > part->host_layout.max_allocation)
            return FAIL(error, BP_FAILED,
                        "%s: its plugin asks for more or larger scratch buffers than it may",
                        part->report.device);

        scratch[i] = MAX(scratch[i], needs->scratch_bytes[i]);
    }
    return BP_OK;
}
