/* Loads the tokenizer of a Hugging Face folder. */
#include "tokenizer.h"

static bool is_of_class(const json_t *settings, const char *start_of_name) {
    return starts_with(json_text_at(settings, "tokenizer_class"), start_of_name);
}

static unsigned read_added_flags(const json_t *description, const json_t *settings) {
    unsigned flags = 0;
    if (json_is_true(json_object_get(description, "lstrip")))
        flags |= TOKEN_STRIPS_LEFT;
    if (json_is_true(json_object_get(description, "rstrip")))
        flags |= TOKEN_STRIPS_RIGHT;
    if (json_is_true(json_object_get(description, "single_word")))
        flags |= TOKEN_SINGLE_WORD;

    /* Early Llama folders call </s> normalized, which would hide it unless a space came first.
     * Transformers' class for them finds it anywhere. */
    const json_t *normalized = json_object_get(description, "normalized");
    bool is_normalized = !json_is_false(normalized);
    if (json_is_true(json_object_get(description, "special")))
        is_normalized = json_is_true(normalized) && !is_of_class(settings, "LlamaTokenizer");
    if (is_normalized)
        flags |= TOKEN_NORMALIZED;
    return flags;
}

/* One more than the highest id. */
static bp_status count_listed_ids(json_t *listed, uint64_t *count, bp_error *error) {
    const char *spelling;
    const json_t *id;
    double highest = -1;
    json_object_foreach (listed, spelling, id) {
        if (!json_is_number(id) || json_number_value(id) < 0)
            return FAIL(error, BP_INVALID, "the token '%s' has no id, or a negative one", spelling);
        highest = MAX(highest, json_number_value(id));
    }

    *count = (uint64_t)MIN(highest + 1, 0x1p53);
    return BP_OK;
}

/* As in `tokenizers`, an added token has the id that its spelling has in the vocabulary, or else
 * the next free one. The id that the file gives it counts for nothing. */
static bp_status read_tokens(vocabulary *words, json_t *listed, const special_tokens *special,
                             bp_error *error) {
    uint64_t next_id;
    TRY(count_listed_ids(listed, &next_id, error));

    const char *key;
    size_t length;
    const json_t *entry;
    uint64_t count = next_id;
    json_object_keylen_foreach (special->added, key, length, entry) {
        if (!json_object_getn(listed, key, length))
            count++;
    }
    TRY(size_vocabulary(words, count, error));

    json_object_keylen_foreach (listed, key, length, entry) {
        TRY(set_token(words, (size_t)json_number_value(entry), (text_span){key, length},
                      TOKEN_NORMAL, TOKEN_MERGEABLE, error));
    }

    json_object_keylen_foreach (special->added, key, length, entry) {
        bool is_special = json_is_true(json_object_get(entry, "special"));
        unsigned flags = read_added_flags(entry, special->settings);
        const json_t *listed_id = json_object_getn(listed, key, length);
        size_t id;
        if (listed_id) {
            id = (size_t)json_number_value(listed_id);
            flags |= TOKEN_MERGEABLE;
        } else {
            id = next_id++;
        }
        TRY(set_token(words, id, (text_span){key, length}, is_special ? TOKEN_CONTROL : TOKEN_ADDED,
                      flags, error));
    }
    return index_spellings(words, error);
}

static bp_status read_merges(vocabulary *words, const json_t *merges, bp_error *error) {
    TRY(size_merges(words, json_array_size(merges), error));

    for (uint32_t rank = 0; rank < json_array_size(merges); rank++) {
        const json_t *merge = json_array_get(merges, rank);
        if (json_is_array(merge))
            add_merge(words, span_of_json(json_array_get(merge, 0)),
                      span_of_json(json_array_get(merge, 1)), rank);
        else
            add_merge_line(words, span_of_json(merge), rank);
    }
    return BP_OK;
}

/* Unigram lists a spelling and a score for each id. The caller releases the result, which gives the
 * ids by spelling as other files do. Null if memory ran out. */
static json_t *number_spellings(const json_t *scored) {
    json_t *listed = json_object();
    for (size_t id = 0; id < json_array_size(scored); id++) {
        text_span spelling = span_of_json(json_array_get(json_array_get(scored, id), 0));
        if (json_object_setn_new_nocheck(listed, spelling.bytes, spelling.length,
                                         json_integer((json_int_t)id)) != 0) {
            json_decref(listed);
            return NULL;
        }
    }
    return listed;
}

static bp_status read_scored_tokens(vocabulary *words, const json_t *scored,
                                    const special_tokens *special, bp_error *error) {
    json_t *listed = number_spellings(scored);
    if (!listed)
        return NO_MEMORY(error);
    bp_status status = read_tokens(words, listed, special, error);
    json_decref(listed);
    TRY(status);

    for (size_t id = 0; id < json_array_size(scored); id++)
        words->tokens[id].score =
            (float)json_number_value(json_array_get(json_array_get(scored, id), 1));
    return BP_OK;
}

static bp_status read_vocabulary(vocabulary *words, const json_t *model,
                                 const special_tokens *special, bp_error *error) {
    json_t *listed = json_object_get(model, "vocab");
    if (words->method == BY_UNIGRAMS && json_array_size(listed))
        return read_scored_tokens(words, listed, special, error);

    const json_t *merges = json_object_get(model, "merges");
    if (!json_object_size(listed) || (words->method == BY_MERGES && !json_is_array(merges)))
        return FAIL(error, BP_INVALID, "it has no vocabulary or no merges");

    TRY(read_tokens(words, listed, special, error));
    if (words->method != BY_MERGES)
        return BP_OK;
    return read_merges(words, merges, error);
}

