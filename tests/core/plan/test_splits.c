/* Seeded random graphs over random mock devices must give one device's results, and stay within the
 * memory that was planned. */
#include <math.h>

#include "tests/support/harness.h"

enum { MOST_ROWS = 24, COLUMNS = 64, STEPS = 40, RUNS = 4, MOST_MOCKS = 3 };

/* ThreadSanitizer makes the mock's arithmetic many times slower. */
#ifdef __SANITIZE_THREAD__
enum { SEEDS = 100 };
#else
enum { SEEDS = 300 };
#endif

static float numbers[COLUMNS * COLUMNS + STEPS];

/* A graph as it is built. */
typedef struct {
    bp_session *session;
    bp_graph *graph;
    uint64_t random;
    uint64_t reach;         /* how many steps back an operand may be */
    bp_value values[STEPS]; /* the state, the input, and then each step's result */
    bp_value matrix;        /* the latest */
    bp_value outputs[STEPS];
    size_t output_count;
} random_graph;

typedef struct {
    float values[STEPS][MOST_ROWS * COLUMNS];
    size_t count;
    bool has_streamed;
} outcome;

static uint64_t random_below(uint64_t *random, uint64_t limit) {
    return next_random(random) % limit;
}

static bp_value add_weight(const random_graph *built, int64_t rows, uint64_t first_number) {
    bp_source source = {.size = sizeof source, .data = numbers + first_number};
    bp_resource weight;
    assert_ok(bp_session_add_weight(built->session, "weight", BP_TYPE_F32, bp_shape2(rows, COLUMNS),
                                    &source, &weight, &test_error));
    return bp_graph_use(built->graph, weight);
}

static bp_value add_random_node(random_graph *built, uint64_t step) {
    bp_graph *graph = built->graph;
    bp_value near = built->values[step - 1 - random_below(&built->random, MIN(step, 3))];
    bp_value far = built->values[step - 1 - random_below(&built->random, MIN(step, built->reach))];

    /* One product in three shares its matrix with the last. */
    uint64_t kind = random_below(&built->random, 8);
    if (kind <= 1 || !built->matrix)
        built->matrix = add_weight(built, COLUMNS, step);

    switch (kind) {
    case 3: return bp_unary(graph, BP_OP_TANH, near);
    case 4: return bp_binary(graph, BP_OP_SUB, near, bp_slice(graph, far, 2, 1, 1));
    case 5: return bp_binary(graph, BP_OP_ADD, near, far);
    case 6: return bp_rms_norm(graph, near, add_weight(built, 1, step), 1);
    case 7: return bp_unary(graph, BP_OP_SIN, far);
    default: return bp_matmul(graph, near, built->matrix, BP_PRECISION_F32);
    }
}

/* Some graphs are nearly chains, whose runs can overlap, and the others are tangles. */
static void build_graph(bp_session *session, uint64_t seed, random_graph *built) {
    bool is_tangle = seed % 3 != 0;
    *built = (random_graph){.session = session, .random = seed, .reach = is_tangle ? STEPS : 2};
    assert_ok(bp_graph_create(session, &built->graph, &test_error));
    bp_graph *graph = built->graph;

    int64_t rows = seed % 2 ? 3 : MOST_ROWS;
    bp_shape shape = bp_shape2(rows, COLUMNS);
    bp_resource state;
    assert_ok(bp_session_add_state(session, "state", BP_TYPE_F32, shape, &state, &test_error));
    built->values[0] = bp_graph_use(graph, state);
    built->values[1] = bp_graph_input(graph, BP_TYPE_F32, shape);
    assert_ok(bp_graph_bind(graph, built->values[1], numbers,
                            (uint64_t)rows * COLUMNS * sizeof(float), &test_error));

    for (uint64_t step = 2; step < STEPS; step++) {
        bp_value value = add_random_node(built, step);
        built->values[step] = value;

        if (random_below(&built->random, 8) == 0 && (step < 8 || is_tangle))
            bp_copy_to(graph, built->values[0], value);
        if (random_below(&built->random, 6) == 0 || step == STEPS - 1)
            built->outputs[built->output_count++] = bp_graph_output(graph, value);
    }
}

static void assert_peaks_are_as_planned(bp_host *host, const bp_preview *preview) {
    for (uint32_t d = 0; bp_preview_usage(preview, d); d++) {
        const bp_usage *planned = bp_preview_usage(preview, d);
        uint64_t bytes = planned->weight_bytes + planned->state_bytes + planned->scratch_bytes;

        assert_true(bytes <= planned->budget_bytes);
        if (starts_with(planned->device, "mock"))
            assert_in_range(counter_of(host, planned->device, "peak_bytes"), 0, bytes);
    }
}

