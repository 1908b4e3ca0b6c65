/* Making a tokenizer, and asking it about tokens. */
#include "tokenizer.h"

bp_status name_token(bp_tokenizer *tokenizer, const char *name, int32_t id, bp_error *error) {
    if (id == NO_TOKEN)
        return BP_OK;

    text_span spelling = spelling_of(&tokenizer->words, id);
    json_t *string = json_stringn_nocheck(spelling.bytes, spelling.length);
    if (json_object_set_new(tokenizer->names, name, string) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

void remove_null_names(bp_tokenizer *tokenizer) {
    void *next = json_object_iter(tokenizer->names);
    while (next) {
        void *current = next;
        next = json_object_iter_next(tokenizer->names, current);
        if (!json_is_string(json_object_iter_value(current)))
            json_object_del(tokenizer->names, json_object_iter_key(current));
    }
}

static bool has_prefix(const step_list *list) {
    const step *prefix = find_step(list, STEP_PREFIX);
    return prefix && prefix->prefix_rule != PREFIX_NEVER;
}

bool adds_prefix(const bp_tokenizer *tokenizer) {
    return has_prefix(&tokenizer->normalizer) || has_prefix(&tokenizer->pre_tokenizer);
}

static bp_status load(bp_tokenizer *tokenizer, const char *pre_tokenizer, bp_error *error) {
    const bp_model *model = tokenizer->model;
    if (model->config && pre_tokenizer)
        return FAIL(error, BP_INVALID,
                    "%s: a pre-tokenizer can be chosen only for a GGUF file; a folder's "
                    "tokenizer.json has its own",
                    model->path);

    tokenizer->names = json_object();
    if (!tokenizer->names)
        return NO_MEMORY(error);

    if (model->config)
        TRY(read_folder_tokenizer(tokenizer, error));
    else
        TRY(read_gguf_tokenizer(tokenizer, pre_tokenizer, error));

    note_lowest_score(&tokenizer->words);
    flag_markers(&tokenizer->words);
    return index_added_tokens(&tokenizer->words, &tokenizer->normalizer, error);
}

bp_status bp_tokenizer_create_with(const bp_model *model, const bp_tokenizer_options *given,
                                   bp_tokenizer **result, bp_error *error) {
    bp_tokenizer_options options;
    *result = NULL;
    TRY(copy_sized(&options, sizeof options, given, error));

    bp_tokenizer *tokenizer = NEW_ARRAY(bp_tokenizer, 1);
    if (!tokenizer)
        return NO_MEMORY(error);

    tokenizer->model = model;
    bp_status status = load(tokenizer, options.pre_tokenizer, error);
    if (status != BP_OK) {
        bp_tokenizer_destroy(tokenizer);
        return status;
    }

    *result = tokenizer;
    return BP_OK;
}

bp_status bp_tokenizer_create(const bp_model *model, bp_tokenizer **result, bp_error *error) {
    return bp_tokenizer_create_with(model, NULL, result, error);
}

void bp_tokenizer_destroy(bp_tokenizer *tokenizer) {
    if (!tokenizer)
        return;

    free_vocabulary(&tokenizer->words);
    free_steps(&tokenizer->normalizer);
    free_steps(&tokenizer->pre_tokenizer);
    free(tokenizer->leading.ids);
    free(tokenizer->trailing.ids);
    free(tokenizer->pair.before.ids);
    free(tokenizer->pair.between.ids);
    free(tokenizer->pair.after.ids);
    json_decref(tokenizer->rules);
    json_decref(tokenizer->names);
    free(tokenizer);
}

const char *bp_tokenizer_warning(const bp_tokenizer *tokenizer) {
    return tokenizer->warning[0] ? tokenizer->warning : NULL;
}

const char *bp_token_bytes(const bp_tokenizer *tokenizer, int32_t id, size_t *length) {
    const vocabulary *words = &tokenizer->words;
    text_span bytes = {0};
    if (checked_token(words, id) != NO_TOKEN)
        bytes = text_of(words, words->tokens[id].bytes);

    *length = bytes.length;
    return bytes.bytes;
}

int bp_token_is_end(const bp_tokenizer *tokenizer, int32_t id) {
    const vocabulary *words = &tokenizer->words;
    return checked_token(words, id) != NO_TOKEN && words->tokens[id].flags & TOKEN_ENDS;
}

token_traits traits_of_token(const bp_tokenizer *tokenizer, int32_t id) {
    const vocabulary *words = &tokenizer->words;
    if (checked_token(words, id) == NO_TOKEN)
        return (token_traits){.spelling = {"", 0}};

    const token *entry = &words->tokens[id];
    bool is_text =
        entry->kind == TOKEN_NORMAL || entry->kind == TOKEN_ADDED || entry->kind == TOKEN_BYTE;
    return (token_traits){.spelling = spelling_of(words, id),
                          .is_control = entry->flags & TOKEN_STEERS,
                          .is_special = !is_text || entry->flags & TOKEN_ENDS,
                          .is_shown = !(entry->flags & TOKEN_ENDS) &&
                                      (is_text || entry->flags & TOKEN_MARKS_REPLY)};
}

int32_t control_token_at(const bp_tokenizer *tokenizer, text_span text) {
    const vocabulary *words = &tokenizer->words;
    for (size_t length = MIN(text.length, LONGEST_MARKER); length > 1; length--) {
        int32_t id = find_token(words, (text_span){text.bytes, length});
        if (id != NO_TOKEN && words->tokens[id].flags & TOKEN_STEERS)
            return id;
    }
    return NO_TOKEN;
}

bool starts_with_end_spelling(text_span text) {
    for (const char *const *spelling = end_spellings; *spelling; spelling++)
        if (span_starts_with(text, *spelling))
            return true;
    return false;
}

int32_t bp_token_bos(const bp_tokenizer *tokenizer) {
    return tokenizer->bos;
}

const json_t *named_tokens(const bp_tokenizer *tokenizer) {
    return tokenizer->names;
}

const bp_model *model_of_tokenizer(const bp_tokenizer *tokenizer) {
    return tokenizer->model;
}
