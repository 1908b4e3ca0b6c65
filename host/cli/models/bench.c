/* backplane bench */
#include "host/cli/setup/setup.h"
#include "models.h"
#include "speed_limit.h"

#define WARM_UP_STEPS 4
#define CARD_WARM_UP_NS 300000000
#define MOST_SEQUENCES 1024
/* A sequence takes its part of the cache in pages of at most this many tokens. */
#define PAGE_TOKENS 64

typedef struct {
    uint32_t prompt_tokens, generated_tokens, depth, repeats;
    uint32_t widths[MOST_REPEATS]; /* from --sequences */
    size_t width_count;
    bool profiles;
    context_choices context;
} bench_choices;

typedef struct {
    const bench_choices *choices;
    runner runner;
    device_rates *devices;
    double *speeds;  /* of each repeat, in tokens a second */
    json_t *results; /* null without --json */

    uint32_t sequence_count;
    bp_feed *feeds;     /* one for each sequence */
    int32_t *ids;       /* random ones, enough to fill the context of each */
    int32_t *likeliest; /* one for each */
} bench_state;

/* A test feeds `step_tokens` tokens to each sequence, `steps` times. */
typedef struct {
    const char *kind;
    uint32_t steps, step_tokens;
    uint32_t sequences;
    bool names_sequences; /* as in tg128x16 */
} bench_test;

/* Moves the time of all nodes with the same op to the first of them, and gives the total. */
static uint64_t sum_by_op(const bp_partition *graph, uint64_t *node_ns) {
    uint64_t total = 0;
    for (uint32_t node = 0; node < graph->node_count; node++) {
        uint32_t first = 0;
        while (bp_node_at(graph, first)->op != bp_node_at(graph, node)->op)
            first++;

        uint64_t ns = node_ns[node];
        node_ns[node] = 0;
        node_ns[first] += ns;
        total += ns;
    }
    return total;
}

static void note_times(const bp_partition *graph, uint64_t *node_ns, bool lists_nodes) {
    for (uint32_t node = 0; lists_nodes && node < graph->node_count; node++)
        if (node_ns[node])
            note("  node %4u %-14s %10.1f us", node, bp_op_name(bp_node_at(graph, node)->op),
                 (double)node_ns[node] / 1e3);

    uint64_t total = sum_by_op(graph, node_ns);
    for (uint32_t node = 0; node < graph->node_count; node++)
        if (node_ns[node])
            note("  %-14s %10.3f ms %5.1f%%", bp_op_name(bp_node_at(graph, node)->op),
                 (double)node_ns[node] / 1e6, 100 * (double)node_ns[node] / (double)total);
}

static bp_status profile_graph(bp_graph *graph, bool lists_nodes, bp_error *error) {
    const bp_partition *contents = bp_graph_contents(graph);
    uint64_t *node_ns = NEW_ARRAY(uint64_t, contents->node_count);
    if (!node_ns)
        return NO_MEMORY(error);

    bp_status status = bp_graph_profile(graph, node_ns, error);
    if (status == BP_OK)
        note_times(contents, node_ns, lists_nodes);
    free(node_ns);
    return status;
}

/* Gives each sequence of the test `count` of its own tokens, from `start` on. As in
 * generation, its next token is picked on the device, and only that comes back. */
static bp_status feed(const bench_state *state, bench_test test, uint32_t start, uint32_t count,
                      bp_error *error) {
    size_t length = bp_engine_about(state->runner.engine)->length;
    for (uint32_t i = 0; i < test.sequences; i++) {
        bp_feed *next = &state->feeds[i];
        next->ids = state->ids + i * length + start;
        next->count = count;
        next->likeliest = &state->likeliest[i];
    }
    return bp_engine_feed(state->runner.engine, state->feeds, test.sequences, error);
}

/* Leaves each sequence of the test with -d tokens. The last is always fed anew, so that a model
 * which must compute them all again does that now, and not in the timed steps. */
static bp_status return_to_depth(const bench_state *state, bench_test test, bp_error *error) {
    uint32_t depth = state->choices->depth;
    uint32_t kept = MAX(depth, 1) - 1;
    for (uint32_t i = 0; i < test.sequences; i++) {
        uint32_t held;
        bp_sequence_tokens(state->feeds[i].sequence, &held);
        kept = MIN(kept, held);
    }

    for (uint32_t i = 0; i < state->sequence_count; i++)
        TRY(bp_sequence_rewind(state->feeds[i].sequence, i < test.sequences ? kept : 0, error));
    if (!depth)
        return BP_OK;
    return feed(state, test, kept, depth - kept, error);
}

