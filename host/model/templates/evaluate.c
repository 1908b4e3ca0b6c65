/* Names, and the values of expressions. */
#include "syntax.h"

struct binding {
    const char *name;
    value bound;
    binding *next;
};

scope *new_scope(engine *e, scope *outer) {
    scope *made = NEW(e, scope);
    made->outer = outer;
    return made;
}

static binding *find_binding(engine *e, const scope *in, const char *name) {
    binding *found = in->bindings;
    size_t length = strlen(name), compared = 4;
    for (; found && strcmp(found->name, name) != 0; found = found->next)
        compared += 1 + length / 16;
    spend(e, compared / 4);
    return found;
}

void bind_name(engine *e, scope *in, const char *name, value v) {
    binding *known = find_binding(e, in, name);
    if (!known) {
        known = NEW(e, binding);
        *known = (binding){.name = name, .next = in->bindings};
        in->bindings = known;
    }
    known->bound = v;
}

static value look_up(engine *e, const scope *in, const char *name) {
    for (; in; in = in->outer) {
        const binding *found = find_binding(e, in, name);
        if (found)
            return found->bound;
    }
    const builtin *function = find_builtin(global_functions, name);
    return function ? (value){.kind = VALUE_BUILTIN, .bound.function = function}
                    : (value){.missing = name};
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static arguments evaluate_arguments(engine *e, scope *in, const node *first, value caller) {
    if (!first && caller.kind == VALUE_UNDEFINED)
        return (arguments){0};
    value plain = new_list(e, VALUE_LIST), named = new_list(e, VALUE_DICT);
    for (const node *given = first; given; given = given->next) {
        value v = evaluate(e, in, given->parts[0]);
        if (!given->name) {
            append(e, plain, v);
        } else if (strcmp(given->name, "*") == 0) {
            plain = calculate(e, "+", plain, apply_filter(e, "list", v, &(arguments){0}));
        } else if (strcmp(given->name, "**") == 0) {
            const list *pairs = dict_items(e, v).list;
            for (size_t i = 0; i < pairs->count; i++)
                set_entry(e, named, pairs->items[i].list->items[0], pairs->items[i].list->items[1]);
        } else {
            set_entry(e, named, text_value(e, given->name), v);
        }
    }
    if (caller.kind != VALUE_UNDEFINED)
        set_entry(e, named, text_value(e, "caller"), caller);
    const char **names = allocate(e, plain.list->count + named.list->count, sizeof *names);
    for (size_t i = 0; i < named.list->count; i += 2) {
        names[plain.list->count] = to_utf8(e, string_of(e, named.list->items[i]));
        append(e, plain, named.list->items[i + 1]);
    }
    return (arguments){plain.list->items, names, plain.list->count};
}

value evaluate_call(engine *e, scope *in, const node *call, value caller) {
    value callee = evaluate(e, in, call->parts[0]);
    arguments given = evaluate_arguments(e, in, call->parts[1], caller);
    e->line = call->line;
    require_defined(e, callee);
    if (callee.kind == VALUE_MACRO)
        return call_macro(e, callee, &given);
    if (callee.kind == VALUE_LOOP)
        return call_loop(e, callee.loop, argument(&given, 0, NULL, UNDEFINED));
    if (callee.kind != VALUE_BUILTIN)
        fail(e, "cannot call %s", kind_name(callee));
    const builtin *function = callee.bound.function;
    return function->call(e, callee.bound.self ? *callee.bound.self : NONE, &given,
                          function->variant);
}

static value evaluate_collection(engine *e, scope *in, const node *n) {
    value all = new_list(e, n->kind == NODE_LIST    ? VALUE_LIST
                            : n->kind == NODE_TUPLE ? VALUE_TUPLE
                                                    : VALUE_DICT);
    for (const node *item = n->parts[0]; item; item = item->next) {
        value v = evaluate(e, in, item);
        if (n->kind == NODE_DICT)
            item = item->next, set_entry(e, all, v, evaluate(e, in, item));
        else
            append(e, all, v);
    }
    return all;
}

static bool holds(engine *e, scope *in, value left, const node *first) {
    for (const node *link = first; link; link = link->next) {
        value right = evaluate(e, in, link->parts[0]);
        if (!compare(e, link->name, left, right))
            return false;
        left = right;
    }
    return true;
}

static value evaluate_applied(engine *e, scope *in, const node *n, value subject) {
    arguments given = evaluate_arguments(e, in, n->parts[1], UNDEFINED);
    e->line = n->line;
    return n->kind == NODE_FILTER ? apply_filter(e, n->name, subject, &given)
                                  : BOOL(apply_test(e, n->name, subject, &given));
}

static value evaluate_slice(engine *e, scope *in, const node *n, value object) {
    value bounds[3];
    for (int i = 0; i < 3; i++)
        bounds[i] = n->parts[1 + i] ? evaluate(e, in, n->parts[1 + i]) : NONE;
    return get_slice(e, object, bounds[0], bounds[1], bounds[2]);
}

/* For the kinds that start from the value of their first part. */
static value evaluate_from(engine *e, scope *in, const node *n, value first) {
    switch (n->kind) {
    case NODE_ATTRIBUTE: return get_attribute(e, first, n->name);
    case NODE_ITEM: return get_item(e, first, evaluate(e, in, n->parts[1]));
    case NODE_SLICE: return evaluate_slice(e, in, n, first);
    case NODE_FILTER:
    case NODE_TEST: return evaluate_applied(e, in, n, first);
    case NODE_NOT: return BOOL(!is_true(first));
    case NODE_SIGN:
        (void)real_of(e, first);
        return calculate(e, "*", first, INT(*n->name == '-' ? -1 : 1));
    case NODE_AND:
    case NODE_OR:
        return is_true(first) == (n->kind == NODE_OR) ? first : evaluate(e, in, n->parts[1]);
    case NODE_BINARY: return calculate(e, n->name, first, evaluate(e, in, n->parts[1]));
    case NODE_COMPARE: return BOOL(holds(e, in, first, n->parts[1]));
    default: {
        const node *chosen = n->parts[is_true(first) ? 1 : 2];
        return chosen ? evaluate(e, in, chosen) : UNDEFINED;
    }
    }
}

value evaluate(engine *e, scope *in, const node *expression) {
    value result;
    e->line = expression->line;
    descend(e);
    switch (expression->kind) {
    case NODE_CONSTANT: result = expression->constant; break;
    case NODE_NAME: result = look_up(e, in, expression->name); break;
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT: result = evaluate_collection(e, in, expression); break;
    case NODE_CALL: result = evaluate_call(e, in, expression, UNDEFINED); break;
    default:
        result = expression->parts[0] ? evaluate(e, in, expression->parts[0]) : in->block_text;
        e->line = expression->line;
        result = evaluate_from(e, in, expression, result);
    }
    ascend(e);
    return result;
}
// NOLINTEND(misc-no-recursion)
