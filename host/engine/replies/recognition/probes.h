/* What this folder's own files share. */
#ifndef RECOGNITION_PROBES_H
#define RECOGNITION_PROBES_H

#include "recognition.h"

/* The words of the probes. They pass through any filter, and sort in this order. */
#define PROBE_QUESTION "Probequestion"
#define PROBE_REASONING "Probereasoning"
#define PROBE_TEXT "Probetext"
#define PROBE_RESULT "Proberesult"
#define PROBE_DESCRIPTION "Probedescription"
#define FIRST_TOOL "probefirsttool"
#define SECOND_TOOL "probesecondtool"
#define FIRST_KEY "probekeya"
#define SECOND_KEY "probekeyb"
#define NUMBER_KEY "probekeyc"
#define NESTED_KEY "probekeyd"
#define FIRST_VALUE "Probevaluea"
#define SECOND_VALUE "Probevalueb"
#define PROBE_NUMBER "73915"
#define FIRST_ID "probeidaa"
#define SECOND_ID "probeidbb"
#define PROBE_ARGUMENTS                                                                            \
    "{\"" FIRST_KEY "\": \"" FIRST_VALUE "\", \"" SECOND_KEY "\": \"" SECOND_VALUE                 \
    "\", \"" NUMBER_KEY "\": " PROBE_NUMBER ", \"" NESTED_KEY "\": {\"a\": [true, \"b\"]}}"

/* probes.c */

/* A question, and what the reply to it has. With nothing, the prompt asks for a reply. */
typedef struct {
    bool has_tools, has_text, has_reasoning, has_reasoning_part;
    int call_count;
    bool has_result; /* after the calls */
    bool has_arguments_text, has_long_ids, has_named_ids;
} probe_shape;

/* Starts zeroed but for its first two fields. It keeps every rendering until it is finished. */
typedef struct {
    const bp_tokenizer *tokenizer;
    const bp_chat_template *chat;
    void **prompts; /* to be freed */
    size_t count, capacity;
    bool lacks_memory;
} template_prober;

/* The whole prompt, or "" if the template rejects the probe. */
const char *render_probe(template_prober *prober, probe_shape shape);
/* Only what follows the question. */
const char *render_probe_reply(template_prober *prober, probe_shape shape);
void set_pattern(template_prober *prober, reply_pattern *pattern, const char *source);
bp_status finish_probing(template_prober *prober, bp_error *error);

/* known.c. Both leave their result alone and give false if the table has no such row. */
bool find_known_frame(template_prober *prober, reply_frame *frame);
bool find_known_calls(template_prober *prober, tool_habits *habits);
void set_generic_calls(template_prober *prober, call_format *format);

/* deriving.c. `shape` is one with a call that the template renders. */
bool derive_call_format(template_prober *prober, const reply_frame *frame, probe_shape shape,
                        call_format *format);

/* cutting.c */

/* The part of a probe's rendering that the model would write as its calls; empty if none is there.
 */
text_span cut_out_calls(template_prober *prober, const reply_frame *frame, probe_shape shape);
/* The length of what both start with, short of a tag in which they differ. */
size_t measure_shared_start(text_span first, text_span second);
/* Where a word first is in the text, or the text's length. */
size_t place_of(text_span text, const char *word);

#endif
