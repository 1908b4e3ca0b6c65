/* Running plans: the plan cache, state, cancelling, overlapping runs and streaming. */
#include "tests/support/harness.h"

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

    /* After the largest graph, the pools suit all the others. */
    for (uint32_t tokens = NET_LENGTH; tokens >= 1; tokens--) {
        uint64_t allocations = counter_of(net.host, "mock:0", "allocations");
        assert_ok(net_build(&net, tokens));
        assert_ok(net_run(&net, 0));

        assert_net_is_right(&net);
        assert_int_equal(counter_of(net.host, "mock:0", "plans"), 3);
        if (tokens < NET_LENGTH)
            assert_int_equal(counter_of(net.host, "mock:0", "allocations"), allocations);
    }
    close_net(&net);
}

TEST(state_starts_as_zeros_and_can_be_copied) {
    test_net net;
    open_net(&net, NULL);
    bp_session *session = net.session;
    float values[2] = {1, 1};
    assert_fails(bp_session_read_state(session, net.caches[0], 0, 8, values, &test_error),
                 BP_INVALID, "on no device yet");

    assert_ok(bp_session_place(session, &net.graph, 1, &test_error));
    assert_ok(bp_session_write_state(session, net.caches[0], 4, 4, &(float){7}, &test_error));
    assert_ok(bp_session_read_state(session, net.caches[0], 0, 8, values, &test_error));
    assert_true(values[0] == 0 && values[1] == 7);

    assert_fails(bp_session_read_state(session, net.caches[0], 4092, 8, values, &test_error),
                 BP_INVALID, "outside");
    assert_fails(bp_session_write_state(session, net.matrices[0][0], 0, 8, values, &test_error),
                 BP_INVALID, "isn't state");
    close_net(&net);
}

TEST(cancelling_stops_one_request) {
    test_net net;
    open_net(&net, SETTINGS("host.devices=cpu"));

    /* The first pass cancels a load, and the second a run. */
    for (int pass = 0; pass < 2; pass++) {
        bp_session_cancel(net.session);
        assert_int_equal(net_run(&net, 0), BP_CANCELLED);
        assert_null(bp_graph_result(net.graph, net.output));

        assert_ok(net_run(&net, 0));
        assert_net_is_right(&net);
    }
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
        uint32_t submitted = position + 1;
        for (uint32_t d = 0; d < 3; d++) {
            const char *device = bp_session_usage(net.session, d)->device;
            assert_int_equal(counter_of(net.host, device, "computes"),
                             submitted - MIN(d, submitted));
        }
    }

    assert_null(bp_graph_result(net.graph, net.output));
    assert_ok(net_run(&net, NET_LENGTH - 1));
    assert_net_is_right(&net);

    /* A session may end with a run in flight. */
    net_set_inputs(&net, 0);
    assert_ok(bp_graph_submit(net.graph, &test_error));
    close_net(&net);
}

#define MOST_ACTIONS 64

/* Spells the card's work: W for streamed weights, and otherwise the action's first letter. */
static void note_span(void *user, const bp_span *span) {
    char *actions = user;
    size_t count = strlen(actions);
    assert_true(span->start_ns <= span->end_ns);

    if (strcmp(span->device, "mock:0") == 0 && count + 1 < MOST_ACTIONS)
        actions[count] = (char)(span->queue == BP_QUEUE_TRANSFER ? 'W' : span->action[0]);
}

TEST(weights_stream_a_stage_ahead_for_many_tokens_but_not_for_one) {
    test_net net;
    open_net(&net, SETTINGS(STREAMING, "device.mock.memory=160 KiB", "placement.matrix=cpu"));
    assert_ok(net_build(&net, NET_LENGTH));
    assert_ok(bp_session_place(net.session, &net.graph, 1, &test_error));

    /* These weights can only be read, so they need copies in host memory first. */
    for (uint32_t remaining = 1; remaining;)
        assert_ok(bp_session_pack(net.session, UINT64_MAX, &remaining, &test_error));

    char actions[MOST_ACTIONS] = "";
    bp_observer observer = {.size = sizeof observer, .span = note_span, .user = actions};
    assert_ok(bp_session_observe(net.session, &observer, &test_error));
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(like_graphs_share_a_plan_and_the_cache_is_bounded),
        cmocka_unit_test(state_starts_as_zeros_and_can_be_copied),
        cmocka_unit_test(cancelling_stops_one_request),
        cmocka_unit_test(successive_runs_overlap_across_devices),
        cmocka_unit_test(weights_stream_a_stage_ahead_for_many_tokens_but_not_for_one),
    };
    net_expect();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
