/* Reads one value, and writes it as JSON. JSON itself comes out as it went in. Beyond that it takes
 * what models write in its place: single quotes, True and None, keys without quotes, raw line ends
 * in strings, a format's own quote, and a call's `key=value, ...)`. */
#include <ctype.h>

#include "arguments.h"

#define LONGEST_WORD 4096

static char innermost_closer(const literal_reader *reader) {
    if (!reader->closers.length)
        return 0;
    return reader->closers.bytes[reader->closers.length - 1];
}

static void open_bracket(literal_reader *reader, char opener) {
    static const char openers[] = "[{(";
    add_span(&reader->closers, (text_span){&"]})"[strchr(openers, opener) - openers], 1});
    add_words(reader->json, opener == '[' ? "[" : "{");
    reader->step = opener == '[' ? EXPECTS_VALUE : EXPECTS_KEY;
    reader->is_empty = true;
}

void start_literal(literal_reader *reader, reply_buffer *json, char opener) {
    reader->json = json;
    reader->step = EXPECTS_VALUE;
    reader->closers.length = 0;
    reader->is_empty = false;
    if (opener)
        open_bracket(reader, opener);
}

static reading_result end_value(literal_reader *reader) {
    reader->step = EXPECTS_COMMA;
    reader->is_empty = false;
    return reader->closers.length ? READING_GOES_ON : READING_DONE;
}

static reading_result wait_unless(bool is_last) {
    return is_last ? READING_FAILED : READING_WAITS;
}

/* Strings ------------------------------------------------------------------------------------ */

static reading_result end_string(literal_reader *reader, text_span *text, size_t quote_length) {
    add_words(reader->json, "\"");
    *text = span_after(*text, quote_length);
    if (!reader->is_key)
        return end_value(reader);

    reader->step = EXPECTS_COLON;
    return READING_GOES_ON;
}

static reading_result copy_character(literal_reader *reader, text_span *text) {
    size_t size = *text->bytes == TOKEN_LEAD ? TOKEN_SIZE : character_at(*text, 0).size;
    add_json_escaped(reader->json, reader->tokenizer, span_before(*text, size));
    *text = span_after(*text, size);
    return READING_GOES_ON;
}

/* As in Python, a backslash that starts no escape stands for itself. */
static reading_result read_escape(literal_reader *reader, text_span *text, bool is_last) {
    size_t size = text->length > 1 && text->bytes[1] == 'u' ? strlen("\\u0000") : strlen("\\n");
    for (size_t i = 2; i < MIN(size, text->length); i++)
        if (!isxdigit((uint8_t)text->bytes[i]))
            return copy_character(reader, text);
    if (text->length < size)
        return wait_unless(is_last);

    char letter = text->bytes[1];
    if (letter == '\'')
        add_words(reader->json, "'");
    else if (letter && strchr("\"\\/bfnrtu", letter))
        add_span(reader->json, span_before(*text, size));
    else
        return copy_character(reader, text);

    *text = span_after(*text, size);
    return READING_GOES_ON;
}

/* Templates with Python's calls leave the quotes within a string unescaped, and their models learn
 * that. So there a quote ends a string only if what follows it can follow a string. */
static reading_result read_quote(literal_reader *reader, text_span *text, bool is_last) {
    if (reader->format->spelling != ARGUMENTS_PYTHON || reader->is_key)
        return end_string(reader, text, 1);

    size_t next = 1 + count_blanks(span_after(*text, 1));
    if (next == text->length)
        return wait_unless(is_last);
    if (text->bytes[next] == ',' || text->bytes[next] == innermost_closer(reader))
        return end_string(reader, text, 1);
    return copy_character(reader, text);
}

static reading_result read_in_string(literal_reader *reader, text_span *text, bool is_last) {
    if (reader->quote && *text->bytes == reader->quote)
        return read_quote(reader, text, is_last);
    if (reader->quote && *text->bytes == '\\')
        return read_escape(reader, text, is_last);
    if (reader->quote)
        return copy_character(reader, text);

    pattern_match quote = match_pattern(&reader->format->quote, *text, is_last, NULL);
    if (quote.kind == MATCH_PARTIAL)
        return READING_WAITS;
    if (quote.kind == MATCH_WHOLE)
        return end_string(reader, text, quote.length);
    return copy_character(reader, text);
}

/* Words -------------------------------------------------------------------------------------- */

static bool skip_byte(text_span *text, const char *choices) {
    if (!text->length || !*text->bytes || !strchr(choices, *text->bytes))
        return false;

    *text = span_after(*text, 1);
    return true;
}

static bool skip_digits(text_span *text) {
    size_t length = text->length;
    while (skip_byte(text, "0123456789"))
        continue;
    return text->length < length;
}

