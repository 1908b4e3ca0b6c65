/* What the requests of one model share. Only this folder's own files include this header. */
#ifndef REPLIES_LANGUAGE_H
#define REPLIES_LANGUAGE_H

#include "binding/binding.h"
#include "prompts/prompts.h"
#include "replies.h"

struct language {
    const bp_tokenizer *tokenizer; /* null if the model has none, and then so is all else */
    const bp_chat_template *chat;
    uint32_t vocabulary_size;
    constraint_store *constraints;
    json_t *stops; /* the list of strings that the model's own settings give, or null */

    pthread_mutex_t lock; /* for learning what follows, which then never changes */
    bool knows_replies, knows_tools;
    reply_habits habits;
    tool_habits tools, generic_tools;
};

/* Learns what the conversation needs to be known of the template, unless that has been done. */
bp_status prepare_prompt_maker(language *words, const json_t *conversation, prompt_maker *maker,
                               bp_error *error);

#endif
