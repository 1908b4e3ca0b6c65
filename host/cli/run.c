/* backplane run */
#include "generation.h"

static bp_status parse_ids(cli *c, const char *list) {
    size_t capacity = 0;
    for (const char *at = list + strspn(list, "[ "); *at && *at != ']'; at += strspn(at, ", ")) {
        char *end;
        long long id = strtoll(at, &end, 10);
        if (end == at || id < 0 || id > INT32_MAX)
            return FAIL(c->error, CLI_USAGE, "--ids takes token ids as in 1,2,3, not '%s'", list);
        if (!RESERVE(c->ids, capacity, c->id_count + 1))
            return NO_MEMORY(c->error);
        c->ids[c->id_count++] = (int32_t)id;
        at = end;
    }
    if (!c->id_count)
        return FAIL(c->error, CLI_USAGE, "--ids needs at least one token id");
    /* Ids alone can still be run and compared. */
    bp_status status = bp_tokenizer_create(c->model, &c->tokenizer, c->error);
    if (status == BP_UNSUPPORTED || status == BP_NOT_FOUND)
        note(c, "warning: giving ids instead of text: %s", c->error->message);
    return status == BP_UNSUPPORTED || status == BP_NOT_FOUND ? BP_OK : status;
}

static bp_status read_prompt(cli *c, const char *text, const char *file, const char *ids) {
    if (ids && (text || file))
        return FAIL(c->error, CLI_USAGE, "give the prompt once: with -p, -f or --ids");
    if (ids)
        return parse_ids(c, ids);
    TRY(tokenize_input(c, text, file, BP_TOKENIZE_BOS | BP_TOKENIZE_SPECIAL));
    if (!c->id_count && bp_token_bos(c->tokenizer) < 0)
        return FAIL(c->error, CLI_USAGE,
                    "the prompt is empty, and this model has no token to begin with; give -p TEXT");
    if (!c->id_count)
        c->ids[c->id_count++] = bp_token_bos(c->tokenizer);
    return BP_OK;
}

static bp_status read_question(cli *c, conversation *talk, const char *text, const char *file) {
    size_t length;
    TRY(open_conversation(c, talk));
    TRY(read_input(c, file, &text, &length));
    TRY(add_message(c, talk, "user", text, length));
    return render_conversation(c, talk);
}

static bp_status run_model(cli *c, generation *state, trace_file *trace) {
    TRY(start_generating(c, state));
    TRY(start_trace(c, trace));
    bp_status status = generate(c, state);
    if (status == BP_OK && strcmp(state->stop, "context") == 0)
        note(c, "warning: stopped because the context of %u tokens is full; -c sets its length",
             bp_context_about(c->context)->length);
    if (status == BP_OK || status == BP_CANCELLED)
        note_speed(c, state);
    return status;
}

bp_status run_command(cli *c) {
    const char *text = NULL, *file = NULL, *ids = NULL;
    bool chats = false, verifies = false;
    trace_file trace = {0};
    context_choices choices = {0};
    conversation talk = {0};
    generation state = {.limit = 256, .sampling = default_sampling()};
    const option options[] = {
        {'p', "prompt", "TEXT", OPTION_TEXT, &text, "the text to continue, exactly as given"},
        {'f', "file", "FILE", OPTION_TEXT, &file, "read it from a file (standard input)"},
        {0, "ids", "1,2,3", OPTION_TEXT, &ids, "give it as token ids"},
        {0, "chat", NULL, OPTION_FLAG, &chats, "send it as a user's message, and print the reply"},
        CONVERSATION_OPTIONS(talk),
        {'n', "tokens", "N", OPTION_COUNT, &state.limit, "the most tokens to generate (256)"},
        {'c', "context", "N", OPTION_COUNT, &choices.length,
         "tokens that the cache holds (4096, or what the run needs)"},
        CONTEXT_OPTIONS(choices),
        SAMPLING_OPTIONS(state.sampling),
        {0, "ignore-eos", NULL, OPTION_FLAG, &state.ignore_eos, "go on past the end of the text"},
        {0, "logits", "FILE", OPTION_TEXT, &state.logits_path,
         "write a row of little-endian f32 for each generated token"},
        {0, "trace", "FILE", OPTION_TEXT, &trace.path,
         "write a timeline of every device's queues, for Perfetto"},
        {0, "verify", NULL, OPTION_FLAG, &verifies,
         "first compare the devices' results with the reference's (slow)"},
        {0}};
    TRY(parse_options(c, options));
    TRY(check_sampling(c, &state.sampling));
    if (chats ? ids != NULL : talk.system || talk.template_file)
        return FAIL(c->error, CLI_USAGE, "%s",
                    chats ? "--chat takes a text, not --ids"
                          : "--system and --chat-template-file need --chat");
    TRY(open_host(c, 0));
    TRY(open_model(c));
    bp_status status =
        chats ? read_question(c, &talk, text, file) : read_prompt(c, text, file, ids);
    close_conversation(&talk);
    TRY(status);
    /* A huge -n means "no limit", and shouldn't take all memory for the cache. */
    TRY(load_context(c, &choices, c->id_count + MIN(state.limit, 16384)));
    if (verifies)
        TRY(verify_run(c));
    return end_generating(c, &state, end_trace(c, &trace, run_model(c, &state, &trace)));
}
