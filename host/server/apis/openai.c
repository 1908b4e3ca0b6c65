/* What OpenAI's APIs share: errors, tools, formats, and the frame of a completion. */
#include "openai.h"

/* Errors ------------------------------------------------------------------------------------- */

static json_t *write_error(bp_status status, const char *message) {
    const status_names *names = names_of_status(status);
    return json_pack("{s:{s:o, s:s, s:n, s:s}}", "error", "message", string_from_text(message),
                     "type", names->openai_type, "param", "code", names->code);
}

static bp_status refuse_length(size_t tokens, uint32_t most, bp_error *error) {
    return FAIL(error, SERVER_TOO_LONG,
                "This model's maximum context length is %u tokens. However, your messages resulted "
                "in %zu tokens, which exceeds the context window. Please reduce the length of the "
                "messages.",
                most, tokens);
}

const error_style openai_errors = {write_error, refuse_length};

/* Reading ------------------------------------------------------------------------------------ */

bp_status read_format(order *asked, const json_t *format, bp_error *error) {
    const char *type = "text";
    if (json_object_size(format))
        TRY(require_text(format, "type", &type, error));
    if (strcmp(type, "text") == 0)
        return BP_OK;

    /* Chat wraps the schema once more. */
    json_t *wrapper = (json_t *)format, *schema = NULL;
    TRY(read_value(format, "json_schema", JSON_OBJECT, &wrapper, error));
    if (strcmp(type, "json_object") == 0)
        TRY(read_value(wrapper, "schema", JSON_OBJECT, &schema, error));
    else if (strcmp(type, "json_schema") == 0)
        TRY(require_value(wrapper, "schema", JSON_OBJECT, &schema, error));
    else
        return FAIL(error, BP_UNSUPPORTED,
                    "the format must be text, json_object or json_schema, not '%.40s'", type);
    return constrain_to_schema(asked, schema, error);
}

/* Beside OpenAI's field, there are llama-server's, and one for a regex. */
static bp_status read_constraints(order *asked, bp_error *error) {
    json_t *format = NULL, *schema = NULL;
    const char *grammar = "", *regex = "";
    TRY(read_value(asked->body, "response_format", JSON_OBJECT, &format, error));
    TRY(read_value(asked->body, "json_schema", JSON_OBJECT, &schema, error));
    TRY(read_text(asked->body, "grammar", &grammar, error));
    TRY(read_text(asked->body, "regex", &regex, error));

    if (schema)
        TRY(constrain_to_schema(asked, schema, error));
    if (*grammar)
        TRY(constrain(asked, BP_CONSTRAINT_GRAMMAR, grammar, error));
    if (*regex)
        TRY(constrain(asked, BP_CONSTRAINT_REGEX, regex, error));
    return read_format(asked, format, error);
}

bp_status read_completion_fields(order *asked, bp_error *error) {
    static const refused_field refused[] = {
        {"guided_json", NULL, "use 'response_format'"},
        {"guided_regex", NULL, "use 'regex'"},
        {"guided_choice", NULL, "use 'regex'"},
        {"guided_grammar", NULL, "use 'grammar'"},
        {"structured_outputs", NULL, "use 'response_format', 'regex' or 'grammar'"},
        {"prompt_logprobs", NULL, NULL},
        {"truncate_prompt_tokens", NULL, NULL},
        {"include_stop_str_in_output", "false", NULL},
        {0}};
    const json_t *body = asked->body;
    TRY(refuse_fields(body, refused, error));

    json_t *stream_options = NULL;
    bool is_set = false;
    TRY(read_flag(body, "stream", &asked->streams, error));
    TRY(read_value(body, "stream_options", JSON_OBJECT, &stream_options, error));
    TRY(read_flag(stream_options, "include_usage", &is_set, error));

    TRY(read_count(body, "n", 1, MOST_CHOICES, &asked->choices, error));
    TRY(read_limit(asked, body, "n_predict", error));
    TRY(read_limit(asked, body, "max_tokens", error));
    TRY(read_limit(asked, body, "max_completion_tokens", error));
    TRY(read_stops(asked, body, "stop", error));
    TRY(read_sampling(asked, body, error));
    return read_constraints(asked, error);
}

