/* Warns of what a folder says and its GGUF file loses, here or in llama.cpp. */
#include "conversion.h"
#include "host/model/description/sampling.h"

static const json_t *find_key_of(const model_input *input, const char *key) {
    char name[160];
    format_into(name, sizeof name, "%s.%s", input->folder.description.gguf_architecture, key);
    return json_object_get(input->keys, name);
}

/* `architectures` has names between spaces. */
static bool is_of(const model_input *input, const char *architectures) {
    char name[64];
    format_into(name, sizeof name, " %s ", input->folder.description.gguf_architecture);
    return strstr(architectures, name) != NULL;
}

static void warn_of_ignored_key(const bp_quantize_options *options, const char *key) {
    warn_of_conversion(options,
                       "this model needs the key %s, which Backplane reads but llama.cpp ignores, "
                       "so its results there will differ",
                       key);
}

static void warn_of_ignored_keys(const model_input *input, const bp_quantize_options *options) {
    /* Each with the value that llama.cpp assumes, except in the architectures where it reads the
     * key. A flag counts as 1 or 0, and a text or a list as 0. */
    static const struct {
        const char *key;
        float assumed;
        const char *read_in;
    } fixed[] = {
        {"expert_weights_norm", 1, " glm4moe deepseek2 nemotron_h_moe "},
        {"expert_weights_scale", 1, " glm4moe deepseek2 nemotron_h_moe "},
        {"rope.scaling.yarn_beta_fast", 32, " mistral3 "},
        {"rope.scaling.yarn_beta_slow", 1, " mistral3 "},
        {"rope.scaling.yarn_truncate", 1, ""},
        {"swiglu_alpha", 1.702F, ""},
        {"swiglu_limit", 7, ""},
        {"ssm.time_step_min", 0, ""},
        {"ssm.time_step_max", 0, ""},
        {"ssm.output_gate", -1, ""},
        {"attention.rope_pattern", -1, ""},
    };

    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        const json_t *given = find_key_of(input, fixed[i].key);
        float number = json_is_true(given) ? 1 : (float)json_number_value(given);
        if (given && number != fixed[i].assumed && !is_of(input, fixed[i].read_in))
            warn_of_ignored_key(options, fixed[i].key);
    }

    const model_description *model = &input->folder.description;
    int64_t window = model->attention.window;
    if (window && window < model->trained_length && !is_of(input, " gemma3 gemma4 gpt-oss "))
        warn_of_conversion(options,
                           "llama.cpp ignores this model's attention.sliding_window, so its "
                           "results there will differ past %jd tokens",
                           (intmax_t)window);
}

/* The first tensor that llama.cpp has no place for in this architecture; null if there is none. */
static const char *find_foreign_tensor(const model_input *input) {
    static const struct {
        const char *ending, *known_in;
    } rare[] = {
        {"rope_freqs.weight", " llama gemma4 mistral3 granite granitemoe granitehybrid "},
        {"rope_factors_long.weight", " llama phi3 mistral3 granite granitemoe "},
        {".attn_output.bias", " llama gpt2 gpt-oss granite granitemoe granitehybrid "},
        {".ffn_up.bias", " llama gpt2 granite nemotron_h "},
        {".ffn_up_shexp.bias", ""},
        {".attn_kv_a_mqa.bias", ""},
        {".ssm_in.bias", ""},
        {".shortconv.conv.bias", ""},
        {".ple_token_embd.weight", ""},
    };

    for (size_t row = 0; row < COUNT_OF(rare); row++) {
        if (is_of(input, rare[row].known_in))
            continue;

        for (size_t i = 0; i < input->tensors.count; i++)
            if (ends_with(input->tensors.items[i].name, rare[row].ending))
                return input->tensors.items[i].name;
    }
    return NULL;
}

static bool has_late_dense_layer(const model_description *model) {
    for (int64_t i = 1; i < model->layer_count; i++)
        if (model->layers[i - 1].feed_forward == FEED_FORWARD_EXPERTS &&
            model->layers[i].feed_forward == FEED_FORWARD_GATED)
            return true;
    return false;
}

/* What llama.cpp can't load in any file; null if this model has nothing of the kind. */
static const char *find_foreign_shape(const model_input *input) {
    const model_description *model = &input->folder.description;
    if (is_of(input, " qwen4 "))
        return "Qwen 4 without experts";
    if (model->delta_net.key_size != model->delta_net.value_size)
        return "a delta net whose keys and values differ in size";
    if (is_of(input, " granitehybrid ") && model->state_space.inner_size != 2 * model->width)
        return "a mamba_expand other than 2";
    if (has_late_dense_layer(model))
        return "a dense layer after one with experts";
    return NULL;
}

static bp_status warn_of_lost_sampling(const bp_model *folder, const bp_quantize_options *options,
                                       bp_error *error) {
    bp_error problem;
    bp_status status = check_sampling_converts(folder, &problem);
    if (status == BP_UNSUPPORTED)
        warn_of_conversion(options, "%s; the new file leaves it out", problem.message);
    else if (status != BP_OK)
        return FAIL(error, status, "%s", problem.message);
    return BP_OK;
}

bp_status warn_of_caveats(const model_input *input, const bp_quantize_options *options,
                          bp_error *error) {
    /* A GGUF file's keys are copied, so every reader takes them as it did before. */
    if (!input->keys)
        return BP_OK;

    const char *foreign = find_foreign_tensor(input);
    if (foreign)
        warn_of_conversion(options,
                           "this model needs the tensor %s, which llama.cpp doesn't know in this "
                           "architecture, so it won't load the file",
                           foreign);

    foreign = find_foreign_shape(input);
    if (foreign)
        warn_of_conversion(options, "llama.cpp doesn't know %s, so it won't load the file",
                           foreign);

    warn_of_ignored_keys(input, options);
    return warn_of_lost_sampling(input->model, options, error);
}
