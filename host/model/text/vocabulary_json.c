/* Loads tokenizer.json. A step that isn't known is refused, since skipping it would give wrong ids.
 */
#include "tokenizer.h"

static bool is_type(const json_t *step, const char *type) {
    return strcmp(json_text_at(step, "type"), type) == 0;
}

static bool flag_at(const json_t *object, const char *key, bool fallback) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

static double number_at(const json_t *object, const char *key) {
    return json_is_number(json_object_get(object, key))
               ? json_number_value(json_object_get(object, key))
               : -1;
}

static text_span span_of(const json_t *string) {
    return (text_span){json_is_string(string) ? json_string_value(string) : "",
                       json_string_length(string)};
}

typedef bp_status step_reader(bp_tokenizer *tokenizer, const json_t *step, bp_error *error);

/* A stage is null, one step, or a Sequence of them under `list`. */
// NOLINTNEXTLINE(misc-no-recursion): the JSON parser bounds the depth
static bp_status read_stage(bp_tokenizer *tokenizer, const json_t *stage, const char *list,
                            step_reader *read, bp_error *error) {
    if (!json_is_object(stage))
        return BP_OK;
    if (!is_type(stage, "Sequence"))
        return read(tokenizer, stage, error);
    const json_t *steps = json_object_get(stage, list);
    for (size_t i = 0; i < json_array_size(steps); i++)
        TRY(read_stage(tokenizer, json_array_get(steps, i), list, read, error));
    return BP_OK;
}

static bool looks_for_space(const json_t *step) {
    return strcmp(json_text_at(json_object_get(step, "pattern"), "String"), " ") == 0;
}

static bp_status add_step(bp_tokenizer *tokenizer, const char *pattern, bp_error *error) {
    char *marked = format_string("%s%s", tokenizer->byte_level ? ON_BYTES : "", pattern);
    bp_status status = marked ? add_pattern(tokenizer, marked, error) : NO_MEMORY(error);
    free(marked);
    return status;
}

static bp_status read_normalizer(bp_tokenizer *tokenizer, const json_t *step, bp_error *error) {
    if (is_type(step, "NFC"))
        tokenizer->composes = true;
    else if (is_type(step, "Prepend") &&
             strcmp(json_text_at(step, "prepend"), SENTENCEPIECE_SPACE) == 0)
        tokenizer->prefix = PREFIX_ALWAYS;
    else if (is_type(step, "Replace") && looks_for_space(step) &&
             strcmp(json_text_at(step, "content"), SENTENCEPIECE_SPACE) == 0)
        tokenizer->marks_spaces = true;
    else
        return FAIL(error, BP_UNSUPPORTED, "the normalizer '%s' isn't supported",
                    json_text_at(step, "type"));
    return BP_OK;
}

