/* Sampling. Programs include <backplane/model.h>.
 * SPDX-License-Identifier: MIT */
#ifndef BACKPLANE_MODEL_SAMPLING_H
#define BACKPLANE_MODEL_SAMPLING_H

#include "files.h"

#ifdef __cplusplus
extern "C" {
#endif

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
