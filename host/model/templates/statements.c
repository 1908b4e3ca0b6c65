/* Parses a template's tags. */
#include "syntax.h"

static bool is_at_closing_tag(const parser *p) {
    const char *word = is_at(p, "{%") ? p->at->next->spelling : "";
    return starts_with(word, "end") || strcmp(word, "else") == 0 || strcmp(word, "elif") == 0;
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static node *parse_statement(parser *p);

static node *parse_nodes(parser *p) {
    node *first = NULL;
    descend(p->e);
    for (node **tail = &first; p->at->kind != LEXEME_END && !is_at_closing_tag(p);
         tail = &(*tail)->next) {
        if (accept(p, "{%")) {
            *tail = parse_statement(p);
            expect(p, "%}");
        } else if (accept(p, "{{")) {
            *tail = new_node(p, NODE_OUTPUT, parse_tuple(p, true), NULL);
            expect(p, "}}");
        } else {
            *tail = new_node(p, NODE_OUTPUT, new_node(p, NODE_CONSTANT, NULL, NULL), NULL);
            (*tail)->parts[0]->constant = p->at->constant;
            p->at = p->at->next;
        }
    }
    ascend(p->e);
    return first;
}

/* From the end of the opening tag to the start of the closing one's word. */
static node *parse_body(parser *p, const char *closing) {
    uint32_t line = p->e->line;
    accept(p, ":");
    expect(p, "%}");
    node *body = parse_nodes(p);
    if (!accept(p, "{%")) {
        p->e->line = line;
        fail(p->e, "this tag has no '%s'", closing);
    }
    return body;
}

/* A body that makes a text of its own, and so can't leave the loops around it. */
static node *parse_closed_body(parser *p, const char *closing) {
    uint32_t loops = p->loops;
    p->loops = 0;
    node *body = parse_body(p, closing);
    p->loops = loops;
    expect(p, closing);
    return body;
}

static node *parse_if(parser *p) {
    node *first = NULL, **branch = &first;
    do {
        *branch = new_node(p, NODE_IF, parse_tuple(p, false), NULL);
        (*branch)->parts[1] = parse_body(p, "endif");
        branch = &(*branch)->parts[2];
    } while (accept(p, "elif"));
    if (accept(p, "else"))
        *branch = parse_body(p, "endif");
    expect(p, "endif");
    return first;
}

static node *parse_for(parser *p) {
    node *loop = new_node(p, NODE_FOR, parse_target(p), NULL);
    expect(p, "in");
    loop->parts[1] = parse_tuple(p, false);
    loop->parts[2] = accept(p, "if") ? parse_expression(p) : NULL;
    loop->is_recursive = accept(p, "recursive");
    p->loops++;
    loop->parts[3] = parse_body(p, "endfor");
    p->loops--;
    loop->parts[4] = accept(p, "else") ? parse_body(p, "endfor") : NULL;
    expect(p, "endfor");
    return loop;
}

static node *parse_block(parser *p, node *target, node *filters, const char *closing) {
    while (accept(p, "|"))
        filters = parse_filter(p, filters);
    node *block = new_node(p, NODE_BLOCK, target, filters);
    block->parts[2] = parse_body(p, closing);
    expect(p, closing);
    return block;
}

static node *parse_set(parser *p) {
    node *target = parse_target(p);
    return accept(p, "=") ? new_node(p, NODE_SET, target, parse_tuple(p, true))
                          : parse_block(p, target, NULL, "endset");
}

static node *parse_with(parser *p) {
    node *with = new_node(p, NODE_WITH, NULL, NULL);
    for (node **tail = with->parts; !is_at(p, "%}"); tail = &(*tail)->next) {
        if (with->parts[0])
            expect(p, ",");
        *tail = new_node(p, NODE_SET, parse_target(p), NULL);
        expect(p, "=");
        (*tail)->parts[1] = parse_expression(p);
    }
    with->parts[1] = parse_body(p, "endwith");
    expect(p, "endwith");
    return with;
}

static node *parse_signature(parser *p, const char *name) {
    node *macro = new_node(p, NODE_MACRO, NULL, NULL);
    macro->name = name;
    if (!accept(p, "("))
        return macro;
    for (node **tail = macro->parts; !accept(p, ")"); tail = &(*tail)->next) {
        if (macro->parts[0])
            expect(p, ",");
        *tail = new_node(p, NODE_ARGUMENT, NULL, NULL);
        (*tail)->name = expect_name(p);
        (*tail)->parts[0] = accept(p, "=") ? parse_expression(p) : NULL;
    }
    return macro;
}

static node *finish_macro(parser *p, node *macro, const char *closing) {
    uint32_t seen = p->extras_seen;
    macro->parts[1] = parse_closed_body(p, closing);
    macro->takes_extras = p->extras_seen != seen;
    return macro;
}

static node *parse_call_block(parser *p) {
    node *caller = parse_signature(p, "caller"), *call = parse_expression(p);
    if (call->kind != NODE_CALL)
        fail(p->e, "expected a call");
    return new_node(p, NODE_CALL_BLOCK, call, finish_macro(p, caller, "endcall"));
}

static node *parse_statement(parser *p) {
    static const struct {
        const char *word;
        node *(*parse)(parser *p);
    } tags[] = {{"if", parse_if},
                {"for", parse_for},
                {"set", parse_set},
                {"with", parse_with},
                {"call", parse_call_block}};
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (accept(p, tags[i].word))
            return tags[i].parse(p);
    if (accept(p, "macro"))
        return finish_macro(p, parse_signature(p, expect_name(p)), "endmacro");
    if (accept(p, "filter"))
        return parse_block(p, NULL, parse_filter(p, NULL), "endfilter");
    /* Transformers' own tag, which only marks the assistant's words. */
    if (accept(p, "generation"))
        return new_node(p, NODE_WITH, NULL, parse_closed_body(p, "endgeneration"));
    const char *word = expect_name(p);
    bool breaks = strcmp(word, "break") == 0;
    if (!breaks && strcmp(word, "continue") != 0)
        fail(p->e, "the tag '%s' isn't supported", word);
    if (!p->loops)
        fail(p->e, "'%s' is outside a loop", word);
    return new_node(p, breaks ? NODE_BREAK : NODE_CONTINUE, NULL, NULL);
}
// NOLINTEND(misc-no-recursion)

const node *parse_template(engine *e, const char *source, size_t length) {
    parser p = {.e = e, .at = split_template(e, source, length)};
    const node *body = parse_nodes(&p);
    if (accept(&p, "{%"))
        fail(e, "'%s' has no tag to close", p.at->spelling);
    return body;
}
