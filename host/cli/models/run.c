/* backplane run */
#include "host/cli/generation/conversation.h"
#include "host/cli/generation/generation.h"
#include "models.h"
#include "support/output_file.h"
#include "trace.h"
#include "verify.h"

#define DEFAULT_LIMIT 256
/* A huge -n means "no limit", and shouldn't take all memory for the KV cache. */
#define MOST_RESERVED_TOKENS 16384

typedef struct {
    text_source source;
    const char *ids, *logits_path, *trace_path;
    bool chats, verifies;
    conversation_choices conversation;
    context_choices context;
    generation_choices generation;
} run_choices;

/* All that a run opens. */
typedef struct {
    utf8_text text;
    conversation talk;
    runner runner;
    token_list prompt;
    generator writer;
    output_file logits, trace;
} run_state;

static bp_status read_choices(command_line *line, run_choices *choices, bp_error *error) {
    const option options[] = {
        {'p', "prompt", "TEXT", OPTION_PROMPT, &choices->source.words,
         "the text to continue; a file or piped text comes before it"},
        {'f', "file", "FILE", OPTION_INPUT_FILE, &choices->source.file,
         "read it from a file (standard input)"},
        {0, "ids", "1,2,3", OPTION_PROMPT, &choices->ids, "give it as token ids"},
        {0, "chat", NULL, OPTION_FLAG, &choices->chats,
         "send it as a user's message, and print the reply"},
        CONVERSATION_OPTIONS(choices->conversation),
        PRE_TOKENIZER_OPTION(choices->context.pre_tokenizer),
        {'n', "tokens", "N", OPTION_LIMIT, &choices->generation.limit,
         "the most tokens to generate; -1 is no limit (256)"},
        {'c', "context", "N", OPTION_COUNT, &choices->context.length,
         "tokens that the cache holds (4096, or what the run needs)"},
        CONTEXT_OPTIONS(choices->context),
        GENERATION_OPTIONS(choices->generation),
        {0, "ignore-eos", NULL, OPTION_FLAG, &choices->generation.ignore_eos,
         "go on past the end of the text"},
        {0, "logits", "FILE", OPTION_TEXT, &choices->logits_path,
         "write a row of little-endian f32 for each generated token"},
        {0, "trace", "FILE", OPTION_TEXT, &choices->trace_path,
         "write a timeline of every device's queues, for Perfetto"},
        {0, "verify", NULL, OPTION_FLAG, &choices->verifies,
         "first compare the devices' results with the reference's (slow)"},
        {0}};
    TRY(parse_options(line, options, error));

    if (choices->ids && (choices->source.words || choices->source.file))
        return FAIL(error, CLI_USAGE, "give the prompt once: as a text, or with --ids");
    if (choices->ids && choices->chats)
        return FAIL(error, CLI_USAGE, "--chat takes a text, not --ids");
    if (!choices->chats && (choices->conversation.system || choices->conversation.template_file))
        return FAIL(error, CLI_USAGE, "--system and --chat-template-file need --chat");
    return check_generation(&choices->generation, error);
}

/* Takes "1,2,3", or the same as JSON prints it. */
static bp_status parse_ids(const char *list, token_list *tokens, bp_error *error) {
    size_t capacity = 0;
    const char *at = list + strspn(list, "[ ");
    while (at[strspn(at, "] \r\n")]) {
        char *end;
        long long id = strtoll(at, &end, 10);
        if (end == at || id < 0 || id > INT32_MAX)
            return FAIL(error, CLI_USAGE, "--ids takes token ids as in 1,2,3, not '%s'", list);

        if (!RESERVE(tokens->ids, capacity, tokens->count + 1))
            return NO_MEMORY(error);
        tokens->ids[tokens->count++] = (int32_t)id;
        at = end + strspn(end, ", ");
    }

    if (!tokens->count)
        return FAIL(error, CLI_USAGE, "--ids needs at least one token id");
    return BP_OK;
}

static bp_status copy_prompt(const int32_t *ids, size_t count, token_list *prompt,
                             bp_error *error) {
    bp_free(prompt->ids);
    *prompt = (token_list){NEW_ARRAY(int32_t, count), count};
    if (!prompt->ids)
        return NO_MEMORY(error);

    memcpy(prompt->ids, ids, count * sizeof *ids);
    return BP_OK;
}

/* Each of the next three opens the model, and sets the prompt. */

static bp_status prepare_ids(const command_line *line, const run_choices *choices, run_state *state,
                             bp_error *error) {
    TRY(parse_ids(choices->ids, &state->prompt, error));
    TRY(open_runner(line, &choices->context, 0, &state->runner, error));

    /* Ids can be run and compared even without a tokenizer. */
    bp_status status = open_tokenizer(&state->runner, choices->context.pre_tokenizer, error);
    if (status != BP_UNSUPPORTED && status != BP_NOT_FOUND)
        return status;

    note("warning: giving ids instead of text: %s", error->message);
    return BP_OK;
}

