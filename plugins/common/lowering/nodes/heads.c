/* Finds the norms, RoPEs and cache writes that finish the heads of queries, keys and values, and
 * gives them to the kernel finish_heads. Each of up to three branches has those steps in that
 * order, or only some of them. */
#include "plugins/common/lowering/lowering.h"

/* A crew holds whole blocks of q8_0. */
#define LEAST_CREW 8

typedef struct {
    uint32_t x; /* [tokens, heads, size], or with the first two exchanged if a store reads it */
    const bp_node *norm, *rope, *store;
    const bp_node *last;
} head_branch;

typedef struct {
    const lowering *work;
    kernel_key key;
    uint32_t first, node_count;
    int64_t tokens;
    head_branch branches[MOST_BRANCHES];
    uint32_t branch_count;
    const bp_node *rope, *store; /* one of each stands for all, as they must be alike */
} head_group;

/* Matching ------------------------------------------------------------------------------------- */

static int token_axis(const bp_node *node) {
    return node->op == BP_OP_SET_ROWS ? 2 : 1;
}

static bool has_settled_input(const head_group *group, const bp_node *node, int input) {
    const fusion_rules rules = rules_of(group->work);
    return stays_the_same(&rules, node->input[input], group->first, group->node_count);
}

/* Two stores may share a cache if each has its own columns. */
static bool are_apart(const bp_tensor *a, const bp_tensor *b) {
    if (a->base != b->base)
        return true;
    if (!have_same_strides(a, b) || (a->shape[1] > 1 && a->stride[1] % a->stride[2] != 0))
        return false;

    const bp_tensor *early = a->offset < b->offset ? a : b, *late = a->offset < b->offset ? b : a;
    const int64_t gap = (int64_t)(late->offset - early->offset);
    return gap >= bp_row_bytes(early->type, early->shape[3]) &&
           gap + bp_row_bytes(late->type, late->shape[3]) <= a->stride[2];
}

static bool suits_store(const head_group *group, const node_slice *slice) {
    const bp_node *node = &slice->node;
    const bp_tensor *cache = tensor_of(group->work, node->output);
    const bp_tensor *ids = tensor_of(group->work, node->input[1]);
    const bool has_floats = cache->type == BP_TYPE_F16 || cache->type == BP_TYPE_F32;
    if (cache->type != BP_TYPE_Q8_0 && !(has_floats && rows_are_aligned(cache)))
        return false;
    if (slice->first_id || bp_tensor_rows(ids) != 1 || !bp_tensor_is_contiguous(ids) ||
        cache->stride[2] <= 0 || (group->store && group->store->input[1] != node->input[1]))
        return false;

    for (uint32_t i = 0; i < group->branch_count; i++) {
        const bp_node *other = group->branches[i].store;
        if (other && !are_apart(cache, tensor_of(group->work, other->output)))
            return false;
    }
    return true;
}

/* A thread's four values must all turn, and find their partners in one four. */
static bool suits_rope(const head_group *group, const bp_node *node) {
    return node->params.rope.dims % 8 == 0 && (!group->rope || are_same_rope(group->rope, node));
}

static bool suits_kernel(const head_group *group, const node_slice *slice) {
    const bp_node *node = &slice->node;
    if (node->op != BP_OP_RMS_NORM && node->op != BP_OP_ROPE && node->op != BP_OP_SET_ROWS)
        return false;

    const bp_tensor *x = tensor_of(group->work, node->input[0]);
    if (x->type != BP_TYPE_F32 || x->stride[3] != sizeof(float) || !rows_are_aligned(x) ||
        x->shape[0] != 1 || x->shape[3] % 4 != 0 || x->shape[3] / 4 > group->key.threads)
        return false;
    if (group->node_count && x->shape[token_axis(node)] != group->tokens)
        return false;
    if (!has_settled_input(group, node, 1) || !has_settled_input(group, node, 2))
        return false;

    if (node->op == BP_OP_SET_ROWS)
        return suits_store(group, slice);
    if (!rows_are_aligned(tensor_of(group->work, node->output)))
        return false;
    if (node->op == BP_OP_ROPE)
        return suits_rope(group, node);
    return rows_are_aligned(tensor_of(group->work, node->input[1]));
}

/* Whether the node can be a branch's next step, so that the last one's result is never written. */
static bool continues(const head_group *group, const head_branch *branch, const bp_node *node) {
    const uint32_t result = branch->last->output;
    if (branch->store || !is_read_once(group->work, result))
        return false;
    if (node->op != BP_OP_SET_ROWS)
        return node->op == BP_OP_ROPE && !branch->rope && node->input[0] == result;

    const bp_tensor *rows = tensor_of(group->work, node->input[0]);
    const bp_tensor *heads = tensor_of(group->work, result);
    return rows->base == result && rows->shape[1] == heads->shape[2] &&
           rows->shape[3] == heads->shape[3] && is_by_head(rows, group->tokens);
}

