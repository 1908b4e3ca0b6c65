/* Writes a reply of OpenAI's /v1/responses, in which each part is an item. */
#include "openai.h"

/* Items -------------------------------------------------------------------------------------- */

static size_t place_of(const reply *answer, const reply_part *part) {
    return (size_t)(part - answer->choices[0].parts);
}

static json_t *write_item_id(const reply *answer, const reply_part *part) {
    static const char *const prefixes[] = {
        [PART_REASONING] = "rs", [PART_TEXT] = "msg", [PART_CALL] = "fc"};
    return json_sprintf("%s_%s%zu", prefixes[part->kind], answer->id, place_of(answer, part));
}

/* Null for a tool that the model made up. */
static const json_t *tool_of(const reply *answer, const reply_part *call) {
    return json_object_get(json_object_get(answer->asked->notes, TOOLS_NOTE), call->name);
}

static bool is_custom(const reply *answer, const reply_part *part) {
    return part->kind == PART_CALL &&
           json_is_true(json_object_get(tool_of(answer, part), "is_custom"));
}

/* If the model didn't give the one string that it was asked for, the tool gets all that it gave. */
static json_t *write_custom_input(const reply_part *call) {
    json_t *arguments = parse_object(&call->text);
    json_t *input = json_object_get(arguments, "input");
    input = json_is_string(input) ? json_incref(input) : string_from_buffer(&call->text);
    json_decref(arguments);
    return input;
}

static json_t *write_call(const reply *answer, const reply_part *call) {
    const json_t *tool = tool_of(answer, call);
    json_t *name = tool ? json_incref(json_object_get(tool, "name")) : string_from_text(call->name);
    json_t *item = json_pack("{s:s+, s:o, s:O*}", "call_id", "call_", call->id, "name", name,
                             "namespace", json_object_get(tool, "namespace"));

    if (is_custom(answer, call))
        return with_fields(item, json_pack("{s:s, s:o}", "type", "custom_tool_call", "input",
                                           write_custom_input(call)));
    return with_fields(item, json_pack("{s:s, s:o}", "type", "function_call", "arguments",
                                       string_from_buffer(&call->text)));
}

static json_t *write_part_logprobs(const reply *answer, const reply_part *part) {
    return write_logprobs(answer, answer->choices, part->first_token, part->end_token);
}

static json_t *write_content(const reply *answer, const reply_part *part) {
    json_t *text = string_from_buffer(&part->text);
    if (part->kind == PART_REASONING)
        return json_pack("{s:s, s:o}", "type", "reasoning_text", "text", text);
    return json_pack("{s:s, s:o, s:[], s:o}", "type", "output_text", "text", text, "annotations",
                     "logprobs", write_part_logprobs(answer, part));
}

static json_t *write_item(const reply *answer, const reply_part *part, bool is_done) {
    const reply_choice *choice = answer->choices;
    const char *status = is_done ? "completed" : "in_progress";
    if (place_of(answer, part) + 1 == choice->part_count && was_cut(choice))
        status = "incomplete";
    json_t *item = json_pack("{s:o, s:s}", "id", write_item_id(answer, part), "status", status);
    if (part->kind == PART_CALL)
        return with_fields(item, write_call(answer, part));

    json_t *content = json_array();
    if (is_done)
        content = with_item(content, write_content(answer, part));
    if (part->kind == PART_REASONING)
        return with_fields(item, json_pack("{s:s, s:[], s:o}", "type", "reasoning", "summary",
                                           "content", content));
    return with_fields(item, json_pack("{s:s, s:s, s:o}", "type", "message", "role", "assistant",
                                       "content", content));
}

/* Responses ---------------------------------------------------------------------------------- */

