/* backplane run */
#include <errno.h>
#include <unistd.h>

#include "cli.h"

typedef struct {
    uint32_t limit;
    bool ignore_eos;
    const char *logits_path;
    FILE *logits_file;
    bp_sampler *sampler;
    bp_text_stream *stream;
    int32_t *ids;
    size_t id_count, id_capacity;
    char *text;
    size_t text_length, text_capacity;
    const char *stop; /* why it ended */
    uint64_t prompt_ns, generation_ns;
} generation;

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

static bp_status add_text(cli *c, generation *state, const char *text, size_t length) {
    if (!RESERVE(state->text, state->text_capacity, state->text_length + length + 1))
        return NO_MEMORY(c->error);
    memcpy(state->text + state->text_length, text, length);
    state->text_length += length;
    if (!c->json && length && (fwrite(text, 1, length, stdout) != length || fflush(stdout) != 0))
        return FAIL(c->error, interrupted() ? BP_CANCELLED : BP_FAILED, "cannot write the text: %s",
                    strerror(errno));
    return BP_OK;
}

static bp_status add_token(cli *c, generation *state, const float *logits, int32_t *id) {
    size_t count = bp_context_about(c->context)->vocabulary_size, length;
    if (state->logits_file && fwrite(logits, sizeof *logits, count, state->logits_file) != count)
        return FAIL(c->error, BP_FAILED, "%s: %s", state->logits_path, strerror(errno));
    TRY(bp_sample(state->sampler, logits, id, c->error));
    if (!RESERVE(state->ids, state->id_capacity, state->id_count + 1))
        return NO_MEMORY(c->error);
    state->ids[state->id_count++] = *id;
    if (!state->stream && !c->json)
        printf("%s%d", state->id_count > 1 ? "," : "", *id);
    if (!state->stream)
        return BP_OK;
    const char *text = bp_text_stream_push(state->stream, *id, &length);
    return add_text(c, state, text, length);
}

static bp_status generate(cli *c, generation *state) {
    const bp_context_report *about = bp_context_about(c->context);
    const float *logits;
    uint64_t start = now_ns();
    for (size_t i = 0; i < c->id_count; i++)
        bp_sampler_observe(state->sampler, c->ids[i]);
    TRY(bp_context_feed(c->context, c->ids, c->id_count, 1, &logits, c->error));
    state->prompt_ns = now_ns() - start;
    state->stop = "limit";
    for (int32_t id; state->id_count < state->limit;) {
        TRY(add_token(c, state, logits, &id));
        state->generation_ns = now_ns() - start - state->prompt_ns;
        bool ends = !state->ignore_eos && c->tokenizer && bp_token_is_end(c->tokenizer, id);
        if (ends || state->id_count == state->limit || about->used == about->length) {
            state->stop = ends ? "end" : state->id_count == state->limit ? "limit" : "context";
            break;
        }
        TRY(bp_context_feed(c->context, &id, 1, 1, &logits, c->error));
    }
    return BP_OK;
}

static double per_second(size_t tokens, uint64_t ns) {
    return ns ? (double)tokens * 1e9 / (double)ns : 0;
}

static bp_status finish(cli *c, generation *state, uint64_t seed) {
    size_t length = 0;
    const char *rest = state->stream ? bp_text_stream_finish(state->stream, &length) : "";
    TRY(add_text(c, state, rest, length));
    double prompt_rate = per_second(c->id_count, state->prompt_ns),
           rate = per_second(state->id_count - (state->id_count > 0), state->generation_ns);
    if (c->json)
        TRY(print_json(
            c, json_pack("{so so ss% so ss sI sf sf}", "prompt_ids", json_ids(c->ids, c->id_count),
                         "ids", json_ids(state->ids, state->id_count), "text", state->text,
                         state->text_length, "devices", json_devices_used(c), "stop", state->stop,
                         "seed", (json_int_t)seed, "prompt_tokens_per_second", prompt_rate,
                         "tokens_per_second", rate)));
    else if (state->id_count && !ends_with(state->text, "\n"))
        putchar('\n');
    (void)fflush(stdout);
    if (strcmp(state->stop, "context") == 0)
        note(c, "warning: stopped because the context of %u tokens is full; -c sets its length",
             bp_context_about(c->context)->length);
    note(c, "%zu prompt tokens at %.1f a second, %zu generated at %.1f a second%s", c->id_count,
         prompt_rate, state->id_count, rate,
         strcmp(state->stop, "limit") == 0 ? " (the limit of -n)" : "");
    return BP_OK;
}

