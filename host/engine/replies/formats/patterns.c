/* Matching a pattern against text that is still growing. Nothing is tried twice: a choice takes its
 * first branch that fits, and a run takes all that it can. Every run is bounded, and so is the text
 * that a partial match holds back. */
#include <ctype.h>

#include "formats.h"

#define LONGEST_RUN 256

bp_status make_pattern(const bp_tokenizer *tokenizer, const char *source, reply_pattern *pattern,
                       bp_error *error) {
    reply_buffer marked = {0};
    add_marking_tokens(&marked, tokenizer, span_of_string(source ? source : ""));

    *pattern = (reply_pattern){""};
    if (marked.length && marked.length < sizeof pattern->text)
        memcpy(pattern->text, marked.bytes, marked.length);
    free(marked.bytes);

    if (marked.has_failed)
        return NO_MEMORY(error);
    return BP_OK;
}

typedef struct {
    text_span text;
    bool is_last;
    const tool_list *tools;
    pattern_match found; /* its length is the place reached */
} pattern_matcher;

static text_span unmatched_text(const pattern_matcher *matcher) {
    return span_after(matcher->text, matcher->found.length);
}

static match_kind match_byte(pattern_matcher *matcher, char byte) {
    text_span rest = unmatched_text(matcher);
    if (!rest.length)
        return matcher->is_last ? MATCH_NONE : MATCH_PARTIAL;
    if (*rest.bytes != byte)
        return MATCH_NONE;

    matcher->found.length++;
    return MATCH_WHOLE;
}

/* `following` is the pattern's next byte. */
static bool continues_run(char run, char following, char byte) {
    switch (run) {
    case AT_GAP: return is_blank_byte(byte);
    case AT_ANY_NUMBER: return isdigit((uint8_t)byte);
    case AT_ANY_HEADER: return byte != '\n';
    case AT_ARGUMENT_KEY: return byte != following && byte != '\n' && byte != TOKEN_LEAD;
    default: return byte && byte != following && strchr(WORD_BYTES, byte);
    }
}

/* A header may hold other markers than the one that ends it, which is the rest of the pattern. */
static bool ends_header(const char *following, text_span text) {
    return memcmp(following, text.bytes, MIN(strlen(following), text.length)) == 0;
}

static match_kind match_run(pattern_matcher *matcher, char run, const char *following) {
    text_span rest = unmatched_text(matcher);
    size_t longest = run == AT_GAP ? MOST_BLANKS : LONGEST_RUN;
    size_t length = 0;
    while (length < rest.length && continues_run(run, *following, rest.bytes[length])) {
        if (run == AT_ANY_HEADER && ends_header(following, span_after(rest, length)))
            break;
        if (++length > longest)
            return MATCH_NONE;
    }

    if (length == rest.length && !matcher->is_last)
        return MATCH_PARTIAL;
    if (!length && run != AT_GAP && run != AT_ANY_HEADER)
        return MATCH_NONE;

    if (run == AT_ARGUMENT_KEY)
        matcher->found.key = span_before(rest, length);
    if (run == AT_ARGUMENT_TYPE)
        matcher->found.type = span_before(rest, length);
    matcher->found.length += length;
    return MATCH_WHOLE;
}

/* One name may be the start of another, so the longest wins. */
static match_kind match_name(pattern_matcher *matcher) {
    text_span rest = unmatched_text(matcher);
    const offered_tool *best = NULL;
    size_t best_length = 0;
    matcher->found.reached_name = true;
    for (size_t i = 0; matcher->tools && i < matcher->tools->count; i++) {
        const offered_tool *tool = &matcher->tools->items[i];
        size_t length = strlen(tool->name);
        if (memcmp(tool->name, rest.bytes, MIN(length, rest.length)) != 0)
            continue;
        if (length > rest.length && !matcher->is_last)
            return MATCH_PARTIAL;

        if (length <= rest.length && length > best_length) {
            best = tool;
            best_length = length;
        }
    }

    matcher->found.tool = best;
    matcher->found.length += best_length;
    return best ? MATCH_WHOLE : MATCH_NONE;
}

static match_kind match_element(pattern_matcher *matcher, const char *element) {
    if (is_blank_byte(*element))
        return match_run(matcher, AT_GAP, element + 1);

    switch (*element) {
    case AT_TOOL_NAME: return match_name(matcher);
    case AT_ARGUMENT_KEY:
    case AT_ARGUMENT_TYPE:
    case AT_ANY_WORD:
    case AT_ANY_NUMBER:
    case AT_ANY_HEADER:
    case AT_GAP: return match_run(matcher, *element, element + 1);
    case AT_LINE_END:
        return match_byte(matcher, '\n') == MATCH_PARTIAL ? MATCH_PARTIAL : MATCH_WHOLE;
    case AT_CALL_BEGUN: matcher->found.has_begun = true; return MATCH_WHOLE;
    default: return match_byte(matcher, *element);
    }
}

static match_kind match_branch(pattern_matcher *matcher, const char *element) {
    match_kind kind = MATCH_WHOLE;
    for (; kind == MATCH_WHOLE && *element != AT_OR && *element != AT_END_OF_CHOICE; element++)
        kind = match_element(matcher, element);
    return kind;
}

static match_kind match_choice(pattern_matcher *matcher, const char *choice) {
    size_t start = matcher->found.length;
    match_kind kind = match_branch(matcher, choice + 1);
    if (kind != MATCH_NONE)
        return kind;

    matcher->found.length = start;
    return match_branch(matcher, strchr(choice, AT_OR) + 1);
}

pattern_match match_pattern(const reply_pattern *pattern, text_span text, bool is_last,
                            const tool_list *tools) {
    pattern_matcher matcher = {.text = text, .is_last = is_last, .tools = tools};
    match_kind kind = *pattern->text ? MATCH_WHOLE : MATCH_NONE;
    for (const char *element = pattern->text; *element && kind == MATCH_WHOLE; element++) {
        if (*element == AT_EITHER) {
            kind = match_choice(&matcher, element);
            element = strchr(element, AT_END_OF_CHOICE);
        } else {
            kind = match_element(&matcher, element);
        }
    }

    matcher.found.kind = kind;
    return matcher.found;
}

static bool starts_optional_part(const char *element) {
    return *element == AT_EITHER && strchr(element, AT_OR)[1] == AT_END_OF_CHOICE;
}

void spell_pattern(reply_buffer *buffer, const bp_tokenizer *tokenizer,
                   const reply_pattern *pattern, const char *name, const char *around_name) {
    for (const char *element = pattern->text; *element; element++) {
        if (*element == TOKEN_LEAD) {
            add_span(buffer, traits_of_token(tokenizer, marked_token_id(element)).spelling);
            element += TOKEN_SIZE - 1;
        } else if (*element == AT_TOOL_NAME) {
            add_words(buffer, around_name);
            add_words(buffer, name);
            add_words(buffer, around_name);
        } else if (*element == AT_ANY_WORD || *element == AT_ANY_NUMBER) {
            add_words(buffer, "0");
        } else if (*element == AT_OR || starts_optional_part(element)) {
            element = strchr(element, AT_END_OF_CHOICE);
        } else if ((uint8_t)*element >= ' ' || is_blank_byte(*element)) {
            add_span(buffer, (text_span){element, 1});
        }
    }
}

bool is_bare_pattern(const reply_pattern *pattern) {
    const char *text = pattern->text;
    if (*text == '[')
        return !isupper((uint8_t)text[1]);
    return !may_start_tag(*text);
}
