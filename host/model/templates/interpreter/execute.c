/* Runs a template's statements. */
#include "scopes.h"

/* How a statement ended. */
typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static flow run_statements(template_engine *engine, scope *names, const node *first,
                           text_buffer *out);

static void assign(template_engine *engine, scope *names, const node *target, value assigned) {
    if (target->kind == NODE_NAME) {
        bind_name(engine, names, target->name, assigned);
        return;
    }

    if (target->kind == NODE_ATTRIBUTE) {
        value holder = evaluate(engine, names, target->subject);
        if (holder.kind != VALUE_NAMESPACE)
            fail(engine, "only a namespace's attributes can be set, not those of %s",
                 kind_name(holder));
        set_entry(engine, holder, text_value(engine, target->name), assigned);
        return;
    }

    const list *items = items_of(engine, assigned);
    const node *part = target->items;
    size_t count = 0;
    for (; part && count < items->count; part = part->next)
        assign(engine, names, part, items->items[count++]);
    if (part || count < items->count)
        fail(engine, "%zu values don't match the names that should take them", items->count);
}

static const list *filter_items(template_engine *engine, scope *names, const node *loop,
                                value all) {
    /* Passes count their own steps, so a loop that breaks early pays only for those. */
    if (!loop->condition && is_sequence(all))
        return all.list;

    const list *items = items_of(engine, all);
    if (!loop->condition)
        return items;

    value kept = new_list(engine, VALUE_LIST);
    scope *trial = new_scope(engine, names);
    for (size_t i = 0; i < items->count; i++) {
        assign(engine, trial, loop->target, items->items[i]);
        if (is_true(evaluate(engine, trial, loop->condition)))
            append(engine, kept, items->items[i]);
    }
    return kept.list;
}

static flow run_loop(template_engine *engine, loop_state start, value all, text_buffer *out) {
    const node *statement = start.statement;
    loop_state *loop = NEW(engine, loop_state);
    *loop = start;
    loop->items = filter_items(engine, start.outer, statement, all);

    /* As in Jinja, `else` runs unless some pass reached the end of the body. */
    bool has_finished_pass = false;
    flow outcome = FLOW_ON;
    for (size_t i = 0; outcome != FLOW_BREAK && i < loop->items->count; i++) {
        scope *pass = new_scope(engine, start.outer);
        loop->index = i;
        bind_name(engine, pass, "loop", (value){.kind = VALUE_LOOP, .loop = loop});
        assign(engine, pass, statement->target, loop->items->items[i]);

        outcome = run_statements(engine, pass, statement->body, out);
        has_finished_pass |= outcome == FLOW_ON;
    }

    if (has_finished_pass)
        return FLOW_ON;
    return run_statements(engine, new_scope(engine, start.outer), statement->otherwise, out);
}

value call_loop(template_engine *engine, const loop_state *loop, value items) {
    if (!loop->statement->is_recursive)
        fail(engine, "only a recursive loop can be called");

    text_buffer out = {0};
    run_loop(engine, (loop_state){loop->statement, loop->outer, .level = loop->level + 1}, items,
             &out);
    return STRING(string_in(&out));
}

/* Returns how many parameters the macro has. */
static size_t bind_parameters(template_engine *engine, scope *inner, const node *macro,
                              const call_arguments *given) {
    /* An argument may be given and yet undefined, so only this address says that it wasn't. */
    static const char not_given[] = "";
    size_t position = 0;
    for (const node *parameter = macro->items; parameter; parameter = parameter->next) {
        value passed = argument(given, position++, parameter->name, (value){.missing = not_given});
        if (passed.kind == VALUE_UNDEFINED && passed.missing == not_given) {
            passed.missing = parameter->name;
            if (parameter->subject)
                passed = evaluate(engine, inner, parameter->subject);
        }
        bind_name(engine, inner, parameter->name, passed);
    }
    return position;
}

static bool is_parameter(const node *macro, string name) {
    for (const node *parameter = macro->items; parameter; parameter = parameter->next)
        if (equals_text(name, parameter->name))
            return true;
    return false;
}

