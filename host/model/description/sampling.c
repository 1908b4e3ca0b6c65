/* Reads recommended sampling from generation_config.json, or from GGUF's general.sampling keys. */
#include "sampling.h"

#include <float.h>
#include <math.h>

#include "settings.h"

#define GGUF_PREFIX "general.sampling"
#define GGUF_SUPPRESSED_TOKENS "tokenizer.ggml.suppress_tokens"
#define WHOLE_TEXT UINT32_MAX

enum {
    TEMPERATURE,
    TOP_K,
    TOP_P,
    MIN_P,
    REPEAT_PENALTY,
    REPEAT_WINDOW,
    PRESENCE_PENALTY,
    FREQUENCY_PENALTY,
    FIELD_COUNT
};

/* NaN where the model says nothing. */
typedef struct {
    double of[FIELD_COUNT];
} recommendation;

static const struct {
    setting_key key;
    double least, most;
    bool is_whole;
} fields[FIELD_COUNT] = {
    [TEMPERATURE] = {{"temp", "temperature"}, 0, FLT_MAX, false},
    [TOP_K] = {{"top_k", "top_k"}, -1, INT32_MAX, true},
    [TOP_P] = {{"top_p", "top_p"}, 0, 1, false},
    [MIN_P] = {{"min_p", "min_p"}, 0, 1, false},
    [REPEAT_PENALTY] = {{"penalty_repeat", "repetition_penalty"}, 0, FLT_MAX, false},
    [REPEAT_WINDOW] = {{"penalty_last_n", NULL}, -1, UINT32_MAX, true},
    [PRESENCE_PENALTY] = {{"penalty_present", "presence_penalty"}, -FLT_MAX, FLT_MAX, false},
    [FREQUENCY_PENALTY] = {{"penalty_freq", "frequency_penalty"}, -FLT_MAX, FLT_MAX, false},
};

/* Steps that the sampler lacks, with the value that turns each off. */
static const struct {
    setting_key key;
    double neutral;
    const char *what;
} missing_steps[] = {
    {{NULL, "num_beams"}, 1, "beam search"},
    {{NULL, "penalty_alpha"}, 0, "contrastive search"},
    {{NULL, "guidance_scale"}, 1, "classifier-free guidance"},
    {{NULL, "typical_p"}, 1, "typical sampling"},
    {{NULL, "top_h"}, 0, "top-h sampling"},
    {{NULL, "epsilon_cutoff"}, 0, "epsilon sampling"},
    {{NULL, "eta_cutoff"}, 0, "eta sampling"},
    {{NULL, "no_repeat_ngram_size"}, 0, "a ban on repeated n-grams"},
    {{NULL, "min_length"}, 0, "a least length"},
    {{NULL, "min_new_tokens"}, 0, "a least length"},
    {{"mirostat", "mirostat"}, 0, "Mirostat"},
    {{"xtc_probability", "xtc_probability"}, 0, "XTC sampling"},
};

/* Likewise, those that are off when they are missing or an empty list. */
static const char *const missing_token_rules[] = {
    "begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id",
    "forced_decoder_ids",    "force_words_ids",     "exponential_decay_length_penalty",
    "watermarking_config",   "dola_layers"};

static bp_status read_field(const settings *from, size_t field, double *value) {
    TRY(read_number(from, fields[field].key, NAN, value));
    if (isnan(*value))
        return BP_OK;

    if (*value < fields[field].least || *value > fields[field].most ||
        (fields[field].is_whole && *value != floor(*value)))
        return FAIL(from->error, BP_INVALID, "the setting %s is %g, which is impossible",
                    setting_name(from, fields[field].key), *value);
    return BP_OK;
}

