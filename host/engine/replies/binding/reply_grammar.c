/* The grammar of a reply's calls, and that of a whole reply. */
#include "rules.h"

static phrase plain_marker(grammar *rules, const reply_pattern *marker) {
    return marker_phrase(rules, marker, (pattern_filling){0});
}

static phrase parting_lines(grammar *rules) {
    return repeat_phrase(rules, literal_phrase(rules, "\n"), 0, MOST_PARTING_LINES);
}

/* Calls -------------------------------------------------------------------------------------- */

typedef struct {
    const offered_tool *tools;
    size_t count;
    phrase *arguments, *branches; /* for each tool */
} callable_tools;

/* A marker that names a tool, and then that tool's arguments. */
static phrase call_phrase(grammar *rules, const reply_pattern *marker,
                          const callable_tools *callable) {
    const char *name = strchr(marker->text, AT_TOOL_NAME);
    if (!name)
        return NO_PHRASE;

    for (size_t i = 0; i < callable->count; i++) {
        pattern_filling filling = {.name = callable->tools[i].name};
        callable->branches[i] = SEQUENCE(
            rules, elements_phrase(rules, name, strchr(name, 0), filling), callable->arguments[i]);
    }
    return SEQUENCE(rules, elements_phrase(rules, marker->text, name, (pattern_filling){0}),
                    choice_phrase(rules, callable->branches, callable->count));
}

phrase build_calls_grammar(grammar *rules, void *user) {
    const reply_rules *job = user;
    const parser_settings *settings = &job->parser->settings;
    const call_format *format = settings->calls;
    const offered_tool *named = job->request->named;
    callable_tools callable = {.tools = named ? named : settings->tools->items,
                               .count = named ? 1 : settings->tools->count};
    callable.arguments = NEW_ARRAY(phrase, 2 * callable.count);
    if (!callable.arguments)
        return fail_grammar(rules, BP_OUT_OF_MEMORY, "out of host memory");

    callable.branches = callable.arguments + callable.count;
    for (size_t i = 0; i < callable.count; i++)
        callable.arguments[i] = arguments_phrase(rules, format, &callable.tools[i]);

    phrase heads[MOST_CALL_HEADS];
    for (size_t i = 0; i < MOST_CALL_HEADS; i++)
        heads[i] = call_phrase(rules, &format->heads[i], &callable);
    phrase next = named ? NO_PHRASE : call_phrase(rules, &format->next, &callable);
    free(callable.arguments);

    phrase calls = SEQUENCE(rules, choice_phrase(rules, heads, MOST_CALL_HEADS),
                            repeat_phrase(rules, next, 0, UNBOUNDED),
                            plain_marker(rules, &format->last), parting_lines(rules));
    bool is_single = named || (format->is_untrained && settings->is_always_bound);
    return repeat_phrase(rules, calls, 1, format->repeats && !is_single ? UNBOUNDED : 1);
}

/* The whole reply ---------------------------------------------------------------------------- */

static phrase text_phrase(grammar *rules, const bp_request_options *options) {
    if (options->tool_choice == BP_TOOLS_REQUIRED)
        return NO_PHRASE;
    if (options->constraint_kind)
        return constraint_phrase(rules, options->constraint_kind, options->constraint);
    return any_text(rules);
}

/* What may follow the reasoning, or stand without any. */
static phrase answer_phrase(grammar *rules, reply_rules *job) {
    const reply_parser *parser = job->parser;
    const reply_frame *frame = parser->settings.frame;
    phrase text = text_phrase(rules, job->request->options);
    phrase close = plain_marker(rules, &frame->close_text);
    phrase closed_text = SEQUENCE(rules, text, optional_phrase(rules, close));

    phrase calls = NO_PHRASE;
    if (parser->settings.calls && !parser->settings.refuses_calls)
        calls = SEQUENCE(rules, marker_blanks(rules), build_calls_grammar(rules, job));

    phrase calls_after_text =
        SEQUENCE(rules, close, plain_marker(rules, &frame->next_message), calls);
    if (parser->place == IN_TEXT && parser->is_text_opened)
        return CHOICE(rules, closed_text, calls_after_text);
    if (parser->place == IN_TEXT)
        return text;

    /* Some models open a text, if an empty one, before every call. */
    phrase marked_text = NO_PHRASE;
    if (*frame->open_text.text)
        marked_text = SEQUENCE(
            rules, optional_phrase(rules, literal_phrase(rules, " ")),
            plain_marker(rules, &frame->open_text),
            CHOICE(rules, closed_text, frame->has_channels ? calls_after_text : NO_PHRASE));
    return CHOICE(rules, marked_text, frame->has_channels ? NO_PHRASE : text, calls);
}

static phrase reasoning_phrase(grammar *rules, const reply_frame *frame) {
    reply_pattern close = essence_of_marker(&frame->close_reasoning);
    if (*close.text)
        return text_through(rules, close.text);
    return SEQUENCE(rules, any_text(rules), plain_marker(rules, &frame->close_reasoning));
}

phrase build_reply_grammar(grammar *rules, void *user) {
    const reply_parser *parser = ((const reply_rules *)user)->parser;
    const reply_frame *frame = parser->settings.frame;
    phrase answer = answer_phrase(rules, user);
    phrase next_answer = SEQUENCE(rules, plain_marker(rules, &frame->next_message), answer);
    if (parser->place == AT_MESSAGE_START && parser->has_reasoned)
        return next_answer;
    if (!is_reasoning(parser) && !may_open_reasoning(parser))
        return answer;

    phrase reasoned =
        SEQUENCE(rules, reasoning_phrase(rules, frame), parting_lines(rules), next_answer);
    if (is_reasoning(parser))
        return reasoned;

    phrase blank = optional_phrase(rules, one_byte_of(rules, " \n"));
    return CHOICE(rules, answer,
                  SEQUENCE(rules, blank, plain_marker(rules, &frame->open_reasoning), reasoned));
}
