/* Reads a request to OpenAI's /v1/responses. Its input is a flat list of items, in which one
 * message of the model's may be several: its reasoning, its text and each call. */
#include "openai.h"

/* Items -------------------------------------------------------------------------------------- */

static bp_status read_message(order *asked, json_t *item, bp_error *error) {
    const char *role;
    json_t *message;
    TRY(require_text(item, "role", &role, error));
    if (!field_of(item, "content"))
        return FAIL(error, BP_INVALID, "'content' is required");

    if (strcmp(role, "assistant") == 0)
        TRY(continue_message(asked, role, &message, error));
    else
        TRY(add_message(asked, role, &message, error));
    return add_content(message, item, "content", error);
}

static bp_status read_thought(void *message, json_t *part, bp_error *error) {
    return add_text(message, "reasoning_content", part, "text", error);
}

/* Some clients keep only the summary. */
static bp_status read_reasoning(order *asked, json_t *item, bp_error *error) {
    const char *key = json_array_size(field_of(item, "content")) ? "content" : "summary";
    if (!json_array_size(field_of(item, key)))
        return BP_OK;

    json_t *message;
    TRY(continue_message(asked, "assistant", &message, error));
    return read_each(item, key, read_thought, message, error);
}

static bp_status add_item_call(order *asked, const json_t *item, const json_t *arguments,
                               bp_error *error) {
    const char *id, *name;
    json_t *message;
    TRY(require_text(item, "call_id", &id, error));
    TRY(read_tool_name(asked, item, &name, error));
    TRY(continue_message(asked, "assistant", &message, error));
    return add_call(message, id, name, arguments, error);
}

static bp_status read_call(order *asked, json_t *item, bp_error *error) {
    return add_item_call(asked, item, field_of(item, "arguments"), error);
}

static bp_status read_custom_call(order *asked, json_t *item, bp_error *error) {
    json_t *input;
    TRY(require_value(item, "input", JSON_STRING, &input, error));
    json_t *arguments = json_pack("{s:O}", "input", input);
    if (!arguments)
        return NO_MEMORY(error);

    bp_status status = add_item_call(asked, item, arguments, error);
    json_decref(arguments);
    return status;
}

static bp_status read_result(order *asked, json_t *item, bp_error *error) {
    const char *id;
    json_t *message;
    TRY(require_text(item, "call_id", &id, error));
    TRY(add_result(asked, id, &message, error));
    return add_content(message, item, "output", error);
}

static bp_status read_item(void *asked, json_t *item, bp_error *error) {
    static const struct {
        const char *type;
        bp_status (*read)(order *asked, json_t *item, bp_error *error);
    } kinds[] = {{"message", read_message},
                 {"reasoning", read_reasoning},
                 {"function_call", read_call},
                 {"function_call_output", read_result},
                 {"custom_tool_call", read_custom_call},
                 {"custom_tool_call_output", read_result}};
    const char *type = "message";
    TRY(read_text(item, "type", &type, error));

    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(type, kinds[i].type) == 0)
            return kinds[i].read(asked, item, error);
    return FAIL(error, BP_UNSUPPORTED, "an item of type '%.60s' is not supported", type);
}

/* Earlier responses -------------------------------------------------------------------------- */

/* The items of the whole input, with those that it only refers to. */
typedef struct {
    order *asked;
    json_t *items;
    json_t *records; /* that have been looked up, by id */
    size_t referred_bytes;
} gathering;

#define MOST_REFERRED_BYTES (64 * MIB)

static bp_status find_record(gathering *input, const char *id, json_t **record, bp_error *error) {
    if (!json_object_get(input->records, id))
        json_object_set_new(input->records, id, history_find(input->asked->responses, id));

    *record = json_object_get(input->records, id);
    if (!*record)
        return FAIL(error, BP_NOT_FOUND,
                    "the response '%.60s' was not found: only recent ones are kept, and none past "
                    "a restart; send the whole conversation as 'input'",
                    id);
    return BP_OK;
}

static json_t *output_of(const json_t *record) {
    return json_object_get(json_object_get(record, "response"), "output");
}

