/* Chooses a kernel for a node that runs alone, and describes the node to it. */
#include "plugins/common/lowering/fusion.h"
#include "plugins/common/lowering/lowering.h"

#define LEAST_THREADS 16
#define FIRST_SORTED_RUN 128
#define PLAIN_GROUPS_PER_PROCESSOR 32
#define MOST_TURNS 16

/* Plain kernels loop over their work, so the grid needs only to fill the device. But lavapipe
 * silently ends a thread's loops after 65,535 rounds in all, so no group gets very much. */
static int64_t enough_groups(const gpu_backend *backend, int64_t wanted) {
    return MAX(MIN(wanted, PLAIN_GROUPS_PER_PROCESSOR * (int64_t)backend->processors),
               CEIL_DIV(wanted, MOST_TURNS));
}

static bool is_same_code(const kernel_key *a, const kernel_key *b) {
    return a->function == b->function && a->type == b->type &&
           (a->scale == b->scale || a->function == KERNEL_matrix_tiles);
}

bool is_usable(const gpu_backend *backend, const kernel_key *key) {
    for (const known_kernel *known = backend->kernels;
         known != backend->kernels + backend->kernel_count; known++)
        if (known->verdict != BP_OK && is_same_code(&known->key, key) &&
            (known->verdict == BP_UNSUPPORTED || key->threads >= known->key.threads))
            return false;
    return key->threads && key->threads <= backend->most_threads &&
           (key->function >= KERNEL_matrix_tiles ||
            4 * key->shared_words + 16 * key->shared_quads <= backend->shared_bytes);
}

bool size_plain(const gpu_backend *backend, kernel_key *key) {
    bool attends = key->function == KERNEL_attention;
    for (key->threads = attends ? MOST_ATTENTION_THREADS : MOST_PLAIN_THREADS;
         key->threads >= (attends ? ATTENTION_VALUES / 4 : LEAST_THREADS); key->threads /= 2) {
        key->team = MIN(backend->team, key->threads);
        key->shared_words = attends ? ATTENTION_ROWS * (key->threads + ATTENTION_KEYS)
                            : key->function == KERNEL_plain_product
                                ? PLAIN_PRODUCT_TOKENS * key->threads
                                : MAX(key->threads, 2 * MOST_SPLITS);
        key->shared_quads = attends ? ATTENTION_KEYS * ATTENTION_VALUES / 4 : 0;
        if (is_usable(backend, key))
            return true;
    }
    return false;
}

bp_status choose_plain(const lowering *work, kernel_key *key) {
    if (size_plain(work->backend, key))
        return BP_OK;
    char name[64];
    describe_kernel(key, name, sizeof name);
    return FAIL(work->error, BP_UNSUPPORTED, "the driver can't build the kernel %s", name);
}

bp_status add_launch(lowering *work, kernel_key key, uint32_t node, int64_t groups,
                     launch **added) {
    launch_list *list = work->list;
    if (groups > INT32_MAX)
        return FAIL(work->error, BP_UNSUPPORTED, "it needs more groups than one launch can have");
    if (!RESERVE(list->launches, list->capacity, list->count + 1))
        return NO_MEMORY(work->error);
    *added = &list->launches[list->count++];
    memset(*added, 0, sizeof **added);
    (*added)->key = key;
    (*added)->groups = (uint32_t)groups;
    (*added)->node = work->origins[node];
    return BP_OK;
}

bp_status add_described(lowering *work, kernel_key key, uint32_t node, int64_t groups,
                        const launch *described) {
    launch *call;
    TRY(add_launch(work, key, node, groups, &call));
    *call = *described;
    call->key = key;
    call->groups = (uint32_t)groups;
    call->node = work->origins[node];
    return BP_OK;
}

bp_status add_temporary(lowering *work, int64_t bytes, uint32_t *index) {
    return add_tensor(work,
                      (bp_tensor){.role = BP_ROLE_SCRATCH,
                                  .base = (uint32_t)work->list->tensor_count,
                                  .shape = {1, 1, 1, CEIL_DIV(bytes, 4)},
                                  .stride[3] = 4,
                                  .size = ROUND_UP((uint64_t)bytes, 4)},
                      index);
}

