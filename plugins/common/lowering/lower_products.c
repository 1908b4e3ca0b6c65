/* Describes a group of products to its fused kernel, and adds the launches around that. */
#include "plugins/common/lowering/fusion.h"
#include "plugins/common/lowering/product_choice.h"

/* Launches between the first product of some experts and the last. */
#define ROUTE_SEARCH 8

static void describe_branch(const lowering *work, const product_group *group, uint32_t index,
                            launch *call) {
    const product_branch *from = &group->branches[index];
    branch_arguments *branch = &call->arguments.product.branches[index];
    uint32_t result = group->gate   ? group->gate->output
                      : from->store ? from->store->output
                                    : from->result;
    const bp_tensor *weight = tensor_of(work, from->weight), *out = tensor_of(work, result);
    *branch = (branch_arguments){.type = weight->type,
                                 .rows = (int)weight->shape[2],
                                 .pairs = (int)CEIL_DIV(weight->shape[2], group->gate ? 1 : 2),
                                 .row_bytes = weight->shape[2] > 1 ? (uint)weight->stride[2] : 0,
                                 .result_stride =
                                     (uint)(from->store                      ? out->stride[2]
                                            : from->turns || from->head_norm ? out->stride[1]
                                                                             : row_step(out)),
                                 .addend_stride = (uint)row_step(tensor_of(work, from->addends[0])),
                                 .has_addend = from->addends[0] != 0,
                                 .turns = from->turns,
                                 .expert_bytes = (uint)weight->stride[1]};
    branch->stores_pairs = !group->gate && branch->rows % 2 == 0 && rows_are_aligned(out) &&
                           !(from->turns && group->rope->params.rope.pairing == BP_ROPE_HALVES);
    call->arguments.product.pairs += branch->pairs;
    call->tensors[SLOT_WEIGHT + BRANCH_SLOTS * index] = from->weight;
    call->tensors[SLOT_ADDEND + BRANCH_SLOTS * index] = from->addends[0];
    call->tensors[SLOT_RESULT + BRANCH_SLOTS * index] = result;
    call->written |= 1U << (SLOT_RESULT + BRANCH_SLOTS * index);
    if (from->store) {
        call->tensors[SLOT_CACHE_ROWS] = from->store->input[1];
        branch->head_size = (int)out->shape[3];
        branch->cache_rows = (int)out->shape[2];
        branch->head_stride = (uint)out->stride[1];
    }
}

static void describe_group(const lowering *work, const product_group *group, launch *call) {
    const bp_node *product = group->product;
    const bp_tensor *x = tensor_of(work, group->x), *ids = tensor_of(work, product->input[2]);
    product_arguments *a = &call->arguments.product;
    uint32_t residual = group->branches[0].addends[1];
    *a = (product_arguments){.columns = (int)x->shape[3],
                             .tokens = (int)bp_tensor_rows(tensor_of(work, product->output)),
                             .x_stride = (uint)row_step(x),
                             .gate = group->gate ? group->gate->op : 0,
                             .is_normed = group->norm != NULL,
                             .has_norm_weight = group->norm && group->norm->input[1],
                             .epsilon = group->norm ? group->norm->params.epsilon : 0,
                             .has_residual = residual != 0,
                             .residual_stride = (uint)row_step(tensor_of(work, residual)),
                             .first_id = (int)product->reserved};
    a->outputs_per_input = (int)(a->tokens / bp_tensor_rows(x));
    call->tensors[SLOT_X] = group->x;
    call->tensors[SLOT_NORM] = group->norm ? group->norm->input[1] : 0;
    call->tensors[SLOT_RESIDUAL] = residual;
    call->tensors[SLOT_PARTNER] = group->branches[group->gate != NULL].weight;
    for (uint32_t i = 0; i < (group->gate ? 1 : group->branch_count); i++)
        describe_branch(work, group, i, call);
    if (group->rope) {
        a->rope = describe_rope(group->rope);
        call->tensors[SLOT_POSITIONS] = group->rope->input[1];
        call->tensors[SLOT_FACTORS] = group->rope->input[2];
    }
    if (product->input[2]) {
        a->experts = (int)tensor_of(work, product->input[1])->shape[1];
        a->experts_used = (int)ids->shape[3];
        a->ids_stride = (uint)ids->stride[2];
        call->tensors[SLOT_EXPERTS] = product->input[2];
    }
    call->multiply_adds = 2 * (uint64_t)a->pairs * (uint64_t)a->columns * (uint64_t)a->tokens;
    call->bytes = (uint64_t)a->tokens * (uint64_t)(a->columns + 2 * a->pairs) * 4;
    for (uint32_t i = 0; i < group->branch_count; i++)
        call->bytes += tensor_span(tensor_of(work, group->branches[i].weight)) /
                       (uint64_t)MAX(a->experts / a->tokens, 1);
}

