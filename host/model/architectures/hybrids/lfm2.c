/* LFM2, dense or with experts. Most layers have a short gated convolution in place of attention. */
#include "hybrids.h"

/* An older folder lists only the layers that have attention. */
static bp_status read_attention_indices(const settings *from, model_description *model) {
    const setting_key key = KEY(NULL, "full_attn_idxs");
    if (!find_setting(from, key))
        return BP_OK;

    set_all_layers(model, (layer_description){.mixer = MIXER_SHORT_CONVOLUTION});
    for (size_t i = 0; i < json_array_size(find_setting(from, key)); i++) {
        int64_t layer;
        TRY(read_layer_size(from, key, (int64_t)i, 0, &layer));
        if (layer < model->layer_count)
            model->layers[layer].mixer = MIXER_ATTENTION;
    }
    return BP_OK;
}

static bp_status read_mixers(const settings *from, model_description *model) {
    static const layer_type types[] = {{"conv", {.mixer = MIXER_SHORT_CONVOLUTION}},
                                       {"full_attention", {0}},
                                       {"attention", {0}},
                                       {0}};
    if (from->is_gguf)
        TRY(read_layers_without_heads(from, MIXER_SHORT_CONVOLUTION, model));
    else if (find_setting(from, KEY(NULL, "layer_types")))
        TRY(read_layer_types(from, "layer_types", types, model));
    else
        TRY(read_attention_indices(from, model));
    TRY(note_kv_heads(from, model));

    bool *has_bias = model->has_bias;
    TRY(read_flag(from, KEY(NULL, "conv_bias"), false, &has_bias[TENSOR_SHORT_CONVOLUTION]));
    has_bias[TENSOR_SHORT_INPUT] = has_bias[TENSOR_SHORT_CONVOLUTION];
    has_bias[TENSOR_SHORT_OUTPUT] = has_bias[TENSOR_SHORT_CONVOLUTION];
    return read_count(from, KEY("shortconv.l_cache", "conv_L_cache"), 3,
                      &model->short_convolution_width);
}

static bp_status read_layers(const settings *from, int64_t width, int64_t feed_forward_size,
                             model_description *model) {
    static const rope_rules rope = {.base = 1e6};
    static const window_rules windows = {.placement = WINDOWS_NOWHERE};
    const decoder_defaults defaults = {
        .layer_count = 32,
        .width = width,
        .feed_forward_size = feed_forward_size,
        .heads = 32,
        .kv_heads = 8,
        .trained_length = 128000,
        .layers_differ = true,
    };

    TRY(read_decoder_sizes(from, &defaults, model));
    TRY(read_mixers(from, model));
    model->attention.norms_heads = true;

    double epsilon;
    TRY(read_real(from, KEY("attention.layer_norm_rms_epsilon", "norm_eps"), 1e-5, &epsilon));
    model->epsilon = (float)epsilon;
    TRY(read_rope(from, &rope, model));
    return read_windows(from, &windows, model);
}

/* A folder gives the size of a plain feed-forward part that would have as many weights. */
static bp_status adjust_feed_forward(const settings *from, int64_t *size) {
    bool adjusts;
    TRY(read_count(from, KEY(NULL, "block_ff_dim"), *size, size));
    TRY(read_flag(from, KEY(NULL, "block_auto_adjust_ff_dim"), true, &adjusts));
    if (adjusts)
        *size = 2 * *size / 3;

    const setting_key key = KEY(NULL, "block_ffn_dim_multiplier");
    if (adjusts && !setting_is_null(from, key)) {
        double multiplier;
        int64_t multiple;
        TRY(read_real(from, key, 1, &multiplier));
        TRY(read_count(from, KEY(NULL, "block_multiple_of"), 256, &multiple));
        *size = ROUND_UP((int64_t)MIN(multiplier * (double)*size, INT32_MAX), multiple);
    }
    return read_count(from, KEY("feed_forward_length", NULL), MAX(*size, 1), size);
}

static bp_status describe_dense(const settings *from, model_description *model) {
    static const char *const text_models[] = {"lfm2", NULL};
    TRY(require_text(from, KEY(NULL, "model_type"), text_models));

    TRY(read_layers(from, 2560, 12288, model));
    if (from->is_gguf)
        return BP_OK;
    return adjust_feed_forward(from, &model->feed_forward.size);
}

static bp_status describe_experts(const settings *from, model_description *model) {
    static const experts_defaults defaults = {
        .count_key = "num_experts", .count = 32, .used = 4, .size = 1792};
    static const routing_defaults routing = {.share_scale = 1, .gguf_normalises = true};

    TRY(read_experts(from, &defaults, model));
    TRY(read_grouped_routing(from, &routing, model));
    model->experts.share_epsilon = 1e-6F;
    TRY(read_flag(from, KEY(NULL, "use_expert_bias"), true, &model->experts.biases_choice));

    TRY(read_layers(from, 2048, 7168, model));
    return read_dense_layers(from, "num_dense_layers", 2, model);
}

#define LAYOUT                                                                                     \
    .layout.names[TENSOR_OUTPUT_NORM] = "embedding_norm",                                          \
    .layout.names[TENSOR_MIXER_NORM] = "operator_norm",                                            \
    .layout.names[TENSOR_FEED_FORWARD_NORM] = "ffn_norm",                                          \
    .layout.names[TENSOR_Q_NORM] = "self_attn.q_layernorm",                                        \
    .layout.names[TENSOR_K_NORM] = "self_attn.k_layernorm",                                        \
    .layout.names[TENSOR_ATTENTION_OUTPUT] = "self_attn.out_proj",                                 \
    .layout.names[TENSOR_GATE] = "feed_forward.w1", .layout.names[TENSOR_UP] = "feed_forward.w3",  \
    .layout.names[TENSOR_DOWN] = "feed_forward.w2",                                                \
    .layout.gguf_names[TENSOR_OUTPUT_NORM] = "token_embd_norm"

const architecture lfm2_architecture = {
    .name = "lfm2",
    .model_types = {"lfm2_vl"},
    .may_have_text_config = true,
    LAYOUT,
    .layout.roots = TEXT_MODEL_ROOTS,
    .layout.unused = {"*vision_tower.*", "*multi_modal_projector.*"},
    .describe = describe_dense,
};

const architecture lfm2moe_architecture = {
    .name = "lfm2moe",
    .model_types = {"lfm2_moe"},
    LAYOUT,
    .layout.names[TENSOR_ROUTER] = "feed_forward.gate",
    .layout.names[TENSOR_CHOICE_BIAS] = "feed_forward.expert_bias",
    .layout.experts_prefix = "feed_forward.experts.",
    .layout.renamings = {{".gate_proj.", ".w1."}, {".down_proj.", ".w2."}, {".up_proj.", ".w3."}},
    .describe = describe_experts,
};
