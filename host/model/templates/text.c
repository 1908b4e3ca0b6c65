/* Strings, and buffers to build them in. */
#include <utf8proc.h>

#include "engine.h"

/* Characters that copying or comparing gets through in the time of one step. */
#define PER_STEP 16

static character *make_room(engine *e, text_buffer *out, size_t count) {
    if (count > LONGEST_TEXT - out->length)
        fail(e, "the template makes a text of more than %d characters", LONGEST_TEXT);
    if (!out->chars || out->length + count > out->capacity) {
        out->capacity = MAX(out->length + count, MAX(2 * out->capacity, 16));
        character *larger = allocate(e, out->capacity, sizeof *larger);
        if (out->chars)
            memcpy(larger, out->chars, out->length * sizeof *larger);
        out->chars = larger;
    }
    out->length += count;
    return out->chars + out->length - count;
}

void put_char(engine *e, text_buffer *out, character c) {
    *make_room(e, out, 1) = c;
}

void put_string(engine *e, text_buffer *out, string text) {
    if (text.length)
        memcpy(make_room(e, out, text.length), text.chars, text.length * sizeof(character));
}

void put_utf8(engine *e, text_buffer *out, const char *bytes, size_t length, character origin) {
    for (size_t at = 0; at < length;) {
        int32_t code;
        ptrdiff_t size =
            utf8proc_iterate((const uint8_t *)bytes + at, (ptrdiff_t)MIN(length - at, 4), &code);
        put_char(e, out, (size > 0 ? (character)code : STRAY_BYTES + (uint8_t)bytes[at]) | origin);
        at += size > 0 ? (size_t)size : 1;
    }
}

void put_format(engine *e, text_buffer *out, const char *format, ...) {
    char bytes[640];
    va_list given;
    va_start(given, format);
    (void)vsnprintf(bytes, sizeof bytes, format, given);
    va_end(given);
    spend(e, 4);
    put_utf8(e, out, bytes, strlen(bytes), 0);
}

string string_in(text_buffer *buffer) {
    static const character nothing;
    return (string){buffer->chars ? buffer->chars : &nothing, buffer->length, NULL};
}

value value_from_utf8(engine *e, const char *bytes, size_t length, character origin) {
    text_buffer out = {0};
    put_utf8(e, &out, bytes, length, origin);
    return STRING(string_in(&out));
}

value text_value(engine *e, const char *utf8) {
    return value_from_utf8(e, utf8, strlen(utf8), 0);
}

value key_from_name(engine *e, const char *name) {
    return value_from_utf8(e, name, strlen(name), FROM_MESSAGE);
}

string substring(string text, size_t start, size_t end) {
    return (string){text.chars + start, end - start, NULL};
}

/* Templates add each message to one long string, which would otherwise take quadratic memory. */
string concatenate(engine *e, string left, string right) {
    text_buffer *buffer = left.owner;
    if (!buffer || buffer->length != left.length) {
        buffer = NEW(e, text_buffer);
        put_string(e, buffer, left);
    }
    put_string(e, buffer, right);
    string joined = string_in(buffer);
    joined.owner = buffer;
    return joined;
}

size_t encode_character(character c, char *bytes) {
    if (CODE(c) < STRAY_BYTES + 0x80 || CODE(c) > STRAY_BYTES + 0xff)
        return (size_t)utf8proc_encode_char((int32_t)CODE(c), (uint8_t *)bytes);
    *bytes = (char)(CODE(c) - STRAY_BYTES);
    return 1;
}

const char *to_utf8(engine *e, string text) {
    char *bytes = allocate(e, text.length + 1, 4);
    for (size_t i = 0, used = 0; i < text.length; i++)
        used += encode_character(text.chars[i], bytes + used);
    return bytes;
}

int compare_strings(engine *e, string a, string b) {
    size_t same = 0;
    while (same < MIN(a.length, b.length) && CODE(a.chars[same]) == CODE(b.chars[same]))
        same++;
    spend(e, same / PER_STEP);
    if (same < MIN(a.length, b.length))
        return CODE(a.chars[same]) < CODE(b.chars[same]) ? -1 : 1;
    return (a.length > b.length) - (a.length < b.length);
}

bool matches_at(engine *e, string text, size_t at, string part) {
    spend(e, at % 4 == 0);
    return at <= text.length && part.length <= text.length - at &&
           compare_strings(e, substring(text, at, at + part.length), part) == 0;
}

bool equals_ascii(string text, const char *ascii) {
    for (size_t i = 0; i < text.length; i++)
        if (!ascii[i] || CODE(text.chars[i]) != (character)ascii[i])
            return false;
    return !ascii[text.length];
}

int64_t find_string(engine *e, string text, string part, bool from_end) {
    for (size_t i = 0; i + part.length <= text.length; i++) {
        size_t at = from_end ? text.length - part.length - i : i;
        if (matches_at(e, text, at, part))
            return (int64_t)at;
    }
    return -1;
}

bool is_space(character c) {
    c = CODE(c);
    if (c < 0x100)
        return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ') || c == 0x85 || c == 0xa0;
    utf8proc_category_t category = utf8proc_category((int32_t)c);
    return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}
