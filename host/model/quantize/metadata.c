/* A folder's settings, vocabulary and chat template, as GGUF's keys. */
#include <limits.h>

#include "host/model/text/text.h"
#include "quantize.h"
#include "support/half.h"

/* The folder's own name, or the repository's for one in the download cache. */
static void add_name(const bp_model *model, gguf_header *header) {
    char path[PATH_MAX];
    if (!realpath(model->path, path))
        return;
    char *snapshots = strstr(path, "/models--") ? strstr(path, "/snapshots/") : NULL;
    if (snapshots)
        *snapshots = 0;
    const char *name = strrchr(path, '/') + 1;
    while (snapshots && strstr(name, "--"))
        name = strstr(name, "--") + 2;
    add_text_key(header, "general.name", name);
}

static void add_settings(json_t *keys, gguf_header *header) {
    const char *name;
    const json_t *value;
    json_object_foreach (keys, name, value) {
        if (json_is_string(value)) {
            add_text_key(header, name, json_string_value(value));
        } else if (json_is_boolean(value)) {
            add_flag_key(header, name, json_is_true(value));
        } else if (json_is_array(value)) {
            start_array(header, name, GGUF_BOOL, json_array_size(value));
            for (size_t i = 0; i < json_array_size(value); i++)
                put_bytes(header, &(bool){json_is_true(json_array_get(value, i))}, 1);
        } else if (json_is_integer(value)) {
            add_count_key(header, name, (uint32_t)json_integer_value(value));
        } else {
            start_key(header, name, GGUF_F32);
            put_word(header, bits_of_float((float)json_real_value(value)));
        }
    }
}

/* An empty array has no first item, and counts as one of strings. */
static uint32_t type_of_items(const json_t *array) {
    const json_t *first = json_array_get(array, 0);
    if (json_is_integer(first))
        return GGUF_I32;
    return json_is_real(first) ? GGUF_F32 : GGUF_STRING;
}

static void put_json(gguf_header *header, const json_t *value) {
    if (json_is_integer(value))
        put_word(header, (uint32_t)json_integer_value(value));
    else if (json_is_real(value))
        put_word(header, bits_of_float((float)json_real_value(value)));
    else
        put_text(header, json_string_value(value), json_string_length(value));
}

static void add_json_key(gguf_header *header, const char *name, const json_t *value) {
    if (json_is_boolean(value)) {
        add_flag_key(header, name, json_is_true(value));
    } else if (json_is_array(value)) {
        start_array(header, name, type_of_items(value), json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            put_json(header, json_array_get(value, i));
    } else {
        start_key(header, name, json_is_integer(value) ? GGUF_U32 : GGUF_STRING);
        put_json(header, value);
    }
}

bp_status add_folder_metadata(const conversion *job, gguf_header *header, bp_error *error) {
    add_settings(job->listing.keys, header);
    add_name(job->model, header);

    /* Readers take the vocabulary's size from the list of tokens, so it has one for each logit. */
    json_t *keys;
    TRY(describe_tokenizer(job->model, (size_t)job->listing.vocabulary_size, &keys, error));

    const char *name;
    const json_t *value;
    json_object_foreach (keys, name, value) {
        add_json_key(header, name, value);
    }
    json_decref(keys);
    return BP_OK;
}
