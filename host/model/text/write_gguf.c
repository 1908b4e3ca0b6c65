/* Describes a folder's tokenizer as GGUF keys. The format's own keys serve other readers. Ours add
 * what those can't say, so that the file tokenizes here exactly as the folder does. */
#include "gguf_keys.h"
#include "tokenizer.h"

/* Setting and appending need no checks: `failed` says whether memory ran out. */
typedef struct {
    const bp_tokenizer *tokenizer;
    const vocabulary *words;
    size_t count; /* of tokens in the file */
    json_t *keys;
    bool failed;
} key_writer;

static void set_key(key_writer *out, const char *key, json_t *value) {
    if (json_object_set_new(out->keys, key, value) != 0)
        out->failed = true;
}

/* The keys own the result, which is null if memory ran out. */
static json_t *start_array(key_writer *out, const char *key) {
    set_key(out, key, json_array());
    return json_object_get(out->keys, key);
}

static void append(key_writer *out, json_t *array, json_t *item) {
    if (json_array_append_new(array, item) != 0)
        out->failed = true;
}

static void remove_if_empty(key_writer *out, const char *key) {
    if (!json_array_size(json_object_get(out->keys, key)))
        json_object_del(out->keys, key);
}

static json_t *json_of_span(text_span text) {
    return json_stringn_nocheck(text.bytes, text.length);
}

static bool is_in_file(const key_writer *out, int32_t id) {
    return id != NO_TOKEN && (size_t)id < out->count;
}

/* Other readers would print the marks in an added token, such as Gemma's runs of spaces. */
static bool passes_as_normal(const vocabulary *words, const token *entry) {
    return entry->kind == TOKEN_ADDED && entry->flags & TOKEN_MERGEABLE &&
           !spans_equal(text_of(words, entry->spelling), text_of(words, entry->bytes));
}

/* GGUF marks the word pieces that start a word, where WordPiece marks the others. */
static json_t *write_spelling(const vocabulary *words, text_span spelling, token_kind kind) {
    if (words->method != BY_WORD_PIECES || kind == TOKEN_CONTROL || kind == TOKEN_UNKNOWN)
        return json_of_span(spelling);

    const text_span prefix = words->continuation;
    if (spelling.length > prefix.length && memcmp(spelling.bytes, prefix.bytes, prefix.length) == 0)
        return json_stringn_nocheck(spelling.bytes + prefix.length,
                                    spelling.length - prefix.length);
    return json_sprintf(SPACE_MARK "%.*s", (int)spelling.length, spelling.bytes);
}

/* Gaps in the ids get a name too. */
static void write_tokens(key_writer *out) {
    const vocabulary *words = out->words;
    json_t *spellings = start_array(out, "tokenizer.ggml.tokens");
    json_t *kinds = start_array(out, "tokenizer.ggml.token_type");
    json_t *added = start_array(out, ADDED_KEY);
    for (int32_t id = 0; is_in_file(out, id); id++) {
        if ((size_t)id >= words->count || !words->tokens[id].spelling.length) {
            append(out, spellings, json_sprintf("[PAD%d]", id));
            append(out, kinds, json_integer(TOKEN_UNUSED));
            continue;
        }

        token_kind kind = words->tokens[id].kind;
        if (id == words->unknown && kind == TOKEN_CONTROL) {
            kind = TOKEN_UNKNOWN;
        } else if (passes_as_normal(words, &words->tokens[id])) {
            kind = TOKEN_NORMAL;
            append(out, added, json_integer(id));
        }
        append(out, spellings, write_spelling(words, spelling_of(words, id), kind));
        append(out, kinds, json_integer(kind));
    }
    remove_if_empty(out, ADDED_KEY);
}

static void write_merge_lines(key_writer *out, const merge_rule *rules, size_t count) {
    json_t *lines = start_array(out, "tokenizer.ggml.merges");
    for (const merge_rule *rule = rules; rule < rules + count; rule++) {
        text_span left = spelling_of(out->words, rule->left);
        text_span right = spelling_of(out->words, rule->right);
        append(out, lines,
               json_sprintf("%.*s %.*s", (int)left.length, left.bytes, (int)right.length,
                            right.bytes));
    }
}

/* SentencePiece has no list of merges: the sooner a merge makes a token, the higher that scores.
 * That order is only close to the list's, so a key of ours has the list too. */
static void write_scores(key_writer *out, const merge_rule *rules, size_t count) {
    const double never = -1e9;
    json_t *scores = start_array(out, "tokenizer.ggml.scores");
    for (size_t id = 0; id < out->count; id++)
        append(out, scores, json_real(never));

    json_t *ids = start_array(out, MERGES_KEY);
    for (const merge_rule *rule = rules; rule < rules + count; rule++) {
        json_t *score = json_array_get(scores, (size_t)rule->result);
        if (json_real_value(score) == never)
            json_real_set(score, -(double)rule->rank);

        append(out, ids, json_integer(rule->left));
        append(out, ids, json_integer(rule->right));
    }
}

