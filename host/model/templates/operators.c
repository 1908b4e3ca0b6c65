/* Arithmetic, comparisons, and the ways to reach into a value. */
#include <math.h>

#include "engine.h"

static bool is(const char *symbol, const char *wanted) {
    return strcmp(symbol, wanted) == 0;
}

static value calculate_reals(engine *e, const char *symbol, double a, double b) {
    if (b == 0 && (*symbol == '/' || *symbol == '%'))
        fail(e, "division by zero");
    switch (*symbol) {
    case '+': return FLOAT(a + b);
    case '-': return FLOAT(a - b);
    case '*': return FLOAT(symbol[1] ? pow(a, b) : a * b);
    case '/': return FLOAT(symbol[1] ? floor(a / b) : a / b);
    default: return FLOAT(fmod(a, b) + (fmod(a, b) != 0 && (a < 0) != (b < 0) ? b : 0));
    }
}

static value calculate_integers(engine *e, const char *symbol, int64_t a, int64_t b) {
    int64_t result = 1;
    bool overflows = false;
    if (is(symbol, "/") || (is(symbol, "**") && b < 0) || (b == 0 && strchr("/%", *symbol)))
        return calculate_reals(e, symbol, (double)a, (double)b);
    if (is(symbol, "+")) {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (is(symbol, "-")) {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (is(symbol, "*") || (is(symbol, "//") && b == -1)) {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (is(symbol, "**")) {
        for (int64_t i = 0; i < MIN(b, 64 + b % 2); i++)
            overflows |= __builtin_mul_overflow(result, a, &result);
    } else {
        /* Python rounds down, where C rounds toward zero. */
        int64_t rest = b == -1 ? 0 : a % b;
        bool is_short = rest && (rest < 0) != (b < 0);
        result = is(symbol, "%") ? rest + (is_short ? b : 0) : a / b - is_short;
    }
    if (overflows)
        fail(e, "an integer passes 64 bits");
    return INT(result);
}

static void extend(engine *e, value to, value with) {
    for (size_t i = 0; i < with.list->count; i++)
        append(e, to, with.list->items[i]);
}

static value repeat(engine *e, value v, int64_t times) {
    text_buffer out = {0};
    value items = new_list(e, v.kind);
    for (int64_t i = 0; i < times && is_true(v); i++) {
        if (v.kind == VALUE_STRING)
            put_string(e, &out, v.text);
        else
            extend(e, items, v);
    }
    return v.kind == VALUE_STRING ? STRING(string_in(&out)) : items;
}

static value add_strings(engine *e, value a, value b) {
    bool is_markup = a.is_markup || b.is_markup;
    value sum = STRING(concatenate(e, (is_markup ? escape_html(e, a) : a).text,
                                   (is_markup ? escape_html(e, b) : b).text));
    sum.is_markup = is_markup;
    return sum;
}

value calculate(engine *e, const char *symbol, value a, value b) {
    if (is(symbol, "~"))
        return STRING(concatenate(e, to_string(e, a), to_string(e, b)));
    if (is(symbol, "%") && a.kind == VALUE_STRING)
        return format_percent(e, a.text, b);
    require_defined(e, a);
    require_defined(e, b);
    if (is_number(a) && is_number(b))
        return a.kind == VALUE_FLOAT || b.kind == VALUE_FLOAT
                   ? calculate_reals(e, symbol, real_of(e, a), real_of(e, b))
                   : calculate_integers(e, symbol, a.integer, b.integer);
    if (is(symbol, "+") && a.kind == b.kind && a.kind == VALUE_STRING)
        return add_strings(e, a, b);
    if (is(symbol, "+") && a.kind == b.kind && is_sequence(a)) {
        value both = new_list(e, a.kind);
        extend(e, both, a);
        extend(e, both, b);
        return both;
    }
    value many = is_number(a) ? b : a, count = is_number(a) ? a : b;
    if (!is(symbol, "*") || (many.kind != VALUE_STRING && !is_sequence(many)))
        fail(e, "cannot apply '%s' to %s and %s", symbol, kind_name(a), kind_name(b));
    return repeat(e, many, integer_of(e, count));
}

static bool contains(engine *e, value whole, value part) {
    if (whole.kind == VALUE_STRING)
        return find_string(e, whole.text, string_of(e, part), false) >= 0;
    if (whole.kind == VALUE_DICT)
        return find_entry(e, whole, part) != NULL;
    const list *items = items_of(e, whole);
    for (size_t i = 0; i < items->count; i++)
        if (are_equal(e, items->items[i], part))
            return true;
    return false;
}

bool compare(engine *e, const char *symbol, value a, value b) {
    if (is(symbol, "==") || is(symbol, "!="))
        return are_equal(e, a, b) == is(symbol, "==");
    if (is(symbol, "in") || is(symbol, "not in"))
        return contains(e, b, a) == is(symbol, "in");
    int order = compare_values(e, a, b);
    return order ? (order < 0) == (*symbol == '<') : symbol[1] == '=';
}

static value loop_attribute(const loop_state *loop, const char *name) {
    size_t index = loop->index, count = loop->items->count;
    const struct {
        const char *name;
        value result;
    } known[] = {{"index", INT(index + 1)},
                 {"index0", INT(index)},
                 {"revindex", INT(count - index)},
                 {"revindex0", INT(count - index - 1)},
                 {"first", BOOL(index == 0)},
                 {"last", BOOL(index + 1 == count)},
                 {"length", INT(count)},
                 {"depth", INT(loop->level + 1)},
                 {"depth0", INT(loop->level)},
                 {"previtem", index ? loop->items->items[index - 1] : UNDEFINED},
                 {"nextitem", index + 1 < count ? loop->items->items[index + 1] : UNDEFINED}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (is(known[i].name, name))
            return known[i].result;
    return (value){.missing = name};
}

/* A method goes before an entry of the same name, as in Python. */
value get_attribute(engine *e, value object, const char *name) {
    require_defined(e, object);
    const builtin *methods = object.kind == VALUE_STRING ? string_methods
                             : is_sequence(object)       ? list_methods
                             : object.kind == VALUE_DICT ? dict_methods
                             : object.kind == VALUE_LOOP ? loop_methods
                                                         : NULL;
    const builtin *method = methods ? find_builtin(methods, name) : NULL;
    if (method) {
        value *self = NEW(e, value);
        *self = object;
        return (value){.kind = VALUE_BUILTIN, .bound = {method, self}};
    }
    if (object.kind == VALUE_LOOP)
        return loop_attribute(object.loop, name);
    bool has_entries = object.kind == VALUE_DICT || object.kind == VALUE_NAMESPACE;
    const value *entry = has_entries ? find_entry(e, object, text_value(e, name)) : NULL;
    return entry ? *entry : (value){.missing = name};
}

value get_item(engine *e, value object, value key) {
    require_defined(e, object);
    const value *entry = object.kind == VALUE_DICT ? find_entry(e, object, key) : NULL;
    if (entry)
        return *entry;
    if (key.kind == VALUE_STRING)
        return get_attribute(e, object, to_utf8(e, key.text));
    if ((object.kind != VALUE_STRING && !is_sequence(object)) ||
        (key.kind != VALUE_INT && key.kind != VALUE_BOOL))
        return UNDEFINED;
    size_t count = length_of(e, object), at = (size_t)key.integer + (key.integer < 0 ? count : 0);
    if (at >= count)
        return (value){.missing = "an item past the end"};
    return is_sequence(object) ? object.list->items[at]
                               : STRING(substring(object.text, at, at + 1));
}

static int64_t slice_bound(engine *e, value bound, int64_t count, bool backward, bool is_start) {
    int64_t low = backward ? -1 : 0, high = count + low;
    if (bound.kind == VALUE_NONE)
        return is_start == backward ? high : low;
    int64_t at = integer_of(e, bound);
    return at < 0 ? MAX(at + count, low) : MIN(at, high);
}

value get_slice(engine *e, value object, value start, value stop, value step) {
    require_defined(e, object);
    if (object.kind != VALUE_STRING && !is_sequence(object))
        fail(e, "cannot slice %s", kind_name(object));
    int64_t count = (int64_t)length_of(e, object),
            by = step.kind == VALUE_NONE ? 1 : integer_of(e, step);
    if (!by)
        fail(e, "a slice's step is zero");
    by = MAX(MIN(by, count + 1), -count - 1);
    int64_t at = slice_bound(e, start, count, by < 0, true),
            end = slice_bound(e, stop, count, by < 0, false);
    if (object.kind == VALUE_STRING && by == 1)
        return STRING(substring(object.text, (size_t)at, (size_t)MAX(at, end)));
    text_buffer out = {0};
    value items = new_list(e, object.kind);
    for (; by < 0 ? at > end : at < end; at += by) {
        if (object.kind == VALUE_STRING)
            put_char(e, &out, object.text.chars[at]);
        else
            append(e, items, object.list->items[at]);
    }
    return object.kind == VALUE_STRING ? STRING(string_in(&out)) : items;
}
