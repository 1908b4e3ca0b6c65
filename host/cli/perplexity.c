/* backplane perplexity. The text is cut into windows that overlap by one token, so that every token
 * but the first is scored exactly once. */
#include <math.h>

#include "cli.h"

/* A row of logits is large, so only this many are asked for at once. */
#define DEFAULT_BATCH 128

static double surprise(const float *logits, uint32_t count, int32_t id) {
    float largest = -INFINITY;
    double total = 0;
    for (uint32_t i = 0; i < count; i++)
        largest = MAX(largest, logits[i]);
    for (uint32_t i = 0; i < count; i++)
        total += expf(logits[i] - largest);
    return log(total) + largest - logits[id];
}

/* Scores the tokens after `first`, as far as the context holds; moves *first on. */
static bp_status score_window(cli *c, bool wants_bos, size_t *first, double *total) {
    const bp_context_report *about = bp_context_about(c->context);
    const float *logits;
    TRY(bp_context_rewind(c->context, 0, c->error));
    if (wants_bos && *first)
        TRY(bp_context_feed(c->context, c->ids, 1, 1, &logits, c->error));
    while (about->used < about->length && *first + 1 < c->id_count) {
        uint32_t count =
            (uint32_t)MIN(MIN(about->batch, about->length - about->used), c->id_count - 1 - *first);
        TRY(bp_context_feed(c->context, c->ids + *first, count, count, &logits, c->error));
        for (uint32_t i = 0; i < count; i++) {
            int32_t next = c->ids[++*first];
            if ((uint32_t)next >= about->vocabulary_size)
                return FAIL(c->error, BP_INVALID,
                            "token %d is outside the model's vocabulary of %u", next,
                            about->vocabulary_size);
            *total +=
                surprise(logits + (size_t)i * about->vocabulary_size, about->vocabulary_size, next);
        }
        if (!isfinite(exp(*total / (double)*first)))
            return FAIL(c->error, BP_FAILED,
                        "the logits hold NaN or infinity, so the model's weights are damaged or a "
                        "device computes wrongly; try `backplane check`");
        show_progress(c, "scoring", (double)*first / (double)c->id_count, "");
    }
    return BP_OK;
}

bp_status perplexity_command(cli *c) {
    const char *file = NULL, *text = NULL;
    context_choices choices = {.batch = DEFAULT_BATCH, .all_logits = true};
    const option options[] = {
        {'f', "file", "FILE", OPTION_TEXT, &file, "the text, of any length (standard input)"},
        {'p', "prompt", "TEXT", OPTION_TEXT, &text, "or give it here"},
        {'c', "context", "N", OPTION_COUNT, &choices.length,
         "tokens in a window (the model's own, up to 4096)"},
        CONTEXT_OPTIONS(choices),
        {0}};
    TRY(parse_options(c, options));
    if (choices.length == 1)
        return FAIL(c->error, CLI_USAGE, "a window needs at least 2 tokens");
    TRY(open_model(c));
    TRY(tokenize_input(c, text, file, BP_TOKENIZE_BOS));
    if (c->id_count < 2)
        return FAIL(c->error, BP_INVALID, "the text is too short: it needs at least 2 tokens");
    TRY(load_context(c, &choices, 0));
    bool wants_bos =
        c->ids[0] == bp_token_bos(c->tokenizer) && bp_context_about(c->context)->length > 1;
    size_t scored = 0;
    double total = 0;
    while (scored + 1 < c->id_count)
        TRY(score_window(c, wants_bos, &scored, &total));
    uint32_t window = bp_context_about(c->context)->length;
    double perplexity = exp(total / (double)scored);
    note(c, "scored %zu tokens in windows of %u", scored, window);
    if (c->json)
        return print_json(c, json_pack("{sf sI si}", "perplexity", perplexity, "tokens",
                                       (json_int_t)scored, "context", (int)window));
    printf("%.4f\n", perplexity);
    return BP_OK;
}
