/* What the lexer and the two halves of the parser share. Only this folder includes it. */
#ifndef TEMPLATES_PARSER_H
#define TEMPLATES_PARSER_H

#include "syntax.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_NAME,
    LEXEME_SYMBOL, /* also the marks that open and close tags */
    LEXEME_CONSTANT
} lexeme_kind;

typedef struct lexeme {
    lexeme_kind kind;
    uint32_t line;
    const char *spelling; /* of a name or symbol; otherwise a description */
    value constant;       /* also a text's characters */
    struct lexeme *next;
} lexeme;

typedef struct {
    template_engine *engine;
    const lexeme *at;
    uint32_t open_loops;
    uint32_t extras_seen; /* mentions of varargs and kwargs so far */
} parser;

/* lexer.c. The last lexeme is LEXEME_END. */
const lexeme *split_template(template_engine *engine, const char *source, size_t length);

/* parser.c */
node *new_node(parser *in, node_kind kind, node *subject);
node *new_constant(parser *in, value constant);
/* Puts an item at the end of a chain, and returns the place for the next. */
node **link_item(node **tail, node *item);
const lexeme *take(parser *in);
/* Whether a lexeme, which may be null, is that name or symbol. */
bool spells(const lexeme *item, const char *spelling);
bool is_at(const parser *in, const char *spelling);
/* Takes the next lexeme only if it is that one. */
bool accept(parser *in, const char *spelling);
void expect(parser *in, const char *spelling);
const char *expect_name(parser *in);
__attribute__((noreturn)) void fail_at_next(parser *in, const char *expected);

/* expressions.c */
node *parse_expression(parser *in);
/* With commas, a tuple. */
node *parse_tuple(parser *in);
/* The same where an `if` isn't part of the expression, as after a loop's items. */
node *parse_tuple_before_if(parser *in);
/* What can be set: a name, a namespace's attribute, or a tuple of those. */
node *parse_target(parser *in);
/* From after the bar. */
node *parse_filter(parser *in, node *subject);

#endif
