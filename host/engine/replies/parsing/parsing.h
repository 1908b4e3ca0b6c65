/* Parts a reply into reasoning, text and tool calls as it streams.
 *
 * The parser holds back only what may yet turn out to be a marker, with the blanks before it. What
 * it gives out therefore doesn't depend on how the text was cut into tokens. */
#ifndef REPLIES_PARSING_H
#define REPLIES_PARSING_H

#include "arguments.h"
#include "sink.h"

/* The line ends that may part reasoning from a text that a constraint binds. */
#define MOST_PARTING_LINES 2

typedef enum {
    AT_MESSAGE_START, /* of the reply, or after a marker that closed something */
    IN_REASONING,
    IN_DOUBT, /* after a call within reasoning, which counts only if the reasoning never closes */
    IN_TEXT,
    IN_ARGUMENTS,
    AFTER_ARGUMENTS,
    AFTER_ONLY_CALL
} reply_place;

typedef enum { MORE_COMES, ENDS_HERE, CUT_SHORT } reply_ending;

typedef struct {
    const bp_tokenizer *tokenizer;
    const reply_frame *frame;
    const call_format *calls; /* null if there are no tools */
    const tool_list *tools;

    bool is_verbatim;     /* markers and blanks are given out too */
    bool is_exact;        /* a user's constraint binds the text, so all of that is text */
    bool is_always_bound; /* a grammar binds every call */
    bool refuses_calls;
    bool takes_one_call;
} parser_settings;

typedef struct {
    parser_settings settings;
    reply_place place;
    uint32_t call_count;
    bool is_bound; /* a grammar will keep the present call well formed, so it may be streamed */

    reply_buffer pending; /* marked text, to which the parser's user adds */
    size_t settled;       /* bytes of it that have been dealt with */
    size_t cursor;        /* how far a call or a doubt has been read */
    size_t muted;         /* bytes of it that are the prompt's, and aren't given out */
    char previous;        /* the last byte that was dealt with */

    reply_sink sink;
    reply_ending ending;
    bool is_waiting; /* for more text */

    bool is_priming;     /* it is reading the prompt's part of the reply */
    bool is_after_close; /* a marker closed something, and the blanks after it are its own */
    bool is_fresh;       /* the reasoning has had only blanks */
    bool is_text_opened; /* by its marker */
    bool has_text;
    bool has_reasoned;
    bool reasoning_has_calls; /* that proved to be part of it */

    argument_reader arguments;
    bool has_begun;    /* the unsettled text starts with a call, or a part of one */
    bool is_offered;   /* take_begun_call has given that call */
    bool is_announced; /* the sink knows of it */
} reply_parser;

/* parser.c */

/* What the settings point to must outlive the parser. */
void start_parser(reply_parser *parser, const parser_settings *settings);
void free_parser(reply_parser *parser);

/* Deals with as much of the pending text as it can, which is all of it at an ending. */
bp_status parse_pending(reply_parser *parser, reply_ending ending, reply_sink sink,
                        bp_error *error);

static inline text_span unsettled_text(const reply_parser *parser) {
    return span_after(span_of_buffer(&parser->pending), parser->settled);
}

static inline bool is_reasoning(const reply_parser *parser) {
    return parser->place == IN_REASONING || parser->place == IN_DOUBT;
}

/* Whether a grammar should let the model open its reasoning now. */
bool may_open_reasoning(const reply_parser *parser);

/* priming.c */

/* The start of the reply that a conversation's last message gives. */
typedef struct {
    text_span text;
    bool is_reasoning;
} reply_opening;

/* Puts the parser where the prompt leaves off, which may be within reasoning or text. */
bp_status prime_parser(reply_parser *parser, text_span prompt, reply_opening opening,
                       bp_error *error);

/* calls.c */

/* The text so far of a call that has begun, and that no grammar binds. It is given once, and is
 * otherwise empty. Whoever binds it sets `is_bound`, which the parser clears after the call. */
text_span take_begun_call(reply_parser *parser);

#endif
