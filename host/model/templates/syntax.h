/* A template's tokens and its tree. */
#ifndef TEMPLATES_SYNTAX_H
#define TEMPLATES_SYNTAX_H

#include "engine.h"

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
    value constant;
    struct lexeme *next;
} lexeme;

/* The comments say what `parts` holds. A list is a chain of nodes, by `next`. */
typedef enum {
    NODE_CONSTANT,
    NODE_NAME,
    NODE_LIST,      /* items */
    NODE_TUPLE,     /* items */
    NODE_DICT,      /* keys and values in turn */
    NODE_ATTRIBUTE, /* object */
    NODE_ITEM,      /* object, key */
    NODE_SLICE,     /* object, start, stop, step */
    NODE_CALL,      /* callee, arguments */
    NODE_FILTER,    /* subject (null for a block's text), arguments */
    NODE_TEST,      /* subject, arguments */
    NODE_ARGUMENT,  /* value; its name is null, a keyword, "*" or "**" */
    NODE_NOT,       /* operand */
    NODE_SIGN,      /* operand */
    NODE_AND,       /* left, right */
    NODE_OR,        /* left, right */
    NODE_BINARY,    /* left, right */
    NODE_COMPARE,   /* left, arguments that are named by their operators */
    NODE_CHOICE,    /* condition, then, else */

    NODE_OUTPUT,     /* value */
    NODE_IF,         /* condition, then, else */
    NODE_FOR,        /* target, items, condition, body, else */
    NODE_SET,        /* target, value */
    NODE_BLOCK,      /* a target for its text (or null to print it), filters, body */
    NODE_WITH,       /* sets, body */
    NODE_MACRO,      /* parameters as arguments with their defaults, body */
    NODE_CALL_BLOCK, /* call, macro */
    NODE_BREAK,
    NODE_CONTINUE
} node_kind;

struct node {
    node_kind kind;
    uint32_t line;
    const char *name;
    bool is_recursive; /* a loop */
    bool takes_extras; /* a macro that mentions varargs or kwargs */
    value constant;
    node *parts[5];
    node *next;
};

typedef struct {
    engine *e;
    const lexeme *at;
    uint32_t loops;
    uint32_t extras_seen;
} parser;

/* lexer.c */
const lexeme *split_template(engine *e, const char *source, size_t length);

/* expressions.c */
node *new_node(parser *p, node_kind kind, node *first, node *second);
bool is_at(const parser *p, const char *spelling);
bool accept(parser *p, const char *spelling);
void expect(parser *p, const char *spelling);
const char *expect_name(parser *p);
node *parse_expression(parser *p);
/* With commas, a tuple. A loop's items and an `if` take no inline condition. */
node *parse_tuple(parser *p, bool with_condition);
node *parse_target(parser *p);
node *parse_filter(parser *p, node *subject);

/* statements.c */
const node *parse_template(engine *e, const char *source, size_t length);

/* evaluate.c */
typedef struct binding binding;
struct scope {
    binding *bindings;
    scope *outer;
    value block_text; /* the subject of a block's first filter */
};
scope *new_scope(engine *e, scope *outer);
void bind_name(engine *e, scope *in, const char *name, value v);
value evaluate(engine *e, scope *in, const node *expression);
/* `caller` goes to a macro by that name, unless it is undefined. */
value evaluate_call(engine *e, scope *in, const node *call, value caller);

/* render.c */
/* `variables` is a dict. */
string render_template(engine *e, const node *body, value variables);
value call_macro(engine *e, value macro, const arguments *given);
value call_loop(engine *e, const loop_state *loop, value items);

#endif
