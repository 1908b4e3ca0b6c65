/* Experts' biases are looked up by id and added to their results. The gate or the weighted sum that
 * follows can do both itself, which saves two launches for each table. */
#include "plugins/common/lowering/lowering.h"

/* A get_rows and then an add. */
#define NODES_PER_BIAS 2

typedef struct {
    uint32_t table, ids;
    uint32_t unbiased, biased;
} added_bias;

/* Whether a view has all the rows of a node's result, in order. */
static bool has_rows_of(const lowering *work, uint32_t view, uint32_t result) {
    const bp_tensor *seen = tensor_of(work, view), *whole = tensor_of(work, result);
    return seen->base == result && bp_tensor_is_contiguous(seen) &&
           seen->shape[3] == whole->shape[3] && bp_tensor_rows(seen) == bp_tensor_rows(whole);
}

/* False unless a bias starts at this node, and another node follows it. */
static bool find_bias(const lowering *work, uint32_t first, added_bias *found) {
    if (first + NODES_PER_BIAS >= work->slice_count || work->slices[first].first_id)
        return false;
    const bp_node *lookup = node_of(work, first), *sum = node_of(work, first + 1);
    if (lookup->op != BP_OP_GET_ROWS || sum->op != BP_OP_ADD)
        return false;

    const bp_tensor *table = tensor_of(work, lookup->input[0]);
    if (table->type != BP_TYPE_F32 || table->layout || bp_tensor_rows(table) != table->shape[2])
        return false;
    if (!is_read_once(work, lookup->output) || !is_read_once(work, sum->output) ||
        !has_rows_of(work, sum->input[1], lookup->output))
        return false;

    *found = (added_bias){lookup->input[0], lookup->input[1], sum->input[0], sum->output};
    const bp_tensor *unbiased = tensor_of(work, found->unbiased);
    return bp_tensor_is_contiguous(unbiased) &&
           have_one_shape(unbiased, tensor_of(work, sum->input[1]));
}

/* Two views may be made apart, and still be the same. */
static bool are_same_ids(const lowering *work, uint32_t one, uint32_t other) {
    const bp_tensor *a = tensor_of(work, one), *b = tensor_of(work, other);
    return a->base == b->base && a->offset == b->offset && have_one_shape(a, b);
}

static bool is_gate_of(const lowering *work, uint32_t index, const added_bias biases[2]) {
    const bp_node *node = node_of(work, index);
    return work->slices[index].row->function == KERNEL_elementwise &&
           node->input[0] == biases[0].biased && node->input[1] == biases[1].biased &&
           are_same_ids(work, biases[0].ids, biases[1].ids) &&
           have_one_shape(tensor_of(work, node->input[0]), tensor_of(work, node->input[1]));
}

/* How many biases from `first` on the node after them can take in. */
static int count_biases(const lowering *work, uint32_t first, added_bias biases[2]) {
    if (!work->backend->fuses || !find_bias(work, first, &biases[0]))
        return 0;

    const bp_node *next = node_of(work, first + NODES_PER_BIAS);
    if (next->op == BP_OP_WEIGHTED_SUM && next->input[0] == biases[0].biased)
        return 1;
    if (find_bias(work, first + NODES_PER_BIAS, &biases[1]) &&
        is_gate_of(work, first + 2 * NODES_PER_BIAS, biases))
        return 2;
    return 0;
}

bp_status lower_biased(lowering *work, uint32_t first, uint32_t *taken) {
    added_bias biases[2];
    const int count = count_biases(work, first, biases);
    *taken = 0;
    if (!count)
        return BP_OK;

    const uint32_t last = first + NODES_PER_BIAS * (uint32_t)count;
    TRY(lower_node(work, last));
    launch *call = &work->list->launches[work->list->count - 1];
    for (int input = 0; input < count; input++) {
        describe_operand(work, call, input, biases[input].unbiased);
        describe_operand(work, call, SLOT_FIRST_BIASES + input, biases[input].table);
    }
    describe_operand(work, call, SLOT_BIAS_IDS, biases[0].ids);

    *taken = last - first + 1;
    return BP_OK;
}
