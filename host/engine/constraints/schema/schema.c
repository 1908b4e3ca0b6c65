/* From a schema to a phrase, one conjunction at a time. */
#include "reader.h"

#define DEEPEST_INDENT 64

/* JSON's punctuation ------------------------------------------------------------------------- */

phrase json_blanks(grammar *rules) {
    phrase indent =
        CHOICE(rules, repeat_phrase(rules, literal_phrase(rules, " "), 0, DEEPEST_INDENT),
               repeat_phrase(rules, literal_phrase(rules, "\t"), 1, DEEPEST_INDENT / 4));
    phrase line = SEQUENCE(rules, literal_phrase(rules, "\n"), indent);
    return shared_phrase(rules, CHOICE(rules, EMPTY_PHRASE, literal_phrase(rules, " "), line));
}

phrase json_comma(grammar *rules) {
    return SEQUENCE(rules, literal_phrase(rules, ","), json_blanks(rules));
}

phrase json_member(grammar *rules, phrase key, phrase value) {
    return SEQUENCE(rules, key, literal_phrase(rules, ":"),
                    optional_phrase(rules, literal_phrase(rules, " ")), value);
}

phrase json_brackets(grammar *rules, const char *brackets, phrase contents, bool may_be_empty) {
    phrase blanks = json_blanks(rules), inside = SEQUENCE(rules, contents, blanks);
    if (may_be_empty)
        inside = optional_phrase(rules, inside);
    return SEQUENCE(rules, bytes_phrase(rules, brackets, 1), blanks, inside,
                    bytes_phrase(rules, brackets + 1, 1));
}

/* Values that are given ---------------------------------------------------------------------- */

static phrase word_phrase(grammar *rules, const char *chosen, const char *usual) {
    return literal_phrase(rules, chosen ? chosen : usual);
}

// NOLINTBEGIN(misc-no-recursion): the value has been judged, which limits its depth

static phrase container_literal(schema_reader *reader, const json_t *value) {
    grammar *rules = reader->rules;
    word_list parts = {0};
    for (size_t i = 0; i < json_array_size(value); i++) {
        push_word(rules, &parts, i ? json_comma(rules) : EMPTY_PHRASE);
        push_word(rules, &parts, value_literal(reader, json_array_get(value, i)));
    }

    text_view name;
    const json_t *part;
    json_object_keylen_foreach ((json_t *)value, name.bytes, name.length, part) {
        push_word(rules, &parts, parts.count ? json_comma(rules) : EMPTY_PHRASE);
        push_word(
            rules, &parts,
            json_member(rules, string_literal(reader, name, AS_KEY), value_literal(reader, part)));
    }
    return json_brackets(rules, json_is_array(value) ? "[]" : "{}", finish_sequence(rules, &parts),
                         false);
}

phrase value_literal(schema_reader *reader, const json_t *value) {
    grammar *rules = reader->rules;
    switch (json_typeof(value)) {
    case JSON_NULL: return word_phrase(rules, reader->style.null_word, "null");
    case JSON_TRUE: return word_phrase(rules, reader->style.true_word, "true");
    case JSON_FALSE: return word_phrase(rules, reader->style.false_word, "false");
    case JSON_INTEGER:
    case JSON_REAL: return number_literal(reader, value);
    case JSON_STRING: return string_literal(reader, view_of_string(value), AS_VALUE);
    default: return container_literal(reader, value);
    }
}

// NOLINTEND(misc-no-recursion)

/* Conjunctions ------------------------------------------------------------------------------- */

/* A conjunction's key is its role, and then one of these for each schema. */
typedef struct {
    const json_t *schema;
    uintptr_t settled;
} stored_term;

static phrase declare_value(schema_reader *reader, const conjunction *all, string_role role) {
    grammar *rules = reader->rules;
    if (all->is_false)
        return NO_PHRASE;

    word_list key = {0};
    push_word(rules, &key, role);
    for (uint32_t i = 0; i < all->count; i++)
        push_words(rules, &key, &(stored_term){all->schemas[i], all->settled[i]},
                   WORDS_IN(stored_term));
    uint32_t number = number_words(rules, &reader->conjunctions, key.words, key.count);
    free(key.words);
    if (has_failed(rules))
        return NO_PHRASE;

    interned *entry = &reader->conjunctions.entries[number];
    if (entry->value == NO_PHRASE)
        entry->value = declare_phrase(rules);
    return entry->value;
}

static string_role load_conjunction(interned entry, conjunction *all) {
    *all = (conjunction){.count = (entry.count - 1) / WORDS_IN(stored_term)};
    for (uint32_t i = 0; i < all->count; i++) {
        stored_term term;
        memcpy(&term, entry.words + 1 + i * WORDS_IN(term), sizeof term);
        all->schemas[i] = term.schema;
        all->settled[i] = (uint8_t)term.settled;
    }
    return entry.words[0];
}

phrase value_phrase(schema_reader *reader, const conjunction *all) {
    return declare_value(reader, all, AS_VALUE);
}

/* Releases the list. */
static phrase listed_phrase(schema_reader *reader, const conjunction *all, json_t *values,
                            string_role role) {
    grammar *rules = reader->rules;
    word_list choices = {0};
    for (size_t i = 0; i < json_array_size(values) && !has_failed(rules); i++) {
        const json_t *value = json_array_get(values, i);
        if (json_is_string(value))
            push_word(rules, &choices, string_literal(reader, view_of_string(value), role));
        else
            push_word(rules, &choices, value_literal(reader, value));
    }

    if (json_array_size(values) == 0)
        note_contradiction(reader, all, "no value of 'enum' or 'const' fits the other keywords");
    json_decref(values);
    return finish_choice(rules, &choices);
}

