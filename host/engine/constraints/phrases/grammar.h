/* The inside of a grammar, for the code that reads sources into one and that compiles one. */
#ifndef CONSTRAINTS_GRAMMAR_H
#define CONSTRAINTS_GRAMMAR_H

#include <backplane/model.h>

#include "interner.h"
#include "phrases.h"

#define LONGEST_SOURCE MIB
#define DEEPEST_NESTING 128

struct grammar {
    const bp_tokenizer *tokenizer;
    interner phrases;
    interner sets;   /* of characters */
    interner arrays; /* whatever must last as long as the grammar */
    interner memos;  /* results that are dear to work out again */
    uint64_t work;

    bp_status status;
    bp_error error;
};

void start_grammar(grammar *rules, const bp_tokenizer *tokenizer);
void free_grammar(grammar *rules);

static inline bool has_failed(const grammar *rules) {
    return rules->status != BP_OK;
}

/* Counts steps of work against the limit. Gives false once the grammar has failed for any reason,
 * so every loop that a source can make long asks it. */
bool spend_work(grammar *rules, uint64_t steps);
phrase fail_for_memory(grammar *rules);
/* Fails the grammar unless the source is UTF-8 and within the limit. `what` is for the message. */
bool check_source(grammar *rules, const char *source, const char *what);

/* Words -------------------------------------------------------------------------------------- */

/* Starts zeroed. Its user frees `words`. */
typedef struct {
    uint32_t *words;
    size_t count, capacity;
} word_list;

/* If memory runs out, these fail the grammar and add nothing. */
void push_word(grammar *rules, word_list *list, uint32_t word);
void push_words(grammar *rules, word_list *list, const void *words, size_t count);
/* Sorts it, and drops repeats. */
void sort_words(word_list *list);

/* intern_words that counts as work. It gives 0 after a failure. */
uint32_t number_words(grammar *rules, interner *set, const void *words, size_t count);
/* A copy that lasts as long as the grammar; null after a failure. */
const uint32_t *keep_words(grammar *rules, const void *words, size_t count);

typedef enum { MEMO_COMBINATION, MEMO_CATEGORIES, MEMO_SPELLING, MEMO_AUTOMATON } memo_kind;
typedef struct {
    uint32_t kind, arguments[3];
} memo_key;

bool recall_memo(grammar *rules, memo_key key, uint32_t *value);
/* Gives the value back. */
uint32_t keep_memo(grammar *rules, memo_key key, uint32_t value);

/* Bits --------------------------------------------------------------------------------------- */

static inline bool has_bit(const uint32_t *bits, size_t index) {
    return bits[index / 32] >> (index % 32) & 1;
}

static inline void set_bit(uint32_t *bits, size_t index) {
    bits[index / 32] |= (uint32_t)1 << (index % 32);
}

typedef struct {
    uint32_t bits[8];
} byte_set;

/* Phrases ------------------------------------------------------------------------------------ */

typedef enum {
    PHRASE_CHOICE,
    PHRASE_SEQUENCE,
    PHRASE_BYTE,      /* data: a byte_set */
    PHRASE_TOKEN,     /* data: whether it is negated, then the first and last id of each range */
    PHRASE_REPEAT,    /* data: the least and the most */
    PHRASE_UNORDERED, /* parts: separator, other, members; data: a bit for each required member */
    PHRASE_AUTOMATON, /* see automaton_phrase */
    PHRASE_DECLARED,
    PHRASE_SHARED
} phrase_kind;

typedef struct {
    phrase_kind kind;
    const phrase *parts;
    const uint32_t *data;
    uint32_t part_count, data_count;
} phrase_view;

phrase_view view_phrase(const grammar *rules, phrase which);

phrase byte_set_phrase(grammar *rules, const byte_set *bytes);
/* `ranges` holds a first and a last id for each. */
phrase token_set_phrase(grammar *rules, bool is_negated, const word_list *ranges);

/* The same texts. All its uses run one copy, and so share the masks that are found inside it. */
phrase shared_phrase(grammar *rules, phrase part);

/* These free the list. */
phrase finish_sequence(grammar *rules, word_list *parts);
phrase finish_choice(grammar *rules, word_list *parts);

/* As unordered_phrase, but in the order given, and with `least` to `most` members in all. Two of
 * `other` may be the same text, so only the first counts toward `least`. */
phrase ordered_phrase(grammar *rules, const list_member *members, size_t count, phrase other,
                      phrase separator, uint32_t least, uint32_t most);

typedef struct {
    uint32_t from, to, label;
} transition;

/* State 0 is the start. */
typedef struct {
    uint32_t state_count, transition_count;
    const uint32_t *accepts;       /* 0 or 1 for each state */
    const transition *transitions; /* sorted by `from` */
} state_graph;

/* The paths of at most `most` steps to an accepting state. The labels are phrases, none of which
 * matches the empty text or leads back to this one. */
phrase automaton_phrase(grammar *rules, const state_graph *graph, uint32_t most);
state_graph graph_of_phrase(phrase_view automaton, uint32_t *most);

/* analysis.c --------------------------------------------------------------------------------- */

typedef struct {
    bool is_possible; /* some text matches it */
    bool may_be_empty;
    bool is_recursive; /* true of at least one phrase on every cycle */
    uint8_t uses;      /* up to 2 */
} phrase_facts;

typedef struct {
    phrase_facts *facts; /* by phrase */
    word_list order;     /* the phrases that the root uses, parts first but for recursion */
} grammar_analysis;

/* Only the `usable` bytes count, or all if that is null. Free it even after a failure. */
bool analyse_grammar(grammar *rules, phrase root, const byte_set *usable, grammar_analysis *result);
void free_analysis(grammar_analysis *analysis);
bool is_satisfiable(grammar *rules, phrase root);

/* The fewest steps from each state to an accepting one, or UNBOUNDED. With `facts`, labels that
 * aren't possible are no steps. The caller frees it; null after a failure. */
uint32_t *measure_distances(grammar *rules, const state_graph *graph, const phrase_facts *facts);

#endif
