#include "validate.h"

#include "op_table.h"
#include "support/util.h"
#include "tensor.h"
#include "type_table.h"

/* Nodes -------------------------------------------------------------------------------------- */

static bool accepts_type(input_kind kind, uint32_t type) {
    switch (kind) {
    case F32_VALUES:
    case F32_ROWS: return type == BP_TYPE_F32;
    case I32_ROWS: return type == BP_TYPE_I32;
    case WEIGHT_ROWS: return type != BP_TYPE_I32;
    default: return true;
    }
}

static int count_required_inputs(const op_row *op) {
    int count = 0;
    while (count < BP_MAX_INPUTS && op->inputs[count] != NO_INPUT)
        count++;
    return count - op->optional_inputs;
}

static bp_status check_inputs(const op_row *op, const node_check *node, bp_error *error) {
    int required = count_required_inputs(op);

    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        const bp_tensor *input = node->inputs[i];
        if (!input && i < required)
            return FAIL(error, BP_INVALID, "input %d is missing", i);
        if (!input)
            continue;

        input_kind kind = op->inputs[i];
        if (kind == NO_INPUT)
            return FAIL(error, BP_INVALID, "it takes no input %d", i);
        if (!accepts_type(kind, input->type))
            return FAIL(error, BP_INVALID, "input %d can't be %s", i, type_label(input->type).text);

        bool takes_any_strides = kind == F32_VALUES || kind == ANY_VALUES;
        if (!takes_any_strides && !has_contiguous_rows(input))
            return FAIL(error, BP_INVALID, "the rows of input %d must be contiguous; copy it first",
                        i);
    }
    return BP_OK;
}

static bp_status check_params(const op_row *op, const bp_node *node, bp_error *error) {
    uint32_t lowest_precision = op->takes_precision ? BP_PRECISION_Q8 : BP_PRECISION_F32;
    if (node->precision > lowest_precision)
        return FAIL(error, BP_INVALID, "it takes no precision %u", node->precision);

    const char *unused = (const char *)&node->params + op->params_size;
    if (node->reserved || !all_zero(unused, sizeof node->params - op->params_size))
        return FAIL(error, BP_INVALID, "parameters that it doesn't use must be zero");
    return BP_OK;
}

/* Whether two elements might share bytes. It passes any transposed slice of a contiguous tensor. */
static bool may_overlap_itself(const bp_tensor *view) {
    bp_block block = type_block(view->type);
    bp_shape blocks = shape_of(view);
    blocks.dim[ROW_AXIS] /= block.values;

    /* One step along each axis must clear all that the axes with smaller strides span. */
    for (int axis = 0; axis < BP_RANK; axis++) {
        int64_t inner_span = block.bytes;
        for (int other = 0; other < BP_RANK; other++)
            if (other != axis && view->stride[other] <= view->stride[axis])
                inner_span += (blocks.dim[other] - 1) * view->stride[other];

        if (blocks.dim[axis] > 1 && view->stride[axis] < inner_span)
            return true;
    }
    return false;
}

static bp_status check_target(const op_row *op, const node_check *node, bp_error *error) {
    if (!op->may_write_state)
        return FAIL(error, BP_INVALID, "it makes its own output");
    if (node->target->role != BP_ROLE_STATE)
        return FAIL(error, BP_INVALID, "only state can be written in place");
    if (may_overlap_itself(node->target))
        return FAIL(error, BP_INVALID, "the target's elements overlap each other");

    for (int i = 0; i < BP_MAX_INPUTS; i++)
        if (node->inputs[i] && node->inputs[i]->base == node->target->base)
            return FAIL(error, BP_INVALID, "input %d shares the target's memory; copy it first", i);
    return BP_OK;
}

static bp_status apply_row(const op_row *op, const bp_node *node, const bp_tensor *tensors,
                           bp_tensor *output, bp_error *error) {
    node_check check = {.params = &node->params, .type = BP_TYPE_F32};
    memcpy(check.shape, tensors[node->input[0]].shape, sizeof check.shape);
    for (int i = 0; i < BP_MAX_INPUTS; i++)
        check.inputs[i] = node->input[i] ? &tensors[node->input[i]] : NULL;
    check.target = node->output ? &tensors[node->output] : NULL;

    TRY(check_inputs(op, &check, error));
    TRY(check_params(op, node, error));
    if (check.target)
        TRY(check_target(op, &check, error));
    if (op->check)
        TRY(op->check(&check, error));

    if (check.target)
        return BP_OK;
    bp_shape shape = bp_shape4(check.shape[0], check.shape[1], check.shape[2], check.shape[3]);
    return describe_tensor(output, check.type, shape, error);
}

/* Starts the message with the call, as in "matmul(f32 [2, 3], f32 [5, 4])". */
static void prefix_call(const op_row *op, const bp_node *node, const bp_tensor *tensors,
                        bp_error *error) {
    char arguments[400] = "";
    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        if (!node->input[i])
            continue;

        const bp_tensor *input = &tensors[node->input[i]];
        size_t used = strlen(arguments);
        format_into(arguments + used, sizeof arguments - used, "%s%s %s", used ? ", " : "",
                    type_label(input->type).text, format_shape(input->shape).text);
    }
    prefix_error(error, "%s(%s)", op->name, arguments);
}

