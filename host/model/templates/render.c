/* Runs a template's statements. */
#include "syntax.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static flow run_nodes(engine *e, scope *in, const node *first, text_buffer *out);

static void assign(engine *e, scope *in, const node *target, value v) {
    if (target->kind == NODE_NAME) {
        bind_name(e, in, target->name, v);
    } else if (target->kind == NODE_ATTRIBUTE) {
        value holder = evaluate(e, in, target->parts[0]);
        if (holder.kind != VALUE_NAMESPACE)
            fail(e, "only a namespace's attributes can be set, not those of %s", kind_name(holder));
        set_entry(e, holder, text_value(e, target->name), v);
    } else {
        const list *items = items_of(e, v);
        const node *part = target->parts[0];
        size_t count = 0;
        for (; part && count < items->count; part = part->next)
            assign(e, in, part, items->items[count++]);
        if (part || count < items->count)
            fail(e, "%zu values don't match the names that should take them", items->count);
    }
}

static const list *wanted_items(engine *e, scope *in, const node *statement, value all) {
    const list *items = items_of(e, all);
    if (!statement->parts[2])
        return items;
    value kept = new_list(e, VALUE_LIST);
    scope *trial = new_scope(e, in);
    for (size_t i = 0; i < items->count; i++) {
        assign(e, trial, statement->parts[0], items->items[i]);
        if (is_true(evaluate(e, trial, statement->parts[2])))
            append(e, kept, items->items[i]);
    }
    return kept.list;
}

static flow run_loop(engine *e, loop_state start, value all, text_buffer *out) {
    const node *statement = start.statement;
    loop_state *loop = NEW(e, loop_state);
    *loop = start;
    loop->items = wanted_items(e, start.outer, statement, all);
    /* As in Jinja, `else` runs unless some pass reached the end of the body. */
    bool has_finished = false;
    flow outcome = FLOW_ON;
    for (size_t i = 0; outcome != FLOW_BREAK && i < loop->items->count; i++) {
        scope *pass = new_scope(e, start.outer);
        loop->index = i;
        bind_name(e, pass, "loop", (value){.kind = VALUE_LOOP, .loop = loop});
        assign(e, pass, statement->parts[0], loop->items->items[i]);
        outcome = run_nodes(e, pass, statement->parts[3], out);
        has_finished |= outcome == FLOW_ON;
    }
    return has_finished ? FLOW_ON
                        : run_nodes(e, new_scope(e, start.outer), statement->parts[4], out);
}

value call_loop(engine *e, const loop_state *loop, value items) {
    if (!loop->statement->is_recursive)
        fail(e, "only a recursive loop can be called");
    text_buffer out = {0};
    run_loop(e, (loop_state){loop->statement, loop->outer, .level = loop->level + 1}, items, &out);
    return STRING(string_in(&out));
}

static bool is_parameter(const node *macro, const char *name) {
    const node *parameter = macro->parts[0];
    while (parameter && strcmp(parameter->name, name) != 0)
        parameter = parameter->next;
    return parameter != NULL;
}

static void bind_extras(engine *e, scope *inner, const node *macro, const arguments *given,
                        size_t parameters) {
    value plain = new_list(e, VALUE_TUPLE), named = new_list(e, VALUE_DICT);
    spend(e, given->count * parameters);
    for (size_t i = 0; i < given->count; i++) {
        const char *name = given->names[i];
        if (name ? is_parameter(macro, name) : i < parameters)
            continue;
        if (name && strcmp(name, "caller") == 0)
            bind_name(e, inner, name, given->values[i]);
        else if (!macro->takes_extras)
            fail(e, "the macro '%s' got an argument that it doesn't take", macro->name);
        else if (name)
            set_entry(e, named, key_from_name(e, name), given->values[i]);
        else
            append(e, plain, given->values[i]);
    }
    if (macro->takes_extras) {
        bind_name(e, inner, "varargs", plain);
        bind_name(e, inner, "kwargs", named);
    }
}

value call_macro(engine *e, value macro, const arguments *given) {
    static const char not_given[] = "";
    const node *definition = macro.macro.definition;
    scope *inner = new_scope(e, macro.macro.outer);
    size_t position = 0;
    for (const node *parameter = definition->parts[0]; parameter; parameter = parameter->next) {
        value v = argument(given, position++, parameter->name, (value){.missing = not_given});
        if (v.kind == VALUE_UNDEFINED && v.missing == not_given)
            v = parameter->parts[0] ? evaluate(e, inner, parameter->parts[0])
                                    : (value){.missing = parameter->name};
        bind_name(e, inner, parameter->name, v);
    }
    bind_extras(e, inner, definition, given, position);
    text_buffer out = {0};
    run_nodes(e, inner, definition->parts[1], &out);
    return STRING(string_in(&out));
}

static flow run_block(engine *e, scope *in, const node *block, text_buffer *out) {
    text_buffer captured = {0};
    scope *inner = new_scope(e, in);
    flow outcome = run_nodes(e, inner, block->parts[2], &captured);
    if (outcome != FLOW_ON)
        return outcome;
    inner->block_text = STRING(string_in(&captured));
    value result = block->parts[1] ? evaluate(e, inner, block->parts[1]) : inner->block_text;
    if (block->parts[0])
        assign(e, in, block->parts[0], result);
    else
        put_value(e, out, result);
    return FLOW_ON;
}

static flow run_with(engine *e, scope *in, const node *with, text_buffer *out) {
    scope *inner = new_scope(e, in);
    for (const node *set = with->parts[0]; set; set = set->next)
        assign(e, inner, set->parts[0], evaluate(e, in, set->parts[1]));
    return run_nodes(e, inner, with->parts[1], out);
}

static value macro_value(const node *definition, scope *in) {
    return (value){.kind = VALUE_MACRO, .macro = {definition, in}};
}

static flow run_statement(engine *e, scope *in, const node *n, text_buffer *out) {
    node *const *parts = n->parts;
    switch (n->kind) {
    case NODE_OUTPUT: put_value(e, out, evaluate(e, in, parts[0])); return FLOW_ON;
    case NODE_IF: return run_nodes(e, in, parts[is_true(evaluate(e, in, parts[0])) ? 1 : 2], out);
    case NODE_FOR:
        return run_loop(e, (loop_state){.statement = n, .outer = in}, evaluate(e, in, parts[1]),
                        out);
    case NODE_SET: assign(e, in, parts[0], evaluate(e, in, parts[1])); return FLOW_ON;
    case NODE_BLOCK: return run_block(e, in, n, out);
    case NODE_WITH: return run_with(e, in, n, out);
    case NODE_MACRO: bind_name(e, in, n->name, macro_value(n, in)); return FLOW_ON;
    case NODE_CALL_BLOCK:
        put_value(e, out, evaluate_call(e, in, parts[0], macro_value(parts[1], in)));
        return FLOW_ON;
    default: return n->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static flow run_nodes(engine *e, scope *in, const node *first, text_buffer *out) {
    flow outcome = FLOW_ON;
    descend(e);
    for (const node *n = first; n && outcome == FLOW_ON; n = n->next)
        outcome = run_statement(e, in, n, out);
    ascend(e);
    return outcome;
}
// NOLINTEND(misc-no-recursion)

string render_template(engine *e, const node *body, value variables) {
    scope *top = new_scope(e, NULL);
    for (size_t i = 0; i < variables.list->count; i += 2)
        bind_name(e, top, to_utf8(e, variables.list->items[i].text), variables.list->items[i + 1]);
    text_buffer out = {0};
    run_nodes(e, top, body, &out);
    return string_in(&out);
}
