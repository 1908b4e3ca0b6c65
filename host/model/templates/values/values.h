/* The values that a template computes with, and what can be done with them by Python's rules.
 * A template can't change a value, other than a namespace, so values share their parts freely. */
#ifndef TEMPLATES_VALUES_H
#define TEMPLATES_VALUES_H

#include <jansson.h>

#include "characters.h"

typedef enum {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_GENERATOR, /* a list that is always true, has no length, and can be read once */
    VALUE_DICT,      /* a list of keys and values in turn */
    VALUE_NAMESPACE, /* likewise */
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_BUILTIN
} value_kind;

typedef struct value value;

/* Values only point to these, which belong to the parser, the interpreter and the builtins. */
typedef struct node node;
typedef struct scope scope;
typedef struct builtin builtin;

/* Lists may share their items, but only one of them has the room after those. */
typedef struct {
    value *items;
    size_t count, capacity;
} list;

typedef struct {
    const node *statement;
    scope *outer;
    const list *items;
    size_t index;
    size_t level; /* of recursion */
} loop_state;

struct value {
    value_kind kind;
    bool is_markup; /* a string marked as safe, which escapes whatever is added to it */
    union {
        const char *missing; /* what is undefined; may be null */
        int64_t integer;
        double real;
        string text;
        list *list;
        loop_state *loop;
        struct {
            const node *definition;
            scope *outer;
        } macro;
        struct {
            const builtin *function;
            const value *self; /* null unless it is a method */
        } bound;
    };
};

#define UNDEFINED ((value){.kind = VALUE_UNDEFINED})
#define NONE ((value){.kind = VALUE_NONE})
#define BOOL(x) ((value){.kind = VALUE_BOOL, .integer = (x) ? 1 : 0})
#define INT(x) ((value){.kind = VALUE_INT, .integer = (int64_t)(x)})
#define FLOAT(x) ((value){.kind = VALUE_FLOAT, .real = (x)})
#define STRING(x) ((value){.kind = VALUE_STRING, .text = (x)})

/* values.c */
value value_from_utf8(template_engine *engine, const char *bytes, size_t length, unsigned label);
/* A string of the template's own. */
value text_value(template_engine *engine, const char *utf8);

/* For messages, such as "a list". */
const char *kind_name(value subject);
bool is_integer(value subject);
bool is_number(value subject);
bool is_sequence(value subject);
bool is_true(value subject);
bool are_equal(template_engine *engine, value a, value b);
/* Below, at or above zero. Fails for values that have no order. */
int compare_values(template_engine *engine, value a, value b);
/* Null if there is none. */
value *find_entry(template_engine *engine, value dict, value key);

/* Each fails on another kind of value. */
void require_defined(template_engine *engine, value subject);
int64_t integer_of(template_engine *engine, value subject);
double real_of(template_engine *engine, value subject);
string string_of(template_engine *engine, value subject);

/* collections.c */
value new_list(template_engine *engine, value_kind kind);
/* Only for a list that the template hasn't seen yet. */
void append(template_engine *engine, value target, value item);
/* A list of that kind with the items from `start` to `end`. It copies nothing. */
value share_items(template_engine *engine, value_kind kind, const list *source, size_t start,
                  size_t end);
value join_lists(template_engine *engine, value first, const list *second);
value pair_of(template_engine *engine, value first, value second);
void set_entry(template_engine *engine, value dict, value key, value entry);
/* What a loop would go over. It counts a step for each item. */
const list *items_of(template_engine *engine, value subject);
/* A new list of pairs. */
value dict_items(template_engine *engine, value dict);
size_t length_of(template_engine *engine, value subject);
/* Sorts a new list of pairs stably by the first of each, and returns the seconds. */
value sort_pairs(template_engine *engine, value pairs, bool reverse);
/* A bound or step may be none. */
value get_slice(template_engine *engine, value object, value start, value stop, value step);

/* operators.c */
typedef enum {
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_CONCATENATE,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
    OPERATOR_EQUAL,
    OPERATOR_UNEQUAL,
    OPERATOR_LESS,
    OPERATOR_AT_MOST,
    OPERATOR_GREATER,
    OPERATOR_AT_LEAST,
    OPERATOR_IN,
    OPERATOR_NOT_IN
} operator_kind;

/* As a template writes it. */
const char *operator_symbol(operator_kind kind);
value calculate(template_engine *engine, operator_kind kind, value a, value b);
bool compare(template_engine *engine, operator_kind kind, value a, value b);
/* A string or list, so many times over. */
value repeat(template_engine *engine, value repeated, int64_t times);

/* printing.c: Python's str and repr. */
void put_value(template_engine *engine, text_buffer *out, value subject);
void put_repr(template_engine *engine, text_buffer *out, value subject);
string to_string(template_engine *engine, value subject);
value escape_html(template_engine *engine, value subject);

/* formatting.c */
/* Python's `format % with`. */
value format_percent(template_engine *engine, string format, value with);
/* Python's str.format, with a list of the values that have no name, and a dict of the others. */
value format_braces(template_engine *engine, string format, const list *unnamed, value named);

/* json.c */
typedef struct {
    bool only_ascii, sorts_keys, indents;
    string indent, comma, colon;
} json_style;

/* All its strings and keys get the label. */
value value_from_json(template_engine *engine, const json_t *json, unsigned label);
/* As Python's json.dumps writes it. */
string value_to_json(template_engine *engine, value subject, const json_style *style);

#endif
