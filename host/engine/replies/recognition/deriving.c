/* Derives the format of calls from how a template renders one, and two.
 *
 * What stands around the first key shows how arguments are spelled. The parser's own reader then
 * finds their end, and must read back what the probe put in. The rest becomes patterns. */
#include <ctype.h>

#include "host/engine/replies/parsing/arguments.h"
#include "probes.h"

typedef struct {
    template_prober *prober;
    const reply_frame *frame;
    call_format *format;
    size_t key_opening; /* the length of what belongs to the arguments before their first key */
    bool has_failed;
} format_derivation;

/* Patterns ----------------------------------------------------------------------------------- */

/* Mistral's models mostly leave out the ids that their templates show. */
static const char *const probe_words[][2] = {
    {", \"id\": \"" FIRST_ID "\"", MAYBE(GAP ", \"id\": \"" ANY_WORD "\"")},
    {"[CALL_ID]" FIRST_ID, MAYBE("[CALL_ID]" ANY_WORD)},
    {"[CALL_ID]" SECOND_ID, MAYBE("[CALL_ID]" ANY_WORD)},
    {FIRST_ID, ANY_WORD},
    {SECOND_ID, ANY_WORD},
    {FIRST_TOOL, TOOL_NAME},
    {SECOND_TOOL, TOOL_NAME}};

static bool is_lone_digit(text_span text, size_t at) {
    return isdigit((uint8_t)text.bytes[at]) && !(at && isalnum((uint8_t)text.bytes[at - 1])) &&
           !(at + 1 < text.length && isalnum((uint8_t)text.bytes[at + 1]));
}

/* Adds the part of a pattern for what is at that place, and returns how much that was. */
static size_t add_element(reply_buffer *source, text_span text, size_t at, bool is_json) {
    text_span rest = span_after(text, at);
    for (size_t i = 0; i < COUNT_OF(probe_words); i++) {
        if (span_starts_with(rest, probe_words[i][0])) {
            add_words(source, probe_words[i][1]);
            return strlen(probe_words[i][0]);
        }
    }
    if (is_lone_digit(text, at)) {
        add_words(source, ANY_NUMBER);
        return 1;
    }

    size_t tag = measure_tag(rest);
    if (tag && place_of(span_before(rest, tag), "probe") == tag) {
        add_span(source, span_before(rest, tag));
        return tag;
    }

    /* JSON may have blanks around its punctuation. */
    bool follows_blank = at && is_blank_byte(text.bytes[at - 1]);
    bool follows_punctuation = at && strchr("{[,:", text.bytes[at - 1]);
    if (is_json && !follows_blank &&
        (strchr("{}[]", *rest.bytes) || (follows_punctuation && *rest.bytes == '"')))
        add_words(source, GAP);
    add_span(source, span_before(rest, 1));
    return 1;
}

static void write_source(reply_buffer *source, const format_derivation *job, text_span text) {
    bool is_json = job->format->spelling == ARGUMENTS_JSON;
    for (size_t at = 0; at < text.length;)
        at += add_element(source, text, at, is_json);
}

/* Takes over the source. */
static void finish_pattern(format_derivation *job, reply_pattern *pattern, reply_buffer *source) {
    set_pattern(job->prober, pattern, span_of_buffer(source).bytes);
    job->has_failed |= source->length && !*pattern->text;
    job->prober->lacks_memory |= source->has_failed;
    free(source->bytes);
}

static void derive_pattern(format_derivation *job, reply_pattern *pattern, text_span text) {
    reply_buffer source = {0};
    write_source(&source, job, text);
    finish_pattern(job, pattern, &source);
}

/* A call has begun after its first tag, unless the frame uses that too, or else at its name. A head
 * that starts as text might begins none until it is whole. */
static size_t find_beginning(const format_derivation *job, const reply_pattern *head) {
    if (is_bare_pattern(head))
        return 0;

    const char *text = head->text;
    size_t name = strcspn(text, TOOL_NAME);
    size_t tag = *text == TOKEN_LEAD ? TOKEN_SIZE : measure_tag(span_of_string(text));
    bool is_shared = strncmp(text, job->frame->open_text.text, tag) == 0;
    return tag && !is_shared ? tag : name;
}

