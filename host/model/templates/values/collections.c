/* Lists, tuples and dicts. Slicing a list and adding to one copy nothing where they can avoid it,
 * since templates do both once for each message. */
#include "values.h"

value new_list(template_engine *engine, value_kind kind) {
    return (value){.kind = kind, .list = NEW(engine, list)};
}

void append(template_engine *engine, value target, value item) {
    list *grown = target.list;
    if (grown->count == grown->capacity) {
        grown->capacity = MAX(2 * grown->capacity, 2);
        value *larger = allocate(engine, grown->capacity, sizeof *larger);
        if (grown->count)
            memcpy(larger, grown->items, grown->count * sizeof *larger);
        grown->items = larger;
    }
    grown->items[grown->count++] = item;
}

value share_items(template_engine *engine, value_kind kind, const list *source, size_t start,
                  size_t end) {
    value shared = new_list(engine, kind);
    if (start < end)
        *shared.list = (list){source->items + start, end - start, end - start};
    return shared;
}

value join_lists(template_engine *engine, value first, const list *second) {
    /* The result takes over the room after the first list's items. */
    value both = new_list(engine, first.kind);
    *both.list = *first.list;
    first.list->capacity = first.list->count;

    for (size_t i = 0; i < second->count; i++)
        append(engine, both, second->items[i]);
    return both;
}

value pair_of(template_engine *engine, value first, value second) {
    value pair = new_list(engine, VALUE_TUPLE);
    append(engine, pair, first);
    append(engine, pair, second);
    return pair;
}

void set_entry(template_engine *engine, value dict, value key, value entry) {
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT)
        fail(engine, "%s can't be a key", kind_name(key));

    value *known = find_entry(engine, dict, key);
    if (known) {
        *known = entry;
        return;
    }

    append(engine, dict, key);
    append(engine, dict, entry);
}

const list *items_of(template_engine *engine, value subject) {
    if (is_sequence(subject)) {
        spend(engine, subject.list->count);
        return subject.list;
    }

    value all = new_list(engine, VALUE_LIST);
    switch (subject.kind) {
    case VALUE_UNDEFINED: break;
    case VALUE_GENERATOR:
        *all.list = *subject.list;
        *subject.list = (list){0};
        break;
    case VALUE_STRING:
        for (size_t i = 0; i < subject.text.length; i++)
            append(engine, all, STRING(substring(subject.text, i, i + 1)));
        break;
    case VALUE_DICT:
        for (size_t i = 0; i < subject.list->count; i += 2)
            append(engine, all, subject.list->items[i]);
        break;
    default: fail(engine, "cannot go over the items of %s", kind_name(subject));
    }
    return all.list;
}

value dict_items(template_engine *engine, value dict) {
    if (dict.kind != VALUE_DICT)
        fail(engine, "expected a dict, but got %s", kind_name(dict));

    value pairs = new_list(engine, VALUE_LIST);
    for (size_t i = 0; i < dict.list->count; i += 2)
        append(engine, pairs, pair_of(engine, dict.list->items[i], dict.list->items[i + 1]));
    return pairs;
}

size_t length_of(template_engine *engine, value subject) {
    switch (subject.kind) {
    case VALUE_UNDEFINED: return 0;
    case VALUE_STRING: return subject.text.length;
    case VALUE_LIST:
    case VALUE_TUPLE: return subject.list->count;
    case VALUE_DICT: return subject.list->count / 2;
    case VALUE_LOOP: return subject.loop->items->count;
    default: fail(engine, "%s has no length", kind_name(subject));
    }
}

static bool is_out_of_order(template_engine *engine, value first_pair, value second_pair,
                            bool reverse) {
    int order = compare_values(engine, first_pair.list->items[0], second_pair.list->items[0]);
    return reverse ? order < 0 : order > 0;
}

/* Merges the first `middle` of the pairs with the rest. Both runs are sorted. */
static void merge_runs(template_engine *engine, const value *from, size_t middle, size_t count,
                       value *to, bool reverse) {
    size_t left = 0;
    size_t right = middle;
    for (size_t at = 0; at < count; at++) {
        if (left == middle ||
            (right < count && is_out_of_order(engine, from[left], from[right], reverse)))
            to[at] = from[right++];
        else
            to[at] = from[left++];
    }
}

/* A comparison may jump out, so qsort can't be used. */
value sort_pairs(template_engine *engine, value pairs, bool reverse) {
    size_t count = pairs.list->count;
    value *from = pairs.list->items;
    value *to = allocate(engine, count, sizeof *to);
    for (size_t run = 1; run < count; run *= 2) {
        for (size_t start = 0; start < count; start += 2 * run) {
            size_t rest = count - start;
            merge_runs(engine, from + start, MIN(run, rest), MIN(2 * run, rest), to + start,
                       reverse);
        }

        value *sorted = to;
        to = from;
        from = sorted;
    }

    value seconds = new_list(engine, VALUE_LIST);
    for (size_t i = 0; i < count; i++)
        append(engine, seconds, from[i].list->items[1]);
    return seconds;
}

/* A slice stays between `low` and `high`. A negative bound counts from the end. */
static int64_t slice_bound(template_engine *engine, value bound, int64_t low, int64_t high,
                           int64_t if_none) {
    if (bound.kind == VALUE_NONE)
        return if_none;

    int64_t at = integer_of(engine, bound);
    if (at < 0)
        return MAX(at + (high - low), low);
    return MIN(at, high);
}

static value slice_by_steps(template_engine *engine, value object, int64_t first, int64_t end,
                            int64_t step) {
    text_buffer characters = {0};
    value items = new_list(engine, object.kind);
    for (int64_t at = first; step < 0 ? at > end : at < end; at += step) {
        if (object.kind == VALUE_STRING)
            put_char(engine, &characters, object.text.chars[at]);
        else
            append(engine, items, object.list->items[at]);
    }
    return object.kind == VALUE_STRING ? STRING(string_in(&characters)) : items;
}

value get_slice(template_engine *engine, value object, value start, value stop, value step) {
    require_defined(engine, object);
    if (object.kind != VALUE_STRING && !is_sequence(object))
        fail(engine, "cannot slice %s", kind_name(object));

    int64_t count = (int64_t)length_of(engine, object);
    int64_t stride = 1;
    if (step.kind != VALUE_NONE)
        stride = MAX(MIN(integer_of(engine, step), count + 1), -count - 1);
    if (stride == 0)
        fail(engine, "a slice's step is zero");

    if (stride < 0)
        return slice_by_steps(engine, object, slice_bound(engine, start, -1, count - 1, count - 1),
                              slice_bound(engine, stop, -1, count - 1, -1), stride);

    int64_t first = slice_bound(engine, start, 0, count, 0);
    int64_t end = MAX(first, slice_bound(engine, stop, 0, count, count));
    if (stride > 1)
        return slice_by_steps(engine, object, first, end, stride);
    if (object.kind == VALUE_STRING)
        return STRING(substring(object.text, (size_t)first, (size_t)end));
    return share_items(engine, object.kind, object.list, (size_t)first, (size_t)end);
}
