/* Parses a template's tags. The function for a tag starts after its word, and stops before its last
 * closing mark. */
#include "parser.h"

static bool is_at_closing_tag(const parser *in) {
    if (!is_at(in, "{%"))
        return false;

    const lexeme *word = in->at->next;
    return starts_with(word->spelling, "end") || spells(word, "else") || spells(word, "elif");
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static node *parse_tag(parser *in);

static node *parse_statement(parser *in) {
    node *made;
    if (accept(in, "{%")) {
        made = parse_tag(in);
        expect(in, "%}");
    } else if (accept(in, "{{")) {
        made = new_node(in, NODE_OUTPUT, parse_tuple(in));
        expect(in, "}}");
    } else {
        made = new_node(in, NODE_OUTPUT, new_constant(in, in->at->constant));
        in->at = in->at->next;
    }
    return made;
}

static node *parse_statements(parser *in) {
    node *first = NULL;
    node **tail = &first;
    descend(in->engine);
    while (in->at->kind != LEXEME_END && !is_at_closing_tag(in))
        tail = link_item(tail, parse_statement(in));
    ascend(in->engine);
    return first;
}

/* From the end of the opening tag to the start of the closing one's word. */
static node *parse_body(parser *in, const char *closing) {
    uint32_t opening_line = in->engine->line;
    accept(in, ":");
    expect(in, "%}");

    node *body = parse_statements(in);
    if (!accept(in, "{%")) {
        in->engine->line = opening_line;
        fail(in->engine, "this tag has no '%s'", closing);
    }
    return body;
}

/* A body that makes a text of its own, and so can't leave the loops around it. */
static node *parse_closed_body(parser *in, const char *closing) {
    uint32_t open_loops = in->open_loops;
    in->open_loops = 0;
    node *body = parse_body(in, closing);
    in->open_loops = open_loops;

    expect(in, closing);
    return body;
}

static node *parse_if(parser *in) {
    node *first = NULL;
    node **rest = &first;
    do {
        node *branch = new_node(in, NODE_IF, NULL);
        branch->condition = parse_tuple_before_if(in);
        branch->body = parse_body(in, "endif");
        *rest = branch;
        rest = &branch->otherwise;
    } while (accept(in, "elif"));

    if (accept(in, "else"))
        *rest = parse_body(in, "endif");
    expect(in, "endif");
    return first;
}

static node *parse_for(parser *in) {
    node *loop = new_node(in, NODE_FOR, NULL);
    loop->target = parse_target(in);
    expect(in, "in");
    loop->subject = parse_tuple_before_if(in);
    if (accept(in, "if"))
        loop->condition = parse_expression(in);
    loop->is_recursive = accept(in, "recursive");

    in->open_loops++;
    loop->body = parse_body(in, "endfor");
    in->open_loops--;

    if (accept(in, "else"))
        loop->otherwise = parse_body(in, "endfor");
    expect(in, "endfor");
    return loop;
}

static node *parse_block(parser *in, node *target, node *filters, const char *closing) {
    while (accept(in, "|"))
        filters = parse_filter(in, filters);

    node *block = new_node(in, NODE_BLOCK, filters);
    block->target = target;
    block->body = parse_body(in, closing);
    expect(in, closing);
    return block;
}

static node *parse_filter_block(parser *in) {
    return parse_block(in, NULL, parse_filter(in, NULL), "endfilter");
}

static node *parse_set(parser *in) {
    node *target = parse_target(in);
    if (!accept(in, "="))
        return parse_block(in, target, NULL, "endset");

    node *set = new_node(in, NODE_SET, parse_tuple(in));
    set->target = target;
    return set;
}

static node *parse_with(parser *in) {
    node *with = new_node(in, NODE_WITH, NULL);
    node **tail = &with->items;
    while (!is_at(in, "%}")) {
        if (with->items)
            expect(in, ",");

        node *set = new_node(in, NODE_SET, NULL);
        set->target = parse_target(in);
        expect(in, "=");
        set->subject = parse_expression(in);
        *tail = set;
        tail = &set->next;
    }

    with->body = parse_body(in, "endwith");
    expect(in, "endwith");
    return with;
}

/* Transformers' own tag, which only marks the assistant's words. */
static node *parse_generation(parser *in) {
    node *with = new_node(in, NODE_WITH, NULL);
    with->body = parse_closed_body(in, "endgeneration");
    return with;
}

static node *parse_signature(parser *in, const char *name) {
    node *macro = new_node(in, NODE_MACRO, NULL);
    macro->name = name;
    if (!accept(in, "("))
        return macro;

    node **tail = &macro->items;
    while (!accept(in, ")")) {
        if (macro->items)
            expect(in, ",");

        node *parameter = new_node(in, NODE_ARGUMENT, NULL);
        parameter->name = expect_name(in);
        if (accept(in, "="))
            parameter->subject = parse_expression(in);
        *tail = parameter;
        tail = &parameter->next;
    }
    return macro;
}

static void parse_macro_body(parser *in, node *macro, const char *closing) {
    uint32_t seen_before = in->extras_seen;
    macro->body = parse_closed_body(in, closing);
    macro->takes_extras = in->extras_seen != seen_before;
}

static node *parse_macro(parser *in) {
    node *macro = parse_signature(in, expect_name(in));
    parse_macro_body(in, macro, "endmacro");
    return macro;
}

static node *parse_call_block(parser *in) {
    node *caller = parse_signature(in, "caller");
    node *block = new_node(in, NODE_CALL_BLOCK, parse_expression(in));
    if (block->subject->kind != NODE_CALL)
        fail(in->engine, "expected a call");

    parse_macro_body(in, caller, "endcall");
    block->operand = caller;
    return block;
}

static node *parse_break(parser *in) {
    if (!in->open_loops)
        fail(in->engine, "'break' is outside a loop");
    return new_node(in, NODE_BREAK, NULL);
}

static node *parse_continue(parser *in) {
    if (!in->open_loops)
        fail(in->engine, "'continue' is outside a loop");
    return new_node(in, NODE_CONTINUE, NULL);
}

static node *parse_tag(parser *in) {
    static const struct {
        const char *word;
        node *(*parse)(parser *in);
    } tags[] = {{"if", parse_if},
                {"for", parse_for},
                {"set", parse_set},
                {"with", parse_with},
                {"call", parse_call_block},
                {"macro", parse_macro},
                {"filter", parse_filter_block},
                {"generation", parse_generation},
                {"break", parse_break},
                {"continue", parse_continue}};

    const char *word = expect_name(in);
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (strcmp(word, tags[i].word) == 0)
            return tags[i].parse(in);
    fail(in->engine, "the tag '%s' isn't supported", word);
}
// NOLINTEND(misc-no-recursion)

const node *parse_template(template_engine *engine, const char *source, size_t length) {
    parser in = {.engine = engine, .at = split_template(engine, source, length)};
    const node *body = parse_statements(&in);
    if (accept(&in, "{%"))
        fail(engine, "'%s' has no tag to close", in.at->spelling);
    return body;
}
