/* Chooses a kernel for attention, and splits the cache among groups. */
#include "plugins/common/lowering/lowering.h"

/* Beyond this, reading the cache again for each FEW_ROWS costs more than the other kernels. */
#define MOST_FEW_ROWS 16

/* An f16 cache with aligned rows, one head size, and no mask. */
static bool has_f16_rows(const lowering *work, const bp_node *attention) {
    int64_t size = tensor_of(work, attention->input[0])->shape[3];
    for (int i = 0; i < 3; i++) {
        const bp_tensor *side = tensor_of(work, attention->input[i]);
        if (!rows_are_aligned(side) || side->shape[3] != size || (i && side->type != BP_TYPE_F16))
            return false;
    }
    return !attention->input[4];
}

bool suits_tensor_cores(const lowering *work, const bp_node *attention) {
    return attention->precision != BP_PRECISION_F32 && has_f16_rows(work, attention);
}

attention_arguments describe_attention(const lowering *work, const bp_node *node,
                                       int64_t block_rows) {
    const bp_tensor *keys = tensor_of(work, node->input[1]), *out = tensor_of(work, node->output),
                    *table = tensor_of(work, node->input[3]);
    const bp_attention_params *params = &node->params.attention;
    return (attention_arguments){
        .scale = params->scale,
        .soft_cap = params->soft_cap,
        .is_causal = (int)params->causal,
        .window = (int)MIN(params->window, INT32_MAX),
        .capacity = (int)MIN((table->shape[3] - 3) * keys->shape[2], INT32_MAX),
        .row_blocks = (int)CEIL_DIV(bp_tensor_rows(out) / keys->shape[1], block_rows),
        .value_blocks = (int)CEIL_DIV(out->shape[3], ATTENTION_VALUES)};
}

int64_t most_visible_keys(const lowering *work, const bp_node *attention) {
    attention_arguments a = describe_attention(work, attention, 1);
    return a.window ? MIN(a.capacity, a.window + tensor_of(work, attention->output)->shape[1])
                    : a.capacity;
}

/* A kernel, with the query rows that a group takes and the fewest keys that it is worth. */
typedef struct {
    kernel_key key;
    int64_t rows, keys;
} attention_choice;

static bool choose_few_rows(const lowering *work, const bp_node *node, attention_choice *chosen) {
    const gpu_backend *backend = work->backend;
    const bp_tensor *keys = tensor_of(work, node->input[1]);
    int64_t size = keys->shape[3];
    uint32_t threads = MIN(MOST_ATTENTION_THREADS, backend->most_threads);
    /* A crew has a lane for each eight values, and lies within a team. */
    if (!backend->has_shuffles || size < 32 || size & (size - 1) ||
        size > 8 * (int64_t)MIN(backend->team, threads) || !has_f16_rows(work, node) ||
        node->params.attention.soft_cap != 0 ||
        bp_tensor_rows(tensor_of(work, node->output)) / keys->shape[1] > MOST_FEW_ROWS)
        return false;
    *chosen = (attention_choice){{.function = KERNEL_few_rows,
                                  .threads = threads,
                                  .team = backend->team,
                                  .scale = (uint32_t)size,
                                  .shared_words = FEW_ROWS * threads / 2,
                                  .shared_quads = FEW_ROWS * threads * 2},
                                 FEW_ROWS,
                                 (int64_t)CREW_KEYS * 8 * threads / size};
    return is_usable(backend, &chosen->key);
}

static bool choose_flash(const lowering *work, const bp_node *node, attention_choice *chosen) {
    const gpu_backend *backend = work->backend;
    int64_t size = tensor_of(work, node->input[1])->shape[3];
    *chosen = (attention_choice){{.function = KERNEL_flash,
                                  .threads = backend->flash.threads,
                                  .team = backend->team,
                                  .scale = (uint32_t)size,
                                  .shared_quads = backend->flash.shared_quads},
                                 backend->flash.rows,
                                 backend->flash.keys};
    return suits_tensor_cores(work, node) && (size == 64 || size == 128) &&
           is_usable(backend, &chosen->key);
}

static bp_status choose_attention(const lowering *work, const bp_node *node,
                                  attention_choice *chosen) {
    if ((work->backend->flash.beats_few_rows && choose_flash(work, node, chosen)) ||
        choose_few_rows(work, node, chosen) || choose_flash(work, node, chosen))
        return BP_OK;
    uint32_t keys = tensor_of(work, node->input[1])->type,
             values = tensor_of(work, node->input[2])->type;
    *chosen = (attention_choice){{.function = KERNEL_attention,
                                  .type = keys == BP_TYPE_F16 && values == BP_TYPE_F16
                                              ? BP_TYPE_F16
                                              : MAX(class_of_type(keys), class_of_type(values))},
                                 ATTENTION_ROWS,
                                 ATTENTION_KEYS};
    return choose_plain(work, &chosen->key);
}

bp_status lower_attention(lowering *work, uint32_t index) {
    const gpu_backend *backend = work->backend;
    bp_status own =
        backend->add_own_attention ? backend->add_own_attention(work, index) : BP_UNSUPPORTED;
    if (own != BP_UNSUPPORTED)
        return own;
    const bp_node *node = &work->nodes[index];
    const bp_tensor k = *tensor_of(work, node->input[1]), out = *tensor_of(work, node->output),
                    table = *tensor_of(work, node->input[3]);
    int64_t queries = bp_tensor_rows(&out), most_keys = most_visible_keys(work, node);
    kernel_key merge = {.function = KERNEL_merge_splits};
    attention_choice chosen;
    TRY(choose_attention(work, node, &chosen));
    attention_arguments a = describe_attention(work, node, chosen.rows);
    if (chosen.key.function == KERNEL_few_rows)
        a.value_blocks = 1;
    int64_t blocks = (int64_t)a.row_blocks * a.value_blocks * k.shape[1];
    int64_t splits = MIN(CEIL_DIV(most_keys, chosen.keys),
                         MIN(2 * (int64_t)backend->processors / blocks, MOST_SPLITS));
    int64_t partial_bytes = queries * splits * (out.shape[3] + 2) * 4;
    bool merges = splits > 1 && (uint64_t)partial_bytes <= backend->most_span &&
                  choose_plain(work, &merge) == BP_OK;
    a.splits = merges ? (int)splits : 1;

    launch *call;
    TRY(add_node_launch(work, chosen.key, index, blocks * a.splits * table.shape[2], &call));
    call->arguments.node.attention = a;
    call->multiply_adds = (uint64_t)(queries * most_keys * (k.shape[3] + out.shape[3]));
    if (!merges)
        return BP_OK;
    uint32_t partials;
    TRY(add_partials(work, partial_bytes, &partials));
    call->tensors[SLOT_PARTIALS] = partials;
    call->written = 1U << SLOT_PARTIALS;
    TRY(add_node_launch(work, merge, index, queries * CEIL_DIV(out.shape[3], merge.threads),
                        &call));
    call->arguments.node.attention = a;
    call->tensors[SLOT_PARTIALS] = partials;
    call->bytes = (uint64_t)partial_bytes;
    return BP_OK;
}
