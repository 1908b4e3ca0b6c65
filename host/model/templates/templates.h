/* Chat templates: from a conversation to a model's prompt. Most of what this folder offers is
 * public, in <backplane/model/chat.h>; this header has the rest, for the engine. */
#ifndef MODEL_TEMPLATES_H
#define MODEL_TEMPLATES_H

#include "images.h"

/* In a message's content, the text between two of these counts as the template's own, and so may
 * become control tokens. It isn't UTF-8, so no conversation that was read from JSON holds it. */
#define OWN_TEXT_MARK "\xff"

/* Reads the JSON that bp_chat_render takes. The caller releases it. */
bp_status read_conversation(const char *text, json_t **conversation, bp_error *error);

/* A conversation is a list of messages, or an object with one. Null if it is neither. */
const json_t *messages_of(const json_t *conversation);
/* Under any of its usual names. Null if the message has none. */
const json_t *reasoning_of(const json_t *message);

bool continues_final_message(const json_t *conversation);
/* The last message's field that the setting names, or else its content. Of a list of parts, the
 * last text. */
json_t *find_unfinished_text(const json_t *conversation);

/* bp_chat_render, for a conversation that has been read, and which it may change. Only with
 * `trusts_replies` do the markers of reasoning and calls in an assistant's text become tokens.
 * `images` is null if it has none. */
bp_status render_conversation(const bp_chat_template *chat, json_t *conversation,
                              bool trusts_replies, prompt_images *images, bp_prompt **prompt,
                              bp_error *error);

/* Whether the source of any of the model's templates holds the text. */
bool template_mentions(const bp_chat_template *chat, const char *text);
/* The same for a short word, as a string of its own. */
bool template_quotes(const bp_chat_template *chat, const char *word);

#endif