/* Its digits are kept as they are, so none is lost to a double. */
static bool is_json_number(text_span word) {
    skip_byte(&word, "-");
    if (!skip_byte(&word, "0") && !skip_digits(&word))
        return false;
    if (skip_byte(&word, ".") && !skip_digits(&word))
        return false;
    if (!skip_byte(&word, "eE"))
        return !word.length;

    skip_byte(&word, "+-");
    return skip_digits(&word) && !word.length;
}

static reading_result add_scalar(literal_reader *reader, text_span word) {
    static const char *const spellings[][2] = {
        {"true", "True"}, {"false", "False"}, {"null", "None"}};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        if (spans_equal(word, span_of_string(spellings[i][0])) ||
            spans_equal(word, span_of_string(spellings[i][1]))) {
            add_words(reader->json, spellings[i][0]);
            return end_value(reader);
        }
    }

    if (!is_json_number(word))
        return READING_FAILED;
    add_span(reader->json, word);
    return end_value(reader);
}

static char key_separator(const literal_reader *reader) {
    return innermost_closer(reader) == ')' ? '=' : ':';
}

static bool ends_word(const literal_reader *reader, char byte) {
    if (byte == TOKEN_LEAD || strchr(",{}[]\"\n", byte))
        return true;
    if (reader->step == EXPECTS_KEY)
        return byte == key_separator(reader);
    return byte == ')' || is_blank_byte(byte);
}

static reading_result read_word(literal_reader *reader, text_span *text, bool is_last) {
    size_t length = 0;
    while (length < text->length && !ends_word(reader, text->bytes[length]))
        if (++length > LONGEST_WORD)
            return READING_FAILED;
    if (length == text->length && !is_last)
        return READING_WAITS;

    text_span word = without_blanks(span_before(*text, length));
    *text = span_after(*text, length);
    if (reader->step == EXPECTS_VALUE)
        return add_scalar(reader, word);

    add_words(reader->json, "\"");
    add_json_escaped(reader->json, reader->tokenizer, word);
    add_words(reader->json, "\"");
    reader->step = EXPECTS_COLON;
    return word.length ? READING_GOES_ON : READING_FAILED;
}

/* Structure ---------------------------------------------------------------------------------- */

static reading_result read_key_or_value(literal_reader *reader, text_span *text, bool is_last) {
    char first = *text->bytes;
    if (reader->step == EXPECTS_VALUE && skip_byte(text, "[{")) {
        open_bracket(reader, first);
        return READING_GOES_ON;
    }

    pattern_match own_quote = match_pattern(&reader->format->quote, *text, is_last, NULL);
    if (own_quote.kind == MATCH_PARTIAL)
        return READING_WAITS;
    if (own_quote.kind == MATCH_WHOLE) {
        *text = span_after(*text, own_quote.length);
        reader->quote = 0;
    } else if (skip_byte(text, "\"'")) {
        reader->quote = first;
    } else {
        return read_word(reader, text, is_last);
    }

    add_words(reader->json, "\"");
    reader->is_key = reader->step == EXPECTS_KEY;
    reader->step = EXPECTS_STRING_END;
    return READING_GOES_ON;
}

static reading_result read_step(literal_reader *reader, text_span *text, bool is_last) {
    if (reader->step == EXPECTS_STRING_END)
        return read_in_string(reader, text, is_last);

    char byte = *text->bytes;
    char closer = innermost_closer(reader);
    if (closer && byte == closer && (reader->is_empty || reader->step == EXPECTS_COMMA)) {
        add_words(reader->json, closer == ']' ? "]" : "}");
        reader->closers.length--;
        *text = span_after(*text, 1);
        return end_value(reader);
    }

    if (is_blank_byte(byte)) {
        if (closer)
            add_span(reader->json, span_before(*text, 1));
    } else if (reader->step == EXPECTS_COLON && byte == key_separator(reader)) {
        add_words(reader->json, ":");
        reader->step = EXPECTS_VALUE;
    } else if (reader->step == EXPECTS_COMMA && byte == ',') {
        add_words(reader->json, ",");
        reader->step = closer == ']' ? EXPECTS_VALUE : EXPECTS_KEY;
    } else if (reader->step == EXPECTS_KEY || reader->step == EXPECTS_VALUE) {
        reader->is_empty = false;
        return read_key_or_value(reader, text, is_last);
    } else {
        return READING_FAILED;
    }

    *text = span_after(*text, 1);
    return READING_GOES_ON;
}

reading_result read_literal(literal_reader *reader, text_span *text, bool is_last) {
    reading_result result = READING_GOES_ON;
    while (result == READING_GOES_ON) {
        if (!text->length)
            return wait_unless(is_last);
        result = read_step(reader, text, is_last);
    }
    return result;
}
