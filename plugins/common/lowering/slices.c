/* Halves a node until each slice fits the device: its cap on one binding, and the kernels' 32-bit
 * strides and counts. */
#include "plugins/common/lowering/lowering.h"

#define OUTPUT BP_MAX_INPUTS
#define MOST_VALUES (1 << 30)

/* By operand, and then the output: 1 + the axis along which it is halved, or 0 to keep it whole. An
 * axis of size 1 is kept too, as it broadcasts. */
typedef struct {
    uint8_t axes[BP_MAX_INPUTS + 1];
    bool by_id; /* the slices of a table, each of which serves some ids */
} cut;

#define MOST_CUTS 4
#define AXIS(axis) ((axis) + 1)
#define ALONG(axis) ((cut){.axes = {AXIS(axis), AXIS(axis), [OUTPUT] = AXIS(axis)}})
#define ROWS_ALONG(axis) ((cut){.axes = {AXIS(axis), [OUTPUT] = AXIS(axis)}})
#define WITH_IDS(axis) ((cut){.axes = {AXIS(axis), AXIS((axis) + 1), [OUTPUT] = AXIS(axis)}})

typedef struct {
    cut ways[MOST_CUTS];
} cuts;

static cuts cuts_of(const bp_node *node) {
    const cut weight_rows = {.axes = {[1] = AXIS(2), [OUTPUT] = AXIS(3)}};
    switch (node->op) {
    case BP_OP_MATMUL: return (cuts){{ALONG(0), ALONG(1), ROWS_ALONG(2), weight_rows}};
    case BP_OP_MATMUL_INDEXED:
        return (cuts){{{.axes = {AXIS(1), 0, AXIS(2), [OUTPUT] = AXIS(1)}},
                       {.axes = {[1] = AXIS(1)}, .by_id = true},
                       weight_rows}};
    case BP_OP_ATTENTION:
        return (cuts){
            {{.axes = {AXIS(2), AXIS(1), AXIS(1), 0, AXIS(1), AXIS(3), [OUTPUT] = AXIS(2)}}}};
    case BP_OP_ROPE:
        return (cuts){{{.axes = {AXIS(1), AXIS(3), [OUTPUT] = AXIS(1)}}, ROWS_ALONG(2)}};
    case BP_OP_GET_ROWS:
        return (cuts){{WITH_IDS(0),
                       WITH_IDS(1),
                       {.axes = {[1] = AXIS(3), [OUTPUT] = AXIS(2)}},
                       {.axes = {AXIS(2)}, .by_id = true}}};
    case BP_OP_SET_ROWS:
        return (cuts){{WITH_IDS(0),
                       WITH_IDS(1),
                       {.axes = {AXIS(2), AXIS(3)}},
                       {.axes = {[OUTPUT] = AXIS(2)}, .by_id = true}}};
    case BP_OP_WEIGHTED_SUM:
        return (cuts){{{.axes = {AXIS(1), AXIS(2), AXIS(2), [OUTPUT] = AXIS(2)}}}};
    case OP_SPLIT_ROWS:
    case BP_OP_COPY: return (cuts){{ALONG(0), ALONG(1), ALONG(2)}};
    case BP_OP_SSM_CONV: return (cuts){{ROWS_ALONG(1)}};
    case BP_OP_IM2COL: return (cuts){{ROWS_ALONG(0)}};
    case BP_OP_MAX_POOL:
    case BP_OP_AVG_POOL: return (cuts){{ROWS_ALONG(0), ROWS_ALONG(1)}};
    default: break;
    }
    if (node->op < BP_OP_RMS_NORM)
        return (cuts){{ALONG(0), ALONG(1), ALONG(2), ALONG(3)}};
    return node->op <= BP_OP_ARGSORT ? (cuts){{ROWS_ALONG(0), ROWS_ALONG(1), ROWS_ALONG(2)}}
                                     : (cuts){0};
}

static uint32_t *operand_of(bp_node *node, int index) {
    return index == OUTPUT ? &node->output : &node->input[index];
}

