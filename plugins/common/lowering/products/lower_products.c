/* Adds the launches for a group of products, and those that finish their results. */
#include "products.h"

/* What the launches of one group share. */
typedef struct {
    uint32_t first;         /* the group's first node */
    uint32_t first_product; /* the same, or the one after the norm */
    uint32_t narrowed;      /* the activations as f16 or as codes, once a launch makes those */
    bool is_normed;         /* the norm has had a launch of its own */
    int64_t all_pairs;      /* of the branches that run side by side */

    /* These wait until every branch has its launch, so that each kind can run side by side. */
    launch joins[MOST_BRANCHES];
    uint32_t join_count;
} group_progress;

/* Tiles take activations that are already normed, and tokens that are sorted by expert. */
static bp_status prepare_tiles(lowering *work, const product_group *group, group_progress *progress,
                               const product_choice *chosen, launch *call) {
    kernel function = chosen->key.function;
    if (function != KERNEL_tiles) {
        TRY(narrow_activations(work, function, progress->first, call, &progress->narrowed));
    } else if (group->norm) {
        if (!progress->is_normed)
            TRY(lower_node(work, progress->first));
        progress->is_normed = true;
        call->tensors[SLOT_X] = group->norm->output;
        call->arguments.product.x_stride = 4 * (uint)call->arguments.product.columns;
    }

    call->tensors[SLOT_NORM] = 0;
    return cut_tokens(work, chosen->tile_tokens, progress->first, call);
}

/* Makes a product store its groups' sums, and describes the launch that finishes them. */
static bp_status leave_to_join(lowering *work, launch *product, launch *join) {
    const product_arguments *arguments = &product->arguments.product;
    int64_t bytes = 8 * (int64_t)arguments->column_splits * arguments->tokens * arguments->pairs;
    uint32_t sums;
    TRY(add_partials(work, bytes, &sums));

    *join = *product;
    join->bytes = (uint64_t)bytes;
    join->multiply_adds = 0;
    join->tensors[SLOT_X] = 0;
    join->tensors[SLOT_PARTNER] = 0;

    for (int branch = 0; branch < MOST_BRANCHES; branch++) {
        join->tensors[SLOT_WEIGHT + BRANCH_SLOTS * branch] = 0;
        product->tensors[SLOT_RESULT + BRANCH_SLOTS * branch] = 0;
    }
    join->tensors[SLOT_WEIGHT] = sums;
    product->tensors[SLOT_RESULT] = sums;
    product->written = 1U << SLOT_RESULT;
    return BP_OK;
}

static bp_status add_tiles(lowering *work, const product_group *group, group_progress *progress,
                           product_choice *chosen, launch *call) {
    product_arguments *arguments = &call->arguments.product;
    TRY(prepare_tiles(work, group, progress, chosen, call));

    int64_t groups = divide_tiles(work->backend, chosen, progress->all_pairs, arguments);
    if (arguments->column_splits > 1) {
        chosen->key.is_split = chosen->key.function == KERNEL_matrix_tiles;
        TRY(leave_to_join(work, call, &progress->joins[progress->join_count++]));
    }
    return add_described(work, chosen->key, progress->first_product, groups, call);
}

static bp_status add_product(lowering *work, const product_group *group, group_progress *progress) {
    const gpu_backend *backend = work->backend;
    product_class kind = class_of_product(work, group->product);
    launch call;
    memset(&call, 0, sizeof call);
    describe_group(work, group, &call);

    if (backend->add_own_product) {
        bp_status status =
            backend->add_own_product(work, kind, &call, progress->first, progress->first_product);
        if (status != BP_UNSUPPORTED)
            return status;
    }

    /* None of the shared kernels adds up the experts' results. */
    product_choice chosen;
    if (group->sum || !choose_product_kernel(backend, kind, &call.arguments.product, &chosen))
        return BP_UNSUPPORTED;
    if (chosen.tile_tokens)
        return add_tiles(work, group, progress, &chosen, &call);

    int64_t groups =
        divide_matvec(backend, &chosen.key, progress->all_pairs, &call.arguments.product);
    return add_described(work, chosen.key, progress->first_product, groups, &call);
}

