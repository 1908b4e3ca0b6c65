/* Parses expressions. From top to bottom, the functions go from the tightest binding to the
 * loosest.
 */
#include "parser.h"

/* Operators that bind equally tightly. */
typedef struct {
    size_t count;
    operator_kind members[7];
} operator_group;

static bool accept_operator(parser *in, const operator_group *group, operator_kind *accepted) {
    for (size_t i = 0; i < group->count; i++) {
        *accepted = group->members[i];
        if (accept(in, operator_symbol(*accepted)))
            return true;
    }
    return false;
}

static node *parse_word(parser *in) {
    if (accept(in, "true") || accept(in, "True"))
        return new_constant(in, BOOL(true));
    if (accept(in, "false") || accept(in, "False"))
        return new_constant(in, BOOL(false));
    if (accept(in, "none") || accept(in, "None"))
        return new_constant(in, NONE);

    if (is_at(in, "varargs") || is_at(in, "kwargs"))
        in->extras_seen++;
    const char *name = expect_name(in);
    node *made = new_node(in, NODE_NAME, NULL);
    made->name = name;
    return made;
}

static bool is_at_constant(const parser *in, value_kind kind) {
    return in->at->kind == LEXEME_CONSTANT && in->at->constant.kind == kind;
}

/* Strings that follow each other are one. */
static node *parse_constant(parser *in) {
    value constant = take(in)->constant;
    if (constant.kind != VALUE_STRING)
        return new_constant(in, constant);

    while (is_at_constant(in, VALUE_STRING))
        constant.text = concatenate(in->engine, constant.text, take(in)->constant.text);

    /* Threads share a template, so rendering must never grow its strings in place. */
    constant.text.owner = NULL;
    return new_constant(in, constant);
}

/* Whether another item follows, in a list that `closing` ends. */
static bool has_item(parser *in, bool is_first, const char *closing) {
    if (!is_first && !is_at(in, closing))
        expect(in, ",");
    return !accept(in, closing);
}

// NOLINTBEGIN(misc-no-recursion): bounded by descend
static node *parse_collection(parser *in, node_kind kind, const char *closing) {
    node *made = new_node(in, kind, NULL);
    node **tail = &made->items;
    while (has_item(in, !made->items, closing)) {
        tail = link_item(tail, parse_expression(in));
        if (kind == NODE_DICT) {
            expect(in, ":");
            tail = link_item(tail, parse_expression(in));
        }
    }
    return made;
}

static node *parse_parenthesized(parser *in) {
    if (accept(in, ")"))
        return new_node(in, NODE_TUPLE, NULL);

    node *inner = parse_tuple(in);
    expect(in, ")");
    return inner;
}

static node *parse_primary(parser *in) {
    if (in->at->kind == LEXEME_NAME)
        return parse_word(in);
    if (in->at->kind == LEXEME_CONSTANT)
        return parse_constant(in);
    if (accept(in, "["))
        return parse_collection(in, NODE_LIST, "]");
    if (accept(in, "{"))
        return parse_collection(in, NODE_DICT, "}");
    if (accept(in, "("))
        return parse_parenthesized(in);
    fail_at_next(in, "a value");
}

static node *parse_argument(parser *in) {
    const char *name = NULL;
    if (is_at(in, "*") || is_at(in, "**")) {
        name = take(in)->spelling;
    } else if (in->at->kind == LEXEME_NAME && spells(in->at->next, "=")) {
        name = expect_name(in);
        expect(in, "=");
    }

    node *made = new_node(in, NODE_ARGUMENT, parse_expression(in));
    made->name = name;
    return made;
}

/* From after the opening bracket. */
static node *parse_arguments(parser *in) {
    node *first = NULL;
    node **tail = &first;
    while (has_item(in, !first, ")"))
        tail = link_item(tail, parse_argument(in));
    return first;
}

static node *parse_subscript(parser *in, node *object) {
    node *made = new_node(in, NODE_ITEM, object);
    if (!is_at(in, ":"))
        made->operand = parse_expression(in);

    made->bounds[0] = made->operand;
    for (size_t i = 1; i < COUNT_OF(made->bounds) && accept(in, ":"); i++) {
        made->kind = NODE_SLICE;
        if (!is_at(in, ":") && !is_at(in, "]"))
            made->bounds[i] = parse_expression(in);
    }

    expect(in, "]");
    return made;
}

/* From after the dot. */
static node *parse_attribute(parser *in, node *object) {
    node *made = new_node(in, NODE_ATTRIBUTE, object);
    if (is_at_constant(in, VALUE_INT)) {
        made->kind = NODE_ITEM;
        made->operand = parse_constant(in);
    } else {
        made->name = expect_name(in);
    }
    return made;
}

static node *parse_postfix(parser *in) {
    node *object = parse_primary(in);
    for (;;) {
        if (accept(in, "[")) {
            object = parse_subscript(in, object);
        } else if (accept(in, ".")) {
            object = parse_attribute(in, object);
        } else if (accept(in, "(")) {
            object = new_node(in, NODE_CALL, object);
            object->items = parse_arguments(in);
        } else {
            return object;
        }
    }
}

static node *parse_signed(parser *in) {
    static const operator_group signs = {2, {OPERATOR_ADD, OPERATOR_SUBTRACT}};
    operator_kind sign;
    node *made;
    descend(in->engine);
    if (accept_operator(in, &signs, &sign)) {
        made = new_node(in, NODE_SIGN, parse_signed(in));
        made->operation = sign;
    } else {
        made = parse_postfix(in);
    }
    ascend(in->engine);
    return made;
}

node *parse_filter(parser *in, node *subject) {
    const char *name = expect_name(in);
    node *made = new_node(in, NODE_FILTER, subject);
    made->name = name;
    if (accept(in, "("))
        made->items = parse_arguments(in);
    return made;
}

