/* Nemotron-H and Nemotron 3. Each layer has one part only: Mamba-2, attention without RoPE, a plain
 * feed-forward part, or experts. */
#include "hybrids.h"

enum { MAMBA, ATTENTION, PLAIN, EXPERTS };

/* A pattern has a letter for each of the first four. The others are older names. */
static const char letters[] = "M*-E";
static const layer_type types[] = {
    [MAMBA] = {"linear_attention", {.mixer = MIXER_MAMBA2, .feed_forward = FEED_FORWARD_NONE}},
    [ATTENTION] = {"full_attention", {.feed_forward = FEED_FORWARD_NONE, .rope = ROPE_NONE}},
    [PLAIN] = {"mlp", {.mixer = MIXER_NONE, .feed_forward = FEED_FORWARD_PLAIN}},
    [EXPERTS] = {"moe", {.mixer = MIXER_NONE, .feed_forward = FEED_FORWARD_EXPERTS}},
    {"mamba", {.mixer = MIXER_MAMBA2, .feed_forward = FEED_FORWARD_NONE}},
    {"attention", {.feed_forward = FEED_FORWARD_NONE, .rope = ROPE_NONE}},
    {0},
};

static bp_status read_gguf_layers(const settings *from, model_description *model) {
    for (int64_t i = 0; i < model->layer_count; i++) {
        int64_t kv_heads, size;
        TRY(read_layer_size(from, KEY("attention.head_count_kv", NULL), i, REQUIRED, &kv_heads));
        TRY(read_layer_size(from, KEY("feed_forward_length", NULL), i, REQUIRED, &size));

        int type = kv_heads ? ATTENTION : MAMBA;
        if (size)
            type = find_setting(from, KEY("expert_count", NULL)) ? EXPERTS : PLAIN;

        /* A converter that takes the model to have experts gives its plain layers no size. */
        const model_tensor *plain = find_layer_tensor(from, i, "ffn_up.weight");
        if (plain) {
            type = PLAIN;
            size = size ? size : plain->report.shape.dim[2];
        }

        model->layers[i] = types[type].layer;
        model->layers[i].kv_heads = kv_heads;
        model->layers[i].feed_forward_size = size;
    }
    return BP_OK;
}

static bp_status read_pattern(const settings *from, const char *pattern, model_description *model) {
    for (int64_t i = 0; i < model->layer_count; i++) {
        const char *letter = strchr(letters, pattern[i]);
        if (!letter)
            return FAIL(from->error, BP_UNSUPPORTED,
                        "the setting hybrid_override_pattern may hold only the letters %s",
                        letters);
        model->layers[i] = types[letter - letters].layer;
    }
    return BP_OK;
}

/* A folder has as many layers as it lists, whatever num_hidden_layers says. */
static bp_status read_layers(const settings *from, model_description *model) {
    const char *types_key = either_key(from, "layers_block_type", "layer_types"), *pattern;
    const json_t *list = find_setting(from, KEY(NULL, types_key));
    TRY(read_text(from, KEY(NULL, "hybrid_override_pattern"), "ME*-", &pattern));

    const decoder_defaults defaults = {
        .layer_count = (int64_t)MAX(list ? json_array_size(list) : strlen(pattern), 1),
        .has_listed_layers = true,
        .width = 4096,
        .feed_forward_size = 21504,
        .heads = 32,
        .kv_heads = 8,
        .head_size = 128,
        .trained_length = 4096,
        .layers_differ = true,
    };
    TRY(read_decoder_sizes(from, &defaults, model));
    TRY(read_prediction_layers(from, 0, model));

    if (from->is_gguf)
        return read_gguf_layers(from, model);
    if (list)
        return read_layer_types(from, types_key, types, model);
    if (!*pattern)
        return FAIL(from->error, BP_INVALID, "the setting hybrid_override_pattern is empty");
    return read_pattern(from, pattern, model);
}

/* Transformers prefers the older names, which start with mamba_. */
static bp_status read_mamba(const settings *from, model_description *model) {
    static const char *const activations[] = {"silu", "swish", NULL};
    const mamba2_rules rules = {
        .heads_key = "mamba_num_heads",
        .groups_key = either_key(from, "mamba_n_groups", "n_groups"),
        .state_key = "ssm_state_size",
        .convolution_key = either_key(from, "mamba_d_conv", "conv_kernel"),
        .limits_key = either_key(from, "mamba_dt_limit", "time_step_limit"),
        .heads = 128,
        .groups = 8,
        .state_size = 128,
    };

    int64_t heads, head_size;
    TRY(read_count(from, KEY(NULL, rules.heads_key), rules.heads, &heads));
    TRY(read_count(from, KEY(NULL, "mamba_head_dim"), 64, &head_size));
    model->state_space.inner_size = heads * head_size;
    TRY(read_mamba2(from, &rules, model));

    bool *has_bias = model->has_bias;
    TRY(read_flag(from, KEY(NULL, either_key(from, "mamba_conv_bias", "use_conv_bias")), true,
                  &has_bias[TENSOR_SSM_CONVOLUTION]));
    TRY(read_flag(from, KEY(NULL, "use_bias"), false, &has_bias[TENSOR_SSM_INPUT]));
    has_bias[TENSOR_SSM_OUTPUT] = has_bias[TENSOR_SSM_INPUT];
    return require_text(from, KEY(NULL, "mamba_hidden_act"), activations);
}