static bp_status add_joins(lowering *work, group_progress *progress) {
    for (uint32_t i = 0; i < progress->join_count; i++) {
        const launch *join = &progress->joins[i];
        kernel_key key = {.function = KERNEL_join_tiles};
        TRY(choose_plain(work, &key));

        int64_t pairs = (int64_t)join->arguments.product.tokens * join->arguments.product.pairs;
        TRY(add_described(work, key, progress->first_product, CEIL_DIV(pairs, key.threads), join));
    }

    progress->join_count = 0;
    return BP_OK;
}

static product_group one_branch(const product_group *group, uint32_t index) {
    product_group alone = *group;
    alone.branches[0] = group->branches[index];
    alone.branch_count = 1;
    return alone;
}

static bp_status add_branch_by_branch(lowering *work, const product_group *products,
                                      group_progress *progress) {
    bool overlaps = work->backend->overlaps;
    if (overlaps)
        for (uint32_t i = 0; i < products->branch_count; i++)
            progress->all_pairs +=
                CEIL_DIV(tensor_of(work, products->branches[i].weight)->shape[2], 2);

    for (uint32_t i = 0; i < products->branch_count; i++) {
        product_group alone = one_branch(products, i);
        TRY(add_product(work, &alone, progress));

        /* Branches that run in turn each fill the device, and so the room for partial sums. */
        if (!overlaps)
            TRY(add_joins(work, progress));
    }
    return add_joins(work, progress);
}

/* Kernels that are compiled ahead hold the floats and basic types together, and the types with
 * codebooks together. Models seldom mix the others. */
static bool share_a_kernel(const lowering *work, const product_group *group) {
    uint32_t first = tensor_of(work, group->branches[0].weight)->type;
    for (uint32_t i = 1; i < group->branch_count; i++) {
        uint32_t type = tensor_of(work, group->branches[i].weight)->type;
        bool are_basic = !is_extra_type(type) && !is_extra_type(first);
        if (type != first && !are_basic && !(has_codebook(type) && has_codebook(first)))
            return false;
    }
    return true;
}

static bp_status lower_group(lowering *work, const product_group *group, uint32_t first) {
    group_progress progress = {.first = first, .first_product = group->norm ? first + 1 : first};

    /* A kernel that is built for one type takes one branch, which keeps its builds few and small.
     */
    if ((work->backend->build || !share_a_kernel(work, group)) && !group->gate)
        return add_branch_by_branch(work, group, &progress);

    TRY(add_product(work, group, &progress));
    return add_joins(work, &progress);
}

/* The class of a product vouches for the norm's result, but not for what the norm reads. */
static bool suits_kernels(const lowering *work, const product_group *group) {
    const bp_tensor *x = tensor_of(work, group->x);
    if (!rows_are_aligned(x) || row_step(x) < 0)
        return false;
    if (group->norm && !rows_are_aligned(tensor_of(work, group->norm->input[1])))
        return false;
    if (!group->gate)
        return true;

    const bp_tensor *gate = tensor_of(work, group->branches[0].weight);
    const bp_tensor *up = tensor_of(work, group->branches[1].weight);
    return gate->stride[1] == up->stride[1] && gate->stride[2] == up->stride[2];
}

static bp_status try_group(lowering *work, uint32_t first, bool fuses, uint32_t *taken) {
    fusion_rules rules = rules_of(work);
    rules.class_of = class_of_product;
    rules.fuses = fuses;
    product_group group;
    if (!find_product_group(&rules, first, &group) || !suits_kernels(work, &group))
        return BP_OK;

    size_t earlier_launches = work->list->count;
    bp_status status = lower_group(work, &group, first);
    if (status == BP_UNSUPPORTED) {
        work->list->count = earlier_launches;
        return BP_OK;
    }

    *taken = group.node_count;
    return status;
}

bp_status lower_products(lowering *work, uint32_t first, uint32_t *taken) {
    *taken = 0;
    if (work->backend->fuses)
        TRY(try_group(work, first, true, taken));

    /* If the fused kernel won't do, the product's own may. */
    if (!*taken)
        TRY(try_group(work, first, false, taken));
    return BP_OK;
}
