/* Filters that go over items. */
#include "builtins.h"

/* A path is none, an index, or names and indices with dots between. */
static value follow_path(template_engine *engine, value item, value path) {
    if (path.kind == VALUE_NONE)
        return item;
    if (path.kind != VALUE_STRING)
        return get_item(engine, item, path);

    value dot = text_value(engine, ".");
    call_arguments at_dots = {.unnamed = {.items = &dot, .count = 1}};
    const list *keys = call_on_text(engine, "split", path, &at_dots).list;
    for (size_t i = 0; i < keys->count; i++) {
        value key = keys->items[i];
        if (is_true(call_on_text(engine, "isdigit", key, NULL)))
            key = apply_filter(engine, "int", key, NULL);
        item = get_item(engine, item, key);
    }
    return item;
}

/* What items are ordered or told apart by. */
typedef struct {
    value path;
    bool is_case_sensitive;
} ordering;

/* Most filters take case_sensitive at some position, and a path after it. */
static ordering read_ordering(const call_arguments *call, size_t position) {
    return (ordering){argument(call, position + 1, "attribute", NONE),
                      is_true(argument(call, position, "case_sensitive", NONE))};
}

static value key_of(template_engine *engine, value item, ordering by) {
    value key = follow_path(engine, item, by.path);
    if (key.kind == VALUE_STRING && !by.is_case_sensitive)
        return call_on_text(engine, "lower", key, NULL);
    return key;
}

static value sort_by(template_engine *engine, value all, ordering by, bool reverse) {
    const list *items = items_of(engine, all);
    value pairs = new_list(engine, VALUE_LIST);
    for (size_t i = 0; i < items->count; i++)
        append(engine, pairs,
               pair_of(engine, key_of(engine, items->items[i], by), items->items[i]));
    return sort_pairs(engine, pairs, reverse);
}

static value sort(template_engine *engine, const call_arguments *call) {
    bool reverse = is_true(argument(call, 0, "reverse", NONE));
    return sort_by(engine, call->self, read_ordering(call, 1), reverse);
}

static value sort_dict(template_engine *engine, const call_arguments *call) {
    value half = argument(call, 1, "by", NONE);
    bool by_value = half.kind == VALUE_STRING && equals_text(half.text, "value");
    ordering by = {INT(by_value ? 1 : 0), is_true(argument(call, 0, "case_sensitive", NONE))};
    return sort_by(engine, dict_items(engine, call->self), by,
                   is_true(argument(call, 2, "reverse", NONE)));
}

static value group(template_engine *engine, const call_arguments *call) {
    ordering by = {argument(call, 0, "attribute", NONE),
                   is_true(argument(call, 2, "case_sensitive", NONE))};
    const list *sorted = sort_by(engine, call->self, by, false).list;

    value groups = new_list(engine, VALUE_LIST);
    for (size_t start = 0; start < sorted->count;) {
        value first = sorted->items[start];
        value key = key_of(engine, first, by);
        size_t end = start + 1;
        while (end < sorted->count &&
               are_equal(engine, key, key_of(engine, sorted->items[end], by)))
            end++;

        value members = share_items(engine, VALUE_LIST, sorted, start, end);
        append(engine, groups, pair_of(engine, follow_path(engine, first, by.path), members));
        start = end;
    }
    return groups;
}

/* Its variant is the comparison by which an item beats the best so far. */
static value find_extreme(template_engine *engine, const call_arguments *call) {
    const list *items = items_of(engine, call->self);
    if (!items->count)
        return UNDEFINED;

    ordering by = read_ordering(call, 0);
    value best = items->items[0];
    for (size_t i = 1; i < items->count; i++)
        if (compare(engine, (operator_kind)call->variant, key_of(engine, items->items[i], by),
                    key_of(engine, best, by)))
            best = items->items[i];
    return best;
}

static value unique(template_engine *engine, const call_arguments *call) {
    const list *items = items_of(engine, call->self);
    value seen = new_list(engine, VALUE_DICT);
    value kept = new_list(engine, VALUE_GENERATOR);
    for (size_t i = 0; i < items->count; i++) {
        value key = key_of(engine, items->items[i], read_ordering(call, 0));
        if (find_entry(engine, seen, key))
            continue;

        set_entry(engine, seen, key, NONE);
        append(engine, kept, items->items[i]);
    }
    return kept;
}

/* The filters that select and map take anything false, such as none, as having no items. */
static const list *items_if_true(template_engine *engine, value all) {
    return items_of(engine, is_true(all) ? all : UNDEFINED);
}

/* The arguments to pass on to a test or filter. */
static call_arguments without_first(const call_arguments *call, size_t skipped) {
    call_arguments rest = {.named = call->named};
    if (skipped < call->unnamed.count)
        rest.unnamed =
            (list){.items = call->unnamed.items + skipped, .count = call->unnamed.count - skipped};
    return rest;
}

enum { KEEPS = 1, BY_PATH = 2 };

