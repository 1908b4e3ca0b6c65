/* Cutting graphs across devices, the plan cache, and sessions. */
#include <math.h>
#include <pthread.h>

#include "harness.h"

static void open_net(test_net *net, const char *const *settings) {
    bp_host *host;
    assert_ok(start_host(settings, &host));
    assert_ok(net_create(host, net));
    assert_ok(net_build(net, 5));
}

static void close_net(test_net *net) {
    bp_host *host = net->host;
    net_destroy(net);
    stop_host(host);
}

/* A prompt, and then single tokens that depend on its cache. */
static void generate(test_net *net) {
    assert_ok(net_run(net, 0));
    assert_net_is_right(net);
    assert_ok(net_build(net, 1));
    for (uint32_t position = 5; position < 9; position++) {
        assert_ok(net_run(net, position));
        assert_net_is_right(net);
    }
}

static const char *devices_of(const bp_graph *graph) {
    static char text[512];
    const bp_partition_report *part;
    text[0] = 0;
    for (uint32_t i = 0; (part = bp_graph_partition(graph, i)); i++)
        format_into(text + strlen(text), sizeof text - strlen(text), "%s%s", i ? " " : "",
                    part->device);
    return text;
}

TEST(one_device_takes_all_that_it_can) {
    test_net net;
    open_net(&net, SETTINGS("plugin.mock.delay_us=200"));
    generate(&net);
    assert_string_equal(devices_of(net.graph), "mock:0");
    assert_int_equal(bp_session_usage(net.session, 0)->weight_bytes,
                     2 * NET_LAYERS * NET_MATRIX_BYTES);
    assert_int_equal(bp_session_usage(net.session, 1)->nodes_run, 0);
    assert_null(strstr(test_log, "warning"));
    close_net(&net);
}

TEST(memory_cuts_it_in_order_and_within_each_budget) {
    test_net net;
    open_net(&net, SETTINGS("plugin.mock.devices=2", "device.mock.memory=48 KiB"));
    generate(&net);
    assert_string_equal(devices_of(net.graph), "mock:0 mock:1 cpu:0");
    assert_in_range(counter_of(net.host, "mock:0", "peak_bytes"), 32 * KIB, 48 * KIB);
    assert_in_range(counter_of(net.host, "mock:1", "peak_bytes"), 32 * KIB, 48 * KIB);
    close_net(&net);
}

TEST(a_declined_op_makes_a_detour_with_one_warning) {
    test_net net;
    open_net(&net, SETTINGS("plugin.mock.decline=39"));
    generate(&net);
    assert_string_equal(devices_of(net.graph),
                        "mock:0 cpu:0 mock:0 cpu:0 mock:0 cpu:0 mock:0 cpu:0 mock:0");
    assert_string_equal(bp_graph_partition(net.graph, 1)->reason,
                        "mock:0 declined tanh: the mock was told to decline it");
    assert_contains(test_log, "warning: tanh runs on cpu:0");
    assert_null(strstr(strstr(test_log, "warning") + 1, "warning"));
    close_net(&net);
}

TEST(state_lives_where_all_its_nodes_can_run) {
    test_net net;
    open_net(&net, SETTINGS("device.mock:0.deny_ops=attention"));
    generate(&net);
    assert_int_equal(bp_session_usage(net.session, 0)->state_bytes, 0);
    assert_int_equal(bp_session_usage(net.session, 1)->weight_bytes, 0);
    close_net(&net);
}

TEST(strict_refuses_a_detour) {
    test_net net;
    open_net(&net, SETTINGS("plugin.mock.decline=39", "host.strict=yes"));
    assert_fails(net_run(&net, 0), BP_UNSUPPORTED, "host.strict");
    assert_int_equal(counter_of(net.host, "mock:0", "buffers"), 0);
    close_net(&net);
}

TEST(a_stage_that_cannot_be_prepared_goes_elsewhere) {
    test_net net;
    open_net(&net, SETTINGS("plugin.mock.refuse=39"));
    assert_ok(net_run(&net, 0));
    assert_net_is_right(&net);
    assert_contains(test_log, "didn't compile");
    close_net(&net);
}

TEST(allocations_stay_under_the_cap) {
    test_net net;
    open_net(&net, SETTINGS("plugin.mock.max_allocation=17 KiB"));
    generate(&net);
    assert_string_equal(devices_of(net.graph), "mock:0");
    close_net(&net);
    open_net(&net, SETTINGS("plugin.mock.max_allocation=15 KiB"));
    generate(&net);
    assert_int_equal(bp_session_usage(net.session, 0)->weight_bytes, 0);
    close_net(&net);
}

