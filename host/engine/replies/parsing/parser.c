/* The parser's steps outside of tool calls. */
#include "steps.h"

void start_parser(reply_parser *parser, const parser_settings *settings) {
    *parser = (reply_parser){
        .settings = *settings,
        .is_bound = settings->is_always_bound,
        .arguments = {.literal = {.tokenizer = settings->tokenizer, .format = settings->calls},
                      .tools = settings->tools}};
}

void free_parser(reply_parser *parser) {
    free(parser->pending.bytes);
    free_argument_reader(&parser->arguments);
}

static bp_status wait_for_more(reply_parser *parser) {
    parser->is_waiting = true;
    return BP_OK;
}

/* The start of a message --------------------------------------------------------------------- */

bool may_open_reasoning(const reply_parser *parser) {
    return parser->place == AT_MESSAGE_START && !parser->has_reasoned && !parser->has_text &&
           !parser->settings.frame->is_guessed;
}

/* Within text, a marker that ordinary tokens can spell may be what the text is about. */
static bool is_unmistakable(const reply_frame *frame, const reply_pattern *marker) {
    return *marker->text == TOKEN_LEAD || (frame->has_channels && !is_bare_pattern(marker));
}

static bool heeds_reasoning_markers(const reply_parser *parser) {
    const reply_frame *frame = parser->settings.frame;
    if (is_unmistakable(frame, &frame->open_reasoning))
        return true;
    if (parser->settings.is_exact)
        return may_open_reasoning(parser);
    return !parser->has_text;
}

/* Of the blanks before a text, those that only part it from the marker before. */
static size_t count_parting_blanks(const reply_parser *parser, text_span blanks) {
    if (!parser->is_after_close || parser->has_text)
        return 0;
    if (parser->settings.is_exact)
        return MIN(strspn(blanks.bytes, "\n"), MIN(blanks.length, MOST_PARTING_LINES));

    const char *last_line_end = memrchr(blanks.bytes, '\n', blanks.length);
    if (last_line_end)
        return (size_t)(last_line_end - blanks.bytes) + 1;
    return blanks.length == 1;
}

static bp_status begin_unmarked_text(reply_parser *parser, size_t blanks, bp_error *error) {
    size_t parting = count_parting_blanks(parser, span_before(unsettled_text(parser), blanks));
    leave_call(parser, IN_TEXT);
    parser->is_text_opened = false;
    return settle_markup(parser, parting, parser->has_reasoned ? BP_EVENT_REASONING : BP_EVENT_TEXT,
                         error);
}

static bp_status step_at_start(reply_parser *parser, bp_error *error) {
    const reply_frame *frame = parser->settings.frame;
    text_span text = unsettled_text(parser);
    size_t blanks = count_blanks(text);
    if (blanks > MOST_BLANKS)
        return begin_unmarked_text(parser, MOST_BLANKS, error);
    if (blanks == text.length && (parser->ending == MORE_COMES || parser->is_after_close))
        return wait_for_more(parser);

    pattern_match head = match_call_head(parser, blanks);
    if (head.kind != MATCH_NONE) {
        enter_call(parser, &head, blanks);
        return BP_OK;
    }

    const struct {
        const reply_pattern *marker;
        reply_place place;
        bool is_about_reasoning;
    } moves[] = {{&frame->open_reasoning, IN_REASONING, true},
                 {&frame->close_reasoning, AT_MESSAGE_START, true},
                 {&frame->open_text, IN_TEXT, false},
                 {&frame->other_text, IN_TEXT, false},
                 {&frame->close_text, AT_MESSAGE_START, false},
                 {&frame->next_message, AT_MESSAGE_START, false}};

    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        if (moves[i].is_about_reasoning && !heeds_reasoning_markers(parser))
            continue;

        pattern_match match = match_marker(parser, moves[i].marker, blanks);
        if (match.kind == MATCH_PARTIAL)
            return wait_for_more(parser);
        if (match.kind == MATCH_NONE)
            continue;

        leave_call(parser, moves[i].place);
        parser->is_after_close = parser->is_fresh = parser->is_text_opened = true;
        return settle_markup(parser, blanks + match.length,
                             moves[i].is_about_reasoning ? BP_EVENT_REASONING : BP_EVENT_TEXT,
                             error);
    }
    return begin_unmarked_text(parser, blanks, error);
}

/* Reasoning and text ------------------------------------------------------------------------- */

/* The first marker in the unsettled text, whole or in part. */
typedef struct {
    size_t at; /* the text's length if there is none */
    pattern_match match;
    enum { FOUND_CLOSE, FOUND_CALL, FOUND_OPENING } role;
} found_marker;

static bool try_marker(const reply_parser *parser, const reply_pattern *marker,
                       found_marker *found) {
    found->match = match_marker(parser, marker, found->at);
    return found->match.kind != MATCH_NONE;
}

static bool is_marker_in_reasoning(const reply_parser *parser, found_marker *found) {
    found->role = FOUND_CLOSE;
    if (try_marker(parser, &parser->settings.frame->close_reasoning, found))
        return true;
    if (parser->place == IN_DOUBT || parser->reasoning_has_calls)
        return false;

    found->role = FOUND_CALL;
    found->match = match_call_head(parser, found->at);
    return found->match.kind != MATCH_NONE;
}