static value choose(template_engine *engine, const call_arguments *call) {
    bool keeps = call->variant & KEEPS;
    bool by_path = call->variant & BY_PATH;
    value path = by_path ? first_argument(call) : NONE;
    size_t test_position = by_path ? 1 : 0;
    value test = argument(call, test_position, NULL, NONE);
    const char *test_name = NULL;
    if (test.kind != VALUE_NONE)
        test_name = to_utf8(engine, string_of(engine, test));
    call_arguments passed = without_first(call, test_position + 1);

    const list *items = items_if_true(engine, call->self);
    value chosen = new_list(engine, VALUE_GENERATOR);
    for (size_t i = 0; i < items->count; i++) {
        value subject = follow_path(engine, items->items[i], path);
        bool passes = is_true(subject);
        if (test_name)
            passes = apply_test(engine, test_name, subject, &passed);
        if (passes == keeps)
            append(engine, chosen, items->items[i]);
    }
    return chosen;
}

static value map_item(template_engine *engine, const call_arguments *call, value item) {
    if (call->unnamed.count) {
        call_arguments passed = without_first(call, 1);
        return apply_filter(engine, to_utf8(engine, string_of(engine, first_argument(call))), item,
                            &passed);
    }

    value result = follow_path(engine, item, argument(call, ONLY_BY_NAME, "attribute", UNDEFINED));
    value fallback = argument(call, ONLY_BY_NAME, "default", NONE);
    return result.kind == VALUE_UNDEFINED && fallback.kind != VALUE_NONE ? fallback : result;
}

static value map(template_engine *engine, const call_arguments *call) {
    const list *items = items_if_true(engine, call->self);
    value results = new_list(engine, VALUE_GENERATOR);
    for (size_t i = 0; i < items->count; i++)
        append(engine, results, map_item(engine, call, items->items[i]));
    return results;
}

static value join(template_engine *engine, const call_arguments *call) {
    value separator = argument(call, 0, "d", UNDEFINED);
    value path = argument(call, 1, "attribute", NONE);

    const list *items = items_of(engine, call->self);
    text_buffer out = {0};
    for (size_t i = 0; i < items->count; i++) {
        if (i)
            put_value(engine, &out, separator);
        put_value(engine, &out, follow_path(engine, items->items[i], path));
    }
    return STRING(string_in(&out));
}

static value sum(template_engine *engine, const call_arguments *call) {
    value path = argument(call, 0, "attribute", NONE);
    value total = argument(call, 1, "start", INT(0));

    const list *items = items_of(engine, call->self);
    for (size_t i = 0; i < items->count; i++)
        total = calculate(engine, OPERATOR_ADD, total, follow_path(engine, items->items[i], path));
    return total;
}

static value batch(template_engine *engine, const call_arguments *call) {
    int64_t size = integer_of(engine, argument(call, 0, "linecount", UNDEFINED));
    value filling = argument(call, 1, "fill_with", NONE);

    const list *items = items_of(engine, call->self);
    value rows = new_list(engine, VALUE_GENERATOR);
    for (size_t start = 0; size > 0 && start < items->count; start += (size_t)size) {
        value row =
            share_items(engine, VALUE_LIST, items, start, MIN(start + (size_t)size, items->count));
        while (filling.kind != VALUE_NONE && row.list->count < (size_t)size)
            append(engine, row, filling);
        append(engine, rows, row);
    }
    return rows;
}

static value as_list(template_engine *engine, const call_arguments *call) {
    if (is_sequence(call->self))
        return share_items(engine, VALUE_LIST, call->self.list, 0, call->self.list->count);

    const list *items = items_of(engine, call->self);
    return share_items(engine, VALUE_LIST, items, 0, items->count);
}

static value as_list_or_string(template_engine *engine, const call_arguments *call) {
    if (call->self.kind == VALUE_STRING)
        return call->self;
    return as_list(engine, call);
}

/* Its variant is the index. */
static value take_item(template_engine *engine, const call_arguments *call) {
    return get_item(engine, as_list_or_string(engine, call), INT(call->variant));
}

static value reverse_items(template_engine *engine, const call_arguments *call) {
    return get_slice(engine, as_list_or_string(engine, call), NONE, NONE, INT(-1));
}

static value list_pairs(template_engine *engine, const call_arguments *call) {
    if (call->self.kind == VALUE_UNDEFINED)
        return new_list(engine, VALUE_GENERATOR);

    value pairs = dict_items(engine, call->self);
    pairs.kind = VALUE_GENERATOR;
    return pairs;
}

const builtin list_filters[] = {{"batch", batch, 0},
                                {"dictsort", sort_dict, 0},
                                {"first", take_item, 0},
                                {"groupby", group, 0},
                                {"items", list_pairs, 0},
                                {"join", join, 0},
                                {"last", take_item, -1},
                                {"list", as_list, 0},
                                {"map", map, 0},
                                {"max", find_extreme, OPERATOR_GREATER},
                                {"min", find_extreme, OPERATOR_LESS},
                                {"reject", choose, 0},
                                {"rejectattr", choose, BY_PATH},
                                {"reverse", reverse_items, 0},
                                {"select", choose, KEEPS},
                                {"selectattr", choose, KEEPS | BY_PATH},
                                {"sort", sort, 0},
                                {"sum", sum, 0},
                                {"unique", unique, 0},
                                {0}};
