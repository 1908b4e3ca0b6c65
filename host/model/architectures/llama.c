#include "host/model/architecture.h"

static bp_status read_sizes(const bp_model *model, model_sizes *s, bp_error *error) {
    TRY(read_count(model, NAMES("block_count", "num_hidden_layers"), REQUIRED, &s->layers, error));
    TRY(read_count(model, NAMES("embedding_length", "hidden_size"), REQUIRED, &s->width, error));
    TRY(read_count(model, NAMES("feed_forward_length", "intermediate_size"), REQUIRED, &s->ffn,
                   error));
    TRY(read_count(model, NAMES("attention.head_count", "num_attention_heads"), REQUIRED, &s->heads,
                   error));
    TRY(read_count(model, NAMES("attention.head_count_kv", "num_key_value_heads"), s->heads,
                   &s->kv_heads, error));
    TRY(read_count(model, NAMES("attention.key_length", "head_dim"), s->width / s->heads,
                   &s->key_size, error));
    TRY(read_count(model, NAMES("attention.value_length", "head_dim"), s->key_size, &s->value_size,
                   error));
    TRY(read_count(model, NAMES("context_length", "max_position_embeddings"), 2048,
                   &s->trained_length, error));
    s->epsilon =
        (float)read_real(model, NAMES("attention.layer_norm_rms_epsilon", "rms_norm_eps"), 1e-6);
    const char *activation = json_text_at(model->config, "hidden_act");
    if (*activation && strcmp(activation, "silu") != 0)
        return FAIL(error, BP_UNSUPPORTED, "llama with the activation '%s' isn't supported",
                    activation);
    if (read_real(model, NAMES("expert_count", NULL), 0) > 0)
        return FAIL(error, BP_UNSUPPORTED, "llama with experts (Mixtral) isn't supported");
    /* Converters reorder the rows of Q and K, so that GGUF's pairs are neighbours. */
    s->rope.pairing = model->config ? BP_ROPE_HALVES : BP_ROPE_ADJACENT;
    return read_rope(model, s, error);
}

static bp_value build(builder *b) {
    const model_sizes *s = b->sizes;
    const names table = {"token_embd", "embed_tokens"};
    bp_value x = embed(b, table);
    for (b->layer = 0; x && b->layer < s->layers; b->layer++) {
        bp_value h = rms_norm(b, x, NAMES("attn_norm", "input_layernorm"));
        bp_value q = linear(b, h, NAMES("attn_q", "self_attn.q_proj"), s->heads * s->key_size);
        bp_value k = linear(b, h, NAMES("attn_k", "self_attn.k_proj"), s->kv_heads * s->key_size);
        bp_value v = linear(b, h, NAMES("attn_v", "self_attn.v_proj"), s->kv_heads * s->value_size);
        q = rotate(b, split_heads(b, q, s->heads));
        k = rotate(b, split_heads(b, k, s->kv_heads));
        h = keep_needed(b, cached_attention(b, q, k, split_heads(b, v, s->kv_heads)));
        h = linear(b, h, NAMES("attn_output", "self_attn.o_proj"), s->width);
        x = add(b, keep_needed(b, x), h);

        h = rms_norm(b, x, NAMES("ffn_norm", "post_attention_layernorm"));
        bp_value gate = linear(b, h, NAMES("ffn_gate", "mlp.gate_proj"), s->ffn);
        bp_value up = linear(b, h, NAMES("ffn_up", "mlp.up_proj"), s->ffn);
        h = bp_binary(b->graph, BP_OP_SWIGLU, gate, up);
        x = add(b, x, linear(b, h, NAMES("ffn_down", "mlp.down_proj"), s->width));
    }
    b->layer = -1;
    return project_logits(b, rms_norm(b, x, NAMES("output_norm", "norm")),
                          NAMES("output", "lm_head"), table);
}

const architecture llama_architecture = {.name = "llama",
                                         .folder_root = "model.",
                                         .folder_layers = "layers.",
                                         .read_sizes = read_sizes,
                                         .build = build};
