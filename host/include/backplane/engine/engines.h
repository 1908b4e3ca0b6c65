/* Engines: a model on devices, with one cache for many texts. Programs include
 * <backplane/engine.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_ENGINE_ENGINES_H
#define BACKPLANE_ENGINE_ENGINES_H

#include "../model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An engine guards the model's files as a context does; see bp_context. It starts a thread of its
 * own with its first request, so a process that has forked can't use its parent's engine. */
typedef struct bp_engine bp_engine;

enum {
    BP_ENGINE_NO_MMAP = 1,    /* never use weights where they are mapped */
    BP_ENGINE_ALL_LOGITS = 2, /* set memory aside for a row of logits for each token of a batch */
    /* Requests get one token a step. Otherwise the engine guesses later ones, as far as that pays,
     * and checks them in the same step. Only rounding tells the two apart. */
    BP_ENGINE_NO_DRAFTS = 4,
    /* Load the image encoder with the model, and fail if there is none. Otherwise it is loaded for
     * the first image, into whatever memory is left. */
    BP_ENGINE_IMAGES = 8,
    /* Guess from the text alone. Otherwise a model's layer for multi-token prediction is used too,
     * if it fits and there is no drafter. */
    BP_ENGINE_NO_PREDICTOR = 16
};

/* A zero takes the default. A default "fits" if it pushes no weight to a slower device. */
typedef struct bp_engine_options {
    uint32_t size;  /* sizeof this struct */
    uint32_t flags; /* BP_ENGINE_* */
    /* The most tokens in one text. By default the trained length, or as much of it as fits. */
    uint32_t length;
    uint32_t batch;     /* the most tokens in a step; by default 512, or more if weights stream */
    uint32_t sequences; /* the most texts in a step; by default 16 */
    /* Tokens that the KV cache holds for all texts together; at least `length`. By default it is
     * `length` for each of `sequences` (4096 each, if `length` is a default too), or what fits. */
    uint32_t cache_tokens;
    uint32_t activations; /* BP_ACTIVATIONS_* */
    uint32_t cache;       /* BP_CACHE_* */
    /* Both must outlive the engine. Without a tokenizer, requests give and take only ids, and know
     * no end token. Without a template, they take no conversation. */
    const bp_tokenizer *tokenizer;
    const bp_chat_template *chat;

    /* Optional: the engine of a smaller model with the same tokens, to make guesses too. It must
     * outlive this one, and should be loaded before this one is made, so that what fits is known.
     */
    bp_engine *drafter;
    /* The adapters that requests and sequences may name. The list must outlive the engine too. */
    const bp_adapter *const *adapters;
    uint32_t adapter_count;

    /* The most tokens for one image, where the model lets its size vary; by default its own limit.
     */
    uint32_t image_tokens;
    /* The path of a GGUF model's image encoder (mmproj). By default it is looked for beside the
     * model. */
    const char *projector;
} bp_engine_options;

/* The options as they were settled, and facts about the model. It never changes. */
typedef struct bp_engine_report {
    uint32_t length, batch, sequences, cache_tokens;
    uint32_t vocabulary_size; /* logits in a row */
    uint32_t width;           /* values in a hidden state */
    uint32_t trained_length;  /* the longest text that the model was trained for */
    /* The file or folder that holds its image encoder; null if it takes no images. */
    const char *image_encoder;
} bp_engine_report;

/* Checks that the model can be run, but loads nothing yet. `options` is copied, and may be null.
 * The host and the model must outlive *engine, which the caller destroys, and which is null after a
 * failure. With a null host, the engine can only be inspected. It fails as bp_context_create does,
 * and with BP_INVALID if an adapter or the drafter is for another model. */
BP_EXPORT bp_status bp_engine_create(bp_host *host, const bp_model *model,
                                     const bp_engine_options *options, bp_engine **engine,
                                     bp_error *error);

/* Destroy its requests and sequences first. Null is allowed. */
BP_EXPORT void bp_engine_destroy(bp_engine *engine);

/* The report belongs to the engine. */
BP_EXPORT const bp_engine_report *bp_engine_about(const bp_engine *engine);

/* Loads the weights now, rather than for the first step. BP_OUT_OF_MEMORY: they don't fit, and the
 * message says what length would. BP_CANCELLED: see bp_engine_session. */
BP_EXPORT bp_status bp_engine_load(bp_engine *engine, bp_error *error);

/* Says where loading would put things, and takes no device memory. Graph 0 is for a whole batch,
 * and graph 1 for one token. Free *preview with bp_preview_destroy before the engine. It waits for
 * the step in progress, and fails as loading would. */
BP_EXPORT bp_status bp_engine_preview(bp_engine *engine, bp_preview **preview, bp_error *error);

/* What an engine is doing, as of its last step. */
typedef struct bp_engine_status {
    uint32_t size;              /* sizeof this struct; the caller sets it */
    uint32_t reading;           /* requests whose prompts are being read */
    uint32_t generating;        /* requests that get a token at each step */
    uint32_t waiting;           /* requests in the queue, with those that were set aside */
    uint32_t used_tokens;       /* of `cache_tokens`: held for requests and sequences */
    uint32_t remembered_tokens; /* held only in case a later prompt starts with them */

    /* Totals since the engine was made. */
    uint64_t read_tokens;      /* of prompts and feeds, with those that were computed again */
    uint64_t cached_tokens;    /* of prompts, that needed no reading */
    uint64_t generated_tokens; /* for requests */
    uint64_t steps;
    uint64_t busy_ns;   /* that the steps took */
    uint64_t set_aside; /* times that a request gave its pages up to an older one */
    uint64_t lost_devices;
    uint64_t drafted_tokens;  /* guesses that steps have checked */
    uint64_t accepted_tokens; /* of those, that were right */
    uint64_t encoded_tiles;   /* of images; most models see an image as one */
} bp_engine_status;

/* Fills `status`. It never waits for a step. */
BP_EXPORT void bp_engine_get_status(bp_engine *engine, bp_engine_status *status);

/* Where a loaded model is. One allocation holds this and all that it points to. */
typedef struct bp_engine_layout {
    uint32_t device_count, partition_count;
    const bp_usage *const *devices;               /* what each device holds */
    const bp_partition_report *const *partitions; /* how a step of one token is cut, and why */
} bp_engine_layout;

/* Free *layout with bp_free. It is empty until the weights are loaded, and never waits for a step.
 * It fails only for lack of memory. */
BP_EXPORT bp_status bp_engine_get_layout(bp_engine *engine, bp_engine_layout **layout,
                                         bp_error *error);

/* Both of these belong to the engine. bp_session_cancel may be called at any time, also by a signal
 * handler: it fails the load or feed in progress, and ends the requests of the step in progress.
 * Any other use must wait until the engine is idle: until every request has ended, and a feed,
 * bp_engine_load or bp_engine_graph has then returned. */
BP_EXPORT bp_session *bp_engine_session(const bp_engine *engine);
/* The graph that ran last, to inspect or profile until the next step; null if none has. */
BP_EXPORT bp_graph *bp_engine_graph(bp_engine *engine);

#ifdef __cplusplus
}
#endif
#endif