/* The arguments that no parameter took become `caller`, `varargs` and `kwargs`. */
static void bind_extras(template_engine *engine, scope *inner, const node *macro,
                        const call_arguments *given, size_t parameter_count) {
    value varargs =
        share_items(engine, VALUE_TUPLE, &given->unnamed, parameter_count, given->unnamed.count);
    value kwargs = new_list(engine, VALUE_DICT);
    size_t named_count = length_of(engine, given->named);
    spend(engine, named_count * parameter_count);

    for (size_t i = 0; i < named_count; i++) {
        const value *entry = &given->named.list->items[2 * i];
        if (is_parameter(macro, entry[0].text))
            continue;

        if (equals_text(entry[0].text, "caller"))
            bind_name(engine, inner, "caller", entry[1]);
        else
            set_entry(engine, kwargs, entry[0], entry[1]);
    }

    if (macro->takes_extras) {
        bind_name(engine, inner, "varargs", varargs);
        bind_name(engine, inner, "kwargs", kwargs);
    } else if (is_true(varargs) || is_true(kwargs)) {
        fail(engine, "the macro '%s' got an argument that it doesn't take", macro->name);
    }
}

value call_macro(template_engine *engine, value macro, const call_arguments *given) {
    const node *definition = macro.macro.definition;
    scope *inner = new_scope(engine, macro.macro.outer);
    size_t parameter_count = bind_parameters(engine, inner, definition, given);
    bind_extras(engine, inner, definition, given, parameter_count);

    text_buffer out = {0};
    run_statements(engine, inner, definition->body, &out);
    return STRING(string_in(&out));
}

static flow run_block(template_engine *engine, scope *names, const node *block, text_buffer *out) {
    text_buffer captured = {0};
    scope *inner = new_scope(engine, names);
    flow outcome = run_statements(engine, inner, block->body, &captured);
    if (outcome != FLOW_ON)
        return outcome;

    inner->block_text = STRING(string_in(&captured));
    value result = inner->block_text;
    if (block->subject)
        result = evaluate(engine, inner, block->subject);

    if (block->target)
        assign(engine, names, block->target, result);
    else
        put_value(engine, out, result);
    return FLOW_ON;
}

static flow run_with(template_engine *engine, scope *names, const node *with, text_buffer *out) {
    scope *inner = new_scope(engine, names);
    for (const node *set = with->items; set; set = set->next)
        assign(engine, inner, set->target, evaluate(engine, names, set->subject));
    return run_statements(engine, inner, with->body, out);
}

static flow run_if(template_engine *engine, scope *names, const node *branch, text_buffer *out) {
    bool holds = is_true(evaluate(engine, names, branch->condition));
    return run_statements(engine, names, holds ? branch->body : branch->otherwise, out);
}

static flow run_for(template_engine *engine, scope *names, const node *loop, text_buffer *out) {
    value all = evaluate(engine, names, loop->subject);
    return run_loop(engine, (loop_state){.statement = loop, .outer = names}, all, out);
}

static value macro_value(const node *definition, scope *names) {
    return (value){.kind = VALUE_MACRO, .macro = {definition, names}};
}

static flow run_statement(template_engine *engine, scope *names, const node *statement,
                          text_buffer *out) {
    const node *subject = statement->subject;
    switch (statement->kind) {
    case NODE_IF: return run_if(engine, names, statement, out);
    case NODE_FOR: return run_for(engine, names, statement, out);
    case NODE_BLOCK: return run_block(engine, names, statement, out);
    case NODE_WITH: return run_with(engine, names, statement, out);
    case NODE_BREAK: return FLOW_BREAK;
    case NODE_CONTINUE: return FLOW_CONTINUE;
    case NODE_SET:
        assign(engine, names, statement->target, evaluate(engine, names, subject));
        break;
    case NODE_MACRO:
        bind_name(engine, names, statement->name, macro_value(statement, names));
        break;
    case NODE_CALL_BLOCK:
        put_value(engine, out,
                  evaluate_call(engine, names, subject, macro_value(statement->operand, names)));
        break;
    default: put_value(engine, out, evaluate(engine, names, subject));
    }
    return FLOW_ON;
}

static flow run_statements(template_engine *engine, scope *names, const node *first,
                           text_buffer *out) {
    flow outcome = FLOW_ON;
    descend(engine);
    for (const node *next = first; next && outcome == FLOW_ON; next = next->next)
        outcome = run_statement(engine, names, next, out);
    ascend(engine);
    return outcome;
}
// NOLINTEND(misc-no-recursion)

string render_template(template_engine *engine, const node *body, value variables) {
    scope *top = new_scope(engine, NULL);
    const list *entries = variables.list;
    for (size_t i = 0; i < entries->count; i += 2)
        bind_name(engine, top, to_utf8(engine, entries->items[i].text), entries->items[i + 1]);

    text_buffer out = {0};
    run_statements(engine, top, body, &out);
    return string_in(&out);
}
