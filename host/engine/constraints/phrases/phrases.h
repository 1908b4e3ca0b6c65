/* Grammars, built from the bottom up out of phrases. A phrase stands for a set of texts.
 *
 * A grammar belongs to one thread. It keeps its first failure, after which every call gives
 * NO_PHRASE, so a caller builds a whole grammar and then checks once. Nothing that is passed to it
 * is needed after the call. */
#ifndef CONSTRAINTS_PHRASES_H
#define CONSTRAINTS_PHRASES_H

#include "support/util.h"

typedef struct grammar grammar;
typedef uint32_t phrase;

enum {
    NO_PHRASE = 0,   /* nothing matches it, so a choice leaves it out */
    EMPTY_PHRASE = 1 /* only the empty text matches it */
};

#define UNBOUNDED UINT32_MAX
#define MOST_UNORDERED 32

/* Records a failure, unless there is one already. */
__attribute__((format(printf, 3, 4))) phrase fail_grammar(grammar *rules, bp_status status,
                                                          const char *format, ...);

phrase literal_phrase(grammar *rules, const char *text);
phrase bytes_phrase(grammar *rules, const char *bytes, size_t length);
/* Any one of the bytes of `choices`. */
phrase one_byte_of(grammar *rules, const char *choices);
phrase byte_between(grammar *rules, uint8_t first, uint8_t last);

/* That token, whole. It is the only way to a control token. A token that a grammar names no longer
 * counts as text anywhere in it. */
phrase token_phrase(grammar *rules, int32_t id);

phrase sequence_phrase(grammar *rules, const phrase *parts, size_t count);
phrase choice_phrase(grammar *rules, const phrase *parts, size_t count);
#define PHRASE_LIST(...)                                                                           \
    (const phrase[]){__VA_ARGS__}, sizeof((const phrase[]){__VA_ARGS__}) / sizeof(phrase)
#define SEQUENCE(rules, ...) sequence_phrase(rules, PHRASE_LIST(__VA_ARGS__))
#define CHOICE(rules, ...) choice_phrase(rules, PHRASE_LIST(__VA_ARGS__))

/* `most` may be UNBOUNDED. A large count costs no more than a small one. */
phrase repeat_phrase(grammar *rules, phrase part, uint32_t least, uint32_t most);
phrase optional_phrase(grammar *rules, phrase part);

typedef struct {
    phrase text;
    bool is_required;
} list_member;

/* Each member at most once, with `separator` between them, and then or among them any number of
 * `other`, which may be NO_PHRASE. Neither a member nor `other` may match the empty text. Up to
 * MOST_UNORDERED members come in any order, and more than that in the order given. */
phrase unordered_phrase(grammar *rules, const list_member *members, size_t count, phrase other,
                        phrase separator);

/* For recursion: a phrase that can be used before it is defined. */
phrase declare_phrase(grammar *rules);
void define_phrase(grammar *rules, phrase declared, phrase meaning);

/* Any valid UTF-8. Follow it with a token_phrase for "any text up to this token". */
phrase any_text(grammar *rules);

#endif
