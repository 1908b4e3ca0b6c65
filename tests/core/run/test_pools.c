/* What a server asks of a session: a KV cache that is a large pool of pages, graphs of many shapes,
 * and giving memory back. */
#include <sys/resource.h>

#include "tests/support/harness.h"

enum { PAGE_ROWS = 64, CACHE_HEADS = 2, HEAD = 64, WIDTH = CACHE_HEADS * HEAD, LAYERS = 2 };
enum { PAGE_BYTES = PAGE_ROWS * WIDTH * 2, FIELDS_BEFORE_PAGES = 3 };
enum { MOST_TOKENS = 17, MOST_PAGES = 4 };

typedef struct {
    bp_host *host;
    bp_session *session;
    bp_resource matrices[LAYERS], pools[LAYERS];
    int64_t pages;
} server;

/* Of one step: its tokens, and the rows and pages of its table. */
typedef struct {
    int32_t tokens, sequences, pages;
} step_shape;

static void add_pools(server *model, int64_t pages) {
    model->pages = pages;
    for (int layer = 0; layer < LAYERS; layer++)
        assert_ok(bp_session_add_state(model->session, "pool", BP_TYPE_F16,
                                       bp_shape3(CACHE_HEADS, pages * PAGE_ROWS, HEAD),
                                       &model->pools[layer], &test_error));
}

static void open_server(server *model, int64_t pages, const char *const *settings) {
    static const float zeros[WIDTH * WIDTH];
    const bp_source source = {.size = sizeof source, .data = zeros};
    assert_ok(start_host(settings, &model->host));
    assert_ok(bp_session_create(model->host, &model->session, &test_error));

    for (int layer = 0; layer < LAYERS; layer++)
        assert_ok(bp_session_add_weight(model->session, "matrix", BP_TYPE_F32,
                                        bp_shape2(WIDTH, WIDTH), &source, &model->matrices[layer],
                                        &test_error));
    add_pools(model, pages);
}

static void close_server(const server *model) {
    bp_session_destroy(model->session);
    stop_host(model->host);
}

static bp_value add_layer(const server *model, bp_graph *graph, int layer, bp_value x,
                          bp_value rows, bp_value table) {
    int64_t tokens = bp_graph_shape(graph, x).dim[2];
    x = bp_matmul(graph, x, bp_graph_use(graph, model->matrices[layer]), BP_PRECISION_F32);
    x = bp_reshape(graph, x, bp_shape3(tokens, CACHE_HEADS, HEAD));

    bp_value pool = bp_graph_use(graph, model->pools[layer]);
    pool = bp_set_rows(graph, pool, bp_transpose(graph, x, 1, 2), rows);
    pool = bp_reshape(graph, pool, bp_shape4(CACHE_HEADS, model->pages, PAGE_ROWS, HEAD));
    pool = bp_transpose(graph, pool, 0, 1);

    bp_attention_params params = {.scale = 1, .causal = 1};
    x = bp_attention(graph, x, pool, pool, table, 0, 0, params, BP_PRECISION_F32);
    return bp_reshape(graph, x, bp_shape2(tokens, WIDTH));
}

static bp_value bound_input(bp_graph *graph, uint32_t type, int64_t rows, int64_t columns,
                            const void *data) {
    bp_value input = bp_graph_input(graph, type, bp_shape2(rows, columns));
    assert_ok(bp_graph_bind(graph, input, data, (uint64_t)(4 * rows * columns), &test_error));
    return input;
}

/* It writes and reads the first page. */
static bp_graph *build_step(const server *model, step_shape shape) {
    static const float values[MOST_TOKENS * WIDTH];
    static const int32_t row_numbers[MOST_TOKENS];
    static const int32_t sequences[MOST_TOKENS * (FIELDS_BEFORE_PAGES + MOST_PAGES)] = {0, 1, 1};

    bp_graph *graph;
    assert_ok(bp_graph_create(model->session, &graph, &test_error));
    bp_value x = bound_input(graph, BP_TYPE_F32, shape.tokens, WIDTH, values);
    bp_value rows = bound_input(graph, BP_TYPE_I32, 1, shape.tokens, row_numbers);
    bp_value table = bound_input(graph, BP_TYPE_I32, shape.sequences,
                                 FIELDS_BEFORE_PAGES + shape.pages, sequences);

    for (int layer = 0; layer < LAYERS; layer++)
        x = add_layer(model, graph, layer, x, rows, table);
    bp_graph_output(graph, x);
    return graph;
}

static void run_step(const server *model, step_shape shape) {
    bp_graph *graph = build_step(model, shape);
    assert_ok(bp_graph_run(graph, &test_error));
    bp_graph_destroy(graph);
}

static void place_step(const server *model, step_shape shape) {
    bp_graph *graph = build_step(model, shape);
    assert_ok(bp_session_place(model->session, &graph, 1, &test_error));
    bp_graph_destroy(graph);
}

