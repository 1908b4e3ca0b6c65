/* Tokenizers. Most of what this folder offers is public, in <backplane/model/tokens.h>; this header
 * has the rest, for chat templates, for parsing replies, for encoders and for writing GGUF files.
 *
 * Text goes through the same stages as in the `tokenizers` library: it is cut at added tokens,
 * normalized, split by the pre-tokenizer (steps/), and merged into tokens (vocabulary/). */
#ifndef MODEL_TEXT_H
#define MODEL_TEXT_H

#include "host/model/files/files.h"
#include "vocabulary/origin.h"

#define LONGEST_TEMPLATE MIB
#define LONGEST_MARKER 64 /* in bytes, of those that structure a reply */

/* Tokenizes a rendered chat template, with BOS in front if the model wants it. `origins` holds a
 * text_origin for each byte. Free the ids. */
bp_status tokenize_prompt(const bp_tokenizer *tokenizer, text_span text, const uint8_t *origins,
                          int32_t **ids, size_t *count, bp_error *error);

/* An encoder's input. Free the ids, which are null after a failure. */
typedef struct {
    int32_t *ids;
    size_t count, limit;     /* it is cut to the limit */
    size_t first_type_count; /* the tokens after these are of type 1 */
    size_t uncut_count;
    bool is_uncounted; /* it would have had even more than `uncut_count` */
} framed_text;

/* Both give the ids that Transformers gives with truncation. */
bp_status frame_text(const bp_tokenizer *tokenizer, text_span text, size_t limit,
                     framed_text *result, bp_error *error);
bp_status frame_pair(const bp_tokenizer *tokenizer, text_span first, text_span second, size_t limit,
                     framed_text *result, bp_error *error);
/* A prompt, with origins as above, and then an ending that is never cut. */
bp_status frame_question(const bp_tokenizer *tokenizer, text_span question, const uint8_t *origins,
                         text_span ending, size_t limit, framed_text *result, bp_error *error);
/* That frame_text puts after a text. */
size_t count_trailing_tokens(const bp_tokenizer *tokenizer);
/* -1 if there is none. */
int32_t id_of_spelling(const bp_tokenizer *tokenizer, const char *spelling);

/* The spellings that templates see as variables, such as {"bos_token": "<s>"}. */
const json_t *named_tokens(const bp_tokenizer *tokenizer);

/* The sources of the model's chat templates by name, such as "default" and "tool_use". The caller
 * releases the object, which is empty if there are none. */
bp_status read_chat_templates(const bp_model *model, json_t **templates, bp_error *error);

const bp_model *model_of_tokenizer(const bp_tokenizer *tokenizer);
/* Whether it puts a space before a text. */
bool adds_prefix(const bp_tokenizer *tokenizer);

typedef struct {
    text_span spelling;
    bool is_control; /* text from a conversation never becomes it */
    bool is_special; /* it stands for no text */
    bool is_shown;   /* a text stream gives its bytes */
} token_traits;

/* All false for an id that has no token. */
token_traits traits_of_token(const bp_tokenizer *tokenizer, int32_t id);
/* The longest control token whose spelling starts the text, or -1. */
int32_t control_token_at(const bp_tokenizer *tokenizer, text_span text);
/* Whether the text starts with one of the usual spellings of a turn's end. */
bool starts_with_end_spelling(text_span text);
/* Whether the stream is holding back the start of a character. */
bool is_within_character(const bp_text_stream *stream);

/* Describes a folder's tokenizer and chat templates as GGUF keys, with one token for each of the
 * model's `vocabulary_size` logits, or with 0 all that it has. The caller releases the object. A
 * value is a string, a boolean, an integer (u32), or an array of strings, integers (i32) or reals
 * (f32); an empty array is one of strings. Strings may hold any bytes. */
bp_status describe_tokenizer(const bp_model *model, size_t vocabulary_size, json_t **keys,
                             bp_error *error);

#endif
