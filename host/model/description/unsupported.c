/* Refuses, by name, what would change a model's results and isn't implemented. */
#include "readers.h"

/* Each with the value at which it changes nothing. */
static const struct {
    setting_key key;
    double neutral;
    const char *what;
} missing_features[] = {
    {{"attention.causal", "is_causal"}, 1, "attention that isn't causal"},
    {{NULL, "is_encoder_decoder"}, 0, "an encoder"},
    {{"pooling_type", NULL}, 0, "an embedding or reranking model's pooling"},
    {{"attn_logit_softcapping", NULL}, 0, "capped attention scores"},
    {{"attention.max_alibi_bias", NULL}, 0, "ALiBi"},
    {{"attention.clamp_kqv", NULL}, 0, "clamped queries, keys and values"},
    {{"attention.shared_kv_layers", NULL}, 0, "a KV cache that layers share"},
    {{"attention.temperature_scale", NULL}, 0, "attention that is scaled by position"},
    {{"rope.scaling.yarn_log_multiplier", NULL}, 0, "DeepSeek's variant of YaRN"},
    {{"rope.scaling.alpha", NULL}, 0, "a RoPE base that is scaled dynamically"},
    {{"use_parallel_residual", NULL}, 0, "attention and feed-forward in parallel"},
    {{"nextn_predict_layers", NULL}, 0, "layers that predict further tokens"},
    {{"expert_gating_func", NULL}, 1, "another router than softmax"},
    {{"expert_shared_count", NULL}, 0, "shared experts"},
    {{"expert_count", NULL}, 0, "experts"},
    {{"swiglu_clamp", NULL}, 0, "clamped activations"},
    {{"swiglu_clamp_exp", NULL}, 0, "clamped activations"},
    {{"swiglu_clamp_shexp", NULL}, 0, "clamped activations"},
};

/* GGUF's multipliers, for which 0 means none, like 1. */
static const char *const missing_scales[] = {"logit_scale",           "embedding_scale",
                                             "residual_scale",        "expert_weights_scale",
                                             "attention.value_scale", "attention.output_scale"};

static bool was_read(const settings *from, setting_key key) {
    return key.gguf && json_object_get(from->noted, key.gguf);
}

static bp_status refuse_scales(const settings *from) {
    for (size_t i = 0; i < COUNT_OF(missing_scales); i++) {
        const setting_key key = KEY(missing_scales[i], NULL);
        double scale;
        TRY(read_number(from, key, 0, &scale));
        if (scale != 0 && !was_read(from, key))
            TRY(require_neutral(from, key, 1, "a further scaling"));
    }
    return BP_OK;
}

bp_status refuse_unsupported_settings(const settings *from, const model_description *model) {
    for (size_t i = 0; i < COUNT_OF(missing_features); i++)
        if (!was_read(from, missing_features[i].key))
            TRY(require_neutral(from, missing_features[i].key, missing_features[i].neutral,
                                missing_features[i].what));
    TRY(refuse_scales(from));
    if (model->attention.is_bidirectional)
        return BP_OK;

    /* Text stays causal where only an image's tokens see each other. */
    const setting_key both_ways = KEY(NULL, "use_bidirectional_attention");
    const char *where = json_text_at(from->values, both_ways.folder);
    if (strcmp(where, "all") == 0)
        return FAIL(from->error, BP_UNSUPPORTED,
                    "the setting %s asks for attention that isn't causal, which isn't supported",
                    both_ways.folder);
    if (strcmp(where, "vision") == 0)
        return BP_OK;
    return require_neutral(from, both_ways, 0, "attention that isn't causal");
}

bp_status refuse_per_layer_config(const settings *from) {
    if (json_object_size(find_setting(from, KEY(NULL, "per_layer_config"))))
        return FAIL(from->error, BP_UNSUPPORTED,
                    "the setting per_layer_config makes layers differ, which isn't supported");
    return BP_OK;
}

/* Transformers names a class with a task like LlamaForSequenceClassification. */
static bool is_for_another_task(const char *class_name) {
    return strstr(class_name, "For") && !ends_with(class_name, "CausalLM") &&
           !ends_with(class_name, "ConditionalGeneration");
}

bp_status refuse_unsupported_folder(const settings *from, const model_description *model) {
    TRY(check_quantization(from->model, from->error));

    /* An embedding model may have any head that training left, and its tensors show which. */
    if (model->embedding.task != BP_TASK_GENERATE)
        return BP_OK;

    const json_t *classes = find_setting(from, KEY(NULL, "architectures"));
    const char *class_name = json_string_value(json_array_get(classes, 0));
    if (class_name && is_for_another_task(class_name))
        return FAIL(from->error, BP_UNSUPPORTED,
                    "it was saved as %s, which isn't a causal language model", class_name);
    return BP_OK;
}