/* Also rewrites each format's special values as the sampler's. */
static bp_status read_recommendation(const settings *from, recommendation *advice) {
    double *of = advice->of;
    for (size_t field = 0; field < FIELD_COUNT; field++)
        TRY(read_field(from, field, &of[field]));

    bool samples;
    TRY(read_flag(from, KEY(NULL, "do_sample"), true, &samples));
    if (!samples)
        of[TEMPERATURE] = 0;

    if (of[TOP_K] < 0)
        of[TOP_K] = 0;
    /* A top-p of 0 keeps only the likeliest token. */
    if (of[TOP_P] == 0) {
        of[TOP_P] = 1;
        of[TOP_K] = 1;
    }

    /* Transformers penalises every token of the text. */
    bool folder_penalises = !from->is_gguf && of[REPEAT_PENALTY] > 0 && of[REPEAT_PENALTY] != 1;
    if (of[REPEAT_WINDOW] < 0 || folder_penalises)
        of[REPEAT_WINDOW] = WHOLE_TEXT;
    if (of[REPEAT_WINDOW] == 0)
        of[REPEAT_PENALTY] = 1;
    return BP_OK;
}

/* An item of bad_words_ids is a list of ids. One of sequence_bias is such a list and its bias. */
static const json_t *ids_of_rule(const json_t *rule) {
    const json_t *first = json_array_get(rule, 0);
    return json_is_array(first) ? first : rule;
}

static bp_status refuse_phrase_rules(const settings *from, const char *name) {
    const json_t *rules = find_setting(from, KEY(NULL, name));
    bool has_phrase = rules && !json_is_array(rules);
    for (size_t i = 0; i < json_array_size(rules); i++)
        has_phrase |= json_array_size(ids_of_rule(json_array_get(rules, i))) != 1;

    if (has_phrase)
        return FAIL(from->error, BP_UNSUPPORTED,
                    "the setting %s holds more than rules for single tokens, which isn't supported",
                    name);
    return BP_OK;
}

static bp_status refuse_missing_steps(const settings *from) {
    for (size_t i = 0; i < COUNT_OF(missing_steps); i++)
        TRY(require_neutral(from, missing_steps[i].key, missing_steps[i].neutral,
                            missing_steps[i].what));

    for (size_t i = 0; i < COUNT_OF(missing_token_rules); i++) {
        const json_t *rule = find_setting(from, KEY(NULL, missing_token_rules[i]));
        if (rule && (!json_is_array(rule) || json_array_size(rule)))
            return FAIL(from->error, BP_UNSUPPORTED,
                        "the setting %s restricts or favours some tokens, which isn't supported",
                        missing_token_rules[i]);
    }

    TRY(refuse_phrase_rules(from, "bad_words_ids"));
    return refuse_phrase_rules(from, "sequence_bias");
}

/* The caller owns *values, even after a failure. */
static bp_status load_values(const bp_model *model, json_t **values, bp_error *error) {
    if (!model->config)
        return gather_gguf_settings(model, GGUF_PREFIX, values, error);

    bp_status status = read_json(model->path, "generation_config.json", values, error);
    if (status != BP_NOT_FOUND)
        return status;

    /* Older folders keep them in config.json. Some have every default written out there, and a
     * do_sample that is false then recommends nothing. */
    if (json_is_true(json_object_get(model->config, "do_sample")))
        *values = json_incref(model->config);
    return BP_OK;
}

/* BP_UNSUPPORTED leaves `advice` complete. */
static bp_status recommend(const bp_model *model, recommendation *advice, bp_error *error) {
    json_t *values;
    bp_status status = load_values(model, &values, error);
    if (status != BP_OK) {
        json_decref(values);
        return status;
    }

    settings from = {.model = model, .values = values, .is_gguf = !model->config, .error = error};
    status = read_recommendation(&from, advice);
    if (status == BP_OK)
        status = refuse_missing_steps(&from);
    else if (status == BP_UNSUPPORTED)
        status = BP_INVALID;

    if (status != BP_OK)
        prefix_error(error, "%s: its recommended sampling (%s)", model->path,
                     model->config ? "generation_config.json" : GGUF_PREFIX);
    json_decref(values);
    return status;
}