static bp_status time_pass(const bench_state *state, bench_test test, double *speed,
                           bp_error *error) {
    TRY(return_to_depth(state, test, error));

    uint64_t start = now_ns();
    for (uint32_t step = 0; step < test.steps; step++)
        TRY(feed(state, test, state->choices->depth + step, test.step_tokens, error));

    double tokens = (double)test.steps * test.step_tokens * test.sequences;
    *speed = tokens * 1e9 / (double)(now_ns() - start);
    return BP_OK;
}

static void report_test(const bench_state *state, bench_test test) {
    uint32_t repeats = state->choices->repeats;
    sort_ascending(state->speeds, repeats);
    double slowest = state->speeds[0];
    double fastest = state->speeds[repeats - 1];
    double median = (state->speeds[(repeats - 1) / 2] + state->speeds[repeats / 2]) / 2;

    uint32_t tokens = test.steps * test.step_tokens;
    const step_shape step = {.sequences = test.sequences,
                             .tokens = test.step_tokens,
                             .cache_length = state->choices->depth + tokens / 2.0};
    double limit = speed_limit(bp_engine_graph(state->runner.engine), state->devices, step);
    double fraction = limit > 0 ? median / limit : 0;

    char name[32];
    format_into(name, sizeof name, "%s%u", test.kind, tokens);
    if (test.names_sequences)
        format_into(name, sizeof name, "%s%ux%u", test.kind, tokens, test.sequences);
    if (state->results) {
        json_t *result =
            json_pack("{ss si sf sf sf sf sf}", "test", name, "depth", (int)state->choices->depth,
                      "tokens_per_second", median, "min", slowest, "max", fastest, "limit", limit,
                      "fraction_of_limit", fraction);
        json_array_append_new(state->results, result);
        return;
    }

    print_line("%-9s %9.1f tokens a second (%.1f to %.1f), %.0f%% of the limit of %.0f", name,
               median, slowest, fastest, 100 * fraction, limit);
    (void)fflush(stdout);
}

static bool has_a_card(const bp_host *host) {
    for (uint32_t i = 0; bp_host_device(host, i); i++)
        if (bp_host_device(host, i)->info->kind == BP_KIND_DISCRETE)
            return true;
    return false;
}

static bp_status run_test(const command_line *line, const bench_state *state, bench_test test,
                          bp_error *error) {
    bench_test warm_up = test;
    warm_up.steps = MIN(test.steps, WARM_UP_STEPS);
    double ignored;
    TRY(time_pass(state, warm_up, &ignored, error));

    /* A card that has idled, as while its kernels were compiled, is slow to raise its clock. */
    const uint64_t warm_ns = now_ns() + (has_a_card(state->runner.host) ? CARD_WARM_UP_NS : 0);
    while (now_ns() < warm_ns)
        TRY(time_pass(state, warm_up, &ignored, error));

    for (uint32_t repeat = 0; repeat < state->choices->repeats; repeat++)
        TRY(time_pass(state, test, &state->speeds[repeat], error));
    report_test(state, test);

    if (state->choices->profiles)
        return profile_graph(bp_engine_graph(state->runner.engine), line->verbose, error);
    return BP_OK;
}

static bp_status create_sequences(bench_state *state, bp_error *error) {
    const bp_engine_report *about = bp_engine_about(state->runner.engine);
    uint32_t count = state->runner.options.sequences;
    size_t id_count = (size_t)count * about->length;
    state->feeds = NEW_ARRAY(bp_feed, count);
    state->ids = NEW_ARRAY(int32_t, id_count);
    state->likeliest = NEW_ARRAY(int32_t, count);
    if (!state->feeds || !state->ids || !state->likeliest)
        return NO_MEMORY(error);

    uint64_t random = 1;
    for (size_t i = 0; i < id_count; i++)
        state->ids[i] = (int32_t)(next_random(&random) % about->vocabulary_size);

    for (; state->sequence_count < count; state->sequence_count++) {
        bp_feed *next = &state->feeds[state->sequence_count];
        *next = (bp_feed){.size = sizeof *next, .rows = 1};
        TRY(bp_sequence_create(state->runner.engine, &next->sequence, error));
    }
    return BP_OK;
}

/* The cache must hold all the sequences, or the test would time their being computed again. */
static bp_status make_room(const bench_choices *choices, bp_engine_options *options,
                           bp_error *error) {
    for (size_t i = 0; i < choices->width_count; i++)
        options->sequences = MAX(options->sequences, choices->widths[i]);
    if (options->sequences == 1)
        return BP_OK;

    uint64_t each = ROUND_UP((uint64_t)choices->depth + choices->generated_tokens, PAGE_TOKENS);
    if (each * options->sequences > INT32_MAX)
        return FAIL(error, BP_INVALID, "%u sequences of %ju tokens are more than a cache can hold",
                    options->sequences, (uintmax_t)each);
    options->cache_tokens = MAX((uint32_t)each * options->sequences, options->length);
    return BP_OK;
}

