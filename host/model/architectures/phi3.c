/* Phi-3 and Phi-4: Llama's layers, with Q, K and V in one matrix, and the gate and up in another.
 */
#include "architecture.h"

static bp_status describe(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {
        .layer_count = 32,
        .width = 3072,
        .feed_forward_size = 8192,
        .heads = 32,
        .trained_length = 4096,
        .epsilon = 1e-5,
    };
    static const rope_rules rope = {
        .base = 10000,
        .may_be_partial = true,
        .yarn_means_longrope = true,
        .original_length = 4096,
    };
    static const window_rules windows = {.placement = WINDOWS_EVERYWHERE};

    model->feed_forward.joins_gate_and_up = true;
    TRY(read_decoder_sizes(from, &defaults, model));
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_rope(from, &rope, model));
    return read_windows(from, &windows, model);
}

const architecture phi3_architecture = {
    .name = "phi3",
    .layout.names = {[TENSOR_QKV] = "self_attn.qkv_proj", [TENSOR_UP] = "mlp.gate_up_proj"},
    .describe = describe,
};
