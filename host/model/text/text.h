/* Tokenizers. Most of what this folder offers is public, in <backplane/model/tokens.h>; this header
 * has the rest, for chat templates and for writing GGUF files.
 *
 * Text goes through the same stages as in the `tokenizers` library: it is cut at added tokens,
 * normalized, split by the pre-tokenizer (steps/), and merged into tokens (vocabulary/). */
#ifndef MODEL_TEXT_H
#define MODEL_TEXT_H

#include "host/model/files/files.h"
#include "vocabulary/origin.h"

#define LONGEST_TEMPLATE MIB

/* Tokenizes a rendered chat template, with BOS in front if the model wants it. `origins` holds a
 * text_origin for each byte. Free the ids. */
bp_status tokenize_prompt(const bp_tokenizer *tokenizer, text_span text, const uint8_t *origins,
                          int32_t **ids, size_t *count, bp_error *error);

/* The spellings that templates see as variables, such as {"bos_token": "<s>"}. */
const json_t *named_tokens(const bp_tokenizer *tokenizer);

/* The sources of the model's chat templates by name, such as "default" and "tool_use". The caller
 * releases the object, which is empty if there are none. */
bp_status read_chat_templates(const bp_model *model, json_t **templates, bp_error *error);

const bp_model *model_of_tokenizer(const bp_tokenizer *tokenizer);

/* Describes a folder's tokenizer and chat templates as GGUF keys, with one token for each of the
 * model's `vocabulary_size` logits, or with 0 all that it has. The caller releases the object. A
 * value is a string, a boolean, an integer (u32), or an array of strings, integers (i32) or reals
 * (f32); an empty array is one of strings. Strings may hold any bytes. */
bp_status describe_tokenizer(const bp_model *model, size_t vocabulary_size, json_t **keys,
                             bp_error *error);

#endif
