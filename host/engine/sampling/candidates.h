/* Narrows a row of logits down to one token, without ever sorting it. */
#ifndef ENGINE_SAMPLING_CANDIDATES_H
#define ENGINE_SAMPLING_CANDIDATES_H

#include <backplane/model.h>
#include <math.h>

#include "support/util.h"

typedef struct {
    float logit;
    int32_t id;
    float weight; /* its chance, as a share of the likeliest's */
} candidate;

typedef struct {
    candidate *items;
    size_t count;
} candidate_list;

/* Of equal logits, the lower id counts as the likelier. */
static inline bool is_likelier(candidate a, candidate b) {
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

static inline float weight_of(float logit, float best, float temperature) {
    return expf((logit - best) / temperature);
}

/* For short lists. */
void sort_likeliest_first(candidate_list list);

/* Whether each logit is at least `lowest`, and none is NaN or +infinity. */
bool row_is_sound(const float *row, size_t count, float lowest);

/* The `wanted` likeliest tokens that aren't ruled out, in no order. They are put in `room`. */
candidate_list gather_likeliest(const float *row, size_t count, size_t wanted, candidate *room);

/* Applies top-p and min-p, and draws from what is left: with the candidates' chances laid end to
 * end, likeliest first, it gives the one that `uniform` falls on. It rearranges the list. */
int32_t draw_candidate(candidate_list list, const bp_sampler_options *options, double uniform);

#endif
