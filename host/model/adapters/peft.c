/* An adapter as the PEFT library saves it. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>

#include "readers.h"

/* What PEFT puts before the name of a module. */
#define WRAPPERS "base_model.model."
/* PEFT's own default for both the rank and alpha. */
#define DEFAULT_SIZE 8
#define MATCH_LIMIT 100000

/* The config ----------------------------------------------------------------------------------- */

/* Each of these changes the result in a way that we don't compute. */
static const struct {
    const char *key, *kind;
} other_kinds[] = {
    {"use_dora", "DoRA"},
    {"use_qalora", "QA-LoRA"},
    {"use_bdlora", "BD-LoRA"},
    {"alora_invocation_tokens", "activated LoRA"},
    {"invocation_string", "activated LoRA"},
    {"arrow_config", "Arrow"},
    {"kasa_config", "KaSA"},
    {"layer_replication", "repeating layers"},
    {"target_parameters", "adapting bare parameters, such as experts"},
    {"trainable_token_indices", "training single tokens"},
    {"lora_bias", "a bias of the adapter's own"},
};

/* These start by changing the base model, so the adapter is wrong on the published one. */
static const char *const base_changing_starts[] = {"pissa", "olora", "corda",
                                                   "astra", "loftq", "lora_ga"};

static bool is_set(const json_t *value) {
    if (json_is_array(value))
        return json_array_size(value) != 0;
    return value && !json_is_null(value) && !json_is_false(value);
}

bp_status check_peft_config(const json_t *config, bp_error *error) {
    const char *type = json_text_at(config, "peft_type");
    if (strcmp(type, "LORA") != 0)
        return FAIL(error, BP_UNSUPPORTED, "its peft_type is '%s', and only LORA runs", type);

    for (size_t i = 0; i < COUNT_OF(other_kinds); i++)
        if (is_set(json_object_get(config, other_kinds[i].key)))
            return FAIL(error, BP_UNSUPPORTED,
                        "it sets %s, and %s isn't supported; merge it into its base model",
                        other_kinds[i].key, other_kinds[i].kind);

    const char *start = json_text_at(config, "init_lora_weights");
    for (size_t i = 0; i < COUNT_OF(base_changing_starts); i++)
        if (starts_with(start, base_changing_starts[i]))
            return FAIL(error, BP_UNSUPPORTED,
                        "its init_lora_weights is '%s', so it belongs to a changed base model; "
                        "have PEFT convert it to plain LoRA",
                        start);
    return BP_OK;
}

static bool targets_every_layer(const json_t *config) {
    const json_t *targets = json_object_get(config, "target_modules");
    if (!json_is_array(targets) || is_set(json_object_get(config, "layers_to_transform")) ||
        is_set(json_object_get(config, "exclude_modules")))
        return false;

    /* A name with a dot may pick out one layer. */
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const char *target = json_string_value(json_array_get(targets, i));
        if (!target || strchr(target, '.'))
            return false;
    }
    return true;
}

/* As in PEFT, a pattern must match the module's whole name, or all of it after some dot. */
static bp_status match_module(const char *pattern, const char *module, bool *matches,
                              bp_error *error) {
    char *whole = format_string("(*LIMIT_MATCH=%d)^(.*\\.)?(%s)$", MATCH_LIMIT, pattern);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int result = PCRE2_ERROR_NOMEMORY;
    if (whole && match) {
        PCRE2_SIZE position;
        pcre2_code *code =
            pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED, 0, &result, &position, NULL);
        result = PCRE2_ERROR_BADDATA;
        if (code)
            result =
                pcre2_match(code, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL);
        pcre2_code_free(code);
    }
    pcre2_match_data_free(match);
    free(whole);

    *matches = result >= 0;
    if (result == PCRE2_ERROR_NOMEMORY)
        return NO_MEMORY(error);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return FAIL(error, BP_INVALID, "its pattern '%s' is malformed or too slow", pattern);
    return BP_OK;
}

