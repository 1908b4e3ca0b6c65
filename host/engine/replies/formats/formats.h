/* How a model spells its replies, as data, and the tools that a request offers it.
 *
 * Replies are handled as *marked text*: UTF-8 in which a control token is one more kind of
 * character. So a control token differs from its spelling in ordinary tokens, which is only text,
 * while any other marker is found however the tokens fall. */
#ifndef REPLIES_FORMATS_H
#define REPLIES_FORMATS_H

#include "host/model/text/steps/characters.h"
#include "host/model/text/text.h"

/* Marked text: marked_text.c ----------------------------------------------------------------- */

/* Starts zeroed. Its bytes are followed by a zero. Once memory has run out, nothing more is added.
 */
typedef struct {
    char *bytes;
    size_t length, capacity;
    bool has_failed;
} reply_buffer;

void add_span(reply_buffer *buffer, text_span text);
void add_words(reply_buffer *buffer, const char *text);
/* Takes bytes off the front. */
void drop_front(reply_buffer *buffer, size_t length);

/* A control token is this byte, and then its id in four bytes that look like UTF-8's later ones. */
#define TOKEN_LEAD '\xfe'
#define TOKEN_SIZE 5

void add_control_token(reply_buffer *buffer, int32_t id);
int32_t marked_token_id(const char *lead);
/* Adds plain text, with the spellings of control tokens as those tokens. */
void add_marking_tokens(reply_buffer *buffer, const bp_tokenizer *tokenizer, text_span text);
/* The length of the plain text that it was made from. */
size_t measure_spelling(const bp_tokenizer *tokenizer, text_span marked);
/* Adds marked text as it stands between the quotes of a JSON string. */
void add_json_escaped(reply_buffer *buffer, const bp_tokenizer *tokenizer, text_span text);

/* The longest run of blanks that may stand within a marker, or belong to one. */
#define MOST_BLANKS 64

