/* Chooses a kernel for attention, and splits the cache among groups. */
#include "plugins/common/lowering.h"

bool suits_tensor_cores(const lowering *work, const bp_node *attention) {
    int64_t size = tensor_of(work, attention->input[0])->shape[3];
    for (int i = 0; i < 3; i++) {
        const bp_tensor *side = tensor_of(work, attention->input[i]);
        if (!rows_are_aligned(side) || side->shape[3] != size || (i && side->type != BP_TYPE_F16))
            return false;
    }
    return attention->precision != BP_PRECISION_F32 && !attention->input[4];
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
    kernel_key key = {.function = KERNEL_flash,
                      .threads = backend->flash.threads,
                      .team = backend->team,
                      .scale = (uint32_t)k.shape[3],
                      .shared_quads = backend->flash.shared_quads},
               merge = {.function = KERNEL_merge_splits};
    bool flashes = suits_tensor_cores(work, node) && (key.scale == 64 || key.scale == 128) &&
                   is_usable(backend, &key);
    if (!flashes) {
        uint32_t value_type = tensor_of(work, node->input[2])->type;
        key = (kernel_key){.function = KERNEL_attention,
                           .type = k.type == BP_TYPE_F16 && value_type == BP_TYPE_F16
                                       ? BP_TYPE_F16
                                       : MAX(class_of_type(k.type), class_of_type(value_type))};
        TRY(choose_plain(work, &key));
    }
    attention_arguments a =
        describe_attention(work, node, flashes ? backend->flash.rows : ATTENTION_ROWS);
    int64_t blocks = (int64_t)a.row_blocks * a.value_blocks * k.shape[1];
    int64_t splits = MIN(CEIL_DIV(most_keys, flashes ? backend->flash.keys : ATTENTION_KEYS),
                         MIN(2 * (int64_t)backend->processors / blocks, MOST_SPLITS));
    int64_t partial_bytes = queries * splits * (out.shape[3] + 2) * 4;
    bool merges = splits > 1 && (uint64_t)partial_bytes <= backend->most_span &&
                  choose_plain(work, &merge) == BP_OK;
    a.splits = merges ? (int)splits : 1;

    launch *call;
    TRY(add_node_launch(work, key, index, blocks * a.splits * table.shape[2], &call));
    call->arguments.node.attention = a;
    call->multiply_adds = (uint64_t)(queries * most_keys * (k.shape[3] + out.shape[3]));
    if (!merges)
        return BP_OK;
    uint32_t partials;
    TRY(add_temporary(work, partial_bytes, &partials));
    call->tensors[SLOT_PARTIALS] = partials;
    call->written = 1U << SLOT_PARTIALS;
    TRY(add_node_launch(work, merge, index, queries * CEIL_DIV(out.shape[3], merge.threads),
                        &call));
    call->arguments.node.attention = a;
    call->tensors[SLOT_PARTIALS] = partials;
    call->bytes = (uint64_t)partial_bytes;
    return BP_OK;
}
