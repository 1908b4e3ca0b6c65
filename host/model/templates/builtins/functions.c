/* The global functions. */
#include <time.h>

#include "builtins.h"

static value make_range(template_engine *engine, const call_arguments *call) {
    int64_t next = 0;
    int64_t end = integer_of(engine, first_argument(call));
    if (call->unnamed.count > 1) {
        next = end;
        end = integer_of(engine, call->unnamed.items[1]);
    }

    int64_t step = integer_of(engine, argument(call, 2, NULL, INT(1)));
    if (!step)
        fail(engine, "a range's step is zero");

    value numbers = new_list(engine, VALUE_LIST);
    while (step > 0 ? next < end : next > end) {
        if (numbers.list->count == LONGEST_RANGE)
            fail(engine, "a range has more than %d numbers", LONGEST_RANGE);

        append(engine, numbers, INT(next));
        if (__builtin_add_overflow(next, step, &next))
            break;
    }
    return numbers;
}

static void set_entries(template_engine *engine, value dict, value source) {
    if (source.kind == VALUE_DICT)
        source = dict_items(engine, source);

    const list *pairs = items_of(engine, source);
    for (size_t i = 0; i < pairs->count; i++) {
        const list *pair = items_of(engine, pairs->items[i]);
        if (pair->count != 2)
            fail(engine, "a dict is made from pairs");
        set_entry(engine, dict, pair->items[0], pair->items[1]);
    }
}

static value make_dict(template_engine *engine, const call_arguments *call) {
    value dict = new_list(engine, (value_kind)call->variant);
    set_entries(engine, dict, first_argument(call));
    set_entries(engine, dict, call->named);
    return dict;
}

static value raise_exception(template_engine *engine, const call_arguments *call) {
    fail(engine, "%s", to_utf8(engine, to_string(engine, argument(call, 0, "message", UNDEFINED))));
}

static value format_now(template_engine *engine, const call_arguments *call) {
    string format = string_of(engine, argument(call, 0, "format", UNDEFINED));
    spend(engine, 100);

    time_t now = time(NULL);
    struct tm parts;
    char bytes[512];
    size_t length = 0;
    if (localtime_r(&now, &parts))
        length = strftime(bytes, sizeof bytes, to_utf8(engine, format), &parts);

    /* The labels are lost on the way, so one foreign character makes all the result foreign. */
    unsigned label = TEMPLATE_LABEL;
    for (size_t i = 0; i < format.length; i++)
        if (label_of(format.chars[i]) != TEMPLATE_LABEL)
            label = FOREIGN_LABEL;
    return value_from_utf8(engine, bytes, length, label);
}

const builtin global_functions[] = {
    {"dict", make_dict, VALUE_DICT},         {"namespace", make_dict, VALUE_NAMESPACE},
    {"raise_exception", raise_exception, 0}, {"range", make_range, 0},
    {"strftime_now", format_now, 0},         {0}};
