/* Learns from a model's chat template how the model writes replies, and what shape of conversation
 * the template wants.
 *
 * Most of it comes from rendering small conversations, called probes, and seeing what stands around
 * their words. So a template that nobody has seen before works too. A table has the formats that no
 * probe can show, such as those of templates that render no calls. */
#ifndef REPLIES_RECOGNITION_H
#define REPLIES_RECOGNITION_H

#include "host/engine/replies/formats/formats.h"
#include "host/model/templates/templates.h"

/* What every conversation needs. */
typedef struct {
    reply_frame frame;
    bool takes_reasoning_as_part; /* of the content, and not as a field */
    bool knows_developer;         /* as a role */
} reply_habits;

/* How tools and calls get into a prompt, and calls come out of a reply. */
typedef struct {
    call_format format;
    bool shows_tools; /* or else they are described in the system message */
    bool shows_calls; /* or else they are written into the message's text */
    bool is_generic;  /* the model knows no format, so results are written as a user's turn too */

    bool takes_one_call;         /* in a message */
    bool takes_arguments_text;   /* as JSON's text, and not as an object */
    bool takes_short_ids;        /* of nine letters and digits */
    bool takes_named_ids;        /* such as functions.weather:0 */
    bool takes_text_or_thinking; /* beside calls, but not both */
    bool misplaces_text; /* it puts the text beside calls after their results, and ends the turn */
} tool_habits;

/* These fail only for lack of memory: a template that shows nothing gets the generic habits. */
bp_status learn_reply_habits(const bp_tokenizer *tokenizer, const bp_chat_template *chat,
                             reply_habits *habits, bp_error *error);
bp_status learn_tool_habits(const bp_tokenizer *tokenizer, const bp_chat_template *chat,
                            const reply_frame *frame, tool_habits *habits, bp_error *error);
/* Calls as JSON in tags, which need nothing of the template. */
bp_status make_generic_habits(const bp_tokenizer *tokenizer, tool_habits *habits, bp_error *error);

#endif
