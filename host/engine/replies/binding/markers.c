/* Patterns as phrases. The parser matches all that these allow. */
#include "rules.h"

#define MOST_GRAMMAR_BLANKS 16
#define LONGEST_GRAMMAR_WORD 48
#define GRAMMAR_WORD_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

phrase marker_blanks(grammar *rules) {
    return repeat_phrase(rules, one_byte_of(rules, " \n"), 0, MOST_GRAMMAR_BLANKS);
}

static phrase word_phrase(grammar *rules, const char *word) {
    if (word)
        return literal_phrase(rules, word);
    return repeat_phrase(rules, one_byte_of(rules, GRAMMAR_WORD_BYTES), 1, LONGEST_GRAMMAR_WORD);
}

static bool is_plain_byte(char byte) {
    return (uint8_t)byte > ' ' && byte != TOKEN_LEAD;
}

/* Moves *start past the element, or past a run of them that makes one phrase. */
static phrase element_phrase(grammar *rules, const char **start, pattern_filling filling) {
    const char *element = (*start)++;
    if (is_plain_byte(*element)) {
        while (is_plain_byte(**start))
            ++*start;
        return bytes_phrase(rules, element, (size_t)(*start - element));
    }

    switch (*element) {
    case TOKEN_LEAD:
        *start = element + TOKEN_SIZE;
        return token_phrase(rules, marked_token_id(element));
    case AT_TOOL_NAME: return word_phrase(rules, filling.name);
    case AT_ARGUMENT_KEY: return word_phrase(rules, filling.key);
    case AT_ARGUMENT_TYPE: return word_phrase(rules, filling.type);
    case AT_ANY_WORD: return word_phrase(rules, NULL);
    case AT_ANY_NUMBER: return repeat_phrase(rules, byte_between(rules, '0', '9'), 1, 4);
    case AT_LINE_END: return optional_phrase(rules, literal_phrase(rules, "\n"));
    case AT_CALL_BEGUN:
    case AT_ANY_HEADER: return EMPTY_PHRASE;
    default: *start += strspn(*start, " \t\r\n" GAP); return marker_blanks(rules);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): choices don't nest
phrase elements_phrase(grammar *rules, const char *start, const char *end,
                       pattern_filling filling) {
    phrase parts[sizeof(reply_pattern)] = {EMPTY_PHRASE};
    size_t count = 0;
    while (start < end) {
        if (*start != AT_EITHER) {
            parts[count++] = element_phrase(rules, &start, filling);
            continue;
        }

        const char *middle = strchr(start, AT_OR);
        const char *last = strchr(start, AT_END_OF_CHOICE);
        parts[count++] = CHOICE(rules, elements_phrase(rules, start + 1, middle, filling),
                                elements_phrase(rules, middle + 1, last, filling));
        start = last + 1;
    }
    return sequence_phrase(rules, parts, MAX(count, 1));
}

phrase marker_phrase(grammar *rules, const reply_pattern *marker, pattern_filling filling) {
    return elements_phrase(rules, marker->text, strchr(marker->text, 0), filling);
}

reply_pattern essence_of_marker(const reply_pattern *marker) {
    reply_pattern essence = {""};
    const char *start = marker->text + strspn(marker->text, LINE_END);
    if (*start == AT_EITHER)
        start = strchr(start, AT_END_OF_CHOICE) + 1;
    if (!strchr(start, TOKEN_LEAD))
        memcpy(essence.text, start, strlen(start));
    return essence;
}
