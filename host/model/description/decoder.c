/* Reads the sizes, activation and biases of a decoder. */
#include "readers.h"

#define GGUF_TRAINED_LENGTH 2048

bool is_recurrent(const model_description *model) {
    for (int64_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].mixer >= MIXER_STATE_SPACE)
            return true;

    /* An indexer keeps the keys of the last few tokens. */
    return model->attention.indexer.heads != 0;
}

void free_description(model_description *model) {
    free(model->layers);
    free(model->embedding.question);
    json_decref(model->embedding.recipe);
    model->layers = NULL;
    model->embedding = (embedding_description){0};
}

int64_t folder_default(const settings *from, int64_t fallback) {
    return from->is_gguf ? REQUIRED : fallback;
}

bp_status read_layer_count(const settings *from, const char *folder_key, int64_t fallback,
                           model_description *model) {
    int64_t count;
    TRY(read_count(from, KEY("block_count", folder_key), folder_default(from, fallback), &count));
    if (count > MOST_TENSORS)
        return FAIL(from->error, BP_INVALID, "it claims %jd layers, past the limit of %d",
                    (intmax_t)count, MOST_TENSORS);

    model->layers = NEW_ARRAY(layer_description, count + 1); /* the last for a predictor */
    if (!model->layers)
        return NO_MEMORY(from->error);
    model->layer_count = count;
    return BP_OK;
}

void set_all_layers(model_description *model, layer_description layer) {
    for (int64_t i = 0; i < model->layer_count; i++)
        model->layers[i] = layer;
}

/* A folder that leaves the setting out gets its class's default, if that has one. In GGUF, and
 * where the setting is null, the size follows from others. */
static bp_status read_derived_size(const settings *from, setting_key key, int64_t class_default,
                                   int64_t derived, int64_t *size) {
    if (from->is_gguf || !class_default || setting_is_null(from, key))
        return read_count(from, key, derived, size);
    return read_count(from, key, class_default, size);
}

static bp_status read_heads(const settings *from, const decoder_defaults *defaults,
                            model_description *model) {
    attention_description *attention = &model->attention;
    TRY(read_count(from, KEY("attention.head_count", "num_attention_heads"),
                   folder_default(from, defaults->heads), &attention->heads));

    settings by_layer = *from;
    by_layer.takes_largest = defaults->layers_differ;
    TRY(read_derived_size(&by_layer, KEY("attention.head_count_kv", "num_key_value_heads"),
                          defaults->kv_heads, attention->heads, &attention->kv_heads));

    TRY(read_derived_size(from, KEY("attention.key_length", "head_dim"), defaults->head_size,
                          MAX(model->width / attention->heads, 1), &attention->key_size));
    return read_count(from, KEY("attention.value_length", "head_dim"), attention->key_size,
                      &attention->value_size);
}

bp_status read_decoder_sizes(const settings *from, const decoder_defaults *defaults,
                             model_description *model) {
    const char *count_key = defaults->has_listed_layers ? NULL : "num_hidden_layers";
    TRY(read_layer_count(from, count_key, defaults->layer_count, model));
    TRY(read_count(from, KEY("embedding_length", "hidden_size"),
                   folder_default(from, defaults->width), &model->width));
    TRY(read_heads(from, defaults, model));

    /* A model of experts needn't say how large a dense layer would be. */
    int64_t dense_size = defaults->feed_forward_size;
    if (!model->experts.count)
        dense_size = folder_default(from, dense_size);
    settings by_layer = *from;
    by_layer.takes_largest = defaults->layers_differ;
    TRY(read_count(&by_layer, KEY("feed_forward_length", "intermediate_size"), dense_size,
                   &model->feed_forward.size));

    int64_t length = from->is_gguf ? GGUF_TRAINED_LENGTH : defaults->trained_length;
    TRY(read_count(from, KEY("context_length", "max_position_embeddings"), length,
                   &model->trained_length));

    double epsilon;
    TRY(read_real(from, KEY("attention.layer_norm_rms_epsilon", "rms_norm_eps"), defaults->epsilon,
                  &epsilon));
    model->epsilon = (float)epsilon;
    return BP_OK;
}

bp_status read_prediction_layers(const settings *from, int64_t fallback, model_description *model) {
    const char *gguf_key = "nextn_predict_layers";
    if (!from->is_gguf) {
        const char *key = either_key(from, "num_nextn_predict_layers", "num_mtp_layers");
        return read_layer_size(from, KEY(NULL, key), 0, fallback, &model->prediction_layers);
    }

    TRY(read_count(from, KEY(gguf_key, NULL), 0, &model->prediction_layers));
    if (model->prediction_layers >= model->layer_count)
        return FAIL(from->error, BP_INVALID, "the setting %s leaves no layer to run", gguf_key);
    model->layer_count -= model->prediction_layers;
    return BP_OK;
}

void allow_predictor(const settings *from, model_description *model) {
    bool is_apart = !from->is_gguf && model->layout->keeps_predictor_apart;
    model->may_have_predictor = is_apart || model->prediction_layers;
    if (model->experts.count)
        model->layers[model->layer_count].feed_forward = FEED_FORWARD_EXPERTS;
}

/* The names in one row stand for the same formula. */
static const char *const activation_names[][7] = {
    [ACTIVATION_SILU] = {"silu", "swish"},
    [ACTIVATION_GELU_TANH] = {"gelu_pytorch_tanh", "gelu_new", "gelu_fast", "gelu_accurate",
                              "gelu_python_tanh"},
    [ACTIVATION_RELU2] = {"relu2"},
    [ACTIVATION_GELU] = {"gelu", "gelu_python"},
    [ACTIVATION_RELU] = {"relu"},
    [ACTIVATION_TANH] = {"tanh"},
};

bp_status read_activation(const settings *from, const char *folder_key, activation_kind expected,
                          model_description *model) {
    model->activation = expected;
    return require_text(from, KEY("hidden_activation", folder_key), activation_names[expected]);
}

bp_status choose_activation(const settings *from, setting_key key, activation_kind *activation) {
    const char *given;
    TRY(read_text(from, key, "gelu", &given));

    for (*activation = 0; *activation < COUNT_OF(activation_names); ++*activation)
        for (const char *const *name = activation_names[*activation]; *name; name++)
            if (strcmp(given, *name) == 0)
                return note_setting(from, key.gguf, json_string(activation_names[*activation][0]));
    return FAIL(from->error, BP_UNSUPPORTED, "its %s is '%s', which isn't supported",
                setting_name(from, key), given);
}

bp_status read_attention_bias(const settings *from, model_description *model) {
    bool has_bias;
    TRY(read_flag(from, KEY(NULL, "attention_bias"), false, &has_bias));

    model->has_bias[TENSOR_Q] = has_bias;
    model->has_bias[TENSOR_K] = has_bias;
    model->has_bias[TENSOR_V] = has_bias;
    model->has_bias[TENSOR_ATTENTION_OUTPUT] = has_bias;
    return BP_OK;
}

bp_status read_feed_forward_bias(const settings *from, model_description *model) {
    bool has_bias;
    TRY(read_flag(from, KEY(NULL, "mlp_bias"), false, &has_bias));

    model->has_bias[TENSOR_GATE] = has_bias;
    model->has_bias[TENSOR_UP] = has_bias;
    model->has_bias[TENSOR_DOWN] = has_bias;
    return BP_OK;
}
