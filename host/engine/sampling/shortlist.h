/* Picks a token from a device's shortlist, where that is sure to be the whole row's pick. */
#ifndef ENGINE_SAMPLING_SHORTLIST_H
#define ENGINE_SAMPLING_SHORTLIST_H

#include "adjustments.h"
#include "sampling.h"

/* One row of the shortlist op's result. */
typedef struct {
    float logits[SHORTLIST_LENGTH]; /* the largest, largest first */
    float ids[SHORTLIST_LENGTH];
    float sum, scaled_sum; /* of exp(logit - largest) over the row; and with the temperature */
} shortlist;

/* False if the row holds a logit that isn't finite, or the device gave nonsense. */
bool shortlist_is_sound(const shortlist *list, uint32_t vocabulary_size);

/* The place in the list of the token that draw_candidate would give, or -1 if there is a doubt. */
int pick_from_shortlist(const shortlist *list, const adjustments *changes, double uniform);

#endif
