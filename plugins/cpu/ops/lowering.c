/* Builds the list of a partition's steps. */
#include "lowering.h"

/* Values that a chunk should touch. Handing one out costs about as much as touching a thousand. */
#define CHUNK_COST 16384
/* So that no two threads' workspaces share a pair of cache lines. */
#define WORKSPACE_ALIGNMENT 128

void *new_detail(lowering *state, size_t bytes) {
    state->list->details[state->index] = calloc(1, bytes);
    return state->list->details[state->index];
}

void need_workspace(lowering *state, int64_t shared_bytes, int64_t own_bytes) {
    step_list *list = state->list;
    uint64_t shared = (uint64_t)ROUND_UP(shared_bytes, WORKSPACE_ALIGNMENT);
    uint64_t own = (uint64_t)ROUND_UP(own_bytes, WORKSPACE_ALIGNMENT);
    list->shared_bytes = MAX(list->shared_bytes, shared);
    list->own_bytes = MAX(list->own_bytes, own);
}

bp_status add_step(lowering *state, step added, int64_t item_cost, bp_error *error) {
    step_list *list = state->list;
    if (!RESERVE(list->steps, list->capacity, list->count + 1))
        return NO_MEMORY(error);

    added.node = state->index;
    if (!added.items_per_chunk)
        added.items_per_chunk = MAX(CHUNK_COST / MAX(item_cost, 1), 1);
    list->steps[list->count++] = added;

    if (added.access & WRITES_SHARED)
        state->prepared = NULL;
    return BP_OK;
}

bp_status add_only_step(lowering *state, int64_t items, int64_t item_cost, bp_error *error) {
    return add_step(state, (step){.run = state->op->run, .items = items}, item_cost, error);
}

bp_status lower_partition(const bp_partition *partition, const cpu_kernels *kernels,
                          uint32_t threads, step_list *list, bp_error *error) {
    list->details = NEW_ARRAY(void *, partition->node_count);
    if (!list->details)
        return NO_MEMORY(error);
    list->node_count = partition->node_count;

    lowering state = {.partition = partition, .kernels = kernels, .threads = threads, .list = list};
    for (state.index = 0; state.index < partition->node_count; state.index++) {
        state.node = bp_node_at(partition, state.index);
        const char *objection = judge_node(kernels, partition, state.node);
        if (objection)
            return FAIL(error, BP_UNSUPPORTED, "node %u: %s", state.index, objection);

        state.op = find_op(kernels, state.node->op);
        TRY(state.op->lower(&state, error));
    }
    return BP_OK;
}

void free_steps(step_list *list) {
    for (uint32_t n = 0; n < list->node_count; n++)
        free(list->details[n]);
    free(list->details);
    free(list->steps);
}
