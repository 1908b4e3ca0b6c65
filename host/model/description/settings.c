/* Reads a model's settings. GGUF's keys are first turned into JSON, so that one reader serves. */
#include "settings.h"

#include <math.h>

#define LARGEST_COUNT (1 << 24)
#define LARGEST_REAL 1e30
#define MOST_GGUF_VALUES (1 << 20)

/* Null if memory ran out. */
static json_t *gguf_item_as_json(const model_key *key, uint64_t index) {
    /* No setting is a list of strings or of lists, so any value that isn't a number will do. */
    if (!key_is_numeric(key))
        return json_object();

    double number = key_number(key, index);
    if (key->type == GGUF_BOOL)
        return json_boolean(number != 0);
    if (!isfinite(number))
        return json_pack("{ss}", "__float__", isnan(number) ? "NaN" : "Infinity");
    return json_real(number);
}

static json_t *gguf_value_as_json(const model_key *key) {
    if (key->type == GGUF_STRING && !key->is_array)
        return json_string_nocheck(key->report.value);
    if (!key->is_array)
        return gguf_item_as_json(key, 0);

    json_t *list = json_array();
    for (uint64_t i = 0; list && i < key->count; i++) {
        if (json_array_append_new(list, gguf_item_as_json(key, i)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static bp_status add_gguf_setting(json_t *values, const char *name, const model_key *key,
                                  bp_error *error) {
    json_t *value = gguf_value_as_json(key);
    const json_t *earlier = json_object_get(values, name);
    if (value && earlier && !json_equal(earlier, value)) {
        json_decref(value);
        return FAIL(error, BP_INVALID,
                    "the setting %s appears twice with different values, so the file is damaged",
                    key->report.key);
    }

    if (json_object_set_new_nocheck(values, name, value) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status gather_gguf_settings(const bp_model *model, const char *prefix, json_t **values,
                               bp_error *error) {
    *values = json_object();
    if (!*values)
        return NO_MEMORY(error);

    size_t length = strlen(prefix);
    uint64_t value_count = 0;
    for (size_t i = 0; i < model->key_count; i++) {
        const model_key *key = &model->keys[i];
        if (!starts_with(key->report.key, prefix) || key->report.key[length] != '.')
            continue;

        value_count += key->count;
        if (value_count > MOST_GGUF_VALUES)
            return FAIL(error, BP_INVALID, "the setting %s passes the limit of %d values",
                        key->report.key, MOST_GGUF_VALUES);
        TRY(add_gguf_setting(*values, key->report.key + length + 1, key, error));
    }
    return BP_OK;
}

settings settings_within(const settings *from, const json_t *object) {
    settings inner = *from;
    inner.values = object;
    return inner;
}

settings without_notes(const settings *from) {
    settings unnoted = *from;
    unnoted.noted = NULL;
    return unnoted;
}

const char *either_key(const settings *from, const char *preferred, const char *other) {
    return find_setting(from, KEY(NULL, preferred)) ? preferred : other;
}

const char *setting_name(const settings *from, setting_key key) {
    if (from->is_gguf)
        return key.gguf ? key.gguf : key.folder;
    return key.folder ? key.folder : key.gguf;
}

static const json_t *stored_value(const settings *from, setting_key key) {
    const char *name = from->is_gguf ? key.gguf : key.folder;
    if (!name)
        return NULL;
    return json_object_get(from->values, name);
}

bool setting_is_null(const settings *from, setting_key key) {
    const json_t *value = stored_value(from, key);
    return json_is_null(value);
}

const json_t *find_setting(const settings *from, setting_key key) {
    const json_t *value = stored_value(from, key);
    return json_is_null(value) ? NULL : value;
}

bp_status note_setting(const settings *from, const char *gguf_key, json_t *value) {
    if (!gguf_key || !from->noted) {
        json_decref(value);
        return BP_OK;
    }

    if (json_object_set_new(from->noted, gguf_key, value) != 0)
        return NO_MEMORY(from->error);
    return BP_OK;
}

/* Configs that were edited by hand, or made from YAML, often hold numbers such as "1e-5". */
static bool unquote_number(const json_t *text, double *number) {
    json_t *parsed =
        json_loads(json_string_value(text), JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    bool is_number = json_is_number(parsed);
    *number = json_number_value(parsed);
    json_decref(parsed);
    return is_number;
}

static bp_status as_number(const settings *from, setting_key key, const json_t *value,
                           double *number) {
    *number = json_is_true(value) ? 1 : json_number_value(value);
    if (json_is_number(value) || json_is_boolean(value))
        return BP_OK;
    if (json_is_string(value) && unquote_number(value, number))
        return BP_OK;

    const char *name = setting_name(from, key);
    if (json_is_string(value))
        return FAIL(from->error, BP_INVALID,
                    "the setting %s is the text '%s', where a number or a flag belongs", name,
                    json_string_value(value));
    if (json_object_get(value, "__float__"))
        return FAIL(from->error, BP_INVALID, "the setting %s is %s, but must be finite", name,
                    json_text_at(value, "__float__"));
    return FAIL(from->error, BP_INVALID, "the setting %s must be a number", name);
}

bp_status read_item(const settings *from, setting_key key, size_t index, double *number) {
    const json_t *item = json_array_get(find_setting(from, key), index);
    if (!item)
        return FAIL(from->error, BP_INVALID, "the setting %s must be a list of more than %zu items",
                    setting_name(from, key), index);
    return as_number(from, key, item, number);
}

/* GGUF may give a setting once for each layer. */
static bp_status read_common_item(const settings *from, setting_key key, size_t count,
                                  double *number) {
    TRY(read_item(from, key, 0, number));
    for (size_t i = 1; i < count; i++) {
        double other;
        TRY(read_item(from, key, i, &other));
        if (other != *number && !from->takes_largest)
            return FAIL(from->error, BP_UNSUPPORTED,
                        "the setting %s differs between layers, which isn't supported", key.gguf);
        *number = fmax(*number, other);
    }

    /* A size is 0 in the layers that lack that part, and they may be all. */
    if (from->takes_largest)
        *number = fmax(*number, 1);
    return BP_OK;
}

bp_status read_number(const settings *from, setting_key key, double fallback, double *number) {
    const json_t *value = find_setting(from, key);
    *number = fallback;
    if (!value && fallback == REQUIRED)
        return FAIL(from->error, BP_INVALID, "the setting %s is missing", setting_name(from, key));
    if (!value)
        return BP_OK;

    if (from->is_gguf && json_is_array(value))
        return read_common_item(from, key, json_array_size(value), number);
    return as_number(from, key, value, number);
}

static bp_status refuse_value(const settings *from, setting_key key, double value) {
    return FAIL(from->error, BP_INVALID, "the setting %s is %g, which is impossible",
                setting_name(from, key), value);
}

bp_status read_count(const settings *from, setting_key key, int64_t fallback, int64_t *count) {
    double value;
    TRY(read_number(from, key, (double)fallback, &value));
    double least = fallback == 0 ? 0 : 1;
    if (value < least || value > LARGEST_COUNT || value != floor(value))
        return refuse_value(from, key, value);

    *count = (int64_t)value;
    if (*count == 0)
        return BP_OK;
    return note_setting(from, key.gguf, json_integer(*count));
}

bp_status read_layer_size(const settings *from, setting_key key, int64_t layer, int64_t fallback,
                          int64_t *size) {
    double value;
    if (json_is_array(find_setting(from, key)))
        TRY(read_item(from, key, (size_t)layer, &value));
    else
        TRY(read_number(from, key, (double)fallback, &value));

    if (value < 0 || value > LARGEST_COUNT || value != floor(value))
        return refuse_value(from, key, value);
    *size = (int64_t)value;
    return BP_OK;
}

bp_status read_real(const settings *from, setting_key key, double fallback, double *real) {
    TRY(read_number(from, key, fallback, real));
    if (!(*real >= 0 && *real <= LARGEST_REAL))
        return refuse_value(from, key, *real);

    if (*real == 0 && fallback == 0)
        return BP_OK;
    return note_setting(from, key.gguf, json_real(*real));
}

bp_status read_flag(const settings *from, setting_key key, bool fallback, bool *flag) {
    double value;
    TRY(read_number(from, key, fallback, &value));
    *flag = value != 0;
    return note_setting(from, key.gguf, json_boolean(*flag));
}

bp_status read_text(const settings *from, setting_key key, const char *fallback,
                    const char **text) {
    const json_t *value = find_setting(from, key);
    *text = fallback;
    if (!value)
        return BP_OK;
    if (!json_is_string(value))
        return FAIL(from->error, BP_INVALID, "the setting %s must be a text",
                    setting_name(from, key));

    *text = json_string_value(value);
    return BP_OK;
}

bp_status require_text(const settings *from, setting_key key, const char *const *accepted) {
    const char *text;
    TRY(read_text(from, key, accepted[0], &text));

    for (size_t i = 0; accepted[i]; i++)
        if (strcmp(text, accepted[i]) == 0)
            return BP_OK;
    return FAIL(from->error, BP_UNSUPPORTED, "its %s is '%s', but only '%s' is supported",
                setting_name(from, key), text, accepted[0]);
}

bp_status require_neutral(const settings *from, setting_key key, double neutral, const char *what) {
    double value;
    TRY(read_number(from, key, neutral, &value));
    if (value == neutral)
        return BP_OK;
    return FAIL(from->error, BP_UNSUPPORTED, "the setting %s asks for %s, which isn't supported",
                setting_name(from, key), what);
}