bp_status add_partials(lowering *work, int64_t bytes, uint32_t *index) {
    TRY(add_temporary(work, bytes, index));
    work->list->tensors[*index].slot = AMONG_PARTIALS;
    return BP_OK;
}

bool rows_are_aligned(const bp_tensor *tensor) {
    uint64_t bits = tensor->offset;
    for (int axis = 0; axis < 3; axis++)
        bits |= tensor->shape[axis] > 1 ? (uint64_t)tensor->stride[axis] : 0;
    return bits % 16 == 0;
}

rope_arguments describe_rope(const bp_node *node) {
    const bp_rope_params *rope = &node->params.rope;
    return (rope_arguments){.pairs = (int)rope->dims / 2,
                            .is_apart = rope->pairing == BP_ROPE_HALVES,
                            .has_factors = node->input[2] != 0,
                            .log2_step = (float)(-2 * log2((double)rope->base) / rope->dims),
                            .position_scale = rope->position_scale,
                            .magnitude = rope->magnitude,
                            .ramp_start = rope->ramp_start,
                            .ramp_width = rope->ramp_end - rope->ramp_start};
}

static void describe_operand(const lowering *work, launch *call, int slot, uint32_t index) {
    const bp_tensor *tensor = tensor_of(work, index);
    operand *target = &call->arguments.node.operands[slot];
    call->tensors[slot] = index;
    if (!index)
        return;
    *target = (operand){.type = tensor->type,
                        .is_present = 1,
                        .is_split = tensor->layout != 0,
                        .is_aligned = rows_are_aligned(tensor)};
    for (int axis = 0; axis < BP_RANK; axis++) {
        target->shape[axis] = (int)tensor->shape[axis];
        target->stride[axis] = tensor->shape[axis] > 1 ? (uint)tensor->stride[axis] : 0;
    }
}

static void describe_params(const lowering *work, const bp_node *node, node_arguments *a) {
    const bp_params *params = &node->params;
    a->op = node->op;
    a->first_id = (int)node->reserved;
    /* A clamp's bounds and a norm's epsilon lie where these do. */
    a->first = params->scale.factor;
    a->second = params->scale.bias;
    a->is_descending = node->op == BP_OP_ARGSORT && params->descending;
    if (node->op == BP_OP_ROPE)
        a->rope = describe_rope(node);
    if (node->op == BP_OP_CONCAT)
        a->shift[params->axis] = (int)tensor_of(work, node->input[0])->shape[params->axis];
    for (int axis = 0; node->op == BP_OP_PAD && axis < BP_RANK; axis++)
        a->shift[axis] = (int)params->pad.before[axis];
    for (int i = 0; node->op >= BP_OP_IM2COL && node->op <= BP_OP_AVG_POOL && i < 2; i++) {
        a->window[i] = (int)params->window.size[i];
        a->window[2 + i] = (int)params->window.stride[i];
        a->reach[i] = (int)params->window.padding[i];
        a->reach[2 + i] = (int)params->window.dilation[i];
    }
}

bp_status add_node_launch(lowering *work, kernel_key key, uint32_t index, int64_t groups,
                          launch **added) {
    const bp_node *node = &work->nodes[index];
    TRY(add_launch(work, key, index, groups, added));
    launch *call = *added;
    for (int slot = 0; slot < SLOT_OUT; slot++)
        describe_operand(work, call, slot, node->input[slot]);
    describe_operand(work, call, SLOT_OUT, node->output);
    describe_params(work, node, &call->arguments.node);
    call->written = 1U << SLOT_OUT | (node->op == BP_OP_SSM_SCAN);
    for (int slot = 0; slot < NODE_SLOTS; slot++) {
        bool is_table = node->op == (slot == SLOT_OUT ? BP_OP_SET_ROWS : BP_OP_GET_ROWS);
        if (call->tensors[slot] && !is_table)
            call->bytes += tensor_span(tensor_of(work, call->tensors[slot]));
    }
    return BP_OK;
}