static bp_status preview_step(const server *model, step_shape shape, uint64_t *estimated_ns) {
    bp_graph *graph = build_step(model, shape);
    bp_preview *preview;
    bp_status status = bp_session_preview(model->session, &graph, 1, &preview, &test_error);
    if (status == BP_OK)
        *estimated_ns = bp_preview_partition(preview, 0, 0)->estimated_ns;

    bp_preview_destroy(preview);
    bp_graph_destroy(graph);
    return status;
}

static void replace_pools(server *model, int64_t pages) {
    for (int layer = 0; layer < LAYERS; layer++)
        assert_ok(bp_session_release(model->session, model->pools[layer], &test_error));
    add_pools(model, pages);
}

/* Large pools -------------------------------------------------------------------------------- */

TEST(a_step_costs_what_it_can_reach_and_not_the_pool) {
    server model;
    uint64_t small_pool = 0, large_pool = 0, more_sequences = 0;
    open_server(&model, 64, NULL);
    assert_ok(preview_step(&model, (step_shape){8, 2, 4}, &small_pool));

    replace_pools(&model, 16384);
    assert_ok(preview_step(&model, (step_shape){8, 2, 4}, &large_pool));
    assert_ok(preview_step(&model, (step_shape){8, 8, 4}, &more_sequences));
    assert_in_range(large_pool, small_pool - 1, small_pool + 1);
    assert_true(more_sequences > large_pool);
    close_server(&model);
}

static uint64_t peak_resident_bytes(void) {
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
    return (uint64_t)usage.ru_maxrss * KIB;
}

TEST(a_pool_takes_memory_only_where_it_is_touched) {
    uint64_t before = peak_resident_bytes();
    server model;
    open_server(&model, 2 * GIB / PAGE_BYTES,
                SETTINGS("host.devices=cpu", "device.cpu.memory=5 GiB"));
    run_step(&model, (step_shape){4, 1, 2});
    assert_ok(bp_session_clear_state(model.session, model.pools[0], &test_error));

    assert_int_equal(bp_session_usage(model.session, 0)->state_bytes, 4 * GIB);
    assert_in_range(peak_resident_bytes() - before, 0, 32 * MIB);
    close_server(&model);
}

TEST(a_pool_beyond_the_largest_allocation_is_out_of_memory) {
    server model;
    uint64_t estimated_ns;
    open_server(&model, 65, SETTINGS("host.devices=mock", "plugin.mock.max_allocation=1 MiB"));
    assert_fails(preview_step(&model, (step_shape){1, 1, 1}, &estimated_ns), BP_OUT_OF_MEMORY,
                 "mock:0 allows 1.0 MiB in one allocation");

    replace_pools(&model, 64);
    assert_ok(preview_step(&model, (step_shape){1, 1, 1}, &estimated_ns));
    close_server(&model);
}

/* Many shapes -------------------------------------------------------------------------------- */

static void place_64_shapes(const server *model) {
    for (int32_t tokens = 2; tokens <= MOST_TOKENS; tokens++) {
        place_step(model, (step_shape){tokens, 1, 1});
        place_step(model, (step_shape){tokens, 1, MOST_PAGES});
        place_step(model, (step_shape){tokens, tokens, 1});
        place_step(model, (step_shape){tokens, tokens, MOST_PAGES});
    }
}

TEST(smaller_shapes_take_no_more_memory) {
    const char *const devices[] = {"host.devices=mock", "host.devices=cpu"};
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        server model;
        open_server(&model, 8, SETTINGS(devices[i], "plugin.cpu.threads=4"));
        run_step(&model, (step_shape){MOST_TOKENS, MOST_TOKENS, MOST_PAGES});
        bp_usage placed = *bp_session_usage(model.session, 0);

        place_64_shapes(&model);
        run_step(&model, (step_shape){1, 1, MOST_PAGES});
        assert_int_equal(bp_session_usage(model.session, 0)->weight_bytes, placed.weight_bytes);
        assert_int_equal(bp_session_usage(model.session, 0)->scratch_bytes, placed.scratch_bytes);
        close_server(&model);
    }
}

TEST(growing_shapes_keep_their_plans_and_their_split) {
    server model;
    open_server(&model, 32, SETTINGS("plugin.mock.devices=2", "device.mock.memory=1 MiB"));
    run_step(&model, (step_shape){4, 1, 1});
    bp_usage placed[2] = {*bp_session_usage(model.session, 0), *bp_session_usage(model.session, 1)};
    assert_true(placed[0].weight_bytes && placed[1].state_bytes);

    place_64_shapes(&model);
    uint64_t prepares = counter_of(model.host, "mock:0", "prepares");
    place_64_shapes(&model);
    assert_int_equal(counter_of(model.host, "mock:0", "prepares"), prepares);

    for (uint32_t d = 0; d < 2; d++) {
        assert_int_equal(bp_session_usage(model.session, d)->weight_bytes, placed[d].weight_bytes);
        assert_true(bp_session_usage(model.session, d)->scratch_bytes > placed[d].scratch_bytes);
    }
    assert_int_equal(bp_session_usage(model.session, 2)->weight_bytes, 0);
    close_server(&model);
}

