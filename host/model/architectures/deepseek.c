/* DeepSeek V3's experts, which a sigmoid picks from the best groups, beside a shared one. GLM-4.5
 * has them after ordinary attention. DeepSeek V3 and GLM-4.7-Flash have latent attention. */
#include <math.h>

#include "architecture.h"

typedef struct {
    decoder_defaults decoder;
    experts_defaults experts;
    routing_defaults routing;
    int64_t query_rank, unturned_size, value_size; /* of latent attention */
} family_defaults;

static bp_status read_layers(const settings *from, const family_defaults *defaults,
                             model_description *model) {
    TRY(read_experts(from, &defaults->experts, model));
    TRY(read_grouped_routing(from, &defaults->routing, model));

    const setting_key shared = KEY("expert_shared_count", "n_shared_experts");
    int64_t count;
    TRY(read_layer_size(from, shared, 0, from->is_gguf ? 0 : 1, &count));
    TRY(note_setting(from, shared.gguf, json_integer(count)));
    model->experts.shared_size = count * model->experts.size;

    TRY(read_decoder_sizes(from, &defaults->decoder, model));
    TRY(read_prediction_layers(from, 1, model));
    allow_predictor(from, model);
    return read_activation(from, "hidden_act", ACTIVATION_SILU, model);
}

static bp_status describe_glm4(const settings *from, model_description *model) {
    static const family_defaults defaults = {
        .decoder = {.layer_count = 46,
                    .width = 4096,
                    .feed_forward_size = 10944,
                    .heads = 96,
                    .kv_heads = 8,
                    .trained_length = 131072,
                    .epsilon = 1e-5},
        .experts = {.count_key = "n_routed_experts", .count = 128, .used = 8, .size = 1408},
        .routing = {.groups = 1, .groups_used = 1, .share_scale = 1},
    };
    static const rope_rules rope = {.base = 10000, .may_be_partial = true, .share = 0.5};

    TRY(read_layers(from, &defaults, model));
    TRY(read_dense_layers(from, "first_k_dense_replace", 1, model));
    TRY(read_flag(from, KEY(NULL, "use_qk_norm"), find_layer_tensor(from, 0, "attn_q_norm.weight"),
                  &model->attention.norms_heads));

    TRY(read_attention_bias(from, model));
    model->has_bias[TENSOR_ATTENTION_OUTPUT] = false;
    return read_rope(from, &rope, model);
}

const architecture glm4moe_architecture = {
    .name = "glm4moe",
    .model_types = {"glm4_moe"},
    .layout.gguf_names[TENSOR_FEED_FORWARD_NORM] = "post_attention_norm",
    .describe = describe_glm4,
};

/* GGUF's usual keys give the sizes in the cache, and those that end in _mla the sizes of a head. */
static bp_status read_latent_sizes(const settings *from, const family_defaults *defaults,
                                   attention_description *attention, int64_t *turned) {
    if (from->is_gguf && !find_setting(from, KEY("attention.key_length_mla", NULL)))
        return FAIL(from->error, BP_UNSUPPORTED,
                    "it has no attention.key_length_mla, so it keeps attention in a form that "
                    "isn't supported; get a GGUF file that was made after April 2025");

    latent_description *latent = &attention->latent;
    const setting_key rank = KEY("attention.q_lora_rank", "q_lora_rank");
    bool has_default = !from->is_gguf && !setting_is_null(from, rank);
    TRY(read_layer_size(from, rank, 0, has_default ? defaults->query_rank : 0,
                        &latent->query_rank));
    TRY(note_setting(from, rank.gguf, json_integer(latent->query_rank)));
    TRY(read_count(from, KEY("attention.kv_lora_rank", "kv_lora_rank"), folder_default(from, 512),
                   &latent->size));

    int64_t unturned;
    TRY(read_count(from, KEY("rope.dimension_count", "qk_rope_head_dim"), folder_default(from, 64),
                   turned));
    TRY(read_count(from, KEY(NULL, "qk_nope_head_dim"), defaults->unturned_size, &unturned));
    TRY(read_count(from, KEY("attention.key_length_mla", NULL), unturned + *turned,
                   &attention->key_size));
    TRY(read_count(from, KEY("attention.value_length_mla", "v_head_dim"),
                   folder_default(from, defaults->value_size), &attention->value_size));
    if (attention->key_size <= *turned)
        return FAIL(from->error, BP_INVALID,
                    "the setting attention.key_length_mla must be above rope.dimension_count");

    attention->kv_heads = 1;
    TRY(note_setting(from, "attention.head_count_kv", json_integer(1)));
    TRY(note_setting(from, "attention.key_length", json_integer(latent->size + *turned)));
    return note_setting(from, "attention.value_length", json_integer(latent->size));
}

