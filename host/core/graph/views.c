/* Views: other shapes over a tensor's bytes, which cost nothing at run time. */
#include "graph.h"

bp_value bp_view(bp_graph *graph, bp_value x, bp_shape shape, bp_shape strides, uint64_t offset) {
    const bp_tensor *from = graph_operand(graph, x);
    if (!from)
        return 0;

    bp_tensor view;
    uint64_t base_size = graph->tensors[from->base].size;
    graph->status = describe_view(&view, from, base_size, shape, strides, offset, &graph->error);
    if (graph->status != BP_OK)
        return 0;
    return graph_add_tensor(graph, view);
}

/* Walks both shapes from the inside out, counting in blocks. Each new axis must divide a run of old
 * axes that lie evenly in memory. False if there is no such run. */
static bool find_strides(const bp_tensor *from, bp_shape new_shape, bp_shape *strides) {
    bp_shape old_shape = shape_of(from);
    old_shape.dim[ROW_AXIS] /= type_block(from->type).values;
    new_shape.dim[ROW_AXIS] /= type_block(from->type).values;

    int old_axis = ROW_AXIS;
    int64_t run = 1; /* steps of `stride` that no new axis has taken yet */
    int64_t stride = from->stride[ROW_AXIS];
    for (int axis = ROW_AXIS; axis >= 0; axis--) {
        for (; run % new_shape.dim[axis] && old_axis >= 0; old_axis--) {
            if (run == 1)
                stride = from->stride[old_axis];
            else if (old_shape.dim[old_axis] > 1 && from->stride[old_axis] != stride * run)
                return false;
            run *= old_shape.dim[old_axis];
        }

        strides->dim[axis] = stride;
        stride *= new_shape.dim[axis];
        run /= new_shape.dim[axis];
    }
    return true;
}

static bp_status plan_reshape(const bp_tensor *from, bp_shape shape, bp_shape *strides,
                              bp_error *error) {
    bp_tensor wanted;
    TRY(describe_tensor(&wanted, from->type, shape, error));

    if (bp_tensor_values(&wanted) != bp_tensor_values(from))
        return FAIL(error, BP_INVALID, "cannot reshape %s to %s: the sizes differ",
                    format_shape(from->shape).text, format_shape(shape.dim).text);
    if (!find_strides(from, shape, strides))
        return FAIL(error, BP_INVALID, "cannot reshape this view of %s to %s; copy it first",
                    format_shape(from->shape).text, format_shape(shape.dim).text);
    return BP_OK;
}

bp_value bp_reshape(bp_graph *graph, bp_value x, bp_shape shape) {
    const bp_tensor *from = graph_operand(graph, x);
    if (!from)
        return 0;

    bp_shape strides;
    graph->status = plan_reshape(from, shape, &strides, &graph->error);
    if (graph->status != BP_OK)
        return 0;
    return bp_view(graph, x, shape, strides, 0);
}

static bp_status check_transpose(const bp_tensor *from, uint32_t axis, uint32_t other_axis,
                                 bp_error *error) {
    if (axis >= BP_RANK || other_axis >= BP_RANK)
        return FAIL(error, BP_INVALID, "cannot transpose axes %u and %u: axes count from 0 to 3",
                    axis, other_axis);

    bool moves_rows = (axis == ROW_AXIS) != (other_axis == ROW_AXIS);
    if (moves_rows && type_block(from->type).values > 1)
        return FAIL(error, BP_INVALID, "cannot transpose the rows of %s; copy it to f32 first",
                    type_label(from->type).text);
    return BP_OK;
}

bp_value bp_transpose(bp_graph *graph, bp_value x, uint32_t axis, uint32_t other_axis) {
    const bp_tensor *from = graph_operand(graph, x);
    if (!from)
        return 0;
    graph->status = check_transpose(from, axis, other_axis, &graph->error);
    if (graph->status != BP_OK)
        return 0;

    bp_shape shape = shape_of(from), strides = strides_of(from);
    shape.dim[axis] = from->shape[other_axis];
    shape.dim[other_axis] = from->shape[axis];
    strides.dim[axis] = from->stride[other_axis];
    strides.dim[other_axis] = from->stride[axis];
    return bp_view(graph, x, shape, strides, 0);
}

bp_value bp_slice(bp_graph *graph, bp_value x, uint32_t axis, int64_t start, int64_t count) {
    const bp_tensor *from = graph_operand(graph, x);
    if (!from)
        return 0;

    int64_t values_per_step = axis == ROW_AXIS ? type_block(from->type).values : 1;
    if (axis >= BP_RANK || start < 0 || count < 1 || count > from->shape[axis] - start ||
        start % values_per_step) {
        graph->status =
            FAIL(&graph->error, BP_INVALID, "cannot take %jd from %jd on axis %u of %s %s",
                 (intmax_t)count, (intmax_t)start, axis, type_label(from->type).text,
                 format_shape(from->shape).text);
        return 0;
    }

    bp_shape shape = shape_of(from);
    shape.dim[axis] = count;
    int64_t offset = start / values_per_step * from->stride[axis];
    return bp_view(graph, x, shape, strides_of(from), (uint64_t)offset);
}
