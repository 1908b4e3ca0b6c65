/* Filters that go over items. */
#include "engine.h"

/* A path is none, an index, or names and indices with dots between. */
static value follow_path(engine *e, value item, value path) {
    if (path.kind != VALUE_STRING)
        return path.kind == VALUE_NONE ? item : get_item(e, item, path);
    value dot = text_value(e, ".");
    const list *keys =
        call_on_text(e, "split", path, &(arguments){&dot, (const char *[1]){0}, 1}).list;
    for (size_t i = 0; i < keys->count; i++) {
        value key = keys->items[i];
        bool is_index = is_true(call_on_text(e, "isdigit", key, NULL));
        item = get_item(e, item, is_index ? apply_filter(e, "int", key, &(arguments){0}) : key);
    }
    return item;
}

/* What an item is ordered by. The filter takes case_sensitive at `position`, and then a path. */
static value key_of(engine *e, value item, const arguments *given, size_t position) {
    value key = follow_path(e, item, argument(given, position + 1, "attribute", NONE));
    return key.kind == VALUE_STRING && !is_true(argument(given, position, "case_sensitive", NONE))
               ? call_on_text(e, "lower", key, NULL)
               : key;
}

static arguments after_first(const arguments *given, size_t skipped) {
    skipped = MIN(skipped, given->count);
    return skipped ? (arguments){given->values + skipped, given->names + skipped,
                                 given->count - skipped}
                   : *given;
}

value sort_pairs(engine *e, value pairs, bool reverse) {
    size_t count = pairs.list->count;
    value *from = pairs.list->items, *to = allocate(e, count, sizeof *to);
    for (size_t run = 1; run < count; run *= 2) {
        for (size_t start = 0; start < count; start += 2 * run) {
            size_t middle = MIN(start + run, count), end = MIN(middle + run, count);
            for (size_t at = start, left = start, right = middle; at < end; at++) {
                int order =
                    left == middle || right == end
                        ? 0
                        : compare_values(e, from[left].list->items[0], from[right].list->items[0]);
                to[at] =
                    from[left == middle || (reverse ? order < 0 : order > 0) ? right++ : left++];
            }
        }
        value *sorted = to;
        to = from;
        from = sorted;
    }
    value seconds = new_list(e, VALUE_LIST);
    for (size_t i = 0; i < count; i++)
        append(e, seconds, from[i].list->items[1]);
    return seconds;
}

static value sort(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    const list *items = items_of(e, self);
    value pairs = new_list(e, VALUE_LIST);
    for (size_t i = 0; i < items->count; i++)
        append(e, pairs, pair_of(e, key_of(e, items->items[i], given, 1), items->items[i]));
    return sort_pairs(e, pairs, is_true(argument(given, 0, "reverse", NONE)));
}

static value sort_dict(engine *e, value self, const arguments *given, int variant) {
    value by = argument(given, 1, "by", NONE);
    value options[] = {argument(given, 2, "reverse", NONE),
                       argument(given, 0, "case_sensitive", NONE),
                       INT(by.kind == VALUE_STRING && equals_ascii(by.text, "value"))};
    return sort(e, dict_items(e, self), &(arguments){options, (const char *[3]){0}, 3}, variant);
}

static value group(engine *e, value self, const arguments *given, int variant) {
    value path = argument(given, 0, "attribute", NONE), groups = new_list(e, VALUE_LIST);
    value options[] = {NONE, argument(given, 2, "case_sensitive", NONE), path}, members = NONE;
    arguments order = {options, (const char *[3]){0}, 3};
    const list *items = sort(e, self, &order, variant).list;
    for (size_t i = 0; i < items->count; i++) {
        const value *item = &items->items[i];
        if (!i || !are_equal(e, key_of(e, item[-1], &order, 1), key_of(e, *item, &order, 1))) {
            members = new_list(e, VALUE_LIST);
            append(e, groups, pair_of(e, follow_path(e, *item, path), members));
        }
        append(e, members, *item);
    }
    return groups;
}

static value extreme(engine *e, value self, const arguments *given, int sign) {
    const list *items = items_of(e, self);
    value best = items->count ? items->items[0] : UNDEFINED;
    for (size_t i = 1; i < items->count; i++)
        if (sign *
                compare_values(e, key_of(e, items->items[i], given, 0), key_of(e, best, given, 0)) >
            0)
            best = items->items[i];
    return best;
}

static value unique(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    const list *items = items_of(e, self);
    value seen = new_list(e, VALUE_DICT), kept = new_list(e, VALUE_GENERATOR);
    for (size_t i = 0; i < items->count; i++) {
        value key = key_of(e, items->items[i], given, 0);
        if (!find_entry(e, seen, key))
            append(e, kept, items->items[i]);
        set_entry(e, seen, key, NONE);
    }
    return kept;
}