static phrase branches_phrase(schema_reader *reader, const conjunction *all, branching choice,
                              string_role role) {
    grammar *rules = reader->rules;
    if (choice.is_exclusive && !reader->style.is_lenient)
        check_exclusive(reader, all, choice);

    word_list choices = {0};
    for (size_t i = 0; i < json_array_size(choice.branches) && !has_failed(rules); i++) {
        conjunction branch = *all;
        add_schema(reader, &branch, json_array_get(choice.branches, i));
        push_word(rules, &choices, declare_value(reader, &branch, role));
    }
    return finish_choice(rules, &choices);
}

static phrase typed_phrase(schema_reader *reader, const conjunction *all, string_role role) {
    grammar *rules = reader->rules;
    value_types types = written_types(all);
    if (!types)
        return note_contradiction(reader, all, "no 'type' is allowed");

    word_list choices = {0};
    if (types & TYPE_NULL || (reader->style.is_lenient && is_nullable(all)))
        push_word(rules, &choices, value_literal(reader, json_null()));
    if (types & TYPE_BOOLEAN) {
        push_word(rules, &choices, value_literal(reader, json_true()));
        push_word(rules, &choices, value_literal(reader, json_false()));
    }

    if (types & TYPE_NUMBER)
        push_word(rules, &choices, number_phrase(reader, all, !(types & TYPE_FRACTION)));
    if (types & TYPE_STRING)
        push_word(rules, &choices, string_phrase(reader, all, role));
    if (types & TYPE_ARRAY)
        push_word(rules, &choices, array_phrase(reader, all));
    if (types & TYPE_OBJECT)
        push_word(rules, &choices, object_phrase(reader, all));
    return finish_choice(rules, &choices);
}

static phrase meaning_of(schema_reader *reader, conjunction *all, string_role role) {
    json_t *values = list_values(reader, all);
    if (values)
        return listed_phrase(reader, all, values, role);

    branching choice = take_branching(all);
    if (choice.branches)
        return branches_phrase(reader, all, choice, role);
    return typed_phrase(reader, all, role);
}

/* Defining one may declare more, so a recursive schema needs no recursion here. */
static phrase read_schema(schema_reader *reader, const json_t *schema) {
    grammar *rules = reader->rules;
    size_t first = reader->conjunctions.count;
    conjunction all = {0};
    add_schema(reader, &all, schema);
    phrase whole =
        declare_value(reader, &all, reader->style.bare_string ? AS_WHOLE_VALUE : AS_VALUE);

    for (size_t i = first; i < reader->conjunctions.count && !has_failed(rules); i++) {
        interned entry = reader->conjunctions.entries[i];
        string_role role = load_conjunction(entry, &all);
        spend_work(rules, 64 * all.count);
        define_phrase(rules, entry.value, meaning_of(reader, &all, role));
    }
    return whole;
}

/* Whole schemas ------------------------------------------------------------------------------ */

static phrase read_whole_schema(schema_reader *reader, const json_t *schema) {
    grammar *rules = reader->rules;
    if (!json_is_object(schema) && !json_is_boolean(schema) && !reader->style.is_lenient)
        return fail_grammar(rules, BP_INVALID, "the schema must be an object, or true");

    phrase whole = read_schema(reader, schema);
    if (!is_satisfiable(rules, whole)) {
        const char *reason = reader->contradiction.message;
        if (!*reason)
            reason = "it is false, or what is 'required' or asked for by 'minItems' is false or "
                     "nests without end";

        if (reader->style.is_lenient)
            whole = read_schema(reader, NULL);
        else
            fail_grammar(rules, BP_INVALID, "no value satisfies the schema: %s", reason);
    }

    free_interner(&reader->checked);
    free_interner(&reader->conjunctions);
    return has_failed(rules) ? NO_PHRASE : whole;
}

phrase schema_phrase(grammar *rules, const json_t *schema, const json_t *root,
                     const value_style *style) {
    schema_reader reader = {.rules = rules, .root = root ? root : schema};
    if (style)
        reader.style = *style;
    return read_whole_schema(&reader, schema);
}

/* Jansson recurses for each level, so this looks first. */
static bool nests_too_deep(const char *source) {
    int depth = 0;
    bool in_string = false;
    for (const char *at = source; *at && depth <= DEEPEST_NESTING; at++) {
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '"')
            in_string = !in_string;
        else if (!in_string)
            depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
    }
    return depth > DEEPEST_NESTING;
}

phrase schema_text_phrase(grammar *rules, const char *source) {
    if (!check_source(rules, source, "schema"))
        return NO_PHRASE;
    if (nests_too_deep(source))
        return fail_grammar(rules, BP_INVALID, "the schema nests deeper than the limit of %d",
                            DEEPEST_NESTING);

    schema_reader reader = {.rules = rules};
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_error_t problem;
    json_t *schema = json_loads(source, flags, &problem);

    /* As in the bound of an unsigned 64-bit integer. */
    if (!schema && json_error_code(&problem) == json_error_numeric_overflow) {
        reader.has_rounded_integers = true;
        schema = json_loads(source, flags | JSON_DECODE_INT_AS_REAL, &problem);
    }
    if (!schema)
        return fail_grammar(rules, BP_INVALID, "the schema isn't JSON: line %d, column %d: %s",
                            problem.line, problem.column, problem.text);

    reader.root = schema;
    phrase whole = read_whole_schema(&reader, schema);
    json_decref(schema);
    return whole;
}
