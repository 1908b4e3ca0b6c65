#include "plans.h"

#include "memory.h"

/* Kernels may load this many bytes at once, whatever alignment their device states. */
#define LEAST_ALIGNMENT 16
/* Keeps any sum of scratch sizes far from overflow. */
#define MOST_SCRATCH_BYTES (INT64_MAX / 64)

/* Each array has an entry for each slot, and then for each scratch buffer. */
struct served_plan {
    bp_plan *plan;
    uint32_t slot_count, binding_count; /* without and with scratch */
    uint64_t *sizes;                    /* that the bindings need; null if the handle is free */
    wire_binding *handles;              /* from the last DO_BIND */
    bp_binding *bindings;
};
typedef struct served_plan served_plan;

static bool is_aligned(const served_device *device, uint64_t offset) {
    return offset % MAX(device->info.alignment, LEAST_ALIGNMENT) == 0;
}

static bp_status take_valid_partition(request asked, bp_partition *graph, bp_error *error) {
    const bp_offer *offer = asked.device->offer;

    *graph = take_partition(asked.body);
    if (asked.body->failed)
        return FAIL(error, BP_INVALID, "a partition is cut short");
    return offer->validate(offer->context, graph, error);
}

/* Judging ------------------------------------------------------------------------------------ */

/* A 1.0 host doesn't, but its validator refuses every op and type that came later. */
static bool shields_old_plugins(const bp_offer *offer) {
    return offer->size > offsetof(bp_offer, choose_packings);
}

static void decline(bp_verdict *verdict, const char *reason) {
    verdict->supported = 0;
    format_into(verdict->reason, sizeof verdict->reason, "%s", reason);
}

static bp_status judge(const served_device *device, const bp_partition *graph, bp_verdict *verdicts,
                       bp_error *error) {
    const bp_offer *offer = device->offer;
    if (shields_old_plugins(offer))
        TRY(offer->supports(offer->context, device->index, graph, verdicts, sizeof *verdicts,
                            error));
    else
        TRY(device->table->supports(device->handle, graph, verdicts, sizeof *verdicts, error));

    for (uint32_t n = 0; n < graph->node_count; n++)
        if (offer->denies(offer->context, device->index, graph->nodes[n].op))
            decline(&verdicts[n], "deny_ops lists it where the device is");
    return BP_OK;
}

bp_status serve_supports(request asked, bp_error *error) {
    bp_partition graph;
    bp_status validity = take_valid_partition(asked, &graph, error);
    if (asked.body->failed)
        return validity;

    bp_verdict *verdicts = put(asked.answer, NULL, graph.node_count * sizeof *verdicts);
    if (!verdicts)
        return NO_MEMORY(error);
    if (validity == BP_OK)
        return judge(asked.device, &graph, verdicts, error);

    /* It may hold an op of a later release, and then it can still run somewhere else. */
    for (uint32_t n = 0; n < graph.node_count; n++)
        decline(&verdicts[n], error->message);
    return BP_OK;
}

bp_status serve_choose(request asked, bp_error *error) {
    served_device *device = asked.device;
    bp_partition graph;
    TRY(take_valid_partition(asked, &graph, error));

    bp_packing *chosen = put(asked.answer, NULL, graph.tensor_count * sizeof *chosen);
    if (!chosen)
        return NO_MEMORY(error);

    const bp_offer *offer = device->offer;
    const bp_packing_extension *packing = extension_of(device, BP_PACKING_EXTENSION);
    if (shields_old_plugins(offer))
        TRY(offer->choose_packings(offer->context, device->index, &graph, chosen, error));
    else if (packing)
        packing->choose(device->handle, &graph, chosen);

    return remember_packings(&device->packings, &graph, chosen, error);
}

/* Preparing ---------------------------------------------------------------------------------- */

