/* A prompt may have begun the reply: many templates open the reasoning themselves, or close it to
 * switch it off, and a conversation's last message may be left for the model to go on with. */
#include "steps.h"

/* Longer than any marker. */
#define TAIL_LENGTH sizeof(reply_pattern)

static bool ends_with_marker(text_span tail, const reply_pattern *marker) {
    for (; tail.length; tail = span_after(tail, 1)) {
        pattern_match match = match_pattern(marker, tail, true, NULL);
        if (match.kind == MATCH_WHOLE && match.length == tail.length)
            return true;
    }
    return false;
}

static bp_status follow_last_marker(reply_parser *parser, text_span prompt, bp_error *error) {
    reply_buffer marked = {0};
    add_marking_tokens(&marked, parser->settings.tokenizer,
                       span_after(prompt, prompt.length - MIN(prompt.length, TAIL_LENGTH)));

    const reply_frame *frame = parser->settings.frame;
    text_span tail = without_blanks(span_of_buffer(&marked));
    if (ends_with_marker(tail, &frame->open_reasoning)) {
        parser->place = IN_REASONING;
        parser->is_fresh = true;
    } else if (ends_with_marker(tail, &frame->open_text)) {
        parser->place = IN_TEXT;
        parser->is_text_opened = true;
    } else if (ends_with_marker(tail, &frame->close_reasoning)) {
        parser->has_reasoned = true;
        parser->is_after_close = !parser->settings.is_exact;
    }

    free(marked.bytes);
    if (marked.has_failed)
        return NO_MEMORY(error);
    return BP_OK;
}

bp_status prime_parser(reply_parser *parser, text_span prompt, reply_opening opening,
                       bp_error *error) {
    /* The template may have trimmed the opening, or rewritten it. */
    text_span words = without_blanks(opening.text);
    text_span before = without_blanks(prompt);
    if (before.length >= words.length &&
        spans_equal(span_after(before, before.length - words.length), words))
        TRY(follow_last_marker(parser, span_before(before, before.length - words.length), error));
    if (opening.is_reasoning)
        parser->place = IN_REASONING;

    if (parser->settings.is_verbatim)
        add_marking_tokens(&parser->pending, parser->settings.tokenizer, opening.text);
    else
        add_span(&parser->pending, opening.text);

    /* All of it is muted, and no call is entered, so nothing reaches a sink. */
    parser->muted = parser->pending.length;
    parser->is_priming = true;
    bp_status status = parse_pending(parser, MORE_COMES, (reply_sink){0}, error);
    parser->is_priming = false;
    return status;
}
