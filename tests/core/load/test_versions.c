/* Vendors' ops and types reach the plugin that has them, and nothing new reaches an old plugin. */
#include "tests/support/harness.h"
#include "tests/support/plugins/mock.h"

static bp_host *host;
static bp_session *session;
static bp_graph *graph;
static bp_value result;

/* Rows of four numbers, which add up to 10, 30 and 1. */
static const uint8_t nibbles[] = {0x12, 0x34, 0xf0, 0x0f, 0x00, 0x01};

/* Doubles each row's sum with `op`, and then adds 0.5 with an ordinary one. */
static void build_graph(uint32_t op) {
    bp_resource weight;
    bp_source source = {.size = sizeof source, .data = nibbles};
    assert_ok(bp_session_create(host, &session, &test_error));
    assert_ok(bp_session_add_weight(session, "nibbles", MOCK_TYPE_NIBBLES, bp_shape2(3, 4), &source,
                                    &weight, &test_error));
    assert_ok(bp_graph_create(session, &graph, &test_error));

    bp_node node = {.op = op, .input = {bp_graph_use(graph, weight)}, .params.words = {2}};
    bp_value sums = bp_vendor_op(graph, &node, sizeof node, BP_TYPE_F32, bp_shape1(3));
    result = bp_graph_output(graph, bp_scale(graph, sums, 1, 0.5F));
}

static void finish(void) {
    bp_graph_destroy(graph);
    bp_session_destroy(session);
    stop_host(host);
}

static void assert_runs_on(const char *const *settings, const char *devices) {
    assert_ok(start_host(settings, &host));
    build_graph(MOCK_OP_ROW_SUMS);

    assert_ok(bp_graph_run(graph, &test_error));
    assert_memory_equal(bp_graph_result(graph, result), ((float[]){20.5F, 60.5F, 2.5F}), 12);
    assert_string_equal(devices_of(graph), devices);
    finish();
}

TEST(a_vendors_op_and_type_run_on_their_plugin) {
    assert_runs_on(NULL, "mock:0");
    assert_runs_on(SETTINGS("device.mock.deny_ops=scale"), "mock:0 cpu:0");
}

#ifdef PLUGINS_WITH_REMOTE
TEST(they_also_run_in_a_worker) {
    static const char path[] = "host.plugin_path=" PLUGINS_WITH_REMOTE;
    assert_runs_on(SETTINGS(path, "plugin.mock.isolate=yes"), "mock:0");
}
#endif

TEST(an_op_that_no_plugin_has_is_an_error) {
    assert_ok(start_host(NULL, &host));
    build_graph(MOCK_OP_ROW_SUMS + 1);

    assert_fails(bp_graph_run(graph, &test_error), BP_UNSUPPORTED, "vendor");
    finish();
}

TEST(only_a_vendors_op_is_told_its_output) {
    assert_ok(start_host(NULL, &host));
    assert_ok(bp_session_create(host, &session, &test_error));
    assert_ok(bp_graph_create(session, &graph, &test_error));
    bp_value x = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(5));

    assert_int_equal(bp_graph_shape(graph, bp_unary(graph, BP_VENDOR_BASE, x)).dim[3], 5);
    bp_node node = {.op = BP_OP_RELU, .input = {x}};
    assert_int_equal(bp_vendor_op(graph, &node, sizeof node, BP_TYPE_F32, bp_shape1(9)), 0);
    assert_fails(bp_graph_status(graph, &test_error), BP_INVALID, "takes a vendor's op");
    finish();
}

/* Like a 1.0 plugin that says yes to whole ranges of numbers. */
static bp_status accept_everything(bp_device *device, const bp_partition *partition,
                                   bp_verdict *verdicts, uint32_t stride, bp_error *error) {
    (void)device;
    (void)error;

    for (uint32_t t = 0; t < partition->tensor_count; t++) {
        assert_false(bp_is_vendor(bp_tensor_at(partition, t)->type));
        assert_int_equal(bp_tensor_at(partition, t)->reserved, 0);
    }
    for (uint32_t n = 0; n < partition->node_count; n++) {
        assert_false(bp_is_vendor(bp_node_at(partition, n)->op));
        bp_verdict_at(verdicts, stride, n)->supported = 1;
    }
    return BP_OK;
}

/* Starts a host, and rewrites its own copy of the mock's table. The device stays acquired. */
static void start_with_old_plugin(void) {
    const bp_plugin *table;
    bp_device *device;
    assert_ok(start_host(NULL, &host));
    assert_ok(bp_host_acquire_device(host, 0, &table, &device, &test_error));

    bp_plugin *old = (bp_plugin *)table;
    old->abi_minor = 0;
    old->tensor_size = offsetof(bp_tensor, reserved);
    old->supports = accept_everything;
}

TEST(an_old_plugin_gets_no_new_op) {
    start_with_old_plugin();
    bp_host_release_device(host, 0);
    build_graph(MOCK_OP_ROW_SUMS);

    assert_fails(bp_graph_run(graph, &test_error), BP_UNSUPPORTED, "too old for this op");
    finish();
}

TEST(an_old_plugin_gets_no_new_type_or_field) {
    start_with_old_plugin();
    assert_ok(bp_session_create(NULL, &session, &test_error));
    assert_ok(bp_graph_create(session, &graph, &test_error));
    bp_value x = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(4));
    bp_value marked = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(4));
    bp_matmul(graph, x, bp_graph_input(graph, MOCK_TYPE_NIBBLES, bp_shape2(3, 4)), 0);
    bp_unary(graph, BP_OP_RELU, bp_slice(graph, marked, 3, 0, 2));
    bp_unary(graph, BP_OP_RELU, x);

    /* No field lies beyond that tensor_size yet but this one. */
    const bp_partition *contents = bp_graph_contents(graph);
    ((bp_tensor *)bp_tensor_at(contents, marked))->reserved = 1;

    bp_verdict verdicts[3] = {0};
    const bp_offer *offer = bp_host_offer(host);
    assert_ok(
        offer->supports(offer->context, 0, contents, verdicts, sizeof *verdicts, &test_error));
    assert_true(!verdicts[0].supported && !verdicts[1].supported && verdicts[2].supported);
    assert_contains(verdicts[0].reason, "too old for this node's types");
    assert_contains(verdicts[1].reason, "too old for the fields");

    bp_host_release_device(host, 0);
    finish();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_vendors_op_and_type_run_on_their_plugin),
#ifdef PLUGINS_WITH_REMOTE
        cmocka_unit_test(they_also_run_in_a_worker),
#endif
        cmocka_unit_test(an_op_that_no_plugin_has_is_an_error),
        cmocka_unit_test(only_a_vendors_op_is_told_its_output),
        cmocka_unit_test(an_old_plugin_gets_no_new_op),
        cmocka_unit_test(an_old_plugin_gets_no_new_type_or_field),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
