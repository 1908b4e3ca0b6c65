/* Keeps a reply from calling tools, and leaves it free in all else: a token is banned if it would
 * begin a call, by itself or after the text that the parser is holding back. */
#include "rules.h"

/* A model that imitates its prompt would write a call all the same, with its marker misspelled. So
 * it may not even start a reply as the marker does, unless its reasoning would start so too. */
static bool must_avoid_marker(const reply_parser *parser) {
    return parser->settings.calls->is_untrained && parser->place == AT_MESSAGE_START &&
           !may_open_reasoning(parser);
}

/* A bare call looks like any other JSON until it names a tool. */
static bool begins_call(const reply_parser *parser, text_span text, bool is_at_start) {
    const parser_settings *settings = &parser->settings;
    for (size_t i = 0; i < MOST_CALL_HEADS; i++) {
        const reply_pattern *head = &settings->calls->heads[i];
        if (is_bare_pattern(head) && !is_at_start)
            continue;

        pattern_match match = match_pattern(head, text, false, settings->tools);
        if (is_bare_pattern(head) ? match.tool != NULL : match.has_begun || match.reached_name)
            return true;
        if (is_at_start && text.length && match.kind != MATCH_NONE && must_avoid_marker(parser))
            return true;
    }
    return false;
}

/* The held text and then the token, from the first byte that isn't blank. */
static text_span join_token(reply_binding *binding, const bp_tokenizer *tokenizer, text_span held,
                            int32_t id) {
    text_span bytes;
    bytes.bytes = bp_token_bytes(tokenizer, id, &bytes.length);
    binding->trial.length = 0;
    add_span(&binding->trial, held);
    if (traits_of_token(tokenizer, id).is_control)
        add_control_token(&binding->trial, id);
    else if (bytes.bytes)
        add_span(&binding->trial, bytes);

    text_span joined = span_of_buffer(&binding->trial);
    return span_after(joined, count_blanks(joined));
}

static void ban_token(uint32_t *mask, uint32_t id) {
    mask[id / BITS_PER_WORD] &= ~(1U << id % BITS_PER_WORD);
}

bp_status start_ban(reply_binding *binding, const reply_parser *parser, bp_error *error) {
    size_t words = CEIL_DIV((size_t)binding->vocabulary_size, BITS_PER_WORD);
    binding->harmless = NEW_ARRAY(uint32_t, 2 * words);
    if (!binding->harmless)
        return NO_MEMORY(error);
    binding->allowed = binding->harmless + words;

    for (uint32_t id = 0; id < binding->vocabulary_size; id++) {
        binding->harmless[id / BITS_PER_WORD] |= 1U << id % BITS_PER_WORD;
        text_span text =
            join_token(binding, parser->settings.tokenizer, (text_span){"", 0}, (int32_t)id);
        for (; text.length; text = span_after(text, 1))
            if (may_start_tag(*text.bytes) && begins_call(parser, text, false))
                ban_token(binding->harmless, id);
    }

    if (binding->trial.has_failed)
        return NO_MEMORY(error);
    return BP_OK;
}

static bool has_bare_head(const call_format *format) {
    for (size_t i = 0; i < MOST_CALL_HEADS; i++)
        if (*format->heads[i].text && is_bare_pattern(&format->heads[i]))
            return true;
    return false;
}

bp_status find_unbanned_tokens(reply_binding *binding, const reply_parser *parser,
                               const uint32_t **allowed, bp_error *error) {
    text_span held = unsettled_text(parser);
    bool is_at_start = parser->place == AT_MESSAGE_START;
    bool watches_start =
        is_at_start && (has_bare_head(parser->settings.calls) || must_avoid_marker(parser));
    *allowed = is_reasoning(parser) ? NULL : binding->harmless;
    if (!*allowed || (count_blanks(held) == held.length && !watches_start))
        return BP_OK;

    size_t words = CEIL_DIV((size_t)binding->vocabulary_size, BITS_PER_WORD);
    *allowed = memcpy(binding->allowed, binding->harmless, words * sizeof *binding->allowed);
    if (begins_call(parser, span_after(held, count_blanks(held)), is_at_start))
        return BP_OK; /* the prompt began it, and a ban would leave no token at all */

    for (uint32_t id = 0; id < binding->vocabulary_size; id++) {
        text_span text = join_token(binding, parser->settings.tokenizer, held, (int32_t)id);
        if (begins_call(parser, text, is_at_start))
            ban_token(binding->allowed, id);
    }

    if (binding->trial.has_failed)
        return NO_MEMORY(error);
    return BP_OK;
}