static void derive_head(format_derivation *job, text_span text) {
    char *head = job->format->heads[0].text;
    derive_pattern(job, &job->format->heads[0], text);
    if (*head == AT_GAP)
        memmove(head, head + 1, strlen(head));

    size_t length = strlen(head);
    size_t beginning = find_beginning(job, &job->format->heads[0]);
    job->has_failed |= !strchr(head, AT_TOOL_NAME) || length + 1 >= sizeof(reply_pattern);
    if (beginning && !job->has_failed) {
        memmove(head + beginning + 1, head + beginning, length - beginning + 1);
        head[beginning] = AT_CALL_BEGUN;
    }
}

/* Arguments ---------------------------------------------------------------------------------- */

/* Empty unless the second word follows the first. */
static text_span between(text_span text, const char *first, const char *second) {
    text_span rest = span_after(text, MIN(place_of(text, first) + strlen(first), text.length));
    size_t end = place_of(rest, second);
    return span_before(rest, end < rest.length ? end : 0);
}

static bool ends_with_span(text_span text, text_span end) {
    return text.length >= end.length &&
           spans_equal(span_after(text, text.length - end.length), end);
}

/* Between a key and its value. If that differs for a number, it names the value's type. */
static void add_key_ending(format_derivation *job, reply_buffer *source, text_span for_string,
                           text_span for_number) {
    size_t start = 0;
    while (start < MIN(for_string.length, for_number.length) &&
           for_string.bytes[start] == for_number.bytes[start])
        start++;

    size_t end = start;
    while (end < for_string.length && isalpha((uint8_t)for_string.bytes[end]))
        end++;
    if (end > start) {
        format_into(job->format->string_type, sizeof job->format->string_type, "%.*s",
                    (int)(end - start), for_string.bytes + start);
        add_span(source, span_before(for_string, start));
        add_words(source, ARGUMENT_TYPE);
        for_string = span_after(for_string, end);
    }

    /* Any other blanks there are the value's own. */
    bool has_line_end = ends_with_span(for_string, span_of_string("\n"));
    add_span(source, span_before(for_string, for_string.length - has_line_end));
    add_words(source, has_line_end ? LINE_END : "");
}

static void derive_parameters(format_derivation *job, text_span call) {
    text_span after_value = between(call, FIRST_VALUE, SECOND_KEY);
    text_span after_last = span_after(call, MIN(place_of(call, PROBE_NUMBER), call.length));
    after_last = span_after(after_last, MIN(place_of(after_last, "]}") + 2, after_last.length));

    /* What follows both a value in the middle and the last one closes a value. */
    size_t shared = measure_shared_start(after_value, after_last);
    text_span close = without_blanks(span_before(after_value, shared));
    text_span open = span_after(after_value, shared);
    open = span_after(open, count_blanks(open));
    job->key_opening = open.length;
    job->has_failed |=
        !close.length || !ends_with_span(span_before(call, place_of(call, FIRST_KEY)), open);
    bool has_cdata = template_mentions(job->prober->chat, "<![CDATA[");

    reply_buffer source = {0};
    add_words(&source, GAP);
    add_span(&source, open);
    add_words(&source, ARGUMENT_KEY);
    add_key_ending(job, &source, between(call, FIRST_KEY, FIRST_VALUE),
                   between(call, NUMBER_KEY, PROBE_NUMBER));
    add_words(&source, has_cdata ? MAYBE("<![CDATA[") : "");
    finish_pattern(job, &job->format->open_value, &source);

    source = (reply_buffer){0};
    add_words(&source, span_starts_with(after_value, "\n") ? LINE_END : "");
    add_words(&source, has_cdata ? MAYBE("]]>") : "");
    add_span(&source, close);
    finish_pattern(job, &job->format->close_value, &source);
}

