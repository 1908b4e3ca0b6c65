/* A template's strings, which are sequences of code points as in Python, and buffers to build them.
 *
 * The spare bits of each character hold a label, which stays with it through whatever the template
 * does. The labels in a rendered prompt thus show which text came from the conversation, and so
 * must not be read as a control token, and which parts of the conversation the template left out.
 */
#ifndef TEMPLATES_CHARACTERS_H
#define TEMPLATES_CHARACTERS_H

#include "engine.h"

typedef uint32_t character;

#define CODE_BITS 21
#define LABEL_COUNT (1 << (32 - CODE_BITS))
/* The other labels mean what their user makes of them. */
#define TEMPLATE_LABEL 0
#define FOREIGN_LABEL 1 /* not the template's own, and no more is known */

/* A byte that isn't UTF-8 has this code plus its value. */
#define STRAY_BYTES 0xdc00U

static inline uint32_t code_of(character c) {
    return c & ((1U << CODE_BITS) - 1);
}

static inline unsigned label_of(character c) {
    return c >> CODE_BITS;
}

static inline character with_label(uint32_t code, unsigned label) {
    return code | (character)label << CODE_BITS;
}

typedef struct {
    character *chars;
    size_t length, capacity;
} text_buffer;

typedef struct {
    const character *chars;
    size_t length;
    text_buffer *owner; /* if the string ends that buffer, it can grow in place */
} string;

void put_char(template_engine *engine, text_buffer *out, character c);
void put_string(template_engine *engine, text_buffer *out, string text);
void put_utf8(template_engine *engine, text_buffer *out, const char *bytes, size_t length,
              unsigned label);
void put_ascii(template_engine *engine, text_buffer *out, const char *ascii);
/* For short texts, such as numbers. */
__attribute__((format(printf, 3, 4))) void put_format(template_engine *engine, text_buffer *out,
                                                      const char *format, ...);
string string_in(const text_buffer *buffer);

string substring(string text, size_t start, size_t end);
string concatenate(template_engine *engine, string left, string right);
/* 0 past the end. */
uint32_t code_at(string text, size_t at);

/* Writes at most four bytes, and returns their number. */
size_t encode_character(character c, char *bytes);
const char *to_utf8(template_engine *engine, string text);

/* Comparisons ignore labels. */
int compare_strings(template_engine *engine, string a, string b);
bool matches_at(template_engine *engine, string text, size_t at, string part);
bool equals_text(string text, const char *utf8);
/* The first or last place of `part`; -1 if there is none. */
int64_t find_string(template_engine *engine, string text, string part, bool from_end);

/* As Python's str.isspace. */
bool is_space(character c);
/* The character's place among `ascii`; -1 if it isn't there. */
int place_among(character c, const char *ascii);
/* Unicode's general category, such as "Lu". */
const char *category_of(character c);

#endif
