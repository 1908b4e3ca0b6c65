/* Qwen 2 is Llama with biases on Q, K and V. Qwen 3 instead has a norm on each head of Q and K, and
 * is dense or has experts. For text, Qwen3-VL is Qwen 3 with other defaults. */
#include "architecture.h"

static const rope_rules rope = {.base = 10000};

static const decoder_defaults dense_defaults = {
    .layer_count = 32,
    .width = 4096,
    .feed_forward_size = 22016,
    .heads = 32,
    .kv_heads = 32,
    .trained_length = 32768,
    .epsilon = 1e-6,
};

static bool is_vl(const settings *from) {
    return starts_with(from->model->architecture, "qwen3_vl");
}

static const rope_rules *rope_of(const settings *from) {
    static const rope_rules vl_rope = {.base = 500000};
    return is_vl(from) ? &vl_rope : &rope;
}

static bp_status describe_dense(const settings *from, const decoder_defaults *defaults,
                                model_description *model) {
    static const window_rules windows = {
        .placement = WINDOWS_FROM_A_LAYER_ON,
        .size = 4096,
        .first_layer = 28,
        .has_switch = true,
        .reads_layer_types = true,
    };

    TRY(read_decoder_sizes(from, defaults, model));
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_rope(from, rope_of(from), model));
    return read_windows(from, &windows, model);
}

static bp_status describe_qwen2(const settings *from, model_description *model) {
    model->has_bias[TENSOR_Q] = true;
    model->has_bias[TENSOR_K] = true;
    model->has_bias[TENSOR_V] = true;
    return describe_dense(from, &dense_defaults, model);
}

const architecture qwen2_architecture = {.name = "qwen2", .describe = describe_qwen2};

static bp_status describe_qwen3(const settings *from, model_description *model) {
    decoder_defaults defaults = dense_defaults;
    defaults.head_size = 128;

    model->attention.norms_heads = true;
    TRY(read_attention_bias(from, model));
    return describe_dense(from, &defaults, model);
}

const architecture qwen3_architecture = {.name = "qwen3", .describe = describe_qwen3};

static bp_status read_routing(const settings *from, experts_description *experts) {
    int64_t count;
    TRY(read_count(from, KEY("expert_count", "num_experts"), folder_default(from, 128), &count));
    TRY(read_count(from, KEY("expert_count", "num_local_experts"), count, &experts->count));
    TRY(read_count(from, KEY("expert_used_count", "num_experts_per_tok"), folder_default(from, 8),
                   &experts->used));
    TRY(read_flag(from, KEY("expert_weights_norm", "norm_topk_prob"), from->is_gguf || is_vl(from),
                  &experts->normalises_shares));

    /* GGUF has no way to say that a layer is dense. */
    if (json_array_size(find_setting(from, KEY(NULL, "mlp_only_layers"))))
        return FAIL(from->error, BP_UNSUPPORTED,
                    "the setting mlp_only_layers asks for dense layers, which isn't supported");
    return require_neutral(from, KEY(NULL, "decoder_sparse_step"), 1, "dense layers");
}

static bp_status describe_qwen3moe(const settings *from, model_description *model) {
    static const decoder_defaults defaults = {
        .layer_count = 24,
        .width = 2048,
        .feed_forward_size = 6144,
        .heads = 32,
        .kv_heads = 4,
        .trained_length = 32768,
        .epsilon = 1e-6,
    };
    static const window_rules windows = {
        .placement = WINDOWS_EVERYWHERE, .size = 4096, .has_switch = true};

    experts_description *experts = &model->experts;
    TRY(read_routing(from, experts));
    TRY(read_decoder_sizes(from, &defaults, model));
    set_all_layers(model, (layer_description){.feed_forward = FEED_FORWARD_EXPERTS});

    int64_t share_of_dense = MAX(model->feed_forward.size / experts->used, 1);
    TRY(read_count(from, KEY("expert_feed_forward_length", "moe_intermediate_size"),
                   from->is_gguf ? share_of_dense : 768, &experts->size));

    model->attention.norms_heads = true;
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));
    TRY(read_attention_bias(from, model));
    TRY(read_rope(from, rope_of(from), model));
    return read_windows(from, &windows, model);
}

const architecture qwen3moe_architecture = {
    .name = "qwen3moe",
    .model_types = {"qwen3_moe"},
    .describe = describe_qwen3moe,
};

/* llama.cpp demands both. */
static bp_status note_image_settings(const settings *from) {
    static const int64_t sections[] = {24, 20, 20};
    const json_t *tower = json_object_get(from->model->config, "vision_config");
    size_t deep_layers = json_array_size(json_object_get(tower, "deepstack_visual_indexes"));
    TRY(note_setting(from, "n_deepstack_layers", json_integer((json_int_t)deep_layers)));

    const char *key = either_key(from, "rope_scaling", "rope_parameters");
    const settings parameters = settings_within(from, find_setting(from, KEY(NULL, key)));
    int64_t pairs[COUNT_OF(sections)];
    for (int64_t i = 0; i < (int64_t)COUNT_OF(sections); i++)
        TRY(read_layer_size(&parameters, KEY(NULL, "mrope_section"), i, sections[i], &pairs[i]));
    return note_setting(from, "rope.dimension_sections",
                        json_pack("[iiii]", (int)pairs[0], (int)pairs[1], (int)pairs[2], 0));
}

static bp_status describe_qwen3vl(const settings *from, model_description *model) {
    TRY(describe_qwen3(from, model));
    return note_image_settings(from);
}

const architecture qwen3vl_architecture = {
    .name = "qwen3vl",
    .model_types = {"qwen3_vl", "qwen3_vl_text"},
    .may_have_text_config = true,
    .layout.roots = TEXT_MODEL_ROOTS,
    .layout.unused = {"*visual.*"},
    .describe = describe_qwen3vl,
};

static bp_status describe_qwen3vlmoe(const settings *from, model_description *model) {
    TRY(describe_qwen3moe(from, model));
    return note_image_settings(from);
}

const architecture qwen3vlmoe_architecture = {
    .name = "qwen3vlmoe",
    .model_types = {"qwen3_vl_moe", "qwen3_vl_moe_text"},
    .may_have_text_config = true,
    .layout.roots = TEXT_MODEL_ROOTS,
    .layout.unused = {"*visual.*"},
    .describe = describe_qwen3vlmoe,
};
