/* What this folder's own files share. */
#ifndef BINDING_RULES_H
#define BINDING_RULES_H

#include "binding.h"

typedef struct {
    const binding_request *request;
    const reply_parser *parser;
} reply_rules;

/* reply_grammar.c: the `build` of a grammar_recipe, whose `user` is a reply_rules. */
phrase build_reply_grammar(grammar *rules, void *user);
phrase build_calls_grammar(grammar *rules, void *user);

/* markers.c */

/* What stands in a pattern's places for a name, a key and a type. A null key or type is any word.
 */
typedef struct {
    const char *name, *key, *type;
} pattern_filling;

phrase marker_phrase(grammar *rules, const reply_pattern *marker, pattern_filling filling);
/* The same for the elements of a pattern from `start` up to `end`. */
phrase elements_phrase(grammar *rules, const char *start, const char *end, pattern_filling filling);
phrase marker_blanks(grammar *rules);
/* The bytes that every spelling of a marker has. Empty if a control token is among them. */
reply_pattern essence_of_marker(const reply_pattern *marker);

/* argument_grammar.c */
phrase arguments_phrase(grammar *rules, const call_format *format, const offered_tool *tool);

/* bans.c */
bp_status start_ban(reply_binding *binding, const reply_parser *parser, bp_error *error);
bp_status find_unbanned_tokens(reply_binding *binding, const reply_parser *parser,
                               const uint32_t **allowed, bp_error *error);

#endif