/* A test's one argument needs no brackets, as in `x is divisibleby 3`. */
static bool is_at_bare_argument(const parser *in) {
    if (in->at->kind == LEXEME_NAME)
        return !is_at(in, "else") && !is_at(in, "or") && !is_at(in, "and");
    return in->at->kind == LEXEME_CONSTANT || is_at(in, "[") || is_at(in, "{");
}

static node *parse_test(parser *in, node *subject) {
    bool is_negated = accept(in, "not");
    const char *name = expect_name(in);
    node *made = new_node(in, NODE_TEST, subject);
    made->name = name;

    if (accept(in, "("))
        made->items = parse_arguments(in);
    else if (is_at_bare_argument(in))
        made->items = new_node(in, NODE_ARGUMENT, parse_postfix(in));

    if (is_negated)
        return new_node(in, NODE_NOT, made);
    return made;
}

static node *parse_filtered(parser *in) {
    node *subject = parse_signed(in);
    for (;;) {
        if (accept(in, "|"))
            subject = parse_filter(in, subject);
        else if (accept(in, "is"))
            subject = parse_test(in, subject);
        else
            return subject;
    }
}

static node *parse_arithmetic(parser *in, size_t level) {
    static const operator_group levels[] = {
        {2, {OPERATOR_ADD, OPERATOR_SUBTRACT}},
        {1, {OPERATOR_CONCATENATE}},
        {4, {OPERATOR_MULTIPLY, OPERATOR_DIVIDE, OPERATOR_FLOOR_DIVIDE, OPERATOR_MODULO}},
        {1, {OPERATOR_POWER}}};
    if (level == COUNT_OF(levels))
        return parse_filtered(in);

    node *left = parse_arithmetic(in, level + 1);
    operator_kind operation;
    while (accept_operator(in, &levels[level], &operation)) {
        left = new_node(in, NODE_BINARY, left);
        left->operation = operation;
        left->operand = parse_arithmetic(in, level + 1);
    }
    return left;
}

static bool accept_comparison(parser *in, operator_kind *accepted) {
    static const operator_group comparisons = {7,
                                               {OPERATOR_EQUAL, OPERATOR_UNEQUAL, OPERATOR_LESS,
                                                OPERATOR_AT_MOST, OPERATOR_GREATER,
                                                OPERATOR_AT_LEAST, OPERATOR_IN}};
    if (!spells(in->at->next, "in") || !accept(in, "not"))
        return accept_operator(in, &comparisons, accepted);

    take(in);
    *accepted = OPERATOR_NOT_IN;
    return true;
}

/* Comparisons form chains, such as a < b < c. */
static node *parse_comparison(parser *in) {
    node *left = parse_arithmetic(in, 0);
    node *links = NULL;
    node **tail = &links;
    operator_kind operation;
    while (accept_comparison(in, &operation)) {
        *tail = new_node(in, NODE_ARGUMENT, parse_arithmetic(in, 0));
        (*tail)->operation = operation;
        tail = &(*tail)->next;
    }
    if (!links)
        return left;

    node *made = new_node(in, NODE_COMPARE, left);
    made->items = links;
    return made;
}

static node *parse_negation(parser *in) {
    size_t count = 0;
    while (accept(in, "not"))
        count++;

    node *made = parse_comparison(in);
    for (size_t i = 0; i < count; i++)
        made = new_node(in, NODE_NOT, made);
    return made;
}

static node *parse_and(parser *in) {
    node *left = parse_negation(in);
    while (accept(in, "and")) {
        left = new_node(in, NODE_AND, left);
        left->operand = parse_negation(in);
    }
    return left;
}

static node *parse_or(parser *in) {
    node *left = parse_and(in);
    while (accept(in, "or")) {
        left = new_node(in, NODE_OR, left);
        left->operand = parse_and(in);
    }
    return left;
}

node *parse_expression(parser *in) {
    descend(in->engine);
    node *result = parse_or(in);
    while (accept(in, "if")) {
        result = new_node(in, NODE_CHOICE, result);
        result->condition = parse_or(in);
        if (accept(in, "else"))
            result->otherwise = parse_expression(in);
    }
    ascend(in->engine);
    return result;
}

static bool is_at_tuple_end(const parser *in) {
    return is_at(in, ")") || is_at(in, "}}") || is_at(in, "%}") || is_at(in, "in");
}

static node *parse_with_commas(parser *in, node *(*parse_item)(parser *in)) {
    node *first = parse_item(in);
    if (!is_at(in, ","))
        return first;

    node *last = first;
    while (accept(in, ",") && !is_at_tuple_end(in)) {
        last->next = parse_item(in);
        last = last->next;
    }

    node *tuple = new_node(in, NODE_TUPLE, NULL);
    tuple->items = first;
    return tuple;
}

node *parse_tuple(parser *in) {
    return parse_with_commas(in, parse_expression);
}

node *parse_tuple_before_if(parser *in) {
    return parse_with_commas(in, parse_or);
}

static node *parse_one_target(parser *in) {
    if (accept(in, "(")) {
        descend(in->engine);
        node *inner = parse_target(in);
        ascend(in->engine);
        expect(in, ")");
        return inner;
    }

    node *target = parse_word(in);
    if (target->kind != NODE_NAME)
        fail(in->engine, "a constant can't be set");

    if (accept(in, ".")) {
        target = new_node(in, NODE_ATTRIBUTE, target);
        target->name = expect_name(in);
    }
    return target;
}

node *parse_target(parser *in) {
    return parse_with_commas(in, parse_one_target);
}
// NOLINTEND(misc-no-recursion)
