/* Jinja, as Transformers sets it up for chat templates. Templates come from strangers, so all work
 * is counted against limits. Memory comes from an arena, which lets a failure simply jump out. */
#ifndef TEMPLATES_ENGINE_H
#define TEMPLATES_ENGINE_H

#include <jansson.h>
#include <setjmp.h>

#include "host/model/text/text.h"

#define MOST_DEPTH 400
#define MOST_STEPS 50000000
#define LONGEST_TEXT (1 << 24) /* characters */
#define LONGEST_RANGE 100000
#define MOST_MEMORY (512 * MIB)

typedef struct arena_block arena_block;

typedef struct {
    jmp_buf escape;
    bp_status status;
    bp_error *error;
    arena_block *blocks;
    uint64_t memory, steps;
    uint32_t line, depth;
} engine;

/* engine.c */
/* Runs `work` in the C locale, and returns how it ended. The arena is left for the caller. */
bp_status run_engine(engine *e, void (*work)(engine *e, void *user), void *user);
void free_arena(engine *e);
__attribute__((noreturn, format(printf, 2, 3))) void fail(engine *e, const char *format, ...);
/* Zeroed. */
void *allocate(engine *e, size_t count, size_t size);
#define NEW(e, type) ((type *)allocate(e, 1, sizeof(type)))
void spend(engine *e, uint64_t steps);
/* Whatever recurses calls these two. */
void descend(engine *e);
void ascend(engine *e);

/* Strings are code points, as in Python. Each remembers whether it came from a message, so that the
 * tokenizer can keep such text from being read as a control token. A byte that isn't UTF-8 is
 * STRAY_BYTES plus its value. */
typedef uint32_t character;
#define FROM_MESSAGE 0x80000000U
#define STRAY_BYTES 0xdc00U
#define CODE(c) ((c) & ~FROM_MESSAGE)

typedef struct {
    character *chars;
    size_t length, capacity;
} text_buffer;

typedef struct {
    const character *chars;
    size_t length;
    text_buffer *owner; /* if the string ends that buffer, it can grow in place */
} string;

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
typedef struct node node;
typedef struct scope scope;

typedef struct {
    value *items;
    size_t count, capacity;
} list;

/* Those with a name follow those without. A filter's or method's subject isn't among them. */
typedef struct {
    value *values;
    const char **names;
    size_t count;
} arguments;

typedef struct builtin builtin;
typedef value builtin_function(engine *e, value self, const arguments *given, int variant);
struct builtin {
    const char *name;
    builtin_function *call;
    int variant;
};

typedef struct {
    const node *statement;
    scope *outer;
    const list *items;
    size_t index, level;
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
            const value *self;
        } bound;
    };
};

#define UNDEFINED ((value){.kind = VALUE_UNDEFINED})
#define NONE ((value){.kind = VALUE_NONE})
#define BOOL(x) ((value){.kind = VALUE_BOOL, .integer = (x) ? 1 : 0})
#define INT(x) ((value){.kind = VALUE_INT, .integer = (int64_t)(x)})
#define FLOAT(x) ((value){.kind = VALUE_FLOAT, .real = (x)})
#define STRING(x) ((value){.kind = VALUE_STRING, .text = (x)})

/* text.c */
void put_char(engine *e, text_buffer *out, character c);
void put_string(engine *e, text_buffer *out, string text);
void put_utf8(engine *e, text_buffer *out, const char *bytes, size_t length, character origin);
__attribute__((format(printf, 3, 4))) void put_format(engine *e, text_buffer *out,
                                                      const char *format, ...);
string string_in(text_buffer *buffer);
value value_from_utf8(engine *e, const char *bytes, size_t length, character origin);
value text_value(engine *e, const char *utf8);
/* An argument's name may have been a message's key, so it counts as from a message. */
value key_from_name(engine *e, const char *name);
string substring(string text, size_t start, size_t end);
string concatenate(engine *e, string left, string right);
/* Writes at most four bytes. */
size_t encode_character(character c, char *bytes);
const char *to_utf8(engine *e, string text);
int compare_strings(engine *e, string a, string b);
bool matches_at(engine *e, string text, size_t at, string part);
bool equals_ascii(string text, const char *ascii);
/* The first or last place of `part`; -1 if there is none. */
int64_t find_string(engine *e, string text, string part, bool from_end);
bool is_space(character c);

/* values.c */
const char *kind_name(value v);
bool is_number(value v);
bool is_sequence(value v);
bool is_true(value v);
bool are_equal(engine *e, value a, value b);
int compare_values(engine *e, value a, value b);
value new_list(engine *e, value_kind kind);
void append(engine *e, value to, value item);
value pair_of(engine *e, value first, value second);
value *find_entry(engine *e, value dict, value key);
void set_entry(engine *e, value dict, value key, value entry);
/* What a loop would go over. */
const list *items_of(engine *e, value v);
value dict_items(engine *e, value dict);
size_t length_of(engine *e, value v);
void require_defined(engine *e, value v);
/* Each fails on another kind of value. */
int64_t integer_of(engine *e, value v);
double real_of(engine *e, value v);
string string_of(engine *e, value v);
/* By position, or else by name. */
value argument(const arguments *given, size_t position, const char *name, value fallback);
size_t count_positional(const arguments *given);
const builtin *find_builtin(const builtin *table, const char *name);

/* printing.c: Python's str, repr and formatting. */
void put_value(engine *e, text_buffer *out, value v);
void put_repr(engine *e, text_buffer *out, value v);
void put_float(engine *e, text_buffer *out, double real);
string to_string(engine *e, value v);
value escape_html(engine *e, value v);
value format_percent(engine *e, string format, value with);
builtin_function format_braces;

/* json.c */
value value_from_json(engine *e, const json_t *json, character origin);
builtin_function to_json;

/* operators.c. `symbol` is as a template writes it. */
value calculate(engine *e, const char *symbol, value a, value b);
bool compare(engine *e, const char *symbol, value a, value b);
value get_attribute(engine *e, value object, const char *name);
value get_item(engine *e, value object, value key);
value get_slice(engine *e, value object, value start, value stop, value step);

/* Each table ends with a null name. */
extern const builtin string_methods[], list_methods[], dict_methods[], loop_methods[];
extern const builtin text_filters[], list_filters[], value_tests[], global_functions[];
/* Calls a string method on any value, as text. `given` may be null. */
value call_on_text(engine *e, const char *method, value subject, const arguments *given);
value apply_filter(engine *e, const char *name, value subject, const arguments *given);
bool apply_test(engine *e, const char *name, value subject, const arguments *given);
/* Sorts stably, by the first of each pair; gives the seconds. */
value sort_pairs(engine *e, value pairs, bool reverse);

#endif
