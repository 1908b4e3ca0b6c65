/* Runs a parsed template. */
#ifndef TEMPLATES_INTERPRETER_H
#define TEMPLATES_INTERPRETER_H

#include "host/model/templates/syntax/syntax.h"

/* `variables` is a dict. The result lives in the engine's arena. */
string render_template(template_engine *engine, const node *body, value variables);

#endif
