/* Reads which tokens go around a text, and around a pair of texts. */
#include "tokenizer.h"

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

static bp_status read_single(bp_tokenizer *tokenizer, const json_t *processor, bp_error *error) {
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

/* Few models take pairs, so a template for them that doesn't fit is refused only when it is used.
 */
static bp_status read_pair(bp_tokenizer *tokenizer, const json_t *processor, bp_error *error) {
    text_frame *pair = &tokenizer->pair;
    id_list *const lists[] = {&pair->before, &pair->between, &pair->after};
    const json_t *items = json_object_get(processor, "pair");
    size_t texts = 0;
    bool is_odd = false;

    for (size_t i = 0; i < json_array_size(items) && !is_odd; i++) {
        const json_t *item = json_array_get(items, i);
        const json_t *text = json_object_get(item, "Sequence");
        const json_t *fields = text ? text : json_object_get(item, "SpecialToken");
        double type = json_number_value(json_object_get(fields, "type_id"));
        if (text) {
            is_odd = texts == 2 || strcmp(json_text_at(text, "id"), texts ? "B" : "A") != 0;
            pair->has_second_type = texts++ && type == 1;
        } else {
            bp_status status = append_special(tokenizer, processor, item, lists[texts], NULL);
            if (status == BP_OUT_OF_MEMORY)
                return NO_MEMORY(error);
            is_odd = status != BP_OK;
        }

        /* Only BERT has embeddings for types, and they change where its second text starts. */
        is_odd |= tokenizer->words.method == BY_WORD_PIECES && type != pair->has_second_type;
    }

    tokenizer->has_odd_pairs = is_odd || texts != 2;
    return BP_OK;
}

bp_status imply_pair(bp_tokenizer *tokenizer, bool is_robertas, bp_error *error) {
    text_frame *pair = &tokenizer->pair;
    TRY(append_all(&pair->before, &tokenizer->leading, error));
    TRY(append_all(&pair->between, &tokenizer->trailing, error));
    if (is_robertas)
        TRY(append_all(&pair->between, &tokenizer->trailing, error));

    pair->has_second_type = !is_robertas;
    return append_all(&pair->after, &tokenizer->trailing, error);
}

/* BERT's and RoBERTa's give each of their two tokens as a spelling and an id. */
static bp_status read_brackets(bp_tokenizer *tokenizer, const json_t *processor, bool is_robertas,
                               bp_error *error) {
    const json_t *first = json_array_get(json_object_get(processor, "cls"), 1);
    const json_t *last = json_array_get(json_object_get(processor, "sep"), 1);
    TRY(append_json_id(tokenizer, first, &tokenizer->leading, error));
    TRY(append_json_id(tokenizer, last, &tokenizer->trailing, error));
    return imply_pair(tokenizer, is_robertas, error);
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
    if (strcmp(type, "TemplateProcessing") == 0) {
        TRY(read_single(tokenizer, stage, error));
        return read_pair(tokenizer, stage, error);
    }

    bool is_robertas = strcmp(type, "RobertaProcessing") == 0;
    if (is_robertas || strcmp(type, "BertProcessing") == 0)
        return read_brackets(tokenizer, stage, is_robertas, error);
    return FAIL(error, BP_UNSUPPORTED, "the post-processor '%s' isn't supported", type);
}
