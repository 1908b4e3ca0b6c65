/* Sampling. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_SAMPLING_H
#define BACKPLANE_MODEL_SAMPLING_H

#include "files.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Picks tokens from logits, and remembers recent ones. It belongs to one thread at a time. */
typedef struct bp_sampler bp_sampler;

enum {
    /* The logits come straight from a model, so -infinity is an error too. Without this flag, a
     * caller may set a logit to -infinity to rule its token out. */
    BP_SAMPLER_UNMASKED = 1
};

typedef struct bp_logit_bias {
    int32_t id;
    float bias; /* is added to that token's logit; -infinity rules the token out */
} bp_logit_bias;

/* The steps apply in this order. A zero turns one off, so all zeros picks the likeliest token. */
typedef struct bp_sampler_options {
    uint32_t size;          /* sizeof this struct */
    uint32_t repeat_window; /* recent tokens to penalise: 64 by default, UINT32_MAX for all */
    float repeat_penalty;   /* divides their positive logits, and multiplies their negative ones */
    uint32_t top_k;         /* keeps this many of the likeliest tokens */
    float top_p;            /* keeps the fewest whose probabilities add up to this, from 0 to 1 */
    float min_p;            /* drops those less likely than this share of the likeliest, 0 to 1 */
    float temperature;      /* divides the logits that are left */
    uint32_t reserved;      /* 0 */
    uint64_t seed;          /* the same seed and logits give the same tokens */
    uint64_t flags;         /* BP_SAMPLER_* */

    /* These change the logits right after the repeat penalty. The two penalties count only tokens
     * that the sampler has picked. */
    float presence_penalty;      /* is taken from the logit of each such token */
    float frequency_penalty;     /* likewise, for each time that it was picked */
    const bp_logit_bias *biases; /* copied by bp_sampler_create; those for one id add up */
    size_t bias_count;
} bp_sampler_options;

/* Overwrites those fields of `options` for which the model recommends a value, in its
 * generation_config.json or in GGUF's general.sampling keys. So set `size` and your own defaults
 * first, and apply the user's choices afterwards. Any thread may call it.
 *
 * BP_INVALID: a recommendation is damaged or impossible, and `options` is unchanged.
 * BP_UNSUPPORTED: `options` is filled in, but the model also asks for a step that the sampler
 * lacks, such as beam search. The message names it. */
BP_EXPORT bp_status bp_model_sampling(const bp_model *model, bp_sampler_options *options,
                                      bp_error *error);

/* Makes a sampler for rows of `vocabulary_size` logits. `options` is copied, and may be null. The
 * caller destroys *sampler, which is null after a failure. BP_INVALID: an option is out of range.
 */
BP_EXPORT bp_status bp_sampler_create(const bp_sampler_options *options, uint32_t vocabulary_size,
                                      bp_sampler **sampler, bp_error *error);

/* From now on the sampler obeys the model's rules for single tokens: it never picks those in
 * `suppress_tokens` or `bad_words_ids`, and adds `sequence_bias`. It keeps no pointer to the model.
 * BP_INVALID: one of those lists is damaged. */
BP_EXPORT bp_status bp_sampler_suppress(bp_sampler *sampler, const bp_model *model,
                                        bp_error *error);

/* Null is allowed. */
BP_EXPORT void bp_sampler_destroy(bp_sampler *sampler);

/* Counts a token, such as one of the prompt, toward the repeat penalty. An id outside the
 * vocabulary is ignored. */
BP_EXPORT void bp_sampler_observe(bp_sampler *sampler, int32_t id);

/* Picks a token from one row of logits, and observes it. It leaves the logits as they are.
 * BP_FAILED: a logit is NaN or +infinity, or all are -infinity, or any is under
 * BP_SAMPLER_UNMASKED. BP_OUT_OF_MEMORY: there is no room to work in, which the first call makes,
 * or to remember the tokens for a penalty. */
BP_EXPORT bp_status bp_sample(bp_sampler *sampler, const float *logits, int32_t *id,
                              bp_error *error);

#ifdef __cplusplus
}
#endif
#endif
