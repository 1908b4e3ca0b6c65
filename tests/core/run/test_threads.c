/* Sessions of one host on different threads. */
#include <pthread.h>
#include <time.h>

#include "tests/support/harness.h"

#define DECLINE_TANH "plugin.mock.decline=39"
/* Room for one net's weights and state, 144 KiB, but not for two. */
#define ROOM_FOR_ONE "device.mock.memory=200 KiB"

/* These two return null if all went well. They leave test_error alone, as threads share it. */
static void *run_often(void *argument) {
    test_net *net = argument;
    for (int i = 0; i < 50; i++) {
        if (bp_graph_run(net->graph, NULL) != BP_OK)
            return net;
    }
    return NULL;
}

static void *place_net(void *argument) {
    test_net *net = argument;
    bp_status status = bp_session_place(net->session, &net->graph, 1, NULL);
    return status == BP_OK ? NULL : net;
}

static void open_second_net(const test_net *first, test_net *second) {
    assert_ok(net_create(first->host, second));
    assert_ok(net_build(second, 9));
}

static void run_on_two_threads(void *(*work)(void *), test_net nets[2]) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &nets[i]), 0);

    void *failed[2];
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], &failed[i]);
    assert_true(!failed[0] && !failed[1]);
}

TEST(sessions_on_two_threads_share_devices) {
    test_net nets[2];
    open_net(&nets[0], SETTINGS(DECLINE_TANH));
    open_second_net(&nets[0], &nets[1]);
    for (int i = 0; i < 2; i++)
        assert_ok(net_run(&nets[i], 0));

    run_on_two_threads(run_often, nets);
    for (int i = 0; i < 2; i++)
        assert_net_is_right(&nets[i]);

    net_destroy(&nets[1]);
    close_net(&nets[0]);
}

/* One of them got the card to itself, and the other made do with the rest. */
static void assert_budget_was_shared(test_net nets[2]) {
    uint64_t first = bp_session_usage(nets[0].session, 0)->weight_bytes;
    uint64_t second = bp_session_usage(nets[1].session, 0)->weight_bytes;
    assert_int_equal(MAX(first, second), 2 * NET_LAYERS * NET_MATRIX_BYTES);
    assert_in_range(counter_of(nets[0].host, "mock:0", "peak_bytes"), 144 * KIB, 200 * KIB);

    for (int i = 0; i < 2; i++) {
        assert_ok(net_run(&nets[i], 0));
        assert_net_is_right(&nets[i]);
    }
}

TEST(sessions_that_load_at_once_share_the_budget) {
    for (int round = 0; round < 20; round++) {
        test_net nets[2];
        open_net(&nets[0], SETTINGS(ROOM_FOR_ONE));
        open_second_net(&nets[0], &nets[1]);

        run_on_two_threads(place_net, nets);
        assert_budget_was_shared(nets);

        net_destroy(&nets[1]);
        close_net(&nets[0]);
    }
}

typedef struct {
    test_net *net;
    pthread_t thread;
    bool has_started, has_ended;
    void *failed;
} rival_load;

/* A detour's warning comes after a session has planned, and before it allocates. This gives a rival
 * its best chance to take the memory in between. */
static void start_rival_on_warning(void *user, uint32_t level, const char *message) {
    (void)message;
    rival_load *rival = user;
    if (level != BP_LOG_WARNING || rival->has_started)
        return;

    rival->has_started = true;
    if (pthread_create(&rival->thread, NULL, place_net, rival->net) != 0)
        abort();

    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += 100000000;
    deadline.tv_sec += deadline.tv_nsec / 1000000000;
    deadline.tv_nsec %= 1000000000;
    rival->has_ended = pthread_timedjoin_np(rival->thread, &rival->failed, &deadline) == 0;
}

TEST(no_session_takes_the_room_that_another_has_planned_on) {
    test_net nets[2];
    rival_load rival = {.net = &nets[1]};
    bp_host_options options = {.size = sizeof options,
                               .config_file = "/dev/null",
                               .settings = SETTINGS(test_plugin_path, ROOM_FOR_ONE, DECLINE_TANH),
                               .log = start_rival_on_warning,
                               .user = &rival};
    bp_host *host;
    assert_ok(bp_host_open(&options, &host, &test_error));
    assert_ok(net_create(host, &nets[0]));
    assert_ok(net_build(&nets[0], 5));
    open_second_net(&nets[0], &nets[1]);

    assert_ok(bp_session_place(nets[0].session, &nets[0].graph, 1, &test_error));
    assert_true(rival.has_started);
    if (!rival.has_ended)
        pthread_join(rival.thread, &rival.failed);
    assert_null(rival.failed);
    assert_budget_was_shared(nets);

    net_destroy(&nets[1]);
    close_net(&nets[0]);
}

/* A weight's source that loads another session while it is being read. */
static bp_status place_net_and_read(void *user, uint64_t offset, uint64_t bytes, void *target,
                                    bp_error *error) {
    (void)offset;
    test_net *other = user;
    memset(target, 0, bytes);
    return bp_session_place(other->session, &other->graph, 1, error);
}

TEST(a_load_in_progress_holds_its_memory_but_not_the_other_sessions) {
    test_net other;
    open_net(&other, SETTINGS(ROOM_FOR_ONE));

    bp_session *session;
    bp_resource weight;
    bp_source source = {.size = sizeof source, .read = place_net_and_read, .user = &other};
    assert_ok(bp_session_create(other.host, &session, &test_error));
    assert_ok(bp_session_add_weight(session, "144 KiB", BP_TYPE_F32, bp_shape2(192, 192), &source,
                                    &weight, &test_error));

    bp_graph *graph;
    assert_ok(bp_graph_create(session, &graph, &test_error));
    bp_value x = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(192));
    bp_graph_output(graph, bp_matmul(graph, x, bp_graph_use(graph, weight), BP_PRECISION_F32));
    assert_ok(bp_session_place(session, &graph, 1, &test_error));

    assert_string_equal(devices_of(graph), "mock:0");
    assert_contains(devices_of(other.graph), "cpu:0");
    assert_in_range(counter_of(other.host, "mock:0", "peak_bytes"), 144 * KIB, 200 * KIB);

    bp_graph_destroy(graph);
    bp_session_destroy(session);
    close_net(&other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sessions_on_two_threads_share_devices),
        cmocka_unit_test(sessions_that_load_at_once_share_the_budget),
        cmocka_unit_test(no_session_takes_the_room_that_another_has_planned_on),
        cmocka_unit_test(a_load_in_progress_holds_its_memory_but_not_the_other_sessions),
    };
    net_expect();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
