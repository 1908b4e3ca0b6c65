/* libbackplane-model: language models over libbackplane. Its conventions are backplane.h's.
 *
 * An object outlives whatever is made from it. Threads may share a model, a tokenizer and a chat
 * template; any other object belongs to one thread at a time.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_H
#define BACKPLANE_MODEL_H

#include "backplane.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Frees what bp_pull, bp_tokenize and bp_chat_render return. */
BP_EXPORT void bp_free(void *memory);

/* Downloads ---------------------------------------------------------------------------------- */

enum { BP_PULL_REFRESH = 1 /* ask the server even if the model is cached */ };

typedef struct bp_pull_options {
    uint32_t size;
    uint32_t flags;
    /* Called often during a download. Return nonzero to stop with BP_CANCELLED. */
    int (*progress)(void *user, const char *file, uint64_t done, uint64_t total);
    void (*log)(void *user, uint32_t level, const char *message);
    void *user;
} bp_pull_options;

/* Fetches "hf:OWNER/NAME[/FILE]" into the Hugging Face cache, and gives its path. */
BP_EXPORT bp_status bp_pull(const char *name, const bp_pull_options *options, char **path,
                            bp_error *error);

/* Model files -------------------------------------------------------------------------------- */

typedef struct bp_model bp_model;

/* Opens a GGUF file (any shard) or a Hugging Face folder, without reading its weights. It also
 * opens models that can't be run. The files must not change while it is open. */
BP_EXPORT bp_status bp_model_open(const char *path, bp_model **model, bp_error *error);
BP_EXPORT void bp_model_close(bp_model *model);

typedef struct bp_model_report {
    const char *format; /* "gguf" or "safetensors" */
    const char *architecture;
    uint64_t parameters;
    uint64_t file_bytes;
} bp_model_report;

typedef struct bp_metadata_report {
    const char *key;
    const char *value; /* as text; an array shows its length and first items */
} bp_metadata_report;

typedef struct bp_tensor_report {
    const char *name;
    const char *type_name;
    bp_shape shape;
    uint64_t bytes; /* 0 for a type whose size is unknown */
} bp_tensor_report;

BP_EXPORT const bp_model_report *bp_model_about(const bp_model *model);
/* Each returns null past the last entry. */
BP_EXPORT const bp_metadata_report *bp_model_metadata(const bp_model *model, uint32_t index);
BP_EXPORT const bp_tensor_report *bp_model_tensor(const bp_model *model, uint32_t index);

/* Quantizing --------------------------------------------------------------------------------- */

enum {
    BP_QUANTIZE_PURE = 1,   /* every matrix gets the mix's main type */
    BP_QUANTIZE_DRY_RUN = 2 /* plan, but write nothing */
};

/* Names of types and mixes may be in either case. The callbacks are optional, and are called on the
 * caller's thread. */
typedef struct bp_quantize_options {
    uint32_t size;
    uint32_t flags;
    uint32_t threads; /* the default is one for each processor */
    uint32_t reserved;
    const char *mix;
    /* These override the mix: first the two types, and then the first "REGEX=TYPE" that matches a
     * matrix's GGUF name. That list ends with a null; a pattern that matches nothing is an error.
     */
    const char *output_type;
    const char *embedding_type;
    const char *const *tensor_types;
    /* Each tensor of the new file, before any is written. */
    void (*planned)(void *user, const bp_tensor_report *tensor);
    /* Return nonzero to stop with BP_CANCELLED. */
    int (*progress)(void *user, uint64_t done, uint64_t total);
    void (*log)(void *user, uint32_t level, const char *message);
    void *user;
} bp_quantize_options;

/* The mixes, such as "q4_k_m" and "f16"; null past the last. */
BP_EXPORT const char *bp_quantize_mix(uint32_t index);
/* Writes a GGUF file. It appears whole or not at all, and only then replaces an older one. */
BP_EXPORT bp_status bp_quantize(const bp_model *model, const char *path,
                                const bp_quantize_options *options, uint64_t *file_bytes,
                                bp_error *error);

/* Tokens ------------------------------------------------------------------------------------- */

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

/* Chat --------------------------------------------------------------------------------------- */

typedef struct bp_chat_template bp_chat_template;

/* Parses Jinja `source`, or with null the model's own template: BP_NOT_FOUND if it has none. */
BP_EXPORT bp_status bp_chat_template_create(const bp_tokenizer *tokenizer, const char *source,
                                            bp_chat_template **chat, bp_error *error);
BP_EXPORT void bp_chat_template_destroy(bp_chat_template *chat);

typedef struct bp_prompt {
    const char *text; /* exactly what the template gave, and then a zero */
    size_t length;
    /* BOS comes once, if the model or its template wants it. What came from the conversation is
     * never a control token. */
    const int32_t *ids;
    size_t count;
} bp_prompt;

