/* Checks a flat graph that came from outside by the rules that bp_graph_add applies as it builds.
 */
#include "graph.h"

static bp_status check_tensor(const bp_tensor *tensors, uint32_t index, bp_error *error) {
    const bp_tensor *tensor = &tensors[index];
    bp_tensor expected;
    REFUSE_UNLESS(tensor->base && tensor->base <= index &&
                      tensors[tensor->base].base == tensor->base,
                  "its base must be itself or an earlier base");
    const bp_tensor *base = &tensors[tensor->base];
    TRY(describe_tensor(&expected, base->type, shape_of(base), error));
    if (tensor != base)
        TRY(describe_view(&expected, expected.size, shape_of(tensor), strides_of(tensor), 0,
                          tensor->offset, error));
    REFUSE_UNLESS(tensor->type == base->type && tensor->role == base->role &&
                      tensor->layout == base->layout && !tensor->reserved,
                  "it must have its base's type, role and layout");
    REFUSE_UNLESS(tensor->role <= BP_ROLE_STATE &&
                      (!tensor->layout || tensor->role == BP_ROLE_WEIGHT),
                  "its role is unknown, or can't be packed");
    REFUSE_UNLESS(
        memcmp(tensor->stride, expected.stride, sizeof expected.stride) == 0 &&
            tensor->offset == expected.offset &&
            (tensor == base && tensor->layout ? tensor->size != 0 : tensor->size == expected.size),
        "its strides, offset or size don't suit its shape");
    return BP_OK;
}

static bool is_computed(const bp_tensor *tensor) {
    return tensor->role == BP_ROLE_SCRATCH || tensor->role == BP_ROLE_OUTPUT;
}

static bp_status check_node(const bp_partition *graph, bp_node node, bool *is_written,
                            bp_error *error) {
    const bp_tensor *tensors = graph->tensors;
    for (int i = 0; i < OPERAND_COUNT; i++)
        REFUSE_UNLESS(node_operand(&node, i) < graph->tensor_count, "it names no tensor");
    for (int i = 0; i < BP_MAX_INPUTS; i++)
        REFUSE_UNLESS(!node.input[i] || !is_computed(&tensors[node.input[i]]) ||
                          is_written[tensors[node.input[i]].base],
                      "input %d is read before it is written", i);
    uint32_t output = node.output;
    const bp_tensor *given = &tensors[output];
    REFUSE_UNLESS(output, "it has no output");
    node.output = is_computed(given) ? 0 : output;
    bp_tensor made = *given;
    TRY(validate_node(&node, tensors, &made, error));
    REFUSE_UNLESS(node.output || (given->base == output && !is_written[output]),
                  "its output is a view, or is written twice");
    REFUSE_UNLESS(made.type == given->type &&
                      memcmp(made.shape, given->shape, sizeof made.shape) == 0,
                  "its output has the wrong type or shape");
    is_written[output] = true;
    return BP_OK;
}

bp_status validate_partition(const bp_partition *graph, bp_error *error) {
    if (graph->node_stride != sizeof(bp_node) || graph->tensor_stride != sizeof(bp_tensor))
        return FAIL(error, BP_UNSUPPORTED, "its nodes or tensors are of another version");
    REFUSE_UNLESS(graph->node_count && graph->tensor_count &&
                      all_zero(graph->tensors, sizeof(bp_tensor)),
                  "a graph needs a node, and zeros as its first tensor");
    for (uint32_t t = 1; t < graph->tensor_count; t++)
        TRY(WITH_CONTEXT(check_tensor(graph->tensors, t, error), error, "tensor %u", t));
    bool *is_written = NEW_ARRAY(bool, graph->tensor_count);
    bp_status status = is_written ? BP_OK : NO_MEMORY(error);
    for (uint32_t n = 0; status == BP_OK && n < graph->node_count; n++)
        status = WITH_CONTEXT(check_node(graph, graph->nodes[n], is_written, error), error,
                              "node %u", n);
    for (uint32_t t = 1; status == BP_OK && t < graph->tensor_count; t++)
        if (is_computed(&graph->tensors[t]) && !is_written[graph->tensors[t].base])
            status = FAIL(error, BP_INVALID, "no node writes tensor %u", t);
    free(is_written);
    return status;
}
