/* Text to tokens. Some added tokens are searched for in the raw text, and the others once the
 * stretches between those are normalized. What is left goes through the pre-tokenizer to the
 * vocabulary. */
#include "tokenizer.h"

#define LONGEST_INPUT GIB

typedef struct {
    const bp_tokenizer *tokenizer;
    bool reads_special;
    size_t enough; /* tokens, at which the work ends with BP_PENDING */
    step_runner *normalizer, *pre_tokenizer;
    piece_encoder encoder;
    id_list result;
    bp_error *error;
} tokenization;

/* Adds the set's tokens to the result, and hands the text between them to `next`. */
static bp_status cut_at_added(tokenization *job, const added_set *set, piece text,
                              step_runner *next) {
    added_search search = {.words = &job->tokenizer->words,
                           .set = set,
                           .text = text,
                           .reads_special = job->reads_special};
    for (;;) {
        size_t gap_start = search.end;
        find_next_added(&search);
        if (gap_start < search.start)
            TRY(run_steps(next, part_of_piece(text, gap_start, search.start)));
        if (search.id == NO_TOKEN)
            return BP_OK;

        TRY(append_id(&job->result, search.id, job->error));
    }
}

static bp_status receive_normalized(void *user, piece text) {
    tokenization *job = user;
    return cut_at_added(job, &job->tokenizer->words.normalized_added, text, job->pre_tokenizer);
}

static bp_status receive_piece(void *user, piece text) {
    tokenization *job = user;
    if (job->result.count >= job->enough)
        return BP_PENDING;
    return encode_piece(&job->encoder, text.text, &job->result, job->error);
}

/* A text or a template may spell out BOS itself, and a second one would mislead the model. */
static void drop_repeated_start(id_list *list, size_t count) {
    size_t bytes = count * sizeof *list->ids;
    if (list->count < 2 * count || memcmp(list->ids, list->ids + count, bytes) != 0)
        return;

    list->count -= count;
    memmove(list->ids, list->ids + count, list->count * sizeof *list->ids);
}

static bp_status run_stages(tokenization *job, piece text, uint32_t flags) {
    const bp_tokenizer *tokenizer = job->tokenizer;
    if (!RESERVE(job->result.ids, job->result.capacity, 1))
        return NO_MEMORY(job->error);
    TRY(create_step_runner(&tokenizer->normalizer, text.text, receive_normalized, job,
                           &job->normalizer, job->error));
    TRY(create_step_runner(&tokenizer->pre_tokenizer, text.text, receive_piece, job,
                           &job->pre_tokenizer, job->error));

    if (flags & BP_TOKENIZE_BOS)
        TRY(append_all(&job->result, &tokenizer->leading, job->error));
    size_t leading_count = job->result.count;

    TRY(cut_at_added(job, &tokenizer->words.raw_added, text, job->normalizer));
    drop_repeated_start(&job->result, leading_count);

    if (flags & BP_TOKENIZE_EOS)
        TRY(append_all(&job->result, &tokenizer->trailing, job->error));
    return BP_OK;
}

static bp_status tokenize(const bp_tokenizer *tokenizer, piece text, uint32_t flags, size_t enough,
                          int32_t **ids, size_t *count, bp_error *error) {
    *ids = NULL;
    *count = 0;
    if (flags & ~(uint32_t)(BP_TOKENIZE_BOS | BP_TOKENIZE_SPECIAL | BP_TOKENIZE_EOS))
        return FAIL(error, BP_UNSUPPORTED, "the flags for tokenizing are of a newer Backplane");
    if (text.text.length > LONGEST_INPUT)
        return FAIL(error, BP_INVALID,
                    "a text of %s is too long to tokenize at once; the limit is 1 GiB",
                    format_size(text.text.length).text);

    tokenization job = {.tokenizer = tokenizer,
                        .reads_special = flags & BP_TOKENIZE_SPECIAL,
                        .enough = enough,
                        .encoder = {.words = &tokenizer->words},
                        .error = error};
    bp_status status = run_stages(&job, text, flags);

    destroy_step_runner(job.normalizer);
    destroy_step_runner(job.pre_tokenizer);
    free_piece_encoder(&job.encoder);
    if (status != BP_OK && status != BP_PENDING) {
        free(job.result.ids);
        return status;
    }

    *ids = job.result.ids;
    *count = job.result.count;
    return BP_OK;
}

bp_status bp_tokenize(const bp_tokenizer *tokenizer, const char *text, size_t length,
                      uint32_t flags, int32_t **ids, size_t *count, bp_error *error) {
    if (tokenizer->splits_special)
        flags &= ~(uint32_t)BP_TOKENIZE_SPECIAL;

    piece whole = {.text = {text, length}, .first_bytes = 1};
    return tokenize(tokenizer, whole, flags, SIZE_MAX, ids, count, error);
}

bp_status tokenize_prompt(const bp_tokenizer *tokenizer, text_span text, const uint8_t *origins,
                          int32_t **ids, size_t *count, bp_error *error) {
    piece whole = {.text = text, .origins = origins, .first_bytes = 1};
    return tokenize(tokenizer, whole, BP_TOKENIZE_BOS | BP_TOKENIZE_SPECIAL, SIZE_MAX, ids, count,
                    error);
}

bp_status tokenize_start(const bp_tokenizer *tokenizer, text_span text, const uint8_t *origins,
                         size_t enough, id_list *result, bp_error *error) {
    piece whole = {.text = text, .origins = origins, .first_bytes = 1};
    uint32_t flags = tokenizer->splits_special ? 0 : BP_TOKENIZE_SPECIAL;
    return tokenize(tokenizer, whole, flags, enough, &result->ids, &result->count, error);
}
