#include "survey.h"

/* Walks backwards, keeping the sum of the computed values that some later node reads. */
static bp_status count_crossings(const bp_graph *graph, uint64_t *crossings, bp_error *error) {
    bool *is_read_later = NEW_ARRAY(bool, graph->contents.tensor_count);
    if (!is_read_later)
        return NO_MEMORY(error);

    uint64_t live_bytes = 0;
    for (uint32_t n = graph->contents.node_count; n--;) {
        const bp_node *node = &graph->nodes[n];
        if (is_read_later[node->output])
            live_bytes -= graph->tensors[node->output].size;

        for (int i = 0; i < BP_MAX_INPUTS; i++) {
            bp_value base = graph->tensors[node->input[i]].base;
            const bp_tensor *tensor = &graph->tensors[base];
            bool is_computed = base && !is_resource(tensor) && tensor->role != BP_ROLE_INPUT;
            if (is_computed && !is_read_later[base]) {
                is_read_later[base] = true;
                live_bytes += tensor->size;
            }
        }
        crossings[n] = live_bytes;
    }

    free(is_read_later);
    return BP_OK;
}

bp_status survey_graph(const bp_graph *graph, const device_facts *devices, uint32_t device_count,
                       device_set open, graph_survey *survey, bp_error *error) {
    size_t nodes = graph->contents.node_count;
    size_t tensors = graph->contents.tensor_count;
    *survey = (graph_survey){.graph = graph,
                             .device_count = device_count,
                             .verdicts = NEW_ARRAY(bp_verdict, device_count * nodes),
                             .packings = NEW_ARRAY(bp_packing, device_count * tensors),
                             .crossings = NEW_ARRAY(uint64_t, nodes)};
    if (!survey->verdicts || !survey->packings || !survey->crossings)
        return NO_MEMORY(error);

    for (uint32_t d = 0; d < device_count; d++) {
        if (set_has(open, d))
            TRY(device_survey(devices[d].asked, &graph->contents, verdict_of(survey, d, 0),
                              packing_of(survey, d, 0), error));
    }
    return count_crossings(graph, survey->crossings, error);
}

void free_survey(graph_survey *survey) {
    free(survey->verdicts);
    free(survey->packings);
    free(survey->crossings);
}

static bool declines_any(const bp_verdict *verdicts, uint32_t count) {
    for (uint32_t n = 0; n < count; n++) {
        if (!verdicts[n].supported)
            return true;
    }
    return false;
}

void note_refusal(graph_survey *survey, const device_facts *devices, uint32_t device,
                  uint32_t first_node, const bp_partition *partition, const bp_error *failure) {
    bp_verdict *verdicts = verdict_of(survey, device, first_node);
    uint32_t count = partition->node_count;

    /* Having tried, the plugin may know which of the nodes it can't run. */
    bp_error ignored;
    memset(verdicts, 0, count * sizeof *verdicts);
    bp_status status = device_survey(devices[device].asked, partition, verdicts, NULL, &ignored);
    if (status == BP_OK && declines_any(verdicts, count))
        return;

    /* Otherwise all of them go elsewhere. A verdict doesn't repeat the device's name. */
    const char *reason = failure->message + strlen(devices[device].name) + strlen(": ");
    for (uint32_t n = 0; n < count; n++) {
        verdicts[n].supported = 0;
        format_into(verdicts[n].reason, sizeof verdicts[n].reason, "%s", reason);
    }
}

device_set devices_accepting(const graph_survey *survey, uint32_t node) {
    device_set accepting = 0;
    for (uint32_t d = 0; d < survey->device_count; d++) {
        if (verdict_of(survey, d, node)->supported)
            accepting |= device_bit(d);
    }
    return accepting;
}

uint32_t residence_for(const graph_survey *survey, const residence_table *table, bp_value base,
                       uint32_t device) {
    bp_resource resource = survey->graph->tensors[base].slot;
    return find_residence(table, resource, device, packing_of(survey, device, base)->layout);
}

static bool lists_base(const operand_list *list, bp_value base) {
    for (uint32_t i = 0; i < list->count; i++) {
        if (list->bases[i] == base)
            return true;
    }
    return false;
}

operand_list operands_with_role(const bp_graph *graph, uint32_t node, uint32_t role) {
    operand_list list = {.count = 0};
    for (int i = 0; i < OPERAND_COUNT; i++) {
        bp_value base = graph->tensors[node_operand(&graph->nodes[node], i)].base;
        if (graph->tensors[base].role == role && !lists_base(&list, base))
            list.bases[list.count++] = base;
    }
    return list;
}