static void write_unigram_scores(key_writer *out) {
    json_t *scores = start_array(out, "tokenizer.ggml.scores");
    for (size_t id = 0; id < out->count; id++)
        append(out, scores, json_real(id < out->words->count ? out->words->tokens[id].score : 0));
}

static bp_status write_merges(key_writer *out, bp_error *error) {
    if (out->words->method == BY_UNIGRAMS)
        write_unigram_scores(out);
    if (out->words->method != BY_MERGES)
        return BP_OK;

    merge_rule *rules;
    size_t count;
    TRY(list_merges(out->words, &rules, &count, error));

    if (out->words->is_byte_level)
        write_merge_lines(out, rules, count);
    else
        write_scores(out, rules, count);

    free(rules);
    return BP_OK;
}

static void write_flags(key_writer *out) {
    for (size_t k = 0; k < COUNT_OF(flag_keys); k++) {
        json_t *ids = start_array(out, flag_keys[k].key);
        for (size_t id = 0; id < MIN(out->count, out->words->count); id++) {
            const token *entry = &out->words->tokens[id];
            bool is_implied = flag_keys[k].flag == TOKEN_MERGEABLE && entry->kind == TOKEN_NORMAL;
            if (entry->flags & flag_keys[k].flag && !is_implied)
                append(out, ids, json_integer((json_int_t)id));
        }

        /* The list of ends is always there, since it shows readers who wrote the file. */
        if (flag_keys[k].flag != TOKEN_ENDS)
            remove_if_empty(out, flag_keys[k].key);
    }
}

static void write_added_ids(key_writer *out, const char *flag_key, const char *list_key,
                            const id_list *list, int32_t single) {
    set_key(out, flag_key, json_boolean(list->count));
    if (list->count == 0 || (list->count == 1 && list->ids[0] == single))
        return;

    json_t *ids = start_array(out, list_key);
    for (size_t i = 0; i < list->count; i++)
        append(out, ids, json_integer(list->ids[i]));
}

static void write_pair(key_writer *out) {
    const text_frame *pair = &out->tokenizer->pair;
    const id_list *const lists[] = {&pair->before, &pair->between, &pair->after};
    const int texts[] = {FIRST_TEXT, pair->has_second_type ? SECOND_TEXT_OF_TYPE_1 : SECOND_TEXT};

    json_t *ids = start_array(out, PAIR_KEY);
    for (size_t part = 0; part < COUNT_OF(lists) && !out->tokenizer->has_odd_pairs; part++) {
        for (size_t i = 0; i < lists[part]->count; i++)
            append(out, ids, json_integer(lists[part]->ids[i]));
        if (part < COUNT_OF(texts))
            append(out, ids, json_integer(texts[part]));
    }
}

static int32_t id_for_name(const key_writer *out, const char *name) {
    const bp_tokenizer *tokenizer = out->tokenizer;
    if (strcmp(name, "bos_token") == 0)
        return tokenizer->bos;
    if (strcmp(name, "eos_token") == 0)
        return tokenizer->eos;
    if (strcmp(name, "unk_token") == 0 && out->words->unknown != NO_TOKEN)
        return out->words->unknown;
    return find_token(out->words, span_of_json(json_object_get(tokenizer->names, name)));
}

/* Our key holds only what the ids would get wrong, so that editing an id still has its effect. */
static void write_names(key_writer *out) {
    json_t *names = out->tokenizer->names;
    json_t *corrections = json_object();
    out->failed |= json_object_update(corrections, names) != 0;

    for (size_t i = 0; i < COUNT_OF(name_keys); i++) {
        const char *name = name_keys[i].name;
        const json_t *spelling = json_object_get(names, name);
        int32_t id = id_for_name(out, name);
        if (is_in_file(out, id))
            set_key(out, name_keys[i].key, json_integer(id));

        if (!spelling)
            out->failed |= json_object_set_new(corrections, name, json_null()) != 0;
        else if (is_in_file(out, id) && id == find_token(out->words, span_of_json(spelling)))
            json_object_del(corrections, name);
    }

    set_key(out, NAMES_KEY, json_as_string(corrections));
    json_decref(corrections);
}

static bool is_space_or_mark(const char *text) {
    return strcmp(text, " ") == 0 || strcmp(text, SPACE_MARK) == 0;
}

/* Whether other readers, which know only marks for spaces and NFC, come close to this step. */
static bool is_usual_step(const step *candidate) {
    switch (candidate->kind) {
    case STEP_PREFIX: return is_space_or_mark(candidate->text);
    case STEP_REPLACE:
        return is_space_or_mark(candidate->pattern) && is_space_or_mark(candidate->text);
    case STEP_NORMALIZE: return candidate->composes && !candidate->is_compatible;
    case STEP_SPLIT: return is_space_or_mark(candidate->pattern);
    default: return false;
    }
}

static bool has_only_usual_steps(const step_list *list, size_t first) {
    for (size_t i = first; i < list->count; i++)
        if (!is_usual_step(&list->steps[i]))
            return false;
    return true;
}

