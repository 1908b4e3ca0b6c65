/* A host's sessions hold one copy of the weights that have an identity. */
#include <pthread.h>
#include <unistd.h>

#include "tests/support/harness.h"

enum { WIDTH = 256, MATRICES = 3, TOKENS = 2, SESSIONS = 4 };
#define MATRIX_BYTES ((uint64_t)WIDTH * WIDTH * sizeof(float))

/* Room for the weights and a few sessions' scratch, but not for a second copy. */
#define CARD_FOR_ONE "device.mock.memory=1000 KiB"
#define CPU_FOR_ONE "device.cpu.memory=1500 KiB"

static float numbers[WIDTH * WIDTH + MATRICES];
static float expected[WIDTH];

static uint64_t bytes_read; /* atomic */
/* If set, it is called before the next read, and may fail it. */
static bp_status (*before_read)(void);

/* A session with a chain of products. */
typedef struct {
    bp_session *session;
    bp_resource matrices[MATRICES];
    bp_graph *graph;
    bp_value output;
    bp_error error; /* of the thread that runs it */
} chain;

static bp_status read_numbers(void *user, uint64_t offset, uint64_t bytes, void *target,
                              bp_error *error) {
    (void)error;
    bp_status (*hook)(void) = __atomic_exchange_n(&before_read, NULL, __ATOMIC_RELAXED);
    if (hook)
        TRY(hook());

    __atomic_add_fetch(&bytes_read, bytes, __ATOMIC_RELAXED);
    memcpy(target, (const char *)user + offset, bytes);
    return BP_OK;
}

/* `mapped` is null, or holds the same as `numbers`. */
static void open_chain(chain *net, bp_host *host, const void *owner, const float *mapped) {
    assert_ok(bp_session_create(host, &net->session, &test_error));
    assert_ok(bp_graph_create(net->session, &net->graph, &test_error));
    bp_value x = bp_graph_input(net->graph, BP_TYPE_F32, bp_shape2(TOKENS, WIDTH));
    assert_ok(bp_graph_bind(net->graph, x, numbers, sizeof(float) * TOKENS * WIDTH, &test_error));

    for (int i = 0; i < MATRICES; i++) {
        bp_source source = {.size = sizeof source,
                            .data = mapped ? mapped + i : NULL,
                            .read = read_numbers,
                            .user = numbers + i,
                            .owner = owner,
                            .key = (uint64_t)i};
        assert_ok(bp_session_add_weight(net->session, "matrix", BP_TYPE_F32,
                                        bp_shape2(WIDTH, WIDTH), &source, &net->matrices[i],
                                        &test_error));
        x = bp_matmul(net->graph, x, bp_graph_use(net->graph, net->matrices[i]), BP_PRECISION_F32);
    }
    net->output = bp_graph_output(net->graph, x);
}

static void close_chain(const chain *net) {
    bp_graph_destroy(net->graph);
    bp_session_destroy(net->session);
}

static bp_host *open_chains(chain nets[SESSIONS], const float *mapped,
                            const char *const *settings) {
    bp_host *host;
    assert_ok(start_host(settings, &host));
    for (int i = 0; i < SESSIONS; i++)
        open_chain(&nets[i], host, numbers, mapped);

    bytes_read = 0;
    return host;
}

static void assert_runs_right(const chain *net, const char *devices) {
    assert_ok(bp_graph_run(net->graph, &test_error));
    assert_string_equal(devices_of(net->graph), devices);

    const float *values = bp_graph_result(net->graph, net->output);
    for (int i = 0; i < WIDTH; i++)
        assert_float_equal(values[i], expected[i], 1e-5);
}

/* Each must still work once those before it have gone. */
static void close_chains(bp_host *host, chain nets[SESSIONS], const char *devices) {
    for (int i = 0; i < SESSIONS; i++) {
        assert_runs_right(&nets[i], devices);
        close_chain(&nets[i]);
    }
    stop_host(host);
}

static uint32_t pack(const chain *net, uint64_t budget_ns) {
    uint32_t remaining;
    assert_ok(bp_session_pack(net->session, budget_ns, &remaining, &test_error));
    return remaining;
}

/* Places, and then runs between slices of packing. Null if all went well. */
static void *live_through_packing(void *argument) {
    chain *net = argument;
    if (bp_session_place(net->session, &net->graph, 1, &net->error) != BP_OK)
        return net;

    for (uint32_t remaining = 1; remaining;) {
        if (bp_graph_run(net->graph, &net->error) != BP_OK ||
            bp_session_pack(net->session, 20000, &remaining, &net->error) != BP_OK)
            return net;
    }
    return NULL;
}

static void assert_threads_read_once(const float *mapped, const char *const *settings,
                                     const char *devices) {
    for (int round = 0; round < 3; round++) {
        chain nets[SESSIONS];
        pthread_t threads[SESSIONS];
        bp_host *host = open_chains(nets, mapped, settings);
        for (int i = 0; i < SESSIONS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, live_through_packing, &nets[i]), 0);

        void *failed[SESSIONS];
        for (int i = 0; i < SESSIONS; i++)
            pthread_join(threads[i], &failed[i]);
        for (int i = 0; i < SESSIONS; i++) {
            if (failed[i])
                fail_msg("session %d: %s", i, nets[i].error.message);
        }

        close_chains(host, nets, devices);
        assert_int_equal(bytes_read, MATRICES * MATRIX_BYTES);
    }
}

