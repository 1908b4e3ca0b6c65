/* The APIs. Each reads its requests into an order, and writes a reply in its own shape. */
#ifndef SERVER_APIS_H
#define SERVER_APIS_H

#include "host/server/orders/reply.h"

#define EVENT_STREAM "text/event-stream; charset=utf-8"

extern const error_style openai_errors, anthropic_errors, ollama_errors;

extern const api chat_api, completions_api, responses_api; /* OpenAI's */
extern const api messages_api;                             /* Anthropic's */
extern const api ollama_chat_api, ollama_generate_api;

/* A response of `responses_api` that is still kept, or null. */
json_t *find_response(history *kept, const char *id);

/* From Ollama's field of that name, which may be null. */
bool asks_to_unload(const json_t *keep_alive);

/* Within this folder */

/* Thinking that Anthropic's client doesn't want shown follows this in its block's signature, and so
 * still comes back to the model with the next request. */
#define HIDDEN_THINKING "thinking:"

/* The readers that have files of their own. */
bp_status read_responses_order(order *asked, bp_error *error);
bp_status read_messages_order(order *asked, bp_error *error);
bp_status read_ollama_chat_order(order *asked, bp_error *error);
bp_status read_ollama_generate_order(order *asked, bp_error *error);

#endif
