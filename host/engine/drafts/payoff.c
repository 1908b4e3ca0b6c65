#include "payoff.h"

/* What is expected counts as this many tries. */
#define PRIOR_TRIES 4
/* Each try fades by this factor with the next. */
#define FADING 0.95F
/* The costs are rough, so guesses must promise more than breaking even. */
#define LEAST_GAIN 1.08F

void note_guess(track_record *record, bool was_right) {
    record->hits = record->hits * FADING + (was_right ? 1.0F : 0.0F);
    record->tries = record->tries * FADING + 1;
}

float chance_of_hit(track_record record, float expected) {
    return (record.hits + PRIOR_TRIES * expected) / (record.tries + PRIOR_TRIES);
}

/* From `bench --sequences` on two cores and on Hopper, rounded up. A card has kernels of its own
 * for one token, and each token may bring further experts to read. */
step_costs estimate_costs(bool uses_cpu, bool has_experts) {
    if (uses_cpu)
        return (step_costs){.leaving_single = 0.05F, .per_token = has_experts ? 0.55F : 0.25F};
    if (has_experts)
        return (step_costs){.leaving_single = 0.2F, .per_token = 0.17F};
    return (step_costs){.leaving_single = 0.27F, .per_token = 0.05F};
}

float tokens_for_time(step_costs costs, step_outlook step) {
    float further = (float)step.tokens - 1;
    float time = 1 + costs.leaving_single * MIN(further, 2) + costs.per_token * further;
    return step.yield / (time + step.drafting);
}

uint32_t weigh_offer(step_costs costs, step_outlook step, const guess_offer *offer,
                     step_outlook *after) {
    *after = step;
    uint32_t chosen = 0;
    float rate = tokens_for_time(costs, step);
    float best = rate + rate * (LEAST_GAIN - 1) / step.yield;

    float chance = 1;
    for (uint32_t count = 1; count <= offer->count && step.tokens < step.most_tokens; count++) {
        float first_wrong = chance * (1 - offer->chances[count - 1]);
        if (offer->redone)
            step.drafting += first_wrong * (float)(offer->redone + count - 1) * costs.per_token;

        chance *= offer->chances[count - 1];
        step.yield += chance;
        step.drafting += offer->cost;
        step.tokens++;

        if (tokens_for_time(costs, step) > best) {
            best = tokens_for_time(costs, step);
            chosen = count;
            *after = step;
        }
    }
    return chosen;
}
