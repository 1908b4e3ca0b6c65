/* The parser's steps within tool calls.
 *
 * A call that a grammar binds is streamed. Any other is held until its arguments are whole, since
 * it may yet prove to be malformed, and then it is text. */
#include "steps.h"

pattern_match match_call_head(const reply_parser *parser, size_t at) {
    const parser_settings *settings = &parser->settings;
    pattern_match best = {.kind = MATCH_NONE};
    for (size_t i = 0; settings->calls && i < MOST_CALL_HEADS; i++) {
        const reply_pattern *head = &settings->calls->heads[i];
        if (parser->place != AT_MESSAGE_START && is_bare_pattern(head))
            continue;

        pattern_match match = match_marker(parser, head, at);
        if (match.kind == MATCH_WHOLE && settings->refuses_calls)
            continue;
        if (match.kind > best.kind || (match.kind && match.kind == best.kind && match.has_begun))
            best = match;
    }
    return best;
}

/* As in "use the <tool_call> tag". A grammar would force a call on a model that meant none. */
static bool may_be_mentioned(const reply_parser *parser, size_t at) {
    text_span text = unsettled_text(parser);
    int before = at ? text.bytes[at - 1] : parser->previous;
    return parser->place == IN_TEXT && text.bytes[at] != TOKEN_LEAD && before &&
           strchr(" `'\"(", before);
}

static void begin_arguments(reply_parser *parser, const pattern_match *head, size_t at) {
    start_arguments(&parser->arguments, head->tool);
    parser->cursor = parser->settled + at + head->length;
    parser->is_announced = false;
    parser->place = IN_ARGUMENTS;
}

void enter_call(reply_parser *parser, const pattern_match *head, size_t at) {
    bool is_whole = head->kind == MATCH_WHOLE;
    parser->has_begun = is_whole || (head->has_begun && !may_be_mentioned(parser, at));
    if (is_whole && !parser->is_priming)
        begin_arguments(parser, head, at);
    else
        parser->is_waiting = true;
}

void leave_call(reply_parser *parser, reply_place place) {
    parser->place = place;
    parser->has_begun = false;
    parser->is_offered = false;
    parser->is_bound = parser->settings.is_always_bound;
}

text_span take_begun_call(reply_parser *parser) {
    if (!parser->has_begun || parser->is_offered || parser->is_bound ||
        parser->settings.refuses_calls)
        return (text_span){"", 0};

    parser->is_offered = true;
    text_span text = unsettled_text(parser);
    return span_after(text, count_blanks(text));
}

static bp_status give_call_so_far(reply_parser *parser, bp_error *error) {
    reply_sink sink = parser->sink;
    TRY(settle_markup(parser, parser->cursor - parser->settled, BP_EVENT_TEXT, error));
    if (!parser->is_announced) {
        const char *name = parser->arguments.tool->name;
        parser->is_announced = true;
        parser->has_begun = false;
        TRY(sink.take(sink.user, BP_EVENT_CALL, parser->call_count++, name, strlen(name), error));
    }

    text_span json = span_of_buffer(&parser->arguments.json);
    parser->arguments.json.length = 0;
    if (!json.length)
        return BP_OK;
    return sink.take(sink.user, BP_EVENT_ARGUMENTS, parser->call_count - 1, json.bytes, json.length,
                     error);
}

bp_status step_in_arguments(reply_parser *parser, bp_error *error) {
    text_span rest = span_after(span_of_buffer(&parser->pending), parser->cursor);
    reading_result result = read_arguments(&parser->arguments, &rest, parser->ending == ENDS_HERE);
    parser->cursor = parser->pending.length - rest.length;
    if (arguments_lack_memory(&parser->arguments))
        return NO_MEMORY(error);

    if (result == READING_FAILED) {
        leave_call(parser, IN_TEXT);
        return settle_content(parser, parser->cursor - parser->settled, BP_EVENT_TEXT, error);
    }

    if (result == READING_DONE)
        parser->place = parser->settings.takes_one_call ? AFTER_ONLY_CALL : AFTER_ARGUMENTS;
    else
        parser->is_waiting = true;

    bool is_sure = result == READING_DONE || parser->is_bound || parser->is_announced;
    if (is_sure || parser->ending == CUT_SHORT)
        return give_call_so_far(parser, error);
    return BP_OK;
}

bp_status step_after_arguments(reply_parser *parser, bp_error *error) {
    const parser_settings *settings = &parser->settings;
    text_span text = unsettled_text(parser);
    pattern_match next = match_pattern(&settings->calls->next, text, false, settings->tools);
    if (next.kind == MATCH_WHOLE) {
        begin_arguments(parser, &next, 0);
        return BP_OK;
    }

    /* If the reply ends within these markers, what there is of them is dropped. */
    pattern_match last = match_pattern(&settings->calls->last, text, false, settings->tools);
    if (next.kind == MATCH_PARTIAL || last.kind == MATCH_PARTIAL) {
        parser->is_waiting = true;
        return BP_OK;
    }

    leave_call(parser, AT_MESSAGE_START);
    parser->is_after_close = true;
    return settle_markup(parser, last.kind == MATCH_WHOLE ? last.length : 0, BP_EVENT_TEXT, error);
}