static bp_status add_rule(token_rules *rules, double id, double bias, bp_error *error) {
    if (!(id >= 0 && id < rules->vocabulary_size))
        return BP_OK;
    if (!RESERVE(rules->biases, rules->capacity, rules->count + 1))
        return NO_MEMORY(error);

    rules->biases[rules->count++] = (bp_logit_bias){(int32_t)id, (float)fmin(bias, FLT_MAX)};
    return BP_OK;
}

static bp_status add_gguf_suppressed(const bp_model *model, token_rules *rules, bp_error *error) {
    const model_key *key = find_key(model, GGUF_SUPPRESSED_TOKENS);
    if (!key)
        return BP_OK;
    if (!key_is_numeric(key) || key->count > MOST_TOKENS)
        return FAIL(error, BP_INVALID, GGUF_SUPPRESSED_TOKENS " must be a list of token ids");

    for (uint64_t i = 0; i < key->count; i++)
        TRY(add_rule(rules, key_number(key, i), -INFINITY, error));
    return BP_OK;
}

static bp_status add_suppressed(const json_t *list, token_rules *rules, bp_error *error) {
    if (!list || json_is_null(list))
        return BP_OK;

    bool has_only_numbers = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        has_only_numbers &= json_is_number(json_array_get(list, i));
    if (!has_only_numbers)
        return FAIL(error, BP_INVALID, "suppress_tokens must be a list of token ids");

    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(add_rule(rules, json_number_value(json_array_get(list, i)), -INFINITY, error));
    return BP_OK;
}

static bool is_end_token(const json_t *values, const json_t *id) {
    const json_t *ends = json_object_get(values, "eos_token_id");
    for (size_t i = 0; i < json_array_size(ends); i++)
        if (json_equal(json_array_get(ends, i), id))
            return true;
    return json_equal(ends, id);
}

static bp_status add_bad_words(const json_t *values, token_rules *rules, bp_error *error) {
    const json_t *words = json_object_get(values, "bad_words_ids");
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i), *id = json_array_get(word, 0);
        /* Transformers doesn't let this list rule out an end token. */
        if (json_array_size(word) != 1 || is_end_token(values, id))
            continue;

        if (!json_is_number(id))
            return FAIL(error, BP_INVALID, "bad_words_ids must hold lists of token ids");
        TRY(add_rule(rules, json_number_value(id), -INFINITY, error));
    }
    return BP_OK;
}

static bp_status add_sequence_biases(const json_t *list, token_rules *rules, bp_error *error) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *rule = json_array_get(list, i);
        if (json_array_size(ids_of_rule(rule)) != 1)
            continue;

        const json_t *id = json_array_get(ids_of_rule(rule), 0), *bias = json_array_get(rule, 1);
        if (!json_is_number(id) || !json_is_number(bias))
            return FAIL(error, BP_INVALID, "sequence_bias must hold items such as [[42], -1.5]");
        TRY(add_rule(rules, json_number_value(id), json_number_value(bias), error));
    }
    return BP_OK;
}

static bp_status add_folder_rules(const json_t *values, token_rules *rules, bp_error *error) {
    TRY(add_suppressed(json_object_get(values, "suppress_tokens"), rules, error));
    TRY(add_bad_words(values, rules, error));
    return add_sequence_biases(json_object_get(values, "sequence_bias"), rules, error);
}

bp_status read_token_rules(const bp_model *model, uint32_t vocabulary_size, token_rules *rules,
                           bp_error *error) {
    *rules = (token_rules){.vocabulary_size = vocabulary_size};
    bp_status status;
    if (model->config) {
        json_t *values;
        status = load_values(model, &values, error);
        if (status == BP_OK)
            status = add_folder_rules(values, rules, error);
        json_decref(values);
    } else {
        status = add_gguf_suppressed(model, rules, error);
    }

    if (status != BP_OK)
        prefix_error(error, "%s", model->path);
    return status;
}

static void set_real(float *option, double value) {
    if (!isnan(value))
        *option = (float)value;
}

static void set_count(uint32_t *option, double value) {
    if (!isnan(value))
        *option = (uint32_t)value;
}

