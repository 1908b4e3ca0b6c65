/* How far bp_session_pack has got depends on the clock, so it must never change a result. */
#include "tests/support/harness.h"

/* Large enough to be pinned. For a few tokens, such a matrix is worth streaming only if it is. */
enum { WIDTH = 256, MATRICES = 3, MOST_TOKENS = 2 };

static float numbers[WIDTH * WIDTH + MATRICES];

/* Products with matrices that live on the CPU. */
typedef struct {
    bp_host *host;
    bp_session *session;
    bp_resource matrices[MATRICES];
    bp_graph *graph;
    bp_value output;
} chain;

typedef struct {
    char devices[64];
    float values[WIDTH];
} outcome;

static bp_status read_numbers(void *user, uint64_t offset, uint64_t bytes, void *target,
                              bp_error *error) {
    (void)error;
    memcpy(target, (const char *)user + offset, bytes);
    return BP_OK;
}

static void build_chain(chain *net, uint32_t tokens) {
    bp_graph_destroy(net->graph);
    assert_ok(bp_graph_create(net->session, &net->graph, &test_error));
    bp_graph *graph = net->graph;

    bp_value x = bp_graph_input(graph, BP_TYPE_F32, bp_shape2(tokens, WIDTH));
    assert_ok(bp_graph_bind(graph, x, numbers, sizeof(float) * tokens * WIDTH, &test_error));
    for (int i = 0; i < MATRICES; i++)
        x = bp_matmul(graph, x, bp_graph_use(graph, net->matrices[i]), BP_PRECISION_F32);
    net->output = bp_graph_output(graph, x);
}

static void open_chain(chain *net, bool is_mapped, const char *setting) {
    *net = (chain){0};
    assert_ok(start_host(SETTINGS(STREAMING, "placement.matrix=cpu", setting), &net->host));
    assert_ok(bp_session_create(net->host, &net->session, &test_error));

    for (int i = 0; i < MATRICES; i++) {
        bp_source source = {.size = sizeof source,
                            .data = is_mapped ? numbers + i : NULL,
                            .read = read_numbers,
                            .user = numbers + i};
        assert_ok(bp_session_add_weight(net->session, "matrix", BP_TYPE_F32,
                                        bp_shape2(WIDTH, WIDTH), &source, &net->matrices[i],
                                        &test_error));
    }

    build_chain(net, MOST_TOKENS);
    assert_ok(bp_session_place(net->session, &net->graph, 1, &test_error));
}

static void close_chain(chain *net) {
    bp_graph_destroy(net->graph);
    bp_session_destroy(net->session);
    stop_host(net->host);
}

static outcome run_chain(chain *net, uint32_t tokens) {
    build_chain(net, tokens);
    assert_ok(bp_graph_run(net->graph, &test_error));

    outcome seen = {.devices = ""};
    format_into(seen.devices, sizeof seen.devices, "%s", devices_of(net->graph));
    memcpy(seen.values, bp_graph_result(net->graph, net->output), sizeof seen.values);
    return seen;
}

/* Returns how many copies are left to make. A copy that finds no room is passed over. */
static uint32_t pack(const chain *net, uint64_t budget_ns) {
    uint32_t remaining;
    bp_status status;
    do
        status = bp_session_pack(net->session, budget_ns, &remaining, &test_error);
    while (status == BP_OUT_OF_MEMORY);

    assert_ok(status);
    return remaining;
}

/* Runs the graph that was placed, and one that wasn't, after so much time for copies. */
static void run_after_packing(bool is_mapped, const char *setting, uint64_t budget_ns,
                              outcome seen[MOST_TOKENS]) {
    chain net;
    open_chain(&net, is_mapped, setting);
    assert_int_equal(pack(&net, 0), MATRICES);
    assert_string_equal(run_chain(&net, 1).devices, "cpu:0");

    uint32_t remaining = pack(&net, budget_ns);
    assert_int_equal(remaining == 0, budget_ns == UINT64_MAX);
    for (uint32_t tokens = 1; tokens <= MOST_TOKENS; tokens++)
        seen[tokens - 1] = run_chain(&net, tokens);

    assert_int_equal(pack(&net, UINT64_MAX), 0);
    for (uint32_t tokens = 1; tokens <= MOST_TOKENS; tokens++) {
        outcome again = run_chain(&net, tokens);
        assert_memory_equal(&again, &seen[tokens - 1], sizeof again);
    }
    close_chain(&net);
}

static void assert_time_changes_nothing(bool is_mapped, const char *setting, const char *devices) {
    outcome hurried[MOST_TOKENS];
    outcome leisurely[MOST_TOKENS];
    run_after_packing(is_mapped, setting, 1, hurried);
    run_after_packing(is_mapped, setting, UINT64_MAX, leisurely);

    assert_string_equal(leisurely[0].devices, devices);
    assert_string_equal(hurried[0].devices, devices);
    assert_memory_equal(hurried, leisurely, sizeof hurried);
}

TEST(mapped_weights_stream_before_their_copies_are_made) {
    assert_time_changes_nothing(true, "plugin.cpu.pack=auto", "mock:0 mock:0 mock:0");
}

TEST(other_weights_are_copied_when_they_must_stream) {
    assert_time_changes_nothing(false, "plugin.cpu.pack=auto", "mock:0 mock:0 mock:0");
}

TEST(the_same_copies_find_room) {
    /* Room for the three matrices, and for copies of two. */
    assert_time_changes_nothing(false, "device.cpu.memory=1400 KiB", "mock:0 mock:0 cpu:0");
}

TEST(packing_moves_no_node) {
    assert_time_changes_nothing(true, "device.mock.deny_ops=matmul", "cpu:0");
}

int main(void) {
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)(next_random(&random) % 2001) / 10000 - 0.1F;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mapped_weights_stream_before_their_copies_are_made),
        cmocka_unit_test(other_weights_are_copied_when_they_must_stream),
        cmocka_unit_test(the_same_copies_find_room),
        cmocka_unit_test(packing_moves_no_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
