/* The settings that most families have. */
#include "family.h"

static bp_status read_activation(const settings *from, uint32_t *op) {
    static const struct {
        const char *name;
        uint32_t op;
    } known[] = {{"gelu_pytorch_tanh", BP_OP_GELU_TANH},
                 {"gelu_new", BP_OP_GELU_TANH},
                 {"gelu", BP_OP_GELU},
                 {"silu", BP_OP_SILU}};

    bool uses_silu;
    const char *name;
    const setting_key key = KEY(NULL, either_key(from, "hidden_activation", "hidden_act"));
    TRY(read_flag(from, KEY("use_silu", NULL), false, &uses_silu));
    TRY(read_text(from, key, uses_silu ? "silu" : known[0].name, &name));

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        *op = known[i].op;
        if (strcmp(name, known[i].name) == 0)
            return BP_OK;
    }
    return FAIL(from->error, BP_UNSUPPORTED, "the activation '%s' isn't supported", name);
}

bp_status read_tower_sizes(const vision_settings *from, const tower_defaults *defaults,
                           tower_description *tower) {
    const settings *own = &from->tower;
    TRY(read_count(own, KEY("vision.block_count", either_key(own, "depth", "num_hidden_layers")),
                   defaults->layer_count, &tower->layer_count));
    TRY(read_count(own, KEY("vision.embedding_length", "hidden_size"), defaults->width,
                   &tower->width));
    TRY(read_count(own, KEY("vision.patch_size", "patch_size"), defaults->patch, &tower->patch));

    const char *heads = either_key(own, "num_heads", "num_attention_heads");
    TRY(read_count(own, KEY("vision.attention.head_count", heads), defaults->heads, &tower->heads));
    tower->kv_heads = tower->heads;
    tower->head_size = MAX(tower->width / tower->heads, 1);

    double epsilon;
    const char *epsilon_key = either_key(own, "rms_norm_eps", "layer_norm_eps");
    TRY(read_real(own, KEY("vision.attention.layer_norm_epsilon", epsilon_key), 1e-6, &epsilon));
    tower->epsilon = (float)epsilon;
    return read_activation(own, &tower->activation);
}

bp_status read_grid_rope(const vision_settings *from, double base, tower_description *tower) {
    static const char *const types[] = {"axial", "default", NULL};
    const settings rope =
        settings_within(&from->tower, find_setting(&from->tower, KEY(NULL, "rope_parameters")));
    TRY(require_text(&rope, KEY(NULL, "rope_type"), types));
    TRY(read_real(&rope, KEY(NULL, "rope_theta"), base, &base));
    tower->rope_base = (float)base;

    if (tower->head_size % 4)
        return FAIL(rope.error, BP_INVALID, "heads of %jd values can't be turned along two axes",
                    (intmax_t)tower->head_size);
    return BP_OK;
}

/* One number may stand for all channels. */
static bp_status read_channel(const settings *from, setting_key key, size_t channel,
                              double *value) {
    if (json_is_array(find_setting(from, key)))
        return read_item(from, key, channel, value);
    return read_number(from, key, 0.5, value);
}

static bp_status read_scaling(const settings *from, bool normalizes,
                              processor_description *processor) {
    bool rescales;
    double factor = 1;
    TRY(read_flag(from, KEY(NULL, "do_rescale"), true, &rescales));
    TRY(read_flag(from, KEY(NULL, "do_normalize"), normalizes, &normalizes));
    if (rescales)
        TRY(read_real(from, KEY(NULL, "rescale_factor"), 1.0 / 255, &factor));

    for (size_t channel = 0; channel < CHANNELS; channel++) {
        double mean = 0, deviation = 1;
        if (normalizes) {
            TRY(read_channel(from, KEY("vision.image_mean", "image_mean"), channel, &mean));
            TRY(read_channel(from, KEY("vision.image_std", "image_std"), channel, &deviation));
        }
        if (deviation == 0)
            return FAIL(from->error, BP_INVALID, "the setting image_std is 0, which is impossible");

        processor->factors[channel] = factor / deviation;
        processor->offsets[channel] = -mean / deviation;
    }
    return BP_OK;
}

bp_status read_pixel_rules(const vision_settings *from, resize_filter filter, bool normalizes,
                           processor_description *processor) {
    const settings *own = &from->processor;
    double number;
    TRY(require_neutral(own, KEY(NULL, "do_resize"), 1, "images that keep their size"));
    TRY(read_number(own, KEY(NULL, "resample"), filter, &number));
    if (number != FILTER_LANCZOS && number != FILTER_BILINEAR && number != FILTER_BICUBIC)
        return FAIL(own->error, BP_UNSUPPORTED,
                    "the setting resample is %g, but only 1, 2 and 3 are supported", number);

    processor->filter = (resize_filter)number;
    return read_scaling(own, normalizes, processor);
}

bp_status read_size_field(const vision_settings *from, const char *size, const char *field,
                          int64_t fallback, int64_t *value) {
    const settings within =
        settings_within(&from->processor, find_setting(&from->processor, KEY(NULL, size)));
    double number;
    TRY(read_real(&within, KEY(NULL, field), (double)fallback, &number));
    *value = (int64_t)MIN(number, BP_MOST_IMAGE_PIXELS);
    if (!*value)
        return FAIL(within.error, BP_INVALID, "the setting %s has a %s of 0", size, field);
    return BP_OK;
}
