/* OpenAI's /v1/chat/completions. */
#include "openai.h"

static const completion_kind chat_kind = {"chatcmpl-", "chat.completion", "chat.completion.chunk"};

/* Reading ------------------------------------------------------------------------------------ */

static bp_status read_call(void *message, json_t *call, bp_error *error) {
    const char *id = NULL, *name;
    json_t *function;
    TRY(read_text(call, "id", &id, error));
    TRY(require_value(call, "function", JSON_OBJECT, &function, error));
    TRY(require_text(function, "name", &name, error));
    return add_call(message, id, name, field_of(function, "arguments"), error);
}

static bp_status read_own_message(json_t *message, const json_t *given, bp_error *error) {
    static const refused_field refused[] = {
        {"function_call", NULL, "use 'tool_calls'"}, {"audio", NULL, NULL}, {0}};
    TRY(refuse_fields(given, refused, error));

    /* Clients send reasoning back under the name that they know, and some under both. */
    const char *key = field_of(given, "reasoning_content") ? "reasoning_content" : "reasoning";
    TRY(add_text(message, "reasoning_content", given, key, error));
    TRY(add_text(message, "content", given, "refusal", error));
    return read_each(given, "tool_calls", read_call, message, error);
}

static bp_status read_message(void *asked, json_t *given, bp_error *error) {
    const char *role, *call_id = NULL;
    json_t *message, *name = NULL;
    TRY(require_text(given, "role", &role, error));
    TRY(read_text(given, "tool_call_id", &call_id, error));
    TRY(read_value(given, "name", JSON_STRING, &name, error));

    if (strcmp(role, "tool") == 0)
        TRY(add_result(asked, call_id, &message, error));
    else
        TRY(add_message(asked, role, &message, error));
    if (name && json_object_set(message, "name", name) != 0)
        return NO_MEMORY(error);

    TRY(add_content(message, given, "content", error));
    if (strcmp(role, "assistant") == 0)
        return read_own_message(message, given, error);
    if (!field_of(given, "content") && !call_id)
        return FAIL(error, BP_INVALID, "'content' is required");
    return BP_OK;
}

/* OpenAI's field, OpenRouter's, and vLLM's two for going on with the last message. */
static bp_status read_variables(order *asked, bp_error *error) {
    const char *effort = NULL;
    json_t *reasoning = NULL;
    bool reasons = true, continues = false, starts_reply = true;
    TRY(read_value(asked->body, "reasoning", JSON_OBJECT, &reasoning, error));
    TRY(read_text(reasoning, "effort", &effort, error));
    TRY(read_flag(reasoning, "enabled", &reasons, error));
    TRY(read_text(asked->body, "reasoning_effort", &effort, error));
    TRY(set_effort(asked, reasons ? effort : "none", error));

    TRY(read_flag(asked->body, "continue_final_message", &continues, error));
    TRY(read_flag(asked->body, "add_generation_prompt", &starts_reply, error));
    if (continues)
        TRY(set_variable(asked, "continue_final_message", json_true(), error));
    if (continues || !starts_reply)
        TRY(set_variable(asked, "add_generation_prompt", json_false(), error));
    return read_template_variables(asked, error);
}

static bp_status read_order(order *asked, bp_error *error) {
    static const refused_field refused[] = {{"functions", NULL, "use 'tools'"},
                                            {"function_call", "\"none\"", "use 'tool_choice'"},
                                            {"modalities", "[\"text\"]", NULL},
                                            {"audio", NULL, NULL},
                                            {"moderation", NULL, NULL},
                                            {"verbosity", "\"medium\"", NULL},
                                            {"chat_template", NULL, NULL},
                                            {"documents", NULL, "use 'chat_template_kwargs'"},
                                            {"echo", "false", NULL},
                                            {0}};
    TRY(refuse_fields(asked->body, refused, error));
    if (field_of(asked->body, "web_search_options"))
        return FAIL(error, BP_UNSUPPORTED, "'web_search_options' is not supported");

    TRY(read_each(asked->body, "messages", read_message, asked, error));
    if (!json_array_size(asked->messages))
        return FAIL(error, BP_INVALID, "'messages' is required, and may not be empty");

    TRY(read_each(asked->body, "tools", read_function_tool, asked, error));
    TRY(read_tool_choice(asked, error));
    TRY(read_variables(asked, error));
    TRY(read_logprobs(asked, error));
    return read_completion_fields(asked, error);
}

/* Writing ------------------------------------------------------------------------------------ */

static json_t *write_chances(const reply *answer, const reply_choice *choice, size_t first) {
    if (!wants_logprobs(answer))
        return json_null();
    return json_pack("{s:o, s:n}", "content",
                     write_logprobs(answer, choice, first, choice->token_count), "refusal");
}

