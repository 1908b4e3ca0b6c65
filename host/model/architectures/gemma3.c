/* Gemma 3's text model. Most layers see only a window, and have a RoPE of their own.
 * EmbeddingGemma is the same, but its tokens see later ones too. */
#include <math.h>

#include "architecture.h"

#define LAYERS_OF_27B 62

/* GGUF has no key for the scale of the scores. Its readers take the head's size, and know the one
 * model that differs by its depth. Whatever a folder has beyond that goes into the norm of Q. */
static bp_status read_score_scale(const settings *from, model_description *model) {
    attention_description *attention = &model->attention;
    int64_t implied = attention->key_size;
    if (model->layer_count == LAYERS_OF_27B)
        implied = MAX(model->width / attention->heads, 1);

    int64_t stated;
    TRY(read_count(from, KEY(NULL, "query_pre_attn_scalar"), 256, &stated));
    attention->score_scale = (float)(1 / sqrt((double)implied));
    attention->query_norm_factor = (float)sqrt((double)implied / (double)stated);
    return BP_OK;
}

static bp_status read_caps(const settings *from, model_description *model) {
    double cap;
    TRY(read_real(from, KEY("final_logit_softcapping", "final_logit_softcapping"), 0, &cap));
    model->logit_cap = (float)cap;
    return require_neutral(from, KEY(NULL, "attn_logit_softcapping"), 0, "capped attention scores");
}

static bp_status describe(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {
        .layer_count = 26,
        .width = 2304,
        .feed_forward_size = 9216,
        .heads = 8,
        .kv_heads = 4,
        .head_size = 256,
        .trained_length = 131072,
        .epsilon = 1e-6,
    };
    static const rope_rules rope = {.base = 1e6, .local_base = 10000};
    static const window_rules windows = {
        .placement = WINDOWS_BY_PERIOD, .size = 4096, .period = 6, .reads_layer_types = true};

    TRY(read_decoder_sizes(from, &defaults, model));
    model->embedding_scale = sqrtf((float)model->width);
    model->norms_results = true;
    model->attention.norms_heads = true;

    TRY(read_activation(from, "hidden_activation", ACTIVATION_GELU_TANH, model));
    TRY(read_attention_bias(from, model));
    TRY(read_score_scale(from, model));
    TRY(read_caps(from, model));
    TRY(read_rope(from, &rope, model));
    return read_windows(from, &windows, model);
}

#define GEMMA_LAYOUT                                                                               \
    .layout.names[TENSOR_AFTER_MIXER_NORM] = "post_attention_layernorm",                           \
    .layout.names[TENSOR_FEED_FORWARD_NORM] = "pre_feedforward_layernorm",                         \
    .layout.centres_norms = true

const architecture gemma3_architecture = {
    .name = "gemma3",
    .model_types = {"gemma3_text"},
    .may_have_text_config = true,
    .layout.roots = TEXT_MODEL_ROOTS,
    GEMMA_LAYOUT,
    /* The image encoder, in a folder and in GGUF. */
    .layout.unused = {"*vision_tower.*", "*multi_modal_projector.*", "v.*", "mm.*"},
    .describe = describe,
};

static bool is_bidirectional_gemma(const bp_model *folder) {
    return strcmp(folder->architecture, "gemma3_text") == 0 &&
           json_is_true(json_object_get(folder->config, "use_bidirectional_attention"));
}

static bp_status describe_embedding_gemma(const settings *from, model_description *model) {
    model->attention.is_bidirectional = true;
    return describe(from, model);
}

const architecture embedding_gemma_architecture = {
    .name = "gemma-embedding",
    .claims = is_bidirectional_gemma,
    .is_encoder = true,
    GEMMA_LAYOUT,
    .describe = describe_embedding_gemma,
};