/* An item's id is a prefix, "_", its response's id and a number. */
static bp_status resolve_reference(gathering *input, json_t **item, bp_error *error) {
    const char *id;
    TRY(require_text(*item, "id", &id, error));
    const char *separator = strchr(id, '_');
    char response_id[sizeof RESPONSE_PREFIX + ID_LENGTH];
    format_into(response_id, sizeof response_id, RESPONSE_PREFIX "%s",
                separator ? separator + 1 : id);

    json_t *record;
    TRY(find_record(input, response_id, &record, error));
    size_t index;
    json_array_foreach (output_of(record), index, *item) {
        if (!has_text_at(*item, "id", id))
            continue;

        /* A small body could otherwise stand for a vast conversation. */
        input->referred_bytes += json_dumpb(*item, NULL, 0, JSON_COMPACT);
        if (input->referred_bytes > MOST_REFERRED_BYTES)
            return FAIL(error, SERVER_TOO_LARGE, "the items that are referred to are too large");
        return BP_OK;
    }
    return FAIL(error, BP_NOT_FOUND, "the item '%.60s' was not found", id);
}

static bp_status gather_item(void *user, json_t *item, bp_error *error) {
    gathering *input = user;
    bool is_bare = !field_of(item, "type") && !field_of(item, "role") && field_of(item, "id");
    if (is_bare || has_text_at(item, "type", "item_reference"))
        TRY(resolve_reference(input, &item, error));

    if (json_array_append(input->items, item) != 0)
        return NO_MEMORY(error);
    return read_item(input->asked, item, error);
}

static bp_status gather_input(gathering *input, bp_error *error) {
    const json_t *body = input->asked->body;
    const char *previous_id = NULL;
    TRY(read_text(body, "previous_response_id", &previous_id, error));
    if (previous_id) {
        json_t *record;
        TRY(find_record(input, previous_id, &record, error));
        TRY(read_each(record, "input", gather_item, input, error));
        TRY(read_each(json_object_get(record, "response"), "output", gather_item, input, error));
    }

    json_t *given = field_of(body, "input");
    if (!json_is_string(given))
        return read_each(body, "input", gather_item, input, error);

    json_t *item = json_pack("{s:s, s:O}", "role", "user", "content", given);
    bp_status status = item ? gather_item(input, item, error) : NO_MEMORY(error);
    json_decref(item);
    return status;
}

static bp_status read_input(order *asked, bp_error *error) {
    TRY(add_plain_message(asked, "system", "instructions", error));

    gathering input = {.asked = asked, .items = json_array(), .records = json_object()};
    bp_status status;
    if (json_object_set_new(asked->notes, INPUT_NOTE, input.items) != 0 || !input.records)
        status = NO_MEMORY(error);
    else
        status = gather_input(&input, error);
    json_decref(input.records);

    if (status == BP_OK && !json_array_size(asked->messages))
        return FAIL(error, BP_INVALID, "'input' is required, and may not be empty");
    return status;
}

/* Tools -------------------------------------------------------------------------------------- */

typedef struct {
    order *asked;
    json_t *space; /* the name of the namespace that is being read, or null */
} tool_scope;

/* To the model, a tool that takes plain text is a function of one string. */
static bp_status add_custom_tool(order *asked, const char *name, const json_t *tool,
                                 bp_error *error) {
    if (has_text_at(json_object_get(tool, "format"), "type", "grammar"))
        return FAIL(error, BP_UNSUPPORTED,
                    "a custom tool with a grammar is not supported; make it a function");

    json_t *schema = json_pack("{s:s, s:{s:{s:s}}, s:[s]}", "type", "object", "properties", "input",
                               "type", "string", "required", "input");
    bp_status status = schema ? add_tool(asked, name, tool, schema, error) : NO_MEMORY(error);
    json_decref(schema);
    return status;
}