/* Once as it was placed, and then with packed and pinned weights. */
static void run_repeatedly(bp_session *session, bp_graph *graph) {
    uint32_t remaining;
    assert_ok(bp_session_place(session, &graph, 1, &test_error));
    assert_ok(bp_graph_submit(graph, &test_error));
    assert_ok(bp_session_pack(session, UINT64_MAX, &remaining, &test_error));

    for (int run = 2; run < RUNS; run++)
        assert_ok(bp_graph_submit(graph, &test_error));
    assert_ok(bp_graph_run(graph, &test_error));
}

static void keep_outcome(const random_graph *built, outcome *result) {
    *result = (outcome){.count = built->output_count};
    for (size_t i = 0; i < result->count; i++) {
        size_t rows = (size_t)bp_graph_shape(built->graph, built->outputs[i]).dim[2];
        memcpy(result->values[i], bp_graph_result(built->graph, built->outputs[i]),
               rows * COLUMNS * sizeof(float));
    }

    for (uint32_t i = 0; bp_graph_partition(built->graph, i); i++)
        result->has_streamed |= bp_graph_partition(built->graph, i)->streamed_bytes != 0;
}

static void run_graph(uint64_t seed, const char *const *settings, outcome *result) {
    bp_host *host;
    bp_session *session;
    assert_ok(start_host(settings, &host));
    assert_ok(bp_session_create(host, &session, &test_error));

    random_graph built;
    bp_preview *preview;
    build_graph(session, seed, &built);
    assert_ok(bp_session_preview(session, &built.graph, 1, &preview, &test_error));

    run_repeatedly(session, built.graph);
    keep_outcome(&built, result);
    assert_peaks_are_as_planned(host, preview);

    bp_preview_destroy(preview);
    bp_graph_destroy(built.graph);
    bp_session_destroy(session);
    stop_host(host);
}

static void run_on_random_devices(uint64_t seed, outcome *result) {
    static const char *const denied_ops[] = {"tanh", "matmul",   "add,sin", "sub",
                                             "copy", "rms_norm", "",        ""};
    static const int caps_kib[] = {0, 0, 8, 40};
    uint64_t random = seed;

    char count[64], cap[64], delay[64];
    format_into(count, sizeof count, "plugin.mock.devices=%d",
                1 + (int)random_below(&random, MOST_MOCKS));
    format_into(cap, sizeof cap, "plugin.mock.max_allocation=%d KiB",
                caps_kib[random_below(&random, COUNT_OF(caps_kib))]);
    format_into(delay, sizeof delay, "plugin.mock.delay_us=%d", 20 * (int)random_below(&random, 3));

    char denied[MOST_MOCKS][64], memory[MOST_MOCKS][64];
    for (int d = 0; d < MOST_MOCKS; d++) {
        format_into(denied[d], sizeof denied[d], "device.mock:%d.deny_ops=%s", d,
                    denied_ops[random_below(&random, COUNT_OF(denied_ops))]);
        format_into(memory[d], sizeof memory[d], "device.mock:%d.memory=%d KiB", d,
                    2 + (int)random_below(&random, d == 0 ? 260 : 80));
    }

    run_graph(seed,
              SETTINGS(STREAMING, count, cap, delay, denied[0], memory[0], denied[1], memory[1],
                       denied[2], memory[2]),
              result);
}

static void assert_outcomes_match(uint64_t seed, const outcome *split, const outcome *alone) {
    for (size_t i = 0; i < alone->count; i++) {
        for (size_t j = 0; j < COUNT_OF(alone->values[i]); j++) {
            float actual = split->values[i][j];
            float expected = alone->values[i][j];
            bool is_close = fabsf(expected - actual) <= 1e-3F * (1 + fabsf(expected));
            if (!is_close)
                fail_msg("seed %ju, output %zu: %g, not %g", (uintmax_t)seed, i, actual, expected);
        }
    }
}

TEST(they_match_one_device_and_stay_within_the_plan) {
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)random_below(&random, 200) / 500 - 0.2F;

    static outcome alone, split;
    unsigned streamed = 0;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        run_graph(seed, SETTINGS("host.devices=mock"), &alone);
        run_on_random_devices(seed, &split);
        assert_outcomes_match(seed, &split, &alone);
        streamed += split.has_streamed;
    }
    assert_in_range(streamed, 10, SEEDS - 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(they_match_one_device_and_stay_within_the_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
