/* backplane run */
#include "host/cli/generation/batch.h"
#include "models.h"
#include "support/output_file.h"
#include "trace.h"
#include "verify.h"

#define DEFAULT_LIMIT 256
/* A huge -n means "no limit", and shouldn't take all memory for the KV cache. */
#define MOST_RESERVED_TOKENS 16384

typedef struct {
    text_source source;
    const char *ids, *batch_path, *logits_path, *trace_path;
    uint32_t parallel; /* or NOT_GIVEN */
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
    generation setup;
    generated_text result;
    piped_lines batch;
    bp_error why_no_chats; /* in a batch; empty if there is a template */
    output_file logits, trace;
} run_state;

static bp_status check_batch_choices(const run_choices *choices, bp_error *error) {
    if (choices->ids || choices->source.words || choices->source.file)
        return FAIL(error, CLI_USAGE, "--batch takes its prompts from its own file alone");
    if (choices->logits_path || choices->verifies)
        return FAIL(error, CLI_USAGE, "--logits and --verify are for one prompt, not for --batch");
    if (!choices->parallel)
        return FAIL(error, CLI_USAGE, "--parallel must be above 0");
    return BP_OK;
}

static bp_status read_choices(command_line *line, run_choices *choices, bp_error *error) {
    const option options[] = {
        {'p', "prompt", "TEXT", OPTION_PROMPT, &choices->source.words,
         "the text to continue; a file or piped text comes before it"},
        {'f', "file", "FILE", OPTION_INPUT_FILE, &choices->source.file,
         "read it from a file (standard input)"},
        {0, "ids", "1,2,3", OPTION_PROMPT, &choices->ids, "give it as token ids"},
        {0, "batch", "FILE", OPTION_INPUT_FILE, &choices->batch_path,
         "run each of these JSON lines: {\"prompt\"}, {\"ids\"} or {\"messages\"}"},
        {0, "parallel", "N", OPTION_COUNT, &choices->parallel, "lines that run side by side (16)"},
        {0, "chat", NULL, OPTION_FLAG, &choices->chats,
         "send it as a user's message, and print the reply"},
        CONVERSATION_OPTIONS(choices->conversation),
        PRE_TOKENIZER_OPTION(choices->context.pre_tokenizer),
        {'n', "tokens", "N", OPTION_LIMIT, &choices->generation.limit,
         "the most tokens to generate; -1 is no limit (256)"},
        CONTEXT_LENGTH_OPTION(choices->context),
        CONTEXT_OPTIONS(choices->context),
        COMPANION_OPTIONS(choices->context),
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

    if (choices->conversation.images.count && (choices->batch_path || choices->ids))
        return FAIL(error, CLI_USAGE,
                    "--image goes with a text; a line of --batch has images in its \"messages\"");
    choices->chats |= choices->conversation.images.count > 0;

    if (choices->batch_path)
        return check_batch_choices(choices, error);
    if (choices->parallel != NOT_GIVEN)
        return FAIL(error, CLI_USAGE, "--parallel needs --batch FILE");
    if (choices->ids && (choices->source.words || choices->source.file))
        return FAIL(error, CLI_USAGE, "give the prompt once: as a text, or with --ids");
    if (choices->ids && choices->chats)
        return FAIL(error, CLI_USAGE, "--chat takes a text, not --ids");
    if (!choices->chats && (choices->conversation.system || choices->conversation.template_file))
        return FAIL(error, CLI_USAGE, "--system and --chat-template-file need --chat");
    return BP_OK;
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

/* Ids can be run and compared even without a tokenizer. */
static bp_status open_any_tokenizer(const run_choices *choices, runner *opened, bp_error *error) {
    bp_status status = open_tokenizer(opened, choices->context.pre_tokenizer, error);
    if (status != BP_UNSUPPORTED && status != BP_NOT_FOUND)
        return status;

    note("warning: giving ids instead of text: %s", error->message);
    return BP_OK;
}

/* Each of the next four reads its input, and opens the model. */

static bp_status open_for_ids(const command_line *line, const run_choices *choices,
                              run_state *state, bp_error *error) {
    TRY(parse_ids(choices->ids, &state->prompt, error));
    TRY(open_runner(line, &choices->context, 0, &state->runner, error));
    return open_any_tokenizer(choices, &state->runner, error);
}

static bp_status open_for_text(const command_line *line, const run_choices *choices,
                               run_state *state, bp_error *error) {
    TRY(read_prompt(line, choices->source, &state->text, error));
    TRY(open_runner(line, &choices->context, BP_PULL_TO_TOKENIZE, &state->runner, error));
    TRY(open_tokenizer(&state->runner, choices->context.pre_tokenizer, error));
    return tokenize_prompt(state->runner.tokenizer, state->text.bytes, state->text.length,
                           &state->prompt, error);
}

/* Only an engine knows how many tokens an image takes, and one with no host costs little. */
static bp_status render_with_images(run_state *state, bp_error *error) {
    runner *opened = &state->runner;
    opened->options.flags |= BP_ENGINE_IMAGES;
    opened->options.tokenizer = opened->tokenizer;
    opened->options.chat = state->talk.template;
    TRY(bp_engine_create(NULL, opened->model, &opened->options, &state->talk.engine, error));
    return render_messages(&state->talk, state->talk.messages, error);
}

static bp_status open_for_question(const command_line *line, const run_choices *choices,
                                   run_state *state, bp_error *error) {
    conversation *talk = &state->talk;
    TRY(read_conversation(&choices->conversation, talk, error));
    TRY(read_prompt(line, choices->source, &state->text, error));
    TRY(add_message(talk, "user", state->text.bytes, state->text.length, error));

    TRY(open_runner(line, &choices->context, conversation_pull_flags(talk), &state->runner, error));
    TRY(open_tokenizer(&state->runner, choices->context.pre_tokenizer, error));
    TRY(open_template(talk, &choices->conversation, state->runner.tokenizer, line->model_name,
                      error));

    if (choices->conversation.images.count)
        TRY(render_with_images(state, error));
    else
        TRY(render_messages(talk, talk->messages, error));
    report_omissions(talk);
    return BP_OK;
}

static bp_status open_for_batch(const command_line *line, const run_choices *choices,
                                run_state *state, bp_error *error) {
    runner *opened = &state->runner;
    TRY(open_piped_lines(choices->batch_path, &state->batch, error));
    TRY(read_conversation(&choices->conversation, &state->talk, error));
    TRY(open_runner(line, &choices->context, 0, opened, error));
    TRY(open_any_tokenizer(choices, opened, error));
    opened->options.sequences = choices->parallel == NOT_GIVEN ? 0 : choices->parallel;

    bp_status status;
    if (opened->tokenizer)
        status = open_template(&state->talk, &choices->conversation, opened->tokenizer,
                               line->model_name, error);
    else
        status = FAIL(error, BP_UNSUPPORTED, "a conversation needs the model's tokenizer");

    /* Unless the options call for a template, its lack troubles only the lines that need one. */
    if (status == BP_OK || choices->chats || choices->conversation.template_file)
        return status;
    state->why_no_chats = *error;
    return BP_OK;
}

static bp_status prepare_request(const command_line *line, const run_choices *choices,
                                 run_state *state, bp_error *error) {
    bp_request_options options = request_options(&state->setup);
    options.ids = state->prompt.ids;
    options.count = state->prompt.count;
    options.conversation = state->talk.json;
    options.flags |= BP_REQUEST_NO_REUSE;
    if (choices->logits_path)
        options.flags |= BP_REQUEST_LOGITS;

    state->result = (generated_text){.prints_text = !line->json, .shows_progress = true};
    return prepare_text(&state->result, &state->runner, options, error);
}

/* All that can be refused is refused before the weights are loaded. */
static bp_status prepare_run(const command_line *line, const run_choices *choices, run_state *state,
                             bp_error *error) {
    TRY(read_generation(&choices->generation, line->json || choices->batch_path, &state->setup,
                        error));
    if (choices->batch_path)
        TRY(open_for_batch(line, choices, state, error));
    else if (choices->ids)
        TRY(open_for_ids(line, choices, state, error));
    else if (choices->chats)
        TRY(open_for_question(line, choices, state, error));
    else
        TRY(open_for_text(line, choices, state, error));

    runner *opened = &state->runner;
    uint64_t wanted = state->talk.prompt ? state->talk.prompt->count : state->prompt.count;
    wanted += MIN(choices->generation.limit, MOST_RESERVED_TOKENS);

    /* Verifying copies the whole KV cache for each node that uses it. */
    if (choices->verifies)
        TRY(shorten_context(opened, wanted, error));
    opened->options.chat = state->talk.template;
    TRY(add_engine(opened, wanted, error));

    const named_file outputs[] = {{"logits", choices->logits_path}, {"trace", choices->trace_path}};
    TRY(check_runner_outputs(line, opened, outputs, COUNT_OF(outputs), error));
    TRY(check_images_stay(&choices->conversation.images, outputs, COUNT_OF(outputs), error));
    TRY(settle_generation(&state->setup, opened, error));
    if (!choices->batch_path)
        TRY(prepare_request(line, choices, state, error));
    return load_engine(opened, error);
}

static bp_status generate_all(const run_choices *choices, run_state *state, bp_error *error) {
    state->result.logits = state->logits.stream;
    if (!choices->batch_path)
        return generate(&state->result, error);

    const char *why_no_chats = state->why_no_chats.message;
    const batch_rules rules = {.setup = &state->setup,
                               .system = choices->conversation.system,
                               .chats = choices->chats,
                               .why_no_chats = *why_no_chats ? why_no_chats : NULL};
    return run_batch(&rules, &state->batch, error);
}

static bp_status generate_with_outputs(const run_choices *choices, run_state *state,
                                       bp_error *error) {
    if (choices->logits_path)
        TRY(open_output_file(&state->logits, choices->logits_path, error));
    if (choices->trace_path)
        TRY(open_output_file(&state->trace, choices->trace_path, error));

    trace_file trace = {0};
    if (choices->trace_path)
        TRY(start_trace(&trace, bp_engine_session(state->runner.engine), state->trace.stream,
                        error));
    bp_status status = generate_all(choices, state, error);
    end_trace(&trace);
    return status;
}

/* After Ctrl-C the outputs match the text so far, but they replace no older ones with nothing. */
static bp_status close_outputs(run_state *state, bp_status status, bp_error *error) {
    const generated_text *result = &state->result;
    bool is_void = status == BP_OK && result->end.reason == BP_END_CANCELLED && !result->id_count;

    bp_status closed = close_output_file(&state->logits, is_void ? BP_CANCELLED : status, error);
    closed = close_output_file(&state->trace, closed, error);
    return is_void ? BP_OK : closed;
}

static bp_status report_text(const command_line *line, const run_state *state, bp_error *error) {
    const generated_text *result = &state->result;
    if (line->json)
        TRY(print_json(json_generated(result), error));

    if (result->end.reason == BP_END_FULL)
        note("warning: stopped because the context of %u tokens is full; -c sets its length",
             bp_engine_about(state->runner.engine)->length);
    if (result->end.reason == BP_END_LIMIT && state->setup.constraint_kind)
        note("warning: -n cut the text short, so it may not meet its constraint");
    note_speed(result);
    report_unread_input();
    return result->end.reason == BP_END_CANCELLED ? BP_CANCELLED : BP_OK;
}

static bp_status run_model(const command_line *line, const run_choices *choices, run_state *state,
                           bp_error *error) {
    TRY(prepare_run(line, choices, state, error));
    if (choices->verifies)
        TRY(verify_run(state->runner.engine, bp_request_prompt(state->result.request), error));

    TRY(close_outputs(state, generate_with_outputs(choices, state, error), error));
    if (choices->batch_path)
        return BP_OK;
    return report_text(line, state, error);
}

static bp_status run(command_line *line, bp_error *error) {
    run_choices choices = {.parallel = NOT_GIVEN, .generation = default_generation(DEFAULT_LIMIT)};
    TRY(read_choices(line, &choices, error));

    run_state state = {0};
    bp_status status = run_model(line, &choices, &state, error);

    free_generated_text(&state.result);
    close_engine(&state.runner);
    drop_prompt(&state.talk);
    bp_engine_destroy(state.talk.engine);
    close_conversation(&state.talk);
    close_runner(&state.runner);
    close_piped_lines(&state.batch);
    bp_free(state.prompt.ids);
    free(state.setup.constraint.bytes);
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
