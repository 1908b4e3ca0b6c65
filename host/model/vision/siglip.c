/* SmolVLM and Gemma 3, whose encoders are SigLIP's. The first sees an image in tiles, and the
 * second as one square. */
#include <math.h>

#include "family.h"

/* Transformers never makes an image larger than this before it cuts it into tiles. */
#define LONGEST_TILED_SIDE 4096

#define SIGLIP_NAMES                                                                               \
    .layer_prefix = "encoder.layers.", .folder[TOWER_PATCHES] = "embeddings.patch_embedding",      \
    .folder[TOWER_POSITIONS] = "embeddings.position_embedding",                                    \
    .folder[TOWER_ATTENTION_NORM] = "layer_norm1", .folder[TOWER_Q] = "self_attn.q_proj",          \
    .folder[TOWER_K] = "self_attn.k_proj", .folder[TOWER_V] = "self_attn.v_proj",                  \
    .folder[TOWER_ATTENTION_OUTPUT] = "self_attn.out_proj",                                        \
    .folder[TOWER_FEED_FORWARD_NORM] = "layer_norm2", .folder[TOWER_UP] = "mlp.fc1",               \
    .folder[TOWER_DOWN] = "mlp.fc2", .folder[TOWER_FINAL_NORM] = "post_layernorm"

static bp_status read_siglip(const vision_settings *from, const tower_defaults *defaults,
                             resize_filter filter, vision_model *vision) {
    TRY(read_tower_sizes(from, defaults, &vision->tower));
    TRY(read_count(&from->tower, KEY("vision.image_size", "image_size"), 224,
                   &vision->processor.tile_side));
    return read_pixel_rules(from, filter, true, &vision->processor);
}

static bp_status require_tile_side(const vision_settings *from, const char *size, const char *field,
                                   const processor_description *processor) {
    int64_t side;
    TRY(read_size_field(from, size, field, processor->tile_side, &side));
    if (side != processor->tile_side)
        return FAIL(from->whole.error, BP_UNSUPPORTED,
                    "the setting %s asks for tiles of %jd pixels, but the encoder takes %jd", size,
                    (intmax_t)side, (intmax_t)processor->tile_side);
    return BP_OK;
}

/* A square image has the most tiles. */
static void limit_tiles(uint32_t most_tokens, vision_model *vision) {
    processor_description *processor = &vision->processor;
    int64_t side = MAX(processor->tile_side / vision->tower.patch / vision->tower.merge, 1);
    int64_t parts = most_tokens / (side * side) - 1;
    int64_t across = (int64_t)sqrt((double)MAX(parts, 1));
    processor->longest_side = MIN(processor->longest_side, across * processor->tile_side);
}

static bp_status describe_smolvlm(const vision_settings *from, vision_model *vision) {
    static const tower_defaults defaults = {
        .layer_count = 12, .width = 1152, .heads = 16, .patch = 32};
    processor_description *processor = &vision->processor;
    TRY(read_siglip(from, &defaults, FILTER_LANCZOS, vision));
    TRY(read_count(&from->whole, KEY("vision.projector.scale_factor", "scale_factor"), 2,
                   &vision->tower.merge));

    int64_t longest;
    TRY(require_tile_side(from, "max_image_size", "longest_edge", processor));
    TRY(read_size_field(from, "size", "longest_edge", 4 * processor->tile_side, &longest));
    TRY(read_count(&from->processor, KEY("vision.preproc_image_size", NULL), longest, &longest));
    processor->sizing = SIZE_IN_TILES;
    processor->longest_side = MIN(longest, LONGEST_TILED_SIDE);

    if (from->most_tokens)
        limit_tiles(from->most_tokens, vision);
    return read_flag(&from->processor, KEY(NULL, "do_image_splitting"), true,
                     &processor->shows_parts);
}

static const tower_names smolvlm_names = {
    .roots = {"vision_model.", "connector."},
    SIGLIP_NAMES,
    .folder[TOWER_OUTPUT] = "modality_projection.proj",
    .gguf_output = "mm.model.fc",
};

const vision_family smolvlm_vision = {
    .model_types = {"idefics3", "smolvlm"},
    .projector_type = "idefics3",
    .architectures = {"llama"},
    .names = &smolvlm_names,
    .words = {.marker = "<image>", .opening = "", .closing = "", .placeholder = "<image>"},
    .before_tile = "<fake_token_around_image><global-img>",
    .after_tile = "<fake_token_around_image>",
    .describe = describe_smolvlm,
};

static bp_status describe_gemma3(const vision_settings *from, vision_model *vision) {
    static const tower_defaults defaults = {
        .layer_count = 12, .width = 768, .heads = 12, .patch = 16};
    tower_description *tower = &vision->tower;
    TRY(read_siglip(from, &defaults, FILTER_BILINEAR, vision));
    TRY(require_tile_side(from, "size", "width", &vision->processor));
    TRY(require_tile_side(from, "size", "height", &vision->processor));
    TRY(require_neutral(&from->processor, KEY(NULL, "do_pan_and_scan"), 0, "crops of an image"));

    int64_t tokens, merge = 4;
    TRY(read_count(&from->whole, KEY(NULL, "mm_tokens_per_image"), 256, &tokens));
    if (!from->whole.is_gguf)
        merge = vision->processor.tile_side / tower->patch / (int64_t)sqrt((double)tokens);
    TRY(read_count(&from->whole, KEY("vision.projector.scale_factor", NULL), MAX(merge, 1),
                   &tower->merge));

    tower->merger = MERGER_MEAN;
    tower->transposes_output = true;
    vision->rules.sight = TILES_SEE_AHEAD;
    return BP_OK;
}

static const tower_names gemma3_names = {
    .roots = {"vision_tower.vision_model.", "vision_tower.", "multi_modal_projector."},
    SIGLIP_NAMES,
    .folder[TOWER_MERGED_NORM] = "mm_soft_emb_norm",
    .folder[TOWER_OUTPUT] = "mm_input_projection_weight",
    .gguf_output = "mm.input_projection",
};

const vision_family gemma3_vision = {
    .model_types = {"gemma3"},
    .projector_type = "gemma3",
    .architectures = {"gemma3"},
    .names = &gemma3_names,
    .words = {.marker = "<start_of_image>",
              .opening = "",
              .closing = "",
              .placeholder = "<image_soft_token>"},
    .before_tile = "\n\n<start_of_image>",
    .after_tile = "<end_of_image>\n\n",
    .describe = describe_gemma3,
};
