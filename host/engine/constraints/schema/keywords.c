/* The keywords that mean something, and what each must hold. All others are annotations. */
#include <math.h>

#include "reader.h"

#define LONGEST_CHAIN 32

typedef struct {
    bool (*fits)(const json_t *value);
    const char *description;
} value_shape;

static const struct {
    const char *name;
    value_types types;
} type_names[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
                  {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                  {"object", TYPE_OBJECT}};

/* 0 if it isn't a type's name. */
static value_types type_named(const json_t *name) {
    for (size_t i = 0; i < COUNT_OF(type_names) && json_is_string(name); i++)
        if (strcmp(type_names[i].name, json_string_value(name)) == 0)
            return type_names[i].types;
    return 0;
}

/* Shapes ------------------------------------------------------------------------------------- */

static bool is_list_of(const json_t *list, bool (*fits)(const json_t *value)) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!fits(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

static bool is_schema(const json_t *value) {
    return json_is_object(value) || json_is_boolean(value);
}

static bool is_schema_list(const json_t *value) {
    return is_list_of(value, is_schema);
}

static bool is_schema_or_list(const json_t *value) {
    return is_schema(value) || is_schema_list(value);
}

static bool is_schema_map(const json_t *value) {
    const char *key;
    const json_t *part;
    json_object_foreach ((json_t *)value, key, part) {
        if (!is_schema(part))
            return false;
    }
    return json_is_object(value);
}

static bool is_text(const json_t *value) {
    return json_is_string(value);
}

static bool is_text_list(const json_t *value) {
    return is_list_of(value, is_text);
}

static bool is_list(const json_t *value) {
    return json_is_array(value);
}

static bool is_flag(const json_t *value) {
    return json_is_boolean(value);
}

static bool is_number(const json_t *value) {
    return json_is_number(value);
}

static bool is_number_or_flag(const json_t *value) {
    return json_is_number(value) || json_is_boolean(value);
}

static bool is_positive(const json_t *value) {
    return json_number_value(value) > 0;
}

static bool is_count(const json_t *value) {
    double count = json_number_value(value);
    return json_is_number(value) && count >= 0 && count == floor(count);
}

static bool is_type_name(const json_t *value) {
    return type_named(value) != 0;
}

static bool is_type(const json_t *value) {
    return is_type_name(value) ||
           (json_array_size(value) <= COUNT_OF(type_names) && is_list_of(value, is_type_name));
}

static const value_shape any_shape = {NULL, NULL}, a_schema = {is_schema, "a schema"},
                         schema_list = {is_schema_list, "a list of schemas"},
                         schema_or_list = {is_schema_or_list, "a schema, or a list of them"},
                         schema_map = {is_schema_map, "an object of schemas"},
                         a_text = {is_text, "a string"},
                         text_list = {is_text_list, "a list of strings"},
                         a_list = {is_list, "a list"}, a_flag = {is_flag, "true or false"},
                         a_number = {is_number, "a number"},
                         number_or_flag = {is_number_or_flag, "a number"},
                         a_step = {is_positive, "a number above 0"},
                         a_count = {is_count, "a whole number, from 0"},
                         a_type = {is_type, "null, boolean, integer, number, string, array or "
                                            "object, in quotes, or a list of those"};

/* The table ---------------------------------------------------------------------------------- */

typedef struct {
    const char *name;
    const value_shape *shape; /* null if it can't be enforced */
    value_types types;        /* that it is about, if only some */
} keyword;

static const keyword keywords[] = {
    {"$ref", &a_text, 0},
    {"allOf", &schema_list, 0},
    {"anyOf", &schema_list, 0},
    {"oneOf", &schema_list, 0},
    {"type", &a_type, 0},
    {"enum", &a_list, 0},
    {"const", &any_shape, 0},

    {"minimum", &a_number, TYPE_NUMBER},
    {"maximum", &a_number, TYPE_NUMBER},
    {"exclusiveMinimum", &number_or_flag, TYPE_NUMBER},
    {"exclusiveMaximum", &number_or_flag, TYPE_NUMBER},
    {"multipleOf", &a_step, TYPE_NUMBER},

    {"minLength", &a_count, TYPE_STRING},
    {"maxLength", &a_count, TYPE_STRING},
    {"pattern", &a_text, TYPE_STRING},
    {"format", &a_text, TYPE_STRING},

    {"items", &schema_or_list, TYPE_ARRAY},
    {"prefixItems", &schema_list, TYPE_ARRAY},
    {"additionalItems", &a_schema, TYPE_ARRAY},
    {"minItems", &a_count, TYPE_ARRAY},
    {"maxItems", &a_count, TYPE_ARRAY},
    {"uniqueItems", &a_flag, TYPE_ARRAY},

    {"properties", &schema_map, TYPE_OBJECT},
    {"patternProperties", &schema_map, TYPE_OBJECT},
    {"additionalProperties", &a_schema, TYPE_OBJECT},
    {"propertyNames", &a_schema, TYPE_OBJECT},
    {"required", &text_list, TYPE_OBJECT},
    {"minProperties", &a_count, TYPE_OBJECT},
    {"maxProperties", &a_count, TYPE_OBJECT},

    {"not", NULL, 0},
    {"if", NULL, 0},
    {"contains", NULL, 0},
    {"dependencies", NULL, 0},
    {"dependentRequired", NULL, 0},
    {"dependentSchemas", NULL, 0},
    {"unevaluatedItems", NULL, 0},
    {"unevaluatedProperties", NULL, 0},
    {"$dynamicRef", NULL, 0},
    {"$recursiveRef", NULL, 0},
    {"disallow", NULL, 0},
    {"divisibleBy", NULL, 0},
    {"extends", NULL, 0},
};

static const keyword *find_keyword(const char *name) {
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i].name[0] == name[0] && strcmp(keywords[i].name, name) == 0)
            return &keywords[i];
    return NULL;
}