TEST(what_cannot_run_says_why) {
    test_net net;
    open_net(&net, SETTINGS("host.devices=mock", "device.mock.memory=100 KiB"));
    assert_fails(net_run(&net, 0), BP_OUT_OF_MEMORY,
                 "need 144.0 KiB, which doesn't fit (mock:0 has 100.0 KiB");
    close_net(&net);
    open_net(&net, SETTINGS("host.devices=mock", "device.mock.deny_ops=tanh"));
    assert_fails(net_run(&net, 0), BP_UNSUPPORTED, "tanh (mock:0: deny_ops lists it)");
    close_net(&net);
}

TEST(a_device_too_small_for_scratch_is_left_out) {
    test_net net;
    open_net(&net, SETTINGS("device.mock.memory=600"));
    assert_ok(net_run(&net, 0));
    assert_net_is_right(&net);
    assert_string_equal(devices_of(net.graph), "cpu:0");
    close_net(&net);
}

TEST(like_graphs_share_a_plan_and_the_cache_is_bounded) {
    test_net net;
    open_net(&net, SETTINGS("host.plan_cache=3"));
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t tokens = 3; tokens >= 1; tokens--) {
            assert_ok(net_build(&net, tokens));
            assert_ok(net_run(&net, 0));
        }
    }
    assert_int_equal(counter_of(net.host, "mock:0", "prepares"), 3);
    for (uint32_t tokens = NET_LENGTH; tokens >= 1; tokens--) {
        uint64_t allocations = counter_of(net.host, "mock:0", "allocations");
        assert_ok(net_build(&net, tokens));
        assert_ok(net_run(&net, 0));
        assert_net_is_right(&net);
        assert_int_equal(counter_of(net.host, "mock:0", "plans"), 3);
        assert_true(tokens == NET_LENGTH ||
                    counter_of(net.host, "mock:0", "allocations") == allocations);
    }
    close_net(&net);
}

TEST(state_starts_as_zeros_and_can_be_copied) {
    test_net net;
    float values[2] = {1, 1};
    open_net(&net, NULL);
    assert_fails(bp_session_read_state(net.session, net.caches[0], 0, 8, values, &test_error),
                 BP_INVALID, "on no device yet");
    assert_ok(bp_session_place(net.session, &net.graph, 1, &test_error));
    assert_ok(bp_session_write_state(net.session, net.caches[0], 4, 4, &(float){7}, &test_error));
    assert_ok(bp_session_read_state(net.session, net.caches[0], 0, 8, values, &test_error));
    assert_true(values[0] == 0 && values[1] == 7);
    assert_fails(bp_session_read_state(net.session, net.caches[0], 4092, 8, values, &test_error),
                 BP_INVALID, "outside");
    assert_fails(bp_session_write_state(net.session, net.matrices[0][0], 0, 8, values, &test_error),
                 BP_INVALID, "isn't state");
    close_net(&net);
}

TEST(cancelling_stops_one_request) {
    test_net net;
    open_net(&net, SETTINGS("host.devices=cpu"));
    for (int pass = 0; pass < 2; pass++) {
        bp_session_cancel(net.session);
        assert_int_equal(net_run(&net, 0), BP_CANCELLED);
        assert_null(bp_graph_result(net.graph, net.output));
        assert_ok(net_run(&net, 0));
        assert_net_is_right(&net);
    }
    close_net(&net);
}

static void *run_many(void *argument) {
    test_net *net = argument;
    for (int i = 0; i < 50; i++)
        if (bp_graph_run(net->graph, NULL) != BP_OK)
            return net;
    return NULL;
}

TEST(sessions_on_two_threads_share_devices) {
    test_net nets[2];
    open_net(&nets[0], SETTINGS("plugin.mock.decline=39"));
    assert_ok(net_create(nets[0].host, &nets[1]));
    assert_ok(net_build(&nets[1], 9));
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        assert_ok(net_run(&nets[i], 0));
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_many, &nets[i]), 0);
    for (int i = 0; i < 2; i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        assert_null(failed);
        assert_net_is_right(&nets[i]);
    }
    net_destroy(&nets[1]);
    close_net(&nets[0]);
}

enum { ROWS = 6, COLUMNS = 48, STEPS = 40, MOST_OUTPUTS = STEPS };