TEST(old_plans_make_room_for_new_ones) {
    server model;
    open_server(
        &model, 8,
        SETTINGS("host.devices=mock", "device.mock.memory=1 MiB", "plugin.mock.plan_bytes=100000"));
    run_step(&model, (step_shape){MOST_TOKENS, MOST_TOKENS, MOST_PAGES});

    place_64_shapes(&model);
    assert_in_range(counter_of(model.host, "mock:0", "plans"), 2, 6);
    close_server(&model);
}

TEST(the_largest_pool_that_fits_leaves_room_for_a_cache_of_plans) {
    server model;
    uint64_t estimated_ns;
    const step_shape largest = {MOST_TOKENS, MOST_TOKENS, MOST_PAGES};
    open_server(
        &model, 256,
        SETTINGS("host.devices=mock", "device.mock.memory=8 MiB", "plugin.mock.plan_bytes=1500"));
    while (preview_step(&model, largest, &estimated_ns) == BP_OUT_OF_MEMORY)
        replace_pools(&model, model.pages - 1);

    place_step(&model, largest);
    place_64_shapes(&model);
    assert_int_equal(counter_of(model.host, "mock:0", "plans"), 64);
    close_server(&model);
}

/* Releasing ---------------------------------------------------------------------------------- */

TEST(released_state_makes_room_for_more) {
    server model;
    open_server(&model, 24, SETTINGS("host.devices=mock", "device.mock.memory=1 MiB"));
    for (int round = 0; round < 3; round++) {
        run_step(&model, (step_shape){4, 1, 1});
        assert_int_equal(bp_session_usage(model.session, 0)->state_bytes, LAYERS * 24 * PAGE_BYTES);

        replace_pools(&model, 24);
        assert_int_equal(bp_session_usage(model.session, 0)->state_bytes, 0);
        assert_int_equal(counter_of(model.host, "mock:0", "plans"), 0);
    }
    close_server(&model);
}

TEST(a_released_resource_is_gone_for_good) {
    server model;
    open_server(&model, 1, NULL);
    bp_graph *graph = build_step(&model, (step_shape){4, 1, 1});
    assert_ok(bp_graph_submit(graph, &test_error));

    bp_resource matrix = model.matrices[1];
    assert_ok(bp_session_release(model.session, matrix, &test_error));
    assert_fails(bp_graph_run(graph, &test_error), BP_INVALID, "matrix, which has been released");
    assert_fails(bp_session_release(model.session, matrix, &test_error), BP_INVALID, "isn't in");
    assert_fails(bp_session_release(model.session, 0, &test_error), BP_INVALID, "isn't in");
    assert_null(bp_session_resource_name(model.session, matrix));
    bp_graph_destroy(graph);

    assert_ok(bp_graph_create(model.session, &graph, &test_error));
    assert_int_equal(bp_graph_use(graph, matrix), 0);
    bp_graph_destroy(graph);
    close_server(&model);
}

TEST(other_plans_outlive_a_release) {
    static const float zeros[NET_WIDTH * NET_WIDTH];
    const bp_source source = {.size = sizeof source, .data = zeros};
    test_net net;
    open_net(&net, NULL);

    /* It is placed first, so that the net's residences come after its own. */
    bp_resource extra;
    bp_graph *graph;
    assert_ok(bp_session_add_weight(net.session, "extra", BP_TYPE_F32,
                                    bp_shape2(NET_WIDTH, NET_WIDTH), &source, &extra, &test_error));
    assert_ok(bp_graph_create(net.session, &graph, &test_error));
    bp_graph_output(graph, bp_unary(graph, BP_OP_RELU, bp_graph_use(graph, extra)));
    assert_ok(bp_graph_run(graph, &test_error));
    bp_graph_destroy(graph);

    assert_ok(net_run(&net, 0));
    uint64_t prepares = counter_of(net.host, "mock:0", "prepares");
    uint64_t buffers = counter_of(net.host, "mock:0", "buffers");
    assert_ok(bp_session_release(net.session, extra, &test_error));
    assert_int_equal(counter_of(net.host, "mock:0", "buffers"), buffers - 1);

    assert_ok(net_run(&net, 5));
    assert_net_is_right(&net);
    assert_int_equal(counter_of(net.host, "mock:0", "prepares"), prepares);
    close_net(&net);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pool_takes_memory_only_where_it_is_touched),
        cmocka_unit_test(a_step_costs_what_it_can_reach_and_not_the_pool),
        cmocka_unit_test(a_pool_beyond_the_largest_allocation_is_out_of_memory),
        cmocka_unit_test(smaller_shapes_take_no_more_memory),
        cmocka_unit_test(growing_shapes_keep_their_plans_and_their_split),
        cmocka_unit_test(old_plans_make_room_for_new_ones),
        cmocka_unit_test(the_largest_pool_that_fits_leaves_room_for_a_cache_of_plans),
        cmocka_unit_test(released_state_makes_room_for_more),
        cmocka_unit_test(a_released_resource_is_gone_for_good),
        cmocka_unit_test(other_plans_outlive_a_release),
    };
    net_expect();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
