/* Gathers the schemas that one value must satisfy, and reads what they ask for together. */
#include "reader.h"

static void add_term(schema_reader *reader, conjunction *all, const json_t *schema) {
    for (uint32_t i = 0; i < all->count; i++)
        if (all->schemas[i] == schema)
            return;

    if (all->count == MOST_TERMS)
        refuse_keyword(reader, BP_UNSUPPORTED, all->schemas[0], "allOf",
                       "joins more than the limit of %d schemas", MOST_TERMS);
    else
        all->schemas[all->count++] = schema;
}

// NOLINTNEXTLINE(misc-no-recursion): check_schema limits the depth
void add_schema(schema_reader *reader, conjunction *all, const json_t *schema) {
    all->is_false |= json_is_false(schema);
    if (!spend_work(reader->rules, 32 + 4 * json_object_size(schema)) ||
        !check_schema(reader, schema))
        return;

    /* What it builds on comes first, as do a base class's members. */
    add_schema(reader, all, follow_reference(reader, schema));
    const json_t *parts = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(parts); i++)
        add_schema(reader, all, json_array_get(parts, i));

    if (has_own_demands(schema))
        add_term(reader, all, schema);
}

value_types allowed_types(const conjunction *all) {
    value_types types = all->is_false ? 0 : ALL_TYPES;
    for (uint32_t i = 0; i < all->count; i++)
        types &= types_allowed_by(all->schemas[i]);
    return types;
}

value_types written_types(const conjunction *all) {
    value_types allowed = allowed_types(all), implied = 0;
    if (allowed != ALL_TYPES)
        return allowed;

    for (uint32_t i = 0; i < all->count; i++)
        implied |= types_implied_by(all->schemas[i]);
    return implied ? implied : allowed;
}

count_range counts_of(const conjunction *all, const char *least_keyword, const char *most_keyword) {
    double least = 0, most = UNBOUNDED;
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *limit = json_object_get(all->schemas[i], most_keyword);
        if (json_is_number(limit) && json_number_value(limit) >= 0)
            most = MIN(most, json_number_value(limit));
        least = MAX(least, json_number_value(json_object_get(all->schemas[i], least_keyword)));
    }
    return (count_range){(uint32_t)MIN(least, UNBOUNDED - 1), (uint32_t)most};
}

const json_t *schema_with(const conjunction *all, const char *keyword) {
    for (uint32_t i = 0; i < all->count; i++)
        if (json_object_get(all->schemas[i], keyword))
            return all->schemas[i];
    return NULL;
}

const json_t *schema_of_unique_items(const conjunction *all) {
    for (uint32_t i = 0; i < all->count; i++)
        if (json_is_true(json_object_get(all->schemas[i], "uniqueItems")))
            return all->schemas[i];
    return NULL;
}

bool is_nullable(const conjunction *all) {
    return json_is_true(json_object_get(schema_with(all, "nullable"), "nullable"));
}

branching take_branching(conjunction *all) {
    for (uint32_t i = 0; i < all->count; i++) {
        for (unsigned flag = SETTLED_ANY_OF; flag <= SETTLED_ONE_OF; flag *= 2) {
            const json_t *branches =
                json_object_get(all->schemas[i], flag == SETTLED_ONE_OF ? "oneOf" : "anyOf");
            if (json_is_array(branches) && !(all->settled[i] & flag)) {
                all->settled[i] |= flag;
                return (branching){all->schemas[i], branches, flag == SETTLED_ONE_OF};
            }
        }
    }
    return (branching){0};
}

/* Members and items -------------------------------------------------------------------------- */

static bool pattern_matches(schema_reader *reader, const json_t *schema, const char *pattern,
                            regex_flags flags, text_view name) {
    automaton texts;
    return read_pattern(reader, schema, "patternProperties", (text_view){pattern, strlen(pattern)},
                        flags, &texts) &&
           automaton_accepts(reader->rules, texts, name);
}

void find_member(schema_reader *reader, const conjunction *all, text_view name,
                 conjunction *member) {
    *member = (conjunction){0};
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *schema = all->schemas[i];
        const json_t *listed =
            json_object_getn(json_object_get(schema, "properties"), name.bytes, name.length);
        add_schema(reader, member, listed);

        /* Where engines disagree on a match, the member satisfies the schemas of both outcomes. */
        bool is_covered = listed != NULL;
        const char *pattern;
        const json_t *part;
        json_object_foreach (json_object_get(schema, "patternProperties"), pattern, part) {
            if (pattern_matches(reader, schema, pattern, REGEX_GENEROUS, name))
                add_schema(reader, member, part);
            is_covered |= pattern_matches(reader, schema, pattern, 0, name);
        }

        if (!is_covered)
            add_schema(reader, member, json_object_get(schema, "additionalProperties"));
    }
}

void find_names(schema_reader *reader, const conjunction *all, conjunction *names) {
    *names = (conjunction){0};
    for (uint32_t i = 0; i < all->count; i++)
        add_schema(reader, names, json_object_get(all->schemas[i], "propertyNames"));
}

const json_t *prefix_of(const json_t *schema) {
    const json_t *items = json_object_get(schema, "items");
    return json_is_array(items) ? items : json_object_get(schema, "prefixItems");
}

void find_item(schema_reader *reader, const conjunction *all, size_t index, conjunction *item) {
    *item = (conjunction){0};
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *schema = all->schemas[i], *prefix = prefix_of(schema);
        const json_t *items = json_object_get(schema, "items");

        /* Before 2020, a list of "items" was the prefix, and "additionalItems" the rest. */
        if (index < json_array_size(prefix))
            add_schema(reader, item, json_array_get(prefix, index));
        else if (json_is_array(items))
            add_schema(reader, item, json_object_get(schema, "additionalItems"));
        else
            add_schema(reader, item, items);
    }
}
