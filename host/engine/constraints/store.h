/* A compiled constraint, as the store and its matchers share it. */
#ifndef CONSTRAINTS_STORE_H
#define CONSTRAINTS_STORE_H

#include <pthread.h>
#include <stdatomic.h>

#include "constraints.h"
#include "matching/matching.h"

/* A table that has grown too large is replaced, and lasts until its matchers have moved on. */
typedef struct {
    state_table *table;
    size_t users;        /* matchers, and the constraint while this is its newest */
    size_t copied_bytes; /* that came from older tables */
} shared_table;

typedef struct {
    void *key;
    size_t key_length;
    uint64_t key_hash;
    const bp_tokenizer *tokenizer;
    program compiled;

    atomic_size_t users; /* matchers, and the store while it keeps this */
    atomic_size_t table_bytes;

    pthread_mutex_t lock; /* for all of its tables */
    shared_table *newest;
} constraint;

/* Finds or compiles it. Keys of different kinds are unrelated. The caller releases it. */
bp_status obtain_constraint(constraint_store *store, uint32_t key_kind,
                            const grammar_recipe *recipe, constraint **found, bp_error *error);
void release_constraint(constraint *shared);
/* With the constraint's lock held. Null is allowed. */
void release_table(shared_table *states);
/* Drops the constraints that were used longest ago, until the rest are within the limits. */
void trim_store(constraint_store *store);

/* gbnf.c */
phrase gbnf_phrase(grammar *rules, const char *source);

#endif
