/* Gemma 3's text model. Most layers see only a window, and have a rope of their own. */
#include <math.h>

#include "host/model/layers/architecture.h"

#define LAYERS_OF_27B 62

static void read_windows(builder *b, model_sizes *s) {
    const json_t *config = b->net->config, *kinds = json_object_get(config, "layer_types");
    int64_t period = kinds ? 0 : 6;
    for (size_t i = 0; i < json_array_size(kinds); i++) {
        const char *kind = json_string_value(json_array_get(kinds, i));
        bool is_full = kind && strcmp(kind, "full_attention") == 0;
        period = !period && is_full ? (int64_t)i + 1 : period;
        if (period && is_full != ((int64_t)i % period == period - 1))
            REFUSE(b, BP_UNSUPPORTED, "gemma3 with irregular layer_types isn't supported");
    }
    s->window_period = b_read_count(
        b, NAMES("attention.sliding_window_pattern", kinds ? NULL : "sliding_window_pattern"),
        period ? period : s->layers + 1);
    s->window =
        b_read_count(b, NAMES("attention.sliding_window", "sliding_window"), config ? 4096 : 0);
    const json_t *rope =
        json_object_get(json_object_get(config, "rope_parameters"), "sliding_attention");
    s->window_rope = (bp_rope_params){
        .dims = s->rope.dims,
        .pairing = s->rope.pairing,
        .base = (float)b_read_real(b, NAMES("rope.freq_base_swa", "rope_local_base_freq"),
                                 json_number_or(rope, "rope_theta", 10000))};
}

static void read_sizes(builder *b, model_sizes *s) {
    const json_t *config = b->net->config;
    /* Folders leave out whatever is Transformers' default. */
    if (config)
        *s = (model_sizes){.heads = 8, .kv_heads = 4, .key_size = 256, .trained_length = 131072};
    s->rope.base = 1e6F;
    read_decoder_sizes(b, s);
    read_windows(b, s);
    b_require_text(b, "hidden_activation", "gelu_pytorch_tanh");
    s->logit_cap =
        (float)b_read_real(b, NAMES("final_logit_softcapping", "final_logit_softcapping"), 0);
    if (json_number_or(config, "attn_logit_softcapping", 0) != 0 ||
        json_number_or(config, "use_bidirectional_attention", 0) != 0)
        REFUSE(b, BP_UNSUPPORTED, "gemma3 with capped or two-way attention isn't supported");
    /* GGUF has no key for this scale, and readers know the one odd model by its depth. */
    double implied = (double)(s->layers == LAYERS_OF_27B ? s->width / s->heads : s->key_size);
    s->score_scale = (float)(1 / sqrt(implied));
    s->query_factor =
        (float)sqrt(implied / (double)b_read_count(b, NAMES(NULL, "query_pre_attn_scalar"), 256));
}

static bp_value build(builder *b) {
    bp_value x = bp_scale(b->graph, embed(b, TOKEN_TABLE), sqrtf((float)b->sizes->width), 0);
    EACH_LAYER (b, x) {
        heads h = norm_heads(b, project_heads(b, rms_norm(b, x, ATTENTION_NORM)));
        bp_value y = attend(b, rotate_heads(b, h), ATTENTION_OUTPUT);
        y = rms_norm(b, y, NAMES("post_attention_norm", "post_attention_layernorm"));
        x = add(b, keep_needed(b, x), y);

        y = rms_norm(b, x, NAMES("ffn_norm", "pre_feedforward_layernorm"));
        y = feed_forward(b, y, BP_OP_GEGLU_TANH);
        x = add(b, x, rms_norm(b, y, NAMES("post_ffw_norm", "post_feedforward_layernorm")));
    }
    return project_logits(b, rms_norm(b, x, OUTPUT_NORM), TOKEN_TABLE);
}

const architecture gemma3_architecture = {
    .name = "gemma3",
    .folder_type = "gemma3_text",
    .folder_roots = {"language_model.model.", "model.language_model.", "language_model."},
    .folder_centres_norms = true,
    .read_sizes = read_sizes,
    .build = build};
