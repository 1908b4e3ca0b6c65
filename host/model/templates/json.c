/* Values from JSON, and to it as Python's json.dumps writes them. */
#include <math.h>

#include "engine.h"

// NOLINTBEGIN(misc-no-recursion): bounded by descend
value value_from_json(engine *e, const json_t *json, character origin) {
    switch (json_typeof(json)) {
    case JSON_STRING:
        return value_from_utf8(e, json_string_value(json), json_string_length(json), origin);
    case JSON_INTEGER: return INT(json_integer_value(json));
    case JSON_REAL: return FLOAT(json_real_value(json));
    case JSON_TRUE:
    case JSON_FALSE: return BOOL(json_is_true(json));
    case JSON_NULL: return NONE;
    default: break;
    }
    value result = new_list(e, json_is_array(json) ? VALUE_LIST : VALUE_DICT);
    const char *key;
    const json_t *item;
    size_t length;
    descend(e);
    for (size_t i = 0; i < json_array_size(json); i++)
        append(e, result, value_from_json(e, json_array_get(json, i), origin));
    json_object_keylen_foreach ((json_t *)json, key, length, item) {
        append(e, result, value_from_utf8(e, key, length, origin));
        append(e, result, value_from_json(e, item, origin));
    }
    ascend(e);
    return result;
}

typedef struct {
    engine *e;
    text_buffer out;
    bool only_ascii, sorts_keys, indents;
    string indent, comma, colon;
} writer;

static void write_string(writer *w, string text) {
    static const char special[] = "\"\\\n\r\t\b\f", letters[] = "\"\\nrtbf";
    put_char(w->e, &w->out, '"');
    for (size_t i = 0; i < text.length; i++) {
        character code = CODE(text.chars[i]);
        const char *found = code && code < 128 ? strchr(special, (int)code) : NULL;
        if (found)
            put_format(w->e, &w->out, "\\%c", letters[found - special]);
        else if (code > 0xffff && w->only_ascii)
            put_format(w->e, &w->out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10),
                       0xdc00 + code % 1024);
        else if (code < ' ' || (code > '~' && w->only_ascii))
            put_format(w->e, &w->out, "\\u%04x", code);
        else
            put_char(w->e, &w->out, text.chars[i]);
    }
    put_char(w->e, &w->out, '"');
}

static void write_break(writer *w, size_t level) {
    if (w->indents)
        put_char(w->e, &w->out, '\n');
    for (size_t i = 0; w->indents && w->indent.length && i < level; i++)
        put_string(w->e, &w->out, w->indent);
}

static void write_value(writer *w, value v, size_t level);

static void write_entry(writer *w, value pair, size_t level) {
    value key = pair.list->items[0];
    bool is_bare = key.kind != VALUE_STRING;
    if (key.kind > VALUE_STRING)
        fail(w->e, "%s can't be a key in JSON", kind_name(key));
    put_format(w->e, &w->out, "%s", is_bare ? "\"" : "");
    write_value(w, key, level);
    put_format(w->e, &w->out, "%s", is_bare ? "\"" : "");
    put_string(w->e, &w->out, w->colon);
    write_value(w, pair.list->items[1], level);
}

static void write_items(writer *w, value v, size_t level) {
    engine *e = w->e;
    bool is_dict = v.kind == VALUE_DICT;
    v = is_dict ? dict_items(e, v) : v;
    if (is_dict && w->sorts_keys) {
        value *pairs = v.list->items;
        for (size_t i = 0; i < v.list->count; i++)
            pairs[i] = pair_of(e, pairs[i].list->items[0], pairs[i]);
        v = sort_pairs(e, v, false);
    }
    put_char(e, &w->out, is_dict ? '{' : '[');
    for (size_t i = 0; i < v.list->count; i++) {
        if (i)
            put_string(e, &w->out, w->comma);
        write_break(w, level + 1);
        (is_dict ? write_entry : write_value)(w, v.list->items[i], level + 1);
    }
    if (v.list->count)
        write_break(w, level);
    put_char(e, &w->out, is_dict ? '}' : ']');
}

static void write_value(writer *w, value v, size_t level) {
    engine *e = w->e;
    require_defined(e, v);
    descend(e);
    if (v.kind == VALUE_NONE || v.kind == VALUE_BOOL)
        put_format(e, &w->out, "%s", v.kind == VALUE_NONE ? "null" : v.integer ? "true" : "false");
    else if (v.kind == VALUE_FLOAT && !isfinite(v.real))
        put_format(e, &w->out, "%s", isnan(v.real) ? "NaN" : v.real < 0 ? "-Infinity" : "Infinity");
    else if (is_number(v))
        put_repr(e, &w->out, v);
    else if (v.kind == VALUE_STRING)
        write_string(w, v.text);
    else if (is_sequence(v) || v.kind == VALUE_DICT)
        write_items(w, v, level);
    else
        fail(e, "%s can't be written as JSON", kind_name(v));
    ascend(e);
}
// NOLINTEND(misc-no-recursion)

value to_json(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    value indent = argument(given, 1, "indent", NONE),
          separators = argument(given, 2, "separators", NONE);
    writer w = {.e = e,
                .only_ascii = is_true(argument(given, 0, "ensure_ascii", NONE)),
                .sorts_keys = is_true(argument(given, 3, "sort_keys", NONE)),
                .indents = indent.kind != VALUE_NONE,
                .comma = text_value(e, indent.kind == VALUE_NONE ? ", " : ",").text,
                .colon = text_value(e, ": ").text};
    if (w.indents)
        w.indent = indent.kind == VALUE_STRING ? indent.text
                                               : calculate(e, "*", text_value(e, " "), indent).text;
    if (separators.kind != VALUE_NONE) {
        w.comma = string_of(e, get_item(e, separators, INT(0)));
        w.colon = string_of(e, get_item(e, separators, INT(1)));
    }
    write_value(&w, self, 0);
    return STRING(string_in(&w.out));
}
