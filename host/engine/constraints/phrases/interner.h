/* A set of arrays of 32-bit words, each kept once and numbered from 0 in the order of arrival. */
#ifndef CONSTRAINTS_INTERNER_H
#define CONSTRAINTS_INTERNER_H

#include "support/util.h"

typedef struct {
    uint32_t *words; /* they never move */
    uint32_t count;
    uint32_t hash;
    uint32_t value; /* the user's; it starts as 0 */
} interned;

typedef struct word_chunk word_chunk;

/* Starts zeroed. */
typedef struct {
    interned *entries;
    size_t count, capacity;
    uint32_t *slots; /* a hash table of number + 1 */
    size_t slot_count;
    word_chunk *chunks;
    size_t bytes; /* roughly all that it holds */
} interner;

#define WORDS_IN(type) (sizeof(type) / sizeof(uint32_t))

/* Finds or adds the array. Gives false if memory ran out. */
bool intern_words(interner *set, const void *words, size_t count, uint32_t *number);
void free_interner(interner *set);

#endif
