/* Which products a GPU's plugin runs as one kernel. */
#include "plugins/common/lowering/fusion.h"
#include "tests/support/harness.h"

enum { X = 1, FIRST_WEIGHT, SECOND_WEIGHT, FIRST_RESULT, SECOND_RESULT, TENSORS };

static int one_class(__attribute__((unused)) const void *user,
                     __attribute__((unused)) const bp_node *product) {
    return 1;
}

/* Of two products of the same activations. The first may round them for its Q4_K weights. */
static uint32_t count_fused(uint32_t second_type, uint32_t second_precision) {
    bp_tensor tensors[TENSORS];
    for (uint32_t i = 0; i < TENSORS; i++)
        tensors[i] = (bp_tensor){.type = BP_TYPE_F32, .base = i, .shape = {1, 1, 256, 256}};
    tensors[FIRST_WEIGHT].type = BP_TYPE_Q4_K;
    tensors[SECOND_WEIGHT].type = second_type;

    const gpu_op *matmul = find_gpu_op(BP_OP_MATMUL);
    const node_slice slices[] = {
        {{.op = BP_OP_MATMUL,
          .precision = BP_PRECISION_Q8,
          .input = {X, FIRST_WEIGHT},
          .output = FIRST_RESULT},
         .row = matmul},
        {{.op = BP_OP_MATMUL,
          .precision = second_precision,
          .input = {X, SECOND_WEIGHT},
          .output = SECOND_RESULT},
         .row = matmul},
    };
    const uint32_t readers[TENSORS] = {[X] = 2, [FIRST_WEIGHT] = 1, [SECOND_WEIGHT] = 1};
    const fusion_rules rules = {slices, COUNT_OF(slices), tensors, readers, one_class, NULL, true};

    product_group group;
    assert_true(find_product_group(&rules, 0, &group));
    return group.branch_count;
}

TEST(types_may_differ_within_a_group) {
    assert_int_equal(count_fused(BP_TYPE_Q6_K, BP_PRECISION_Q8), 2);
    assert_int_equal(count_fused(BP_TYPE_F16, BP_PRECISION_F16), 2);
}

TEST(a_product_never_takes_on_its_neighbours_rounding) {
    assert_int_equal(count_fused(BP_TYPE_Q4_K, BP_PRECISION_F16), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_may_differ_within_a_group),
        cmocka_unit_test(a_product_never_takes_on_its_neighbours_rounding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
