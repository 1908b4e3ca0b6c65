/* GPT-2: learned positions, layer norms, and a feed-forward part with no gate. */
#include "architecture.h"

/* Transformers also takes Llama's name for each of GPT-2's sizes, and prefers it. */
static bp_status read_sizes(const settings *from, model_description *model) {
    TRY(read_layer_count(from, either_key(from, "num_hidden_layers", "n_layer"), 12, model));
    TRY(read_count(from, KEY("embedding_length", either_key(from, "hidden_size", "n_embd")),
                   folder_default(from, 768), &model->width));
    TRY(read_count(from, KEY("feed_forward_length", "n_inner"), 4 * model->width,
                   &model->feed_forward.size));
    const char *length_key = either_key(from, "max_position_embeddings", "n_positions");
    TRY(read_count(from, KEY("context_length", length_key), 1024, &model->trained_length));

    attention_description *attention = &model->attention;
    const char *heads_key = either_key(from, "num_attention_heads", "n_head");
    TRY(read_count(from, KEY("attention.head_count", heads_key), folder_default(from, 12),
                   &attention->heads));
    if (model->width % attention->heads)
        return FAIL(from->error, BP_INVALID, "its width of %jd doesn't divide into %jd heads",
                    (intmax_t)model->width, (intmax_t)attention->heads);

    attention->kv_heads = attention->heads;
    attention->key_size = model->width / attention->heads;
    attention->value_size = attention->key_size;
    return BP_OK;
}

static bp_status describe(const settings *from, model_description *model) {
    TRY(read_sizes(from, model));
    set_all_layers(model,
                   (layer_description){.feed_forward = FEED_FORWARD_PLAIN, .rope = ROPE_NONE});
    model->has_learned_positions = true;
    model->has_bias[TENSOR_QKV] = true;
    model->has_bias[TENSOR_ATTENTION_OUTPUT] = true;
    model->has_bias[TENSOR_UP] = true;
    model->has_bias[TENSOR_DOWN] = true;

    double epsilon;
    TRY(read_real(from, KEY("attention.layer_norm_epsilon", "layer_norm_epsilon"), 1e-5, &epsilon));
    model->norm = NORM_LAYER;
    model->epsilon = (float)epsilon;

    TRY(read_activation(from, "activation_function", ACTIVATION_GELU_TANH, model));
    TRY(require_neutral(from, KEY(NULL, "scale_attn_weights"), 1, "unscaled attention scores"));
    return require_neutral(from, KEY(NULL, "scale_attn_by_inverse_layer_idx"), 0,
                           "attention scores that are scaled by depth");
}

const architecture gpt2_architecture = {
    .name = "gpt2",
    .layout.roots = {"transformer."},
    .layout.layer_prefix = "h.",
    .layout.names[TENSOR_EMBEDDING] = "wte",
    .layout.names[TENSOR_POSITIONS] = "wpe",
    .layout.names[TENSOR_OUTPUT_NORM] = "ln_f",
    .layout.names[TENSOR_MIXER_NORM] = "ln_1",
    .layout.names[TENSOR_QKV] = "attn.c_attn",
    .layout.names[TENSOR_ATTENTION_OUTPUT] = "attn.c_proj",
    .layout.names[TENSOR_FEED_FORWARD_NORM] = "ln_2",
    .layout.names[TENSOR_UP] = "mlp.c_fc",
    .layout.names[TENSOR_DOWN] = "mlp.c_proj",
    .layout.transposes = true,
    /* The causal mask, which older Transformers saved, and a head for another task. */
    .layout.unused = {"*.attn.bias", "*.attn.masked_bias", "multiple_choice_head.*"},
    .describe = describe,
};
