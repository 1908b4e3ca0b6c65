/* Arithmetic and comparisons. */
#include <math.h>

#include "values.h"

const char *operator_symbol(operator_kind kind) {
    static const char *const symbols[] = {
        [OPERATOR_ADD] = "+",        [OPERATOR_SUBTRACT] = "-",  [OPERATOR_CONCATENATE] = "~",
        [OPERATOR_MULTIPLY] = "*",   [OPERATOR_DIVIDE] = "/",    [OPERATOR_FLOOR_DIVIDE] = "//",
        [OPERATOR_MODULO] = "%",     [OPERATOR_POWER] = "**",    [OPERATOR_EQUAL] = "==",
        [OPERATOR_UNEQUAL] = "!=",   [OPERATOR_LESS] = "<",      [OPERATOR_AT_MOST] = "<=",
        [OPERATOR_GREATER] = ">",    [OPERATOR_AT_LEAST] = ">=", [OPERATOR_IN] = "in",
        [OPERATOR_NOT_IN] = "not in"};
    return symbols[kind];
}

static bool divides(operator_kind kind) {
    return kind == OPERATOR_DIVIDE || kind == OPERATOR_FLOOR_DIVIDE || kind == OPERATOR_MODULO;
}

/* In Python, a remainder has the sign of the divisor. */
static double real_remainder(double a, double b) {
    double rest = fmod(a, b);
    if (rest != 0 && (a < 0) != (b < 0))
        return rest + b;
    return rest + 0.0;
}

static double calculate_reals(operator_kind kind, double a, double b) {
    switch (kind) {
    case OPERATOR_ADD: return a + b;
    case OPERATOR_SUBTRACT: return a - b;
    case OPERATOR_MULTIPLY: return a * b;
    case OPERATOR_DIVIDE: return a / b;
    case OPERATOR_FLOOR_DIVIDE: return floor(a / b);
    case OPERATOR_POWER: return pow(a, b);
    default: return real_remainder(a, b);
    }
}

/* The three below return whether the result overflows. */
static bool raise_to(int64_t base, int64_t exponent, int64_t *result) {
    /* Past 64 factors, only the sign can still change without an overflow. */
    int64_t factors = MIN(exponent, 64 + exponent % 2);
    bool overflows = false;
    *result = 1;
    for (int64_t i = 0; i < factors; i++)
        overflows |= __builtin_mul_overflow(*result, base, result);
    return overflows;
}

/* Python rounds down, where C rounds toward zero. */
static bool divide(int64_t a, int64_t b, int64_t *quotient, int64_t *rest) {
    *rest = 0;
    if (b == -1)
        return __builtin_mul_overflow(a, b, quotient);

    *quotient = a / b;
    *rest = a % b;
    if (*rest && (*rest < 0) != (b < 0)) {
        *quotient -= 1;
        *rest += b;
    }
    return false;
}

static bool calculate_integers(operator_kind kind, int64_t a, int64_t b, int64_t *result) {
    int64_t unused;
    switch (kind) {
    case OPERATOR_ADD: return __builtin_add_overflow(a, b, result);
    case OPERATOR_SUBTRACT: return __builtin_sub_overflow(a, b, result);
    case OPERATOR_MULTIPLY: return __builtin_mul_overflow(a, b, result);
    case OPERATOR_POWER: return raise_to(a, b, result);
    case OPERATOR_FLOOR_DIVIDE: return divide(a, b, result, &unused);
    default: divide(a, b, &unused, result); return false;
    }
}

static value calculate_numbers(template_engine *engine, operator_kind kind, value a, value b) {
    if (divides(kind) && !is_true(b))
        fail(engine, "division by zero");

    if (!is_integer(a) || !is_integer(b) || kind == OPERATOR_DIVIDE ||
        (kind == OPERATOR_POWER && b.integer < 0))
        return FLOAT(calculate_reals(kind, real_of(engine, a), real_of(engine, b)));

    int64_t result;
    if (calculate_integers(kind, a.integer, b.integer, &result))
        fail(engine, "an integer passes 64 bits");
    return INT(result);
}

value repeat(template_engine *engine, value repeated, int64_t times) {
    if (!is_true(repeated))
        times = 0;

    if (repeated.kind == VALUE_STRING) {
        text_buffer out = {0};
        for (int64_t i = 0; i < times; i++)
            put_string(engine, &out, repeated.text);
        return STRING(string_in(&out));
    }

    value all = new_list(engine, repeated.kind);
    for (int64_t i = 0; i < times; i++)
        for (size_t item = 0; item < repeated.list->count; item++)
            append(engine, all, repeated.list->items[item]);
    return all;
}

static value add_strings(template_engine *engine, value a, value b) {
    if (a.is_markup || b.is_markup) {
        a = escape_html(engine, a);
        b = escape_html(engine, b);
    }

    a.text = concatenate(engine, a.text, b.text);
    return a;
}

static bool is_repeatable(value subject) {
    return subject.kind == VALUE_STRING || is_sequence(subject);
}

value calculate(template_engine *engine, operator_kind kind, value a, value b) {
    if (kind == OPERATOR_CONCATENATE)
        return STRING(concatenate(engine, to_string(engine, a), to_string(engine, b)));
    if (kind == OPERATOR_MODULO && a.kind == VALUE_STRING)
        return format_percent(engine, a.text, b);

    require_defined(engine, a);
    require_defined(engine, b);
    if (is_number(a) && is_number(b))
        return calculate_numbers(engine, kind, a, b);

    if (kind == OPERATOR_ADD && a.kind == b.kind && a.kind == VALUE_STRING)
        return add_strings(engine, a, b);
    if (kind == OPERATOR_ADD && a.kind == b.kind && is_sequence(a))
        return join_lists(engine, a, b.list);

    if (kind == OPERATOR_MULTIPLY && is_repeatable(a))
        return repeat(engine, a, integer_of(engine, b));
    if (kind == OPERATOR_MULTIPLY && is_number(a) && is_repeatable(b))
        return repeat(engine, b, integer_of(engine, a));
    fail(engine, "cannot apply '%s' to %s and %s", operator_symbol(kind), kind_name(a),
         kind_name(b));
}

static bool contains(template_engine *engine, value whole, value part) {
    if (whole.kind == VALUE_STRING)
        return find_string(engine, whole.text, string_of(engine, part), false) >= 0;
    if (whole.kind == VALUE_DICT)
        return find_entry(engine, whole, part) != NULL;

    const list *items = items_of(engine, whole);
    for (size_t i = 0; i < items->count; i++)
        if (are_equal(engine, items->items[i], part))
            return true;
    return false;
}

bool compare(template_engine *engine, operator_kind kind, value a, value b) {
    switch (kind) {
    case OPERATOR_EQUAL: return are_equal(engine, a, b);
    case OPERATOR_UNEQUAL: return !are_equal(engine, a, b);
    case OPERATOR_IN: return contains(engine, b, a);
    case OPERATOR_NOT_IN: return !contains(engine, b, a);
    case OPERATOR_LESS: return compare_values(engine, a, b) < 0;
    case OPERATOR_AT_MOST: return compare_values(engine, a, b) <= 0;
    case OPERATOR_GREATER: return compare_values(engine, a, b) > 0;
    default: return compare_values(engine, a, b) >= 0;
    }
}
