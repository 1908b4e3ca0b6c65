/* Halves a node until each slice fits the device: its cap on one binding, and the kernels' 32-bit
 * strides and counts. */
#include "lowering.h"

#define MOST_COUNTED_VALUES (1 << 30)

static uint32_t *operand_of(bp_node *node, int operand_index) {
    return operand_index == OUTPUT_OPERAND ? &node->output : &node->input[operand_index];
}

/* Whether a kernel numbers all of this operand's values with one int. */
static bool is_counted(const node_slice *slice, int operand_index) {
    if (slice->node.op == BP_OP_SET_ROWS)
        return operand_index == 0;

    bool has_counted_input = is_product(slice->row) && operand_index == 0;
    return operand_index == OUTPUT_OPERAND || has_counted_input;
}

static bool fits(const lowering *work, const bp_tensor *tensor, bool is_counted) {
    for (int axis = 0; axis < BP_RANK; axis++)
        if (tensor->shape[axis] > 1 && tensor->stride[axis] > UINT32_MAX)
            return false;
    if (is_counted && bp_tensor_values(tensor) > MOST_COUNTED_VALUES)
        return false;
    return tensor->offset % GPU_ALIGNMENT + tensor_span(tensor) <= work->backend->most_span;
}

static int widest_axis(const bp_tensor *tensor) {
    int widest = 3;
    int64_t most = (tensor->shape[3] / bp_block_values(tensor->type) - 1) * tensor->stride[3];

    for (int axis = 2; axis >= 0; axis--) {
        /* By the whole extent, or two long rows would lose to their own length. */
        int64_t reach = tensor->shape[axis] * tensor->stride[axis];
        if (tensor->shape[axis] > 1 && reach > most) {
            widest = axis;
            most = reach;
        }
    }
    return widest;
}

/* A way to halve the operand along its widest axis, or null. */
static const cut *find_cut(const gpu_op *row, int operand_index, const bp_tensor *tensor) {
    int axis = widest_axis(tensor);
    if (tensor->shape[axis] <= 1)
        return NULL;

    for (int i = 0; i < MOST_CUTS; i++)
        if (row->cuts->ways[i].axes[operand_index] == AXIS(axis))
            return &row->cuts->ways[i];
    return NULL;
}

/* The pieces that a cut can tell apart. Operands may differ by a whole factor, as query heads do
 * from cache heads, and then the smallest decides. */
static int64_t count_pieces(const lowering *work, bp_node *node, const cut *way) {
    int64_t pieces = INT64_MAX;
    for (int i = 0; i <= OUTPUT_OPERAND; i++) {
        if (!way->axes[i])
            continue;
        int64_t size = tensor_of(work, *operand_of(node, i))->shape[way->axes[i] - 1];
        if (size > 1)
            pieces = MIN(pieces, size);
    }
    return pieces;
}

/* Replaces the slice's operands by views of `count` of their pieces, from `start` on. */
static bp_status narrow(lowering *work, node_slice *slice, const cut *way, int64_t start,
                        int64_t count) {
    int64_t pieces = count_pieces(work, &slice->node, way);

    for (int i = 0; i <= OUTPUT_OPERAND; i++) {
        uint32_t *operand_tensor = operand_of(&slice->node, i);
        bp_tensor view = *tensor_of(work, *operand_tensor);
        int axis = way->axes[i] - 1;
        if (axis < 0 || view.shape[axis] <= 1)
            continue;

        int64_t piece_size = view.shape[axis] / pieces;
        view.offset += (uint64_t)(piece_size * start * view.stride[axis]);
        view.shape[axis] = piece_size * count;
        TRY(add_tensor(work, view, operand_tensor));
    }

    if (way->by_id)
        slice->first_id += (uint32_t)start;
    return BP_OK;
}

// NOLINTNEXTLINE(misc-no-recursion): each level halves an axis
static bp_status add_halves(lowering *work, node_slice whole, const cut *way) {
    int64_t pieces = count_pieces(work, &whole.node, way);

    node_slice first = whole;
    TRY(narrow(work, &first, way, 0, pieces / 2));
    TRY(add_slices(work, first));

    node_slice second = whole;
    TRY(narrow(work, &second, way, pieces / 2, pieces - pieces / 2));
    return add_slices(work, second);
}

// NOLINTNEXTLINE(misc-no-recursion)
bp_status add_slices(lowering *work, node_slice whole) {
    for (int i = 0; i <= OUTPUT_OPERAND; i++) {
        uint32_t index = *operand_of(&whole.node, i);
        const bp_tensor *tensor = tensor_of(work, index);
        if (!index || fits(work, tensor, is_counted(&whole, i)))
            continue;

        const cut *way = find_cut(whole.row, i, tensor);
        if (!way)
            return FAIL(
                work->error, BP_UNSUPPORTED,
                "a tensor of %s is too large for one kernel, and this op can't be cut there",
                format_size(tensor_span(tensor)).text);
        return add_halves(work, whole, way);
    }

    if (!RESERVE(work->slices, work->slice_capacity, work->slice_count + 1))
        return NO_MEMORY(work->error);
    work->slices[work->slice_count++] = whole;
    return BP_OK;
}
