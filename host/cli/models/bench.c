/* backplane bench. As in `run`, the logits reach the host at each step. */
#include "host/cli/setup/setup.h"
#include "models.h"
#include "speed_limit.h"

#define WARM_UP_STEPS 4

typedef struct {
    uint32_t prompt_tokens, generated_tokens, depth, repeats;
    bool profiles;
    context_choices context;
} bench_choices;

typedef struct {
    const bench_choices *choices;
    runner runner;
    device_rates *devices;
    int32_t *ids;    /* random ones, enough to fill the context */
    double *speeds;  /* of each repeat, in tokens a second */
    json_t *results; /* null without --json */
} bench_state;

/* A test feeds `step_tokens` tokens, `steps` times. */
typedef struct {
    const char *kind;
    uint32_t steps, step_tokens;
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

static bp_status time_pass(const bench_state *state, bench_test test, double *speed,
                           bp_error *error) {
    bp_context *context = state->runner.context;
    uint32_t depth = state->choices->depth;
    TRY(bp_context_rewind(context, depth, error));

    const float *logits;
    uint64_t start = now_ns();
    for (uint32_t step = 0; step < test.steps; step++)
        TRY(bp_context_feed(context, state->ids + depth + step, test.step_tokens, 1, &logits,
                            error));
    *speed = test.steps * test.step_tokens * 1e9 / (double)(now_ns() - start);
    return BP_OK;
}

static void report_test(const bench_state *state, bench_test test) {
    uint32_t repeats = state->choices->repeats;
    sort_ascending(state->speeds, repeats);
    double slowest = state->speeds[0];
    double fastest = state->speeds[repeats - 1];
    double median = (state->speeds[(repeats - 1) / 2] + state->speeds[repeats / 2]) / 2;

    uint32_t tokens = test.steps * test.step_tokens;
    double mean_cache_length = state->choices->depth + tokens / 2.0;
    double limit =
        speed_limit(bp_context_graph(state->runner.context), state->devices, mean_cache_length);
    double fraction = limit > 0 ? median / limit : 0;

    char name[32];
    format_into(name, sizeof name, "%s%u", test.kind, tokens);
    if (state->results) {
        json_t *result =
            json_pack("{ss si sf sf sf sf sf}", "test", name, "depth", (int)state->choices->depth,
                      "tokens_per_second", median, "min", slowest, "max", fastest, "limit", limit,
                      "fraction_of_limit", fraction);
        json_array_append_new(state->results, result);
        return;
    }

    print_line("%-8s %10.1f tokens a second (%.1f to %.1f), %.0f%% of the limit of %.0f", name,
               median, slowest, fastest, 100 * fraction, limit);
    (void)fflush(stdout);
}

static bp_status run_test(const command_line *line, const bench_state *state, bench_test test,
                          bp_error *error) {
    bench_test warm_up = {test.kind, MIN(test.steps, WARM_UP_STEPS), test.step_tokens};
    double ignored;
    TRY(time_pass(state, warm_up, &ignored, error));

    for (uint32_t repeat = 0; repeat < state->choices->repeats; repeat++)
        TRY(time_pass(state, test, &state->speeds[repeat], error));
    report_test(state, test);

    if (state->choices->profiles)
        return profile_graph(bp_context_graph(state->runner.context), line->verbose, error);
    return BP_OK;
}

static bp_status draw_tokens(bench_state *state, bp_error *error) {
    const bp_context_report *about = bp_context_about(state->runner.context);
    state->ids = NEW_ARRAY(int32_t, about->length);
    if (!state->ids)
        return NO_MEMORY(error);

    uint64_t random = 1;
    for (uint32_t i = 0; i < about->length; i++)
        state->ids[i] = (int32_t)(next_random(&random) % about->vocabulary_size);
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
    TRY(create_context(opened, 0, error));
    TRY(load_context(opened, error));
    pack_weights(bp_context_session(opened->context));

    TRY(draw_tokens(state, error));
    const float *logits;
    if (choices->depth)
        TRY(bp_context_feed(opened->context, state->ids, choices->depth, 1, &logits, error));
    return BP_OK;
}

static bp_status run_tests(const command_line *line, bench_state *state, bp_error *error) {
    const bench_choices *choices = state->choices;
    TRY(prepare_bench(line, state, error));

    if (choices->prompt_tokens)
        TRY(run_test(line, state, (bench_test){"pp", 1, choices->prompt_tokens}, error));
    if (choices->generated_tokens)
        TRY(run_test(line, state, (bench_test){"tg", choices->generated_tokens, 1}, error));

    if (!line->json)
        return BP_OK;
    return print_json(json_pack("{sO so}", "results", state->results, "devices",
                                json_devices_used(state->runner.context)),
                      error);
}

static bp_status bench(command_line *line, bp_error *error) {
    bench_choices choices = {.prompt_tokens = 512, .generated_tokens = 128, .repeats = 5};
    const option options[] = {
        {'p', "prompt-tokens", "N", OPTION_COUNT, &choices.prompt_tokens,
         "tokens in the prompt; 0 skips that test (512)"},
        {'n', "tokens", "N", OPTION_COUNT, &choices.generated_tokens,
         "tokens to generate; 0 skips that test (128)"},
        {'d', "depth", "N", OPTION_COUNT, &choices.depth, "tokens already in the cache (0)"},
        {'r', "repeats", "N", OPTION_COUNT, &choices.repeats, "timed runs, after a warm-up (5)"},
        CONTEXT_OPTIONS(choices.context),
        {0, "profile", NULL, OPTION_FLAG, &choices.profiles,
         "also show the time of each op; with -v, of each node"},
        {0}};
    TRY(parse_options(line, options, error));

    uint32_t longest_test = MAX(choices.prompt_tokens, choices.generated_tokens);
    if (!choices.repeats || !longest_test)
        return FAIL(error, CLI_USAGE,
                    "there is nothing to time: -r, and -p or -n, must be above 0");
    choices.context.length = choices.depth + longest_test;

    bench_state state = {.choices = &choices};
    bp_status status = run_tests(line, &state, error);

    json_decref(state.results);
    free(state.speeds);
    free(state.ids);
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
