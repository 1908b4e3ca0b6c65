/* Tokens. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_TOKENS_H
#define BACKPLANE_MODEL_TOKENS_H

#include "files.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bp_tokenizer bp_tokenizer;
typedef struct bp_text_stream bp_text_stream;

BP_EXPORT bp_status bp_tokenizer_create(const bp_model *model, bp_tokenizer **tokenizer,
                                        bp_error *error);
BP_EXPORT void bp_tokenizer_destroy(bp_tokenizer *tokenizer);

enum {
    BP_TOKENIZE_BOS = 1,    /* start with the model's BOS token, once, if the model wants one */
    BP_TOKENIZE_SPECIAL = 2 /* read the spellings of control tokens as those tokens */
};

/* Takes any bytes. */
BP_EXPORT bp_status bp_tokenize(const bp_tokenizer *tokenizer, const char *text, size_t length,
                                uint32_t flags, int32_t **ids, size_t *count, bp_error *error);
/* A token's bytes, which may be part of a character; null if there is no such token. */
BP_EXPORT const char *bp_token_bytes(const bp_tokenizer *tokenizer, int32_t id, size_t *length);
/* Whether it ends a text or a turn. */
BP_EXPORT int bp_token_is_end(const bp_tokenizer *tokenizer, int32_t id);
/* The token that begins a text, whether or not the model wants it added; -1 if it has none. */
BP_EXPORT int32_t bp_token_bos(const bp_tokenizer *tokenizer);

/* Turns tokens into whole UTF-8 characters. Control tokens give nothing, and invalid bytes give
 * U+FFFD. The text ends with a zero, and is valid until the next call. */
BP_EXPORT bp_status bp_text_stream_create(const bp_tokenizer *tokenizer, bp_text_stream **stream,
                                          bp_error *error);
BP_EXPORT void bp_text_stream_destroy(bp_text_stream *stream);
BP_EXPORT const char *bp_text_stream_push(bp_text_stream *stream, int32_t id, size_t *length);
/* Gives up on a character that is still incomplete. */
BP_EXPORT const char *bp_text_stream_finish(bp_text_stream *stream, size_t *length);

#ifdef __cplusplus
}
#endif
#endif