static bp_status run_model(cli *c, generation *state, const bp_sampler_options *sampling) {
    TRY(bp_sampler_create(sampling, bp_context_about(c->context)->vocabulary_size, &state->sampler,
                          c->error));
    if (c->tokenizer)
        TRY(bp_text_stream_create(c->tokenizer, &state->stream, c->error));
    state->logits_file = state->logits_path ? fopen(state->logits_path, "wbe") : NULL;
    if (state->logits_path && !state->logits_file)
        return FAIL(c->error, BP_FAILED, "%s: %s", state->logits_path, strerror(errno));
    bp_status status = generate(c, state);
    if (status == BP_CANCELLED)
        state->stop = "interrupt";
    if (status == BP_OK || status == BP_CANCELLED)
        TRY(finish(c, state, sampling->seed));
    else if (state->text_length && !c->json)
        putchar('\n');
    return status;
}

bp_status run_command(cli *c) {
    const char *text = NULL, *file = NULL, *ids = NULL;
    context_choices choices = {0};
    generation state = {.limit = 256};
    uint64_t entropy = now_ns() ^ (uint64_t)getpid() << 40;
    bp_sampler_options sampling = {.size = sizeof sampling,
                                   .temperature = 0.8F,
                                   .top_k = 40,
                                   .top_p = 0.95F,
                                   .min_p = 0.05F,
                                   .repeat_penalty = 1,
                                   .seed = next_random(&entropy) >> 32};
    const option options[] = {
        {'p', "prompt", "TEXT", OPTION_TEXT, &text, "the text to continue, exactly as given"},
        {'f', "file", "FILE", OPTION_TEXT, &file, "read it from a file (standard input)"},
        {0, "ids", "1,2,3", OPTION_TEXT, &ids, "give it as token ids"},
        {'n', "tokens", "N", OPTION_COUNT, &state.limit, "the most tokens to generate (256)"},
        {'c', "context", "N", OPTION_COUNT, &choices.length,
         "tokens that the cache holds (4096, or what the run needs)"},
        CONTEXT_OPTIONS(choices),
        {0, "temp", "T", OPTION_REAL, &sampling.temperature,
         "temperature; 0 takes the likeliest token (0.8)"},
        {0, "top-k", "N", OPTION_COUNT, &sampling.top_k,
         "choose among the N likeliest; 0 is all (40)"},
        {0, "top-p", "P", OPTION_REAL, &sampling.top_p,
         "then among those that make up P of the chance (0.95)"},
        {0, "min-p", "P", OPTION_REAL, &sampling.min_p,
         "and have P of the likeliest's chance (0.05)"},
        {0, "repeat-penalty", "R", OPTION_REAL, &sampling.repeat_penalty,
         "discourage the last 64 tokens; 1 is off (1)"},
        {0, "seed", "N", OPTION_SEED, &sampling.seed, "repeat a run exactly (random)"},
        {0, "ignore-eos", NULL, OPTION_FLAG, &state.ignore_eos, "go on past the end of the text"},
        {0, "logits", "FILE", OPTION_TEXT, &state.logits_path,
         "write a row of little-endian f32 for each generated token"},
        {0}};
    TRY(parse_options(c, options));
    if (sampling.top_p > 1 || sampling.min_p > 1)
        return FAIL(c->error, CLI_USAGE, "--top-p and --min-p take a number from 0 to 1");
    if (sampling.top_p == 0) /* The library reads 0 as "off"; here it leaves one token. */
        sampling.top_k = 1;
    TRY(open_host(c, 0));
    TRY(open_model(c));
    TRY(read_prompt(c, text, file, ids));
    /* A huge -n means "no limit", and shouldn't take all memory for the cache. */
    TRY(load_context(c, &choices, c->id_count + MIN(state.limit, 16384)));
    bp_status status = run_model(c, &state, &sampling);
    if (state.logits_file && fclose(state.logits_file) != 0 && status == BP_OK)
        status = FAIL(c->error, BP_FAILED, "%s: %s", state.logits_path, strerror(errno));
    bp_sampler_destroy(state.sampler);
    bp_text_stream_destroy(state.stream);
    free(state.ids);
    free(state.text);
    return status;
}
