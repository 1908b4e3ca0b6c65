/* Arrays and objects. */
#include "reader.h"

/* Arrays ------------------------------------------------------------------------------------- */

static phrase item_phrase(schema_reader *reader, const conjunction *all, size_t index) {
    conjunction item;
    find_item(reader, all, index, &item);
    return value_phrase(reader, &item);
}

static phrase list_phrase(grammar *rules, const list_member *members, size_t count, phrase other,
                          count_range counts, bool any_order) {
    bool is_uncounted =
        !counts.least && (counts.most == UNBOUNDED || (other == NO_PHRASE && counts.most >= count));
    if (any_order && is_uncounted)
        return unordered_phrase(rules, members, count, other, json_comma(rules));
    return ordered_phrase(rules, members, count, other, json_comma(rules), counts.least,
                          counts.most);
}

/* An array that holds each of the values at most once. */
static phrase subset_phrase(schema_reader *reader, const json_t *values, count_range counts) {
    grammar *rules = reader->rules;
    list_member *members = NEW_ARRAY(list_member, json_array_size(values));
    if (!members)
        return fail_for_memory(rules);

    size_t count = 0;
    for (size_t i = 0; i < json_array_size(values); i++)
        if (!is_listed(reader, values, i, json_array_get(values, i)))
            members[count++].text = value_literal(reader, json_array_get(values, i));

    phrase items = list_phrase(rules, members, count, NO_PHRASE, counts, true);
    free(members);
    return json_brackets(rules, "[]", items, false);
}

/* From one item on. */
static phrase items_phrase(schema_reader *reader, const conjunction *all, uint32_t listed,
                           count_range counts) {
    grammar *rules = reader->rules;
    phrase comma = json_comma(rules), rest = EMPTY_PHRASE;
    listed = MIN(MAX(listed, 1), counts.most);

    if (counts.most > listed) {
        uint32_t least = counts.least > listed ? counts.least - listed : 0;
        uint32_t most = counts.most == UNBOUNDED ? UNBOUNDED : counts.most - listed;
        rest = repeat_phrase(rules, SEQUENCE(rules, comma, item_phrase(reader, all, listed)), least,
                             most);
    }

    for (uint32_t i = listed; i-- > 1;) {
        rest = SEQUENCE(rules, comma, item_phrase(reader, all, i), rest);
        if (i >= counts.least)
            rest = optional_phrase(rules, rest);
    }
    return listed ? SEQUENCE(rules, item_phrase(reader, all, 0), rest) : NO_PHRASE;
}

phrase array_phrase(schema_reader *reader, const conjunction *all) {
    count_range counts = counts_of(all, "minItems", "maxItems");
    if (counts.least > counts.most)
        return note_contradiction(reader, all, "'minItems' is more than 'maxItems'");

    uint32_t listed = 0;
    bool has_rest = false;
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *schema = all->schemas[i], *items = json_object_get(schema, "items");
        listed = MAX(listed, (uint32_t)json_array_size(prefix_of(schema)));
        has_rest |= (items && !json_is_array(items)) || json_object_get(schema, "additionalItems");
    }

    /* A tuple gets no more items than it lists, unless it asks for them. */
    if (listed && !has_rest && counts.most == UNBOUNDED)
        counts.most = MAX(listed, counts.least);

    const json_t *unique = schema_of_unique_items(all);
    if (unique && counts.most > 1) {
        conjunction item;
        find_item(reader, all, 0, &item);
        json_t *values = listed ? NULL : list_values(reader, &item);
        if (values) {
            phrase subset = subset_phrase(reader, values, counts);
            json_decref(values);
            return subset;
        }
        refuse_keyword(reader, BP_UNSUPPORTED, unique, "uniqueItems",
                       "can be enforced only for items that come from an 'enum'");
    }

    return json_brackets(reader->rules, "[]", items_phrase(reader, all, listed, counts),
                         counts.least == 0);
}

