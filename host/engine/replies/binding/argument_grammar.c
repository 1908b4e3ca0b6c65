/* The grammar of one tool's arguments, in a format's spelling.
 *
 * Agents send schemas of every kind, and expect a call all the same. So what can't be enforced is
 * ignored, unless the tool is strict. */
#include "rules.h"

#define MAY_HOLD_CONSTANTS (MAY_BE_BOOLEAN | MAY_BE_NULL | MAY_BE_ARRAY | MAY_BE_OBJECT)

/* These say more about an object than a list of its properties does. */
static const char *const whole_object_keywords[] = {
    "anyOf",           "oneOf",         "allOf",         "not",  "if",    "patternProperties",
    "propertyNames",   "minProperties", "maxProperties", "enum", "const", "dependentRequired",
    "dependentSchemas"};

typedef struct {
    grammar *rules;
    const call_format *format;
    const offered_tool *tool;
    const json_t *schema; /* of the whole object */
    value_style style;
    phrase unescaped_string;
} argument_grammar;

/* Null if it has none. */
static const char *find_whole_object_keyword(const json_t *schema) {
    for (size_t i = 0; i < COUNT_OF(whole_object_keywords); i++)
        if (json_object_get(schema, whole_object_keywords[i]))
            return whole_object_keywords[i];
    return NULL;
}

static bool takes_other_keys(const json_t *schema) {
    const json_t *others = json_object_get(schema, "additionalProperties");
    if (others)
        return !json_is_false(others);
    return schema && (!json_object_get(schema, "properties") || find_whole_object_keyword(schema));
}

/* Templates print values as JSON or as Python does, and their models do likewise. Gemma's
 * borrows only None. */
static phrase value_phrase(const argument_grammar *job, const json_t *schema, unsigned types) {
    phrase as_json = schema_phrase(job->rules, schema, job->tool->schema, &job->style);
    if (!(types & MAY_HOLD_CONSTANTS))
        return as_json;

    value_style python = job->style;
    python.null_word = "None";
    if (!python.bare_keys) {
        python.true_word = "True";
        python.false_word = "False";
        python.single_quotes = true;
    }
    return CHOICE(job->rules, as_json,
                  schema_phrase(job->rules, schema, job->tool->schema, &python));
}

/* A Python string as templates write it, whose line ends and quotes aren't escaped. As the parser
 * has it, a quote is part of the string unless what follows could follow a string. */
#define UNESCAPED_STRING(quote)                                                                    \
    quote "(?:(?:" quote "[ \n]*)*(?:[^\\],) \t\r\n\\\\" quote "]|\\\\[ -~])|[\\],) \t\r\n])*"     \
          "(?:" quote "[ \n]*)*" quote

static bool is_any_string(const json_t *schema) {
    static const char *const limits[] = {"enum",      "const",     "pattern", "format",
                                         "minLength", "maxLength", "$ref"};
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        if (json_object_get(schema, limits[i]))
            return false;
    return strcmp(json_text_at(schema, "type"), "string") == 0 &&
           !find_whole_object_keyword(schema);
}

/* A null key stands for any. */
static phrase member_phrase(const argument_grammar *job, const char *key, const json_t *schema) {
    grammar *rules = job->rules;
    const call_format *format = job->format;
    unsigned types = key ? types_of_argument(job->tool, span_of_string(key)) : MAY_BE_ANYTHING;
    phrase value;
    if (format->spelling == ARGUMENTS_PYTHON && is_any_string(schema))
        value = job->unescaped_string;
    else
        value = value_phrase(job, schema, types);

    pattern_filling filling = {.key = key,
                               .type = types == MAY_BE_STRING ? format->string_type : NULL};

    if (format->spelling == ARGUMENTS_PYTHON)
        return SEQUENCE(rules, marker_phrase(rules, &(reply_pattern){ARGUMENT_KEY "="}, filling),
                        value);
    return SEQUENCE(rules, marker_phrase(rules, &format->open_value, filling), value,
                    marker_phrase(rules, &format->close_value, filling));
}

