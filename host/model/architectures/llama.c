/* Llama, Mistral and SmolLM. SmolLM3 leaves out the rope in every fourth layer, and Qwen 2 has
 * biases, which the shared layers add wherever they find them. */
#include "host/model/layers/architecture.h"

static void read_qwen2(builder *b, model_sizes *s) {
    read_decoder_sizes(b, s);
    b_require_text(b, "hidden_act", "silu");
    if (b_read_count(b, NAMES("expert_count", NULL), 0))
        REFUSE(b, BP_UNSUPPORTED, "llama with experts (Mixtral) isn't supported");
}

static void read_llama(builder *b, model_sizes *s) {
    s->gguf_pairs_rows = true;
    read_qwen2(b, s);
}

static void read_smollm3(builder *b, model_sizes *s) {
    s->rope.base = 2e6F;
    read_llama(b, s);
    s->rope_period = 4;
    const json_t *turns = json_object_get(b->net->config, "no_rope_layers");
    bool is_usual = json_number_or(b->net->config, "no_rope_layer_interval", 4) == 4;
    for (size_t i = 0; i < json_array_size(turns); i++)
        is_usual &= (json_number_value(json_array_get(turns, i)) == 0) == (i % 4 == 3);
    if (!is_usual)
        REFUSE(b, BP_UNSUPPORTED, "smollm3 is supported only with no rope in every fourth layer");
}

static bp_value build(builder *b) {
    bp_value x = embed(b, TOKEN_TABLE);
    EACH_LAYER (b, x) {
        heads h = rotate_heads(b, project_heads(b, rms_norm(b, x, ATTENTION_NORM)));
        bp_value y = attend(b, h, ATTENTION_OUTPUT);
        x = add(b, keep_needed(b, x), y);
        x = add(b, x, feed_forward(b, rms_norm(b, x, FEED_FORWARD_NORM), BP_OP_SWIGLU));
    }
    return project_logits(b, rms_norm(b, x, OUTPUT_NORM), TOKEN_TABLE);
}

const architecture llama_architecture = {.name = "llama",
                                         .folder_type = "mistral",
                                         .read_sizes = read_llama,
                                         .build = build},
                   smollm3_architecture = {.name = "smollm3",
                                           .read_sizes = read_smollm3,
                                           .build = build},
                   qwen2_architecture = {.name = "qwen2", .read_sizes = read_qwen2, .build = build};
