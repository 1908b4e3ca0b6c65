/* Guesses from a smaller model, which is just another engine. No result depends on them, so a
 * failure of that engine only leaves a step without guesses. */
#ifndef ENGINE_DRAFTER_H
#define ENGINE_DRAFTER_H

#include <backplane/engine.h>

#include "payoff.h"

typedef struct drafter drafter;

/* For up to `texts` at once. The caller closes *opened, even after a failure; null is allowed. */
bp_status open_drafter(bp_engine *smaller, uint32_t texts, drafter **opened, bp_error *error);
void close_drafter(drafter *small);

/* Start it zeroed. It follows one text. */
typedef struct {
    struct draft_seat *seat; /* the smaller model's copy of the text; null for none yet */
    track_record record;
    uint32_t idle_steps; /* since it last guessed */
} drafted_text;

/* Frees the seat, which keeps its tokens in case a later text starts with them. */
void leave_seat(drafted_text *text);

/* A text that is to get guesses. */
typedef struct {
    drafted_text *text;
    int32_t *tokens; /* the guesses are written after these */
    uint32_t length;
    uint32_t count; /* wanted; on return, made */
} draft_order;

/* The tokens that the smaller model can hold after a text of that length. */
uint32_t room_in_drafter(const drafter *small, uint32_t length);
/* `cost` is that of one guess. A model's own predictor makes the same kind of offer. */
guess_offer offer_draft(const drafted_text *text, uint32_t count, float cost);
/* Fills the orders side by side. One whose text the smaller model is far behind in gets nothing,
 * and only has another batch of that read. */
void write_drafts(drafter *small, draft_order *orders, uint32_t count, uint32_t vocabulary_size);

#endif
