/* Values as text, as Python writes them. */
#include <math.h>
#include <utf8proc.h>

#include "engine.h"

/* The fewest digits that read back as the same number. */
void put_float(engine *e, text_buffer *out, double real) {
    char digits[32];
    int decimals = 0;
    if (!isfinite(real)) {
        put_format(e, out, "%s", isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    for (;; decimals++) {
        spend(e, 8);
        format_into(digits, sizeof digits, "%.*e", decimals, real);
        if (strtod(digits, NULL) == real)
            break;
    }
    int exponent = (int)strtol(strchr(digits, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        put_format(e, out, "%s", digits);
    else
        put_format(e, out, "%.*f", MAX(decimals - exponent, 1), real);
}

static bool is_printable(character code) {
    utf8proc_category_t category = utf8proc_category((int32_t)code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void put_quoted(engine *e, text_buffer *out, string text) {
    bool has_single = false, has_double = false;
    for (size_t i = 0; i < text.length; i++) {
        has_single |= CODE(text.chars[i]) == '\'';
        has_double |= CODE(text.chars[i]) == '"';
    }
    character quote = has_single && !has_double ? '"' : '\'';
    put_char(e, out, quote);
    for (size_t i = 0; i < text.length; i++) {
        character code = CODE(text.chars[i]);
        if (code == quote || code == '\\')
            put_char(e, out, '\\');
        if (code == '\n' || code == '\r' || code == '\t')
            put_format(e, out, "\\%c", code == '\n' ? 'n' : code == '\r' ? 'r' : 't');
        else if (is_printable(code))
            put_char(e, out, text.chars[i]);
        else
            put_format(e, out,
                       code < 0x100     ? "\\x%02x"
                       : code < 0x10000 ? "\\u%04x"
                                        : "\\U%08x",
                       code);
    }
    put_char(e, out, quote);
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static void put_items(engine *e, text_buffer *out, value v, const char *open, const char *close) {
    descend(e);
    put_format(e, out, "%s", open);
    for (size_t i = 0; i < v.list->count; i++) {
        put_format(e, out, "%s", !i ? "" : i % 2 && !is_sequence(v) ? ": " : ", ");
        put_repr(e, out, v.list->items[i]);
    }
    put_format(e, out, "%s", close);
    ascend(e);
}

void put_repr(engine *e, text_buffer *out, value v) {
    switch (v.kind) {
    case VALUE_UNDEFINED: put_format(e, out, "Undefined"); break;
    case VALUE_NONE: put_format(e, out, "None"); break;
    case VALUE_BOOL: put_format(e, out, "%s", v.integer ? "True" : "False"); break;
    case VALUE_INT: put_format(e, out, "%jd", (intmax_t)v.integer); break;
    case VALUE_FLOAT: put_float(e, out, v.real); break;
    case VALUE_STRING: put_quoted(e, out, v.text); break;
    case VALUE_LIST: put_items(e, out, v, "[", "]"); break;
    case VALUE_TUPLE: put_items(e, out, v, "(", v.list->count == 1 ? ",)" : ")"); break;
    case VALUE_DICT: put_items(e, out, v, "{", "}"); break;
    case VALUE_NAMESPACE: put_items(e, out, v, "<Namespace {", "}>"); break;
    default: put_format(e, out, "<%s>", kind_name(v));
    }
}
// NOLINTEND(misc-no-recursion)

void put_value(engine *e, text_buffer *out, value v) {
    if (v.kind == VALUE_STRING)
        put_string(e, out, v.text);
    else if (v.kind != VALUE_UNDEFINED)
        put_repr(e, out, v);
}

string to_string(engine *e, value v) {
    if (v.kind == VALUE_STRING)
        return v.text;
    text_buffer out = {0};
    put_value(e, &out, v);
    return string_in(&out);
}

value escape_html(engine *e, value v) {
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (v.is_markup)
        return v;
    string text = to_string(e, v);
    text_buffer out = {0};
    for (size_t i = 0; i < text.length; i++) {
        character code = CODE(text.chars[i]);
        const char *found = code && code < 128 ? strchr(special, (int)code) : NULL;
        if (found)
            put_format(e, &out, "%s", entities[found - special]);
        else
            put_char(e, &out, text.chars[i]);
    }
    return (value){.kind = VALUE_STRING, .is_markup = true, .text = string_in(&out)};
}

typedef struct {
    bool to_left, with_zeros;
    int width, precision; /* -1 if absent */
    character type;
} format_spec;

static character code_at(string text, size_t at) {
    return at < text.length ? CODE(text.chars[at]) : 0;
}

static int read_digits(engine *e, string text, size_t *at) {
    int number = -1;
    for (; code_at(text, *at) >= '0' && code_at(text, *at) <= '9'; ++*at) {
        number = 10 * MAX(number, 0) + (int)(code_at(text, *at) - '0');
        if (number > 255)
            fail(e, "a format's width or precision is past the limit of 255");
    }
    return number;
}

/* What the two kinds of format share. */
static void read_spec(engine *e, string text, size_t *at, format_spec *spec) {
    spec->with_zeros = code_at(text, *at) == '0';
    spec->width = read_digits(e, text, at);
    spec->precision = code_at(text, *at) == '.' ? (++*at, read_digits(e, text, at)) : -1;
    spec->type = code_at(text, *at);
}

static void put_formatted(engine *e, text_buffer *out, value v, format_spec spec) {
    text_buffer body = {0};
    if (spec.type == 'd' || spec.type == 'i')
        put_format(e, &body, "%.0f", trunc(real_of(e, v)) + 0.0);
    else if (spec.type == 'x')
        put_format(e, &body, "%jx", (uintmax_t)integer_of(e, v));
    else if (spec.type == 'f')
        put_format(e, &body, "%.*f", spec.precision, real_of(e, v));
    else if (spec.type == 'g')
        put_format(e, &body, "%.*g", spec.precision, real_of(e, v));
    else if (spec.type == 's' || spec.type == 'r')
        (spec.type == 's' ? put_value : put_repr)(e, &body, v);
    else
        fail(e, "only the formats s, r, d, x, f and g are supported");
    string text = string_in(&body);
    if (spec.precision >= 0 && (spec.type == 's' || spec.type == 'r'))
        text.length = MIN(text.length, (size_t)spec.precision);
    size_t lead = spec.to_left ? text.length : spec.with_zeros && code_at(text, 0) == '-';
    put_string(e, out, substring(text, 0, lead));
    for (int64_t i = (int64_t)text.length; i < spec.width; i++)
        put_char(e, out, spec.with_zeros && !spec.to_left ? '0' : ' ');
    put_string(e, out, substring(text, lead, text.length));
}

value format_percent(engine *e, string format, value with) {
    text_buffer out = {0};
    const value *values = with.kind == VALUE_TUPLE ? with.list->items : &with;
    size_t count = with.kind == VALUE_TUPLE ? with.list->count : 1, used = 0;
    for (size_t at = 0; at < format.length; at++) {
        if (code_at(format, at) != '%' || code_at(format, ++at) == '%') {
            put_char(e, &out, format.chars[at]);
            continue;
        }
        format_spec spec = {.to_left = code_at(format, at) == '-'};
        at += spec.to_left;
        read_spec(e, format, &at, &spec);
        if (used == count)
            fail(e, "a format has too few values");
        put_formatted(e, &out, values[used++], spec);
    }
    if (used < count)
        fail(e, "a format has too many values");
    return STRING(string_in(&out));
}

/* Reads from after a field's opening brace, and stops at its closing one. */
static void put_field(engine *e, text_buffer *out, string format, size_t *at,
                      const arguments *given, size_t *next) {
    int position = read_digits(e, format, at);
    size_t start = *at;
    while (*at < format.length && code_at(format, *at) != '}' && code_at(format, *at) != ':')
        ++*at;
    value v = *at > start
                  ? argument(given, SIZE_MAX, to_utf8(e, substring(format, start, *at)), UNDEFINED)
                  : argument(given, position < 0 ? (*next)++ : (size_t)position, NULL,
                             (value){.missing = "a format's field"});
    if (v.kind == VALUE_UNDEFINED && (*at > start || *next > given->count))
        require_defined(e, v);
    format_spec spec = {.to_left = !is_number(v)};
    *at += code_at(format, *at) == ':';
    if (code_at(format, *at) == '<' || code_at(format, *at) == '>')
        spec.to_left = code_at(format, (*at)++) == '<';
    read_spec(e, format, at, &spec);
    *at += spec.type != '}';
    spec.type = spec.type == '}' ? 's' : spec.type;
    if (code_at(format, *at) != '}')
        fail(e, "a format has a field that isn't supported");
    put_formatted(e, out, v, spec);
}

value format_braces(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    string format = self.text;
    text_buffer out = {0};
    for (size_t at = 0, next = 0; at < format.length; at++) {
        character code = code_at(format, at);
        if ((code != '{' && code != '}') || code_at(format, ++at) == code)
            put_char(e, &out, format.chars[at]);
        else if (code == '{')
            put_field(e, &out, format, &at, given, &next);
        else
            fail(e, "a format has a lone '}'");
    }
    return STRING(string_in(&out));
}
