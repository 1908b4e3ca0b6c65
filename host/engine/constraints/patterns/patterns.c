/* From regular expressions and markers to phrases. */
#include "patterns.h"

#include "regex.h"

// NOLINTNEXTLINE(misc-no-recursion): as deep as the expression, which the parser limits
static phrase spell_directly(grammar *rules, regex pattern, char quote) {
    if (has_failed(rules))
        return NO_PHRASE;

    const regex_node *node = node_of(rules, pattern);
    if (node->kind == REGEX_CHARACTER)
        return character_phrase(rules, node->value, quote);
    if (node->kind == REGEX_ANYTHING)
        return repeat_phrase(rules, character_phrase(rules, all_characters(rules), quote), 0,
                             UNBOUNDED);
    if (node->kind == REGEX_REPEAT)
        return repeat_phrase(rules, spell_directly(rules, node->parts[0], quote), node->value,
                             node->most);

    word_list parts = {0};
    for (uint32_t i = 0; i < node->part_count; i++)
        push_word(rules, &parts, spell_directly(rules, node->parts[i], quote));
    if (node->kind == REGEX_CHOICE)
        return finish_choice(rules, &parts);
    return finish_sequence(rules, &parts);
}

phrase spell_regex(grammar *rules, regex pattern, char quote) {
    if (has_failed(rules))
        return NO_PHRASE;
    if (!node_of(rules, pattern)->has_assertion)
        return spell_directly(rules, pattern, quote);
    return spell_automaton(rules, automaton_of_regex(rules, pattern), quote, 0, UNBOUNDED);
}

phrase regex_phrase(grammar *rules, const char *source) {
    regex pattern = parse_regex(rules, source, 0);
    if (has_failed(rules))
        return NO_PHRASE;

    phrase texts = spell_regex(rules, pattern, 0);
    if (rules->status == BP_UNSUPPORTED)
        prefix_error(&rules->error, "the regular expression can't be enforced");
    return texts;
}

phrase text_without(grammar *rules, const char *marker) {
    return spell_automaton(rules, marker_automaton(rules, marker, false), 0, 0, UNBOUNDED);
}

phrase text_through(grammar *rules, const char *marker) {
    return spell_automaton(rules, marker_automaton(rules, marker, true), 0, 0, UNBOUNDED);
}
