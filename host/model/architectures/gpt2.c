#include "host/model/architecture.h"

static bp_status read_sizes(const bp_model *model, model_sizes *s, bp_error *error) {
    TRY(read_count(model, NAMES("block_count", "n_layer"), REQUIRED, &s->layers, error));
    TRY(read_count(model, NAMES("embedding_length", "n_embd"), REQUIRED, &s->width, error));
    TRY(read_count(model, NAMES("feed_forward_length", "n_inner"), 4 * s->width, &s->ffn, error));
    TRY(read_count(model, NAMES("attention.head_count", "n_head"), REQUIRED, &s->heads, error));
    TRY(read_count(model, NAMES("context_length", "n_positions"), 1024, &s->trained_length, error));
    s->kv_heads = s->heads;
    s->key_size = s->value_size = s->width / s->heads;
    s->length_is_fixed = true;
    s->epsilon =
        (float)read_real(model, NAMES("attention.layer_norm_epsilon", "layer_norm_epsilon"), 1e-5);
    const char *activation = json_text_at(model->config, "activation_function");
    if (*activation && strcmp(activation, "gelu_new") != 0 &&
        strcmp(activation, "gelu_pytorch_tanh") != 0)
        return FAIL(error, BP_UNSUPPORTED, "gpt2 with the activation '%s' isn't supported",
                    activation);
    if (json_is_true(json_object_get(model->config, "scale_attn_by_inverse_layer_idx")) ||
        json_is_false(json_object_get(model->config, "scale_attn_weights")))
        return FAIL(error, BP_UNSUPPORTED,
                    "gpt2 with an unusual scaling of attention isn't supported");
    return BP_OK;
}

static bp_value build(builder *b) {
    const model_sizes *s = b->sizes;
    const names table = {"token_embd", "wte"};
    bp_value x = embed(b, table);
    x = add(b, x,
            bp_get_rows(b->graph,
                        matrix_of(b, NAMES("position_embd", "wpe"), s->trained_length, s->width),
                        b->positions));
    for (b->layer = 0; x && b->layer < s->layers; b->layer++) {
        bp_value h = layer_norm(b, x, NAMES("attn_norm", "ln_1")), parts[3];
        h = linear(b, h, NAMES("attn_qkv", "attn.c_attn"), 3 * s->width);
        for (int i = 0; i < 3; i++)
            parts[i] = split_heads(b, bp_slice(b->graph, h, 3, i * s->width, s->width), s->heads);
        h = keep_needed(b, cached_attention(b, parts[0], parts[1], parts[2]));
        h = linear(b, h, NAMES("attn_output", "attn.c_proj"), s->width);
        x = add(b, keep_needed(b, x), h);

        h = layer_norm(b, x, NAMES("ffn_norm", "ln_2"));
        h = bp_unary(b->graph, BP_OP_GELU_TANH, linear(b, h, NAMES("ffn_up", "mlp.c_fc"), s->ffn));
        x = add(b, x, linear(b, h, NAMES("ffn_down", "mlp.c_proj"), s->width));
    }
    b->layer = -1;
    return project_logits(b, layer_norm(b, x, NAMES("output_norm", "ln_f")),
                          NAMES("output", "lm_head"), table);
}

const architecture gpt2_architecture = {.name = "gpt2",
                                        .folder_root = "transformer.",
                                        .folder_layers = "h.",
                                        .folder_transposes = true,
                                        .read_sizes = read_sizes,
                                        .build = build};
