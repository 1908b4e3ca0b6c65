/* Gemma 4. It keeps an image's shape, and resizes it to fill a budget of tokens. The "unified"
 * models have no layers in their encoder, and one large patch for each token. */
#include "family.h"

#define USUAL_TOKENS 280
#define MOST_TOKENS_TRAINED 1120

/* GGUF doesn't say. Only the small models, which have an embedding for each layer, don't. */
static bool sees_ahead(const vision_settings *from) {
    if (from->text.is_gguf)
        return !from->language->layer_input_size;

    const json_t *setting = json_object_get(from->text.values, "use_bidirectional_attention");
    if (!setting)
        return starts_with(from->text.model->architecture, "gemma4_unified");
    return json_is_string(setting);
}

static bp_status describe_common(const vision_settings *from, vision_model *vision) {
    tower_description *tower = &vision->tower;
    TRY(read_count(&from->tower, KEY("vision.projector.scale_factor", "pooling_kernel_size"), 3,
                   &tower->merge));
    tower->channels_last = !from->tower.is_gguf;
    tower->table = TABLE_BY_AXIS;
    tower->merger = MERGER_MEAN;

    int64_t tokens;
    TRY(read_count(&from->processor, KEY(NULL, "max_soft_tokens"), USUAL_TOKENS, &tokens));
    tokens = MIN(from->most_tokens ? from->most_tokens : tokens, MOST_TOKENS_TRAINED);
    double side = (double)tower->patch * (double)tower->merge;
    vision->processor.sizing = SIZE_FILLS_LIMIT;
    vision->processor.most_pixels =
        (int64_t)MIN((double)tokens * side * side, BP_MOST_IMAGE_PIXELS);
    TRY(read_pixel_rules(from, FILTER_BICUBIC, from->processor.is_gguf, &vision->processor));

    int64_t padding;
    TRY(read_count(&from->text, KEY(NULL, "pad_token_id"), 0, &padding));
    vision->rules.stand_in = (int32_t)padding;
    if (sees_ahead(from))
        vision->rules.sight = TILES_SEE_AHEAD_IN_WINDOWS;
    return BP_OK;
}

/* GGUF has no keys for these, so there the tensors tell. */
static bp_status read_heads(const settings *from, tower_description *tower) {
    int64_t size = 64, kv_heads = 12;
    const model_tensor *norm = find_tensor(from->model, "v.blk.0.attn_k_norm.weight");
    const model_tensor *keys = find_tensor(from->model, "v.blk.0.attn_k.weight");
    if (norm && keys) {
        size = MAX(norm->report.shape.dim[3], 1);
        kv_heads = MAX(keys->report.shape.dim[2] / size, 1);
    }

    TRY(read_count(from, KEY(NULL, "head_dim"), size, &tower->head_size));
    return read_count(from, KEY(NULL, "num_key_value_heads"), kv_heads, &tower->kv_heads);
}

static bp_status describe_gemma4(const vision_settings *from, vision_model *vision) {
    static const tower_defaults defaults = {
        .layer_count = 16, .width = 768, .heads = 12, .patch = 16};
    tower_description *tower = &vision->tower;
    TRY(read_tower_sizes(from, &defaults, tower));
    TRY(read_heads(&from->tower, tower));
    TRY(read_grid_rope(from, 100, tower));
    TRY(describe_common(from, vision));
    tower->is_like_gemma = true;
    tower->rope = GRID_ROPE_BY_VALUES;
    if (tower->activation != BP_OP_GELU_TANH)
        return FAIL(from->whole.error, BP_UNSUPPORTED,
                    "only gelu_pytorch_tanh is supported as the setting hidden_activation");

    /* The encoder itself moves values from between 0 and 1 to between -1 and 1. */
    for (int channel = 0; channel < CHANNELS; channel++) {
        vision->processor.factors[channel] *= 2;
        vision->processor.offsets[channel] = 2 * vision->processor.offsets[channel] - 1;
    }
    return BP_OK;
}

#define GEMMA4_VISION                                                                              \
    .architectures = {"gemma4"}, .words.marker = "<|image|>", .words.opening = "",                 \
    .words.closing = "", .words.placeholder = "<|image|>", .before_tile = "<|image>",              \
    .after_tile = "<image|>"

static const tower_names gemma4_names = {
    .roots = {"vision_tower.", "embed_vision."},
    .layer_prefix = "encoder.layers.",
    .folder = {[TOWER_PATCHES] = "patch_embedder.input_proj",
               [TOWER_POSITIONS] = "patch_embedder.position_embedding_table",
               [TOWER_CENTRE] = "std_bias",
               [TOWER_SPREAD] = "std_scale",
               [TOWER_OUTPUT] = "embedding_projection",
               [TOWER_ATTENTION_NORM] = "input_layernorm",
               [TOWER_Q] = "self_attn.q_proj",
               [TOWER_K] = "self_attn.k_proj",
               [TOWER_V] = "self_attn.v_proj",
               [TOWER_Q_NORM] = "self_attn.q_norm",
               [TOWER_K_NORM] = "self_attn.k_norm",
               [TOWER_ATTENTION_OUTPUT] = "self_attn.o_proj",
               [TOWER_AFTER_ATTENTION_NORM] = "post_attention_layernorm",
               [TOWER_FEED_FORWARD_NORM] = "pre_feedforward_layernorm",
               [TOWER_GATE] = "mlp.gate_proj",
               [TOWER_UP] = "mlp.up_proj",
               [TOWER_DOWN] = "mlp.down_proj",
               [TOWER_AFTER_FEED_FORWARD_NORM] = "post_feedforward_layernorm"},
    .gguf_output = "mm.input_projection",
};

const vision_family gemma4_vision = {
    .model_types = {"gemma4"},
    .projector_type = "gemma4v",
    .names = &gemma4_names,
    GEMMA4_VISION,
    .describe = describe_gemma4,
};

static bp_status describe_unified(const vision_settings *from, vision_model *vision) {
    const settings *own = &from->tower;
    tower_description *tower = &vision->tower;
    double epsilon;
    TRY(read_count(own, KEY("vision.embedding_length", "mm_embed_dim"), 3840, &tower->width));
    TRY(read_count(own, KEY("vision.patch_size", "patch_size"), 16, &tower->patch));
    TRY(read_real(own, KEY("vision.attention.layer_norm_epsilon", "rms_norm_eps"), 1e-6, &epsilon));
    TRY(describe_common(from, vision));

    tower->epsilon = (float)epsilon;
    tower->patch *= tower->merge;
    tower->merge = 1;
    tower->norms_patches = true;
    if (!own->is_gguf)
        tower->table = TABLE_BY_PAIR;
    if (vision->rules.sight != TILES_SEE_BACK)
        vision->rules.sight = TILES_SEE_AHEAD;
    return BP_OK;
}

static const tower_names unified_names = {
    .roots = {"vision_embedder.", "embed_vision.multimodal_embedder.", "embed_vision."},
    .folder = {[TOWER_PATCHES] = "patch_dense",
               [TOWER_POSITIONS] = "pos_embedding",
               [TOWER_PIXELS_NORM] = "patch_ln1",
               [TOWER_PATCHES_NORM] = "patch_ln2",
               [TOWER_POSITIONS_NORM] = "pos_norm",
               [TOWER_OUTPUT] = "embedding_projection"},
    .gguf_output = "mm.input_projection",
};

const vision_family unified_vision = {
    .model_types = {"gemma4_unified"},
    .projector_type = "gemma4uv",
    .names = &unified_names,
    GEMMA4_VISION,
    .describe = describe_unified,
};
