/* Says whether a given value is valid, so that an enum keeps only what the other keywords allow. */
#include <math.h>

#include "reader.h"

/* Each level holds a conjunction on the stack. */
#define DEEPEST_JUDGING 64

static value_types type_of(const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_NULL: return TYPE_NULL;
    case JSON_STRING: return TYPE_STRING;
    case JSON_ARRAY: return TYPE_ARRAY;
    case JSON_OBJECT: return TYPE_OBJECT;
    case JSON_INTEGER: return TYPE_INTEGER;
    case JSON_REAL: return fmod(json_real_value(value), 1) == 0 ? TYPE_INTEGER : TYPE_FRACTION;
    default: return TYPE_BOOLEAN;
    }
}

static bool is_within(count_range range, size_t count) {
    return range.least <= count && count <= range.most;
}

static bool admits_number(schema_reader *reader, const conjunction *all, const json_t *value) {
    long double number = value_of_number(value);
    number_range range = range_of(reader, all);
    if (number < range.low || (number == range.low && range.excludes_low) || number > range.high ||
        (number == range.high && range.excludes_high))
        return false;

    /* Validators divide doubles, unless the step is an integer. */
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *step = json_object_get(all->schemas[i], "multipleOf");
        if (json_integer_value(step) > 0 && fmodl(number, value_of_number(step)) != 0)
            return false;
        if (json_real_value(step) > 0 && fmod((double)number / json_real_value(step), 1) != 0)
            return false;
    }
    return true;
}

static bool admits_string(schema_reader *reader, const conjunction *all, const json_t *value) {
    text_view text = view_of_string(value);
    size_t length = 0;
    for (size_t i = 0; i < text.length; i++)
        length += (text.bytes[i] & 0xc0) != 0x80;

    count_range lengths = counts_of(all, "minLength", "maxLength");
    if ((schema_with(all, "pattern") || schema_with(all, "format")) &&
        !automaton_accepts(reader->rules, texts_of(reader, all, &lengths), text))
        return false;
    return spend_work(reader->rules, length) && is_within(lengths, length);
}

// NOLINTBEGIN(misc-no-recursion): no deeper than DEEPEST_JUDGING

static bool go_deeper(schema_reader *reader) {
    if (reader->depth == DEEPEST_JUDGING)
        fail_grammar(
            reader->rules, BP_INVALID,
            "a value of 'enum' or 'const' in the schema, with the schemas that apply to it, "
            "nests deeper than the limit of %d",
            DEEPEST_JUDGING);
    if (!spend_work(reader->rules, 4))
        return false;

    reader->depth++;
    return true;
}

static bool values_are_equal(schema_reader *reader, const json_t *a, const json_t *b);

static bool parts_are_equal(schema_reader *reader, const json_t *a, const json_t *b) {
    bool is_equal =
        json_array_size(a) == json_array_size(b) && json_object_size(a) == json_object_size(b);
    for (size_t i = 0; is_equal && i < json_array_size(a); i++)
        is_equal = values_are_equal(reader, json_array_get(a, i), json_array_get(b, i));

    const char *key;
    const json_t *part;
    json_object_foreach ((json_t *)a, key, part) {
        const json_t *other = json_object_get(b, key);
        is_equal = is_equal && other && values_are_equal(reader, part, other);
    }
    return is_equal;
}

static bool values_are_equal(schema_reader *reader, const json_t *a, const json_t *b) {
    if (!go_deeper(reader))
        return false;

    bool is_equal;
    if (json_is_number(a) && json_is_number(b))
        is_equal = value_of_number(a) == value_of_number(b);
    else if (json_typeof(a) == json_typeof(b) && (json_is_array(a) || json_is_object(a)))
        is_equal = parts_are_equal(reader, a, b);
    else
        is_equal = json_equal(a, b);

    reader->depth--;
    return is_equal;
}

bool is_listed(schema_reader *reader, const json_t *list, size_t count, const json_t *value) {
    for (size_t i = 0; i < count && !has_failed(reader->rules); i++)
        if (values_are_equal(reader, json_array_get(list, i), value))
            return true;
    return false;
}

static bool admits_array(schema_reader *reader, const conjunction *all, const json_t *array) {
    bool is_unique = schema_of_unique_items(all) != NULL;
    for (size_t i = 0; i < json_array_size(array); i++) {
        conjunction item;
        find_item(reader, all, i, &item);
        if (!admits_value(reader, &item, json_array_get(array, i)) ||
            (is_unique && is_listed(reader, array, i, json_array_get(array, i))))
            return false;
    }
    return is_within(counts_of(all, "minItems", "maxItems"), json_array_size(array));
}