bool has_own_demands(const json_t *schema) {
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)schema, name, value) {
        if (find_keyword(name) && strcmp(name, "$ref") != 0 && strcmp(name, "allOf") != 0)
            return true;
    }
    return false;
}

value_types types_implied_by(const json_t *schema) {
    value_types types = 0;
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)schema, name, value) {
        const keyword *known = find_keyword(name);
        if (known)
            types |= known->types;
    }
    return types;
}

value_types types_allowed_by(const json_t *schema) {
    /* zod writes "never" so. */
    if (is_true_schema(json_object_get(schema, "not")))
        return 0;

    const json_t *type = json_object_get(schema, "type");
    if (!is_type(type))
        return ALL_TYPES;

    value_types types = type_named(type);
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= type_named(json_array_get(type, i));
    return types;
}

/* Checking ----------------------------------------------------------------------------------- */

/* The forms of those keywords that ask for nothing, or that types_allowed_by covers. */
static bool is_harmless(const json_t *schema, const char *name, const json_t *value) {
    if (strcmp(name, "not") == 0)
        return is_true_schema(value) || json_is_false(value);
    if (strcmp(name, "if") == 0)
        return !json_object_get(schema, "then") && !json_object_get(schema, "else");
    return strcmp(name, "contains") != 0 && is_true_schema(value);
}

static void check_keywords(schema_reader *reader, const json_t *schema) {
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)schema, name, value) {
        const keyword *known = find_keyword(name);
        if (!known)
            continue;

        if (!known->shape && !is_harmless(schema, name, value))
            refuse_keyword(reader, BP_UNSUPPORTED, schema, name, "can't be enforced");
        if (known->shape && known->shape->fits && !known->shape->fits(value))
            refuse_keyword(reader, BP_INVALID, schema, name, "must be %s",
                           known->shape->description);
    }
    check_identifier(reader, schema);
}

/* The longest chain of $ref, allOf, anyOf and oneOf from it, counting itself. One that comes back
 * to where it was describes no value, and is endless. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than LONGEST_CHAIN
static uint32_t check_chain(schema_reader *reader, const json_t *schema, uint32_t depth) {
    const uint32_t endless = LONGEST_CHAIN + 1;
    if (!json_is_object(schema))
        return 0;

    uintptr_t address = (uintptr_t)schema;
    uint32_t number = number_words(reader->rules, &reader->checked, &address, WORDS_IN(address));
    if (has_failed(reader->rules) || depth == LONGEST_CHAIN)
        return endless;
    if (reader->checked.entries[number].value)
        return reader->checked.entries[number].value;

    reader->checked.entries[number].value = endless;
    check_keywords(reader, schema);
    uint32_t longest = check_chain(reader, follow_reference(reader, schema), depth + 1);
    const char *culprit = "$ref";

    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const json_t *list = json_object_get(schema, lists[i]);
        for (size_t j = 0; j < json_array_size(list); j++) {
            uint32_t length = check_chain(reader, json_array_get(list, j), depth + 1);
            if (length > longest) {
                longest = length;
                culprit = lists[i];
            }
        }
    }

    if (longest >= LONGEST_CHAIN)
        refuse_keyword(
            reader, BP_INVALID, schema, culprit,
            "leads back to itself, or through more than the limit of %d schemas, without "
            "entering an array or an object",
            LONGEST_CHAIN);
    return reader->checked.entries[number].value = MIN(longest + 1, endless);
}

bool check_schema(schema_reader *reader, const json_t *schema) {
    return json_is_object(schema) && check_chain(reader, schema, 0) <= LONGEST_CHAIN;
}
