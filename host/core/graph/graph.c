/* Builds graphs: tensors, views and nodes. */
#include "host/core/run/session.h"

#define GRAPH_FAIL(graph, ...)                                                                     \
    ((graph)->status = FAIL(&(graph)->error, BP_INVALID, __VA_ARGS__), (bp_value)0)

/* Records a step's status, and says whether to go on. */
static bool succeeded(bp_graph *graph, bp_status status) {
    graph->status = status;
    return status == BP_OK;
}

static bp_value out_of_memory(bp_graph *graph) {
    graph->status = NO_MEMORY(&graph->error);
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

static bool can_add_from(bp_graph *graph, bp_value value) {
    if (can_add(graph) && !is_value(graph, value))
        graph->status = FAIL(&graph->error, BP_INVALID, "value %u isn't in this graph", value);
    return graph->status == BP_OK;
}

/* A tensor with no base becomes its own. */
static bp_value add_tensor(bp_graph *graph, bp_tensor tensor) {
    bp_value value = graph->contents.tensor_count;
    if (!RESERVE(graph->tensors, graph->tensor_capacity, (size_t)value + 1))
        return out_of_memory(graph);
    if (!tensor.base)
        tensor.base = value;
    graph->tensors[value] = tensor;
    graph->contents.tensors = graph->tensors;
    graph->contents.tensor_count++;
    return value;
}

bp_status bp_graph_create(bp_session *session, bp_graph **graph, bp_error *error) {
    *graph = NEW_ARRAY(bp_graph, 1);
    if (!*graph)
        return NO_MEMORY(error);
    (*graph)->session = session;
    (*graph)->contents = (bp_partition){.size = sizeof(bp_partition),
                                        .node_stride = sizeof(bp_node),
                                        .tensor_stride = sizeof(bp_tensor)};
    add_tensor(*graph, (bp_tensor){0});
    if ((*graph)->status == BP_OK)
        return BP_OK;
    bp_graph_destroy(*graph);
    *graph = NULL;
    return NO_MEMORY(error);
}

void bp_graph_destroy(bp_graph *graph) {
    if (!graph)
        return;
    if (graph->session->results_of == graph)
        graph->session->results_of = NULL;
    free(graph->nodes);
    free(graph->tensors);
    free(graph->resource_values);
    free((void *)graph->input_data);
    free(graph);
}

bp_status bp_graph_status(const bp_graph *graph, bp_error *error) {
    return graph->status == BP_OK ? BP_OK : FAIL(error, graph->status, "%s", graph->error.message);
}

bp_value bp_graph_input(bp_graph *graph, uint32_t type, bp_shape shape) {
    bp_tensor tensor;
    if (!can_add(graph) || !succeeded(graph, describe_tensor(&tensor, type, shape, &graph->error)))
        return 0;
    if (!RESERVE(graph->input_data, graph->input_capacity, graph->input_count + 1))
        return out_of_memory(graph);
    tensor.role = BP_ROLE_INPUT;
    tensor.slot = (uint32_t)graph->input_count++;
    return add_tensor(graph, tensor);
}

bp_status bp_graph_bind(bp_graph *graph, bp_value input, const void *data, uint64_t bytes,
                        bp_error *error) {
    TRY(bp_graph_status(graph, error));
    if (!is_value(graph, input) || graph->tensors[input].role != BP_ROLE_INPUT ||
        graph->tensors[input].base != input)
        return FAIL(error, BP_INVALID, "value %u isn't an input of this graph", input);
    if (!data || bytes != graph->tensors[input].size)
        return FAIL(error, BP_INVALID, "input %u takes %ju bytes, but was given %ju", input,
                    (uintmax_t)graph->tensors[input].size, (uintmax_t)(data ? bytes : 0));
    graph->input_data[graph->tensors[input].slot] = data;
    return BP_OK;
}

bp_value bp_graph_use(bp_graph *graph, bp_resource id) {
    if (!can_add(graph))
        return 0;
    if (!id || id >= graph->session->resource_count)
        return GRAPH_FAIL(graph, "weight or state %u isn't in this session", id);
    if (!RESERVE(graph->resource_values, graph->resource_capacity, (size_t)id + 1))
        return out_of_memory(graph);
    if (!graph->resource_values[id])
        graph->resource_values[id] = add_tensor(graph, graph->session->resources[id].tensor);
    return graph->resource_values[id];
}

bp_value bp_graph_output(bp_graph *graph, bp_value value) {
    if (!can_add_from(graph, value))
        return 0;
    const bp_tensor *tensor = &graph->tensors[value];
    if (tensor->base != value ||
        (tensor->role != BP_ROLE_SCRATCH && tensor->role != BP_ROLE_OUTPUT))
        value =
            bp_copy(graph, value, bp_block_values(tensor->type) == 1 ? tensor->type : BP_TYPE_F32);
    for (bp_value v = value; value && v < graph->contents.tensor_count; v++)
        if (graph->tensors[v].base == value)
            graph->tensors[v].role = BP_ROLE_OUTPUT;
    return value;
}

bp_shape bp_graph_shape(const bp_graph *graph, bp_value value) {
    return shape_of(&graph->tensors[is_value(graph, value) ? value : 0]);
}

const bp_partition *bp_graph_contents(const bp_graph *graph) {
    return &graph->contents;
}

bp_value bp_graph_add(bp_graph *graph, const bp_node *given, size_t node_size) {
    if (!can_add(graph))
        return 0;
    bp_node node = {0};
    if (node_size > sizeof node && !all_zero(given + 1, node_size - sizeof node))
        return GRAPH_FAIL(graph, "a node uses fields of a newer Backplane; upgrade it");
    memcpy(&node, given, MIN(node_size, sizeof node));
    for (int i = 0; i < OPERAND_COUNT; i++)
        if (node_operand(&node, i) && !can_add_from(graph, node_operand(&node, i)))
            return 0;
    if (node.op == BP_OP_COPY && node.output)
        node.params.type = graph->tensors[node.output].type;
    bp_tensor output;
    uint32_t index = graph->contents.node_count;
    if (!succeeded(graph, WITH_CONTEXT(validate_node(&node, graph->tensors, &output, &graph->error),
                                       &graph->error, "node %u", index)))
        return 0;
    if (!RESERVE(graph->nodes, graph->node_capacity, (size_t)index + 1))
        return out_of_memory(graph);
    graph->contents.nodes = graph->nodes;
    if (!node.output)
        node.output = add_tensor(graph, output);
    if (node.output)
        graph->nodes[graph->contents.node_count++] = node;
    return node.output;
}

bp_status describe_view(bp_tensor *view, uint64_t size, bp_shape shape, bp_shape strides,
                        uint64_t start, uint64_t offset, bp_error *error) {
    TRY(describe_tensor(view, view->type, shape, error));
    int64_t block = bp_block_values(view->type);
    uint64_t unit = (uint64_t)view->stride[3];
    /* Each term is checked against the size, so the sum can't overflow. */
    uint64_t end = start + offset + unit;
    bool inside = offset <= size, aligned = offset % unit == 0;
    for (int axis = 0; axis < BP_RANK; axis++) {
        uint64_t steps = (uint64_t)(axis == 3 ? shape.dim[axis] / block : shape.dim[axis]) - 1;
        uint64_t stride = (uint64_t)strides.dim[axis];
        if (!steps) /* It keeps the contiguous stride, so that like graphs compare equal. */
            continue;
        inside &= stride <= size / steps;
        aligned &= stride % unit == 0 && (axis < 3 || block == 1 || stride == unit);
        end += steps * stride;
        view->stride[axis] = strides.dim[axis];
    }
    if (!inside || end > size)
        return FAIL(error, BP_INVALID, "a view of shape %s reaches outside its tensor of %ju bytes",
                    format_shape(shape.dim).text, (uintmax_t)size);
    if (!aligned)
        return FAIL(error, BP_INVALID,
                    "a view of %s must start and step by whole blocks of %ju bytes, and keep "
                    "each row's blocks together",
                    bp_type_name(view->type), (uintmax_t)unit);
    view->offset = start + offset;
    view->size = 0;
    return BP_OK;
}

bp_value bp_view(bp_graph *graph, bp_value x, bp_shape shape, bp_shape strides, uint64_t offset) {
    if (!can_add_from(graph, x))
        return 0;
    const bp_tensor *from = &graph->tensors[x];
    bp_tensor view = {.type = from->type};
    if (!succeeded(graph, describe_view(&view, graph->tensors[from->base].size, shape, strides,
                                        from->offset, offset, &graph->error)))
        return 0;
    view.base = from->base;
    view.role = from->role;
    return add_tensor(graph, view);
}

/* Walks both shapes from the inside, counting in blocks. Each new axis must divide a run of old
 * axes that lie evenly in memory. */
static bool reshaped_strides(const bp_tensor *from, bp_shape shape, bp_shape *strides) {
    bp_shape old = shape_of(from);
    old.dim[3] /= bp_block_values(from->type);
    shape.dim[3] /= bp_block_values(from->type);
    int next = BP_RANK - 1;
    int64_t run = 1, stride = from->stride[3];
    for (int axis = BP_RANK - 1; axis >= 0; axis--) {
        for (; run % shape.dim[axis] && next >= 0; next--) {
            if (run == 1)
                stride = from->stride[next];
            else if (old.dim[next] > 1 && from->stride[next] != stride * run)
                return false;
            run *= old.dim[next];
        }
        strides->dim[axis] = stride;
        stride *= shape.dim[axis];
        run /= shape.dim[axis];
    }
    return true;
}

bp_value bp_reshape(bp_graph *graph, bp_value x, bp_shape shape) {
    bp_tensor wanted;
    if (!can_add_from(graph, x) ||
        !succeeded(graph, describe_tensor(&wanted, graph->tensors[x].type, shape, &graph->error)))
        return 0;
    const bp_tensor *from = &graph->tensors[x];
    bp_shape strides;
    if (bp_tensor_values(&wanted) != bp_tensor_values(from))
        return GRAPH_FAIL(graph, "cannot reshape %s to %s: the sizes differ",
                          format_shape(from->shape).text, format_shape(shape.dim).text);
    if (!reshaped_strides(from, shape, &strides))
        return GRAPH_FAIL(graph, "cannot reshape this view of %s to %s; copy it first",
                          format_shape(from->shape).text, format_shape(shape.dim).text);
    return bp_view(graph, x, shape, strides, 0);
}

bp_value bp_transpose(bp_graph *graph, bp_value x, uint32_t axis, uint32_t other_axis) {
    if (!can_add_from(graph, x))
        return 0;
    const bp_tensor *from = &graph->tensors[x];
    if (axis >= BP_RANK || other_axis >= BP_RANK)
        return GRAPH_FAIL(graph, "cannot transpose axes %u and %u: axes count from 0 to 3", axis,
                          other_axis);
    if (bp_block_values(from->type) > 1 && (axis == 3) != (other_axis == 3))
        return GRAPH_FAIL(graph, "cannot transpose the rows of %s; copy it to f32 first",
                          bp_type_name(from->type));
    bp_shape shape = shape_of(from), strides = strides_of(from);
    shape.dim[axis] = from->shape[other_axis];
    shape.dim[other_axis] = from->shape[axis];
    strides.dim[axis] = from->stride[other_axis];
    strides.dim[other_axis] = from->stride[axis];
    return bp_view(graph, x, shape, strides, 0);
}

bp_value bp_slice(bp_graph *graph, bp_value x, uint32_t axis, int64_t start, int64_t count) {
    if (!can_add_from(graph, x))
        return 0;
    const bp_tensor *from = &graph->tensors[x];
    int64_t block = axis == 3 ? bp_block_values(from->type) : 1;
    if (axis >= BP_RANK || start < 0 || count < 1 || count > from->shape[axis] - start ||
        start % block)
        return GRAPH_FAIL(graph, "cannot take %jd from %jd on axis %u of %s %s", (intmax_t)count,
                          (intmax_t)start, axis, bp_type_name(from->type),
                          format_shape(from->shape).text);
    bp_shape shape = shape_of(from);
    shape.dim[axis] = count;
    return bp_view(graph, x, shape, strides_of(from),
                   (uint64_t)(start / block * from->stride[axis]));
}
