/* backplane perplexity */
#include <math.h>

#include "host/cli/input/input.h"
#include "host/cli/setup/setup.h"
#include "models.h"

/* A row of logits is large, so only this many are asked for at once. */
#define DEFAULT_BATCH 128
#define DEFAULT_WINDOW 4096
#define LLAMA_CPP_WINDOW 512

typedef struct {
    text_source source;
    const char *base_name;
    bool follows_llama_cpp;
    uint32_t most_windows;
    context_choices context;
} perplexity_choices;

/* A model that reads the text. */
typedef struct {
    runner runner;
    token_list tokens;
    bp_sequence *sequence;
    float *logits;         /* a row for each token of a batch */
    double total_surprise; /* the negative logs of the chances that it gave the tokens */
} reader;

enum { MODEL, BASE };

typedef struct {
    const perplexity_choices *choices;
    utf8_text text;
    reader readers[2];
    size_t reader_count;

    size_t scored, windows;
    double total_divergence; /* of the model from the base */
    size_t agreements;       /* on the likeliest token */
} scoring;

/* The text's tokens from `start` to `end` are fed, and each from `first_scored` on predicts the
 * next.
 */
typedef struct {
    bool adds_bos;
    size_t start, first_scored, end;
} window;

/* Rows of logits ----------------------------------------------------------------------------- */

typedef struct {
    const float *logits;
    double log_total; /* a token's log-probability is its logit less this */
    uint32_t likeliest;
} prediction;

static bp_status read_prediction(const float *logits, uint32_t count, prediction *row,
                                 bp_error *error) {
    *row = (prediction){.logits = logits};
    for (uint32_t i = 0; i < count; i++) {
        if (!isfinite(logits[i]))
            return FAIL(error, BP_FAILED,
                        "the logits hold NaN or infinity, so the model's weights are damaged or a "
                        "device computes wrongly; try `backplane check`");
        if (logits[i] > logits[row->likeliest])
            row->likeliest = i;
    }

    double total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += expf(logits[i] - logits[row->likeliest]);
    row->log_total = log(total) + logits[row->likeliest];
    return BP_OK;
}

/* Kullback and Leibler's, in nats: what is lost by trusting `model` where `base` is right. */
static double divergence(prediction base, prediction model, uint32_t count) {
    double total = 0;
    for (uint32_t i = 0; i < count; i++) {
        double base_logprob = base.logits[i] - base.log_total;
        total += expf((float)base_logprob) * (base_logprob - (model.logits[i] - model.log_total));
    }
    return fmax(total, 0);
}

static bp_status score_row(scoring *state, size_t row, int32_t next, bp_error *error) {
    uint32_t count = bp_engine_about(state->readers[MODEL].runner.engine)->vocabulary_size;
    if ((uint32_t)next >= count)
        return FAIL(error, BP_INVALID, "token %d is outside the model's vocabulary of %u", next,
                    count);

    prediction rows[COUNT_OF(state->readers)];
    for (size_t i = 0; i < state->reader_count; i++) {
        TRY(read_prediction(state->readers[i].logits + row * count, count, &rows[i], error));
        state->readers[i].total_surprise += rows[i].log_total - rows[i].logits[next];
    }

    state->scored++;
    if (state->reader_count > BASE) {
        state->total_divergence += divergence(rows[BASE], rows[MODEL], count);
        state->agreements += rows[BASE].likeliest == rows[MODEL].likeliest;
    }
    return BP_OK;
}

/* Windows ------------------------------------------------------------------------------------ */

/* They overlap by one token, so that every token but the first is scored exactly once. */
static window overlapping_window(const scoring *state, size_t length, bool has_bos) {
    window next = {.adds_bos = has_bos && state->scored && length > 1,
                   .start = state->scored,
                   .first_scored = state->scored};
    next.end = MIN(next.start + length - next.adds_bos, state->readers[MODEL].tokens.count - 1);
    return next;
}

/* They lie end to end, BOS replaces the first token of each, and only their second halves count. A
 * last one that isn't full is left out. */
static window llama_cpp_window(const scoring *state, size_t length, bool has_bos) {
    size_t start = state->windows * length;
    if (start + length > state->readers[MODEL].tokens.count)
        return (window){0};

    return (window){.adds_bos = has_bos,
                    .start = start + has_bos,
                    .first_scored = start + length / 2,
                    .end = start + length - 1};
}

