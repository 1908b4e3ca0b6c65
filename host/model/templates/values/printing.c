/* Values as text, as Python writes them. */
#include <math.h>

#include "values.h"

/* The fewest digits that read back as the same number. */
static void put_float(template_engine *engine, text_buffer *out, double real) {
    if (isnan(real)) {
        put_ascii(engine, out, "nan");
        return;
    }
    if (isinf(real)) {
        put_ascii(engine, out, real < 0 ? "-inf" : "inf");
        return;
    }

    char digits[32];
    int decimals = -1;
    do {
        spend(engine, 8);
        decimals++;
        format_into(digits, sizeof digits, "%.*e", decimals, real);
    } while (strtod(digits, NULL) != real);

    int exponent = (int)strtol(strchr(digits, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        put_ascii(engine, out, digits);
    else
        put_format(engine, out, "%.*f", MAX(decimals - exponent, 1), real);
}

static bool is_printable(character c) {
    char family = category_of(c)[0];
    return code_of(c) == ' ' || (family != 'C' && family != 'Z');
}

static void put_escaped(template_engine *engine, text_buffer *out, character c) {
    uint32_t code = code_of(c);
    int named = place_among(c, "\n\r\t");
    if (named >= 0)
        put_format(engine, out, "\\%c", "nrt"[named]);
    else if (code < 0x100)
        put_format(engine, out, "\\x%02x", code);
    else if (code < 0x10000)
        put_format(engine, out, "\\u%04x", code);
    else
        put_format(engine, out, "\\U%08x", code);
}

static character choose_quote(string text) {
    bool has_single = false;
    bool has_double = false;
    for (size_t i = 0; i < text.length; i++) {
        has_single |= code_at(text, i) == '\'';
        has_double |= code_at(text, i) == '"';
    }
    return has_single && !has_double ? '"' : '\'';
}

static void put_quoted(template_engine *engine, text_buffer *out, string text) {
    character quote = choose_quote(text);
    put_char(engine, out, quote);
    for (size_t i = 0; i < text.length; i++) {
        character c = text.chars[i];
        if (code_of(c) == quote || code_of(c) == '\\')
            put_char(engine, out, '\\');

        if (is_printable(c))
            put_char(engine, out, c);
        else
            put_escaped(engine, out, c);
    }
    put_char(engine, out, quote);
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static void put_items(template_engine *engine, text_buffer *out, value all, const char *open,
                      const char *close) {
    descend(engine);
    put_ascii(engine, out, open);
    for (size_t i = 0; i < all.list->count; i++) {
        bool follows_key = i % 2 && !is_sequence(all);
        if (i)
            put_ascii(engine, out, follows_key ? ": " : ", ");
        put_repr(engine, out, all.list->items[i]);
    }
    put_ascii(engine, out, close);
    ascend(engine);
}

void put_repr(template_engine *engine, text_buffer *out, value subject) {
    switch (subject.kind) {
    case VALUE_UNDEFINED: put_ascii(engine, out, "Undefined"); break;
    case VALUE_NONE: put_ascii(engine, out, "None"); break;
    case VALUE_BOOL: put_ascii(engine, out, subject.integer ? "True" : "False"); break;
    case VALUE_INT: put_format(engine, out, "%jd", (intmax_t)subject.integer); break;
    case VALUE_FLOAT: put_float(engine, out, subject.real); break;
    case VALUE_STRING: put_quoted(engine, out, subject.text); break;
    case VALUE_LIST: put_items(engine, out, subject, "[", "]"); break;
    case VALUE_TUPLE:
        put_items(engine, out, subject, "(", subject.list->count == 1 ? ",)" : ")");
        break;
    case VALUE_DICT: put_items(engine, out, subject, "{", "}"); break;
    case VALUE_NAMESPACE: put_items(engine, out, subject, "<Namespace {", "}>"); break;
    default: put_format(engine, out, "<%s>", kind_name(subject));
    }
}
// NOLINTEND(misc-no-recursion)

void put_value(template_engine *engine, text_buffer *out, value subject) {
    if (subject.kind == VALUE_STRING)
        put_string(engine, out, subject.text);
    else if (subject.kind != VALUE_UNDEFINED)
        put_repr(engine, out, subject);
}

string to_string(template_engine *engine, value subject) {
    if (subject.kind == VALUE_STRING)
        return subject.text;

    text_buffer out = {0};
    put_value(engine, &out, subject);
    return string_in(&out);
}

value escape_html(template_engine *engine, value subject) {
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (subject.is_markup)
        return subject;

    string text = to_string(engine, subject);
    text_buffer out = {0};
    for (size_t i = 0; i < text.length; i++) {
        int entity = place_among(text.chars[i], "&<>'\"");
        if (entity >= 0)
            put_ascii(engine, &out, entities[entity]);
        else
            put_char(engine, &out, text.chars[i]);
    }
    return (value){.kind = VALUE_STRING, .is_markup = true, .text = string_in(&out)};
}
