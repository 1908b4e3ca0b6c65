/* Places in a schema: where a $ref points, and where a problem is. */
#include <stdarg.h>

#include "reader.h"

typedef struct {
    grammar *rules;
    bool (*is_wanted)(const json_t *value, const void *clue);
    const void *clue;
    char path[256]; /* a JSON Pointer to what was found */
} value_search;

static void append_key(value_search *search, size_t end, const char *key) {
    format_into(search->path + end, sizeof search->path - end, "/");
    for (; *key && (end = strlen(search->path)) + 1 < sizeof search->path; key++) {
        char *at = search->path + end;
        if (*key == '~' || *key == '/')
            format_into(at, sizeof search->path - end, "~%d", *key == '/');
        else
            format_into(at, sizeof search->path - end, "%c", *key);
    }
}

/* The path is made on the way back, so each step goes in front. */
static void prepend_key(value_search *search, const char *key) {
    char rest[sizeof search->path];
    memcpy(rest, search->path, sizeof rest);
    append_key(search, 0, key);

    size_t end = strlen(search->path);
    format_into(search->path + end, sizeof search->path - end, "%s", rest);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST_NESTING
static const json_t *search_values(value_search *search, const json_t *value, uint32_t depth) {
    search->rules->work += 4;
    if (search->is_wanted(value, search->clue))
        return value;
    if (depth == DEEPEST_NESTING)
        return NULL;

    const char *key;
    const json_t *part, *found;
    json_object_foreach ((json_t *)value, key, part) {
        found = search_values(search, part, depth + 1);
        if (found) {
            prepend_key(search, key);
            return found;
        }
    }

    for (size_t i = 0; i < json_array_size(value); i++) {
        found = search_values(search, json_array_get(value, i), depth + 1);
        if (found) {
            char number[24];
            format_into(number, sizeof number, "%zu", i);
            prepend_key(search, number);
            return found;
        }
    }
    return NULL;
}

static bool is_same_value(const json_t *value, const void *other) {
    return value == other;
}

static value_search locate(const schema_reader *reader, const json_t *schema) {
    value_search search = {reader->rules, is_same_value, schema, ""};
    search_values(&search, reader->root, 0);
    return search;
}

/* Problems ----------------------------------------------------------------------------------- */

void refuse_keyword(schema_reader *reader, bp_status status, const json_t *schema,
                    const char *keyword, const char *format, ...) {
    if (reader->style.is_lenient || has_failed(reader->rules))
        return;

    char problem[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);

    fail_grammar(reader->rules, status, "the schema's '%s' at #%s %s", keyword,
                 locate(reader, schema).path, problem);
}

bool blame_keyword(schema_reader *reader, const json_t *schema, const char *keyword) {
    grammar *rules = reader->rules;
    bp_status status = rules->status;
    if (status == BP_OK || status == BP_OUT_OF_MEMORY)
        return status != BP_OK;

    bp_error cause = rules->error;
    rules->status = BP_OK;
    refuse_keyword(reader, status, schema, keyword, "is refused: %s", cause.message);
    return true;
}

phrase note_contradiction(schema_reader *reader, const conjunction *all, const char *what) {
    if (!reader->contradiction.message[0] && all->count)
        bp_fail(&reader->contradiction, BP_INVALID, "at #%s, %s",
                locate(reader, all->schemas[all->count - 1]).path, what);
    return NO_PHRASE;
}

/* References --------------------------------------------------------------------------------- */

static const char *text_at(const json_t *schema, const char *keyword) {
    const char *text = json_string_value(json_object_get(schema, keyword));
    return text ? text : "";
}

/* Undoes the escapes of a URI. The text only gets shorter. */
static void decode_percents(char *text) {
    char *out = text;
    for (const char *at = text; *at;) {
        uint32_t byte = (uint8_t)*at++;
        if (byte == '%')
            take_hexadecimal(&at, 2, &byte);
        *out++ = (char)byte;
    }
    *out = 0;
}

static const json_t *follow_step(const json_t *value, char *step) {
    char *out = step;
    for (const char *at = step; *at; at++) {
        if (at[0] == '~' && (at[1] == '0' || at[1] == '1'))
            *out++ = *++at == '0' ? '~' : '/';
        else
            *out++ = *at;
    }
    *out = 0;

    const char *end = step;
    uint32_t index;
    if (json_is_array(value) && take_decimal(&end, &index) && !*end)
        return json_array_get(value, index);
    return json_object_get(value, step);
}

static bool has_anchor(const json_t *value, const void *name) {
    const char *id = text_at(value, "$id");
    return strcmp(text_at(value, "$anchor"), name) == 0 || (*id == '#' && !strcmp(id + 1, name));
}

/* `fragment` is what follows the "#", and is used up. */
static const json_t *find_fragment(schema_reader *reader, char *fragment) {
    decode_percents(fragment);
    if (*fragment && *fragment != '/')
        return search_values(&(value_search){reader->rules, has_anchor, fragment, ""}, reader->root,
                             0);

    const json_t *value = reader->root;
    strsep(&fragment, "/");
    while (fragment && value)
        value = follow_step(value, strsep(&fragment, "/"));
    return value;
}

const json_t *follow_reference(schema_reader *reader, const json_t *schema) {
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    if (!reference || !spend_work(reader->rules, 32 + strlen(reference)))
        return NULL;

    const char *own_name = text_at(reader->root, "$id");
    size_t length = strcspn(reference, "#");
    if (length && (length != strcspn(own_name, "#") || strncmp(reference, own_name, length) != 0)) {
        refuse_keyword(reader, BP_UNSUPPORTED, schema, "$ref",
                       "points outside the schema, to '%.200s'; copy that into its '$defs'",
                       reference);
        return NULL;
    }

    char *fragment = strdup(reference + length + (reference[length] == '#'));
    if (!fragment) {
        fail_for_memory(reader->rules);
        return NULL;
    }
    const json_t *target = find_fragment(reader, fragment);
    free(fragment);

    if (json_is_object(target) || json_is_boolean(target))
        return target;
    refuse_keyword(reader, BP_INVALID, schema, "$ref", "points to no schema: '%.200s'", reference);
    return NULL;
}

static bool has_reference(const json_t *value, __attribute__((unused)) const void *clue) {
    return json_is_string(json_object_get(value, "$ref"));
}

void check_identifier(schema_reader *reader, const json_t *schema) {
    const char *id = text_at(schema, "$id");
    if (schema != reader->root && *id && *id != '#' &&
        search_values(&(value_search){reader->rules, has_reference, NULL, ""}, schema, 0))
        refuse_keyword(reader, BP_UNSUPPORTED, schema, "$id",
                       "would change what each '$ref' within it means; only the root may have one");
}
