/* The questions that are put to a template, and what is made of its answers. */
#include "probes.h"

/* Reasoning ---------------------------------------------------------------------------------- */

static void set_tag(template_prober *prober, reply_pattern *pattern, text_span tag) {
    char source[LONGEST_MARKER + 1];
    format_into(source, sizeof source, "%.*s", (int)tag.length, tag.bytes);
    set_pattern(prober, pattern, source);
}

static text_span find_last_tag(text_span text) {
    for (text = without_blanks(text); text.length; text = span_after(text, 1))
        if (measure_tag(text) == text.length)
            break;
    return text;
}

/* Finds a pair of tags around the probe's reasoning, whatever they are called. */
static bool derive_frame(template_prober *prober, text_span reply, reply_frame *frame) {
    size_t start = place_of(reply, PROBE_REASONING);
    size_t text_start = place_of(reply, PROBE_TEXT);
    if (text_start == reply.length || start > text_start)
        return false;

    text_span open = find_last_tag(span_before(reply, start));
    text_span close =
        without_blanks(span_after(span_before(reply, text_start), start + strlen(PROBE_REASONING)));
    size_t close_length = measure_tag(close);
    if (!open.length || !close_length)
        return false;

    set_tag(prober, &frame->open_reasoning, open);
    set_tag(prober, &frame->close_reasoning, span_before(close, close_length));

    /* The text may have a pair of its own. */
    text_span open_text = without_blanks(span_after(close, close_length));
    text_span after = without_blanks(span_after(reply, text_start + strlen(PROBE_TEXT)));
    if (open_text.length && measure_tag(open_text) == open_text.length) {
        set_tag(prober, &frame->open_text, open_text);
        set_tag(prober, &frame->close_text, span_before(after, measure_tag(after)));
    }
    return true;
}

/* Many models reason between the usual tags though their templates drop that, or never heard of it.
 */
static void guess_frame(template_prober *prober, reply_frame *frame) {
    frame->is_guessed = !template_mentions(prober->chat, "think>");
    bool is_mistral =
        frame->is_guessed && control_token_at(prober->tokenizer, span_of_string("[THINK]")) >= 0;
    set_pattern(prober, &frame->open_reasoning, is_mistral ? "[THINK]" : "<think>");
    set_pattern(prober, &frame->close_reasoning, is_mistral ? "[/THINK]" : "</think>");
}

/* Some templates keep reasoning only where there are tools. */
static const char *render_reasoning(template_prober *prober) {
    if (!template_mentions(prober->chat, "think") && !template_mentions(prober->chat, "reasoning"))
        return "";

    probe_shape shape = {.has_text = true, .has_reasoning = true};
    const char *reply = render_probe_reply(prober, shape);
    if (strstr(reply, PROBE_REASONING))
        return reply;

    shape.has_tools = true;
    return render_probe_reply(prober, shape);
}

bp_status learn_reply_habits(const bp_tokenizer *tokenizer, const bp_chat_template *chat,
                             reply_habits *habits, bp_error *error) {
    template_prober prober = {.tokenizer = tokenizer, .chat = chat};
    *habits = (reply_habits){.knows_developer = template_quotes(chat, "developer")};

    const char *reply = render_reasoning(&prober);
    if (!find_known_frame(&prober, &habits->frame) &&
        !derive_frame(&prober, span_of_string(reply), &habits->frame))
        guess_frame(&prober, &habits->frame);

    /* A template that knows no such parts prints their JSON, or leaves them out. */
    if (!strstr(reply, PROBE_REASONING) && template_mentions(chat, "thinking")) {
        reply = render_probe_reply(&prober, (probe_shape){.has_reasoning_part = true});
        habits->takes_reasoning_as_part = strstr(reply, PROBE_REASONING) && !strstr(reply, "type");
    }
    return finish_probing(&prober, error);
}

/* Tools -------------------------------------------------------------------------------------- */