/* What earlier launches of a group have made of its inputs. */
typedef struct {
    uint32_t first;    /* the group's first node */
    uint32_t narrowed; /* the activations, as f16 or as codes */
    int64_t all_pairs;
    bool is_normed;
    /* These wait until every branch has its launch, so that each kind can run side by side. */
    launch joins[MOST_BRANCHES];
    uint32_t join_count;
} group_progress;

/* A launch that turns one of a product's inputs into a temporary. */
static bp_status add_prelude(lowering *work, kernel function, uint32_t node, int slot,
                             int64_t groups, int64_t bytes, const launch *product, uint32_t *made) {
    kernel_key key = {.function = function};
    launch *call;
    TRY(choose_plain(work, &key));
    TRY(add_launch(work, key, node, groups, &call));
    TRY(add_temporary(work, bytes, made));
    call->arguments = product->arguments;
    call->tensors[slot] = product->tensors[slot];
    call->tensors[SLOT_NORM] = product->tensors[SLOT_NORM];
    call->tensors[SLOT_RESULT] = *made;
    call->written = 1U << SLOT_RESULT;
    call->bytes = 3 * (uint64_t)bytes;
    return BP_OK;
}

/* An earlier launch's routes for the same ids, or 0. */
static uint32_t find_routes(const lowering *work, const launch *product) {
    const product_arguments *a = &product->arguments.product;
    if (tensor_of(work, tensor_of(work, product->tensors[SLOT_EXPERTS])->base)->role ==
        BP_ROLE_STATE)
        return 0;
    for (size_t back = 1; back <= MIN(work->list->count, ROUTE_SEARCH); back++) {
        const launch *call = &work->list->launches[work->list->count - back];
        const product_arguments *b = &call->arguments.product;
        if (call->key.function == KERNEL_route &&
            call->tensors[SLOT_EXPERTS] == product->tensors[SLOT_EXPERTS] &&
            b->tile_tokens == a->tile_tokens && b->experts == a->experts &&
            b->first_id == a->first_id)
            return call->tensors[SLOT_RESULT];
    }
    return 0;
}

bp_status cut_tokens(lowering *work, int64_t tile_tokens, uint32_t node, launch *product) {
    product_arguments *a = &product->arguments.product;
    work->has_tiles = true;
    a->tile_tokens = (int)tile_tokens;
    a->token_tiles = (int)(a->experts ? a->tokens / tile_tokens + a->experts + 1
                                      : CEIL_DIV(a->tokens, tile_tokens));
    if (!a->experts)
        return BP_OK;
    uint32_t routes = find_routes(work, product);
    if (!routes)
        TRY(add_prelude(work, KERNEL_route, node, SLOT_EXPERTS, a->experts + 1,
                        4 * (3 * (int64_t)a->token_tiles + a->tokens), product, &routes));
    product->tensors[SLOT_EXPERTS] = routes;
    return BP_OK;
}

/* Tiles take activations that are already normed, and tokens that are sorted by expert. */
static bp_status prepare_tiles(lowering *work, const product_group *group, group_progress *made,
                               const product_choice *chosen, launch *call) {
    product_arguments *a = &call->arguments.product;
    int64_t rows = a->tokens / a->outputs_per_input;
    if (chosen->key.function != KERNEL_tiles) {
        bool is_coded = chosen->key.function == KERNEL_code_tiles;
        int64_t row_bytes =
            is_coded ? (int64_t)a->columns / 32 * 16 * CODED_QUADS : 2 * (int64_t)a->columns;
        int64_t scale_bytes = is_coded ? 0 : 4 * (int64_t)a->tokens;
        if (!made->narrowed)
            TRY(add_prelude(work, is_coded ? KERNEL_to_codes : KERNEL_to_halves, made->first,
                            SLOT_X, rows, rows * row_bytes + scale_bytes, call, &made->narrowed));
        call->tensors[SLOT_X] = made->narrowed;
        a->x_stride = (uint)row_bytes;
    } else if (group->norm) {
        if (!made->is_normed)
            TRY(lower_node(work, made->first));
        made->is_normed = true;
        call->tensors[SLOT_X] = group->norm->output;
        a->x_stride = 4 * (uint)a->columns;
    }
    call->tensors[SLOT_NORM] = 0;
    return cut_tokens(work, chosen->tile_tokens, made->first, call);
}