/* `conversation` is JSON: a list of messages such as {"role": "user", "content": "Hello"}, or an
 * object with that list under "messages" and any other variables, such as "tools".
 * "add_generation_prompt" is true unless it is given. */
BP_EXPORT bp_status bp_chat_render(const bp_chat_template *chat, const char *conversation,
                                   bp_prompt **prompt, bp_error *error);

/* Contexts: a model on devices, with the cache of one text ----------------------------------- */

typedef struct bp_context bp_context;

enum {
    BP_CONTEXT_NO_MMAP = 1,   /* never use weights where they are mapped */
    BP_CONTEXT_ALL_LOGITS = 2 /* set memory aside for a row of logits for each token of a batch */
};

/* The lowest precision for activations. The default is 8-bit blocks beside quantized weights, and
 * f16 beside others. */
enum {
    BP_ACTIVATIONS_AUTO = 0,
    BP_ACTIVATIONS_F32 = 1,
    BP_ACTIVATIONS_F16 = 2,
    BP_ACTIVATIONS_Q8 = 3
};

/* The type of cached keys and values. The default is f16, or f32 with BP_ACTIVATIONS_F32. */
enum { BP_CACHE_AUTO = 0, BP_CACHE_F16 = 1, BP_CACHE_Q8_0 = 2 };

typedef struct bp_context_options {
    uint32_t size;
    uint32_t flags;
    uint32_t length; /* tokens that the cache holds; the default is the model's own, up to 4096 */
    uint32_t batch;  /* tokens in one graph; the default is 512, or more if weights stream */
    uint32_t activations;
    uint32_t cache;
} bp_context_options;

typedef struct bp_context_report {
    uint32_t length;
    uint32_t batch;
    uint32_t used;            /* tokens in the cache */
    uint32_t vocabulary_size; /* logits in a row */
    uint32_t trained_length;
} bp_context_report;

/* Checks that the model can be run, but loads nothing yet. */
BP_EXPORT bp_status bp_context_create(bp_host *host, const bp_model *model,
                                      const bp_context_options *options, bp_context **context,
                                      bp_error *error);
BP_EXPORT void bp_context_destroy(bp_context *context);
/* Loads the weights now, rather than at the first feed. */
BP_EXPORT bp_status bp_context_load(bp_context *context, bp_error *error);
/* Where loading would put things. Graph 0 is for a whole batch, and graph 1 for one token. */
BP_EXPORT bp_status bp_context_preview(bp_context *context, bp_preview **preview, bp_error *error);
BP_EXPORT const bp_context_report *bp_context_about(const bp_context *context);

/* Appends tokens. *logits gets a row for each of the last `rows` tokens (from 1 to the batch size),
 * valid until the next feed. After a failure the cache holds what it did before the call. If a
 * device is lost and others can take over, it computes the text again there, and doesn't fail. */
BP_EXPORT bp_status bp_context_feed(bp_context *context, const int32_t *ids, size_t count,
                                    uint32_t rows, const float **logits, bp_error *error);
/* Forgets all but the first `length` tokens. A recurrent model then computes those again, as does
 * one with a sliding window that goes back further than a batch. If that fails, the next feed does.
 */
BP_EXPORT bp_status bp_context_rewind(bp_context *context, uint32_t length, bp_error *error);
/* The tokens that it holds. */
BP_EXPORT const int32_t *bp_context_tokens(const bp_context *context);

/* For bp_session_cancel and bp_session_usage. */
BP_EXPORT bp_session *bp_context_session(const bp_context *context);
/* The graph that ran last, to inspect or profile until the next feed; null if none has. */
BP_EXPORT bp_graph *bp_context_graph(const bp_context *context);

/* Sampling ----------------------------------------------------------------------------------- */

typedef struct bp_sampler bp_sampler;

/* Applied in this order. A zero turns a step off, so all zeros picks the likeliest token. */
typedef struct bp_sampler_options {
    uint32_t size;
    uint32_t repeat_window; /* how many recent tokens are penalised; the default is 64 */
    float repeat_penalty;
    uint32_t top_k;
    float top_p;
    float min_p;
    float temperature;
    uint32_t reserved;
    uint64_t seed;
} bp_sampler_options;

BP_EXPORT bp_status bp_sampler_create(const bp_sampler_options *options, uint32_t vocabulary_size,
                                      bp_sampler **sampler, bp_error *error);
BP_EXPORT void bp_sampler_destroy(bp_sampler *sampler);
/* Counts a token, such as one of the prompt, toward the repeat penalty. */
BP_EXPORT void bp_sampler_observe(bp_sampler *sampler, int32_t id);
/* Picks a token, and observes it. Fails if a logit is NaN. */
BP_EXPORT bp_status bp_sample(bp_sampler *sampler, const float *logits, int32_t *id,
                              bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
