/* Strings: their patterns, formats and lengths, and the quotes around them. */
#include "reader.h"

/* What a string may hold. It is a literal, or else a pattern, or else an automaton's texts. */
typedef struct {
    text_view literal;
    const regex *pattern;
    automaton texts;
    count_range lengths;
} string_contents;

static bool is_raw(const schema_reader *reader, string_role role) {
    const value_style *style = &reader->style;
    return style->quote != NO_PHRASE || (role == AS_WHOLE_VALUE && style->bare_string) ||
           (role == AS_KEY && style->bare_keys);
}

static phrase spell_contents(grammar *rules, const string_contents *contents, char quote) {
    if (contents->pattern)
        return spell_regex(rules, *contents->pattern, quote);
    if (!contents->literal.bytes)
        return spell_automaton(rules, contents->texts, quote, contents->lengths.least,
                               contents->lengths.most);

    word_list parts = {0};
    const char *at = contents->literal.bytes, *end = at + contents->literal.length;
    while (at < end && !has_failed(rules))
        push_word(rules, &parts,
                  character_phrase(rules, one_character(rules, take_character(&at)), quote));
    return finish_sequence(rules, &parts);
}

static phrase within_quotes(grammar *rules, const string_contents *contents, char quote) {
    phrase mark = bytes_phrase(rules, &quote, 1);
    return SEQUENCE(rules, mark, spell_contents(rules, contents, quote), mark);
}

static phrase spell_string(schema_reader *reader, const string_contents *contents,
                           string_role role) {
    grammar *rules = reader->rules;
    const value_style *style = &reader->style;
    if (!is_raw(reader, role)) {
        phrase single = style->single_quotes ? within_quotes(rules, contents, '\'') : NO_PHRASE;
        return CHOICE(rules, within_quotes(rules, contents, '"'), single);
    }

    phrase text = spell_contents(rules, contents, 0);
    if ((role == AS_WHOLE_VALUE && style->bare_string) || (role == AS_KEY && style->bare_keys))
        return text;
    return SEQUENCE(rules, style->quote, text, style->quote);
}

phrase string_literal(schema_reader *reader, text_view text, string_role role) {
    return spell_string(reader, &(string_contents){.literal = text}, role);
}

phrase string_among(schema_reader *reader, automaton texts, count_range lengths, string_role role) {
    grammar *rules = reader->rules;
    if (role == AS_KEY && reader->style.bare_keys) {
        regex word = parse_regex(rules, "[^\\x00- :,=\"'<>{}()\\[\\]]+", 0);
        texts = intersect_automata(rules, texts, automaton_of_regex(rules, word));
    } else if (is_raw(reader, role) && reader->style.raw_end) {
        texts =
            intersect_automata(rules, texts, marker_automaton(rules, reader->style.raw_end, false));
    }

    string_contents contents = {.texts = texts, .lengths = lengths};
    return shared_phrase(rules, spell_string(reader, &contents, role));
}

/* Patterns and formats ----------------------------------------------------------------------- */

/* JSON can put a zero in a pattern, where the parser needs an escape. */
static regex parse_pattern(grammar *rules, text_view source, regex_flags flags) {
    static const char zero[] = "\\x00";
    char *text = NEW_ARRAY(char, source.length *strlen(zero) + 1);
    if (!text)
        return fail_for_memory(rules);

    char *out = text;
    for (size_t i = 0; i < source.length; i++) {
        if (source.bytes[i])
            *out++ = source.bytes[i];
        else
            out = stpcpy(out, zero);
    }

    regex pattern = parse_regex(rules, text, flags | REGEX_SEARCH);
    free(text);
    return pattern;
}

bool read_pattern(schema_reader *reader, const json_t *schema, const char *keyword,
                  text_view source, regex_flags flags, automaton *texts) {
    grammar *rules = reader->rules;
    if (!source.bytes || has_failed(rules))
        return false;

    *texts = automaton_of_regex(rules, parse_pattern(rules, source, flags));
    return !blame_keyword(reader, schema, keyword);
}

