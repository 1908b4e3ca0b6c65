/* Refuses prompts that don't fit, since context is never cut in silence. */
#include "job.h"

/* Up to this, a prompt is simply made, which gives its exact length. */
#define SMALL_PROMPT_BYTES MIB
#define SLICE_BYTES (64 * KIB)

bp_status check_prompt(const job *work, const bp_prompt *prompt, bp_error *error) {
    uint32_t length = bp_engine_about(work->claim.model->engine)->length;
    if (prompt->count > length)
        return work->errors->refuse_length(prompt->count, length, error);

    /* The template has left something out. */
    if (prompt->warning)
        return FAIL(error, BP_UNSUPPORTED, "%s", prompt->warning);
    return BP_OK;
}

/* Null for the model's own messages, since a template may drop the reasoning in them. Of a message
 * in parts, the longest text. */
static const json_t *sure_text(const json_t *item) {
    if (has_text_at(item, "role", "assistant"))
        return NULL;

    const json_t *content = json_is_object(item) ? json_object_get(item, "content") : item;
    const json_t *longest = content;
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *text = json_object_get(json_array_get(content, i), "text");
        if (json_string_length(text) > json_string_length(longest))
            longest = text;
    }
    return longest;
}

typedef struct {
    size_t bytes, tokens;
} sample;

static bp_status sample_text(const bp_tokenizer *tokenizer, const json_t *text, size_t most_tokens,
                             sample *seen, bp_error *error) {
    for (size_t at = 0; at < json_string_length(text) && seen->tokens <= most_tokens;) {
        size_t bytes = MIN(SLICE_BYTES, json_string_length(text) - at), count;
        int32_t *ids;
        TRY(bp_tokenize(tokenizer, json_string_value(text) + at, bytes, BP_TOKENIZE_SPECIAL, &ids,
                        &count, error));
        bp_free(ids);

        at += bytes;
        seen->bytes += bytes;
        seen->tokens += count;
    }
    return BP_OK;
}

bp_status check_vast_prompt(const job *work, const json_t *items, size_t first, size_t end,
                            bp_error *error) {
    size_t bytes = 0;
    for (size_t i = first; i < end; i++)
        bytes += json_string_length(sure_text(json_array_get(items, i)));
    if (bytes <= SMALL_PROMPT_BYTES)
        return BP_OK;

    /* Slices give a few more tokens than the whole, so only twice the length is proof. */
    const served_model *model = work->claim.model;
    uint32_t length = bp_engine_about(model->engine)->length;
    size_t most_tokens = (size_t)length * 2;
    sample seen = {0};
    for (size_t i = first; i < end; i++)
        TRY(sample_text(model->tokenizer, sure_text(json_array_get(items, i)), most_tokens, &seen,
                        error));
    if (seen.tokens <= most_tokens)
        return BP_OK;

    double estimate = (double)seen.tokens * (double)bytes / (double)seen.bytes;
    return work->errors->refuse_length((size_t)estimate, length, error);
}
