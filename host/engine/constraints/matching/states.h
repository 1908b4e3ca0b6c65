/* The inside of a table of states. Only this folder includes it. */
#ifndef CONSTRAINTS_STATES_H
#define CONSTRAINTS_STATES_H

#include "matching.h"

/* A place in the program. A state is a sorted list of these, and so is a context: the places that
 * rules return to. Equal lists are kept once, so a state that comes round again is recognised. */
typedef struct {
    uint32_t callee; /* in a context: the rule that returns here. Otherwise 0. */
    uint32_t at;
    uint32_t context; /* where its own rule returns to */
    uint32_t count;
} place_item;

/* In a context: that same context. In a state that is being made: one that is yet to be made. */
#define OWN_CONTEXT UINT32_MAX
/* Returning to it leads to AT_LEAVE. */
#define UNKNOWN_CONTEXT (UINT32_MAX - 1)

typedef struct {
    place_item *items;
    size_t count, capacity;
} item_list;

typedef struct {
    const uint32_t *mask; /* null until it is needed */
    bool may_leave;       /* it is at AT_LEAVE */

    /* For a state that is an outline; see masks.c. */
    bool is_walked;
    const uint32_t *sure_tokens; /* null if too many tokens are doubtful for it to be of use */
    trie doubtful_tokens;
} state_notes;

typedef struct {
    uint32_t round; /* the slot is empty unless this is the table's */
    uint32_t index;
} seen_slot;

/* The calls of a rule in the state that is being made. */
typedef struct {
    uint32_t round;
    uint32_t latest; /* index + 1 in `calls`; each call's `callee` leads to the one before */
    uint32_t context;
} rule_calls;

struct state_table {
    const program *compiled;
    interner states, contexts, masks;
    state_notes *notes;
    uint32_t *steps; /* for each state and class of bytes: the next state + 1, or 0 if unknown */
    size_t note_capacity, step_capacity;

    uint64_t work;
    bp_status failure;

    /* For making a state. */
    uint32_t round;
    item_list reached, calls, kept;
    seen_slot *seen;
    size_t seen_count;
    rule_calls *called; /* by rule */
    uint32_t *open_rules;
    size_t open_count;

    /* For making a mask. */
    uint32_t *scratch_mask; /* with a word to spare, for nodes that end no token */
    uint32_t *path_states, *path_nodes;
};

typedef struct {
    const place_item *items;
    size_t count;
} item_span;

static inline item_span items_of(const interner *lists, uint32_t number) {
    const interned *entry = &lists->entries[number];
    return (item_span){(const place_item *)entry->words, entry->count / WORDS_IN(place_item)};
}

static inline bool has_context(place_item item) {
    return item.context < UNKNOWN_CONTEXT;
}

/* states.c */
/* Counts against the allowance. Gives false once the table has failed for any reason. */
bool spend_table_work(state_table *table, uint64_t steps);
void push_item(state_table *table, item_list *list, place_item item);
/* Sorts `kept`, gives its number among the states or the contexts, and empties it. */
uint32_t keep_state(state_table *table);
uint32_t keep_context(state_table *table);
uint32_t work_out_step(state_table *table, uint32_t state, uint8_t byte);
bool state_is_at(const state_table *table, uint32_t state, uint32_t at);

static inline uint32_t state_after_byte(state_table *table, uint32_t state, uint8_t byte) {
    const program *compiled = table->compiled;
    uint32_t known = table->steps[(size_t)state * compiled->class_count + compiled->class_of[byte]];
    return known ? known - 1 : work_out_step(table, state, byte);
}

/* closure.c: start, reach the places that follow a byte or a token, and finish. */
void start_closure(state_table *table);
void reach_place(state_table *table, uint32_t at, uint32_t context, uint32_t count);
/* Follows all instructions that read nothing, and gives the state. */
uint32_t finish_closure(state_table *table);

#endif
