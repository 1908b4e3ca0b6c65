/* Builds a graph from inputs, weights, state and nodes. */
#include "graph.h"

/* Returns the value that stands for a failure. */
static bp_value record_failure(bp_graph *graph, bp_status status) {
    graph->status = status;
    return 0;
}

static bool can_add(bp_graph *graph) {
    if (graph->status == BP_OK && graph->sealed)
        graph->status = FAIL(&graph->error, BP_INVALID,
                             "a graph can't be added to once it has been placed or run");
    return graph->status == BP_OK;
}

static bool is_value(const bp_graph *graph, bp_value value) {
    return value && value < graph->contents.tensor_count;
}

const bp_tensor *graph_operand(bp_graph *graph, bp_value value) {
    if (!can_add(graph))
        return NULL;

    if (!is_value(graph, value)) {
        graph->status = FAIL(&graph->error, BP_INVALID, "value %u isn't in this graph", value);
        return NULL;
    }
    return &graph->tensors[value];
}

bp_value graph_add_tensor(bp_graph *graph, bp_tensor tensor) {
    bp_value value = graph->contents.tensor_count;
    if (!RESERVE(graph->tensors, graph->tensor_capacity, (size_t)value + 1))
        return record_failure(graph, NO_MEMORY(&graph->error));

    if (!tensor.base)
        tensor.base = value;
    graph->tensors[value] = tensor;
    graph->contents.tensors = graph->tensors;
    graph->contents.tensor_count++;
    return value;
}

bp_status graph_init(bp_graph *graph, bp_error *error) {
    *graph = (bp_graph){.contents = {.size = sizeof(bp_partition),
                                     .node_stride = sizeof(bp_node),
                                     .tensor_stride = sizeof(bp_tensor)}};

    /* Tensor 0 is a placeholder, so that 0 can mean "absent". */
    graph_add_tensor(graph, (bp_tensor){0});
    return bp_graph_status(graph, error);
}

void graph_free(bp_graph *graph) {
    free(graph->nodes);
    free(graph->tensors);
    free(graph->resource_values);
    free((void *)graph->input_data);
}

bp_status graph_seal(bp_graph *graph, bp_error *error) {
    TRY(bp_graph_status(graph, error));
    if (!graph->contents.node_count)
        return FAIL(error, BP_INVALID, "the graph has no nodes");
    if (graph->sealed)
        return BP_OK;

    uint64_t hash = hash_bytes(0, graph->nodes, graph->contents.node_count * sizeof(bp_node));
    graph->hash =
        hash_bytes(hash, graph->tensors, graph->contents.tensor_count * sizeof(bp_tensor));
    graph->sealed = true;
    return BP_OK;
}

bp_status bp_graph_status(const bp_graph *graph, bp_error *error) {
    if (graph->status != BP_OK)
        return FAIL(error, graph->status, "%s", graph->error.message);
    return BP_OK;
}

bp_shape bp_graph_shape(const bp_graph *graph, bp_value value) {
    if (!is_value(graph, value))
        return (bp_shape){{0}};
    return shape_of(&graph->tensors[value]);
}

const bp_partition *bp_graph_contents(const bp_graph *graph) {
    return &graph->contents;
}

/* Inputs, weights and state ------------------------------------------------------------------ */

bp_value bp_graph_input(bp_graph *graph, uint32_t type, bp_shape shape) {
    if (!can_add(graph))
        return 0;

    bp_tensor input;
    graph->status = describe_tensor(&input, type, shape, &graph->error);
    if (graph->status != BP_OK)
        return 0;
    if (!RESERVE(graph->input_data, graph->input_capacity, graph->input_count + 1))
        return record_failure(graph, NO_MEMORY(&graph->error));

    input.role = BP_ROLE_INPUT;
    input.slot = (uint32_t)graph->input_count++;
    return graph_add_tensor(graph, input);
}

