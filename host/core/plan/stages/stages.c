#include "stages.h"

#include "cutting.h"
#include "partitions.h"

static bp_status start_plan(const bp_graph *graph, uint32_t device_count, graph_plan *plan,
                            bp_error *error) {
    uint32_t node_count = graph->contents.node_count;
    uint32_t tensor_count = graph->contents.tensor_count;
    plan->nodes = NEW_ARRAY(bp_node, node_count);
    plan->tensors = NEW_ARRAY(bp_tensor, tensor_count);
    plan->staged = NEW_ARRAY(layout_block, tensor_count);
    plan->inputs = NEW_ARRAY(bp_value, graph->input_count);
    plan->pools = NEW_ARRAY(pool_sizes, device_count);
    if (!plan->nodes || !plan->tensors || !plan->staged || !plan->inputs || !plan->pools)
        return NO_MEMORY(error);

    memcpy(plan->nodes, graph->nodes, node_count * sizeof(bp_node));
    memcpy(plan->tensors, graph->tensors, tensor_count * sizeof(bp_tensor));
    plan->graph = graph->contents;
    plan->graph.nodes = plan->nodes;
    plan->graph.tensors = plan->tensors;
    plan->hash = graph->hash;
    return BP_OK;
}

static bp_status lay_out_scratch(const device_facts *device, stage *part, bp_error *error) {
    part->host_layout =
        (bp_needs){.size = sizeof(bp_needs), .max_allocation = device->max_allocation};

    bp_status status = layout_partition(&part->partition, part->tensors, device->alignment,
                                        &part->host_layout, error);
    if (status != BP_OK)
        prefix_error(error, "%s", device->name);
    return status;
}

static bp_status size_stage(const plan_facts *facts, graph_survey *survey, graph_plan *plan,
                            stage *part, bp_error *error) {
    const device_facts *device = &facts->devices[part->device];
    TRY(lay_out_scratch(device, part, error));

    bp_needs needs = part->host_layout;
    bp_plan *never_made = NULL;
    bp_status status = DEVICE_CALL(device->asked, device->asked->plugin->table.prepare, error,
                                   &part->partition, BP_PREPARE_SIZES_ONLY, &needs, &never_made);
    if (status == BP_UNSUPPORTED)
        note_refusal(survey, facts->devices, part->device, part->report.first_node,
                     &part->partition, error);
    TRY(status);

    part->private_bytes = needs.private_bytes;
    return add_scratch_needs(plan, part, &needs, error);
}

static void link_streaming_stages(graph_plan *plan) {
    uint32_t next = 0;
    plan->first_streamed = plan->stage_count;

    for (uint32_t s = plan->stage_count; s--;) {
        plan->stages[s].next_streamed = next;
        if (plan->stages[s].report.streamed_bytes) {
            plan->first_streamed = s;
            next = s;
        }
    }
}

/* Whether a stage uses nothing that an earlier leg left on its device. `state_legs` has, by tensor,
 * the leg that uses a state, counting from 1. */
static bool keeps_to_its_leg(const graph_plan *plan, const value_routes *routes, const stage *part,
                             uint32_t leg, uint32_t leg_start, uint32_t *state_legs) {
    for (uint32_t i = 0; i < part->partition.binding_count; i++) {
        bp_value value = part->locations[i].value;
        uint32_t role = plan->tensors[value].role;

        if (role == BP_ROLE_STATE) {
            if (state_legs[value] && state_legs[value] != leg)
                return false;
            state_legs[value] = leg;
        } else if (role != BP_ROLE_WEIGHT &&
                   exchange_block(routes, part->device, value)->first < leg_start) {
            return false;
        }
    }
    return true;
}

/* When runs overlap, another run's leg may come between two of this run's on one device. */
static bp_status decide_overlap(graph_plan *plan, const value_routes *routes, bp_error *error) {
    uint32_t *state_legs = NEW_ARRAY(uint32_t, plan->graph.tensor_count);
    if (!state_legs)
        return NO_MEMORY(error);

    uint32_t legs = 0;
    uint32_t leg_start = 0;
    bool are_independent = true;
    for (uint32_t s = 0; are_independent && s < plan->stage_count; s++) {
        const stage *part = &plan->stages[s];
        if (s == 0 || part->device != plan->stages[s - 1].device) {
            legs++;
            leg_start = s;
        }
        are_independent = keeps_to_its_leg(plan, routes, part, legs, leg_start, state_legs);
    }
    free(state_legs);

    bool streams = plan->first_streamed < plan->stage_count;
    plan->can_overlap = are_independent && !streams && legs > 1 && legs <= MOST_OVERLAPPING_LEGS;
    return BP_OK;
}

static bp_status fill_stages(const plan_facts *facts, graph_survey *survey,
                             const residence_table *residences, graph_plan *plan,
                             value_routes *routes, bp_error *error) {
    TRY(cut_stages(facts, survey, residences, plan, error));
    TRY(route_values(facts, plan, routes, error));
    TRY(extract_partitions(facts, survey, residences, routes, plan, error));

    for (uint32_t s = 0; s < plan->stage_count; s++)
        TRY(size_stage(facts, survey, plan, &plan->stages[s], error));

    link_streaming_stages(plan);
    return decide_overlap(plan, routes, error);
}

bp_status build_plan(const plan_facts *facts, graph_survey *survey,
                     const graph_assignment *assigned, const residence_table *residences,
                     graph_plan **plan, bp_error *error) {
    *plan = NEW_ARRAY(graph_plan, 1);
    if (!*plan)
        return NO_MEMORY(error);
    TRY(start_plan(survey->graph, facts->device_count, *plan, error));
    TRY(copy_assignment(assigned, &(*plan)->assignment, error));

    value_routes routes = {0};
    bp_status status = fill_stages(facts, survey, residences, *plan, &routes, error);
    free_routes(&routes);
    return status;
}
