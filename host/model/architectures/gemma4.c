/* Gemma 4's text model. Its layers with a window have smaller heads than the others. The small
 * models give each layer an embedding of its own, and let the last layers share caches. The largest
 * have experts beside the usual feed-forward part, or take their keys as their values. */
#include <math.h>

#include "architecture.h"

/* Transformers pads a layer's number with zeros, and people may not. */
static const json_t *find_layer_config(const settings *from, int64_t layer) {
    const char *number;
    const json_t *config;
    json_object_foreach ((json_t *)find_setting(from, KEY(NULL, "per_layer_config")), number,
                         config) {
        if (strtoll(number, NULL, 10) == layer)
            return config;
    }
    return NULL;
}

static bp_status read_layer_config(const settings *from, const json_t *config,
                                   layer_description *layer) {
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)config, name, value) {
        if (strcmp(name, "head_dim") != 0 && strcmp(name, "num_key_value_heads") != 0)
            return FAIL(from->error, BP_UNSUPPORTED,
                        "the setting per_layer_config changes %s, which isn't supported", name);
    }

    settings own = settings_within(from, config);
    TRY(read_count(&own, KEY(NULL, "head_dim"), layer->head_size, &layer->head_size));
    return read_count(&own, KEY(NULL, "num_key_value_heads"), layer->kv_heads, &layer->kv_heads);
}

static bp_status read_folder_heads(const settings *from, int64_t index, layer_description *layer) {
    if (!layer->has_window)
        TRY(read_flag(from, KEY(NULL, "attention_k_eq_v"), false, &layer->keys_are_values));
    if (json_object_get(from->values, "per_layer_config"))
        return read_layer_config(from, find_layer_config(from, index), layer);

    /* Older folders have these two in place of that setting. */
    if (!layer->has_window)
        TRY(read_count(from, KEY(NULL, "global_head_dim"), 512, &layer->head_size));
    if (!layer->keys_are_values)
        return BP_OK;
    return read_count(from, KEY(NULL, "num_global_key_value_heads"), layer->kv_heads,
                      &layer->kv_heads);
}

static bp_status read_gguf_heads(const settings *from, int64_t index, layer_description *layer) {
    TRY(read_layer_size(from, KEY("attention.head_count_kv", NULL), index, layer->kv_heads,
                        &layer->kv_heads));
    if (layer->has_window)
        return read_count(from, KEY("attention.key_length_swa", NULL), REQUIRED, &layer->head_size);

    layer->keys_are_values = !find_layer_tensor(from, index, "attn_v.weight");
    return BP_OK;
}

/* The model takes the sizes of the layers without a window, as GGUF does. */
static bp_status read_heads(const settings *from, model_description *model, int64_t *local_size) {
    attention_description *attention = &model->attention;
    int64_t sizes[2] = {0}; /* without and with a window */
    for (int64_t i = 0; i < model->layer_count; i++) {
        layer_description *layer = &model->layers[i];
        layer->kv_heads = attention->kv_heads;
        layer->head_size = attention->key_size;
        if (from->is_gguf)
            TRY(read_gguf_heads(from, i, layer));
        else
            TRY(read_folder_heads(from, i, layer));

        if (sizes[layer->has_window] && sizes[layer->has_window] != layer->head_size)
            return FAIL(from->error, BP_UNSUPPORTED,
                        "the setting per_layer_config gives layers of one type different heads, "
                        "which isn't supported");
        sizes[layer->has_window] = layer->head_size;
    }

    attention->key_size = attention->value_size = sizes[0];
    *local_size = sizes[1] ? sizes[1] : sizes[0];
    TRY(note_setting(from, "attention.key_length", json_integer(sizes[0])));
    TRY(note_setting(from, "attention.value_length", json_integer(sizes[0])));
    TRY(note_setting(from, "attention.key_length_swa", json_integer(*local_size)));
    TRY(note_setting(from, "attention.value_length_swa", json_integer(*local_size)));
    return note_kv_heads(from, model);
}

/* Each of the last layers reads the cache of the last layer of its type that has one. */
static bp_status read_shared_caches(const settings *from, model_description *model) {
    const setting_key key = KEY("attention.shared_kv_layers", "num_kv_shared_layers");
    int64_t count, owners[2] = {-1, -1};
    TRY(read_count(from, key, 0, &count));

    for (int64_t i = 0; i < model->layer_count; i++) {
        layer_description *layer = &model->layers[i];
        layer->shares_cache = i >= model->layer_count - count;
        if (!layer->shares_cache)
            owners[layer->has_window] = i;

        layer->cache_layer = owners[layer->has_window];
        if (layer->cache_layer < 0)
            return FAIL(from->error, BP_INVALID,
                        "the setting %s leaves layer %jd no cache of its type to read",
                        setting_name(from, key), (intmax_t)i);
    }
    return BP_OK;
}

