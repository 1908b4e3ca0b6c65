/* Writes a reply of Ollama's /api/chat or /api/generate. A stream has a line of JSON for each
 * piece, in the shape of a whole reply. */
#include <time.h>

#include "apis.h"

#define JSON_LINES "application/x-ndjson"

static json_t *write_error(bp_status status, const char *message) {
    (void)status;
    return json_pack("{s:o}", "error", string_from_text(message));
}

static bp_status refuse_length(size_t tokens, uint32_t most, bp_error *error) {
    return FAIL(error, SERVER_TOO_LONG,
                "the input length exceeds the context length: the prompt has %zu tokens, and the "
                "maximum context length is %u tokens",
                tokens, most);
}

const error_style ollama_errors = {write_error, refuse_length};

/* It takes the values over, and leaves out the last two if they are null or empty. */
static json_t *write_piece(const reply *answer, json_t *text, json_t *thinking, json_t *calls) {
    bool is_chat = answer->speaks == &ollama_chat_api;
    json_t *said = json_pack("{s:o}", is_chat ? "content" : "response", text);
    if (json_string_length(thinking))
        said = with_field(said, "thinking", json_incref(thinking));
    if (json_array_size(calls))
        said = with_field(said, "tool_calls", json_incref(calls));
    json_decref(thinking);
    json_decref(calls);

    json_t *piece = json_pack("{s:o, s:o}", "model", string_from_text(answer->model), "created_at",
                              string_from_time(time(NULL)));
    if (is_chat)
        piece = with_field(piece, "message",
                           with_fields(json_pack("{s:s}", "role", "assistant"), said));
    else
        piece = with_fields(piece, said);
    return with_field(piece, "done", json_false());
}

/* Arguments are an object here, so a call that was cut short can't be given. */
static json_t *with_call(json_t *calls, const reply_part *part) {
    json_t *arguments = part->kind == PART_CALL ? parse_object(&part->text) : NULL;
    if (!arguments)
        return calls;

    return with_item(calls, json_pack("{s:s+, s:{s:i, s:o, s:o}}", "id", "call_", part->id,
                                      "function", "index", part->call, "name",
                                      string_from_text(part->name), "arguments", arguments));
}

static json_t *with_chances(const reply *answer, json_t *piece) {
    const reply_choice *choice = answer->choices;
    if (!answer->choice_count || choice->told_tokens == choice->token_count)
        return piece;
    return with_field(piece, "logprobs",
                      write_logprobs(answer, choice, choice->told_tokens, choice->token_count));
}

static json_t *with_end(const reply *answer, json_t *piece) {
    const char *reason = answer->asked->unloads ? "unload" : "load";
    if (answer->choice_count)
        reason = was_cut(answer->choices) ? "length" : "stop";

    reply_usage usage = usage_of(answer);
    json_t *end =
        json_pack("{s:b, s:s, s:I, s:I, s:i, s:I, s:i, s:I}", "done", true, "done_reason", reason,
                  "total_duration", (json_int_t)(now_ns() - answer->start_ns), "load_duration",
                  (json_int_t)answer->load_ns, "prompt_eval_count", usage.prompt,
                  "prompt_eval_duration", (json_int_t)usage.reading_ns, "eval_count",
                  usage.generated, "eval_duration", (json_int_t)MAX(usage.generating_ns, 1));
    return with_fields(with_chances(answer, piece), end);
}

static json_t *write_nothing(const reply *answer) {
    return write_piece(answer, json_string(""), NULL, NULL);
}

static json_t *write_whole(const reply *answer) {
    if (!answer->choice_count)
        return with_end(answer, write_nothing(answer));

    const reply_choice *choice = answer->choices;
    json_t *calls = json_array();
    for (size_t i = 0; i < choice->part_count; i++)
        calls = with_call(calls, &choice->parts[i]);
    return with_end(answer, write_piece(answer, joined_text(choice, PART_TEXT),
                                        joined_text(choice, PART_REASONING), calls));
}

/* Streaming ---------------------------------------------------------------------------------- */

static void send_line(reply *answer, json_t *line) {
    put_json(answer->out, line);
    put_text(answer->out, "\n");
}

static void send_piece(reply *answer, reply_choice *choice, json_t *piece) {
    send_line(answer, with_chances(answer, piece));
    choice->told_tokens = choice->token_count;
}

static void grow_part(reply *answer, reply_choice *choice, const reply_part *part, json_t *text) {
    if (part->kind == PART_TEXT)
        send_piece(answer, choice, write_piece(answer, json_incref(text), NULL, NULL));
    if (part->kind == PART_REASONING)
        send_piece(answer, choice, write_piece(answer, json_string(""), json_incref(text), NULL));
}

static void close_part(reply *answer, reply_choice *choice, const reply_part *part) {
    if (part->kind == PART_CALL)
        send_piece(answer, choice,
                   write_piece(answer, json_string(""), NULL, with_call(json_array(), part)));
}

static void finish(reply *answer) {
    send_line(answer, with_end(answer, write_nothing(answer)));
}

static void fail(reply *answer, bp_status status, const char *message) {
    send_line(answer, write_error(status, message));
}

static void keep_alive(reply *answer) {
    send_line(answer, write_nothing(answer));
}

#define OLLAMA_API(reader)                                                                         \
    {                                                                                              \
        .errors = &ollama_errors, .read = (reader), .write_whole = write_whole,                    \
        .stream_type = JSON_LINES, .grow_part = grow_part, .close_part = close_part,               \
        .finish = finish, .fail = fail, .keep_alive = keep_alive                                   \
    }

const api ollama_chat_api = OLLAMA_API(read_ollama_chat_order);
const api ollama_generate_api = OLLAMA_API(read_ollama_generate_order);
