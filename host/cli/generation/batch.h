/* run --batch: a prompt on each line of a file, and a result for each on a line of the output. */
#ifndef CLI_BATCH_H
#define CLI_BATCH_H

#include "conversation.h"
#include "generation.h"

/* What the command line says for all lines. */
typedef struct {
    const generation *setup;
    const char *system;       /* may be null */
    bool chats;               /* a "prompt" is a user's message */
    const char *why_no_chats; /* if the engine has no template */
} batch_rules;

/* batch.c */

/* Prints the results in order, each as soon as it is ready. A bad line is no failure. */
bp_status run_batch(const batch_rules *rules, piped_lines *lines, bp_error *error);

/* batch_lines.c */

/* Prepares the request that one line asks for. The line is left with the keys that had no use. */
bp_status prepare_line(const batch_rules *rules, json_t *line, generated_text *result,
                       bp_error *error);

#endif
