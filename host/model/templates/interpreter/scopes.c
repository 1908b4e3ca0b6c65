/* Names, and the values that they stand for. */
#include "scopes.h"

struct binding {
    const char *name;
    value bound;
    binding *next;
};

scope *new_scope(template_engine *engine, scope *outer) {
    scope *made = NEW(engine, scope);
    made->outer = outer;
    return made;
}

static binding *find_binding(template_engine *engine, const scope *names, const char *name) {
    binding *found = names->bindings;
    size_t passed = 0;
    while (found && strcmp(found->name, name) != 0) {
        found = found->next;
        passed++;
    }

    /* Four short names take about the time of a step. */
    spend(engine, 1 + passed * (1 + strlen(name) / 16) / 4);
    return found;
}

void bind_name(template_engine *engine, scope *names, const char *name, value bound) {
    binding *known = find_binding(engine, names, name);
    if (!known) {
        known = NEW(engine, binding);
        *known = (binding){.name = name, .next = names->bindings};
        names->bindings = known;
    }
    known->bound = bound;
}

value look_up(template_engine *engine, const scope *names, const char *name) {
    for (const scope *level = names; level; level = level->outer) {
        const binding *found = find_binding(engine, level, name);
        if (found)
            return found->bound;
    }

    const builtin *function = find_builtin(global_functions, name);
    if (function)
        return (value){.kind = VALUE_BUILTIN, .bound.function = function};
    return (value){.missing = name};
}
