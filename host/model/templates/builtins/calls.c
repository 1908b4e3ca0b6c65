/* Finding builtins by name, and passing them their arguments. */
#include "builtins.h"

value argument(const call_arguments *call, size_t position, const char *name, value fallback) {
    if (position < call->unnamed.count)
        return call->unnamed.items[position];
    if (!name || !is_true(call->named))
        return fallback;

    const list *entries = call->named.list;
    for (size_t i = 0; i < entries->count; i += 2)
        if (equals_text(entries->items[i].text, name))
            return entries->items[i + 1];
    return fallback;
}

value first_argument(const call_arguments *call) {
    return argument(call, 0, NULL, UNDEFINED);
}

const builtin *find_builtin(const builtin *table, const char *name) {
    for (const builtin *row = table; row->name; row++)
        if (strcmp(row->name, name) == 0)
            return row;
    return NULL;
}

value call_builtin(template_engine *engine, const builtin *callee, value self,
                   const call_arguments *given) {
    call_arguments call = {0};
    if (given)
        call = *given;

    call.self = self;
    call.variant = callee->variant;
    return callee->function(engine, &call);
}

value apply_filter(template_engine *engine, const char *name, value self,
                   const call_arguments *given) {
    static const builtin *const tables[] = {text_filters, list_filters, number_filters};
    const builtin *filter = NULL;
    for (size_t i = 0; !filter && i < COUNT_OF(tables); i++)
        filter = find_builtin(tables[i], name);
    if (!filter)
        fail(engine, "the filter '%s' isn't supported", name);

    descend(engine);
    value result = call_builtin(engine, filter, self, given);
    ascend(engine);
    return result;
}

bool apply_test(template_engine *engine, const char *name, value self,
                const call_arguments *given) {
    const builtin *test = find_builtin(value_tests, name);
    if (!test)
        fail(engine, "there is no test '%s'", name);
    return is_true(call_builtin(engine, test, self, given));
}

value call_on_text(template_engine *engine, const char *method, value self,
                   const call_arguments *given) {
    return call_builtin(engine, find_builtin(string_methods, method),
                        STRING(to_string(engine, self)), given);
}