/* An empty one after the last. */
static window next_window(const scoring *state) {
    const reader *model = &state->readers[MODEL];
    size_t length = bp_engine_about(model->runner.engine)->length;
    bool has_bos = model->tokens.ids[0] == bp_token_bos(model->runner.tokenizer);

    if (state->windows == state->choices->most_windows)
        return (window){0};
    if (state->choices->follows_llama_cpp)
        return llama_cpp_window(state, length, has_bos);
    return overlapping_window(state, length, has_bos);
}

static bp_status feed_readers(const scoring *state, size_t start, size_t count, bool wants_logits,
                              bp_error *error) {
    for (const reader *one = state->readers; one < state->readers + state->reader_count; one++) {
        const bp_feed feed = {.size = sizeof feed,
                              .rows = wants_logits ? (uint32_t)count : 0,
                              .sequence = one->sequence,
                              .ids = one->tokens.ids + start,
                              .count = count,
                              .logits = wants_logits ? one->logits : NULL};
        if (count)
            TRY(bp_engine_feed(one->runner.engine, &feed, 1, error));
    }
    return BP_OK;
}

static bp_status score_window(scoring *state, window part, bp_error *error) {
    const reader *model = &state->readers[MODEL];
    for (size_t i = 0; i < state->reader_count; i++)
        TRY(bp_sequence_rewind(state->readers[i].sequence, 0, error));
    TRY(feed_readers(state, 0, part.adds_bos, false, error));
    TRY(feed_readers(state, part.start, part.first_scored - part.start, false, error));

    size_t batch = bp_engine_about(model->runner.engine)->batch;
    for (size_t at = part.first_scored; at < part.end; at += batch) {
        size_t count = MIN(batch, part.end - at);
        TRY(feed_readers(state, at, count, true, error));
        for (size_t row = 0; row < count; row++)
            TRY(score_row(state, row, model->tokens.ids[at + row + 1], error));
        show_progress("scoring", (double)(at + count) / (double)model->tokens.count, "");
    }

    state->windows++;
    return BP_OK;
}

/* Models ------------------------------------------------------------------------------------- */

static bp_status open_reader(const scoring *state, reader *one, bp_error *error) {
    runner *opened = &one->runner;
    TRY(open_tokenizer(opened, state->choices->context.pre_tokenizer, error));
    TRY(bp_tokenize(opened->tokenizer, state->text.bytes, state->text.length, BP_TOKENIZE_BOS,
                    &one->tokens.ids, &one->tokens.count, error));
    if (one->tokens.count < 2)
        return FAIL(error, BP_INVALID, "the text is too short: it needs at least 2 tokens");

    TRY(shorten_context(
        opened, state->choices->follows_llama_cpp ? LLAMA_CPP_WINDOW : DEFAULT_WINDOW, error));
    if (state->choices->follows_llama_cpp && one->tokens.count < opened->options.length)
        return FAIL(error, BP_INVALID,
                    "the text has %zu tokens, but llama.cpp's windows are whole ones of %u; give "
                    "more text, or a smaller -c",
                    one->tokens.count, opened->options.length);
    return add_engine(opened, 0, error);
}

static bp_status open_base(scoring *state, bp_error *error) {
    const reader *model = &state->readers[MODEL];
    reader *base = &state->readers[state->reader_count++];
    base->runner.host = model->runner.host;
    base->runner.options = model->runner.options;
    TRY(open_model(state->choices->base_name, BP_PULL_TO_RUN, &base->runner.model, error));
    TRY(open_reader(state, base, error));

    uint32_t vocabulary_size = bp_engine_about(model->runner.engine)->vocabulary_size;
    if (bp_engine_about(base->runner.engine)->vocabulary_size != vocabulary_size ||
        base->tokens.count != model->tokens.count ||
        memcmp(base->tokens.ids, model->tokens.ids, model->tokens.count * sizeof(int32_t)) != 0)
        return FAIL(error, BP_INVALID,
                    "%s has other tokens than the model, so their predictions can't be compared",
                    state->choices->base_name);
    return BP_OK;
}

static bp_status load_reader(reader *one, size_t rows, bp_error *error) {
    bp_engine *engine = one->runner.engine;
    TRY(load_engine(&one->runner, error));

    one->logits = NEW_ARRAY(float, rows *bp_engine_about(engine)->vocabulary_size);
    if (!one->logits)
        return NO_MEMORY(error);
    return bp_sequence_create(engine, &one->sequence, error);
}

