/* The tools that a conversation offers, and the types that their schemas give to arguments. */
#include "formats.h"

/* Schemas may refer to themselves, so a search gives up after this many of them. */
#define MOST_SCHEMAS_VISITED 256

static const char *const combining_keywords[] = {"anyOf", "oneOf", "allOf"};

json_t *function_of(const json_t *json) {
    json_t *function = json_object_get(json, "function");
    return json_is_object(function) ? function : (json_t *)json;
}

/* Names stand unescaped in every format. */
static bool is_spellable(const json_t *name) {
    const char *text = json_string_value(name);
    for (size_t i = 0; i < json_string_length(name); i++)
        if ((uint8_t)text[i] < ' ' || strchr("\"\\<>", text[i]))
            return false;
    return json_string_length(name) <= LONGEST_TOOL_NAME && *text != ' ';
}

static bp_status add_next_tool(tool_list *list, const json_t *tools, bp_error *error) {
    const json_t *function = function_of(json_array_get(tools, list->count));
    const json_t *name = json_object_get(function, "name");
    const json_t *schema = json_object_get(function, "parameters");
    const char *text = json_text_at(function, "name");
    size_t number = list->count + 1;
    if (!json_string_length(name))
        return FAIL(error, BP_INVALID,
                    "tool %zu has no name; write it as {\"type\": \"function\", \"function\": "
                    "{\"name\": \"...\", \"parameters\": {...}}}",
                    number);
    if (!is_spellable(name))
        return FAIL(error, BP_INVALID,
                    "the name of tool %zu must have at most %d bytes, with no quote, backslash, "
                    "angle bracket or control character, and no space in front",
                    number, LONGEST_TOOL_NAME);
    if (schema && !json_is_null(schema) && !json_is_object(schema))
        return FAIL(error, BP_INVALID, "the parameters of tool %zu must be a JSON schema's object",
                    number);

    for (size_t i = 0; i < list->count; i++)
        if (json_equal(name, json_object_get(function_of(json_array_get(tools, i)), "name")))
            return FAIL(error, BP_INVALID, "two tools are named '%s'", text);

    list->items[list->count++] =
        (offered_tool){.name = text,
                       .schema = json_object_size(schema) ? schema : NULL,
                       .is_strict = json_is_true(json_object_get(function, "strict"))};
    return BP_OK;
}

bp_status read_tool_list(const json_t *tools, tool_list *list, bp_error *error) {
    *list = (tool_list){0};
    size_t count = json_array_size(tools);
    if (tools && !json_is_null(tools) && !json_is_array(tools))
        return FAIL(error, BP_INVALID, "\"tools\" must be a list");
    if (count > MOST_TOOLS)
        return FAIL(error, BP_INVALID, "%zu tools are past the limit of %d", count, MOST_TOOLS);

    list->items = NEW_ARRAY(offered_tool, count);
    if (!list->items)
        return NO_MEMORY(error);

    for (size_t i = 0; i < count; i++)
        TRY(add_next_tool(list, tools, error));
    return BP_OK;
}

/* Null unless it is a path of keys within the tool's own schema, such as "#/$defs/city". */
static const json_t *find_referred_schema(const offered_tool *tool, const char *reference) {
    if (*reference++ != '#')
        return NULL;

    const json_t *schema = tool->schema;
    while (*reference == '/') {
        size_t length = strcspn(++reference, "/");
        schema = json_object_getn(schema, reference, length);
        reference += length;
    }
    return *reference ? NULL : schema;
}

const json_t *follow_references(const offered_tool *tool, const json_t *schema) {
    for (int step = 0; step < MOST_SCHEMAS_VISITED; step++) {
        const json_t *referred = find_referred_schema(tool, json_text_at(schema, "$ref"));
        if (!referred)
            break;
        schema = referred;
    }
    return schema;
}

