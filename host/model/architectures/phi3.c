/* Phi-3 and Phi-4: Llama's layers, with Q, K and V in one matrix, and the gate and up in another.
 */
#include "host/model/layers/architecture.h"

static void read_sizes(builder *b, model_sizes *s) {
    read_decoder_sizes(b, s);
    b_require_text(b, "hidden_act", "silu");
}

static heads project_joined_heads(builder *b, bp_value x) {
    const model_sizes *s = b->sizes;
    int64_t queries = s->heads * s->key_size, keys = s->kv_heads * s->key_size;
    weight_request matrix = {.name = {"attn_qkv", "self_attn.qkv_proj"},
                             .rows = queries + keys + s->kv_heads * s->value_size};
    if (!has_tensor(b, matrix.name) && has_tensor(b, NAMES("attn_q", NULL)))
        return project_heads(b, x);
    bp_value q = linear_part(b, x, matrix, 0, queries),
             k = linear_part(b, x, matrix, queries, keys);
    return split_heads(b, q, k,
                       linear_part(b, x, matrix, queries + keys, matrix.rows - queries - keys));
}

static bp_value build(builder *b) {
    const model_sizes *s = b->sizes;
    const weight_request joined = {.name = {"ffn_up", "mlp.gate_up_proj"}, .rows = 2 * s->ffn};
    bp_value x = embed(b, TOKEN_TABLE);
    EACH_LAYER (b, x) {
        heads h = project_joined_heads(b, rms_norm(b, x, ATTENTION_NORM));
        bp_value y = attend(b, rotate_heads(b, h), ATTENTION_OUTPUT);
        x = add(b, keep_needed(b, x), y);

        y = rms_norm(b, x, FEED_FORWARD_NORM);
        bp_value gate = linear_part(b, y, joined, 0, s->ffn);
        y = bp_binary(b->graph, BP_OP_SWIGLU, gate, linear_part(b, y, joined, s->ffn, s->ffn));
        x = add(b, x, linear(b, y, NAMES("ffn_down", "mlp.down_proj"), s->width));
    }
    return project_logits(b, rms_norm(b, x, OUTPUT_NORM), TOKEN_TABLE);
}

const architecture phi3_architecture = {.name = "phi3", .read_sizes = read_sizes, .build = build};
