/* Drafts: guesses at a text's next tokens, which a step checks all at once. This folder makes them,
 * and knows nothing of requests or steps:
 *
 *   lookup.h    guesses from the text itself
 *   drafter.h   guesses from a smaller model
 *   payoff.h    how many are worth checking
 *
 * Nothing here reads a clock. The size of a step changes its rounding, so only then does a seed
 * repeat a run exactly. */
#ifndef ENGINE_PAYOFF_H
#define ENGINE_PAYOFF_H

#include "support/util.h"

/* For one text in one step. */
#define MOST_GUESSES 15

/* How often guesses of one kind have been right, with the recent ones counting most. */
typedef struct {
    float hits, tries;
} track_record;

void note_guess(track_record *record, bool was_right);
/* `expected` is the chance before any have been tried. */
float chance_of_hit(track_record record, float expected);

/* A step's time, where that of one token is 1. */
typedef struct {
    float leaving_single; /* for each of the second and third token, beyond `per_token` */
    float per_token;
} step_costs;

step_costs estimate_costs(bool uses_cpu, bool has_experts);

/* A step as far as it has been filled. */
typedef struct {
    uint32_t tokens, most_tokens;
    float yield;    /* the tokens that it is expected to generate */
    float drafting; /* the time that its guesses take to make, and are expected to waste */
} step_outlook;

/* A row of guesses that could be added to it. */
typedef struct {
    uint32_t count;
    float chances[MOST_GUESSES]; /* that each is right, if those before it are */
    float cost;                  /* of making one */
    /* The tokens before them that a wrong one loses too; 0 unless the text is recurrent. */
    uint32_t redone;
} guess_offer;

/* How many of the guesses give the most tokens for the time. `after` gets the step with them. */
uint32_t weigh_offer(step_costs costs, step_outlook step, const guess_offer *offer,
                     step_outlook *after);
float tokens_for_time(step_costs costs, step_outlook step);

#endif
