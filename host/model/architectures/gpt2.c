/* GPT-2: learned positions, layer norms, and a feed-forward with no gate. */
#include "host/model/layers/architecture.h"

static void read_sizes(builder *b, model_sizes *s) {
    const json_t *config = b->net->config;
    s->layers = b_read_count(b, NAMES("block_count", "n_layer"), REQUIRED);
    s->width = b_read_count(b, NAMES("embedding_length", "n_embd"), REQUIRED);
    s->ffn = b_read_count(b, NAMES("feed_forward_length", "n_inner"), 4 * s->width);
    s->heads = s->kv_heads = b_read_count(b, NAMES("attention.head_count", "n_head"), REQUIRED);
    s->trained_length = b_read_count(b, NAMES("context_length", "n_positions"), 1024);
    s->key_size = s->value_size = s->width / s->heads;
    s->length_is_fixed = true;
    s->epsilon =
        (float)b_read_real(b, NAMES("attention.layer_norm_epsilon", "layer_norm_epsilon"), 1e-5);
    if (strcmp(json_text_at(config, "activation_function"), "gelu_pytorch_tanh") != 0)
        b_require_text(b, "activation_function", "gelu_new");
    if (json_is_true(json_object_get(config, "scale_attn_by_inverse_layer_idx")) ||
        json_is_false(json_object_get(config, "scale_attn_weights")))
        REFUSE(b, BP_UNSUPPORTED, "gpt2 with an unusual scaling of attention isn't supported");
}

static bp_value build(builder *b) {
    const model_sizes *s = b->sizes;
    const names table = {"token_embd", "wte"};
    const weight_request joined = {.name = {"attn_qkv", "attn.c_attn"}, .rows = 3 * s->width};
    bp_value x = embed(b, table);
    bp_value places = matrix_of(b, NAMES("position_embd", "wpe"), s->trained_length, s->width);
    x = add(b, x, bp_get_rows(b->graph, places, b->positions));
    EACH_LAYER (b, x) {
        bp_value h = layer_norm(b, x, NAMES("attn_norm", "ln_1")), parts[3];
        for (int i = 0; i < 3; i++)
            parts[i] = linear_part(b, h, joined, i * s->width, s->width);
        h = attend(b, split_heads(b, parts[0], parts[1], parts[2]),
                   NAMES("attn_output", "attn.c_proj"));
        x = add(b, keep_needed(b, x), h);

        h = layer_norm(b, x, NAMES("ffn_norm", "ln_2"));
        h = bp_unary(b->graph, BP_OP_GELU_TANH, linear(b, h, NAMES("ffn_up", "mlp.c_fc"), s->ffn));
        x = add(b, x, linear(b, h, NAMES("ffn_down", "mlp.c_proj"), s->width));
    }
    return project_logits(b, layer_norm(b, x, NAMES("output_norm", "ln_f")), table);
}

const architecture gpt2_architecture = {.name = "gpt2",
                                        .folder_roots = {"transformer."},
                                        .folder_layers = "h.",
                                        .folder_transposes = true,
                                        .read_sizes = read_sizes,
                                        .build = build};