static bool find_steps_name(const bp_tokenizer *tokenizer, text_span *name) {
    *name = span_of_string("default");

    /* Other readers skip sentence-transformers' lowercasing, as they do its other settings. */
    bool lowercases = json_is_true(json_object_get(tokenizer->rules, "lowercases"));
    if (!has_only_usual_steps(&tokenizer->normalizer, lowercases))
        return false;
    if (!tokenizer->words.is_byte_level)
        return has_only_usual_steps(&tokenizer->pre_tokenizer, 0);

    return name_steps(&tokenizer->normalizer, &tokenizer->pre_tokenizer,
                      tokenizer->words.takes_whole_pieces, name);
}

static void write_word_piece_steps(key_writer *out) {
    const step_list *normalizer = &out->tokenizer->normalizer;
    set_key(out, "tokenizer.ggml.model", json_string("bert"));
    set_key(out, LOWERCASE_KEY, json_boolean(find_step(normalizer, STEP_LOWERCASE)));
    set_key(out, STRIP_ACCENTS_KEY, json_boolean(find_step(normalizer, STEP_NORMALIZE)));
}

static void write_unigram_steps(key_writer *out) {
    set_key(out, "tokenizer.ggml.model", json_string("t5"));
    set_key(out, "tokenizer.ggml.add_space_prefix", json_boolean(adds_prefix(out->tokenizer)));
    set_key(out, "tokenizer.ggml.remove_extra_whitespaces", json_true());

    const step *mapping = find_step(&out->tokenizer->normalizer, STEP_MAP);
    json_t *bytes = mapping ? start_array(out, CHARACTER_MAP_KEY) : NULL;
    for (size_t i = 0; mapping && i < mapping->map_bytes; i++)
        append(out, bytes, json_integer(mapping->map[i]));
}

static bp_status write_bpe_steps(key_writer *out, bp_error *error) {
    const bp_tokenizer *tokenizer = out->tokenizer;
    text_span name;
    if (!find_steps_name(tokenizer, &name))
        return FAIL(error, BP_UNSUPPORTED,
                    "%s: GGUF has no name for the steps of its tokenizer.json, so the file would "
                    "tokenize wrongly; run the folder itself",
                    tokenizer->model->path);

    set_key(out, "tokenizer.ggml.model", json_string(out->words->is_byte_level ? "gpt2" : "llama"));
    set_key(out, "tokenizer.ggml.pre", json_of_span(name));
    set_key(out, "tokenizer.ggml.add_space_prefix", json_boolean(adds_prefix(tokenizer)));
    if (find_step(&tokenizer->normalizer, STEP_NORMALIZE))
        set_key(out, "tokenizer.ggml.normalizer.nfc", json_true());
    return BP_OK;
}

static bp_status write_steps(key_writer *out, bp_error *error) {
    switch (out->words->method) {
    case BY_MERGES: TRY(write_bpe_steps(out, error)); break;
    case BY_WORD_PIECES: write_word_piece_steps(out); break;
    case BY_UNIGRAMS: write_unigram_steps(out); break;
    }

    set_key(out, RULES_KEY, json_as_string(out->tokenizer->rules));
    return BP_OK;
}

static bp_status write_templates(key_writer *out, bp_error *error) {
    json_t *templates;
    TRY(read_chat_templates(out->tokenizer->model, &templates, error));

    json_t *other_names = start_array(out, TEMPLATE_KEY "s");
    const char *name;
    json_t *source;
    json_object_foreach (templates, name, source) {
        char key[LONGEST_NAME] = TEMPLATE_KEY;
        if (strcmp(name, "default") != 0) {
            format_into(key, sizeof key, TEMPLATE_KEY ".%s", name);
            append(out, other_names, json_string(name));
        }
        set_key(out, key, json_incref(source));
    }
    remove_if_empty(out, TEMPLATE_KEY "s");

    json_decref(templates);
    return BP_OK;
}

static bp_status write_keys(key_writer *out, bp_error *error) {
    const bp_tokenizer *tokenizer = out->tokenizer;
    TRY(write_steps(out, error));
    write_tokens(out);
    TRY(write_merges(out, error));
    write_flags(out);
    write_names(out);

    write_added_ids(out, "tokenizer.ggml.add_bos_token", LEADING_KEY, &tokenizer->leading,
                    tokenizer->bos);
    write_added_ids(out, "tokenizer.ggml.add_eos_token", TRAILING_KEY, &tokenizer->trailing,
                    tokenizer->eos);
    write_pair(out);
    TRY(write_templates(out, error));

    if (out->failed)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status describe_tokenizer(const bp_model *model, size_t vocabulary_size, json_t **keys,
                             bp_error *error) {
    bp_tokenizer *tokenizer;
    *keys = NULL;
    TRY(bp_tokenizer_create(model, &tokenizer, error));

    key_writer out = {.tokenizer = tokenizer,
                      .words = &tokenizer->words,
                      .count = vocabulary_size ? vocabulary_size : tokenizer->words.count,
                      .keys = json_object()};
    bp_status status = write_keys(&out, error);

    bp_tokenizer_destroy(tokenizer);
    if (status == BP_OK)
        *keys = out.keys;
    else
        json_decref(out.keys);
    return status;
}
