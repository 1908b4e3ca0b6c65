/* Reads the parts of tokenizer.json that say how text is treated. */
#include "tokenizer.h"

json_t *gather_rules(const json_t *file, const json_t *settings) {
    json_t *model = json_object();
    const char *key;
    json_t *setting;
    json_object_foreach (json_object_get(file, "model"), key, setting) {
        bool is_table = strcmp(key, "vocab") == 0 || strcmp(key, "merges") == 0;
        if (!is_table && json_object_set(model, key, setting) != 0) {
            json_decref(model);
            return NULL;
        }
    }

    return json_pack("{so sO? sO? sb}", "model", model, "normalizer",
                     json_object_get(file, "normalizer"), "pre_tokenizer",
                     json_object_get(file, "pre_tokenizer"), "split_special_tokens",
                     json_is_true(json_object_get(settings, "split_special_tokens")));
}

static bp_status check_model(const json_t *model, bp_error *error) {
    /* Early files, such as GPT-2's, don't name the type. */
    const char *type = json_text_at(model, "type");
    if (*type && strcmp(type, "BPE") != 0)
        return FAIL(error, BP_UNSUPPORTED, "the tokenizer model '%s' isn't supported; BPE is",
                    type);

    static const char *const unsupported[] = {"continuing_subword_prefix", "end_of_word_suffix",
                                              "dropout"};
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const json_t *setting = json_object_get(model, unsupported[i]);
        if (json_string_length(setting) || json_number_value(setting) != 0)
            return FAIL(error, BP_UNSUPPORTED, "BPE with '%s' isn't supported", unsupported[i]);
    }
    return BP_OK;
}

bp_status read_rules(bp_tokenizer *tokenizer, bp_error *error) {
    const json_t *rules = tokenizer->rules;
    const json_t *model = json_object_get(rules, "model");
    TRY(check_model(model, error));
    TRY(read_normalizer(json_object_get(rules, "normalizer"), &tokenizer->normalizer, error));
    TRY(read_pre_tokenizer(json_object_get(rules, "pre_tokenizer"), &tokenizer->pre_tokenizer,
                           error));

    vocabulary *words = &tokenizer->words;
    words->is_byte_level = find_step(&tokenizer->pre_tokenizer, STEP_SPELL_BYTES) != NULL;
    words->takes_whole_pieces = json_is_true(json_object_get(model, "ignore_merges"));
    words->falls_back_to_bytes = json_is_true(json_object_get(model, "byte_fallback"));
    words->fuses_unknown = json_is_true(json_object_get(model, "fuse_unk"));
    tokenizer->splits_special = json_is_true(json_object_get(rules, "split_special_tokens"));
    return BP_OK;
}

void read_unknown_token(bp_tokenizer *tokenizer) {
    const json_t *model = json_object_get(tokenizer->rules, "model");
    text_span spelling = span_of_json(json_object_get(model, "unk_token"));
    tokenizer->words.unknown = find_token(&tokenizer->words, spelling);
}

static bp_status append_json_id(const bp_tokenizer *tokenizer, const json_t *number, id_list *list,
                                bp_error *error) {
    int32_t id = checked_token(&tokenizer->words, json_number_value(number));
    if (!json_is_number(number) || id == NO_TOKEN)
        return FAIL(error, BP_INVALID, "its post-processor adds a token that doesn't exist");

    return append_id(list, id, error);
}

static bp_status append_special(const bp_tokenizer *tokenizer, const json_t *processor,
                                const json_t *item, id_list *list, bp_error *error) {
    const char *name = json_text_at(json_object_get(item, "SpecialToken"), "id");
    const json_t *entry = json_object_get(json_object_get(processor, "special_tokens"), name);
    const json_t *ids = json_object_get(entry, "ids");
    if (!json_is_array(ids))
        return FAIL(error, BP_INVALID, "its post-processor has no ids for '%s'", name);

    for (size_t i = 0; i < json_array_size(ids); i++)
        TRY(append_json_id(tokenizer, json_array_get(ids, i), list, error));
    return BP_OK;
}

static bp_status read_template(bp_tokenizer *tokenizer, const json_t *processor, bp_error *error) {
    const json_t *items = json_object_get(processor, "single");
    size_t texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        id_list *list = texts ? &tokenizer->trailing : &tokenizer->leading;
        if (json_object_get(item, "Sequence"))
            texts++;
        else
            TRY(append_special(tokenizer, processor, item, list, error));
    }

    if (texts != 1)
        return FAIL(error, BP_UNSUPPORTED,
                    "the post-processor 'TemplateProcessing' isn't supported unless it holds the "
                    "text once");
    return BP_OK;
}

/* BERT's and RoBERTa's give each of their two tokens as a spelling and an id. */
static bp_status read_brackets(bp_tokenizer *tokenizer, const json_t *processor, bp_error *error) {
    const json_t *first = json_array_get(json_object_get(processor, "cls"), 1);
    const json_t *last = json_array_get(json_object_get(processor, "sep"), 1);
    TRY(append_json_id(tokenizer, first, &tokenizer->leading, error));
    return append_json_id(tokenizer, last, &tokenizer->trailing, error);
}

// NOLINTNEXTLINE(misc-no-recursion): the JSON parser bounds the depth
bp_status read_post_processor(bp_tokenizer *tokenizer, const json_t *stage, bp_error *error) {
    const char *type = json_text_at(stage, "type");
    if (!stage || json_is_null(stage) || strcmp(type, "ByteLevel") == 0)
        return BP_OK;

    if (strcmp(type, "Sequence") == 0) {
        const json_t *members = json_object_get(stage, "processors");
        for (size_t i = 0; i < json_array_size(members); i++)
            TRY(read_post_processor(tokenizer, json_array_get(members, i), error));
        return BP_OK;
    }

    if (tokenizer->leading.count || tokenizer->trailing.count)
        return FAIL(error, BP_UNSUPPORTED,
                    "the post-processor '%s' isn't supported after another that adds tokens", type);
    if (strcmp(type, "TemplateProcessing") == 0)
        return read_template(tokenizer, stage, error);
    if (strcmp(type, "BertProcessing") == 0 || strcmp(type, "RobertaProcessing") == 0)
        return read_brackets(tokenizer, stage, error);
    return FAIL(error, BP_UNSUPPORTED, "the post-processor '%s' isn't supported", type);
}
