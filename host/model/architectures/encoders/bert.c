/* Encoders, whose tokens all see one another. BERT has learned positions, and norms after each
 * residual. RoBERTa and XLM-RoBERTa differ in where positions start, and in their classifier's
 * names. ModernBERT has RoPE, windows, a gate, and norms before each part. */
#include "host/model/architectures/architecture.h"

static bp_status read_sizes(const settings *from, const decoder_defaults *defaults,
                            const char *epsilon_key, model_description *model) {
    TRY(read_decoder_sizes(from, defaults, model));
    model->attention.is_bidirectional = true;
    model->norms_embedding = true;
    model->norm = NORM_LAYER;

    double epsilon;
    TRY(read_real(from, KEY("attention.layer_norm_epsilon", epsilon_key), defaults->epsilon,
                  &epsilon));
    model->epsilon = (float)epsilon;
    return BP_OK;
}

static void add_classifier(model_description *model, pooling_kind pooling, head_layer layer) {
    embedding_description *embedding = &model->embedding;
    layer.role = TENSOR_CLASSIFIER;
    layer.size = model->width;
    embedding->poolings[embedding->pooling_count++] = pooling;
    embedding->head[embedding->head_count++] = layer;
    model->has_bias[TENSOR_CLASSIFIER_OUTPUT] = true;
}

static bp_status describe_bert(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {.layer_count = 12,
                                              .width = 768,
                                              .feed_forward_size = 3072,
                                              .heads = 12,
                                              .trained_length = 512,
                                              .epsilon = 1e-12};
    static const tensor_role biased[] = {
        TENSOR_Q,  TENSOR_K,    TENSOR_V,         TENSOR_ATTENTION_OUTPUT,
        TENSOR_UP, TENSOR_DOWN, TENSOR_CLASSIFIER};
    static const char *const absolute[] = {"absolute", NULL};

    TRY(read_sizes(from, &defaults, "layer_norm_eps", model));
    set_all_layers(model,
                   (layer_description){.feed_forward = FEED_FORWARD_PLAIN, .rope = ROPE_NONE});
    model->has_learned_positions = true;
    model->norms_residuals = true;
    for (size_t i = 0; i < COUNT_OF(biased); i++)
        model->has_bias[biased[i]] = true;

    TRY(read_count(from, KEY(NULL, "type_vocab_size"), 2, &model->token_types));
    TRY(choose_activation(from, KEY("hidden_activation", "hidden_act"), &model->activation));
    TRY(require_text(from, KEY(NULL, "position_embedding_type"), absolute));
    TRY(require_neutral(from, KEY(NULL, "is_decoder"), 0, "causal attention"));
    if (model->embedding.task != BP_TASK_RERANK)
        return BP_OK;

    add_classifier(model, POOL_FIRST, (head_layer){.activation = ACTIVATION_TANH});
    if (from->is_gguf && !find_tensor(from->model, "cls.weight"))
        return FAIL(from->error, BP_INVALID,
                    "its converter left out BERT's pooler (cls.weight), so its scores would be "
                    "wrong; use the model's folder, or convert that with `backplane quantize`");
    return BP_OK;
}

/* Positions start after the padding token's id. GGUF leaves the rows before that out. */
static bp_status describe_roberta(const settings *from, model_description *model) {
    TRY(describe_bert(from, model));

    int64_t padding;
    TRY(read_layer_size(from, KEY(NULL, "pad_token_id"), 0, 1, &padding));
    model->unused_positions = padding + 1;
    model->trained_length -= model->unused_positions;
    if (model->trained_length < 1)
        return FAIL(from->error, BP_INVALID, "its pad_token_id leaves no position for a text");
    return note_setting(from, "context_length", json_integer(model->trained_length));
}

#define BERT_LAYOUT                                                                                \
    .layout.layer_prefix = "encoder.layer.",                                                       \
    .layout.names[TENSOR_EMBEDDING] = "embeddings.word_embeddings",                                \
    .layout.names[TENSOR_TOKEN_TYPES] = "embeddings.token_type_embeddings",                        \
    .layout.names[TENSOR_EMBEDDING_NORM] = "embeddings.LayerNorm",                                 \
    .layout.names[TENSOR_Q] = "attention.self.query",                                              \
    .layout.names[TENSOR_K] = "attention.self.key",                                                \
    .layout.names[TENSOR_V] = "attention.self.value",                                              \
    .layout.names[TENSOR_ATTENTION_OUTPUT] = "attention.output.dense",                             \
    .layout.names[TENSOR_AFTER_MIXER_NORM] = "attention.output.LayerNorm",                         \
    .layout.names[TENSOR_UP] = "intermediate.dense", .layout.names[TENSOR_DOWN] = "output.dense",  \
    .layout.names[TENSOR_AFTER_FEED_FORWARD_NORM] = "output.LayerNorm",                            \
    .layout.gguf_names[TENSOR_AFTER_MIXER_NORM] = "attn_output_norm",                              \
    .layout.gguf_names[TENSOR_AFTER_FEED_FORWARD_NORM] = "layer_output_norm",                      \
    .layout.renamings = {{"LayerNorm.weight", "LayerNorm.gamma"},                                  \
                         {"LayerNorm.bias", "LayerNorm.beta"}},                                    \
    .layout.unused = {"*pooler.dense.*", "cls.predictions.*", "cls.seq_relationship.*",            \
                      "lm_head.*", "*.token_type_ids"}