TEST(uploads_are_shared) {
    assert_threads_read_once(NULL, SETTINGS(CARD_FOR_ONE), "mock:0");
}

TEST(packed_copies_are_shared) {
    assert_threads_read_once(numbers, SETTINGS("host.devices=cpu", CPU_FOR_ONE), "cpu:0");
}

TEST(pinned_copies_are_shared) {
    assert_threads_read_once(numbers, SETTINGS(STREAMING, "placement.matrix=cpu", CPU_FOR_ONE),
                             "mock:0 mock:0 mock:0");
}

TEST(an_idle_session_takes_up_what_another_packed) {
    chain nets[SESSIONS];
    bp_host *host = open_chains(nets, numbers, SETTINGS("host.devices=cpu", CPU_FOR_ONE));
    for (int i = 0; i < SESSIONS; i++)
        assert_runs_right(&nets[i], "cpu:0");

    assert_int_equal(pack(&nets[0], UINT64_MAX), 0);
    close_chain(&nets[0]);
    assert_int_equal(pack(&nets[1], 0), MATRICES);
    assert_runs_right(&nets[1], "cpu:0");
    assert_int_equal(pack(&nets[1], 0), 0);

    open_chain(&nets[0], host, numbers, numbers);
    assert_runs_right(&nets[0], "cpu:0");
    assert_int_equal(pack(&nets[0], 0), 0);

    close_chains(host, nets, "cpu:0");
    assert_int_equal(bytes_read, MATRICES * MATRIX_BYTES);
}

TEST(a_preview_counts_on_the_copies_and_keeps_none) {
    chain nets[SESSIONS];
    bp_host *host = open_chains(nets, NULL, SETTINGS(CARD_FOR_ONE));
    assert_runs_right(&nets[0], "mock:0");

    bp_preview *preview;
    assert_ok(bp_session_preview(nets[1].session, &nets[1].graph, 1, &preview, &test_error));
    assert_string_equal(bp_preview_partition(preview, 0, 0)->device, "mock:0");
    assert_int_equal(bp_preview_usage(preview, 0)->weight_bytes, MATRICES * MATRIX_BYTES);
    bp_preview_destroy(preview);

    close_chain(&nets[0]);
    assert_int_equal(counter_of(host, "mock:0", "buffers"), 0);
    open_chain(&nets[0], host, numbers, NULL);
    close_chains(host, nets, "mock:0");
}

TEST(only_equal_identities_share) {
    const void *const owners[][2] = {{NULL, NULL}, {numbers, NULL}, {numbers, expected}};
    for (size_t pair = 0; pair < COUNT_OF(owners); pair++) {
        bp_host *host;
        chain nets[2];
        assert_ok(start_host(NULL, &host));

        bytes_read = 0;
        for (int i = 0; i < 2; i++) {
            open_chain(&nets[i], host, owners[pair][i], NULL);
            assert_runs_right(&nets[i], "mock:0");
        }
        assert_int_equal(bytes_read, MATRIX_BYTES * MATRICES * 2);

        close_chain(&nets[0]);
        close_chain(&nets[1]);
        stop_host(host);
    }
}

TEST(no_session_reads_the_mapping_of_another) {
    chain nets[SESSIONS], first;
    bp_host *host = open_chains(nets, numbers, SETTINGS("host.devices=cpu"));

    static float own_mapping[COUNT_OF(numbers)];
    memcpy(own_mapping, numbers, sizeof numbers);
    open_chain(&first, host, numbers, own_mapping);
    assert_runs_right(&first, "cpu:0");
    assert_runs_right(&nets[0], "cpu:0");

    close_chain(&first);
    memset(own_mapping, 0, sizeof own_mapping);
    close_chains(host, nets, "cpu:0");
}

static chain *waiting_chain;
static pthread_t waiting_thread;

/* Fails once another session is likely to be waiting for the copies. */
static bp_status fail_with_a_waiter(void) {
    if (pthread_create(&waiting_thread, NULL, live_through_packing, waiting_chain) != 0)
        abort();

    usleep(50000);
    return BP_FAILED;
}

TEST(a_load_that_fails_falls_to_the_session_that_waits) {
    chain nets[SESSIONS];
    bp_host *host = open_chains(nets, NULL, SETTINGS(CARD_FOR_ONE));
    waiting_chain = &nets[1];
    before_read = fail_with_a_waiter;
    assert_fails(bp_graph_run(nets[0].graph, &test_error), BP_FAILED, "loading matrix");

    void *failed;
    pthread_join(waiting_thread, &failed);
    assert_null(failed);
    assert_runs_right(&nets[0], "mock:0");
    assert_int_equal(bytes_read, MATRICES * MATRIX_BYTES);
    close_chains(host, nets, "mock:0");
}

