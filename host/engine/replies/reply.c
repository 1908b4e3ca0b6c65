/* A reply's tokens pass its binding, become text, go through the parser if the prompt was a
 * conversation, and last through the search for stop strings. */
#include "reply.h"

bp_status find_allowed_tokens(reply *answer, const uint32_t **allowed, bp_error *error) {
    *allowed = NULL;
    if (answer->parser && is_reasoning(answer->parser) && !is_within_character(answer->stream))
        *allowed = find_closing_token(&answer->reasoning);
    if (*allowed)
        return BP_OK;
    return find_bound_tokens(&answer->binding, answer->parser, allowed, error);
}

/* The way from the parser to the engine's sink. */
typedef struct {
    reply *answer;
    reply_sink sink;
} reply_outlet;

static bp_status take_parsed(void *user, uint32_t kind, uint32_t call, const char *text,
                             size_t length, bp_error *error) {
    const reply_outlet *outlet = user;
    stop_finder *stops = &outlet->answer->stops;
    bool is_verbatim = outlet->answer->parser->settings.is_verbatim;
    if (stops->met)
        return BP_OK;
    if (kind == BP_EVENT_TEXT || (kind == BP_EVENT_REASONING && is_verbatim))
        return pass_text(stops, kind, text, length, outlet->sink, error);

    if (!is_verbatim)
        TRY(release_held_text(stops, outlet->sink, error));
    return outlet->sink.take(outlet->sink.user, kind, call, text, length, error);
}

static bp_status run_parser(reply *answer, reply_ending ending, reply_sink sink, bp_error *error) {
    reply_outlet outlet = {answer, sink};
    return parse_pending(answer->parser, ending, (reply_sink){take_parsed, &outlet}, error);
}

/* There a character that is cut in two is no text, and its replacement would spoil a marker. */
static bool is_within_markup(const reply_parser *parser) {
    bool holds_text = without_blanks(unsettled_text(parser)).length;
    return !parser->settings.is_verbatim && (holds_text || parser->place == IN_ARGUMENTS);
}

static bp_status end_reply(reply *answer, reply_ending ending, reply_sink sink, bp_error *error) {
    text_span rest;
    rest.bytes = bp_text_stream_finish(answer->stream, &rest.length);
    if (answer->parser) {
        if (ending == ENDS_HERE || !is_within_markup(answer->parser))
            add_span(&answer->parser->pending, rest);
        TRY(run_parser(answer, ending, sink, error));
    } else {
        TRY(pass_text(&answer->stops, BP_EVENT_TEXT, rest.bytes, rest.length, sink, error));
    }
    return release_held_text(&answer->stops, sink, error);
}

bp_status cut_reply_short(reply *answer, reply_sink sink, bp_error *error) {
    if (!answer->stream)
        return BP_OK;
    return end_reply(answer, CUT_SHORT, sink, error);
}

static void add_pending_token(reply *answer, int32_t id) {
    reply_buffer *pending = &answer->parser->pending;
    text_span text;
    if (!traits_of_token(answer->words->tokenizer, id).is_control) {
        text.bytes = bp_text_stream_push(answer->stream, id, &text.length);
        add_span(pending, text);
        return;
    }

    text.bytes = bp_text_stream_finish(answer->stream, &text.length);
    add_span(pending, text);
    add_control_token(pending, id);

    /* The stream must know that the reply has begun, to keep a space that follows. */
    bp_text_stream_push(answer->stream, id, &text.length);
}

static bp_status parse_token(reply *answer, int32_t id, reply_sink sink, bp_error *error) {
    reply_parser *parser = answer->parser;
    bool was_reasoning = is_reasoning(parser);
    add_pending_token(answer, id);
    TRY(run_parser(answer, MORE_COMES, sink, error));
    if (was_reasoning || is_reasoning(parser))
        count_reasoning_token(&answer->reasoning, id, is_reasoning(parser));

    bool was_bound = parser->is_bound;
    TRY(follow_parser(&answer->binding, parser, is_within_character(answer->stream), error));
    if (parser->is_bound && !was_bound)
        return run_parser(answer, MORE_COMES, sink, error);
    return BP_OK;
}

/* Whether a stop may be met where the reply is now. */
static bool is_searched(const reply_parser *parser) {
    return !parser || parser->settings.is_verbatim || parser->place == AT_MESSAGE_START ||
           parser->place == IN_TEXT;
}

/* A stop that spells a token without text ends the reply before that token. */
static bool meets_silent_stop(reply *answer, int32_t id) {
    token_traits traits = traits_of_token(answer->words->tokenizer, id);
    bool is_parsed = answer->parser && !answer->parser->settings.is_verbatim;
    bool is_silent = is_parsed ? traits.is_special : !traits.is_shown;
    return is_silent && is_searched(answer->parser) && find_token_stop(&answer->stops, id);
}

static bp_status take_token(reply *answer, int32_t id, reply_sink sink, reply_state *state,
                            bp_error *error) {
    bool is_end = bp_token_is_end(answer->words->tokenizer, id);
    if (is_end && !answer->ignores_end) {
        state->end = BP_END_TOKEN;
        return end_reply(answer, ENDS_HERE, sink, error);
    }
    if (meets_silent_stop(answer, id)) {
        TRY(end_reply(answer, CUT_SHORT, sink, error));
        state->stop = find_token_stop(&answer->stops, id);
        return BP_OK;
    }
    if (is_end)
        return BP_OK;

    TRY(follow_token(&answer->binding, answer->parser, id, error));
    if (!answer->parser) {
        size_t length;
        const char *text = bp_text_stream_push(answer->stream, id, &length);
        return pass_text(&answer->stops, BP_EVENT_TEXT, text, length, sink, error);
    }

    TRY(parse_token(answer, id, sink, error));
    if (answer->parser->place != AFTER_ONLY_CALL)
        return BP_OK;

    state->end = BP_END_TOKEN;
    return end_reply(answer, CUT_SHORT, sink, error);
}

bp_status push_reply_token(reply *answer, int32_t id, reply_sink sink, reply_state *state,
                           bp_error *error) {
    *state = (reply_state){0};
    if (!answer->stream)
        return BP_OK;

    TRY(take_token(answer, id, sink, state, error));
    state->reasoning_tokens = answer->reasoning.tokens;
    if (answer->stops.met)
        state->stop = answer->stops.met;

    if (state->stop)
        state->end = BP_END_STOP;
    else if (state->end && answer->parser && answer->parser->call_count)
        state->end = BP_END_CALLS;
    return BP_OK;
}