static bool is_required(const json_t *schema, const char *key) {
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++) {
        const char *name = json_string_value(json_array_get(required, i));
        if (name && strcmp(name, key) == 0)
            return true;
    }
    return false;
}

static phrase members_phrase(const argument_grammar *job, phrase separator) {
    const char *keyword = find_whole_object_keyword(job->schema);
    if (keyword && job->tool->is_strict)
        return fail_grammar(job->rules, BP_UNSUPPORTED,
                            "\"%s\" can't be enforced on all the arguments of '%s' at once, in "
                            "this model's format of calls",
                            keyword, job->tool->name);

    json_t *properties = json_object_get(job->schema, "properties");
    list_member *members = NEW_ARRAY(list_member, json_object_size(properties));
    if (!members)
        return fail_grammar(job->rules, BP_OUT_OF_MEMORY, "out of host memory");

    size_t count = 0;
    const char *key;
    const json_t *property;
    json_object_foreach (properties, key, property) {
        if (!json_is_false(property))
            members[count++] =
                (list_member){member_phrase(job, key, property), is_required(job->schema, key)};
    }

    const json_t *others = json_object_get(job->schema, "additionalProperties");
    phrase other = NO_PHRASE;
    if (takes_other_keys(job->schema))
        other = member_phrase(job, NULL, others ? others : json_true());

    phrase list = unordered_phrase(job->rules, members, count, other, separator);
    free(members);
    return list;
}

/* Schemas of tools often leave unsaid that the arguments are an object. */
static phrase object_phrase(const argument_grammar *job) {
    json_t *schema = job->schema ? json_copy((json_t *)job->schema) : json_object();
    bool is_empty = !json_object_size(json_object_get(schema, "properties")) &&
                    !takes_other_keys(job->schema) && !find_whole_object_keyword(schema);

    phrase object;
    if (json_object_set_new(schema, "type", json_string("object")) != 0 ||
        (is_empty && json_object_set(schema, "additionalProperties", json_false()) != 0))
        object = fail_grammar(job->rules, BP_OUT_OF_MEMORY, "out of host memory");
    else if (job->style.bare_keys)
        object = value_phrase(job, schema, MAY_BE_OBJECT);
    else
        object = schema_phrase(job->rules, schema, job->tool->schema, &job->style);

    json_decref(schema);
    return object;
}

phrase arguments_phrase(grammar *rules, const call_format *format, const offered_tool *tool) {
    bool has_parameters = format->spelling == ARGUMENTS_PARAMETERS;
    reply_pattern raw_end =
        essence_of_marker(has_parameters ? &format->close_value : &format->quote);
    argument_grammar job = {.rules = rules,
                            .format = format,
                            .tool = tool,
                            .schema = follow_references(tool, tool->schema),
                            .style = {.is_lenient = !tool->is_strict,
                                      .any_order = true,
                                      .single_quotes = format->spelling == ARGUMENTS_PYTHON,
                                      .bare_string = has_parameters,
                                      .raw_end = *raw_end.text ? raw_end.text : NULL}};
    if (has_parameters)
        return members_phrase(&job, EMPTY_PHRASE);
    if (format->spelling == ARGUMENTS_PYTHON) {
        job.unescaped_string =
            regex_phrase(rules, UNESCAPED_STRING("'") "|" UNESCAPED_STRING("\""));
        phrase comma = SEQUENCE(rules, literal_phrase(rules, ","), json_blanks(rules));
        return SEQUENCE(rules, members_phrase(&job, comma), literal_phrase(rules, ")"));
    }

    if (*format->quote.text) {
        job.style.quote = marker_phrase(rules, &format->quote, (pattern_filling){0});
        job.style.bare_keys = true;
    }
    return object_phrase(&job);
}
