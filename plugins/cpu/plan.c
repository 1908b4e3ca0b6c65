/* Lowers a partition to steps, orders them, and runs them. */
#include "cpu.h"

/* Handing out a chunk costs about as much as touching a thousand values. */
#define CHUNK_COST 16384
/* Bounds the search for conflicts; a wait every so often costs little. */
#define MOST_STEPS_TOGETHER 8

bool add_step(bp_plan *plan, step added, int64_t cost) {
    if (!RESERVE(plan->steps, plan->step_capacity, plan->step_count + 1))
        return false;
    if (!added.items_per_chunk)
        added.items_per_chunk = MAX(CHUNK_COST / MAX(cost, 1), 1);
    if (added.access & WRITES_SHARED)
        plan->prepared_tensor = 0;
    plan->steps[plan->step_count++] = added;
    return true;
}

void need_workspace(bp_plan *plan, int64_t shared_bytes, int64_t own_bytes) {
    plan->shared_bytes = MAX(plan->shared_bytes, (uint64_t)ROUND_UP(shared_bytes, 128));
    plan->own_bytes = MAX(plan->own_bytes, (uint64_t)ROUND_UP(own_bytes, 128));
}

static bool lower_node(bp_plan *plan, uint32_t node) {
    uint32_t op = plan->partition.nodes[node].op;
    if (op < BP_OP_ATTENTION)
        return lower_product(plan, node);
    if (op == BP_OP_ATTENTION)
        return lower_attention(plan, node);
    if (op < BP_OP_RMS_NORM)
        return lower_elementwise(plan, node);
    if (op < BP_OP_ROPE)
        return lower_rows(plan, node);
    if (op == BP_OP_ROPE)
        return lower_rope(plan, node);
    if (op < BP_OP_SSM_CONV)
        return lower_movement(plan, node);
    return op < BP_OP_IM2COL ? lower_state_space(plan, node) : lower_image(plan, node);
}

static bool share_memory(const bp_tensor *tensors, uint32_t one, uint32_t other) {
    const bp_tensor *a = &tensors[tensors[one].base], *b = &tensors[tensors[other].base];
    if (!one || !other || a->role != BP_ROLE_SCRATCH || b->role != BP_ROLE_SCRATCH)
        return one && a == b;
    return a->slot == b->slot && a->scratch_offset < b->scratch_offset + b->size &&
           b->scratch_offset < a->scratch_offset + a->size;
}

static bool writes_operand_of(const bp_tensor *tensors, const bp_node *writer,
                              const bp_node *other) {
    for (int i = -1; i < BP_MAX_INPUTS; i++) {
        uint32_t touched = i < 0 ? other->output : other->input[i];
        if (share_memory(tensors, writer->output, touched) ||
            (writer->op == BP_OP_SSM_SCAN && share_memory(tensors, writer->input[0], touched)))
            return true;
    }
    return false;
}

static bool conflict(const bp_plan *plan, const step *a, const step *b) {
    const bp_node *first = &plan->partition.nodes[a->node],
                  *second = &plan->partition.nodes[b->node];
    return (a->access && b->access && (a->access | b->access) & WRITES_SHARED) ||
           writes_operand_of(plan->partition.tensors, first, second) ||
           writes_operand_of(plan->partition.tensors, second, first);
}

/* Steps that touch none of each other's memory, such as the Q, K and V products, run together. */
static void order_steps(bp_plan *plan) {
    uint64_t chunks = 0;
    for (size_t s = 0, together = 0; s < plan->step_count; s++) {
        bool waits = s - together >= MOST_STEPS_TOGETHER;
        for (size_t earlier = together; !waits && earlier < s; earlier++)
            waits = conflict(plan, &plan->steps[earlier], &plan->steps[s]);
        if (waits)
            together = s;
        plan->order[s] = (pool_step){
            .first = chunks,
            .chunks = (uint64_t)CEIL_DIV(plan->steps[s].items, plan->steps[s].items_per_chunk)};
        plan->order[s].waits_for = plan->order[together].first;
        chunks += plan->order[s].chunks;
    }
}