bp_status read_function_tool(void *asked, json_t *tool, bp_error *error) {
    const char *type = "function", *name;
    TRY(read_text(tool, "type", &type, error));
    if (strcmp(type, "function") != 0)
        return FAIL(error, BP_UNSUPPORTED,
                    "a tool of type '%.60s' is not supported; only functions are", type);

    json_t *function, *schema = NULL;
    TRY(require_value(tool, "function", JSON_OBJECT, &function, error));
    TRY(require_text(function, "name", &name, error));
    TRY(read_value(function, "parameters", JSON_OBJECT, &schema, error));
    return add_tool(asked, name, function, schema, error);
}

bp_status read_tool_name(order *asked, const json_t *named, const char **name, bp_error *error) {
    const char *space = "";
    TRY(require_text(named, "name", name, error));
    TRY(read_text(named, "namespace", &space, error));
    if (!*space)
        return BP_OK;

    /* It is kept under itself, so that no later name frees it. */
    json_t *joined = json_sprintf("%s%s%s", space, ends_with(space, "__") ? "" : "__", *name);
    const json_t *known = joined ? json_object_get(asked->notes, json_string_value(joined)) : NULL;
    if (known)
        json_decref(joined);
    else if (json_object_set_new(asked->notes, json_string_value(joined), joined) != 0)
        return NO_MEMORY(error);

    *name = json_string_value(known ? known : joined);
    return BP_OK;
}

/* Chat wraps the name once more. */
static bp_status read_chosen_name(order *asked, const json_t *choice, const char **name,
                                  bp_error *error) {
    const char *type;
    TRY(require_text(choice, "type", &type, error));
    if (strcmp(type, "function") != 0 && strcmp(type, "custom") != 0)
        return FAIL(error, BP_UNSUPPORTED, "a 'tool_choice' of type '%.60s' is not supported",
                    type);

    json_t *named = (json_t *)choice;
    TRY(read_value(choice, type, JSON_OBJECT, &named, error));
    return read_tool_name(asked, named, name, error);
}

static bp_status read_tool_mode(order *asked, const char *mode, bp_error *error) {
    static const char *const modes[] = {
        [BP_TOOLS_AUTO] = "auto", [BP_TOOLS_NONE] = "none", [BP_TOOLS_REQUIRED] = "required"};
    for (uint32_t i = 0; i < COUNT_OF(modes); i++) {
        if (strcmp(mode, modes[i]) == 0) {
            asked->options.tool_choice = i;
            return BP_OK;
        }
    }
    return FAIL(error, BP_INVALID, "'tool_choice' must be auto, none, required or an object");
}

typedef struct {
    order *asked;
    json_t *names;
} allowed_tools;

static bp_status allow_tool(void *user, json_t *tool, bp_error *error) {
    allowed_tools *allowed = user;
    const char *name;
    TRY(read_chosen_name(allowed->asked, tool, &name, error));
    return json_object_set_new(allowed->names, name, json_true()) == 0 ? BP_OK : NO_MEMORY(error);
}

static bp_status read_allowed_tools(order *asked, json_t *choice, bp_error *error) {
    const char *mode = "auto";
    TRY(read_value(choice, "allowed_tools", JSON_OBJECT, &choice, error));
    TRY(read_text(choice, "mode", &mode, error));
    TRY(read_tool_mode(asked, mode, error));

    allowed_tools allowed = {asked, json_object()};
    bp_status status = read_each(choice, "tools", allow_tool, &allowed, error);
    if (status == BP_OK)
        status = keep_tools(asked, allowed.names, error);
    json_decref(allowed.names);
    return status;
}

bp_status read_tool_choice(order *asked, bp_error *error) {
    TRY(read_request_flag(asked, asked->body, "parallel_tool_calls", false, BP_REQUEST_ONE_CALL,
                          error));

    json_t *choice = field_of(asked->body, "tool_choice");
    if (!choice)
        return BP_OK;
    if (!json_is_object(choice))
        return read_tool_mode(asked, text_at(asked->body, "tool_choice"), error);
    if (has_text_at(choice, "type", "allowed_tools"))
        return read_allowed_tools(asked, choice, error);

    /* A named function is called exactly once. */
    asked->options.tool_choice = BP_TOOLS_REQUIRED;
    asked->options.flags |= BP_REQUEST_ONE_CALL;
    return read_chosen_name(asked, choice, &asked->options.tool_name, error);
}

bp_status read_template_variables(order *asked, bp_error *error) {
    json_t *variables = NULL, *value;
    TRY(read_value(asked->body, "chat_template_kwargs", JSON_OBJECT, &variables, error));

    const char *name;
    json_object_foreach (variables, name, value) {
        if (strcmp(name, "messages") == 0 || strcmp(name, "tools") == 0)
            return FAIL(error, BP_INVALID, "'chat_template_kwargs' may not set '%s'", name);
        TRY(set_variable(asked, name, json_incref(value), error));
    }
    return BP_OK;
}

