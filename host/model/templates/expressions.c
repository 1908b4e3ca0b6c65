/* Parses expressions. */
#include "syntax.h"

node *new_node(parser *p, node_kind kind, node *first, node *second) {
    node *made = NEW(p->e, node);
    *made = (node){.kind = kind, .line = p->e->line, .parts = {first, second}};
    return made;
}

static node *named(node *made, const char *name) {
    made->name = name;
    return made;
}

static const lexeme *take(parser *p) {
    const lexeme *taken = p->at;
    p->e->line = taken->line;
    p->at = taken->next ? taken->next : taken;
    return taken;
}

static bool spells(const lexeme *item, const char *spelling) {
    return item && (item->kind == LEXEME_NAME || item->kind == LEXEME_SYMBOL) &&
           strcmp(item->spelling, spelling) == 0;
}

bool is_at(const parser *p, const char *spelling) {
    return spells(p->at, spelling);
}

bool accept(parser *p, const char *spelling) {
    return is_at(p, spelling) && take(p);
}

/* `choices` ends with a null. */
static const char *accept_any(parser *p, const char *const *choices) {
    while (*choices && !accept(p, *choices))
        choices++;
    return *choices;
}

__attribute__((noreturn)) static void refuse_next(parser *p, const char *wanted, bool is_literal) {
    const lexeme *found = take(p);
    const char *quote = is_literal ? "'" : "", *other = spells(found, found->spelling) ? "'" : "";
    fail(p->e, "expected %s%s%s, but found %s%s%s", quote, wanted, quote, other, found->spelling,
         other);
}

void expect(parser *p, const char *spelling) {
    if (!accept(p, spelling))
        refuse_next(p, spelling, true);
}

const char *expect_name(parser *p) {
    if (p->at->kind != LEXEME_NAME)
        refuse_next(p, "a name", false);
    return take(p)->spelling;
}

static node *constant_node(parser *p, value constant) {
    node *made = new_node(p, NODE_CONSTANT, NULL, NULL);
    made->constant = constant;
    return made;
}

static node *parse_word(parser *p) {
    const char *name = expect_name(p);
    static const char *const constants[] = {"false", "False", "true", "True", "none", "None"};
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (strcmp(name, constants[i]) == 0)
            return constant_node(p, i < 4 ? BOOL(i >= 2) : NONE);
    p->extras_seen += strcmp(name, "varargs") == 0 || strcmp(name, "kwargs") == 0;
    return named(new_node(p, NODE_NAME, NULL, NULL), name);
}

/* Whether another item follows, in a list that `closing` ends. */
static bool has_item(parser *p, bool is_first, const char *closing) {
    if (!is_first && !is_at(p, closing))
        expect(p, ",");
    return !accept(p, closing);
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static node *parse_collection(parser *p, node_kind kind, const char *closing) {
    node *made = new_node(p, kind, NULL, NULL), **tail = made->parts;
    for (; has_item(p, tail == made->parts, closing); tail = &(*tail)->next) {
        *tail = parse_expression(p);
        if (kind == NODE_DICT) {
            expect(p, ":");
            tail = &(*tail)->next;
            *tail = parse_expression(p);
        }
    }
    return made;
}

static node *parse_primary(parser *p) {
    if (p->at->kind == LEXEME_NAME)
        return parse_word(p);
    if (accept(p, "["))
        return parse_collection(p, NODE_LIST, "]");
    if (accept(p, "{"))
        return parse_collection(p, NODE_DICT, "}");
    if (accept(p, "(")) {
        node *inner = is_at(p, ")") ? new_node(p, NODE_TUPLE, NULL, NULL) : parse_tuple(p, true);
        expect(p, ")");
        return inner;
    }
    if (p->at->kind != LEXEME_CONSTANT)
        refuse_next(p, "a value", false);
    value constant = take(p)->constant;
    while (constant.kind == VALUE_STRING && p->at->kind == LEXEME_CONSTANT &&
           p->at->constant.kind == VALUE_STRING)
        constant.text = concatenate(p->e, constant.text, take(p)->constant.text);
    /* Threads share a template, so rendering must never grow its strings in place. */
    if (constant.kind == VALUE_STRING)
        constant.text.owner = NULL;
    return constant_node(p, constant);
}

/* After the opening bracket. */
static node *parse_arguments(parser *p) {
    node *first = NULL, **tail = &first;
    for (; has_item(p, !first, ")"); tail = &(*tail)->next) {
        const char *name = accept_any(p, (const char *const[]){"*", "**", NULL});
        if (!name && p->at->kind == LEXEME_NAME && spells(p->at->next, "=")) {
            name = expect_name(p);
            expect(p, "=");
        }
        *tail = named(new_node(p, NODE_ARGUMENT, parse_expression(p), NULL), name);
    }
    return first;
}

static node *parse_subscript(parser *p, node *object) {
    node *made = new_node(p, NODE_ITEM, object, is_at(p, ":") ? NULL : parse_expression(p));
    for (int part = 2; part < 4 && accept(p, ":"); part++) {
        made->kind = NODE_SLICE;
        made->parts[part] = is_at(p, ":") || is_at(p, "]") ? NULL : parse_expression(p);
    }
    expect(p, "]");
    return made;
}

static node *parse_postfix(parser *p, node *object) {
    for (;;) {
        if (accept(p, "["))
            object = parse_subscript(p, object);
        else if (accept(p, "("))
            object = new_node(p, NODE_CALL, object, NULL), object->parts[1] = parse_arguments(p);
        else if (!accept(p, "."))
            return object;
        else if (p->at->kind == LEXEME_CONSTANT && p->at->constant.kind == VALUE_INT)
            object = new_node(p, NODE_ITEM, object, parse_primary(p));
        else
            object = named(new_node(p, NODE_ATTRIBUTE, object, NULL), expect_name(p));
    }
}

node *parse_filter(parser *p, node *subject) {
    const char *name = expect_name(p);
    node *made = named(new_node(p, NODE_FILTER, subject, NULL), name);
    made->parts[1] = accept(p, "(") ? parse_arguments(p) : NULL;
    return made;
}

static node *parse_test(parser *p, node *subject) {
    bool is_negated = accept(p, "not");
    const char *name = expect_name(p);
    node *made = named(new_node(p, NODE_TEST, subject, NULL), name);
    bool has_bare_argument =
        p->at->kind == LEXEME_CONSTANT || is_at(p, "[") || is_at(p, "{") ||
        (p->at->kind == LEXEME_NAME && !is_at(p, "else") && !is_at(p, "or") && !is_at(p, "and"));
    if (accept(p, "("))
        made->parts[1] = parse_arguments(p);
    else if (has_bare_argument)
        made->parts[1] = new_node(p, NODE_ARGUMENT, parse_postfix(p, parse_primary(p)), NULL);
    return is_negated ? new_node(p, NODE_NOT, made, NULL) : made;
}

static node *parse_signed(parser *p) {
    const char *sign = accept_any(p, (const char *const[]){"-", "+", NULL});
    descend(p->e);
    node *made = sign ? named(new_node(p, NODE_SIGN, parse_signed(p), NULL), sign)
                      : parse_postfix(p, parse_primary(p));
    ascend(p->e);
    return made;
}

static node *parse_filtered(parser *p) {
    node *subject = parse_signed(p);
    while (is_at(p, "|") || is_at(p, "is"))
        subject = accept(p, "|") ? parse_filter(p, subject) : (take(p), parse_test(p, subject));
    return subject;
}

static node *parse_arithmetic(parser *p, size_t level) {
    static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == COUNT_OF(levels))
        return parse_filtered(p);
    node *left = parse_arithmetic(p, level + 1);
    for (const char *symbol; (symbol = accept_any(p, levels[level]));) {
        left = named(new_node(p, NODE_BINARY, left, NULL), symbol);
        left->parts[1] = parse_arithmetic(p, level + 1);
    }
    return left;
}

