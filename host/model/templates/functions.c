/* The global functions, and the methods of lists, dicts and loops. */
#include <time.h>

#include "engine.h"

static value make_range(engine *e, value self, const arguments *given, int variant) {
    (void)self, (void)variant;
    bool has_start = count_positional(given) > 1;
    int64_t at = has_start ? integer_of(e, given->values[0]) : 0,
            end = integer_of(e, argument(given, has_start, NULL, UNDEFINED)),
            step = integer_of(e, argument(given, 2, NULL, INT(1)));
    if (!step)
        fail(e, "a range's step is zero");
    value numbers = new_list(e, VALUE_LIST);
    for (bool overflows = false; !overflows && (step > 0 ? at < end : at > end);) {
        if (numbers.list->count == LONGEST_RANGE)
            fail(e, "a range has more than %d numbers", LONGEST_RANGE);
        append(e, numbers, INT(at));
        overflows = __builtin_add_overflow(at, step, &at);
    }
    return numbers;
}

static value make_dict(engine *e, value self, const arguments *given, int kind) {
    (void)self;
    value dict = new_list(e, (value_kind)kind), source = argument(given, 0, NULL, UNDEFINED);
    const list *pairs = items_of(e, source.kind == VALUE_DICT ? dict_items(e, source) : source);
    for (size_t i = 0; i < pairs->count; i++) {
        const list *pair = items_of(e, pairs->items[i]);
        if (pair->count != 2)
            fail(e, "a dict is made from pairs");
        set_entry(e, dict, pair->items[0], pair->items[1]);
    }
    for (size_t i = count_positional(given); i < given->count; i++)
        set_entry(e, dict, key_from_name(e, given->names[i]), given->values[i]);
    return dict;
}

static value raise_exception(engine *e, value self, const arguments *given, int variant) {
    (void)self, (void)variant;
    fail(e, "%s", to_utf8(e, to_string(e, argument(given, 0, "message", UNDEFINED))));
}

static value format_now(engine *e, value self, const arguments *given, int variant) {
    (void)self, (void)variant;
    string format = string_of(e, argument(given, 0, "format", UNDEFINED));
    time_t now = time(NULL);
    struct tm parts;
    char bytes[512];
    spend(e, 100);
    size_t length =
        localtime_r(&now, &parts) ? strftime(bytes, sizeof bytes, to_utf8(e, format), &parts) : 0;
    character origin = 0;
    for (size_t i = 0; i < format.length; i++)
        origin |= format.chars[i] & FROM_MESSAGE;
    return value_from_utf8(e, bytes, length, origin);
}

const builtin global_functions[] = {
    {"dict", make_dict, VALUE_DICT},         {"namespace", make_dict, VALUE_NAMESPACE},
    {"raise_exception", raise_exception, 0}, {"range", make_range, 0},
    {"strftime_now", format_now, 0},         {0}};

static value refuse_change(engine *e, value self, const arguments *given, int variant) {
    (void)given, (void)variant;
    fail(e, "a template may not change %s; use a namespace", kind_name(self));
}

static value copy(engine *e, value self, const arguments *given, int variant) {
    (void)e, (void)given, (void)variant;
    return self; /* Nothing can change either of them. */
}

static value search_list(engine *e, value self, const arguments *given, int stops) {
    size_t count = 0;
    for (size_t i = 0; i < self.list->count; i++) {
        count += are_equal(e, self.list->items[i], argument(given, 0, NULL, UNDEFINED));
        if (count && stops)
            return INT(i);
    }
    if (stops)
        fail(e, "the list doesn't hold that item");
    return INT(count);
}

const builtin list_methods[] = {{"append", refuse_change, 0},  {"copy", copy, 0},
                                {"count", search_list, false}, {"extend", refuse_change, 0},
                                {"index", search_list, true},  {"insert", refuse_change, 0},
                                {"pop", refuse_change, 0},     {0}};

static value get_entry(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    const value *entry = find_entry(e, self, argument(given, 0, NULL, UNDEFINED));
    return entry ? *entry : argument(given, 1, NULL, NONE);
}

enum { KEYS, VALUES, PAIRS };

static value view_dict(engine *e, value self, const arguments *given, int part) {
    (void)given;
    value all = dict_items(e, self);
    for (size_t i = 0; part != PAIRS && i < all.list->count; i++)
        all.list->items[i] = all.list->items[i].list->items[part];
    return all;
}

const builtin dict_methods[] = {
    {"copy", copy, 0},         {"get", get_entry, 0},         {"items", view_dict, PAIRS},
    {"keys", view_dict, KEYS}, {"values", view_dict, VALUES}, {0}};

static value cycle(engine *e, value self, const arguments *given, int variant) {
    (void)variant;
    if (!given->count)
        fail(e, "there is nothing to cycle through");
    return given->values[self.loop->index % given->count];
}

const builtin loop_methods[] = {{"cycle", cycle, 0}, {0}};