/* Null if there is nothing to enforce. */
static const string_format *format_of(schema_reader *reader, const json_t *schema) {
    const char *name = json_string_value(json_object_get(schema, "format"));
    if (!name)
        return NULL;

    /* zod gives its own formats a pattern too, which says all there is to say. */
    const string_format *format = find_string_format(name);
    if (!format && !json_object_get(schema, "pattern"))
        refuse_keyword(reader, BP_UNSUPPORTED, schema, "format",
                       "can't be enforced, as '%.100s' isn't a known format; give a 'pattern'",
                       name);

    if (!format || !format->pattern || (format->is_narrow && reader->style.is_lenient))
        return NULL;
    return format;
}

static void narrow_texts(schema_reader *reader, const json_t *schema, const char *keyword,
                         automaton *texts, automaton other) {
    if (has_failed(reader->rules))
        return;

    automaton common = intersect_automata(reader->rules, *texts, other);
    if (!blame_keyword(reader, schema, keyword))
        *texts = common;
}

automaton texts_of(schema_reader *reader, const conjunction *all, count_range *lengths) {
    grammar *rules = reader->rules;
    automaton texts = any_text_automaton(rules), matched;
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *schema = all->schemas[i];
        text_view source = view_of_string(json_object_get(schema, "pattern"));
        if (read_pattern(reader, schema, "pattern", source, 0, &matched))
            narrow_texts(reader, schema, "pattern", &texts, matched);

        const string_format *format = format_of(reader, schema);
        if (!format)
            continue;
        matched = automaton_of_regex(rules, parse_regex(rules, format->pattern, 0));
        narrow_texts(reader, schema, "format", &texts, matched);
        if (format->longest)
            lengths->most = MIN(lengths->most, format->longest);
    }
    return texts;
}

/* The schema whose pattern is all that is asked of the string, or null. */
static const json_t *find_lone_pattern(const conjunction *all) {
    const json_t *found = NULL;
    for (uint32_t i = 0; i < all->count; i++) {
        if (!json_is_string(json_object_get(all->schemas[i], "pattern")))
            continue;
        if (found)
            return NULL;
        found = all->schemas[i];
    }
    return schema_with(all, "format") ? NULL : found;
}

static phrase pattern_phrase(schema_reader *reader, const json_t *schema, string_role role) {
    grammar *rules = reader->rules;
    regex pattern = parse_pattern(rules, view_of_string(json_object_get(schema, "pattern")), 0);
    return shared_phrase(rules,
                         spell_string(reader, &(string_contents){.pattern = &pattern}, role));
}

phrase string_phrase(schema_reader *reader, const conjunction *all, string_role role) {
    grammar *rules = reader->rules;
    count_range lengths = counts_of(all, "minLength", "maxLength");
    if (lengths.least > lengths.most)
        return note_contradiction(reader, all, "'minLength' is more than 'maxLength'");

    const json_t *culprit = find_lone_pattern(all);
    bool is_direct =
        culprit && !lengths.least && lengths.most == UNBOUNDED && !is_raw(reader, role);
    automaton texts = {0};
    if (!is_direct) {
        texts = texts_of(reader, all, &lengths);
        culprit = schema_with(all, "minLength");
    }
    if (has_failed(rules))
        return NO_PHRASE;

    phrase string;
    if (is_direct)
        string = pattern_phrase(reader, culprit, role);
    else
        string = string_among(reader, texts, lengths, role);

    if (culprit && blame_keyword(reader, culprit, is_direct ? "pattern" : "minLength"))
        return string_among(reader, any_text_automaton(rules), (count_range){0, lengths.most},
                            role);
    if (string == NO_PHRASE)
        return note_contradiction(
            reader, all, "no string fits its 'pattern', 'format', 'minLength' and 'maxLength'");
    return string;
}
