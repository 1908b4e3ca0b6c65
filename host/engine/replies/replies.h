/* The words of a request: it makes the prompt, says which tokens may come next, and turns the
 * tokens that came into text, reasoning and tool calls. It knows no device, and no thread.
 * docs/replies.md says what users see of it.
 *
 *   formats/      how a model spells its replies, as data
 *   parsing/      from a reply's text to reasoning, text and calls
 *   recognition/  from a chat template to its format
 *   prompts/      from a conversation in OpenAI's shape to what the template wants
 *   binding/      from a format, tools and a constraint to the tokens that may come next */
#ifndef ENGINE_REPLIES_H
#define ENGINE_REPLIES_H

#include <backplane/engine.h>

#include "host/engine/images/images.h"
#include "parsing/sink.h"
#include "support/util.h"

/* What the requests of one model share: its format for replies, and its compiled constraints. Any
 * thread may use it. */
typedef struct language language;

/* The tokenizer and the template may be null. Costly parts are left until a request needs them. */
bp_status create_language(const bp_model *model, const bp_tokenizer *tokenizer,
                          const bp_chat_template *chat, uint32_t vocabulary_size, language **words,
                          bp_error *error);
/* Here and below, null is allowed. */
void destroy_language(language *words);

/* It belongs to one thread at a time. */
typedef struct reply reply;

/* Checks and uses all of the options but those of sampling, the limit and `wake`. The caller frees
 * *prompt with bp_free, and destroys *answer before the language. `images` gets the conversation's;
 * with null, they are left to the template. */
bp_status create_reply(language *words, const bp_request_options *options, request_images *images,
                       bp_prompt **prompt, reply **answer, bp_error *error);
void destroy_reply(reply *answer);

/* A bit for each token that may come next, or null if any may. Valid until the reply's next call.
 */
bp_status find_allowed_tokens(reply *answer, const uint32_t **allowed, bp_error *error);

typedef struct {
    uint32_t end;     /* BP_END_TOKEN, _CALLS or _STOP; 0 while the reply goes on */
    const char *stop; /* the stop string that was met; it belongs to the reply */
    uint32_t reasoning_tokens;
} reply_state;

/* Takes the next token. If that ends the reply, all of it has gone to the sink. */
bp_status push_reply_token(reply *answer, int32_t id, reply_sink sink, reply_state *state,
                           bp_error *error);
/* For a reply that is cut short: gives up what was held back in case a marker followed. */
bp_status cut_reply_short(reply *answer, reply_sink sink, bp_error *error);

#endif
