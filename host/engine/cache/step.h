/* A step: the tokens of several texts that one graph computes, with the memory that they write. */
#ifndef ENGINE_STEP_H
#define ENGINE_STEP_H

#include "cache.h"

/* The next tokens of one text. */
typedef struct {
    cached_text *text;
    uint32_t count;
    uint32_t rows; /* the last so many of them get results */
    /* The last so many of them lie past the text's end, and may be wrong. See settle_guesses. */
    uint32_t guesses;
    bool awaits_guesses; /* whoever runs the step first has the model's predictor write them */
    float scale;         /* for the shortlist op */
    void *owner;         /* for whoever planned the step */

    const struct request_images *images; /* of its text; null if that has none */
    struct state_ring *ring; /* of its text's last hidden states; null if it keeps none */

    uint32_t first_row; /* among the results; set by whoever runs the step */

    /* Set by add_to_step. Until the step ends, it holds each unit here. */
    int32_t start_slot;              /* has the recurrent state before the step */
    int32_t end_slot;                /* gets the recurrent state; it may be the text's own */
    int32_t copied_from[PAGE_KINDS]; /* goes into the text's first written page before the run */
} step_part;

typedef struct {
    step_part *parts;
    uint32_t part_count, most_parts;
    uint32_t tokens, rows;
} step_plan;

/* Reserves what a part writes, at the cost of remembered texts if need be. The text must have the
 * tokens, and the step room for a part. False, with the step as it was, if live texts hold too
 * much. One text always fits alone, given pools that hold it and a step's tokens. */
bool add_to_step(text_cache *cache, step_plan *step, step_part part);
void empty_step(step_plan *step);

typedef enum {
    STEP_DONE,      /* and so are all before it */
    STEP_SUBMITTED, /* a later step will tell how it went */
    STEP_FAILED     /* and so may any that were only submitted */
} step_outcome;

/* Moves the texts on, or back, and gives up the step's holds. Its parts stay as they are. */
void end_step(text_cache *cache, const step_plan *step, step_outcome outcome);
/* Call it for each part of a step that is done, with the number of its guesses that the text has
 * taken. It takes back what was computed for the others. A recurrent state can only return to the
 * start of the step, so that text's next part has the right ones again. */
void settle_guesses(text_cache *cache, const step_part *part, uint32_t right);

#endif
