/* backplane embed and backplane rerank */
#include <unistd.h>

#include "host/cli/input/input.h"
#include "host/cli/setup/setup.h"
#include "models.h"
#include "support/notation/decimal.h"

typedef struct {
    uint32_t task;
    text_source source;
    context_choices context;
    bp_embedding_options options;
    bool truncates, normalizes, is_raw;
} embed_choices;

typedef struct {
    utf8_text text;
    bp_embedding_input *inputs;
    size_t count, capacity;
    bool has_lines; /* rather than the one text of -p */

    runner runner; /* with no engine */
    bp_embedder *embedder;
    float *results;
    uint32_t result_size;
} embed_state;

/* Reading ------------------------------------------------------------------------------------ */

static bp_status add_input(embed_state *state, const char *text, size_t length, bp_error *error) {
    if (!RESERVE(state->inputs, state->capacity, state->count + 1))
        return NO_MEMORY(error);

    state->inputs[state->count++] = (bp_embedding_input){.text = text, .length = length};
    return BP_OK;
}

/* An empty line counts too, so that results and lines go together by their numbers. */
static bp_status split_lines(embed_state *state, bp_error *error) {
    const char *end = state->text.bytes + state->text.length;
    for (const char *line = state->text.bytes; line < end;) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        size_t length = (size_t)((newline ? newline : end) - line);
        bool ends_with_return = length && line[length - 1] == '\r';
        TRY(add_input(state, line, length - ends_with_return, error));
        line += length + 1;
    }
    return BP_OK;
}

static bp_status read_inputs(const command_line *line, const embed_choices *choices,
                             embed_state *state, bp_error *error) {
    text_source source = choices->source;
    if (choices->task == BP_TASK_RERANK) {
        if (!source.words)
            return FAIL(error, CLI_USAGE, "rerank needs a query: give -p QUERY");
        if (!source.file && isatty(STDIN_FILENO))
            return FAIL(error, CLI_USAGE, "rerank needs documents: give -f FILE, or pipe them in");
        source.words = NULL;
    }

    TRY(read_one_text(line, source, &state->text, error));
    state->has_lines = !source.words;
    if (state->has_lines)
        return split_lines(state, error);
    return add_input(state, state->text.bytes, state->text.length, error);
}

/* Computing ---------------------------------------------------------------------------------- */

static bp_status open_embedder(const command_line *line, const embed_choices *choices,
                               embed_state *state, bp_error *error) {
    runner *opened = &state->runner;
    TRY(open_runner(line, &choices->context, BP_PULL_TO_TOKENIZE, opened, error));
    TRY(open_tokenizer(opened, choices->context.pre_tokenizer, error));

    const bp_embedder_options options = {.size = sizeof options,
                                         .flags = opened->options.flags,
                                         .task = choices->task,
                                         .length = opened->options.length,
                                         .batch = opened->options.batch,
                                         .activations = opened->options.activations,
                                         .tokenizer = opened->tokenizer};
    TRY(bp_embedder_create(opened->host, opened->model, &options, &state->embedder, error));
    if (bp_model_task(opened->model) == BP_TASK_GENERATE)
        note("nothing says that this model is a reranker; it is asked as Qwen3-Reranker would be");
    return BP_OK;
}

static bp_status show_share_done(void *user, size_t done, bp_error *error) {
    (void)error;
    const embed_state *state = user;
    char detail[64];
    format_into(detail, sizeof detail, "%zu of %zu", done, state->count);
    if (state->count > 1)
        show_progress("texts", (double)done / (double)state->count, detail);
    return BP_OK;
}

static bp_embedding_options settle_options(const embed_choices *choices, embed_state *state) {
    bp_embedding_options options = choices->options;
    options.size = sizeof options;
    options.check = show_share_done;
    options.user = state;

    if (choices->truncates)
        options.flags |= BP_EMBED_TRUNCATE;
    if (choices->normalizes)
        options.flags |= BP_EMBED_NORMALIZE;
    if (choices->is_raw)
        options.flags |= BP_EMBED_RAW;
    return options;
}

static bp_status explain_failure(const embed_state *state, const bp_embedding_outcome *outcome,
                                 bp_status status, bp_error *error) {
    if (state->has_lines && outcome->failed_text != SIZE_MAX)
        prefix_error(error, "line %zu", outcome->failed_text + 1);
    if (!outcome->too_long)
        return status;

    const bp_embedder_report *about = bp_embedder_about(state->embedder);
    const bp_error cause = *error;
    if (about->length < about->trained_length)
        return FAIL(error, status, "%s; --truncate cuts it, and -c raises the limit up to %u",
                    cause.message, about->trained_length);
    return FAIL(error, status, "%s; --truncate cuts it", cause.message);
}

static bp_status compute(const embed_choices *choices, embed_state *state,
                         bp_embedding_outcome *outcome, bp_error *error) {
    const bp_embedding_options options = settle_options(choices, state);
    uint32_t most = bp_embedder_about(state->embedder)->dimensions;
    state->result_size = options.dimensions ? MIN(options.dimensions, most) : most;
    state->results = NEW_ARRAY(float, state->count * state->result_size);
    if (!state->results)
        return NO_MEMORY(error);

    bp_status status;
    if (choices->task == BP_TASK_RERANK) {
        const char *words = choices->source.words;
        const bp_embedding_input query = {.text = words, .length = strlen(words)};
        status = bp_rerank(state->embedder, &query, state->inputs, state->count, &options,
                           state->results, outcome, error);
    } else {
        status = bp_embed(state->embedder, state->inputs, state->count, &options, state->results,
                          outcome, error);
    }

    hide_progress();
    if (status != BP_OK)
        return explain_failure(state, outcome, status, error);
    if (outcome->cut_texts)
        note("%zu of %zu texts were cut to %u tokens", outcome->cut_texts, state->count,
             bp_embedder_about(state->embedder)->length);
    return BP_OK;
}

