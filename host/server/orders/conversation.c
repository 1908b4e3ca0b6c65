/* Builds the conversation that the engine takes, which has the shape of OpenAI's chat. */
#include "orders.h"

#define MOST_CALLS 1024 /* in one message */
#define HOSTED_TOOL_NOTE "hosted_tool"

/* Both take the value over. */
static bp_status set_field(json_t *object, const char *key, json_t *value, bp_error *error) {
    return json_object_set_new(object, key, value) == 0 ? BP_OK : NO_MEMORY(error);
}

static bp_status append_under(json_t *object, const char *key, json_t *value, bp_error *error) {
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    if (json_array_append_new(json_object_get(object, key), value) != 0)
        return NO_MEMORY(error);
    return BP_OK;
}

/* Messages ----------------------------------------------------------------------------------- */

static json_t *last_message(const order *asked) {
    return json_array_get(asked->messages, json_array_size(asked->messages) - 1);
}

bp_status add_message(order *asked, const char *role, json_t **message, bp_error *error) {
    static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};
    size_t row = 0;
    while (row < COUNT_OF(roles) && strcmp(role, roles[row]) != 0)
        row++;
    if (row == COUNT_OF(roles))
        return FAIL(error, BP_INVALID,
                    "'role' must be system, developer, user, assistant or tool, not '%.40s'", role);

    *message = json_pack("{s:s, s:[]}", "role", role, "content");
    return json_array_append_new(asked->messages, *message) == 0 ? BP_OK : NO_MEMORY(error);
}

bp_status continue_message(order *asked, const char *role, json_t **message, bp_error *error) {
    *message = last_message(asked);
    if (*message && has_text_at(*message, "role", role))
        return BP_OK;
    return add_message(asked, role, message, error);
}

bp_status add_text(json_t *message, const char *key, const json_t *from, const char *from_key,
                   bp_error *error) {
    json_t *text = NULL;
    TRY(read_value(from, from_key, JSON_STRING, &text, error));
    if (!json_string_length(text))
        return BP_OK;
    return append_under(message, key, json_incref(text), error);
}

bp_status add_part(void *message, json_t *part, bp_error *error) {
    const char *type;
    TRY(require_text(part, "type", &type, error));
    if (strcmp(type, "refusal") == 0)
        return add_text(message, "content", part, "refusal", error);
    if (strstr(type, "image"))
        return add_image_part(message, part, error);
    if (strcmp(type, "text") != 0 && !ends_with(type, "put_text"))
        return FAIL(error, BP_UNSUPPORTED,
                    "a part of type '%.40s' is not supported; only text and images are", type);

    json_t *text;
    TRY(require_value(part, "text", JSON_STRING, &text, error));
    return add_text(message, "content", part, "text", error);
}

bp_status add_content(json_t *message, const json_t *from, const char *from_key, bp_error *error) {
    const json_t *content = field_of(from, from_key);
    if (json_is_array(content))
        return read_each(from, from_key, add_part, message, error);
    if (content && !json_is_string(content))
        return FAIL(error, BP_INVALID, "'%s' must be a string or a list of parts", from_key);
    return add_text(message, "content", from, from_key, error);
}

bp_status add_plain_message(order *asked, const char *role, const char *body_key, bp_error *error) {
    json_t *message;
    TRY(add_message(asked, role, &message, error));
    TRY(add_content(message, asked->body, body_key, error));

    if (!json_array_size(json_object_get(message, "content")))
        json_array_remove(asked->messages, json_array_size(asked->messages) - 1);
    return BP_OK;
}

bp_status add_call(json_t *message, const char *id, const char *name, const json_t *arguments,
                   bp_error *error) {
    if (arguments && !json_is_object(arguments) && !json_is_string(arguments))
        return FAIL(error, BP_INVALID, "a call's arguments must be an object, or JSON in a string");
    if (json_array_size(json_object_get(message, "tool_calls")) == MOST_CALLS)
        return FAIL(error, BP_INVALID, "a message may have %d tool calls at most", MOST_CALLS);

    json_t *text;
    if (json_is_object(arguments)) {
        char *written = dump_json(arguments);
        text = json_string(written);
        free(written);
    } else if (json_string_length(arguments)) {
        text = json_incref((json_t *)arguments);
    } else {
        text = json_string("{}");
    }

    return append_under(message, "tool_calls",
                        json_pack("{s:s*, s:s, s:{s:s, s:o}}", "id", id, "type", "function",
                                  "function", "name", name, "arguments", text),
                        error);
}

bp_status add_result(order *asked, const char *call_id, json_t **message, bp_error *error) {
    TRY(add_message(asked, "tool", message, error));
    if (!call_id)
        return BP_OK;
    return set_field(*message, "tool_call_id", json_string(call_id), error);
}

/* Tools -------------------------------------------------------------------------------------- */

bp_status add_tool(order *asked, const char *name, const json_t *about, json_t *schema,
                   bp_error *error) {
    json_t *description = NULL;
    bool is_strict = false;
    TRY(read_value(about, "description", JSON_STRING, &description, error));
    TRY(read_flag(about, "strict", &is_strict, error));

    /* Templates take it that every tool has both. */
    json_t *function = json_pack(
        "{s:s, s:o, s:o}", "name", name, "description",
        description ? json_incref(description) : json_string(""), "parameters",
        schema ? json_incref(schema) : json_pack("{s:s, s:{}}", "type", "object", "properties"));
    if (is_strict)
        function = with_field(function, "strict", json_true());
    return append_under(asked->conversation, "tools",
                        json_pack("{s:s, s:o}", "type", "function", "function", function), error);
}

