/* Qwen 4 is Qwen 3.5 with several residual streams, and an indexer that picks what attention sees.
 * The models with experts also give some layers an embedding of the last few tokens. */
#include "hybrids.h"

static bp_status read_indexer(const settings *from, int64_t usual_heads,
                              indexer_description *indexer) {
    TRY(read_count(from, KEY("attention.indexer.head_count", "indexer_n_heads"),
                   folder_default(from, usual_heads), &indexer->heads));
    TRY(read_count(from, KEY("attention.indexer.key_length", "indexer_head_dim"),
                   folder_default(from, 256), &indexer->head_size));
    TRY(read_count(from, KEY("attention.indexer.top_k", "indexer_budget"),
                   folder_default(from, 2048), &indexer->budget));
    TRY(require_neutral(from, KEY(NULL, "indexer_kv_heads"), 1, "several keys in the indexer"));

    /* GGUF has 0 for a layer without attention. Under Transformers 5.27, llama.cpp's converter
     * writes 0 for all layers, and then the class's default is taken. */
    const setting_key block = KEY("attention.compress_ratios", "indexer_compress_ratio");
    TRY(read_count(from, KEY(NULL, block.folder), 4, &indexer->block));
    for (size_t i = 0; i < json_array_size(find_setting(from, block)); i++) {
        int64_t size;
        TRY(read_layer_size(from, block, (int64_t)i, 0, &size));
        if (size)
            indexer->block = size;
    }

    if (indexer->budget % indexer->block)
        return FAIL(from->error, BP_INVALID, "the setting %s must divide the indexer's budget",
                    setting_name(from, block));
    return BP_OK;
}

static json_t *block_item(const model_description *model, const layer_description *layer) {
    return json_integer(layer->mixer == MIXER_ATTENTION ? model->attention.indexer.block : 0);
}

static bp_status check_blocks(const settings *from, const model_description *model) {
    const setting_key key = KEY("attention.compress_ratios", NULL);
    int64_t first = -1;
    for (int64_t i = 0; i < model->layer_count; i++) {
        if (model->layers[i].mixer != MIXER_ATTENTION)
            continue;

        int64_t block;
        TRY(read_layer_size(from, key, i, 0, &block));
        if (first < 0)
            first = block;
        if (block != first)
            return FAIL(from->error, BP_UNSUPPORTED,
                        "the setting %s differs between layers, which isn't supported", key.gguf);
    }
    return note_layer_list(from, key.gguf, block_item, model);
}

/* llama.cpp knows only the sigmoid, and has no key for it. */
static bp_status read_output_gate(const settings *from, delta_net_description *delta_net) {
    static const char *const gates[] = {"sigmoid", "silu", NULL};
    const setting_key key = KEY("ssm.output_gate", "output_gate_type");
    const char *gate;
    TRY(require_text(from, key, gates));
    TRY(read_text(from, key, from->is_gguf ? "sigmoid" : "silu", &gate));

    delta_net->gates_by_sigmoid = strcmp(gate, "sigmoid") == 0;
    if (delta_net->gates_by_sigmoid)
        return BP_OK;
    return note_setting(from, key.gguf, json_string(gate));
}

static bp_status read_layers(const settings *from, int64_t indexer_heads,
                             model_description *model) {
    static const rope_rules rope = {.base = 10000, .may_be_partial = true};
    const decoder_defaults defaults = {
        .layer_count = 40,
        .width = 2048,
        .feed_forward_size = model->experts.count ? 0 : 12288,
        .heads = 16,
        .kv_heads = 2,
        .head_size = 256,
        .trained_length = 32768,
        .epsilon = 1e-6,
    };

    TRY(read_indexer(from, indexer_heads, &model->attention.indexer));
    TRY(read_qwen35_layers(from, &defaults, &rope, model));
    TRY(check_blocks(from, model));
    TRY(read_output_gate(from, &model->delta_net));

    TRY(read_count(from, KEY("hyper_connection.count", "hc_count"), folder_default(from, 4),
                   &model->streams.count));
    return read_count(from, KEY("hyper_connection.low_rank", "hc_lowrank"),
                      folder_default(from, 320), &model->streams.rank);
}

static bp_status describe_dense(const settings *from, model_description *model) {
    return read_layers(from, 16, model);
}

/* llama.cpp has no name for the dense models. */
const architecture qwen4_architecture = {
    .name = "qwen4",
    .model_types = {"qwen4_text"},
    .may_have_text_config = true,
    QWEN35_LAYOUT,
    .describe = describe_dense,
};

static bp_status describe_experts(const settings *from, model_description *model) {
    TRY(read_qwen35_experts(from, 512, 10, model));
    TRY(read_flag(from, KEY("expert_weights_norm", "norm_topk_prob"), true,
                  &model->experts.normalises_shares));
    TRY(read_layers(from, 4, model));
    return read_ngrams(from, model);
}

const architecture qwen4exp_architecture = {
    .name = "qwen4exp",
    .model_types = {"qwen4_moe", "qwen4_moe_text", "qwen4_exp", "qwen4_exp_text"},
    .may_have_text_config = true,
    QWEN35_LAYOUT,
    .describe = describe_experts,
};