static json_t *write_call(const reply_part *part) {
    return json_pack("{s:s+, s:s, s:{s:o, s:o}}", "id", "call_", part->id, "type", "function",
                     "function", "name", string_from_text(part->name), "arguments",
                     string_from_buffer(&part->text));
}

static json_t *write_message(const reply_choice *choice) {
    json_t *calls = json_array();
    bool has_kind[PART_CALL + 1] = {false};
    for (size_t i = 0; i < choice->part_count; i++) {
        has_kind[choice->parts[i].kind] = true;
        if (choice->parts[i].kind == PART_CALL)
            calls = with_item(calls, write_call(&choice->parts[i]));
    }

    bool has_only_calls = has_kind[PART_CALL] && !has_kind[PART_TEXT];
    json_t *message =
        json_pack("{s:s, s:o, s:n}", "role", "assistant", "content",
                  has_only_calls ? json_null() : joined_text(choice, PART_TEXT), "refusal");
    if (has_kind[PART_REASONING])
        message = with_field(message, "reasoning_content", joined_text(choice, PART_REASONING));
    if (has_kind[PART_CALL])
        return with_field(message, "tool_calls", calls);

    json_decref(calls);
    return message;
}

static json_t *write_choice(const reply *answer, const reply_choice *choice) {
    return json_pack("{s:i, s:o, s:o, s:o}", "index", choice->index, "message",
                     write_message(choice), "logprobs", write_chances(answer, choice, 0),
                     "finish_reason", write_finish_reason(choice));
}

static json_t *write_whole(const reply *answer) {
    return write_completion(answer, &chat_kind, write_choice);
}

/* Streaming ---------------------------------------------------------------------------------- */

static json_t *write_delta(const reply *answer, reply_choice *choice, json_t *delta) {
    json_t *chances = json_null();
    if (choice->told_tokens < choice->token_count)
        chances = write_chances(answer, choice, choice->told_tokens);
    choice->told_tokens = choice->token_count;

    return json_pack("{s:i, s:o, s:o, s:o}", "index", choice->index, "delta", delta, "logprobs",
                     chances, "finish_reason",
                     choice->reason ? write_finish_reason(choice) : json_null());
}

/* The role goes out with the first token, not before, as clients time that by the first chunk. */
static void send_role(reply *answer, const reply_choice *choice) {
    send_chunk(answer, &chat_kind,
               json_pack("{s:i, s:{s:s, s:s}, s:n, s:n}", "index", choice->index, "delta", "role",
                         "assistant", "content", "", "logprobs", "finish_reason"));
}

/* llama-server's way to ask for it, and to tell it. */
static void send_progress(reply *answer, reply_choice *choice) {
    if (!json_is_true(json_object_get(answer->asked->body, "return_progress")))
        return;

    const bp_request_event *counts = &choice->counts;
    json_t *chunk = write_chunk(answer, &chat_kind, write_delta(answer, choice, json_object()));
    json_t *progress = json_pack("{s:i, s:i, s:i}", "total", counts->prompt_tokens, "cache",
                                 counts->cached_tokens, "processed", counts->read_tokens);
    send_event(answer, NULL, with_field(chunk, "prompt_progress", progress));
}

static void open_part(reply *answer, reply_choice *choice, const reply_part *part) {
    if (choice->part_count == 1)
        send_role(answer, choice);
    if (part->kind != PART_CALL)
        return;

    json_t *call = with_field(write_call(part), "index", json_integer(part->call));
    json_t *delta = json_pack("{s:[o]}", "tool_calls", call);
    send_chunk(answer, &chat_kind, write_delta(answer, choice, delta));
}

static void grow_part(reply *answer, reply_choice *choice, const reply_part *part, json_t *text) {
    json_t *delta;
    if (part->kind == PART_CALL)
        delta = json_pack("{s:[{s:i, s:{s:O}}]}", "tool_calls", "index", part->call, "function",
                          "arguments", text);
    else
        delta = json_pack("{s:O}", part->kind == PART_TEXT ? "content" : "reasoning_content", text);
    send_chunk(answer, &chat_kind, write_delta(answer, choice, delta));
}

static void end_choice(reply *answer, reply_choice *choice) {
    if (!choice->part_count)
        send_role(answer, choice);
    send_chunk(answer, &chat_kind, write_delta(answer, choice, json_object()));
}

static void finish(reply *answer) {
    finish_completion_stream(answer, &chat_kind);
}

const api chat_api = {.errors = &openai_errors,
                      .read = read_order,
                      .write_whole = write_whole,
                      .stream_type = EVENT_STREAM,
                      .progress = send_progress,
                      .open_part = open_part,
                      .grow_part = grow_part,
                      .end_choice = end_choice,
                      .finish = finish,
                      .fail = fail_completion_stream,
                      .keep_alive = send_comment};
