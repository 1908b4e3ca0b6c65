/* Qwen3-VL and Qwen 3.5. They see an image at nearly its own size, and give its tokens positions
 * along three axes. The first also adds the results of some of the encoder's layers to its own. */
#include "family.h"

/* The published models' limits, which GGUF doesn't keep. */
#define LEAST_PIXELS (256 * 256)
#define MOST_PIXELS (4096 * 4096)

static bp_status read_pixel_limits(const vision_settings *from, vision_model *vision) {
    processor_description *processor = &vision->processor;
    int64_t least, most;
    TRY(read_size_field(from, "size", "shortest_edge", LEAST_PIXELS, &least));
    TRY(read_size_field(from, "size", "longest_edge", MOST_PIXELS, &most));
    TRY(read_count(&from->processor, KEY("vision.image_min_pixels", "min_pixels"),
                   MIN(least, MOST_PIXELS), &least));
    if (find_setting(&from->processor, KEY("vision.image_max_pixels", "max_pixels")))
        TRY(read_count(&from->processor, KEY("vision.image_max_pixels", "max_pixels"), REQUIRED,
                       &most));

    double side = (double)vision->tower.patch * (double)vision->tower.merge;
    if (from->most_tokens)
        most = (int64_t)MIN(from->most_tokens * side * side, BP_MOST_IMAGE_PIXELS);

    processor->sizing = SIZE_WITHIN;
    processor->least_pixels = MIN(least, most);
    processor->most_pixels = most;
    return BP_OK;
}

static bp_status add_deep_layer(const settings *from, int64_t layer, vision_model *vision) {
    int64_t count = vision->rules.deep_count;
    bool is_in_order = !count || layer > vision->tower.deep_layers[count - 1];
    if (layer >= vision->tower.layer_count || count == MOST_DEEP_LAYERS || !is_in_order)
        return FAIL(from->error, BP_INVALID, "DeepStack can't take layer %jd of the encoder",
                    (intmax_t)layer);

    vision->tower.deep_layers[vision->rules.deep_count++] = layer;
    return BP_OK;
}

/* A folder lists their numbers, and GGUF has a flag for each layer. */
static bp_status read_deep_layers(const settings *from, vision_model *vision) {
    const setting_key key = KEY("vision.is_deepstack_layers", "deepstack_visual_indexes");
    for (int64_t i = 0; i < (int64_t)json_array_size(find_setting(from, key)); i++) {
        int64_t value;
        TRY(read_layer_size(from, key, i, 0, &value));
        if (value || !from->is_gguf)
            TRY(add_deep_layer(from, from->is_gguf ? i : value, vision));
    }
    return BP_OK;
}

static bp_status read_rope_sections(const settings *text, const int64_t defaults[ROPE_AXES],
                                    image_rules *rules) {
    settings rope = *text;
    if (!text->is_gguf)
        rope.values =
            find_setting(text, KEY(NULL, either_key(text, "rope_scaling", "rope_parameters")));

    for (int64_t axis = 0; axis < ROPE_AXES; axis++)
        TRY(read_layer_size(&rope, KEY("rope.dimension_sections", "mrope_section"), axis,
                            defaults[axis], &rules->rope_sections[axis]));
    rules->has_grid_positions = true;
    return BP_OK;
}

static bp_status describe_common(const vision_settings *from, vision_model *vision) {
    static const tower_defaults defaults = {
        .layer_count = 27, .width = 1152, .heads = 16, .patch = 16};
    tower_description *tower = &vision->tower;
    TRY(read_tower_sizes(from, &defaults, tower));
    TRY(read_grid_rope(from, 10000, tower));
    TRY(read_count(&from->tower, KEY("vision.spatial_merge_size", "spatial_merge_size"), 2,
                   &tower->merge));
    TRY(require_neutral(&from->tower, KEY(NULL, "temporal_patch_size"), 2,
                        "patches of other than two frames"));

    /* GGUF states the language model's epsilon in place of this one. */
    tower->epsilon = 1e-6F;
    tower->has_two_frames = true;
    tower->table = TABLE_INTERPOLATED;
    tower->rope = GRID_ROPE_BY_PAIRS;
    tower->merger = MERGER_FEED_FORWARD;

    TRY(read_pixel_rules(from, FILTER_BICUBIC, true, &vision->processor));
    return read_pixel_limits(from, vision);
}

static bp_status describe_qwen3vl(const vision_settings *from, vision_model *vision) {
    static const int64_t sections[] = {24, 20, 20};
    TRY(describe_common(from, vision));
    TRY(read_deep_layers(&from->tower, vision));
    return read_rope_sections(&from->text, sections, &vision->rules);
}

static bp_status describe_qwen35(const vision_settings *from, vision_model *vision) {
    static const int64_t sections[] = {11, 11, 10};
    TRY(describe_common(from, vision));
    return read_rope_sections(&from->text, sections, &vision->rules);
}

static const tower_names names = {
    .roots = {"visual."},
    .layer_prefix = "blocks.",
    .folder = {[TOWER_PATCHES] = "patch_embed.proj",
               [TOWER_POSITIONS] = "pos_embed",
               [TOWER_FINAL_NORM] = "merger.norm",
               [TOWER_MERGER_UP] = "merger.linear_fc1",
               [TOWER_OUTPUT] = "merger.linear_fc2",
               [TOWER_DEEP_NORM] = "norm",
               [TOWER_DEEP_UP] = "linear_fc1",
               [TOWER_DEEP_OUTPUT] = "linear_fc2",
               [TOWER_ATTENTION_NORM] = "norm1",
               [TOWER_QKV] = "attn.qkv",
               [TOWER_ATTENTION_OUTPUT] = "attn.proj",
               [TOWER_FEED_FORWARD_NORM] = "norm2",
               [TOWER_UP] = "mlp.linear_fc1",
               [TOWER_DOWN] = "mlp.linear_fc2"},
    .gguf_output = "mm.2",
};

#define QWEN_VISION                                                                                \
    .projector_type = "qwen3vl_merger", .names = &names, .words.marker = "<|image_pad|>",          \
    .words.opening = "<|vision_start|>", .words.closing = "<|vision_end|>",                        \
    .words.placeholder = "<|image_pad|>", .before_tile = "", .after_tile = ""

const vision_family qwen3vl_vision = {
    .model_types = {"qwen3_vl", "qwen3_vl_moe"},
    .architectures = {"qwen3vl", "qwen3vlmoe"},
    QWEN_VISION,
    .describe = describe_qwen3vl,
};

const vision_family qwen35_vision = {
    .model_types = {"qwen3_5", "qwen3_5_moe"},
    .architectures = {"qwen35", "qwen35moe"},
    QWEN_VISION,
    .describe = describe_qwen35,
};