static bp_status check_scratch(const served_device *device, const bp_partition *graph,
                               const bp_needs *needs, bp_error *error) {
    if (needs->scratch_count > BP_MAX_SCRATCH_BUFFERS)
        return FAIL(error, BP_INVALID, "there is too much scratch");
    for (uint32_t i = 0; i < needs->scratch_count; i++)
        if (needs->scratch_bytes[i] > MOST_SCRATCH_BYTES)
            return FAIL(error, BP_INVALID, "there is too much scratch");

    for (uint32_t t = 1; t < graph->tensor_count; t++) {
        const bp_tensor *tensor = &graph->tensors[t];
        if (tensor->base != t || tensor->role != BP_ROLE_SCRATCH)
            continue;

        if (tensor->slot >= needs->scratch_count || !is_aligned(device, tensor->scratch_offset) ||
            !is_within(tensor->scratch_offset, tensor->size, needs->scratch_bytes[tensor->slot]))
            return FAIL(error, BP_INVALID, "tensor %u is out of place in scratch", t);
    }
    return BP_OK;
}

/* Fills in the bytes that each slot needs. */
static bp_status size_slots(const bp_partition *graph, uint64_t *sizes, bp_error *error) {
    uint32_t filled = 0;
    for (uint32_t t = 1; t < graph->tensor_count; t++) {
        const bp_tensor *tensor = &graph->tensors[t];
        if (tensor->base != t || tensor->role == BP_ROLE_SCRATCH)
            continue;

        if (tensor->slot >= graph->binding_count || sizes[tensor->slot])
            return FAIL(error, BP_INVALID, "tensor %u has no slot of its own", t);
        sizes[tensor->slot] = tensor->size;
        filled++;
    }

    if (filled != graph->binding_count)
        return FAIL(error, BP_INVALID, "a slot has no tensor");
    return BP_OK;
}

