/* gpt-oss: experts with biases and a clamped activation, and attention with sinks. Every other
 * layer has a window. */
#include "architecture.h"

static bp_status read_clamping(const settings *from, bp_swiglu_params *clamping) {
    double alpha, limit;
    TRY(read_real(from, KEY("swiglu_alpha", "swiglu_alpha"), 1.702, &alpha));
    TRY(read_real(from, KEY("swiglu_limit", "swiglu_limit"), 7, &limit));
    if ((float)limit == 0)
        return FAIL(from->error, BP_INVALID, "the setting swiglu_limit must be above 0");

    *clamping = (bp_swiglu_params){.alpha = (float)alpha, .limit = (float)limit};
    return BP_OK;
}

static bp_status read_biases(const settings *from, bool *has_bias) {
    TRY(read_flag(from, KEY(NULL, "attention_bias"), true, &has_bias[TENSOR_Q]));
    has_bias[TENSOR_K] = has_bias[TENSOR_Q];
    has_bias[TENSOR_V] = has_bias[TENSOR_Q];
    has_bias[TENSOR_ATTENTION_OUTPUT] = has_bias[TENSOR_Q];

    has_bias[TENSOR_ROUTER] = true;
    has_bias[TENSOR_EXPERT_GATE] = true;
    has_bias[TENSOR_EXPERT_UP] = true;
    has_bias[TENSOR_EXPERT_DOWN] = true;
    return BP_OK;
}

static bp_status describe(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {
        .layer_count = 36,
        .width = 2880,
        .feed_forward_size = 2880,
        .heads = 64,
        .kv_heads = 8,
        .head_size = 64,
        .trained_length = 131072,
        .epsilon = 1e-5,
    };
    static const experts_defaults experts = {.count_key = "num_experts",
                                             .count = 128,
                                             .used = 4,
                                             .size_key = "intermediate_size",
                                             .size = 2880};
    static const rope_rules rope = {
        .base = 150000,
        .parameters = "{\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false, "
                      "\"original_max_position_embeddings\": 4096}",
    };
    static const window_rules windows = {
        .placement = WINDOWS_BY_PERIOD,
        .size = 128,
        .period = 2,
        .reads_layer_types = true,
        .has_fixed_period = true,
    };

    TRY(read_experts(from, &experts, model));
    model->experts.normalises_shares = true;
    TRY(read_clamping(from, &model->experts.clamping));

    TRY(read_decoder_sizes(from, &defaults, model));
    set_all_layers(model, (layer_description){.feed_forward = FEED_FORWARD_EXPERTS});
    model->attention.has_sinks = true;

    TRY(read_biases(from, model->has_bias));
    TRY(read_rope(from, &rope, model));
    return read_windows(from, &windows, model);
}

const architecture gpt_oss_architecture = {
    .name = "gpt-oss",
    .model_types = {"gpt_oss"},
    .layout.names[TENSOR_ROUTER] = "mlp.router",
    .layout.gguf_names[TENSOR_FEED_FORWARD_NORM] = "post_attention_norm",
    .layout.interleaves_experts = true,
    .describe = describe,
};