static bp_status read_tokenizer_file(bp_tokenizer *tokenizer, const json_t *file,
                                     const special_tokens *special, bp_error *error) {
    const json_t *module = json_object_get(json_array_get(tokenizer->model->modules, 0), "config");
    bool lowercases = json_is_true(json_object_get(module, "do_lower_case"));
    tokenizer->rules = gather_rules(file, special->settings, lowercases);
    if (!tokenizer->rules)
        return NO_MEMORY(error);
    TRY(read_rules(tokenizer, error));

    TRY(read_vocabulary(&tokenizer->words, json_object_get(file, "model"), special, error));
    read_unknown_token(tokenizer);
    return read_post_processor(tokenizer, json_object_get(file, "post_processor"), error);
}

/* A model with several parts may keep the text model's settings apart. Null if it is unset. */
static const json_t *find_setting(const json_t *config, const char *key) {
    const json_t *setting = json_object_get(config, key);
    if (!setting || json_is_null(setting))
        setting = json_object_get(json_object_get(config, "text_config"), key);
    return json_is_null(setting) ? NULL : setting;
}

/* A setting is one id or a list of them. */
static int32_t id_in_setting(const vocabulary *words, const json_t *setting, size_t index) {
    const json_t *id = json_is_array(setting) ? json_array_get(setting, index) : setting;
    if (!json_is_number(id))
        return NO_TOKEN;
    return checked_token(words, json_number_value(id));
}

static int32_t choose_id(const bp_tokenizer *tokenizer, const char *name, const char *key,
                         const json_t *generation) {
    const vocabulary *words = &tokenizer->words;
    int32_t id = find_token(words, span_of_json(json_object_get(tokenizer->names, name)));
    if (id == NO_TOKEN)
        id = id_in_setting(words, find_setting(generation, key), 0);
    if (id == NO_TOKEN)
        id = id_in_setting(words, find_setting(tokenizer->model->config, key), 0);
    return id;
}

static void flag_ends(vocabulary *words, const json_t *setting, bool only_added) {
    for (size_t i = 0; i < MAX(json_array_size(setting), 1); i++) {
        int32_t id = id_in_setting(words, setting, i);
        if (id != NO_TOKEN && (!only_added || is_added(&words->tokens[id])))
            flag_token(words, id, TOKEN_ENDS);
    }
}

static bp_status read_bos_and_ends(bp_tokenizer *tokenizer, bp_error *error) {
    json_t *generation;
    TRY(read_optional_json(tokenizer->model->path, "generation_config.json", &generation, error));

    tokenizer->bos = choose_id(tokenizer, "bos_token", "bos_token_id", generation);
    if (tokenizer->leading.count)
        tokenizer->bos = tokenizer->leading.ids[0];

    vocabulary *words = &tokenizer->words;
    tokenizer->eos = choose_id(tokenizer, "eos_token", "eos_token_id", generation);
    flag_token(words, tokenizer->eos, TOKEN_ENDS);

    /* In a GGUF file, that is the only token that other readers can put after a text. */
    if (tokenizer->eos == NO_TOKEN && tokenizer->trailing.count == 1)
        tokenizer->eos = tokenizer->trailing.ids[0];

    /* Where generation_config.json overrides it, config.json's id may be left over from another
     * vocabulary, and must not make an ordinary token stop the text. */
    const json_t *overriding = find_setting(generation, "eos_token_id");
    flag_ends(words, overriding, false);
    flag_ends(words, find_setting(tokenizer->model->config, "eos_token_id"), overriding != NULL);

    json_decref(generation);
    return BP_OK;
}

/* Transformers' classes for single models have defaults for the names that a folder leaves out. Its
 * general class has none. */
static bp_status complete_names(bp_tokenizer *tokenizer, const json_t *settings, bp_error *error) {
    static const char *const names[] = {"bos_token", "eos_token", "unk_token"};
    const int32_t defaults[] = {tokenizer->bos, tokenizer->eos, tokenizer->words.unknown};
    bool has_defaults = !is_of_class(settings, "PreTrainedTokenizer") &&
                        !is_of_class(settings, "TokenizersBackend");
    for (size_t i = 0; has_defaults && i < COUNT_OF(names); i++)
        if (!json_object_get(tokenizer->names, names[i]))
            TRY(name_token(tokenizer, names[i], defaults[i], error));

    remove_null_names(tokenizer);
    return BP_OK;
}

static bp_status read_files(bp_tokenizer *tokenizer, const json_t *file, special_tokens *special,
                            bp_error *error) {
    const char *folder = tokenizer->model->path;
    TRY(read_special_tokens(folder, file, special, error));

    bp_status status = read_tokenizer_file(tokenizer, file, special, error);
    if (status != BP_OK) {
        prefix_error(error, "%s/tokenizer.json", folder);
        return status;
    }

    if (json_object_update(tokenizer->names, special->names) != 0)
        return NO_MEMORY(error);
    TRY(read_bos_and_ends(tokenizer, error));
    return complete_names(tokenizer, special->settings, error);
}

bp_status read_folder_tokenizer(bp_tokenizer *tokenizer, bp_error *error) {
    const bp_model *model = tokenizer->model;
    json_t *file;
    bp_status status = read_json(model->path, "tokenizer.json", &file, error);
    if (status == BP_NOT_FOUND) {
        TRY(refuse_non_model(model, error));
        return FAIL(error, status, "%s: the folder has no tokenizer.json; download it too",
                    model->path);
    }
    TRY(status);

    special_tokens special;
    status = read_files(tokenizer, file, &special, error);

    release_special_tokens(&special);
    json_decref(file);
    return status;
}