static kernel kernel_for(uint32_t op) {
    switch (op) {
    case BP_OP_MATMUL:
    case BP_OP_MATMUL_INDEXED: return KERNEL_plain_product;
    case BP_OP_CUMSUM: return KERNEL_cumsum;
    case BP_OP_ARGMAX:
    case BP_OP_TOP_K: return KERNEL_top_k;
    case BP_OP_ARGSORT: return KERNEL_argsort;
    case BP_OP_WEIGHTED_SUM: return KERNEL_weighted_sum;
    case OP_SPLIT_ROWS: return KERNEL_split_rows;
    case BP_OP_ROPE: return KERNEL_rope;
    case BP_OP_COPY:
    case BP_OP_GET_ROWS:
    case BP_OP_SET_ROWS: return KERNEL_copy;
    case BP_OP_SSM_SCAN: return KERNEL_ssm_scan;
    default:
        return op < BP_OP_RMS_NORM ? KERNEL_elementwise
               : op < BP_OP_CUMSUM ? KERNEL_row_sums
                                   : KERNEL_gather;
    }
}

/* Each pass but the last leaves its order in a temporary. */
static bp_status lower_sort(lowering *work, kernel_key key, uint32_t index, int64_t groups) {
    const uint32_t result = work->nodes[index].output;
    const bp_tensor out = *tensor_of(work, result);
    uint32_t before = 0;
    for (int64_t sorted = FIRST_SORTED_RUN; before != result; sorted *= 2) {
        uint32_t order = result;
        if (sorted < out.shape[3]) {
            TRY(add_temporary(work, bp_tensor_values(&out) * 4, &order));
            bp_tensor *temporary = &work->list->tensors[order];
            memcpy(temporary->shape, out.shape, sizeof out.shape);
            for (int axis = 2; axis >= 0; axis--)
                temporary->stride[axis] = temporary->stride[axis + 1] * out.shape[axis + 1];
        }
        launch *call;
        TRY(add_node_launch(work, key, index, groups, &call));
        describe_operand(work, call, 1, before);
        describe_operand(work, call, SLOT_OUT, order);
        call->arguments.node.sorted_run = (int)(before ? sorted / 2 : sorted);
        before = order;
    }
    return BP_OK;
}

bp_status lower_short_top_k(lowering *work, uint32_t index, uint32_t *taken) {
    const bp_node *node = &work->nodes[index];
    kernel_key key = {.function = KERNEL_short_top_k};
    *taken = 0;
    if (node->op != BP_OP_TOP_K || choose_plain(work, &key) != BP_OK ||
        tensor_of(work, node->input[0])->shape[3] > key.threads)
        return BP_OK;
    fusion_rules rules = {work->nodes, work->node_count, work->list->tensors, work->readers,
                          .fuses = work->backend->fuses};
    uint32_t shares = find_shares(&rules, index);
    int64_t groups = enough_groups(work->backend, bp_tensor_rows(tensor_of(work, node->output)));
    launch *call;
    TRY(add_node_launch(work, key, index, groups, &call));
    describe_operand(work, call, 1, shares);
    call->written |= shares ? 2 : 0;
    *taken = shares ? 3 : 1;
    return BP_OK;
}

bp_status lower_node(lowering *work, uint32_t index) {
    const bp_node *node = &work->nodes[index];
    if (node->op == BP_OP_ATTENTION)
        return lower_attention(work, index);
    kernel_key key = {.function = kernel_for(node->op)};
    bool multiplies = key.function == KERNEL_plain_product;
    const bp_tensor *read = tensor_of(work, node->input[multiplies]),
                    *out =
                        tensor_of(work, node->op == BP_OP_SET_ROWS ? node->input[0] : node->output);
    if (multiplies || key.function == KERNEL_copy)
        key.type = class_of_type(read->type);
    TRY(choose_plain(work, &key));
    bool by_rows = key.function == KERNEL_row_sums || key.function == KERNEL_cumsum ||
                   key.function == KERNEL_top_k;
    int64_t values = bp_tensor_values(out);
    int64_t groups = by_rows
                         ? bp_tensor_rows(out)
                         : CEIL_DIV(values * (multiplies ? PLAIN_PRODUCT_LANES : 1), key.threads);
    groups = enough_groups(work->backend, groups);
    if (node->op == BP_OP_ARGSORT)
        return lower_sort(work, key, index, groups);
    launch *call;
    TRY(add_node_launch(work, key, index, groups, &call));
    if (multiplies || node->op == BP_OP_SSM_SCAN)
        call->multiply_adds = (uint64_t)(values * read->shape[3]);
    return BP_OK;
}
