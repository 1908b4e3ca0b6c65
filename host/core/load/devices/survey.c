#include "survey.h"

#include "host/core/graph/op_table.h"
#include "host/core/graph/type_table.h"

static void decline(bp_verdict *verdict, const char *reason) {
    verdict->supported = 0;
    format_into(verdict->reason, sizeof verdict->reason, "%s", reason);
}

/* What a plugin is too old for --------------------------------------------------------------- */

static bool uses_bytes_beyond(const void *item, size_t size, size_t known_size) {
    return known_size < size && !all_zero((const char *)item + known_size, size - known_size);
}

/* These two give null if the plugin may be shown it. */
static const char *why_hide_tensor(const bp_plugin *table, const bp_tensor *tensor) {
    if (find_type(tensor->type)->abi_minor > table->abi_minor)
        return "its plugin is too old for this node's types";
    if (uses_bytes_beyond(tensor, sizeof *tensor, table->tensor_size))
        return "its plugin is too old for the fields of this node's tensors";
    return NULL;
}

static const char *why_hide_node(const bp_plugin *table, const bp_partition *graph,
                                 const bp_node *node) {
    const op_row *op = find_op(node->op);
    if (!op || op->abi_minor > table->abi_minor)
        return "its plugin is too old for this op";
    if (uses_bytes_beyond(node, sizeof *node, table->node_size))
        return "its plugin is too old for this node's fields";

    for (int i = 0; i < OPERAND_COUNT; i++) {
        const bp_tensor *operand = &graph->tensors[node_operand(node, i)];
        const char *reason = why_hide_tensor(table, operand);
        if (!reason)
            reason = why_hide_tensor(table, &graph->tensors[operand->base]);
        if (reason)
            return reason;
    }
    return NULL;
}

static bool is_as_new_as_host(const bp_plugin *table) {
    return table->abi_minor >= BP_ABI_MINOR && table->node_size >= sizeof(bp_node) &&
           table->tensor_size >= sizeof(bp_tensor);
}

/* A graph as a plugin may see it. The arrays are null unless they had to be copied. */
typedef struct {
    bp_partition graph;
    bp_node *nodes;
    bp_tensor *tensors;
} shown_graph;

static void free_shown(shown_graph *shown) {
    free(shown->nodes);
    free(shown->tensors);
}

/* It has no op, but keeps its operands, so that the plugin still sees every use of a weight. */
static bp_node stand_in_node(const bp_node *node) {
    bp_node stand_in = {.output = node->output};
    memcpy(stand_in.input, node->input, sizeof node->input);
    return stand_in;
}

static bp_tensor stand_in_tensor(uint32_t index) {
    return (bp_tensor){.type = BP_TYPE_F32,
                       .role = BP_ROLE_INPUT,
                       .base = index,
                       .shape = {1, 1, 1, 1},
                       .stride = {sizeof(float), sizeof(float), sizeof(float), sizeof(float)},
                       .size = sizeof(float)};
}

static bp_status show_graph(const bp_plugin *table, const bp_partition *graph, shown_graph *shown,
                            bp_error *error) {
    *shown = (shown_graph){.graph = *graph};
    if (is_as_new_as_host(table))
        return BP_OK;

    shown->graph.nodes = shown->nodes = NEW_ARRAY(bp_node, graph->node_count);
    shown->graph.tensors = shown->tensors = NEW_ARRAY(bp_tensor, graph->tensor_count);
    if (!shown->nodes || !shown->tensors) {
        free_shown(shown);
        return NO_MEMORY(error);
    }

    for (uint32_t n = 0; n < graph->node_count; n++) {
        shown->nodes[n] = graph->nodes[n];
        if (why_hide_node(table, graph, &graph->nodes[n]))
            shown->nodes[n] = stand_in_node(&graph->nodes[n]);
    }
    for (uint32_t t = 0; t < graph->tensor_count; t++) {
        shown->tensors[t] = graph->tensors[t];
        if (why_hide_tensor(table, &graph->tensors[t]))
            shown->tensors[t] = stand_in_tensor(t);
    }
    return BP_OK;
}

/* Asking ------------------------------------------------------------------------------------- */

bp_status device_supports(host_device *device, const bp_partition *graph, bp_verdict *verdicts,
                          uint32_t verdict_stride, bp_error *error) {
    const bp_plugin *table = &device->plugin->table;

    shown_graph shown;
    TRY(show_graph(table, graph, &shown, error));
    bp_status status =
        DEVICE_CALL(device, table->supports, error, &shown.graph, verdicts, verdict_stride);
    free_shown(&shown);
    TRY(status);

    for (uint32_t n = 0; n < graph->node_count; n++) {
        bp_verdict *verdict = bp_verdict_at(verdicts, verdict_stride, n);
        verdict->reason[sizeof verdict->reason - 1] = 0;
        if (!verdict->supported && !*verdict->reason)
            decline(verdict, "its plugin doesn't support it");
        if (is_as_new_as_host(table))
            continue;

        const char *why_hidden = why_hide_node(table, graph, &graph->nodes[n]);
        if (why_hidden)
            decline(verdict, why_hidden);
    }
    return BP_OK;
}

bp_status device_choose_packings(host_device *device, const bp_partition *graph,
                                 bp_packing *packings, bp_error *error) {
    const bp_packing_extension *packing = device_extension(device, BP_PACKING_EXTENSION);
    if (!packing)
        return BP_OK;

    shown_graph shown;
    TRY(show_graph(&device->plugin->table, graph, &shown, error));
    DEVICE_DO(device, packing->choose, &shown.graph, packings);

    for (uint32_t t = 0; t < graph->tensor_count; t++) {
        bool is_complete = packings[t].layout && packings[t].size && packings[t].unit;
        if (!is_complete || shown.graph.tensors[t].role != BP_ROLE_WEIGHT)
            packings[t] = (bp_packing){0};
    }
    free_shown(&shown);
    return BP_OK;
}

bool device_denies(const host_device *device, uint32_t op) {
    if (!*device->deny_ops)
        return false;

    const char *name = bp_op_name(op);
    return name && list_has(device->deny_ops, name);
}

static uint64_t largest_operand(const bp_partition *graph, const bp_node *node,
                                const bp_packing *packings) {
    uint64_t largest = 0;
    for (int i = 0; i < OPERAND_COUNT; i++) {
        uint32_t base = graph->tensors[node_operand(node, i)].base;
        largest = MAX(largest, graph->tensors[base].size);
        if (packings)
            largest = MAX(largest, packings[base].size);
    }
    return largest;
}

bp_status device_survey(host_device *device, const bp_partition *graph, bp_verdict *verdicts,
                        bp_packing *packings, bp_error *error) {
    TRY(device_supports(device, graph, verdicts, sizeof *verdicts, error));
    if (packings)
        TRY(device_choose_packings(device, graph, packings, error));

    for (uint32_t n = 0; n < graph->node_count; n++) {
        if (device_denies(device, graph->nodes[n].op))
            decline(&verdicts[n], "deny_ops lists it");
        if (largest_operand(graph, &graph->nodes[n], packings) > device->max_allocation)
            decline(&verdicts[n], "a tensor is larger than one allocation may be");
    }
    return BP_OK;
}
