/* What a template can call without defining it: Jinja's filters, tests and functions, and the
 * methods of Python's strings, lists and dicts. Each is a row in a table. */
#ifndef TEMPLATES_BUILTINS_H
#define TEMPLATES_BUILTINS_H

#include "host/model/templates/values/values.h"

typedef struct {
    value self;   /* the subject of a filter, test or method */
    list unnamed; /* the arguments that go by position */
    value named;  /* a dict of the others; undefined if there are none */
    int variant;  /* from the table's row, for a function that serves several */
} call_arguments;

typedef value builtin_function(template_engine *engine, const call_arguments *call);

struct builtin {
    const char *name;
    builtin_function *function;
    int variant;
};

/* Each table ends with a null name. */
extern const builtin string_methods[], list_methods[], dict_methods[], loop_methods[];
extern const builtin text_filters[], number_filters[], list_filters[];
extern const builtin value_tests[], global_functions[];

/* calls.c */
/* For an argument that can't be given by position. */
#define ONLY_BY_NAME SIZE_MAX

/* By position, or else by name if that isn't null. */
value argument(const call_arguments *call, size_t position, const char *name, value fallback);
/* The first argument; undefined if there is none. */
value first_argument(const call_arguments *call);
/* Null if the table has none of that name. */
const builtin *find_builtin(const builtin *table, const char *name);

/* These take the arguments from `given`, which may be null, and put in `self` themselves. */
value call_builtin(template_engine *engine, const builtin *callee, value self,
                   const call_arguments *given);
value apply_filter(template_engine *engine, const char *name, value self,
                   const call_arguments *given);
bool apply_test(template_engine *engine, const char *name, value self, const call_arguments *given);
/* Calls a string method on any value, as text. */
value call_on_text(template_engine *engine, const char *method, value self,
                   const call_arguments *given);

/* access.c: `object.name` and `object[key]`. What isn't there is undefined. */
value get_attribute(template_engine *engine, value object, const char *name);
value get_item(template_engine *engine, value object, value key);

/* string_case.c */
enum { TO_LOWER, TO_UPPER, TO_CAPITALIZED, TO_TITLE };
enum { LETTERS = 1, DIGITS = 2, BLANKS = 4 };
/* Its variant is one of TO_LOWER and the rest. */
builtin_function change_case;
/* Its variant is TO_LOWER or TO_UPPER. */
builtin_function has_case;
/* Its variant is a set of LETTERS and the rest. */
builtin_function is_made_of;

#endif
