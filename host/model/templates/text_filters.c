/* Filters that take one text or number. */
#include <errno.h>
#include <math.h>
#include <utf8proc.h>

#include "engine.h"

enum { CAPITALIZE, CENTER, LOWER, UPPER, STRIP, REPLACE };

static value as_method(engine *e, value self, const arguments *given, int which) {
    static const char *const names[] = {"capitalize", "center", "lower",
                                        "upper",      "strip",  "replace"};
    for (size_t i = 0; which == REPLACE && i < MIN(count_positional(given), 2); i++)
        given->values[i] = STRING(to_string(e, given->values[i]));
    value result = call_on_text(e, names[which], self, given);
    result.is_markup = self.is_markup && which != REPLACE;
    return result;
}

static bool parts_words(character c) {
    return is_space(c) || (CODE(c) && CODE(c) < 128 && strchr("-({[<", (int)CODE(c)));
}

/* Unlike the method, it starts a word only after a blank, a hyphen or an opening bracket. */
static value title(engine *e, value self, const arguments *given, int variant) {
    (void)given, (void)variant;
    string text = to_string(e, self);
    text_buffer out = {0};
    for (size_t start = 0, end = 1; start < text.length; end++) {
        if (end < text.length && !parts_words(text.chars[end - 1]))
            continue;
        put_value(e, &out,
                  call_on_text(e, "capitalize", STRING(substring(text, start, end)), NULL));
        start = end;
    }
    return STRING(string_in(&out));
}

static value indent(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    value width = argument(given, 0, "width", INT(4));
    value margin =
        width.kind == VALUE_STRING ? width : calculate(e, "*", text_value(e, " "), width);
    bool first = is_true(argument(given, 1, "first", NONE)),
         blank = is_true(argument(given, 2, "blank", NONE));
    const list *lines =
        call_on_text(e, "splitlines", calculate(e, "+", self, text_value(e, "\n")), NULL).list;
    text_buffer out = {0};
    for (size_t i = 0; i < lines->count; i++) {
        if (i)
            put_char(e, &out, '\n');
        if (i ? blank || is_true(lines->items[i]) : first)
            put_value(e, &out, margin);
        put_value(e, &out, lines->items[i]);
    }
    return STRING(string_in(&out));
}

static value truncate_text(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    string text = to_string(e, self),
           end = string_of(e, argument(given, 2, "end", text_value(e, "...")));
    int64_t length = integer_of(e, argument(given, 0, "length", INT(255))),
            leeway = integer_of(e, argument(given, 3, "leeway", INT(5)));
    if (length < (int64_t)end.length || leeway < 0)
        fail(e, "a text can't be cut shorter than its ending");
    if ((int64_t)text.length - length <= leeway)
        return STRING(text);
    text = substring(text, 0, (size_t)length - end.length);
    int64_t space = find_string(e, text, text_value(e, " ").text, true);
    if (space >= 0 && !is_true(argument(given, 1, "killwords", NONE)))
        text.length = (size_t)space;
    return STRING(concatenate(e, text, end));
}

static value count_words(engine *e, value self, const arguments *given, int variant) {
    (void)given, (void)variant;
    string text = to_string(e, self);
    size_t count = 0;
    spend(e, text.length);
    for (size_t i = 0, in_word = false; i < text.length; i++) {
        char family = *utf8proc_category_string((int32_t)CODE(text.chars[i]));
        bool is_word = family == 'L' || family == 'N' || CODE(text.chars[i]) == '_';
        count += is_word && !in_word;
        in_word = is_word;
    }
    return INT(count);
}

static value format(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    list values = {given->values, given->count, given->count};
    return format_percent(e, to_string(e, self), (value){.kind = VALUE_TUPLE, .list = &values});
}

enum { AS_IS, AS_SAFE, ESCAPED };

static value as_text(engine *e, value self, const arguments *given, int how) {
    (void)given;
    value text = how == ESCAPED ? escape_html(e, self) : STRING(to_string(e, self));
    text.is_markup = how != AS_IS || self.is_markup;
    return text;
}

static value or_default(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    bool is_missing = is_true(argument(given, 1, "boolean", NONE)) ? !is_true(self)
                                                                   : self.kind == VALUE_UNDEFINED;
    return is_missing ? argument(given, 0, "default_value", text_value(e, "")) : self;
}

static value as_number(engine *e, value self, const arguments *given, int kind) {
    value fallback = argument(given, 0, "default", kind == VALUE_INT ? INT(0) : FLOAT(0));
    require_defined(e, self);
    if (self.kind == VALUE_STRING) {
        const char *text = to_utf8(e, call_on_text(e, "strip", self, NULL).text);
        int64_t base = integer_of(e, argument(given, 1, "base", INT(10)));
        char *end = NULL;
        errno = 0;
        self = INT(strtoll(text, &end, base >= 2 && base <= 36 ? (int)base : 10));
        if (*end || errno)
            self = FLOAT(strtod(text, &end));
        if (!*text || *end || (base == 10 && strpbrk(text, "xX")))
            return fallback;
    }
    if (!is_number(self))
        return fallback;
    if (kind == VALUE_FLOAT)
        return FLOAT(real_of(e, self));
    return self.kind != VALUE_FLOAT   ? INT(self.integer)
           : fabs(self.real) < 0x1p63 ? INT(self.real)
                                      : fallback;
}

static value absolute(engine *e, value self, const arguments *given, int variant) {
    (void)given, (void)variant;
    return calculate(e, "*", self, INT(real_of(e, self) < 0 ? -1 : 1));
}

static value round_number(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    int64_t decimals = integer_of(e, argument(given, 0, "precision", INT(0)));
    string method = string_of(e, argument(given, 1, "method", text_value(e, "common")));
    double real = real_of(e, self), scale = pow(10, (double)decimals);
    if (!equals_ascii(method, "common"))
        return FLOAT((equals_ascii(method, "ceil") ? ceil : floor)(real * scale) / scale);
    if (decimals < 0)
        return FLOAT(rint(real * scale) / scale);
    text_buffer digits = {0};
    put_format(e, &digits, "%.*f", (int)MIN(decimals, 300), real);
    return self.kind == VALUE_FLOAT ? FLOAT(strtod(to_utf8(e, string_in(&digits)), NULL)) : self;
}

const builtin text_filters[] = {{"abs", absolute, 0},
                                {"capitalize", as_method, CAPITALIZE},
                                {"center", as_method, CENTER},
                                {"d", or_default, 0},
                                {"default", or_default, 0},
                                {"e", as_text, ESCAPED},
                                {"escape", as_text, ESCAPED},
                                {"float", as_number, VALUE_FLOAT},
                                {"format", format, 0},
                                {"indent", indent, 0},
                                {"int", as_number, VALUE_INT},
                                {"lower", as_method, LOWER},
                                {"replace", as_method, REPLACE},
                                {"round", round_number, 0},
                                {"safe", as_text, AS_SAFE},
                                {"string", as_text, AS_IS},
                                {"title", title, 0},
                                {"tojson", to_json, 0},
                                {"trim", as_method, STRIP},
                                {"truncate", truncate_text, 0},
                                {"upper", as_method, UPPER},
                                {"wordcount", count_words, 0},
                                {0}};

value apply_filter(engine *e, const char *name, value subject, const arguments *given) {
    const builtin *filter = find_builtin(text_filters, name);
    filter = filter ? filter : find_builtin(list_filters, name);
    if (!filter)
        fail(e, "the filter '%s' isn't supported", name);
    descend(e);
    value result = filter->call(e, subject, given, filter->variant);
    ascend(e);
    return result;
}