/* Makes a product store its groups' sums, and describes the launch that finishes them. */
static bp_status leave_to_join(lowering *work, launch *product, launch *join) {
    const product_arguments *a = &product->arguments.product;
    *join = *product;
    join->bytes = 8 * (uint64_t)a->column_splits * (uint64_t)a->tokens * (uint64_t)a->pairs;
    join->multiply_adds = 0;
    join->tensors[SLOT_X] = join->tensors[SLOT_PARTNER] = 0;
    for (int slot = 0; slot < MOST_BRANCHES * BRANCH_SLOTS; slot += BRANCH_SLOTS)
        join->tensors[SLOT_WEIGHT + slot] = product->tensors[SLOT_RESULT + slot] = 0;
    TRY(add_partials(work, (int64_t)join->bytes, &join->tensors[SLOT_WEIGHT]));
    product->tensors[SLOT_RESULT] = join->tensors[SLOT_WEIGHT];
    product->written = 1U << SLOT_RESULT;
    return BP_OK;
}

static bp_status add_product(lowering *work, const product_group *group, group_progress *made) {
    const gpu_backend *backend = work->backend;
    launch described;
    memset(&described, 0, sizeof described);
    product_arguments *a = &described.arguments.product;
    product_choice chosen;
    describe_group(work, group, &described);
    product_class kind = class_of_product(work, group->product);
    uint32_t node = made->first + (group->norm != NULL);
    bp_status own = backend->add_own_product
                        ? backend->add_own_product(work, kind, &described, made->first, node)
                        : BP_UNSUPPORTED;
    if (own != BP_UNSUPPORTED)
        return own;
    if (!choose_product_kernel(backend, kind, a, &chosen))
        return BP_UNSUPPORTED;
    if (!chosen.tile_tokens)
        return add_described(work, chosen.key, node,
                             divide_matvec(backend, &chosen.key, made->all_pairs, a), &described);
    TRY(prepare_tiles(work, group, made, &chosen, &described));
    int64_t groups = divide_tiles(backend, &chosen, made->all_pairs, a);
    chosen.key.is_split = kind == CLASS_MATRIX_TILES && a->column_splits > 1;
    if (a->column_splits > 1)
        TRY(leave_to_join(work, &described, &made->joins[made->join_count++]));
    return add_described(work, chosen.key, node, groups, &described);
}

static bp_status add_joins(lowering *work, const product_group *group, group_progress *made) {
    for (const launch *join = made->joins; join < made->joins + made->join_count; join++) {
        const product_arguments *a = &join->arguments.product;
        kernel_key key = {.function = KERNEL_join_tiles};
        TRY(choose_plain(work, &key));
        TRY(add_described(work, key, made->first + (group->norm != NULL),
                          CEIL_DIV((int64_t)a->tokens * a->pairs, key.threads), join));
    }
    made->join_count = 0;
    return BP_OK;
}