/* Objects: the members that have names ------------------------------------------------------- */

/* Whether it gets members that neither have a name in the schema nor match a pattern. */
static bool is_open(const conjunction *all) {
    return schema_with(all, "additionalProperties") || schema_with(all, "minProperties") ||
           (!schema_with(all, "properties") && !schema_with(all, "patternProperties"));
}

bool may_write_member(grammar *rules, const conjunction *all, text_view name) {
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *required = json_object_get(all->schemas[i], "required");
        for (size_t j = 0; j < json_array_size(required) && spend_work(rules, 2); j++) {
            text_view other = view_of_string(json_array_get(required, j));
            if (other.length == name.length && !memcmp(other.bytes, name.bytes, name.length))
                return true;
        }
        if (json_object_getn(json_object_get(all->schemas[i], "properties"), name.bytes,
                             name.length))
            return true;
    }
    return is_open(all) || schema_with(all, "patternProperties");
}

static void add_names(grammar *rules, json_t *names, const json_t *list, bool are_required) {
    for (size_t i = 0; i < json_array_size(list) && spend_work(rules, 16); i++) {
        text_view name = view_of_string(json_array_get(list, i));
        if (name.bytes && json_object_setn_new_nocheck(names, name.bytes, name.length,
                                                       json_boolean(are_required)))
            fail_for_memory(rules);
    }
}

/* A new object of the names in order, each with whether it is required. */
static json_t *gather_names(schema_reader *reader, const conjunction *all, const json_t *choices) {
    grammar *rules = reader->rules;
    json_t *names = json_object();
    if (!names)
        fail_for_memory(rules);

    for (uint32_t i = 0; i < all->count; i++) {
        const char *name;
        const json_t *schema;
        json_object_foreach (json_object_get(all->schemas[i], "properties"), name, schema) {
            if (spend_work(rules, 16) && json_object_set_new_nocheck(names, name, json_false()))
                fail_for_memory(rules);
        }
    }

    if (is_open(all))
        add_names(rules, names, choices, false);
    for (uint32_t i = 0; i < all->count; i++)
        add_names(rules, names, json_object_get(all->schemas[i], "required"), true);
    return names;
}

static phrase named_member(schema_reader *reader, const conjunction *all, text_view name,
                           bool is_required) {
    conjunction member;
    find_member(reader, all, name, &member);
    if (!member.is_false && admits_name(reader, all, name))
        return json_member(reader->rules, string_literal(reader, name, AS_KEY),
                           value_phrase(reader, &member));

    if (is_required)
        note_contradiction(reader, all, "a member that is 'required' is also forbidden");
    return NO_PHRASE;
}

/* Objects: the other members ----------------------------------------------------------------- */

/* Those whose names are `texts`, and match `pattern` of `owner` but no other. With a null pattern,
 * those that match none. */
static phrase members_by_pattern(schema_reader *reader, const conjunction *all, automaton texts,
                                 count_range lengths, const json_t *owner, const char *pattern) {
    grammar *rules = reader->rules;
    conjunction member = {0};
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *schema = all->schemas[i], *part;
        const char *source;
        json_object_foreach (json_object_get(schema, "patternProperties"), source, part) {
            bool is_chosen = source == pattern;
            if (is_chosen)
                add_schema(reader, &member, part);

            automaton matched;
            if (!read_pattern(reader, schema, "patternProperties",
                              (text_view){source, strlen(source)}, is_chosen ? 0 : REGEX_GENEROUS,
                              &matched))
                continue;
            if (is_chosen)
                texts = intersect_automata(rules, texts, matched);
            else
                texts = subtract_automata(rules, texts, matched);
        }

        if (schema != owner)
            add_schema(reader, &member, json_object_get(schema, "additionalProperties"));
    }

    if (member.is_false || !texts.state_count)
        return NO_PHRASE;
    return json_member(rules, string_among(reader, texts, lengths, AS_KEY),
                       value_phrase(reader, &member));
}