/* A response repeats these of its request's fields. */
static json_t *write_echoes(const json_t *body) {
    json_t *echoes =
        json_pack("{s:n, s:n, s:n, s:n, s:n, s:n, s:{}, s:[], s:s, s:b, s:b, s:{s:{s:s}}}",
                  "instructions", "max_output_tokens", "previous_response_id", "reasoning",
                  "temperature", "top_p", "metadata", "tools", "tool_choice", "auto",
                  "parallel_tool_calls", true, "store", true, "text", "format", "type", "text");

    const char *key;
    json_t *value;
    json_object_foreach (echoes, key, value)
        if (field_of(body, key))
            json_object_set(echoes, key, field_of(body, key));
    return echoes;
}

/* With no output yet. */
static json_t *write_frame(const reply *answer, const char *status) {
    json_t *frame =
        json_pack("{s:s+, s:s, s:I, s:o, s:s, s:[], s:n, s:n, s:n, s:s}", "id", RESPONSE_PREFIX,
                  answer->id, "object", "response", "created_at", (json_int_t)answer->created,
                  "model", string_from_text(answer->model), "status", status, "output", "usage",
                  "error", "incomplete_details", "truncation", "disabled");
    return with_fields(frame, write_echoes(answer->asked->body));
}

static json_t *write_usage(const reply *answer) {
    reply_usage usage = usage_of(answer);
    return json_pack("{s:i, s:{s:i, s:i}, s:i, s:{s:i}, s:i}", "input_tokens", usage.prompt,
                     "input_tokens_details", "cached_tokens", usage.cached, "cache_write_tokens", 0,
                     "output_tokens", usage.generated, "output_tokens_details", "reasoning_tokens",
                     usage.reasoning, "total_tokens", usage.prompt + usage.generated);
}

static json_t *write_whole(const reply *answer) {
    const reply_choice *choice = answer->choices;
    json_t *output = json_array();
    for (size_t i = 0; i < choice->part_count; i++)
        output = with_item(output, write_item(answer, &choice->parts[i], true));

    json_t *response = write_frame(answer, was_cut(choice) ? "incomplete" : "completed");
    if (was_cut(choice))
        response = with_field(response, "incomplete_details",
                              json_pack("{s:s}", "reason", "max_output_tokens"));
    response = with_field(response, "output", output);
    return with_field(response, "usage", write_usage(answer));
}

static void keep(const reply *answer) {
    const order *asked = answer->asked;
    if (json_is_false(json_object_get(asked->body, "store")))
        return;

    char id[sizeof RESPONSE_PREFIX + ID_LENGTH];
    format_into(id, sizeof id, RESPONSE_PREFIX "%s", answer->id);
    history_add(asked->responses, id,
                json_pack("{s:O, s:o}", "input", json_object_get(asked->notes, INPUT_NOTE),
                          "response", write_whole(answer)));
}

json_t *find_response(history *kept, const char *id) {
    json_t *record = history_find(kept, id);
    json_t *response = json_incref(json_object_get(record, "response"));
    json_decref(record);
    return response;
}

/* Streaming ---------------------------------------------------------------------------------- */

static void send_numbered(reply *answer, const char *type, json_t *fields) {
    json_t *event = json_pack("{s:s, s:i}", "type", type, "sequence_number", answer->sent_count++);
    send_event(answer, type, with_fields(event, fields));
}

static void send_response(reply *answer, const char *type, json_t *response) {
    send_numbered(answer, type, json_pack("{s:o}", "response", response));
}

static void send_item(reply *answer, const char *type, const reply_part *part, bool is_done) {
    send_numbered(answer, type,
                  json_pack("{s:i, s:o}", "output_index", (int)place_of(answer, part), "item",
                            write_item(answer, part, is_done)));
}

static void send_about_part(reply *answer, const char *type, const reply_part *part,
                            json_t *fields) {
    json_t *place = json_pack("{s:o, s:i}", "item_id", write_item_id(answer, part), "output_index",
                              (int)place_of(answer, part));
    if (part->kind != PART_CALL)
        place = with_field(place, "content_index", json_integer(0));
    send_numbered(answer, type, with_fields(place, fields));
}