static void derive_spelling(format_derivation *job, text_span call) {
    size_t key = place_of(call, FIRST_KEY);
    bool is_quoted = key && strchr("\"'", call.bytes[key - 1]);
    text_span before = without_blanks(span_before(call, key - is_quoted));
    text_span after = without_blanks(between(call, FIRST_KEY, FIRST_VALUE));

    if (ends_with_span(before, span_of_string("{"))) {
        job->key_opening = key - (before.length - 1);
        if (span_starts_with(after, ":") && measure_tag(span_after(after, 1)))
            derive_pattern(job, &job->format->quote, span_after(after, 1));
    } else if (ends_with_span(before, span_of_string("("))) {
        job->format->spelling = ARGUMENTS_PYTHON;
    } else {
        job->format->spelling = ARGUMENTS_PARAMETERS;
        derive_parameters(job, call);
    }
}

static bool is_probe_json(const reply_buffer *json) {
    json_t *wanted = json_loads(PROBE_ARGUMENTS, 0, NULL);
    json_t *found = json_loads(span_of_buffer(json).bytes, 0, NULL);
    bool is_same = json_equal(wanted, found);
    json_decref(wanted);
    json_decref(found);
    return is_same;
}

/* Reads the probe's arguments from the front of the text, and returns what follows them. */
static text_span pass_arguments(format_derivation *job, text_span text) {
    const bp_tokenizer *tokenizer = job->prober->tokenizer;
    reply_buffer marked = {0};
    add_marking_tokens(&marked, tokenizer, text);

    offered_tool tool = {.name = FIRST_TOOL};
    argument_reader reader = {.literal = {.tokenizer = tokenizer, .format = job->format}};
    start_arguments(&reader, &tool);
    text_span rest = span_of_buffer(&marked);
    job->has_failed |=
        read_arguments(&reader, &rest, true) != READING_DONE || !is_probe_json(&reader.json);

    size_t left = measure_spelling(tokenizer, rest);
    job->prober->lacks_memory |= marked.has_failed || arguments_lack_memory(&reader);
    free_argument_reader(&reader);
    free(marked.bytes);
    return span_after(text, text.length - left);
}

/* Calls -------------------------------------------------------------------------------------- */

/* What comes before the first arguments in the text. */
static text_span before_arguments(format_derivation *job, text_span text) {
    size_t key = place_of(text, FIRST_KEY);
    job->has_failed |= key == text.length || key < job->key_opening;
    return span_before(text, job->has_failed ? 0 : key - job->key_opening);
}

/* Moves past `start` if the pattern begins with it, blanks aside; otherwise gives null. */
static const char *pass_elements(const char *pattern, const char *start) {
    static const char ignored[] = " \t\r\n" GAP CALL_BEGUN;
    for (;; pattern++, start++) {
        pattern += strspn(pattern, ignored);
        start += strspn(start, ignored);
        if (!*start)
            return pattern;
        if (*pattern != *start)
            return NULL;
    }
}

/* Where a second call is only the first one over again, text may come between them too. */
static void simplify_next(call_format *format) {
    const char *rest = pass_elements(format->next.text, format->last.text);
    if (rest)
        rest = pass_elements(rest, format->heads[0].text);

    format->repeats = rest && !*rest;
    if (format->repeats)
        format->next = (reply_pattern){""};
}

bool derive_call_format(template_prober *prober, const reply_frame *frame, probe_shape shape,
                        call_format *format) {
    format_derivation job = {.prober = prober, .frame = frame, .format = format};
    text_span call = cut_out_calls(prober, frame, shape);
    *format = (call_format){0};
    derive_spelling(&job, call);

    text_span head = before_arguments(&job, call);
    derive_head(&job, head);
    if (job.has_failed)
        return false;
    text_span last = pass_arguments(&job, span_after(call, head.length));

    shape.call_count = 2;
    text_span calls = cut_out_calls(prober, frame, shape);
    if (place_of(calls, SECOND_TOOL) < calls.length) {
        calls = pass_arguments(&job, span_after(calls, before_arguments(&job, calls).length));
        derive_pattern(&job, &format->next, before_arguments(&job, calls));
    }

    derive_pattern(&job, &format->last, last);
    simplify_next(format);
    return !job.has_failed && !strchr(format->last.text, AT_TOOL_NAME) &&
           (!*format->next.text || strchr(format->next.text, AT_TOOL_NAME));
}