bp_status bp_graph_bind(bp_graph *graph, bp_value input, const void *data, uint64_t bytes,
                        bp_error *error) {
    TRY(bp_graph_status(graph, error));

    const bp_tensor *tensor = is_value(graph, input) ? &graph->tensors[input] : NULL;
    if (!tensor || tensor->role != BP_ROLE_INPUT || tensor->base != input)
        return FAIL(error, BP_INVALID, "value %u isn't an input of this graph", input);

    uint64_t given = data ? bytes : 0;
    if (given != tensor->size)
        return FAIL(error, BP_INVALID, "input %u takes %ju bytes, but was given %ju", input,
                    (uintmax_t)tensor->size, (uintmax_t)given);

    graph->input_data[tensor->slot] = data;
    return BP_OK;
}

bp_value graph_use_resource(bp_graph *graph, bp_resource id, const bp_tensor *description) {
    if (!can_add(graph))
        return 0;
    if (!description)
        return record_failure(
            graph, FAIL(&graph->error, BP_INVALID, "weight or state %u isn't in this session", id));
    if (!RESERVE(graph->resource_values, graph->resource_capacity, (size_t)id + 1))
        return record_failure(graph, NO_MEMORY(&graph->error));

    if (!graph->resource_values[id])
        graph->resource_values[id] = graph_add_tensor(graph, *description);
    return graph->resource_values[id];
}

/* Nodes -------------------------------------------------------------------------------------- */

/* Copies a caller's node, which may be of another version, and checks that its operands exist. */
static bp_status read_node(bp_graph *graph, const bp_node *given, size_t size, bp_node *node) {
    if (size > sizeof *node && !all_zero(given + 1, size - sizeof *node))
        return FAIL(&graph->error, BP_INVALID,
                    "a node uses fields of a newer Backplane; upgrade it");
    memcpy(node, given, MIN(size, sizeof *node));

    for (int i = 0; i < OPERAND_COUNT; i++)
        if (node_operand(node, i) && !graph_operand(graph, node_operand(node, i)))
            return graph->status;

    if (node->op == BP_OP_COPY && node->output)
        node->params.type = graph->tensors[node->output].type;
    return BP_OK;
}

/* Without `given_output`, a new output is as the op's row says. */
static bp_value add_node(bp_graph *graph, const bp_node *given, size_t size,
                         const bp_tensor *given_output) {
    bp_node node = {0};
    graph->status = read_node(graph, given, size, &node);
    if (graph->status != BP_OK)
        return 0;

    uint32_t index = graph->contents.node_count;
    bp_tensor output;
    graph->status = validate_node(&node, graph->tensors, &output, &graph->error);
    if (graph->status != BP_OK) {
        prefix_error(&graph->error, "node %u", index);
        return 0;
    }
    if (given_output && (node.output || !find_op(node.op)->has_given_output))
        return record_failure(graph, FAIL(&graph->error, BP_INVALID,
                                          "node %u: bp_vendor_op takes a vendor's op, with an "
                                          "output of 0; use bp_graph_add for any other",
                                          index));

    if (!RESERVE(graph->nodes, graph->node_capacity, (size_t)index + 1))
        return record_failure(graph, NO_MEMORY(&graph->error));
    graph->contents.nodes = graph->nodes;

    if (!node.output)
        node.output = graph_add_tensor(graph, given_output ? *given_output : output);
    if (node.output)
        graph->nodes[graph->contents.node_count++] = node;
    return node.output;
}

bp_value bp_graph_add(bp_graph *graph, const bp_node *node, size_t node_size) {
    if (!can_add(graph))
        return 0;
    return add_node(graph, node, node_size, NULL);
}

bp_value bp_vendor_op(bp_graph *graph, const bp_node *node, size_t node_size, uint32_t type,
                      bp_shape shape) {
    if (!can_add(graph))
        return 0;

    bp_tensor output;
    graph->status = describe_tensor(&output, type, shape, &graph->error);
    if (graph->status != BP_OK)
        return 0;
    return add_node(graph, node, node_size, &output);
}
