/* Chooses a fused kernel for a group of products, and describes the group to it. */
#include "plugins/common/fusion.h"
#include "plugins/common/lowering.h"

/* Up to here, reading the weights again from cache for each token beats a mostly empty tile. */
#define MOST_MATVEC_TOKENS 4
#define MOST_MATVEC_TOKENS_BESIDE_FLOAT_TILES 8
/* Launches between the first product of some experts and the last. */
#define ROUTE_SEARCH 8

static bool has_fast_layout(const lowering *work, const bp_node *node) {
    const bp_tensor *x = tensor_of(work, node->input[0]), *w = tensor_of(work, node->input[1]);
    bool is_indexed = node->op == BP_OP_MATMUL_INDEXED;
    /* Weights may be prefetched before earlier kernels have ended, which is wasted on others. */
    return (w->role == BP_ROLE_WEIGHT || w->layout) && rows_are_aligned(x) && rows_are_aligned(w) &&
           row_step(x) >= 0 && row_step(tensor_of(work, node->output)) >= 0 &&
           w->shape[3] % 4 == 0 && (is_indexed || w->shape[0] * w->shape[1] == 1) &&
           (bp_block_values(w->type) == 1 || bp_block_bytes(w->type) % 16 == 0 || w->layout);
}

static kernel_key matvec_key(const gpu_backend *backend, kernel_key key, int64_t columns,
                             uint32_t threads) {
    uint32_t needed = key.function == KERNEL_matvec_codes ? (uint32_t)CEIL_DIV(columns, 64) : 0;
    uint32_t room =
        (backend->shared_bytes - MIN(4 * threads, backend->shared_bytes)) / (6 * 4 + 4 * 16);
    uint32_t units =
        ROUND_UP(MAX(MIN(ROUND_UP(needed, backend->input_step), room / 2 * 2), needed), 2);
    key.threads = threads;
    key.team = MIN(backend->team, threads);
    key.shared_words = threads + 6 * units;
    key.shared_quads = 4 * units;
    return key;
}

/* A few long rows of floats, such as a router's, would keep only a few processors busy. */
static bool starves_tiles(const gpu_backend *backend, const bp_tensor *weight, int64_t tokens) {
    return !has_blocks(weight->type) && weight->shape[1] == 1 && weight->shape[3] >= 1024 &&
           4 * CEIL_DIV(tokens, 64) * CEIL_DIV(weight->shape[2], 64) <= backend->processors;
}

static int class_of_product(const void *user, const bp_node *node) {
    const lowering *work = user;
    const gpu_backend *backend = work->backend;
    const bp_tensor *w = tensor_of(work, node->input[1]);
    if (!has_fast_layout(work, node))
        return CLASS_PLAIN;
    int64_t columns = w->shape[3], tokens = bp_tensor_rows(tensor_of(work, node->output));
    kernel_key matrices = {.function = KERNEL_matrix_tiles,
                           .threads = backend->matrix_tiles.threads,
                           .type = w->type},
               codes = matvec_key(backend,
                                  (kernel_key){.function = KERNEL_matvec_codes, .type = w->type},
                                  columns, backend->matvec_threads);
    bool has_matrices = node->precision != BP_PRECISION_F32 && w->type != BP_TYPE_F32 &&
                        columns % 64 == 0 && is_usable(backend, &matrices);
    int64_t most_tokens = !has_matrices            ? MOST_MATVEC_TOKENS_BESIDE_FLOAT_TILES
                          : backend->matvec_tokens ? backend->matvec_tokens
                                                   : MOST_MATVEC_TOKENS;
    if (columns % 32 == 0 && tokens / w->shape[1] > most_tokens)
        return has_matrices                        ? CLASS_MATRIX_TILES
               : starves_tiles(backend, w, tokens) ? CLASS_PLAIN
                                                   : CLASS_TILES;
    return bp_block_values(w->type) > 1 && node->precision == BP_PRECISION_Q8 &&
                   is_usable(backend, &codes)
               ? CLASS_CODES
               : CLASS_FLOATS;
}

/* A group's kernel, and how it covers the work. */
typedef struct {
    kernel_key key;
    int64_t tile_tokens, tile_pairs; /* 0 for matvec */
} choice;

static bool choose_matvec(const gpu_backend *backend, int64_t columns, kernel_key *key) {
    for (uint32_t threads = backend->matvec_threads; threads >= 16; threads /= 2) {
        *key = matvec_key(backend, *key, columns, threads);
        if (is_usable(backend, key))
            return true;
    }
    return false;
}

/* The largest tile that the device takes, unless that would be mostly empty or leave it idle. */
static bool choose_tiles(const gpu_backend *backend, const product_arguments *a, choice *chosen) {
    static const uint32_t shapes[][2] = {
        {MOST_TILE_THREADS, MOST_TILE_SCALE}, {256, 1}, {128, 1}, {64, 1}};
    int64_t tokens = a->tokens / MAX(a->experts, 1);
    bool found = false;
    for (size_t i = 0; i < (backend->build ? COUNT_OF(shapes) : 1); i++) {
        choice tried = {chosen->key, shapes[i][0] / 4 * shapes[i][1], 32 * shapes[i][1]};
        tried.key.threads = shapes[i][0];
        tried.key.scale = shapes[i][1];
        tried.key.shared_quads = (uint32_t)(8 * (2 * tried.tile_pairs + tried.tile_tokens));
        if (!is_usable(backend, &tried.key))
            continue;
        *chosen = tried;
        found = true;
        int64_t groups =
            CEIL_DIV(a->tokens, tried.tile_tokens) * CEIL_DIV(a->pairs, tried.tile_pairs);
        if ((tokens > tried.tile_tokens / 2 || tried.tile_tokens <= 32) &&
            (tried.key.scale == 1 || 4 * groups >= 3 * (int64_t)backend->processors))
            break;
    }
    return found;
}

