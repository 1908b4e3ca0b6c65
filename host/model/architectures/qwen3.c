/* Qwen 3, dense or with experts: Llama's layers, with a norm on each head of Q and K. */
#include "host/model/layers/architecture.h"

static void read_dense(builder *b, model_sizes *s) {
    s->key_size = b->net->config && !s->experts ? 128 : 0;
    read_decoder_sizes(b, s);
    b_require_text(b, "hidden_act", "silu");
}

static void read_experts(builder *b, model_sizes *s) {
    const json_t *config = b->net->config;
    const char *count_key =
        json_object_get(config, "num_local_experts") ? "num_local_experts" : "num_experts";
    s->experts = b_read_count(b, NAMES("expert_count", count_key), REQUIRED);
    s->experts_used = b_read_count(b, NAMES("expert_used_count", "num_experts_per_tok"), REQUIRED);
    s->shares_add_up = b_read_flag(b, NAMES("expert_weights_norm", "norm_topk_prob"), !config);
    s->ffn = 1; /* of dense layers, which it doesn't have */
    read_dense(b, s);
    s->ffn = b_read_count(b, NAMES("expert_feed_forward_length", "moe_intermediate_size"),
                        config ? REQUIRED : MAX(s->ffn / s->experts_used, 1));
    if (json_array_size(json_object_get(config, "mlp_only_layers")) ||
        json_number_or(config, "decoder_sparse_step", 1) != 1)
        REFUSE(b, BP_UNSUPPORTED, "qwen3moe with some dense layers isn't supported");
}

static bp_value build(builder *b) {
    bp_value x = embed(b, TOKEN_TABLE);
    EACH_LAYER (b, x) {
        heads h = norm_heads(b, project_heads(b, rms_norm(b, x, ATTENTION_NORM)));
        bp_value y = attend(b, rotate_heads(b, h), ATTENTION_OUTPUT);
        x = add(b, keep_needed(b, x), y);
        x = b->sizes->experts
                ? add_experts(b, x, FEED_FORWARD_NORM)
                : add(b, x, feed_forward(b, rms_norm(b, x, FEED_FORWARD_NORM), BP_OP_SWIGLU));
    }
    return project_logits(b, rms_norm(b, x, OUTPUT_NORM), TOKEN_TABLE);
}

const architecture qwen3_architecture = {.name = "qwen3", .read_sizes = read_dense, .build = build},
                   qwen3moe_architecture = {.name = "qwen3moe",
                                            .folder_type = "qwen3_moe",
                                            .read_sizes = read_experts,
                                            .build = build};