/* Writing ------------------------------------------------------------------------------------ */

json_t *write_finish_reason(const reply_choice *choice) {
    if (was_cut(choice))
        return json_string("length");

    /* A stop string may end the text that follows a call, and the call must still be run. */
    for (size_t i = 0; i < choice->part_count; i++)
        if (choice->parts[i].kind == PART_CALL)
            return json_string("tool_calls");
    return json_string("stop");
}

static json_t *write_usage(const reply *answer) {
    reply_usage usage = usage_of(answer);
    return json_pack("{s:i, s:i, s:i, s:{s:i}, s:{s:i}}", "prompt_tokens", usage.prompt,
                     "completion_tokens", usage.generated, "total_tokens",
                     usage.prompt + usage.generated, "prompt_tokens_details", "cached_tokens",
                     usage.cached, "completion_tokens_details", "reasoning_tokens",
                     usage.reasoning);
}

static json_t *write_rate(uint32_t tokens, uint64_t nanoseconds) {
    return short_real(nanoseconds ? (double)tokens * SECOND_NS / (double)nanoseconds : 0);
}

/* llama-server's field, which chat programs show. The first token comes with the prompt. */
static json_t *write_timings(const reply *answer) {
    reply_usage usage = usage_of(answer);
    uint32_t read = usage.prompt - usage.cached;
    uint32_t later = usage.generated - MIN(usage.generated, answer->choice_count);
    return json_pack("{s:i, s:i, s:o, s:o, s:i, s:o, s:o}", "cache_n", usage.cached, "prompt_n",
                     read, "prompt_ms", short_real((double)usage.reading_ns / 1e6),
                     "prompt_per_second", write_rate(read, usage.reading_ns), "predicted_n",
                     usage.generated, "predicted_ms", short_real((double)usage.generating_ns / 1e6),
                     "predicted_per_second", write_rate(later, usage.generating_ns));
}

static json_t *write_frame(const reply *answer, const char *id_prefix, const char *object,
                           json_t *choices) {
    return json_pack("{s:s+, s:s, s:I, s:o, s:o}", "id", id_prefix, answer->id, "object", object,
                     "created", (json_int_t)answer->created, "model",
                     string_from_text(answer->model), "choices", choices);
}

static json_t *with_usage(const reply *answer, json_t *frame) {
    frame = with_field(frame, "usage", write_usage(answer));
    return with_field(frame, "timings", write_timings(answer));
}

json_t *write_completion(const reply *answer, const completion_kind *kind,
                         json_t *(*write_choice)(const reply *, const reply_choice *)) {
    json_t *choices = json_array();
    for (uint32_t i = 0; i < answer->choice_count; i++)
        choices = with_item(choices, write_choice(answer, &answer->choices[i]));
    return with_usage(answer, write_frame(answer, kind->id_prefix, kind->whole_object, choices));
}

static bool wants_usage(const reply *answer) {
    const json_t *options = json_object_get(answer->asked->body, "stream_options");
    return json_is_true(json_object_get(options, "include_usage"));
}

json_t *write_chunk(const reply *answer, const completion_kind *kind, json_t *choice) {
    json_t *chunk =
        write_frame(answer, kind->id_prefix, kind->chunk_object, with_item(json_array(), choice));
    if (wants_usage(answer))
        return with_field(chunk, "usage", json_null());
    if (answer->ended_count == answer->choice_count)
        return with_field(chunk, "timings", write_timings(answer));
    return chunk;
}

void send_chunk(reply *answer, const completion_kind *kind, json_t *choice) {
    send_event(answer, NULL, write_chunk(answer, kind, choice));
}

void finish_completion_stream(reply *answer, const completion_kind *kind) {
    if (wants_usage(answer)) {
        json_t *chunk = write_frame(answer, kind->id_prefix, kind->chunk_object, json_array());
        send_event(answer, NULL, with_usage(answer, chunk));
    }
    put_text(answer->out, "data: [DONE]\n\n");
}

void fail_completion_stream(reply *answer, bp_status status, const char *message) {
    send_event(answer, NULL, write_error(status, message));
}

void send_comment(reply *answer) {
    put_text(answer->out, ": waiting\n\n");
}