static bool forbids_others(const conjunction *all) {
    for (uint32_t i = 0; i < all->count; i++)
        if (json_is_false(json_object_get(all->schemas[i], "additionalProperties")))
            return true;
    return !is_open(all);
}

static phrase other_members(schema_reader *reader, const conjunction *all, conjunction *keys,
                            const text_view *names, size_t count) {
    grammar *rules = reader->rules;
    if (!(allowed_types(keys) & TYPE_STRING) ||
        (forbids_others(all) && !schema_with(all, "patternProperties")))
        return NO_PHRASE;
    if (take_branching(keys).branches)
        refuse_keyword(reader, BP_UNSUPPORTED, schema_with(all, "propertyNames"), "propertyNames",
                       "can't be enforced with 'anyOf' or 'oneOf' in it");

    count_range lengths = counts_of(keys, "minLength", "maxLength");
    automaton texts = texts_of(reader, keys, &lengths);
    if (has_failed(rules))
        return NO_PHRASE;

    texts = subtract_automata(rules, texts, automaton_of_texts(rules, names, count));
    if (blame_keyword(reader, schema_with(all, "additionalProperties"), "additionalProperties"))
        return NO_PHRASE;

    word_list kinds = {0};
    if (is_open(all))
        push_word(rules, &kinds, members_by_pattern(reader, all, texts, lengths, NULL, NULL));

    for (uint32_t i = 0; i < all->count; i++) {
        const char *pattern;
        const json_t *part;
        json_object_foreach (json_object_get(all->schemas[i], "patternProperties"), pattern, part) {
            if (!has_failed(rules))
                push_word(
                    rules, &kinds,
                    members_by_pattern(reader, all, texts, lengths, all->schemas[i], pattern));
        }
    }
    return finish_choice(rules, &kinds);
}

/* Objects ------------------------------------------------------------------------------------ */

static phrase members_phrase(schema_reader *reader, const conjunction *all,
                             const list_member *members, size_t count, phrase other) {
    count_range counts = counts_of(all, "minProperties", "maxProperties");
    size_t required = 0;
    for (size_t i = 0; i < count; i++)
        required += members[i].is_required;

    if (counts.least > count + 1 && counts.least <= counts.most && other != NO_PHRASE) {
        refuse_keyword(reader, BP_UNSUPPORTED, schema_with(all, "minProperties"), "minProperties",
                       "can't be enforced, as members without names in the schema might repeat");
        counts.least = 0;
    }
    if (counts.least <= required)
        counts.least = 0;

    phrase list =
        list_phrase(reader->rules, members, count, other, counts, reader->style.any_order);
    if (list == NO_PHRASE)
        note_contradiction(reader, all,
                           "no object fits its 'required', 'minProperties' and 'maxProperties'");
    return list;
}

phrase object_phrase(schema_reader *reader, const conjunction *all) {
    grammar *rules = reader->rules;
    conjunction keys;
    find_names(reader, all, &keys);
    json_t *choices = list_values(reader, &keys), *named = gather_names(reader, all, choices);

    list_member *members = NEW_ARRAY(list_member, json_object_size(named));
    text_view *names = NEW_ARRAY(text_view, json_object_size(named));
    phrase list = NO_PHRASE;
    if (members && names) {
        size_t count = 0;
        text_view name;
        const json_t *flag;
        json_object_keylen_foreach (named, name.bytes, name.length, flag) {
            bool is_required = json_is_true(flag);
            members[count] =
                (list_member){named_member(reader, all, name, is_required), is_required};
            names[count++] = name;
        }

        phrase other = choices ? NO_PHRASE : other_members(reader, all, &keys, names, count);
        list = members_phrase(reader, all, members, count, other);
    } else {
        fail_for_memory(rules);
    }

    free(members);
    free(names);
    json_decref(choices);
    json_decref(named);
    return json_brackets(rules, "{}", list, false);
}
