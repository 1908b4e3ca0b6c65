/* From a grammar to masks of tokens.
 *
 * A grammar is compiled to a program, in which a rule is an automaton over bytes that may call
 * other rules. Running it is Earley's algorithm, so any grammar takes polynomial time. Each set of
 * places that the text can be at is kept as a state, with its steps, so that before long a byte
 * costs one lookup in a table. A state's mask comes from walking a trie of the vocabulary. */
#ifndef CONSTRAINTS_MATCHING_H
#define CONSTRAINTS_MATCHING_H

#include "host/engine/constraints/phrases/grammar.h"

/* token_trie.c ------------------------------------------------------------------------------- */

/* A trie is its nodes in depth-first order, without the root. */
typedef struct {
    uint16_t byte;
    uint16_t depth; /* from 1 */
    uint32_t after; /* the first node that isn't below this one */
    uint32_t id;    /* of the token that ends here; if none does, a bit just past the mask's end */
} trie_node;

typedef struct {
    const trie_node *nodes;
    size_t count;
} trie;

/* It never changes, so threads share it. */
typedef struct {
    uint32_t size; /* of a row of logits */
    size_t mask_words;
    uint32_t *text_tokens, *end_tokens; /* masks */
    trie spellings;                     /* of the text tokens */
    size_t longest;                     /* of those, in bytes */
} token_index;

/* Free it even after a failure. */
bp_status index_tokens(const bp_tokenizer *tokenizer, uint32_t size, token_index *tokens,
                       bp_error *error);
void free_token_index(token_index *tokens);
/* The token that is spelled so, or -1. */
int32_t find_spelled_token(const bp_tokenizer *tokenizer, const char *spelling, size_t length);
/* Sets `after` from the depths. */
void link_trie(trie_node *nodes, size_t count);
/* Adds the tokens of a PHRASE_TOKEN's data to a mask. */
void add_token_set(const token_index *tokens, const interned *set, uint32_t *mask);

/* program.c ---------------------------------------------------------------------------------- */

/* A place in a program carries one count, which a repeat, an automaton or a list of members uses.
 * Those that are inside another become rules, and so get a count of their own. */
typedef enum {
    /* A state is made of places at these. */
    DO_BYTE,        /* reads a byte of set `value` */
    DO_TOKEN,       /* reads a token of set `value` */
    DO_ACCEPT,      /* the text is complete */
    DO_LEAVE,       /* a rule has returned to a caller that isn't known */
    DO_FIRST_SPACE, /* a space here is dropped */

    DO_FAIL,
    DO_FORK,       /* goes on both at `next` and at `value` */
    DO_CALL,       /* rule `value` */
    DO_CALL_SOLID, /* the same, but the rule must read something */
    DO_RETURN,

    DO_AT_MOST,  /* goes on if the count is at most `value` */
    DO_AT_LEAST, /* goes on if it is at least `value`, and clears it */
    DO_COUNT,    /* adds one to it, up to `value` */
    DO_TAKE,     /* goes on if it lacks the bit `value`, and sets that */
    DO_LACK,     /* goes on if it lacks any of the bits `value` */
    DO_HAVE      /* goes on if it has all the bits `value`, and clears it */
} operation;

/* Every program starts with these. */
enum { AT_FAIL, AT_ACCEPT, AT_LEAVE, AT_FIRST_SPACE };

typedef struct {
    uint32_t operation, value, next;
    uint32_t rule;    /* that it is part of */
    uint32_t counter; /* whose count it carries; 0 for none */
} instruction;

/* Counts from `least` to `most` all act alike. Both are 0 where the count is a set of bits. */
typedef struct {
    uint32_t least, most;
} counter_range;

typedef struct {
    uint32_t entry;
    bool may_be_empty;
} program_rule;

/* It never changes, so threads share it. */
typedef struct {
    const token_index *tokens;
    instruction *code;
    program_rule *rules;
    counter_range *counters;
    size_t length, rule_count, counter_count;
    uint32_t start;

    interner byte_sets, token_sets;
    uint32_t *named_tokens; /* a mask of those that don't count as text */
    uint8_t class_of[256];  /* bytes of one class are in the same sets */
    uint32_t class_count;
    size_t bytes; /* that it holds */
} program;

/* A failure is the grammar's. Free the program even then. */
void compile_program(grammar *rules, phrase root, const token_index *tokens, program *compiled);
void free_program(program *compiled);

/* alphabet.c, for compile_program */
/* Finds the named tokens, and gives the bytes that the other tokens can spell one at a time. */
byte_set find_usable_bytes(grammar *rules, phrase root, program *compiled);
void find_byte_classes(program *compiled);

/* states.c and masks.c ----------------------------------------------------------------------- */

/* The states of one program that have been met so far. One thread at a time may use it. */
typedef struct state_table state_table;

enum { DEAD_STATE = 0 };

/* Null if memory ran out. */
state_table *create_state_table(const program *compiled);
void destroy_state_table(state_table *table);
size_t size_of_state_table(const state_table *table);

/* Calls that fail give DEAD_STATE or null. This says why, and starts a new allowance of work. */
bp_status take_table_failure(state_table *table, bp_error *error);

uint32_t first_state(state_table *table, bool drops_space);
uint32_t state_after_bytes(state_table *table, uint32_t state, const char *bytes, size_t length);
/* `bytes` is the token's. An end token leaves a complete text as it is. */
uint32_t state_after_token(state_table *table, uint32_t state, uint32_t id, const char *bytes,
                           size_t length);
bool state_may_end(const state_table *table, uint32_t state);
/* The same state in another table of the same program. */
uint32_t copy_state(state_table *table, const state_table *source, uint32_t state);

/* It lasts as long as the table. */
const uint32_t *mask_of_state(state_table *table, uint32_t state);

#endif
