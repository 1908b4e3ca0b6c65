/* oneOf is anyOf where no value satisfies two branches. This proves that, or gives up. */
#include "reader.h"

/* How far to look into members, items and further branches for a difference. */
#define DEEPEST_PROOF 8

static bool counts_differ(const conjunction *a, const conjunction *b, const char *least,
                          const char *most) {
    count_range first = counts_of(a, least, most), second = counts_of(b, least, most);
    return first.most < second.least || second.most < first.least;
}

static bool lies_below(number_range a, number_range b) {
    return a.high < b.low || (a.high == b.low && (a.excludes_high || b.excludes_low));
}

static bool numbers_differ(schema_reader *reader, const conjunction *a, const conjunction *b) {
    number_range first = range_of(reader, a), second = range_of(reader, b);
    return lies_below(first, second) || lies_below(second, first);
}

static bool strings_differ(schema_reader *reader, const conjunction *written,
                           const conjunction *other) {
    if (counts_differ(written, other, "minLength", "maxLength"))
        return true;

    const json_t *schema = schema_with(other, "pattern");
    automaton matched;
    if (!schema ||
        !read_pattern(reader, schema, "pattern", view_of_string(json_object_get(schema, "pattern")),
                      REGEX_GENEROUS, &matched))
        return false;

    automaton texts = texts_of(reader, written, &(count_range){0, UNBOUNDED});
    return intersect_automata(reader->rules, texts, matched).state_count == 0;
}

// NOLINTBEGIN(misc-no-recursion): no deeper than DEEPEST_PROOF

/* Whether it is certain that no value that is written for the first satisfies the second. */
static bool never_satisfies(schema_reader *reader, const conjunction *written,
                            const conjunction *other, uint32_t depth);

static bool arrays_differ(schema_reader *reader, const conjunction *written,
                          const conjunction *other, uint32_t depth) {
    if (counts_differ(written, other, "minItems", "maxItems"))
        return true;
    if (!counts_of(written, "minItems", "maxItems").least &&
        !counts_of(other, "minItems", "maxItems").least)
        return false;

    conjunction first, second;
    find_item(reader, written, 0, &first);
    find_item(reader, other, 0, &second);
    return never_satisfies(reader, &first, &second, depth + 1);
}

/* By a member that `asker`, which is one of the two, requires. */
static bool members_differ(schema_reader *reader, const conjunction *written,
                           const conjunction *other, const conjunction *asker, uint32_t depth) {
    for (uint32_t i = 0; i < asker->count; i++) {
        const json_t *required = json_object_get(asker->schemas[i], "required");
        for (size_t j = 0; j < json_array_size(required) && !has_failed(reader->rules); j++) {
            text_view name = view_of_string(json_array_get(required, j));
            if (asker == other && !may_write_member(reader->rules, written, name))
                return true;

            conjunction first, second;
            find_member(reader, written, name, &first);
            find_member(reader, other, name, &second);
            if (never_satisfies(reader, &first, &second, depth + 1))
                return true;
        }
    }
    return false;
}

static bool types_differ(schema_reader *reader, const conjunction *written,
                         const conjunction *other, uint32_t depth) {
    value_types common = written_types(written) & allowed_types(other);
    if (common & (TYPE_NULL | TYPE_BOOLEAN))
        return false;
    if (common & TYPE_NUMBER && !numbers_differ(reader, written, other))
        return false;
    if (common & TYPE_STRING && !strings_differ(reader, written, other))
        return false;
    if (common & TYPE_ARRAY && !arrays_differ(reader, written, other, depth))
        return false;

    return !(common & TYPE_OBJECT) || members_differ(reader, written, other, other, depth) ||
           members_differ(reader, written, other, written, depth);
}

/* Releases the list. */
static bool admits_none(schema_reader *reader, const conjunction *all, json_t *values) {
    bool admits = false;
    for (size_t i = 0; !admits && i < json_array_size(values); i++)
        admits = admits_value(reader, all, json_array_get(values, i));

    json_decref(values);
    return !admits;
}

/* With each branch of a choice that `split`, which is one of the two, has yet to settle. */
static bool holds_for_branches(schema_reader *reader, const conjunction *written,
                               const conjunction *other, const conjunction *split, uint32_t depth) {
    conjunction rest = *split;
    branching choice = take_branching(&rest);
    for (size_t i = 0; i < json_array_size(choice.branches); i++) {
        conjunction branch = rest;
        add_schema(reader, &branch, json_array_get(choice.branches, i));
        if (!never_satisfies(reader, split == written ? &branch : written,
                             split == written ? other : &branch, depth + 1))
            return false;
    }
    return choice.branches != NULL;
}

static bool never_satisfies(schema_reader *reader, const conjunction *written,
                            const conjunction *other, uint32_t depth) {
    if (depth > DEEPEST_PROOF || !spend_work(reader->rules, 64))
        return false;

    json_t *values = list_values(reader, written);
    if (values)
        return admits_none(reader, other, values);

    /* What is written is known only once its branches are chosen. */
    conjunction probe = *written;
    if (take_branching(&probe).branches)
        return holds_for_branches(reader, written, other, written, depth);
    if (types_differ(reader, written, other, depth))
        return true;

    values = list_values(reader, other);
    if (values)
        return admits_none(reader, written, values);
    return holds_for_branches(reader, written, other, other, depth);
}

// NOLINTEND(misc-no-recursion)

void check_exclusive(schema_reader *reader, const conjunction *context, branching choice) {
    size_t count = json_array_size(choice.branches);
    for (size_t i = 0; i < count && !has_failed(reader->rules); i++) {
        conjunction written = *context;
        add_schema(reader, &written, json_array_get(choice.branches, i));

        /* Listed values are judged by the whole oneOf, so those that satisfy two are left out. */
        if (schema_with(&written, "const") || schema_with(&written, "enum"))
            continue;

        for (size_t j = 0; j < count && !has_failed(reader->rules); j++) {
            conjunction other = {0};
            add_schema(reader, &other, json_array_get(choice.branches, j));
            if (j != i && !never_satisfies(reader, &written, &other, 0))
                refuse_keyword(reader, BP_UNSUPPORTED, choice.schema, "oneOf",
                               "can't be enforced, as a value might satisfy both branch %zu and "
                               "branch %zu; use 'anyOf', or give each a required 'const' member",
                               MIN(i, j), MAX(i, j));
        }
    }
}
