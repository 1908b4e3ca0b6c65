/* Regular expressions, in the syntax that JavaScript, Python and PCRE share. */
#ifndef CONSTRAINTS_REGEX_H
#define CONSTRAINTS_REGEX_H

#include "automata.h"

/* Engines disagree on some characters: to Python, \w matches "é", and to JavaScript \W does. */
typedef enum {
    REGEX_SEARCH = 1,  /* it may match any part of the text, as in a schema */
    REGEX_GENEROUS = 2 /* what any engine matches, rather than what all do */
} regex_flags;

typedef enum {
    REGEX_CHARACTER, /* of the set `value` */
    REGEX_SEQUENCE,
    REGEX_CHOICE,
    REGEX_REPEAT,   /* from `value` to `most` times */
    REGEX_ANYTHING, /* all the rest of the text */
    REGEX_START,
    REGEX_END,  /* its part must match all the rest of the text */
    REGEX_AHEAD /* likewise, or if `value` is set, must not */
} regex_kind;

/* It belongs to its grammar. */
typedef uint32_t regex;

typedef struct {
    uint32_t kind, value, most;
    uint32_t has_assertion; /* it or a part of it is one of the last three kinds */
    uint32_t part_count;
    regex parts[];
} regex_node;

static inline const regex_node *node_of(const grammar *rules, regex which) {
    return (const regex_node *)rules->arrays.entries[which].words;
}

/* regex_parser.c. Check the grammar for a failure before using the result. */
regex parse_regex(grammar *rules, const char *source, regex_flags flags);

/* regex_automaton.c */
automaton automaton_of_regex(grammar *rules, regex pattern);

/* patterns.c. Spelled as by character_phrase. Where it can, it avoids making an automaton, which
 * may need a state for each count of a repeat. */
phrase spell_regex(grammar *rules, regex pattern, char quote);

/* regex_classes.c, for the parser */

typedef struct {
    grammar *rules;
    const char *source, *at;
    bool is_generous, ignores_case, dot_matches_all;
    uint32_t depth, lookahead_depth;
} regex_reader;

/* These fail the grammar, and say where. They give 0. */
uint32_t reject_regex(regex_reader *reader, const char *problem);
uint32_t refuse_in_regex(regex_reader *reader, const char *feature);

/* Reads whatever stands for one character: itself, an escape, a dot or a class in brackets. */
character_set read_regex_character(regex_reader *reader);

#endif
