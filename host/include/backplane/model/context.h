/* Contexts: a model on devices, with the cache of one text. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_CONTEXT_H
#define BACKPLANE_MODEL_CONTEXT_H

#include "files.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A context belongs to one thread at a time. Contexts on several threads may share a model, and
 * those of one host then share its weights too. To run many texts at once, see engine.h.
 *
 * Loading, feeding and rewinding fail with BP_FAILED once a file of the model has been overwritten
 * or cut. While they run they hold a read lease on each file where the kernel allows one, so a
 * program that opens it for writing waits, and this process gets a SIGURG, which is ignored by
 * default. */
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

/* The type of the KV cache. The default is f16, or f32 with BP_ACTIVATIONS_F32. */
enum { BP_CACHE_AUTO = 0, BP_CACHE_F16 = 1, BP_CACHE_Q8_0 = 2 };

/* A zero takes the default. */
typedef struct bp_context_options {
    uint32_t size;        /* sizeof this struct */
    uint32_t flags;       /* BP_CONTEXT_* */
    uint32_t length;      /* the most tokens in the text; by default the model's own, up to 4096 */
    uint32_t batch;       /* tokens in one graph; by default 512, or more if weights stream */
    uint32_t activations; /* BP_ACTIVATIONS_* */
    uint32_t cache;       /* BP_CACHE_* */
} bp_context_options;

typedef struct bp_context_report {
    uint32_t length;          /* the most tokens that it can hold */
    uint32_t batch;           /* the most tokens in one graph, and the most rows from one feed */
    uint32_t used;            /* tokens that it holds now */
    uint32_t vocabulary_size; /* logits in a row */
    uint32_t trained_length;  /* the longest text that the model was trained for */
} bp_context_report;

/* Checks that the model can be run, but loads nothing yet. `options` is copied, and may be null.
 * The host and the model must outlive *context, which the caller destroys, and which is null after
 * a failure. With a null host, the context can only be inspected.
 *
 * BP_UNSUPPORTED: the model has an architecture, setting or tensor that can't be honoured.
 * BP_INVALID: it is damaged or incomplete, or `length` passes its learned positions. */
BP_EXPORT bp_status bp_context_create(bp_host *host, const bp_model *model,
                                      const bp_context_options *options, bp_context **context,
                                      bp_error *error);

/* Frees its memory on all devices. Null is allowed. */
BP_EXPORT void bp_context_destroy(bp_context *context);

/* Loads the weights now, rather than at the first feed. BP_OUT_OF_MEMORY: they don't fit, and the
 * message says what length would. BP_CANCELLED: see bp_session_cancel. */
BP_EXPORT bp_status bp_context_load(bp_context *context, bp_error *error);

/* Says where loading would put things, and takes no device memory. Graph 0 is for a whole batch,
 * and graph 1 for one token. The caller frees *preview with bp_preview_destroy. It fails as loading
 * would. */
BP_EXPORT bp_status bp_context_preview(bp_context *context, bp_preview **preview, bp_error *error);

/* The report belongs to the context, which keeps it up to date. */
BP_EXPORT const bp_context_report *bp_context_about(const bp_context *context);

/* Appends tokens to the text. *logits gets a row for each of the last `rows` tokens (from 1 to the
 * batch size). The rows belong to the context, and last until the next feed or rewind.
 *
 * After a failure the context holds the text that it held before. If a device is lost and others
 * can take over, it computes the text again there, and doesn't fail. A model with LongRoPE computes
 * it again when the text passes the model's original length, in either direction.
 *
 * BP_INVALID: the tokens don't fit, or one is outside the vocabulary. It also fails as loading
 * does. */
BP_EXPORT bp_status bp_context_feed(bp_context *context, const int32_t *ids, size_t count,
                                    uint32_t rows, const float **logits, bp_error *error);

/* Forgets all but the first `length` tokens. A recurrent model then computes those again, as does
 * one with a sliding window that goes back further than a batch. If that fails, the text is still
 * shortened, and the next feed computes it. BP_INVALID: it holds fewer tokens. */
BP_EXPORT bp_status bp_context_rewind(bp_context *context, uint32_t length, bp_error *error);

/* The `used` tokens that it holds. The array belongs to the context. */
BP_EXPORT const int32_t *bp_context_tokens(const bp_context *context);

/* Both of these belong to the context. Calls that you make on them hold no lease on the files. */

/* For bp_session_cancel and bp_session_usage. */
BP_EXPORT bp_session *bp_context_session(const bp_context *context);
/* The graph that ran last, to inspect or profile until the next feed; null if none has. */
BP_EXPORT bp_graph *bp_context_graph(const bp_context *context);

#ifdef __cplusplus
}
#endif
#endif