static bp_status check_packed_inputs(const served_device *device, const bp_partition *graph,
                                     bp_error *error) {
    for (const bp_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (int i = 0; i < BP_MAX_INPUTS; i++)
            if (graph->tensors[node->input[i]].layout &&
                !is_known_use(&device->packings, graph, node, i))
                return FAIL(error, BP_INVALID,
                            "the device didn't choose that packing for that use");
    return BP_OK;
}

/* A plugin is never asked to prepare what it declines. */
static bp_status check_supported(const served_device *device, const bp_partition *graph,
                                 bp_error *error) {
    bp_verdict *verdicts = NEW_ARRAY(bp_verdict, graph->node_count);
    if (!verdicts)
        return NO_MEMORY(error);

    bp_status status = judge(device, graph, verdicts, error);
    for (uint32_t n = 0; status == BP_OK && n < graph->node_count; n++)
        if (!verdicts[n].supported)
            status = FAIL(error, BP_UNSUPPORTED, "%.*s", (int)sizeof verdicts->reason,
                          verdicts[n].reason);
    free(verdicts);
    return status;
}

/* Even after a failure, the plan needs forget_plan. */
static bp_status prepare_plan(served_device *device, const bp_partition *graph, uint32_t flags,
                              bp_needs *needs, served_plan *plan, bp_error *error) {
    size_t most_bindings = (size_t)graph->binding_count + BP_MAX_SCRATCH_BUFFERS;
    *plan = (served_plan){.slot_count = graph->binding_count,
                          .sizes = NEW_ARRAY(uint64_t, most_bindings),
                          .handles = NEW_ARRAY(wire_binding, most_bindings),
                          .bindings = NEW_ARRAY(bp_binding, most_bindings)};
    if (!plan->sizes || !plan->handles || !plan->bindings)
        return NO_MEMORY(error);

    TRY(check_scratch(device, graph, needs, error));
    TRY(size_slots(graph, plan->sizes, error));
    TRY(check_packed_inputs(device, graph, error));
    TRY(check_supported(device, graph, error));

    needs->size = sizeof *needs;
    TRY(device->table->prepare(device->handle, graph, flags, needs, &plan->plan, error));

    uint32_t scratch_count = MIN(needs->scratch_count, BP_MAX_SCRATCH_BUFFERS);
    memcpy(plan->sizes + plan->slot_count, needs->scratch_bytes, scratch_count * sizeof(uint64_t));
    plan->binding_count = plan->slot_count + scratch_count;
    return BP_OK;
}

static void forget_plan(served_plan *plan) {
    free(plan->sizes);
    free(plan->handles);
    free(plan->bindings);
    *plan = (served_plan){0};
}

static bool has_plan(const served_device *device, size_t handle) {
    return handle < device->plan_capacity && device->plans[handle].sizes;
}

bp_status serve_prepare(request asked, bp_error *error) {
    served_device *device = asked.device;
    uint32_t flags;
    bp_needs needs;
    bp_partition graph;
    TAKE(asked.body, flags);
    TAKE(asked.body, needs);
    TRY(take_valid_partition(asked, &graph, error));
    if (flags > BP_PREPARE_SIZES_ONLY || graph.binding_count >= graph.tensor_count)
        return FAIL(error, BP_INVALID, "the flags or the number of slots are impossible");

    uint32_t handle = 1;
    while (has_plan(device, handle))
        handle++;
    if (!RESERVE(device->plans, device->plan_capacity, (size_t)handle + 1))
        return NO_MEMORY(error);

    bp_status status = prepare_plan(device, &graph, flags, &needs, &device->plans[handle], error);
    if (status != BP_OK || flags & BP_PREPARE_SIZES_ONLY)
        forget_plan(&device->plans[handle]);
    TRY(status);

    PUT(asked.answer, needs);
    PUT(asked.answer, handle);
    return BP_OK;
}

/* Running ------------------------------------------------------------------------------------ */

static bp_status take_plan(request asked, served_plan **plan, bp_error *error) {
    uint32_t handle;
    TAKE(asked.body, handle);
    if (!has_plan(asked.device, handle))
        return FAIL(error, BP_INVALID, "there is no plan %u", handle);

    *plan = &asked.device->plans[handle];
    return BP_OK;
}

bp_status serve_bind(request asked, bp_error *error) {
    served_plan *plan;
    TRY(take_plan(asked, &plan, error));

    take_into(asked.body, plan->handles, plan->binding_count * sizeof *plan->handles);
    return BP_OK;
}

/* At each run, since a buffer may have been freed since it was bound. */
static bp_status look_up_bindings(const served_device *device, served_plan *plan, bp_error *error) {
    for (uint32_t i = 0; i < plan->binding_count; i++) {
        wire_binding given = plan->handles[i];
        if (!is_aligned(device, given.offset))
            return FAIL(error, BP_INVALID, "binding %u is unaligned", i);

        /* Empty scratch needs no buffer. */
        plan->bindings[i] = (bp_binding){.offset = given.offset};
        if (given.buffer || plan->sizes[i])
            TRY(find_buffer(device, given.buffer, given.offset, plan->sizes[i],
                            &plan->bindings[i].buffer, error));
    }
    return BP_OK;
}

bp_status serve_compute(request asked, bp_error *error) {
    served_device *device = asked.device;
    served_plan *plan;
    TRY(take_plan(asked, &plan, error));

    bp_dispatch dispatch = {.size = sizeof dispatch,
                            .binding_stride = sizeof(bp_binding),
                            .bindings = plan->bindings,
                            .scratch = plan->bindings + plan->slot_count};
    TAKE(asked.body, dispatch.after);
    TRY(begin_event(device, BP_QUEUE_COMPUTE, &dispatch.after, error));
    TRY(look_up_bindings(device, plan, error));

    bp_event done = {0};
    TRY(device->table->compute(device->handle, plan->plan, &dispatch, &done, error));
    end_event(device, BP_QUEUE_COMPUTE, done);
    return BP_OK;
}

bp_status serve_release(request asked, bp_error *error) {
    served_device *device = asked.device;
    served_plan *plan;
    TRY(take_plan(asked, &plan, error));

    await_all_work(device);
    device->table->release(device->handle, plan->plan);
    forget_plan(plan);
    return BP_OK;
}

void free_served_plans(served_device *device) {
    for (size_t handle = 0; handle < device->plan_capacity; handle++) {
        if (has_plan(device, handle))
            device->table->release(device->handle, device->plans[handle].plan);
        forget_plan(&device->plans[handle]);
    }
    free(device->plans);
    free(device->packings.items);
}
