/* Gathers a folder's added and named tokens, with the precedence that Transformers gives its files.
 *
 * tokenizer.json's added tokens come first. If tokenizer_config.json has "added_tokens_decoder",
 * that adds to them and overrides their flags. If not, the folder is of an older layout, where
 * special_tokens_map.json overrides the names and added_tokens.json adds tokens. Last, any named or
 * extra token that is still missing is added as a special one. */
#include "tokenizer.h"

static const char *const standard_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

void release_special_tokens(special_tokens *tokens) {
    json_decref(tokens->settings);
    json_decref(tokens->added);
    json_decref(tokens->names);
}

/* Files give a token as its spelling, or as an object with that and its flags. */
static json_t *content_of(json_t *given) {
    json_t *content = json_is_object(given) ? json_object_get(given, "content") : given;
    return json_string_length(content) ? content : NULL;
}

static bool is_added_already(const special_tokens *tokens, text_span spelling) {
    return json_object_getn(tokens->added, spelling.bytes, spelling.length) != NULL;
}

/* Takes over `flags`. A token that was added before keeps its place. */
static bp_status add(special_tokens *tokens, text_span spelling, json_t *flags, bp_error *error) {
    if (json_object_setn_new(tokens->added, spelling.bytes, spelling.length, flags) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status add_described(special_tokens *tokens, json_t *description, bp_error *error) {
    if (!json_is_object(description) || !content_of(description))
        return BP_OK;
    return add(tokens, span_of_json(content_of(description)), json_incref(description), error);
}

static bp_status add_as_special(special_tokens *tokens, json_t *given, bp_error *error) {
    text_span spelling = span_of_json(content_of(given));
    if (!spelling.length || is_added_already(tokens, spelling))
        return BP_OK;

    json_t *flags = json_object();
    if ((json_is_object(given) && json_object_update(flags, given) != 0) ||
        json_object_set_new(flags, "special", json_true()) != 0) {
        json_decref(flags);
        return NO_MEMORY(error);
    }
    return add(tokens, spelling, flags, error);
}

/* The list of special tokens that have no name. */
static json_t *extra_tokens(const json_t *settings) {
    json_t *extra = json_object_get(settings, "extra_special_tokens");
    return json_array_size(extra) ? extra : json_object_get(settings, "additional_special_tokens");
}

static bool spells(json_t *given, text_span spelling) {
    return spans_equal(span_of_json(content_of(given)), spelling);
}

static bool is_called_special(const json_t *settings, text_span spelling) {
    for (size_t i = 0; i < COUNT_OF(standard_names); i++)
        if (spells(json_object_get(settings, standard_names[i]), spelling))
            return true;

    const json_t *extra = extra_tokens(settings);
    for (size_t i = 0; i < json_array_size(extra); i++)
        if (spells(json_array_get(extra, i), spelling))
            return true;
    return false;
}

typedef struct {
    double id;
    text_span key;
    json_t *value;
} numbered_entry;

static int compare_ids(const void *first, const void *second) {
    const numbered_entry *a = first;
    const numbered_entry *b = second;
    return (a->id > b->id) - (a->id < b->id);
}

/* An entry maps an id to a description, or in added_tokens.json a spelling to an id. */
static bp_status add_numbered_entry(special_tokens *tokens, numbered_entry entry, bp_error *error) {
    if (!json_is_number(entry.value))
        return add_described(tokens, entry.value, error);
    if (!entry.key.length || is_added_already(tokens, entry.key))
        return BP_OK;

    json_t *flags = json_pack("{sb}", "special", is_called_special(tokens->settings, entry.key));
    return add(tokens, entry.key, flags, error);
}

static bp_status add_in_order_of_ids(special_tokens *tokens, json_t *table, bp_error *error) {
    numbered_entry *entries = NEW_ARRAY(numbered_entry, json_object_size(table));
    if (!entries)
        return NO_MEMORY(error);

    size_t count = 0;
    const char *key;
    size_t length;
    json_t *value;
    json_object_keylen_foreach (table, key, length, value) {
        double id =
            json_is_number(value) ? json_number_value(value) : (double)strtol(key, NULL, 10);
        entries[count++] = (numbered_entry){id, {key, length}, value};
    }
    qsort(entries, count, sizeof *entries, compare_ids);

    bp_status status = BP_OK;
    for (size_t i = 0; i < count && status == BP_OK; i++)
        status = add_numbered_entry(tokens, entries[i], error);

    free(entries);
    return status;
}

static bool is_standard_name(const char *name) {
    for (size_t i = 0; i < COUNT_OF(standard_names); i++)
        if (strcmp(name, standard_names[i]) == 0)
            return true;
    return false;
}

/* The map overrides the settings' standard names, but not their own names or extra tokens. */
static bp_status apply_tokens_map(json_t *settings, json_t *map, bp_error *error) {
    const char *name;
    json_t *given;
    json_object_foreach (settings, name, given) {
        if (ends_with(name, "_token") && !is_standard_name(name) && json_is_string(given))
            json_object_del(map, name);
    }

    json_t *extra = extra_tokens(settings);
    if (json_is_array(extra)) {
        json_t *more = json_object_get(map, "extra_special_tokens");
        if (json_is_array(more) && json_array_extend(extra, more) != 0)
            return NO_MEMORY(error);
        if (json_is_array(more))
            json_object_del(map, "extra_special_tokens");
        json_object_del(map, "additional_special_tokens");
    }

    if (json_object_update(settings, map) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

static bp_status read_older_layout(const char *folder, special_tokens *tokens, bp_error *error) {
    json_t *file;
    TRY(read_optional_json(folder, "special_tokens_map.json", &file, error));
    bp_status status = apply_tokens_map(tokens->settings, file, error);
    json_decref(file);
    TRY(status);

    TRY(read_optional_json(folder, "added_tokens.json", &file, error));
    status = add_in_order_of_ids(tokens, file, error);
    json_decref(file);
    return status;
}

static bp_status add_name(special_tokens *tokens, const char *name, json_t *given,
                          bp_error *error) {
    json_t *content = json_is_null(given) ? given : content_of(given);
    if (!content)
        return BP_OK;

    if (json_object_set(tokens->names, name, content) != 0)
        return NO_MEMORY(error);
    return add_as_special(tokens, given, error);
}

static bp_status add_named_and_extra(special_tokens *tokens, bp_error *error) {
    json_t *settings = tokens->settings;
    for (size_t i = 0; i < COUNT_OF(standard_names); i++)
        TRY(add_name(tokens, standard_names[i], json_object_get(settings, standard_names[i]),
                     error));

    /* A model may have names of its own, such as "image_token". */
    const char *name;
    json_t *given;
    json_object_foreach (settings, name, given) {
        if (ends_with(name, "_token"))
            TRY(add_name(tokens, name, given, error));
    }
    json_object_foreach (json_object_get(settings, "extra_special_tokens"), name, given) {
        TRY(add_name(tokens, name, given, error));
    }

    const json_t *extra = extra_tokens(settings);
    for (size_t i = 0; i < json_array_size(extra); i++)
        TRY(add_as_special(tokens, json_array_get(extra, i), error));
    return BP_OK;
}

bp_status read_special_tokens(const char *folder, const json_t *tokenizer_file,
                              special_tokens *tokens, bp_error *error) {
    *tokens = (special_tokens){.added = json_object(), .names = json_object()};
    if (!tokens->added || !tokens->names)
        return NO_MEMORY(error);
    TRY(read_optional_json(folder, "tokenizer_config.json", &tokens->settings, error));

    const json_t *listed = json_object_get(tokenizer_file, "added_tokens");
    for (size_t i = 0; i < json_array_size(listed); i++)
        TRY(add_described(tokens, json_array_get(listed, i), error));

    json_t *decoder = json_object_get(tokens->settings, "added_tokens_decoder");
    if (decoder)
        TRY(add_in_order_of_ids(tokens, decoder, error));
    else
        TRY(read_older_layout(folder, tokens, error));

    return add_named_and_extra(tokens, error);
}
