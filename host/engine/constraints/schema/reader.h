/* What the files of this folder share.
 *
 * A value must often satisfy several schemas at once, through $ref, allOf, or a branch of anyOf. So
 * the unit here is a conjunction of schemas. Each distinct one becomes a phrase, once. */
#ifndef SCHEMA_READER_H
#define SCHEMA_READER_H

#include "host/engine/constraints/patterns/regex.h"
#include "schema.h"

#define MOST_TERMS 64

typedef struct {
    grammar *rules;
    const json_t *root;
    value_style style;
    bool has_rounded_integers; /* some were too large to read, so all were read as reals */

    interner checked;       /* the schemas' addresses */
    interner conjunctions;  /* each one's value is its phrase */
    uint32_t depth;         /* of judging */
    bp_error contradiction; /* the first place where no value was possible, or empty */
} schema_reader;

enum { SETTLED_ANY_OF = 1, SETTLED_ONE_OF = 2 };

/* Starts zeroed, which any value satisfies. */
typedef struct {
    uint32_t count;
    bool is_false;
    const json_t *schemas[MOST_TERMS];
    uint8_t settled[MOST_TERMS]; /* for each: the keywords of which a branch has been chosen */
} conjunction;

/* "number" is both TYPE_INTEGER and TYPE_FRACTION. */
typedef enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    ALL_TYPES = 127
} value_types;

typedef struct {
    uint32_t least, most;
} count_range;

static inline text_view view_of_string(const json_t *string) {
    return (text_view){json_string_value(string), json_string_length(string)};
}

static inline long double value_of_number(const json_t *number) {
    if (json_is_integer(number))
        return (long double)json_integer_value(number);
    return json_real_value(number);
}

static inline bool is_true_schema(const json_t *schema) {
    return json_is_true(schema) || (json_is_object(schema) && json_object_size(schema) == 0);
}

/* places.c ----------------------------------------------------------------------------------- */

/* Fails the grammar, naming the keyword and where it is; or, if lenient, does nothing. */
__attribute__((format(printf, 5, 6))) void refuse_keyword(schema_reader *reader, bp_status status,
                                                          const json_t *schema, const char *keyword,
                                                          const char *format, ...);
/* Blames the keyword for a failure that has just happened; if lenient, forgets it instead. Gives
 * whether there was one. The grammar must not have failed before. */
bool blame_keyword(schema_reader *reader, const json_t *schema, const char *keyword);
/* For the message, in case the whole schema turns out to be unsatisfiable. Gives NO_PHRASE. */
phrase note_contradiction(schema_reader *reader, const conjunction *all, const char *what);
/* What the schema's $ref points to. Null if it has none, or that is refused. */
const json_t *follow_reference(schema_reader *reader, const json_t *schema);
void check_identifier(schema_reader *reader, const json_t *schema);

/* keywords.c --------------------------------------------------------------------------------- */

/* Checks it and all that applies to the same value. If it gives false, treat it as `true`. */
bool check_schema(schema_reader *reader, const json_t *schema);
/* Whether it asks for anything itself, apart from $ref and allOf. */
bool has_own_demands(const json_t *schema);
value_types types_allowed_by(const json_t *schema);
/* Those that its keywords are about. */
value_types types_implied_by(const json_t *schema);

/* conjunctions.c ----------------------------------------------------------------------------- */

/* Null is like `true`. */
void add_schema(schema_reader *reader, conjunction *all, const json_t *schema);
value_types allowed_types(const conjunction *all);
/* Without a "type", these are only the types that its keywords are about. */
value_types written_types(const conjunction *all);
count_range counts_of(const conjunction *all, const char *least_keyword, const char *most_keyword);
/* The first schema that has the keyword, or null. */
const json_t *schema_with(const conjunction *all, const char *keyword);

