/* Guesses that a text goes on as it did when its last tokens came before. */
#ifndef ENGINE_LOOKUP_H
#define ENGINE_LOOKUP_H

#include "payoff.h"

#define MATCH_CLASSES 7

/* Start it zeroed. It follows one text. */
typedef struct {
    uint32_t matched; /* tokens before `next` that the text also ends in; 0 for no match */
    uint32_t next;    /* the position of the token that it would guess */
    track_record records[MATCH_CLASSES]; /* by the length of the match */
} text_lookup;

/* Finds the longest match, and the latest of those. */
void search_text(text_lookup *lookup, const int32_t *tokens, uint32_t length);
guess_offer offer_lookup(const text_lookup *lookup, uint32_t most);
/* Writes up to `count` guesses after the text, and gives their number. */
uint32_t write_lookup(const text_lookup *lookup, int32_t *tokens, uint32_t length, uint32_t count,
                      uint32_t vocabulary_size);
/* Call it for each new token, guessed or not: a guess needn't be checked by a step to be judged. */
void follow_lookup(text_lookup *lookup, const int32_t *tokens, int32_t id);

#endif
