/* UTF-8 characters, the classes that tokenizers sort them into, and the ways that vocabularies
 * spell spaces and bytes. */
#ifndef TEXT_CHARACTERS_H
#define TEXT_CHARACTERS_H

#include "host/model/files/files.h"

/* SentencePiece vocabularies spell a space as U+2581. */
#define SPACE_MARK "\xe2\x96\x81"
#define SPACE_MARK_CODE 0x2581

/* The code of a byte that isn't part of a valid character. */
#define STRAY_BYTE (-1)

typedef struct {
    int32_t code;
    size_t size; /* in bytes; 1 for a stray byte */
} utf8_character;

/* The character that starts at `at`, which must be within the text. */
utf8_character character_at(text_span text, size_t at);
/* The character that ends just before `at`, which must be above 0. */
utf8_character character_before(text_span text, size_t at);
/* How many bytes at the start of the text are valid UTF-8. */
size_t count_valid_bytes(text_span text);

/* Unicode's White_Space. */
bool is_blank(int32_t code);
/* What \w matches in the regular expressions of the `tokenizers` library. */
bool is_word_character(int32_t code);

/* Byte-level vocabularies spell each byte as a printable character, such as U+0120 for a space. */
int32_t code_of_byte(uint8_t byte);
/* The reverse; -1 if the character spells no byte. */
int byte_of_code(int32_t code);

static inline text_span span_of_string(const char *text) {
    return (text_span){text, strlen(text)};
}

static inline bool spans_equal(text_span a, text_span b) {
    return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

static inline bool span_starts_with(text_span text, const char *prefix) {
    size_t length = strlen(prefix);
    return text.length >= length && memcmp(text.bytes, prefix, length) == 0;
}

#endif
