/* Building text in which a control token is one character. */
#include <ctype.h>

#include "formats.h"

void add_span(reply_buffer *buffer, text_span text) {
    if (buffer->has_failed)
        return;
    if (!RESERVE(buffer->bytes, buffer->capacity, buffer->length + text.length + 1)) {
        buffer->has_failed = true;
        return;
    }

    memcpy(buffer->bytes + buffer->length, text.bytes, text.length);
    buffer->length += text.length;
    buffer->bytes[buffer->length] = 0;
}

void add_words(reply_buffer *buffer, const char *text) {
    add_span(buffer, span_of_string(text));
}

void drop_front(reply_buffer *buffer, size_t length) {
    if (!length)
        return;

    buffer->length -= length;
    memmove(buffer->bytes, buffer->bytes + length, buffer->length + 1);
}

_Static_assert(MOST_TOKENS <= 1 << 6 * (TOKEN_SIZE - 1), "an id must fit into a marked token");

void add_control_token(reply_buffer *buffer, int32_t id) {
    char bytes[TOKEN_SIZE] = {TOKEN_LEAD};
    for (int i = 1; i < TOKEN_SIZE; i++)
        bytes[i] = (char)(0x80 | (id >> 6 * (i - 1) & 0x3f));
    add_span(buffer, (text_span){bytes, TOKEN_SIZE});
}

int32_t marked_token_id(const char *lead) {
    int32_t id = 0;
    for (int i = 1; i < TOKEN_SIZE; i++)
        id |= (lead[i] & 0x3f) << 6 * (i - 1);
    return id;
}

void add_marking_tokens(reply_buffer *buffer, const bp_tokenizer *tokenizer, text_span text) {
    while (text.length) {
        uint8_t first = (uint8_t)*text.bytes;
        int32_t id = -1;
        if (ispunct(first) || first >= 0xc0)
            id = control_token_at(tokenizer, text);

        if (id >= 0) {
            add_control_token(buffer, id);
            text = span_after(text, traits_of_token(tokenizer, id).spelling.length);
        } else {
            add_span(buffer, span_before(text, 1));
            text = span_after(text, 1);
        }
    }
}

size_t measure_spelling(const bp_tokenizer *tokenizer, text_span marked) {
    size_t length = 0;
    for (size_t at = 0; at < marked.length; at++) {
        if (marked.bytes[at] != TOKEN_LEAD) {
            length++;
            continue;
        }

        length += traits_of_token(tokenizer, marked_token_id(marked.bytes + at)).spelling.length;
        at += TOKEN_SIZE - 1;
    }
    return length;
}

static void add_escaped_byte(reply_buffer *buffer, char byte) {
    static const char named[] = "\"\\\n\r\t";
    const char *found = byte ? strchr(named, byte) : NULL;
    char escape[8] = {byte};
    if (found)
        format_into(escape, sizeof escape, "\\%c", "\"\\nrt"[found - named]);
    else if ((uint8_t)byte < ' ')
        format_into(escape, sizeof escape, "\\u%04x", (unsigned)byte);
    add_words(buffer, escape);
}

void add_json_escaped(reply_buffer *buffer, const bp_tokenizer *tokenizer, text_span text) {
    for (size_t at = 0; at < text.length;) {
        if (text.bytes[at] != TOKEN_LEAD) {
            add_escaped_byte(buffer, text.bytes[at++]);
            continue;
        }

        text_span spelling = traits_of_token(tokenizer, marked_token_id(text.bytes + at)).spelling;
        size_t valid_length = count_valid_bytes(spelling);
        for (size_t i = 0; i < valid_length; i++)
            add_escaped_byte(buffer, spelling.bytes[i]);
        at += TOKEN_SIZE;
    }
}

size_t count_blanks(text_span text) {
    size_t count = 0;
    while (count < text.length && is_blank_byte(text.bytes[count]))
        count++;
    return count;
}

text_span without_blanks(text_span text) {
    text = span_after(text, count_blanks(text));
    while (text.length && is_blank_byte(text.bytes[text.length - 1]))
        text.length--;
    return text;
}

size_t measure_tag(text_span text) {
    bool is_square = span_starts_with(text, "[");
    if (!is_square && !span_starts_with(text, "<"))
        return 0;

    for (size_t i = 1; i < MIN(text.length, LONGEST_MARKER); i++) {
        uint8_t byte = (uint8_t)text.bytes[i];
        if (byte == (is_square ? ']' : '>'))
            return i > 1 ? i + 1 : 0;
        if (is_square ? !isupper(byte) && byte != '_' && byte != '/' : byte <= ' ' || byte == '<')
            break;
    }
    return 0;
}
