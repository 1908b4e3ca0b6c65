/* Mamba: each layer is a state-space mixer, with no attention and no feed-forward part. */
#include "architecture.h"

#define UNLIMITED_LENGTH (1 << 20)

static bp_status read_mixer_sizes(const settings *from, model_description *model) {
    state_space_description *sizes = &model->state_space;
    int64_t expansion;
    TRY(read_count(from, KEY(NULL, "expand"), 2, &expansion));
    TRY(read_count(from, KEY("ssm.inner_size", "intermediate_size"), expansion * model->width,
                   &sizes->inner_size));
    TRY(read_count(from, KEY("ssm.conv_kernel", "conv_kernel"), 4, &sizes->convolution_width));
    TRY(read_count(from, KEY("ssm.state_size", "state_size"), 16, &sizes->state_size));

    setting_key rank = KEY("ssm.time_step_rank", "time_step_rank");
    if (strcmp(json_text_at(from->values, rank.folder), "auto") == 0)
        rank.folder = NULL;
    return read_count(from, rank, CEIL_DIV(model->width, 16), &sizes->step_rank);
}

static bp_status read_biases(const settings *from, bool *has_bias) {
    has_bias[TENSOR_SSM_STEP] = true;
    TRY(read_flag(from, KEY(NULL, "use_conv_bias"), true, &has_bias[TENSOR_SSM_CONVOLUTION]));
    TRY(read_flag(from, KEY(NULL, "use_bias"), false, &has_bias[TENSOR_SSM_INPUT]));
    has_bias[TENSOR_SSM_OUTPUT] = has_bias[TENSOR_SSM_INPUT];
    return BP_OK;
}

static bp_status describe(const settings *from, model_description *model) {
    TRY(read_layer_count(from, "num_hidden_layers", 32, model));
    set_all_layers(
        model, (layer_description){.mixer = MIXER_STATE_SPACE, .feed_forward = FEED_FORWARD_NONE});

    TRY(read_count(from, KEY("embedding_length", "hidden_size"), folder_default(from, 768),
                   &model->width));
    TRY(read_count(from, KEY("context_length", NULL), UNLIMITED_LENGTH, &model->trained_length));
    TRY(read_mixer_sizes(from, model));
    TRY(read_biases(from, model->has_bias));
    TRY(read_activation(from, "hidden_act", ACTIVATION_SILU, model));

    double epsilon;
    TRY(read_real(from, KEY("attention.layer_norm_rms_epsilon", "layer_norm_epsilon"), 1e-5,
                  &epsilon));
    model->epsilon = (float)epsilon;

    bool norms_steps;
    TRY(read_flag(from, KEY("ssm.dt_b_c_rms", NULL), false, &norms_steps));
    if (norms_steps)
        return FAIL(from->error, BP_UNSUPPORTED,
                    "the setting ssm.dt_b_c_rms asks for normed steps (Falcon Mamba), which isn't "
                    "supported");
    return BP_OK;
}

const architecture mamba_architecture = {
    .name = "mamba",
    .layout.roots = {"backbone."},
    .layout.names[TENSOR_EMBEDDING] = "embeddings",
    .layout.names[TENSOR_OUTPUT_NORM] = "norm_f",
    .layout.names[TENSOR_MIXER_NORM] = "norm",
    .describe = describe,
};