static bp_status read_pre_tokenizer(bp_tokenizer *tokenizer, const json_t *step, bp_error *error) {
    if (is_type(step, "ByteLevel")) {
        tokenizer->byte_level = true;
        if (flag_at(step, "add_prefix_space", false))
            tokenizer->prefix = PREFIX_UNLESS_SPACED;
        return flag_at(step, "use_regex", true) ? add_pattern(tokenizer, GPT2_PATTERN, error)
                                                : BP_OK;
    }
    if (is_type(step, "Digits"))
        return add_step(tokenizer, flag_at(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+",
                        error);
    const char *behavior = json_text_at(step, "behavior");
    bool isolates = strcmp(behavior, "Isolated") == 0;
    if (is_type(step, "Punctuation") && (isolates || strcmp(behavior, "Contiguous") == 0))
        return add_step(tokenizer, isolates ? PUNCTUATION : PUNCTUATION "+", error);
    if (is_type(step, "Split") && tokenizer->marks_spaces && looks_for_space(step) &&
        !flag_at(step, "invert", false))
        return BP_OK;
    if (is_type(step, "Metaspace") &&
        strcmp(json_text_at(step, "replacement"), SENTENCEPIECE_SPACE) == 0) {
        const char *scheme = json_text_at(step, "prepend_scheme");
        if (strcmp(scheme, "never") != 0 && flag_at(step, "add_prefix_space", true))
            tokenizer->prefix =
                strcmp(scheme, "first") == 0 ? PREFIX_FIRST_UNLESS_SPACED : PREFIX_UNLESS_SPACED;
        return flag_at(step, "split", true) ? add_pattern(tokenizer, " [^ ]*", error) : BP_OK;
    }
    const char *pattern = json_text_at(json_object_get(step, "pattern"), "Regex");
    /* Keeping only the matches is the same, for the patterns that match everything. */
    bool keeps_matches = strcmp(behavior, "Removed") == 0 && flag_at(step, "invert", false) &&
                         ends_with(pattern, "|\\s+");
    if (is_type(step, "Split") && *pattern && (isolates || keeps_matches))
        return add_step(tokenizer, pattern, error);
    return FAIL(error, BP_UNSUPPORTED, "the pre-tokenizer '%s' isn't supported in this form",
                json_text_at(step, "type"));
}

static bp_status read_post_processor(bp_tokenizer *tokenizer, const json_t *step, bp_error *error) {
    if (is_type(step, "ByteLevel"))
        return BP_OK;
    if (!is_type(step, "TemplateProcessing"))
        return FAIL(error, BP_UNSUPPORTED, "the post-processor '%s' isn't supported",
                    json_text_at(step, "type"));
    const char *first = json_text_at(
        json_object_get(json_array_get(json_object_get(step, "single"), 0), "SpecialToken"), "id");
    const json_t *id = json_array_get(
        json_object_get(json_object_get(json_object_get(step, "special_tokens"), first), "ids"), 0);
    tokenizer->adds_bos = json_is_number(id);
    if (tokenizer->adds_bos)
        tokenizer->bos = checked_token(tokenizer, json_number_value(id));
    return BP_OK;
}

static bp_status read_tokens(bp_tokenizer *tokenizer, json_t *vocabulary, const json_t *added,
                             bp_error *error) {
    const char *spelling;
    size_t length, i;
    const json_t *entry;
    double lowest = 0, highest = -1;
    json_object_foreach (vocabulary, spelling, entry) {
        lowest = MIN(lowest, json_is_number(entry) ? json_number_value(entry) : -1);
        highest = MAX(highest, json_number_value(entry));
    }
    json_array_foreach (added, i, entry) {
        lowest = MIN(lowest, number_at(entry, "id"));
        highest = MAX(highest, number_at(entry, "id"));
    }
    if (lowest < 0)
        return FAIL(error, BP_INVALID, "a token has no id, or a negative one");
    TRY(size_vocabulary(tokenizer, (uint64_t)MIN(highest + 1, 0x1p53), error));
    json_object_keylen_foreach (vocabulary, spelling, length, entry) {
        TRY(set_token(tokenizer, (size_t)json_number_value(entry), (text_span){spelling, length},
                      TOKEN_NORMAL, error));
    }
    json_array_foreach (added, i, entry) {
        size_t id = (size_t)number_at(entry, "id");
        TRY(set_token(tokenizer, id, span_of(json_object_get(entry, "content")),
                      flag_at(entry, "special", false) ? TOKEN_CONTROL : TOKEN_ADDED, error));
        tokenizer->tokens[id].strips_left = flag_at(entry, "lstrip", false);
        tokenizer->tokens[id].strips_right = flag_at(entry, "rstrip", false);
    }
    return BP_OK;
}

static bp_status read_tokenizer(bp_tokenizer *tokenizer, const json_t *root, const json_t *config,
                                bp_error *error) {
    const json_t *model = json_object_get(root, "model"),
                 *merges = json_object_get(model, "merges");
    json_t *vocabulary = json_object_get(model, "vocab");
    /* Early files, such as GPT-2's, don't name the type. */
    if ((*json_text_at(model, "type") && !is_type(model, "BPE")) ||
        *json_text_at(model, "continuing_subword_prefix") ||
        *json_text_at(model, "end_of_word_suffix"))
        return FAIL(error, BP_UNSUPPORTED,
                    "the tokenizer model '%s' isn't supported in this form; plain BPE is",
                    json_text_at(model, "type"));
    if (!json_is_array(merges) || !json_object_size(vocabulary))
        return FAIL(error, BP_INVALID, "it has no vocabulary or no merges");
    TRY(read_stage(tokenizer, json_object_get(root, "normalizer"), "normalizers", read_normalizer,
                   error));
    TRY(read_stage(tokenizer, json_object_get(root, "pre_tokenizer"), "pretokenizers",
                   read_pre_tokenizer, error));
    TRY(read_tokens(tokenizer, vocabulary, json_object_get(root, "added_tokens"), error));
    TRY(index_vocabulary(tokenizer, MAX(json_array_size(merges), 1), error));
    for (uint32_t rank = 0; rank < json_array_size(merges); rank++) {
        const json_t *merge = json_array_get(merges, rank);
        if (json_is_array(merge))
            add_merge(tokenizer, span_of(json_array_get(merge, 0)),
                      span_of(json_array_get(merge, 1)), rank);
        else
            add_merge_line(tokenizer, span_of(merge), rank);
    }
    tokenizer->whole_pieces_first = flag_at(model, "ignore_merges", false);
    tokenizer->unknown =
        checked_token(tokenizer, number_at(vocabulary, json_text_at(model, "unk_token")));
    tokenizer->bos = checked_token(tokenizer, number_at(config, "bos_token_id"));
    return read_stage(tokenizer, json_object_get(root, "post_processor"), "processors",
                      read_post_processor, error);
}

static void mark_ends(bp_tokenizer *tokenizer, const json_t *config) {
    const json_t *ends = json_object_get(config, "eos_token_id"),
                 *first = json_is_array(ends) ? json_array_get(ends, 0) : ends;
    if (tokenizer->eos < 0 && json_is_number(first))
        tokenizer->eos = checked_token(tokenizer, json_number_value(first));
    mark_end(tokenizer, number_at(config, "eos_token_id"));
    for (size_t i = 0; i < json_array_size(ends); i++)
        mark_end(tokenizer, json_number_value(json_array_get(ends, i)));
}

/* tokenizer_config.json names tokens by their spellings, and templates see just those. */
static void read_named_token(const bp_tokenizer *tokenizer, const json_t *settings, const char *key,
                             int32_t *id) {
    const json_t *named = json_object_get(settings, key);
    text_span spelling = span_of(json_is_object(named) ? json_object_get(named, "content") : named);
    for (size_t i = 0; i < tokenizer->added_start[256]; i++) {
        const token *entry = &tokenizer->tokens[tokenizer->added[i]];
        if (entry->length == spelling.length &&
            memcmp(tokenizer->text + entry->offset, spelling.bytes, spelling.length) == 0)
            *id = tokenizer->added[i];
    }
}

static bp_status read_named_tokens(bp_tokenizer *tokenizer, bp_error *error) {
    json_t *settings;
    bp_status status = read_json(tokenizer->model->path, "tokenizer_config.json", &settings, error);
    tokenizer->eos = tokenizer->padding = -1;
    if (!tokenizer->adds_bos)
        read_named_token(tokenizer, settings, "bos_token", &tokenizer->bos);
    read_named_token(tokenizer, settings, "eos_token", &tokenizer->eos);
    read_named_token(tokenizer, settings, "pad_token", &tokenizer->padding);
    mark_end(tokenizer, tokenizer->eos);
    json_decref(settings);
    return status == BP_NOT_FOUND ? BP_OK : status;
}

bp_status load_json_vocabulary(bp_tokenizer *tokenizer, const bp_model *model, bp_error *error) {
    json_t *root;
    bp_status status = read_json(model->path, "tokenizer.json", &root, error);
    if (status == BP_NOT_FOUND)
        return FAIL(error, status, "%s: the folder has no tokenizer.json; download it too",
                    model->path);
    TRY(status);
    status = read_tokenizer(tokenizer, root, model->config, error);
    json_decref(root);
    TRY(WITH_CONTEXT(status, error, "%s/tokenizer.json", model->path));
    TRY(read_named_tokens(tokenizer, error));
    mark_ends(tokenizer, model->config);
    status = read_json(model->path, "generation_config.json", &root, error);
    mark_ends(tokenizer, root);
    json_decref(root);
    return status == BP_NOT_FOUND ? BP_OK : status;
}