bool admits_name(schema_reader *reader, const conjunction *all, text_view name) {
    conjunction names;
    find_names(reader, all, &names);
    if (!names.count)
        return !names.is_false;

    json_t *string = json_stringn_nocheck(name.bytes, name.length);
    if (!string)
        return fail_for_memory(reader->rules);

    bool is_admitted = admits_value(reader, &names, string);
    json_decref(string);
    return is_admitted;
}

static bool admits_object(schema_reader *reader, const conjunction *all, const json_t *object) {
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *required = json_object_get(all->schemas[i], "required");
        for (size_t j = 0; j < json_array_size(required) && spend_work(reader->rules, 8); j++) {
            text_view name = view_of_string(json_array_get(required, j));
            if (name.bytes && !json_object_getn(object, name.bytes, name.length))
                return false;
        }
    }

    text_view name;
    const json_t *value;
    json_object_keylen_foreach ((json_t *)object, name.bytes, name.length, value) {
        conjunction member;
        find_member(reader, all, name, &member);
        if (!admits_name(reader, all, name) || !admits_value(reader, &member, value))
            return false;
    }
    return is_within(counts_of(all, "minProperties", "maxProperties"), json_object_size(object));
}

static size_t count_branches(schema_reader *reader, const json_t *branches, const json_t *value) {
    size_t satisfied = 0;
    for (size_t i = 0; i < json_array_size(branches) && !has_failed(reader->rules); i++) {
        conjunction branch = {0};
        add_schema(reader, &branch, json_array_get(branches, i));
        satisfied += admits_value(reader, &branch, value);
    }
    return satisfied;
}

/* `source` is the enum or the const that the value is known to be from, or null. */
static bool admits_choices(schema_reader *reader, const json_t *schema, unsigned settled,
                           const json_t *value, const json_t *source) {
    const json_t *only = json_object_get(schema, "const"), *list = json_object_get(schema, "enum");
    if (only && !values_are_equal(reader, only, value))
        return false;
    if (json_is_array(list) && list != source &&
        !is_listed(reader, list, json_array_size(list), value))
        return false;

    const json_t *any = json_object_get(schema, "anyOf"), *one = json_object_get(schema, "oneOf");
    if (json_is_array(any) && count_branches(reader, any, value) == 0)
        return false;

    /* Only listed values are kept from satisfying a second branch; others are written for one. */
    if (!json_is_array(one) || (settled & SETTLED_ONE_OF && !source))
        return true;

    size_t satisfied = count_branches(reader, one, value);
    return satisfied == 1 || (satisfied > 1 && reader->style.is_lenient);
}

static bool admits_by_type(schema_reader *reader, const conjunction *all, const json_t *value) {
    switch (type_of(value)) {
    case TYPE_INTEGER:
    case TYPE_FRACTION: return admits_number(reader, all, value);
    case TYPE_STRING: return admits_string(reader, all, value);
    case TYPE_ARRAY: return admits_array(reader, all, value);
    case TYPE_OBJECT: return admits_object(reader, all, value);
    default: return true;
    }
}

static bool admits_from(schema_reader *reader, const conjunction *all, const json_t *value,
                        const json_t *source) {
    if (!spend_work(reader->rules, 32 * all->count) || !go_deeper(reader))
        return false;

    bool is_valid = allowed_types(all) & type_of(value);
    for (uint32_t i = 0; is_valid && i < all->count; i++)
        is_valid = admits_choices(reader, all->schemas[i], all->settled[i], value, source);
    is_valid = is_valid && admits_by_type(reader, all, value);

    reader->depth--;
    return is_valid;
}

bool admits_value(schema_reader *reader, const conjunction *all, const json_t *value) {
    return admits_from(reader, all, value, NULL);
}

// NOLINTEND(misc-no-recursion)

json_t *list_values(schema_reader *reader, const conjunction *all) {
    const json_t *only = json_object_get(schema_with(all, "const"), "const");
    const json_t *list = only ? NULL : json_object_get(schema_with(all, "enum"), "enum");
    if (!only && !json_is_array(list))
        return NULL;

    json_t *admitted = json_array();
    if (!admitted)
        fail_for_memory(reader->rules);

    size_t count = only ? 1 : json_array_size(list);
    for (size_t i = 0; i < count && !has_failed(reader->rules); i++) {
        const json_t *value = only ? only : json_array_get(list, i);
        if (admits_from(reader, all, value, only ? only : list) &&
            json_array_append(admitted, (json_t *)value))
            fail_for_memory(reader->rules);
    }
    return admitted;
}
