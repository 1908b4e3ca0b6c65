/* Describes a group of products to its fused kernel. */
#include "products.h"

static uint32_t result_of(const product_group *group, const product_branch *branch) {
    if (group->gate)
        return group->gate->output;
    if (branch->store)
        return branch->store->output;
    return branch->result;
}

/* Between tokens, or between a cache's rows. */
static int64_t result_stride(const product_branch *branch, const bp_tensor *result) {
    if (branch->store)
        return result->stride[2];
    if (branch->turns)
        return result->stride[1]; /* it is [tokens, heads, size] */
    return row_step(result);
}

static bool pairs_are_neighbours(const product_group *group, const product_branch *branch) {
    if (group->gate)
        return false;
    return !branch->turns || group->rope->params.rope.pairing != BP_ROPE_HALVES;
}

static void describe_branch(const lowering *work, const product_group *group, uint32_t index,
                            launch *call) {
    const product_branch *branch = &group->branches[index];
    const bp_tensor *weight = tensor_of(work, branch->weight);
    const bp_tensor *result = tensor_of(work, result_of(group, branch));
    int64_t rows = weight->shape[2];

    /* With a gate, a row's partner lies in the second matrix. */
    branch_arguments *described = &call->arguments.product.branches[index];
    *described =
        (branch_arguments){.type = weight->type,
                           .rows = (int)rows,
                           .pairs = (int)(group->gate ? rows : CEIL_DIV(rows, 2)),
                           .row_bytes = rows > 1 ? (uint)weight->stride[2] : 0,
                           .result_stride = (uint)result_stride(branch, result),
                           .addend_stride = (uint)row_step(tensor_of(work, branch->addends[0])),
                           .has_addend = branch->addends[0] != 0,
                           .turns = branch->turns,
                           .expert_bytes = (uint)weight->stride[1],
                           .stores_pairs = pairs_are_neighbours(group, branch) && rows % 2 == 0 &&
                                           rows_are_aligned(result)};
    call->arguments.product.pairs += described->pairs;

    uint32_t slots = BRANCH_SLOTS * index;
    call->tensors[SLOT_WEIGHT + slots] = branch->weight;
    call->tensors[SLOT_ADDEND + slots] = branch->addends[0];
    call->tensors[SLOT_RESULT + slots] = result_of(group, branch);
    call->written |= 1U << (SLOT_RESULT + slots);

    if (branch->store) {
        call->tensors[SLOT_CACHE_ROWS] = branch->store->input[1];
        described->head_size = (int)result->shape[3];
        described->cache_rows = (int)result->shape[2];
        described->head_stride = (uint)result->stride[1];
    }
}

static void describe_activations(const lowering *work, const product_group *group, launch *call) {
    product_arguments *product = &call->arguments.product;
    const bp_tensor *x = tensor_of(work, group->x);

    call->tensors[SLOT_X] = group->x;
    product->columns = (int)x->shape[3];
    product->x_stride = (uint)row_step(x);
    product->tokens = (int)bp_tensor_rows(tensor_of(work, group->product->output));
    product->outputs_per_input = (int)(product->tokens / bp_tensor_rows(x));

    if (group->norm) {
        call->tensors[SLOT_NORM] = group->norm->input[1];
        product->is_normed = 1;
        product->has_norm_weight = group->norm->input[1] != 0;
        product->epsilon = group->norm->params.epsilon;
    }
}

static void describe_experts(const lowering *work, const product_group *group, launch *call) {
    product_arguments *product = &call->arguments.product;
    const bp_tensor *ids = tensor_of(work, group->product->input[2]);

    call->tensors[SLOT_EXPERTS] = group->product->input[2];
    product->experts = (int)tensor_of(work, group->product->input[1])->shape[1];
    product->experts_used = (int)ids->shape[3];
    product->ids_stride = (uint)ids->stride[2];
    product->first_id = (int)group->first_id;

    if (group->sum) {
        call->tensors[SLOT_EXPERT_SHARES] = group->sum->input[1];
        product->sums_experts = 1;
    }
}

static void estimate_costs(const lowering *work, const product_group *group, launch *call) {
    const product_arguments *product = &call->arguments.product;
    uint64_t tokens = (uint64_t)product->tokens;
    uint64_t columns = (uint64_t)product->columns;
    uint64_t rows = 2 * (uint64_t)product->pairs;
    call->multiply_adds = rows * columns * tokens;
    call->bytes = tokens * (columns + rows) * sizeof(float);

    /* A few tokens read only a few of the experts. */
    uint64_t experts_per_read = MAX((uint64_t)product->experts / tokens, 1);
    for (uint32_t i = 0; i < group->branch_count; i++)
        call->bytes += tensor_span(tensor_of(work, group->branches[i].weight)) / experts_per_read;
}

void describe_group(const lowering *work, const product_group *group, launch *call) {
    product_arguments *product = &call->arguments.product;
    describe_activations(work, group, call);

    /* To the kernel, a gate's two products are one branch. */
    if (group->gate) {
        product->gate = group->gate->op;
        call->tensors[SLOT_PARTNER] = group->branches[1].weight;
        describe_branch(work, group, 0, call);
    } else {
        call->tensors[SLOT_PARTNER] = group->branches[0].weight;
        for (uint32_t i = 0; i < group->branch_count; i++)
            describe_branch(work, group, i, call);
    }

    uint32_t residual = group->branches[0].addends[1];
    call->tensors[SLOT_RESIDUAL] = residual;
    product->has_residual = residual != 0;
    product->residual_stride = (uint)row_step(tensor_of(work, residual));

    if (group->rope) {
        product->rope = describe_rope(group->rope);
        call->tensors[SLOT_POSITIONS] = group->rope->input[1];
        call->tensors[SLOT_FACTORS] = group->rope->input[2];
    }
    if (group->product->op == BP_OP_MATMUL_INDEXED)
        describe_experts(work, group, call);

    estimate_costs(work, group, call);
}
