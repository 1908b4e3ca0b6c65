/* Reads the normalizer and pre-tokenizer of tokenizer.json. A step that isn't known is refused,
 * since skipping it would give wrong ids. */
#include "steps.h"
#include "support/notation/base64.h"

typedef bp_status step_reader(const json_t *json, step_list *list, bp_error *error);

typedef struct {
    const char *type;
    step_reader *read;
} step_type;

static bool is_on_by_default(const json_t *json, const char *key) {
    return !json_is_false(json_object_get(json, key));
}

static bp_status add_isolating_split(step_list *list, const char *pattern, bp_error *error) {
    return add_step(list, (step){.kind = STEP_SPLIT, .pattern = pattern}, error);
}

static bp_status read_pattern(const json_t *json, step *result, bp_error *error) {
    const json_t *pattern = json_object_get(json, "pattern");
    result->is_literal = json_object_get(pattern, "String") != NULL;
    result->pattern = json_text_at(pattern, result->is_literal ? "String" : "Regex");
    if (!*result->pattern)
        return FAIL(error, BP_INVALID, "its step '%s' has no pattern", json_text_at(json, "type"));
    return BP_OK;
}

static bp_status read_behavior(const json_t *json, step *result, bp_error *error) {
    static const char *const names[] = {[SPLIT_ISOLATED] = "Isolated",
                                        [SPLIT_REMOVED] = "Removed",
                                        [SPLIT_CONTIGUOUS] = "Contiguous",
                                        [SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
                                        [SPLIT_MERGED_WITH_NEXT] = "MergedWithNext"};
    const char *name = json_text_at(json, "behavior");
    if (!*name)
        name = names[SPLIT_ISOLATED];

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0) {
            result->behavior = (split_behavior)i;
            return BP_OK;
        }
    }
    return FAIL(error, BP_UNSUPPORTED, "the way of splitting '%s' isn't supported", name);
}

static bp_status read_unicode_form(const json_t *json, step_list *list, bp_error *error) {
    const char *form = json_text_at(json, "type");
    step normalize = {.kind = STEP_NORMALIZE,
                      .composes = ends_with(form, "C"),
                      .is_compatible = starts_with(form, "NFK")};
    return add_step(list, normalize, error);
}

static bp_status read_lowercase(const json_t *json, step_list *list, bp_error *error) {
    (void)json;
    return add_step(list, (step){.kind = STEP_LOWERCASE}, error);
}

static bp_status read_prepend(const json_t *json, step_list *list, bp_error *error) {
    step prefix = {
        .kind = STEP_PREFIX, .text = json_text_at(json, "prepend"), .prefix_rule = PREFIX_ALWAYS};
    return add_step(list, prefix, error);
}

static bp_status read_replace(const json_t *json, step_list *list, bp_error *error) {
    step replace = {.kind = STEP_REPLACE, .text = json_text_at(json, "content")};
    TRY(read_pattern(json, &replace, error));
    return add_step(list, replace, error);
}

static bp_status add_removal(step_list *list, const char *pattern, bp_error *error) {
    return add_step(list, (step){.kind = STEP_REPLACE, .pattern = pattern, .text = ""}, error);
}

static bp_status read_strip(const json_t *json, step_list *list, bp_error *error) {
    if (json_is_true(json_object_get(json, "strip_left")))
        TRY(add_removal(list, "\\A\\s+", error));

    /* Starting only where a run of blanks does keeps the time linear. */
    if (json_is_true(json_object_get(json, "strip_right")))
        TRY(add_removal(list, "(?<!\\s)\\s++\\z", error));
    return BP_OK;
}

static bp_status read_strip_accents(const json_t *json, step_list *list, bp_error *error) {
    (void)json;
    return add_removal(list, "\\p{M}+", error);
}

static bp_status read_bert_normalizer(const json_t *json, step_list *list, bp_error *error) {
    bert_normalizer parts = {.drops_controls = is_on_by_default(json, "clean_text"),
                             .parts_ideographs = is_on_by_default(json, "handle_chinese_chars"),
                             .lowercases = is_on_by_default(json, "lowercase")};
    const json_t *strips = json_object_get(json, "strip_accents");
    parts.strips_accents = json_is_boolean(strips) ? json_is_true(strips) : parts.lowercases;
    return add_bert_normalizer(list, parts, error);
}

static bp_status read_precompiled(const json_t *json, step_list *list, bp_error *error) {
    const char *text = json_text_at(json, "precompiled_charsmap");
    if (!*text)
        return BP_OK;

    uint8_t *map;
    size_t size;
    bp_status status = decode_base64(text, strlen(text), &map, &size, error);
    if (status != BP_OK) {
        prefix_error(error, "its precompiled_charsmap");
        return status;
    }

    status = add_character_map(list, (text_span){(const char *)map, size}, error);
    free(map);
    return status;
}

static bp_status read_bert_split(const json_t *json, step_list *list, bp_error *error) {
    (void)json;
    return add_bert_split(list, error);
}

static bp_status read_split_at_blanks(const json_t *json, step_list *list, bp_error *error) {
    (void)json;
    return add_split_at_blanks(list, error);
}