static bool choose_kernel(const gpu_backend *backend, product_class kind,
                          const product_arguments *a, choice *chosen) {
    kernel_key *key = &chosen->key;
    *chosen = (choice){.key = {.team = backend->team, .type = a->branches[0].type}};
    if (kind == CLASS_MATRIX_TILES) {
        key->function = KERNEL_matrix_tiles;
        key->threads = backend->matrix_tiles.threads;
        key->shared_words = backend->matrix_tiles.shared_words;
        key->shared_quads = backend->matrix_tiles.shared_quads;
        chosen->tile_tokens = backend->matrix_tiles.tokens;
        chosen->tile_pairs = backend->matrix_tiles.pairs;
        /* Some experts get many more tokens than the average. */
        int64_t least = backend->matrix_tiles.least_tokens,
                tokens = a->experts ? 2 * (int64_t)a->tokens / a->experts : a->tokens;
        while (least && chosen->tile_tokens / 2 >= MAX(least, tokens))
            chosen->tile_tokens /= 2;
        key->scale = least ? (uint32_t)(chosen->tile_tokens / least) : 0;
        return is_usable(backend, key);
    }
    key->function = kind == CLASS_TILES ? KERNEL_tiles : KERNEL_matvec_codes;
    if (kind == CLASS_TILES)
        return choose_tiles(backend, a, chosen);
    if (kind == CLASS_CODES && choose_matvec(backend, a->columns, key))
        return true;
    key->function = KERNEL_matvec_floats;
    return choose_matvec(backend, a->columns, key);
}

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
    uint32_t first; /* the group's first node */
    uint32_t halves;
    int64_t all_pairs;
    bool is_normed;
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

int64_t count_pair_tiles(const product_arguments *a, int64_t tile_pairs) {
    int64_t tiles = 0;
    for (int i = 0; i < MOST_BRANCHES; i++)
        tiles += CEIL_DIV(a->branches[i].pairs, tile_pairs);
    return tiles;
}

/* Tiles take activations that are already normed, and tokens that are sorted by expert. */
static bp_status prepare_tiles(lowering *work, const product_group *group, group_progress *made,
                               const choice *chosen, launch *call) {
    product_arguments *a = &call->arguments.product;
    int64_t rows = a->tokens / a->outputs_per_input;
    if (chosen->key.function == KERNEL_matrix_tiles) {
        if (!made->halves)
            TRY(add_prelude(work, KERNEL_to_halves, made->first, SLOT_X, rows,
                            rows * a->columns * 2, call, &made->halves));
        call->tensors[SLOT_X] = made->halves;
        a->x_stride = 2 * (uint)a->columns;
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

static bp_status add_product(lowering *work, const product_group *group, group_progress *made) {
    const gpu_backend *backend = work->backend;
    launch described;
    memset(&described, 0, sizeof described);
    product_arguments *a = &described.arguments.product;
    choice chosen;
    describe_group(work, group, &described);
    product_class kind = class_of_product(work, group->product);
    uint32_t node = made->first + (group->norm != NULL);
    bp_status own = backend->add_own_product
                        ? backend->add_own_product(work, kind, &described, made->first, node)
                        : BP_UNSUPPORTED;
    if (own != BP_UNSUPPORTED)
        return own;
    if (!choose_kernel(backend, kind, a, &chosen))
        return BP_UNSUPPORTED;
    int64_t groups = 0;
    if (chosen.tile_tokens) {
        TRY(prepare_tiles(work, group, made, &chosen, &described));
        groups = count_pair_tiles(a, chosen.tile_pairs) * a->token_tiles;
    } else {
        /* Branches that run side by side share the device, as do tokens with their own weights. */
        int64_t share = (int64_t)backend->processors * backend->matvec_groups * a->pairs /
                        MAX(made->all_pairs, a->pairs) / (a->experts ? a->tokens : 1);
        a->groups_per_token = (int)MIN(CEIL_DIV(a->pairs, 4), MAX(share, 1));
        groups = (int64_t)a->groups_per_token * a->tokens;
    }
    return add_described(work, chosen.key, node, groups, &described);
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
    a->head_teams = a->tokens <= MOST_MATVEC_TOKENS ? 2 : 1;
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
        return norms.branch_count ? add_head_norms(work, &norms, first) : BP_OK;
    }
    for (uint32_t i = 0; work->backend->overlaps && i < group->branch_count; i++)
        made.all_pairs += CEIL_DIV(tensor_of(work, group->branches[i].weight)->shape[2], 2);
    for (uint32_t i = 0; i < group->branch_count; i++) {
        product_group alone = one_branch(&products, i);
        TRY(add_product(work, &alone, &made));
    }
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