/* A long run packs its weights by itself. One that can't be packed still runs as it is. */
static void pack_weights(bp_session *session) {
    bp_error ignored;
    uint32_t remaining = 1;
    while (remaining)
        bp_session_pack(session, UINT64_MAX, &remaining, &ignored);
}

static bp_status prepare_bench(const command_line *line, bench_state *state, bp_error *error) {
    const bench_choices *choices = state->choices;
    state->speeds = NEW_ARRAY(double, choices->repeats);
    if (line->json)
        state->results = json_array();
    if (!state->speeds || (line->json && !state->results))
        return NO_MEMORY(error);

    runner *opened = &state->runner;
    TRY(open_runner(line, &choices->context, BP_PULL_NO_TOKENIZER, opened, error));
    TRY(measure_devices(opened->host, &state->devices, error));
    TRY(make_room(choices, &opened->options, error));
    TRY(add_engine(opened, 0, error));
    TRY(load_engine(opened, error));
    pack_weights(bp_engine_session(opened->engine));
    return create_sequences(state, error);
}

static bp_status run_tests(const command_line *line, bench_state *state, bp_error *error) {
    const bench_choices *choices = state->choices;
    TRY(prepare_bench(line, state, error));

    bench_test prompt = {
        .kind = "pp", .steps = 1, .step_tokens = choices->prompt_tokens, .sequences = 1};
    if (prompt.step_tokens)
        TRY(run_test(line, state, prompt, error));

    bench_test generation = {.kind = "tg",
                             .steps = choices->generated_tokens,
                             .step_tokens = 1,
                             .names_sequences = choices->width_count > 0};
    for (size_t i = 0; generation.steps && i < MAX(choices->width_count, 1); i++) {
        generation.sequences = MAX(choices->widths[i], 1);
        TRY(run_test(line, state, generation, error));
    }

    if (!line->json)
        return BP_OK;
    return print_json(json_pack("{sO so}", "results", state->results, "devices",
                                json_devices_used(state->runner.engine)),
                      error);
}

static bp_status parse_widths(const char *list, bench_choices *choices, bp_error *error) {
    const char *at = list;
    do {
        char *end;
        long width = strtol(at, &end, 10);
        if (width < 1 || width > MOST_SEQUENCES || (*end && *end != ',') ||
            choices->width_count == COUNT_OF(choices->widths))
            return FAIL(error, CLI_USAGE,
                        "--sequences takes numbers from 1 to %d, as in 1,16,64, not '%s'",
                        MOST_SEQUENCES, list);

        choices->widths[choices->width_count++] = (uint32_t)width;
        at = end + (*end == ',');
    } while (*at);
    return BP_OK;
}

static bp_status bench(command_line *line, bp_error *error) {
    const char *widths = NULL;
    bench_choices choices = {.prompt_tokens = 512, .generated_tokens = 128, .repeats = 5};
    const option options[] = {
        {'p', "prompt-tokens", "N", OPTION_COUNT, &choices.prompt_tokens,
         "tokens in the prompt; 0 skips that test (512)"},
        {'n', "tokens", "N", OPTION_COUNT, &choices.generated_tokens,
         "tokens to generate; 0 skips that test (128)"},
        {'d', "depth", "N", OPTION_COUNT, &choices.depth, "tokens already in the cache (0)"},
        {0, "sequences", "1,16,64", OPTION_TEXT, &widths,
         "generate so many texts side by side, each after its own -d tokens"},
        {'r', "repeats", "N", OPTION_COUNT, &choices.repeats, "timed runs, after a warm-up (5)"},
        CONTEXT_OPTIONS(choices.context),
        {0, "profile", NULL, OPTION_FLAG, &choices.profiles,
         "also show the time of each op; with -v, of each node"},
        {0}};
    TRY(parse_options(line, options, error));
    if (widths)
        TRY(parse_widths(widths, &choices, error));

    uint32_t longest_test = MAX(choices.prompt_tokens, choices.generated_tokens);
    if (!choices.repeats || !longest_test)
        return FAIL(error, CLI_USAGE,
                    "there is nothing to time: -r, and -p or -n, must be above 0");
    choices.context.draft = "none";
    choices.context.length = choices.depth + longest_test;

    bench_state state = {.choices = &choices};
    bp_status status = run_tests(line, &state, error);

    json_decref(state.results);
    free(state.speeds);
    for (uint32_t i = 0; i < state.sequence_count; i++)
        bp_sequence_destroy(state.feeds[i].sequence);
    free(state.feeds);
    free(state.ids);
    free(state.likeliest);
    free(state.devices);
    close_runner(&state.runner);
    return status;
}

const command bench_command = {
    .name = "bench",
    .operands = "MODEL",
    .summary = "time prompts and generation",
    .run = bench,
    .uses_devices = true,
};