const architecture bert_architecture = {
    .name = "bert",
    .is_encoder = true,
    BERT_LAYOUT,
    .layout.roots = {"bert."},
    .layout.names[TENSOR_POSITIONS] = "embeddings.position_embeddings",
    .layout.names[TENSOR_CLASSIFIER] = "pooler.dense",
    .layout.names[TENSOR_CLASSIFIER_OUTPUT] = "classifier",
    .describe = describe_bert,
};

const architecture roberta_architecture = {
    .name = "roberta",
    .gguf_name = "bert",
    .model_types = {"xlm-roberta", "camembert"},
    .is_encoder = true,
    BERT_LAYOUT,
    .layout.roots = {"roberta."},
    .layout.names[TENSOR_PADDED_POSITIONS] = "embeddings.position_embeddings",
    .layout.names[TENSOR_CLASSIFIER] = "classifier.dense",
    .layout.names[TENSOR_CLASSIFIER_OUTPUT] = "classifier.out_proj",
    .describe = describe_roberta,
};

/* ModernBERT --------------------------------------------------------------------------------- */

static bp_status read_modern_classifier(const settings *from, model_description *model) {
    enum { GGUF_MEAN = 1, GGUF_FIRST };
    static const char *const poolings[] = {"cls", "mean", NULL};
    const setting_key key = KEY(NULL, "classifier_pooling");
    const char *name;
    TRY(require_text(from, key, poolings));
    TRY(read_text(from, key, from->is_gguf ? "mean" : "cls", &name));

    int64_t pooling = strcmp(name, "mean") == 0 ? GGUF_MEAN : GGUF_FIRST;
    TRY(read_count(from, KEY("classifier.pooling_type", NULL), pooling, &pooling));

    head_layer layer = {.is_normed = true};
    TRY(choose_activation(from, KEY("classifier.activation", "classifier_activation"),
                          &layer.activation));
    add_classifier(model, pooling == GGUF_MEAN ? POOL_MEAN : POOL_FIRST, layer);
    return read_flag(from, KEY(NULL, "classifier_bias"), false,
                     &model->has_bias[TENSOR_CLASSIFIER]);
}

static bp_status describe_modern_bert(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {.layer_count = 22,
                                              .width = 768,
                                              .feed_forward_size = 1152,
                                              .heads = 12,
                                              .trained_length = 8192,
                                              .epsilon = 1e-5};
    static const rope_rules rope = {.base = 160000,
                                    .local_base = 10000,
                                    .base_key = "global_rope_theta",
                                    .local_base_key = "local_rope_theta"};
    static const window_rules windows = {.placement = WINDOWS_BY_PERIOD,
                                         .size = 128,
                                         .size_key = "local_attention",
                                         .period = 3,
                                         .period_key = "global_attn_every_n_layers",
                                         .period_starts_without = true,
                                         .reads_layer_types = true};

    TRY(read_sizes(from, &defaults, "norm_eps", model));
    model->layers[0].skips_mixer_norm = true;
    model->feed_forward.joins_gate_and_up = true;
    model->norms_may_lack_bias = true;

    TRY(read_attention_bias(from, model));
    TRY(read_feed_forward_bias(from, model));
    model->has_bias[TENSOR_QKV] = model->has_bias[TENSOR_Q];

    TRY(choose_activation(from, KEY("hidden_activation", "hidden_activation"), &model->activation));
    TRY(read_rope(from, &rope, model));
    TRY(read_windows(from, &windows, model));
    if (model->embedding.task != BP_TASK_RERANK)
        return BP_OK;
    return read_modern_classifier(from, model);
}

const architecture modern_bert_architecture = {
    .name = "modern-bert",
    .model_types = {"modernbert"},
    .is_encoder = true,
    .layout.names[TENSOR_EMBEDDING] = "embeddings.tok_embeddings",
    .layout.names[TENSOR_EMBEDDING_NORM] = "embeddings.norm",
    .layout.names[TENSOR_MIXER_NORM] = "attn_norm",
    .layout.names[TENSOR_QKV] = "attn.Wqkv",
    .layout.names[TENSOR_ATTENTION_OUTPUT] = "attn.Wo",
    .layout.names[TENSOR_FEED_FORWARD_NORM] = "mlp_norm",
    .layout.names[TENSOR_UP] = "mlp.Wi",
    .layout.names[TENSOR_DOWN] = "mlp.Wo",
    .layout.names[TENSOR_OUTPUT_NORM] = "final_norm",
    .layout.names[TENSOR_CLASSIFIER] = "head.dense",
    .layout.names[TENSOR_CLASSIFIER_NORM] = "head.norm",
    .layout.names[TENSOR_CLASSIFIER_OUTPUT] = "classifier",
    /* The head that fills in masked words, in a folder and in GGUF. */
    .layout.unused = {"head.*", "decoder.*", "cls.weight", "cls.bias", "cls.norm.*"},
    .describe = describe_modern_bert,
};
