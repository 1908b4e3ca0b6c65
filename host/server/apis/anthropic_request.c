/* Reads a request to Anthropic's /v1/messages, whose messages are lists of blocks. */
#include "apis.h"

/* Claude Code starts its system prompt with this block. It is meant for Anthropic's servers, and
 * changes with each request, so no prompt would start as an earlier one did. */
#define BILLING_BLOCK "x-anthropic-billing-header:"

/* Blocks ------------------------------------------------------------------------------------- */

static bp_status add_document(json_t *message, const json_t *block, bp_error *error) {
    json_t *source;
    TRY(require_value(block, "source", JSON_OBJECT, &source, error));
    if (json_is_true(json_object_get(json_object_get(block, "citations"), "enabled")))
        return FAIL(error, BP_UNSUPPORTED, "citations are not supported");

    TRY(add_text(message, "content", block, "title", error));
    TRY(add_text(message, "content", block, "context", error));
    if (has_text_at(source, "type", "text"))
        return add_text(message, "content", source, "data", error);
    if (has_text_at(source, "type", "content"))
        return add_content(message, source, "content", error);
    return FAIL(error, BP_UNSUPPORTED, "a document is supported only as plain text");
}

/* Any block that comes down to text or an image. */
static bp_status add_block(void *message, json_t *block, bp_error *error) {
    if (has_text_at(block, "type", "document"))
        return add_document(message, block, error);
    if (has_text_at(block, "type", "tool_reference"))
        return add_text(message, "content", block, "tool_name", error);
    if (!has_text_at(block, "type", "search_result"))
        return add_part(message, block, error);

    TRY(add_text(message, "content", block, "title", error));
    TRY(add_text(message, "content", block, "source", error));
    return add_content(message, block, "content", error);
}

static bp_status read_result(order *asked, const json_t *block, bp_error *error) {
    const char *id;
    json_t *message;
    bool has_failed = false;
    TRY(require_text(block, "tool_use_id", &id, error));
    TRY(read_flag(block, "is_error", &has_failed, error));
    TRY(add_result(asked, id, &message, error));

    /* Templates have no other way to say so. */
    if (has_failed &&
        json_array_append_new(json_object_get(message, "content"), json_string("Error:")))
        return NO_MEMORY(error);
    if (json_is_array(field_of(block, "content")))
        return read_each(block, "content", add_block, message, error);
    return add_content(message, block, "content", error);
}

static bp_status read_call(json_t *message, const json_t *block, bp_error *error) {
    const char *id, *name;
    json_t *input = NULL;
    TRY(require_text(block, "id", &id, error));
    TRY(require_text(block, "name", &name, error));
    TRY(read_value(block, "input", JSON_OBJECT, &input, error));
    return add_call(message, id, name, input, error);
}

static bp_status read_thought(json_t *message, json_t *block, bp_error *error) {
    const char *signature = text_at(block, "signature");
    if (starts_with(signature, HIDDEN_THINKING)) {
        json_t *thinking = json_string(signature + strlen(HIDDEN_THINKING));
        if (json_object_set_new(block, "thinking", thinking) != 0)
            return NO_MEMORY(error);
    }
    return add_text(message, "reasoning_content", block, "thinking", error);
}

typedef struct {
    order *asked;
    const char *role;
} turn;

/* Messages of one role that follow each other are one turn. A result is a message of its own. */
static bp_status read_block(void *user, json_t *block, bp_error *error) {
    const turn *speaker = user;
    if (has_text_at(block, "type", "tool_result"))
        return read_result(speaker->asked, block, error);
    if (has_text_at(block, "type", "redacted_thinking") ||
        (strcmp(speaker->role, "system") == 0 &&
         starts_with(text_at(block, "text"), BILLING_BLOCK)))
        return BP_OK;

    json_t *message;
    TRY(continue_message(speaker->asked, speaker->role, &message, error));
    bool is_own = strcmp(speaker->role, "assistant") == 0;
    if (is_own && has_text_at(block, "type", "tool_use"))
        return read_call(message, block, error);
    if (is_own && has_text_at(block, "type", "thinking"))
        return read_thought(message, block, error);
    return add_block(message, block, error);
}

static bp_status read_turn(turn speaker, const json_t *from, const char *key, bp_error *error) {
    if (json_is_array(field_of(from, key)))
        return read_each(from, key, read_block, &speaker, error);

    json_t *message;
    TRY(continue_message(speaker.asked, speaker.role, &message, error));
    return add_content(message, from, key, error);
}

static bp_status read_message(void *asked, json_t *given, bp_error *error) {
    const char *role;
    TRY(require_text(given, "role", &role, error));
    if (strcmp(role, "user") != 0 && strcmp(role, "assistant") != 0 && strcmp(role, "system") != 0)
        return FAIL(error, BP_INVALID, "'role' must be user, assistant or system, not '%.40s'",
                    role);
    if (!field_of(given, "content"))
        return FAIL(error, BP_INVALID, "'content' is required");
    return read_turn((turn){asked, role}, given, "content", error);
}

static bp_status read_conversation(order *asked, bp_error *error) {
    if (json_is_array(field_of(asked->body, "system")))
        TRY(read_turn((turn){asked, "system"}, asked->body, "system", error));
    else
        TRY(add_plain_message(asked, "system", "system", error));

    size_t system_count = json_array_size(asked->messages);
    TRY(read_each(asked->body, "messages", read_message, asked, error));
    if (json_array_size(asked->messages) == system_count)
        return FAIL(error, BP_INVALID, "'messages' is required, and may not be empty");
    return continue_last_reply(asked, error);
}

