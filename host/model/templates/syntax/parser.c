/* Moving through the lexemes, and making nodes. */
#include "parser.h"

node *new_node(parser *in, node_kind kind, node *subject) {
    node *made = NEW(in->engine, node);
    made->kind = kind;
    made->line = in->engine->line;
    made->subject = subject;
    return made;
}

node *new_constant(parser *in, value constant) {
    node *made = new_node(in, NODE_CONSTANT, NULL);
    made->constant = constant;
    return made;
}

node **link_item(node **tail, node *item) {
    *tail = item;
    return &item->next;
}

const lexeme *take(parser *in) {
    const lexeme *taken = in->at;
    in->engine->line = taken->line;
    if (taken->next)
        in->at = taken->next;
    return taken;
}

static bool has_spelling(const lexeme *item) {
    return item->kind == LEXEME_NAME || item->kind == LEXEME_SYMBOL;
}

bool spells(const lexeme *item, const char *spelling) {
    return item && has_spelling(item) && strcmp(item->spelling, spelling) == 0;
}

bool is_at(const parser *in, const char *spelling) {
    return spells(in->at, spelling);
}

bool accept(parser *in, const char *spelling) {
    if (!is_at(in, spelling))
        return false;

    take(in);
    return true;
}

void fail_at_next(parser *in, const char *expected) {
    const lexeme *found = take(in);
    if (has_spelling(found))
        fail(in->engine, "expected %s, but found '%s'", expected, found->spelling);
    fail(in->engine, "expected %s, but found %s", expected, found->spelling);
}

void expect(parser *in, const char *spelling) {
    if (accept(in, spelling))
        return;

    char quoted[32];
    format_into(quoted, sizeof quoted, "'%s'", spelling);
    fail_at_next(in, quoted);
}

const char *expect_name(parser *in) {
    if (in->at->kind != LEXEME_NAME)
        fail_at_next(in, "a name");
    return take(in)->spelling;
}
