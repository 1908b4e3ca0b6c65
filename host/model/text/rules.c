/* Reads the parts of tokenizer.json that say how text is treated. */
#include "tokenizer.h"

#define USUAL_LONGEST_WORD 100

/* Early files, such as GPT-2's and BERT's, don't name the type. */
static const char *infer_model_type(const json_t *model) {
    if (json_is_array(json_object_get(model, "vocab")))
        return "Unigram";
    if (!json_object_get(model, "merges") && json_object_get(model, "max_input_chars_per_word"))
        return "WordPiece";
    return "BPE";
}

/* Null if memory ran out. */
static json_t *gather_model(json_t *whole) {
    json_t *model = json_pack("{ss}", "type", infer_model_type(whole));
    const char *key;
    json_t *setting;
    json_object_foreach (whole, key, setting) {
        bool is_table = strcmp(key, "vocab") == 0 || strcmp(key, "merges") == 0;
        if (!is_table && json_object_set(model, key, setting) != 0) {
            json_decref(model);
            return NULL;
        }
    }
    return model;
}

/* Transformers' classes for BERT and its kin prefer their own settings to the normalizer's. */
static bool override_bert_normalizer(json_t *normalizer, const json_t *settings) {
    static const char *const keys[][2] = {{"do_lower_case", "lowercase"},
                                          {"strip_accents", "strip_accents"},
                                          {"tokenize_chinese_chars", "handle_chinese_chars"}};
    if (strcmp(json_text_at(normalizer, "type"), "BertNormalizer") != 0 ||
        !strstr(json_text_at(settings, "tokenizer_class"), "BertTokenizer"))
        return true;

    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = json_object_get(settings, keys[i][0]);
        if (value && json_object_set(normalizer, keys[i][1], value) != 0)
            return false;
    }
    return true;
}

json_t *gather_rules(const json_t *file, const json_t *settings, bool lowercases) {
    json_t *normalizer = json_object_get(file, "normalizer");
    if (!override_bert_normalizer(normalizer, settings))
        return NULL;

    bool cuts_left = strcmp(json_text_at(settings, "truncation_side"), "left") == 0;
    return json_pack(
        "{so sO? sO? sb so* so*}", "model", gather_model(json_object_get(file, "model")),
        "normalizer", normalizer, "pre_tokenizer", json_object_get(file, "pre_tokenizer"),
        "split_special_tokens", json_is_true(json_object_get(settings, "split_special_tokens")),
        "lowercases", lowercases ? json_true() : NULL, "cuts_left", cuts_left ? json_true() : NULL);
}

static bp_status read_bpe(const json_t *model, vocabulary *words, bp_error *error) {
    static const char *const unsupported[] = {"continuing_subword_prefix", "end_of_word_suffix",
                                              "dropout"};
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const json_t *setting = json_object_get(model, unsupported[i]);
        if (json_string_length(setting) || json_number_value(setting) != 0)
            return FAIL(error, BP_UNSUPPORTED, "BPE with '%s' isn't supported", unsupported[i]);
    }

    words->takes_whole_pieces = json_is_true(json_object_get(model, "ignore_merges"));
    words->fuses_unknown = json_is_true(json_object_get(model, "fuse_unk"));
    return BP_OK;
}

void read_word_piece_rules(const json_t *model, vocabulary *words) {
    const json_t *prefix = json_object_get(model, "continuing_subword_prefix");
    double longest = json_number_value(json_object_get(model, "max_input_chars_per_word"));

    words->method = BY_WORD_PIECES;
    words->continuation = prefix ? span_of_json(prefix) : span_of_string("##");
    words->longest_word = longest >= 1 ? (size_t)MIN(longest, INT32_MAX) : USUAL_LONGEST_WORD;
}

static bp_status read_model(const json_t *model, vocabulary *words, bp_error *error) {
    const char *type = json_text_at(model, "type");
    words->falls_back_to_bytes = json_is_true(json_object_get(model, "byte_fallback"));
    if (!*type || strcmp(type, "BPE") == 0)
        return read_bpe(model, words, error);

    if (strcmp(type, "WordPiece") == 0)
        read_word_piece_rules(model, words);
    else if (strcmp(type, "Unigram") == 0)
        words->method = BY_UNIGRAMS;
    else
        return FAIL(error, BP_UNSUPPORTED,
                    "the tokenizer model '%s' isn't supported; BPE, WordPiece and Unigram are",
                    type);
    return BP_OK;
}

bp_status read_rules(bp_tokenizer *tokenizer, bp_error *error) {
    const json_t *rules = tokenizer->rules;
    vocabulary *words = &tokenizer->words;
    TRY(read_model(json_object_get(rules, "model"), words, error));

    if (json_is_true(json_object_get(rules, "lowercases")))
        TRY(add_step(&tokenizer->normalizer, (step){.kind = STEP_LOWERCASE}, error));
    TRY(read_normalizer(json_object_get(rules, "normalizer"), &tokenizer->normalizer, error));
    TRY(read_pre_tokenizer(json_object_get(rules, "pre_tokenizer"), &tokenizer->pre_tokenizer,
                           error));

    words->is_byte_level = find_step(&tokenizer->pre_tokenizer, STEP_SPELL_BYTES) != NULL;
    tokenizer->splits_special = json_is_true(json_object_get(rules, "split_special_tokens"));
    tokenizer->cuts_left = json_is_true(json_object_get(rules, "cuts_left"));
    return BP_OK;
}

void read_unknown_token(bp_tokenizer *tokenizer) {
    vocabulary *words = &tokenizer->words;
    const json_t *model = json_object_get(tokenizer->rules, "model");
    const json_t *id = json_object_get(model, "unk_id");
    if (json_is_number(id))
        words->unknown = checked_token(words, json_number_value(id));
    else
        words->unknown = find_token(words, span_of_json(json_object_get(model, "unk_token")));
}
