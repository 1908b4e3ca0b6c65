/* The values of expressions. */
#include "scopes.h"

static void add_named(template_engine *engine, call_arguments *given, value name, value passed) {
    if (given->named.kind == VALUE_UNDEFINED)
        given->named = new_list(engine, VALUE_DICT);
    set_entry(engine, given->named, STRING(string_of(engine, name)), passed);
}

static void add_argument(template_engine *engine, call_arguments *given, const char *name,
                         value passed) {
    value unnamed = {.kind = VALUE_LIST, .list = &given->unnamed};
    if (!name) {
        append(engine, unnamed, passed);
    } else if (strcmp(name, "*") == 0) {
        const list *items = items_of(engine, passed);
        for (size_t i = 0; i < items->count; i++)
            append(engine, unnamed, items->items[i]);
    } else if (strcmp(name, "**") == 0) {
        const list *pairs = dict_items(engine, passed).list;
        for (size_t i = 0; i < pairs->count; i++)
            add_named(engine, given, pairs->items[i].list->items[0],
                      pairs->items[i].list->items[1]);
    } else {
        add_named(engine, given, text_value(engine, name), passed);
    }
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
/* Leaves the engine at the line of the call itself, for the errors that the callee may give. */
static call_arguments evaluate_arguments(template_engine *engine, scope *names, const node *call) {
    call_arguments given = {0};
    for (const node *item = call->items; item; item = item->next)
        add_argument(engine, &given, item->name, evaluate(engine, names, item->subject));

    engine->line = call->line;
    return given;
}

value evaluate_call(template_engine *engine, scope *names, const node *call, value caller) {
    value callee = evaluate(engine, names, call->subject);
    call_arguments given = evaluate_arguments(engine, names, call);
    if (caller.kind != VALUE_UNDEFINED)
        add_argument(engine, &given, "caller", caller);

    require_defined(engine, callee);
    if (callee.kind == VALUE_MACRO)
        return call_macro(engine, callee, &given);
    if (callee.kind == VALUE_LOOP)
        return call_loop(engine, callee.loop, first_argument(&given));
    if (callee.kind != VALUE_BUILTIN)
        fail(engine, "cannot call %s", kind_name(callee));

    value self = callee.bound.self ? *callee.bound.self : NONE;
    return call_builtin(engine, callee.bound.function, self, &given);
}

static value evaluate_sequence(template_engine *engine, scope *names, const node *sequence,
                               value_kind kind) {
    value all = new_list(engine, kind);
    for (const node *item = sequence->items; item; item = item->next)
        append(engine, all, evaluate(engine, names, item));
    return all;
}

static value evaluate_dict(template_engine *engine, scope *names, const node *dict) {
    value all = new_list(engine, VALUE_DICT);
    for (const node *item = dict->items; item; item = item->next->next) {
        value key = evaluate(engine, names, item);
        set_entry(engine, all, key, evaluate(engine, names, item->next));
    }
    return all;
}

static value evaluate_choice(template_engine *engine, scope *names, const node *choice) {
    if (is_true(evaluate(engine, names, choice->condition)))
        return evaluate(engine, names, choice->subject);
    if (choice->otherwise)
        return evaluate(engine, names, choice->otherwise);
    return UNDEFINED;
}

static value evaluate_comparisons(template_engine *engine, scope *names, const node *chain,
                                  value left) {
    for (const node *link = chain->items; link; link = link->next) {
        value right = evaluate(engine, names, link->subject);
        if (!compare(engine, link->operation, left, right))
            return BOOL(false);
        left = right;
    }
    return BOOL(true);
}

static value evaluate_filter_or_test(template_engine *engine, scope *names, const node *applied,
                                     value subject) {
    call_arguments given = evaluate_arguments(engine, names, applied);
    if (applied->kind == NODE_FILTER)
        return apply_filter(engine, applied->name, subject, &given);
    return BOOL(apply_test(engine, applied->name, subject, &given));
}

static value evaluate_slice(template_engine *engine, scope *names, const node *slice,
                            value object) {
    value bounds[] = {NONE, NONE, NONE};
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        if (slice->bounds[i])
            bounds[i] = evaluate(engine, names, slice->bounds[i]);
    return get_slice(engine, object, bounds[0], bounds[1], bounds[2]);
}

static value evaluate_sign(template_engine *engine, const node *sign, value number) {
    (void)real_of(engine, number);
    return calculate(engine, OPERATOR_MULTIPLY, number,
                     INT(sign->operation == OPERATOR_ADD ? 1 : -1));
}

/* As in Python, `and` and `or` give whichever operand settles the result. */
static value evaluate_logic(template_engine *engine, scope *names, const node *logic, value left) {
    bool is_settled = is_true(left) == (logic->kind == NODE_OR);
    if (is_settled)
        return left;
    return evaluate(engine, names, logic->operand);
}

/* For the kinds that start from the value of their subject. */
static value evaluate_on_subject(template_engine *engine, scope *names, const node *expression) {
    value subject = names->block_text;
    if (expression->subject)
        subject = evaluate(engine, names, expression->subject);
    engine->line = expression->line;

    switch (expression->kind) {
    case NODE_ATTRIBUTE: return get_attribute(engine, subject, expression->name);
    case NODE_ITEM: return get_item(engine, subject, evaluate(engine, names, expression->operand));
    case NODE_SLICE: return evaluate_slice(engine, names, expression, subject);
    case NODE_FILTER:
    case NODE_TEST: return evaluate_filter_or_test(engine, names, expression, subject);
    case NODE_NOT: return BOOL(!is_true(subject));
    case NODE_SIGN: return evaluate_sign(engine, expression, subject);
    case NODE_AND:
    case NODE_OR: return evaluate_logic(engine, names, expression, subject);
    case NODE_COMPARE: return evaluate_comparisons(engine, names, expression, subject);
    default:
        return calculate(engine, expression->operation, subject,
                         evaluate(engine, names, expression->operand));
    }
}

value evaluate(template_engine *engine, scope *names, const node *expression) {
    value result;
    engine->line = expression->line;
    descend(engine);

    switch (expression->kind) {
    case NODE_CONSTANT: result = expression->constant; break;
    case NODE_NAME: result = look_up(engine, names, expression->name); break;
    case NODE_LIST: result = evaluate_sequence(engine, names, expression, VALUE_LIST); break;
    case NODE_TUPLE: result = evaluate_sequence(engine, names, expression, VALUE_TUPLE); break;
    case NODE_DICT: result = evaluate_dict(engine, names, expression); break;
    case NODE_CALL: result = evaluate_call(engine, names, expression, UNDEFINED); break;
    case NODE_CHOICE: result = evaluate_choice(engine, names, expression); break;
    default: result = evaluate_on_subject(engine, names, expression);
    }

    ascend(engine);
    return result;
}
// NOLINTEND(misc-no-recursion)