static bool fits(const lowering *work, const bp_tensor *tensor, bool is_counted) {
    for (int axis = 0; axis < BP_RANK; axis++)
        if (tensor->shape[axis] > 1 && tensor->stride[axis] > UINT32_MAX)
            return false;
    return tensor->offset % GPU_ALIGNMENT + tensor_span(tensor) <= work->backend->most_span &&
           (!is_counted || bp_tensor_values(tensor) <= MOST_VALUES);
}

static int widest_axis(const bp_tensor *tensor) {
    int widest = 3;
    int64_t most = (tensor->shape[3] / bp_block_values(tensor->type) - 1) * tensor->stride[3];
    for (int axis = 2; axis >= 0; axis--) {
        /* By the whole extent, or two long rows would lose to their own length. */
        int64_t reach = tensor->shape[axis] > 1 ? tensor->shape[axis] * tensor->stride[axis] : 0;
        widest = reach > most ? axis : widest;
        most = MAX(reach, most);
    }
    return widest;
}

bp_status add_tensor(lowering *work, bp_tensor tensor, uint32_t *index) {
    launch_list *list = work->list;
    if (!RESERVE(list->tensors, list->tensor_capacity, list->tensor_count + 1))
        return NO_MEMORY(work->error);
    *index = (uint32_t)list->tensor_count++;
    list->tensors[*index] = tensor;
    return BP_OK;
}

/* Operands may differ by a whole factor, as query heads do from cache heads. */
static int64_t shares_of(const lowering *work, bp_node *node, const cut *way) {
    int64_t shares = INT64_MAX;
    for (int i = 0; i <= OUTPUT; i++) {
        int64_t size =
            way->axes[i] ? tensor_of(work, *operand_of(node, i))->shape[way->axes[i] - 1] : 0;
        shares = size > 1 ? MIN(shares, size) : shares;
    }
    return shares;
}

// NOLINTNEXTLINE(misc-no-recursion): each level halves an axis
static bp_status add_halves(lowering *work, bp_node whole, const cut *way, uint32_t origin) {
    int64_t shares = shares_of(work, &whole, way);
    for (int second = 0; second < 2; second++) {
        int64_t start = second ? shares / 2 : 0, count = second ? shares - start : shares / 2;
        bp_node half = whole;
        for (int i = 0; i <= OUTPUT; i++) {
            bp_tensor view = *tensor_of(work, *operand_of(&whole, i));
            int axis = way->axes[i] - 1;
            if (axis < 0 || view.shape[axis] <= 1)
                continue;
            view.offset += (uint64_t)(view.shape[axis] / shares * start * view.stride[axis]);
            view.shape[axis] = view.shape[axis] / shares * count;
            TRY(add_tensor(work, view, operand_of(&half, i)));
        }
        half.reserved += way->by_id ? (uint32_t)start : 0;
        TRY(add_slices(work, &half, origin));
    }
    return BP_OK;
}

// NOLINTNEXTLINE(misc-no-recursion)
bp_status add_slices(lowering *work, const bp_node *node, uint32_t origin) {
    bp_node copy = *node;
    for (int i = 0; i <= OUTPUT; i++) {
        const bp_tensor *tensor = tensor_of(work, *operand_of(&copy, i));
        bool is_counted = i == (node->op == BP_OP_SET_ROWS ? 0 : OUTPUT) ||
                          (i == 0 && node->op <= BP_OP_MATMUL_INDEXED);
        if (!*operand_of(&copy, i) || fits(work, tensor, is_counted))
            continue;
        cuts possible = cuts_of(node);
        int axis = widest_axis(tensor);
        for (const cut *way = possible.ways; way < possible.ways + MOST_CUTS; way++)
            if (way->axes[i] == AXIS(axis) && tensor->shape[axis] > 1)
                return add_halves(work, copy, way, origin);
        return FAIL(work->error, BP_UNSUPPORTED,
                    "a tensor of %s is too large for one kernel, and this op can't be cut there",
                    format_size(tensor_span(tensor)).text);
    }
    if (!RESERVE(work->nodes, work->node_capacity, work->node_count + 1) ||
        !RESERVE(work->origins, work->origin_capacity, work->node_count + 1))
        return NO_MEMORY(work->error);
    work->origins[work->node_count] = origin;
    work->nodes[work->node_count++] = copy;
    return BP_OK;
}