bp_status validate_node(const bp_node *node, const bp_tensor *tensors, bp_tensor *output,
                        bp_error *error) {
    const op_row *op = find_op(node->op);
    if (!op)
        return FAIL(error, BP_UNSUPPORTED, "op number %u is unknown", node->op);

    bp_status status = apply_row(op, node, tensors, output, error);
    if (status != BP_OK)
        prefix_call(op, node, tensors, error);
    return status;
}

/* Flat graphs from outside ------------------------------------------------------------------- */

static bp_status check_tensor(const bp_tensor *tensors, uint32_t index, bp_error *error) {
    const bp_tensor *tensor = &tensors[index];
    if (!tensor->base || tensor->base > index || tensors[tensor->base].base != tensor->base)
        return FAIL(error, BP_INVALID, "its base must be itself or an earlier base");

    const bp_tensor *base = &tensors[tensor->base];
    bp_tensor whole;
    TRY(describe_tensor(&whole, base->type, shape_of(base), error));
    bp_tensor expected = whole;
    if (tensor != base)
        TRY(describe_view(&expected, &whole, whole.size, shape_of(tensor), strides_of(tensor),
                          tensor->offset, error));

    if (tensor->type != base->type || tensor->role != base->role ||
        tensor->layout != base->layout || tensor->reserved)
        return FAIL(error, BP_INVALID, "it must have its base's type, role and layout");
    if (tensor->role > BP_ROLE_STATE || (tensor->layout && tensor->role != BP_ROLE_WEIGHT))
        return FAIL(error, BP_INVALID, "its role is unknown, or can't be packed");

    /* Only its device knows how large a packed weight is. */
    if (tensor == base && tensor->layout && tensor->size)
        expected.size = tensor->size;
    if (memcmp(tensor->stride, expected.stride, sizeof expected.stride) != 0 ||
        tensor->offset != expected.offset || tensor->size != expected.size)
        return FAIL(error, BP_INVALID, "its strides, offset or size don't suit its shape");
    return BP_OK;
}

static bool is_computed(const bp_tensor *tensor) {
    return tensor->role == BP_ROLE_SCRATCH || tensor->role == BP_ROLE_OUTPUT;
}

/* Checks a node whose output is a tensor of its own, rather than a view of state. */
static bp_status check_new_output(bp_node node, const bp_tensor *tensors, const bool *is_written,
                                  bp_error *error) {
    uint32_t index = node.output;
    const bp_tensor *given = &tensors[index];

    bp_tensor made;
    node.output = 0;
    TRY(validate_node(&node, tensors, &made, error));

    if (given->base != index || is_written[index])
        return FAIL(error, BP_INVALID, "its output is a view, or is written twice");
    if (find_op(node.op)->has_given_output)
        return BP_OK;
    if (made.type != given->type || memcmp(made.shape, given->shape, sizeof made.shape) != 0)
        return FAIL(error, BP_INVALID, "its output has the wrong type or shape");
    return BP_OK;
}

static bp_status check_node(const bp_partition *graph, const bp_node *node, const bool *is_written,
                            bp_error *error) {
    for (int i = 0; i < OPERAND_COUNT; i++)
        if (node_operand(node, i) >= graph->tensor_count)
            return FAIL(error, BP_INVALID, "it names no tensor");

    for (int i = 0; i < BP_MAX_INPUTS; i++) {
        const bp_tensor *input = &graph->tensors[node->input[i]];
        if (node->input[i] && is_computed(input) && !is_written[input->base])
            return FAIL(error, BP_INVALID, "input %d is read before it is written", i);
    }

    if (!node->output)
        return FAIL(error, BP_INVALID, "it has no output");
    if (is_computed(&graph->tensors[node->output]))
        return check_new_output(*node, graph->tensors, is_written, error);

    bp_tensor unused;
    return validate_node(node, graph->tensors, &unused, error);
}

static bp_status check_nodes(const bp_partition *graph, bool *is_written, bp_error *error) {
    for (uint32_t n = 0; n < graph->node_count; n++) {
        bp_status status = check_node(graph, &graph->nodes[n], is_written, error);
        if (status != BP_OK) {
            prefix_error(error, "node %u", n);
            return status;
        }
        is_written[graph->nodes[n].output] = true;
    }

    for (uint32_t t = 1; t < graph->tensor_count; t++)
        if (is_computed(&graph->tensors[t]) && !is_written[graph->tensors[t].base])
            return FAIL(error, BP_INVALID, "no node writes tensor %u", t);
    return BP_OK;
}

bp_status validate_partition(const bp_partition *graph, bp_error *error) {
    if (graph->node_stride != sizeof(bp_node) || graph->tensor_stride != sizeof(bp_tensor))
        return FAIL(error, BP_UNSUPPORTED, "its nodes or tensors are of another version");
    if (!graph->node_count || !graph->tensor_count || !all_zero(graph->tensors, sizeof(bp_tensor)))
        return FAIL(error, BP_INVALID, "a graph needs a node, and zeros as its first tensor");

    for (uint32_t t = 1; t < graph->tensor_count; t++) {
        bp_status status = check_tensor(graph->tensors, t, error);
        if (status != BP_OK) {
            prefix_error(error, "tensor %u", t);
            return status;
        }
    }

    bool *is_written = NEW_ARRAY(bool, graph->tensor_count);
    if (!is_written)
        return NO_MEMORY(error);
    bp_status status = check_nodes(graph, is_written, error);
    free(is_written);
    return status;
}
