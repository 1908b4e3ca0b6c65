/* backplane imatrix */
#include "files.h"
#include "host/cli/input/input.h"

#define USUAL_CHUNK_LENGTH 512

typedef struct {
    text_source source;
    const char *path;
    uint32_t most_chunks;
    context_choices context;
} imatrix_choices;

static int show_measuring(void *user, uint64_t done, uint64_t total) {
    (void)user;
    show_progress("measuring", (double)done / (double)total, "");
    return interrupted();
}

/* As in llama.cpp, chunks lie end to end, BOS replaces the first token of each, and a last one that
 * isn't full is left out. But a text that is shorter than a chunk makes one. */
static bp_imatrix_options cut_into_chunks(const runner *opened, token_list tokens, uint32_t most) {
    const uint32_t length = (uint32_t)MIN(opened->options.length, tokens.count);
    const uint32_t count = (uint32_t)MIN(tokens.count / length, most);
    if (tokens.ids[0] == bp_token_bos(opened->tokenizer))
        for (size_t chunk = 1; chunk < count; chunk++)
            tokens.ids[chunk * length] = tokens.ids[0];

    return (bp_imatrix_options){.size = sizeof(bp_imatrix_options),
                                .chunk_count = count,
                                .chunk_length = length,
                                .ids = tokens.ids,
                                .progress = show_measuring,
                                .log = print_log};
}

/* The file will be shared, so it names the text without its folders. */
static const char *name_dataset(const char *file) {
    const char *slash = file ? strrchr(file, '/') : NULL;
    return slash ? slash + 1 : file;
}

static bp_status measure_tokens(const command_line *line, const imatrix_choices *choices,
                                const runner *opened, token_list tokens, bp_error *error) {
    if (tokens.count < 2)
        return FAIL(error, BP_INVALID, "the text is too short: it needs at least 2 tokens");

    bp_imatrix_options options = cut_into_chunks(opened, tokens, choices->most_chunks);
    options.dataset = name_dataset(choices->source.file);
    const uint64_t start_ns = now_ns();
    defer_interrupts(NULL);
    TRY(stop_deferring_interrupts(
        bp_write_imatrix(opened->host, opened->model, choices->path, &options, error)));

    const uint64_t used = (uint64_t)options.chunk_count * options.chunk_length;
    note("wrote %s from %ju of the text's %zu tokens, in %.1f s", choices->path, (uintmax_t)used,
         tokens.count, (double)(now_ns() - start_ns) * 1e-9);
    report_unread_input();
    if (!line->json)
        return BP_OK;

    return print_json(json_pack("{so sI sI sI}", "path", json_text(choices->path), "chunks",
                                (json_int_t)options.chunk_count, "context",
                                (json_int_t)options.chunk_length, "tokens", (json_int_t)used),
                      error);
}

static bp_status measure_text(const command_line *line, const imatrix_choices *choices,
                              const utf8_text *text, runner *opened, bp_error *error) {
    TRY(open_runner(line, &choices->context, BP_PULL_TO_TOKENIZE, opened, error));
    TRY(check_outputs(line, opened->host, opened->model, &(named_file){"--output", choices->path},
                      1, error));
    TRY(open_tokenizer(opened, choices->context.pre_tokenizer, error));
    TRY(shorten_context(opened, USUAL_CHUNK_LENGTH, error));

    token_list tokens;
    TRY(bp_tokenize(opened->tokenizer, text->bytes, text->length, BP_TOKENIZE_BOS, &tokens.ids,
                    &tokens.count, error));
    bp_status status = measure_tokens(line, choices, opened, tokens, error);
    bp_free(tokens.ids);
    return status;
}

static bp_status imatrix(command_line *line, bp_error *error) {
    imatrix_choices choices = {.most_chunks = NO_LIMIT};
    const option options[] = {
        {'f', "file", "FILE", OPTION_INPUT_FILE, &choices.source.file,
         "a long and varied text, like those the model will see (standard input)"},
        {'o', "output", "OUT", OPTION_TEXT, &choices.path, "the GGUF file to write"},
        {0, "chunks", "N", OPTION_LIMIT, &choices.most_chunks,
         "read only the first N chunks; -1 is all (-1)"},
        {'c', "context", "N", OPTION_COUNT, &choices.context.length, "tokens in a chunk (512)"},
        PRE_TOKENIZER_OPTION(choices.context.pre_tokenizer),
        {0}};
    TRY(parse_options(line, options, error));
    if (!choices.path)
        return FAIL(error, CLI_USAGE, "name the file to write with -o OUT");
    if (!choices.most_chunks)
        return FAIL(error, CLI_USAGE, "--chunks must be above 0");
    if (choices.context.length == 1)
        return FAIL(error, CLI_USAGE, "a chunk needs at least 2 tokens");

    utf8_text text = {0};
    runner opened = {0};
    bp_status status = read_one_text(line, choices.source, &text, error);
    if (status == BP_OK)
        status = measure_text(line, &choices, &text, &opened, error);
    close_runner(&opened);
    free(text.bytes);
    return status;
}

const command imatrix_command = {
    .name = "imatrix",
    .operands = "MODEL",
    .summary = "measure which weights matter, for quantize --imatrix",
    .run = imatrix,
    .uses_devices = true,
};