static unsigned types_named(const json_t *name) {
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"string", MAY_BE_STRING},   {"integer", MAY_BE_INTEGER},
                 {"boolean", MAY_BE_BOOLEAN}, {"number", MAY_BE_INTEGER | MAY_BE_FRACTION},
                 {"null", MAY_BE_NULL},       {"array", MAY_BE_ARRAY},
                 {"object", MAY_BE_OBJECT}};

    for (size_t i = 0; i < COUNT_OF(names) && json_is_string(name); i++)
        if (strcmp(json_string_value(name), names[i].name) == 0)
            return names[i].types;
    return MAY_BE_ANYTHING;
}

static unsigned type_of_constant(const json_t *constant) {
    static const unsigned types[] = {
        [JSON_OBJECT] = MAY_BE_OBJECT, [JSON_ARRAY] = MAY_BE_ARRAY,
        [JSON_STRING] = MAY_BE_STRING, [JSON_INTEGER] = MAY_BE_INTEGER,
        [JSON_TRUE] = MAY_BE_BOOLEAN,  [JSON_REAL] = MAY_BE_INTEGER | MAY_BE_FRACTION,
        [JSON_FALSE] = MAY_BE_BOOLEAN, [JSON_NULL] = MAY_BE_NULL};
    return types[json_typeof(constant)];
}

/* Of one value or a list of them. Anything, if there is neither. */
static unsigned join_types(const json_t *values, unsigned (*types_of)(const json_t *)) {
    if (!json_array_size(values))
        return values ? types_of(values) : MAY_BE_ANYTHING;

    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(values); i++)
        types |= types_of(json_array_get(values, i));
    return types;
}

typedef struct {
    const offered_tool *tool;
    int visits;
} schema_search;

// NOLINTBEGIN(misc-no-recursion): bounded by MOST_SCHEMAS_VISITED
static unsigned types_of_schema(schema_search *search, const json_t *schema) {
    if (++search->visits > MOST_SCHEMAS_VISITED)
        return MAY_BE_ANYTHING;

    schema = follow_references(search->tool, schema);
    unsigned types = join_types(json_object_get(schema, "type"), types_named) &
                     join_types(json_object_get(schema, "enum"), type_of_constant);
    if (json_object_get(schema, "const"))
        types &= type_of_constant(json_object_get(schema, "const"));

    for (size_t i = 0; i < COUNT_OF(combining_keywords); i++) {
        const json_t *branches = json_object_get(schema, combining_keywords[i]);
        unsigned in_any = 0;
        unsigned in_all = MAY_BE_ANYTHING;
        for (size_t j = 0; j < json_array_size(branches); j++) {
            unsigned branch = types_of_schema(search, json_array_get(branches, j));
            in_any |= branch;
            in_all &= branch;
        }
        if (json_array_size(branches))
            types &= strcmp(combining_keywords[i], "allOf") == 0 ? in_all : in_any;
    }

    /* OpenAPI's way to say it, which many tools' schemas use. */
    if (json_is_true(json_object_get(schema, "nullable")))
        types |= MAY_BE_NULL;
    return types;
}

/* 0 if the schema says nothing of that key. */
static unsigned types_of_property(schema_search *search, const json_t *schema, text_span key) {
    if (++search->visits > MOST_SCHEMAS_VISITED)
        return 0;

    schema = follow_references(search->tool, schema);
    const json_t *properties = json_object_get(schema, "properties");
    const json_t *property = json_object_getn(properties, key.bytes, key.length);
    if (!property && json_is_object(json_object_get(schema, "additionalProperties")))
        property = json_object_get(schema, "additionalProperties");
    if (property)
        return types_of_schema(search, property);

    unsigned types = 0;
    for (size_t i = 0; i < COUNT_OF(combining_keywords); i++) {
        const json_t *branches = json_object_get(schema, combining_keywords[i]);
        for (size_t j = 0; j < json_array_size(branches); j++)
            types |= types_of_property(search, json_array_get(branches, j), key);
    }
    return types;
}
// NOLINTEND(misc-no-recursion)

unsigned types_of_argument(const offered_tool *tool, text_span key) {
    schema_search search = {.tool = tool};
    unsigned types = types_of_property(&search, tool->schema, key);
    return types ? types : MAY_BE_ANYTHING;
}
