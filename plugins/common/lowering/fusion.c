#include "fusion.h"

/* A group as it grows. Each take_ function adds a node to it if it can, and says whether it did. */
typedef struct {
    const fusion_rules *rules;
    product_group *group;
    uint32_t first;
    uint32_t x; /* what its products multiply: the norm's result, if there is a norm */
    int kind;   /* their class */
    int64_t tokens;
} matcher;

uint32_t *count_readers(const node_slice *slices, size_t slice_count, const bp_tensor *tensors,
                        size_t tensor_count) {
    uint32_t *readers = NEW_ARRAY(uint32_t, tensor_count);
    if (!readers)
        return NULL;

    for (size_t n = 0; n < slice_count; n++)
        for (int i = 0; i < BP_MAX_INPUTS; i++)
            readers[tensors[slices[n].node.input[i]].base]++;
    return readers;
}

int64_t row_step(const bp_tensor *tensor) {
    int64_t step = 0;
    int64_t rows = 1;

    for (int axis = 2; axis >= 0; axis--) {
        if (tensor->shape[axis] <= 1)
            continue;
        if (rows == 1)
            step = tensor->stride[axis];
        else if (tensor->stride[axis] != step * rows)
            return -1;
        rows *= tensor->shape[axis];
    }
    return step;
}

static const bp_tensor *tensor_of(const matcher *match, uint32_t index) {
    return &match->rules->tensors[index];
}

/* The branch whose result `input` is or views, if nothing else needs that result. */
static product_branch *sole_source(const matcher *match, uint32_t input) {
    uint32_t base = tensor_of(match, input)->base;
    const bp_tensor *whole = tensor_of(match, base);
    if (match->rules->readers[base] != 1 || whole->role != BP_ROLE_SCRATCH ||
        bp_tensor_values(tensor_of(match, input)) != bp_tensor_values(whole))
        return NULL;

    for (uint32_t i = 0; i < match->group->branch_count; i++) {
        product_branch *branch = &match->group->branches[i];
        if (branch->result == base && !branch->store)
            return branch;
    }
    return NULL;
}

bool stays_the_same(const fusion_rules *rules, uint32_t index, uint32_t first, uint32_t count) {
    const bp_tensor *tensor = &rules->tensors[index];
    for (uint32_t n = first; n < first + count; n++)
        if (rules->tensors[rules->slices[n].node.output].base == tensor->base)
            return false;
    return tensor->role != BP_ROLE_STATE;
}

static bool is_settled(const matcher *match, uint32_t index) {
    return stays_the_same(match->rules, index, match->first, match->group->node_count);
}

static bool resembles_first_product(const matcher *match, const node_slice *slice) {
    const bp_node *node = &slice->node;
    const bp_node *first = match->group->product;
    const bp_tensor *weight = tensor_of(match, node->input[1]);
    const bp_tensor *first_weight = tensor_of(match, first->input[1]);

    bool has_same_experts = node->input[2] == first->input[2] &&
                            slice->first_id == match->group->first_id &&
                            weight->shape[1] == first_weight->shape[1];
    if (node->op != first->op || !has_same_experts)
        return false;

    /* Quantized branches share one rounding of the activations. */
    bool share_rounding = has_blocks(weight->type) && has_blocks(first_weight->type);
    return !share_rounding || node->precision == first->precision;
}

static bool take_product(matcher *match, const node_slice *slice) {
    const bp_node *node = &slice->node;
    product_group *group = match->group;
    if (node->input[0] != match->x || group->branch_count == MOST_BRANCHES)
        return false;
    if (!is_settled(match, node->input[1]) || !is_settled(match, node->input[2]))
        return false;

    int kind = match->rules->class_of(match->rules->user, node);
    if (!kind)
        return false;

    if (!group->product) {
        group->product = node;
        group->first_id = slice->first_id;
        match->kind = kind;
        match->tokens = bp_tensor_rows(tensor_of(match, match->x));
    } else if (kind != match->kind || !resembles_first_product(match, slice)) {
        return false;
    }

    group->branches[group->branch_count++] =
        (product_branch){.weight = node->input[1], .result = node->output};
    return true;
}

