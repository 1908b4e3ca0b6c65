/* Cutting graphs across devices, the plan cache, and sessions. */
#include <pthread.h>

#include "tests/support/harness.h"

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

TEST(a_refused_allocation_makes_it_plan_again_with_less) {
    test_net net;
    open_net(&net, SETTINGS("plugin.mock.true_memory=70 KiB"));
    generate(&net);
    assert_contains(test_log, "warning: planning again with");
    assert_in_range(bp_session_usage(net.session, 0)->weight_bytes, 2 * NET_MATRIX_BYTES, 70 * KIB);
    close_net(&net);
}

TEST(successive_runs_overlap_across_devices) {
    test_net net;
    open_net(&net,
             SETTINGS("plugin.mock.devices=3", "host.devices=mock", "device.mock.memory=60 KiB"));
    assert_ok(net_build(&net, 1));
    for (uint32_t position = 0; position < NET_LENGTH - 1; position++) {
        net_set_inputs(&net, position);
        assert_ok(bp_graph_submit(net.graph, &test_error));
        /* Each device has been given one run fewer than the one before it. */
        for (uint32_t d = 0; d < 3; d++)
            assert_int_equal(
                counter_of(net.host, bp_session_usage(net.session, d)->device, "computes"),
                position + 1 - MIN(d, position + 1));
    }
    assert_null(bp_graph_result(net.graph, net.output));
    assert_ok(net_run(&net, NET_LENGTH - 1));
    assert_net_is_right(&net);
    net_set_inputs(&net, 0);
    assert_ok(bp_graph_submit(net.graph, &test_error));
    close_net(&net);
}

static void note_span(void *user, const bp_span *span) {
    char *actions = user;
    assert_true(span->start_ns <= span->end_ns);
    if (strcmp(span->device, "mock:0") == 0 && strlen(actions) < 63)
        actions[strlen(actions)] = (char)(span->queue == BP_QUEUE_TRANSFER ? 'W' : span->action[0]);
}

TEST(weights_stream_a_stage_ahead_for_many_tokens_but_not_for_one) {
    test_net net;
    char actions[64] = "";
    open_net(&net, SETTINGS(STREAMING, "device.mock.memory=160 KiB", "placement.matrix=cpu"));
    assert_ok(net_build(&net, NET_LENGTH));
    assert_ok(bp_session_place(net.session, &net.graph, 1, &test_error));
    /* These weights can only be read, so they need copies in host memory first. */
    for (uint32_t remaining = 1; remaining;)
        assert_ok(bp_session_pack(net.session, UINT64_MAX, &remaining, &test_error));
    assert_ok(bp_session_observe(
        net.session,
        &(bp_observer){.size = sizeof(bp_observer), .span = note_span, .user = actions},
        &test_error));
    assert_ok(net_run(&net, 0));
    assert_net_is_right(&net);
    assert_null(strstr(devices_of(net.graph), "cpu"));
    assert_int_equal(bp_graph_partition(net.graph, 3)->streamed_bytes, NET_MATRIX_BYTES);
    assert_string_equal(actions, "WllcWcWcWcWcWcWcWcs");
    assert_ok(net_build(&net, 1));
    assert_ok(net_run(&net, NET_LENGTH - 1));
    assert_net_is_right(&net);
    assert_int_equal(bp_graph_partition(net.graph, 0)->streamed_bytes, 0);
    assert_string_equal(bp_graph_partition(net.graph, 0)->device, "cpu:0");
    close_net(&net);
}

TEST(a_mapped_model_that_outgrows_memory_goes_on_to_another_machine) {
    bp_host *host;
    bp_session *session;
    bp_graph *g;
    bp_preview *preview;
    bp_resource weight;
    assert_ok(start_host(SETTINGS("host.devices=cpu,mock", "plugin.mock.machine=far",
                                  "plugin.mock.memory=65536 GiB"),
                         &host));
    assert_ok(bp_session_create(host, &session, &test_error));
    assert_ok(bp_graph_create(session, &g, &test_error));
    /* 16 TiB, which a preview never reads. */
    static const float unread[1];
    bp_value x = bp_graph_input(g, BP_TYPE_F32, bp_shape1(1 << 21));
    assert_ok(bp_session_add_weight(session, "vast", BP_TYPE_F32, bp_shape2(1 << 21, 1 << 21),
                                    &(bp_source){.size = sizeof(bp_source), .data = unread},
                                    &weight, &test_error));
    bp_graph_output(g, bp_matmul(g, x, bp_graph_use(g, weight), BP_PRECISION_F32));
    assert_ok(bp_session_preview(session, &g, 1, &preview, &test_error));
    assert_string_equal(bp_preview_partition(preview, 0, 0)->device, "mock:0");
    bp_preview_destroy(preview);
    bp_graph_destroy(g);
    bp_session_destroy(session);
    stop_host(host);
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
        cmocka_unit_test(a_refused_allocation_makes_it_plan_again_with_less),
        cmocka_unit_test(successive_runs_overlap_across_devices),
        cmocka_unit_test(weights_stream_a_stage_ahead_for_many_tokens_but_not_for_one),
        cmocka_unit_test(a_mapped_model_that_outgrows_memory_goes_on_to_another_machine),
    };
    net_expect();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
