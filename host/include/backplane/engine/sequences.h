/* Sequences: the engine's lower level, where the caller feeds tokens and reads logits. Programs
 * include <backplane/engine.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_ENGINE_SEQUENCES_H
#define BACKPLANE_ENGINE_SEQUENCES_H

#include "engines.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A list of tokens, and its part of the engine's cache. When the cache is full, or a device is
 * lost, a sequence may lose that part; its next feed then computes it again.
 *
 * Calls here run on the caller's thread, and take turns with the engine's steps. */
typedef struct bp_sequence bp_sequence;

/* Makes an empty sequence. The caller destroys it. It fails only for lack of memory. */
BP_EXPORT bp_status bp_sequence_create(bp_engine *engine, bp_sequence **sequence, bp_error *error);

/* Likewise makes one with the tokens of `parent`. The two share their pages of the cache. */
BP_EXPORT bp_status bp_sequence_fork(bp_sequence *parent, bp_sequence **sequence, bp_error *error);

/* From now on its results are those of the model with this adapter, or with none for null. Its next
 * feed computes its tokens again. BP_INVALID: the adapter isn't one of the engine's. */
BP_EXPORT bp_status bp_sequence_adapt(bp_sequence *sequence, const bp_adapter *adapter,
                                      bp_error *error);

/* Null is allowed. */
BP_EXPORT void bp_sequence_destroy(bp_sequence *sequence);

/* Its tokens, which belong to it and last until it is next fed. `count` gets their number. */
BP_EXPORT const int32_t *bp_sequence_tokens(bp_sequence *sequence, uint32_t *count);

/* Forgets all but the first `length` tokens. If a recurrent or windowed layer can't go back that
 * far, the next feed computes them again. BP_INVALID: it holds fewer tokens. */
BP_EXPORT bp_status bp_sequence_rewind(bp_sequence *sequence, uint32_t length, bp_error *error);

/* Tokens to append to one sequence, and where its results go. */
typedef struct bp_feed {
    uint32_t size; /* sizeof this struct */
    uint32_t rows; /* the last so many tokens get results; from 0 to `count` */
    bp_sequence *sequence;
    const int32_t *ids;
    size_t count;

    /* Each is null, or is the caller's room for `rows` results. */
    float *logits;      /* `vocabulary_size` for each row */
    float *hidden;      /* `width` for each row: the last layer's output, after its norm */
    int32_t *likeliest; /* one token for each row, which spares copying logits from a device */
} bp_feed;

/* Computes `count` feeds side by side, in as few steps as hold them. Each result is what the
 * sequence would give alone, apart from rounding.
 *
 * After a failure each sequence holds the tokens that it held before. If a device is lost and
 * others can take over, it doesn't fail.
 *
 * BP_INVALID: a sequence is named twice, is another engine's or would pass the engine's length, or
 * a token is outside the vocabulary. It also fails as loading does. */
BP_EXPORT bp_status bp_engine_feed(bp_engine *engine, const bp_feed *feeds, uint32_t count,
                                   bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