/* One row for all tokens or a row for each, with nothing else broadcast. */
static bool is_plain_addend(const matcher *match, uint32_t index, const bp_tensor *sum) {
    const bp_tensor *addend = tensor_of(match, index);
    int64_t rows = bp_tensor_rows(addend);
    return (rows == 1 || rows == match->tokens) && row_step(addend) >= 0 &&
           addend->shape[3] == sum->shape[3] && addend->stride[3] == sizeof(float) &&
           is_settled(match, index);
}

static bool take_addend(matcher *match, const bp_node *add, uint32_t result, uint32_t addend) {
    product_branch *branch = sole_source(match, result);
    if (!branch || branch->result != result || branch->turns)
        return false;

    int count = (branch->addends[0] != 0) + (branch->addends[1] != 0);
    int most = branch == &match->group->branches[0] ? 2 : 1;
    const bp_tensor *sum = tensor_of(match, add->output);
    if (count == most || !is_plain_addend(match, addend, sum) ||
        bp_tensor_values(sum) != bp_tensor_values(tensor_of(match, result)))
        return false;

    branch->addends[count] = addend;
    branch->result = add->output;
    return true;
}

static bool take_add(matcher *match, const bp_node *node) {
    return take_addend(match, node, node->input[0], node->input[1]) ||
           take_addend(match, node, node->input[1], node->input[0]);
}

/* [tokens, heads, size], contiguous. */
static bool is_split_into_heads(const matcher *match, const bp_tensor *tensor) {
    return bp_tensor_is_contiguous(tensor) && tensor->shape[1] == match->tokens;
}

bool are_same_rope(const bp_node *a, const bp_node *b) {
    return a->input[1] == b->input[1] && a->input[2] == b->input[2] &&
           memcmp(a->params.words, b->params.words, sizeof a->params.words) == 0;
}

static bool take_rope(matcher *match, const bp_node *node) {
    product_branch *branch = sole_source(match, node->input[0]);
    if (!branch || branch->turns)
        return false;

    const bp_tensor *heads = tensor_of(match, node->input[0]);
    if (!is_split_into_heads(match, heads) || heads->shape[3] != node->params.rope.dims)
        return false;
    if (!is_settled(match, node->input[1]) || !is_settled(match, node->input[2]))
        return false;
    if (match->group->rope && !are_same_rope(match->group->rope, node))
        return false;

    match->group->rope = node;
    branch->turns = true;
    branch->result = node->output;
    return true;
}

bool is_by_head(const bp_tensor *rows, int64_t tokens) {
    int64_t heads = rows->shape[1];
    int64_t head_bytes = rows->shape[3] * 4;
    if (rows->shape[0] != 1 || rows->shape[2] != tokens)
        return false;

    return (heads == 1 || rows->stride[1] == head_bytes) &&
           (tokens == 1 || rows->stride[2] == heads * head_bytes);
}

static bool take_store(matcher *match, const node_slice *slice) {
    const bp_node *node = &slice->node;
    product_branch *branch = sole_source(match, node->input[0]);
    const bp_tensor *cache = tensor_of(match, node->output);
    if (!branch || slice->first_id || cache->type != BP_TYPE_F16)
        return false;

    uint32_t ids = node->input[1];
    if (!is_by_head(tensor_of(match, node->input[0]), match->tokens) ||
        bp_tensor_rows(tensor_of(match, ids)) != 1 || !is_settled(match, ids))
        return false;

    /* Branches share their ids, but not a cache. */
    for (uint32_t i = 0; i < match->group->branch_count; i++) {
        const bp_node *other = match->group->branches[i].store;
        if (other &&
            (other->input[1] != ids || tensor_of(match, other->output)->base == cache->base))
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
        bool is_bare = !branch->addends[0] && !branch->turns;
        if (!is_bare || branch->result != node->input[i] ||
            sole_source(match, node->input[i]) != branch)
            return false;
    }

    const bp_tensor *gate = tensor_of(match, group->branches[0].weight);
    const bp_tensor *up = tensor_of(match, group->branches[1].weight);
    if (gate->type != up->type || gate->layout != up->layout || gate->shape[2] != up->shape[2])
        return false;

    group->gate = node;
    return true;
}