/* The number of the first pattern that matches the module, or else the usual one. */
static bp_status find_number(const json_t *config, const char *usual_key, const char *patterns_key,
                             const char *module, double *number, bp_error *error) {
    const json_t *value = json_object_get(config, usual_key);
    const char *pattern;
    const json_t *own;
    json_object_foreach (json_object_get(config, patterns_key), pattern, own) {
        bool matches;
        TRY(match_module(pattern, module, &matches, error));
        if (matches) {
            value = own;
            break;
        }
    }

    if (value && !json_is_number(value))
        return FAIL(error, BP_INVALID, "its %s for %s is no number", usual_key, module);
    *number = value ? json_number_value(value) : DEFAULT_SIZE;
    return BP_OK;
}

static bp_status scale_module(const json_t *config, const char *module, adapter_pair *pair,
                              bp_error *error) {
    double rank, alpha;
    TRY(find_number(config, "r", "rank_pattern", module, &rank, error));
    TRY(find_number(config, "lora_alpha", "alpha_pattern", module, &alpha, error));
    if (rank != (double)pair->rank)
        return FAIL(error, BP_INVALID,
                    "%s gives %s the rank %g, but its tensors have %jd; the two files don't belong "
                    "together",
                    PEFT_CONFIG, module, rank, (intmax_t)pair->rank);

    bool is_stabilized = is_set(json_object_get(config, "use_rslora"));
    return scale_pair(pair, alpha / (is_stabilized ? sqrt(rank) : rank), error);
}

/* The tensors ---------------------------------------------------------------------------------- */

typedef struct {
    const char *down, *up;
} pair_suffixes;

/* A file that was saved without PEFT's help still has the adapter's name, "default". */
static const pair_suffixes spellings[] = {
    {".lora_A.weight", ".lora_B.weight"},
    {".lora_A.default.weight", ".lora_B.default.weight"},
    {".lora_embedding_A", ".lora_embedding_B"},
    {".lora_embedding_A.default", ".lora_embedding_B.default"},
};

/* Null if the tensor is no half of a pair. */
static const pair_suffixes *find_spelling(const char *name) {
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (ends_with(name, spellings[i].down) || ends_with(name, spellings[i].up))
            return &spellings[i];
    return NULL;
}

static bp_status read_tensor(bp_adapter *adapter, const bp_model *file, const json_t *config,
                             const model_tensor *tensor, bp_error *error) {
    /* Beside an adapted embedding, PEFT saves the base's own, untrained. */
    const char *stored = tensor->report.name;
    if (ends_with(stored, ".base_layer.weight"))
        return BP_OK;

    const pair_suffixes *suffixes = find_spelling(stored);
    if (!suffixes)
        return FAIL(error, BP_UNSUPPORTED,
                    "it replaces the tensor %s, as modules_to_save and bias do; merge it into its "
                    "base model",
                    stored);

    char stem[LONGEST_NAME + 1], name[LONGEST_NAME + 1];
    bool is_up = ends_with(stored, suffixes->up);
    format_into(stem, sizeof stem, "%.*s", (int)(strlen(stored) - strlen(suffixes->up)), stored);
    format_into(name, sizeof name, "%s%s", stem, is_up ? suffixes->down : suffixes->up);
    const model_tensor *other = find_tensor(file, name);
    if (is_up)
        return other ? BP_OK : refuse_lone_half(tensor, error);

    adapter_pair *pair;
    const char *module = stem + (starts_with(stem, WRAPPERS) ? strlen(WRAPPERS) : 0);
    format_into(name, sizeof name, "%s.weight", module);
    TRY(add_pair(adapter, file, (stored_pair){name, tensor, other, false}, &pair, error));
    return scale_module(config, module, pair, error);
}

bp_status read_peft_adapter(bp_adapter *adapter, const bp_model *file, const json_t *config,
                            bp_error *error) {
    adapter->is_for_every_layer = targets_every_layer(config);
    format_into(adapter->base, sizeof adapter->base, "%s",
                json_text_at(config, "base_model_name_or_path"));

    for (size_t i = 0; i < file->tensor_count; i++)
        TRY(read_tensor(adapter, file, config, &file->tensors[i], error));
    return BP_OK;
}