bp_status bp_model_sampling(const bp_model *model, bp_sampler_options *options, bp_error *error) {
    if (options->size < offsetof(bp_sampler_options, reserved))
        return FAIL(error, BP_INVALID,
                    "a struct's size field isn't set; set it to sizeof the struct");

    recommendation advice = {0};
    bp_status status = recommend(model, &advice, error);
    if (status != BP_OK && status != BP_UNSUPPORTED)
        return status;

    set_real(&options->temperature, advice.of[TEMPERATURE]);
    set_count(&options->top_k, advice.of[TOP_K]);
    set_real(&options->top_p, advice.of[TOP_P]);
    set_real(&options->min_p, advice.of[MIN_P]);
    set_real(&options->repeat_penalty, advice.of[REPEAT_PENALTY]);
    set_count(&options->repeat_window, advice.of[REPEAT_WINDOW]);
    if (options->size >= offsetof(bp_sampler_options, biases)) {
        set_real(&options->presence_penalty, advice.of[PRESENCE_PENALTY]);
        set_real(&options->frequency_penalty, advice.of[FREQUENCY_PENALTY]);
    }
    return status;
}

static bp_status list_suppressed(const token_rules *rules, json_t *keys, bp_error *error) {
    json_t *ids = NULL;
    for (size_t i = 0; i < rules->count; i++) {
        if (rules->biases[i].bias != -INFINITY)
            continue;

        if (!ids) {
            ids = json_array();
            if (json_object_set_new(keys, GGUF_SUPPRESSED_TOKENS, ids) != 0)
                return NO_MEMORY(error);
        }
        if (json_array_append_new(ids, json_integer(rules->biases[i].id)) != 0)
            return NO_MEMORY(error);
    }
    return BP_OK;
}

static bp_status add_suppressed_key(const bp_model *folder, json_t *keys, bp_error *error) {
    token_rules rules;
    bp_status status = read_token_rules(folder, INT32_MAX, &rules, error);
    if (status == BP_OK)
        status = list_suppressed(&rules, keys, error);
    free(rules.biases);
    return status;
}

static bp_status refuse_keyless_settings(const bp_model *folder, const json_t *values,
                                         bp_error *error) {
    static const char *const keyless[] = {"sequence_bias", "stop_strings"};
    for (size_t i = 0; i < COUNT_OF(keyless); i++) {
        const json_t *setting = json_object_get(values, keyless[i]);
        if (json_array_size(setting) || json_string_length(setting))
            return FAIL(error, BP_UNSUPPORTED, "%s: GGUF has no key for its %s", folder->path,
                        keyless[i]);
    }
    return BP_OK;
}

bp_status check_sampling_converts(const bp_model *folder, bp_error *error) {
    recommendation advice;
    TRY(recommend(folder, &advice, error));

    json_t *values;
    bp_status status = load_values(folder, &values, error);
    if (status == BP_OK)
        status = refuse_keyless_settings(folder, values, error);
    json_decref(values);
    return status;
}

bp_status add_sampling_keys(const bp_model *folder, int64_t trained_length, json_t *keys,
                            bp_error *error) {
    recommendation advice = {0};
    bp_status status = recommend(folder, &advice, error);
    if (status != BP_OK && status != BP_UNSUPPORTED)
        return status;

    if (advice.of[REPEAT_WINDOW] == WHOLE_TEXT)
        advice.of[REPEAT_WINDOW] = (double)trained_length;

    for (size_t field = 0; field < FIELD_COUNT; field++) {
        if (isnan(advice.of[field]))
            continue;

        json_t *value;
        if (fields[field].is_whole)
            value = json_integer((json_int_t)advice.of[field]);
        else
            value = json_real(advice.of[field]);

        char name[64];
        format_into(name, sizeof name, GGUF_PREFIX ".%s", fields[field].key.gguf);
        if (json_object_set_new(keys, name, value) != 0)
            return NO_MEMORY(error);
    }
    return add_suppressed_key(folder, keys, error);
}
