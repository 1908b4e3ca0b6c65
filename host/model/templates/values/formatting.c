/* Python's two kinds of format string: "%5d" and "{:5d}". */
#include <math.h>

#include "values.h"

#define WIDEST_FIELD 255

typedef struct {
    template_engine *engine;
    string format;
    size_t at;
    text_buffer out;
} formatter;

typedef struct {
    bool to_left, with_zeros;
    int width, precision; /* -1 if absent */
    uint32_t type;
} field_style;

static uint32_t peek(const formatter *in) {
    return code_at(in->format, in->at);
}

static bool skip(formatter *in, uint32_t code) {
    if (peek(in) != code)
        return false;

    in->at++;
    return true;
}

/* -1 if there are none. */
static int read_digits(formatter *in) {
    int number = -1;
    for (; peek(in) >= '0' && peek(in) <= '9'; in->at++) {
        number = 10 * MAX(number, 0) + (int)(peek(in) - '0');
        if (number > WIDEST_FIELD)
            fail(in->engine, "a format's width or precision is past the limit of %d", WIDEST_FIELD);
    }
    return number;
}

/* What the two kinds share. */
static void read_sizes(formatter *in, field_style *style) {
    style->with_zeros = peek(in) == '0';
    style->width = read_digits(in);
    style->precision = -1;
    if (skip(in, '.'))
        style->precision = read_digits(in);
}

static string convert(template_engine *engine, value subject, field_style style) {
    text_buffer out = {0};
    switch (style.type) {
    case 'd':
    case 'i': put_format(engine, &out, "%.0f", trunc(real_of(engine, subject)) + 0.0); break;
    case 'x': put_format(engine, &out, "%jx", (uintmax_t)integer_of(engine, subject)); break;
    case 'f': put_format(engine, &out, "%.*f", style.precision, real_of(engine, subject)); break;
    case 'g': put_format(engine, &out, "%.*g", style.precision, real_of(engine, subject)); break;
    case 's': put_value(engine, &out, subject); break;
    case 'r': put_repr(engine, &out, subject); break;
    default: fail(engine, "only the formats s, r, d, x, f and g are supported");
    }

    if (style.precision >= 0 && (style.type == 's' || style.type == 'r'))
        out.length = MIN(out.length, (size_t)style.precision);
    return string_in(&out);
}

static void put_field(formatter *in, value subject, field_style style) {
    string text = convert(in->engine, subject, style);

    /* Zeros go after a minus sign. */
    size_t before_filling = 0;
    if (style.to_left)
        before_filling = text.length;
    else if (style.with_zeros && code_at(text, 0) == '-')
        before_filling = 1;

    put_string(in->engine, &in->out, substring(text, 0, before_filling));
    for (int64_t i = (int64_t)text.length; i < style.width; i++)
        put_char(in->engine, &in->out, style.with_zeros && !style.to_left ? '0' : ' ');
    put_string(in->engine, &in->out, substring(text, before_filling, text.length));
}

/* Copies up to the next of `marks` that isn't doubled. Passes and returns it, or 0 at the end. */
static uint32_t copy_to_mark(formatter *in, const char *marks) {
    while (in->at < in->format.length) {
        character next = in->format.chars[in->at++];
        if (place_among(next, marks) >= 0 && !skip(in, code_of(next)))
            return code_of(next);
        put_char(in->engine, &in->out, next);
    }
    return 0;
}

value format_percent(template_engine *engine, string format, value with) {
    list values = {.items = &with, .count = 1};
    if (with.kind == VALUE_TUPLE)
        values = *with.list;

    formatter in = {.engine = engine, .format = format};
    size_t used = 0;
    while (copy_to_mark(&in, "%")) {
        field_style style = {.to_left = skip(&in, '-')};
        read_sizes(&in, &style);
        style.type = peek(&in);
        in.at++;

        if (used == values.count)
            fail(engine, "a format has too few values");
        put_field(&in, values.items[used++], style);
    }

    if (used < values.count)
        fail(engine, "a format has too many values");
    return STRING(string_in(&in.out));
}

/* A field gives a name, a position, or nothing for the next position. */
static value read_field_value(formatter *in, const list *unnamed, value named, size_t *next) {
    int position = read_digits(in);
    size_t start = in->at;
    while (in->at < in->format.length && peek(in) != '}' && peek(in) != ':')
        in->at++;

    if (in->at > start) {
        const value *entry =
            find_entry(in->engine, named, STRING(substring(in->format, start, in->at)));
        if (!entry)
            fail(in->engine, "a format names a value that it wasn't given");
        return *entry;
    }

    size_t index = (size_t)position;
    if (position < 0)
        index = (*next)++;
    if (index >= unnamed->count)
        fail(in->engine, "a format has too few values");
    return unnamed->items[index];
}

static field_style read_field_style(formatter *in, value subject) {
    field_style style = {.to_left = !is_number(subject), .type = 's'};
    skip(in, ':');
    if (skip(in, '<'))
        style.to_left = true;
    else if (skip(in, '>'))
        style.to_left = false;
    read_sizes(in, &style);

    if (peek(in) != '}') {
        style.type = peek(in);
        in->at++;
    }
    if (!skip(in, '}'))
        fail(in->engine, "a format has a field that isn't supported");
    return style;
}

value format_braces(template_engine *engine, string format, const list *unnamed, value named) {
    formatter in = {.engine = engine, .format = format};
    size_t next = 0;
    for (;;) {
        uint32_t mark = copy_to_mark(&in, "{}");
        if (!mark)
            return STRING(string_in(&in.out));
        if (mark == '}')
            fail(engine, "a format has a lone '}'");

        value subject = read_field_value(&in, unnamed, named, &next);
        put_field(&in, subject, read_field_style(&in, subject));
    }
}
