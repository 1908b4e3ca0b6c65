/* Serves what concerns graphs. The host's validator checks nodes and views; this checks where their
 * memory is. */
#include "server.h"

#define MOST_KNOWN_PACKINGS 65536

static bp_status take_valid_partition(const served_device *device, reader *body,
                                      bp_partition *partition, bp_error *error) {
    *partition = take_partition(body);
    REFUSE_UNLESS(!body->failed, "a partition is cut short");
    return device->offer->validate(device->offer->context, partition, error);
}

/* Why this machine keeps a node off the device, whatever its plugin says; or null. */
static const char *objection_to(const served_device *device, const bp_node *node) {
    size_t known = MIN(device->table->node_size, sizeof *node);
    if (!all_zero((const char *)node + known, sizeof *node - known))
        return "its plugin is too old for this node's fields";
    return device->offer->denies(device->offer->context, device->index, node->op)
               ? "deny_ops lists it where the device is"
               : NULL;
}

bp_status serve_supports(served_device *device, reader *body, frame *answer, bp_error *error) {
    bp_partition graph;
    bp_status validity = take_valid_partition(device, body, &graph, error);
    bp_verdict *verdicts =
        body->failed ? NULL : put(answer, NULL, graph.node_count * sizeof *verdicts);
    if (!verdicts)
        return NO_MEMORY(error);
    if (validity == BP_OK)
        TRY(device->table->supports(device->handle, &graph, verdicts, sizeof *verdicts, error));
    for (uint32_t n = 0; n < graph.node_count; n++) {
        const char *objection =
            validity == BP_OK ? objection_to(device, &graph.nodes[n]) : error->message;
        verdicts[n].supported &= objection ? 0 : UINT32_MAX;
        if (objection)
            format_into(verdicts[n].reason, sizeof verdicts->reason, "%s", objection);
    }
    return BP_OK;
}

/* Only the plugin knows what its layouts mean, so a packed weight may be used only in ways that it
 * saw when it chose one. With an op of 0, this names the weight itself. */
static content_hash packing_key(const bp_tensor *weight, const bp_tensor *view, uint32_t op,
                                int operand) {
    bp_tensor parts[] = {*weight, *view};
    for (int i = 0; i < 2; i++) {
        parts[i].base = parts[i].slot = 0;
        parts[i].scratch_offset = 0;
    }
    parts[1].layout = op;
    parts[1].size = (uint64_t)operand * 2 + (weight == view);
    return hash_content(parts, sizeof parts);
}

static uint64_t unit_of(const served_device *device, content_hash key) {
    for (size_t i = 0; i < device->packing_count; i++)
        if (memcmp(&device->packings[i].key, &key, sizeof key) == 0)
            return device->packings[i].unit;
    return 0;
}

uint64_t packing_unit(const served_device *device, const bp_tensor *weight) {
    return unit_of(device, packing_key(weight, weight, 0, 0));
}

static bool note_packing(served_device *device, content_hash key, uint64_t unit) {
    if (unit_of(device, key))
        return true;
    if (device->packing_count == MOST_KNOWN_PACKINGS ||
        !RESERVE(device->packings, device->packing_capacity, device->packing_count + 1))
        return false;
    device->packings[device->packing_count++] = (known_packing){key, unit};
    return true;
}

bp_status serve_choose(served_device *device, reader *body, frame *answer, bp_error *error) {
    const bp_packing_extension *packing = extension_of(device, BP_PACKING_EXTENSION);
    bp_partition graph;
    TRY(take_valid_partition(device, body, &graph, error));
    bp_packing *chosen = put(answer, NULL, graph.tensor_count * sizeof *chosen);
    if (!chosen || !packing)
        return BP_OK;
    packing->choose(device->handle, &graph, chosen);
    for (const bp_node *node = graph.nodes; node < graph.nodes + graph.node_count; node++) {
        for (int i = 0; i < BP_MAX_INPUTS; i++) {
            const bp_tensor *view = &graph.tensors[node->input[i]];
            bp_tensor weight = graph.tensors[view->base];
            const bp_packing *how = &chosen[view->base];
            if (weight.role != BP_ROLE_WEIGHT || !how->layout || !how->unit)
                continue;
            weight.layout = how->layout;
            weight.size = how->size;
            view = view->base == node->input[i] ? &weight : view;
            if (!note_packing(device, packing_key(&weight, &weight, 0, 0), how->unit) ||
                !note_packing(device, packing_key(&weight, view, node->op, i), how->unit))
                return NO_MEMORY(error);
        }
    }
    return BP_OK;
}