/* Codex takes no comment for a sign of life, so this serves as one too. */
static void send_in_progress(reply *answer) {
    send_response(answer, "response.in_progress", write_frame(answer, "in_progress"));
}

static void begin(reply *answer) {
    send_response(answer, "response.created", write_frame(answer, "in_progress"));
    send_in_progress(answer);
}

static void open_part(reply *answer, reply_choice *choice, const reply_part *part) {
    choice->told_tokens = part->first_token;
    send_item(answer, "response.output_item.added", part, false);
    if (part->kind != PART_CALL)
        send_about_part(answer, "response.content_part.added", part,
                        json_pack("{s:o}", "part", write_content(answer, part)));
}

static void grow_part(reply *answer, reply_choice *choice, const reply_part *part, json_t *text) {
    static const char *const types[] = {[PART_REASONING] = "response.reasoning_text.delta",
                                        [PART_TEXT] = "response.output_text.delta",
                                        [PART_CALL] = "response.function_call_arguments.delta"};
    if (is_custom(answer, part))
        return;

    json_t *fields = json_pack("{s:O}", "delta", text);
    if (part->kind == PART_TEXT)
        fields = with_field(fields, "logprobs",
                            write_logprobs(answer, choice, choice->told_tokens, part->end_token));
    choice->told_tokens = part->end_token;
    send_about_part(answer, types[part->kind], part, fields);
}

static void close_call(reply *answer, const reply_part *call) {
    if (!is_custom(answer, call)) {
        send_about_part(answer, "response.function_call_arguments.done", call,
                        json_pack("{s:o, s:o}", "name", string_from_text(call->name), "arguments",
                                  string_from_buffer(&call->text)));
        return;
    }

    /* Its text is known only once the JSON around it is whole. */
    send_about_part(answer, "response.custom_tool_call_input.delta", call,
                    json_pack("{s:o}", "delta", write_custom_input(call)));
    send_about_part(answer, "response.custom_tool_call_input.done", call,
                    json_pack("{s:o}", "input", write_custom_input(call)));
}

static void close_text(reply *answer, const reply_part *part) {
    json_t *fields = json_pack("{s:o}", "text", string_from_buffer(&part->text));
    if (part->kind == PART_TEXT)
        send_about_part(answer, "response.output_text.done", part,
                        with_field(fields, "logprobs", write_part_logprobs(answer, part)));
    else
        send_about_part(answer, "response.reasoning_text.done", part, fields);

    send_about_part(answer, "response.content_part.done", part,
                    json_pack("{s:o}", "part", write_content(answer, part)));
}

static void close_part(reply *answer, reply_choice *choice, const reply_part *part) {
    (void)choice;
    if (part->kind == PART_CALL)
        close_call(answer, part);
    else
        close_text(answer, part);
    send_item(answer, "response.output_item.done", part, true);
}

static void finish(reply *answer) {
    const char *type = was_cut(answer->choices) ? "response.incomplete" : "response.completed";
    send_response(answer, type, write_whole(answer));
}

static void fail(reply *answer, bp_status status, const char *message) {
    const char *code = status == SERVER_TOO_LONG ? names_of_status(status)->code : "server_error";
    json_t *problem = json_pack("{s:s, s:o}", "code", code, "message", string_from_text(message));
    send_response(answer, "response.failed",
                  with_field(write_frame(answer, "failed"), "error", problem));
}

const api responses_api = {.errors = &openai_errors,
                           .read = read_responses_order,
                           .write_whole = write_whole,
                           .keep = keep,
                           .stream_type = EVENT_STREAM,
                           .begin = begin,
                           .open_part = open_part,
                           .grow_part = grow_part,
                           .close_part = close_part,
                           .finish = finish,
                           .fail = fail,
                           .keep_alive = send_in_progress};