bp_status skip_hosted_tool(order *asked, const char *type, bp_error *error) {
    return set_field(asked->notes, HOSTED_TOOL_NOTE, json_string(type), error);
}

static const char *name_of_tool(const json_t *tool) {
    return text_at(json_object_get(tool, "function"), "name");
}

bp_status keep_tools(order *asked, const json_t *names, bp_error *error) {
    json_t *kept = json_array(), *tool;
    size_t index;
    json_array_foreach (json_object_get(asked->conversation, "tools"), index, tool)
        if (json_object_get(names, name_of_tool(tool)))
            kept = with_item(kept, json_incref(tool));

    bool has_all = json_array_size(kept) >= json_object_size(names);
    TRY(set_field(asked->conversation, "tools", kept, error));
    if (!has_all)
        return FAIL(error, BP_INVALID, "'tool_choice' allows a tool that isn't among the tools");
    return BP_OK;
}

static bp_status check_tools(order *asked, bp_error *error) {
    const json_t *tools = json_object_get(asked->conversation, "tools");
    const char *hosted = text_at(asked->notes, HOSTED_TOOL_NOTE);
    bp_request_options *options = &asked->options;

    if (!json_array_size(tools)) {
        if (*hosted && options->tool_choice != BP_TOOLS_NONE)
            return FAIL(error, BP_UNSUPPORTED,
                        "a tool of type '%.60s' is not supported; only functions are", hosted);
        if (options->tool_choice == BP_TOOLS_REQUIRED)
            return FAIL(error, BP_INVALID, "'tool_choice' demands a call, but there are no tools");

        json_object_del(asked->conversation, "tools");
        options->tool_choice = BP_TOOLS_AUTO;
        options->flags &= ~(uint32_t)BP_REQUEST_ONE_CALL;
    }

    bool is_known = !options->tool_name;
    for (size_t i = 0; !is_known && i < json_array_size(tools); i++)
        is_known = strcmp(name_of_tool(json_array_get(tools, i)), options->tool_name) == 0;
    if (!is_known)
        return FAIL(error, BP_INVALID, "'tool_choice' names '%.100s', which isn't among the tools",
                    options->tool_name);
    return BP_OK;
}

/* The template's variables ------------------------------------------------------------------- */

bp_status set_variable(order *asked, const char *name, json_t *value, bp_error *error) {
    return set_field(asked->conversation, name, value, error);
}

bp_status set_effort(order *asked, const char *effort, bp_error *error) {
    static const char *const levels[] = {"none", "minimal", "low", "medium", "high"};
    if (!effort)
        return BP_OK;

    /* Templates know nothing higher. */
    if (strcmp(effort, "xhigh") == 0 || strcmp(effort, "max") == 0)
        effort = "high";
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (strcmp(effort, levels[i]) == 0)
            return set_variable(asked, "reasoning_effort", json_string(effort), error);
    return FAIL(error, BP_INVALID,
                "the effort must be none, minimal, low, medium, high, xhigh or max, not '%.40s'",
                effort);
}

bp_status continue_last_reply(order *asked, bp_error *error) {
    const json_t *last = last_message(asked);
    if (!has_text_at(last, "role", "assistant") || json_object_get(last, "tool_calls"))
        return BP_OK;

    /* To go on from nothing is to start a reply. */
    size_t count = json_array_size(asked->messages);
    if (count > 1 && !json_array_size(json_object_get(last, "content"))) {
        json_array_remove(asked->messages, count - 1);
        return BP_OK;
    }

    TRY(set_variable(asked, "add_generation_prompt", json_false(), error));
    return set_variable(asked, "continue_final_message", json_true(), error);
}

/* Finishing ---------------------------------------------------------------------------------- */

/* Takes the texts from *index on, up to the next image. Null if memory ran out. */
static json_t *join_run(const json_t *items, size_t *index) {
    json_t *first = json_array_get(items, (*index)++);
    if (!json_is_string(json_array_get(items, *index)) && first)
        return json_incref(first);

    buffer joined = {0};
    put_bytes(&joined, first ? json_string_value(first) : "", json_string_length(first));
    for (const json_t *text; json_is_string(text = json_array_get(items, *index)); ++*index) {
        put_text(&joined, "\n");
        put_bytes(&joined, json_string_value(text), json_string_length(text));
    }

    json_t *whole = string_from_buffer(&joined);
    free(joined.bytes);
    return whole;
}

static bp_status join_texts(json_t *message, const char *key, bp_error *error) {
    size_t index = 0;
    const json_t *texts = json_object_get(message, key);
    return texts ? set_field(message, key, join_run(texts, &index), error) : BP_OK;
}

/* Content with an image stays a list, of parts. */
static bp_status finish_content(order *asked, json_t *message, bp_error *error) {
    const json_t *items = json_object_get(message, "content");
    uint32_t earlier_images = asked->options.image_count;
    for (size_t i = 0; i < json_array_size(items); i++)
        if (json_is_object(json_array_get(items, i)))
            TRY(take_image(asked, json_array_get(items, i), error));
    if (asked->options.image_count == earlier_images)
        return join_texts(message, "content", error);

    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(items);) {
        if (json_is_object(json_array_get(items, i)))
            parts = with_item(parts, json_incref(json_array_get(items, i++)));
        else
            parts = with_item(parts,
                              json_pack("{s:s, s:o}", "type", "text", "text", join_run(items, &i)));
    }
    return set_field(message, "content", parts, error);
}

bp_status finish_conversation(order *asked, bp_error *error) {
    size_t index;
    json_t *message;
    json_array_foreach (asked->messages, index, message) {
        TRY(finish_content(asked, message, error));
        TRY(join_texts(message, "reasoning_content", error));
    }
    return check_tools(asked, error);
}
