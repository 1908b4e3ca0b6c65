/* Turns a call's arguments into JSON as they come, whichever way the model spells them.
 *
 * Each reader takes what it can from the front of the text, and leaves what only more text can
 * settle. `is_last` says that no more will come. */
#ifndef PARSING_ARGUMENTS_H
#define PARSING_ARGUMENTS_H

#include "host/engine/replies/formats/formats.h"

typedef enum {
    READING_GOES_ON, /* only between a reader's own steps */
    READING_WAITS,
    READING_DONE,
    READING_FAILED
} reading_result;

/* literals.c: one value in JSON, in Python's spelling or in Gemma's. */

typedef enum {
    EXPECTS_VALUE,
    EXPECTS_KEY,
    EXPECTS_COLON,
    EXPECTS_COMMA,
    EXPECTS_STRING_END
} literal_step;

typedef struct {
    const bp_tokenizer *tokenizer;
    const call_format *format;
    reply_buffer *json;

    literal_step step;
    reply_buffer closers; /* of the lists and objects that are open, the innermost last */
    bool is_empty;        /* the innermost of those, so far */
    bool is_key;          /* the open string */
    char quote;           /* that opened it; 0 for the format's own */
} literal_reader;

/* `opener` is a bracket that has been read already, or 0. */
void start_literal(literal_reader *reader, reply_buffer *json, char opener);
reading_result read_literal(literal_reader *reader, text_span *text, bool is_last);

/* arguments.c: all of a call's arguments. */

/* Set the literal reader's first two fields and `tools`, and zero the rest. */
typedef struct {
    literal_reader literal;
    const tool_list *tools;
    const offered_tool *tool;
    reply_buffer json; /* what has been made; its user takes it off the front */

    size_t count;        /* of arguments so far */
    bool is_in_value;    /* of a parameter */
    bool is_string;      /* that value, for certain */
    unsigned types;      /* that it may have */
    reply_buffer value;  /* its text, while its type is open */
    reply_buffer parsed; /* that as JSON */
} argument_reader;

void start_arguments(argument_reader *reader, const offered_tool *tool);
reading_result read_arguments(argument_reader *reader, text_span *text, bool is_last);
bool arguments_lack_memory(const argument_reader *reader);
void free_argument_reader(argument_reader *reader);

#endif