static bp_status lower(bp_plan *plan, const bp_partition *partition, bp_needs *needs,
                       bp_error *error) {
    TRY(copy_partition(partition, &plan->partition, error));
    for (uint32_t node = 0; node < partition->node_count; node++)
        if (!lower_node(plan, node))
            return NO_MEMORY(error);
    plan->order = NEW_ARRAY(pool_step, plan->step_count);
    plan->data = NEW_ARRAY(char *, partition->tensor_count);
    if (!plan->order || !plan->data)
        return NO_MEMORY(error);
    order_steps(plan);

    uint64_t workspace = plan->shared_bytes + plan->own_bytes * plan->device->threads;
    if (!workspace)
        return BP_OK;
    if (needs->scratch_count == BP_MAX_SCRATCH_BUFFERS ||
        (needs->max_allocation && workspace > needs->max_allocation))
        return FAIL(error, BP_UNSUPPORTED, "its workspace of %s doesn't fit under max_allocation",
                    format_size(workspace).text);
    plan->workspace_slot = needs->scratch_count++;
    needs->scratch_bytes[plan->workspace_slot] = workspace;
    return BP_OK;
}

bp_status cpu_prepare(bp_device *device, const bp_partition *partition, uint32_t flags,
                      bp_needs *needs, bp_plan **result, bp_error *error) {
    bp_plan *plan = NEW_ARRAY(bp_plan, 1);
    if (!plan)
        return NO_MEMORY(error);
    plan->device = device;
    bp_status status = lower(plan, partition, needs, error);
    if (status == BP_OK && !(flags & BP_PREPARE_SIZES_ONLY))
        *result = plan;
    else
        cpu_release(device, plan);
    return status;
}

void cpu_release(bp_device *device, bp_plan *plan) {
    (void)device;
    for (size_t s = 0; s < plan->step_count; s++)
        free(plan->steps[s].frequencies);
    free_partition(&plan->partition);
    free(plan->steps);
    free(plan->order);
    free(plan->data);
    free(plan);
}

static char *address_of(const bp_dispatch *dispatch, const bp_binding *array, uint32_t slot) {
    const bp_binding *binding = bp_binding_at(dispatch, array, slot);
    return binding->buffer->memory + binding->offset;
}

static void bind(bp_plan *plan, const bp_dispatch *dispatch) {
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
    if (plan->shared_bytes || plan->own_bytes)
        plan->workspace = address_of(dispatch, dispatch->scratch, plan->workspace_slot);
}

typedef struct {
    const bp_plan *plan;
    size_t first_step;
} run_context;

static void run_chunk(const void *context, size_t index, int64_t chunk, uint32_t thread) {
    const run_context *run = context;
    const bp_plan *plan = run->plan;
    const step *current = &plan->steps[run->first_step + index];
    current->run(&(task){.step = current,
                         .node = &plan->partition.nodes[current->node],
                         .kernels = &plan->device->kernels,
                         .tensors = plan->partition.tensors,
                         .data = plan->data,
                         .shared = plan->workspace,
                         .own = plan->workspace ? plan->workspace + plan->shared_bytes +
                                                      thread * plan->own_bytes
                                                : NULL,
                         .chunk = chunk});
}

static bp_status run_steps(const bp_plan *plan, size_t first, size_t count, bp_error *error) {
    pool_job job = {plan->order + first, count, run_chunk, &(run_context){plan, first},
                    plan->cancel};
    return !count || pool_run(plan->device->pool, &job) ? BP_OK
                                                        : FAIL(error, BP_CANCELLED, "cancelled");
}

bp_status cpu_compute(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch, bp_event *done,
                      bp_error *error) {
    (void)device;
    *done = (bp_event){0};
    bind(plan, dispatch);
    return run_steps(plan, 0, plan->step_count, error);
}

bp_status cpu_measure(bp_device *device, bp_plan *plan, const bp_dispatch *dispatch,
                      uint64_t *node_ns, bp_error *error) {
    (void)device;
    bind(plan, dispatch);
    for (size_t s = 0; s < plan->step_count; s++) {
        uint64_t start = now_ns();
        TRY(run_steps(plan, s, 1, error));
        node_ns[plan->steps[s].node] += now_ns() - start;
    }
    return BP_OK;
}
