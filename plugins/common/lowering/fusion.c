#include "plugins/common/lowering/fusion.h"
#include "plugins/common/blocks.h"

/* A team norms a head; longer rows are better off with a group each. */
#define LARGEST_HEAD 256

typedef struct {
    const fusion_rules *rules;
    product_group *group;
    uint32_t first;
    int kind;
    int64_t tokens;
} matcher;

uint32_t *count_readers(const bp_node *nodes, size_t node_count, const bp_tensor *tensors,
                        size_t tensor_count) {
    uint32_t *readers = NEW_ARRAY(uint32_t, tensor_count);
    for (size_t n = 0; readers && n < node_count; n++)
        for (int i = 0; i < BP_MAX_INPUTS; i++)
            readers[tensors[nodes[n].input[i]].base]++;
    return readers;
}

int64_t row_step(const bp_tensor *tensor) {
    int64_t step = 0, rows = 1;
    for (int axis = 2; axis >= 0; rows *= tensor->shape[axis--]) {
        if (tensor->shape[axis] > 1 && rows == 1)
            step = tensor->stride[axis];
        else if (tensor->shape[axis] > 1 && tensor->stride[axis] != step * rows)
            return -1;
    }
    return step;
}

static const bp_tensor *tensor_of(const matcher *match, uint32_t index) {
    return &match->rules->tensors[index];
}

/* The branch whose result `input` is or views, if nothing else needs that result. */
static product_branch *sole_source(const matcher *match, uint32_t input) {
    uint32_t base = tensor_of(match, input)->base;
    for (product_branch *branch = match->group->branches;
         branch < match->group->branches + match->group->branch_count; branch++)
        if (branch->result == base && !branch->store && match->rules->readers[base] == 1 &&
            tensor_of(match, base)->role == BP_ROLE_SCRATCH &&
            bp_tensor_values(tensor_of(match, input)) == bp_tensor_values(tensor_of(match, base)))
            return branch;
    return NULL;
}

/* Whether a tensor stays the same while the group runs. */
static bool is_settled(const matcher *match, uint32_t index) {
    const bp_tensor *tensor = tensor_of(match, index);
    for (uint32_t n = 0; n < match->group->node_count; n++)
        if (tensor_of(match, match->rules->nodes[match->first + n].output)->base == tensor->base)
            return false;
    return tensor->role != BP_ROLE_STATE;
}

static bool take_product(matcher *match, const bp_node *node, uint32_t x) {
    product_group *group = match->group;
    const bp_node *first = group->product ? group->product : node;
    if ((node->op != BP_OP_MATMUL && node->op != BP_OP_MATMUL_INDEXED) || node->input[0] != x ||
        group->branch_count == MOST_BRANCHES)
        return false;
    if (node->op != first->op || node->input[2] != first->input[2] ||
        node->reserved != first->reserved ||
        tensor_of(match, node->input[1])->shape[1] != tensor_of(match, first->input[1])->shape[1])
        return false;
    /* Quantized branches share one rounding of the activations. */
    if (node->precision != first->precision && has_blocks(tensor_of(match, node->input[1])->type) &&
        has_blocks(tensor_of(match, first->input[1])->type))
        return false;
    int kind = match->rules->class_of(match->rules->user, node);
    if (!kind || (group->branch_count && kind != match->kind) ||
        !is_settled(match, node->input[1]) || !is_settled(match, node->input[2]))
        return false;
    match->kind = kind;
    match->tokens = bp_tensor_rows(tensor_of(match, x));
    group->product = first;
    group->branches[group->branch_count++] =
        (product_branch){.weight = node->input[1], .result = node->output};
    return true;
}

static bool take_add(matcher *match, const bp_node *node) {
    for (int side = 0; side < 2; side++) {
        product_branch *branch = sole_source(match, node->input[side]);
        const bp_tensor *other = tensor_of(match, node->input[!side]),
                        *sum = tensor_of(match, node->output);
        if (!branch || branch->result != node->input[side] || branch->turns || branch->head_norm ||
            branch->addends[branch == match->group->branches] ||
            !is_settled(match, node->input[!side]))
            continue;
        if ((bp_tensor_rows(other) != 1 && bp_tensor_rows(other) != match->tokens) ||
            row_step(other) < 0 || other->shape[3] != sum->shape[3] ||
            other->stride[3] != sizeof(float) ||
            bp_tensor_values(sum) != bp_tensor_values(tensor_of(match, branch->result)))
            continue;
        branch->addends[branch->addends[0] != 0] = node->input[!side];
        branch->result = node->output;
        return true;
    }
    return false;
}

static bool take_head_norm(matcher *match, const bp_node *node) {
    product_branch *branch = sole_source(match, node->input[0]);
    const bp_tensor *heads = tensor_of(match, node->input[0]);
    if (!branch || branch->turns || branch->head_norm || !node->input[1] ||
        !bp_tensor_is_contiguous(heads) || heads->shape[1] != match->tokens ||
        heads->shape[3] % 2 || heads->shape[3] > LARGEST_HEAD || !is_settled(match, node->input[1]))
        return false;
    for (uint32_t i = 0; i < match->group->branch_count; i++) {
        const bp_node *other = match->group->branches[i].head_norm;
        if (other && (other->params.epsilon != node->params.epsilon ||
                      tensor_of(match, other->output)->shape[3] != heads->shape[3]))
            return false;
    }
    branch->head_norm = node;
    branch->result = node->output;
    return true;
}

