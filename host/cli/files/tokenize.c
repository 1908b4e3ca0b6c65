/* backplane tokenize */
#include "files.h"
#include "host/cli/input/input.h"

typedef struct {
    text_source source;
    const char *pre_tokenizer;
    bool no_bos, no_special;
} tokenize_choices;

typedef struct {
    utf8_text text;
    runner runner; /* with no host */
    token_list tokens;
} tokenize_state;

static bp_status print_tokens(token_list tokens, bool as_json, bp_error *error) {
    if (as_json)
        return print_json(json_pack("{so}", "ids", json_ids(tokens.ids, tokens.count)), error);

    for (size_t i = 0; i < tokens.count; i++)
        printf("%s%d", i ? "," : "", tokens.ids[i]);
    putchar('\n');
    return BP_OK;
}

static bp_status tokenize_text(const command_line *line, const tokenize_choices *choices,
                               tokenize_state *state, bp_error *error) {
    TRY(read_one_text(line, choices->source, &state->text, error));
    TRY(open_model(line->model_name, BP_PULL_NO_WEIGHTS, &state->runner.model, error));
    TRY(open_tokenizer(&state->runner, choices->pre_tokenizer, error));

    uint32_t flags = 0;
    if (!choices->no_bos)
        flags |= BP_TOKENIZE_BOS | BP_TOKENIZE_EOS;
    if (!choices->no_special)
        flags |= BP_TOKENIZE_SPECIAL;
    TRY(bp_tokenize(state->runner.tokenizer, state->text.bytes, state->text.length, flags,
                    &state->tokens.ids, &state->tokens.count, error));

    report_unread_input();
    return print_tokens(state->tokens, line->json, error);
}

static bp_status tokenize(command_line *line, bp_error *error) {
    tokenize_choices choices = {0};
    const option options[] = {
        {'p', "prompt", "TEXT", OPTION_PROMPT, &choices.source.words, "the text"},
        {'f', "file", "FILE", OPTION_INPUT_FILE, &choices.source.file,
         "read it from a file (standard input)"},
        {0, "no-bos", NULL, OPTION_FLAG, &choices.no_bos,
         "don't add the tokens that the model wants around a text"},
        {0, "no-special", NULL, OPTION_FLAG, &choices.no_special,
         "read the spellings of control tokens as plain text"},
        PRE_TOKENIZER_OPTION(choices.pre_tokenizer),
        {0}};
    TRY(parse_options(line, options, error));

    tokenize_state state = {0};
    bp_status status = tokenize_text(line, &choices, &state, error);

    bp_free(state.tokens.ids);
    close_runner(&state.runner);
    free(state.text.bytes);
    return status;
}

const command tokenize_command = {
    .name = "tokenize",
    .operands = "MODEL",
    .summary = "turn a text into token ids",
    .run = tokenize,
};