static bool has_experts(const model_description *model) {
    for (int64_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].feed_forward == FEED_FORWARD_EXPERTS)
            return true;
    return false;
}

static bp_status read_nemotron_experts(const settings *from, model_description *model) {
    static const experts_defaults defaults = {
        .count_key = "n_routed_experts", .count = 8, .used = 2, .size = 7688};
    static const routing_defaults routing = {.groups = 1, .groups_used = 1, .share_scale = 1};

    experts_description *experts = &model->experts;
    experts->is_plain = true;
    TRY(read_experts(from, &defaults, model));
    TRY(read_grouped_routing(from, &routing, model));
    TRY(read_count(from, KEY("moe_latent_size", "moe_latent_size"), 0, &experts->latent_size));

    /* The size is that of all shared experts together, so their count doesn't matter. */
    int64_t count;
    TRY(read_count(from, KEY("expert_shared_count", NULL), 1, &count));
    TRY(read_count(from,
                   KEY("expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"),
                   folder_default(from, 7688), &experts->shared_size));

    static const tensor_role biased[] = {TENSOR_SHARED_UP, TENSOR_SHARED_DOWN, TENSOR_INTO_EXPERTS,
                                         TENSOR_OUT_OF_EXPERTS};
    for (size_t i = 0; i < COUNT_OF(biased); i++)
        model->has_bias[biased[i]] = model->has_bias[TENSOR_UP];
    return BP_OK;
}

static bp_status describe(const settings *from, model_description *model) {
    TRY(read_layers(from, model));
    TRY(read_mamba(from, model));
    TRY(read_activation(from, "mlp_hidden_act", ACTIVATION_RELU2, model));
    TRY(read_feed_forward_bias(from, model));
    /* With no RoPE this changes no result, but it gives the tensors that other converters give. */
    model->rope.gguf_pairs_rows = model->attention.key_size % 2 == 0;

    double epsilon;
    TRY(read_real(from, KEY("attention.layer_norm_epsilon", "layer_norm_epsilon"), 1e-5, &epsilon));
    TRY(read_real(from, KEY("attention.layer_norm_rms_epsilon", NULL), epsilon, &epsilon));
    model->epsilon = (float)epsilon;

    /* llama.cpp's converter takes any folder that names a number of experts to have some. */
    model->gguf_architecture = has_experts(model) ? "nemotron_h_moe" : "nemotron_h";
    if (has_experts(model) || find_setting(from, KEY("expert_count", NULL)))
        TRY(read_nemotron_experts(from, model));
    TRY(note_kv_heads(from, model));
    return note_feed_forward_sizes(from, model);
}

#define LAYOUT                                                                                     \
    .layout.roots = {"backbone."}, .layout.names[TENSOR_EMBEDDING] = "embeddings",                 \
    .layout.names[TENSOR_OUTPUT_NORM] = "norm_f", .layout.names[TENSOR_MIXER_NORM] = "norm",       \
    .layout.names[TENSOR_FEED_FORWARD_NORM] = "norm", .layout.names[TENSOR_Q] = "mixer.q_proj",    \
    .layout.names[TENSOR_K] = "mixer.k_proj", .layout.names[TENSOR_V] = "mixer.v_proj",            \
    .layout.names[TENSOR_ATTENTION_OUTPUT] = "mixer.o_proj",                                       \
    .layout.names[TENSOR_UP] = "mixer.up_proj", .layout.names[TENSOR_DOWN] = "mixer.down_proj",    \
    .layout.names[TENSOR_ROUTER] = "mixer.gate",                                                   \
    .layout.names[TENSOR_CHOICE_BIAS] = "mixer.gate.e_score_correction_bias",                      \
    .layout.names[TENSOR_SHARED_UP] = "mixer.shared_experts.up_proj",                              \
    .layout.names[TENSOR_SHARED_DOWN] = "mixer.shared_experts.down_proj",                          \
    .layout.experts_prefix = "mixer.experts.",                                                     \
    .layout.gguf_names[TENSOR_FEED_FORWARD_NORM] = "attn_norm", .layout.unused = {"mtp.*"}

const architecture nemotron_h_architecture = {.name = "nemotron_h", LAYOUT, .describe = describe};

const architecture nemotron_h_moe_architecture = {
    .name = "nemotron_h_moe", LAYOUT, .describe = describe};