static bp_status run_the_waiter(void) {
    return bp_graph_run(waiting_chain->graph, NULL);
}

TEST(a_weight_counts_once_while_it_is_packed) {
    bp_host *host;
    chain nets[2];
    /* Room for two sessions that share nothing, but not for a matrix more. */
    assert_ok(start_host(SETTINGS("host.devices=cpu", "device.cpu.memory=1750 KiB"), &host));
    for (int i = 0; i < 2; i++)
        open_chain(&nets[i], host, NULL, numbers);
    assert_runs_right(&nets[0], "cpu:0");

    waiting_chain = &nets[1];
    before_read = run_the_waiter;
    uint32_t remaining;
    bp_session_pack(nets[0].session, UINT64_MAX, &remaining, NULL);
    assert_int_equal(bp_session_usage(nets[1].session, 0)->weight_bytes, MATRICES * MATRIX_BYTES);

    for (int i = 0; i < 2; i++) {
        assert_runs_right(&nets[i], "cpu:0");
        close_chain(&nets[i]);
    }
    stop_host(host);
}

static bp_status cancel_a_waiter(void) {
    bp_session_cancel(waiting_chain->session);
    assert_int_equal(bp_graph_run(waiting_chain->graph, NULL), BP_CANCELLED);
    return BP_OK;
}

TEST(a_session_that_waits_can_be_cancelled) {
    chain nets[SESSIONS];
    bp_host *host = open_chains(nets, NULL, SETTINGS(CARD_FOR_ONE));
    waiting_chain = &nets[1];
    before_read = cancel_a_waiter;
    close_chains(host, nets, "mock:0");
}

TEST(a_session_with_no_room_beside_the_copies_lets_them_go) {
    chain nets[SESSIONS];
    bp_host *host = open_chains(nets, NULL, SETTINGS("device.mock.memory=778 KiB"));
    assert_runs_right(&nets[0], "mock:0");
    for (int i = 1; i < SESSIONS; i++)
        assert_runs_right(&nets[i], "cpu:0");
    assert_int_equal(bp_session_usage(nets[1].session, 0)->weight_bytes, 0);

    close_chain(&nets[0]);
    assert_int_equal(counter_of(host, "mock:0", "buffers"), 0);
    open_chain(&nets[0], host, numbers, NULL);
    close_chains(host, nets, "cpu:0");
}

/* Returns whether the sessions made so many calls. */
static bool lose_device_at(unsigned call, const char *setting) {
    char which[64];
    format_into(which, sizeof which, "plugin.mock.fail_call=%u", call);
    chain nets[SESSIONS];
    bp_host *host = open_chains(nets, numbers,
                                SETTINGS(STREAMING, setting, which, "plugin.mock.fail_status=5"));

    for (int turn = 0; turn < 4; turn++) {
        chain *net = &nets[turn % 2];
        bp_status status = bp_session_place(net->session, &net->graph, 1, &test_error);
        if (status == BP_OK && pack(net, UINT64_MAX) == 0)
            status = bp_graph_run(net->graph, &test_error);
        assert_true(status == BP_OK || status == BP_DEVICE_LOST);
    }

    bool was_reached = strstr(test_log, "failing now") != NULL;
    for (int i = 0; i < SESSIONS; i++) {
        if (was_reached && bp_graph_run(nets[i].graph, &test_error) == BP_OK)
            assert_runs_right(&nets[i], "cpu:0");
        close_chain(&nets[i]);
    }
    stop_host(host);
    return was_reached;
}

TEST(each_session_survives_the_loss_of_the_shared_device) {
    const char *const settings[] = {"placement.matrix=mock", "placement.matrix=cpu"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        /* The first three calls open the plugin and the device. */
        unsigned call = 4;
        while (lose_device_at(call, settings[i]))
            call += 3;
        assert_true(call > 20);
    }
}

static void work_out_expected(void) {
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)(next_random(&random) % 2001) / 10000 - 0.1F;

    memcpy(expected, numbers, sizeof expected);
    for (int m = 0; m < MATRICES; m++) {
        float next[WIDTH] = {0};
        for (int i = 0; i < WIDTH * WIDTH; i++)
            next[i / WIDTH] += numbers[m + i] * expected[i % WIDTH];
        memcpy(expected, next, sizeof next);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uploads_are_shared),
        cmocka_unit_test(packed_copies_are_shared),
        cmocka_unit_test(pinned_copies_are_shared),
        cmocka_unit_test(an_idle_session_takes_up_what_another_packed),
        cmocka_unit_test(a_preview_counts_on_the_copies_and_keeps_none),
        cmocka_unit_test(only_equal_identities_share),
        cmocka_unit_test(no_session_reads_the_mapping_of_another),
        cmocka_unit_test(a_load_that_fails_falls_to_the_session_that_waits),
        cmocka_unit_test(a_weight_counts_once_while_it_is_packed),
        cmocka_unit_test(a_session_that_waits_can_be_cancelled),
        cmocka_unit_test(a_session_with_no_room_beside_the_copies_lets_them_go),
        cmocka_unit_test(each_session_survives_the_loss_of_the_shared_device),
    };
    work_out_expected();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