static bp_status read_callable(const tool_scope *scope, const json_t *tool, bool is_custom,
                               bp_error *error) {
    order *asked = scope->asked;
    json_t *note = json_pack("{s:O?, s:O*, s:b}", "name", json_object_get(tool, "name"),
                             "namespace", scope->space, "is_custom", is_custom);
    if (!note)
        return NO_MEMORY(error);

    const char *name;
    bp_status status = read_tool_name(asked, note, &name, error);
    if (status == BP_OK && json_object_set(json_object_get(asked->notes, TOOLS_NOTE), name, note))
        status = NO_MEMORY(error);
    json_decref(note);
    TRY(status);
    if (is_custom)
        return add_custom_tool(asked, name, tool, error);

    json_t *schema = NULL;
    TRY(read_value(tool, "parameters", JSON_OBJECT, &schema, error));
    return add_tool(asked, name, tool, schema, error);
}

static bp_status read_tool(void *user, json_t *tool, bp_error *error) {
    const tool_scope *scope = user;
    const char *type;
    TRY(require_text(tool, "type", &type, error));
    if (strcmp(type, "function") == 0 || strcmp(type, "custom") == 0)
        return read_callable(scope, tool, strcmp(type, "custom") == 0, error);
    if (strcmp(type, "namespace") != 0 || scope->space)
        return skip_hosted_tool(scope->asked, type, error);

    tool_scope inner = {.asked = scope->asked};
    TRY(require_value(tool, "name", JSON_STRING, &inner.space, error));
    return read_each(tool, "tools", read_tool, &inner, error);
}

static bp_status read_tools(order *asked, bp_error *error) {
    if (json_object_set_new(asked->notes, TOOLS_NOTE, json_object()) != 0)
        return NO_MEMORY(error);

    TRY(read_each(asked->body, "tools", read_tool, &(tool_scope){.asked = asked}, error));
    return read_tool_choice(asked, error);
}

/* The rest ----------------------------------------------------------------------------------- */

static bp_status read_output_choices(order *asked, bp_error *error) {
    static const refused_field refused[] = {{"verbosity", "\"medium\"", NULL}, {0}};
    json_t *text = NULL, *format = NULL, *reasoning = NULL, *include = NULL, *included;
    TRY(read_value(asked->body, "text", JSON_OBJECT, &text, error));
    TRY(refuse_fields(text, refused, error));
    TRY(read_value(text, "format", JSON_OBJECT, &format, error));
    TRY(read_format(asked, format, error));

    const char *effort = NULL;
    TRY(read_value(asked->body, "reasoning", JSON_OBJECT, &reasoning, error));
    TRY(read_text(reasoning, "effort", &effort, error));
    TRY(set_effort(asked, effort, error));

    bp_request_options *options = &asked->options;
    TRY(read_count(asked->body, "top_logprobs", 0, BP_MOST_ALTERNATIVES, &options->alternatives,
                   error));
    TRY(read_value(asked->body, "include", JSON_ARRAY, &include, error));
    size_t index;
    json_array_foreach (include, index, included)
        if (json_is_string(included) && ends_with(json_string_value(included), ".logprobs"))
            options->flags |= BP_REQUEST_LOGPROBS;
    if (options->alternatives)
        options->flags |= BP_REQUEST_LOGPROBS;
    return BP_OK;
}

bp_status read_responses_order(order *asked, bp_error *error) {
    static const refused_field refused[] = {{"background", "false", NULL},
                                            {"conversation", NULL, "use 'previous_response_id'"},
                                            {"prompt", NULL, "use 'instructions'"},
                                            {"moderation", NULL, NULL},
                                            {"context_management", NULL, NULL},
                                            {"response_format", NULL, "use 'text.format'"},
                                            {0}};
    bool is_kept = true;
    TRY(refuse_fields(asked->body, refused, error));
    TRY(read_flag(asked->body, "stream", &asked->streams, error));
    TRY(read_flag(asked->body, "store", &is_kept, error));

    TRY(read_input(asked, error));
    TRY(read_tools(asked, error));
    TRY(read_output_choices(asked, error));
    TRY(read_template_variables(asked, error));
    TRY(read_limit(asked, asked->body, "max_output_tokens", error));
    TRY(read_stops(asked, asked->body, "stop", error));
    return read_sampling(asked, asked->body, error);
}