static bp_status prepare_text(const command_line *line, const run_choices *choices,
                              run_state *state, bp_error *error) {
    TRY(read_prompt(line, choices->source, &state->text, error));
    TRY(open_runner(line, &choices->context, BP_PULL_TO_TOKENIZE, &state->runner, error));
    TRY(open_tokenizer(&state->runner, choices->context.pre_tokenizer, error));

    TRY(bp_tokenize(state->runner.tokenizer, state->text.bytes, state->text.length,
                    BP_TOKENIZE_BOS | BP_TOKENIZE_EOS | BP_TOKENIZE_SPECIAL, &state->prompt.ids,
                    &state->prompt.count, error));
    if (state->prompt.count)
        return BP_OK;

    int32_t bos = bp_token_bos(state->runner.tokenizer);
    if (bos < 0)
        return FAIL(error, CLI_USAGE,
                    "the prompt is empty, and this model has no token to begin with; give -p TEXT");
    return copy_prompt(&bos, 1, &state->prompt, error);
}

static bp_status prepare_question(const command_line *line, const run_choices *choices,
                                  run_state *state, bp_error *error) {
    conversation *talk = &state->talk;
    TRY(read_conversation(&choices->conversation, talk, error));
    TRY(read_prompt(line, choices->source, &state->text, error));
    TRY(add_message(talk, "user", state->text.bytes, state->text.length, error));

    TRY(open_runner(line, &choices->context, conversation_pull_flags(talk), &state->runner, error));
    TRY(open_tokenizer(&state->runner, choices->context.pre_tokenizer, error));
    TRY(open_template(talk, &choices->conversation, state->runner.tokenizer, line->model_name,
                      error));

    TRY(render_messages(talk, talk->messages, error));
    report_omissions(talk);
    return copy_prompt(talk->prompt->ids, talk->prompt->count, &state->prompt, error);
}

/* All that can be refused is refused before the weights are loaded. */
static bp_status prepare_run(const command_line *line, const run_choices *choices, run_state *state,
                             bp_error *error) {
    if (choices->ids)
        TRY(prepare_ids(line, choices, state, error));
    else if (choices->chats)
        TRY(prepare_question(line, choices, state, error));
    else
        TRY(prepare_text(line, choices, state, error));

    runner *opened = &state->runner;
    const named_file outputs[] = {{"logits", choices->logits_path}, {"trace", choices->trace_path}};
    TRY(check_outputs(line, opened->host, opened->model, outputs, COUNT_OF(outputs), error));

    uint64_t wanted = state->prompt.count + MIN(choices->generation.limit, MOST_RESERVED_TOKENS);
    TRY(create_context(opened, wanted, error));
    uint32_t length = bp_context_about(opened->context)->length;
    if (state->prompt.count > length)
        return FAIL(error, BP_INVALID,
                    "%zu tokens don't fit in a context of %u; shorten the prompt, or raise -c",
                    state->prompt.count, length);

    state->writer = (generator){.choices = &choices->generation,
                                .context = opened->context,
                                .tokenizer = opened->tokenizer,
                                .is_chat = choices->chats,
                                .prints_json = line->json};
    TRY(start_generator(&state->writer, opened->model, error));
    return load_context(opened, error);
}

static bp_status generate_with_outputs(const run_choices *choices, run_state *state,
                                       bp_error *error) {
    if (choices->logits_path)
        TRY(open_output_file(&state->logits, choices->logits_path, error));
    if (choices->trace_path)
        TRY(open_output_file(&state->trace, choices->trace_path, error));

    trace_file trace = {0};
    if (choices->trace_path)
        TRY(start_trace(&trace, bp_context_session(state->runner.context), state->trace.stream,
                        error));
    state->writer.logits = state->logits.stream;
    bp_status status = generate(&state->writer, state->prompt.ids, state->prompt.count, error);
    end_trace(&trace);
    return status;
}

/* After Ctrl-C the outputs match the text so far, but they replace no older ones with nothing. */
static bp_status close_outputs(run_state *state, bp_status status, bp_error *error) {
    const generated_text *result = &state->writer.latest;
    bool is_void = status == BP_OK && result->end == END_INTERRUPT && !result->id_count;

    bp_status closed = close_output_file(&state->logits, is_void ? BP_CANCELLED : status, error);
    closed = close_output_file(&state->trace, closed, error);
    return is_void ? BP_OK : closed;
}

static bp_status run_model(const command_line *line, const run_choices *choices, run_state *state,
                           bp_error *error) {
    TRY(prepare_run(line, choices, state, error));
    if (choices->verifies)
        TRY(verify_run(state->runner.context, state->prompt, error));

    TRY(close_outputs(state, generate_with_outputs(choices, state, error), error));
    TRY(print_generated_json(&state->writer, error));

    end_reason end = state->writer.latest.end;
    if (end == END_CONTEXT)
        note("warning: stopped because the context of %u tokens is full; -c sets its length",
             bp_context_about(state->runner.context)->length);
    note_speed(&state->writer);
    report_unread_input();
    return end == END_INTERRUPT ? BP_CANCELLED : BP_OK;
}

static bp_status run(command_line *line, bp_error *error) {
    run_choices choices = {.generation = default_generation(DEFAULT_LIMIT)};
    TRY(read_choices(line, &choices, error));

    run_state state = {0};
    bp_status status = run_model(line, &choices, &state, error);

    free_generator(&state.writer);
    bp_free(state.prompt.ids);
    close_conversation(&state.talk);
    close_runner(&state.runner);
    free(state.text.bytes);
    return status;
}

const command run_command = {
    .name = "run",
    .operands = "MODEL",
    .summary = "continue a text",
    .run = run,
    .uses_devices = true,
};
