/* Sets of Unicode code points, and how they are spelled in bytes. */
#ifndef CONSTRAINTS_CHARACTERS_H
#define CONSTRAINTS_CHARACTERS_H

#include "grammar.h"

#define LAST_CHARACTER 0x10ffff

/* It belongs to its grammar, in which equal sets have equal numbers. */
typedef uint32_t character_set;
enum { NO_CHARACTERS = 0 };

/* characters.c */
character_set characters_between(grammar *rules, uint32_t first, uint32_t last);
character_set one_character(grammar *rules, uint32_t code);
character_set all_characters(grammar *rules);
/* From the first and the last of each range, in any order. It frees the list. */
character_set finish_characters(grammar *rules, word_list *ranges);
/* Appends the set's ranges to such a list. */
void push_characters(grammar *rules, word_list *ranges, character_set set);
/* `categories` has a bit for each of utf8proc's general categories. */
character_set characters_in_categories(grammar *rules, uint32_t categories);

character_set either_characters(grammar *rules, character_set a, character_set b);
character_set common_characters(grammar *rules, character_set a, character_set b);
character_set characters_without(grammar *rules, character_set a, character_set b);
character_set other_characters(grammar *rules, character_set set);

typedef enum { COVERS_NONE, COVERS_SOME, COVERS_ALL } coverage;
coverage cover_of(const grammar *rules, character_set set, uint32_t first, uint32_t last);
bool has_character(const grammar *rules, character_set set, uint32_t code);
/* The set must not be empty. */
uint32_t first_character(const grammar *rules, character_set set);

/* Moves past the next character of valid UTF-8. */
uint32_t take_character(const char **text);
/* Moves past so many hexadecimal digits, or gives false and stays. */
bool take_hexadecimal(const char **text, size_t digits, uint32_t *value);
/* Moves past any decimal digits. The value stops growing just short of UNBOUNDED. */
bool take_decimal(const char **text, uint32_t *value);

/* spelling.c */
/* One character of the set. With a `quote` of 0 it is plain UTF-8. Otherwise it is as in a JSON
 * string that has this quote around it, so it may or must be escaped. */
phrase character_phrase(grammar *rules, character_set set, char quote);

#endif