enum { KEEPS = 1, BY_PATH = 2 };

static value choose(engine *e, value self, const arguments *given, int how) {
    const list *items = items_of(e, is_true(self) ? self : UNDEFINED);
    size_t first = how & BY_PATH ? 1 : 0;
    value path = first ? argument(given, 0, NULL, UNDEFINED) : NONE,
          test = argument(given, first, NULL, NONE), kept = new_list(e, VALUE_GENERATOR);
    const char *name = test.kind == VALUE_NONE ? NULL : to_utf8(e, string_of(e, test));
    arguments rest = after_first(given, first + 1);
    for (size_t i = 0; i < items->count; i++) {
        value subject = follow_path(e, items->items[i], path);
        if ((name ? apply_test(e, name, subject, &rest) : is_true(subject)) == (how & KEEPS))
            append(e, kept, items->items[i]);
    }
    return kept;
}

static value map(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    const list *items = items_of(e, is_true(self) ? self : UNDEFINED);
    const char *name = count_positional(given) ? to_utf8(e, string_of(e, given->values[0])) : NULL;
    value results = new_list(e, VALUE_GENERATOR),
          fallback = argument(given, SIZE_MAX, "default", NONE);
    arguments rest = after_first(given, 1);
    for (size_t i = 0; i < items->count; i++) {
        value result =
            name ? apply_filter(e, name, items->items[i], &rest)
                 : follow_path(e, items->items[i], argument(given, 0, "attribute", UNDEFINED));
        append(e, results,
               !name && result.kind == VALUE_UNDEFINED && fallback.kind != VALUE_NONE ? fallback
                                                                                      : result);
    }
    return results;
}

static value join(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    const list *items = items_of(e, self);
    text_buffer out = {0};
    for (size_t i = 0; i < items->count; i++) {
        put_value(e, &out, i ? argument(given, 0, "d", UNDEFINED) : UNDEFINED);
        put_value(e, &out, follow_path(e, items->items[i], argument(given, 1, "attribute", NONE)));
    }
    return STRING(string_in(&out));
}

static value sum(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    const list *items = items_of(e, self);
    value total = argument(given, 1, "start", INT(0));
    for (size_t i = 0; i < items->count; i++)
        total = calculate(e, "+", total,
                          follow_path(e, items->items[i], argument(given, 0, "attribute", NONE)));
    return total;
}

static value batch(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    const list *items = items_of(e, self);
    int64_t size = integer_of(e, argument(given, 0, "linecount", UNDEFINED));
    value filling = argument(given, 1, "fill_with", NONE), rows = new_list(e, VALUE_GENERATOR),
          row = NONE;
    for (size_t i = 0;
         size > 0 && (i < items->count || (filling.kind != VALUE_NONE && i % (size_t)size)); i++) {
        if (i % (size_t)size == 0) {
            row = new_list(e, VALUE_LIST);
            append(e, rows, row);
        }
        append(e, row, i < items->count ? items->items[i] : filling);
    }
    return rows;
}

enum { ALL, FIRST, LAST, REVERSED };

static value take(engine *e, value self, const arguments *given, int which) {
    (void)given;
    value all = self.kind == VALUE_STRING && which != ALL ? self : new_list(e, VALUE_LIST);
    if (all.kind == VALUE_LIST)
        *all.list = *items_of(e, self);
    if (which == FIRST || which == LAST)
        return get_item(e, all, INT(which == FIRST ? 0 : -1));
    return which == ALL ? all : get_slice(e, all, NONE, NONE, INT(-1));
}

static value length(engine *e, value self, const arguments *given, int variant) {
    (void)given, (void)variant;
    return INT(length_of(e, self));
}

static value pairs(engine *e, value self, const arguments *given, int variant) {
    (void)given, (void)variant;
    value all = self.kind == VALUE_UNDEFINED ? new_list(e, VALUE_LIST) : dict_items(e, self);
    all.kind = VALUE_GENERATOR;
    return all;
}

const builtin list_filters[] = {{"batch", batch, 0},
                                {"count", length, 0},
                                {"dictsort", sort_dict, 0},
                                {"first", take, FIRST},
                                {"groupby", group, 0},
                                {"items", pairs, 0},
                                {"join", join, 0},
                                {"last", take, LAST},
                                {"length", length, 0},
                                {"list", take, ALL},
                                {"map", map, 0},
                                {"max", extreme, 1},
                                {"min", extreme, -1},
                                {"reject", choose, 0},
                                {"rejectattr", choose, BY_PATH},
                                {"reverse", take, REVERSED},
                                {"select", choose, KEEPS},
                                {"selectattr", choose, KEEPS | BY_PATH},
                                {"sort", sort, 0},
                                {"sum", sum, 0},
                                {"unique", unique, 0},
                                {0}};
