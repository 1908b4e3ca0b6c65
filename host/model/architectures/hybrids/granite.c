/* Granite is Llama with four more multipliers, and may have experts. Granite 4 also has Mamba-2 in
 * most layers, and then no RoPE. GGUF names a model by the parts that it has. */
#include "hybrids.h"

static bool is_hybrid(const settings *from) {
    return ends_with(from->model->architecture, "hybrid");
}

static bp_status read_multiplier(const settings *from, setting_key key, float *multiplier) {
    double value;
    TRY(read_real(from, key, from->is_gguf ? 0 : 1, &value));
    if (!from->is_gguf && (float)value == 0)
        return FAIL(from->error, BP_INVALID, "the setting %s must be above 0", key.folder);

    *multiplier = (float)value;
    return BP_OK;
}

static bp_status read_multipliers(const settings *from, model_description *model) {
    TRY(read_multiplier(from, KEY("embedding_scale", "embedding_multiplier"),
                        &model->embedding_scale));
    TRY(read_multiplier(from, KEY("residual_scale", "residual_multiplier"),
                        &model->residual_scale));
    TRY(read_multiplier(from, KEY("attention.scale", "attention_multiplier"),
                        &model->attention.score_scale));

    float divisor;
    TRY(read_multiplier(from, KEY("logit_scale", "logits_scaling"), &divisor));
    if (divisor != 0)
        model->logit_scale = 1 / divisor;
    return BP_OK;
}

static bp_status read_granite_experts(const settings *from, model_description *model) {
    static const experts_defaults defaults = {.count_key = "num_local_experts",
                                              .count = 8,
                                              .used = 2,
                                              .size_key = "intermediate_size",
                                              .size = 11008};
    bool is_dense_class = strcmp(from->model->architecture, "granite") == 0;
    int64_t count;
    TRY(read_layer_size(from, KEY("expert_count", defaults.count_key), 0,
                        from->is_gguf || is_dense_class ? 0 : defaults.count, &count));
    if (!count)
        return BP_OK;

    model->experts.normalises_shares = true;
    return read_experts(from, &defaults, model);
}

/* Without experts, the shared one is the whole feed-forward part. */
static bp_status read_feed_forward(const settings *from, model_description *model) {
    const setting_key key = KEY("expert_shared_feed_forward_length", "shared_intermediate_size");
    int64_t shared;
    TRY(read_layer_size(from, key, 0, !from->is_gguf && is_hybrid(from) ? 1024 : 0, &shared));

    if (!model->experts.count) {
        if (shared)
            model->feed_forward.size = shared;
        TRY(read_feed_forward_bias(from, model));
        return note_setting(from, "feed_forward_length", json_integer(model->feed_forward.size));
    }

    model->experts.shared_size = shared;
    for (int64_t i = 0; i < model->layer_count; i++)
        model->layers[i].feed_forward = FEED_FORWARD_EXPERTS;
    return note_setting(from, key.gguf, json_integer(shared));
}

static bp_status read_mamba_layers(const settings *from, model_description *model) {
    static const layer_type types[] = {{"linear_attention", {.mixer = MIXER_MAMBA2}},
                                       {"mamba", {.mixer = MIXER_MAMBA2}},
                                       {"full_attention", {0}},
                                       {"attention", {0}},
                                       {0}};
    static const mamba2_rules rules = {
        .heads_key = "mamba_n_heads",
        .groups_key = "mamba_n_groups",
        .state_key = "mamba_d_state",
        .convolution_key = "mamba_d_conv",
        .limits_key = "time_step_limit",
        .heads = 128,
        .groups = 1,
        .state_size = 256,
    };

    const char *types_key = either_key(from, "layer_types", "layers_block_type");
    if (from->is_gguf)
        TRY(read_layers_without_heads(from, MIXER_MAMBA2, model));
    else if (find_setting(from, KEY(NULL, types_key)))
        TRY(read_layer_types(from, types_key, types, model));
    else
        set_all_layers(model, types[0].layer);
    if (!is_recurrent(model))
        return BP_OK;

    int64_t expansion;
    TRY(read_count(from, KEY(NULL, "mamba_expand"), 2, &expansion));
    model->state_space.inner_size = expansion * model->width;
    TRY(read_mamba2(from, &rules, model));

    bool *has_bias = model->has_bias;
    TRY(read_flag(from, KEY(NULL, "mamba_conv_bias"), true, &has_bias[TENSOR_SSM_CONVOLUTION]));
    TRY(read_flag(from, KEY(NULL, "mamba_proj_bias"), false, &has_bias[TENSOR_SSM_INPUT]));
    has_bias[TENSOR_SSM_OUTPUT] = has_bias[TENSOR_SSM_INPUT];
    return note_kv_heads(from, model);
}

