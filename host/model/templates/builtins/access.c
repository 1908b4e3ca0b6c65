/* The ways to reach into a value. */
#include "builtins.h"

static value loop_attribute(const loop_state *loop, const char *name) {
    size_t index = loop->index;
    size_t count = loop->items->count;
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
        if (strcmp(known[i].name, name) == 0)
            return known[i].result;
    return (value){.missing = name};
}

static const builtin *find_method(value object, const char *name) {
    switch (object.kind) {
    case VALUE_STRING: return find_builtin(string_methods, name);
    case VALUE_LIST:
    case VALUE_TUPLE: return find_builtin(list_methods, name);
    case VALUE_DICT: return find_builtin(dict_methods, name);
    case VALUE_LOOP: return find_builtin(loop_methods, name);
    default: return NULL;
    }
}

/* A method goes before an entry of the same name, as in Python. */
value get_attribute(template_engine *engine, value object, const char *name) {
    require_defined(engine, object);
    const builtin *method = find_method(object, name);
    if (method) {
        value *self = NEW(engine, value);
        *self = object;
        return (value){.kind = VALUE_BUILTIN, .bound = {method, self}};
    }

    if (object.kind == VALUE_LOOP)
        return loop_attribute(object.loop, name);

    const value *entry = NULL;
    if (object.kind == VALUE_DICT || object.kind == VALUE_NAMESPACE)
        entry = find_entry(engine, object, text_value(engine, name));
    return entry ? *entry : (value){.missing = name};
}

/* A negative index counts from the end. */
static value get_by_index(template_engine *engine, value object, int64_t index) {
    size_t count = length_of(engine, object);
    size_t at = (size_t)index + (index < 0 ? count : 0);
    if (at >= count)
        return (value){.missing = "an item past the end"};

    if (object.kind == VALUE_STRING)
        return STRING(substring(object.text, at, at + 1));
    return object.list->items[at];
}

value get_item(template_engine *engine, value object, value key) {
    require_defined(engine, object);
    if (object.kind == VALUE_DICT) {
        const value *entry = find_entry(engine, object, key);
        if (entry)
            return *entry;
    }

    if (key.kind == VALUE_STRING)
        return get_attribute(engine, object, to_utf8(engine, key.text));
    if (is_integer(key) && (object.kind == VALUE_STRING || is_sequence(object)))
        return get_by_index(engine, object, key.integer);
    return UNDEFINED;
}
