#include "characters.h"

#include <utf8proc.h>

/* Comparing gets through this many characters in the time of one step. */
#define CHARACTERS_PER_STEP 16

/* Returns the place of the added characters. */
static character *grow(template_engine *engine, text_buffer *out, size_t count) {
    if (count > LONGEST_TEXT - out->length) {
        engine->is_past_limit = true;
        fail(engine, "the template makes a text of more than %d characters", LONGEST_TEXT);
    }

    if (!out->chars || out->length + count > out->capacity) {
        out->capacity = MAX(out->length + count, MAX(2 * out->capacity, 16));
        character *larger = allocate(engine, out->capacity, sizeof *larger);
        if (out->chars)
            memcpy(larger, out->chars, out->length * sizeof *larger);
        out->chars = larger;
    }

    character *added = out->chars + out->length;
    out->length += count;
    return added;
}

void put_char(template_engine *engine, text_buffer *out, character c) {
    *grow(engine, out, 1) = c;
}

void put_string(template_engine *engine, text_buffer *out, string text) {
    if (text.length)
        memcpy(grow(engine, out, text.length), text.chars, text.length * sizeof(character));
}

void put_utf8(template_engine *engine, text_buffer *out, const char *bytes, size_t length,
              unsigned label) {
    for (size_t at = 0; at < length;) {
        const uint8_t *start = (const uint8_t *)bytes + at;
        int32_t code;
        ptrdiff_t size = utf8proc_iterate(start, (ptrdiff_t)MIN(length - at, 4), &code);
        if (size <= 0) {
            code = (int32_t)(STRAY_BYTES + *start);
            size = 1;
        }

        put_char(engine, out, with_label((uint32_t)code, label));
        at += (size_t)size;
    }
}

void put_ascii(template_engine *engine, text_buffer *out, const char *ascii) {
    spend(engine, 4);
    put_utf8(engine, out, ascii, strlen(ascii), TEMPLATE_LABEL);
}

void put_format(template_engine *engine, text_buffer *out, const char *format, ...) {
    char bytes[640];
    va_list given;
    va_start(given, format);
    (void)vsnprintf(bytes, sizeof bytes, format, given);
    va_end(given);

    put_ascii(engine, out, bytes);
}

string string_in(const text_buffer *buffer) {
    static const character nothing;
    return (string){buffer->chars ? buffer->chars : &nothing, buffer->length, NULL};
}

string substring(string text, size_t start, size_t end) {
    return (string){text.chars + start, end - start, NULL};
}

/* Templates add each message to one long string, which would otherwise take quadratic memory. */
string concatenate(template_engine *engine, string left, string right) {
    text_buffer *buffer = left.owner;
    if (!buffer || buffer->length != left.length) {
        buffer = NEW(engine, text_buffer);
        put_string(engine, buffer, left);
    }
    put_string(engine, buffer, right);

    string joined = string_in(buffer);
    joined.owner = buffer;
    return joined;
}

uint32_t code_at(string text, size_t at) {
    return at < text.length ? code_of(text.chars[at]) : 0;
}

size_t encode_character(character c, char *bytes) {
    uint32_t code = code_of(c);
    if (code < STRAY_BYTES + 0x80 || code > STRAY_BYTES + 0xff)
        return (size_t)utf8proc_encode_char((int32_t)code, (uint8_t *)bytes);

    *bytes = (char)(code - STRAY_BYTES);
    return 1;
}

const char *to_utf8(template_engine *engine, string text) {
    char *bytes = allocate(engine, text.length + 1, 4);
    size_t used = 0;
    for (size_t i = 0; i < text.length; i++)
        used += encode_character(text.chars[i], bytes + used);
    return bytes;
}

int compare_strings(template_engine *engine, string a, string b) {
    size_t shorter = MIN(a.length, b.length);
    size_t same = 0;
    while (same < shorter && code_of(a.chars[same]) == code_of(b.chars[same]))
        same++;
    spend(engine, same / CHARACTERS_PER_STEP);

    if (same < shorter)
        return code_of(a.chars[same]) < code_of(b.chars[same]) ? -1 : 1;
    return (a.length > b.length) - (a.length < b.length);
}

bool matches_at(template_engine *engine, string text, size_t at, string part) {
    /* A search calls this for each place, and four of those make a step. */
    if (at % 4 == 0)
        spend(engine, 1);

    if (at > text.length || part.length > text.length - at)
        return false;
    return compare_strings(engine, substring(text, at, at + part.length), part) == 0;
}

bool equals_text(string text, const char *utf8) {
    for (size_t i = 0; i < text.length; i++) {
        char bytes[4];
        size_t size = encode_character(text.chars[i], bytes);
        if (!*utf8 || strncmp(utf8, bytes, size) != 0)
            return false;
        utf8 += size;
    }
    return !*utf8;
}

int64_t find_string(template_engine *engine, string text, string part, bool from_end) {
    for (size_t i = 0; i + part.length <= text.length; i++) {
        size_t at = from_end ? text.length - part.length - i : i;
        if (matches_at(engine, text, at, part))
            return (int64_t)at;
    }
    return -1;
}

bool is_space(character c) {
    uint32_t code = code_of(c);
    if (code >= 0x100)
        return category_of(c)[0] == 'Z';

    return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ') || code == 0x85 ||
           code == 0xa0;
}

int place_among(character c, const char *ascii) {
    uint32_t code = code_of(c);
    if (code == 0 || code >= 0x80)
        return -1;

    const char *found = strchr(ascii, (int)code);
    return found ? (int)(found - ascii) : -1;
}

const char *category_of(character c) {
    return utf8proc_category_string((int32_t)code_of(c));
}