static bool take_sum(matcher *match, const bp_node *node) {
    product_group *group = match->group;
    if (!sole_source(match, node->input[0]) || node->input[0] != group->product->output ||
        group->product->op != BP_OP_MATMUL_INDEXED || group->branch_count != 1 || group->first_id)
        return false;

    const bp_tensor *sum = tensor_of(match, node->output);
    const bp_tensor *addend = tensor_of(match, node->input[2]);
    if (node->input[2] && (addend->stride[3] != sizeof(float) || addend->shape[3] != sum->shape[3]))
        return false;
    if (!bp_tensor_is_contiguous(tensor_of(match, node->input[1])) ||
        !is_settled(match, node->input[1]) || !is_settled(match, node->input[2]))
        return false;

    group->sum = node;
    group->branches[0].addends[0] = node->input[2];
    group->branches[0].result = node->output;
    return true;
}

static bool take_next(matcher *match, const node_slice *slice) {
    const bp_node *node = &slice->node;
    if (match->group->gate || match->group->sum)
        return false;
    if (node->op == BP_OP_WEIGHTED_SUM)
        return !match->group->norm && take_sum(match, node);
    if (is_product(slice->row))
        return take_product(match, slice);
    if (slice->row->is_gate)
        return take_gate(match, node);

    bool is_dense = match->group->product && match->group->product->op == BP_OP_MATMUL;
    if (!is_dense)
        return false;

    switch (node->op) {
    case BP_OP_ADD: return take_add(match, node);
    case BP_OP_ROPE: return take_rope(match, node);
    case BP_OP_SET_ROWS: return take_store(match, slice);
    default: return false;
    }
}

/* A fused norm's result is never written, so the group's products must be its only readers. */
static bool can_hide_norm(const matcher *match) {
    const bp_tensor *normed = tensor_of(match, match->x);
    return match->rules->readers[match->x] == match->group->branch_count &&
           normed->base == match->x && normed->role == BP_ROLE_SCRATCH;
}

bool find_product_group(const fusion_rules *rules, uint32_t first, product_group *group) {
    const bp_node *node = &rules->slices[first].node;
    matcher match = {.rules = rules, .group = group, .first = first, .x = node->input[0]};
    *group = (product_group){.x = node->input[0]};
    if (!is_settled(&match, group->x))
        return false;

    if (node->op == BP_OP_RMS_NORM && rules->fuses) {
        if (!is_settled(&match, node->input[1]))
            return false;
        group->norm = node;
        group->node_count = 1;
        match.x = node->output;
    }

    size_t most_nodes = rules->fuses ? rules->slice_count - first : 1;
    while (group->node_count < most_nodes &&
           take_next(&match, &rules->slices[first + group->node_count]))
        group->node_count++;

    return group->branch_count && (!group->norm || can_hide_norm(&match));
}

/* Whether `table` views the scores with a row for each one. */
static bool is_table_of(const bp_tensor *table, const bp_tensor *scores) {
    const int64_t shape[] = {1, scores->shape[2], scores->shape[3], 1};
    return table->base == scores->base && table->offset == scores->offset &&
           bp_tensor_rows(scores) == scores->shape[2] &&
           memcmp(table->shape, shape, sizeof shape) == 0 && bp_tensor_is_contiguous(scores) &&
           bp_tensor_is_contiguous(table);
}

uint32_t find_shares(const fusion_rules *rules, uint32_t top_k) {
    if (!rules->fuses || top_k + 2 >= rules->slice_count)
        return 0;

    const bp_node *choice = &rules->slices[top_k].node;
    const bp_node *lookup = &rules->slices[top_k + 1].node;
    const bp_node *softmax = &rules->slices[top_k + 2].node;
    if (lookup->op != BP_OP_GET_ROWS || softmax->op != BP_OP_SOFTMAX)
        return 0;
    if (lookup->input[1] != choice->output ||
        !is_table_of(&rules->tensors[lookup->input[0]], &rules->tensors[choice->input[0]]))
        return 0;

    /* The chosen scores are never written, so only the softmax may read them. */
    const bp_tensor *chosen = &rules->tensors[softmax->input[0]];
    if (chosen->base != lookup->output || chosen->role != BP_ROLE_SCRATCH ||
        rules->readers[chosen->base] != 1)
        return 0;

    const bp_tensor *ids = &rules->tensors[choice->output];
    if (!bp_tensor_is_contiguous(chosen) ||
        memcmp(chosen->shape, ids->shape, sizeof ids->shape) != 0)
        return 0;
    return softmax->output;
}
