/* Where the planner puts a small network, and what it says when it can't. */
#include "tests/support/harness.h"

#define DECLINE_TANH "plugin.mock.decline=39"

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
    open_net(&net, SETTINGS(DECLINE_TANH));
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
    open_net(&net, SETTINGS(DECLINE_TANH, "host.strict=yes"));

    assert_fails(net_run(&net, 0), BP_UNSUPPORTED, "host.strict");
    assert_int_equal(counter_of(net.host, "mock:0", "buffers"), 0);
    close_net(&net);
}

TEST(strict_goes_by_speed_rather_than_by_the_list) {
    test_net net;
    open_net(&net, SETTINGS("plugin.mock.compute_rate=1000000", "device.cpu.deny_ops=tanh",
                            "host.strict=yes"));

    assert_fails(net_run(&net, 0), BP_UNSUPPORTED, "cpu:0 declined tanh");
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

TEST(a_refused_allocation_makes_it_plan_again_with_less) {
    test_net net;
    open_net(&net, SETTINGS("plugin.mock.true_memory=70 KiB"));
    generate(&net);

    assert_contains(test_log, "warning: planning again with");
    assert_in_range(bp_session_usage(net.session, 0)->weight_bytes, 2 * NET_MATRIX_BYTES, 70 * KIB);
    close_net(&net);
}

/* Runs a new graph that either looks up a row of the net's first matrix, or multiplies by it. */
static const char *use_first_matrix(test_net *net, uint32_t op) {
    bp_graph_destroy(net->graph);
    assert_ok(bp_graph_create(net->session, &net->graph, &test_error));
    bp_graph *graph = net->graph;
    bp_value matrix = bp_graph_use(graph, net->matrices[0][0]);

    if (op == BP_OP_GET_ROWS) {
        bp_value id = bp_graph_input(graph, BP_TYPE_I32, bp_shape1(1));
        bp_graph_output(graph, bp_get_rows(graph, matrix, id));
        assert_ok(bp_graph_bind(graph, id, net->positions, sizeof(int32_t), &test_error));
    } else {
        bp_value x = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(NET_WIDTH));
        bp_graph_output(graph, bp_matmul(graph, x, matrix, BP_PRECISION_F32));
        assert_ok(bp_graph_bind(graph, x, net->input, NET_WIDTH * sizeof(float), &test_error));
    }

    assert_ok(bp_graph_run(graph, &test_error));
    return devices_of(graph);
}

TEST(a_weight_that_one_use_took_elsewhere_still_reaches_the_card) {
    test_net net;
    open_net(&net, SETTINGS("device.mock.deny_ops=get_rows"));
    assert_string_equal(use_first_matrix(&net, BP_OP_GET_ROWS), "cpu:0");
    assert_string_equal(use_first_matrix(&net, BP_OP_MATMUL), "mock:0");
    close_net(&net);

    open_net(&net, SETTINGS("device.mock.deny_ops=get_rows", "device.mock.memory=8 KiB"));
    assert_string_equal(use_first_matrix(&net, BP_OP_GET_ROWS), "cpu:0");
    assert_string_equal(use_first_matrix(&net, BP_OP_MATMUL), "cpu:0");
    close_net(&net);
}

TEST(a_mapped_model_that_outgrows_memory_goes_on_to_another_machine) {
    bp_host *host;
    bp_session *session;
    assert_ok(start_host(SETTINGS("host.devices=cpu,mock", "plugin.mock.machine=far",
                                  "plugin.mock.memory=65536 GiB"),
                         &host));
    assert_ok(bp_session_create(host, &session, &test_error));

    /* 16 TiB, which a preview never reads. */
    static const float unread[1];
    const bp_source source = {.size = sizeof source, .data = unread};
    bp_resource weight;
    assert_ok(bp_session_add_weight(session, "vast", BP_TYPE_F32, bp_shape2(1 << 21, 1 << 21),
                                    &source, &weight, &test_error));

    bp_graph *graph;
    assert_ok(bp_graph_create(session, &graph, &test_error));
    bp_value x = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(1 << 21));
    bp_graph_output(graph, bp_matmul(graph, x, bp_graph_use(graph, weight), BP_PRECISION_F32));

    bp_preview *preview;
    assert_ok(bp_session_preview(session, &graph, 1, &preview, &test_error));
    assert_string_equal(bp_preview_partition(preview, 0, 0)->device, "mock:0");

    bp_preview_destroy(preview);
    bp_graph_destroy(graph);
    bp_session_destroy(session);
    stop_host(host);
}

TEST(a_preview_takes_nothing_and_outlives_its_graph) {
    test_net net;
    bp_preview *preview;
    open_net(&net, NULL);
    assert_ok(bp_session_preview(net.session, &net.graph, 1, &preview, &test_error));
    assert_ok(net_build(&net, 1));

    assert_int_equal(counter_of(net.host, "mock:0", "allocations"), 0);
    assert_int_equal(counter_of(net.host, "mock:0", "prepares"), 0);

    const bp_partition *graph = bp_preview_graph(preview, 0);
    const bp_tensor *matrix = bp_tensor_at(graph, bp_node_at(graph, 1)->input[1]);
    assert_string_equal(bp_session_resource_name(net.session, matrix->slot), "matrix");
    assert_null(bp_session_resource_name(net.session, 0));
    assert_null(bp_preview_graph(preview, 1));

    bp_preview_destroy(preview);
    close_net(&net);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_device_takes_all_that_it_can),
        cmocka_unit_test(memory_cuts_it_in_order_and_within_each_budget),
        cmocka_unit_test(a_declined_op_makes_a_detour_with_one_warning),
        cmocka_unit_test(state_lives_where_all_its_nodes_can_run),
        cmocka_unit_test(strict_refuses_a_detour),
        cmocka_unit_test(strict_goes_by_speed_rather_than_by_the_list),
        cmocka_unit_test(a_stage_that_cannot_be_prepared_goes_elsewhere),
        cmocka_unit_test(allocations_stay_under_the_cap),
        cmocka_unit_test(what_cannot_run_says_why),
        cmocka_unit_test(a_device_too_small_for_scratch_is_left_out),
        cmocka_unit_test(a_refused_allocation_makes_it_plan_again_with_less),
        cmocka_unit_test(a_weight_that_one_use_took_elsewhere_still_reaches_the_card),
        cmocka_unit_test(a_mapped_model_that_outgrows_memory_goes_on_to_another_machine),
        cmocka_unit_test(a_preview_takes_nothing_and_outlives_its_graph),
    };
    net_expect();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
