/* What all values can do, with Python's rules. */
#include "engine.h"

const char *kind_name(value v) {
    static const char *const names[] = {"undefined",   "none",      "a boolean",   "an integer",
                                        "a float",     "a string",  "a list",      "a tuple",
                                        "a generator", "a dict",    "a namespace", "a loop",
                                        "a macro",     "a function"};
    return names[v.kind];
}

bool is_number(value v) {
    return v.kind >= VALUE_BOOL && v.kind <= VALUE_FLOAT;
}

bool is_sequence(value v) {
    return v.kind == VALUE_LIST || v.kind == VALUE_TUPLE;
}

bool is_true(value v) {
    switch (v.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE: return false;
    case VALUE_BOOL:
    case VALUE_INT: return v.integer != 0;
    case VALUE_FLOAT: return v.real != 0;
    case VALUE_STRING: return v.text.length != 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT: return v.list->count != 0;
    default: return true;
    }
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static bool have_equal_items(engine *e, value a, value b) {
    bool equal = a.list->count == b.list->count;
    descend(e);
    for (size_t i = 0; equal && i < a.list->count; i++) {
        const value *other =
            a.kind == VALUE_DICT ? find_entry(e, b, a.list->items[i++]) : &b.list->items[i];
        equal = other && are_equal(e, a.list->items[i], *other);
    }
    ascend(e);
    return equal;
}

bool are_equal(engine *e, value a, value b) {
    spend(e, 1);
    if (is_number(a) && is_number(b))
        return a.kind == VALUE_FLOAT || b.kind == VALUE_FLOAT ? real_of(e, a) == real_of(e, b)
                                                              : a.integer == b.integer;
    if (a.kind != b.kind || a.kind <= VALUE_NONE)
        return a.kind == b.kind;
    if (a.kind == VALUE_STRING)
        return a.text.length == b.text.length && compare_strings(e, a.text, b.text) == 0;
    return is_sequence(a) || a.kind == VALUE_DICT ? have_equal_items(e, a, b) : a.list == b.list;
}

int compare_values(engine *e, value a, value b) {
    require_defined(e, a);
    require_defined(e, b);
    spend(e, 1);
    if (is_number(a) && is_number(b))
        return (real_of(e, a) > real_of(e, b)) - (real_of(e, a) < real_of(e, b));
    if (a.kind != b.kind || (a.kind != VALUE_STRING && !is_sequence(a)))
        fail(e, "cannot order %s and %s", kind_name(a), kind_name(b));
    if (a.kind == VALUE_STRING)
        return compare_strings(e, a.text, b.text);
    size_t same = 0, shorter = MIN(a.list->count, b.list->count);
    while (same < shorter && are_equal(e, a.list->items[same], b.list->items[same]))
        same++;
    descend(e);
    int order = same < shorter ? compare_values(e, a.list->items[same], b.list->items[same])
                               : (a.list->count > shorter) - (b.list->count > shorter);
    ascend(e);
    return order;
}

value *find_entry(engine *e, value dict, value key) {
    for (size_t i = 0; i < dict.list->count; i += 2)
        if (are_equal(e, dict.list->items[i], key))
            return &dict.list->items[i + 1];
    return NULL;
}
// NOLINTEND(misc-no-recursion)

value new_list(engine *e, value_kind kind) {
    return (value){.kind = kind, .list = NEW(e, list)};
}

void append(engine *e, value to, value item) {
    list *target = to.list;
    if (target->count == target->capacity) {
        target->capacity = MAX(2 * target->capacity, 2);
        value *larger = allocate(e, target->capacity, sizeof *larger);
        if (target->count)
            memcpy(larger, target->items, target->count * sizeof *larger);
        target->items = larger;
    }
    target->items[target->count++] = item;
}

value pair_of(engine *e, value first, value second) {
    value pair = new_list(e, VALUE_TUPLE);
    append(e, pair, first);
    append(e, pair, second);
    return pair;
}

void set_entry(engine *e, value dict, value key, value entry) {
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT)
        fail(e, "%s can't be a key", kind_name(key));
    value *known = find_entry(e, dict, key);
    if (known) {
        *known = entry;
        return;
    }
    append(e, dict, key);
    append(e, dict, entry);
}

const list *items_of(engine *e, value v) {
    if (is_sequence(v)) {
        spend(e, v.list->count);
        return v.list;
    }
    value all = new_list(e, VALUE_LIST);
    if (v.kind == VALUE_GENERATOR) {
        *all.list = *v.list;
        *v.list = (list){0};
    } else if (v.kind == VALUE_STRING) {
        for (size_t i = 0; i < v.text.length; i++)
            append(e, all, STRING(substring(v.text, i, i + 1)));
    } else if (v.kind == VALUE_DICT) {
        for (size_t i = 0; i < v.list->count; i += 2)
            append(e, all, v.list->items[i]);
    } else if (v.kind != VALUE_UNDEFINED) {
        fail(e, "cannot go over the items of %s", kind_name(v));
    }
    return all.list;
}

value dict_items(engine *e, value dict) {
    if (dict.kind != VALUE_DICT)
        fail(e, "expected a dict, but got %s", kind_name(dict));
    value pairs = new_list(e, VALUE_LIST);
    for (size_t i = 0; i < dict.list->count; i += 2)
        append(e, pairs, pair_of(e, dict.list->items[i], dict.list->items[i + 1]));
    return pairs;
}

size_t length_of(engine *e, value v) {
    switch (v.kind) {
    case VALUE_UNDEFINED: return 0;
    case VALUE_STRING: return v.text.length;
    case VALUE_LIST:
    case VALUE_TUPLE: return v.list->count;
    case VALUE_DICT: return v.list->count / 2;
    case VALUE_LOOP: return v.loop->items->count;
    default: fail(e, "%s has no length", kind_name(v));
    }
}

void require_defined(engine *e, value v) {
    if (v.kind == VALUE_UNDEFINED && v.missing)
        fail(e, "'%s' is undefined", v.missing);
    if (v.kind == VALUE_UNDEFINED)
        fail(e, "a value is undefined");
}

int64_t integer_of(engine *e, value v) {
    require_defined(e, v);
    if (v.kind != VALUE_INT && v.kind != VALUE_BOOL)
        fail(e, "expected an integer, but got %s", kind_name(v));
    return v.integer;
}

double real_of(engine *e, value v) {
    return v.kind == VALUE_FLOAT ? v.real : (double)integer_of(e, v);
}

string string_of(engine *e, value v) {
    require_defined(e, v);
    if (v.kind != VALUE_STRING)
        fail(e, "expected a string, but got %s", kind_name(v));
    return v.text;
}

size_t count_positional(const arguments *given) {
    size_t count = 0;
    while (count < given->count && !given->names[count])
        count++;
    return count;
}

value argument(const arguments *given, size_t position, const char *name, value fallback) {
    if (position < given->count && !given->names[position])
        return given->values[position];
    for (size_t i = count_positional(given); name && i < given->count; i++)
        if (strcmp(given->names[i], name) == 0)
            return given->values[i];
    return fallback;
}

const builtin *find_builtin(const builtin *table, const char *name) {
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name ? table : NULL;
}
