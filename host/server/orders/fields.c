/* Reads the fields of a body, and says exactly what is wrong with one. */
#include <math.h>

#include "orders.h"

json_t *field_of(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bp_status read_value(const json_t *object, const char *key, json_type type, json_t **value,
                     bp_error *error) {
    static const char *const names[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list", [JSON_STRING] = "a string"};
    json_t *found = field_of(object, key);
    if (!found)
        return BP_OK;
    if (json_typeof(found) != type)
        return FAIL(error, BP_INVALID, "'%s' must be %s", key, names[type]);

    *value = found;
    return BP_OK;
}

bp_status require_value(const json_t *object, const char *key, json_type type, json_t **value,
                        bp_error *error) {
    *value = NULL;
    TRY(read_value(object, key, type, value, error));
    if (!*value)
        return FAIL(error, BP_INVALID, "'%s' is required", key);
    return BP_OK;
}

bp_status read_flag(const json_t *object, const char *key, bool *value, bp_error *error) {
    const json_t *found = field_of(object, key);
    if (!found)
        return BP_OK;
    if (!json_is_boolean(found))
        return FAIL(error, BP_INVALID, "'%s' must be true or false", key);

    *value = json_is_true(found);
    return BP_OK;
}

bp_status read_text(const json_t *object, const char *key, const char **value, bp_error *error) {
    json_t *found = NULL;
    TRY(read_value(object, key, JSON_STRING, &found, error));
    if (!found)
        return BP_OK;
    if (strlen(json_string_value(found)) != json_string_length(found))
        return FAIL(error, BP_INVALID, "'%s' may not hold the character U+0000", key);

    *value = json_string_value(found);
    return BP_OK;
}

bp_status require_text(const json_t *object, const char *key, const char **value, bp_error *error) {
    *value = "";
    TRY(read_text(object, key, value, error));
    if (!**value)
        return FAIL(error, BP_INVALID, "'%s' is required", key);
    return BP_OK;
}

bp_status read_number(const json_t *object, const char *key, double least, double most,
                      double *value, bp_error *error) {
    const json_t *found = field_of(object, key);
    if (!found)
        return BP_OK;

    double number = json_number_value(found);
    if (!json_is_number(found) || number < least || number > most)
        return FAIL(error, BP_INVALID, "'%s' must be a number from %.10g to %.10g", key, least,
                    most);
    *value = number;
    return BP_OK;
}

bp_status read_whole(const json_t *object, const char *key, double least, double most,
                     double *value, bp_error *error) {
    double number = json_number_value(field_of(object, key));
    if (number != floor(number) || read_number(object, key, least, most, value, NULL) != BP_OK)
        return FAIL(error, BP_INVALID, "'%s' must be a whole number from %.10g to %.10g", key,
                    least, most);
    return BP_OK;
}

bp_status read_count(const json_t *object, const char *key, uint32_t least, uint32_t most,
                     uint32_t *value, bp_error *error) {
    double number = *value;
    TRY(read_whole(object, key, least, most, &number, error));
    *value = (uint32_t)number;
    return BP_OK;
}

bp_status read_each(const json_t *object, const char *key, item_reader read, void *user,
                    bp_error *error) {
    json_t *list = NULL, *item;
    TRY(read_value(object, key, JSON_ARRAY, &list, error));

    size_t index;
    json_array_foreach (list, index, item) {
        if (!json_is_object(item))
            return FAIL(error, BP_INVALID, "%s[%zu] must be an object", key, index);

        bp_status status = read(user, item, error);
        if (status != BP_OK) {
            prefix_error(error, "%s[%zu]", key, index);
            return status;
        }
    }
    return BP_OK;
}

static bool is_harmless(const json_t *value, const char *harmless) {
    bool has_size = json_is_string(value) || json_is_array(value) || json_is_object(value);
    if (has_size &&
        json_string_length(value) + json_array_size(value) + json_object_size(value) == 0)
        return true;
    if (!harmless)
        return false;

    json_t *allowed = json_loads(harmless, JSON_DECODE_ANY, NULL);
    bool is_same = json_equal(value, allowed);
    if (json_is_number(value) && json_is_number(allowed))
        is_same = json_number_value(value) == json_number_value(allowed);
    json_decref(allowed);
    return is_same;
}

bp_status refuse_fields(const json_t *object, const refused_field *rows, bp_error *error) {
    for (const refused_field *row = rows; row->key; row++) {
        const json_t *value = field_of(object, row->key);
        if (!value || is_harmless(value, row->harmless))
            continue;

        return FAIL(error, BP_UNSUPPORTED, "'%s' is not supported%s%s%s%s", row->key,
                    row->harmless ? ", other than as " : "", row->harmless ? row->harmless : "",
                    row->advice ? "; " : "", row->advice ? row->advice : "");
    }
    return BP_OK;
}