/* Runs a random graph twice, and returns how many outputs it wrote. */
static size_t run_random_graph(uint64_t seed, const char *const *settings,
                               float results[][ROWS * COLUMNS]) {
    static float numbers[COLUMNS * COLUMNS + STEPS];
    for (uint64_t i = 0, state = 1; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)(next_random(&state) % 200) / 500 - 0.2F;
    bp_host *host;
    bp_session *session;
    bp_graph *g;
    bp_resource resource;
    assert_ok(start_host(settings, &host));
    assert_ok(bp_session_create(host, &session, &test_error));
    assert_ok(bp_graph_create(session, &g, &test_error));
    assert_ok(bp_session_add_state(session, "state", BP_TYPE_F32, bp_shape2(ROWS, COLUMNS),
                                   &resource, &test_error));
    bp_value values[STEPS] = {bp_graph_use(g, resource),
                              bp_graph_input(g, BP_TYPE_F32, bp_shape2(ROWS, COLUMNS))},
             outputs[MOST_OUTPUTS], weight = 0;
    assert_ok(bp_graph_bind(g, values[1], numbers, sizeof results[0], &test_error));
    size_t count = 0;
    for (uint64_t i = 2; i < STEPS; i++) {
        bp_value a = values[i - 1 - next_random(&seed) % MIN(i, 3)],
                 b = values[next_random(&seed) % i];
        uint64_t kind = next_random(&seed) % 6;
        if (kind == 0 || !weight) {
            bp_source source = {.size = sizeof source, .data = numbers + i};
            assert_ok(bp_session_add_weight(session, "weight", BP_TYPE_F32,
                                            bp_shape2(COLUMNS, COLUMNS), &source, &resource,
                                            &test_error));
            weight = bp_graph_use(g, resource);
        }
        values[i] = kind <= 1   ? bp_matmul(g, a, weight, BP_PRECISION_F32)
                    : kind == 2 ? bp_unary(g, BP_OP_TANH, a)
                    : kind == 3 ? bp_binary(g, BP_OP_SUB, a, bp_slice(g, b, 2, 1, 1))
                    : kind == 4 ? bp_binary(g, BP_OP_ADD, a, b)
                                : bp_unary(g, BP_OP_SIN, b);
        if (next_random(&seed) % 8 == 0)
            bp_copy_to(g, values[0], values[i]);
        if (next_random(&seed) % 6 == 0 || i == STEPS - 1)
            outputs[count++] = bp_graph_output(g, values[i]);
    }
    for (int run = 0; run < 2; run++)
        assert_ok(bp_graph_run(g, &test_error));
    for (size_t i = 0; i < count; i++)
        memcpy(results[i], bp_graph_result(g, outputs[i]), sizeof results[i]);
    bp_graph_destroy(g);
    bp_session_destroy(session);
    stop_host(host);
    return count;
}

TEST(random_graphs_on_random_devices_match_one_device) {
    static float alone[MOST_OUTPUTS][ROWS * COLUMNS], split[MOST_OUTPUTS][ROWS * COLUMNS];
    static const char *const ops[] = {"tanh", "matmul", "add,sin", "sub", "copy", ""};
    for (uint64_t seed = 1; seed <= 150; seed++) {
        char texts[4][64];
        uint64_t state = seed;
        format_into(texts[0], 64, "plugin.mock.memory=%ju KiB",
                    (uintmax_t)(2 + next_random(&state) % 60));
        format_into(texts[1], 64, "plugin.mock.max_allocation=%ju KiB",
                    (uintmax_t)(next_random(&state) % 3 * 8));
        format_into(texts[2], 64, "device.mock:0.deny_ops=%s",
                    ops[next_random(&state) % COUNT_OF(ops)]);
        format_into(texts[3], 64, "device.mock:1.deny_ops=%s",
                    ops[next_random(&state) % COUNT_OF(ops)]);
        size_t count = run_random_graph(seed, SETTINGS("host.devices=mock"), alone);
        run_random_graph(
            seed, SETTINGS("plugin.mock.devices=3", texts[0], texts[1], texts[2], texts[3]), split);
        for (size_t i = 0; i < count; i++)
            for (size_t j = 0; j < COUNT_OF(alone[0]); j++)
                if (!(fabsf(alone[i][j] - split[i][j]) <= 1e-3F * (1 + fabsf(alone[i][j]))))
                    fail_msg("seed %ju, output %zu: %g, not %g", (uintmax_t)seed, i, split[i][j],
                             alone[i][j]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_device_takes_all_that_it_can),
        cmocka_unit_test(memory_cuts_it_in_order_and_within_each_budget),
        cmocka_unit_test(a_declined_op_makes_a_detour_with_one_warning),
        cmocka_unit_test(state_lives_where_all_its_nodes_can_run),
        cmocka_unit_test(strict_refuses_a_detour),
        cmocka_unit_test(a_stage_that_cannot_be_prepared_goes_elsewhere),
        cmocka_unit_test(allocations_stay_under_the_cap),
        cmocka_unit_test(what_cannot_run_says_why),
        cmocka_unit_test(a_device_too_small_for_scratch_is_left_out),
        cmocka_unit_test(like_graphs_share_a_plan_and_the_cache_is_bounded),
        cmocka_unit_test(state_starts_as_zeros_and_can_be_copied),
        cmocka_unit_test(cancelling_stops_one_request),
        cmocka_unit_test(sessions_on_two_threads_share_devices),
        cmocka_unit_test(random_graphs_on_random_devices_match_one_device),
    };
    net_expect();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