static bp_status check_nodes(const served_device *device, const bp_partition *graph,
                             bp_error *error) {
    for (const bp_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const char *objection = objection_to(device, node);
        if (objection)
            return FAIL(error, BP_UNSUPPORTED, "%s", objection);
        for (int i = 0; i < BP_MAX_INPUTS; i++) {
            const bp_tensor *view = &graph->tensors[node->input[i]];
            REFUSE_UNLESS(!view->layout || unit_of(device, packing_key(&graph->tensors[view->base],
                                                                       view, node->op, i)),
                          "the device didn't choose that packing for that use");
        }
    }
    /* A plugin is never asked to prepare what it declines. */
    bp_verdict *verdicts = NEW_ARRAY(bp_verdict, graph->node_count);
    bp_status status =
        verdicts ? device->table->supports(device->handle, graph, verdicts, sizeof *verdicts, error)
                 : NO_MEMORY(error);
    for (uint32_t n = 0; status == BP_OK && n < graph->node_count; n++)
        if (!verdicts[n].supported)
            status = FAIL(error, BP_UNSUPPORTED, "%.91s", verdicts[n].reason);
    free(verdicts);
    return status;
}

/* Fills in the bytes that each slot needs. */
static bp_status check_places(const served_device *device, const bp_partition *graph,
                              const bp_needs *needs, uint64_t *sizes, bp_error *error) {
    uint32_t bound = 0;
    REFUSE_UNLESS(needs->scratch_count <= BP_MAX_SCRATCH_BUFFERS, "there is too much scratch");
    for (uint32_t i = 0; i < needs->scratch_count; i++)
        REFUSE_UNLESS(needs->scratch_bytes[i] <= INT64_MAX / 64, "there is too much scratch");
    for (uint32_t t = 1; t < graph->tensor_count; t++) {
        const bp_tensor *tensor = &graph->tensors[t];
        if (tensor->base != t)
            continue;
        if (tensor->role == BP_ROLE_SCRATCH) {
            REFUSE_UNLESS(tensor->slot < needs->scratch_count &&
                              is_within(tensor->scratch_offset, tensor->size,
                                        needs->scratch_bytes[tensor->slot]) &&
                              tensor->scratch_offset % MAX(device->info.alignment, 16) == 0,
                          "tensor %u is out of place in scratch", t);
            continue;
        }
        REFUSE_UNLESS(tensor->slot < graph->binding_count && !sizes[tensor->slot],
                      "tensor %u has no slot of its own", t);
        sizes[tensor->slot] = tensor->size;
        bound++;
    }
    REFUSE_UNLESS(bound == graph->binding_count, "a slot has no tensor");
    return BP_OK;
}

static void forget_plan(served_plan *plan) {
    free(plan->sizes);
    free(plan->handles);
    free(plan->bindings);
    *plan = (served_plan){0};
}