static bool shows(template_prober *prober, probe_shape shape, const char *word) {
    return strstr(render_probe_reply(prober, shape), word);
}

/* Finds a shape of call whose name and arguments the template shows. */
static bool find_call_shape(template_prober *prober, probe_shape *shape) {
    const char *reply = render_probe_reply(prober, *shape);

    /* A template that wants the arguments' text fails on an object, or prints it as Python does. */
    if (!strstr(reply, FIRST_VALUE) || strstr(reply, "{'" FIRST_KEY)) {
        probe_shape with_text = *shape;
        with_text.has_arguments_text = true;
        const char *other = render_probe_reply(prober, with_text);
        if (strstr(other, "{\"" FIRST_KEY)) {
            *shape = with_text;
            reply = other;
        }
    }
    if (!strstr(reply, FIRST_VALUE))
        return false;

    /* Kimi's templates show only the id, which is to hold the name. */
    shape->has_named_ids = !strstr(reply, FIRST_TOOL);
    return !shape->has_named_ids || shows(prober, *shape, FIRST_TOOL);
}

static void learn_call_limits(template_prober *prober, probe_shape shape, tool_habits *habits) {
    habits->takes_arguments_text = shape.has_arguments_text;
    habits->takes_named_ids =
        shape.has_named_ids || shows(prober, shape, "functions." FIRST_TOOL ":0");

    probe_shape changed = shape;
    changed.call_count = 2;
    habits->takes_one_call = !shows(prober, changed, SECOND_TOOL);

    changed = shape;
    changed.has_long_ids = true;
    habits->takes_short_ids = !shows(prober, changed, FIRST_TOOL);

    changed = shape;
    changed.has_text = changed.has_reasoning = true;
    habits->takes_text_or_thinking = !shows(prober, changed, FIRST_TOOL);

    changed.has_result = true;
    const char *result = strstr(render_probe_reply(prober, changed), PROBE_RESULT);
    habits->misplaces_text = result && strstr(result, PROBE_TEXT);
}

static bool learn_own_format(template_prober *prober, const reply_frame *frame, bool has_result,
                             tool_habits *habits) {
    probe_shape shape = {.has_tools = true};
    *habits = (tool_habits){0};
    habits->shows_tools = strstr(render_probe(prober, shape), PROBE_DESCRIPTION);

    shape.call_count = 1;
    shape.has_result = has_result;
    habits->shows_calls = find_call_shape(prober, &shape);
    bool is_known = find_known_calls(prober, habits);
    if (habits->shows_calls)
        learn_call_limits(prober, shape, habits);
    if (!is_known &&
        !(habits->shows_calls && derive_call_format(prober, frame, shape, &habits->format)))
        return false;

    /* The description of tools shows a call as an example, whose arguments are JSON. */
    const call_format *format = &habits->format;
    return habits->shows_tools || (format->spelling == ARGUMENTS_JSON && !*format->quote.text);
}

bp_status learn_tool_habits(const bp_tokenizer *tokenizer, const bp_chat_template *chat,
                            const reply_frame *frame, tool_habits *habits, bp_error *error) {
    template_prober prober = {.tokenizer = tokenizer, .chat = chat};

    /* Some templates take a last reply for one that is to be continued, so a result must follow. */
    bool has_own_format = learn_own_format(&prober, frame, false, habits) ||
                          learn_own_format(&prober, frame, true, habits);
    TRY(finish_probing(&prober, error));

    if (has_own_format)
        return BP_OK;
    return make_generic_habits(tokenizer, habits, error);
}

bp_status make_generic_habits(const bp_tokenizer *tokenizer, tool_habits *habits, bp_error *error) {
    template_prober prober = {.tokenizer = tokenizer};
    *habits = (tool_habits){.is_generic = true};
    set_generic_calls(&prober, &habits->format);
    return finish_probing(&prober, error);
}
