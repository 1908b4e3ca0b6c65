/* Llama, SmolLM and SmolVLM, and SmolLM3, where some layers have no RoPE. */
#include "architecture.h"
#include "mistral.h"

static bp_status describe_plain(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {
        .layer_count = 32,
        .width = 4096,
        .feed_forward_size = 11008,
        .heads = 32,
        .trained_length = 2048,
        .epsilon = 1e-6,
    };
    static const window_rules windows = {.placement = WINDOWS_NOWHERE};
    static const rope_rules rope = {.base = 10000, .gguf_pairs_rows = true};

    TRY(read_decoder_sizes(from, &defaults, model));
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_attention_bias(from, model));
    TRY(read_feed_forward_bias(from, model));
    TRY(read_rope(from, &rope, model));
    return read_windows(from, &windows, model);
}

/* GGUF has one name for all of these, but their folders have different defaults. */
static bp_status describe_llama(const settings *from, model_description *model) {
    double experts;
    TRY(read_number(from, KEY("expert_count", NULL), 0, &experts));
    if (experts != 0 || strcmp(from->model->architecture, "mixtral") == 0)
        return describe_mixtral(from, model);
    if (strcmp(from->model->architecture, "llama") != 0)
        return describe_mistral(from, model);
    return describe_plain(from, model);
}

const architecture llama_architecture = {
    .name = "llama",
    .model_types = {"mistral", "ministral", "mixtral"},
    .layout.renamings = {{".mlp.", ".block_sparse_moe."},
                         {".gate_proj.", ".w1."},
                         {".down_proj.", ".w2."},
                         {".up_proj.", ".w3."}},
    .describe = describe_llama,
};

/* These may be built on any language model, but the published ones are on Llama. */
static bp_status describe_idefics3(const settings *from, model_description *model) {
    static const char *const types[] = {"llama", NULL};
    TRY(require_text(from, KEY(NULL, "model_type"), types));
    return describe_plain(from, model);
}

const architecture idefics3_architecture = {
    .name = "idefics3",
    .model_types = {"smolvlm"},
    .gguf_name = "llama",
    .may_have_text_config = true,
    .layout.roots = {"model.text_model.", "text_model."},
    .layout.unused = {"*vision_model.*", "*connector.*"},
    .describe = describe_idefics3,
};

static bp_status describe_smollm3(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {
        .layer_count = 36,
        .width = 2048,
        .feed_forward_size = 11008,
        .heads = 16,
        .kv_heads = 4,
        .trained_length = 32768,
        .epsilon = 1e-6,
    };
    static const rope_rules rope = {.base = 2e6, .gguf_pairs_rows = true};
    static const window_rules windows = {
        .placement = WINDOWS_WITHOUT_ROPE, .has_switch = true, .reads_layer_types = true};

    TRY(read_decoder_sizes(from, &defaults, model));
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_attention_bias(from, model));
    TRY(read_feed_forward_bias(from, model));
    TRY(read_rope(from, &rope, model));
    TRY(read_layers_without_rope(from, 4, model));
    return read_windows(from, &windows, model);
}

const architecture smollm3_architecture = {.name = "smollm3", .describe = describe_smollm3};
