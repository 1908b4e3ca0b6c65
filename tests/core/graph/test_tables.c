/* The tables of ops and of types: what a new row must get right, and the costs. */
#include "host/core/graph/graph.h"
#include "tests/support/harness.h"

/* What tests/abi/1.0 defines. Any other row must state a later minor version. */
enum { FIRST_RELEASE_OPS = 47, FIRST_RELEASE_TYPES = 17 };

TEST(every_op_has_its_own_name_and_its_version) {
    unsigned old_count = 0;
    for (uint32_t op = 0; op <= BP_VENDOR_BASE; op++) {
        const op_row *row = find_op(op);
        if (!row)
            continue;

        assert_int_equal(bp_op_by_name(row->name), op);
        assert_true(row->abi_minor <= BP_ABI_MINOR);
        old_count += row->abi_minor == 0;
    }
    assert_int_equal(old_count, FIRST_RELEASE_OPS);
}

TEST(every_type_with_blocks_has_a_name_and_its_version) {
    unsigned old_count = 0;
    for (uint32_t type = 0; type < BP_VENDOR_BASE; type++) {
        if (!bp_block_values(type))
            continue;

        assert_non_null(bp_type_name(type));
        assert_true(find_type(type)->abi_minor <= BP_ABI_MINOR);
        old_count += find_type(type)->abi_minor == 0;
    }
    assert_int_equal(old_count, FIRST_RELEASE_TYPES);
}

static void assert_last_node_costs(const bp_graph *graph, uint64_t bytes, uint64_t multiply_adds) {
    assert_int_equal(bp_graph_status(graph, NULL), BP_OK);

    const bp_node *node = &graph->nodes[graph->contents.node_count - 1];
    node_cost cost = estimate_cost(graph->tensors, node);
    assert_int_equal((uint64_t)cost.bytes, bytes);
    assert_int_equal((uint64_t)cost.multiply_adds, multiply_adds);
}

TEST(costs_count_only_what_a_node_touches) {
    bp_graph graph;
    assert_int_equal(graph_init(&graph, NULL), BP_OK);
    bp_value x = bp_graph_input(&graph, BP_TYPE_F32, bp_shape3(1, 1, 32));
    bp_value ids = bp_graph_input(&graph, BP_TYPE_I32, bp_shape1(2));
    bp_value matrix = bp_graph_input(&graph, BP_TYPE_Q8_0, bp_shape2(16, 32));
    bp_value experts = bp_graph_input(&graph, BP_TYPE_Q8_0, bp_shape3(8, 16, 32));
    bp_value cache = bp_graph_input(&graph, BP_TYPE_F16, bp_shape2(64, 32));
    bp_value sequences = bp_graph_input(&graph, BP_TYPE_I32, bp_shape1(4));

    bp_matmul(&graph, x, matrix, 0);
    assert_last_node_costs(&graph, 128 + 16 * 34 + 64, 16 * 32);

    /* Two of the eight experts, and two of the sixteen rows. */
    bp_matmul_indexed(&graph, x, experts, ids, 0);
    assert_last_node_costs(&graph, 128 + 2 * 16 * 34 + 8 + 128, 2 * 16 * 32);
    bp_get_rows(&graph, matrix, ids);
    assert_last_node_costs(&graph, 2 * 34 + 8 + 256, 2 * 32);

    /* Half of the keys and half of the values. */
    bp_attention(&graph, x, cache, cache, sequences, 0, 0, (bp_attention_params){.scale = 1}, 0);
    assert_last_node_costs(&graph, 128 + 64 * 64 + 16 + 128, 4 * 64 * 32);
    graph_free(&graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_has_its_own_name_and_its_version),
        cmocka_unit_test(every_type_with_blocks_has_a_name_and_its_version),
        cmocka_unit_test(costs_count_only_what_a_node_touches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