/* Tools -------------------------------------------------------------------------------------- */

static bp_status read_tool(void *asked, json_t *tool, bp_error *error) {
    const char *type = "custom", *name;
    TRY(read_text(tool, "type", &type, error));
    if (starts_with(type, "web_") || starts_with(type, "tool_search_"))
        return skip_hosted_tool(asked, type, error);
    if (strcmp(type, "custom") != 0)
        return FAIL(error, BP_UNSUPPORTED,
                    "a tool of type '%.60s' is not supported; give it an 'input_schema' instead",
                    type);

    json_t *schema;
    TRY(require_text(tool, "name", &name, error));
    TRY(require_value(tool, "input_schema", JSON_OBJECT, &schema, error));

    /* JSON Schema has a place for these, which a template shows. */
    json_t *examples = NULL;
    TRY(read_value(tool, "input_examples", JSON_ARRAY, &examples, error));
    if (examples && json_object_set(schema, "examples", examples) != 0)
        return NO_MEMORY(error);
    return add_tool(asked, name, tool, schema, error);
}

static bp_status read_tool_choice(order *asked, bp_error *error) {
    json_t *choice = NULL;
    TRY(read_value(asked->body, "tool_choice", JSON_OBJECT, &choice, error));
    TRY(read_request_flag(asked, choice, "disable_parallel_tool_use", true, BP_REQUEST_ONE_CALL,
                          error));
    if (!choice || has_text_at(choice, "type", "auto"))
        return BP_OK;

    bp_request_options *options = &asked->options;
    options->tool_choice = has_text_at(choice, "type", "none") ? BP_TOOLS_NONE : BP_TOOLS_REQUIRED;
    if (has_text_at(choice, "type", "none") || has_text_at(choice, "type", "any"))
        return BP_OK;
    if (!has_text_at(choice, "type", "tool"))
        return FAIL(error, BP_INVALID, "the type of 'tool_choice' must be auto, any, tool or none");
    return require_text(choice, "name", &options->tool_name, error);
}

/* The rest ----------------------------------------------------------------------------------- */

/* In this API a model thinks only when it is asked to. */
static bp_status read_thinking(order *asked, const json_t *output, bp_error *error) {
    json_t *thinking = NULL;
    const char *type = "disabled", *effort = NULL;
    TRY(read_value(asked->body, "thinking", JSON_OBJECT, &thinking, error));
    if (thinking)
        TRY(require_text(thinking, "type", &type, error));

    /* A message may change the effort from there on. */
    const json_t *messages = json_object_get(asked->body, "messages");
    TRY(read_text(output, "effort", &effort, error));
    for (size_t i = 0; i < json_array_size(messages); i++)
        TRY(read_text(field_of(json_array_get(messages, i), "output_config"), "effort", &effort,
                      error));
    TRY(set_effort(asked, effort, error));

    bool thinks = strcmp(type, "disabled") != 0;
    if (thinks && strcmp(type, "enabled") != 0 && strcmp(type, "adaptive") != 0 &&
        strcmp(type, "between_tools") != 0)
        return FAIL(error, BP_INVALID,
                    "the type of 'thinking' must be enabled, adaptive or disabled");

    TRY(read_count(thinking, "budget_tokens", 1, INT32_MAX, &asked->options.most_reasoning_tokens,
                   error));
    return set_variable(asked, "enable_thinking", json_boolean(thinks), error);
}

static bp_status read_output(order *asked, bp_error *error) {
    json_t *output = NULL, *format = NULL, *schema;
    TRY(read_value(asked->body, "output_config", JSON_OBJECT, &output, error));
    TRY(read_thinking(asked, output, error));

    /* The first is its name in the beta. */
    TRY(read_value(asked->body, "output_format", JSON_OBJECT, &format, error));
    TRY(read_value(output, "format", JSON_OBJECT, &format, error));
    if (!format)
        return BP_OK;
    if (!has_text_at(format, "type", "json_schema"))
        return FAIL(error, BP_UNSUPPORTED, "the type of the output's format must be json_schema");

    TRY(require_value(format, "schema", JSON_OBJECT, &schema, error));
    return constrain_to_schema(asked, schema, error);
}

/* Claude Code always sends the one about old thinking, which here is the template's to keep or
 * drop.
 */
static bp_status check_edit(void *user, json_t *edit, bp_error *error) {
    (void)user;
    const char *type = text_at(edit, "type");
    if (starts_with(type, "clear_thinking"))
        return BP_OK;
    return FAIL(error, BP_UNSUPPORTED, "'context_management' of type '%.60s' is not supported",
                type);
}

bp_status read_messages_order(order *asked, bp_error *error) {
    static const refused_field refused[] = {
        {"container", NULL, NULL}, {"mcp_servers", NULL, NULL}, {0}};
    TRY(refuse_fields(asked->body, refused, error));
    TRY(read_each(field_of(asked->body, "context_management"), "edits", check_edit, NULL, error));
    TRY(read_flag(asked->body, "stream", &asked->streams, error));

    TRY(read_conversation(asked, error));
    TRY(read_each(asked->body, "tools", read_tool, asked, error));
    TRY(read_tool_choice(asked, error));
    TRY(read_output(asked, error));
    TRY(read_limit(asked, asked->body, "max_tokens", error));
    TRY(read_stops(asked, asked->body, "stop_sequences", error));
    return read_sampling(asked, asked->body, error);
}
