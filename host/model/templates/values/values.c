/* What all values can do. */
#include "values.h"

value value_from_utf8(template_engine *engine, const char *bytes, size_t length, unsigned label) {
    text_buffer out = {0};
    put_utf8(engine, &out, bytes, length, label);
    return STRING(string_in(&out));
}

value text_value(template_engine *engine, const char *utf8) {
    return value_from_utf8(engine, utf8, strlen(utf8), TEMPLATE_LABEL);
}

const char *kind_name(value subject) {
    static const char *const names[] = {
        [VALUE_UNDEFINED] = "undefined",   [VALUE_NONE] = "none",
        [VALUE_BOOL] = "a boolean",        [VALUE_INT] = "an integer",
        [VALUE_FLOAT] = "a float",         [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",           [VALUE_TUPLE] = "a tuple",
        [VALUE_GENERATOR] = "a generator", [VALUE_DICT] = "a dict",
        [VALUE_NAMESPACE] = "a namespace", [VALUE_LOOP] = "a loop",
        [VALUE_MACRO] = "a macro",         [VALUE_BUILTIN] = "a function"};
    return names[subject.kind];
}

bool is_integer(value subject) {
    return subject.kind == VALUE_BOOL || subject.kind == VALUE_INT;
}

bool is_number(value subject) {
    return is_integer(subject) || subject.kind == VALUE_FLOAT;
}

bool is_sequence(value subject) {
    return subject.kind == VALUE_LIST || subject.kind == VALUE_TUPLE;
}

bool is_true(value subject) {
    switch (subject.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE: return false;
    case VALUE_BOOL:
    case VALUE_INT: return subject.integer != 0;
    case VALUE_FLOAT: return subject.real != 0;
    case VALUE_STRING: return subject.text.length != 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT: return subject.list->count != 0;
    default: return true;
    }
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static size_t count_equal_items(template_engine *engine, const list *a, const list *b) {
    size_t same = 0;
    descend(engine);
    while (same < MIN(a->count, b->count) && are_equal(engine, a->items[same], b->items[same]))
        same++;
    ascend(engine);
    return same;
}

static bool have_equal_entries(template_engine *engine, value a, value b) {
    bool equal = a.list->count == b.list->count;
    descend(engine);
    for (size_t i = 0; equal && i < a.list->count; i += 2) {
        const value *other = find_entry(engine, b, a.list->items[i]);
        equal = other && are_equal(engine, a.list->items[i + 1], *other);
    }
    ascend(engine);
    return equal;
}

bool are_equal(template_engine *engine, value a, value b) {
    spend(engine, 1);
    if (is_integer(a) && is_integer(b))
        return a.integer == b.integer;
    if (is_number(a) && is_number(b))
        return real_of(engine, a) == real_of(engine, b);
    if (a.kind != b.kind)
        return false;

    switch (a.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE: return true;
    case VALUE_STRING:
        return a.text.length == b.text.length && compare_strings(engine, a.text, b.text) == 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
        return a.list->count == b.list->count &&
               count_equal_items(engine, a.list, b.list) == a.list->count;
    case VALUE_DICT: return have_equal_entries(engine, a, b);
    default: return a.list == b.list; /* the others are equal only to themselves */
    }
}

static int compare_sequences(template_engine *engine, const list *a, const list *b) {
    size_t same = count_equal_items(engine, a, b);
    if (same == MIN(a->count, b->count))
        return (a->count > same) - (b->count > same);

    descend(engine);
    int order = compare_values(engine, a->items[same], b->items[same]);
    ascend(engine);
    return order;
}

int compare_values(template_engine *engine, value a, value b) {
    require_defined(engine, a);
    require_defined(engine, b);
    spend(engine, 1);

    if (is_number(a) && is_number(b))
        return (real_of(engine, a) > real_of(engine, b)) -
               (real_of(engine, a) < real_of(engine, b));
    if (a.kind == b.kind && a.kind == VALUE_STRING)
        return compare_strings(engine, a.text, b.text);
    if (a.kind == b.kind && is_sequence(a))
        return compare_sequences(engine, a.list, b.list);
    fail(engine, "cannot order %s and %s", kind_name(a), kind_name(b));
}

value *find_entry(template_engine *engine, value dict, value key) {
    for (size_t i = 0; i < dict.list->count; i += 2)
        if (are_equal(engine, dict.list->items[i], key))
            return &dict.list->items[i + 1];
    return NULL;
}
// NOLINTEND(misc-no-recursion)

void require_defined(template_engine *engine, value subject) {
    if (subject.kind != VALUE_UNDEFINED)
        return;

    if (subject.missing)
        fail(engine, "'%s' is undefined", subject.missing);
    fail(engine, "a value is undefined");
}

int64_t integer_of(template_engine *engine, value subject) {
    require_defined(engine, subject);
    if (!is_integer(subject))
        fail(engine, "expected an integer, but got %s", kind_name(subject));
    return subject.integer;
}

double real_of(template_engine *engine, value subject) {
    if (subject.kind == VALUE_FLOAT)
        return subject.real;
    return (double)integer_of(engine, subject);
}

string string_of(template_engine *engine, value subject) {
    require_defined(engine, subject);
    if (subject.kind != VALUE_STRING)
        fail(engine, "expected a string, but got %s", kind_name(subject));
    return subject.text;
}
