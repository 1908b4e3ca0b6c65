/* Ends reasoning that has used up its tokens, by allowing only those that spell its closing marker.
 */
#include "binding.h"

bp_status start_reasoning_limit(reasoning_limit *limit, const reply_parser *parser,
                                uint32_t most_tokens, uint32_t vocabulary_size, bp_error *error) {
    const parser_settings *settings = &parser->settings;
    if (!most_tokens)
        return BP_OK;

    limit->most_tokens = most_tokens;
    limit->mask = NEW_ARRAY(uint32_t, CEIL_DIV((size_t)vocabulary_size, BITS_PER_WORD));
    reply_buffer marker = {0};
    spell_pattern(&marker, settings->tokenizer, &settings->frame->close_reasoning, "", "");

    bp_status status;
    if (!limit->mask || marker.has_failed)
        status = NO_MEMORY(error);
    else
        status = bp_tokenize(settings->tokenizer, span_of_buffer(&marker).bytes, marker.length,
                             BP_TOKENIZE_SPECIAL, &limit->closing, &limit->count, error);
    free(marker.bytes);
    TRY(status);

    for (size_t i = 0; i < limit->count; i++)
        if ((uint32_t)limit->closing[i] >= vocabulary_size)
            return FAIL(error, BP_UNSUPPORTED, "the model has no token that ends its reasoning");
    return BP_OK;
}

void free_reasoning_limit(reasoning_limit *limit) {
    free(limit->closing);
    free(limit->mask);
}

void count_reasoning_token(reasoning_limit *limit, int32_t id, bool is_still_reasoning) {
    bool is_forced = limit->tokens >= limit->most_tokens && limit->written < limit->count &&
                     id == limit->closing[limit->written];
    limit->tokens++;
    limit->written = is_forced && is_still_reasoning ? limit->written + 1 : 0;
}

const uint32_t *find_closing_token(reasoning_limit *limit) {
    if (limit->tokens < limit->most_tokens || limit->written >= limit->count)
        return NULL;

    for (size_t i = 0; i < limit->count; i++)
        limit->mask[limit->closing[i] / BITS_PER_WORD] = 0;

    uint32_t id = (uint32_t)limit->closing[limit->written];
    limit->mask[id / BITS_PER_WORD] = 1U << id % BITS_PER_WORD;
    return limit->mask;
}
