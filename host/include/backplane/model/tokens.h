/* Tokenizers, which turn text into token ids, and text streams, which turn ids back into text.
 * Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_TOKENS_H
#define BACKPLANE_MODEL_TOKENS_H

#include "files.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A model's vocabulary and its rules. It never changes, so threads may share it. */
typedef struct bp_tokenizer bp_tokenizer;

/* The state of one text that is being generated. It belongs to one thread at a time. */
typedef struct bp_text_stream bp_text_stream;

/* Loads the tokenizer of `model`, which must outlive it. The caller destroys it.
 * Fails with BP_NOT_FOUND if a folder has no tokenizer.json, BP_UNSUPPORTED if the files ask for a
 * step that isn't implemented, and BP_INVALID if they are damaged. */
BP_EXPORT bp_status bp_tokenizer_create(const bp_model *model, bp_tokenizer **tokenizer,
                                        bp_error *error);

/* Zero in a field gives what bp_tokenizer_create does. */
typedef struct bp_tokenizer_options {
    uint32_t size; /* sizeof(bp_tokenizer_options) */
    /* Replaces a GGUF file's tokenizer.ggml.pre, such as with "llama-bpe". It is refused for a
     * folder or a SentencePiece vocabulary, which have no such name. */
    const char *pre_tokenizer;
} bp_tokenizer_options;

/* bp_tokenizer_create with options, which may be null and are only read during the call. */
BP_EXPORT bp_status bp_tokenizer_create_with(const bp_model *model,
                                             const bp_tokenizer_options *options,
                                             bp_tokenizer **tokenizer, bp_error *error);

/* Destroy its text streams and chat templates first. Null is allowed. */
BP_EXPORT void bp_tokenizer_destroy(bp_tokenizer *tokenizer);

/* A sentence to show the user if the files left something to be guessed, and otherwise null. The
 * tokenizer owns it. */
BP_EXPORT const char *bp_tokenizer_warning(const bp_tokenizer *tokenizer);

/* Flags for bp_tokenize. All three together give the ids that Transformers gives by default. */
enum {
    BP_TOKENIZE_BOS = 1,     /* start with the model's BOS token, once, if the model wants one */
    BP_TOKENIZE_SPECIAL = 2, /* read the spellings of control tokens as those tokens */
    BP_TOKENIZE_EOS = 4      /* end with the tokens that the model wants after a text, if any */
};

/* Turns `length` bytes into ids; they needn't be valid UTF-8. Free `*ids` with bp_free.
 * Fails with BP_INVALID for a text of more than 1 GiB. */
BP_EXPORT bp_status bp_tokenize(const bp_tokenizer *tokenizer, const char *text, size_t length,
                                uint32_t flags, int32_t **ids, size_t *count, bp_error *error);

/* A token's bytes, which may be part of a character and have no zero after them. The tokenizer owns
 * them. Null if there is no such token. */
BP_EXPORT const char *bp_token_bytes(const bp_tokenizer *tokenizer, int32_t id, size_t *length);

/* Whether the token ends a text or a turn, so that generating should stop. */
BP_EXPORT int bp_token_is_end(const bp_tokenizer *tokenizer, int32_t id);

/* The token that begins a text, whether or not the model wants it added; -1 if it has none. */
BP_EXPORT int32_t bp_token_bos(const bp_tokenizer *tokenizer);

/* Makes a stream that continues a text. The caller destroys it. Fails only for lack of memory. */
BP_EXPORT bp_status bp_text_stream_create(const bp_tokenizer *tokenizer, bp_text_stream **stream,
                                          bp_error *error);

/* Null is allowed. */
BP_EXPORT void bp_text_stream_destroy(bp_text_stream *stream);

/* Forgets all earlier tokens, and takes those that follow as a reply in a chat: a space before the
 * first word is left out. Call it before each reply. */
BP_EXPORT void bp_text_stream_start_reply(bp_text_stream *stream);

/* Returns the whole UTF-8 characters that this token completes, which may be none. Invalid bytes
 * give U+FFFD. End tokens and control tokens give nothing, except for those that mark reasoning or
 * a tool call, such as [THINK]. The text ends with a zero, and is valid until the stream's next
 * call. Allocates nothing. */
BP_EXPORT const char *bp_text_stream_push(bp_text_stream *stream, int32_t id, size_t *length);

/* Returns U+FFFD if a character is still incomplete, and otherwise an empty text. */
BP_EXPORT const char *bp_text_stream_finish(bp_text_stream *stream, size_t *length);

#ifdef __cplusplus
}
#endif
#endif
