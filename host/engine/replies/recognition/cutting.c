/* Finds the calls in a probe's rendering, between the turn's header and its end. */
#include "probes.h"

size_t place_of(text_span text, const char *word) {
    const char *found = memmem(text.bytes, text.length, word, strlen(word));
    return found ? (size_t)(found - text.bytes) : text.length;
}

size_t measure_shared_start(text_span first, text_span second) {
    size_t length = 0;
    while (length < first.length) {
        text_span rest = span_after(first, length);
        size_t size = MAX(measure_tag(rest), character_at(rest, 0).size);
        text_span other = span_after(second, length);
        if (size > other.length || memcmp(rest.bytes, other.bytes, size) != 0 ||
            measure_tag(other) > size)
            break;
        length += size;
    }

    /* Such as the "<" of "<parameter name=" and "</invoke>". */
    while (length && strchr("</", first.bytes[length - 1]))
        length--;
    return length;
}

/* The length of the marker's spelling, if that starts the text. */
static size_t measure_marker(template_prober *prober, const reply_pattern *marker, text_span text) {
    reply_buffer marked = {0};
    add_marking_tokens(&marked, prober->tokenizer, text);
    pattern_match match = match_pattern(marker, span_of_buffer(&marked), true, NULL);

    size_t length = 0;
    if (match.kind == MATCH_WHOLE)
        length =
            measure_spelling(prober->tokenizer, span_before(span_of_buffer(&marked), match.length));

    prober->lacks_memory |= marked.has_failed;
    free(marked.bytes);
    return length;
}

/* Templates put an empty reasoning or an empty text before calls. */
static text_span skip_frame(template_prober *prober, const reply_frame *frame, text_span text) {
    const reply_pattern *markers[] = {&frame->open_reasoning, &frame->close_reasoning,
                                      &frame->open_text, &frame->close_text, &frame->next_message};
    for (size_t before = SIZE_MAX; text.length < before;) {
        before = text.length;
        for (size_t i = 0; i < COUNT_OF(markers); i++) {
            text = without_blanks(text);
            text = span_after(text, measure_marker(prober, markers[i], text));
        }
    }
    return text;
}

/* From where the calls start to the end of the prompt. */
static text_span find_start(template_prober *prober, probe_shape shape) {
    shape.has_text = true;
    text_span reply = span_of_string(render_probe_reply(prober, shape));
    size_t text_place = place_of(reply, PROBE_TEXT);
    if (text_place < place_of(reply, FIRST_TOOL) && place_of(reply, FIRST_TOOL) < reply.length)
        return span_after(reply, text_place + strlen(PROBE_TEXT));

    shape.has_text = false;
    reply = span_of_string(render_probe_reply(prober, shape));
    const char *header = render_probe_reply(prober, (probe_shape){.has_tools = true});
    return span_after(reply, measure_shared_start(reply, span_of_string(header)));
}

/* The last tag of a turn that has only text; empty if there is none. */
static text_span find_closing_tag(template_prober *prober) {
    const char *reply =
        render_probe_reply(prober, (probe_shape){.has_tools = true, .has_text = true});
    text_span rest = span_of_string(reply);
    text_span tag = {"", 0};
    for (rest = span_after(rest, place_of(rest, PROBE_TEXT)); rest.length;
         rest = span_after(rest, 1))
        if (measure_tag(rest))
            tag = span_before(rest, measure_tag(rest));
    return tag;
}

static bool ends_turn(const template_prober *prober, text_span text, text_span closing_tag) {
    if (starts_with_end_spelling(text) ||
        bp_token_is_end(prober->tokenizer, control_token_at(prober->tokenizer, text)))
        return true;
    return closing_tag.length && spans_equal(span_before(text, measure_tag(text)), closing_tag);
}

text_span cut_out_calls(template_prober *prober, const reply_frame *frame, probe_shape shape) {
    text_span calls = skip_frame(prober, frame, find_start(prober, shape));
    text_span closing_tag = find_closing_tag(prober);
    size_t end = 0;
    while (end < calls.length && !ends_turn(prober, span_after(calls, end), closing_tag))
        end++;
    return without_blanks(span_before(calls, end));
}
