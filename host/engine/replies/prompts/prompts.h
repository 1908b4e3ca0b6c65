/* Makes a request's prompt. A conversation comes in OpenAI's shape, and is first adapted to what
 * the model's template wants. */
#ifndef REPLIES_PROMPTS_H
#define REPLIES_PROMPTS_H

#include "host/engine/replies/parsing/parsing.h"
#include "host/engine/replies/recognition/recognition.h"

/* plain.c: from the request's ids or its text. The tokenizer may be null. */
bp_status make_plain_prompt(const bp_tokenizer *tokenizer, const bp_request_options *options,
                            bp_prompt **prompt, bp_error *error);

/* adapting.c */

/* Whether it offers tools, or has calls or results among its messages. */
bool involves_tools(const json_t *conversation);

/* The text of the last message, if the model is to go on with it. It is the conversation's. */
reply_opening find_reply_opening(const json_t *conversation);

typedef struct {
    const bp_tokenizer *tokenizer;
    const bp_chat_template *chat;
    const reply_habits *habits;
    const tool_habits *tools, *generic_tools; /* null unless the conversation involves tools */
    bool is_verbatim;
    prompt_images *images;  /* null unless it has some */
    bool spells_all_images; /* for a template that has no place for them */
} prompt_maker;

/* If the template rejects the tools, `tools` becomes `generic_tools`. */
bp_status make_chat_prompt(prompt_maker *maker, const json_t *conversation, bp_prompt **prompt,
                           bp_error *error);

#endif
