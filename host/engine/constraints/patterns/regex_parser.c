/* Reads a regular expression's structure: choices, sequences, repeats, groups and assertions. */
#include "regex.h"

#define DEEPEST_LOOKAHEAD 3

static regex add_node(grammar *rules, regex_node *head, const regex *parts, size_t count) {
    if (has_failed(rules))
        return 0;

    head->part_count = (uint32_t)count;
    head->has_assertion = head->kind >= REGEX_START;
    for (size_t i = 0; i < count; i++)
        head->has_assertion |= node_of(rules, parts[i])->has_assertion;

    word_list words = {0};
    push_words(rules, &words, head, WORDS_IN(*head));
    push_words(rules, &words, parts, count);
    regex added = number_words(rules, &rules->arrays, words.words, words.count);
    free(words.words);
    return added;
}

static regex plain_node(grammar *rules, regex_kind kind) {
    return add_node(rules, &(regex_node){.kind = kind}, NULL, 0);
}

static regex character_node(grammar *rules, character_set set) {
    return add_node(rules, &(regex_node){.kind = REGEX_CHARACTER, .value = set}, NULL, 0);
}

static regex repeat_node(grammar *rules, regex part, uint32_t least, uint32_t most) {
    return add_node(rules, &(regex_node){.kind = REGEX_REPEAT, .value = least, .most = most}, &part,
                    1);
}

/* Frees the list. */
static regex finish_node(grammar *rules, regex_kind kind, word_list *parts) {
    regex whole;
    if (parts->count == 1)
        whole = parts->words[0];
    else
        whole = add_node(rules, &(regex_node){.kind = kind}, parts->words, parts->count);

    free(parts->words);
    return whole;
}

static bool take_text(regex_reader *reader, const char *text) {
    if (!starts_with(reader->at, text))
        return false;

    reader->at += strlen(text);
    return true;
}

/* Reads "{m}", "{m,}", "{,n}" or "{m,n}". Any other brace is an ordinary character. */
static bool take_counts(regex_reader *reader, uint32_t *least, uint32_t *most) {
    if (*reader->at != '{')
        return false;

    const char *at = reader->at + 1;
    *least = 0;
    bool has_count = take_decimal(&at, least);
    *most = *least;
    if (*at == ',') {
        at++;
        *most = UNBOUNDED;
        has_count |= take_decimal(&at, most);
    }
    if (!has_count || *at != '}')
        return false;

    if (*least > *most)
        reject_regex(reader, "the least count is more than the most");
    reader->at = at + 1;
    return true;
}

static bool take_quantifier(regex_reader *reader, uint32_t *least, uint32_t *most) {
    char sign = *reader->at;
    if (sign != '*' && sign != '+' && sign != '?')
        return take_counts(reader, least, most);

    reader->at++;
    *least = sign == '+';
    *most = sign == '?' ? 1 : UNBOUNDED;
    return true;
}

// NOLINTBEGIN(misc-no-recursion): no deeper than DEEPEST_NESTING

static regex read_choice(regex_reader *reader);

static regex read_lookahead(regex_reader *reader, bool is_negated) {
    grammar *rules = reader->rules;
    if (reader->lookahead_depth == DEEPEST_LOOKAHEAD)
        return refuse_in_regex(reader, "a lookahead within three others");

    /* To be sure that a text doesn't match, it must not match for any engine. */
    reader->lookahead_depth++;
    reader->is_generous ^= is_negated;
    regex parts[] = {read_choice(reader), plain_node(rules, REGEX_ANYTHING)};
    reader->is_generous ^= is_negated;
    reader->lookahead_depth--;

    regex rest = add_node(rules, &(regex_node){.kind = REGEX_SEQUENCE}, parts, 2);
    return add_node(rules, &(regex_node){.kind = REGEX_AHEAD, .value = is_negated}, &rest, 1);
}

/* After "(?". */
static void read_flags(regex_reader *reader) {
    bool is_on = true;
    for (; *reader->at && *reader->at != ':' && *reader->at != ')'; reader->at++) {
        if (*reader->at == '-') {
            is_on = false;
        } else if (*reader->at == 'i') {
            reader->ignores_case = is_on;
        } else if (*reader->at == 's') {
            reader->dot_matches_all = is_on;
        } else if (*reader->at != 'u') {
            refuse_in_regex(reader, "a flag other than i, s and u, or this kind of group,");
            return;
        }
    }
}

/* From after its opening parenthesis to before its closing one. */
static regex read_group_body(regex_reader *reader) {
    if (take_text(reader, "?=") || take_text(reader, "?!"))
        return read_lookahead(reader, reader->at[-1] == '!');
    if (starts_with(reader->at, "?<=") || starts_with(reader->at, "?<!"))
        return refuse_in_regex(reader, "a lookbehind");
    if (starts_with(reader->at, "?P="))
        return refuse_in_regex(reader, "a backreference");
    if (starts_with(reader->at, "?>"))
        return refuse_in_regex(reader, "an atomic group");

    if (take_text(reader, "?<") || take_text(reader, "?P<")) {
        reader->at += strcspn(reader->at, ">()");
        if (!take_text(reader, ">"))
            return reject_regex(reader, "a group's name must end with >");
    } else if (take_text(reader, "?")) {
        read_flags(reader);
        take_text(reader, ":");
    }
    return read_choice(reader);
}

