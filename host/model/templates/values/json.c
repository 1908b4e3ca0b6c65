/* Values from JSON, and to it. Jansson can't do the writing, which must keep each character's label
 * and match Python's to the byte. */
#include <math.h>

#include "values.h"

typedef struct {
    template_engine *engine;
    const json_style *style;
    text_buffer out;
    size_t level;
} json_writer;

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static value collection_from_json(template_engine *engine, const json_t *json, unsigned label) {
    value result = new_list(engine, json_is_array(json) ? VALUE_LIST : VALUE_DICT);
    descend(engine);
    for (size_t i = 0; i < json_array_size(json); i++)
        append(engine, result, value_from_json(engine, json_array_get(json, i), label));

    const char *key;
    size_t length;
    const json_t *entry;
    json_object_keylen_foreach ((json_t *)json, key, length, entry) {
        append(engine, result, value_from_utf8(engine, key, length, label));
        append(engine, result, value_from_json(engine, entry, label));
    }
    ascend(engine);
    return result;
}

value value_from_json(template_engine *engine, const json_t *json, unsigned label) {
    switch (json_typeof(json)) {
    case JSON_STRING:
        return value_from_utf8(engine, json_string_value(json), json_string_length(json), label);
    case JSON_INTEGER: return INT(json_integer_value(json));
    case JSON_REAL: return FLOAT(json_real_value(json));
    case JSON_TRUE:
    case JSON_FALSE: return BOOL(json_is_true(json));
    case JSON_NULL: return NONE;
    default: return collection_from_json(engine, json, label);
    }
}

static void write_character(json_writer *writer, character c) {
    template_engine *engine = writer->engine;
    uint32_t code = code_of(c);
    bool only_ascii = writer->style->only_ascii;
    int named = place_among(c, "\"\\\n\r\t\b\f");
    if (named >= 0)
        put_format(engine, &writer->out, "\\%c", "\"\\nrtbf"[named]);
    else if (code > 0xffff && only_ascii)
        put_format(engine, &writer->out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10),
                   0xdc00 + code % 1024);
    else if (code < ' ' || (code > '~' && only_ascii))
        put_format(engine, &writer->out, "\\u%04x", code);
    else
        put_char(engine, &writer->out, c);
}

static void write_string(json_writer *writer, string text) {
    put_char(writer->engine, &writer->out, '"');
    for (size_t i = 0; i < text.length; i++)
        write_character(writer, text.chars[i]);
    put_char(writer->engine, &writer->out, '"');
}

static void write_break(json_writer *writer) {
    if (!writer->style->indents)
        return;

    put_char(writer->engine, &writer->out, '\n');
    for (size_t i = 0; writer->style->indent.length && i < writer->level; i++)
        put_string(writer->engine, &writer->out, writer->style->indent);
}

static void write_value(json_writer *writer, value subject);

static void write_key(json_writer *writer, value key) {
    template_engine *engine = writer->engine;
    require_defined(engine, key);
    if (key.kind == VALUE_STRING) {
        write_string(writer, key.text);
    } else if (key.kind == VALUE_NONE || is_number(key)) {
        put_char(engine, &writer->out, '"');
        write_value(writer, key);
        put_char(engine, &writer->out, '"');
    } else {
        fail(engine, "%s can't be a key in JSON", kind_name(key));
    }
    put_string(engine, &writer->out, writer->style->colon);
}

/* A dict's items are its pairs. */
static void write_items(json_writer *writer, const list *items, bool is_dict) {
    put_char(writer->engine, &writer->out, is_dict ? '{' : '[');
    writer->level++;
    for (size_t i = 0; i < items->count; i++) {
        if (i)
            put_string(writer->engine, &writer->out, writer->style->comma);
        write_break(writer);

        value item = items->items[i];
        if (is_dict) {
            write_key(writer, item.list->items[0]);
            item = item.list->items[1];
        }
        write_value(writer, item);
    }

    writer->level--;
    if (items->count)
        write_break(writer);
    put_char(writer->engine, &writer->out, is_dict ? '}' : ']');
}

static void write_dict(json_writer *writer, value dict) {
    template_engine *engine = writer->engine;
    value pairs = dict_items(engine, dict);
    if (writer->style->sorts_keys) {
        value *items = pairs.list->items;
        for (size_t i = 0; i < pairs.list->count; i++)
            items[i] = pair_of(engine, items[i].list->items[0], items[i]);
        pairs = sort_pairs(engine, pairs, false);
    }
    write_items(writer, pairs.list, true);
}

static void write_float(json_writer *writer, value number) {
    if (isnan(number.real))
        put_ascii(writer->engine, &writer->out, "NaN");
    else if (isinf(number.real))
        put_ascii(writer->engine, &writer->out, number.real < 0 ? "-Infinity" : "Infinity");
    else
        put_repr(writer->engine, &writer->out, number);
}

static void write_value(json_writer *writer, value subject) {
    template_engine *engine = writer->engine;
    require_defined(engine, subject);

    descend(engine);
    switch (subject.kind) {
    case VALUE_NONE: put_ascii(engine, &writer->out, "null"); break;
    case VALUE_BOOL: put_ascii(engine, &writer->out, subject.integer ? "true" : "false"); break;
    case VALUE_INT: put_repr(engine, &writer->out, subject); break;
    case VALUE_FLOAT: write_float(writer, subject); break;
    case VALUE_STRING: write_string(writer, subject.text); break;
    case VALUE_LIST:
    case VALUE_TUPLE: write_items(writer, subject.list, false); break;
    case VALUE_DICT: write_dict(writer, subject); break;
    default: fail(engine, "%s can't be written as JSON", kind_name(subject));
    }
    ascend(engine);
}
// NOLINTEND(misc-no-recursion)

string value_to_json(template_engine *engine, value subject, const json_style *style) {
    json_writer writer = {.engine = engine, .style = style};
    write_value(&writer, subject);
    return string_in(&writer.out);
}
