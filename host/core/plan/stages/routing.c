/* A device's stages run in order, and end before another device's start. That is what makes it safe
 * for values whose lifetimes don't meet to share memory. */
#include "routing.h"

static void find_producers(const graph_plan *plan, value_routes *routes) {
    for (uint32_t s = 0; s < plan->stage_count; s++) {
        const bp_partition_report *range = &plan->stages[s].report;
        for (uint32_t n = 0; n < range->node_count; n++)
            routes->producers[plan->nodes[range->first_node + n].output] = s;
    }
}

/* Has a value written to its device's exchange pool, rather than to scratch. */
static void export_value(const graph_plan *plan, value_routes *routes, bp_value base) {
    uint32_t producer = routes->producers[base];
    layout_block *block = exchange_block(routes, plan->stages[producer].device, base);
    if (!block->size)
        layout_touch(block, plan->tensors[base].size, producer);

    routes->is_exchanged[base] = true;
}

static void route_read(graph_plan *plan, value_routes *routes, bp_value base, uint32_t reader) {
    const bp_tensor *tensor = &plan->tensors[base];
    bool is_input = tensor->role == BP_ROLE_INPUT;
    if (!base || is_resource(tensor) || (!is_input && routes->producers[base] == reader))
        return;

    if (is_input)
        routes->is_exchanged[base] = true;
    else
        export_value(plan, routes, base);

    /* The first reader on another device loads it from staging memory. */
    layout_block *here = exchange_block(routes, plan->stages[reader].device, base);
    if (!here->size) {
        layout_block *staged = &plan->staged[base];
        if (!staged->size)
            layout_touch(staged, tensor->size, is_input ? 0 : routes->producers[base]);
        layout_touch(staged, tensor->size, reader);
    }
    layout_touch(here, tensor->size, reader);
}

static void route_reads(graph_plan *plan, value_routes *routes) {
    for (uint32_t s = 0; s < plan->stage_count; s++) {
        const bp_partition_report *range = &plan->stages[s].report;
        for (uint32_t n = 0; n < range->node_count; n++) {
            const bp_node *node = &plan->nodes[range->first_node + n];
            for (int i = 0; i < BP_MAX_INPUTS; i++)
                route_read(plan, routes, plan->tensors[node->input[i]].base, s);
        }
    }
}

static void route_inputs_and_outputs(graph_plan *plan, value_routes *routes) {
    for (bp_value value = 1; value < plan->graph.tensor_count; value++) {
        const bp_tensor *tensor = &plan->tensors[value];
        if (tensor->role == BP_ROLE_INPUT && plan->staged[value].size)
            plan->inputs[plan->input_count++] = value;

        /* A result stays in staging memory after the last stage. */
        if (tensor->role == BP_ROLE_OUTPUT && tensor->base == value) {
            export_value(plan, routes, value);
            plan->staged[value] = (layout_block){
                .size = tensor->size, .first = routes->producers[value], .last = plan->stage_count};
        }
    }
}

static bp_status lay_out_staging(graph_plan *plan, bp_error *error) {
    bp_needs needs = {0};
    TRY(layout_blocks(plan->staged, plan->graph.tensor_count, MIN_ALIGNMENT, &needs, error));
    plan->staging_bytes = needs.scratch_bytes[0];
    return BP_OK;
}

static bp_status lay_out_exchange(const device_facts *device, layout_block *blocks, size_t count,
                                  pool_sizes *pools, bp_error *error) {
    bp_needs needs = {.max_allocation = device->max_allocation};
    bp_status status = layout_blocks(blocks, count, device->alignment, &needs, error);
    if (status != BP_OK) {
        prefix_error(error, "%s", device->name);
        return status;
    }

    memcpy(pools->bytes[POOL_EXCHANGE], needs.scratch_bytes, sizeof needs.scratch_bytes);
    return BP_OK;
}

bp_status route_values(const plan_facts *facts, graph_plan *plan, value_routes *routes,
                       bp_error *error) {
    uint32_t count = plan->graph.tensor_count;
    *routes =
        (value_routes){.tensor_count = count,
                       .producers = NEW_ARRAY(uint32_t, count),
                       .is_exchanged = NEW_ARRAY(bool, count),
                       .exchange = NEW_ARRAY(layout_block, (size_t)facts->device_count * count)};
    if (!routes->producers || !routes->is_exchanged || !routes->exchange)
        return NO_MEMORY(error);

    find_producers(plan, routes);
    route_reads(plan, routes);
    route_inputs_and_outputs(plan, routes);

    TRY(lay_out_staging(plan, error));
    for (uint32_t d = 0; d < facts->device_count; d++)
        TRY(lay_out_exchange(&facts->devices[d], exchange_block(routes, d, 0), count,
                             &plan->pools[d], error));
    return BP_OK;
}

void free_routes(value_routes *routes) {
    free(routes->producers);
    free(routes->is_exchanged);
    free(routes->exchange);
}