static bool take_rope(matcher *match, const bp_node *node) {
    product_branch *branch = sole_source(match, node->input[0]);
    const bp_tensor *heads = tensor_of(match, node->input[0]);
    const bp_node *earlier = match->group->rope;
    if (!branch || branch->turns || !bp_tensor_is_contiguous(heads) ||
        heads->shape[1] != match->tokens || heads->shape[3] != node->params.rope.dims)
        return false;
    if (!is_settled(match, node->input[1]) || !is_settled(match, node->input[2]) ||
        (branch->head_norm && tensor_of(match, branch->result)->shape[3] != heads->shape[3]))
        return false;
    if (earlier &&
        (earlier->input[1] != node->input[1] || earlier->input[2] != node->input[2] ||
         memcmp(earlier->params.words, node->params.words, sizeof node->params.words) != 0))
        return false;
    match->group->rope = node;
    branch->turns = true;
    branch->result = node->output;
    return true;
}

static bool take_store(matcher *match, const bp_node *node) {
    product_branch *branch = sole_source(match, node->input[0]);
    const bp_tensor *rows = tensor_of(match, node->input[0]),
                    *cache = tensor_of(match, node->output);
    int64_t head_bytes = rows->shape[3] * 4;
    if (!branch || node->reserved || cache->type != BP_TYPE_F16 || rows->shape[0] != 1 ||
        rows->shape[2] != match->tokens || bp_tensor_rows(tensor_of(match, node->input[1])) != 1 ||
        !is_settled(match, node->input[1]))
        return false;
    /* The rows must be the result's [tokens, heads, size] with the first two exchanged. */
    if ((rows->shape[1] > 1 && rows->stride[1] != head_bytes) ||
        (rows->shape[2] > 1 && rows->stride[2] != rows->shape[1] * head_bytes))
        return false;
    for (uint32_t i = 0; i < match->group->branch_count; i++) {
        const bp_node *other = match->group->branches[i].store;
        if (other && (tensor_of(match, other->output)->base == cache->base ||
                      other->input[1] != node->input[1]))
            return false;
    }
    branch->store = node;
    return true;
}

static bool take_gate(matcher *match, const bp_node *node) {
    product_group *group = match->group;
    if (group->branch_count != 2)
        return false;
    for (int i = 0; i < 2; i++) {
        const product_branch *branch = &group->branches[i];
        if (sole_source(match, node->input[i]) != branch || branch->result != node->input[i] ||
            branch->addends[0] || branch->turns || branch->head_norm)
            return false;
    }
    const bp_tensor *a = tensor_of(match, group->branches[0].weight),
                    *b = tensor_of(match, group->branches[1].weight);
    if (a->type != b->type || a->layout != b->layout || a->shape[2] != b->shape[2])
        return false;
    group->gate = node;
    return true;
}

static bool take_next(matcher *match, const bp_node *node, uint32_t x) {
    if (match->group->gate)
        return false;
    bool is_dense = match->group->product && match->group->product->op == BP_OP_MATMUL;
    switch (node->op) {
    case BP_OP_MATMUL:
    case BP_OP_MATMUL_INDEXED: return take_product(match, node, x);
    case BP_OP_ADD: return is_dense && take_add(match, node);
    case BP_OP_RMS_NORM: return is_dense && take_head_norm(match, node);
    case BP_OP_ROPE: return is_dense && take_rope(match, node);
    case BP_OP_SET_ROWS: return is_dense && take_store(match, node);
    default: return node->op >= BP_OP_SWIGLU && node->op <= BP_OP_REGLU && take_gate(match, node);
    }
}

bool find_product_group(const fusion_rules *rules, uint32_t first, product_group *group) {
    const bp_node *node = &rules->nodes[first];
    matcher match = {.rules = rules, .group = group, .first = first};
    bool normed = node->op == BP_OP_RMS_NORM && rules->fuses;
    uint32_t x = normed ? node->output : node->input[0];
    *group = (product_group){.x = node->input[0], .norm = normed ? node : NULL};
    if (!is_settled(&match, node->input[0]) || (normed && !is_settled(&match, node->input[1])))
        return false;
    group->node_count = normed;
    while (first + group->node_count < rules->node_count && (rules->fuses || !group->node_count) &&
           take_next(&match, &rules->nodes[first + group->node_count], x))
        group->node_count++;
    /* A fused norm is never written, so the group's products must be its only readers. */
    return group->branch_count && (!normed || (rules->readers[x] == group->branch_count &&
                                               tensor_of(&match, x)->base == x &&
                                               tensor_of(&match, x)->role == BP_ROLE_SCRATCH));
}

uint32_t find_shares(const fusion_rules *rules, uint32_t top_k) {
    const bp_node *choice = &rules->nodes[top_k];
    if (!rules->fuses || top_k + 2 >= rules->node_count || choice[1].op != BP_OP_GET_ROWS ||
        choice[2].op != BP_OP_SOFTMAX || choice[1].input[1] != choice->output)
        return 0;
    const bp_tensor *scores = &rules->tensors[choice->input[0]],
                    *ids = &rules->tensors[choice->output],
                    *table = &rules->tensors[choice[1].input[0]],
                    *chosen = &rules->tensors[choice[2].input[0]];
    const int64_t as_table[] = {1, scores->shape[2], scores->shape[3], 1};
    bool reads_scores = table->base == scores->base && table->offset == scores->offset &&
                        bp_tensor_rows(scores) == scores->shape[2] &&
                        memcmp(table->shape, as_table, sizeof as_table) == 0 &&
                        bp_tensor_is_contiguous(scores) && bp_tensor_is_contiguous(table);
    return reads_scores && chosen->base == choice[1].output && chosen->role == BP_ROLE_SCRATCH &&
                   rules->readers[chosen->base] == 1 && bp_tensor_is_contiguous(chosen) &&
                   memcmp(chosen->shape, ids->shape, sizeof ids->shape) == 0
               ? choice[2].output
               : 0;
}
