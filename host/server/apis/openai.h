/* What OpenAI's three APIs share, and Ollama's borrows. */
#ifndef SERVER_OPENAI_H
#define SERVER_OPENAI_H

#include "apis.h"

/* Reading */

/* The fields that chat and plain completions have in common. */
bp_status read_completion_fields(order *asked, bp_error *error);
/* A "response_format", or the "format" of a response's text. It may be null. */
bp_status read_format(order *asked, const json_t *format, bp_error *error);
/* An item_reader for {"type": "function", "function": {...}}. */
bp_status read_function_tool(void *asked, json_t *tool, bp_error *error);
/* "tool_choice" and "parallel_tool_calls", once the tools have been read. */
bp_status read_tool_choice(order *asked, bp_error *error);
/* "chat_template_kwargs", as llama-server and vLLM have it. */
bp_status read_template_variables(order *asked, bp_error *error);

/* The name under which a model sees a tool or a call of the responses API, which may be in a
 * namespace. The text belongs to the order. */
bp_status read_tool_name(order *asked, const json_t *named, const char **name, bp_error *error);
/* Keys of an order's notes. Under the first, each such name has its "name" and "namespace", and
 * "is_custom" if it takes plain text. The second has all items of the input. */
#define TOOLS_NOTE "tools"
#define INPUT_NOTE "input"
#define RESPONSE_PREFIX "resp_"

/* Writing chat and plain completions */

typedef struct {
    const char *id_prefix, *whole_object, *chunk_object;
} completion_kind;

json_t *write_finish_reason(const reply_choice *choice);
json_t *write_completion(const reply *answer, const completion_kind *kind,
                         json_t *(*write_choice)(const reply *, const reply_choice *));
/* Both take the choice over. */
json_t *write_chunk(const reply *answer, const completion_kind *kind, json_t *choice);
void send_chunk(reply *answer, const completion_kind *kind, json_t *choice);
void finish_completion_stream(reply *answer, const completion_kind *kind);
void fail_completion_stream(reply *answer, bp_status status, const char *message);
void send_comment(reply *answer);

#endif