/* The branches of `group` all have a head norm. */
static bp_status add_head_norms(lowering *work, const product_group *group, uint32_t first) {
    kernel_key key = {.function = KERNEL_norm_heads};
    launch *call;
    TRY(choose_plain(work, &key));
    TRY(add_launch(work, key, first + group->node_count - 1, 1, &call));
    describe_group(work, group, call);
    product_arguments *a = &call->arguments.product;
    call->tensors[SLOT_X] = call->tensors[SLOT_NORM] = call->tensors[SLOT_PARTNER] = 0;
    a->has_residual = 0;
    for (uint32_t i = 0; i < group->branch_count; i++) {
        const bp_node *norm = group->branches[i].head_norm;
        a->columns = (int)tensor_of(work, norm->output)->shape[3];
        a->epsilon = norm->params.epsilon;
        a->branches[i].has_addend = 0;
        a->branches[i].row_bytes = 4 * (uint)a->branches[i].rows;
        call->tensors[SLOT_WEIGHT + BRANCH_SLOTS * i] = norm->input[0];
        call->tensors[SLOT_ADDEND + BRANCH_SLOTS * i] = norm->input[1];
    }
    int64_t values = 2 * (int64_t)a->pairs * a->tokens;
    /* With few heads, what counts is how long one takes. */
    a->head_teams = a->tokens <= MOST_PASS_TOKENS ? 2 : 1;
    call->groups = (uint32_t)CEIL_DIV(values / a->columns * a->head_teams, key.threads / key.team);
    call->bytes = 8 * (uint64_t)values;
    call->multiply_adds = 0;
    return BP_OK;
}

static product_group one_branch(const product_group *group, uint32_t index) {
    product_group alone = *group;
    alone.branches[0] = group->branches[index];
    alone.branch_count = 1;
    return alone;
}

/* A head's norm needs all of its rows, so such a branch is finished by a second launch. A kernel
 * that is built for one type takes one branch, which keeps its builds few and small. */
static bp_status lower_group(lowering *work, const product_group *group, uint32_t first) {
    product_group products = *group, norms = *group;
    norms.branch_count = 0;
    for (uint32_t i = 0; i < group->branch_count; i++) {
        product_branch *branch = &products.branches[i];
        if (!branch->head_norm)
            continue;
        norms.branches[norms.branch_count++] = *branch;
        *branch = (product_branch){.weight = branch->weight,
                                   .addends = {branch->addends[0], branch->addends[1]},
                                   .result = tensor_of(work, branch->head_norm->input[0])->base};
    }
    group_progress made = {.first = first};
    if (!work->backend->build || group->gate) {
        TRY(add_product(work, &products, &made));
        TRY(add_joins(work, group, &made));
        return norms.branch_count ? add_head_norms(work, &norms, first) : BP_OK;
    }
    for (uint32_t i = 0; work->backend->overlaps && i < group->branch_count; i++)
        made.all_pairs += CEIL_DIV(tensor_of(work, group->branches[i].weight)->shape[2], 2);
    for (uint32_t i = 0; i < group->branch_count; i++) {
        product_group alone = one_branch(&products, i);
        TRY(add_product(work, &alone, &made));
        /* Branches that run in turn each fill the device, and so the room for partial sums. */
        if (!work->backend->overlaps)
            TRY(add_joins(work, group, &made));
    }
    TRY(add_joins(work, group, &made));
    for (uint32_t i = 0; i < norms.branch_count; i++) {
        product_group alone = one_branch(&norms, i);
        TRY(add_head_norms(work, &alone, first));
    }
    return BP_OK;
}

/* The class of a product vouches for the norm's result, not for what the norm reads. */
static bool suits_kernels(const lowering *work, const product_group *group) {
    const bp_tensor *x = tensor_of(work, group->x), *a = tensor_of(work, group->branches[0].weight),
                    *b = tensor_of(work, group->branches[1].weight);
    return rows_are_aligned(x) && row_step(x) >= 0 &&
           (!group->norm || rows_are_aligned(tensor_of(work, group->norm->input[1]))) &&
           (!group->gate || (a->stride[1] == b->stride[1] && a->stride[2] == b->stride[2]));
}

bp_status lower_products(lowering *work, uint32_t first, uint32_t *taken) {
    size_t launches = work->list->count;
    *taken = 0;
    /* If the fused kernel won't do, the product's own may. */
    for (int fuses = work->backend->fuses; fuses >= 0; fuses--) {
        fusion_rules rules = {work->nodes,   work->node_count, work->list->tensors,
                              work->readers, class_of_product, work,
                              fuses};
        product_group group;
        if (!find_product_group(&rules, first, &group) || !suits_kernels(work, &group))
            continue;
        bp_status status = lower_group(work, &group, first);
        if (status != BP_UNSUPPORTED) {
            *taken = group.node_count;
            return status;
        }
        work->list->count = launches;
    }
    return BP_OK;
}
