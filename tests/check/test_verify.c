/* `run --verify` must allow for rounding to 8 bits, and for no more, at any size of activations. */
#include <math.h>

#include "host/check/check.h"
#include "tests/support/harness.h"

enum { ROWS = 64, COLUMNS = 256 };

/* Verifies a product whose result is the exact one for rounded activations, times `spoiling`.
 *
 * Each block of activations has an outlier that meets only weights of zero, and beside it the
 * others lose over a quarter of their size to rounding. */
static bp_status verify_product(float size, float spoiling) {
    static float x[COLUMNS], weights[ROWS][COLUMNS], y[ROWS];
    for (int column = 0; column < COLUMNS; column++)
        x[column] = size * (column % 32 ? 1.4F : 127);
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++)
            weights[row][column] = column % 32 ? 1 : 0;
        y[row] = size * spoiling * (float)(COLUMNS - COLUMNS / 32.0);
    }

    bp_session *session;
    bp_graph *graph;
    assert_ok(bp_session_create(NULL, &session, &test_error));
    assert_ok(bp_graph_create(session, &graph, &test_error));
    bp_value input = bp_graph_input(graph, BP_TYPE_F32, bp_shape1(COLUMNS));
    bp_value matrix = bp_graph_input(graph, BP_TYPE_F32, bp_shape2(ROWS, COLUMNS));
    bp_value output = bp_graph_output(graph, bp_matmul(graph, input, matrix, BP_PRECISION_Q8));
    assert_ok(bp_graph_status(graph, &test_error));

    const void *before[8] = {0}, *after[8] = {0};
    before[input] = x;
    before[matrix] = weights;
    after[output] = y;
    bp_partition_report part = {.node_count = 1};
    bp_partition_values values = {bp_graph_contents(graph), &part, before, after};
    bp_status status = verify_partition(&values, &test_error);

    bp_graph_destroy(graph);
    bp_session_destroy(session);
    return status;
}

TEST(rounding_is_allowed_for_far_outside_the_range_of_f16) {
    for (int exponent = -40; exponent <= 40; exponent += 20) {
        assert_ok(verify_product(ldexpf(1, exponent), 1));
        assert_int_equal(verify_product(ldexpf(1, exponent), -2), BP_FAILED);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rounding_is_allowed_for_far_outside_the_range_of_f16),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
