/* Mistral is Llama with a window, and Mixtral adds experts. Ministral 3 makes its queries grow with
 * their position. */
#include "mistral.h"

static const decoder_defaults mistral_defaults = {
    .layer_count = 32,
    .width = 4096,
    .feed_forward_size = 14336,
    .heads = 32,
    .kv_heads = 8,
    .trained_length = 131072,
    .epsilon = 1e-6,
};

/* For the classes that have no window unless a folder gives one. */
static const window_rules optional_windows = {.placement = WINDOWS_EVERYWHERE};

bp_status describe_mistral(const settings *from, model_description *model) {
    static const rope_rules rope = {.base = 10000, .gguf_pairs_rows = true};
    static const window_rules windows = {
        .placement = WINDOWS_EVERYWHERE, .size = 4096, .reads_layer_types = true};

    TRY(read_decoder_sizes(from, &mistral_defaults, model));
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_rope(from, &rope, model));
    return read_windows(from, &windows, model);
}

bp_status describe_mixtral(const settings *from, model_description *model) {
    static const experts_defaults experts = {.count_key = "num_experts",
                                             .count = 8,
                                             .used = 2,
                                             .size_key = "intermediate_size",
                                             .size = 14336};
    static const rope_rules rope = {.base = 1e6, .gguf_pairs_rows = true};
    decoder_defaults defaults = mistral_defaults;
    defaults.epsilon = 1e-5;

    TRY(read_experts(from, &experts, model));
    model->experts.normalises_shares = true;
    TRY(read_decoder_sizes(from, &defaults, model));
    set_all_layers(model, (layer_description){.feed_forward = FEED_FORWARD_EXPERTS});

    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_rope(from, &rope, model));
    return read_windows(from, &optional_windows, model);
}

static bp_status read_query_growth(const settings *from, model_description *model) {
    const json_t *parameters = find_setting(from, KEY(NULL, "rope_scaling"));
    if (!json_object_size(parameters))
        parameters = find_setting(from, KEY(NULL, "rope_parameters"));
    settings rope = from->is_gguf ? *from : settings_within(from, parameters);

    double growth, usual = from->is_gguf || parameters ? 0 : 0.1;
    TRY(read_real(&rope, KEY("attention.temperature_scale", "llama_4_scaling_beta"), usual,
                  &growth));
    model->attention.growth = (float)growth;
    if (growth == 0)
        return BP_OK;

    int64_t length = model->rope.original_length ? model->rope.original_length : REQUIRED;
    return read_count(
        &rope, KEY("rope.scaling.original_context_length", "original_max_position_embeddings"),
        length, &model->attention.growth_length);
}

static bp_status describe_ministral3(const settings *from, model_description *model) {
    static const rope_rules rope = {
        .base = 10000,
        .gguf_pairs_rows = true,
        .parameters = "{\"type\": \"yarn\", \"rope_theta\": 1e6, \"factor\": 16, \"mscale\": 1, "
                      "\"mscale_all_dim\": 1, \"original_max_position_embeddings\": 16384}",
        .log_multiplier_unit = 1,
    };
    decoder_defaults defaults = mistral_defaults;
    defaults.layer_count = 34;
    defaults.head_size = 128;
    defaults.trained_length = 262144;
    defaults.epsilon = 1e-5;

    TRY(read_decoder_sizes(from, &defaults, model));
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_rope(from, &rope, model));
    TRY(read_query_growth(from, model));
    return read_windows(from, &optional_windows, model);
}

/* A folder of this type wraps either Ministral 3 or, as in Mistral Small 3, a plain Mistral. */
static bp_status describe_mistral3(const settings *from, model_description *model) {
    static const char *const text_models[] = {"mistral", "ministral", "ministral3", NULL};
    const setting_key key = KEY(NULL, "model_type");
    const char *type;
    TRY(require_text(from, key, text_models));
    TRY(read_text(from, key, "mistral", &type));

    if (from->is_gguf || strcmp(type, "ministral3") == 0)
        return describe_ministral3(from, model);
    return describe_mistral(from, model);
}

const architecture mistral3_architecture = {
    .name = "mistral3",
    .model_types = {"ministral3"},
    .may_have_text_config = true,
    .layout.roots = TEXT_MODEL_ROOTS,
    .layout.unused = {"*vision_tower.*", "*multi_modal_projector.*"},
    .describe = describe_mistral3,
};
