/* Regular expressions, and other texts that a finite automaton describes. */
#ifndef CONSTRAINTS_PATTERNS_H
#define CONSTRAINTS_PATTERNS_H

#include "host/engine/constraints/phrases/phrases.h"

/* The texts that a regular expression matches from end to end. */
phrase regex_phrase(grammar *rules, const char *source);

/* Any text that doesn't hold `marker`, which is UTF-8 and not empty. */
phrase text_without(grammar *rules, const char *marker);
/* Any text up to and including the first `marker`. */
phrase text_through(grammar *rules, const char *marker);

#endif