/* The first that asks for unique items, or null. */
const json_t *schema_of_unique_items(const conjunction *all);
/* By OpenAPI's "nullable", which JSON Schema's validators don't know. */
bool is_nullable(const conjunction *all);

typedef struct {
    const json_t *schema, *branches; /* null if every anyOf and oneOf is settled */
    bool is_exclusive;
} branching;

/* Finds one that isn't settled, and marks it as settled. */
branching take_branching(conjunction *all);

/* What a member or an item must satisfy. */
void find_member(schema_reader *reader, const conjunction *all, text_view name,
                 conjunction *member);
void find_item(schema_reader *reader, const conjunction *all, size_t index, conjunction *item);
/* What the names of members must satisfy. */
void find_names(schema_reader *reader, const conjunction *all, conjunction *names);
/* The list of schemas for the first items, or null. */
const json_t *prefix_of(const json_t *schema);

/* judging.c ---------------------------------------------------------------------------------- */

/* Whether it equals one of the first `count` of the list. */
bool is_listed(schema_reader *reader, const json_t *list, size_t count, const json_t *value);
/* Whether an object's member may have that name. */
bool admits_name(schema_reader *reader, const conjunction *all, text_view name);
/* A oneOf that is settled counts only as the branch that was chosen. */
bool admits_value(schema_reader *reader, const conjunction *all, const json_t *value);
/* Null unless it has an enum or a const; else a new array of those values that it admits. */
json_t *list_values(schema_reader *reader, const conjunction *all);

/* overlap.c */
/* Refuses a oneOf unless no value that is written for one branch can satisfy another. */
void check_exclusive(schema_reader *reader, const conjunction *context, branching choice);

/* numbers.c ---------------------------------------------------------------------------------- */

typedef struct {
    long double low, high; /* infinite if there is no bound */
    bool excludes_low, excludes_high;
} number_range;

number_range range_of(const schema_reader *reader, const conjunction *all);
phrase number_phrase(schema_reader *reader, const conjunction *all, bool is_integer);
phrase number_literal(schema_reader *reader, const json_t *number);

/* strings.c and formats.c -------------------------------------------------------------------- */

typedef enum { AS_VALUE, AS_WHOLE_VALUE, AS_KEY } string_role;

/* The texts that match a pattern of the keyword. If lenient, a bad one gives false. */
bool read_pattern(schema_reader *reader, const json_t *schema, const char *keyword,
                  text_view source, regex_flags flags, automaton *texts);
/* By all its patterns and formats. It may shorten `lengths`. */
automaton texts_of(schema_reader *reader, const conjunction *all, count_range *lengths);

phrase string_phrase(schema_reader *reader, const conjunction *all, string_role role);
phrase string_literal(schema_reader *reader, text_view text, string_role role);
phrase string_among(schema_reader *reader, automaton texts, count_range lengths, string_role role);

typedef struct {
    const char *name;
    const char *pattern; /* null if the name says nothing about the text */
    uint32_t longest;    /* 0 for no limit */
    bool is_narrow;      /* the pattern leaves out much that is valid */
} string_format;

/* Null if it is unknown. */
const string_format *find_string_format(const char *name);

/* containers.c ------------------------------------------------------------------------------- */

phrase array_phrase(schema_reader *reader, const conjunction *all);
phrase object_phrase(schema_reader *reader, const conjunction *all);
/* Whether objects that are written for it may have a member of that name. */
bool may_write_member(grammar *rules, const conjunction *all, text_view name);

/* schema.c ----------------------------------------------------------------------------------- */

/* The phrase is only declared here, and is defined before schema_phrase returns. */
phrase value_phrase(schema_reader *reader, const conjunction *all);
phrase value_literal(schema_reader *reader, const json_t *value);
phrase json_comma(grammar *rules);
phrase json_member(grammar *rules, phrase key, phrase value);
/* `brackets` is "[]" or "{}". */
phrase json_brackets(grammar *rules, const char *brackets, phrase contents, bool may_be_empty);

#endif
