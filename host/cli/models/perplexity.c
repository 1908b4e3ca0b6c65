/* backplane perplexity. The text is cut into windows that overlap by one token, so that every token
 * but the first is scored exactly once. */
#include <math.h>

#include "host/cli/input/input.h"
#include "host/cli/setup/setup.h"
#include "models.h"

/* A row of logits is large, so only this many are asked for at once. */
#define DEFAULT_BATCH 128

typedef struct {
    text_source source;
    context_choices context;
} perplexity_choices;

typedef struct {
    utf8_text text;
    runner runner;
    token_list tokens;

    size_t scored;         /* also the index of the next token to feed */
    double total_surprise; /* of those */
} scoring;

/* The negative log of the chance that the logits give a token. NaN unless all are finite. */
static double surprise(const float *logits, uint32_t count, int32_t id) {
    float largest = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        if (!isfinite(logits[i]))
            return NAN;
        largest = MAX(largest, logits[i]);
    }

    double total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += expf(logits[i] - largest);
    return log(total) + largest - logits[id];
}

static double perplexity_so_far(const scoring *state) {
    return exp(state->total_surprise / (double)state->scored);
}

/* Feeds `count` tokens, and scores the one after each. */
static bp_status score_batch(scoring *state, uint32_t count, bp_error *error) {
    bp_context *context = state->runner.context;
    uint32_t vocabulary_size = bp_context_about(context)->vocabulary_size;
    const float *logits;
    TRY(bp_context_feed(context, state->tokens.ids + state->scored, count, count, &logits, error));

    for (size_t row = 0; row < count; row++) {
        int32_t next = state->tokens.ids[++state->scored];
        if ((uint32_t)next >= vocabulary_size)
            return FAIL(error, BP_INVALID, "token %d is outside the model's vocabulary of %u", next,
                        vocabulary_size);
        state->total_surprise += surprise(logits + row * vocabulary_size, vocabulary_size, next);
    }

    if (!isfinite(perplexity_so_far(state)))
        return FAIL(error, BP_FAILED,
                    "the logits hold NaN or infinity, so the model's weights are damaged or a "
                    "device computes wrongly; try `backplane check`");
    return BP_OK;
}

static size_t tokens_left(const scoring *state) {
    return state->tokens.count - 1 - state->scored;
}

/* Scores as many more tokens as an empty context holds. */
static bp_status score_window(scoring *state, bp_error *error) {
    bp_context *context = state->runner.context;
    const bp_context_report *about = bp_context_about(context);
    TRY(bp_context_rewind(context, 0, error));

    /* If the text starts with BOS, so does every window. */
    const float *logits;
    bool has_bos = state->tokens.ids[0] == bp_token_bos(state->runner.tokenizer);
    if (has_bos && state->scored && about->length > 1)
        TRY(bp_context_feed(context, state->tokens.ids, 1, 1, &logits, error));

    while (about->used < about->length && tokens_left(state)) {
        uint32_t room = MIN(about->batch, about->length - about->used);
        TRY(score_batch(state, (uint32_t)MIN(room, tokens_left(state)), error));
        show_progress("scoring", (double)state->scored / (double)state->tokens.count, "");
    }
    return BP_OK;
}

static bp_status prepare_scoring(const command_line *line, const perplexity_choices *choices,
                                 scoring *state, bp_error *error) {
    TRY(read_one_text(line, choices->source, &state->text, error));
    TRY(open_runner(line, &choices->context, BP_PULL_TO_TOKENIZE, &state->runner, error));
    TRY(open_tokenizer(&state->runner, choices->context.pre_tokenizer, error));

    TRY(bp_tokenize(state->runner.tokenizer, state->text.bytes, state->text.length, BP_TOKENIZE_BOS,
                    &state->tokens.ids, &state->tokens.count, error));
    if (state->tokens.count < 2)
        return FAIL(error, BP_INVALID, "the text is too short: it needs at least 2 tokens");

    TRY(create_context(&state->runner, 0, error));
    return load_context(&state->runner, error);
}

static bp_status score_text(const command_line *line, const perplexity_choices *choices,
                            scoring *state, bp_error *error) {
    TRY(prepare_scoring(line, choices, state, error));
    while (tokens_left(state))
        TRY(score_window(state, error));

    uint32_t window = bp_context_about(state->runner.context)->length;
    note("scored %zu tokens in windows of %u", state->scored, window);
    report_unread_input();

    if (line->json)
        return print_json(json_pack("{sf sI si}", "perplexity", perplexity_so_far(state), "tokens",
                                    (json_int_t)state->scored, "context", (int)window),
                          error);
    print_line("%.4f", perplexity_so_far(state));
    return BP_OK;
}

static bp_status perplexity(command_line *line, bp_error *error) {
    perplexity_choices choices = {.context = {.batch = DEFAULT_BATCH, .all_logits = true}};
    const option options[] = {
        {'f', "file", "FILE", OPTION_INPUT_FILE, &choices.source.file,
         "the text, of any length (standard input)"},
        {'p', "prompt", "TEXT", OPTION_PROMPT, &choices.source.words, "or give it here"},
        PRE_TOKENIZER_OPTION(choices.context.pre_tokenizer),
        {'c', "context", "N", OPTION_COUNT, &choices.context.length,
         "tokens in a window (the model's own, up to 4096)"},
        CONTEXT_OPTIONS(choices.context),
        {0}};
    TRY(parse_options(line, options, error));
    if (choices.context.length == 1)
        return FAIL(error, CLI_USAGE, "a window needs at least 2 tokens");

    scoring state = {0};
    bp_status status = score_text(line, &choices, &state, error);

    bp_free(state.tokens.ids);
    close_runner(&state.runner);
    free(state.text.bytes);
    return status;
}

const command perplexity_command = {
    .name = "perplexity",
    .operands = "MODEL",
    .summary = "measure how well a model predicts a text",
    .run = perplexity,
    .uses_devices = true,
};