static bp_status read_latent_attention(const settings *from, const family_defaults *defaults,
                                       model_description *model) {
    attention_description *attention = &model->attention;
    rope_rules rope = {.base = 10000, .log_multiplier_unit = 0.1, .gguf_mscale_is_all_dim = true};
    TRY(read_latent_sizes(from, defaults, attention, &rope.head_size));
    TRY(read_rope(from, &rope, model));

    /* Transformers takes a null here for false. */
    const setting_key key = KEY(NULL, "rope_interleave");
    bool is_paired;
    TRY(read_flag(from, key, !setting_is_null(from, key), &is_paired));
    model->rope.main.pairing = is_paired ? BP_ROPE_ADJACENT : BP_ROPE_HALVES;
    model->rope.gguf_pairs_rows = !is_paired;

    float magnitude = model->rope.all_dims_magnitude;
    if (magnitude != 0)
        attention->score_scale = magnitude * magnitude / sqrtf((float)attention->key_size);

    bool *has_bias = model->has_bias;
    TRY(read_flag(from, KEY(NULL, "attention_bias"), false, &has_bias[TENSOR_LATENT]));
    has_bias[TENSOR_Q_DOWN] = has_bias[TENSOR_LATENT];
    has_bias[TENSOR_ATTENTION_OUTPUT] = has_bias[TENSOR_LATENT];
    return BP_OK;
}

/* GGUF can only say how many dense layers come first, and shows any others by their tensors. */
static bp_status read_flash_layers(const settings *from, model_description *model) {
    static const layer_type types[] = {
        {"dense", {0}}, {"sparse", {.feed_forward = FEED_FORWARD_EXPERTS}}, {0}};
    if (!find_setting(from, KEY(NULL, "mlp_layer_types")))
        return read_dense_layers(from, NULL, 1, model);
    TRY(read_layer_types(from, "mlp_layer_types", types, model));

    int64_t dense = 0;
    while (dense < model->layer_count && model->layers[dense].feed_forward == FEED_FORWARD_GATED)
        dense++;
    return note_setting(from, "leading_dense_block_count", json_integer(dense));
}

static bp_status describe_flash(const settings *from, model_description *model) {
    static const family_defaults defaults = {
        .decoder = {.layer_count = 47,
                    .width = 2048,
                    .feed_forward_size = 10240,
                    .heads = 20,
                    .trained_length = 202752,
                    .epsilon = 1e-5},
        .experts = {.count_key = "n_routed_experts", .count = 64, .used = 4, .size = 1536},
        .routing = {.groups = 1, .groups_used = 1, .share_scale = 1.8},
        .query_rank = 768,
        .unturned_size = 192,
        .value_size = 256,
    };

    TRY(read_layers(from, &defaults, model));
    TRY(read_flash_layers(from, model));
    return read_latent_attention(from, &defaults, model);
}

/* DeepSeek V2 shares GGUF's name, and routes by softmax. Neither it nor GLM-4.7-Flash need say how
 * it routes, but only the sigmoid comes with a bias. */
static bp_status read_gguf_layers(const settings *from, model_description *model) {
    for (int64_t i = 0; i < model->layer_count; i++) {
        if (find_layer_tensor(from, i, "ffn_up.weight"))
            model->layers[i].feed_forward = FEED_FORWARD_GATED;
        if (find_layer_tensor(from, i, "ffn_gate_inp.weight") &&
            !find_layer_tensor(from, i, "exp_probs_b.bias") &&
            !find_setting(from, KEY("expert_gating_func", NULL)))
            return FAIL(from->error, BP_UNSUPPORTED,
                        "it has neither expert_gating_func nor exp_probs_b, so it routes as "
                        "DeepSeek V2 does, which isn't supported");
    }
    return BP_OK;
}

static bp_status describe_deepseek(const settings *from, model_description *model) {
    static const family_defaults defaults = {
        .decoder = {.layer_count = 61,
                    .width = 7168,
                    .feed_forward_size = 18432,
                    .heads = 128,
                    .trained_length = 4096,
                    .epsilon = 1e-6},
        .experts = {.count_key = "n_routed_experts", .count = 256, .used = 8, .size = 2048},
        .routing = {.groups = 8, .groups_used = 4, .share_scale = 2.5},
        .query_rank = 1536,
        .unturned_size = 128,
        .value_size = 128,
    };
    if (strcmp(from->model->architecture, "glm4_moe_lite") == 0)
        return describe_flash(from, model);

    TRY(read_layers(from, &defaults, model));
    TRY(read_dense_layers(from, "first_k_dense_replace", 3, model));
    TRY(read_gguf_layers(from, model));
    return read_latent_attention(from, &defaults, model);
}

const architecture deepseek2_architecture = {
    .name = "deepseek2",
    .model_types = {"deepseek_v3", "glm4_moe_lite"},
    .describe = describe_deepseek,
};
