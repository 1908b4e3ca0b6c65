/* What the parser's own files share. A step either settles some text, moves to another place, or
 * sets `is_waiting`. */
#ifndef PARSING_STEPS_H
#define PARSING_STEPS_H

#include "parsing.h"

/* settling.c */

/* Gives out the next bytes as text or as reasoning. */
bp_status settle_content(reply_parser *parser, size_t length, uint32_t kind, bp_error *error);
/* Passes over the next bytes, which only a verbatim reply shows, as that kind of event. */
bp_status settle_markup(reply_parser *parser, size_t length, uint32_t kind, bp_error *error);
/* Matches a marker `at` bytes into the unsettled text. Where the reply is cut short, a match stays
 * partial only if the text can't be anything but a marker. */
pattern_match match_marker(const reply_parser *parser, const reply_pattern *marker, size_t at);

/* calls.c */

/* The best match of a call's head, likewise. Bare ones count only at the start of a message. */
pattern_match match_call_head(const reply_parser *parser, size_t at);
/* Acts on such a match, when only blanks stand before it. */
void enter_call(reply_parser *parser, const pattern_match *head, size_t at);
/* The text that seemed to begin a call is behind, or was none. */
void leave_call(reply_parser *parser, reply_place place);
bp_status step_in_arguments(reply_parser *parser, bp_error *error);
bp_status step_after_arguments(reply_parser *parser, bp_error *error);

#endif
