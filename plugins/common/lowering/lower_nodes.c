/* Chooses the kernel and the grid for a node that runs alone. */
#include "lowering.h"

#define FIRST_SORTED_RUN 128
#define PLAIN_GROUPS_PER_PROCESSOR 32
#define MOST_TURNS 16

/* Plain kernels loop over their work, so the grid needs only to fill the device. But lavapipe
 * silently ends a thread's loops after 65,535 rounds in all, so no group gets very much. */
int64_t enough_groups(const gpu_backend *backend, int64_t wanted) {
    int64_t filling = PLAIN_GROUPS_PER_PROCESSOR * (int64_t)backend->processors;
    return MAX(MIN(wanted, filling), CEIL_DIV(wanted, MOST_TURNS));
}

/* Whether a thread of a copy can take four values at once. */
static bool copies_fours(const lowering *work, const bp_node *node) {
    const bp_tensor *x = tensor_of(work, node->input[0]), *y = tensor_of(work, node->output);
    return x->type != BP_TYPE_I32 && x->stride[3] == bp_block_bytes(x->type) &&
           y->type == BP_TYPE_F32 && y->stride[3] == sizeof(float) && y->shape[3] % 4 == 0 &&
           rows_are_aligned(y);
}

static int64_t count_groups(const lowering *work, const bp_node *node, const kernel_key *key) {
    /* set_rows writes only a few rows of its output. */
    uint32_t written = node->op == BP_OP_SET_ROWS ? node->input[0] : node->output;
    const bp_tensor *out = tensor_of(work, written);

    int64_t wanted;
    switch (key->function) {
    case KERNEL_row_sums:
    case KERNEL_cumsum:
    case KERNEL_top_k:
    case KERNEL_short_top_k: wanted = bp_tensor_rows(out); break;
    case KERNEL_copy:
        wanted = CEIL_DIV(bp_tensor_values(out) / (copies_fours(work, node) ? 4 : 1), key->threads);
        break;
    case KERNEL_plain_product:
        wanted = CEIL_DIV(bp_tensor_values(out) * PLAIN_PRODUCT_LANES, key->threads);
        break;
    default: wanted = CEIL_DIV(bp_tensor_values(out), key->threads); break;
    }
    return enough_groups(work->backend, wanted);
}

/* A contiguous temporary of 32-bit values. */
static bp_status add_temporary_like(lowering *work, bp_tensor model, uint32_t *index) {
    TRY(add_temporary(work, bp_tensor_values(&model) * 4, index));

    bp_tensor *temporary = &work->list->tensors[*index];
    memcpy(temporary->shape, model.shape, sizeof model.shape);
    for (int axis = 2; axis >= 0; axis--)
        temporary->stride[axis] = temporary->stride[axis + 1] * model.shape[axis + 1];
    return BP_OK;
}

/* A merge sort. Each pass but the last leaves its order in a temporary. */
static bp_status lower_sort(lowering *work, kernel_key key, uint32_t index, int64_t groups) {
    const uint32_t result = node_of(work, index)->output;
    const bp_tensor out = *tensor_of(work, result);

    uint32_t earlier_order = 0;
    for (int64_t sorted = FIRST_SORTED_RUN; earlier_order != result; sorted *= 2) {
        uint32_t order = result;
        if (sorted < out.shape[3])
            TRY(add_temporary_like(work, out, &order));

        launch *call;
        TRY(add_node_launch(work, key, index, groups, &call));
        describe_operand(work, call, 1, earlier_order);
        describe_operand(work, call, SLOT_OUT, order);
        call->arguments.node.sorted_run = (int)(earlier_order ? sorted / 2 : sorted);
        earlier_order = order;
    }
    return BP_OK;
}

bp_status lower_short_top_k(lowering *work, uint32_t first, uint32_t *taken) {
    const bp_node *node = node_of(work, first);
    kernel_key key = {.function = KERNEL_short_top_k};
    *taken = 0;
    if (node->op != BP_OP_TOP_K || !size_plain(work->backend, &key) ||
        tensor_of(work, node->input[0])->shape[3] > key.threads)
        return BP_OK;

    launch *call;
    TRY(add_node_launch(work, key, first, count_groups(work, node, &key), &call));
    *taken = 1;

    fusion_rules rules = rules_of(work);
    uint32_t shares = find_shares(&rules, first);
    if (shares) {
        describe_operand(work, call, 1, shares);
        call->written |= 1U << 1;
        *taken = 3;
    }
    return BP_OK;
}

bp_status lower_node(lowering *work, uint32_t index) {
    const bp_node *node = node_of(work, index);
    kernel_key key = {.function = work->slices[index].row->function};
    switch (key.function) {
    case KERNEL_attention: return lower_attention(work, index);
    case KERNEL_causal_conv: return lower_causal_conv(work, index);
    case KERNEL_channel_scan:
    case KERNEL_gated_delta: return lower_scan(work, index);
    case KERNEL_gated_norm: return lower_gated_norm(work, index);
    case KERNEL_shortlist: return lower_shortlist(work, index);
    case KERNEL_select_blocks: return lower_select_blocks(work, index);
    case KERNEL_pick_experts: return lower_routing(work, index, NULL);
    default: break;
    }

    /* The input that may be of any type: a product's weight, or else the first. */
    bool multiplies = key.function == KERNEL_plain_product;
    const bp_tensor *source = tensor_of(work, node->input[multiplies ? 1 : 0]);
    if (multiplies || key.function == KERNEL_copy)
        key.type = class_of_type(source->type);
    if (key.function == KERNEL_split_rows && is_extra_type(source->type))
        key.type = ANY_EXTRA_TYPE;
    TRY(choose_plain(work, &key));

    int64_t groups = count_groups(work, node, &key);
    if (key.function == KERNEL_argsort)
        return lower_sort(work, key, index, groups);

    launch *call;
    TRY(add_node_launch(work, key, index, groups, &call));
    if (key.function == KERNEL_copy)
        call->arguments.node.copies_fours = copies_fours(work, node);
    if (multiplies)
        call->multiply_adds =
            (uint64_t)(bp_tensor_values(tensor_of(work, node->output)) * source->shape[3]);
    return BP_OK;
}