/* GGUF's key has this meaning only in Granite. */
static bp_status read_positions(const settings *from, model_description *model) {
    static const rope_rules rope = {.base = 10000, .gguf_pairs_rows = true};
    const char *kind;
    bool has_rope;
    TRY(read_text(from, KEY(NULL, "position_embedding_type"), "", &kind));
    TRY(read_flag(from, KEY("rope.scaling.finetuned", NULL),
                  from->is_gguf || !is_hybrid(from) || strcmp(kind, "rope") == 0, &has_rope));

    for (int64_t i = 0; !has_rope && i < model->layer_count; i++)
        model->layers[i].rope = ROPE_NONE;
    return read_rope(from, &rope, model);
}

static bp_status describe(const settings *from, model_description *model) {
    const decoder_defaults defaults = {
        .layer_count = 32,
        .width = 4096,
        .feed_forward_size = 11008,
        .heads = 32,
        .trained_length = 2048,
        .epsilon = 1e-6,
        .layers_differ = is_hybrid(from),
    };

    TRY(read_granite_experts(from, model));
    TRY(read_decoder_sizes(from, &defaults, model));
    if (is_hybrid(from))
        TRY(read_mamba_layers(from, model));
    if (!is_recurrent(model))
        model->gguf_architecture = model->experts.count ? "granitemoe" : "granite";

    TRY(read_feed_forward(from, model));
    TRY(read_multipliers(from, model));
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_attention_bias(from, model));
    return read_positions(from, model);
}

const architecture granite_architecture = {.name = "granite", .describe = describe};

#define LAYOUT_WITH_EXPERTS                                                                        \
    .layout.names[TENSOR_GATE_UP] = "shared_mlp.input_linear",                                     \
    .layout.names[TENSOR_DOWN] = "shared_mlp.output_linear",                                       \
    .layout.names[TENSOR_SHARED_DOWN] = "shared_mlp.output_linear",                                \
    .layout.names[TENSOR_ROUTER] = "block_sparse_moe.router",                                      \
    .layout.experts_prefix = "block_sparse_moe.experts.",                                          \
    .layout.renamings = {{"router.weight", "router.layer.weight"},                                 \
                         {"experts.gate_up_proj", "input_linear.weight"},                          \
                         {"experts.down_proj", "output_linear.weight"}}

const architecture granitemoe_architecture = {
    .name = "granitemoe",
    .model_types = {"granitemoeshared"},
    LAYOUT_WITH_EXPERTS,
    .describe = describe,
};

const architecture granitehybrid_architecture = {
    .name = "granitehybrid",
    .model_types = {"granitemoehybrid"},
    LAYOUT_WITH_EXPERTS,
    .layout.names[TENSOR_SSM_INPUT] = "mamba.in_proj",
    .layout.names[TENSOR_SSM_CONVOLUTION] = "mamba.conv1d",
    .layout.names[TENSOR_SSM_DECAY] = "mamba.A_log",
    .layout.names[TENSOR_SSM_SKIP] = "mamba.D",
    .layout.names[TENSOR_SSM_STEP_BIAS] = "mamba.dt_bias",
    .layout.names[TENSOR_SSM_NORM] = "mamba.norm",
    .layout.names[TENSOR_SSM_OUTPUT] = "mamba.out_proj",
    .describe = describe,
};
