/* Chat. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_CHAT_H
#define BACKPLANE_MODEL_CHAT_H

#include "tokens.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bp_chat_template bp_chat_template;

/* Parses Jinja `source`, or with null the model's own template: BP_NOT_FOUND if it has none. */
BP_EXPORT bp_status bp_chat_template_create(const bp_tokenizer *tokenizer, const char *source,
                                            bp_chat_template **chat, bp_error *error);
BP_EXPORT void bp_chat_template_destroy(bp_chat_template *chat);

typedef struct bp_prompt {
    const char *text; /* exactly what the template gave, and then a zero */
    size_t length;
    /* BOS comes once, if the model or its template wants it. What came from the conversation is
     * never a control token. */
    const int32_t *ids;
    size_t count;
} bp_prompt;

/* `conversation` is JSON: a list of messages such as {"role": "user", "content": "Hello"}, or an
 * object with that list under "messages" and any other variables, such as "tools".
 * "add_generation_prompt" is true unless it is given. */
BP_EXPORT bp_status bp_chat_render(const bp_chat_template *chat, const char *conversation,
                                   bp_prompt **prompt, bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
