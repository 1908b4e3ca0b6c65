/* Warns of what a folder says and its GGUF file loses, here or in llama.cpp. */
#include "conversion.h"
#include "host/model/description/sampling.h"

static const json_t *find_key_of(const model_input *input, const char *key) {
    char name[160];
    format_into(name, sizeof name, "%s.%s", input->folder.description.gguf_architecture, key);
    return json_object_get(input->keys, name);
}

static bool is_of(const model_input *input, const char *architecture) {
    return strcmp(input->folder.description.gguf_architecture, architecture) == 0;
}

static void warn_of_ignored_key(const bp_quantize_options *options, const char *key) {
    warn_of_conversion(options,
                       "this model needs the key %s, which Backplane reads but llama.cpp ignores, "
                       "so its results there will differ",
                       key);
}

static void warn_of_ignored_keys(const model_input *input, const bp_quantize_options *options) {
    /* Each with the value that llama.cpp assumes. A flag counts as 1 or 0. */
    static const struct {
        const char *key;
        double assumed;
    } fixed[] = {{"expert_weights_norm", 1},
                 {"rope.scaling.yarn_beta_fast", 32},
                 {"rope.scaling.yarn_beta_slow", 1},
                 {"rope.scaling.yarn_truncate", 1}};

    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        const json_t *given = find_key_of(input, fixed[i].key);
        double number = json_is_true(given) ? 1 : json_number_value(given);
        if (given && number != fixed[i].assumed)
            warn_of_ignored_key(options, fixed[i].key);
    }

    if (find_key_of(input, "attention.rope_pattern"))
        warn_of_ignored_key(options, "attention.rope_pattern");

    const model_description *model = &input->folder.description;
    int64_t window = model->attention.window;
    if (window && window < model->trained_length && !is_of(input, "gemma3"))
        warn_of_conversion(options,
                           "llama.cpp ignores this model's attention.sliding_window, so its "
                           "results there will differ past %jd tokens",
                           (intmax_t)window);
}

/* The first tensor that llama.cpp has no place for in this architecture; null if there is none. */
static const char *find_foreign_tensor(const model_input *input) {
    static const struct {
        const char *name, *architectures[2];
    } rare[] = {{"rope_freqs.weight", {"llama", ""}},
                {"rope_factors_long.weight", {"llama", "phi3"}},
                {"blk.0.attn_output.bias", {"llama", "gpt2"}},
                {"blk.0.ffn_up.bias", {"llama", "gpt2"}},
                {"blk.0.ssm_in.bias", {"", ""}}};

    for (size_t row = 0; row < COUNT_OF(rare); row++) {
        if (is_of(input, rare[row].architectures[0]) || is_of(input, rare[row].architectures[1]))
            continue;

        for (size_t i = 0; i < input->tensors.count; i++)
            if (strcmp(input->tensors.items[i].name, rare[row].name) == 0)
                return rare[row].name;
    }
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

    warn_of_ignored_keys(input, options);
    return warn_of_lost_sampling(input->model, options, error);
}