static bp_status prepare_plan(served_device *device, const bp_partition *graph, uint32_t flags,
                              bp_needs *needs, served_plan *plan, bp_error *error) {
    size_t most = (size_t)graph->binding_count + BP_MAX_SCRATCH_BUFFERS;
    *plan = (served_plan){.slot_count = graph->binding_count,
                          .sizes = NEW_ARRAY(uint64_t, most),
                          .handles = NEW_ARRAY(wire_binding, most),
                          .bindings = NEW_ARRAY(bp_binding, most)};
    if (!plan->sizes || !plan->handles || !plan->bindings)
        return NO_MEMORY(error);
    TRY(check_places(device, graph, needs, plan->sizes, error));
    TRY(check_nodes(device, graph, error));
    needs->size = sizeof *needs;
    TRY(device->table->prepare(device->handle, graph, flags, needs, &plan->plan, error));
    uint32_t scratch_count = MIN(needs->scratch_count, BP_MAX_SCRATCH_BUFFERS);
    memcpy(plan->sizes + plan->slot_count, needs->scratch_bytes, scratch_count * sizeof(uint64_t));
    plan->count = plan->slot_count + scratch_count;
    return BP_OK;
}

bp_status serve_prepare(served_device *device, reader *body, frame *answer, bp_error *error) {
    uint32_t flags, handle = 1;
    bp_needs needs;
    bp_partition graph;
    TAKE(body, flags);
    TAKE(body, needs);
    TRY(take_valid_partition(device, body, &graph, error));
    REFUSE_UNLESS(flags <= BP_PREPARE_SIZES_ONLY && graph.binding_count < graph.tensor_count,
                  "the flags or the number of slots are impossible");
    while (handle < device->plan_capacity && device->plans[handle].sizes)
        handle++;
    if (!RESERVE(device->plans, device->plan_capacity, (size_t)handle + 1))
        return NO_MEMORY(error);
    bp_status status = prepare_plan(device, &graph, flags, &needs, &device->plans[handle], error);
    if (status != BP_OK || flags)
        forget_plan(&device->plans[handle]);
    PUT(answer, needs);
    PUT(answer, handle);
    return status;
}

static bp_status take_plan(const served_device *device, reader *body, served_plan **plan,
                           bp_error *error) {
    uint32_t handle;
    TAKE(body, handle);
    REFUSE_UNLESS(handle < device->plan_capacity && device->plans[handle].sizes,
                  "there is no plan %u", handle);
    *plan = &device->plans[handle];
    return BP_OK;
}

bp_status serve_bind(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)answer;
    served_plan *plan;
    TRY(take_plan(device, body, &plan, error));
    take_into(body, plan->handles, plan->count * sizeof *plan->handles);
    return BP_OK;
}

bp_status serve_compute(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)answer;
    served_plan *plan;
    bp_event done = {0};
    TRY(take_plan(device, body, &plan, error));
    bp_dispatch dispatch = {.size = sizeof dispatch,
                            .binding_stride = sizeof(bp_binding),
                            .bindings = plan->bindings,
                            .scratch = plan->bindings + plan->slot_count};
    TAKE(body, dispatch.after);
    TRY(begin_event(device, BP_QUEUE_COMPUTE, &dispatch.after, error));
    /* At each run, since a buffer may have been freed since it was bound. */
    for (uint32_t i = 0; i < plan->count; i++) {
        wire_binding given = plan->handles[i];
        plan->bindings[i] = (bp_binding){NULL, given.offset};
        REFUSE_UNLESS(given.offset % MAX(device->info.alignment, 16) == 0,
                      "binding %u is unaligned", i);
        if (given.buffer || plan->sizes[i])
            TRY(find_buffer(device, given.buffer, given.offset, plan->sizes[i],
                            &plan->bindings[i].buffer, error));
    }
    TRY(device->table->compute(device->handle, plan->plan, &dispatch, &done, error));
    end_event(device, BP_QUEUE_COMPUTE, done);
    return BP_OK;
}

bp_status serve_release(served_device *device, reader *body, frame *answer, bp_error *error) {
    (void)answer;
    served_plan *plan;
    TRY(take_plan(device, body, &plan, error));
    drain(device);
    device->table->release(device->handle, plan->plan);
    forget_plan(plan);
    return BP_OK;
}

void free_served_plans(served_device *device) {
    for (size_t i = 0; i < device->plan_capacity; i++) {
        if (device->plans[i].sizes)
            device->table->release(device->handle, device->plans[i].plan);
        forget_plan(&device->plans[i]);
    }
    free(device->plans);
    free(device->packings);
}
