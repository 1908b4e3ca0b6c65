/* How a conversation reaches a template. Only this folder's own files include this header.
 *
 * The subfolders are a Jinja engine. Their includes run interpreter -> builtins, syntax -> values.
 *
 * Templates differ in what they have a place for, and many skip the rest without a word. So each
 * part of the conversation gets a label, and the labels in the prompt show what is missing. If
 * something is, the conversation is rendered again in other shapes, and the best result is kept. */
#ifndef TEMPLATES_CONVERSATION_H
#define TEMPLATES_CONVERSATION_H

#include "templates.h"
#include "values/values.h"

/* A label is a kind of part, and a number that counts the parts of that kind. */
typedef enum {
    PART_UNTRACKED, /* has TEMPLATE_LABEL and FOREIGN_LABEL */
    PART_VARIABLE,
    PART_SYSTEM,
    PART_REPLY,
    PART_CALL,
    PART_RESULT,
    PART_QUESTION, /* the content of any other role */
    PART_KINDS
} part_kind;

/* Parts this far apart share a label. */
#define LABELS_PER_KIND 256
_Static_assert(LABELS_PER_KIND *PART_KINDS <= LABEL_COUNT, "labels must fit into a character");

enum {
    TOOLS_LABEL = PART_VARIABLE * LABELS_PER_KIND,
    DOCUMENTS_LABEL,
    /* Of the key "text" in a list of parts. In a prompt, it means that the list was printed raw. */
    RAW_PARTS_LABEL
};

/* The other shapes of a conversation. They combine, and the milder ones come first. */
enum {
    JOIN_PARTS = 1 << 0,      /* content in parts becomes one string */
    MERGE_SYSTEM = 1 << 1,    /* only one system message stays, at the start */
    FOLD_SYSTEM = 1 << 2,     /* system messages go before the next user message's text */
    RESULTS_AS_USER = 1 << 3, /* a tool's result becomes a user message */
    WRAP_TEXT = 1 << 4        /* content that is a string becomes a list of one part */
};

/* conversation.c */
part_kind kind_of_message(const json_t *message);
/* The text of one part of a message's content; null if it is another kind of part. */
const json_t *text_of_part(const json_t *part);

/* Hands out the labels of messages, in their order. Starts zeroed. */
typedef struct {
    size_t counts[PART_KINDS];
} label_counter;

unsigned next_label(label_counter *counter, part_kind kind);

/* The template's variables, with the messages in the given shape. `tokens` has the named ones. */
value gather_variables(template_engine *engine, const json_t *conversation, const json_t *tokens,
                       unsigned shape);

/* continuation.c */
/* Changes the conversation, so that cut_at_mark can find the end of its last message. */
bp_status mark_final_message(json_t *conversation, bp_error *error);
string cut_at_mark(template_engine *engine, string prompt);

/* shapes.c. Takes a list of messages that no template has seen yet. */
value reshape_messages(template_engine *engine, value messages, unsigned shape);

/* losses.c */
typedef struct {
    size_t count;      /* of parts that are missing or garbled */
    unsigned shapes;   /* that might bring some of them back */
    char warning[160]; /* empty if there is nothing to say */
} prompt_losses;

prompt_losses find_losses(const json_t *conversation, const char *template_source, string prompt);
/* The shapes that might get a conversation past a template that failed on it. */
unsigned shapes_after_failure(const json_t *conversation);

#endif
