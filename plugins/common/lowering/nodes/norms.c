/* A norm that no product takes in. Models that norm a layer's result go on to add the residual,
 * and some to scale the sum, so its kernel does both. */
#include "plugins/common/lowering/lowering.h"

static bool suits_wide_loads(const bp_tensor *tensor) {
    return tensor->shape[3] % 4 == 0 && tensor->stride[3] == sizeof(float) &&
           rows_are_aligned(tensor);
}

/* The other input of the node after this one, if that is an `op` of this one's result; else 0. */
static uint32_t next_operand(const lowering *work, uint32_t index, uint32_t op) {
    const uint32_t result = node_of(work, index)->output;
    if (!work->backend->fuses || index + 1 >= work->slice_count || !is_read_once(work, result))
        return 0;

    const bp_node *next = node_of(work, index + 1);
    const bp_tensor *out = tensor_of(work, next->output);
    if (next->op != op || !have_one_shape(out, tensor_of(work, result)) || !suits_wide_loads(out))
        return 0;
    if (next->input[0] == result)
        return next->input[1];
    return next->input[1] == result ? next->input[0] : 0;
}

bp_status lower_norm(lowering *work, uint32_t first, uint32_t *taken) {
    const bp_node *norm = node_of(work, first);
    const bp_tensor *out = tensor_of(work, norm->output);
    kernel_key key = {.function = KERNEL_aligned_norm};
    *taken = 0;
    if (norm->op != BP_OP_RMS_NORM && norm->op != BP_OP_LAYER_NORM)
        return BP_OK;
    if (!suits_wide_loads(tensor_of(work, norm->input[0])) || !suits_wide_loads(out) ||
        !rows_are_aligned(tensor_of(work, norm->input[1])) ||
        !rows_are_aligned(tensor_of(work, norm->input[2])) || !size_plain(work->backend, &key))
        return BP_OK;

    launch *call;
    TRY(add_node_launch(work, key, first, enough_groups(work->backend, bp_tensor_rows(out)),
                        &call));
    uint32_t last = first;

    const uint32_t addend = next_operand(work, last, BP_OP_ADD);
    if (addend && !norm->input[2] && suits_wide_loads(tensor_of(work, addend))) {
        describe_operand(work, call, SLOT_NORM_ADDEND, addend);
        last++;
    }

    const uint32_t factor = next_operand(work, last, BP_OP_MUL);
    if (factor && bp_tensor_values(tensor_of(work, factor)) == 1) {
        describe_operand(work, call, SLOT_NORM_FACTOR, factor);
        last++;
    }

    describe_operand(work, call, SLOT_OUT, node_of(work, last)->output);
    *taken = last - first + 1;
    return BP_OK;
}