static regex read_group(regex_reader *reader) {
    if (reader->depth == DEEPEST_NESTING)
        return reject_regex(reader, "groups nest deeper than the limit of 128");

    regex_reader outer = *reader;
    reader->at++;
    reader->depth++;
    regex body = read_group_body(reader);
    reader->depth--;

    if (!take_text(reader, ")"))
        return reject_regex(&outer, "this ( is never closed");

    /* Flags end with their group, unless it holds nothing else, as "(?i)" does. */
    if (outer.at[1] != '?' || outer.at + 2 + strspn(outer.at + 2, "isu-") != reader->at - 1) {
        reader->ignores_case = outer.ignores_case;
        reader->dot_matches_all = outer.dot_matches_all;
    }
    return body;
}

static regex read_atom(regex_reader *reader) {
    grammar *rules = reader->rules;
    if (*reader->at == '(')
        return read_group(reader);
    if (take_text(reader, "^") || take_text(reader, "\\A"))
        return plain_node(rules, REGEX_START);

    if (take_text(reader, "$") || take_text(reader, "\\Z") || take_text(reader, "\\z")) {
        /* Python and PCRE let a last newline follow. */
        regex newline = character_node(rules, one_character(rules, '\n'));
        regex rest = repeat_node(rules, newline, 0, reader->is_generous);
        return add_node(rules, &(regex_node){.kind = REGEX_END}, &rest, 1);
    }

    if (starts_with(reader->at, "\\b") || starts_with(reader->at, "\\B"))
        return refuse_in_regex(reader, "a word boundary (\\b or \\B)");

    regex_reader ahead = *reader;
    uint32_t least, most;
    if (take_quantifier(&ahead, &least, &most))
        return reject_regex(reader, "there is nothing to repeat");
    return character_node(rules, read_regex_character(reader));
}

static regex read_repeat(regex_reader *reader) {
    regex atom = read_atom(reader);
    uint32_t least, most;
    if (!take_quantifier(reader, &least, &most))
        return atom;
    if (*reader->at == '+')
        return refuse_in_regex(reader, "a possessive repeat");

    /* A lazy repeat matches the same texts. */
    take_text(reader, "?");
    return repeat_node(reader->rules, atom, least, most);
}

static regex read_choice(regex_reader *reader) {
    grammar *rules = reader->rules;
    word_list choices = {0};
    do {
        word_list parts = {0};
        while (*reader->at && *reader->at != '|' && *reader->at != ')' && !has_failed(rules))
            push_word(rules, &parts, read_repeat(reader));
        push_word(rules, &choices, finish_node(rules, REGEX_SEQUENCE, &parts));
    } while (take_text(reader, "|"));

    return finish_node(rules, REGEX_CHOICE, &choices);
}

/* Anchors ------------------------------------------------------------------------------------ */

/* Puts `padding` at one end of a pattern, or instead removes the anchor there, if it has one. Most
 * patterns are then left without assertions. */
static regex settle_anchor(grammar *rules, regex pattern, regex_kind anchor, regex padding) {
    if (has_failed(rules))
        return 0;

    const regex_node *node = node_of(rules, pattern);
    if (node->kind == anchor)
        return plain_node(rules, REGEX_SEQUENCE);

    word_list parts = {0};
    if (node->has_assertion && (node->kind == REGEX_CHOICE || node->kind == REGEX_SEQUENCE)) {
        uint32_t end = anchor == REGEX_START ? 0 : node->part_count - 1;
        for (uint32_t i = 0; i < node->part_count; i++) {
            regex part = node->parts[i];
            if (node->kind == REGEX_CHOICE || i == end)
                part = settle_anchor(rules, part, anchor, padding);
            push_word(rules, &parts, part);
        }
        return finish_node(rules, node->kind, &parts);
    }

    push_word(rules, &parts, anchor == REGEX_START ? padding : pattern);
    push_word(rules, &parts, anchor == REGEX_START ? pattern : padding);
    return finish_node(rules, REGEX_SEQUENCE, &parts);
}

// NOLINTEND(misc-no-recursion)

regex parse_regex(grammar *rules, const char *source, regex_flags flags) {
    if (!check_source(rules, source, "regular expression"))
        return 0;

    regex_reader reader = {rules, source, source, .is_generous = flags & REGEX_GENEROUS};
    regex pattern = read_choice(&reader);
    if (*reader.at)
        return reject_regex(&reader, "this ) closes nothing");

    regex before = plain_node(rules, REGEX_SEQUENCE), after = before;
    if (flags & REGEX_SEARCH) {
        before = repeat_node(rules, character_node(rules, all_characters(rules)), 0, UNBOUNDED);
        after = plain_node(rules, REGEX_ANYTHING);
    }

    /* A generous $ is more than the end of the text, so it stays. */
    if (flags & REGEX_GENEROUS)
        pattern =
            add_node(rules, &(regex_node){.kind = REGEX_SEQUENCE}, (regex[]){pattern, after}, 2);
    else
        pattern = settle_anchor(rules, pattern, REGEX_END, after);
    return settle_anchor(rules, pattern, REGEX_START, before);
}
