/* Qwen 3.5 and later, dense or with experts. Most layers are a gated delta net, and the others have
 * gated attention. For text, M-RoPE's three positions are the same, so it is a plain RoPE. */
#include "hybrids.h"

#define GGUF_RECURRENT "attention.recurrent_layers"

static bp_status read_delta_net(const settings *from, delta_net_description *sizes) {
    TRY(read_count(from, KEY("ssm.conv_kernel", "linear_conv_kernel_dim"), 4,
                   &sizes->convolution_width));
    TRY(read_count(from, KEY("ssm.group_count", "linear_num_key_heads"), folder_default(from, 16),
                   &sizes->key_heads));
    TRY(read_count(from, KEY("ssm.time_step_rank", "linear_num_value_heads"),
                   folder_default(from, 32), &sizes->value_heads));
    TRY(read_count(from, KEY("ssm.state_size", "linear_key_head_dim"), folder_default(from, 128),
                   &sizes->key_size));

    int64_t size, values;
    TRY(read_count(from, KEY(NULL, "linear_value_head_dim"), 128, &size));
    TRY(read_count(from, KEY("ssm.inner_size", NULL),
                   folder_default(from, size * sizes->value_heads), &values));
    sizes->value_size = values / sizes->value_heads;

    if (values % sizes->value_heads || sizes->value_heads % sizes->key_heads)
        return FAIL(from->error, BP_INVALID,
                    "the delta net's %jd values don't divide into %jd heads for %jd heads of keys",
                    (intmax_t)values, (intmax_t)sizes->value_heads, (intmax_t)sizes->key_heads);
    return BP_OK;
}

static json_t *recurrent_item(const model_description *model, const layer_description *layer) {
    (void)model;
    return json_boolean(layer->mixer == MIXER_DELTA_NET);
}

static bp_status read_mixers(const settings *from, model_description *model) {
    layer_type types[] = {{"linear_attention", {.mixer = MIXER_DELTA_NET}},
                          {"full_attention", {0}},
                          {"indexed_attention", {0}},
                          {"qwen_sparse_attention", {0}},
                          {0}};
    if (!model->attention.indexer.heads)
        types[2].name = NULL;
    if (find_setting(from, KEY(NULL, "layer_types")))
        return read_layer_types(from, "layer_types", types, model);

    int64_t period;
    TRY(read_count(from, KEY("full_attention_interval", "full_attention_interval"), 4, &period));
    for (int64_t i = 0; i < model->layer_count; i++) {
        int64_t recurs;
        TRY(read_layer_size(from, KEY(GGUF_RECURRENT, NULL), i, (i + 1) % period, &recurs));
        if (recurs)
            model->layers[i].mixer = MIXER_DELTA_NET;
    }
    return BP_OK;
}

/* llama.cpp demands them. Any that cover all pairs would do for text. */
static bp_status note_rope_sections(const settings *from) {
    const json_t *parameters = find_setting(from, KEY(NULL, "rope_scaling"));
    if (!json_object_size(parameters))
        parameters = find_setting(from, KEY(NULL, "rope_parameters"));
    settings rope = settings_within(from, parameters);

    int64_t sections[] = {11, 11, 10};
    for (int64_t i = 0; i < 3; i++)
        TRY(read_layer_size(&rope, KEY(NULL, "mrope_section"), i, sections[i], &sections[i]));
    return note_setting(
        from, "rope.dimension_sections",
        json_pack("[iiii]", (int)sections[0], (int)sections[1], (int)sections[2], 0));
}

bp_status read_qwen35_layers(const settings *from, const decoder_defaults *defaults,
                             const rope_rules *rope, model_description *model) {
    TRY(read_decoder_sizes(from, defaults, model));
    TRY(read_prediction_layers(from, 0, model));
    allow_predictor(from, model);
    TRY(read_delta_net(from, &model->delta_net));
    TRY(read_mixers(from, model));
    TRY(note_layer_list(from, GGUF_RECURRENT, recurrent_item, model));
    for (int64_t i = 0; model->experts.count && i < model->layer_count; i++)
        model->layers[i].feed_forward = FEED_FORWARD_EXPERTS;

    model->attention.norms_heads = true;
    model->attention.is_gated = true;
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_attention_bias(from, model));
    TRY(read_rope(from, rope, model));
    return note_rope_sections(from);
}

bp_status read_qwen35_experts(const settings *from, int64_t count, int64_t used,
                              model_description *model) {
    const experts_defaults defaults = {
        .count_key = "num_experts", .count = count, .used = used, .size = 512};
    TRY(read_experts(from, &defaults, model));

    model->experts.normalises_shares = true;
    model->experts.gates_shared = true;
    return read_count(from,
                      KEY("expert_shared_feed_forward_length", "shared_expert_intermediate_size"),
                      folder_default(from, 512), &model->experts.shared_size);
}

static const rope_rules partial_rope = {.base = 10000, .may_be_partial = true, .share = 0.25};

static bp_status describe_dense(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {
        .layer_count = 32,
        .width = 4096,
        .feed_forward_size = 12288,
        .heads = 16,
        .kv_heads = 4,
        .head_size = 256,
        .trained_length = 32768,
        .epsilon = 1e-6,
    };
    return read_qwen35_layers(from, &defaults, &partial_rope, model);
}

const architecture qwen35_architecture = {
    .name = "qwen35",
    .model_types = {"qwen3_5", "qwen3_5_text"},
    .may_have_text_config = true,
    QWEN35_LAYOUT,
    .describe = describe_dense,
};

static bp_status describe_experts(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {
        .layer_count = 40,
        .width = 2048,
        .heads = 16,
        .kv_heads = 2,
        .head_size = 256,
        .trained_length = 32768,
        .epsilon = 1e-6,
    };
    TRY(read_qwen35_experts(from, 256, 8, model));
    return read_qwen35_layers(from, &defaults, &partial_rope, model);
}

const architecture qwen35moe_architecture = {
    .name = "qwen35moe",
    .model_types = {"qwen3_5_moe", "qwen3_5_moe_text"},
    .may_have_text_config = true,
    QWEN35_LAYOUT,
    .describe = describe_experts,
};
