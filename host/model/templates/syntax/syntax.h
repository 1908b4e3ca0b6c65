/* Parses Jinja, as Transformers sets it up for chat templates, into a tree of nodes. */
#ifndef TEMPLATES_SYNTAX_H
#define TEMPLATES_SYNTAX_H

#include "host/model/templates/values/values.h"

/* The comments name the fields that each kind uses. */
typedef enum {
    NODE_CONSTANT,  /* constant */
    NODE_NAME,      /* name */
    NODE_LIST,      /* items */
    NODE_TUPLE,     /* items */
    NODE_DICT,      /* items: keys and values in turn */
    NODE_ATTRIBUTE, /* subject.name */
    NODE_ITEM,      /* subject[operand] */
    NODE_SLICE,     /* subject[bounds], each of which may be null */
    NODE_CALL,      /* subject(items) */
    NODE_FILTER,    /* subject | name(items); a block's text stands in for a null subject */
    NODE_TEST,      /* subject is name(items) */
    NODE_ARGUMENT,  /* name=subject; the name is null, a keyword, "*" or "**" */
    NODE_NOT,       /* not subject */
    NODE_SIGN,      /* operation subject */
    NODE_AND,       /* subject and operand */
    NODE_OR,        /* subject or operand */
    NODE_BINARY,    /* subject operation operand */
    NODE_COMPARE,   /* subject, and items: arguments that each have an operation */
    NODE_CHOICE,    /* subject if condition else otherwise */

    NODE_OUTPUT,     /* subject */
    NODE_IF,         /* condition, body, otherwise */
    NODE_FOR,        /* for target in subject if condition: body, otherwise */
    NODE_SET,        /* target = subject */
    NODE_BLOCK,      /* body, whose text goes through the filters in subject to target or out */
    NODE_WITH,       /* items, which are sets, and body */
    NODE_MACRO,      /* name(items): body; the items are arguments with their defaults */
    NODE_CALL_BLOCK, /* subject, which is a call, with the macro in operand as its caller */
    NODE_BREAK,
    NODE_CONTINUE
} node_kind;

/* Items and statements are chains, linked by `next`. */
struct node {
    node_kind kind;
    uint32_t line;
    node *next;

    const char *name;
    value constant;
    operator_kind operation;
    bool is_recursive; /* a loop */
    bool takes_extras; /* a macro that mentions varargs or kwargs */

    node *subject, *operand, *items, *bounds[3];
    node *target, *condition, *body, *otherwise;
};

/* Returns the first statement, or null if there is none. The tree lives in the engine's arena, and
 * other threads may render it. */
const node *parse_template(template_engine *engine, const char *source, size_t length);

#endif
