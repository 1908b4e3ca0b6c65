/* Chat templates, which turn a conversation into the prompt that a model was trained on.
 * Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_CHAT_H
#define BACKPLANE_MODEL_CHAT_H

#include "tokens.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A parsed template. It never changes, so threads may share it. */
typedef struct bp_chat_template bp_chat_template;

/* Parses the Jinja text `source`, which is only read during the call. With null it takes the
 * model's own template, and its "tool_use" template for conversations that have tools.
 * `tokenizer` must outlive the result, which the caller destroys.
 * Fails with BP_NOT_FOUND if the model has no template, and with BP_INVALID and the line's number
 * if the template can't be parsed. */
BP_EXPORT bp_status bp_chat_template_create(const bp_tokenizer *tokenizer, const char *source,
                                            bp_chat_template **chat, bp_error *error);

/* Prompts stay valid. Null is allowed. */
BP_EXPORT void bp_chat_template_destroy(bp_chat_template *chat);

/* One allocation holds the prompt and all that it points to. */
typedef struct bp_prompt {
    const char *text; /* exactly what the template gave, and then a zero */
    size_t length;    /* of the text, in bytes */
    /* The text's tokens. BOS comes once, if the model or its template wants it. Text from the
     * conversation never becomes a control token. */
    const int32_t *ids;
    size_t count; /* of ids */
    /* A sentence to show the user if the template left out part of the conversation, such as its
     * tools, and otherwise null. */
    const char *warning;
} bp_prompt;

/* Renders a conversation. Free `*prompt` with bp_free.
 *
 * `conversation` is JSON: a list of messages such as {"role": "user", "content": "Hello"}, or an
 * object with that list under "messages" and any other variables, such as "tools".
 * "add_generation_prompt" is true unless it is given. If the template has no place for a system
 * message, its text goes before that of the next user message. With "continue_final_message", the
 * prompt stops after the last message's text instead, for the model to go on with it.
 *
 * Fails with BP_INVALID if the JSON is malformed, the template rejects the conversation, or
 * rendering passes a limit. */
BP_EXPORT bp_status bp_chat_render(const bp_chat_template *chat, const char *conversation,
                                   bp_prompt **prompt, bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
