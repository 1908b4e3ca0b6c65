/* Contexts: a model on devices, with the cache of one text. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_CONTEXT_H
#define BACKPLANE_MODEL_CONTEXT_H

#include "files.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#ifdef __cplusplus
}
#endif
#endif