/* Printing ----------------------------------------------------------------------------------- */

static void print_result(const embed_state *state, size_t index, char separator) {
    for (uint32_t i = 0; i < state->result_size; i++) {
        char text[LONGEST_DECIMAL];
        size_t length = write_decimal(state->results[index * state->result_size + i], text);
        if (i)
            putchar(separator);
        (void)fwrite(text, 1, length, stdout);
    }
}

static void print_lines(const embed_state *state) {
    for (size_t i = 0; i < state->count; i++) {
        print_result(state, i, ' ');
        putchar('\n');
    }
}

/* The numbers are too many to make a JSON value of each. */
static void print_as_json(const embed_state *state, uint32_t task, uint64_t tokens) {
    const bool has_vectors = task == BP_TASK_EMBED;
    printf("{\"%s\": [", has_vectors ? "embeddings" : "scores");
    for (size_t i = 0; i < state->count; i++) {
        printf("%s%s", i ? ", " : "", has_vectors ? "[" : "");
        print_result(state, i, ',');
        printf("%s", has_vectors ? "]" : "");
    }
    printf("], \"tokens\": %ju}\n", (uintmax_t)tokens);
}

/* The commands ------------------------------------------------------------------------------- */

static bp_status embed_texts(const command_line *line, const embed_choices *choices,
                             embed_state *state, bp_error *error) {
    if (choices->normalizes && choices->is_raw)
        return FAIL(error, CLI_USAGE, "give --normalize or --unscaled, not both");
    TRY(read_inputs(line, choices, state, error));
    TRY(open_embedder(line, choices, state, error));

    bp_embedding_outcome outcome = {.size = sizeof outcome};
    TRY(compute(choices, state, &outcome, error));
    if (line->json)
        print_as_json(state, choices->task, outcome.tokens);
    else
        print_lines(state);

    report_unread_input();
    return BP_OK;
}

static bp_status run_with(command_line *line, const option *options, const embed_choices *choices,
                          bp_error *error) {
    TRY(parse_options(line, options, error));

    embed_state state = {0};
    bp_status status = embed_texts(line, choices, &state, error);
    bp_embedder_destroy(state.embedder);
    close_runner(&state.runner);
    free(state.results);
    free(state.inputs);
    free(state.text.bytes);
    return status;
}

// clang-format off
#define SHARED_OPTIONS(choices) \
    {0, "prompt-name", "NAME", OPTION_TEXT, &(choices).options.prompt_name, \
     "use this one of the model's prompts, such as query or document"}, \
    {0, "truncate", NULL, OPTION_FLAG, &(choices).truncates, \
     "cut a text that is too long, rather than refuse it"}, \
    {'c', "context", "N", OPTION_COUNT, &(choices).context.length, \
     "the most tokens in a text (what the model says)"}, \
    {'b', "batch", "N", OPTION_COUNT, &(choices).context.batch, \
     "tokens computed at once (512 on a CPU, more on a GPU)"}, \
    NO_MMAP_OPTION((choices).context), \
    PRECISION_OPTION((choices).context), \
    PRE_TOKENIZER_OPTION((choices).context.pre_tokenizer)
// clang-format on

static bp_status embed(command_line *line, bp_error *error) {
    embed_choices choices = {.task = BP_TASK_EMBED};
    const option options[] = {
        {'p', "prompt", "TEXT", OPTION_PROMPT, &choices.source.words, "one text"},
        {'f', "file", "FILE", OPTION_INPUT_FILE, &choices.source.file,
         "a file with a text on each line (standard input)"},
        {0, "instruction", "TEXT", OPTION_TEXT, &choices.options.prompt,
         "put this before each text, in place of the model's prompt"},
        {0, "dimensions", "N", OPTION_COUNT, &choices.options.dimensions,
         "keep only the first N values of each vector"},
        {0, "normalize", NULL, OPTION_FLAG, &choices.normalizes,
         "scale vectors to length 1, even if the model doesn't"},
        {0, "unscaled", NULL, OPTION_FLAG, &choices.is_raw, "don't, even if the model does"},
        SHARED_OPTIONS(choices),
        {0}};
    return run_with(line, options, &choices, error);
}

static bp_status rerank(command_line *line, bp_error *error) {
    embed_choices choices = {.task = BP_TASK_RERANK};
    const option options[] = {
        {'p', "prompt", "QUERY", OPTION_PROMPT, &choices.source.words, "the query"},
        {'f', "file", "FILE", OPTION_INPUT_FILE, &choices.source.file,
         "a file with a document on each line (standard input)"},
        {0, "instruction", "TEXT", OPTION_TEXT, &choices.options.prompt,
         "what makes a document relevant, in place of the model's prompt"},
        {0, "unscaled", NULL, OPTION_FLAG, &choices.is_raw,
         "give logits, even if the model applies a sigmoid"},
        SHARED_OPTIONS(choices),
        {0}};
    return run_with(line, options, &choices, error);
}

const command embed_command = {
    .name = "embed",
    .operands = "MODEL",
    .summary = "turn texts into vectors",
    .run = embed,
    .uses_devices = true,
};

const command rerank_command = {
    .name = "rerank",
    .operands = "MODEL",
    .summary = "score documents against a query",
    .run = rerank,
    .uses_devices = true,
};
