/* Picks tokens. This folder offers the public bp_sampler, and the engine's way into it. */
#ifndef ENGINE_SAMPLING_H
#define ENGINE_SAMPLING_H

#include <backplane/engine.h>

#include "support/util.h"

/* The `count` of the shortlist op, by which a device begins the sampling. */
#define SHORTLIST_LENGTH 64
#define SHORTLIST_FLOATS (2 * SHORTLIST_LENGTH + 2)

/* One token's logits: all of them, or their shortlist and a way to get the rest. */
typedef struct {
    const float *row;
    const float *shortlist;
    bp_status (*fetch_row)(void *user, const float **row, bp_error *error);
    void *user;
} logits_source;

/* Room to work in, as large as the vocabulary. Samplers that take turns can share one. */
typedef struct sampling_space sampling_space;

bp_status create_sampling_space(uint32_t vocabulary_size, sampling_space **space, bp_error *error);
void destroy_sampling_space(sampling_space *space);

/* Does bp_sampler_suppress once, for all the samplers that will use this space. */
bp_status obey_model(sampling_space *space, const bp_model *model, bp_error *error);

/* The scale that the shortlist op needs for this sampler's row. */
float shortlist_scale(const bp_sampler *sampler);

typedef struct {
    const uint32_t *allowed; /* a bit for each token; null allows all */
    bool wants_logprobs;
    uint32_t alternatives;
} pick_options;

typedef struct {
    bp_token_chance token;
    bp_token_chance alternatives[BP_MOST_ALTERNATIVES];
    uint32_t alternative_count;
} picked_token;

/* Gives the token that bp_sample would, and fetches the row only if the shortlist leaves a doubt.
 * A failure leaves the sampler as it was. */
bp_status pick_token(bp_sampler *sampler, sampling_space *space, const logits_source *logits,
                     pick_options options, picked_token *picked, bp_error *error);

#endif