static bp_status read_byte_level(const json_t *json, step_list *list, bp_error *error) {
    if (find_step(list, STEP_SPELL_BYTES))
        return FAIL(error, BP_UNSUPPORTED, "a second pre-tokenizer 'ByteLevel' isn't supported");

    step prefix = {.kind = STEP_PREFIX, .text = " ", .prefix_rule = PREFIX_IF_MISSING};
    if (json_is_true(json_object_get(json, "add_prefix_space")))
        TRY(add_step(list, prefix, error));
    if (is_on_by_default(json, "use_regex"))
        TRY(add_isolating_split(list, GPT2_PATTERN, error));
    return add_step(list, (step){.kind = STEP_SPELL_BYTES}, error);
}

static bp_status read_digits(const json_t *json, step_list *list, bp_error *error) {
    bool one_by_one = json_is_true(json_object_get(json, "individual_digits"));
    return add_isolating_split(list, one_by_one ? "\\p{N}" : "\\p{N}+", error);
}

static bp_status read_metaspace(const json_t *json, step_list *list, bp_error *error) {
    const char *replacement = json_text_at(json, "replacement");
    if (strcmp(replacement, SPACE_MARK) != 0)
        return FAIL(error, BP_UNSUPPORTED,
                    "the pre-tokenizer 'Metaspace' isn't supported with the replacement '%s'",
                    replacement);

    const char *scheme = json_text_at(json, "prepend_scheme");
    prefix_rule rule = PREFIX_IF_MISSING;
    if (strcmp(scheme, "never") == 0 || !is_on_by_default(json, "add_prefix_space"))
        rule = PREFIX_NEVER;
    else if (strcmp(scheme, "first") == 0)
        rule = PREFIX_FIRST_IF_MISSING;

    TRY(add_space_marking(list, rule, error));
    if (is_on_by_default(json, "split"))
        TRY(add_split_at_marks(list, error));
    return BP_OK;
}

static bp_status read_punctuation(const json_t *json, step_list *list, bp_error *error) {
    step split = {.kind = STEP_SPLIT, .pattern = PUNCTUATION_PATTERN};
    TRY(read_behavior(json, &split, error));

    /* The same split, in the form that GGUF has a name for. */
    if (split.behavior == SPLIT_CONTIGUOUS)
        return add_isolating_split(list, PUNCTUATION_PATTERN "+", error);
    return add_step(list, split, error);
}

static bp_status read_split(const json_t *json, step_list *list, bp_error *error) {
    step split = {.kind = STEP_SPLIT, .inverts = json_is_true(json_object_get(json, "invert"))};
    TRY(read_pattern(json, &split, error));
    TRY(read_behavior(json, &split, error));
    return add_step(list, split, error);
}

typedef struct {
    const char *name;
    const char *sequence_key;
    step_type types[12];
} stage_format;

static const stage_format normalizers = {"normalizer",
                                         "normalizers",
                                         {{"BertNormalizer", read_bert_normalizer},
                                          {"NFC", read_unicode_form},
                                          {"NFD", read_unicode_form},
                                          {"NFKC", read_unicode_form},
                                          {"NFKD", read_unicode_form},
                                          {"Lowercase", read_lowercase},
                                          {"Precompiled", read_precompiled},
                                          {"Prepend", read_prepend},
                                          {"Replace", read_replace},
                                          {"Strip", read_strip},
                                          {"StripAccents", read_strip_accents}}};

static const stage_format pre_tokenizers = {"pre-tokenizer",
                                            "pretokenizers",
                                            {{"BertPreTokenizer", read_bert_split},
                                             {"ByteLevel", read_byte_level},
                                             {"Digits", read_digits},
                                             {"Metaspace", read_metaspace},
                                             {"Punctuation", read_punctuation},
                                             {"Split", read_split},
                                             {"WhitespaceSplit", read_split_at_blanks}}};

/* A stage is null, one step, or a Sequence of stages. */
// NOLINTNEXTLINE(misc-no-recursion): the JSON parser bounds the depth
static bp_status read_stage(const stage_format *format, const json_t *stage, step_list *list,
                            bp_error *error) {
    if (!stage || json_is_null(stage))
        return BP_OK;

    const char *type = json_text_at(stage, "type");
    if (strcmp(type, "Sequence") == 0) {
        const json_t *members = json_object_get(stage, format->sequence_key);
        for (size_t i = 0; i < json_array_size(members); i++)
            TRY(read_stage(format, json_array_get(members, i), list, error));
        return BP_OK;
    }

    for (const step_type *known = format->types; known->type; known++)
        if (strcmp(type, known->type) == 0)
            return known->read(stage, list, error);
    return FAIL(error, BP_UNSUPPORTED, "the %s '%s' isn't supported", format->name, type);
}

bp_status read_normalizer(const json_t *stage, step_list *list, bp_error *error) {
    return read_stage(&normalizers, stage, list, error);
}

bp_status read_pre_tokenizer(const json_t *stage, step_list *list, bp_error *error) {
    return read_stage(&pre_tokenizers, stage, list, error);
}
