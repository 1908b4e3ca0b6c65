/* Embedders: an embedding model or a reranker on devices. docs/embeddings.md is their guide.
 * Programs include <backplane/engine.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_ENGINE_EMBEDDERS_H
#define BACKPLANE_ENGINE_EMBEDDERS_H

#include "engines.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Calls from several threads share its batches. It guards the model's files as an engine does, and
 * likewise starts a thread of its own with its first call. */
typedef struct bp_embedder bp_embedder;

/* A zero takes the default. */
typedef struct bp_embedder_options {
    uint32_t size;  /* sizeof this struct */
    uint32_t flags; /* 0 or BP_ENGINE_NO_MMAP */
    /* BP_TASK_EMBED or BP_TASK_RERANK, to refuse a model that is for the other. The latter also
     * takes a Qwen 3 model as Qwen3-Reranker, whose files don't say that it is one. */
    uint32_t task;
    /* The most tokens in a text. By default what the model's files say, which may be less than the
     * trained length. */
    uint32_t length;
    /* The most tokens that are computed at once; a longer text goes alone. By default 512 on a CPU,
     * and 2,048 to 16,384 on a GPU. */
    uint32_t batch;
    uint32_t activations; /* BP_ACTIVATIONS_* */
    /* It must outlive the embedder. By default the embedder loads its own, if it has a host. */
    const bp_tokenizer *tokenizer;
} bp_embedder_options;

/* The options as they were settled, and facts about the model. It never changes. */
typedef struct bp_embedder_report {
    uint32_t task, length, batch;
    uint32_t trained_length;  /* the most that `length` may be */
    uint32_t dimensions;      /* values in a vector; 1 for a reranker */
    uint32_t normalizes;      /* 1 if the model gives vectors of length 1 */
    uint32_t width;           /* values in a hidden state */
    uint32_t vocabulary_size; /* token ids are below it */
} bp_embedder_report;

/* Checks that the model can be run, but loads no weights yet. `options` is copied, and may be null.
 * The host and the model must outlive *embedder, which the caller destroys, and which is null after
 * a failure. With a null host, it can only be inspected.
 *
 * BP_UNSUPPORTED: the model is for another task, or asks for something that isn't implemented.
 * BP_INVALID: it is damaged, or `length` is too great. */
BP_EXPORT bp_status bp_embedder_create(bp_host *host, const bp_model *model,
                                       const bp_embedder_options *options, bp_embedder **embedder,
                                       bp_error *error);

/* Null is allowed. */
BP_EXPORT void bp_embedder_destroy(bp_embedder *embedder);

/* The report belongs to the embedder. */
BP_EXPORT const bp_embedder_report *bp_embedder_about(const bp_embedder *embedder);

/* These four are as for an engine. A preview has one graph, for a whole batch. */
BP_EXPORT bp_status bp_embedder_load(bp_embedder *embedder, bp_error *error);
BP_EXPORT bp_status bp_embedder_preview(bp_embedder *embedder, bp_preview **preview,
                                        bp_error *error);
BP_EXPORT bp_status bp_embedder_get_layout(bp_embedder *embedder, bp_engine_layout **layout,
                                           bp_error *error);
BP_EXPORT bp_session *bp_embedder_session(const bp_embedder *embedder);

/* One input: `length` bytes of text, or if `ids` is set, that many tokens. Tokens are taken as they
 * are, with no prompt or special token added. */
typedef struct bp_embedding_input {
    const char *text;
    const int32_t *ids;
    size_t length;
} bp_embedding_input;

enum {
    BP_EMBED_TRUNCATE = 1,  /* cut a text that is too long, rather than refuse it */
    BP_EMBED_NORMALIZE = 2, /* scale vectors to length 1, whatever the model says */
    BP_EMBED_RAW = 4        /* never scale vectors, and give scores with no sigmoid */
};

/* A zero or a null takes the default. */
typedef struct bp_embedding_options {
    uint32_t size;       /* sizeof this struct */
    uint32_t flags;      /* BP_EMBED_* */
    uint32_t dimensions; /* keeps so many of a vector's first values, before it is normalized */
    uint32_t reserved;   /* 0 */
    /* What goes before each text, or a reranker's instruction: by its name in the model's files, or
     * spelled out. "query" and "document" are names in any model, and mean no prompt if it has none
     * for them. With neither, the model's default prompt counts; an empty `prompt` turns it off. */
    const char *prompt_name, *prompt;
    /* Called on the caller's thread about 20 times a second, with the number of texts that are
     * done. A failure stops the work, and becomes that of the call. */
    bp_status (*check)(void *user, size_t done, bp_error *error);
    void *user;
} bp_embedding_options;

typedef struct bp_embedding_outcome {
    uint32_t size;      /* sizeof this struct; the caller sets it */
    uint32_t too_long;  /* 1 if the call failed because a text was too long */
    size_t failed_text; /* the index of the text that it failed for, or SIZE_MAX */
    size_t cut_texts;   /* how many were cut */
    uint64_t tokens;    /* that were computed */
} bp_embedding_outcome;

/* Writes a vector for each of `count` inputs to `vectors`, one after another and in their order.
 * Each has `options.dimensions` values, or else the report's. `options` and `outcome` may be null.
 *
 * All inputs are checked before any is computed. BP_INVALID: one is too long, has no tokens or has
 * an impossible one, or an option doesn't suit the model. BP_UNSUPPORTED: the model is a reranker.
 */
BP_EXPORT bp_status bp_embed(bp_embedder *embedder, const bp_embedding_input *inputs, size_t count,
                             const bp_embedding_options *options, float *vectors,
                             bp_embedding_outcome *outcome, bp_error *error);

/* Likewise writes a score for each document; the better it answers the query, the higher. The query
 * and a document count as one text, and neither may be given as tokens. */
BP_EXPORT bp_status bp_rerank(bp_embedder *embedder, const bp_embedding_input *query,
                              const bp_embedding_input *documents, size_t count,
                              const bp_embedding_options *options, float *scores,
                              bp_embedding_outcome *outcome, bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