static node *parse_comparison(parser *p) {
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in", NULL};
    node *left = parse_arithmetic(p, 0), *rest = NULL;
    for (node **tail = &rest;; tail = &(*tail)->next) {
        bool is_negated = spells(p->at->next, "in") && accept(p, "not");
        const char *symbol = accept_any(p, symbols);
        if (!symbol)
            return rest ? new_node(p, NODE_COMPARE, left, rest) : left;
        *tail = named(new_node(p, NODE_ARGUMENT, parse_arithmetic(p, 0), NULL),
                      is_negated ? "not in" : symbol);
    }
}

static node *parse_negation(parser *p) {
    size_t count = 0;
    while (accept(p, "not"))
        count++;
    node *made = parse_comparison(p);
    while (count--)
        made = new_node(p, NODE_NOT, made, NULL);
    return made;
}

static node *parse_logic(parser *p, node_kind kind) {
    node *left = NULL;
    do {
        node *right = kind == NODE_OR ? parse_logic(p, NODE_AND) : parse_negation(p);
        left = left ? new_node(p, kind, left, right) : right;
    } while (accept(p, kind == NODE_OR ? "or" : "and"));
    return left;
}

node *parse_expression(parser *p) {
    descend(p->e);
    node *result = parse_logic(p, NODE_OR);
    while (accept(p, "if")) {
        result = new_node(p, NODE_CHOICE, parse_logic(p, NODE_OR), result);
        result->parts[2] = accept(p, "else") ? parse_expression(p) : NULL;
    }
    ascend(p->e);
    return result;
}

static node *parse_unconditional(parser *p) {
    return parse_logic(p, NODE_OR);
}

static node *parse_with_commas(parser *p, node *(*parse_item)(parser *p)) {
    node *first = parse_item(p);
    if (!is_at(p, ","))
        return first;
    for (node *last = first;
         accept(p, ",") && !is_at(p, ")") && !is_at(p, "}}") && !is_at(p, "%}") && !is_at(p, "in");
         last = last->next)
        last->next = parse_item(p);
    return new_node(p, NODE_TUPLE, first, NULL);
}

node *parse_tuple(parser *p, bool with_condition) {
    return parse_with_commas(p, with_condition ? parse_expression : parse_unconditional);
}

static node *parse_one_target(parser *p) {
    if (accept(p, "(")) {
        descend(p->e);
        node *inner = parse_target(p);
        ascend(p->e);
        expect(p, ")");
        return inner;
    }
    node *target = parse_word(p);
    if (target->kind != NODE_NAME)
        fail(p->e, "a constant can't be set");
    return accept(p, ".") ? named(new_node(p, NODE_ATTRIBUTE, target, NULL), expect_name(p))
                          : target;
}

node *parse_target(parser *p) {
    return parse_with_commas(p, parse_one_target);
}
// NOLINTEND(misc-no-recursion)
