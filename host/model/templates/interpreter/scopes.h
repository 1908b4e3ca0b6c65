/* What statements and expressions share. Only this folder includes it. */
#ifndef TEMPLATES_SCOPES_H
#define TEMPLATES_SCOPES_H

#include "host/model/templates/builtins/builtins.h"
#include "interpreter.h"

typedef struct binding binding;

/* The names of a template, a macro's call, or one pass of a loop. */
struct scope {
    binding *bindings;
    scope *outer;
    value block_text; /* the subject of a block's first filter */
};

/* scopes.c */
scope *new_scope(template_engine *engine, scope *outer);
void bind_name(template_engine *engine, scope *names, const char *name, value bound);
value look_up(template_engine *engine, const scope *names, const char *name);

/* evaluate.c */
value evaluate(template_engine *engine, scope *names, const node *expression);
/* `caller` goes to a macro by that name, unless it is undefined. */
value evaluate_call(template_engine *engine, scope *names, const node *call, value caller);

/* execute.c */
value call_macro(template_engine *engine, value macro, const call_arguments *given);
value call_loop(template_engine *engine, const loop_state *loop, value items);

#endif