static bp_status read_feed_forward(const settings *from, model_description *model) {
    static const experts_defaults experts = {
        .count_key = "num_experts", .count = REQUIRED, .used = REQUIRED, .size = REQUIRED};

    double has_experts;
    bool doubles;
    TRY(read_number(from, KEY("expert_count", "enable_moe_block"), 0, &has_experts));
    TRY(read_flag(from, KEY(NULL, "use_double_wide_mlp"), false, &doubles));
    if (has_experts != 0)
        TRY(read_experts(from, &experts, model));
    model->experts.normalises_shares = true;

    for (int64_t i = 0; i < model->layer_count; i++) {
        layer_description *layer = &model->layers[i];
        int64_t size = model->feed_forward.size * (doubles && layer->shares_cache ? 2 : 1);
        TRY(read_layer_size(from, KEY("feed_forward_length", NULL), i, size,
                            &layer->feed_forward_size));
        if (has_experts != 0)
            layer->feed_forward = FEED_FORWARD_GATED_AND_EXPERTS;
    }
    return note_feed_forward_sizes(from, model);
}

static bp_status read_ropes(const settings *from, int64_t local_size, model_description *model) {
    const rope_rules rules = {
        .base = 1e6,
        .local_base = 10000,
        .local_head_size = local_size,
        .parameters = "{\"full_attention\": "
                      "{\"rope_type\": \"proportional\", \"partial_rotary_factor\": 0.25}}",
        .may_be_proportional = true,
    };
    TRY(read_rope(from, &rules, model));
    choose_local_rope(model);

    /* llama.cpp demands the factors. */
    rope_factors *factors = &model->rope.factors;
    for (size_t i = 0; !factors->is_set && i < COUNT_OF(factors->values); i++)
        factors->values[i] = 1;
    factors->is_set = !from->is_gguf;
    return BP_OK;
}

static bp_status describe(const settings *from, model_description *model) {
    /* The class for models that take images and sound with no encoder has other defaults. */
    bool is_unified = starts_with(from->model->architecture, "gemma4_unified");
    const decoder_defaults defaults = {
        .layer_count = 30,
        .width = 2304,
        .feed_forward_size = 9216,
        .heads = 8,
        .kv_heads = 4,
        .head_size = 256,
        .trained_length = is_unified ? 262144 : 131072,
        .epsilon = 1e-6,
        .layers_differ = true,
    };
    const window_rules windows = {
        .placement = WINDOWS_BY_PERIOD,
        .size = is_unified ? 1024 : 512,
        .period = 6,
        .reads_layer_types = true,
        .has_fixed_period = true,
        .ends_without_window = true,
    };

    TRY(read_decoder_sizes(from, &defaults, model));
    model->embedding_scale = sqrtf((float)model->width);
    model->norms_results = true;
    model->scales_layers = true;
    model->attention.score_scale = 1;
    model->attention.norms_heads = true;
    model->attention.norms_values = true;

    const setting_key input =
        KEY("embedding_length_per_layer_input", "hidden_size_per_layer_input");
    bool has_default = !from->is_gguf && !is_unified && !setting_is_null(from, input);
    TRY(read_layer_size(from, input, 0, has_default ? 256 : 0, &model->layer_input_size));
    TRY(note_setting(from, input.gguf, json_integer(model->layer_input_size)));

    double cap;
    TRY(read_real(from, KEY("final_logit_softcapping", "final_logit_softcapping"), 0, &cap));
    model->logit_cap = (float)cap;

    int64_t local_size;
    TRY(read_activation(from, "hidden_activation", ACTIVATION_GELU_TANH, model));
    TRY(read_attention_bias(from, model));
    TRY(read_windows(from, &windows, model));
    TRY(read_heads(from, model, &local_size));
    TRY(read_shared_caches(from, model));
    TRY(read_feed_forward(from, model));
    return read_ropes(from, local_size, model);
}

const architecture gemma4_architecture = {
    .name = "gemma4",
    .model_types = {"gemma4_text", "gemma4_unified", "gemma4_unified_text"},
    .may_have_text_config = true,
    .reads_per_layer_config = true,
    .layout.roots = TEXT_MODEL_ROOTS,
    .layout.names[TENSOR_AFTER_MIXER_NORM] = "post_attention_layernorm",
    .layout.names[TENSOR_FEED_FORWARD_NORM] = "pre_feedforward_layernorm",
    .layout.names[TENSOR_ROUTER] = "router.proj",
    .layout.experts_prefix = "experts.",
    .layout.unused = {"*vision_tower.*", "*audio_tower.*", "*embed_vision.*", "*embed_audio.*",
                      "*vision_embedder.*", "v.*", "a.*", "mm.*"},
    .describe = describe,
};