/* The one that the node continues or starts; null if it can do neither. */
static head_branch *branch_for(head_group *group, const bp_node *node) {
    for (uint32_t i = 0; i < group->branch_count; i++)
        if (continues(group, &group->branches[i], node))
            return &group->branches[i];

    if (group->branch_count == MOST_BRANCHES || !has_settled_input(group, node, 0))
        return NULL;
    group->branches[group->branch_count] = (head_branch){.x = node->input[0]};
    return &group->branches[group->branch_count++];
}

static bool take_node(head_group *group, const node_slice *slice) {
    const bp_node *node = &slice->node;
    head_branch *branch = suits_kernel(group, slice) ? branch_for(group, node) : NULL;
    if (!branch)
        return false;

    if (node->op == BP_OP_RMS_NORM)
        branch->norm = node;
    else if (node->op == BP_OP_ROPE)
        group->rope = branch->rope = node;
    else
        group->store = branch->store = node;

    branch->last = node;
    group->tokens = tensor_of(group->work, node->input[0])->shape[token_axis(node)];
    group->node_count++;
    return true;
}

/* Launching ------------------------------------------------------------------------------------ */

static head_arguments describe_heads(const head_group *group, const head_branch *branch) {
    const bp_tensor *x = tensor_of(group->work, branch->x);
    const bp_tensor *result = tensor_of(group->work, branch->last->output);
    const int x_tokens = branch->norm || branch->rope ? 1 : 2;
    const int result_tokens = token_axis(branch->last);

    int crew = MAX(LEAST_CREW, (int)group->key.team);
    while (4 * (int64_t)crew < x->shape[3])
        crew *= 2;

    return (head_arguments){.count = (int)x->shape[3 - x_tokens],
                            .size = (int)x->shape[3],
                            .crew = crew,
                            .token_stride = (uint)x->stride[x_tokens],
                            .head_stride = (uint)x->stride[3 - x_tokens],
                            .is_normed = branch->norm != NULL,
                            .has_weight = branch->norm && branch->norm->input[1],
                            .epsilon = branch->norm ? branch->norm->params.epsilon : 0,
                            .turns = branch->rope != NULL,
                            .type = result->type,
                            .cache_rows = branch->store ? (int)result->shape[2] : 0,
                            .result_stride = (uint)result->stride[result_tokens],
                            .result_head_stride = (uint)result->stride[3 - result_tokens]};
}

static bp_status add_branches(lowering *work, const head_group *group, const head_branch *branches,
                              uint32_t count) {
    launch call = {.arguments.product.tokens = (int)group->tokens};
    product_arguments *arguments = &call.arguments.product;
    if (group->store)
        call.tensors[SLOT_CACHE_ROWS] = group->store->input[1];
    if (group->rope) {
        arguments->rope = describe_rope(group->rope);
        call.tensors[SLOT_POSITIONS] = group->rope->input[1];
        call.tensors[SLOT_FACTORS] = group->rope->input[2];
    }

    int64_t groups = 0;
    for (uint32_t i = 0; i < MOST_BRANCHES; i++) {
        head_arguments *heads = &arguments->heads[i];
        if (i < count) {
            const uint32_t slots = BRANCH_SLOTS * i;
            call.tensors[SLOT_WEIGHT + slots] = branches[i].x;
            call.tensors[SLOT_ADDEND + slots] = branches[i].norm ? branches[i].norm->input[1] : 0;
            call.tensors[SLOT_RESULT + slots] = branches[i].last->output;
            call.written |= 1U << (SLOT_RESULT + slots);

            *heads = describe_heads(group, &branches[i]);
            groups += CEIL_DIV(group->tokens * heads->count, (int)group->key.threads / heads->crew);
            call.bytes += 8 * (uint64_t)bp_tensor_values(tensor_of(work, branches[i].x));
        }
        heads->groups_end = (int)groups;
    }
    return add_described(work, group->key, group->first + group->node_count - 1, groups, &call);
}

bp_status lower_heads(lowering *work, uint32_t first, uint32_t *taken) {
    head_group group = {.work = work, .key.function = KERNEL_finish_heads, .first = first};
    *taken = 0;
    if (!work->backend->fuses || !size_plain(work->backend, &group.key))
        return BP_OK;

    for (uint32_t next = first; next < work->slice_count; next++)
        if (!take_node(&group, &work->slices[next]))
            break;

    /* A norm by itself has a kernel that takes in more of what follows. */
    if (group.node_count == 1 && group.branches[0].norm)
        return BP_OK;

    /* A kernel that is built for its launch has slots for only one branch. */
    const uint32_t each = work->backend->build ? 1 : group.branch_count;
    for (uint32_t i = 0; i < group.branch_count; i += each)
        TRY(add_branches(work, &group, &group.branches[i], each));
    *taken = group.node_count;
    return BP_OK;
}