static bool is_marker_in_text(const reply_parser *parser, found_marker *found) {
    const reply_frame *frame = parser->settings.frame;
    found->role = FOUND_CLOSE;
    bool may_close = parser->is_text_opened || is_unmistakable(frame, &frame->close_text);
    if (may_close && try_marker(parser, &frame->close_text, found))
        return true;
    if (parser->settings.is_exact)
        return false;

    found->role = FOUND_CALL;
    found->match = match_call_head(parser, found->at);
    if (found->match.kind != MATCH_NONE)
        return true;

    found->role = FOUND_OPENING;
    const reply_pattern *openings[] = {&frame->open_reasoning, &frame->open_text,
                                       &frame->other_text};
    for (size_t i = 0; i < COUNT_OF(openings); i++)
        if (is_unmistakable(frame, openings[i]) && try_marker(parser, openings[i], found))
            return true;
    return false;
}

static found_marker find_marker(const reply_parser *parser, size_t start) {
    size_t length = unsettled_text(parser).length;
    for (found_marker found = {.at = start}; found.at < length; found.at++) {
        if (is_reasoning(parser) && is_marker_in_reasoning(parser, &found))
            return found;
        if (!is_reasoning(parser) && is_marker_in_text(parser, &found))
            return found;
    }
    return (found_marker){.at = length, .role = FOUND_CALL};
}

/* The blanks before a marker are its own, and so are held back where one may yet come. */
static size_t count_held_blanks(const reply_parser *parser, const found_marker *found) {
    if (found->match.kind == MATCH_NONE && parser->ending != MORE_COMES)
        return 0;

    const char *text = unsettled_text(parser).bytes;
    size_t count = 0;
    while (count < MIN(found->at, MOST_BLANKS) && is_blank_byte(text[found->at - count - 1]))
        count++;
    return count;
}

static bp_status step_in_reasoning(reply_parser *parser, bp_error *error) {
    parser->has_reasoned = true;
    if (parser->is_fresh) {
        TRY(settle_markup(parser, count_blanks(unsettled_text(parser)), BP_EVENT_REASONING, error));
        parser->is_fresh = !unsettled_text(parser).length;
    }

    found_marker found = find_marker(parser, 0);
    size_t blanks = count_held_blanks(parser, &found);
    TRY(settle_content(parser, found.at - blanks, BP_EVENT_REASONING, error));
    if (found.match.kind != MATCH_WHOLE)
        return wait_for_more(parser);

    if (found.role == FOUND_CALL) {
        parser->place = IN_DOUBT;
        parser->cursor = parser->settled;
        return BP_OK;
    }

    parser->place = AT_MESSAGE_START;
    parser->is_after_close = true;
    parser->reasoning_has_calls = false;
    return settle_markup(parser, blanks + found.match.length, BP_EVENT_REASONING, error);
}

/* Some models draft a call as they reason, and some forget to close their reasoning before one. */
static bp_status step_in_doubt(reply_parser *parser) {
    found_marker found = find_marker(parser, parser->cursor - parser->settled);
    parser->cursor = parser->settled + found.at;
    if (found.match.kind == MATCH_WHOLE || parser->ending == CUT_SHORT) {
        parser->place = IN_REASONING;
        parser->reasoning_has_calls = true;
    } else if (parser->ending == ENDS_HERE) {
        parser->place = AT_MESSAGE_START;
        parser->is_after_close = true;
    } else {
        parser->is_waiting = true;
    }
    return BP_OK;
}

static bp_status step_in_text(reply_parser *parser, bp_error *error) {
    const parser_settings *settings = &parser->settings;
    found_marker found = find_marker(parser, 0);
    bool takes_calls = settings->calls && !settings->refuses_calls && !settings->is_exact;
    size_t blanks = 0;
    if (takes_calls && (found.role == FOUND_CALL || found.match.kind == MATCH_PARTIAL))
        blanks = count_held_blanks(parser, &found);

    /* If what seemed to begin a call has become text, the next one starts afresh. */
    if (found.at > blanks)
        leave_call(parser, IN_TEXT);
    TRY(settle_content(parser, found.at - blanks, BP_EVENT_TEXT, error));

    if (found.role == FOUND_CALL && found.match.kind != MATCH_NONE) {
        enter_call(parser, &found.match, blanks);
        return BP_OK;
    }
    if (found.match.kind != MATCH_WHOLE)
        return wait_for_more(parser);

    parser->place = AT_MESSAGE_START;
    parser->is_after_close = true;
    return settle_markup(parser, found.role == FOUND_CLOSE ? found.match.length : 0, BP_EVENT_TEXT,
                         error);
}

static bp_status take_step(reply_parser *parser, bp_error *error) {
    switch (parser->place) {
    case AT_MESSAGE_START: return step_at_start(parser, error);
    case IN_REASONING: return step_in_reasoning(parser, error);
    case IN_DOUBT: return step_in_doubt(parser);
    case IN_TEXT: return step_in_text(parser, error);
    case IN_ARGUMENTS: return step_in_arguments(parser, error);
    case AFTER_ARGUMENTS: return step_after_arguments(parser, error);
    default: return wait_for_more(parser);
    }
}

bp_status parse_pending(reply_parser *parser, reply_ending ending, reply_sink sink,
                        bp_error *error) {
    if (parser->pending.has_failed)
        return NO_MEMORY(error);

    parser->sink = sink;
    parser->ending = ending;
    parser->is_waiting = false;
    while (!parser->is_waiting)
        TRY(take_step(parser, error));

    /* What is left at an ending is the start of a marker. */
    if (ending != MORE_COMES)
        TRY(settle_markup(parser, unsettled_text(parser).length,
                          is_reasoning(parser) ? BP_EVENT_REASONING : BP_EVENT_TEXT, error));

    drop_front(&parser->pending, parser->settled);
    parser->cursor -= MIN(parser->cursor, parser->settled);
    parser->muted -= MIN(parser->muted, parser->settled);
    parser->settled = 0;
    return BP_OK;
}
