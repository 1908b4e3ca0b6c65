/* Filters that make a number. */
#include <errno.h>
#include <math.h>

#include "builtins.h"

/* None if the text isn't a number. */
static value parse_number(template_engine *engine, value text, int64_t base) {
    const char *digits = to_utf8(engine, call_on_text(engine, "strip", text, NULL).text);
    if (!*digits || (base == 10 && strpbrk(digits, "xX")))
        return NONE;

    char *end;
    errno = 0;
    int64_t integer = strtoll(digits, &end, base >= 2 && base <= 36 ? (int)base : 10);
    if (!*end && !errno)
        return INT(integer);

    double real = strtod(digits, &end);
    return *end ? NONE : FLOAT(real);
}

/* Anything but a number if the subject can't be read as one. */
static value read_number(template_engine *engine, const call_arguments *call) {
    require_defined(engine, call->self);
    if (call->self.kind != VALUE_STRING)
        return call->self;
    return parse_number(engine, call->self, integer_of(engine, argument(call, 1, "base", INT(10))));
}

static value as_integer(template_engine *engine, const call_arguments *call) {
    value number = read_number(engine, call);
    if (is_integer(number))
        return INT(number.integer);
    if (number.kind == VALUE_FLOAT && fabs(number.real) < 0x1p63)
        return INT(number.real);
    return argument(call, 0, "default", INT(0));
}

static value as_float(template_engine *engine, const call_arguments *call) {
    value number = read_number(engine, call);
    if (is_number(number))
        return FLOAT(real_of(engine, number));
    return argument(call, 0, "default", FLOAT(0));
}

static value absolute(template_engine *engine, const call_arguments *call) {
    bool is_negative = real_of(engine, call->self) < 0;
    return calculate(engine, OPERATOR_MULTIPLY, call->self, INT(is_negative ? -1 : 1));
}

static value round_number(template_engine *engine, const call_arguments *call) {
    int64_t decimals = integer_of(engine, argument(call, 0, "precision", INT(0)));
    string method = string_of(engine, argument(call, 1, "method", text_value(engine, "common")));
    double real = real_of(engine, call->self);
    double scale = pow(10, (double)decimals);
    if (equals_text(method, "ceil"))
        return FLOAT(ceil(real * scale) / scale);
    if (!equals_text(method, "common"))
        return FLOAT(floor(real * scale) / scale);
    if (decimals < 0)
        return FLOAT(rint(real * scale) / scale);
    if (is_integer(call->self))
        return call->self;

    /* Printing rounds the exact value, as Python does; scaling would round twice. */
    text_buffer digits = {0};
    put_format(engine, &digits, "%.*f", (int)MIN(decimals, 300), real);
    return FLOAT(strtod(to_utf8(engine, string_in(&digits)), NULL));
}

static value count_words(template_engine *engine, const call_arguments *call) {
    string text = to_string(engine, call->self);
    spend(engine, text.length);

    size_t count = 0;
    bool was_in_word = false;
    for (size_t i = 0; i < text.length; i++) {
        char family = category_of(text.chars[i])[0];
        bool is_in_word = family == 'L' || family == 'N' || code_at(text, i) == '_';
        if (is_in_word && !was_in_word)
            count++;
        was_in_word = is_in_word;
    }
    return INT(count);
}

static value length(template_engine *engine, const call_arguments *call) {
    return INT(length_of(engine, call->self));
}

const builtin number_filters[] = {{"abs", absolute, 0},          {"count", length, 0},
                                  {"float", as_float, 0},        {"int", as_integer, 0},
                                  {"length", length, 0},         {"round", round_number, 0},
                                  {"wordcount", count_words, 0}, {0}};
