#include "cutting.h"

static const char *const reason_texts[] = {
    [WHY_NEIGHBOUR] = "its values are here",
    [WHY_FIRST] = "the preferred device",
    [WHY_FASTEST] = "it is estimated to be faster than the devices listed before it",
    [WHY_FULL] = "the devices before it have no room",
    [WHY_RARELY_READ] = "rarely read weights leave faster memory to the others",
    [WHY_STATE] = "its state is here",
    [WHY_RULE] = "[placement] keeps it here",
    [WHY_STREAMED] = "streaming the weights here is faster than computing where they are",
};

typedef struct {
    const plan_facts *facts;
    const graph_survey *survey;
    const residence_table *residences;
    graph_plan *plan;
    size_t stage_capacity;
    uint32_t *streamed_by; /* by tensor: the last stage to stream it, counting from 1 */
    uint64_t slot_used;    /* by the last stage */
} cutter;

/* Counts the weights that a node would add to the last stage's slot. */
static void add_streamed_weights(cutter *cut, uint32_t node) {
    const graph_plan *plan = cut->plan;
    uint32_t device = plan->assignment.nodes[node].device;
    operand_list weights = operands_with_role(cut->survey->graph, node, BP_ROLE_WEIGHT);

    for (uint32_t i = 0; i < weights.count; i++) {
        bp_value base = weights.bases[i];
        if (cut->streamed_by[base] == plan->stage_count ||
            residence_for(cut->survey, cut->residences, base, device))
            continue;

        cut->streamed_by[base] = plan->stage_count;
        cut->slot_used += ROUND_UP(plan->tensors[base].size, cut->facts->devices[device].alignment);
    }
}

static bool join_last_stage(cutter *cut, uint32_t node) {
    const graph_assignment *assigned = &cut->plan->assignment;
    if (node == 0 || cut->facts->isolates_nodes ||
        assigned->nodes[node].device != assigned->nodes[node - 1].device)
        return false;

    add_streamed_weights(cut, node);
    if (cut->slot_used > assigned->slot_bytes)
        return false;

    cut->plan->stages[cut->plan->stage_count - 1].report.node_count++;
    return true;
}

static bp_status start_stage(cutter *cut, uint32_t node, bp_error *error) {
    graph_plan *plan = cut->plan;
    if (!RESERVE(plan->stages, cut->stage_capacity, plan->stage_count + 1))
        return NO_MEMORY(error);

    stage *part = &plan->stages[plan->stage_count++];
    part->device = plan->assignment.nodes[node].device;
    part->report.device = cut->facts->devices[part->device].name;
    part->report.first_node = node;
    part->report.node_count = 1;

    cut->slot_used = 0;
    add_streamed_weights(cut, node);
    return BP_OK;
}

static void explain_stage(const cutter *cut, stage *part) {
    const node_choice *choices = cut->plan->assignment.nodes;
    uint32_t first = part->report.first_node;
    uint32_t decisive = first;
    double seconds = 0;
    for (uint32_t node = first; node < first + part->report.node_count; node++) {
        if (choices[node].why > choices[decisive].why)
            decisive = node;
        seconds += choices[node].seconds;
    }

    const node_choice *choice = &choices[decisive];
    if (choice->why == WHY_DECLINED)
        format_into(part->reason, sizeof part->reason, "%s declined %s: %s",
                    cut->facts->devices[choice->wanted].name,
                    bp_op_name(cut->plan->nodes[decisive].op),
                    verdict_of(cut->survey, choice->wanted, decisive)->reason);
    else
        format_into(part->reason, sizeof part->reason, "%s", reason_texts[choice->why]);

    part->report.reason = part->reason;
    part->report.estimated_ns = (uint64_t)(seconds * 1e9);
}

static bp_status cut_and_explain(cutter *cut, bp_error *error) {
    graph_plan *plan = cut->plan;
    for (uint32_t node = 0; node < plan->graph.node_count; node++) {
        if (!join_last_stage(cut, node))
            TRY(start_stage(cut, node, error));
    }

    /* Only now, as a report points into its stage, and the array has stopped moving. */
    for (uint32_t s = 0; s < plan->stage_count; s++)
        explain_stage(cut, &plan->stages[s]);
    return BP_OK;
}

bp_status cut_stages(const plan_facts *facts, const graph_survey *survey,
                     const residence_table *residences, graph_plan *plan, bp_error *error) {
    cutter cut = {.facts = facts,
                  .survey = survey,
                  .residences = residences,
                  .plan = plan,
                  .streamed_by = NEW_ARRAY(uint32_t, plan->graph.tensor_count)};
    if (!cut.streamed_by)
        return NO_MEMORY(error);

    bp_status status = cut_and_explain(&cut, error);
    free(cut.streamed_by);
    return status;
}
