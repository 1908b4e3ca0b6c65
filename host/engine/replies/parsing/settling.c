/* Giving out the text that the parser has made up its mind about. */
#include "steps.h"

static bp_status give(reply_parser *parser, uint32_t kind, text_span text, bp_error *error) {
    if (!text.length)
        return BP_OK;
    return parser->sink.take(parser->sink.user, kind, 0, text.bytes, text.length, error);
}

/* For a control token that is part of no marker. */
static text_span text_of_control_token(const reply_parser *parser, int32_t id) {
    const parser_settings *settings = &parser->settings;
    token_traits traits = traits_of_token(settings->tokenizer, id);
    text_span text = {"", 0};
    if (settings->is_verbatim ? traits.is_shown : !traits.is_special)
        text.bytes = bp_token_bytes(settings->tokenizer, id, &text.length);
    return span_before(text, count_valid_bytes(text));
}

static bp_status give_marked(reply_parser *parser, uint32_t kind, text_span text, bp_error *error) {
    for (const char *lead; (lead = memchr(text.bytes, TOKEN_LEAD, text.length));) {
        size_t length = (size_t)(lead - text.bytes);
        TRY(give(parser, kind, span_before(text, length), error));
        TRY(give(parser, kind, text_of_control_token(parser, marked_token_id(lead)), error));
        text = span_after(text, length + TOKEN_SIZE);
    }
    return give(parser, kind, text, error);
}

/* Returns those of the bytes that aren't the prompt's. */
static text_span settle(reply_parser *parser, size_t length) {
    size_t end = parser->settled + length;
    size_t start = MAX(parser->settled, MIN(parser->muted, end));
    if (length)
        parser->previous = parser->pending.bytes[end - 1];

    parser->settled = end;
    return span_after(span_before(span_of_buffer(&parser->pending), end), start);
}

bp_status settle_content(reply_parser *parser, size_t length, uint32_t kind, bp_error *error) {
    if (length && kind == BP_EVENT_TEXT)
        parser->has_text = true;
    return give_marked(parser, kind, settle(parser, length), error);
}

bp_status settle_markup(reply_parser *parser, size_t length, uint32_t kind, bp_error *error) {
    text_span markup = settle(parser, length);
    if (!parser->settings.is_verbatim)
        return BP_OK;
    return give_marked(parser, kind, markup, error);
}

static bool is_surely_markup(const reply_parser *parser, const pattern_match *partial,
                             text_span text) {
    return partial->has_begun || measure_tag(text) || memchr(text.bytes, TOKEN_LEAD, text.length) ||
           (parser->settings.frame->has_channels && parser->place == AT_MESSAGE_START);
}

pattern_match match_marker(const reply_parser *parser, const reply_pattern *marker, size_t at) {
    const tool_list *tools = parser->settings.tools;
    text_span text = span_after(unsettled_text(parser), at);
    pattern_match match = match_pattern(marker, text, parser->ending == ENDS_HERE, tools);
    if (parser->ending == CUT_SHORT && match.kind == MATCH_PARTIAL &&
        !is_surely_markup(parser, &match, text))
        return match_pattern(marker, text, true, tools);
    return match;
}
