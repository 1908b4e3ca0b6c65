/* Mamba: each layer is a state-space mixer, with no attention and no feed-forward part. Also the
 * settings of Mamba-2, which other families put beside attention. */
#include <math.h>

#include "hybrids.h"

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

/* Transformers saves a missing upper limit as infinity. GGUF's usual keys have no limits. */
static bp_status read_step_limits(const settings *from, const char *folder_key,
                                  state_space_description *sizes) {
    const setting_key key = KEY(NULL, folder_key);
    const json_t *upper = json_array_get(find_setting(from, key), 1);
    double least = 0, greatest = 0;
    if (find_setting(from, key))
        TRY(read_item(from, key, 0, &least));
    if (find_setting(from, key) && strcmp(json_text_at(upper, "__float__"), "Infinity") != 0)
        TRY(read_item(from, key, 1, &greatest));

    TRY(read_real(from, KEY("ssm.time_step_min", NULL), fmax(least, 0), &least));
    TRY(read_real(from, KEY("ssm.time_step_max", NULL), greatest > 1e30 ? 0 : greatest, &greatest));
    sizes->least_step = (float)least;
    sizes->greatest_step = (float)greatest;
    return BP_OK;
}

bp_status read_mamba2(const settings *from, const mamba2_rules *rules, model_description *model) {
    state_space_description *sizes = &model->state_space;
    TRY(read_count(from, KEY("ssm.inner_size", NULL), folder_default(from, sizes->inner_size),
                   &sizes->inner_size));
    TRY(read_count(from, KEY("ssm.time_step_rank", rules->heads_key),
                   folder_default(from, rules->heads), &sizes->heads));
    TRY(read_count(from, KEY("ssm.group_count", rules->groups_key),
                   folder_default(from, rules->groups), &sizes->groups));
    TRY(read_count(from, KEY("ssm.state_size", rules->state_key),
                   folder_default(from, rules->state_size), &sizes->state_size));
    TRY(read_count(from, KEY("ssm.conv_kernel", rules->convolution_key), 4,
                   &sizes->convolution_width));

    if (sizes->inner_size % sizes->heads || sizes->heads % sizes->groups)
        return FAIL(from->error, BP_INVALID,
                    "Mamba's %jd channels don't divide into %jd heads in %jd groups",
                    (intmax_t)sizes->inner_size, (intmax_t)sizes->heads, (intmax_t)sizes->groups);
    return read_step_limits(from, rules->limits_key, sizes);
}
