/* JSON Schema: turns a schema into a phrase, all of whose texts are valid by it. */
#ifndef CONSTRAINTS_SCHEMA_H
#define CONSTRAINTS_SCHEMA_H

#include <jansson.h>

#include "host/engine/constraints/phrases/phrases.h"

/* How values are written. All zeros give JSON, with members in the schema's order. */
typedef struct {
    bool is_lenient; /* what can't be enforced is ignored, rather than refused */
    bool any_order;  /* of an object's members */

    const char *true_word, *false_word, *null_word; /* such as "True"; null for JSON's */
    bool single_quotes;                             /* strings may also be 'like this' */
    bool bare_keys;                                 /* keys have no quotes */

    /* With a `quote`, every string is raw text between two of it. With `bare_string`, a string that
     * is the whole value is raw text without quotes; strings within arrays and objects are not. */
    phrase quote;
    bool bare_string;
    const char *raw_end; /* a text that raw strings never hold, or null */
} value_style;

/* A value that is valid by `schema`, with no blanks around it. `root` is what "#" means in a $ref.
 * A null `style` is all zeros. An object that lists properties gets no others unless the schema
 * asks for them. A schema that nothing satisfies is refused, or if lenient gives any value. */
phrase schema_phrase(grammar *rules, const json_t *schema, const json_t *root,
                     const value_style *style);

/* The same for a schema's source, as JSON. */
phrase schema_text_phrase(grammar *rules, const char *source);

/* What may stand between the parts of JSON: nothing, a space, or a newline and an indent. */
phrase json_blanks(grammar *rules);

#endif
