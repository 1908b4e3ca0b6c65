/* Writes a reply of Anthropic's /v1/messages, in which each part is a block. */
#include "apis.h"

static json_t *write_error(bp_status status, const char *message) {
    return json_pack("{s:s, s:{s:s, s:o}}", "type", "error", "error", "type",
                     names_of_status(status)->anthropic_type, "message", string_from_text(message));
}

static bp_status refuse_length(size_t tokens, uint32_t most, bp_error *error) {
    return FAIL(error, SERVER_TOO_LONG, "prompt is too long: %zu tokens > %u maximum", tokens,
                most);
}

const error_style anthropic_errors = {write_error, refuse_length};

static bool is_hidden(const reply *answer, const reply_part *part) {
    const json_t *thinking = json_object_get(answer->asked->body, "thinking");
    return part->kind == PART_REASONING && has_text_at(thinking, "display", "omitted");
}

/* Clients drop a block of thinking that has none. Nothing checks it. */
static json_t *write_signature(const reply *answer, const reply_part *part) {
    if (!part->text.length)
        return json_string("");
    if (!is_hidden(answer, part))
        return json_string("unsigned");

    buffer signature = {0};
    put_text(&signature, HIDDEN_THINKING);
    put_bytes(&signature, part->text.bytes, part->text.length);
    json_t *text = string_from_buffer(&signature);
    free(signature.bytes);
    return text;
}

static json_t *write_block(const reply *answer, const reply_part *part) {
    if (part->kind == PART_TEXT)
        return json_pack("{s:s, s:o}", "type", "text", "text", string_from_buffer(&part->text));
    if (part->kind == PART_REASONING)
        return json_pack("{s:s, s:o, s:o}", "type", "thinking", "thinking",
                         is_hidden(answer, part) ? json_string("")
                                                 : string_from_buffer(&part->text),
                         "signature", write_signature(answer, part));

    json_t *input = part->text.length ? parse_object(&part->text) : json_object();
    return json_pack("{s:s, s:s+, s:o, s:o}", "type", "tool_use", "id", "toolu_", part->id, "name",
                     string_from_text(part->name), "input", input);
}

/* A call that was cut short has no input to give. */
static bool is_whole(const reply_part *part) {
    if (part->kind != PART_CALL)
        return true;

    json_t *input = parse_object(&part->text);
    bool is_object = input != NULL;
    json_decref(input);
    return is_object;
}

static json_t *write_stop(const reply_choice *choice) {
    static const char *const reasons[] = {[BP_END_TOKEN] = "end_turn",
                                          [BP_END_CALLS] = "tool_use",
                                          [BP_END_STOP] = "stop_sequence",
                                          [BP_END_LIMIT] = "max_tokens",
                                          [BP_END_FULL] = "model_context_window_exceeded"};
    const char *reason = choice->reason < COUNT_OF(reasons) ? reasons[choice->reason] : "end_turn";
    return json_pack("{s:s?, s:s?}", "stop_reason", reason, "stop_sequence", choice->stop);
}

/* Here the input doesn't count what was cached. */
static json_t *write_usage(const reply *answer) {
    reply_usage usage = usage_of(answer);
    return json_pack("{s:i, s:i, s:i, s:i}", "input_tokens", usage.prompt - usage.cached,
                     "cache_read_input_tokens", usage.cached, "cache_creation_input_tokens", 0,
                     "output_tokens", usage.generated);
}

static json_t *write_whole(const reply *answer) {
    const reply_choice *choice = answer->choices;
    json_t *content = json_array();
    for (size_t i = 0; i < choice->part_count; i++)
        if (is_whole(&choice->parts[i]))
            content = with_item(content, write_block(answer, &choice->parts[i]));

    json_t *message =
        json_pack("{s:s+, s:s, s:s, s:o, s:o, s:o}", "id", "msg_", answer->id, "type", "message",
                  "role", "assistant", "model", string_from_text(answer->model), "content", content,
                  "usage", write_usage(answer));
    return with_fields(message, write_stop(choice));
}

/* Streaming ---------------------------------------------------------------------------------- */

static void send_typed(reply *answer, const char *type, json_t *fields) {
    send_event(answer, type, with_fields(json_pack("{s:s}", "type", type), fields));
}

static void send_delta(reply *answer, const reply_choice *choice, json_t *delta) {
    send_typed(answer, "content_block_delta",
               json_pack("{s:i, s:o}", "index", (int)choice->part_count - 1, "delta", delta));
}

static void begin(reply *answer) {
    send_typed(answer, "message_start", json_pack("{s:o}", "message", write_whole(answer)));
}

static void open_part(reply *answer, reply_choice *choice, const reply_part *part) {
    send_typed(answer, "content_block_start",
               json_pack("{s:i, s:o}", "index", (int)choice->part_count - 1, "content_block",
                         write_block(answer, part)));
}

static void grow_part(reply *answer, reply_choice *choice, const reply_part *part, json_t *text) {
    static const struct {
        const char *type, *key;
    } deltas[] = {[PART_REASONING] = {"thinking_delta", "thinking"},
                  [PART_TEXT] = {"text_delta", "text"},
                  [PART_CALL] = {"input_json_delta", "partial_json"}};
    if (!is_hidden(answer, part))
        send_delta(
            answer, choice,
            json_pack("{s:s, s:O}", "type", deltas[part->kind].type, deltas[part->kind].key, text));
}

static void close_part(reply *answer, reply_choice *choice, const reply_part *part) {
    if (part->kind == PART_REASONING)
        send_delta(answer, choice,
                   json_pack("{s:s, s:o}", "type", "signature_delta", "signature",
                             write_signature(answer, part)));
    send_typed(answer, "content_block_stop",
               json_pack("{s:i}", "index", (int)choice->part_count - 1));
}

static void finish(reply *answer) {
    send_typed(answer, "message_delta",
               json_pack("{s:o, s:o}", "delta", write_stop(answer->choices), "usage",
                         write_usage(answer)));
    send_typed(answer, "message_stop", json_object());
}

static void fail(reply *answer, bp_status status, const char *message) {
    send_event(answer, "error", write_error(status, message));
}

static void keep_alive(reply *answer) {
    send_typed(answer, "ping", json_object());
}

const api messages_api = {.errors = &anthropic_errors,
                          .read = read_messages_order,
                          .write_whole = write_whole,
                          .stream_type = EVENT_STREAM,
                          .begin = begin,
                          .open_part = open_part,
                          .grow_part = grow_part,
                          .close_part = close_part,
                          .finish = finish,
                          .fail = fail,
                          .keep_alive = keep_alive};