static void close_reader(reader *one) {
    bp_sequence_destroy(one->sequence);
    close_runner(&one->runner);
    bp_free(one->tokens.ids);
    free(one->logits);
}

/* The command -------------------------------------------------------------------------------- */

static double perplexity_of(const scoring *state, size_t which) {
    return exp(state->readers[which].total_surprise / (double)state->scored);
}

static bp_status print_scores(const command_line *line, const scoring *state, bp_error *error) {
    uint32_t length = bp_engine_about(state->readers[MODEL].runner.engine)->length;
    double perplexity = perplexity_of(state, MODEL), base = perplexity_of(state, BASE);
    if (!isfinite(perplexity) || !isfinite(base))
        return FAIL(error, BP_FAILED,
                    "the logits are so large that the perplexity is NaN or infinity, so the "
                    "model's weights are damaged or a device computes wrongly");
    note("scored %zu tokens in windows of %u", state->scored, length);
    report_unread_input();

    bool has_base = state->reader_count > BASE;
    double mean_divergence = state->total_divergence / (double)state->scored;
    double agreement = (double)state->agreements / (double)state->scored;
    if (line->json) {
        json_t *root = json_pack("{sf sI si}", "perplexity", perplexity, "tokens",
                                 (json_int_t)state->scored, "context", (int)length);
        if (has_base)
            json_object_update_new(root,
                                   json_pack("{sf sf sf}", "base_perplexity", base, "kl_divergence",
                                             mean_divergence, "same_top_token", agreement));
        return print_json(root, error);
    }

    if (!has_base) {
        print_line("%.4f", perplexity);
        return BP_OK;
    }
    print_line("KL divergence   %.6f", mean_divergence);
    print_line("same top token  %.2f%%", 100 * agreement);
    print_line("perplexity      %.4f, against %.4f", perplexity, base);
    return BP_OK;
}

static bp_status score_text(const command_line *line, scoring *state, bp_error *error) {
    const perplexity_choices *choices = state->choices;
    reader *model = &state->readers[state->reader_count++];
    TRY(read_one_text(line, choices->source, &state->text, error));
    TRY(open_runner(line, &choices->context, BP_PULL_TO_TOKENIZE, &model->runner, error));
    TRY(open_reader(state, model, error));
    if (choices->base_name)
        TRY(open_base(state, error));

    for (size_t i = 0; i < state->reader_count; i++)
        TRY(load_reader(&state->readers[i], bp_engine_about(model->runner.engine)->batch, error));
    for (window part = next_window(state); part.start < part.end; part = next_window(state))
        TRY(score_window(state, part, error));
    return print_scores(line, state, error);
}

static bp_status perplexity(command_line *line, bp_error *error) {
    perplexity_choices choices = {.most_windows = NO_LIMIT,
                                  .context = {.batch = DEFAULT_BATCH, .all_logits = true}};
    const option options[] = {
        {'f', "file", "FILE", OPTION_INPUT_FILE, &choices.source.file,
         "the text, of any length (standard input)"},
        {'p', "prompt", "TEXT", OPTION_PROMPT, &choices.source.words, "or give it here"},
        {0, "against", "MODEL", OPTION_TEXT, &choices.base_name,
         "also give the KL divergence from this model, such as the unquantized one"},
        {0, "llama-cpp", NULL, OPTION_FLAG, &choices.follows_llama_cpp,
         "cut and score the text as llama-perplexity does, so that figures compare"},
        {0, "chunks", "N", OPTION_LIMIT, &choices.most_windows,
         "score only the first N windows; -1 is all (-1)"},
        PRE_TOKENIZER_OPTION(choices.context.pre_tokenizer),
        {'c', "context", "N", OPTION_COUNT, &choices.context.length,
         "tokens in a window (the model's own, up to 4096; 512 with --llama-cpp)"},
        CONTEXT_OPTIONS(choices.context),
        {0}};
    TRY(parse_options(line, options, error));

    uint32_t shortest = choices.follows_llama_cpp ? 3 : 2;
    if (choices.context.length && choices.context.length < shortest)
        return FAIL(error, CLI_USAGE, "a window needs at least %u tokens", shortest);
    if (!choices.most_windows)
        return FAIL(error, CLI_USAGE, "--chunks must be above 0");

    scoring state = {.choices = &choices};
    bp_status status = score_text(line, &state, error);

    /* The base only borrows the host. */
    state.readers[BASE].runner.host = NULL;
    close_reader(&state.readers[BASE]);
    close_reader(&state.readers[MODEL]);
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
