/* The methods of lists, dicts and loops. */
#include "builtins.h"

static value refuse_change(template_engine *engine, const call_arguments *call) {
    fail(engine, "a template may not change %s; use a namespace", kind_name(call->self));
}

/* Nothing can change either of the two, so they may be one. */
static value copy(template_engine *engine, const call_arguments *call) {
    (void)engine;
    return call->self;
}

static value count_item(template_engine *engine, const call_arguments *call) {
    const list *items = call->self.list;
    size_t count = 0;
    for (size_t i = 0; i < items->count; i++)
        if (are_equal(engine, items->items[i], first_argument(call)))
            count++;
    return INT(count);
}

static value find_item(template_engine *engine, const call_arguments *call) {
    const list *items = call->self.list;
    for (size_t i = 0; i < items->count; i++)
        if (are_equal(engine, items->items[i], first_argument(call)))
            return INT(i);
    fail(engine, "the list doesn't hold that item");
}

const builtin list_methods[] = {{"append", refuse_change, 0}, {"copy", copy, 0},
                                {"count", count_item, 0},     {"extend", refuse_change, 0},
                                {"index", find_item, 0},      {"insert", refuse_change, 0},
                                {"pop", refuse_change, 0},    {0}};

static value get_entry(template_engine *engine, const call_arguments *call) {
    const value *entry = find_entry(engine, call->self, first_argument(call));
    if (entry)
        return *entry;
    return argument(call, 1, NULL, NONE);
}

static value list_pairs(template_engine *engine, const call_arguments *call) {
    return dict_items(engine, call->self);
}

/* Their places in a pair. */
enum { KEYS, VALUES };

static value list_halves(template_engine *engine, const call_arguments *call) {
    const list *entries = call->self.list;
    value halves = new_list(engine, VALUE_LIST);
    for (size_t i = (size_t)call->variant; i < entries->count; i += 2)
        append(engine, halves, entries->items[i]);
    return halves;
}

const builtin dict_methods[] = {
    {"copy", copy, 0},           {"get", get_entry, 0},           {"items", list_pairs, 0},
    {"keys", list_halves, KEYS}, {"values", list_halves, VALUES}, {0}};

static value cycle(template_engine *engine, const call_arguments *call) {
    if (!call->unnamed.count)
        fail(engine, "there is nothing to cycle through");
    return call->unnamed.items[call->self.loop->index % call->unnamed.count];
}

const builtin loop_methods[] = {{"cycle", cycle, 0}, {0}};
