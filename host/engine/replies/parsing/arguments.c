/* Reads a call's arguments. Most formats write them as one literal. The others write each as a
 * parameter between markers, where a string has no quotes, so only the tool's schema can tell the
 * number 7 from the string "7". */
#include <ctype.h>

#include "arguments.h"

#define LONGEST_CONSTANT (sizeof "false" - 1)

static const call_format *format_of(const argument_reader *reader) {
    return reader->literal.format;
}

void start_arguments(argument_reader *reader, const offered_tool *tool) {
    argument_spelling spelling = format_of(reader)->spelling;
    reader->tool = tool;
    reader->count = 0;
    reader->is_in_value = false;
    reader->json.length = 0;
    if (spelling == ARGUMENTS_PARAMETERS)
        add_words(&reader->json, "{");
    else
        start_literal(&reader->literal, &reader->json, spelling == ARGUMENTS_PYTHON ? '(' : 0);
}

static reading_result read_object(argument_reader *reader, text_span *text, bool is_last) {
    text_span start = span_after(*text, count_blanks(*text));
    if (!reader->literal.closers.length && start.length && *start.bytes != '{')
        return READING_FAILED;
    return read_literal(&reader->literal, text, is_last);
}

/* What a value's first character shows that it is, if it isn't a string. */
static unsigned types_starting_with(char first) {
    switch (first) {
    case '[': return MAY_BE_ARRAY;
    case '{': return MAY_BE_OBJECT;
    case 'n':
    case 'N': return MAY_BE_NULL;
    case 't':
    case 'T':
    case 'f':
    case 'F': return MAY_BE_BOOLEAN;
    default: return first == '-' || isdigit((uint8_t)first) ? MAY_BE_INTEGER | MAY_BE_FRACTION : 0;
    }
}

/* Strings are streamed, so it pays to know early. */
static bool can_only_be_string(const argument_reader *reader) {
    text_span value = without_blanks(span_of_buffer(&reader->value));
    if (!value.length)
        return reader->types == MAY_BE_STRING;

    unsigned types = types_starting_with(*value.bytes);
    if (types & (MAY_BE_NULL | MAY_BE_BOOLEAN) && value.length > LONGEST_CONSTANT)
        return true;
    return reader->types & MAY_BE_STRING && !(types & reader->types);
}

static void begin_string(argument_reader *reader) {
    add_words(&reader->json, "\"");
    add_json_escaped(&reader->json, reader->literal.tokenizer, span_of_buffer(&reader->value));
    reader->is_string = true;
}

static void add_to_value(argument_reader *reader, text_span text) {
    if (reader->is_string) {
        add_json_escaped(&reader->json, reader->literal.tokenizer, text);
        return;
    }

    add_span(&reader->value, text);
    if (can_only_be_string(reader))
        begin_string(reader);
}

/* Whether the value reads as something that it may be. If so, `parsed` holds that. */
static bool parse_value(argument_reader *reader) {
    text_span text = without_blanks(span_of_buffer(&reader->value));
    reader->parsed.length = 0;
    start_literal(&reader->literal, &reader->parsed, 0);
    if (read_literal(&reader->literal, &text, true) != READING_DONE || text.length)
        return false;

    const char *json = span_of_buffer(&reader->parsed).bytes;
    unsigned types = types_starting_with(*json);
    if (types & MAY_BE_FRACTION && strpbrk(json, ".eE"))
        types = MAY_BE_FRACTION;
    return !(reader->types & MAY_BE_STRING) || types & reader->types;
}

static void end_parameter(argument_reader *reader) {
    reader->is_in_value = false;
    if (!reader->is_string && parse_value(reader)) {
        add_span(&reader->json, span_of_buffer(&reader->parsed));
        return;
    }

    if (!reader->is_string)
        begin_string(reader);
    add_words(&reader->json, "\"");
}

static reading_result read_parameter_value(argument_reader *reader, text_span *text, bool is_last) {
    pattern_match close = {.kind = MATCH_NONE};
    size_t length = 0;
    for (; length < text->length; length++) {
        close = match_pattern(&format_of(reader)->close_value, span_after(*text, length), is_last,
                              NULL);
        if (close.kind != MATCH_NONE)
            break;
    }

    add_to_value(reader, span_before(*text, length));
    *text = span_after(*text, length);
    if (close.kind != MATCH_WHOLE)
        return is_last ? READING_FAILED : READING_WAITS;

    *text = span_after(*text, close.length);
    end_parameter(reader);
    return READING_GOES_ON;
}

static void begin_parameter(argument_reader *reader, const pattern_match *open) {
    add_words(&reader->json, reader->count++ ? ", \"" : "\"");
    add_json_escaped(&reader->json, reader->literal.tokenizer, open->key);
    add_words(&reader->json, "\": ");

    /* Where the model says which values are strings, that settles what the schema leaves open. */
    unsigned types = types_of_argument(reader->tool, open->key);
    if (open->type.length && types & MAY_BE_STRING && types != MAY_BE_STRING) {
        bool is_string = spans_equal(open->type, span_of_string(format_of(reader)->string_type));
        types = is_string ? MAY_BE_STRING : types & ~(unsigned)MAY_BE_STRING;
    }

    reader->types = types;
    reader->is_in_value = true;
    reader->is_string = false;
    reader->value.length = 0;
}

/* The parameters end where the call's closing markers start. A model may leave those out. */
static reading_result read_between_parameters(argument_reader *reader, text_span *text,
                                              bool is_last) {
    const call_format *format = format_of(reader);
    pattern_match open = match_pattern(&format->open_value, *text, is_last, NULL);
    if (open.kind == MATCH_PARTIAL)
        return READING_WAITS;
    if (open.kind == MATCH_WHOLE) {
        begin_parameter(reader, &open);
        *text = span_after(*text, open.length);
        return READING_GOES_ON;
    }

    match_kind next = match_pattern(&format->next, *text, false, reader->tools).kind;
    match_kind last = match_pattern(&format->last, *text, false, reader->tools).kind;
    match_kind end = MAX(next, last);
    if (end == MATCH_NONE && *format->last.text)
        return READING_FAILED;
    if (end == MATCH_PARTIAL && !is_last)
        return READING_WAITS;

    add_words(&reader->json, "}");
    return READING_DONE;
}

reading_result read_arguments(argument_reader *reader, text_span *text, bool is_last) {
    if (format_of(reader)->spelling != ARGUMENTS_PARAMETERS)
        return read_object(reader, text, is_last);

    reading_result result = READING_GOES_ON;
    while (result == READING_GOES_ON) {
        if (reader->is_in_value)
            result = read_parameter_value(reader, text, is_last);
        else
            result = read_between_parameters(reader, text, is_last);
    }
    return result;
}

bool arguments_lack_memory(const argument_reader *reader) {
    return reader->json.has_failed || reader->value.has_failed || reader->parsed.has_failed ||
           reader->literal.closers.has_failed;
}

void free_argument_reader(argument_reader *reader) {
    free(reader->literal.closers.bytes);
    free(reader->json.bytes);
    free(reader->value.bytes);
    free(reader->parsed.bytes);
}
