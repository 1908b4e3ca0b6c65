/* Deterministic automata over characters. Unlike phrases, they can be intersected and negated. */
#ifndef CONSTRAINTS_AUTOMATA_H
#define CONSTRAINTS_AUTOMATA_H

#include "host/engine/constraints/phrases/characters.h"

#define MOST_STATES 20000

/* Its labels are disjoint sets of characters, and every step leads where it can still accept. It
 * belongs to its grammar. One that accepts nothing has no states, as has any after a failure. */
typedef state_graph automaton;

/* UTF-8 that may hold zeros. */
typedef struct {
    const char *bytes;
    size_t length;
} text_view;

typedef struct automaton_builder automaton_builder;

/* Calls add_transition for each step from the state that has this key, and says whether it accepts.
 */
typedef bool (*state_expander)(automaton_builder *builder, const uint32_t *key, size_t key_words,
                               void *user);

/* The automaton of all states that can be reached from the one with this key. */
automaton explore_states(grammar *rules, const void *key, size_t key_words, state_expander expand,
                         void *user);
void add_transition(automaton_builder *builder, character_set label, const void *key,
                    size_t key_words);

automaton any_text_automaton(grammar *rules);
/* Exactly these texts, which are UTF-8. */
automaton automaton_of_texts(grammar *rules, const text_view *texts, size_t count);
/* Texts whose first `marker` is at their end; or, unless `wanted`, those that hold none. */
automaton marker_automaton(grammar *rules, const char *marker, bool wanted);
automaton intersect_automata(grammar *rules, automaton a, automaton b);
automaton subtract_automata(grammar *rules, automaton a, automaton b);

/* The steps from a state; `count` gets their number. */
const transition *steps_from(const automaton *machine, uint32_t state, uint32_t *count);
/* UNBOUNDED if there is no such step. */
uint32_t step_automaton(const grammar *rules, const automaton *machine, uint32_t state,
                        uint32_t character);
bool automaton_accepts(grammar *rules, automaton machine, text_view text);

/* Its texts of `least` to `most` characters, spelled as by character_phrase. */
phrase spell_automaton(grammar *rules, automaton machine, char quote, uint32_t least,
                       uint32_t most);

#endif