static inline bool is_blank_byte(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

size_t count_blanks(text_span text);
text_span without_blanks(text_span text);
/* The length of the tag, such as <think> or [ARGS], that starts the text; 0 if none does. */
size_t measure_tag(text_span text);

static inline text_span span_after(text_span text, size_t start) {
    return (text_span){text.bytes + start, text.length - start};
}

static inline text_span span_before(text_span text, size_t end) {
    return (text_span){text.bytes, end};
}

static inline text_span span_of_buffer(const reply_buffer *buffer) {
    return (text_span){buffer->bytes ? buffer->bytes : "", buffer->length};
}

/* Tools: tools.c ----------------------------------------------------------------------------- */

#define MOST_TOOLS 1024
#define LONGEST_TOOL_NAME 256

/* It points into the conversation's JSON. */
typedef struct {
    const char *name;
    const json_t *schema; /* of its arguments; null if it takes none */
    bool is_strict;
} offered_tool;

typedef struct {
    offered_tool *items;
    size_t count;
} tool_list;

/* `tools` may be null. Free the items even after a failure. */
bp_status read_tool_list(const json_t *tools, tool_list *list, bp_error *error);
/* Of a tool or a call: its "function", or itself if it has none. */
json_t *function_of(const json_t *json);

enum {
    MAY_BE_STRING = 1 << 0,
    MAY_BE_INTEGER = 1 << 1,
    MAY_BE_FRACTION = 1 << 2,
    MAY_BE_BOOLEAN = 1 << 3,
    MAY_BE_NULL = 1 << 4,
    MAY_BE_ARRAY = 1 << 5,
    MAY_BE_OBJECT = 1 << 6,
    MAY_BE_ANYTHING = (1 << 7) - 1
};

/* The schema that a chain of "$ref" leads to, or the same one. */
const json_t *follow_references(const offered_tool *tool, const json_t *schema);
/* The MAY_BE_* that the tool's schema leaves open for an argument. */
unsigned types_of_argument(const offered_tool *tool, text_span key);

/* Patterns: patterns.c ----------------------------------------------------------------------- */

/* A pattern is marked text. A run of blanks in it matches any run, or none. These bytes have
 * meanings of their own. */
#define TOOL_NAME "\001" /* of one of the request's tools */
#define ARGUMENT_KEY "\002"
#define ARGUMENT_TYPE "\003" /* a word that says whether the value is a string */
#define ANY_WORD "\004"      /* such as a call's id */
#define ANY_NUMBER "\005"
#define ANY_HEADER "\006" /* a short text, up to what follows in the pattern */
#define GAP "\007"        /* like a blank, but written as nothing */
#define LINE_END "\010"   /* one line end, or none */
#define CALL_BEGUN "\016" /* matches nothing; what came before it can only be a call */
#define EITHER(first, second) "\017" first "\020" second "\021"
#define MAYBE(text) EITHER(text, "")

enum {
    AT_TOOL_NAME = 1,
    AT_ARGUMENT_KEY,
    AT_ARGUMENT_TYPE,
    AT_ANY_WORD,
    AT_ANY_NUMBER,
    AT_ANY_HEADER,
    AT_GAP,
    AT_LINE_END,
    AT_CALL_BEGUN = 016,
    AT_EITHER, /* choices don't nest */
    AT_OR,
    AT_END_OF_CHOICE
};

#define WORD_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:"

/* An empty one matches nothing. */
typedef struct {
    char text[256];
} reply_pattern;

/* Gives an empty pattern for a null `source`, and for one that is too long. */
bp_status make_pattern(const bp_tokenizer *tokenizer, const char *source, reply_pattern *pattern,
                       bp_error *error);

typedef enum { MATCH_NONE, MATCH_PARTIAL, MATCH_WHOLE } match_kind;

typedef struct {
    match_kind kind; /* partial if the text ran out, and more of it might match */
    size_t length;
    bool has_begun;    /* it got past CALL_BEGUN */
    bool reached_name; /* it got as far as TOOL_NAME */
    const offered_tool *tool;
    text_span key, type;
} pattern_match;

/* Matches the start of the text. If `is_last`, no more will come, so no match is partial. `tools`
 * may be null for a pattern that has no name in it. */
pattern_match match_pattern(const reply_pattern *pattern, text_span text, bool is_last,
                            const tool_list *tools);

/* Adds the usual spelling of a pattern, as plain text. `around_name` goes on both sides of a name.
 */
void spell_pattern(reply_buffer *buffer, const bp_tokenizer *tokenizer,
                   const reply_pattern *pattern, const char *name, const char *around_name);

static inline bool may_start_tag(char byte) {
    return byte == TOKEN_LEAD || byte == '<' || byte == '>' || byte == '[';
}

/* Whether it starts as ordinary text might. Such a call counts only at the start of a message. */
bool is_bare_pattern(const reply_pattern *pattern);

/* Formats ------------------------------------------------------------------------------------ */

/* What sets off a reply's reasoning and its text. */
typedef struct {
    reply_pattern open_reasoning, close_reasoning;
    reply_pattern open_text, close_text;
    reply_pattern other_text;   /* opens text too, but a grammar never asks for it */
    reply_pattern next_message; /* stands between the messages of one reply */
    bool has_channels;          /* text can't begin without its marker */
    bool is_guessed;            /* nothing shows that the model reasons */
} reply_frame;

typedef enum {
    ARGUMENTS_JSON,      /* {"city": "Oslo"}, or with bare keys and a quote of its own */
    ARGUMENTS_PYTHON,    /* city="Oslo") */
    ARGUMENTS_PARAMETERS /* <parameter=city>Oslo</parameter> */
} argument_spelling;

#define MOST_CALL_HEADS 2

/* Calls are: a head, arguments, any number of `next` and arguments, and `last`. */
typedef struct {
    reply_pattern heads[MOST_CALL_HEADS]; /* the usual one first */
    reply_pattern next, last;
    bool repeats;      /* all of that may come again */
    bool is_untrained; /* the model learns it from the prompt, and may not know when to stop */

    argument_spelling spelling;
    reply_pattern quote; /* if not empty, strings stand raw between two of these */
    reply_pattern open_value, close_value; /* for parameters; the first has the key */
    char string_type[16];                  /* the ARGUMENT_TYPE of a string */
} call_format;

#endif
